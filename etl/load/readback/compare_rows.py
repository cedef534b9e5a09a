"""Finds the rows whose hashes differ from what they should hold.

DuckDB builds both the commands and the replies that right rows would give. Replies are compared as
bytes, and only those that differ are parsed.
"""

import itertools
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from etl.load.ahead import made_ahead, sent_ahead
from etl.load.planning.sizes import COMPACT_VALUE_BYTES, Sizes
from etl.load.planning.target import Target
from etl.load.readback.pages import none_if_wrong_type
from etl.mapping.columns import literal
from etl.store.resp_sql import CRLF, argument, command
from etl.store.server import Request
from etl.store.wire import Wire, new_reader, pack

_BYTES_AT_ONCE = 250_000
_REQUESTS_IN_A_WINDOW = 128
_MOST_FIELDS_PICKED = 16
_KEY = "\0"
"""Stands for each row's key in a command. No key holds a NUL."""
_ERROR_REPLY = re.compile(rb"\r\n-[A-Z]{3,} ")

_Asked = tuple[Request, tuple[bytes, list[int]]]


def differing_rows(target: Target, rows: str, count: int, sizes: Sizes, wrong_type: list[str]) -> str:
    """A table of the rows that differ: `pos`, `had_fields`, `had_unasked`, `old_bytes`, d0, d1, …."""
    engine = target.engine
    fields = range(len(target.hash_fields))
    flags = ", ".join(f"f{n} IS DISTINCT FROM s{n} AS d{n}" for n in fields)
    had_fields = f"coalesce({', '.join(f's{n}' for n in fields)}) IS NOT NULL AS had_fields"
    old_bytes = f"strlen(concat({', '.join(f's{n}' for n in fields)})) AS old_bytes"
    unasked = [f"s{target.hash_fields.index(name)}" for name in target.unasked_fields]
    had_unasked = f"coalesce({', '.join([*unasked, 'NULL'])}) IS NOT NULL AS had_unasked"
    at_once = max(1, _BYTES_AT_ONCE // sizes.row_bytes)
    wide = len(fields) > _MOST_FIELDS_PICKED and sizes.longest_value <= COMPACT_VALUE_BYTES
    reading = _Whole(target.hash_fields, sparse=sizes.sparse) if wide else _Picked(target.hash_fields)
    windows = list(engine.windows(rows, at_once * _REQUESTS_IN_A_WINDOW, first=at_once * 16)) if count else []
    refused: list[str] = []

    def found(asked: Iterator[_Asked]) -> Iterator[list[list[str | None]]]:
        with target.progress.stage(f"{target.layout.table}: comparing", count) as advance:
            for wire, _, (expected, positions) in sent_ahead(target.server, asked):
                numbers, replies = _surprises(wire, reading, expected, len(positions))
                labels = [str(positions[number]) for number in numbers]
                replies = none_if_wrong_type(replies, labels, refused)
                yield [
                    [label, *reading.values(reply)]
                    for label, reply in zip(labels, replies, strict=True)
                    if reply is not None
                ]
                advance(len(positions))

    with made_ahead(_requests(target, reading, window, at_once) for window in windows) as asked:
        stored = engine.table_of("found", ["label", *(f"s{n}" for n in fields)], found(asked), binary_ok=True)
    if refused:
        keys = f"SELECT {target.layout.row_key_sql()} FROM {rows} WHERE pos IN ({', '.join(refused)})"
        wrong_type += [key for (key,) in engine.rows(keys)]
    both = f"{rows} JOIN {stored} ON pos = label::BIGINT"
    differing = engine.table(
        "differing",
        f"FROM (SELECT pos, {had_fields}, {had_unasked}, {old_bytes}, {flags} FROM {both}) "
        f"WHERE list_bool_or([{', '.join(f'd{n}' for n in fields)}])",
    )
    engine.run(f"DROP TABLE {stored}")
    return differing


class _Picked:
    """HMGET. Its reply doesn't depend on the order of a hash's fields, or on other programs' fields."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.command: tuple[str, ...] = ("HMGET", _KEY, *names)
        self.reply_start = b"\r\n*%d\r\n$" % len(names)

    def reply_sql(self) -> str:
        cells = [
            [literal("\r\n$"), f"coalesce(strlen(f{n}), -1)", f"constant_or_null({CRLF}, f{n})", f"f{n}"]
            for n in range(len(self.names))
        ]
        return command(len(cells), *cells)

    def values(self, reply: list[Any]) -> Iterable[str | None]:
        return reply


class _Whole(_Picked):
    """HGETALL, for wide rows: HMGET searches a compact hash from its start for every field."""

    def __init__(self, names: list[str], *, sparse: bool) -> None:
        self.names = names
        self._sparse = sparse
        self.command = ("HGETALL", _KEY)
        self.reply_start = b"\r\n*"

    def reply_sql(self) -> str:
        count = f"2 * list_count([{', '.join(f'strlen(f{n})' for n in range(len(self.names)))}])"
        return command(
            count, *(argument(f"f{n}", after=[name], rare=self._sparse) for n, name in enumerate(self.names))
        )

    def values(self, reply: list[Any]) -> Iterable[str | None]:
        return map(dict(zip(reply[::2], reply[1::2], strict=True)).get, self.names)


def _requests(target: Target, reading: _Picked, window: str, at_once: int) -> Iterator[_Asked]:
    layout = target.layout
    groups = target.engine.rows(
        f"SELECT part, encode(string_agg(concat(strlen(key), {CRLF}, key), chr(0))), "
        f"encode(string_agg({reading.reply_sql()}, '')), list(pos) "
        f"FROM (SELECT *, {layout.row_key_sql()} AS key FROM {window}) "
        f"GROUP BY part, pos // {at_once * len(layout.keys.partitions)}"
    )
    before, after = pack(reading.command).split(b"1\r\n\0")

    def asked(partition: int, keys: bytes, expected: bytes, positions: list[int]) -> _Asked:
        state = layout.state_key(partition)
        # More nils than a row has fields mark the end of the replies.
        end = pack(("HMGET", state, *[""] * (len(reading.names) + 1)))
        payload = b"".join([before, keys.replace(b"\0", after + before), after, end])
        return Request(state, payload, len(positions) + 1), (expected, positions)

    return itertools.starmap(asked, groups)


def _surprises(wire: Wire, reading: _Picked, expected: bytes, count: int) -> tuple[Sequence[int], list[Any]]:
    """The numbers of the replies that may differ from those expected, and those replies."""
    nils = len(reading.names) + 1
    end = b"*%d\r\n" % nils + b"$-1\r\n" * nils
    data = bytearray()
    while not data.endswith(end) and not data.startswith(b"-", data.rfind(b"\n", 0, -1) + 1):
        data += wire.receive()
    if len(data) == len(expected) + len(end) and data.startswith(expected):
        return [], []
    start = reading.reply_start
    got = bytes(memoryview(data)[len(start) - 2 : -len(end) - 2]).split(start)
    wanted = expected[len(start) - 2 : -2].split(start)
    numbers = list(itertools.compress(range(count), map(operator.ne, got, wanted)))
    differing = start[2:] + start.join([got[number] for number in numbers]) + b"\r\n"
    aligned = data.startswith(b"*") and data.endswith(end) and len(got) == len(wanted) == count
    if not aligned or _ERROR_REPLY.search(differing):
        # An error, or a value that looks like the start of a reply: only a parser can tell where each ends.
        wire.unread(bytes(data))
        return range(count), wire.read(count + 1, check=False)[:count]
    reader = new_reader()
    reader.feed(differing)
    return numbers, [reader.gets() for _ in numbers]
