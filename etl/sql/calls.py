"""Finds a statement's calls of `hashes()`, `keys()` and `stream()`, and the columns that it needs of each."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from sqlglot import exp

from etl.errors import UsageError, option
from etl.sql.statement import KEY_FUNCTIONS, Statement, calls_in, takes_all

_EXAMPLES = {"hashes": "hashes('student*')", "keys": "keys('cart:*')", "stream": "stream('search_log')"}
# Where there is no such column, DuckDB takes this name for its own user's.
_USER = "user"


@dataclasses.dataclass
class Call:
    """One function with one argument. It is read once, however often the statement has it."""

    function: str
    argument: str
    nodes: list[exp.Expr] = dataclasses.field(default_factory=list)
    """Each place in a FROM clause where it stands."""
    names: dict[str, None] = dataclasses.field(default_factory=dict)
    """The names that may be its columns, as the statement spells them."""
    takes_all: bool = False
    """The statement may use columns that it doesn't name."""

    def __str__(self) -> str:
        return f"{self.function}({exp.Literal.string(self.argument).sql('duckdb')})"


def find_calls(statement: Statement, params: Mapping[str, Any]) -> list[Call]:
    """Return the statement's calls. Raise UsageError if one is malformed or isn't allowed."""
    calls: dict[tuple[str, str], Call] = {}
    for node in calls_in(statement.tree):
        function = node.this.name.lower()
        if function != "stream" and not statement.any_keys:
            raise UsageError(
                f"{function}() reads keys outside the loaded tables",
                hint="To allow that, add " + option("any_keys") + ".",
            )
        key = function, _argument(statement, node.this, params)
        call = calls.setdefault(key, Call(*key))
        scope, alias = node.parent_select or node.root(), node.alias.lower()
        call.nodes.append(node)
        call.names |= dict.fromkeys(_names_in(scope, alias or function))
        call.takes_all |= any(_takes_all_of(part, node, scope, statement) for part in scope.walk())
    for call in calls.values():
        # Outside its own SELECT, a column is known by the spelling that it had there, or by any other.
        assert statement.tree is not None
        wanted = {name.lower() for name in call.names}
        spelled = (column.name for column in statement.tree.find_all(exp.Column))
        call.names |= {name: None for name in spelled if call.takes_all or name.lower() in wanted}
    return [*calls.values()]


def stray_columns(
    tree: exp.Expr, calls: Sequence[tuple[Call, Collection[str]]], tables: Mapping[str, Collection[str]]
) -> Iterator[tuple[str, list[Call], bool]]:
    """Yield each bare name that its own FROM clause lacks, and that SQL would quietly find somewhere else.

    With it come the calls in that clause, and whether the clause has nothing but one call. `calls` and
    `tables` give the columns that there are, in lower case.
    """
    of_nodes = {id(node): it for it in calls for node in it[0].nodes}
    named = {cte.alias.lower(): cte for cte in tree.find_all(exp.CTE)}
    elsewhere = {alias.alias.lower() for alias in tree.find_all(exp.Alias)}.union(
        *tables.values(),
        *(columns for _, columns in calls),
        (name.name.lower() for alias in tree.find_all(exp.TableAlias) for name in alias.columns),
    )

    def sources(select: exp.Select, within: Collection[int]) -> Iterator[tuple[Call | None, Collection[str]]]:
        """Yield each source with its columns. One whose columns aren't known is taken to have them all."""
        for part in select.iter_expressions():
            if not isinstance(part, exp.From | exp.Join):
                continue
            source = part.this
            name = source.name.lower() if isinstance(source, exp.Table) else ""
            holder = named.get(name, source)
            inner = holder.this
            if isinstance(source, exp.Values):
                yield None, {name.lower() for name in source.alias_column_names}
            elif source.alias_column_names or holder.alias_column_names or source.args.get("pivots"):
                yield None, elsewhere | {_USER}
            elif id(source) in of_nodes:
                yield of_nodes[id(source)]
            elif isinstance(inner, exp.Select) and id(inner) not in within and not inner.find(exp.Columns):
                yield None, {name.lower() for name in inner.named_selects}
                yield from sources(inner, {*within, id(inner)}) if inner.is_star else ()
            else:
                yield None, tables.get(name, elsewhere | {_USER})

    for column in tree.find_all(exp.Column):
        name = column.name.lower()
        select = column.find_ancestor(exp.Select, exp.SetOperation, exp.Comprehension)
        if type(column) is not exp.Column or column.table or not isinstance(select, exp.Select):
            continue
        is_inner = select.find_ancestor(exp.Select, exp.Update, exp.Delete) is not None
        if name != _USER and not (is_inner and name in elsewhere):
            continue
        own = column.find_ancestor(exp.Alias, exp.Select)
        if any(item.alias.lower() == name and item is not own for item in select.expressions):
            continue
        found = [*sources(select, ())]
        if not any(name in columns for _, columns in found) and any(call for call, _ in found):
            alone = not select.args.get("joins")
            yield column.name, [call for call, _ in found if call], alone


def names_of_aliases(tree: exp.Expr) -> set[str]:
    """Return, in lower case, the bare names that mean an alias only as long as no column has that name."""
    found = set()
    for select in tree.find_all(exp.Select):
        items = {item.alias.lower(): item for item in select.expressions if isinstance(item, exp.Alias)}
        tables = {node.alias.lower() for node in select.find_all(exp.Table, exp.Subquery)}
        for column in select.find_all(exp.Column):
            item = items.get(name := column.name.lower())
            if column.table or not (item or name in tables):
                continue
            is_own = item and any(it is column for it in item.find_all(exp.Column))
            if not (is_own or (item and _means_alias(column, item, select))):
                found.add(name)
    return found


def _means_alias(column: exp.Column, item: exp.Alias, select: exp.Select) -> bool:
    """Return whether a column of nulls, named like the alias, couldn't give this place another answer."""
    clause = column.find_ancestor(exp.Group, exp.Having, exp.Order, exp.Select, exp.AggFunc)
    if clause is None or clause.parent is not select:
        return False
    if isinstance(clause, exp.Group):
        return column.parent is clause
    is_aggregate = bool(item.find(exp.AggFunc) and not item.find(exp.Window, exp.Select))
    is_sort_key = isinstance(column.parent, exp.Ordered) and column.parent.parent is clause
    return isinstance(clause, exp.Having | exp.Order) and (is_aggregate or is_sort_key)


def _argument(statement: Statement, call: exp.Expr, params: Mapping[str, Any]) -> str:
    function, value = call.name.lower(), None
    assert function in KEY_FUNCTIONS
    if len(call.expressions) == 1:
        (given,) = call.expressions
        if isinstance(given, exp.Placeholder):
            value = params.get(given.name)
        elif isinstance(given, exp.Literal) and given.is_string:
            value = given.this
    if not isinstance(value, str) or "\0" in value:
        found = statement.mentions(function)
        raise statement.error(
            f"{function}() takes one {'name' if function == 'stream' else 'pattern'}, "
            "as text in single quotes or as a parameter",
            found and found.start(),
            f"For example: {_EXAMPLES[function]}",
        )
    return value


def _names_in(scope: exp.Expr, alias: str) -> Iterator[str]:
    """Yield the names in a SELECT that can be columns of the source with this alias."""
    sources = {node.alias_or_name.lower() for node in scope.find_all(exp.Table, exp.Subquery)} | {alias}
    results = {item.alias.lower() for item in scope.expressions if isinstance(item, exp.Alias)}
    for node in scope.walk():
        if isinstance(node, exp.Join):
            yield from (name.name for name in node.args.get("using") or ())
        elif isinstance(node, exp.Lambda):
            # Among a function's arguments, `value -> 'city'` parses as a lambda.
            yield from (part.name for part in node.expressions)
        elif isinstance(node, exp.Dot):
            # In `name.upper()`, the column is a bare identifier.
            yield from (part.name for part in node.args.values() if isinstance(part, exp.Identifier))
        elif type(node) is exp.Column and not node.is_star:
            table = node.table.lower()
            orders = isinstance(node.parent, exp.Ordered) and node.parent.parent is scope.args.get("order")
            if table == alias or not (table or (orders and node.name.lower() in results)):
                yield node.name
            elif table and (node.db or table not in sources):
                yield from (part.name for part in node.parts)


def _takes_all_of(node: exp.Expr, source: exp.Expr, scope: exp.Expr, statement: Statement) -> bool:
    """Return whether this node can use columns of `source` that the statement doesn't name."""
    alias = source.alias.lower() or source.this.name.lower()
    if isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count):
        if isinstance(node.parent, exp.Column):
            return node.parent.table.lower() == alias
        return node.parent_select in (scope, None)
    if node is source:
        whole_row = any(column.name.lower() == alias for column in scope.find_all(exp.Column))
        return whole_row or bool(source.alias_column_names)
    return not isinstance(node, exp.Table | exp.Dot) and takes_all(node, statement)
