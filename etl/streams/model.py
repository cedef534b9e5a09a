"""What callers pass in and get back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import NamedTuple

from etl.errors import ServerError, UsageError, counted
from etl.streams.ids import position_of, time_of

FIELD_PREFIX = "fields."
"""Sets apart a field that is named like a built-in column, such as `id` or `hour`."""

Moment = str | date | datetime | None

Notify = Callable[[str], None]
"""Is told what a person watching would want to know: a retry, an outage, a recovery."""


@dataclass(frozen=True)
class Elasticsearch:
    """Where the archive is. `api_key` defaults to ETL_ES_API_KEY, and `ca` to ETL_ES_CA."""

    url: str = field(repr=False)
    api_key: str | None = field(default=None, repr=False, kw_only=True)
    ca: str | Path | None = field(default=None, kw_only=True)


class Entry(NamedTuple):
    id: str
    fields: dict[str, str]

    @property
    def time(self) -> datetime | None:
        """In UTC. None where another program chose an id that is no time."""
        return time_of(position_of(self.id)[0])


class Length(NamedTuple):
    day: str | None
    """None for the capped stream."""
    entries: int
    """In Redis."""
    archived: int


@dataclass(frozen=True)
class Loaded:
    stream: str
    file: str
    read: int
    added: int
    unchanged: int
    days: int
    seconds: float


class Archived(NamedTuple):
    day: str
    index: str  # type: ignore[assignment]
    entries: int


class Change(NamedTuple):
    table: str
    op: str
    id: str
    fields: dict[str, str | None]
    """The changed fields' stored text; None for one that was cleared."""
    event: str
    """The entry's id in the change stream."""


class KeyEvent(NamedTuple):
    op: str
    key: str


class Gap(ServerError):
    """A watcher missed events. `missed` is None where the server can't say how many."""

    def __init__(self, cause: str, missed: int | None = None, *, hint: str | None = None) -> None:
        lost = "events may have been missed" if missed is None else f"missed {counted(missed, 'event')}"
        super().__init__(f"gap: {lost}: {cause}", hint=hint)
        self.cause = cause
        self.missed = missed


def check_count(name: str, number: int | None, *, least: int = 0) -> None:
    if number is not None and not least <= number < 2**63:
        raise UsageError(f"{name} must be a count of {least} or more, not {number}")


def ignore(_message: str) -> None:
    pass


def raise_gap(gap: Gap) -> None:
    raise gap


def as_dict(flat: Sequence[str]) -> dict[str, str]:
    """An entry's names and values. Redis lets a name repeat: the second becomes `name#2`."""
    fields = dict(zip(flat[::2], flat[1::2], strict=True))
    if 2 * len(fields) == len(flat):
        return fields
    return dict(zip(distinct(flat[::2]), flat[1::2], strict=True))


def distinct(names: Sequence[str]) -> list[str]:
    taken = set(names)
    numbers: dict[str, int] = {}
    result = []
    for name in names:
        number = numbers.get(name, 0) + 1
        while number > 1 and f"{name}#{number}" in taken:
            number += 1
        numbers[name] = number
        result.append(name if number == 1 else f"{name}#{number}")
    return result
