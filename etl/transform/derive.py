"""Working out defaults, lookups, nested rows and expressions, applying `where`, and checking references."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from etl import tuning
from etl.errors import PROBLEMS_SHOWN, UsageError
from etl.limits import ROW_BYTES, ROW_TOO_LONG
from etl.mapping.ids import field_columns, id_order_sql, refuse_if_numbered
from etl.mapping.model import FieldType, Mapping
from etl.mapping.values import canonical, default_value
from etl.relation import Relation, literal
from etl.transform.convert import read_values
from etl.transform.job import Job
from etl.transform.model import OtherTable, Rows
from etl.transform.recipe import Needs, lacks, nested_fields, no_such_target, not_loaded, unknown_id
from etl.transform.source import given_column
from etl.transform.typed import whole_digits_sql
from etl.values.json import json_array_sql, json_object_sql
from etl.values.stored import identity_sql

if TYPE_CHECKING:
    from etl.transform.expression import Attempt, Expression

_MOST_REPLACED = 100
"""Planning takes time by the square of the replaced columns. With more than this, a copy is quicker."""
_BLANKS = literal("".join(character for character in map(chr, range(0x3001)) if character.isspace()))


def derived(job: Job, rows: Relation, names: Iterable[str]) -> Relation:
    """Work out these fields, which must come in working order."""
    joins = 0
    for group in _independent_groups(job, [name for name in names if name not in job.unfinished]):
        if joins >= tuning.MOST_JOINS:
            rows, joins = rows.with_sql(job.engine.table("rows", f"FROM {rows}")), 0
        changes, joining, before = {}, [], rows
        for name in group:
            field, column = job.fields[name], job.columns[name]
            value = f"r.{column}"
            if field.nest:
                rows = _nested(job, rows, name, field.nest)
            elif name in job.recipe.lookups:
                rows = _looked_up(job, rows, name)
            elif name in job.recipe.expressions:
                joining.append(f"JOIN {_computed(job, before, name)} m{column} USING (pos)")
                changes[column] = value = f"m{column}.{column}"
            if (default := default_value(field, job.mapping)) is not None:
                changes[column] = f"coalesce({value}, if({job.unknown_sql(name)}, NULL, {literal(default)}))"
            joins += bool(field.computed)
        rows = rows.replacing(changes, " ".join(joining))
        if len(changes) > _MOST_REPLACED:
            rows, joins = rows.with_sql(job.engine.table("rows", f"FROM {rows}")), 0
    return rows


def _independent_groups(job: Job, names: list[str]) -> Iterator[list[str]]:
    """Cut fields into groups in which none reads another. Each group adds one layer to the rows' query."""
    group: list[str] = []
    joins = 0
    for name in names:
        if joins >= tuning.MOST_JOINS or any(it in group for it in job.recipe.inputs[name]):
            yield group
            group, joins = [], 0
        if job.fields[name].computed or job.fields[name].default is not None:
            group.append(name)
            joins += bool(job.fields[name].computed)
    if group:
        yield group


def _computed(job: Job, rows: Relation, name: str) -> Relation:
    """Return each row's `pos`, and the stored text that a field's `expr` gives it."""
    field, column, value = job.fields[name], job.columns[name], "result"
    results = expression_results(job, rows, job.recipe.expressions[name], name)
    if field.type == "text":
        value = rf"nfc_normalize(trim(regexp_replace({value}, '\r\n?', chr(10), 'g'), {_BLANKS}))"
    results = Relation(f"(SELECT pos, nullif({value}, '') AS {column} FROM {results})", {name: column})
    return read_values(job, results, {name: canonical(field)}, job.faults)


def kept_by_where(job: Job, rows: Relation, done: Iterable[str]) -> Relation:
    """Return the rows that `where` keeps or can't judge. The faults of the others no longer count."""
    where = job.recipe.where
    if where is None:
        return rows
    if needed := sorted(job.unfinished.intersection(where.fields)):
        raise _circle(f"the where of {job.mapping.table}", job.mapping.table, needed[0])
    inputs, done = job.recipe.behind(where.fields), set(done)
    judged = derived(job, rows, [name for name in inputs if name not in done])
    dropped = expression_results(job, judged, where, None).where("result <> 'true'")
    dropped = dropped.without(job.faults.of(inputs), "pos")
    job.filtered += job.engine.count(dropped, f"pos < {job.lines}")
    job.faults.forget(dropped)
    job.costly = True
    return rows.without(dropped, "pos")


def check_references(job: Job, rows: Relation) -> None:
    """Add a fault for each value of a `references` field that is no id in the other table."""
    for name, field in job.fields.items():
        if field.references and name not in job.unfinished:
            other = _table(job, rows, field.references)
            if other is None:
                raise not_loaded(job.mapping, name, field.references)
            reason = literal(unknown_id(field.references))
            keyed = _with_key(job, rows.where(f"{job.columns[name]} IS NOT NULL"), name, other.mapping)
            job.faults.add(
                name,
                f"SELECT pos, r.{job.columns[name]} AS value, {reason} AS reason "
                f"FROM {keyed} r ANTI JOIN {_named_by(keyed, other)} m ON m.id = r.key",
            )


def _table(job: Job, rows: Relation, table: str) -> OtherTable | None:
    if table != job.mapping.table:
        if other := job.other_table(table):
            refuse_if_numbered(other.mapping, f"be referred to by {job.mapping.table}")
        return other
    if past := job.expired_sql():
        rows = rows.where(f"NOT {past}")
    return Rows(job.engine.view("itself", f"SELECT DISTINCT ON (id) * FROM {rows}"), job.mapping)


def _named_by(keyed: Relation, other: OtherTable) -> str:
    """Return at least the other table's rows whose id is in the column `key`."""
    return other.with_ids(f"(SELECT key AS id FROM {keyed})")


def _circle(what: str, table: str, field: str) -> UsageError:
    return UsageError(
        f"{what} needs {table}.{field}, which can't be worked out before the rows that {table} nests",
        hint="Use a field that doesn't depend on nested rows. Nothing was written.",
    )


def _with_key(job: Job, rows: Relation, name: str, other: Mapping, type: FieldType | None = None) -> Relation:
    """Add a column `key`: the value in a field's column, as the other table spells its ids."""
    column, type = job.columns[name], type or job.fields[name].type
    target = other.fields[other.id[0]]
    if len(other.id) > 1 or target.type in (type, "text"):
        return rows.adding({"key": identity_sql(column, type)})
    read = read_values(job, rows.adding({"key": column}), {name: canonical(target)}, None)
    return read.replacing({column: "key", "key": identity_sql(column, target.type)})


def _looked_up(job: Job, rows: Relation, name: str) -> Relation:
    field, column = job.fields[name], job.columns[name]
    given = given_column(column)
    if not job.any_row(rows.where(f"NOT {given}")):
        return rows
    table, target = job.recipe.lookups[name]
    other = _table(job, rows, table)
    for needed in (target, other and other.mapping.expires):
        if other and needed and needed in other.unfinished:
            raise _circle(f"{job.mapping.table}.{name}", table, needed)
    sets_deadline = job.mapping.expires in job.recipe.ahead([name])
    if sets_deadline and other and other.mapping.expires and field.default is None and not field.required:
        raise UsageError(
            f"`expires` of {job.mapping.table} needs {name}, which is null once its row of {table} has "
            "expired. The next load would then bring an expired row back",
            hint=f"Give {name} a `default`, such as 1970-01-01 for a row that is to stay expired, "
            "or `required: true` to make it a bad row.",
        )
    if other is None or target not in other.mapping.stored_fields:
        if not field.optional:
            raise (
                no_such_target(job.mapping, name, other.mapping)
                if other
                else not_loaded(job.mapping, name, table)
            )
        if other:
            job.note(f"{name} is left empty, as {table} has no field {target}")
        return rows.replacing({column: f"CASE WHEN {given} THEN {column} END"})
    value = f"CASE WHEN r.{given} THEN r.{column} ELSE m.{field_columns(other.mapping)[target]} END"
    keyed = _with_key(job, rows, field.by or "", other.mapping)
    theirs = _named_by(keyed, other)
    rows = keyed.replacing({column: value}, f"LEFT JOIN {theirs} m ON m.id = r.key")
    rows = rows.dropping(["key"])
    job.joined(job.engine.value(f"SELECT count(*) FROM {theirs}"))
    if other.mapping.fields[target].type == field.type:
        return rows
    return read_values(job, rows, {name: canonical(field)}, job.faults)


def _nested(job: Job, rows: Relation, name: str, table: str) -> Relation:
    """Give each row the JSON array of the other table's rows that name it, in the order of their ids."""
    field, column, other = job.fields[name], job.columns[name], job.other_table(table)
    if other is None:
        if not field.optional:
            raise not_loaded(job.mapping, name, table)
        return rows
    theirs, columns, by = other.mapping.fields, field_columns(other.mapping), field.by or ""
    item = json_object_sql(
        (it, columns[it], theirs[it].type) for it in nested_fields(job.mapping, name, other.mapping)
    )
    children = other.naming(by, job.mapping, rows.sql)
    items = job.engine.table(
        "items",
        f"SELECT row_number() OVER (ORDER BY {id_order_sql(other.mapping)}) AS pos, {item} AS item, "
        f"{columns[by]} AS parent FROM {children} WHERE {columns[by]} IS NOT NULL",
    )
    named = Relation(f"(SELECT pos, item, parent AS {column} FROM {items})", {name: column})
    keyed = _with_key(job, named, name, job.mapping, theirs[by].type)
    arrays, count = job.engine.counted_table(
        "nested",
        f"SELECT key, {json_array_sql('item', 'pos')} AS items FROM {keyed} "
        f"WHERE key IN (SELECT id FROM {rows}) GROUP BY key",
    )
    job.engine.run(f"DROP TABLE {items}")
    job.joined(count)
    if job.any_row(long := Relation(arrays).where(f"strlen(items) > {ROW_BYTES}")):
        reason = literal(f"nests so many rows that {ROW_TOO_LONG}")
        job.faults.add(name, f"SELECT pos, {reason} AS reason FROM {rows} JOIN {long} ON key = id")
    return rows.replacing({column: "coalesce(m.items, '[]')"}, f"LEFT JOIN {arrays} m ON m.key = r.id")


def _kept_results(job: Job, rows: Relation, needs: Needs, name: str | None) -> str:
    """Return a query for the results of rows that lack an expression's private field or variable.

    A stored row keeps its result, as long as the write touches none of the inputs. Any other is an error.
    """
    if name and not job.fields[name].stored:
        return f"SELECT pos, '' FROM {rows}"
    earlier, mapping = job.earlier, job.mapping
    what = f"the field {name}" if name else "the where"
    rules = job.recipe.behind([name] if name else [*needs.stored, *needs.private])
    if (
        earlier is None
        or needs.related
        or (not name and earlier.mapping.where != mapping.where)
        or any(earlier.mapping.fields.get(it) != job.fields[it] for it in rules)
    ):
        raise lacks(mapping, what, needs)
    changes = [
        "m.id IS NULL",
        *(f"r.{job.columns[it]} IS DISTINCT FROM m.{earlier.rows.column(it)}" for it in needs.stored),
        *(f"r.{given_column(job.columns[it])}" for it in needs.private),
    ]
    good = rows.without(job.faults.relation, "pos")
    joining = f"r LEFT JOIN {earlier.relation} m ON m.id = r.id"
    given = ", ".join(f"r.{given_column(job.columns[it])}" for it in needs.private) or "true"
    for found in job.engine.rows(
        f"SELECT {given} FROM {good} {joining} WHERE {' OR '.join(changes)} LIMIT 1"
    ):
        raise lacks(
            mapping, what, needs, [it for it, has in zip(needs.private, found, strict=False) if not has]
        )
    result = f"coalesce(m.{earlier.rows.column(name)}, '')" if name else "'true'"
    return f"SELECT r.pos, {result} FROM {rows} {joining}"


def expression_results(
    job: Job, rows: Relation, expression: "Expression", name: str | None, subject: str = ""
) -> Relation:
    """Compute a table of each row's `pos` and `result`. A row that fails gets NULL, and a fault.

    `subject` names an expression that is no field's and not the table's `where`. Its rows must lack nothing.
    """
    engine = job.engine
    engine.run("SET TimeZone = 'UTC'")
    results = Relation(engine.table("results", "SELECT 0::BIGINT AS pos, '' AS result LIMIT 0"))

    needs = job.recipe.needs(expression.fields, expression.unset)
    if not subject and needs.may_lack and job.any_row(lacking := rows.where(job.lacks_sql(needs))):
        engine.run(f"INSERT INTO {results} {_kept_results(job, lacking, needs, name)}")
        rows = rows.where(f"NOT ({job.lacks_sql(needs)})")

    mixes = _mixes(job, rows, expression)
    job.joined(sum(count for *_, count in mixes))
    _compute_mixes(job, rows, mixes, expression, results)
    failed = results.where("result IS NULL")
    failures, count = engine.counted_table("failures", f"SELECT pos FROM {failed}")
    if count:
        _explain(job, rows.within(failures, "pos"), expression, name, subject)
    return results


def _mixes(job: Job, rows: Relation, expression: "Expression") -> list[tuple[int, ...]]:
    """Return each mix of the sizes of an expression's numbers, followed by its number of rows."""
    return job.engine.rows(
        f"SELECT {', '.join([*expression.sizes_sql(), 'count(*)'])} FROM {rows} GROUP BY ALL"
    )


def _compute_mixes(
    job: Job, rows: Relation, mixes: list[tuple[int, ...]], expression: "Expression", results: Relation
) -> None:
    """Add rows with these mixes to `results`. A mix costs a query, so many are computed together."""
    engine, sizes = job.engine, expression.sizes_sql()
    if len(mixes) > tuning.EXPRESSION_GROUPS:
        attempts = expression.attempts_for_all(_spreads(job, rows, mixes, expression))
        if attempts.ways:
            _compute(job, rows, attempts.ways, results)
            if attempts.final:
                return
            engine.run(f"DELETE FROM {results} WHERE result IS NULL AND pos IN (SELECT pos FROM {rows})")
        read = ", ".join(["pos", *expression.fields.values()])
        rows = Relation(engine.table("left", f"SELECT {read} FROM {rows.without(results, 'pos')}"))
        mixes = _mixes(job, rows, expression)
    if len(mixes) > tuning.EXPRESSION_GROUPS_UNSPLIT:
        # Each half needs less padding than the whole.
        ranges = [(min(values), max(values)) for values in zip(*mixes, strict=True)]
        at = max(range(len(sizes)), key=lambda at: ranges[at][1] - ranges[at][0])
        middle = sum(ranges[at]) // 2
        for low in (True, False):
            half = rows.where(f"({sizes[at]} <= {middle}) = {low}")
            _compute_mixes(job, half, [it for it in mixes if (it[at] <= middle) == low], expression, results)
        return
    for *parts, _ in mixes:
        same_size = " AND ".join(f"{sql} = {part}" for sql, part in zip(sizes, parts, strict=True))
        _compute(job, rows.where(same_size or "true"), expression.attempts(parts), results)


def _spreads(
    job: Job, rows: Relation, mixes: list[tuple[int, ...]], expression: "Expression"
) -> list[tuple[int, int, int, int]]:
    """Return the parts of the `Spread` of each of an expression's numbers."""
    wholes = job.engine.aggregates(
        [f"max({whole_digits_sql(it)})" for it in expression.number_columns()], rows
    )
    *sizes, _ = map(set, zip(*mixes, strict=True))
    return [
        (whole, min(places), max(places), min(widths) if len(widths) == 1 else 0)
        for whole, widths, places in zip(wholes, sizes[::2], sizes[1::2], strict=True)
    ]


def _compute(job: Job, rows: Relation, attempts: Iterable["Attempt"], results: Relation) -> None:
    """Add these rows to `results`. Each attempt takes the rows that the one before it failed on."""
    failed = results.where("result IS NULL")
    tried = False
    for inputs, result, _ in attempts:
        picked = rows.within(failed, "pos") if tried else rows
        select = f"SELECT pos, TRY({result}) AS result FROM (SELECT {inputs} FROM {picked})"
        if tried:
            job.engine.run(f"UPDATE {results} r SET result = m.result FROM ({select}) m WHERE m.pos = r.pos")
        else:
            job.engine.run(f"INSERT INTO {results} {select}")
        if not job.any_row(failed):
            return
        tried = True
    if not tried:
        job.engine.run(f"INSERT INTO {results} SELECT pos, NULL FROM {rows}")


def _explain(job: Job, rows: Relation, expression: "Expression", name: str | None, subject: str) -> None:
    """Give failed rows their faults. TRY keeps no reasons, so the first rows are computed again."""
    subject = subject or ("its expr" if name else "the mapping's where")
    reasons = ["WHEN false THEN NULL"]
    inputs = ", ".join(["pos", *expression.fields.values()])
    for pos, *values in job.engine.rows(f"SELECT {inputs} FROM {rows} ORDER BY pos LIMIT {PROBLEMS_SHOWN}"):
        try:
            expression.evaluate(values, secret=job.recipe.reads_secrets(expression))
        except ValueError as error:
            reasons.append(f"WHEN pos = {pos} THEN {literal(f'{subject} {error}')}")
    reason = f"CASE {' '.join(reasons)} ELSE {literal(f'{subject} fails on this row')} END"
    job.faults.add(name, f"SELECT pos, {reason} AS reason FROM {rows}")
