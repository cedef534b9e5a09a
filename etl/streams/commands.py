"""The XADD commands of a plan, as bytes that DuckDB builds."""

from collections.abc import Iterator
from typing import NamedTuple

from etl.engine import Engine
from etl.mapping.columns import literal
from etl.store.resp_sql import argument, command
from etl.streams.days import Days
from etl.streams.events import Events
from etl.streams.ids import DAY_MS, number_of
from etl.streams.plan import DayPlan, Plan

BATCH_ROWS = 5_000
_BATCH_BYTES = 2_000_000
_BATCHES_BUILT_AT_ONCE = 8
_SORTED_AT_ONCE = 100_000
_ENTRY_BYTES = 12
_FIELD_BYTES = 3


class Batch(NamedTuple):
    day: DayPlan
    entries: int
    commands: bytes


def batches(engine: Engine, events: Events, plan: Plan, days: Days) -> Iterator[list[Batch]]:
    """In id order. Events in one millisecond keep the file's order, after those that it already has."""
    xadd = _xadd(events, days)
    for run in _runs(plan.days):
        ordered = engine.table("ordered", _with_sequences(plan.new, run))
        rows = max(1, min(BATCH_ROWS, int(_BATCH_BYTES // average_size(engine, events, ordered, names=True))))
        window = rows * _BATCHES_BUILT_AT_ONCE
        for start in range(0, sum(day.entries for day in run.values()), window):
            built = engine.rows(
                f"SELECT ms // {DAY_MS} AS day, count(*), encode(string_agg({xadd}, '' ORDER BY rowid)) "
                f"FROM {ordered} WHERE rowid >= {start} AND rowid < {start + window} "
                f"GROUP BY day, rowid // {rows} ORDER BY day, rowid // {rows}"
            )
            yield [Batch(run[day], entries, commands) for day, entries, commands in built]
        engine.run(f"DROP TABLE {ordered}")


def average_size(engine: Engine, events: Events, rows: str, *, names: bool) -> float:
    """About how many bytes an entry takes."""
    sizes = ", ".join(
        f"avg(coalesce(strlen({column}) + {_FIELD_BYTES + names * (len(name) + _FIELD_BYTES)}, 0))"
        for name, column in events.cells.columns.items()
    )
    return _ENTRY_BYTES + float(sum(engine.rows(f"SELECT {sizes} FROM {rows}")[0]))


def _runs(days: list[DayPlan]) -> Iterator[dict[int, DayPlan]]:
    """A few days are sorted at a time, so that the server has work before all are."""
    run: dict[int, DayPlan] = {}
    rows = 0
    for day in days:
        if day.entries:
            run[number_of(day.day)] = day
            rows += day.entries
        if rows >= _SORTED_AT_ONCE:
            yield run
            run, rows = {}, 0
    if run:
        yield run


def _with_sequences(events: str, run: dict[int, DayPlan]) -> str:
    rows = f"(FROM {events} WHERE ms >= {min(run) * DAY_MS} AND ms < {(max(run) + 1) * DAY_MS})"
    sequence = "row_number() OVER (ORDER BY ms, place) - rank() OVER (ORDER BY ms)"
    ends = [day.after for number, day in run.items() if day.after[0] // DAY_MS == number]
    if ends:
        rows += f" LEFT JOIN (VALUES {', '.join(map(str, ends))}) ends(ms, taken) USING (ms)"
        sequence += " + coalesce(taken::HUGEINT + 1, 0)"
    return f"SELECT *, concat(ms, '-', {sequence}) AS id FROM {rows} ORDER BY ms, place"


def _xadd(events: Events, days: Days) -> str:
    key = f"concat({literal(days.keys.stem + ':')}, DATE '1970-01-01' + (ms // {DAY_MS})::INTEGER)"
    present = [f"({column} IS NOT NULL)::INTEGER" for column in events.columns]
    return command(
        f"3 + 2 * ({_sum(present)})",
        argument(key, after=["XADD"]),
        argument("id"),
        *(argument(column, after=[name]) for name, column in events.cells.columns.items()),
    )


def _sum(terms: list[str]) -> str:
    """Balanced, since a long chain of additions would pass DuckDB's limit on depth."""
    half = len(terms) // 2
    return f"({_sum(terms[:half])} + {_sum(terms[half:])})" if half else terms[0]
