"""Finds the stored rows that differ from the wanted ones.

DuckDB builds both the read commands and the replies that right rows would give. Replies are compared whole,
and only those that differ are taken apart.
"""

import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from etl import tuning
from etl.engine import Engine
from etl.server.pipelining import made_ahead, sent_ahead
from etl.server.resp_sql import CRLF, Column, argument, command, count_present, fixed, joined
from etl.server.splitting import arguments_in, split_packed
from etl.server.topology import Request, Server
from etl.server.traffic import burst, pace
from etl.server.wire import Refusal, Wire, new_reader, pack, unless_wrong_type
from etl.table.row_format.sizes import (
    COMPACT_FIELDS,
    COMPACT_VALUE_BYTES,
    TABLE_BYTES,
    TABLE_FIELD_BYTES,
    RowSizes,
)
from etl.values.json import ObjectReader

_REQUESTS_IN_A_WINDOW = 24
_MOST_FIELDS_PICKED = 16
_MOST_STRINGS_READ = 1_000
_LEAST_ROWS_IN_A_WINDOW = 4_000
_KEY = "\0"
"""Stands for each row's key in a command. No key holds a NUL."""
_ERROR_REPLY = re.compile(rb"\r\n-[A-Z]{3,} ")
_FRAME_BYTES = 4
"""About what an unparsed value has besides its text: two digits of length, and a line end."""

_Columns = Sequence[Sequence[Any]]
"""For each field, what some rows have in it. Values are only compared, so they may be parsed or not."""
_Asked = tuple[Request, tuple[bytes, str]]
_POSITIONS = "to_json(list(pos))"
"""DuckDB hands this over five times as fast as a list, and it is parsed only if some row differs."""


class Comparison:
    """Compares wanted rows with the stored ones. It keeps which fields differ, but not their values."""

    def __init__(self, engine: Engine, server: Server, fields: Sequence[str], sizes: RowSizes) -> None:
        self.growth = 0
        """About how much memory the stored rows gain by being changed, less the text of their new values."""
        self.wrong_type: list[str] = []
        """The keys that have another type than the row format's."""
        self._engine = engine
        self._server = server
        self._fields = fields
        self._sizes = sizes
        self._path = engine.path(".jsonl")
        self._path.touch()
        self._flags: set[str] = set()

    def run(
        self, rows: str, key: str, unused_key: Callable[[int], str], advance: Callable[[int], None]
    ) -> None:
        """Compare a relation of rows, which has `pos` and `part`. `key` is SQL for a row's key.

        `unused_key` gives a key of each partition that is a hash or is missing, and has no field named ''.
        """
        raise NotImplementedError

    def differing(self) -> str:
        """Return the rows that differ: `pos`, `had_fields`, `had_watched`, and d0, d1, … (NULL is false)."""
        types = {"pos": "BIGINT[]"} | dict.fromkeys(["had_fields", "had_watched", *self._flags], "BOOLEAN[]")
        columns = ", ".join(f"unnest({name}) AS {name}" for name in types)
        rows = f"(SELECT {columns} FROM {self._engine.json_lines(self._path, types)})"
        table = self._engine.table("differing", f"FROM {rows} WHERE {self._differs_sql()}")
        same = "".join(f", false AS d{n}" for n in range(len(self._fields)) if f"d{n}" not in self._flags)
        return f"(SELECT *{same} FROM {table})"

    def _differs_sql(self) -> str:
        """Return which of the recorded rows need a write."""
        return f"greatest({', '.join(['false', *self._flags])})"

    def _record(
        self,
        positions: list[int],
        had_fields: list[bool],
        had_watched: list[bool],
        flags: dict[str, list[bool]],
    ) -> None:
        self._flags.update(flags)
        line = {"pos": positions, "had_fields": had_fields, "had_watched": had_watched, **flags}
        with self._path.open("ab") as file:
            file.write(msgspec.json.encode(line) + b"\n")


class JsonComparison(Comparison):
    """Compares rows that are strings of JSON. Any other bytes differ, even if they give the same values."""

    def __init__(
        self, engine: Engine, server: Server, reader: ObjectReader, sizes: RowSizes, document: str
    ) -> None:
        """`document` is SQL for a right row's string."""
        super().__init__(engine, server, reader.names, sizes)
        self._reader = reader
        self._document = document

    def run(
        self, rows: str, key: str, unused_key: Callable[[int], str], advance: Callable[[int], None]
    ) -> None:
        at_once = burst(max(1, min(tuning.COMPARE_BYTES // self._sizes.row_bytes, _MOST_STRINGS_READ)))
        size = at_once * _REQUESTS_IN_A_WINDOW * 2
        windows = self._engine.windows(rows, size, first=at_once * 8, excess=self._sizes.excess)
        makers = (functools.partial(self._requests, it, key, at_once) for it in windows)
        with made_ahead(makers, self._sizes.builders) as asked:
            missing: list[str] = []
            for wire, request, (expected, positions) in sent_ahead(self._server, asked):
                found = [*itertools.chain(*wire.read(request.replies))]
                advance(len(found))
                pace(len(found))
                if None in found:
                    keys = arguments_in(request.payload, request.replies)
                    missing += [name for name, text in zip(keys, found, strict=True) if text is None]
                elif "\n".join(found) == expected:
                    continue
                self._note(msgspec.json.decode(positions), found, expected.split("\n"))
        # MGET takes a key of another type for a missing one.
        for start in range(0, len(missing), _MOST_STRINGS_READ):
            keys = missing[start : start + _MOST_STRINGS_READ]
            types = self._server.fan_out([Request.of(name, [("TYPE", name)]) for name in keys])
            self.wrong_type += [
                k for k, (it,) in zip(keys, types, strict=True) if it not in ("none", "string")
            ]

    def _requests(self, window: str, key: str, at_once: int) -> Iterator[tuple[Request, tuple[str, str]]]:
        read = command("count(*) + 1", fixed("MGET"), joined(argument(key)))
        groups = self._engine.rows(
            f"SELECT any_value({key}), encode({read}), string_agg({self._document}, chr(10)), {_POSITIONS} "
            f"FROM {window} GROUP BY part, pos // {at_once * len(self._server.keys.partitions)}"
        )
        return (
            (Request(name, *split_packed(payload, 1)), (right, places))
            for name, payload, right, places in groups
        )

    def _note(self, positions: list[int], stored: list[str | None], wanted: list[str]) -> None:
        differs = list(map(operator.ne, stored, wanted))
        stored, wanted = [*itertools.compress(stored, differs)], [*itertools.compress(wanted, differs)]
        flags, read = {}, self._reader.columns
        for number, (old, new) in enumerate(zip(read(stored), read(wanted), strict=True)):
            if any(changed := list(map(operator.ne, old, new))):
                flags[f"d{number}"] = changed
                self.growth -= sum(map(len, filter(None, itertools.compress(old, changed))))
        had_fields = [text is not None for text in stored]
        self._record([*itertools.compress(positions, differs)], had_fields, [False] * len(stored), flags)

    def _differs_sql(self) -> str:
        return "true"


class HashComparison(Comparison):
    """Compares rows that are hashes. Only the mapped fields count."""

    def __init__(
        self, engine: Engine, server: Server, fields: list[str], sizes: RowSizes, watched: Sequence[str]
    ) -> None:
        """`watched` are the fields of which the caller wants to know whether a stored row has any."""
        super().__init__(engine, server, fields, sizes)
        self._watched = [fields.index(name) for name in watched]
        wide = len(fields) > _MOST_FIELDS_PICKED and sizes.longest_value <= COMPACT_VALUE_BYTES
        self._reading = (_AllFields if wide else _NamedFields)(fields, sizes.columns)

    def run(
        self, rows: str, key: str, unused_key: Callable[[int], str], advance: Callable[[int], None]
    ) -> None:
        at_once = burst(max(1, tuning.COMPARE_BYTES // self._sizes.row_bytes))
        size, first = at_once * _REQUESTS_IN_A_WINDOW, at_once * 8
        if isinstance(self._reading, _AllFields):
            # Planning a wide query takes long, however few its rows.
            first = size = max(size, _LEAST_ROWS_IN_A_WINDOW)
        windows = self._engine.windows(rows, size, first=first, excess=self._sizes.excess)
        makers = (functools.partial(self._requests, it, key, unused_key, at_once) for it in windows)
        refused: list[int] = []
        with made_ahead(makers, self._sizes.builders) as asked:
            for wire, request, (expected, positions) in sent_ahead(self._server, asked):
                advance(count := request.replies - 1)
                refused += self._compare(wire, expected, positions)
                pace(count)
        if refused:
            select = f"SELECT {key} FROM {rows} WHERE pos IN ({', '.join(map(str, refused))})"
            self.wrong_type += [name for (name,) in self._engine.rows(select)]

    def _requests(
        self, window: str, key: str, unused_key: Callable[[int], str], at_once: int
    ) -> Iterator[_Asked]:
        groups = self._engine.rows(
            f"SELECT part, encode(string_agg(concat(strlen({key}), {CRLF}, {key}), chr(0))), "
            f"encode(string_agg({self._reading.reply_sql()}, '')), {_POSITIONS}, count(*) "
            f"FROM {window} GROUP BY part, pos // {at_once * len(self._server.keys.partitions)}"
        )
        before, after = pack(self._reading.command).split(b"1\r\n\0")

        def asked(partition: int, keys: bytes, expected: bytes, positions: str, count: int) -> _Asked:
            # More nils than a row has fields mark the end of the replies.
            end = pack(("HMGET", unused_key(partition), *[""] * (len(self._fields) + 1)))
            payload = b"".join([before, keys.replace(b"\0", after + before), after, end])
            return Request(unused_key(partition), payload, count + 1), (expected, positions)

        return itertools.starmap(asked, groups)

    def _compare(self, wire: Wire, expected: bytes, positions_json: str) -> list[int]:
        """Read one request's replies, and return the positions of the rows whose keys have another type."""
        reading, nils = self._reading, len(self._fields) + 1
        end = b"*%d\r\n" % nils + b"$-1\r\n" * nils
        data = bytearray()
        while not data.endswith(end) and not data.startswith(b"-", data.rfind(b"\n", 0, -1) + 1):
            data += wire.receive()
        if len(data) == len(expected) + len(end) and data.startswith(expected):
            return []
        positions: list[int] = msgspec.json.decode(positions_json)
        start, count = reading.reply_start, len(positions)
        # Python finds this separator nearly twice as fast from the right.
        got = bytes(memoryview(data)[len(start) - 2 : -len(end) - 2]).rsplit(start)
        wanted = expected[len(start) - 2 : -2].rsplit(start)
        if data.startswith(b"*") and data.endswith(end) and len(got) == len(wanted) == count:
            differs = list(map(operator.ne, got, wanted))
            old, new = (reading.split([*itertools.compress(it, differs)]) for it in (got, wanted))
            if old and new:
                self._note([*itertools.compress(positions, differs)], old, new, reading.absent)
                return []
        # An error, or a value that looks like the start of a reply: only a parser can tell where each ends.
        wire.unread(bytes(data))
        replies = unless_wrong_type(wire.read(count + 1, check=False)[:count])
        if any(hashes := [not isinstance(reply, Refusal) for reply in replies]):
            both = (replies, _parsed(expected, count))
            old, new = (reading.columns([*itertools.compress(it, hashes)]) for it in both)
            self._note([*itertools.compress(positions, hashes)], old, new, None)
        return [position for position, is_hash in zip(positions, hashes, strict=True) if not is_hash]

    def _note(self, positions: list[int], stored: _Columns, wanted: _Columns, absent: bytes | None) -> None:
        """Record which fields of these rows differ. `absent` stands for a field that a row lacks."""
        flags = {}
        for number, (old, new) in enumerate(zip(stored, wanted, strict=True)):
            if old != new:
                flags[f"d{number}"] = differs = list(map(operator.ne, old, new))
                replaced = list(filter(None, itertools.compress(old, differs)))
                self.growth -= max(sum(map(len, replaced)) - _FRAME_BYTES * len(replaced), 0)
                gained = max(old.count(absent) - new.count(absent), 0)
                self.growth += gained * (len(self._fields[number]) + _FRAME_BYTES)
        had_fields = _any_present(stored, absent, len(positions))
        if self._sizes.longest_value > COMPACT_VALUE_BYTES or len(self._fields) > COMPACT_FIELDS:
            converted = map(operator.gt, _are_tables(wanted, absent), _are_tables(stored, absent))
            each = TABLE_BYTES + TABLE_FIELD_BYTES * self._sizes.fields_set
            self.growth += each * sum(itertools.compress(converted, had_fields))
        had_watched = _any_present([stored[number] for number in self._watched], absent, len(positions))
        self._record(positions, had_fields, had_watched, flags)


def _any_present(columns: _Columns, absent: bytes | None, rows: int) -> list[bool]:
    """Return whether each row has a value in any of the columns."""
    if not columns or any(absent not in column for column in columns):
        return [bool(columns)] * rows
    return [row.count(absent) < len(row) for row in zip(*columns, strict=True)]


def _are_tables(columns: _Columns, absent: bytes | None) -> Iterator[bool]:
    """Return whether Redis holds each row as a hash table."""
    if absent is None:
        lengths = [[len(text.encode(errors="replace")) if text else 0 for text in it] for it in columns]
        longest = COMPACT_VALUE_BYTES
    else:
        lengths, longest = [[*map(len, it)] for it in columns], COMPACT_VALUE_BYTES + _FRAME_BYTES
    long = map(longest.__lt__, map(max, zip(*lengths, strict=True)))
    if len(columns) <= COMPACT_FIELDS:
        return long
    many = (len(row) - row.count(absent) > COMPACT_FIELDS for row in zip(*columns, strict=True))
    return map(operator.or_, long, many)


class _NamedFields:
    """Reads with HMGET, whose reply doesn't depend on the fields' order, or on other programs' fields."""

    absent: bytes | None = b"-1"
    """What `split` gives for a field that a row lacks."""

    def __init__(self, names: list[str], wanted: Sequence[Column]) -> None:
        self._names = names
        self._wanted = wanted
        self.command: tuple[str, ...] = ("HMGET", _KEY, *names)
        self.reply_start = b"\r\n*%d\r\n$" % len(names)

    def reply_sql(self) -> str:
        """Return SQL for the reply that a right row gives."""
        return command(len(self._wanted), *(it.reply() for it in self._wanted))

    def columns(self, replies: list[Any]) -> _Columns:
        """Return the columns of parsed replies."""
        return list(zip(*replies, strict=True))

    def split(self, replies: list[bytes]) -> _Columns | None:
        """Return the columns of unparsed replies that lack their `reply_start`, or None if that is unsafe."""
        whole, width = b"\r\n$".join(replies), len(self._names)
        cells = whole.split(b"\r\n$")
        if len(cells) != width * len(replies) or _ERROR_REPLY.search(whole):
            return None
        return [cells[number::width] for number in range(width)]


class _AllFields(_NamedFields):
    """Reads with HGETALL, for wide rows: HMGET searches a compact hash from its start for every field."""

    absent = None

    def __init__(self, names: list[str], wanted: Sequence[Column]) -> None:
        super().__init__(names, wanted)
        self.command = ("HGETALL", _KEY)
        self.reply_start = b"\r\n*"

    def reply_sql(self) -> str:
        pairs = [it.argument(after=[name]) for name, it in zip(self._names, self._wanted, strict=True)]
        return command(f"2 * {count_present(self._wanted)}", *pairs)

    def columns(self, replies: list[Any]) -> _Columns:
        hashes = (dict(zip(reply[::2], reply[1::2], strict=True)) for reply in replies)
        return super().columns([[*map(fields.get, self._names)] for fields in hashes])

    def split(self, replies: list[bytes]) -> _Columns | None:
        whole = b"*" + self.reply_start.join(replies) + b"\r\n"
        return None if _ERROR_REPLY.search(whole) else self.columns(_parsed(whole, len(replies)))


def _parsed(replies: bytes, count: int) -> list[Any]:
    reader = new_reader()
    reader.feed(b"*%d\r\n" % count)
    reader.feed(replies)
    found: list[Any] = reader.gets()
    return found
