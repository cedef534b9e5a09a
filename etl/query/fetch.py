"""Reads rows' fields, and turns their stored text into values, a column at a time."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import chain, islice, repeat
from operator import itemgetter, setitem
from typing import Any

from etl.errors import quoted
from etl.mapping.stored import DECODERS, Row
from etl.query.reader import Reader
from etl.query.snapshot import Read, Snapshot
from etl.query.vacancies import damaged
from etl.store.catalog import Table
from etl.store.wire import pack_each

Column = Sequence[Any]

_BATCH_CELLS = 6_000
_LEAST_PER_PARTITION = 50
_FEW = 24
# Python's readers also take `NaN`, `1e5` and `1_000`, which no load writes.
_NUMBER_BYTES = {"int": b"-0123456789", "decimal": b"-0123456789."}


def fetch(
    snapshot: Snapshot, table: Table, ids: Iterable[str], fields: Sequence[str]
) -> Iterator[list[Column]]:
    """Chunks of columns of stored text, in the order of `ids`. The server reads ahead meanwhile."""
    return _fetch(Reader(snapshot, table), ids, tuple(fields))


def _fetch(reader: Reader, ids: Iterable[str], fields: tuple[str, ...]) -> Iterator[list[Column]]:
    table = reader.table
    asked, witnesses = _asked(table, fields)
    size = max(_BATCH_CELLS // (len(asked) + 2), _LEAST_PER_PARTITION * len(reader.partitions))
    sent: deque[tuple[list[str], dict[int, list[str]]]] = deque()

    def reads(batch: list[str]) -> list[Read]:
        grouped = reader.by_partition(batch)
        sent.append((batch, grouped))
        return [
            Read(table, p, pack_each("HMGET", reader.row_keys(p, group), asked), len(group))
            for p, group in grouped.items()
        ]

    batches: Iterable[list[list[Any]]]
    if isinstance(ids, list) and 0 < len(ids) <= size:
        batches = [reader.snapshot.fan_out(reads(ids))]
    else:
        rest = iter(ids)
        batches = reader.snapshot.stream(map(reads, iter(lambda: [*islice(rest, size)], [])))
    for answers in batches:
        batch, grouped = sent.popleft()
        rows = answers[0]
        if len(answers) > 1:
            by_id: dict[str, Any] = {}
            for group, replies in zip(grouped.values(), answers, strict=True):
                by_id.update(zip(group, replies, strict=True))
            rows = [*map(by_id.__getitem__, batch)]
        columns: list[Column] = [*zip(*rows, strict=True)]
        if not all(columns[witnesses[0]]):
            for id, row in zip(batch, rows, strict=True):
                if not any(row[at] for at in witnesses):
                    raise damaged(table, f"its row {quoted(id)} is missing")
        yield columns[: len(fields)]


@lru_cache(maxsize=1024)
def _asked(table: Table, fields: tuple[str, ...]) -> tuple[list[str], list[int]]:
    """With the id's fields, and their places: they tell a row of nulls from one that has vanished."""
    asked = [*fields, *(name for name in table.mapping.id if name not in fields)]
    return asked, [asked.index(name) for name in table.mapping.id]


def decode(table: Table, field: str, texts: Column) -> Column:
    """A column's Python values."""
    type = table.mapping.fields[field].type
    try:
        return _decode(type, texts)
    except (ValueError, ArithmeticError, KeyError):
        pass
    for text in texts:
        try:
            _decode(type, [text])
        except (ValueError, ArithmeticError, KeyError):
            break
    raise damaged(table, f"its {type} field {field} holds {quoted(text)}")


def decode_all(table: Table, fields: Sequence[str], columns: list[Column]) -> list[Column]:
    specs = table.mapping.fields
    if len(columns[0]) <= _FEW and "".join(filter(None, chain(*columns))).isprintable():
        # One look has cleared every text field.
        return [
            column if specs[field].type == "text" else decode(table, field, column)
            for field, column in zip(fields, columns, strict=True)
        ]
    return [*map(decode, repeat(table), fields, columns)]


def _decode(type: Any, texts: Column) -> Column:
    try:
        joined, nulls = "".join(texts), False
    except TypeError:
        joined, nulls = "".join(filter(None, texts)), True
    if type == "text":
        if not joined.isascii():
            joined.encode()
        return texts
    if type in _NUMBER_BYTES and joined.encode().translate(None, _NUMBER_BYTES[type]):
        raise ValueError
    read = DECODERS[type]
    values = [None if text is None else read(text) for text in texts] if nulls else [*map(read, texts)]
    if type == "datetime" and any(isinstance(value, datetime) and not value.tzinfo for value in values):
        raise ValueError
    return values


def as_rows(fields: Sequence[str], columns: Sequence[Column]) -> list[Row]:
    if len(columns[0]) <= _FEW:
        return [*map(dict, map(zip, repeat(fields), zip(*columns, strict=True)))]
    # Copies of one dict never grow, and these loops stay in C.
    rows: list[Row] = [*map(dict.copy, repeat(dict.fromkeys(fields), len(columns[0])))]
    for field, column in zip(fields, columns, strict=True):
        deque(map(setitem, rows, repeat(field), column), maxlen=0)
    return rows


class Cells:
    """Fetches fields for a search, from the rows that it holds if they are all there."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._places: dict[str, int] = {}
        self._held: dict[str, list[Any]] = {}

    def hold(self, ids: list[str], fields: Sequence[str]) -> None:
        """Read now what later steps will ask for, so that each row is read once."""
        self._held = dict(zip(fields, self.columns(ids, fields), strict=True))
        self._places = dict(zip(ids, range(len(ids)), strict=True))

    def chunks(self, ids: Iterable[str], fields: Sequence[str]) -> Iterator[list[Column]]:
        if not self._held:
            return _fetch(self._reader, ids, tuple(fields))
        places = [*map(self._places.__getitem__, ids)]
        if len(places) < 2:
            return iter([[[self._held[field][at]] for field in fields] for at in places])
        return iter([[*map(itemgetter(*places), map(self._held.__getitem__, fields))]])

    def columns(self, ids: list[str], fields: Sequence[str]) -> list[list[Any]]:
        whole: list[list[Any]] = [[] for _ in fields]
        for chunk in self.chunks(ids, fields):
            for column, part in zip(whole, chunk, strict=True):
                column += part
        return whole
