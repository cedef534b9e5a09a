"""Decides which rows of each table a statement needs, and fetches them.

Conditions on ids and indexed fields become queries. The rows that one side of a join finds then narrow the
other side. It may fetch too many rows, never too few, since DuckDB applies every condition again.
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Protocol

from sqlglot import exp

from etl.errors import counted
from etl.progress import Progress
from etl.query.catch_up import catch_up, is_held_up
from etl.query.fetch import Column, fetch
from etl.query.model import Query
from etl.query.search import Search
from etl.query.snapshot import Snapshot
from etl.sql.conditions import FieldOf, Filter, filter_of
from etl.sql.constants import Constant, constant
from etl.sql.narrow import MOST_IDS, narrow
from etl.sql.statement import Statement, field_called, has_only, is_plain, sources_in
from etl.table.catalog import Table


class Use(Protocol):
    """A table or a stream in a FROM clause, which the statement's conditions can narrow."""

    alias: str
    filter: Filter

    def field_called(self, name: str) -> str | None:
        """Return the field that this column name stands for, if a test of it is of use."""

    def tested(self, node: exp.Expr, field_of: FieldOf) -> str | None:
        """Return what one side of a comparison tests. `field_of` gives the field that a column is."""

    def constant(self, node: exp.Expr) -> Constant:
        """Return the other side of a comparison, in the form that its tests keep."""


class JoinKey(NamedTuple):
    """An equality in a join: a row matters only if its `field` equals `other_field` in a row of `other`."""

    field: str
    other: "TableUse"
    other_field: str


@dataclasses.dataclass(eq=False)
class TableUse:
    """One place where a statement reads a table, with what is known of the rows that matter there."""

    table: Table
    alias: str
    filter: Filter = dataclasses.field(default_factory=Filter)
    join_keys: list[JoinKey] = dataclasses.field(default_factory=list)

    def field_called(self, name: str) -> str | None:
        return field_called(self.table, name)

    def tested(self, node: exp.Expr, field_of: FieldOf) -> str | None:
        return field_of(node)

    def constant(self, node: exp.Expr) -> Constant:
        return constant(node)


def table_uses(statement: Statement, tables: Mapping[str, Table]) -> list[TableUse]:
    """Return every use of a table. `tables` is keyed by lower-case name.

    A use with no filter and no join keys needs all the rows.
    """
    if not isinstance(statement.tree, exp.Query):
        return [TableUse(table, name) for name, table in tables.items()]
    ctes = statement.ctes()
    uses: list[TableUse] = []
    plain: dict[int, TableUse] = {}
    for node in statement.tables():
        if table := tables.get(node.name.lower()):
            uses.append(TableUse(table, node.alias_or_name.lower()))
            if is_plain(node) and node.name.lower() not in ctes:
                plain[id(node)] = uses[-1]
    narrow_uses(statement.tree, plain)
    return uses


def narrow_uses(tree: exp.Expr, uses: Mapping[int, Use]) -> None:
    """Give each use the conditions that its rows must meet. `uses` is keyed by the `id` of their nodes."""
    for select in tree.find_all(exp.Select):
        _SelectScope(select, uses).narrow()


class _SelectScope:
    """Gives one SELECT's conditions to the tables in its FROM clause."""

    def __init__(self, select: exp.Select, plain: Mapping[int, Use]) -> None:
        self._select = select
        self._joins: list[exp.Join] = select.args.get("joins") or []
        self._nodes = sources_in(select)
        self._uses = [plain.get(id(node)) for node in self._nodes]

    def narrow(self) -> None:
        if not any(self._uses) or not self._is_understood():
            return
        for number, join in enumerate(self._joins, 1):
            before, joined = self._uses[:number], self._uses[number]
            # An ON condition drops no row of a side that the join keeps.
            narrowed = [] if join.side in ("RIGHT", "FULL") else [joined]
            if join.side in ("", "RIGHT") and join.kind != "ANTI":
                narrowed += before
            if on := join.args.get("on"):
                self._apply(on, [*self._visible(number), joined], narrowed)
            for name in (join.args.get("using") or ()) if number == 1 else ():
                left, right = ((s, s.field_called(name.name) if s else None) for s in self._uses[:2])
                _add_join_key(left, right, narrowed)
        if where := self._select.args.get("where"):
            self._apply(where.this, self._visible(len(self._uses)), self._uses)

    def _is_understood(self) -> bool:
        """Return whether it is safe to narrow this SELECT's tables.

        ASOF joins, POSITIONAL joins and samples depend even on rows that a condition leaves out.
        """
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

    def _visible(self, count: int) -> list[Use | None]:
        """Return those of the first `count` tables whose columns a condition can use."""
        kinds = ["", *(join.kind for join in self._joins)]
        return [s for s, kind in zip(self._uses[:count], kinds, strict=False) if kind not in ("SEMI", "ANTI")]

    def _apply(self, condition: exp.Expr, visible: list[Use | None], narrowed: list[Use | None]) -> None:
        """Narrow the tables in `narrowed` by a condition on the columns of those in `visible`."""
        merges_columns = any(join.args.get("using") for join in self._joins)

        def resolve(node: exp.Expr) -> "_Column":
            if type(node) is not exp.Column or not has_only(node, "this", "table"):
                return None, None
            if not node.table and merges_columns and None in visible:
                return None, None
            owners = [s for s in visible if s and node.table.lower() in ("", s.alias)]
            found = [(s, field) for s in owners if (field := s.field_called(node.name))]
            return found[0] if len(found) == 1 else (None, None)

        for use in filter(None, narrowed):

            def field_of(node: exp.Expr, use: Use = use) -> str | None:
                owner, field = resolve(node)
                return field if owner is use else None

            tested = functools.partial(use.tested, field_of=field_of)
            use.filter = use.filter.both(filter_of(condition, tested, use.constant))
        for equal in _equalities(condition):
            _add_join_key(resolve(equal.this), resolve(equal.expression), narrowed)


_Column = tuple[Use | None, str | None]


def _add_join_key(left: _Column, right: _Column, narrowed: list[Use | None]) -> None:
    for (use, name), (other, other_name) in ((left, right), (right, left)):
        if not (isinstance(use, TableUse) and isinstance(other, TableUse)):
            return
        if name and other_name and use is not other and use in narrowed:
            types = use.table.mapping.fields[name].type, other.table.mapping.fields[other_name].type
            if types[0] == types[1]:
                use.join_keys.append(JoinKey(name, other, other_name))


def _equalities(condition: exp.Expr) -> Iterator[exp.EQ]:
    condition = condition.unnest()
    for part in condition.flatten() if isinstance(condition, exp.And) else [condition]:
        if type(part) is exp.EQ:
            yield part


class FoundRows(NamedTuple):
    """The rows that can matter for one use of a table."""

    queries: list[Query]
    ids: list[str]
    joined: list[str]
    """The columns of other tables whose values narrowed it."""


class RowsToFetch:
    """Finds the ids that each use of a table needs, as soon as it is made."""

    def __init__(
        self,
        snapshot: Snapshot,
        uses: list[TableUse],
        params: Mapping[str, Any],
        *,
        ordered: bool,
        needed: Sequence[tuple[Table, list[str]]] = (),
    ) -> None:
        """`needed` has the fields that `chunks` will be asked for, in case the rows must be copied first."""
        self._snapshot = snapshot
        self._uses = uses
        self._params = params
        self._ordered = ordered
        self._found: dict[TableUse, FoundRows] = {}
        self._estimates: dict[TableUse, int] = {}
        """How many rows each use's own conditions find."""
        self._copied: dict[Table, Search] = {}
        if needed and is_held_up(snapshot):
            searches = {table: self._lone_search(table, fields) for table, fields in needed}
            if catch_up(snapshot, [*searches.values()]):
                self._copied = searches
                return
        waiting = list(uses)
        while ready := [(size, s) for s in waiting if (size := self._estimate(s)) is not None]:
            # The smallest goes first, since its keys may narrow the others.
            use = min(ready, key=lambda pair: pair[0])[1]
            waiting.remove(use)
            self._find(use)

    def chunks(self, table: Table, fields: list[str], progress: Progress) -> Iterator[list[Column]]:
        """Yield columns of stored text, for every row that any use of the table needs."""
        if self._copied:
            yield from self._copied[table].texts()
            return
        found = self._narrowed(table)
        if found is None:
            query = Query(fields=tuple(fields), ordered=self._ordered)
            yield from Search(self._snapshot, table, query, progress).texts()
            return
        ids = [*dict.fromkeys(chain.from_iterable(part.ids for part in found))]
        with progress.stage(f"reading {table.table}", len(ids)) as advance:
            for columns in fetch(self._snapshot, table, ids, fields):
                advance(len(columns[0]))
                yield columns

    def explain(self, table: Table, fields: list[str]) -> Iterator[str]:
        """Yield the plans that read the table, as text."""
        for queries, ids, joined in self._narrowed(table) or [FoundRows([Query()], [], [])]:
            for query in queries:
                plan = Search(self._snapshot, table, query._replace(fields=tuple(fields))).plan()
                yield str(plan)
            if joined:
                rows = counted(len(ids), "row")
                yield f"The values of {' and '.join(joined)} narrow {table.table} to {rows}."

    def _lone_search(self, table: Table, fields: list[str]) -> Search:
        """Return one search that finds the rows for every use of a table, with no help from a join."""
        uses = [use for use in self._uses if use.table is table]
        queries = self._queries(uses[0], {}) if len(uses) == 1 else []
        query = queries[0] if len(queries) == 1 else Query(ordered=self._ordered)
        return Search(self._snapshot, table, query._replace(fields=tuple(fields)))

    def _narrowed(self, table: Table) -> list[FoundRows] | None:
        """Return what each use of the table found, or None if any needs all the rows."""
        uses = [use for use in self._uses if use.table is table]
        return [self._found[s] for s in uses] if all(s in self._found for s in uses) else None

    def _estimate(self, use: TableUse) -> int | None:
        """Estimate how many rows this use would find now. Return None if nothing narrows it yet."""
        sizes = [len(found.ids) for key in use.join_keys if (found := self._found.get(key.other))]
        if queries := self._queries(use, {}):
            if len(self._uses) == 1:
                return 0
            if use not in self._estimates:
                self._estimates[use] = sum(Search(self._snapshot, use.table, it).estimate() for it in queries)
            sizes.append(self._estimates[use])
        return min(sizes, default=None)

    def _queries(self, use: TableUse, keys: Mapping[str, list[str]]) -> list[Query]:
        """Return queries that together find the rows of this use, or none if that takes every row."""
        parts = [narrow(use.table, tests, self._params, keys) for tests in use.filter.alternatives]
        if not all(part.narrows for part in parts):
            return []
        return [part.query._replace(ordered=self._ordered) for part in parts]

    def _find(self, use: TableUse) -> None:
        table, keys, joined = use.table, {}, []
        searchable = {*table.mapping.id, *(name for index in table.indexes.values() for name in index.fields)}
        for field, other, other_field in use.join_keys:
            found = self._found.get(other)
            if found and field in searchable and field not in keys and len(found.ids) <= MOST_IDS:
                chunks = fetch(self._snapshot, other.table, found.ids, [other_field])
                keys[field] = [*{text for (texts,) in chunks for text in texts if text is not None}]
                joined.append(f"{other.table.table}.{other_field}")
        if [] in keys.values():
            self._found[use] = FoundRows([Query(ids=())], [], joined)
        elif queries := self._queries(use, keys):
            ids = chain.from_iterable(Search(self._snapshot, table, query).ids() for query in queries)
            self._found[use] = FoundRows(queries, [*ids], joined)
