"""Filters and aggregates over any keys."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from etl.api.base import Base

if TYPE_CHECKING:
    from etl.scan.result import Scan

Texts = str | Sequence[str]


class Scans(Base):
    def scan(
        self,
        pattern: str,
        *,
        where: Texts = (),
        fields: Texts = (),
        keys: bool = False,
        count: bool = False,
        count_by: str | None = None,
        sum: Texts = (),
        avg: Texts = (),
        min: Texts = (),
        max: Texts = (),
        limit: int | None = None,
    ) -> "Scan":
        """Read, filter or count the keys that match a glob pattern, inside the server.

        The result streams dicts as it is iterated, and its `summary` then says what was skipped:

            list(store.scan("student*", where=["age>=22", "city=Pune"], fields=["height"]))
            list(store.scan("student*", count_by="age", avg="score"))
        """
        from etl.scan.request import Condition, Measure, ScanRequest
        from etl.scan.result import Scan

        measures = {"sum": sum, "avg": avg, "min": min, "max": max}
        request = ScanRequest(
            pattern=pattern,
            conditions=[Condition.parse(text) for text in _listed(where)],
            fields=_listed(fields),
            keys=keys,
            count=count,
            count_by=count_by,
            measures=[Measure(name, field) for name, texts in measures.items() for field in _listed(texts)],
            limit=limit,
        )
        return Scan(self._server, request, self._progress)


def _listed(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else list(dict.fromkeys(texts))
