"""Picks from many ids the few that hold one page of their order, which spares sorting them all."""

import math
from collections.abc import Iterable
from itertools import chain
from typing import Any

import msgspec

from etl.query.order import MOST_DIGITS
from etl.store.catalog import Table

MANY = 5_000
_SAMPLE = 10_000
_WHOLE_NUMBERS = msgspec.json.Decoder(list[int])


def near_page(
    table: Table, batches: Iterable[list[str]], size: int, start: int, stop: int
) -> tuple[list[str], int]:
    """Some ids that include the page's, and how many precede those. `batches` should hold `size` ids.

    The first batch shows where the page lies, so each of the others is sifted as it comes. Where that
    misleads, or an id came twice, the answer is all of them.
    """
    seen: list[list[str]] = []
    near: list[Any] = []
    skipped, bounds = 0, None
    batches = iter(batches)
    for batch in filter(None, batches):
        seen.append(batch)
        if (keys := _keys(table, batch)) is None:
            break
        low, high, example = bounds = bounds or _bounds(keys, size, start, stop)
        if type(keys[0]) is not type(example):
            break
        later = keys if low is None else [key for key in keys if key >= low]
        near += later if high is None else [key for key in later if key <= high]
        skipped += len(keys) - len(later)
    else:
        if sum(map(len, seen)) == size and skipped <= start and skipped + len(near) >= min(stop, size):
            return [*map(str, near)], skipped
    ids = [*chain(*seen, *batches)]
    return ids if len(ids) == size else [*dict.fromkeys(ids)], 0


def _keys(table: Table, ids: list[str]) -> list[Any] | None:
    """Values that sort as the ids do, and that `str` turns back into them."""
    first, *others = table.mapping.id
    type = "" if others else table.mapping.fields[first].type
    if type == "text" and not any(map(str.isdigit, ids)):
        return ids
    if type not in ("int", "text"):
        return None
    try:
        numbers = _WHOLE_NUMBERS.decode(f"[{','.join(ids)}]")
    except (msgspec.MsgspecError, UnicodeError):
        return None
    plain = type == "int" or ("".join(ids).isdigit() and max(map(len, ids)) <= MOST_DIGITS)
    return numbers if plain and len(numbers) == len(ids) else None


def _bounds(keys: list[Any], size: int, start: int, stop: int) -> tuple[Any, Any, Any]:
    """Keys on either side of the page, or None at an open end, and any one key."""
    sample = sorted(keys[:: len(keys) // _SAMPLE + 1])
    margin = 2 * math.isqrt(len(sample))
    first, last = start * len(sample) // size - margin, stop * len(sample) // size + margin
    low = sample[min(first, len(sample) - 1)] if first > 0 else None
    return low, sample[last] if last < len(sample) else None, sample[0]
