"""What the extract stage is given, and what it hands on."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, TypedDict, overload

import msgspec

from etl.errors import DataError, Problem, UsageError, option
from etl.mapping.model import FieldType, Mapping

REASON_COLUMN = "etl_reject_reason"
"""The last column of a rejects file."""
_OWN = "It loads each mapping of the project from its own `input`."

Quote = Literal['"', "none"]
Escape = Literal["backslash", "none"]
PassedOver = Literal["title", "header", "blank", "rule", "skipped", "total", "note"]
"""The kinds of line that are no row."""


class FormatArguments(TypedDict, total=False):
    """The library's keywords that say how to fetch and read an input. Each does what its flag does."""

    encoding: str | None
    delimiter: str | None
    quote: Quote | None
    escape: Escape | None
    skip: str | None
    sheet: str | None
    query: str | None
    from_table: str | None
    command: str | None
    fetch_timeout: str | None


class ReadArguments(FormatArguments, total=False):
    """The keywords that `Store.load` and `Store.verify` share."""

    mapping: str | Path | Mapping | dict[str, Any] | None
    table: str | Sequence[str] | None
    all: bool
    configs: str | Path | None
    files: Literal["latest", "parts"] | None
    memory_limit: str | None


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What a command says about its inputs. Each option outranks the mapping's key of the same name."""

    mapping: str | Path | Mapping | dict[str, Any] | None = None
    table: str | None = None
    all: bool = False
    """Take every mapping of the project that has an `input`."""
    tables: tuple[str, ...] = ()
    """The tables that `all` is limited to, if any."""
    configs: str | Path | None = None
    files: Literal["latest", "parts"] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quote: Quote | None = None
    escape: Escape | None = None
    skip: str | None = None
    sheet: str | None = None
    query: str | None = None
    from_table: str | None = None
    command: str | None = None
    fetch_timeout: str | None = None
    remap: bool = False
    memory_limit: str | None = None

    @classmethod
    def of(cls, table: str | Sequence[str] | None = None, **others: Any) -> "ReadOptions":
        """Make the options from the library's keywords, where `table` may be a list."""
        if table is None:
            return cls(**others)
        tables = (table,) if isinstance(table, str) else tuple(table)
        if not tables:
            raise UsageError(option("table", ...) + " is an empty list", hint="Leave it out for every table.")
        if others.get("all"):
            return cls(tables=tuple(name for names in tables for name in names.split(",")), **others)
        if len(tables) > 1:
            raise UsageError(
                option("table", ...) + " is given more than once",
                hint="Keep one. To load several tables from their own inputs, add " + option("all") + ".",
            )
        return cls(table=tables[0], **others)

    def takes_own_inputs(self, paths: Sequence[object]) -> bool:
        """Say whether the data is to come from the mappings' own `input`, since no other is named."""
        for name in ("mapping", "command", "query", "from_table"):
            if self.all and getattr(self, name) is not None:
                raise UsageError(option("all", ...) + " can't be used with " + option(name, ...), hint=_OWN)
        if self.all and paths:
            raise UsageError(option("all", ...) + " takes no file", hint=_OWN)
        return not paths and (self.command, self.query, self.from_table) == (None, None, None)


class Export(NamedTuple):
    """Says that a file has the header of the table's own export. A usual file may have that header too."""

    certain: bool
    """The mapping says that usual files have another separator, or other columns."""
    verbatim: bool = True
    """The header's quotes and the file's encoding are those of an export too."""


class Unreadable(NamedTuple):
    """A column whose values can't be read. That only matters if a field takes it."""

    error: DataError
    binary: bool = False
    """It holds bytes and not text, so inference leaves it out."""


class Doubt(NamedTuple):
    """Records that may be no rows, such as headings. The load stops if it would store one of them."""

    places: Sequence[int]
    error: Callable[[], DataError]


@dataclass(frozen=True)
class MalformedRow:
    """A record that doesn't fit the header. None of its cells can be trusted, not even its id."""

    problem: Problem
    cells: Sequence[str]


class MalformedRows(Sequence[MalformedRow]):
    """Malformed rows that are kept on disk, since a large file may have no others."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets = array("q")

    def writer(self) -> BinaryIO:
        """Open the file that `add` writes to. Close it before reading the rows."""
        return self._path.open("ab")

    def add(self, writer: BinaryIO, row: MalformedRow) -> None:
        self._offsets.append(writer.tell())
        writer.write(msgspec.json.encode((row.problem[:3], row.cells)) + b"\n")

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[MalformedRow]:
        with self._path.open("rb") as kept:
            yield from map(self._row, kept)

    @overload
    def __getitem__(self, index: int) -> MalformedRow: ...
    @overload
    def __getitem__(self, index: slice) -> list[MalformedRow]: ...
    def __getitem__(self, index: int | slice) -> MalformedRow | list[MalformedRow]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        with self._path.open("rb") as kept:
            kept.seek(self._offsets[index])
            return self._row(kept.readline())

    @staticmethod
    def _row(kept: bytes) -> MalformedRow:
        problem, cells = msgspec.json.decode(kept)
        return MalformedRow(Problem(*problem), cells)


@dataclass(kw_only=True)
class Tally:
    """Counts an input's lines. Those that aren't counted here each start a row or a malformed row.

    In a format that has no lines, each row counts as one.
    """

    total: int = 0
    continued: int = 0
    """The lines after the first in records that have several."""
    passed_over: Counter[PassedOver] = field(default_factory=Counter)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            total=self.total + other.total,
            continued=self.continued + other.continued,
            passed_over=self.passed_over + other.passed_over,
        )


@dataclass(frozen=True, kw_only=True)
class Cells:
    """The records of one input."""

    file: str
    """The input's name, as messages give it."""
    table: str
    """A DuckDB table with the text columns c0, c1, …, whose rowid counts the records in file order from 0.

    Cells are trimmed and NFC-normalised, their line breaks are LF, and empty cells and `nulls` are NULL.
    Blank records are left out. The next stage may change or drop the table.
    """
    header: Sequence[str]
    """The name of each column: `column3` if it has none, and `name (2)` if it repeats another's."""
    title: Sequence[str] = ()
    """The cells of the last title, if it is as wide as the header. It may be a header that lacks names."""
    columns: dict[str, str] = field(default_factory=dict)
    """The column (c0, c1, …) of each field that the input has."""
    op_column: str | None = None
    count: int
    lines: Callable[[Sequence[int]], list[int]]
    """Gives the line on which each of these records starts. It may read the input again."""
    tally: Tally = field(default_factory=Tally)
    malformed: Sequence[MalformedRow] = ()
    malformed_hint: str | None = None
    """What to do about the malformed rows, where they look like remarks and not like rows."""
    doubts: Sequence[Doubt] = ()
    unreadable: dict[int, Unreadable] = field(default_factory=dict)
    delimiter: str | None = None
    """None where the input isn't delimited text."""
    declared: dict[int, FieldType] = field(default_factory=dict)
    """The types that the format gives to columns, by position. Their cells have the standard spelling."""
    key: tuple[str, ...] = ()
    """The columns that the input declares to be its rows' id, as a database's primary key does."""
    piped: bool = False
    """Nothing shows whether its producer finished, as with a pipe."""
    final_line_end: bool | None = None
    """Whether its last line is ended. None for a format that has no lines, and for an empty file."""
    export: Export | None = None
    """Set if it starts as the table's own CSV or TSV export does."""
    may_be_wrapped: bool = False
    """Some cells may be written as `="007"`, which keeps a spreadsheet from dropping the zeros."""
    sparse: bool = False
    """The format has no header, so a column that is empty on every row is missing altogether."""
    path: Path | None = None
    """None where the input isn't the user's own file or folder."""


class OpenChoice(NamedTuple):
    """Something that inference couldn't settle, about one field or about the whole file."""

    field: str | None
    text: str


@dataclass(frozen=True, kw_only=True)
class Extract:
    """All of a command's input for one table."""

    mapping: Mapping
    origin: str
    """Where the mapping came from, for the summary: a path, `bundled`, `stored` or `inferred`."""
    inferred: bool = False
    files: Sequence[Cells]
    open_choices: Sequence[OpenChoice] = ()
    """Only a draft has any. A load stops at them."""
    unmapped: Sequence[str] = ()
    """The columns that no field takes."""
    notes: Sequence[str] = field(default_factory=tuple)
    """What the user should know of the choices made."""

    @property
    def tally(self) -> Tally:
        """The lines of all the inputs together."""
        return sum((cells.tally for cells in self.files), Tally())

    @property
    def piped(self) -> bool:
        """Whether any of the input came through a pipe."""
        return any(cells.piped for cells in self.files)

    @property
    def final_line_end(self) -> bool | None:
        """False if any file lacks its final line end, and None if no file has lines."""
        ends = [cells.final_line_end for cells in self.files if cells.final_line_end is not None]
        return all(ends) if ends else None
