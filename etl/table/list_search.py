"""Finds where rows belong in an ordered list, in few round trips and without reading all of its rows."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

_MOST_PROBES = 15
_PROBES_TOGETHER = 250


def probes_for(rows: int) -> int:
    """Return how many places to try in one round for each of this many rows that are searched together.

    A round trip costs as much as reading many rows, so a search of few rows tries several places at once.
    """
    return min(max(_PROBES_TOGETHER // max(rows, 1), 1), _MOST_PROBES)


class PlaceSearch:
    """Finds how many of a list's members come before each entering row. The rows must be in order.

    While `asked` has positions, give the rows at them to `narrow`, in the form that `precedes` compares.
    """

    def __init__(
        self,
        length: int,
        entering: Sequence[Any],
        probes: int,
        precedes: Callable[[Any, Any], bool] = operator.lt,
    ) -> None:
        self.places = [0] * len(entering)
        self._highs = [length] * len(entering)
        self._entering = entering
        self._probes = probes
        self._precedes = precedes
        # New rows mostly belong at an end, so those are tried first.
        self.asked = sorted({0, length - 1}) if length and entering else []
        self._tried = dict.fromkeys(range(len(entering)), self.asked)

    def narrow(self, rows: Sequence[Any]) -> None:
        """Take the rows at the `asked` positions, and choose the next ones."""
        found, lows, highs = dict(zip(self.asked, rows, strict=True)), self.places, self._highs
        for n, some in self._tried.items():
            for at in some:
                if self._precedes(self._entering[n], found[at]):
                    highs[n] = at
                    break
                lows[n] = at + 1
        self._tried = {n: _spread(lows[n], highs[n], self._probes) for n in self._tried if lows[n] < highs[n]}
        self.asked = [*{at for some in self._tried.values() for at in some}]


def inserted(members: list[str], entering: Sequence[str], places: Sequence[int]) -> list[str]:
    """Return a list with more members, which are in order, at the places that a `PlaceSearch` found."""
    new, start = [], 0
    for at, member in zip(places, entering, strict=True):
        new += [*members[start:at], member]
        start = max(start, at)
    return new + members[start:]


def _spread(low: int, high: int, count: int) -> list[int]:
    """Return up to `count` positions that cut a range into even parts, in order."""
    return sorted({low + (high - low) * n // (count + 1) for n in range(1, count + 1)})
