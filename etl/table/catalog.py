"""The catalog: what Redis remembers about each table besides its rows, and whether any of that is lost.

Redis may evict any of these keys, so they vouch for each other:

- The list of tables, a table's catalog key and its state keys each show that the others should exist.
- The first state key holds a copy of the record.
- Each state key holds a least size for each *tracking set* of its partition: the set of ids, and each index's
  set of values. A set that is smaller was lost, even if a later write has created it again.
"""

import itertools
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec

from etl.errors import GuardError, ServerError, UsageError, option, quoted, suggestion
from etl.mapping.model import ID_SEPARATOR, Mapping
from etl.mapping.names import is_name
from etl.server.keys import glob_escaped, is_output_record
from etl.server.paging import scan_keys
from etl.server.topology import Request, Server
from etl.server.wire import Command, Refusal, raise_refusal, unless_wrong_type
from etl.table.layout import Layout
from etl.table.outputs.record import PRESENT

FORMAT_VERSION = 2


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """A table's mapping, and what its loads have learned. The catalog stores it as JSON."""

    mapping: Mapping
    layout: str
    """A token that changes with the record. Each partition's state key holds it while queries may read."""
    retired: tuple[Mapping, ...] = ()
    """Earlier mappings whose keys or fields may still be there."""
    inferred: bool = False
    """The mapping was inferred, so it takes on a file's new columns."""
    formats: dict[str, str] = {}
    """The decimal mark or date order that each field's values were found to have."""
    from_file: tuple[str, ...] = ()
    """The lookup fields that the file supplied itself."""
    final_line_end: bool = False
    """The table's whole files end with a line end."""
    delta_line_end: bool | None = None
    """The same for its deltas. None until one has been loaded."""
    rows: int = 0
    """How many rows the last load had, for a table that doesn't store them."""
    expires_at: int | None = None
    """When every key of the table expires, in milliseconds on the server's clock."""
    deadlines: tuple[tuple[int, int], ...] = ()
    """Under `rows: none` and `expires`: some times, each with how many rows will have expired by then."""
    swept: bool = False
    """The table is exclusive, and a whole load has removed the other keys that fit its patterns."""

    def __post_init__(self) -> None:
        # An input may hold a secret, and whoever can write to Redis must not choose what a load runs.
        if self.mapping.input or any(mapping.input for mapping in self.retired):
            mapping, *retired = (
                msgspec.structs.replace(it, input=None) for it in (self.mapping, *self.retired)
            )
            msgspec.structs.force_setattr(self, "mapping", mapping)
            msgspec.structs.force_setattr(self, "retired", tuple(retired))


class Table(Layout):
    """A table as the catalog describes it."""

    def __init__(self, record: Record, server: Server, *, ready: bool, has_changes: bool = False) -> None:
        super().__init__(record.mapping, server.keys)
        self.record = record
        self.has_changes = has_changes or record.mapping.changes
        """The change stream is the table's own, whether or not the mapping still writes to it."""
        self.ready = ready
        """No first load, change of mapping or drop is unfinished."""
        self.is_copy = False
        """The catalog key is lost, and this is from the copy of its record."""
        self.has_least_sizes = True
        """False for format 1, in which a lost tracking set looks like an empty one."""

    @property
    def layouts(self) -> list[Layout]:
        """Every layout of which something may be in Redis, newest first."""
        return [self, *(Layout(mapping, self.keys) for mapping in self.record.retired)]

    def size_reads(self, partition: int, sets: Sequence[str] = ()) -> list[Command]:
        """Return the reads whose replies `short_sets` takes, for these tracking sets or for all."""
        return _size_reads(self.state_key(partition), sets or self.tracking_sets[partition])

    def short_sets(self, partition: int, replies: Sequence[Any], sets: Sequence[str] = ()) -> list[str]:
        """Return the tracking sets that are smaller than the state key says, given `size_reads`' replies.

        A write between those reads can make a set look short. `Catalog.readable` tells for certain.
        """
        least, *sizes = replies
        if isinstance(least, Refusal):
            return []
        if not sets and least[0] is None and any(sizes[1:]) and not self.outputs:
            # Format 1 has no least sizes. But an index has values only while the table has rows.
            least = [1, *least[1:]]
        return [
            key
            for key, bound, size in zip(sets or self.tracking_sets[partition], least, sizes, strict=True)
            if isinstance(size, Refusal) or size < int(bound or 0)
        ]

    def size_change(self, partition: int, tracking_set: str, change: int) -> Command:
        """Return the command that moves a set's least size, for the transaction that changes the set.

        It may lower the size by too much, but must never raise it by more than the set grows.
        """
        return ("HINCRBY", self.state_key(partition), tracking_set, change)

    def set_size(self, partition: int, tracking_set: str, size: int) -> Command:
        """Return the command that sets a set's least size, for a transaction that is sure of it."""
        return ("HSET", self.state_key(partition), tracking_set, size)

    @cached_property
    def tracking_sets(self) -> list[list[str]]:
        """The keys of each partition's tracking sets, with the set of ids first."""
        return [tracking_sets(self, partition) for partition in self.keys.partitions]


def tracking_sets(layout: Layout, partition: int) -> list[str]:
    """Return the keys of a partition's set of ids, which comes first, and of its indexes' sets of values.

    The records of its outputs count as tracking sets of partition 0. The size of one is 1, unless it is lost.
    """
    values = dict.fromkeys(index.values_key(partition) for index in layout.indexes.values())
    records = [output.record_key for output in layout.outputs.values() if partition == 0]
    return [layout.ids_key(partition), *values, *records]


class Health(NamedTuple):
    """Whether a table can be read and changed, as its own keys show it."""

    state: Literal["ready", "unfinished", "expired", "damaged"]
    damage: str | None = None
    """What is lost, as a clause such as "it has lost its state key"."""
    doubtful: frozenset[str] = frozenset()
    """The keys of the tracking sets that may have lost members."""
    pending: str | None = None
    """The mark of a write that was begun in batches and not finished. See `TableWrite.begin`."""
    rows_before: int | None = None
    """How many rows the table had before that write."""
    listed: bool = True
    """Whether the list of tables names it."""


class Catalog:
    """Reads the records of the tables in one namespace."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self._cache: dict[str, Table] = {}
        self._found_empty: set[str] = set()

    def names(self) -> list[str]:
        return sorted(self.server.read("SMEMBERS", self.server.keys.tables()))

    def find(self, name: str) -> Table | None:
        """Read a table's record from the server."""
        version, record, ready, changes = self.server.read(
            "HMGET", self.server.keys.catalog(name), "format", "record", "ready", "changes"
        )
        table = self._table(name, version, record, ready, changes)
        if table is None:
            self._cache.pop(name, None)
            return None
        self._cache[name] = table
        return table

    def find_all(self, names: Iterable[str]) -> dict[str, Table]:
        """Read several records in one round trip. Where a catalog key is lost, read the record's copy."""
        wanted = list(dict.fromkeys(names))
        return self._tables(wanted, self._ask(*self._record_reads(wanted)) if wanted else [])

    def find_listed(self, likely: Iterable[str]) -> tuple[list[str], dict[str, Table]]:
        """Return the list of tables, and the records of those and the `likely` ones.

        That takes one round trip if the list has no others.
        """
        wanted = list(dict.fromkeys(likely))
        listing, *replies = self._ask([("SMEMBERS", self.server.keys.tables())], *self._record_reads(wanted))
        raise_refusal(listing)
        listed = sorted(listing[0])
        tables = self._tables(wanted, replies) | self.find_all({*listed}.difference(wanted))
        return listed, {name: tables[name] for name in [*listed, *wanted] if name in tables}

    def _record_reads(self, names: Sequence[str]) -> list[list[Command]]:
        keys = self.server.keys
        return [
            [
                ("HMGET", keys.catalog(name), "format", "record", "ready", "changes"),
                ("HMGET", keys.state(name, 0), "format", "record"),
            ]
            for name in names
        ]

    def _tables(self, names: Sequence[str], answers: list[list[Any]]) -> dict[str, Table]:
        tables = {}
        for name, replies in zip(names, answers, strict=True):
            original, copy = (reply if isinstance(reply, list) else [None] * 4 for reply in replies)
            if table := self._table(name, *original):
                tables[name] = self._cache[name] = table
            elif table := self._table(name, copy[0], copy[1], "1", None):
                table.is_copy = True
                tables[name] = table
        return tables

    def all(self) -> dict[str, Table]:
        """Read the records of the listed tables."""
        return self.find_all(self.names())

    def scan_names(self) -> list[str]:
        """Search the database for tables, for when their list is lost."""
        keys = self.server.keys
        found = set()
        for key in (keys.catalog("\0"), keys.state("\0", 0)):
            head, _, tail = key.partition("\0")
            pages = scan_keys(self.server.node_of(key), f"{glob_escaped(head)}*{tail}")
            found |= {name[len(head) : -len(tail)] for page in pages for name in page}
        return sorted(filter(is_name, found))

    def has_trace(self, name: str, layout: Layout | None = None) -> bool:
        """Return whether any of etl's own keys shows that a table of this name was loaded and not dropped.

        With a `layout`, also look for the tracking sets that it would have.
        """
        keys = self.server.keys
        reads: list[list[Command]] = [
            [("SISMEMBER", keys.tables(), name), ("EXISTS", keys.runs(name), keys.state(name, 0))]
        ]
        if layout:
            reads += [[("EXISTS", keys.state(name, p), *tracking_sets(layout, p))] for p in keys.partitions]
        return any(map(any, self._ask(*reads)))

    def get(self, name: str) -> Table:
        """Like `find`, but an unknown name or a lost record is an error."""
        if table := self.find(name):
            return table
        if self.has_trace(name):
            # A first load may have finished, or a drop may be ending, between the reads.
            if table := self.find(name):
                return table
            if self.has_trace(name):
                raise TableDamaged(name, LOST_RECORD)
        names = self.names()
        if close := suggestion(name, names):
            hint = f"Did you mean {close}?"
        else:
            hint = f"Its tables are: {', '.join(names)}." if names else "Load one first: etl load FILE."
        raise UsageError(f"there is no table {quoted(name)} on {self.server.address}", hint=hint)

    def cached(self, name: str) -> Table:
        """Return the last record read. It holds while the state keys show its token; else call `readable`."""
        if table := self._cache.get(name):
            return table
        table = self.get(name)
        return table if table.has_least_sizes or self.row_count(table) else self.readable(name)

    def read_uncached(self, names: Sequence[str]) -> None:
        """Read in one round trip the records that `cached` would read one by one."""
        for name, table in self.find_all(name for name in names if name not in self._cache).items():
            if not table.has_least_sizes:
                # `cached` makes further checks of such a table when it first reads it.
                self._cache.pop(name, None)

    def readable(self, name: str, *, writing: bool = False) -> Table:
        """Return the table's current record, or raise the reason why it can't be read.

        With `writing`, the table must also be on the list of tables, through which a write finds the tables
        that look it up.
        """
        table = self.get(name)
        while (health := self.health(table, listed=writing)).state != "ready":
            # A load may have finished, or begun, between the two reads.
            before, table = table, self.get(name)
            if (table.record, table.ready) == (before.record, before.ready):
                raise unreadable(table, health)
        return table

    def health(self, table: Table, *, listed: bool = True) -> Health:
        """Check the table's own keys against each other.

        Without `listed`, being off the list is no damage.
        """
        keys, name = table.keys, table.table
        while True:
            (is_listed, loading, marks), *states = self._ask(
                [
                    ("SISMEMBER", keys.tables(), name),
                    ("EXISTS", keys.heartbeat(name)),
                    ("HMGET", keys.catalog(name), "format", "pending", "rows_before"),
                ],
                *(_state_reads(table, partition) for partition in keys.partitions),
            )
            partitions = [_PartitionState.of(table, p, replies) for p, replies in enumerate(states)]
            if not any(it.short and it.moved for it in partitions):
                break
        has_record, pending, rows_before = [None] * 3 if isinstance(marks, Refusal) else marks
        doubtful = frozenset(key for it in partitions for key in it.doubtful)
        found = Health("ready", None, doubtful, pending, rows_before and int(rows_before), is_listed == 1)
        tokens = {it.token for it in partitions}
        expires_at = table.record.expires_at
        if None in tokens and expires_at and expires_at <= time.time() * 1000 + _CLOCK_SKEW_MILLISECONDS:
            if table.ready:
                return Health("expired", listed=found.listed)
            return found._replace(state="unfinished", doubtful=frozenset())
        short = next((key for it in partitions for key in it.short), None)
        if not has_record or table.is_copy:
            damage = LOST_RECORD
        elif not table.ready:
            return found._replace(state="unfinished")
        elif short:
            record = "record of an output's keys" if is_output_record(short) else "record of index values"
            damage = f"it has lost its {'set of ids' if ':ids:' in short else record}, {quoted(short)}"
        elif any(it.marked for it in partitions):
            damage = "Redis evicted keys while it was being written"
        elif None in tokens:
            damage = "it has lost its state key"
        elif tokens != {table.record.layout} and not loading:
            # On a cluster the partitions take a new token one by one, and a load can be killed in between.
            return found._replace(state="unfinished")
        elif listed and not found.listed:
            damage = unlisted_damage(table)
        elif doubtful and self._names_too_little(table, doubtful):
            damage = "it has lost its set of ids, or its record of an index's values"
        else:
            return found._replace(doubtful=frozenset())
        return found._replace(state="damaged", damage=damage)

    def has_unexplained_set(self, table: Table, partition: int, replies: Sequence[Any]) -> bool:
        """Return whether `size_reads` show a missing format 1 set that `health` hasn't found empty."""
        if table.has_least_sizes:
            return False
        sizes = zip(table.tracking_sets[partition], replies[1:], strict=True)
        return any(not size and key not in self._found_empty for key, size in sizes)

    def _names_too_little(self, table: Table, missing: frozenset[str]) -> bool:
        """Search for a key that one of a format 1 table's missing tracking sets should name."""
        keys, server = table.keys, self.server
        families = [
            (table.rows, table.ids_key),
            *((it.pattern, it.values_key) for it in table.indexes.values()),
        ]
        reader = table.row_format.reader(table.mapping.id)
        for pattern, set_of in families:
            if not missing.intersection(map(set_of, keys.partitions)):
                continue
            pages = (page for node in server.primaries() for page in scan_keys(node, keys.glob(pattern)))
            for key in itertools.chain.from_iterable(pages):
                place = keys.locate(pattern, key)
                if place is None or set_of(place[0]) not in missing:
                    continue
                # Another program's key may fit the pattern too, but it wouldn't hold the id that it names.
                if pattern is table.rows:
                    (parts,) = reader.rows(server.run(key, [reader.command(key)], check=False))
                    if isinstance(parts, Refusal) or ID_SEPARATOR.join(map(str, parts)) != place[1]:
                        continue
                # A write may have created the key and the set together.
                if not server.call("EXISTS", set_of(place[0])):
                    return True
        self._found_empty |= missing
        return False

    def is_readable(self, table: Table) -> bool:
        return self.health(table).state == "ready"

    def row_count(self, layout: Layout) -> int:
        if not layout.keeps_rows:
            return layout.record.rows if isinstance(layout, Table) else 0
        return sum(
            size for (size,) in self._ask(*([("SCARD", layout.ids_key(p))] for p in layout.keys.partitions))
        )

    def count_expired(self, layout: Table) -> int:
        """Return how many of the rows in `row_count` have expired, and wait for a load to clear them."""
        if not layout.expiry:
            return 0
        if not layout.keeps_rows:
            now = self.server.clock.now()
            return max((rows for at, rows in layout.record.deadlines if at <= now), default=0)
        now, keys = self.server.clock.now(), map(layout.expiry.deadlines.key, layout.keys.partitions)
        return sum(size for (size,) in self._ask(*([("ZCOUNT", key, "-inf", now)] for key in keys)))

    def set_sizes(self, layout: Layout) -> dict[str, int]:
        """Return the size that each tracking set should have: the greater of its size and its least size."""
        sets = [tracking_sets(layout, partition) for partition in layout.keys.partitions]
        reads = (_size_reads(layout.state_key(partition), keys) for partition, keys in enumerate(sets))
        return {
            key: max(size if isinstance(size, int) else 0, int(bound or 0))
            for keys, (least, *sizes) in zip(sets, self._ask(*reads), strict=True)
            for key, bound, size in zip(keys, least, sizes, strict=True)
        }

    def versions(self, table: Table) -> list[str | None]:
        """Read each partition's version, which every write raises."""
        reads = ([("HGET", table.state_key(p), "version")] for p in table.keys.partitions)
        return [version for (version,) in self._ask(*reads)]

    def _table(
        self, name: str, version: str | None, record: str | None, ready: str | None, changes: str | None
    ) -> Table | None:
        """Decode the fields of a catalog key. A record that someone has broken counts as lost."""
        if not (record and version and version.isdecimal()):
            return None
        try:
            decoded = decode_record(name, version, record)
        except (msgspec.DecodeError, UnicodeError):
            return None
        table = Table(decoded, self.server, ready=bool(ready), has_changes=bool(changes))
        table.has_least_sizes = int(version) > 1
        return table

    def _ask(self, *groups: Sequence[Command]) -> list[list[Any]]:
        """Send groups of commands, each for one partition, in one round trip."""
        requests = [Request.of(str(commands[0][1]), commands) for commands in groups]
        return self.server.retrying(
            lambda: [*map(unless_wrong_type, self.server.fan_out(requests, check=False))]
        )


LOST_RECORD = "it has lost its catalog record"
_CLOCK_SKEW_MILLISECONDS = 2_000


class _PartitionState(NamedTuple):
    token: str | None
    marked: bool
    """A write noticed that keys were lost while it ran."""
    moved: bool
    """A write came between the reads."""
    short: list[str]
    doubtful: list[str]

    @classmethod
    def of(cls, table: Table, partition: int, replies: list[Any]) -> "_PartitionState":
        before, *sizes, after = replies
        token, version, marked, sized, begun = [None] * 5 if isinstance(after, Refusal) else after
        moved = isinstance(after, list) and before != after
        sets, short = table.tracking_sets[partition], table.short_sets(partition, sizes)
        # A table of format 1, or an unfinished one, has no least sizes, so a missing set may be lost or
        # empty.
        untouched = begun and version is None
        missing = (
            [] if sized or untouched else [key for key, size in zip(sets, sizes[1:], strict=True) if not size]
        )
        return cls(token, bool(marked), moved, short, sets if marked else [*short, *missing])


def _size_reads(state_key: str, sets: Sequence[str]) -> list[Command]:
    return [("HMGET", state_key, *sets), *map(_size_read, sets)]


def _size_read(key: str) -> Command:
    return ("HEXISTS", key, PRESENT) if is_output_record(key) else ("SCARD", key)


def _state_reads(table: Table, partition: int) -> list[Command]:
    state = ("HMGET", table.state_key(partition), "layout", "version", "damaged", "sized", "begun")
    return [state, *table.size_reads(partition), state]


def missing_row(id: str) -> str:
    """Describe the damage of a table that has lost a row."""
    return f"its row {quoted(id)} is missing"


def unlisted_damage(table: Table) -> str:
    """Describe the damage of a table that the list of tables has lost."""
    return f"it is missing from the list of tables, {quoted(table.keys.tables())}"


def decode_record(name: str, version: str | int, text: str | bytes) -> Record:
    """Decode a stored record, unless its format is newer than this release reads."""
    if int(version) > FORMAT_VERSION:
        raise ServerError(
            f"table {name} is stored in format {version}, and this etl reads up to {FORMAT_VERSION}",
            hint="Upgrade etl.",
        )
    return msgspec.json.decode(text, type=Record)


class TableDamaged(ServerError):
    """A table has lost keys, so an answer from it could be wrong."""

    def __init__(self, table: str, damage: str) -> None:
        super().__init__(
            f"table {table} is damaged: {damage}",
            hint="Redis evicted a key, or another program changed it. Load the table's whole file again.",
        )
        self.table = table
        self.damage = damage

    def __reduce__(self) -> tuple[Any, ...]:
        return TableDamaged, (self.table, self.damage)

    def refusal(self, mapping: Mapping | None = None) -> GuardError:
        """Return the error for a write that would change only some rows, and so hide the damage."""
        only_deltas = mapping is not None and mapping.mode == "merge"
        return GuardError(
            self.message,
            hint="Nothing was written. "
            + ("Add " if only_deltas else "Load the table's whole file. If it has none, merge a delta with ")
            + option("accept_loss")
            + " to go on with the rows that are left.",
        )


def unreadable(table: Table, health: Health) -> ServerError:
    """Return the error for reading a table that isn't ready."""
    if health.damage:
        return TableDamaged(table.table, health.damage)
    if health.state == "expired":
        return ServerError(
            f"table {table.table} has expired (ttl: {table.mapping.ttl})", hint="Load its file again."
        )
    return ServerError(
        f"table {table.table} is part-way through a load, a change of mapping or a drop",
        hint="Wait for that command, or run it again if it was stopped.",
    )
