"""Checking whole columns: `required`, `min`, `max`, `pattern`, `one_of`, and the rules of the indexes."""

import functools
from collections.abc import Callable, Iterator

from etl import tuning
from etl.mapping.model import Field
from etl.mapping.values import check_value, limits
from etl.relation import Relation, literal
from etl.server.keys import Keys
from etl.table.kinds.base import Index
from etl.table.layout import Layout
from etl.transform.job import Job
from etl.values.stored import NUMBER_TYPES


def check_values(job: Job, rows: Relation) -> None:
    """Add a fault for each value that fails a check. SQL clears most values, and Python judges the rest."""
    checks: list[tuple[str, Callable[[str], None], str]] = []
    for name, field in job.fields.items():
        if name not in job.unfinished and (doubts := _doubts(job, field, job.columns[name])):
            check = functools.partial(check_value, field=field, mapping=job.mapping)
            checks.append((name, check, f"({' OR '.join(doubts)}) AND NOT ({job.unknown_sql(name)})"))
    for index in Layout(job.mapping, Keys()).indexes.values():
        for name, rule, suspect in index.value_rules():
            checks.append((name, rule, f"{job.columns[name]} IS NOT NULL AND ({suspect})"))
    if len(checks) > tuning.MOST_JOINS:
        # A wide query is slow to plan once for each check.
        doubtful = rows.where(" OR ".join(f"({doubt})" for *_, doubt in checks))
        table, count = job.engine.counted_table("doubtful", f"FROM {doubtful}")
        rows, checks = rows.with_sql(table), checks if count else []
    for name, judge, doubt in checks:
        _judge(job, rows.where(doubt), name, judge)


def exclusive_indexes(job: Job) -> list[Index]:
    """Return the indexes in which two rows can't have the same value."""
    return [index for index in Layout(job.mapping, Keys()).indexes.values() if index.claims_sql("rows")]


def check_unique(job: Job, rows: Relation) -> None:
    """Add a fault for each row whose unique value is taken, by a stored row or else an earlier line."""
    for index in exclusive_indexes(job):
        claims = index.claims_sql(rows.without(job.faults.relation, "pos").sql)
        entries = f"(SELECT pos, id, value, claim AS key FROM {claims})"
        if job.engine.value(f"SELECT count(*) = count(DISTINCT hash(key)) FROM {entries}"):
            continue
        rank = f"CASE WHEN pos >= {job.lines} THEN -1 - pos ELSE pos END"
        shared = (
            f"(SELECT key, arg_min(pos, {rank}) AS holder, arg_min(id, {rank}) AS holder_id "
            f"FROM {entries} GROUP BY key HAVING count(*) > 1)"
        )
        reason = literal(f"must be unique (index {index.name}), but is also ")
        job.faults.add(
            index.fields[0],
            f"SELECT DISTINCT ON (pos) pos, value, CASE WHEN holder < {job.lines} THEN holder END AS other, "
            f"{reason} || if(other IS NULL, 'in the stored row ' || holder_id, 'on') AS reason "
            f"FROM {entries} JOIN {shared} USING (key) WHERE pos <> holder",
        )


def _doubts(job: Job, field: Field, column: str) -> list[str]:
    """Return the conditions under which a value may fail one of its field's checks."""
    doubts = [f"{column} IS NULL"] if field.required else []
    if field.pattern is not None:
        return [*doubts, f"{column} IS NOT NULL"]
    least, most, choices = limits(field, job.mapping)
    type = "DOUBLE" if field.type in NUMBER_TYPES else "TIMESTAMP" if field.type == "datetime" else "VARCHAR"
    # Doubles keep the order of numbers but can tie them, so a tie is left to Python.
    for limit, beyond in ((least, "<="), (most, ">=")):
        if limit is not None:
            doubts.append(f"{column}::{type} {beyond} {literal(limit)}::{type}")
    if choices:
        doubts.append(f"{column} NOT IN ({', '.join(map(literal, choices))})")
    return doubts


def _judge(job: Job, rows: Relation, name: str, check: Callable[[str], None]) -> None:
    column, any_bad = job.columns[name], False

    def refusals() -> Iterator[list[tuple[str | None, str]]]:
        nonlocal any_bad
        for chunk in job.engine.chunks(f"SELECT DISTINCT {column} FROM {rows}"):
            for [stored] in chunk:
                try:
                    check(stored)
                except ValueError as error:
                    any_bad = True
                    yield [(stored, str(error))]

    refused = job.engine.table_of("refused", ["value", "reason"], refusals())
    if any_bad:
        job.faults.add(
            name,
            f"SELECT pos, m.value, m.reason FROM {rows} r JOIN {refused} m "
            f"ON m.value IS NOT DISTINCT FROM r.{column}",
        )
