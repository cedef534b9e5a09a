"""Entries counted by a field, or by when they happened."""

from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime

from etl.errors import UsageError, quoted, suggestion
from etl.streams.ids import position_of, time_of
from etl.streams.model import FIELD_PREFIX, Entry

Label = str | int | None

_HOUR_MS = 3_600_000
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_PERIODS: dict[str, tuple[Iterable[Label], Callable[[datetime], Label]]] = {
    "day": ((), lambda at: at.date().isoformat()),
    "hour": (range(24), lambda at: at.hour),
    "weekday": (_WEEKDAYS, lambda at: _WEEKDAYS[at.weekday()]),
}


def count_by(entries: Iterable[Entry], by: str) -> dict[Label, int]:
    """Days, hours and weekdays come in their own order, in UTC; a field's values by count."""
    if by not in _PERIODS:
        return _count_by_field(entries, by.removeprefix(FIELD_PREFIX))
    labels, label_of = _PERIODS[by]
    counts = dict.fromkeys(labels, 0)
    for hour, count in Counter(position_of(entry.id)[0] // _HOUR_MS for entry in entries).items():
        label = label_of(at) if (at := time_of(hour * _HOUR_MS)) else None
        counts[label] = counts.get(label, 0) + count
    return counts


def _count_by_field(entries: Iterable[Entry], name: str) -> dict[Label, int]:
    counts: Counter[str | None] = Counter()
    others: set[str] = set()
    for entry in entries:
        counts[value := entry.fields.get(name)] += 1
        if value is None and len(counts) == 1:
            others.update(entry.fields)
    if list(counts) == [None]:
        close = suggestion(name, [*others, *_PERIODS])
        raise UsageError(
            f"no entry in the range has the field {quoted(name)}",
            hint=f"Did you mean {close}?"
            if close
            else f"Count by day, hour, weekday or: {', '.join(sorted(others)[:20])}.",
        )
    return dict(sorted(counts.items(), key=lambda pair: (pair[0] is None, -pair[1], pair[0])))
