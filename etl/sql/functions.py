"""Reads the rows of `hashes()`, `keys()` and `stream()` into a statement's session.

Each function becomes a table macro that picks a view by its argument, so the statement runs as it is written.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import datetime
from typing import Any, ClassVar, NamedTuple

from sqlglot import exp

from etl import limits
from etl.errors import GuardError, UsageError, quoted
from etl.progress import Progress
from etl.relation import identifier, literal
from etl.scan.columns import as_json, escaped_bytes, folded, read_hashes, read_keys
from etl.scan.request import check_pattern
from etl.server.topology import Server
from etl.sql.calls import Call, names_of_aliases
from etl.sql.session import Session, size_of
from etl.sql.times import Span, span_needed
from etl.streams.columns import ColumnPage
from etl.streams.days import DayStreams
from etl.streams.model import FIELD_PREFIX, as_dict, ms_of, timestamp_of
from etl.streams.read import field_names, pages_between
from etl.streams.stream import archive_if_any

_NAMES_KEPT = 100
_CELLS_IN_A_LINE = 200_000


class Batch(NamedTuple):
    """Some rows, as columns."""

    rows: int
    built_in: Mapping[str, Sequence[Any]]
    fields: Mapping[str, Sequence[str | None]]


def add_calls(
    session: Session,
    calls: Sequence[Call],
    params: Mapping[str, Any],
    server: Server,
    progress: Progress,
    *,
    read: bool = True,
) -> list[str]:
    """Make the functions callable in the session, and return the plan of each call as text.

    Without `read` they have no rows, which is enough to check the statement.
    """
    sources = [_SOURCES[call.function](session, call, params, server, progress) for call in calls]
    for source in sources:
        source.fill(source.batches() if read else ())
        if read:
            source.add_shadowed_fields()
        session.sources.append(source)
    for function in {call.function for call in calls}:
        views = [it for it in sources if it.call.function == function]
        cases = " ".join(f"WHEN {literal(it.call.argument)} THEN {literal(it.view)}" for it in views)
        session.run(f"CREATE MACRO {function}(given) AS TABLE FROM query_table(CASE given {cases} END)")
    return [source.plan() for source in sources]


class _Source:
    """The rows of one call. A subclass says how they are read."""

    STORED: ClassVar[dict[str, str]]
    """The type of each built-in column that is read from Redis."""
    COMPUTED: ClassVar[dict[str, str]] = {}
    """The SQL of each built-in column that is worked out from the first stored one."""
    HAS_FIELDS: ClassVar[bool] = True

    def __init__(
        self, session: Session, call: Call, params: Mapping[str, Any], server: Server, progress: Progress
    ) -> None:
        self.call = call
        self.name = str(call)
        self.view = session.name("call")
        self.size = 0
        self._session = session
        self._server = server
        self._progress = progress
        built_in = [*self.STORED, *self.COMPUTED]
        named = {*map(folded, call.names)}
        # Such a name may be one that `_column_names` makes up, so it says nothing about the field.
        made_up = any(name.startswith(FIELD_PREFIX) or "#" in name or "\\" in name for name in named)
        self._whole = call.takes_all or made_up
        self._named = [name for name in call.names if folded(name) not in built_in]
        self._wanted = named.difference(built_in)
        self._built_in = [name for name in built_in if call.takes_all or name in named]
        self._seen = dict.fromkeys(built_in)
        self._shown: dict[str, str] = {}
        self._absent: list[str] = []
        self._table = ""
        self.rows = 0
        self.prepare(params)

    def prepare(self, params: Mapping[str, Any]) -> None:
        """Check the argument, before anything is read."""
        check_pattern(self.call.argument)

    def batches(self) -> Iterator[Batch]:
        """Read the rows from Redis."""
        raise NotImplementedError

    def plan(self) -> str:
        """Return what is read, in words."""
        raise NotImplementedError

    def exists_elsewhere(self, name: str) -> bool:
        """Return whether a row that wasn't read has this field."""
        return False

    @property
    def columns(self) -> set[str]:
        return {*map(str.lower, self._shown)}

    @property
    def known_names(self) -> list[str]:
        return [*map(escaped_bytes, self._seen)]

    def fill(self, batches: Iterable[Batch]) -> None:
        """Make the view of these rows. They wait in a file, as a line of JSON for each batch."""
        session, first = self._session, next(iter(self.STORED))
        stored = {name: type for name, type in self.STORED.items() if name in self._built_in}
        if not self.COMPUTED.keys().isdisjoint(self._built_in):
            stored[first] = self.STORED[first]
        columns: dict[str, str] = {}
        path, longest = session.path(".jsonl"), 0
        with path.open("wb") as file:
            for rows, built_in, fields in batches:
                line: dict[str, Any] = {"count": rows, **{name: built_in[name] for name in stored}}
                for field, values in fields.items():
                    if field in columns or values.count(None) < rows:
                        line[columns.setdefault(field, f"f{len(columns)}")] = values
                self._check_width(len(columns))
                size = file.write(as_json(line) + b"\n")
                longest, self.rows = max(longest, size), self.rows + rows
                self.size += size + size_of(rows, len(line) - 1)
        types = stored | dict.fromkeys(columns.values(), "VARCHAR")
        lists = {"count": "BIGINT"} | {name: f"{type}[]" for name, type in types.items()}
        cells = ["unnest(range(count)) AS place", *(f"unnest({name}) AS {name}" for name in types)]
        session.expect_columns(len(types))
        lines = session.json_lines(path, lists, longest=longest)
        # DuckDB reserves far more for each column of a new table than a few rows use.
        with session.unlimited_for(self.size):
            self._table = session.table("rows", f"SELECT {', '.join(cells)} FROM {lines}")
        path.unlink()
        self._shown = {name: self.COMPUTED.get(name, name) for name in self._built_in}
        self._shown |= {name: columns[field] for field, name in self._column_names([*columns]).items()}
        found = {*map(folded, self._shown)}
        self._absent = [name for name in self._named if folded(name) not in found] * self.HAS_FIELDS
        self._define_view()

    def add_shadowed_fields(self) -> None:
        """Add nulls for the fields that only unread rows have, where SQL would otherwise take an alias."""
        tree = self._session.statement.tree
        aliases = names_of_aliases(tree) if tree and self._absent else ()
        for name in {folded(it): it for it in self._absent if it.lower() in aliases}.values():
            if self.exists_elsewhere(name):
                self._absent = [other for other in self._absent if folded(other) != folded(name)]
                self._shown[name] = "NULL::VARCHAR"
                self._define_view()

    def lacks(self, message: str) -> str | None:
        """Return the column that an error of DuckDB's is about, if no row that was read has it."""
        if "column" in (message := folded(message)):
            return next((name for name in self._absent if f'"{folded(name)}"' in message), None)
        # In a subquery, DuckDB takes an unknown `s.zip` for a column of an outer table `s`.
        for node in self.call.nodes:
            if f'table "{(alias := node.alias.lower() or self.call.function)}"' in message:
                columns = (it.name for it in node.root().find_all(exp.Column) if it.table.lower() == alias)
                return next(filter(self._absent.__contains__, columns), None)
        return None

    def settle(self, name: str) -> None:
        """Add a column of nulls, unless there are rows and its name must be a mistake."""
        self._absent = [other for other in self._absent if folded(other) != folded(name)]
        if not self.rows or self.exists_elsewhere(name):
            self._shown[name] = "NULL::VARCHAR"
            self._define_view()

    def _define_view(self) -> None:
        shown = ", ".join(f"{sql} AS {identifier(name)}" for name, sql in self._shown.items())
        # A view needs a column, even if the statement only counts its rows.
        shown = shown or f"NULL AS {identifier(self.view)}"
        self._session.run(f"CREATE OR REPLACE VIEW {self.view} AS SELECT {shown} FROM {self._table}")

    def _of_records(self, records: Sequence[Sequence[Any]]) -> Iterator[Batch]:
        """Turn records of the form `[key or id, [name, value, …]]` into columns of the wanted fields."""
        first = next(iter(self.STORED))
        heads, flats = zip(*records, strict=True)
        if len({*map(len, flats)}) == 1:
            # Most programs write the same fields every time, and then no record needs a look of its own.
            cells = [*zip(*flats, strict=True)]
            alike = {
                names[0]: values
                for names, values in zip(cells[::2], cells[1::2], strict=True)
                if names.count(names[0]) == len(names)
            }
            if 2 * len(alike) == len(cells):
                yield Batch(len(heads), {first: heads}, {name: alike[name] for name in self._chosen(alike)})
                return
        rows = [*map(as_dict, flats)]
        every: dict[str, str] = {}
        for row in rows:
            every |= row
        chosen = self._chosen(every)
        self._check_width(len(chosen))
        step = _CELLS_IN_A_LINE // (len(chosen) + 1)
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            fields = {name: [row.get(name) for row in part] for name in chosen}
            yield Batch(len(part), {first: heads[start : start + step]}, fields)

    def _chosen(self, names: Iterable[str]) -> list[str]:
        """Return the wanted ones of these fields, and keep some of the names for messages."""
        names = [*names]
        self._seen |= dict.fromkeys(names[: max(_NAMES_KEPT - len(self._seen), 0)])
        return names if self._whole else [name for name in names if folded(name) in self._wanted]

    def _fields_in_words(self) -> str:
        return "every field" if self._whole else ", ".join(self._named) or "no field"

    def _check_width(self, fields: int) -> None:
        if fields > limits.COLUMNS:
            raise GuardError(
                f"{self.name} has more fields than the limit of {limits.COLUMNS:,} columns",
                hint="Name the columns that you need, instead of *.",
            )

    def _column_names(self, fields: Sequence[str]) -> dict[str, str]:
        """Give each field a name that SQL can tell from the others, although SQL ignores case."""
        alike: dict[str, list[tuple[str, str]]] = {}
        for field in fields:
            name = escaped_bytes(field).replace("\0", "\\x00")
            if not name or folded(name) in (*self.STORED, *self.COMPUTED):
                name = FIELD_PREFIX + name
            alike.setdefault(folded(name), []).append((name, field))
        names: dict[str, str] = {}
        taken, used = {*alike}, {*map(folded, self.call.names)}
        for common, twins in alike.items():
            twins.sort(key=lambda twin: (twin[0] not in self.call.names, twin))
            if len(twins) > 1 and common in used and sum(it in self.call.names for it, _ in twins) != 1:
                first, second = twins[0][0], twins[1][0]
                raise UsageError(
                    f"{self.name} has the fields {quoted(first)} and {quoted(second)}, and SQL ignores case",
                    hint=f"Spell one as it is stored. For both, write {identifier(first)} and "
                    f"{identifier(second + '#2')}.",
                )
            names[twins[0][1]], number = twins[0][0], 1
            for name, field in twins[1:]:
                while f"{common}#{(number := number + 1)}" in taken:
                    pass
                names[field] = f"{name}#{number}"
        return {field: names[field] for field in fields}


class _Hashes(_Source):
    """`hashes(PATTERN)`: a row for each hash."""

    STORED: ClassVar = {"key": "VARCHAR"}

    def batches(self) -> Iterator[Batch]:
        named = None if self._whole else self._named
        found = read_hashes(self._server, self.call.argument, named, limits.COLUMNS, self._progress)
        with closing(found):
            for keys, columns, records, other_names in found:
                self._chosen(other_names)
                if keys:
                    yield Batch(len(keys), {"key": keys}, columns)
                if records:
                    yield from self._of_records(records)

    def plan(self) -> str:
        pattern = self._server.keys.plain(self.call.argument)
        return f"{self.name}: SCAN for {pattern}, and read {self._fields_in_words()} of each hash."


class _Keys(_Source):
    """`keys(PATTERN)`: a row for each key of any type."""

    STORED: ClassVar = {"key": "VARCHAR", "type": "VARCHAR", "ttl": "BIGINT", "value": "VARCHAR"}
    HAS_FIELDS = False

    def batches(self) -> Iterator[Batch]:
        found = read_keys(self._server, self.call.argument, self._progress, values="value" in self._built_in)
        with closing(found):
            for columns in found:
                yield Batch(len(columns[0]), dict(zip(self.STORED, columns, strict=True)), {})

    def plan(self) -> str:
        parts = "type, time to live and value" if "value" in self._built_in else "type and time to live"
        pattern = self._server.keys.plain(self.call.argument)
        return f"{self.name}: SCAN for {pattern}, and read each key's {parts}."


class _Entries(_Source):
    """`stream(NAME)`: a row for each entry, in Redis or in the archive."""

    _MS = "TRY_CAST(split_part(id, '-', 1) AS BIGINT)"
    STORED: ClassVar = {"id": "VARCHAR"}
    COMPUTED: ClassVar = {"time": f"epoch_ms(CASE WHEN {_MS} <= {ms_of(datetime.max)} THEN {_MS} END)"}

    def prepare(self, params: Mapping[str, Any]) -> None:
        statement = self._session.statement
        self._days = DayStreams(self._server, self.call.argument)
        self._span = span_needed(statement, self.call.nodes, params, self._session.evaluate)

    def batches(self) -> Iterator[Batch]:
        with (
            archive_if_any(self._days, self._session.statement.es) as indices,
            self._progress.stage(f"reading {self.call.argument}", unit="entries") as advance,
        ):
            for page in pages_between(self._days, indices, *self._span.positions(), self._chosen):
                if isinstance(page, ColumnPage):
                    advance(len(page.ids))
                    yield Batch(len(page.ids), {"id": page.ids}, page.fields)
                else:
                    advance(len(page))
                    yield from self._of_records(page)

    def exists_elsewhere(self, name: str) -> bool:
        if self._span == Span():
            return False
        wanted = folded(name).removeprefix(FIELD_PREFIX)
        with (
            archive_if_any(self._days, self._session.statement.es) as indices,
            self._progress.stage(f"looking for {name} in {self.call.argument}"),
        ):
            return any(folded(field) == wanted for field in field_names(self._days, indices))

    def plan(self) -> str:
        ends = [
            f"{word} {timestamp_of(int(ms))}"
            for word, ms in zip(("from", "to"), self._span, strict=True)
            if 0 <= ms <= ms_of(datetime.max)
        ]
        entries = (
            "no entry"
            if self._span.last < 0
            else " ".join(["the entries", *ends] if ends else ["every entry"])
        )
        return f"{self.name}: read {entries}, and keep {self._fields_in_words()}."


_SOURCES: dict[str, type[_Source]] = {"hashes": _Hashes, "keys": _Keys, "stream": _Entries}
