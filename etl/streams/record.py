"""What `etl` records of an event stream, so that `status` needs no scan and a lost archive mark is noticed.

A stream works without its record. So a write or a read that the server refuses here is passed over.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from etl.errors import EtlError, ServerError, storable
from etl.server.keys import StreamKeys
from etl.server.topology import Request, Server
from etl.server.wire import Command, Refusal
from etl.streams.days import DayStreams, info_of

JOBS = ("load", "archive")

_DAY = "day:"


class Record(NamedTuple):
    """What `etl:NAME:stream` says of a stream's days and runs."""

    days: list[str]
    """The days that `etl` has written or seen."""
    keep: float | None
    """The last archive's `keep`, in seconds."""
    loaded: float | None
    """When a load last added entries, in seconds since 1970."""
    errors: dict[str, str]
    """The error of each job whose last run failed."""


def recorded_names(server: Server) -> list[str]:
    """Return the names of the streams that `etl` has recorded."""
    return sorted(_hash(server, server.retrying(lambda: server.keys).streams()))


def read_record(days: DayStreams) -> Record:
    """Return a stream's record, which is empty if it has none."""
    fields = _hash(days.server, days.keys.record)
    return Record(
        [name.removeprefix(_DAY) for name in fields if name.startswith(_DAY)],
        float(fields["keep"]) if "keep" in fields else None,
        float(fields["loaded"]) if "loaded" in fields else None,
        {job: error for job in JOBS if (error := fields.get(f"{job}_error"))},
    )


def record_days(days: DayStreams, found: Iterable[str], **more: str | float) -> None:
    """Record the stream with these days, and with any other fields of its record."""
    listed = days.server.keys.streams()
    fields = {**dict.fromkeys((_DAY + day for day in found), ""), **more}
    _write(days.server, [("HSETNX", listed, days.name, ""), *_sets(days.keys, fields)])


def record_archived(days: DayStreams, day: str) -> None:
    """Record that a day has an archive mark. Two keys hold this, since either can be evicted too."""
    last = max(day, _field(days.server, days.keys.record, "archived"))
    listed = days.server.keys.streams()
    _write(days.server, [("HSET", listed, days.name, last), *_sets(days.keys, {"archived": last})])


@contextmanager
def recording(days: DayStreams, job: str) -> Iterator[None]:
    """Record how the block ends. A failure is recorded only for a stream that has a record already."""
    key = days.keys.record
    try:
        yield
    except EtlError as error:
        with suppress(ServerError):
            if days.server.call("TYPE", key) == "hash":
                headline = storable(error.headline)
                _write(days.server, _sets(days.keys, {f"{job}_error": headline}))
        raise
    if _field(days.server, key, f"{job}_error"):
        _write(days.server, _sets(days.keys, {f"{job}_error": ""}))


def lost_marks(days: DayStreams) -> str | None:
    """Return the last archived day, if Redis has lost `etl:NAME:archived` and another record shows that."""
    if days.has_marks():
        return None
    server, record = days.server, read_record(days)
    last = max(_field(server, days.keys.record, "archived"), _field(server, server.keys.streams(), days.name))
    # The first release kept only the digests of what it loaded. Such a day has left Redis if it was archived.
    loaded = sorted({name[:10] for name in _hash(days.server, days.keys.loaded)}.difference(record.days))
    last = max([last, *{*loaded}.difference(days.among(loaded))])
    # An archive that has only just begun writes the mark first.
    return last if last and not days.has_marks() else None


def marks_lost_error(days: DayStreams, last: str, advice: str) -> ServerError:
    """Return the error for a stream whose marks are lost. `advice` is the first sentence of its hint."""
    keys = days.keys
    return ServerError(
        f"Redis has lost {keys.archived}, which says what is archived of {days.name} (up to {last})",
        hint=advice + " The next `etl stream archive` rebuilds that key. If those days were deleted on "
        f"purpose, forget them: HSET {keys.archived} - '0 0-0'",
    )


def _sets(keys: StreamKeys, fields: Mapping[str, str | float]) -> list[Command]:
    pairs = [part for pair in fields.items() for part in pair]
    return [("HSET", keys.record, *pairs[at : at + 2_000]) for at in range(0, len(pairs), 2_000)]


def _write(server: Server, commands: list[Command]) -> None:
    with suppress(ServerError):
        server.fan_out([Request.of(str(command[1]), [command]) for command in commands], check=False)


def _hash(server: Server, key: str) -> dict[str, str]:
    return info_of(_read(server, "HGETALL", key) or [])


def _field(server: Server, key: str, name: str) -> str:
    return _read(server, "HGET", key, name) or ""


def _read(server: Server, verb: str, key: str, *arguments: str) -> Any:
    try:
        return server.retrying(lambda: server.call(verb, key, *arguments))
    except Refusal as refusal:
        if refusal.code != "NOPERM":
            raise
        return None
