"""Adds up the slices' partial totals, exactly."""

import decimal
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from etl.scan.request import ScanRequest

_EXACT = decimal.Context(prec=decimal.MAX_PREC)
_AVERAGE_PLACES = 6


@dataclass
class _Total:
    count: int = 0
    sum: Decimal | None = None
    min: Decimal | None = None
    max: Decimal | None = None

    def add(self, count: int, least: str, greatest: str, terms: list[str]) -> None:
        if not count:
            return
        self.count += count
        self.min = Decimal(least) if self.min is None else min(self.min, Decimal(least))
        self.max = Decimal(greatest) if self.max is None else max(self.max, Decimal(greatest))
        for term in terms:
            self.sum = _EXACT.add(0 if self.sum is None else self.sum, Decimal(term))

    @property
    def avg(self) -> Decimal | None:
        """Rounded to six more places than the values have."""
        if self.sum is None:
            return None
        digits = len(self.sum.as_tuple().digits) - len(str(self.count)) + 1
        places = Decimal(1).scaleb(int(self.sum.as_tuple().exponent) - _AVERAGE_PLACES)
        close = decimal.Context(prec=max(digits, 0) + 40).divide(self.sum, self.count)
        rounded = close.quantize(places, context=_EXACT)
        return close if close == rounded else rounded


class Totals:
    def __init__(self, request: ScanRequest) -> None:
        self._request = request
        self._measured = request.measured
        self._counts: dict[str, int] = {}
        self._totals: dict[str, list[_Total]] = {}
        if request.count_by is None:
            self.add([["", 0, *([0, None, None, []] for _ in self._measured)]])

    def add(self, groups: Sequence[Sequence[Any]]) -> None:
        """Take in the result of groups.lua."""
        for name, count, *measures in groups:
            self._counts[name] = self._counts.get(name, 0) + count
            if measures:
                if name not in self._totals:
                    self._totals[name] = [_Total() for _ in measures]
                for total, measure in zip(self._totals[name], measures, strict=True):
                    total.add(*measure)

    def rows(self) -> list[tuple[Any, ...]]:
        """Each group's name, count and measures, the largest group first."""
        wanted = [(function, self._measured.index(field)) for function, field in self._request.measures]
        return [
            (name, count, *(getattr(self._totals[name][at], function) for function, at in wanted))
            for name, count in sorted(self._counts.items(), key=lambda group: (-group[1], group[0]))
        ]
