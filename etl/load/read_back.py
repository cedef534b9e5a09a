"""Reads what Redis holds into DuckDB: rows, the members of keys, and which of some keys exist.

Every read is small enough not to hold up other clients. A key of the wrong type doesn't stop the reading:
its name goes into a `wrong_type` list, and the guards report all of them together.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, TypeVar

import msgspec

from etl import tuning
from etl.engine import Engine, is_text
from etl.errors import DataError
from etl.load.target import Target
from etl.mapping.ids import field_columns
from etl.server.paging import page_size, read_key, read_sets, scan_keys
from etl.server.pipelining import sent_ahead
from etl.server.resp_sql import argument, command, fixed, joined
from etl.server.splitting import arguments_in, split_packed
from etl.server.topology import Request, Server
from etl.server.traffic import burst, pace
from etl.server.wire import Refusal, pack_each, unless_wrong_type
from etl.table.layout import Layout
from etl.table.structures import FEW, Structure
from etl.transform.model import Rows

T = TypeVar("T")

_KEYS_AT_ONCE = 2_000
_WINDOW_ROWS = 500_000
_SCAN_COST = 3
"""To scan a key takes about this many times as long as to ask whether one exists."""
_SPOOL_COLUMNS = {
    "part": "INTEGER",
    "keys": "VARCHAR[]",
    "members": "VARCHAR[][]",
    "scores": "VARCHAR[][]",
    "start": "BIGINT",
}

TextPages = Iterator[tuple[int, Sequence[str]]]
"""Short lists of ids, values or keys, each with the partition that it belongs to."""


# Between Python and DuckDB


class Members(msgspec.Struct, gc=False):
    """Some of the members, and any scores, of each of some keys."""

    keys: Sequence[str]
    members: list[list[str]]
    scores: list[list[str]] | None = None
    start: int = 0
    """The position of the first member, in a key that keeps an order."""
    part: int = 0

    def only(self, kept: list[bool]) -> "Members":
        """Return the keys for which `kept` is true."""
        scores = self.scores and [*compress(self.scores, kept)]
        return Members([*compress(self.keys, kept)], [*compress(self.members, kept)], scores)


class Spool:
    """A file of members read from Redis, which DuckDB reads as a relation. Any thread can fill it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._path = engine.path(".jsonl")
        self._longest_line = 0
        self.count = 0
        self.binary: list[tuple[int, str, str]] = []
        """Partition, key and member, for members that aren't UTF-8 and so can't go into DuckDB."""

    def add(self, partition: int, page: Members) -> None:
        page.part = partition
        try:
            line = msgspec.json.encode(page)
        except UnicodeEncodeError:
            line = msgspec.json.encode(page := self._text_only(page))
        self.count += sum(map(len, page.members))
        self._longest_line = max(self._longest_line, len(line))
        with self._path.open("ab") as file:
            file.writelines([line, b"\n"])

    def add_texts(self, partition: int, texts: Iterable[str]) -> None:
        """Add ids or values, whose key doesn't matter."""
        self.add(partition, Members([""], [list(texts)]))

    def relation(self, member: str = "member", details: Sequence[str] = ()) -> str:
        """Return the columns `part`, `key` and `member`, and any of the details `score` and `place`."""
        if not self.count:
            return f"(SELECT 0 AS part, '' AS key, '' AS {member}, '' AS score, 0 AS place LIMIT 0)"
        by_key = "part, start, unnest(keys) AS key, unnest(members) AS members"
        columns = f"part, key, unnest(members) AS {member}"
        if "score" in details:
            by_key += ", unnest(scores) AS scores"
            columns += ", unnest(scores) AS score"
        if "place" in details:
            columns += ", start + generate_subscripts(members, 1) AS place"
        lines = self._engine.json_lines(self._path, _SPOOL_COLUMNS, longest=self._longest_line)
        return f"(SELECT {columns} FROM (SELECT {by_key} FROM {lines}))"

    def _text_only(self, page: Members) -> Members:
        kept = [list(map(is_text, members)) for members in page.members]
        for key, members in zip(page.keys, page.members, strict=True):
            self.binary += [(page.part, key, member) for member in members if not is_text(member)]

        def only_kept(lists: list[list[str]]) -> list[list[str]]:
            return list(map(list, map(compress, lists, kept)))

        # A hash's value may not be UTF-8 either. A NUL equals no value of any source.
        scores = page.scores and [[it if is_text(it) else "\0" for it in some] for some in page.scores]
        return msgspec.structs.replace(
            page, members=only_kept(page.members), scores=scores and only_kept(scores)
        )


def pieces(items: Sequence[T], size: int = _KEYS_AT_ONCE) -> Iterator[Sequence[T]]:
    """Cut a sequence into pieces of at most `size` items."""
    return (items[start : start + size] for start in range(0, len(items), size))


def listed(engine: Engine, relation: str, column: str) -> TextPages:
    """Fetch a column of a relation that has `part`."""
    table, count = engine.counted_table("listed", f"SELECT part, {column} FROM {relation}")
    for start in range(0, count, _WINDOW_ROWS):
        window = f"{table} WHERE rowid >= {start} AND rowid < {start + _WINDOW_ROWS}"
        for partition, texts in engine.rows(f"SELECT part, list({column}) FROM {window} GROUP BY part"):
            yield from ((partition, piece) for piece in pieces(texts))


# Keys and their members


@dataclass
class StoredIndex:
    """What Redis holds for one index, or for the part of it that a merge touches."""

    values: Spool
    """The values that are recorded as having a key."""
    entries: Spool
    wrong_type: list[str] = field(default_factory=list)


def none_if_wrong_type(replies: list[Any], keys: Sequence[str], wrong_type: list[str]) -> list[Any]:
    """Return the replies, with None for each key of the wrong type. Any other error is raised."""
    if Refusal in set(map(type, replies)):
        for position, reply in enumerate(unless_wrong_type(replies)):
            if isinstance(reply, Refusal):
                wrong_type.append(keys[position])
                replies[position] = None
    return replies


def ask_each(
    server: Server, verb: str, keys: Sequence[str], wrong_type: list[str], arguments: Sequence[str] = ()
) -> list[Any]:
    """Return the reply to `verb key arguments…` for each of some keys of one partition."""
    replies = []
    for piece in pieces(keys):
        request = Request(piece[0], pack_each(verb, piece, arguments), len(piece))
        (answers,) = server.fan_out([request], check=False)
        replies += none_if_wrong_type(answers, piece, wrong_type)
    return replies


def read_keys(
    server: Server, structure: Structure, keys: Sequence[str], wrong_type: list[str]
) -> Iterator[Members]:
    """Read all members of some keys of one partition. A set's member can come twice."""

    def read(command: Sequence[str], keys: Sequence[str]) -> Members:
        replies = ask_each(server, command[0], keys, wrong_type, command[1:])
        if None in replies:
            keys = [key for key, reply in zip(keys, replies, strict=True) if reply is not None]
            replies = [reply for reply in replies if reply is not None]
        return Members(keys, *structure.contents(replies))

    def in_pages(key: str) -> Iterator[Members]:
        start = 0
        for page in read_key(server, structure.redis_type, key, count=page_size(server)):
            yield Members([key], [page.members], [page.scores] if page.scores else None, start)
            start += len(page.members)

    # Where there are many keys, most have few members, and asking for their sizes would double the work.
    first = read(structure.read_few, keys)
    small = [len(members) < FEW for members in first.members]
    yield first.only(small)
    larger = [key for key, is_small in zip(first.keys, small, strict=True) if not is_small]
    sizes = ask_each(server, structure.count, larger, wrong_type)
    most = page_size(server) if sum(filter(None, sizes)) > tuning.PAGE else tuning.PAGE
    for group, size in _groups(larger, sizes, most):
        if size > max(most, structure.most_read_whole()):
            yield from in_pages(group[0])
        else:
            yield read(structure.read_whole, group)


def read_untagged(
    engine: Engine, server: Server, structure: Structure, keys: str, wrong_type: list[str]
) -> Spool:
    """Read all members of a relation's keys, which may be in any slot of a cluster."""
    spool = Spool(engine)
    for _, page in listed(engine, keys, "key"):
        for names in server.by_node(page):
            for members in read_keys(server, structure, names, wrong_type):
                spool.add(0, members)
                pace(sum(map(len, members.members)), "entries")
    return spool


def _groups(keys: Sequence[str], sizes: Sequence[int | None], most: int) -> Iterator[tuple[list[str], int]]:
    """Group the keys that have members, up to `most` members at a time. A larger key stands alone."""
    group: list[str] = []
    total = 0
    for key, size in zip(keys, sizes, strict=True):
        if size:
            if group and total + size > most:
                yield group, total
                group, total = [], 0
            group.append(key)
            total += size
    if group:
        yield group, total


@dataclass
class Conflicts:
    """The keys that are in a load's way."""

    wrong_type: list[str] = field(default_factory=list)
    foreign: list[str] = field(default_factory=list)
    """Relations with a column `key`, for keys that hold what `etl` didn't write."""
    overwritten: list[str] = field(default_factory=list)
    """The same, for our rows in which someone else has a field that the mapping only now takes on."""
    replaced: list[str] = field(default_factory=list)
    """The same, for our rows in which someone else has a field that a new row format would remove."""
    shared: list[str] = field(default_factory=list)
    """Relations with `part` and `key`, for every key that exists and isn't recorded as this table's."""


def existing_keys(
    target: Target, keys: str, glob: str, redis_type: str, conflicts: Conflicts, *, tagged: bool = True
) -> str | None:
    """Look for keys that a load would create, given as a relation with `pos`, `part` and `key`.

    They all match `glob`. Return the `part` and `key` of those that exist with this type, or None if no key
    exists. Keys that aren't `tagged` may be in any slot of a cluster.
    """
    engine, server = target.engine, target.server
    if not server.keys.cluster and _scan_finds_none(server, glob, engine.count(keys)):
        return None
    exists = command("count(*) + 1", fixed("EXISTS"), joined(argument("key")))
    group = f"pos // {_KEYS_AT_ONCE * len(server.keys.partitions)}"

    def requests() -> Iterator[tuple[Request, int]]:
        for window in engine.windows(keys, _WINDOW_ROWS):
            select = f"SELECT part, any_value(key), encode({exists}) FROM {window} GROUP BY part, {group}"
            for partition, key, payload in engine.rows(select):
                yield Request(key, *split_packed(payload, 1)), partition

    def suspects() -> TextPages:
        if server.keys.cluster and not tagged:
            yield from ((0, some) for _, page in listed(engine, keys, "key") for some in server.by_node(page))
            return
        for wire, request, partition in sent_ahead(server, requests()):
            if any(wire.read(request.replies)):
                yield partition, arguments_in(request.payload, request.replies)

    found: list[list[str]] = []
    for partition, names in suspects():
        types = zip(names, ask_each(server, "TYPE", names, []), strict=True)
        found += [[str(partition), name, type] for name, type in types if type != "none"]
    if not found:
        return None
    table = engine.table_of("existing", ["part", "key", "type"], [found])
    unrecorded = f"(SELECT part::INTEGER AS part, key, type FROM {table})"
    conflicts.shared.append(unrecorded)
    conflicts.wrong_type += [name for _, name, type in found if type != redis_type]
    return f"(SELECT part, key FROM {unrecorded} WHERE type = '{redis_type}')"


def _scan_finds_none(server: Server, glob: str, sought: int) -> bool:
    """Return True if the database has far fewer keys than are sought, and none of them matches the glob."""
    if sought < tuning.SCANNED_FROM_KEYS:
        return False
    (node,) = server.primaries()
    try:
        with node.borrow() as wire:
            size = wire.call("DBSIZE")
        return size < sought // _SCAN_COST and not any(scan_keys(node, glob))
    except Refusal:
        return False


# Rows


def recorded_ids(engine: Engine, server: Server, layout: Layout, among: str | None) -> TextPages:
    """Read the ids that are recorded as the table's: all of them, or those in the relation `among`."""
    if among is None:
        yield from read_sets(server, [*map(layout.ids_key, layout.keys.partitions)])
        return
    for partition, ids in _by_partition(engine, layout, among):
        yield partition, [*compress(ids, server.call("SMISMEMBER", layout.ids_key(partition), *ids))]


def _by_partition(engine: Engine, layout: Layout, ids: str) -> TextPages:
    part = layout.keys.partition_sql("id")
    return listed(engine, f"(SELECT DISTINCT id, {part} AS part FROM {ids} WHERE id IS NOT NULL)", "id")


def read_rows(
    engine: Engine,
    server: Server,
    layout: Layout,
    among: str | None,
    *,
    binary_ok: bool = False,
    recorded_only: bool = True,
    missing: list[str] | None = None,
    remains: bool = False,
) -> Rows:
    """Read the table's stored rows: all of them, or those whose ids the relation `among` has.

    Without `recorded_only`, the ids in `among` are read whether or not they are recorded as the table's.
    `missing` takes the ids that were read and had no row, apart from those that have expired. With `remains`,
    an expired row is given too, with just the fields that decide its entries.
    """
    reader = layout.row_format.reader()
    if among is None or recorded_only:
        pages = recorded_ids(engine, server, layout, among)
    else:
        pages = _by_partition(engine, layout, among)

    def requests() -> Iterator[tuple[Request, tuple[Sequence[str], list[str]]]]:
        for partition, page in pages:
            for ids in pieces(page, burst(_KEYS_AT_ONCE)):
                pace(len(ids))
                keys = layout.keys.each(layout.rows, partition, ids)
                yield Request(keys[0], reader.pack(keys), len(keys)), (ids, keys)

    def chunks() -> Iterator[list[list[str | None]]]:
        for wire, request, (ids, keys) in sent_ahead(server, requests()):
            # The plan reports keys of the wrong type.
            rows = reader.rows(none_if_wrong_type(wire.read(request.replies, check=False), keys, []))
            found = [[id, *row] for id, row in zip(ids, rows, strict=True) if row and any(row)]
            if (remains or missing is not None) and len(found) < len(ids):
                absent = [id for id, row in zip(ids, rows, strict=True) if not (row and any(row))]
                expired = _expired_rows(server, layout, absent)
                found += [[id, *row.values()] for id, row in expired.items() if remains]
                if missing is not None:
                    missing.extend(id for id in absent if id not in expired)
            yield found

    columns = list(field_columns(layout.mapping).values())
    try:
        table = engine.table_of("stored", ["id", *columns], chunks(), binary_ok=binary_ok)
    except UnicodeEncodeError:
        raise DataError(
            f"a stored row of {layout.table} holds bytes that aren't UTF-8",
            hint="Load the table's whole file to put it right.",
        ) from None
    if engine.value(f"SELECT count(*) > count(DISTINCT id) FROM {table}"):
        table = engine.table("stored", f"SELECT DISTINCT ON (id) * FROM {table}")
    values = ", ".join(f"nullif({column}, '') AS {column}" for column in columns)
    return Rows(engine.view("stored", f"SELECT id, {values} FROM {table}"), layout.mapping)


def _expired_rows(server: Server, layout: Layout, ids: list[str]) -> dict[str, dict[str, str | None]]:
    """Return the remains of those rows, among some missing ones of one partition, that have expired."""
    if not (expiry := layout.expiry):
        return {}
    partition = layout.keys.partition_of(ids[0])
    reads = [expiry.read_deadlines(partition, ids), *expiry.read_remains(partition, ids)]
    deadlines, *replies = server.run(layout.ids_key(partition), reads)
    rows = dict(zip(ids, expiry.remains_in(ids, replies), strict=True))
    return {
        id: rows[id] or expiry.bare_remains() for id in expiry.expired(ids, deadlines, server.clock.now())
    }
