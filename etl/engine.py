"""The DuckDB session in which one command does its bulk work, with a private folder to spill into."""

import bisect
import itertools
import os
import re
import threading
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import duckdb
import msgspec

from etl import tuning
from etl.errors import ServerError, UsageError, option, quoted
from etl.relation import Relation, literal
from etl.workspace import Workspace

_MEGABYTE = 1_000_000
_MOST_EXPECTED = 1000 * _MEGABYTE
_LEAST_BUDGET = 16 * _MEGABYTE
_WIDE = 200
_MOST_AGGREGATES = 1_000
_LEAST_STACKED = 100
_LITERAL_OR_COLUMN = re.compile(r"'[^']*'|\b(?:r\.)?([a-z][0-9]+)\b")
_AMPLE = 20
_EXCESS_BYTES = 4 * _MEGABYTE
_MOST_THREADS = 4
_CHUNK_ROWS = 50_000
_JSON_LINE_BYTES = 1 << 24
_KEPT_BLOCK_BYTES = 16 * _MEGABYTE

TextRows = Sequence[Sequence[str | None]]


class Engine:
    """A DuckDB session. SQL goes in as text with quoted literals: parameters would make DuckDB import pandas.

    It starts with a small memory limit, so that a large job spills to disk and leaves memory to Redis. The
    limit grows with the input, and whenever a query can't run within it, up to the budget. The budget is
    `memory_limit`, such as "2GB", or else about half of what the machine or the container has.
    """

    def __init__(self, memory_limit: str | None = None) -> None:
        given = None if memory_limit is None else parse_size(memory_limit)
        _keep_freed_memory()
        self._workspace = Workspace()
        self.folder = self._workspace.path
        self._numbers = itertools.count()
        self._input_bytes = 0
        self._workers = min(os.cpu_count() or 1, _MOST_THREADS)
        self._threads = threading.local()
        self._first_thread = threading.current_thread()
        # DuckDB takes some 20 ms to start, in which the caller can read its mappings and files.
        starter = ThreadPoolExecutor(1)
        self._started = starter.submit(self._start, given)
        starter.shutdown(wait=False)

    @property
    def db(self) -> duckdb.DuckDBPyConnection:
        """The connection of the thread that made the engine."""
        return self._started.result()

    @property
    def machine_memory(self) -> int:
        """The bytes of memory that the machine has, or the container."""
        self._started.result()
        return self._machine_memory

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self.db.close()
        finally:
            self._workspace.close()
        if not isinstance(error, duckdb.OutOfMemoryException | duckdb.IOException):
            return
        if isinstance(error, duckdb.IOException) or _is_disk_full(error):
            raise ServerError(
                f"ran out of disk space for working files: {str(error).splitlines()[0]}",
                hint="Point TMPDIR at a disk with room for about five times the input.",
            ) from error
        raise ServerError(
            f"the work needs more than the {self._memory // _MEGABYTE:,} MB of memory that it may use",
            hint="Give it a machine with more, or let a load use more with "
            + option("memory_limit", placeholder="SIZE")
            + ".",
        ) from error

    def expect(self, input_bytes: int) -> None:
        """Raise the memory limit for this much more input. What doesn't fit spills to disk."""
        self._input_bytes += input_bytes
        self._raise_limit(min(2 * self._input_bytes, _MOST_EXPECTED))

    def expect_columns(self, count: int) -> None:
        """Prepare for queries over this many columns."""
        if count > _WIDE:
            # The time of the first grows by the square of the columns, and that of the second even faster.
            self.run("SET disabled_optimizers = 'common_subexpressions,projection_placement'")

    @contextmanager
    def unlimited_for(self, most_bytes: int) -> Iterator[None]:
        """Lift the memory limit for work that is known to fit. A limit slows the filling of a wide table."""
        self._started.result()
        fits = most_bytes < self._memory
        self.run(f"SET memory_limit = '{self._memory * (_AMPLE if fits else 1)}B'")
        try:
            yield
        finally:
            self.run(f"SET memory_limit = '{self._memory}B'")

    @contextmanager
    def sharing_cores(self) -> Iterator[None]:
        """Use fewer threads, for work that runs several queries side by side."""
        self.run(f"SET threads = {max(self._workers - 2, 1)}")
        yield
        self.run(f"SET threads = {self._workers}")

    def name(self, stem: str) -> str:
        """Make a new name for a table or a view."""
        return f"{stem}_{next(self._numbers)}"

    def path(self, suffix: str) -> Path:
        """Make a plain name for a new file, in the only folder that this session may read."""
        return self.folder / (self.name("file") + suffix)

    def run(self, sql: str) -> None:
        """Run SQL that gives no result."""
        self._execute(sql)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Return all the rows of a query."""
        return self._execute(sql).fetchall()

    def value(self, sql: str) -> Any:
        """Return the first cell of a query's first row."""
        return self.rows(sql)[0][0]

    def aggregates(self, items: Sequence[str], relation: Relation | str) -> list[Any]:
        """Return these aggregates of a relation. Very many take several passes.

        Each takes DuckDB up to 100 KB, and planning them takes time by the square of their number.
        """
        found = self._stacked_aggregates(items, relation) if len(items) > _WIDE else {}
        rest = [item for item in items if item not in found]
        for at in range(0, len(rest), _MOST_AGGREGATES):
            lot = rest[at : at + _MOST_AGGREGATES]
            found.update(zip(lot, self.rows(f"SELECT {', '.join(lot)} FROM {relation}")[0], strict=True))
        return [found[item] for item in items]

    def _stacked_aggregates(self, items: Sequence[str], relation: Relation | str) -> dict[str, Any]:
        """Compute the aggregates that differ only in their columns, by stacking those columns into one.

        That is planned once for all columns, but is slower for each row. So it suits only few rows.
        """
        if not 0 < self.count(relation) <= tuning.STACKED_ROWS:
            return {}
        described = self._execute(f"FROM {relation} LIMIT 0").description
        types = {name: str(type) for name, type, *_ in described}
        groups: dict[tuple[str, ...], dict[str, list[str]]] = {}
        for item in items:
            template, columns = _with_slots(item, types)
            groups.setdefault((template, *(types[column] for column in columns)), {})[item] = columns
        found: dict[str, Any] = {}
        for (template, *slots), group in groups.items():
            if slots and len(group) >= _LEAST_STACKED:
                lists = enumerate(zip(*group.values(), strict=True))
                stacks = "".join(f", unnest([{', '.join(columns)}]) AS slot_{n}" for n, columns in lists)
                stacked = f"(SELECT *, unnest(range({len(group)})) AS item{stacks} FROM {relation})"
                rows = self.rows(f"SELECT {template} FROM {stacked} GROUP BY item ORDER BY item")
                found.update(zip(group, (value for (value,) in rows), strict=True))
        return found

    def table(self, stem: str, select: str) -> str:
        """Keep the result of `select` as a table, and return its name."""
        name = self.name(stem)
        self.run(f"CREATE TABLE {name} AS {select}")
        return name

    def counted_table(self, stem: str, select: str) -> tuple[str, int]:
        """Keep the result of `select` as a table, and return its name and its number of rows."""
        name = self.name(stem)
        return name, self.value(f"CREATE TABLE {name} AS {select}")

    def union(self, stem: str, selects: Sequence[str]) -> str:
        """Return a relation with the rows of all these queries, in order."""
        if len(selects) <= tuning.PARTS_READ_IN_PLACE:
            return f"({' UNION ALL '.join(selects)})"
        name = self.table(stem, selects[0])
        for select in selects[1:]:
            self.run(f"INSERT INTO {name} {select}")
        return name

    def chunks(self, select: str) -> Iterator[list[tuple[Any, ...]]]:
        """Give the result of `select` a part at a time. This thread must run no other query meanwhile."""
        result = self._execute(select)
        while chunk := result.fetchmany(_CHUNK_ROWS):
            yield chunk

    def large_rows(self, select: str) -> Iterator[tuple[Any, ...]]:
        """Give rows that hold whole batches of commands. This thread must run no other query meanwhile.

        Fetching them all at once would keep the thread that sends waiting for the interpreter.
        """
        result = self._execute(select)
        while row := result.fetchone():
            yield row

    def view(self, stem: str, select: str) -> str:
        """Define a view, and return its name."""
        name = self.name(stem)
        self.run(f"CREATE VIEW {name} AS {select}")
        return name

    def windows(
        self, relation: Relation | str, size: int, *, first: int = 0, excess: str | None = None
    ) -> Iterator[str]:
        """Cut a relation into subqueries by `ranges`, to work on it in bounded memory."""
        for start, end in self.ranges(relation, size, first=first, excess=excess):
            yield f"(FROM {relation} WHERE pos >= {start} AND pos < {end})"

    def ranges(
        self, relation: Relation | str, size: int, *, first: int = 0, excess: str | None = None
    ) -> Iterator[tuple[int, int]]:
        """Give the start and end of ranges that cover a relation's `pos`.

        With `first`, they start that small and grow to `size`. `excess` gives the bytes by which a row is
        longer than `size` allows for: a range ends early where those add up.
        """
        start, last = self.rows(f"SELECT coalesce(min(pos), 0), coalesce(max(pos), -1) FROM {relation}")[0]
        cuts = [last + 1]
        if excess:
            long = f"(FROM (SELECT pos, {excess} AS excess FROM {relation}) WHERE excess > 0)"
            running = f"(SELECT pos, sum(excess) OVER (ORDER BY pos) // {_EXCESS_BYTES} AS lot FROM {long})"
            cuts[:0] = [
                pos
                for (pos,) in self.rows(
                    f"SELECT min(pos) FROM {running} WHERE lot > 0 GROUP BY lot ORDER BY 1"
                )
            ]
        step = min(first or size, size)
        while start <= last:
            end = min(start + step, cuts[bisect.bisect(cuts, start)])
            yield start, end
            start, step = end, min(step + step // 2 + 1, size)

    def numbered(self, stem: str, select: str) -> str:
        """Keep the result of `select`, and return it with a column `pos` that counts the rows."""
        return f"(SELECT rowid AS pos, * FROM {self.table(stem, select)})"

    def count(self, relation: Relation | str, where: str = "true") -> int:
        """Count the rows of a relation that meet a condition."""
        return int(self.value(f"SELECT count(*) FROM {relation} WHERE {where}"))

    def table_of(
        self, stem: str, columns: Sequence[str], chunks: Iterable[TextRows], *, binary_ok: bool = False
    ) -> str:
        """Make a table of text columns from chunks of Python rows, in order.

        With `binary_ok`, a cell that isn't UTF-8 becomes a NUL, which equals no cell of any file.
        """
        path = self.path(".jsonl")
        encode = _encode_marking_binary if binary_ok else _encode
        with path.open("wb") as file:
            size = sum(file.write(encode(chunk)) for chunk in chunks)
        if not size:
            return self.table(stem, f"SELECT {', '.join(f'NULL::VARCHAR AS {c}' for c in columns)} LIMIT 0")
        cells = ", ".join(f"cells[{number}] AS {column}" for number, column in enumerate(columns, 1))
        name = self.table(
            stem,
            f"SELECT {cells} FROM {self.json_lines(path, {'cells': 'VARCHAR[]'}, records=False)}",
        )
        path.unlink()
        return name

    def json_lines(self, path: Path, types: dict[str, str], *, records: bool = True, longest: int = 0) -> str:
        """Return SQL that reads one of this session's files. Without `records`, each line is one value."""
        columns = ", ".join(f"{name}: '{type}'" for name, type in types.items())
        return (
            f"read_json({literal(str(path))}, format = 'newline_delimited', records = {records}, "
            f"columns = {{{columns}}}, hive_partitioning = false, "
            f"maximum_object_size = {max(longest + 1, _JSON_LINE_BYTES)})"
        )

    def _start(self, budget: int | None) -> duckdb.DuckDBPyConnection:
        db = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "temp_directory": str(self.folder / "spill"),
                # Nothing is kept, and a checkpoint would only copy every table.
                "checkpoint_threshold": "1000TB",
                "threads": self._workers,
            }
        )
        _hide_progress_bar(db)
        # DuckDB's own default is 80% of the machine's memory, or of a container's limit.
        [(default,)] = db.execute("SELECT current_setting('memory_limit')").fetchall()
        self._machine_memory = parse_size(default) * 5 // 4
        self._budget = budget or self._machine_memory // 2
        self._memory = min(tuning.FIRST_MEMORY_LIMIT, self._budget)
        db.execute(
            f"SET allowed_directories = [{literal(str(self.folder))}]; SET enable_external_access = false; "
            f"SET memory_limit = '{self._memory}B'"
        )
        return db

    def _execute(self, sql: str) -> duckdb.DuckDBPyConnection:
        """Run one statement. If it runs out of memory it has changed nothing, and is tried with more."""
        cursor = self._cursor()
        while True:
            limit = self._memory
            try:
                return cursor.execute(sql)
            except duckdb.OutOfMemoryException as error:
                if limit >= self._budget or _is_disk_full(error):
                    raise
                self._raise_limit(2 * limit)

    def _raise_limit(self, limit: int) -> None:
        cursor = self._cursor()
        if (limit := min(limit, self._budget)) > self._memory:
            self._memory = limit
            cursor.execute(f"SET memory_limit = '{limit}B'")

    def _cursor(self) -> duckdb.DuckDBPyConnection:
        """Return this thread's own cursor."""
        if threading.current_thread() is self._first_thread:
            return self.db
        if not hasattr(self._threads, "cursor"):
            self._threads.cursor = self.db.cursor()
            _hide_progress_bar(self._threads.cursor)
        cursor: duckdb.DuckDBPyConnection = self._threads.cursor
        return cursor


def parse_size(text: str) -> int:
    """Return the bytes that a size such as `500MB` or `1.5 GiB` stands for, or raise UsageError."""
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([MGTP])(I?)B?", text.upper())
    size = int(float(found[1]) * (1024 if found[3] else 1000) ** "  MGTP".index(found[2])) if found else 0
    if size < _LEAST_BUDGET:
        hint = f"Write at least {_LEAST_BUDGET // _MEGABYTE}MB, as in 800MB or 4GB."
        raise UsageError(f"{quoted(text)} can't be the memory limit", hint=hint)
    return size


def _with_slots(sql: str, known: Container[str]) -> tuple[str, list[str]]:
    """Put slot_0, slot_1, … in place of numbered columns such as f7, and return those columns too."""
    slots: dict[str, str] = {}

    def slot(found: re.Match[str]) -> str:
        return slots.setdefault(found[1], f"slot_{len(slots)}") if found[1] in known else found[0]

    return _LITERAL_OR_COLUMN.sub(slot, sql), list(slots)


def _keep_freed_memory() -> None:
    """Have the C library use freed buffers again, and not ask the system for fresh pages for each one.

    glibc keeps up to twice the size of the largest block that it has freed. This block is never touched.
    """
    bytes(_KEPT_BLOCK_BYTES)


def _hide_progress_bar(db: duckdb.DuckDBPyConnection) -> None:
    # In a Jupyter kernel without ipywidgets the bar is off, and setting it is an error.
    if db.execute("SELECT current_setting('enable_progress_bar')").fetchall() == [(True,)]:
        db.execute("SET enable_progress_bar = false")


def _is_disk_full(error: BaseException) -> bool:
    return "max_temp_directory_size" in str(error)


def _encode(rows: TextRows) -> bytes:
    return msgspec.json.Encoder().encode_lines(rows)


def _encode_marking_binary(rows: TextRows) -> bytes:
    try:
        return _encode(rows)
    except UnicodeEncodeError:
        return _encode([[cell if not cell or is_text(cell) else "\0" for cell in row] for row in rows])


def is_text(reply: str) -> bool:
    """Say whether a string from Redis was UTF-8."""
    return reply.encode(errors="ignore").decode() == reply
