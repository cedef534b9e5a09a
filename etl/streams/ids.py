"""Entry ids, and the times that they stand for."""

from datetime import UTC, datetime, timedelta

Position = tuple[int, int]
"""An id's milliseconds and sequence number, which sort as the stream does."""

LARGEST = 2**64 - 1
START: Position = (0, 0)
"""Before every entry: Redis allows none to have this id."""
END: Position = (LARGEST, LARGEST)
DAY_MS = 86_400_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def position_of(id: str) -> Position:
    ms, _, sequence = id.partition("-")
    return int(ms), int(sequence)


def id_of(position: Position) -> str:
    return f"{position[0]}-{position[1]}"


def before(ms: int) -> Position:
    """The last position before this millisecond."""
    return (ms - 1, LARGEST) if ms > 0 else START


def time_of(ms: int) -> datetime | None:
    """None for another program's id that is too large to be a time."""
    try:
        return _EPOCH + ms * _MILLISECOND
    except OverflowError:
        return None


def timestamp_of(ms: int) -> str | None:
    """`2027-01-01T09:30:00.000Z`."""
    time = time_of(ms)
    return time.isoformat(timespec="milliseconds")[:-6] + "Z" if time else None


def ms_of(time: datetime) -> int:
    """A time with no zone is in UTC."""
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // _MILLISECOND


def day_from_now(seconds: float = 0) -> str:
    """The day in UTC, that long from now."""
    now = datetime.now(UTC)
    return (now + timedelta(seconds=max(seconds, (_EPOCH - now).total_seconds()))).date().isoformat()


def day_of(ms: int) -> str:
    return (_EPOCH + ms * _MILLISECOND).date().isoformat()


def number_of(day: str) -> int:
    """Days since 1970."""
    return ms_of(datetime.fromisoformat(day)) // DAY_MS
