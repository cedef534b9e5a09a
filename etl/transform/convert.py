"""Turning columns of cells into columns of stored text.

A column that is stored text already is left alone. In the others, each distinct value is parsed once.
"""

from collections.abc import Collection
from typing import NamedTuple

from etl import tuning
from etl.engine import Engine
from etl.errors import DataError, option
from etl.extract.model import Cells, Extract
from etl.mapping.model import Field, Mapping
from etl.mapping.values import format_of
from etl.relation import Relation
from etl.transform import exports
from etl.transform.conventions import Conventions
from etl.transform.job import Faults, Job
from etl.transform.model import Context
from etl.transform.source import Source
from etl.values.columns import read_column
from etl.values.formats import NULL_MARKERS, Format
from etl.values.sql import is_stored_sql
from etl.values.stored import NUMBER_TYPES


class _Pending(NamedTuple):
    """A column's distinct cells that may need rewriting."""

    texts: str
    size: int
    only_where: str | None = None
    """Set where the same text needs rewriting in some rows only: the condition on those rows, as `r`."""


def read_cells(job: Job, source: Source, rows: Relation, conventions: Conventions) -> Relation:
    """Choose each column's convention, and read it. A bad value is a fault, and becomes NULL."""
    fields = {name: it for name, it in job.fields.items() if it.type != "text" and source.gives(name)}
    day_second = [name for name, field in fields.items() if (field.format or "").startswith("%Y-%d")]
    exports.refuse_swapped_dates(job, source, rows, day_second)

    # These are SQL conditions. A cell like 1.234 looks like stored text, but its point may part thousands.
    odd = {name: "true" if name in day_second else _not_stored(job, name, it) for name, it in fields.items()}
    cells = {name: f"r.{job.columns[name]}" for name, it in fields.items() if it.type in ("decimal", "float")}
    pointed = {name: f"(contains({cell}, '.') AND NOT {source.typed})" for name, cell in cells.items()}
    proofs = {n: f"{pointed[n]} AND strlen({cell}) - strpos({cell}, '.') <> 3" for n, cell in cells.items()}
    has_odd, has_point, has_proof = _met_by_any_row(job, rows, odd, pointed, proofs)

    has_point -= exports.with_points(job, source, rows, conventions, has_odd)
    picks = {}
    for name in fields:
        known = conventions.current.get(name)
        if name in has_proof and name not in has_odd and known is None:
            conventions.set(name, known := ".")
        # A remembered point is in doubt where this column, or another, has other spellings.
        doubted = conventions.depends_on_values(name) and (
            name in has_odd or (has_odd and name not in has_proof)
        )
        if name in has_point and (known != "." or doubted):
            picks[name] = f"({odd[name]} OR {pointed[name]})"
        elif name in has_odd:
            picks[name] = odd[name]
    rows = job.for_queries(rows, len(picks))
    pending = {
        name: _distinct(job, rows, name, sql)._replace(
            only_where=sql if source.mixed and sql != odd[name] else None
        )
        for name, sql in picks.items()
    }
    open_columns = {name: it.texts for name, it in pending.items() if conventions.depends_on_values(name)}
    conventions.settle(open_columns, pointed=has_proof - has_odd)
    # Once the point is known to be the decimal mark, 1.234 is stored text.
    pending = {n: it for n, it in pending.items() if n in has_odd or conventions.current.get(n) != "."}

    formats = {}
    for name, cells_of in pending.items():
        format = format_of(fields[name], job.mapping, conventions.current.get(name))
        formats[name] = format._replace(refuse_codes=source.inferred)
        if name in has_odd and format.type in NUMBER_TYPES:
            _check_currencies(job, source, name, cells_of.texts)
            if not (format.percent or source.inferred) and _is_percentages(job, rows, name, cells_of.texts):
                formats[name] = format._replace(percent=True)
    nulls = NULL_MARKERS if source.inferred else ()
    return _rewritten(job, rows, pending, formats, job.faults, standard=source.typed == "true", nulls=nulls)


def read_values(job: Job, rows: Relation, fields: dict[str, Field], faults: Faults | None) -> Relation:
    """Read columns that come from Redis, a lookup or an expression, where stored text stands for itself."""
    odd = {name: _not_stored(job, name, field) for name, field in fields.items() if field.type != "text"}
    [has_odd] = _met_by_any_row(job, rows, odd)
    rows = job.for_queries(rows, len(has_odd))
    pending = {name: _distinct(job, rows, name, odd[name]) for name in odd if name in has_odd}
    formats = {name: format_of(fields[name], job.mapping, job.formats.get(name)) for name in pending}
    return _rewritten(job, rows, pending, formats, faults, standard=True)


def read_one_field(engine: Engine, cells: Cells, name: str, field: Field) -> tuple[Relation, Relation]:
    """Read one column of a file as a table's field is read. Return the rows, and their faults."""
    mapping = Mapping("file", (name,), {name: field})
    source = Source(engine, Extract(mapping=mapping, origin="given", files=[cells]))
    job = Job(engine, mapping, Context(stored=lambda _: None, other_table=lambda _: None), source.count)
    return read_cells(job, source, source.rows, Conventions(job, source)), job.faults.relation


def _check_currencies(job: Job, source: Source, name: str, texts: str) -> None:
    """Point out a column of several currencies. Only a declared type may drop their signs."""
    signs = job.engine.value(rf"SELECT list(DISTINCT regexp_extract(text, '\p{{Sc}}')) FROM {texts}")
    if len(signs := sorted(filter(None, signs))) < 2:
        return
    mixes = f"{name} mixes {' and '.join(signs)}"
    if source.inferred:
        hint = (
            "To make it text, load the whole file with "
            + option("remap")
            + ". Or declare its type in a mapping."
        )
        raise DataError(f"{mixes}, which its inferred type would drop", hint=hint)
    if not job.fields[name].currency:
        job.note(f"{mixes}, and only the numbers are stored")


def _is_percentages(job: Job, rows: Relation, name: str, texts: str) -> bool:
    """Say whether every number of a whole table ends in %. Beside 0.5, 50% could mean 0.5 or 50."""
    if job.context.merge or not job.engine.count(texts, "contains(text, '%')"):
        return False
    cell = job.columns[name]
    return not job.engine.count(rows, f"NOT contains({cell}, '%') AND regexp_matches({cell}, '^[^#]*[1-9]')")


def _not_stored(job: Job, name: str, field: Field) -> str:
    return f"NOT {is_stored_sql('r.' + job.columns[name], field.type)}"


def _met_by_any_row(job: Job, rows: Relation, *groups: dict[str, str]) -> list[set[str]]:
    """For each group of named conditions, return the names that some row meets."""
    tests = [f"bool_or({sql})" for group in groups for sql in group.values()]
    found = iter(job.engine.aggregates(tests, f"{rows} r"))
    return [{name for name in group if next(found)} for group in groups]


def _distinct(job: Job, rows: Relation, name: str, picks: str) -> _Pending:
    cell = f"r.{job.columns[name]}"
    select = (
        f"SELECT {cell} AS text, min(pos) AS pos, count(*) AS n FROM {rows} r "
        f"WHERE {cell} IS NOT NULL AND {picks} GROUP BY 1"
    )
    return _Pending(*job.engine.counted_table("texts", select))


def _rewritten(
    job: Job,
    rows: Relation,
    pending: dict[str, _Pending],
    formats: dict[str, Format],
    faults: Faults | None,
    *,
    standard: bool,
    nulls: Collection[str] = (),
) -> Relation:
    """Parse the pending cells, and join their stored text to the rows."""
    changes, joins = {}, {}
    for name, (texts, count, only_where) in pending.items():
        column = job.columns[name]
        readings = read_column(job.engine, texts, count, formats[name], standard=standard, nulls=nulls)
        match = f"m{column}.text = r.{column}" + (f" AND {only_where}" if only_where else "")
        if readings.any_bad and faults:
            bad = f"(FROM {readings.relation} WHERE reason IS NOT NULL) m{column}"
            # A parser's reason may quote a part of the value.
            reason = f"'is not a valid {formats[name].type}' AS " if name in job.recipe.secret else ""
            faults.add(
                name, f"SELECT r.pos, text AS value, {reason}reason FROM {rows} r JOIN {bad} ON {match}"
            )
        changes[column] = f"CASE WHEN m{column}.text IS NULL THEN r.{column} ELSE m{column}.stored END"
        joins[column] = f"LEFT JOIN {readings.relation} m{column} ON {match}"
        job.joined(count)
    if len(joins) <= tuning.MOST_JOINS:
        return rows.replacing(changes, " ".join(joins.values()))
    return _side_by_side(job.engine, rows, changes, joins)


def _side_by_side(engine: Engine, rows: Relation, changes: dict[str, str], joins: dict[str, str]) -> Relation:
    """Do what `Relation.replacing` does, a few columns at a time. Each column is copied twice in all."""
    columns = list(changes)
    parts = [engine.table("rest", f"SELECT * EXCLUDE ({', '.join(columns)}) FROM {rows} ORDER BY pos")]
    for start in range(0, len(columns), tuning.MOST_JOINS):
        some = columns[start : start + tuning.MOST_JOINS]
        items = ", ".join(f"{changes[column]} AS {column}" for column in some)
        joined = " ".join(joins[column] for column in some)
        parts.append(engine.table("part", f"SELECT {items} FROM {rows} r {joined} ORDER BY r.pos"))
    order = ", ".join(name for name, *_ in engine.rows(f"DESCRIBE FROM {rows}"))
    table = engine.table("read", f"SELECT {order} FROM {' POSITIONAL JOIN '.join(parts)}")
    engine.run("; ".join(f"DROP TABLE {part}" for part in parts))
    return rows.with_sql(table)
