"""Answers a SELECT: from an index query alone if that is exact, and otherwise through DuckDB."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from sqlglot import exp

from etl.errors import UsageError
from etl.progress import Progress
from etl.query.catch_up import catch_up
from etl.query.fetch import Column, as_rows
from etl.query.search import Search
from etl.query.snapshot import Snapshot, at_one_instant
from etl.sql.calls import find_calls
from etl.sql.decimals import depends_on_scale
from etl.sql.direct import Direct, direct_select, lone_table
from etl.sql.pushdown import RowsToFetch, TableUse, table_uses
from etl.sql.statement import (
    Answer,
    Params,
    SqlArguments,
    Statement,
    calls_in,
    distinct,
    fields_needed,
    named,
    parse,
    table_names,
)
from etl.table.catalog import Catalog, Table

if TYPE_CHECKING:
    from etl.sql.session import Session

T = TypeVar("T")
Values = Mapping[str, Any]

_MOST_PLANS = 512


class SelectRunner:
    """Runs the SELECTs of one store, and remembers which need no DuckDB. Threads may share it."""

    def __init__(self, catalog: Catalog, progress: Progress) -> None:
        self._catalog = catalog
        self.progress = progress
        self._plans: dict[str, tuple[str, str, Direct | None]] = {}
        """For each statement's text: its table, that table's layout, and its direct form if it has one."""

    @staticmethod
    def parse(text: str, params: Params, **options: Unpack[SqlArguments]) -> tuple[Statement, Values]:
        """Return a statement, and its parameters by name."""
        statement = parse(text, no_limits=options.get("no_limits", False))
        return statement._replace(**options) if options else statement, named(params)

    @classmethod
    def parse_select(
        cls, text: str, params: Params, **options: Unpack[SqlArguments]
    ) -> tuple[Statement, Values]:
        """Parse a statement, and refuse it if it writes."""
        statement, values = cls.parse(text, params, **options)
        if statement.writes:
            raise UsageError("only a SELECT has an answer to save or stream", hint="Nothing was written.")
        return statement, values

    def rows(self, statement: Statement, params: Values) -> list[dict[str, Any]]:
        """Return the whole answer as dicts."""

        def read(direct: Direct, search: Search) -> list[dict[str, Any]]:
            chunks = search.values() if direct.fields else [[[search.count()]]]
            columns = distinct(direct.columns)
            return [*chain.from_iterable([as_rows(columns, chunk) for chunk in chunks])]

        if (rows := self._without_duckdb(statement, params, read)) is not None:
            return rows
        from etl.sql.results import run_select

        with self.session(statement, params) as session:
            return [*run_select(session, statement, params).rows()]

    @contextmanager
    def answer(self, statement: Statement, params: Values) -> Iterator[Answer]:
        """Open the answer. Every row has left Redis by then, and many rows wait on disk."""
        if answer := self._without_duckdb(statement, params, _spooled):
            yield answer
            return
        from etl.sql.results import run_select

        with self.session(statement, params) as session:
            yield run_select(session, statement, params)

    def explain(self, statement: Statement, params: Values) -> str:
        """Return the plan as text, after checking the statement."""

        def plan(direct: Direct, search: Search) -> str:
            return f"{search.plan('rows' if direct.fields else 'count')}\n\nRedis gives the whole answer."

        if text := self._without_duckdb(statement, params, plan, runs=False):
            return text
        with self.empty_session(statement, params) as session:
            # With no rows to work on, this only finds the errors in the statement.
            for table in map(self._catalog.cached, self.names(statement)):
                session.add(table, list(table.mapping.stored_fields), [])
            calls = self.add_calls(session, params, read=False)
            session.describe(statement.text, params)
        return self.explain_reads(statement, params, calls)

    def explain_reads(self, statement: Statement, params: Values, calls: list[str]) -> str:
        """Return the plan of a statement that DuckDB would run. `calls` are the plans of its functions."""

        def plans(snapshot: Snapshot) -> list[str]:
            to_fetch, needed = self._rows_to_fetch(snapshot, statement, params)
            return [text for table, fields in needed for text in to_fetch.explain(table, fields)]

        parts = at_one_instant(self._catalog, self.names(statement), plans)
        return "\n\n".join([*calls, *parts, "DuckDB runs the statement on those rows."])

    @contextmanager
    def session(self, statement: Statement, params: Values) -> Iterator["Session"]:
        """Open a session that holds the rows which the statement needs."""
        with self.empty_session(statement, params) as session:
            # A mistake in a table's name should show before a long scan.
            if calls_in(statement.tree):
                self.names(statement)
                self.add_calls(session, params)
            self.fill(session, statement, params)
            yield session

    @contextmanager
    def empty_session(self, statement: Statement, params: Values) -> Iterator["Session"]:
        """Open a session with no tables, and check the statement's kind and parameters."""
        from etl.sql.session import Session

        with Session(statement) as session:
            session.check(params)
            yield session

    def add_calls(self, session: "Session", params: Values, *, read: bool = True) -> list[str]:
        """Read the statement's `hashes()`, `keys()` and `stream()` into its session, and return the plans."""
        if not (calls := find_calls(session.statement, params)):
            return []
        from etl.sql.functions import add_calls

        return add_calls(session, calls, params, self._catalog.server, self.progress, read=read)

    def fill(self, session: "Session", statement: Statement, params: Values) -> None:
        """Fetch the rows that the statement needs into the session, all at one instant."""

        def read(snapshot: Snapshot) -> None:
            to_fetch, needed = self._rows_to_fetch(snapshot, statement, params, runs=True)
            for table, fields in needed:
                session.add(table, fields, to_fetch.chunks(table, fields, self.progress))

        only_lists = statement.lists_tables and isinstance(statement.tree, exp.Show)
        if names := [] if only_lists else self.names(statement):
            at_one_instant(self._catalog, names, read)
        if statement.lists_tables:
            listed = {name.lower() for name in names}
            for name, table in self._catalog.all().items():
                if name.lower() not in listed:
                    listed.add(name.lower())
                    session.add_listed(table)

    def names(self, statement: Statement) -> list[str]:
        """Return the names of the loaded tables that the statement reads."""
        loaded = self._catalog.names()
        if isinstance(statement.tree, exp.Query | exp.DML):
            # The list of tables can be lost, which doesn't make a table unknown.
            known = {*map(str.lower, loaded), *statement.ctes()}
            unlisted = {node.name for node in statement.tables() if node.name.lower() not in known}
            loaded += filter(self._catalog.has_trace, sorted(unlisted))
        return list(table_names(statement, loaded).values())

    def _rows_to_fetch(
        self, snapshot: Snapshot, statement: Statement, params: Values, *, runs: bool = False
    ) -> tuple[RowsToFetch, list[tuple[Table, list[str]]]]:
        tables = {name.lower(): table for name, table in snapshot.tables.items()}
        # Where nothing regroups the rows, they come in id order as a query's do.
        ordered = not (statement.tree and statement.tree.find(exp.Group, exp.AggFunc))
        needed = [(table, fields_needed(statement, table)) for table in tables.values()]
        uses = table_uses(statement, tables)
        if depends_on_scale(statement, tables, params):
            for table, fields in needed:
                if any(table.mapping.fields[field].type == "decimal" for field in fields):
                    uses.append(TableUse(table, table.table))
        return RowsToFetch(snapshot, uses, params, ordered=ordered, needed=needed if runs else ()), needed

    def _without_duckdb(
        self,
        statement: Statement,
        params: Values,
        answer: Callable[[Direct, Search], T],
        *,
        runs: bool = True,
    ) -> T | None:
        """Return `answer` of the index query that gives the exact result, or None if there is none."""
        if known := self._plans.get(statement.text):
            name = known[0]
        elif lone_table(statement):
            (name,) = self.names(statement)
        else:
            return None

        def work(snapshot: Snapshot) -> T | None:
            table = snapshot.tables[name]
            direct = self._plan(statement, table)
            if direct is None or (query := direct.query(table, params)) is None:
                return None
            search = Search(snapshot, table, query, self.progress)
            if runs:
                catch_up(snapshot, [search])
            return answer(direct, search)

        try:
            return at_one_instant(self._catalog, [name], work)
        except UsageError:
            # The table may have been dropped, and one whose name differs in case loaded.
            self._plans.pop(statement.text, None)
            raise

    def _plan(self, statement: Statement, table: Table) -> Direct | None:
        known = self._plans.get(statement.text)
        if known is None or known[1] != table.record.layout:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            known = table.table, table.record.layout, direct_select(statement, table)
            self._plans[statement.text] = known
        return known[2]


def _spooled(direct: Direct, search: Search) -> Answer:
    chunks: Iterator[list[Column]] = search.spooled() if direct.fields else iter([[[search.count()]]])
    return Answer(direct.columns, chunks)
