"""The DuckDB session of one statement: it takes in the tables, locks itself, and keeps to the limits."""

import json
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import duckdb
from sqlglot import exp

from etl import limits
from etl.engine import Engine
from etl.errors import EtlError, GuardError, counted, option, quoted, suggestion
from etl.failpoints import failpoint
from etl.mapping.ids import field_columns
from etl.query.fetch import Column, decode
from etl.relation import identifier
from etl.sql.calls import Call, stray_columns
from etl.sql.statement import KEY_FUNCTIONS, SAVE_OPTION, Statement, outside_error
from etl.table.catalog import Table
from etl.transform.typed import typed_columns

_SCHEMA = "fetched"
_NAMES_SHOWN = 40
# About what Python needs for a row and for a cell, apart from the cell's text.
_ROW_BYTES = 150
_CELL_BYTES = 40
_COUNTING_SECONDS = 2
_WRITES = (duckdb.StatementType.INSERT, duckdb.StatementType.UPDATE, duckdb.StatementType.DELETE)


class FetchedRows(NamedTuple):
    """The rows of one table in the session."""

    table: Table
    texts: str
    """A relation of stored text, in the columns that `field_columns` names."""
    typed: dict[str, str]
    """For each field fetched, its typed value as SQL over `texts`."""
    size: int
    """The bytes of the rows, as `size_of` counts them."""

    def select(self, more: Mapping[str, str] = {}) -> str:
        """Return a SELECT of the typed fields, and of the extra columns in `more`."""
        shown = ", ".join(f"{sql} AS {identifier(name)}" for name, sql in {**self.typed, **more}.items())
        return f"SELECT {shown} FROM {self.texts}"


class Source(Protocol):
    """The rows of one call of `hashes()`, `keys()` or `stream()` in the session."""

    call: Call
    name: str
    size: int
    rows: int

    @property
    def columns(self) -> set[str]:
        """Its columns, in lower case."""

    @property
    def known_names(self) -> list[str]:
        """Some of the columns that it has, for messages."""

    def lacks(self, message: str) -> str | None:
        """Return the column that an error of DuckDB's is about, if it may yet be one of this source's."""

    def settle(self, name: str) -> None:
        """Add that column, or else give up on it."""


class Session(Engine):
    """An engine that runs a user's SQL. It can read only its own folder, which is empty by then."""

    def __init__(self, statement: Statement) -> None:
        super().__init__()
        self.statement = statement
        self.fetched: dict[str, FetchedRows] = {}
        self.sources: list[Source] = []
        self._locked = False
        self._seconds_used = 0.0
        self.run("SET errors_as_json = true; SET TimeZone = 'UTC'")
        # `information_schema` leaves out a hidden database, so it lists only the user's tables.
        hidden = f"ATTACH ':memory:' AS {_SCHEMA} (HIDDEN true)"
        self.run(hidden if statement.lists_tables else f"CREATE SCHEMA {_SCHEMA}")

    def name(self, stem: str) -> str:
        """Return a new name in a schema of our own, where it can't clash with the statement's names."""
        return super().name(stem) if stem == "file" else f"{_SCHEMA}.{super().name(stem)}"

    def check(self, params: Mapping[str, Any]) -> None:
        """Refuse anything but one SELECT, INSERT, UPDATE or DELETE with the right parameters."""
        statement, tree = self.statement, self.statement.tree
        with self.running():
            parsed = self.db.extract_statements(statement.text)
        if len(parsed) != 1:
            raise statement.error(f"give one statement, not {len(parsed)}")
        # A PIVOT is several statements inside.
        reads = parsed[0].type == duckdb.StatementType.SELECT or isinstance(tree, exp.Query | exp.Pivot)
        if not (reads or statement.writes):
            if parsed[0].type in _WRITES:
                raise statement.error(
                    "this form of the statement isn't supported", hint="Write it in a simpler form."
                )
            raise statement.error(
                "only SELECT, INSERT, UPDATE and DELETE can be run",
                hint=option("explain_sql", ..., flag="--explain")
                + " shows the plan, "
                + SAVE_OPTION
                + " saves an answer, and a load makes a table.",
            )
        if (wanted := parsed[0].named_parameters) != params.keys():
            takes, got = (
                ", ".join(f"${name}" for name in sorted(names)) or "none" for names in (wanted, params)
            )
            raise statement.error(f"the statement's parameters are {takes}, and it was given {got}")

    def add(self, table: Table, fields: list[str], chunks: Iterable[list[Column]]) -> None:
        """Make a table's rows visible under its name, with typed columns."""

        size = 0

        def rows() -> Iterator[list[tuple[Any, ...]]]:
            nonlocal size
            for columns in chunks:
                size += size_of(len(columns[0]), len(columns), columns)
                # DuckDB's casts would round or guess at what another program may have stored.
                for field, texts in zip(fields, columns, strict=True):
                    decode(table, field, [*set(texts)])
                yield [*zip(*columns, strict=True)]

        columns = field_columns(table.mapping)
        texts = self.table_of("texts", [columns[field] for field in fields], rows())
        self.fetched[table.table] = FetchedRows(
            table, texts, typed_columns(self, texts, table.mapping, fields), size
        )
        self.run(f"CREATE OR REPLACE VIEW {identifier(table.table)} AS {self.fetched[table.table].select()}")
        failpoint("after_sql_table", table.table)

    @property
    def time_columns(self) -> set[str]:
        """The lower-case names of the columns that hold times."""
        fields = [item for rows in self.fetched.values() for item in rows.table.mapping.fields.items()]
        of_streams = {"time" for source in self.sources if source.name.startswith("stream(")}
        return {name.lower() for name, field in fields if field.type == "datetime"} | of_streams

    def add_listed(self, table: Table) -> None:
        """Make a table show in the list of tables, with its columns and without its rows."""
        self.add(table, list(table.mapping.stored_fields), [])
        name = identifier(table.table)
        self.run(f"DROP VIEW {name}; CREATE TABLE {name} AS {self.fetched.pop(table.table).select()}")

    def evaluate(self, text: str, params: Mapping[str, Any]) -> Sequence[Any] | None:
        """Return the row of a SELECT of constants, or None if it fails."""
        try:
            return self.db.execute(text, dict(params) or None).fetchone()
        except duckdb.Error:
            return None

    def describe(self, text: str, params: Mapping[str, Any]) -> tuple[list[str], list[str]]:
        """Lock the session, and return the names and types of a SELECT's columns without running it."""
        self._lock()
        while True:
            with self.running(rewritten=text is not self.statement.text):
                try:
                    relation = self.db.sql(text, params=dict(params) or None)
                    return relation.columns, ["json" if str(it) == "JSON" else it.id for it in relation.types]
                except duckdb.Error as error:
                    if not (lacking := self._lacking(error)):
                        # This fails in the same way, and only its error has the position.
                        self.db.execute(text, dict(params) or None)
                        raise
            source, name = lacking
            source.settle(name)

    def _lacking(self, error: duckdb.Error) -> tuple[Source, str] | None:
        """Return the source that may have the unknown column which an error is about, and that column."""
        first = _details(str(error))[1].strip().partition("\n")[0]
        if not isinstance(error, duckdb.BinderException):
            return None
        return next(((source, name) for source in self.sources if (name := source.lacks(first))), None)

    def execute(self, text: str, params: Mapping[str, Any]) -> duckdb.DuckDBPyConnection:
        """Lock the session and start a statement. Fetch its rows inside `running`."""
        self._lock()
        with self.running(rewritten=text is not self.statement.text):
            return self.db.execute(text, dict(params) or None)

    def keep(self, name: str, text: str, params: Mapping[str, Any], width: int) -> None:
        """Run a SELECT into a table with the columns c0, c1, … It stops just past the limit on size."""
        with self.running(rewritten=text is not self.statement.text):
            relation = self.db.sql(text, params=dict(params) or None)
            if not self.statement.no_limits:
                relation = relation.limit(self._most_rows(width) + 1)
            relation.project(", ".join(f"#{n + 1} AS c{n}" for n in range(len(relation.columns)))).create(
                name
            )

    def check_joins(self, text: str, params: Mapping[str, Any], width: int) -> None:
        """Raise GuardError if a quick count shows that a SELECT's joins give too large an answer.

        Counting rows is hundreds of times quicker than fetching them until they pass the limit.
        """
        tree, most = self.statement.tree, self._most_rows(width)
        if self.statement.no_limits or self.statement.writes or not isinstance(tree, exp.Query):
            return
        tables = 1 + sum(1 for _ in tree.find_all(exp.Join))
        if tables == 1 or tree.args.get("group") or (self._bytes_read() // _ROW_BYTES) ** tables <= most:
            return
        if tree.args.get("order"):
            # A sort would need all the rows before it gave one to count.
            tree = tree.copy()
            tree.set("order", None)
            text = tree.sql("duckdb")
        timer = threading.Timer(_COUNTING_SECONDS, self.db.interrupt)
        timer.start()
        try:
            counted_rows = (
                f"SELECT count(*) FROM (SELECT 1 FROM ({text.rstrip().rstrip(';')}\n) LIMIT {most + 1})"
            )
            [(rows,)] = self.db.execute(counted_rows, dict(params) or None).fetchall()
        except duckdb.Error:
            return  # The statement itself will show its error, or meet the limits.
        finally:
            timer.cancel()
            timer.join()
        self.check_size(size_of(rows, width))

    def check_size(self, size: int) -> None:
        """Raise GuardError if an answer of this many bytes is past the limit."""
        if size > self._allowed(limits.SQL_BYTES) and not self.statement.no_limits:
            raise _past_limit(f"the answer is larger than the limit of {self._megabytes()}")

    @contextmanager
    def running(self, *, rewritten: bool = False) -> Iterator[None]:
        """Count the block towards the limit on time, and turn DuckDB's errors into ours.

        `rewritten` says that the positions in an error aren't those of the user's text.
        """
        seconds, started = self._allowed(limits.SQL_SECONDS), time.monotonic()
        limited = not self.statement.no_limits
        too_long = f"the statement ran for longer than the limit of {counted(seconds, 'second')}"
        if limited and self._seconds_used >= seconds:
            raise _past_limit(too_long)
        timer = threading.Timer(seconds - self._seconds_used, self.db.interrupt)
        timer.daemon = True
        if limited:
            timer.start()
        try:
            yield
        except duckdb.Error as error:
            # While rows stream, DuckDB gives every error the same class.
            if limited and self._seconds_used + time.monotonic() - started >= seconds:
                raise _past_limit(too_long) from None
            if limited and "max_temp_directory_size" in str(error):
                raise _past_limit(
                    f"the statement needs more disk than the limit of {self._megabytes()}"
                ) from None
            if limited and isinstance(error, duckdb.OutOfMemoryException):
                raise _past_limit(
                    f"the statement needs more memory than the limit of {self._memory / 1e6:,.0f} MB"
                ) from None
            if isinstance(error, duckdb.OutOfMemoryException | duckdb.IOException):
                raise
            if isinstance(error, duckdb.PermissionException):
                raise outside_error("files, extensions or the network") from None
            raise self._translated(str(error), rewritten) from None
        finally:
            timer.cancel()
            self._seconds_used += time.monotonic() - started

    def _lock(self) -> None:
        """Set the limits on memory and disk, and forbid any further change of settings."""
        if not self._locked:
            self._settle_strays()
            if self.statement.no_limits:
                self._raise_limit(self._budget)
            else:
                self._raise_limit(self._allowed(limits.SQL_BYTES))
                self.run(f"SET max_temp_directory_size = '{self._allowed(limits.SQL_BYTES)}B'")
            # The engine can't raise the limit by itself from now on.
            self._budget = self._memory
            self.run("SET lock_configuration = true")
            self._locked = True

    def _settle_strays(self) -> None:
        """Keep a field that no row has from being taken for something else, such as an outer table's column.

        The sources' columns depend on the data, and the meaning of a statement must not.
        """
        if not self.sources or self.statement.tree is None:
            return
        tables = {
            name.lower(): {*map(str.lower, rows.table.mapping.stored_fields)}
            for name, rows in self.fetched.items()
        }
        columns = [(source.call, source.columns) for source in self.sources]
        for name, calls, alone in stray_columns(self.statement.tree, columns, tables):
            sources = [source for source in self.sources if source.call in calls and (alone or source.rows)]
            # The columns of `keys()` are always the same, so the usual rules of SQL hold there.
            sources = [source for source in sources if source.call.function != "keys"]
            for source in sources:
                if name.lower() not in source.columns:
                    source.settle(name)
                if name.lower() in source.columns:
                    break
            else:
                if sources:
                    raise self.statement.error(
                        f"there is no column {quoted(name)} in {sources[0].name}",
                        hint=f"{self._columns(name)}\n"
                        f"For a column of an outer table, put that table in front: TABLE.{name}",
                    )

    def _allowed(self, limit: int) -> int:
        """Return a limit as it stands for this statement: it grows with the rows that were fetched."""
        return limit + limit * self._bytes_read() // limits.SQL_INPUT_BYTES

    def _bytes_read(self) -> int:
        read: list[FetchedRows | Source] = [*self.fetched.values(), *self.sources]
        return sum(rows.size for rows in read)

    def _most_rows(self, width: int) -> int:
        return self._allowed(limits.SQL_BYTES) // size_of(1, width)

    def _megabytes(self) -> str:
        return f"{self._allowed(limits.SQL_BYTES) / 1e6:,.0f} MB"

    def _translated(self, text: str, rewritten: bool) -> EtlError:
        """Turn the JSON of a DuckDB error into an error that points at the user's text."""
        statement = self.statement
        details, message = _details(text)
        position = None
        if rewritten:
            found = statement.mentions(details["name"]) if "name" in details else None
            position = found and found.start()
        elif "position" in details:
            position = len(statement.text.encode()[: int(details["position"])].decode(errors="ignore"))
        first, _, rest = message.strip().partition("\n")
        if details.get("error_subtype") == "COLUMN_NOT_FOUND" or "does not have a column" in first:
            name = details.get("name") or first.rpartition('named "')[2].rstrip('"')
            return statement.error(f"there is no column {quoted(name)} here", position, self._columns(name))
        if details.get("name", "").lower() in KEY_FUNCTIONS and details.get("type") == "Table Function":
            return statement.error(
                f"this form of the statement isn't supported with {details['name']}()",
                position,
                "Write it in a simpler form.",
            )
        if self.sources and '"unnamed_query' in first:
            return statement.error(
                "in this form of the statement, the function needs an alias",
                hint=f"For example: {self.sources[0].name} AS t",
            )
        # The list of a function's signatures can fill a screen.
        hint = rest.partition("Candidate functions:")[0].strip()
        return statement.error(first[:1].lower() + first[1:], position, hint or None)

    def _columns(self, name: str) -> str:
        """Return the hint for an unknown column, which lists the real ones."""
        lines = []
        known = {name: list(rows.table.mapping.stored_fields) for name, rows in self.fetched.items()}
        known |= {source.name: source.known_names for source in self.sources}
        for owner, fields in known.items():
            more = ", …" if len(fields) > _NAMES_SHOWN else "."
            lines.append(f"{owner} has: {', '.join(fields[:_NAMES_SHOWN])}{more}")
        close = suggestion(name, [field for fields in known.values() for field in fields])
        if close and close.lower() != name.lower():
            lines.insert(0, f"Did you mean {close}?")
        elif f'"{name}"' in self.statement.text:
            lines.append("Text goes in single quotes; double quotes name a column.")
        return "\n".join(lines)


def _details(text: str) -> tuple[dict[str, Any], str]:
    """Return the parts of a DuckDB error, and its message."""
    try:
        details = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
        return details, details["exception_message"]
    except (ValueError, KeyError):
        return {}, text


def size_of(rows: int, width: int, texts: Iterable[Column] = ()) -> int:
    """Return the size of some rows, as the limits count it. `texts` are their columns that hold text."""
    return rows * (_ROW_BYTES + width * _CELL_BYTES) + sum(
        sum(map(len, filter(None, text))) for text in texts
    )


def _past_limit(message: str) -> GuardError:
    return GuardError(
        message,
        hint="Check that every join has a condition. If the statement is right, add "
        + option("no_limits")
        + ".",
    )
