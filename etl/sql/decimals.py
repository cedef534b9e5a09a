"""Keeps an answer from depending on a decimal column's scale, which is that of the rows fetched.

Arithmetic and comparisons give one value at any scale, and the answer's decimals are then spelled by rules
that ignore it. A statement that does anything else with a decimal gets every row.
"""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from sqlglot import exp

from etl.mapping.stored import identity_text
from etl.sql.sources import field_called, is_plain
from etl.sql.statement import Statement, has_only
from etl.store.catalog import Table

Speller = Callable[[Decimal], Decimal]

_FRACTION = r"\s*[-+]?([0-9_]*\.[0-9_]+|[0-9_.]+[eE][-+]?[0-9]+)\s*"
_ANY_SCALE = (
    *(exp.Select, exp.Subquery, exp.With, exp.CTE, exp.From, exp.Join, exp.Where, exp.Group, exp.Having),
    *(exp.Qualify, exp.Order, exp.Ordered, exp.Distinct, exp.Window, exp.Filter, exp.Alias, exp.Paren),
    *(exp.Column, exp.And, exp.Or, exp.Not, exp.Exists, exp.Is, exp.In, exp.Between, exp.Case, exp.If),
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Coalesce, exp.Nullif, exp.Greatest, exp.Least),
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Neg, exp.Abs, exp.Round, exp.Floor, exp.Ceil),
    *(exp.Count, exp.Sum, exp.Avg, exp.Min, exp.Max),
)


def sees_scale(statement: Statement, tables: Mapping[str, Table], params: Mapping[str, Any]) -> bool:
    """Whether the scale could show, as in `price::text` or `price = '1.005'`. It errs towards yes."""
    if (tree := statement.tree) is None:
        return True
    values = [*(node.this for node in tree.find_all(exp.Literal) if node.is_string), *params.values()]
    if any(isinstance(value, str) and re.fullmatch(_FRACTION, value) for value in values):
        return True
    fields = [(name.lower(), f.type) for t in tables.values() for name, f in t.mapping.fields.items()]
    others = {name for name, _ in fields} - {name for name, type in fields if type == "decimal"}
    others -= {node.alias.lower() for node in tree.find_all(exp.Alias)}
    if any(alias.columns for alias in tree.find_all(exp.TableAlias)) or tree.find(exp.Columns):
        return True
    for node in tree.find_all(exp.Column, exp.Star, exp.PositionalColumn):
        if isinstance(node.parent, exp.Count) or (type(node) is exp.Column and node.name.lower() in others):
            continue
        user = node.parent
        while user is not None:
            if type(user) not in _ANY_SCALE and not _casts_to_number(user):
                return True
            user = user.parent
    return False


def spellers(
    statement: Statement, tables: Mapping[str, Table], stored: Callable[[Table, str], Speller | None]
) -> list[Speller | None] | None:
    """How to spell each column of the answer, where its place shows what it is. A None leaves it alone."""
    select = _innermost(statement.tree)
    if type(select) is not exp.Select:
        return None
    joins, first, ctes = select.args.get("joins") or [], select.args.get("from_"), statement.ctes()
    nodes = [first.this, *(join.this for join in joins)] if first else []
    sources = {
        node.alias_or_name.lower(): tables[node.name.lower()]
        for node in nodes
        if is_plain(node) and node.name.lower() in tables.keys() - ctes
    }
    merged = any(join.args.get("using") or join.method or join.kind in ("SEMI", "ANTI") for join in joins)
    found: list[Speller | None] = []
    for item in select.expressions:
        node = item.unalias().unnest()
        if type(node) in (exp.Min, exp.Max) and type(node.this) is exp.Column:
            node = node.this
        alias = node.table.lower() if isinstance(node, exp.Column) else ""
        owners = [table for name, table in sources.items() if alias in ("", name)]
        if isinstance(star := node.this if type(node) is exp.Column else node, exp.Star):
            if not (owners and has_only(star)) or (not alias and (merged or len(sources) < len(nodes))):
                return None
            found += [stored(table, field) for table in owners for field in table.mapping.fields]
        elif type(node) is exp.Column:
            fields = [(table, field) for table in owners if (field := field_called(table, node.name))]
            found.append(stored(*fields[0]) if len(fields) == 1 else shortest)
        elif _casts_to_number(node) or not node.find(exp.Column, exp.Star, exp.Columns, exp.PositionalColumn):
            found.append(None)
        elif type(node) is exp.Round and (places := node.args.get("decimals")) and places.is_int:
            found.append(_with_places(min(max(places.to_py(), 0), 38)))
        else:
            found.append(shortest)
    return found


def shortest(value: Decimal) -> Decimal:
    return Decimal(identity_text(f"{value:f}", "decimal"))


def padded_like(value: Any, old: Decimal | None) -> Any:
    """A decimal with at least the places of the one that it replaces."""
    if not isinstance(value, Decimal) or old is None:
        return value
    return _with_places(max(-int(number.as_tuple().exponent) for number in (value, old)))(value)


def _innermost(tree: exp.Expr | None) -> exp.Expr | None:
    """`SELECT * FROM (…)`, which an INSERT becomes, has the columns of what is inside."""
    if type(tree) is exp.Select and has_only(tree, "expressions", "from_", "with_") and "from_" in tree.args:
        source = tree.args["from_"] and tree.args["from_"].this
        if (
            isinstance(source, exp.Subquery)
            and tree.expressions == [exp.Star()]
            and has_only(source, "this", "alias")
        ):
            return _innermost(source.this)
    return tree


def _with_places(places: int) -> Speller:
    return lambda value: Decimal(f"{value:.{places}f}")


def _casts_to_number(node: exp.Expr) -> bool:
    return isinstance(node, exp.Cast) and node.to.this in exp.DataType.NUMERIC_TYPES
