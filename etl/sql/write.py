"""Runs an INSERT, UPDATE or DELETE, through the same code that writes single rows.

The statement is rewritten as a SELECT of the values to write. If DuckDB ran it as it is, it would round a
value to fit its column. Selected values get the checks of any other write instead.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlglot import exp

from etl.errors import DataError, GuardError, counted, option, quoted
from etl.mapping.ids import row_id
from etl.mapping.names import field_named
from etl.mapping.settings import deletes_allowed
from etl.rows.arguments import id_of_row, stored_text
from etl.rows.pending import check_size
from etl.rows.transaction import Transaction
from etl.rows.write import Action, Edit, check_writable, count_rows, is_computed, write_rows
from etl.rows.writer import RowWriter
from etl.sql.decimals import padded_like
from etl.sql.results import run_select
from etl.sql.select import SelectRunner
from etl.sql.statement import Statement, has_only, is_plain, parameters_of
from etl.table.catalog import Catalog, Table


def write(
    selects: SelectRunner,
    writer: RowWriter,
    statement: Statement,
    params: Mapping[str, Any],
    *,
    force: bool,
    allow_deletes: bool,
    allow_changes: bool,
    allow_evictions: bool,
) -> int:
    """Run the statement, and return how many rows it applied to.

    A statement that reads tables takes the write lock first, so that no write comes between.
    """

    def work(transaction: Transaction) -> int:
        table = transaction.table
        check_writable(table, force=force)
        change = rewrite(statement, table)
        tree, stored = change.select.tree, 0
        assert tree is not None
        if change.select.tables():
            transaction.require_lock()
            stored = count_rows(transaction)
            selects.fill(session, change.select, params)
        used = {name: params[name] for name in parameters_of(tree)}
        answer = run_select(session, change.select, used, tree.sql("duckdb"))
        rows = statement.rows or (row for chunk in answer.chunks for row in zip(*chunk, strict=True))
        edits = edits_of(change, table, answer.columns, rows)
        deleted = len(edits) if change.action == "delete" else 0
        if deleted and not (allow_deletes or deletes_allowed(table.mapping, deleted, stored)):
            raise GuardError(
                f"this would delete {deleted:,} of the {counted(stored, 'row')} of {table.table}, "
                f"and its max_deletes is {table.mapping.max_deletes}",
                hint="Nothing was written. If you mean it, add " + option("allow_deletes") + ".",
            )
        with selects.progress.stage(f"writing {counted(len(edits), 'row')} of {table.table}"):
            return len(write_rows(transaction, edits, guard_changes=not allow_changes))

    with selects.empty_session(statement, params) as session:
        target = _target(selects, statement)
        # Before the lock, so that a long scan holds up no other writer.
        selects.add_calls(session, params)
        return writer.run(target, work, allow_evictions=allow_evictions)


def explain_write(
    selects: SelectRunner, catalog: Catalog, statement: Statement, params: Mapping[str, Any]
) -> str:
    """Return what the statement would read from Redis."""
    with selects.empty_session(statement, params) as session:
        change = rewrite(statement, catalog.get(_target(selects, statement)))
        calls = selects.add_calls(session, params, read=False)
    plan = selects.explain_reads(change.select, params, calls)
    return f"{plan}\nThis is only the plan, so nothing is written."


def _target(selects: SelectRunner, statement: Statement) -> str:
    """Return the name of the loaded table that the statement writes to."""
    name = target_of(statement).name.lower()
    return next(loaded for loaded in selects.names(statement) if loaded.lower() == name)


class Rewrite(NamedTuple):
    """A write as a SELECT of the values to write."""

    action: Action
    select: Statement
    """Its text is still what the user wrote, and its tree is the SELECT."""
    fields: list[str] | None
    """The field of each column, after the id columns of an update. None if an INSERT names no columns."""
    by_name: bool = False
    computed: tuple[str, ...] = ()
    """The decimal fields that an update computes. Their old values are its last columns."""


def target_of(statement: Statement) -> exp.Table:
    """Return the node of the table that the statement writes to."""
    assert statement.tree is not None
    target = statement.tree.this
    table = target.this if isinstance(target, exp.Schema) else target
    if not isinstance(table, exp.Table) or not is_plain(table) or table.name.lower() in statement.ctes():
        raise statement.error("name the table to write plainly, as in UPDATE products SET …")
    return table


def rewrite(statement: Statement, table: Table) -> Rewrite:
    """Rewrite a write to this table as a SELECT."""
    assert statement.tree is not None
    tree = statement.tree.copy()
    if tree.args.get("returning"):
        raise statement.error("RETURNING isn't supported", hint="Select the rows afterwards.")
    change = (
        _rewrite_insert(statement, tree, table)
        if isinstance(tree, exp.Insert)
        else _rewrite_update_or_delete(statement, tree, table)
    )
    assert change.select.tree is not None
    change.select.tree.set("with_", tree.args.get("with_"))
    return change


def edits_of(
    change: Rewrite, table: Table, columns: Sequence[str], rows: Iterable[Sequence[Any]]
) -> list[Edit]:
    """Turn the answer to the SELECT into the edits to make."""
    mapping, edits = table.mapping, []
    if change.action not in ("update", "delete"):
        fields = _inserted_fields(change, table, columns)
        for row in rows:
            values = _stored_texts(table, fields, row)
            edits.append(Edit(id_of_row(mapping, values), change.action, values))
            check_size(len(edits))
        return edits
    by_id: dict[str, Edit] = {}
    for row in rows:
        id = row_id(mapping, _stored_texts(table, mapping.id, row[: len(mapping.id)]))
        fields, cells = change.fields or [], [*row[len(mapping.id) :]]
        for name, old in zip(change.computed, cells[len(fields) :], strict=True):
            at = fields.index(name)
            cells[at] = padded_like(cells[at], old)
        edit = Edit(id, change.action, _stored_texts(table, fields, cells[: len(fields)]))
        if by_id.setdefault(id, edit) != edit:
            raise DataError(
                f"the FROM clause gives row {quoted(id)} several different values",
                hint="Nothing was written. Make the join match each row once.",
            )
        check_size(len(by_id))
    return list(by_id.values())


def _stored_texts(table: Table, fields: Sequence[str], row: Sequence[Any]) -> dict[str, str | None]:
    return {name: stored_text(table, name, value, utc=True) for name, value in zip(fields, row, strict=True)}


def _rewrite_update_or_delete(statement: Statement, tree: exp.Expr, table: Table) -> Rewrite:
    if not has_only(tree, "this", "expressions", "from_", "using", "where", "with_"):
        raise statement.error(
            "this form of the statement isn't supported", hint="Write it in a simpler form."
        )
    values: dict[str, exp.Expr] = {}
    for assignment in tree.expressions:
        if not isinstance(assignment, exp.EQ) or not isinstance(assignment.this, exp.Column):
            raise statement.error("SET takes one column at a time", hint="Write SET a = 1, b = 2.")
        name = field_named(table.mapping, assignment.this.name)
        if name in table.mapping.id:
            raise statement.error(f"{name} is the id, which can't change", hint="Insert and delete instead.")
        if name in values:
            raise statement.error(f"the field {name} is set twice")
        values[name] = _or_null(assignment.expression)
    decimals = [name for name in values if table.mapping.fields[name].type == "decimal"]
    computed = tuple(name for name in decimals if values[name].find(exp.Column, exp.Dot))
    ids, olds = (
        [exp.column(name, tree.this.alias_or_name, quoted=True) for name in names]
        for names in (table.mapping.id, computed)
    )
    select = exp.Select(expressions=[*ids, *values.values(), *olds], where=tree.args.get("where"))
    select.set("from_", exp.From(this=tree.this))
    others = [tree.args["from_"].this] if tree.args.get("from_") else tree.args.get("using") or []
    for other in others:
        joins = other.args.pop("joins", None) or []
        for join in (exp.Join(this=other), *joins):
            select.append("joins", join)
    action: Action = "update" if isinstance(tree, exp.Update) else "delete"
    return Rewrite(action, statement._replace(tree=select), list(values), computed=computed)


def _rewrite_insert(statement: Statement, tree: exp.Insert, table: Table) -> Rewrite:
    conflict, alternative = tree.args.get("conflict"), (tree.args.get("alternative") or "").upper()
    keys = (conflict and conflict.args.get("conflict_keys")) or []
    on_id = all(field_named(table.mapping, key.name) in table.mapping.id for key in keys)
    if (
        not has_only(tree, "this", "expression", "with_", "alternative", "conflict", "by_name")
        or tree.expression is None
        or (conflict and (conflict.args["action"].name != "DO NOTHING" or not on_id))
    ):
        raise statement.error(
            "this form of INSERT isn't supported",
            hint="For rows that may exist, use INSERT OR REPLACE, or INSERT OR IGNORE.",
        )
    source = tree.expression
    if isinstance(source, exp.Values):
        # As text, each value stays as it was written, whatever the rows around it hold.
        for row in source.expressions:
            text = exp.DataType.build("text")
            row.set(
                "expressions", [exp.Cast(this=_or_null(cell), to=text.copy()) for cell in row.expressions]
            )
    inner = source if isinstance(source, exp.Values) else exp.Subquery(this=source)
    select = exp.Select(expressions=[exp.Star()], from_=exp.From(this=inner))
    fields = None
    if isinstance(tree.this, exp.Schema):
        fields = [field_named(table.mapping, name.name) for name in tree.this.expressions]
    action: Action = "put" if alternative == "REPLACE" else "offer" if conflict or alternative else "insert"
    return Rewrite(action, statement._replace(tree=select), fields, bool(tree.args.get("by_name")))


def _inserted_fields(change: Rewrite, table: Table, columns: Sequence[str]) -> list[str]:
    """Return the field of each column of an INSERT.

    With no list of columns, the values are for every stored field, for every field, or for all but the
    computed ones.
    """
    fields = [field_named(table.mapping, name) for name in columns] if change.by_name else change.fields
    if fields is None:
        choices = [list(table.mapping.stored_fields), list(table.mapping.fields)]
        given = _given_fields(table)
        if len(given) == len(columns) and any(len(it) == len(given) and it != given for it in choices):
            raise change.select.error("the values could be for two lists of fields", hint="Name the columns.")
        fields = next((it for it in choices if len(it) == len(columns)), given)
    if len(set(fields)) < len(fields):
        raise change.select.error("a field is given twice")
    if len(fields) != len(columns):
        raise change.select.error(
            f"a row has {len(columns)} values for {len(fields)} columns",
            hint=f"The columns are: {', '.join(fields)}.",
        )
    return fields


def _given_fields(table: Table) -> list[str]:
    return [name for name in table.mapping.fields if not is_computed(table, name)]


def _or_null(value: exp.Expr) -> exp.Expr:
    """Replace DEFAULT with a null, which the mapping's `default` then fills."""
    return (
        exp.Null() if isinstance(value, exp.Var | exp.Column) and value.sql().upper() == "DEFAULT" else value
    )
