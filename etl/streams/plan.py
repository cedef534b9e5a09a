"""Which of a file's events a stream lacks.

An event is there already if an entry has its millisecond and its fields; equal events are matched one
for one. So neither the order of the rows nor an earlier, shorter or interrupted load makes a difference.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from etl.engine import Engine
from etl.errors import PROBLEMS_SHOWN, DataError, Problem, UsageError, counted
from etl.progress import Advance, Progress
from etl.streams.days import Days, Mark
from etl.streams.events import Events
from etl.streams.ids import DAY_MS, LARGEST, START, Position, before, day_of, id_of, number_of, timestamp_of
from etl.streams.model import as_dict
from etl.streams.read import day_pages

if TYPE_CHECKING:
    from etl.streams.indices import Indices


class DayPlan(NamedTuple):
    day: str
    entries: int
    """How many entries to add."""
    after: Position
    """The last id of the day, in Redis or the archive."""
    last_in_redis: Position


class Plan(NamedTuple):
    new: str
    """A table of the events to add, with the columns of `Events.table`."""
    days: list[DayPlan]
    receipts: dict[str, str]
    """To keep once they are in: what tells these rows again after their day has been archived."""


class _FileDay(NamedTuple):
    day: str
    rows: int
    first: int
    last: int
    digest: str

    @property
    def receipt(self) -> str:
        """A growing file keeps its first time, and so replaces its own receipt."""
        return f"{self.day} {self.first}"


def make_plan(
    engine: Engine, events: Events, days: Days, indices: Indices | None, progress: Progress
) -> Plan:
    in_file = _file_days(engine, events)
    in_redis = days.last_ids([found.day for found in in_file])
    # Read after the streams: a day is marked before its stream goes.
    marks = days.marks()
    receipts = days.receipts([found.receipt for found in in_file])
    ends = {day: max(last, marks.get(day, Mark(0, START)).last) for day, last in in_redis.items()}
    known = {f for f in in_file if f.day in marks and receipts[f.receipt] == f.digest}
    overlapping = [f for f in in_file if ends[f.day] > before(f.first) and f not in known]
    for found in overlapping:
        if (mark := marks.get(found.day)) and mark.last > before(found.first):
            if indices is None:
                raise UsageError(
                    f"{found.day} is archived, and these aren't the rows last loaded for it",
                    file=events.cells.file,
                    hint="Name the archive with --es URL, so that the rows can be compared with it.",
                )
            indices.whole(found.day, mark)

    new = events.table
    counts = {found.day: found.rows for found in in_file}
    if known:
        numbers = ", ".join(str(found.first // DAY_MS) for found in known)
        new = engine.table("unarchived", f"FROM {new} WHERE ms // {DAY_MS} NOT IN ({numbers})")
    if overlapping:
        with progress.stage(f"{days.name}: comparing", unit="entries") as advance:
            pages = _stored(days, indices, events, overlapping, advance)
            stored = engine.table_of("stored", ["ms", *events.columns], pages, binary_ok=True)
            new = _lacking(engine, new, events, stored)
    if known or overlapping:
        left = engine.rows(f"SELECT min(ms), count(*) FROM {new} GROUP BY ms // {DAY_MS}")
        counts = dict.fromkeys(counts, 0) | {day_of(first): count for first, count in left}
        late = {day_of(first): ends[day_of(first)] for first, _ in left if first < ends[day_of(first)][0]}
        if late:
            raise _too_late(engine, events, new, days, late)
    return Plan(
        new,
        [DayPlan(day, count, ends[day], in_redis[day]) for day, count in counts.items()],
        {found.receipt: found.digest for found in in_file if receipts[found.receipt] != found.digest},
    )


def _file_days(engine: Engine, events: Events) -> list[_FileDay]:
    """A DuckDB that hashes otherwise only makes the receipts miss, which is safe."""
    names, columns = zip(*sorted(events.cells.columns.items()), strict=True)
    rows = engine.rows(
        f"SELECT count(*), min(ms), max(ms), sum(hash(hash(ms, {', '.join(columns)}))) FROM {events.table} "
        f"GROUP BY ms // {DAY_MS} ORDER BY 2"
    )
    return [
        _FileDay(day_of(first), count, first, last, _digest(names, count, total))
        for count, first, last, total in rows
    ]


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


def _stored(
    days: Days, indices: Indices | None, events: Events, overlapping: list[_FileDay], advance: Advance
) -> Iterator[list[list[str | None]]]:
    """The entries in the file's span of each day that could have come from it, laid out as its rows."""
    names = list(events.cells.columns)
    known = set(names)
    for found in overlapping:
        for page in day_pages(days, indices, found.day, before(found.first), (found.last, LARGEST)):
            rows: list[list[str | None]] = []
            for id, flat in page:
                if flat[::2] == names:
                    rows.append([id.partition("-")[0], *flat[1::2]])
                elif (fields := as_dict(flat)).keys() <= known:
                    rows.append([id.partition("-")[0], *map(fields.get, names)])
            advance(len(page))
            yield rows


def _lacking(engine: Engine, table: str, events: Events, stored: str) -> str:
    columns = ", ".join(events.columns)
    same = " AND ".join(f"file.{c} IS NOT DISTINCT FROM stored.{c}" for c in events.columns)
    return engine.table(
        "new",
        f"SELECT file.* FROM {table} file LEFT JOIN "
        f"(SELECT ms::BIGINT AS ms, {columns}, count(*) AS copies FROM {stored} GROUP BY ALL) stored "
        f"ON file.ms = stored.ms AND {same} QUALIFY coalesce(copies, 0) < row_number() OVER "
        f"(PARTITION BY file.ms, {', '.join(f'file.{c}' for c in events.columns)} ORDER BY place)",
    )


def _too_late(engine: Engine, events: Events, new: str, days: Days, ends: dict[str, Position]) -> DataError:
    spans = ", ".join(f"({number_of(day)}, {min(end[0], 2**63 - 1)})" for day, end in ends.items())
    rows = engine.rows(
        f"SELECT place, ms, {events.time_column}, count(*) OVER () FROM {new} "
        f"JOIN (VALUES {spans}) ends(day, last) ON ms // {DAY_MS} = day WHERE ms < last "
        f"ORDER BY place LIMIT {PROBLEMS_SHOWN}"
    )
    problems = []
    for line, (_, ms, text, _) in zip(events.cells.lines([row[0] for row in rows]), rows, strict=True):
        end = ends[day_of(ms)]
        at = timestamp_of(end[0]) or id_of(end)
        reason = f"is before the last entry of {days.keys.day(day_of(ms))}, at {at}"
        problems.append(Problem(reason, events.cells.file, line, events.time_name, text))
    return DataError(
        f"{counted(rows[0][3], 'row')} can't go in before a stream's last id; nothing was written",
        problems=problems,
        problem_count=rows[0][3],
        hint="Streams only grow at their end: load older files first, or load this one under another name.",
    )
