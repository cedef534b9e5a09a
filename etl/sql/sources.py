"""Each place where a statement reads a table: which of its rows can matter there, and which columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlglot import exp

from etl.errors import quoted, suggestion
from etl.sql.conditions import Filter, filter_of
from etl.sql.statement import Statement, has_only, no_outside
from etl.store.catalog import Table


class Link(NamedTuple):
    """A row matters only if its `field` equals `other_field` in some row of the other source."""

    field: str
    other: "Source"
    other_field: str


@dataclass(eq=False)
class Source:
    table: Table
    alias: str
    filter: Filter = field(default_factory=Filter)
    links: list[Link] = field(default_factory=list)


def table_names(statement: Statement, loaded: Sequence[str]) -> dict[str, str]:
    """The loaded tables that the statement reads, by their names in lower case, as DuckDB matches them."""
    if not isinstance(statement.tree, exp.Query | exp.DML):
        return {name.lower(): name for name in loaded if statement.mentions(name)}
    names: dict[str, str] = {}
    ctes = statement.ctes()
    for node in statement.tables():
        alike = [name for name in loaded if name.lower() == node.name.lower()]
        if alike:
            name = node.name if node.name in alike else alike[0]
            if names.setdefault(name.lower(), name) != name:
                raise statement.mistake(f"SQL can't tell the tables {' and '.join(alike)} apart")
        elif "." in node.name:
            raise no_outside(quoted(node.name))
        elif node.name.lower() not in ctes:
            close, found = suggestion(node.name, loaded), statement.mentions(node.name)
            hint = f"The tables are: {', '.join(loaded)}." if loaded else "Load one first: etl load FILE."
            raise statement.mistake(
                f"there is no table {quoted(node.name)}",
                found and found.start(),
                f"Did you mean {close}? {hint}" if close else hint,
            )
    return names


def sources_of(statement: Statement, tables: Mapping[str, Table]) -> list[Source]:
    """`tables` goes by lower-case name. A source that nothing narrows stands for all of its rows."""
    if not isinstance(statement.tree, exp.Query):
        return [Source(table, name) for name, table in tables.items()]
    ctes = statement.ctes()
    sources: list[Source] = []
    plain: dict[int, Source] = {}
    for node in statement.tables():
        if table := tables.get(node.name.lower()):
            sources.append(Source(table, node.alias_or_name.lower()))
            if is_plain(node) and node.name.lower() not in ctes:
                plain[id(node)] = sources[-1]
    for select in statement.tree.find_all(exp.Select):
        _Select(select, plain).narrow()
    return sources


def is_plain(node: exp.Expr) -> bool:
    """A table with no sample, pivot or renamed columns."""
    return isinstance(node, exp.Table) and has_only(node, "this", "alias") and not node.alias_column_names


def fields_needed(statement: Statement, table: Table) -> list[str]:
    """The id's and those that the text mentions, unless the statement reaches columns without naming them."""
    names, tree = list(table.mapping.fields), statement.tree
    if not isinstance(tree, exp.Query) or any(_takes_all(node, statement) for node in tree.walk()):
        return names
    return [name for name in names if name in table.mapping.id or statement.mentions(name)]


def field_called(table: Table, name: str) -> str | None:
    # DuckDB folds ASCII letters only.
    folded = name.encode().lower()
    return next((field for field in table.mapping.fields if field.encode().lower() == folded), None)


def _takes_all(node: exp.Expr, statement: Statement) -> bool:
    if isinstance(node, exp.Star):
        return not isinstance(node.parent, exp.Count)
    if isinstance(node, exp.Table):
        row = node.alias_or_name.lower()
        columns = statement.tree.find_all(exp.Column) if statement.tree else ()
        return bool(node.alias_column_names) or any(column.name.lower() == row for column in columns)
    if isinstance(node, exp.Join):
        return node.method == "NATURAL"
    if isinstance(node, exp.Subquery):
        return not isinstance(node.this, exp.Query)
    return isinstance(node, exp.Columns | exp.PositionalColumn | exp.Pivot | exp.Summarize | exp.Dot)


class _Select:
    """Hands one SELECT's conditions to the tables in its FROM clause."""

    def __init__(self, select: exp.Select, plain: Mapping[int, Source]) -> None:
        self._select = select
        self._joins: list[exp.Join] = select.args.get("joins") or []
        first = select.args.get("from_")
        self._nodes = [first.this, *(join.this for join in self._joins)] if first else []
        self._sources = [plain.get(id(node)) for node in self._nodes]

    def narrow(self) -> None:
        if not any(self._sources) or not self._is_understood():
            return
        for number, join in enumerate(self._joins, 1):
            before, joined = self._sources[:number], self._sources[number]
            # An ON condition drops no row of a side that the join keeps.
            narrowed = [] if join.side in ("RIGHT", "FULL") else [joined]
            if join.side in ("", "RIGHT") and join.kind != "ANTI":
                narrowed += before
            if on := join.args.get("on"):
                self._apply(on, [*self._visible(number), joined], narrowed)
            for name in (join.args.get("using") or ()) if number == 1 else ():
                left, right = (
                    (s, field_called(s.table, name.name) if s else None) for s in self._sources[:2]
                )
                _link(left, right, narrowed)
        if where := self._select.args.get("where"):
            self._apply(where.this, self._visible(len(self._sources)), self._sources)

    def _is_understood(self) -> bool:
        """ASOF and POSITIONAL joins and samples depend on rows that no condition keeps."""
        aliases = [node.alias_or_name.lower() for node in self._nodes]
        commas = any(has_only(join, "this") for join in self._joins)
        return not (
            self._select.args.get("sample")
            or len(set(aliases)) < len(aliases)
            or any(node.args.get("pivots") for node in self._nodes)
            or not all(has_only(join, "this", "on", "using", "side", "kind") for join in self._joins)
            or any(join.side and join.kind in ("SEMI", "ANTI") for join in self._joins)
            # DuckDB binds a comma more loosely than a JOIN, and sqlglot doesn't.
            or (commas and any(join.side in ("RIGHT", "FULL") for join in self._joins))
        )

    def _visible(self, count: int) -> list[Source | None]:
        kinds = ["", *(join.kind for join in self._joins)]
        return [
            s for s, kind in zip(self._sources[:count], kinds, strict=False) if kind not in ("SEMI", "ANTI")
        ]

    def _apply(
        self, condition: exp.Expr, visible: list[Source | None], narrowed: list[Source | None]
    ) -> None:
        merges_columns = any(join.args.get("using") for join in self._joins)

        def resolve(node: exp.Expr) -> "_Column":
            if type(node) is not exp.Column or not has_only(node, "this", "table"):
                return None, None
            if not node.table and merges_columns and None in visible:
                return None, None
            owners = [s for s in visible if s and node.table.lower() in ("", s.alias)]
            found = [(s, field) for s in owners if (field := field_called(s.table, node.name))]
            return found[0] if len(found) == 1 else (None, None)

        for source in filter(None, narrowed):

            def field_of(node: exp.Expr, source: Source = source) -> str | None:
                owner, field = resolve(node)
                return field if owner is source else None

            source.filter = source.filter.both(filter_of(condition, field_of))
        for equal in _equalities(condition):
            _link(resolve(equal.this), resolve(equal.expression), narrowed)


_Column = tuple[Source | None, str | None]


def _link(left: _Column, right: _Column, narrowed: list[Source | None]) -> None:
    for (source, name), (other, other_name) in ((left, right), (right, left)):
        if source and name and other and other_name and source is not other and source in narrowed:
            types = source.table.mapping.fields[name].type, other.table.mapping.fields[other_name].type
            if types[0] == types[1]:
                source.links.append(Link(name, other, other_name))


def _equalities(condition: exp.Expr) -> Iterator[exp.EQ]:
    condition = condition.unnest()
    for part in condition.flatten() if isinstance(condition, exp.And) else [condition]:
        if type(part) is exp.EQ:
            yield part
