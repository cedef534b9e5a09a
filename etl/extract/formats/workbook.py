"""Spreadsheets, which python-calamine reads.

A sheet has titles, totals and blank rows just as a CSV file does, so its values are written out as text for
the same code to read. The type of each cell is kept beside that text.
"""

import bisect
import contextlib
import csv
import dataclasses
import functools
import string
import struct
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree import ElementTree

from etl import limits, tuning
from etl.engine import Engine
from etl.errors import DataError, ServerError, UsageError, option, quoted
from etl.extract.columns import listed
from etl.extract.formats.delimited import GridReader
from etl.extract.formats.header import Sample, samples
from etl.extract.formats.sheet_xml import Range, Scan, scan_ods, scan_xlsx
from etl.extract.formats.text import Dialect, Text
from etl.extract.formats.xls import scan_xls
from etl.extract.inputs import ByteInput, WorkFile
from etl.extract.model import Cells, ReadOptions, Unreadable
from etl.extract.names import slug, stem
from etl.mapping.model import FieldType, Mapping
from etl.mapping.names import find_name
from etl.progress import Progress

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

_COLUMN_TYPES: dict[frozenset[type], FieldType] = {
    frozenset({int}): "int",
    frozenset({float}): "decimal",
    frozenset({int, float}): "decimal",
    frozenset({bool}): "bool",
    frozenset({date}): "date",
    frozenset({datetime}): "datetime",
    frozenset({date, datetime}): "datetime",
}


class _Sheet(NamedTuple):
    """A sheet, written out."""

    text: Text
    types: list[tuple[type | None, ...]]
    """The type of each cell, row by row. Equal rows share one tuple."""
    unsaved: dict[int, list[str]]
    """For each column that has some, the cells whose formulas have no saved result."""
    across: list[Range]
    """The cells that are merged over several columns, which are counted from the first filled one."""
    notes: list[str]


class WorkbookReader(GridReader):
    """Reads one sheet of a workbook. A row's line is its number in the sheet."""

    takes = ("skip", "sheet")

    def __init__(self, engine: Engine, input: ByteInput, options: ReadOptions, progress: Progress) -> None:
        super().__init__(engine, input, options, progress)
        self._sheets: dict[str | None, _Sheet] = {}

    def _text(self, mapping: Mapping | None) -> Text:
        return self._sheet(mapping).text

    def _samples(self, mapping: Mapping | None) -> list[Sample]:
        dialect = Dialect(",", '"', "none", self._skip(mapping), breaks_are_lines=False)
        return samples(self._text(mapping), ",", None, lambda _delimiter: dialect)

    def _read(self, mapping: Mapping | None) -> Cells:
        sheet, cells = self._sheet(mapping), super()._read(mapping)
        self.notes += sheet.notes
        lines = cells.lines(range(cells.count))
        rows = {sheet.types[line - 1] for line in lines} - {()}
        columns = [frozenset(filter(None, column)) for column in zip(*rows, strict=True)]
        for (source, target), positions in _copies(sheet.across, self.header(mapping), lines).items():
            chosen = f"rowid IN (SELECT unnest({positions}))"
            self._engine.run(f"UPDATE {cells.table} SET c{target} = c{source} WHERE {chosen}")
            columns[target] |= {type for at in positions if (type := sheet.types[lines[at] - 1][source])}
        declared = {at: _COLUMN_TYPES[it] for at, it in enumerate(columns) if it in _COLUMN_TYPES}
        unreadable = {}
        # A formula doesn't matter on a skipped line. But a line of only such formulas looks blank.
        read = set(lines) if sheet.unsaved else set()
        skipped = {n for n, types in enumerate(sheet.types, 1) if read and types and n > lines[0]} - read
        for at, places in sheet.unsaved.items():
            if cell := next((it for it in places if _row_number(it) not in skipped), None):
                unreadable[at] = Unreadable(self._unsaved_error(cell))
        return dataclasses.replace(
            cells,
            delimiter=None,
            final_line_end=None,
            may_be_wrapped=False,
            declared=declared,
            unreadable={at: fault for at, fault in unreadable.items() if 0 <= at < len(cells.header)},
        )

    def _unsaved_error(self, cell: str) -> DataError:
        return DataError(
            f"cell {cell} has a formula, but the workbook doesn't hold its result",
            file=self.input.name,
            line=_row_number(cell),
            hint="Open the workbook in a spreadsheet program and save it, or write it with values.",
        )

    def _sheet(self, mapping: Mapping | None) -> _Sheet:
        wanted = self._options.sheet or (mapping.sheet if mapping else None)
        if wanted not in self._sheets:
            with self._opened() as book:
                self._sheets[wanted] = self._written_out(book, wanted)
        return self._sheets[wanted]

    @functools.cached_property
    def _copy(self) -> Path:
        return self.input.copy_to(self._engine.path(".sheet"))

    @functools.cached_property
    def _ods_sheets(self) -> dict[str, Scan]:
        """The sheets of an OpenDocument workbook. Any other kind has none."""
        is_ods = zipfile.is_zipfile(self._copy) and zipfile.Path(self._copy, "content.xml").exists()
        return scan_ods(self._copy) if is_ods else {}

    def _refuse_too_large(self, scans: Collection[Scan]) -> None:
        """Refuse sheets before the library holds the whole rectangle around the cells of each."""
        if not scans:
            return
        largest = max(scans, key=lambda scan: scan.area)
        sparse = [scan for scan in scans if scan.area > scan.filled * limits.SPARSE_SHEET_RATIO]
        for group, most in ((sparse, limits.SPARSE_SHEET_CELLS), (scans, limits.SHEET_CELLS)):
            if sum(scan.area for scan in group) > most:
                scan = max(group, key=lambda scan: scan.area)
                together = "which with the other sheets is " * (scan.area <= most)
                nearly_empty = " for a sheet that is nearly empty" * (group is sparse)
                raise DataError(
                    f"{_reach(scan)}, {together}past the limit of {most:,} cells{nearly_empty}",
                    file=self.input.name,
                    hint="Delete the stray cells far from its table, or save it as CSV.",
                )
        self._refuse_unpacked(text := sum(scan.text for scan in scans))
        needed = text + sum(scan.area + scan.filled for scan in scans) * tuning.SHEET_CELL_BYTES
        if needed > self._engine.machine_memory:
            raise ServerError(
                f"{_reach(largest)}, which takes over {needed // 1_000_000:,} MB of memory, "
                f"and there are only {self._engine.machine_memory // 1_000_000:,} MB",
                file=self.input.name,
                hint="Save it as CSV, which needn't fit in memory, or use a machine with more.",
            )

    def _refuse_unpacked(self, size: int) -> None:
        if size > limits.WORKBOOK_BYTES:
            raise DataError(
                f"unpacked, it is past the limit of {limits.WORKBOOK_BYTES // 1_000_000:,} MB",
                file=self.input.name,
                hint="Save the sheet as CSV.",
            )

    @contextlib.contextmanager
    def _opened(self) -> Iterator["CalamineWorkbook"]:
        try:
            import python_calamine as calamine
        except ImportError:
            raise UsageError(
                "reading spreadsheets needs the xlsx extra",
                file=self.input.name,
                hint="Install it with `pip install python-calamine`, or save the sheet as CSV.",
            ) from None
        damage = (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, struct.error, RuntimeError)
        try:
            if zipfile.is_zipfile(self._copy):
                with zipfile.ZipFile(self._copy) as archive:
                    self._refuse_unpacked(sum(member.file_size for member in archive.infolist()))
            # The library reads all the sheets of such a workbook as it opens it.
            self._refuse_too_large(self._ods_sheets.values() or scan_xls(self._copy))
            with calamine.CalamineWorkbook.from_path(self._copy) as book:
                yield book
        except (calamine.CalamineError, *damage) as error:
            raise DataError(
                f"it can't be read as a spreadsheet ({error})",
                file=self.input.name,
                hint="Save it again as xlsx or CSV, without a password.",
            ) from None

    def _candidates(self, book: "CalamineWorkbook", wanted: str | None) -> list[str]:
        """List the sheets that may be meant, the likeliest first."""
        from python_calamine import SheetVisibleEnum

        if wanted is None:
            names = [
                sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
            ]
            return sorted(names, key=lambda name: slug(name, "") != slug(stem(self.input.file_name), ""))
        if found := find_name(book.sheet_names, wanted):
            return [found]
        if wanted.isdecimal() and 0 < int(wanted) <= len(book.sheet_names):
            return [book.sheet_names[int(wanted) - 1]]
        raise (UsageError if self._options.sheet else DataError)(
            f"it has no sheet {quoted(wanted)}",
            file=self.input.name,
            hint=f"Its sheets are: {listed(book.sheet_names)}. Choose one with " + _SHEET_OPTION + ".",
        )

    def _written_out(self, book: "CalamineWorkbook", wanted: str | None) -> _Sheet:
        """Choose a sheet and write it out. One of a single column is a cover, unless none is wider."""
        names = self._candidates(book, wanted)
        chosen: CalamineSheet | None = None
        unsaved: dict[int, list[str]] = {}
        for name in names:
            self._refuse_too_large([scan := scan_xlsx(self._copy, name)])
            sheet = book.get_sheet_by_name(name, load_merged_cells=not self._ods_sheets)
            if sheet.width > 1 or (chosen is None and sheet.start):
                chosen, unsaved = sheet, scan.unsaved
            if sheet.width > 1:
                break
        path, types = self._engine.path(".csv"), []
        notes: list[str] = []
        across: list[Range] = []
        with path.open("w", encoding="utf-8", newline="") as file:
            if chosen and chosen.start:
                merges = self._merges(chosen)
                across = [it for it in merges if it[1][1] > it[0][1]]
                with self._progress.stage(f"converting {self.input.name}") as advance:
                    types = _write_rows(self._rows(chosen, merges), csv.writer(file).writerow, advance)
                unsaved = {column - chosen.start[1]: cell for column, cell in unsaved.items()}
        if chosen and len(names) > 1:
            notes.append(
                f"{self.input.name} has {len(names)} sheets; only {quoted(chosen.name)} was read "
                "(the option `sheet` chooses another)"
            )
        text = Text(WorkFile(path, self.input.name), bad_byte_hint="Remove it from the value.")
        return _Sheet(text, types, unsaved, across, notes)

    def _merges(self, sheet: "CalamineSheet") -> list[Range]:
        """List the merged cells, with their columns counted from the first filled one."""
        ranges = scan.merges if (scan := self._ods_sheets.get(sheet.name)) else sheet.merged_cell_ranges
        assert sheet.start
        first = sheet.start[1]
        moved = [((top, left - first), (bottom, right - first)) for (top, left), (bottom, right) in ranges]
        return [it for it in moved if 0 <= it[0][1] < sheet.width]

    def _rows(self, sheet: "CalamineSheet", merges: list[Range]) -> Iterator[list[Any]]:
        """Yield a sheet's rows. A cell that is merged over several rows gives its value to each."""
        starts: dict[int, list[tuple[int, int]]] = {}
        for (top, left), (bottom, _) in merges:
            if bottom > top:
                starts.setdefault(top, []).append((left, bottom))
        merged: dict[int, tuple[int, object]] = {}
        rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
        for number, row in enumerate(rows):
            # A row with nothing of its own only makes the row above it taller.
            if merged and row.count("") < len(row):
                merged = {column: it for column, it in merged.items() if it[0] >= number}
                for column, (_, value) in merged.items():
                    row[column] = value
            for column, bottom in starts.get(number, ()):
                merged[column] = (bottom, row[column])
            yield row


_SHEET_OPTION = option("sheet", placeholder="NAME")


def _reach(scan: Scan) -> str:
    return f"sheet {quoted(scan.name)} reaches to cell {scan.last_cell}"


def _copies(merges: list[Range], header: Sequence[str], lines: list[int]) -> dict[tuple[int, int], list[int]]:
    """For each pair of columns, list the rows in which a merged cell gives the first's value to the second.

    A merge from the first column is a heading or a label. A column with no name only widens its neighbour.
    """
    copies: dict[tuple[int, int], list[int]] = {}
    for (top, left), (bottom, right) in merges:
        positions = range(bisect.bisect(lines, top), bisect.bisect(lines, bottom + 1))
        for target in range(left + 1, min(right + 1, len(header))):
            if left and positions and header[target].strip():
                copies.setdefault((left, target), []).extend(positions)
    return copies


def _write_rows(
    rows: Iterator[list[Any]], write: Callable[[list[str]], object], advance: Callable[[int], None]
) -> list[tuple[type | None, ...]]:
    """Write the rows as text, and return the types of their cells."""
    distinct: dict[tuple[type | None, ...], tuple[type | None, ...]] = {}
    types = []
    for row in rows:
        if row.count("") == len(row):
            row = []
        row = [int(it) if type(it) is float and it.is_integer() and abs(it) < 1e15 else it for it in row]
        its_types = tuple([None if value == "" else type(value) for value in row])
        types.append(distinct.setdefault(its_types, its_types))
        write([value if type(value) in (str, int) else _text(value) for value in row])
        advance(1)
    return types


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        # Spreadsheets show 15 digits; those after them are the noise of binary fractions.
        text = repr(value) if value.is_integer() else f"{value:.15g}"
        return format(Decimal(text).normalize(), "f") if "e" in text or value.is_integer() else text
    if isinstance(value, timedelta):
        minutes, seconds = divmod(abs(value), timedelta(minutes=1))
        fraction = f".{seconds.microseconds:06}".rstrip(".0") if seconds.microseconds else ""
        return f"{'-' * (value.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds.seconds:02}{fraction}"
    # What is left is an error such as #N/A. Empty, it would clear a field; as text, it is a bad value.
    return value.isoformat() if isinstance(value, date | time) else str(value.value)


def _row_number(cell: str) -> int:
    return int(cell.lstrip(string.ascii_uppercase))
