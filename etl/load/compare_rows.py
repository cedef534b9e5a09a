"""Finds the rows whose hashes differ from what they should hold.

DuckDB builds both the HMGET commands and the replies that right rows would give. Replies are compared as
bytes, and only those that differ are parsed.
"""

import itertools
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any

from etl.load.ahead import made_ahead, sent_ahead
from etl.load.pages import none_if_wrong_type
from etl.load.target import Target
from etl.mapping.columns import literal
from etl.store.resp_sql import CRLF, argument, command, fixed
from etl.store.server import Request
from etl.store.wire import Wire, new_reader, pack

_BYTES_AT_ONCE = 250_000
_REQUESTS_IN_A_WINDOW = 64
_ERROR_REPLY = re.compile(rb"\r\n-[A-Z]{3,} ")

_Asked = tuple[Request, tuple[bytes, list[int]]]


def differing_rows(target: Target, rows: str, count: int, row_bytes: int, wrong_type: list[str]) -> str:
    """A table of the rows that differ: `pos`, `had_fields`, `old_bytes`, and flags d0, d1, … by field."""
    engine = target.engine
    fields = range(len(target.hash_fields))
    flags = ", ".join(f"f{n} IS DISTINCT FROM s{n} AS d{n}" for n in fields)
    had_fields = f"coalesce({', '.join(f's{n}' for n in fields)}) IS NOT NULL AS had_fields"
    old_bytes = f"strlen(concat({', '.join(f's{n}' for n in fields)})) AS old_bytes"
    at_once = max(1, _BYTES_AT_ONCE // row_bytes)
    windows = list(engine.windows(rows, at_once * _REQUESTS_IN_A_WINDOW)) if count else []
    refused: list[str] = []

    def found(asked: Iterator[_Asked]) -> Iterator[list[list[str | None]]]:
        with target.progress.stage(f"{target.layout.table}: comparing", count) as advance:
            for wire, _, (expected, positions) in sent_ahead(target.server, asked):
                numbers, replies = _surprises(wire, expected, len(positions), len(fields))
                labels = [str(positions[number]) for number in numbers]
                replies = none_if_wrong_type(replies, labels, refused)
                yield [[label, *reply] for label, reply in zip(labels, replies, strict=True) if reply]
                advance(len(positions))

    with made_ahead(_requests(target, window, at_once) for window in windows) as asked:
        stored = engine.table_of("found", ["at", *(f"s{n}" for n in fields)], found(asked), binary_ok=True)
    if refused:
        keys = f"SELECT {target.layout.row_key_sql()} FROM {rows} WHERE pos IN ({', '.join(refused)})"
        wrong_type += [key for (key,) in engine.rows(keys)]
    differing = engine.table(
        "differing",
        f'FROM (SELECT pos, {had_fields}, {old_bytes}, {flags} FROM {rows} JOIN {stored} ON pos = "at"::BIGINT) '
        f"WHERE {' OR '.join(f'd{n}' for n in fields)}",
    )
    engine.run(f"DROP TABLE {stored}")
    return differing


def _requests(target: Target, window: str, at_once: int) -> list[_Asked]:
    layout, names = target.layout, target.hash_fields
    ask = command(len(names) + 2, argument("key", after=["HMGET"]), fixed(*names))
    value_head = [literal("\r\n$")]
    cells = [
        [*value_head, f"coalesce(strlen(f{n}), -1)", f"constant_or_null({CRLF}, f{n})", f"f{n}"]
        for n in range(len(names))
    ]
    groups = target.engine.rows(
        f"SELECT part, encode(string_agg({ask}, '')), encode(string_agg({command(len(names), *cells)}, '')), "
        f"list(pos) FROM (SELECT *, {layout.row_key_sql()} AS key FROM {window}) "
        f"GROUP BY part, pos // {at_once * len(layout.keys.partitions)}"
    )
    asked = []
    for partition, payload, expected, positions in groups:
        key = layout.state_key(partition)
        # One more nil than a row has fields marks the end of the replies.
        end = pack(("HMGET", key, *[""] * (len(names) + 1)))
        asked.append((Request(key, payload + end, len(positions) + 1), (expected, positions)))
    return asked


def _surprises(wire: Wire, expected: bytes, count: int, width: int) -> tuple[Sequence[int], list[Any]]:
    """The numbers of the replies that may differ from those expected, and those replies."""
    end = b"*%d\r\n" % (width + 1) + b"$-1\r\n" * (width + 1)
    data = bytearray()
    while not data.endswith(end) and not data.startswith(b"-", data.rfind(b"\n", 0, -1) + 1):
        data += wire.receive()
    if len(data) == len(expected) + len(end) and data.startswith(expected):
        return [], []
    head = b"\r\n*%d\r\n" % width
    replies = b"\r\n" + data
    got = replies[: -len(end) - 2].split(head)[1:]
    wanted = (b"\r\n" + expected[:-2]).split(head)[1:]
    if not (data.endswith(end) and len(got) == len(wanted) == count) or _ERROR_REPLY.search(replies):
        # An error, or a value that looks like the start of a reply: only a parser can tell where each ends.
        wire.unread(bytes(data))
        return range(count), wire.read(count + 1, check=False)[:count]
    numbers = list(itertools.compress(range(count), map(operator.ne, got, wanted)))
    reader = new_reader()
    reader.feed(head[2:] + head.join([got[number] for number in numbers]) + b"\r\n")
    return numbers, [reader.gets() for _ in numbers]
