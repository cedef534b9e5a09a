"""What every kind of index has in common, and the methods in which kinds differ.

An index is made of entries. An entry is a key, a member that stands for a row and, in some kinds, a score.
Each rule stands twice, side by side: in Python for one row, and in SQL for a load. A method whose name ends
in `_sql` works on the columns `id`, `part` (the partition) and the field columns `f0`, `f1`, ….
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from collections.abc import Mapping as Lookup
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from etl.mapping.faults import Fault
from etl.mapping.index import IndexSpec
from etl.mapping.model import Mapping
from etl.server.keys import Keys, Pattern
from etl.server.resp_sql import Terms, argument, joined
from etl.server.wire import Command
from etl.table.bulk import Lifetime, for_each, group_command, grouped, partition_key_sql
from etl.table.kinds.selection import (
    Comparison,
    FlagHelp,
    IndexOrder,
    IndexReader,
    Placed,
    Selection,
    ValueParser,
    Window,
)
from etl.table.row_format.base import RowFormat
from etl.table.structures import Structure
from etl.values.stored import FieldType

if TYPE_CHECKING:
    from etl.engine import Engine

Texts = Lookup[str, str | None]
"""A row as stored text, by field."""


class Option(NamedTuple):
    """A mapping key that a kind takes."""

    help: str
    """A sentence for the JSON schema."""
    required: bool = False
    field_types: tuple[FieldType, ...] = ()
    """If there are any, the key names a field, which must have one of these types."""


class Example(NamedTuple):
    """A small use of a kind. The contract test takes it through every command."""

    options: Lookup[str, str]
    fields: Lookup[str, FieldType]
    rows: Sequence[Sequence[str]]
    """The stored text of those fields, in at least four rows that can stand in one table."""
    condition: str
    """What follows the index's flag in `etl query`."""
    matching: Sequence[int]
    """The positions of the rows that the condition finds."""


class Entry(NamedTuple):
    """One thing that an index holds for a row."""

    value: str
    """What stands for `{value}` in the key, before `Index.key_text`. It is empty where there is one key."""
    key: str
    member: str
    score: str | None = None


class ValueRule(NamedTuple):
    """A rule that an index sets for a field. A row that breaks it is a bad row."""

    field: str
    check: Callable[[str], None]
    """Takes stored text. Raises ValueError, with words that complete "<the value> …", if it is bad."""
    suspect_sql: str = "true"
    """A condition that holds at least for every bad value. A load calls `check` only for those."""


class Rows(Protocol):
    """What an index needs to know about its table. `Layout` provides it."""

    mapping: Mapping
    named_indexes: dict[str, Index]
    table: str
    keys: Keys
    rows: Pattern
    keeps_rows: bool
    row_format: RowFormat

    @property
    def columns(self) -> dict[str, str]: ...

    def row_key(self, id: str) -> str: ...

    def row_key_sql(self, partition: str = "part", id: str = "id") -> str: ...


class Reads(Protocol):
    """How an index reads the server while a write of single rows is being prepared."""

    def read(self, batch: dict[int, list[Command]]) -> dict[int, list[Any]]:
        """Run each partition's commands in one round trip. A wrong type comes back as a `Refusal`."""

    def rows(self, ids: dict[int, list[str]], fields: Sequence[str]) -> dict[int, list[Any]]:
        """Return the stored text of some indexed fields of rows, by partition, even of expired ones."""

    def exclude_other_writers(self) -> None:
        """Go on only if no other writer can change the table, in any partition, before the commit."""


class Arrival(NamedTuple):
    """A row that enters a key."""

    id: str
    row: Texts
    score: str | None


@dataclass
class KeyChange:
    """What a write of single rows does to one key. A row that moves within the key both leaves and enters."""

    index: Index
    partition: int
    key: str
    entering: dict[str, Arrival] = field(default_factory=dict)
    """By member."""
    leaving: dict[str, str] = field(default_factory=dict)
    """The id of each member that leaves."""
    values: dict[str, None] = field(default_factory=dict)
    """The values of the entries that the changed rows had or will have in this key."""
    dropped: set[str] = field(default_factory=set)
    """Those of `values` that no changed row has any more."""
    unused: set[str] = field(default_factory=set)
    """Those of `dropped` that no other row has either."""
    is_emptied: bool = False
    """No row will be left in the key. Known only if some values are `unused`."""
    exists: bool = False
    size: int = 0
    """How many members the key has. Known only if it drops a value."""
    prepared: Sequence[Command] = ()
    """The commands that `Index.prepare_changes` worked out, in a kind that has that step."""


@dataclass(frozen=True)
class BulkChange:
    """What a load does to one index. The strings are relations in `engine`."""

    engine: Engine
    changes: str
    """A row for each id that the load writes, with `pos`, `part` and `id`. See `Plan.changes`."""
    size: int
    """How many rows `changes` has."""
    flag: str
    """The column of `changes` that says whether the row has entries to write or remove in this index."""
    wanted: str
    """The entries that should be there."""
    stored: str
    """The entries that are there."""
    wrong: str | None
    """The result of `Index.wrong_entries_sql`, or None if nothing is stored."""
    read_rows: Callable[[str], str]
    """Reads the stored rows for a relation of ids."""
    lifetime: Lifetime
    presorted: bool
    """The rows of each step come in the order of `Index.fastest_order_sql`."""


class Index:
    """One index of one table. Each kind is a subclass."""

    kind: ClassVar[str]
    """The name that a mapping's `type` gives it."""
    structure: ClassVar[Structure]
    """The Redis type of its keys."""
    options: ClassVar[Lookup[str, Option]]
    """The mapping keys that it takes, besides `type`, `key` and `member`."""
    default_key: ClassVar[str]
    """Its key where the mapping gives none, with `{table}`, `{name}` and, if it has many keys, `{value}`."""
    example: ClassVar[Example]

    shares_keys = False
    """Whether `key_text` gives different values one key."""

    def __init__(self, layout: Rows, name: str, spec: IndexSpec | None = None) -> None:
        """`spec` is for an index that etl keeps for itself, and that the mapping doesn't name."""
        self.name = name
        self.layout = layout
        self.spec = spec = spec or layout.mapping.indexes[name]
        self.given = spec.given()
        """The mapping keys that are set."""
        named = [self.given.get(key) for key, option in self.options.items() if option.field_types]
        self.fields: tuple[str, ...] = tuple(dict.fromkeys(filter(None, named)))
        """The fields that decide its entries."""
        self.searched_fields = self.fields
        """Those of them that a condition is about."""
        self.pattern = self.key_pattern()
        self.shape = (spec.type, *self.pattern[:2], spec.spaces or "", "folded" if spec.ignore_case else "")
        """Two indexes of one shape give every value the same key. Its digest is part of a stored key."""

    # The mapping

    def key_pattern(self) -> Pattern:
        """Return the pattern of its keys."""
        default = self.default_key.format(table=self.layout.table, name=self.name, value="{value}")
        return Pattern.parse(self.spec.key or default, "{value}")

    def faults(self) -> Iterator[Fault]:
        """Yield what is wrong with its mapping keys. What `options` declares has been checked already."""
        return iter(())

    @property
    def definition(self) -> tuple[object, ...]:
        """All that decides its entries, however the mapping writes it."""
        return (self.shape, self.spec.member, *map(self.given.get, self.options))

    # Keys and members

    def values_key(self, partition: int) -> str:
        """Return the key of the set that records the values for which this index has keys."""
        return self._values_keys[partition]

    @cached_property
    def _values_keys(self) -> list[str]:
        keys = self.layout.keys
        return [keys.values(self.layout.table, self.shape, partition) for partition in keys.partitions]

    def key_text(self, value: str) -> str:
        """Return a value as it stands in its key."""
        return value

    def key_text_sql(self, value: str = "value") -> str:
        return value

    def key(self, partition: int, value: str = "") -> str:
        """Return the key for a value."""
        return self.layout.keys.key(self.pattern, partition, self.key_text(value))

    def keys(self, partition: int, values: Iterable[str]) -> list[str]:
        texts = map(self.key_text, values) if self.shares_keys else values
        return self.layout.keys.each(self.pattern, partition, texts)

    def key_sql(self, partition: str = "part", value: str = "value") -> str:
        return self.layout.keys.key_sql(self.pattern, partition, self.key_text_sql(value))

    def member(self, id: str) -> str:
        """Return the member that stands for a row: its id, or its key under `member: key`."""
        return self.layout.row_key(id) if self.spec.member == "key" else id

    def member_sql(self) -> str:
        return self.layout.row_key_sql() if self.spec.member == "key" else "id"

    def ids_of(self, partition: int, members: list[str]) -> list[str]:
        """Return the ids that members stand for. A member that stands for none comes back as it is."""
        if self.spec.member == "id":
            return members
        layout = self.layout
        return [layout.keys.text_in(layout.rows, partition, member) or member for member in members]

    def id_sql(self, partition: str = "part", member: str = "member") -> str:
        if self.spec.member == "id":
            return member
        rows, keys = self.layout.rows, self.layout.keys
        head = keys.key_sql(rows._replace(after=""), partition, "''")
        id = f"{member}[length({head}) + 1 : length({member}) - {len(rows.after)}]"
        return f"CASE WHEN {self.layout.row_key_sql(partition, id)} = {member} THEN {id} ELSE {member} END"

    def column(self, field: str) -> str:
        """Return the SQL column of a field."""
        return self.layout.columns[field]

    # Entries

    def entries(self, id: str, row: Texts) -> list[Entry]:
        """Return a row's entries. A stored row may hold any text, so this must not raise."""
        raise NotImplementedError

    def entries_sql(self, rows: str) -> str:
        """Return the relation `rows` once for each entry, with `value`, `key`, `member` and any `score`."""
        raise NotImplementedError

    def has_entries_sql(self) -> str:
        """Return a condition that holds for the rows that have an entry. It is never NULL."""
        raise NotImplementedError

    def entry_bytes_sql(self) -> str:
        """Return about how much of the server's memory an entry takes, over the column `member`."""
        return f"{self.structure.member_bytes} + strlen(member)"

    # Rules for rows

    def value_rules(self) -> list[ValueRule]:
        """Return the rules that a row's values must meet, to be held by this index."""
        return []

    def claims_sql(self, rows: str) -> str | None:
        """Return the rows once for each value that no other row may have, or None if rows may share values.

        It adds the columns `value` and `claim`: the form in which values are compared.
        """
        return None

    # A load

    def wrong_entries_sql(self, wanted: str, stored: str) -> str:
        """Return a query for the entries that are missing, stray or different.

        `stored` has `part`, `key`, `member` and the structure's `details`. The result has `part`, `id`, `key`
        and `member`, and whether the entry is `wanted` and `stored`.
        """
        return self._compared_sql(wanted, stored, "WHERE w.member IS NULL OR s.member IS NULL")

    def _compared_sql(self, wanted: str, stored: str, clause: str) -> str:
        """Join the wanted entries `w` with the stored ones `s`, and keep those that the clause picks."""
        return (
            f"SELECT DISTINCT coalesce(w.part, s.part) AS part, "
            f"coalesce(w.id, {self.id_sql('s.part', 's.member')}) AS id, "
            "coalesce(w.key, s.key) AS key, coalesce(w.member, s.member) AS member, "
            "w.member IS NOT NULL AS wanted, s.member IS NOT NULL AS stored "
            f"FROM {wanted} AS w FULL JOIN {stored} AS s ON w.key = s.key AND w.member = s.member {clause}"
        )

    def linked_sql(self) -> str:
        """Return whether a wrong entry's row must be written in one step with other rows."""
        return "false"

    def moving_fields(self) -> tuple[str, ...]:
        """Return the fields whose change moves a row's entries within their keys."""
        return ()

    def required_order_sql(self) -> str | None:
        """Return ORDER BY terms for the order in which a load should write all its rows, if that matters."""
        return None

    def fastest_order_sql(self) -> str | None:
        """Return an expression in whose order the server takes the entries fastest, if there is one."""
        return None

    def bulk_writer(self, change: BulkChange) -> BulkWriter:
        """Return the object that builds a load's commands for this index."""
        return BulkWriter(self, change)

    def sample_writes(self) -> list[Command]:
        """Return one of each command that a load sends, to try the user's permissions with."""
        key = self.key(0, "0" if self.pattern.variable else "")
        return [self.structure.addition(key, ""), self.structure.removal(key, "")]

    # A write of single rows

    def other_spellings(
        self, ask: Callable[[Command], Any], partition: int, values: Iterable[str]
    ) -> list[str]:
        """Return the recorded values that share a key with one of these. `ask` runs a command."""
        return []

    def keys_to_watch(self, changes: Sequence[KeyChange]) -> list[str]:
        """Return the keys whose contents decide the commands, which no one else may change meanwhile."""
        return []

    def holder_reads(self, id: str, row: Texts) -> list[Placed]:
        """Return commands whose replies are members: those of the rows that have what this row claims."""
        return []

    def check_changes(self, changes: Sequence[KeyChange], reads: Reads) -> None:
        """Raise DataError if the index can't take the changes. Nothing has been written yet."""

    def surely_unused(self, change: KeyChange) -> set[str]:
        """Return the dropped values that no other row can have, so that the key need not be read."""
        return set()

    @classmethod
    def prepare_changes(cls, changes: Sequence[KeyChange], reads: Reads) -> None:
        """Read what `write_commands` needs, in shared round trips for all indexes of this kind."""

    def write_commands(self, change: KeyChange, reads: Reads) -> Iterator[Command]:
        """Yield the commands that change one key."""
        if change.leaving:
            yield (self.structure.remove, change.key, *change.leaving)
        if change.entering:
            words: list[str] = []
            for member, arrival in change.entering.items():
                words += (member,) if arrival.score is None else (arrival.score, member)
            yield (self.structure.add, change.key, *words)

    # Queries. A condition is a tuple of `wanted` items, and finds the rows that match any of them.

    def flag_help(self) -> FlagHelp:
        """Return how to use the index's flag."""
        raise NotImplementedError

    def parse(self, text: str, stored: ValueParser) -> Any:
        """Turn one value of the flag into a wanted item. Raises ValueError to complete "<the text> …"."""
        raise NotImplementedError

    def parts(self, wanted: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        """Return conditions that a row must all meet to meet this one. The planner combines them best."""
        return [wanted]

    def check_pair(self) -> None:
        """Raise ValueError if a tuple of two values, given to the library, could mean two things."""

    def survey(self, wanted: Sequence[Any], sample: int) -> list[Placed]:
        """Return the commands that measure a condition. They may also read up to `sample` of its ids."""
        raise NotImplementedError

    def select(
        self, wanted: Sequence[Any], sample: int, replies: list[Any], reader: IndexReader
    ) -> Selection:
        """Turn the replies to `survey` into a selection. A key of the wrong type gives a `Refusal` as reply.

        It must pass each key that it takes to be empty to `reader.note_empty`, unless the set of values shows
        that the key never existed.
        """
        raise NotImplementedError

    def order_survey(self, field: str, guess: Window) -> list[Placed]:
        """Return the commands whose replies `sort_order` takes, or none if it can't sort by this field."""
        return []

    def sort_order(
        self, replies: list[Any], guess: Window, selections: Sequence[Selection], reader: IndexReader
    ) -> IndexOrder:
        """Return the index's order. `selections` are the query's conditions on this index."""
        raise NotImplementedError

    def compare(self, field: str, sign: str, ends: Sequence[tuple[str, str]]) -> Comparison | None:
        """Return a condition for an SQL comparison, or None if the index can't help.

        `sign` is `=` (any of the constants), `<>` (none of them), `<`, `<=`, `>` or `>=`. For each
        constant, `ends` has the nearest stored texts below and above it: the same text, if it can be stored.
        """
        return None

    def condition_sql(self, wanted: Any, name: Callable[[str], str]) -> str | None:
        """Return a wanted item as a condition for `etl sql`, if it can be one. `name` quotes a field."""
        return None

    def group(self, cells: Lookup[str | None, int]) -> dict[str | None, int] | None:
        """Turn the number of rows with each stored text into --count-by's groups. None means one a value."""
        return None

    def group_sql(self, name: Callable[[str], str]) -> str:
        """Return the expression by which `etl sql` makes the same groups."""
        return name(self.searched_fields[0])

    def count_commands(self) -> list[Placed]:
        """Return commands like those of `count_keys`, for --explain, or none if it has no such method."""
        return []

    def count_keys(self, reader: IndexReader, rows: int) -> dict[str | None, int]:
        """Return the groups of the whole table, from the sizes of the keys."""
        raise NotImplementedError

    def members(self, ids: list[str]) -> list[str]:
        """Return `member` for many ids."""
        return [*map(self.member, ids)] if self.spec.member == "key" else ids


class BulkWriter:
    """Builds a load's commands for one index, as the command queries of `etl/table/bulk.py`."""

    def __init__(self, index: Index, change: BulkChange) -> None:
        self.index = index
        self.change = change
        self._values_key = partition_key_sql(index.layout.keys, index.values_key)
        self._removals = self._find_removals()

    def least_rows_per_step(self, usual: int) -> int:
        """Return how many rows a step needs, where steps of the usual size would cost too much."""
        return 1

    def commands(self, rows: str) -> Iterator[str]:
        """Yield the command queries for a window of the changes, which has the column `step`."""
        if self._removals:
            yield self._removing(
                f"(SELECT step, part, key, member FROM {self._removals} JOIN {rows} USING (pos))"
            )
        index, lifetime = self.index, self.change.lifetime
        arguments, order = self._arguments()
        terms = [term for argument in arguments for term in argument]
        keys = grouped(self._entries(rows), index.key_sql(), terms, by="value", order=order)
        payload, each = lifetime.adding(index.structure.add, width=len(arguments))
        # The same pass gives the values to record.
        steps = (
            f"(SELECT step, {self._values_key} AS key, count(*) AS size, "
            f"{joined(argument('value'))[0]} AS words, string_agg({payload}, '') AS entries "
            f"FROM {keys} GROUP BY step, part)"
        )
        recording, _ = lifetime.adding("SADD")
        yield f"SELECT step, entries || {recording} AS payload, (size + 1) * {each} AS commands FROM {steps}"

    def _entries(self, rows: str) -> str:
        """Return the entries to write for some of the changes."""
        return self.index.entries_sql(f"(FROM {rows} WHERE {self.change.flag})")

    def _arguments(self) -> tuple[list[Terms], str]:
        """Return the arguments that add one entry, and the order in which to add a key's entries."""
        return [argument("member")], ""

    def _removing(self, entries: str) -> str:
        """Return the command query that removes entries."""
        by_key = grouped(entries, "key", argument("member"), by="key")
        return for_each(by_key, group_command(self.index.structure.remove))

    def _find_removals(self) -> str | None:
        engine, wrong = self.change.engine, self.change.wrong
        if not (wrong and engine.count(wrong, "NOT wanted")):
            return None
        return engine.table(
            "removals",
            f"SELECT pos, key, member FROM {wrong} JOIN {self.change.changes} USING (part, id) "
            "WHERE NOT wanted ORDER BY pos",
        )
