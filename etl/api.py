"""The library's front door: `connect`, `init` and `Store`.

Each method only calls the stage that does the work. It imports that stage when it is called, so that a query,
a `get` or a `put` doesn't wait for DuckDB to load. A name imported as `x as x` is here for the command line.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack

import redis

from etl.arguments import Source, checked
from etl.errors import UsageError, option
from etl.limits import STATEMENT_CHARACTERS as STATEMENT_CHARACTERS
from etl.mapping import model
from etl.mapping.names import QUERY_FLAGS as QUERY_FLAGS
from etl.progress import Progress
from etl.query.model import QueryArguments as QueryArguments
from etl.query.model import Request
from etl.query.spool import Spool as Spool
from etl.server.private import PrivateServer as PrivateServer
from etl.server.private import home as home
from etl.server.topology import Server
from etl.server.urls import PRIVATE as PRIVATE
from etl.server.urls import settings_of_client, settings_of_url
from etl.table.catalog import Catalog
from etl.values.stored import Row, Value
from etl.workspace import replacing as replacing

if TYPE_CHECKING:
    from etl.extract.mappings import Needs
    from etl.extract.model import FormatArguments, ReadArguments
    from etl.load.project_check import Findings
    from etl.load.status import TableStatus
    from etl.load.summary import Report
    from etl.query.plan import Plan
    from etl.query.requests import Queries, QueryAnswer
    from etl.rows.arguments import Id
    from etl.rows.read import RowGetter
    from etl.rows.transaction import Transaction
    from etl.rows.writer import RowWriter
    from etl.scan.result import Scan
    from etl.sql.select import SelectRunner
    from etl.sql.statement import Answer, SqlArguments
    from etl.streams.model import Change, Gap, KeyEvent, Notify
    from etl.streams.status import StreamStatus
    from etl.streams.stream import Stream
    from etl.streams.watch import Watcher
    from etl.table.kinds.selection import FlagHelp

DIFFERENCES_SHOWN = 20


T = TypeVar("T")
Filters = Mapping[str, object]
"""A key for each index. A value is text as on the command line (`"15..20"`), a Python value, or a list, which
matches any of its values. The key `not-NAME` leaves those rows out, and `all-NAME` requires them all."""
Fields = str | Sequence[str]
Texts = str | Sequence[str]
Params = Sequence[Any] | Mapping[str, Any] | None
"""The parameters of an SQL statement: a list for `?` and `$1`, or a dict for `$name`."""


@checked
def connect(
    url: str | redis.Redis | redis.RedisCluster | redis.ConnectionPool | None = None,
    *,
    namespace: str | None = None,
    pool_size: int = 16,
    timeout: float = 30.0,
    progress: Progress | None = None,
) -> Store:
    """Open a store.

    `url` defaults to REDIS_URL and then to the private server; `namespace` to ETL_NAMESPACE. `timeout` is the
    longest wait in seconds for a reply, a free connection, or a query's turn beside a writer.
    """
    if pool_size < 1 or timeout <= 0:
        raise UsageError("pool_size and timeout must be above 0")
    if url is None:
        url = os.environ.get("REDIS_URL")
    if namespace is None:
        namespace = os.environ.get("ETL_NAMESPACE")
    if isinstance(url, redis.ConnectionPool):
        url = redis.Redis(connection_pool=url)
    private = url is None or url == PRIVATE
    if url is None or url == PRIVATE:
        settings = settings_of_url(PrivateServer().start())
    else:
        settings = settings_of_url(url) if isinstance(url, str) else settings_of_client(url)
    server = Server(
        settings,
        namespace=namespace,
        private=private,
        named=url is not None,
        pool_size=pool_size,
        timeout=timeout,
    )
    return Store(server, progress or Progress())


@dataclass(frozen=True)
class Draft:
    """A mapping that `init` wrote."""

    path: Path
    mapping: model.Mapping
    notes: tuple[str, ...]
    """What was chosen, in words."""


@checked
def init(
    file: str | Path | None = None,
    *,
    table: str | None = None,
    configs: str | Path | None = None,
    progress: Progress | None = None,
    **reading: Unpack[FormatArguments],
) -> Draft:
    """Infer a mapping from `file`, and write it to ./configs/<table>.yaml, never over an existing one."""
    from etl.extract.draft import write_draft
    from etl.extract.model import ReadOptions

    options = ReadOptions(table=table, configs=configs, **reading)
    return Draft(*write_draft(file, options, progress or Progress()))


@checked
def check(*files: str | Path, configs: str | Path | None = None) -> Findings:
    """Look for faults in the project's mappings, or in these files. It needs no server and no variable."""
    from etl.load.project_check import check_project

    return check_project([Path(file) for file in files], configs)


def needs_of_load(paths: Sequence[str], **reading: Unpack[ReadArguments]) -> Needs:
    """Say which project and variables a load of these paths needs, for a job that cron is to run."""
    from etl.extract.mappings import Mappings
    from etl.extract.model import ReadOptions

    return Mappings(ReadOptions.of(**reading), dict).needs(paths)


def kind_of_input(text: str) -> Literal["secret", "url", "pattern", "path"]:
    """Say what an input on a command line is. Any text that may hold a password or a token is `secret`."""
    from etl.extract.sources.folders import is_pattern
    from etl.extract.sources.secrets import has_secret, is_remote

    if is_remote(text):
        return "secret" if has_secret(text) else "url"
    if os.path.exists(text):
        return "path"
    return "secret" if has_secret(text) else "pattern" if is_pattern(text) else "path"


def is_plain(kind: str, text: str) -> bool:
    """Say whether a `command` or a `query` surely spells out no password, so that it may be written down."""
    from etl.extract.sources import secrets

    return secrets.is_plain_command(text) if kind == "command" else secrets.is_plain_query(text)


def sql_verb(text: str, *, no_limits: bool = False) -> str:
    """Return `insert`, `update` or `delete` for a statement that writes, and `select` for any other."""
    from etl.sql.statement import parse

    return parse(text, no_limits=no_limits).verb


@dataclass(frozen=True)
class Put:
    """What `put` did, and the row as it left it."""

    id: str
    outcome: Literal["added", "changed", "unchanged"]
    row: Row


@checked
class Store:
    """The tables and streams on one server or cluster. Open one with `connect`. Threads may share it."""

    def __init__(self, server: Server, progress: Progress) -> None:
        self._server = server
        self._catalog = Catalog(server)
        self._progress = progress
        self._recorded_days: dict[str, str] = {}

    @property
    def address(self) -> str:
        """The server's name, with no password."""
        return self._server.address

    @property
    def namespace(self) -> str | None:
        return self._server.namespace

    def close(self) -> None:
        """Close the store's connections."""
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<etl.Store on {self.address}>"

    # Loads

    def load(
        self,
        *inputs: Source,
        dry_run: bool = False,
        merge: bool = False,
        create: bool = False,
        accept_loss: bool = False,
        atomic: bool = False,
        allow_deletes: bool | Callable[[str], bool] = False,
        allow_changes: bool = False,
        trust_pipe: bool = False,
        allow_evictions: bool = False,
        adopt: bool = False,
        remap: bool = False,
        max_errors: int = 0,
        rejects: str | Path | None = None,
        max_rate: int | None = None,
        recheck: str | None = None,
        **reading: Unpack[ReadArguments],
    ) -> Report:
        """Make the tables equal to these inputs. The keywords are `etl load`'s flags.

        A Python object needs `table` or `mapping`. With no input, each mapping's own `input` is read.
        `allow_deletes` may be a function, which is given the guard's reason and answers whether to go on.
        """
        from etl.extract.model import ReadOptions
        from etl.load import command
        from etl.load.options import LoadOptions

        options = LoadOptions(
            merge=merge,
            create=create,
            accept_loss=accept_loss,
            trust_pipe=trust_pipe,
            atomic=atomic,
            allow_deletes=allow_deletes,
            allow_evictions=allow_evictions,
            adopt=adopt,
            remap=remap,
            max_errors=max_errors,
            rejects=rejects,
            allow_changes=allow_changes,
            max_rate=max_rate,
            recheck=recheck,
            show=DIFFERENCES_SHOWN if dry_run else 0,
        )
        run = command.dry_run if dry_run else command.load
        return run(self._catalog, self._progress, inputs, ReadOptions.of(remap=remap, **reading), options)

    def verify(
        self,
        *inputs: Source,
        merge: bool = False,
        max_errors: int = 0,
        show: int = DIFFERENCES_SHOWN,
        max_rate: int | None = None,
        **reading: Unpack[ReadArguments],
    ) -> Report:
        """Compare the tables with these inputs, and write nothing. See the report's `equal`."""
        from etl.extract.model import ReadOptions
        from etl.load import command
        from etl.load.options import LoadOptions

        options = LoadOptions(merge=merge, max_errors=max_errors, show=max(show, 1), max_rate=max_rate)
        return command.verify(self._catalog, self._progress, inputs, ReadOptions.of(**reading), options)

    def drop(self, table: str, *, accept_loss: bool = False) -> int:
        """Remove a table's rows, indexes and record, and return the number of rows.

        `accept_loss` lets a damaged table go although keys that may be its rows have to stay.
        """
        from etl.load.drop import drop

        return drop(self._catalog, self._progress, table, accept_loss=accept_loss)

    def status(
        self, *tables: str, max_age: str | None = None, all: bool = False, configs: str | Path | None = None
    ) -> list[TableStatus]:
        """The state and last runs of these tables, or of all.

        A table is overdue once its last successful load is older than `max_age`, else its mapping's.
        `all` adds the project's tables that have an `input`. One that isn't loaded is `missing`.
        """
        from etl.extract.project import find_project
        from etl.load.status import read_status

        if configs is not None and not all:
            raise UsageError(option("configs", ...) + " needs " + option("all"), hint="Add it.")
        files = find_project(configs, whole=True).with_inputs() if all else []
        expected = [file.mapping.table for file in files]
        return self._server.retrying(lambda: read_status(self._catalog, tables, max_age, expected))

    # Queries. `sort` names indexes or fields, each with a `-` in front for descending order.

    def query(
        self,
        table: str,
        filters: Filters | None = None,
        *,
        fields: Fields | None = None,
        sort: Fields | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Row]:
        """The rows that match, as they were at one instant."""
        return self._queries.rows(table, Request(filters or {}, fields, sort, limit, offset))

    def iter_query(
        self,
        table: str,
        filters: Filters | None = None,
        *,
        fields: Fields | None = None,
        sort: Fields | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> Iterator[Row]:
        """Like `query`, for an answer too large for memory. It waits on disk until it is whole."""
        return self._queries.iter_rows(table, Request(filters or {}, fields, sort, limit, offset))

    def query_ids(
        self,
        table: str,
        filters: Filters | None = None,
        *,
        sort: Fields | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[str]:
        """The ids of the rows that match, as their keys spell them."""
        return self._queries.ids(table, Request(filters or {}, None, sort, limit, offset, "ids"))

    def count(self, table: str, filters: Filters | None = None) -> int:
        """How many rows match."""
        return self._queries.count(table, Request(filters or {}, answer="count"))

    def count_by(
        self,
        table: str,
        name: str,
        filters: Filters | None = None,
        *,
        limit: int | None = None,
        offset: int = 0,
    ) -> dict[Value, int]:
        """How many matching rows have each value of an index or a field, the most frequent first."""
        return self._queries.counts(table, Request(filters or {}, None, None, limit, offset, "counts", name))

    def open_query(
        self, table: str | None, filters: Filters | None = None, **options: Unpack[QueryArguments]
    ) -> QueryAnswer:
        """Any query's answer as columns, as `etl query` prints it. `table` may be None, as it may there."""
        return self._queries.whole_answer(table, Request.of(filters or {}, **options))

    def explain(
        self, table: str | None, filters: Filters | None = None, **options: Unpack[QueryArguments]
    ) -> Plan:
        """The plan of `query` or, with `ids`, `count` or `count_by`, of that method. It reads no rows."""
        return self._queries.plan(table, Request.of(filters or {}, **options))

    def query_flags(self, table: str) -> dict[str, FlagHelp]:
        """How to use each of a table's indexes, by name."""
        return self._queries.flags(table)

    def index_values(self, table: str | None, index: str, start: str = "") -> list[str]:
        """Some of an index's values that begin with `start`, for completion."""
        return self._queries.values_starting(table, index, start)

    def mappings(self) -> dict[str, model.Mapping]:
        """The mapping of each loaded table."""
        tables = self._catalog.all()
        return {name: table.mapping for name, table in tables.items()}

    @cached_property
    def _queries(self) -> Queries:
        from etl.query.requests import Queries

        return Queries(self._catalog, self._progress)

    # Single rows. A composite id is a tuple of its parts, or their text joined with `:`.
    # A write to a table that mirrors a file needs `force`, since the next load undoes it.

    def get(self, table: str, id: Id, *, fields: Sequence[str] | str | None = None) -> Row | None:
        """The row, or None if the table has none with that id. `fields` picks some of its fields."""
        row = self._getter.get(table, id)
        return row if fields is None else self._getter.narrowed(table, [row], fields)[0]

    def get_many(
        self, table: str, ids: Sequence[Id] | str, *, fields: Sequence[str] | str | None = None
    ) -> list[Row | None]:
        """`get` for each id, at one instant."""
        rows = self._getter.get_many(table, [ids] if isinstance(ids, str) else list(ids))
        return rows if fields is None else self._getter.narrowed(table, rows, fields)

    def row_key(self, table: str, id: Id) -> str:
        """The whole key of a row's hash, with its namespace and cluster tag, whether or not it exists."""
        from etl.rows.arguments import id_named

        found = self._catalog.get(table)
        return found.row_key(id_named(found, id))

    def put(
        self,
        table: str,
        values: Mapping[str, object],
        *,
        incr: Mapping[str, object] | None = None,
        ttl: str | None = None,
        force: bool = False,
        allow_evictions: bool = False,
    ) -> Put:
        """Add or change the row whose id is among `values`. None clears a field; `incr` adds to numbers.

        On a table with `expires`, a `ttl` such as "30m" makes the row expire after that long.

        store.put("products", {"ID": 64, "UnitPrice": "35.50"}, incr={"UnitsInStock": -1})
        """
        from etl.rows.write import put_row

        def work(transaction: Transaction) -> Put:
            (id, old, new), row = put_row(transaction, values, incr or {}, force=force, ttl=ttl)
            return Put(id, "added" if old is None else "unchanged" if old == new else "changed", row)

        return self._writer.run(table, work, allow_evictions=allow_evictions)

    def delete(self, table: str, *ids: Id, force: bool = False, allow_evictions: bool = False) -> int:
        """Delete the rows, and return how many. A missing one is a DataError, and then none is deleted."""
        from etl.rows.write import delete_rows

        return self._writer.run(
            table,
            lambda transaction: delete_rows(transaction, ids, force=force),
            allow_evictions=allow_evictions,
        )

    @cached_property
    def _getter(self) -> RowGetter:
        from etl.rows.read import RowGetter

        return RowGetter(self._catalog)

    @cached_property
    def _writer(self) -> RowWriter:
        from etl.rows.writer import RowWriter

        return RowWriter(self._catalog)

    # SQL, in DuckDB's dialect. `SqlArguments` has the keywords that all these methods take.

    def sql(
        self,
        text: str,
        params: Params = None,
        *,
        force: bool = False,
        allow_deletes: bool = False,
        allow_changes: bool = False,
        allow_evictions: bool = False,
        **options: Unpack[SqlArguments],
    ) -> list[dict[str, Any]]:
        """Run a statement, and return the rows of a SELECT. All its tables are read at one instant.

        An INSERT, UPDATE or DELETE returns `[{"count": rows}]`. All keywords but `no_limits` are for those.
        """
        statement, values = self._selects.parse(text, params, **options)
        if not statement.writes:
            return self._selects.rows(statement, values)
        from etl.sql.write import write

        count = write(
            self._selects,
            self._writer,
            statement,
            values,
            force=force,
            allow_deletes=allow_deletes,
            allow_changes=allow_changes,
            allow_evictions=allow_evictions,
        )
        return [{"count": count}]

    def iter_sql(
        self, text: str, params: Params = None, **options: Unpack[SqlArguments]
    ) -> Iterator[dict[str, Any]]:
        """Yield the rows of a SELECT, for an answer that is too large for memory."""
        with self.open_sql(text, params, **options) as answer:
            yield from answer.rows()

    def open_sql(
        self, text: str, params: Params = None, **options: Unpack[SqlArguments]
    ) -> AbstractContextManager[Answer]:
        """Open a SELECT's answer for a `with` block. It has `columns`, `rows()` and `chunks`."""
        return self._selects.answer(*self._selects.parse_select(text, params, **options))

    def sql_arrow(self, text: str, params: Params = None, **options: Unpack[SqlArguments]) -> Any:
        """Return a SELECT's answer as a `pyarrow.Table`."""
        from etl.sql.results import as_arrow, require

        require("pyarrow")
        statement, values = self._selects.parse_select(text, params, **options)
        with self._selects.session(statement, values) as session:
            return as_arrow(session, values)

    def sql_frame(self, text: str, params: Params = None, **options: Unpack[SqlArguments]) -> Any:
        """Return a SELECT's answer as a `pandas.DataFrame`, in which decimals are floats."""
        from etl.sql.results import as_frame, require

        require("pandas")
        statement, values = self._selects.parse_select(text, params, **options)
        with self._selects.session(statement, values) as session:
            return as_frame(session, values)

    def sql_parquet(
        self,
        text: str,
        params: Params = None,
        *,
        path: str | os.PathLike[str],
        **options: Unpack[SqlArguments],
    ) -> None:
        """Save a SELECT's answer as a Parquet file, whole or not at all."""
        from etl.sql.results import write_parquet

        statement, values = self._selects.parse_select(text, params, **options)
        with replacing(Path(path)) as file, self._selects.session(statement, values) as session:
            write_parquet(session, values, file)

    def explain_sql(self, text: str, params: Params = None, **options: Unpack[SqlArguments]) -> str:
        """Return what the statement would ask of Redis. It writes nothing."""
        statement, values = self._selects.parse(text, params, **options)
        if not statement.writes:
            return self._selects.explain(statement, values)
        from etl.sql.write import explain_write

        return explain_write(self._selects, self._catalog, statement, values)

    @cached_property
    def _selects(self) -> SelectRunner:
        from etl.sql.select import SelectRunner

        return SelectRunner(self._catalog, self._progress)

    # Scans

    def scan(
        self,
        pattern: str,
        *,
        where: Texts = (),
        fields: Texts = (),
        keys: bool = False,
        count: bool = False,
        count_by: str | None = None,
        sum: Texts = (),
        avg: Texts = (),
        min: Texts = (),
        max: Texts = (),
        limit: int | None = None,
    ) -> Scan:
        """Read, filter or count the keys that match a glob pattern, inside the server.

        The result streams dicts as it is iterated, and its `summary` then says what was skipped:

            list(store.scan("student*", where=["age>=22", "city=Pune"], fields=["height"]))
            list(store.scan("student*", count_by="age", avg="score"))
        """
        from etl.scan.request import ScanRequest
        from etl.scan.result import Scan

        measures = {"sum": sum, "avg": avg, "min": min, "max": max}
        request = ScanRequest.parse(
            pattern,
            where=where,
            fields=fields,
            measures=measures,
            keys=keys,
            count=count,
            count_by=count_by,
            limit=limit,
        )
        return Scan(self._server, request, self._progress)

    # Streams and triggers. `notify` is called with notes for a person, such as a retry or an outage.

    def stream(self, name: str, *, notify: Notify | None = None) -> Stream:
        """Return the event stream of this name. It doesn't have to exist yet."""
        from etl.streams.stream import Stream

        return Stream(self._server, name, self._progress, notify, self._recorded_days)

    def streams(self) -> list[StreamStatus]:
        """Return the status of every event stream, whoever wrote it. It scans the database for them."""
        from etl.streams.status import list_streams

        return list_streams(self._catalog, self._progress)

    def stream_status(self, *names: str, max_age: str | None = None) -> list[StreamStatus]:
        """Return the status of the streams that `etl` has recorded, or of those among `names`, with no scan.

        A stream is overdue once it has had no new entry for `max_age`.
        """
        from etl.streams.status import recorded_status

        return recorded_status(self._server, names, max_age)

    def watch(
        self,
        table: str,
        *,
        group: str | None = None,
        from_start: bool = False,
        wait: bool = True,
        limit: int | None = None,
        on_gap: Callable[[Gap], None] | None = None,
        notify: Notify | None = None,
    ) -> Watcher[Change]:
        """Return an iterator of a table's changes from now on, or from where `group` stopped.

        A change is acknowledged when the loop asks for the next. With `wait=False`, the loop ends once it
        has caught up. Missed changes raise `Gap`, or are passed to `on_gap` if it is given.
        """
        from etl.streams.watch import watch_table

        return watch_table(
            self._catalog,
            table,
            group=group,
            from_start=from_start,
            wait=wait,
            limit=limit,
            on_gap=on_gap,
            notify=notify,
        )

    def watch_keys(
        self,
        pattern: str,
        *,
        limit: int | None = None,
        on_gap: Callable[[Gap], None] | None = None,
        notify: Notify | None = None,
    ) -> Watcher[KeyEvent]:
        """Return an iterator of the keyspace notifications for the keys that match a glob pattern."""
        from etl.streams.watch import watch_keys

        return watch_keys(self._server, pattern, limit=limit, on_gap=on_gap, notify=notify)
