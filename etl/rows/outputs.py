"""Keeps a table's outputs right during a write of single rows.

The old and new rows give the entries to remove and to add. Other rows are searched only if they matter: for
an entry that they may give too, for a list whose members aren't ids, and for a key that Redis has lost.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from etl import tuning
from etl.errors import DataError, ServerError, quoted
from etl.mapping.ids import row_id
from etl.query.equal import having
from etl.query.model import Query
from etl.query.search import Search
from etl.query.snapshot import Snapshot, at_one_instant
from etl.rows.pending import Change, PendingTable, Texts, foreign_key
from etl.rows.transaction import Transaction
from etl.server.wire import Command, Refusal, raise_refusal
from etl.table.list_search import PlaceSearch, inserted, probes_for
from etl.table.outputs import record
from etl.table.outputs.kinds import ListOutput, Output, OutputEntry, cannot_follow
from etl.table.structures import LIST, STRING
from etl.transform.results import Results
from etl.transform.single import lacks_any, meets_output_where, prepare_output_where

_NOTHING_WRITTEN = "Nothing was written."


@dataclass
class _Key:
    """What a write does to one key of an output."""

    value: str
    rows: list[Texts] = field(default_factory=list)
    """The old and new rows that have entries in it."""
    entering: dict[str, tuple[str, OutputEntry]] = field(default_factory=dict)
    """The id and the entry, by member."""
    leaving: dict[str, OutputEntry] = field(default_factory=dict)
    """The old entries of the changed rows, by member. Some may enter again."""
    size: int = 0
    found: dict[str, str] = field(default_factory=dict)
    """The content of each entering or leaving member that the key holds."""
    is_recorded: bool = False
    others: list[tuple[str, Texts]] | None = None
    """The other rows that have entries in it, if they were searched for."""


class OutputWrite:
    """The commands by which one output follows some changed rows."""

    def __init__(
        self, transaction: Transaction, rows: PendingTable, output: Output, changes: list[Change]
    ) -> None:
        self.output = output
        self.commands: dict[str, list[Command]] = {}
        """The commands for each key."""
        self.recording: list[Command] = []
        """The commands for the record that must not come after those."""
        self.forgetting: list[Command] = []
        """Those that must not come before."""
        self._transaction = transaction
        self._rows = rows
        self._table = rows.table
        self.deadlines: dict[str, int | None] = {}
        """When the row of each written key expires, if the keys expire with their rows."""
        self._renewed: set[str] = set()
        self._keys: dict[str, _Key] = {}
        self._results = Results()
        if len(changes) > 1:
            both = (row for _, old, new in changes for row in (old, new) if row)
            prepare_output_where(self._table.mapping, output.name, both, self._results)
        self._changed = {
            id: new for id, old, new in changes if self._note(id, rows.expired.get(id, old), new)
        }
        if not self._keys:
            return
        if self._table.keys.cluster:
            transaction.require_lock()
        buckets = self._read()
        self._search([key for key in self._keys.values() if self._needs_others(key)])
        emptied = set()
        for name, key in self._keys.items():
            commands, size = (
                self._list_commands(name, key) if output.structure is LIST else self._commands(name, key)
            )
            if commands or name in self._renewed:
                self.commands[name] = commands
            if not size:
                emptied.add(key.value)
        self._update_record(buckets, emptied)

    def _note(self, id: str, old: Texts | None, new: Texts | None) -> bool:
        """Note a row's old and new entries. Return False if the change is nothing to this output."""
        output, private = self.output, set(self.output.private_fields)
        is_same = old and new and all(old[name] == new[name] for name in output.fields)
        expiry = self._table.expiry if output.expires_with_row else None
        is_renewed = expiry and old and new and expiry.deadline(old) != expiry.deadline(new)
        if (
            is_same
            and not is_renewed
            and id not in self._rows.expired
            and private.isdisjoint(self._rows.given.get(id, ()))
        ):
            return False
        if old and output.has_private_names:
            raise cannot_follow(output, "the row's old entry is unknown")
        if new and private and lacks_any(self._table.mapping, private, self._rows.unknown(id)):
            raise cannot_follow(output, "this write doesn't give it")
        if old and (private & set(output.where_fields) or self._meets_where(id, old)):
            for entry in output.entries(id, old | dict.fromkeys(private, "0")):
                self._key(entry, old).leaving[entry.member] = entry
        for entry in output.entries(id, new) if new and self._meets_where(id, new) else ():
            first = self._key(entry, new or {}).entering.setdefault(entry.member, (id, entry))
            self._check_agreement(*first, id, entry)
            if expiry and new:
                self.deadlines[entry.key] = expiry.deadline(new)
                self._renewed.update([entry.key] if is_renewed else ())
        return True

    def _key(self, entry: OutputEntry, row: Texts) -> _Key:
        key = self._keys.setdefault(entry.key, _Key(entry.value))
        key.rows.append(row)
        return key

    def _meets_where(self, id: str, row: Texts) -> bool:
        try:
            return meets_output_where(self._table.mapping, self.output.name, row, self._results)
        except ValueError as error:
            message = (
                f"row {quoted(id)} of {self._table.table}: the where of the output {self.output.name} {error}"
            )
            raise DataError(message, hint=_NOTHING_WRITTEN) from None

    def _check_agreement(self, id: str, entry: OutputEntry, other_id: str, other: OutputEntry) -> None:
        if not self.output.is_same(entry.content, other.content):
            raise DataError(
                f"the rows {quoted(id)} and {quoted(other_id)} would give "
                f"{self.output.described(entry.key, entry.member)} different values",
                hint="Change all of its rows in one statement or one file. " + _NOTHING_WRITTEN,
            )

    # Reading

    def _read(self) -> dict[str, list[str]]:
        """Read the keys and check that they are the table's own. Return the record's buckets for them."""
        output, structure = self.output, self.output.structure
        reads: dict[str, list[Command]] = {}
        for name, key in self._keys.items():
            probe = [] if structure is LIST else [output.probe(name, [*{**key.entering, **key.leaving}])]
            reads[name] = [("TYPE", name), (structure.count, name), *probe]
        for (name, key), (type, size, *probed) in zip(self._keys.items(), self._ask(reads), strict=True):
            if type not in ("none", structure.redis_type):
                raise foreign_key(self._table, name)
            key.size = size
            key.found = output.probed([*{**key.entering, **key.leaving}], *probed) if probed else {}
        names = [*dict.fromkeys(record.bucket_of(key.value) for key in self._keys.values())]
        # The record is watched only if it may change, so that writers of other keys don't get in the way.
        may_change = any(not (key.size and key.entering) for key in self._keys.values())
        read: list[Command] = [("HMGET", output.record_key, record.PRESENT, *names)]
        replies = self._transaction.read(self._table, {0: read}, watch=[output.record_key] * may_change)[0]
        raise_refusal(replies)
        buckets = dict(zip(names, map(record.unpacked, replies[0][1:]), strict=True))
        for name, key in self._keys.items():
            key.is_recorded = key.value in buckets[record.bucket_of(key.value)]
            if key.size and not key.is_recorded:
                self._transaction.require_lock()
                raise foreign_key(self._table, name)
        return buckets

    def _ask(self, reads: dict[str, list[Command]]) -> list[list[Any]]:
        """Run each key's reads. The keys are watched from here on."""
        if self._table.keys.cluster:
            return self._transaction.catalog.server.run_each(reads)
        commands = [command for some in reads.values() for command in some]
        replies = iter(self._transaction.read(self._table, {0: commands}, watch=[*reads])[0])
        return [[next(replies) for _ in some] for some in reads.values()]

    def _needs_others(self, key: _Key) -> bool:
        output = self.output
        if key.is_recorded and not key.size and not output.is_per_row:
            return True
        if output.structure is LIST:
            return bool(key.size) and not output.member_is_id
        entries = {**key.leaving, **{member: entry for member, (_, entry) in key.entering.items()}}
        return any(
            output.is_shared(entries[member])
            and not (member in key.entering and output.is_same(content, entries[member].content))
            for member, content in key.found.items()
        )

    def _search(self, keys: list[_Key]) -> None:
        """Find the unchanged rows that have entries in these keys, or those entries of them that matter."""
        if not keys:
            return
        output, table, transaction = self.output, self._table, self._transaction
        if output.private_fields:
            raise cannot_follow(output, "other rows' entries are unknown")
        transaction.require_lock()
        transaction.read(table, {partition: [] for partition in table.keys.partitions})
        by_value = {key.value: key for key in keys}
        whole = output.structure is LIST or not all(key.size for key in keys)
        fields = [*dict.fromkeys([*output.fields, *table.mapping.id])]
        shared = output.shared_fields(by_value, whole=whole)
        conditions = having(table, {it: {row[it] for key in keys for row in key.rows} for it in shared})
        query = Query(conditions, tuple(fields), ordered=False)

        def search(snapshot: Snapshot) -> list[tuple[_Key, str, Texts]]:
            found = []
            for columns in Search(snapshot, table, query).texts():
                for texts in zip(*columns, strict=True):
                    row = dict(zip(fields, texts, strict=True))
                    id = row_id(table.mapping, row)
                    if (key := by_value.get(output.value(id, row) or "")) and id not in self._changed:
                        members = [entry.member for entry in output.entries(id, row)]
                        if any(whole or it in key.found for it in members):
                            found.append((key, id, row))
            return found

        for key in keys:
            key.others = []
        others = at_one_instant(transaction.catalog, [table.table], search)
        prepare_output_where(table.mapping, output.name, (row for _, _, row in others), self._results)
        for key, id, row in others:
            if self._meets_where(id, row) and key.others is not None:
                key.others.append((id, row))

    # Commands. Each method also returns how many members the key will have.

    def _commands(self, name: str, key: _Key) -> tuple[list[Command], int]:
        output = self.output
        wanted = dict(key.entering)
        for id, row in key.others or ():
            for entry in output.entries(id, row):
                self._check_agreement(*wanted.setdefault(entry.member, (id, entry)), id, entry)
        if key.size:
            wanted = {it: given for it, given in wanted.items() if it in key.entering or it in key.found}
        added = [
            entry
            for member, (_, entry) in wanted.items()
            if member not in key.found
            or name in self._renewed
            or not output.is_same(key.found[member], entry.content)
        ]
        removed = [member for member in key.found if member not in wanted]
        commands: list[Command] = []
        if added:
            commands.append(
                (output.structure.add, name, *(it for e in added for it in output.addition(e)[2:]))
            )
        if removed:
            commands.append((output.structure.remove, name, *(() if output.structure is STRING else removed)))
        return commands, key.size + len(wanted) - len(key.found)

    def _list_commands(self, name: str, key: _Key) -> tuple[list[Command], int]:
        output = self.output
        assert isinstance(output, ListOutput)
        pages = [LIST.read_page(name, start) for start in range(0, key.size, tuning.PAGE)]
        old = [member for page in (self._ask({name: pages})[0] if pages else ()) for member in _checked(page)]
        staying = [id for id in old if id not in self._changed]
        ours = [(id, row) for id, row in self._changed.items() if row and self._gives(id, row, key)]
        try:
            if key.others is None and (new := self._placed(output, staying, ours)) is not None:
                return [*_list_edit(name, old, new)], len(new)
            others = self._listed_rows(staying) if key.others is None else key.others
            ordered = output.in_order([*others, *ours])
        except (ValueError, TypeError):
            raise ServerError(
                f"another program changed a row that {quoted(name)} lists",
                hint=_NOTHING_WRITTEN + " Load the table's file again.",
            ) from None
        new = [*dict.fromkeys(entry.member for id, row in ordered for entry in output.entries(id, row))]
        return [*_list_edit(name, old, new)], len(new)

    def _placed(self, output: ListOutput, ids: list[str], ours: list[tuple[str, Texts]]) -> list[str] | None:
        """Put a few rows into a long list of ids by a search. Return None if all its rows must be read."""
        few = max(tuning.LIST_OUTPUT_READ_WHOLE, tuning.LIST_READ_WHOLE * len(ours))
        if output.private_fields or len(ids) <= few:
            return None

        def precedes(one: tuple[str, Texts], other: tuple[str, Texts]) -> bool:
            return output.in_order([other, one])[0] is one

        entering = output.in_order([*ours])
        search = PlaceSearch(len(ids), entering, probes_for(len(ours)), precedes)
        while asked := [ids[at] for at in search.asked]:
            rows = dict(self._listed_rows(asked))
            if len(rows) < len(asked):
                # A row that has expired has no place to compare with.
                return None
            search.narrow([(id, rows[id]) for id in asked])
        return inserted(ids, [id for id, _ in entering], search.places)

    def _gives(self, id: str, row: Texts, key: _Key) -> bool:
        return bool(key.entering) and self.output.value(id, row) == key.value and self._meets_where(id, row)

    def _listed_rows(self, ids: list[str]) -> list[tuple[str, Texts]]:
        """Read the rows that a list names. They are watched from here on."""
        table, by_partition = self._table, dict[int, list[str]]()
        if ids and self.output.private_fields:
            raise cannot_follow(self.output, "other rows' places are unknown")
        reader = table.row_format.reader(self.output.fields)
        for id in ids:
            by_partition.setdefault(table.keys.partition_of(id), []).append(id)
        batch = {p: [reader.command(table.row_key(id)) for id in some] for p, some in by_partition.items()}
        replies = self._transaction.read(table, batch, watch=[*map(table.row_key, ids)]) if batch else {}
        return [
            (id, dict(zip(reader.fields, texts, strict=True)))
            for p, some in by_partition.items()
            for id, texts in zip(some, reader.rows(replies[p]), strict=True)
            if not isinstance(texts, Refusal) and any(texts)
        ]

    def _update_record(self, buckets: dict[str, list[str]], emptied: set[str]) -> None:
        key, added, gone = self.output.record_key, dict[str, set[str]](), dict[str, set[str]]()
        for it in self._keys.values():
            if it.is_recorded == (it.value in emptied):
                (gone if it.is_recorded else added).setdefault(record.bucket_of(it.value), set()).add(
                    it.value
                )
        for name, values in buckets.items():
            both = {*values, *added.get(name, ())}
            if name in added:
                self.recording.append(record.storing(key, name, record.packed(both)))
            if name in gone:
                self.forgetting.append(record.storing(key, name, record.packed(both - gone[name])))


def _checked(reply: Any) -> list[str]:
    raise_refusal([reply])
    members: list[str] = reply
    return members


def _list_edit(key: str, old: list[str], new: list[str]) -> Iterator[Command]:
    """Yield the commands that turn one list into another: a few edits in place, or else a new list."""
    if old == new:
        return
    start = _common_run(old, new)
    end = _common_run(old[start:][::-1], new[start:][::-1])
    was, now = old[start : len(old) - end], new[start : len(new) - end]
    # One row that enters, leaves or moves is at an end of the stretch that differs.
    for member in {*was[:1], *was[-1:], *now[:1], *now[-1:]}:
        if [it for it in was if it != member] == [it for it in now if it != member] and len(set(old)) == len(
            old
        ):
            if member in was:
                yield ("LREM", key, 1, member)
            if member in now:
                following = new[new.index(member) + 1 :][:1]
                yield ("LINSERT", key, "BEFORE", *following, member) if following else ("RPUSH", key, member)
            return
    yield ("UNLINK", key)
    if new:
        yield ("RPUSH", key, *new)


def _common_run(one: Sequence[str], other: Sequence[str]) -> int:
    """Return how many members two lists share at their start."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))
