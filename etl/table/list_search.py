"""Finds where rows belong in an ordered list, in few round trips and without reading all of its rows."""

import operator
from collections.abc import Callable, Generator, Sequence
from typing import Any

_MOST_PROBES = 15
_PROBES_TOGETHER = 250


def probes_for(rows: int) -> int:
    """Return how many places to try in one round for each of this many rows that are searched together.

    A round trip costs as much as reading many rows, so a search of few rows tries several places at once.
    """
    return min(max(_PROBES_TOGETHER // max(rows, 1), 1), _MOST_PROBES)


def find_places(
    length: int, entering: Sequence[Any], probes: int, precedes: Callable[[Any, Any], bool] = operator.lt
) -> Generator[list[int], list[Any], list[int]]:
    """Return how many of a list's members come before each entering row.

    Each round yields some positions, and is sent the rows at them, in the form that `precedes` compares.
    """
    lows, highs = [0] * len(entering), [length] * len(entering)
    first = True
    while unsettled := [n for n, low in enumerate(lows) if low < highs[n]]:
        # New rows mostly belong at an end, so those are tried first.
        tried = {
            n: sorted({0, length - 1}) if first else _spread(lows[n], highs[n], probes) for n in unsettled
        }
        asked = [*{at for some in tried.values() for at in some}]
        found = dict(zip(asked, (yield asked), strict=True))
        for n, some in tried.items():
            for at in some:
                if precedes(entering[n], found[at]):
                    highs[n] = at
                    break
                lows[n] = at + 1
        first = False
    return lows


def inserted(members: list[str], entering: Sequence[str], places: Sequence[int]) -> list[str]:
    """Return a list with more members, which are in order, at the places that `find_places` gave."""
    new, start = [], 0
    for at, member in zip(places, entering, strict=True):
        new += [*members[start:at], member]
        start = max(start, at)
    return new + members[start:]


def _spread(low: int, high: int, count: int) -> list[int]:
    """Return up to `count` positions that cut a range into even parts, in order."""
    return sorted({low + (high - low) * n // (count + 1) for n in range(1, count + 1)})
