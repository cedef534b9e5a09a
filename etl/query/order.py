"""Quick ways to the order that `etl.mapping.order` defines. Keys stay plain, so that sorts stay in C."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import accumulate, chain, compress, filterfalse, islice, repeat
from operator import ne
from typing import Any

import msgspec

from etl.mapping.model import ID_SEPARATOR
from etl.mapping.order import id_order
from etl.query.fetch import Cells, Column, decode
from etl.query.reader import Reader
from etl.query.spool import Spool
from etl.store.catalog import Table
from etl.store.sets import SETS

RUN = 250_000
"""How many ids of a whole table are sorted in memory at once."""

_BLOCK = 5_000
_MOST_DIGITS = 38
_MANY = 5_000
_STRIDE = 16


def in_id_order(table: Table, ids: list[str], cells: Cells) -> list[str]:
    fields = table.mapping.id
    if len(ids) < 2:
        return ids
    if len(fields) == 1:
        return _sorted_parts(table, fields[0], ids)
    parts = ID_SEPARATOR.join(ids).split(ID_SEPARATOR)
    if len(parts) == len(fields) * len(ids):
        columns = [parts[at :: len(fields)] for at in range(len(fields))]
    else:
        columns = cells.columns(ids, fields)
    keys = [0] * len(ids)
    for field, column in zip(fields, columns, strict=True):
        distinct = [*filter(None, set(column))]
        if table.mapping.fields[field].type == "text":
            ranks = _numbered(_sorted_parts(table, field, distinct), column)
        else:
            ranks = value_ranks(table, field, [text or None for text in column])
        base = len(distinct) + 1
        keys = [key * base + rank for key, rank in zip(keys, ranks, strict=True)]
    return sorted_by(ids, keys)


def near_page(table: Table, ids: list[str], start: int, stop: int | None) -> tuple[list[str], int]:
    """Of many whole-number ids, a few that hold the page, and how many precede those. It spares a sort."""
    fields = table.mapping.id
    if stop is None or len(ids) < _MANY or len(fields) > 1 or table.mapping.fields[fields[0]].type != "int":
        return ids, 0
    try:
        numbers = msgspec.json.decode(f"[{','.join(ids)}]", type=list[int])
    except (msgspec.MsgspecError, UnicodeError):
        return ids, 0
    sample = sorted(numbers[::_STRIDE])
    margin = 2 * math.isqrt(len(sample))
    first, last = start // _STRIDE - margin, stop // _STRIDE + margin
    low = sample[first] if 0 < first < len(sample) else min(numbers)
    high = sample[last] if last < len(sample) else max(numbers)
    later = [number for number in numbers if number >= low]
    near, skipped = [number for number in later if number <= high], len(numbers) - len(later)
    if len(numbers) != len(ids) or skipped > start or skipped + len(near) < min(stop, len(ids)):
        return ids, 0
    return [*map(str, near)], skipped


def value_ranks(table: Table, field: str, texts: Column, *, descending: bool = False) -> list[int]:
    """A number for each cell. Equal values share one, and nulls have the highest."""
    distinct = [*filter(None, set(texts))]
    values = decode(table, field, distinct)
    order = sorted(range(len(values)), key=values.__getitem__, reverse=descending)
    ordered = [*map(values.__getitem__, order)]
    # `18` and `18.00` are two texts and one value, so the rank rises only where the value changes.
    steps = accumulate(map(ne, ordered, ordered[1:]), initial=0)
    ranks = dict(zip(map(distinct.__getitem__, order), steps, strict=False))
    return [*map(ranks.get, texts, repeat(len(distinct)))]


def sorted_by(ids: list[str], keys: Sequence[Any]) -> list[str]:
    return [*map(ids.__getitem__, sorted(range(len(ids)), key=keys.__getitem__))]


def around_page(ids: list[str], keys: list[Any], start: int, stop: int | None) -> tuple[dict[str, Any], int]:
    """The keys of the rows that may be on a page once ties are broken, and how many surely precede it."""
    if start >= min(len(ids), len(ids) if stop is None else stop):
        return {}, start
    pairs = zip(ids, keys, strict=True)
    if not start and stop is None:
        return dict(pairs), 0
    ordered = sorted(keys)
    first, last = ordered[start], ordered[:stop][-1]
    return dict(compress(pairs, [first <= key <= last for key in keys])), bisect_left(ordered, first)


def all_ids(reader: Reader, cells: Cells, stop: int | None, *, ordered: bool) -> tuple[Iterator[str], int]:
    """A table's ids, or at least the first `stop`, and about how many it has. Runs are merged from disk."""
    table = reader.table
    with ExitStack() as files:
        runs: list[Spool] = []
        ids: list[str] = []
        pages = rows = 0
        splittable = True
        for _, members in reader.pages(SETS, reader.id_sets):
            ids += members
            pages += 1
            rows += len(members)
            splittable = splittable and _splittable(table, members)
            if len(ids) >= RUN and splittable:
                ids = in_id_order(table, ids, cells)
                runs.append(files.enter_context(_spooled(ids, stop)))
                ids = []
        if not splittable:
            ids += chain.from_iterable(chain.from_iterable(runs))
        elif runs:
            runs.append(files.enter_context(_spooled(in_id_order(table, ids, cells), stop)))
            return chain.from_iterable(_merged(table, runs, cells, files.pop_all())), rows
    if pages > len(reader.partitions):
        ids = [*dict.fromkeys(ids)]
    return iter(in_id_order(table, ids, cells) if ordered else ids), rows


def _spooled(ids: list[str], stop: int | None) -> Spool:
    run = islice(dict.fromkeys(ids), stop) if stop is not None else iter(ids)
    return Spool(iter(lambda: [*islice(run, _BLOCK)], []), memory=0)


def _merged(table: Table, runs: list[Spool], cells: Cells, files: ExitStack) -> Iterator[list[str]]:
    """Takes from every run all that precedes the earliest end of a block, and sorts that."""
    mapping = table.mapping
    most = len(mapping.id) - 1
    key: Callable[[str], Any] = lambda id: id_order(mapping, id.split(ID_SEPARATOR, most))  # noqa: E731
    with files:
        blocks: dict[Iterator[list[str]], list[str]] = {iter(run): [] for run in runs}
        last = ""
        while blocks := {run: ids for run, left in blocks.items() if (ids := left or next(run, []))}:
            end = min(key(ids[-1]) for ids in blocks.values())
            ready: list[str] = []
            for ids in blocks.values():
                cut = bisect_right(ids, end, key=key)
                ready += ids[:cut]
                del ids[:cut]
            # A scan may have given an id twice.
            distinct = dict.fromkeys(ready)
            distinct.pop(last, None)
            if ready := in_id_order(table, [*distinct], cells):
                last = ready[-1]
                yield ready


def _splittable(table: Table, ids: list[str]) -> bool:
    """Whether the ids show their own parts."""
    gaps = len(table.mapping.id) - 1
    return not gaps or "".join(ids).count(ID_SEPARATOR) == gaps * len(ids)


def _sorted_parts(table: Table, field: str, parts: list[str]) -> list[str]:
    type = table.mapping.fields[field].type
    if type == "int":
        with suppress(ValueError):
            return sorted(parts, key=int)
    if type != "text":
        return sorted_by(parts, decode(table, field, parts))
    numbers = [*filter(str.isdigit, parts)]
    if not numbers:
        return sorted(parts)
    if not "".join(numbers).isascii() or max(map(len, numbers)) > _MOST_DIGITS:
        numbers = [text for text in numbers if text.isascii() and len(text) <= _MOST_DIGITS]
    words = [] if len(numbers) == len(parts) else sorted(filterfalse(set(numbers).__contains__, parts))
    if min(numbers, default="1") < "1":
        # `007` and `7` are equal as numbers, and then go by their text.
        numbers.sort()
    return sorted(numbers, key=int) + words


def _numbered(ordered: list[str], column: Column) -> list[int]:
    ranks = dict(zip(ordered, range(len(ordered)), strict=True))
    return [*map(ranks.get, column, repeat(len(ordered)))]
