"""CSV, TSV and other delimited text."""

import csv
import dataclasses
import functools
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal

from etl import limits
from etl.engine import Engine
from etl.errors import DataError, counted, option, quoted
from etl.extract import names
from etl.extract.columns import Columns, column_names
from etl.extract.formats.body import Body, tally_above
from etl.extract.formats.header import (
    Sample,
    Shape,
    samples,
    shape_on_first_line,
    shape_with_header,
    shape_without_header,
)
from etl.extract.formats.reader import Reader
from etl.extract.formats.text import Dialect, Text
from etl.extract.inputs import ByteInput
from etl.extract.model import REASON_COLUMN, Cells, Export, ReadOptions
from etl.mapping.model import CsvOptions, Mapping
from etl.mapping.names import header_key
from etl.mapping.settings import checked_delimiter, checked_encoding
from etl.progress import Progress

_AS_ETL_WRITES = CsvOptions(quote='"', escape="none")


class GridReader(Reader):
    """Reads lines of cells in which the header has to be found: delimited text, or a sheet."""

    has_own_header = False
    input: ByteInput

    def __init__(self, engine: Engine, input: ByteInput, options: ReadOptions, progress: Progress) -> None:
        super().__init__(engine, input, options, progress)
        self._last_shape: tuple[Mapping | None, Shape] | None = None

    @abstractmethod
    def _text(self, mapping: Mapping | None) -> Text:
        """Return the lines as delimited text."""

    @abstractmethod
    def _samples(self, mapping: Mapping | None) -> list[Sample]:
        """Return the first records, once for each separator that the text may have."""

    def _header(self, mapping: Mapping | None) -> Sequence[str]:
        return [_unwrapped(cell) for cell in self._shape(mapping).header if cell.strip() != REASON_COLUMN]

    def _read(self, mapping: Mapping | None) -> Cells:
        shape = self._shape(mapping)
        if not shape.header:
            return dataclasses.replace(self._no_cells(), tally=tally_above(shape))
        if shape.titles:
            self.notes.append(
                f"{self.input.name}: passed over {counted(len(shape.titles), 'line')} above the header, "
                f"from {quoted(shape.titles[0].text.strip().rstrip(shape.dialect.delimiter))}"
            )
        text = self._text(mapping)
        body = Body(self._engine, text, shape)
        with self._progress.stage(f"reading {self.input.name}", text.input.content.size, "B") as advance:
            table = body.read(mapping.nulls if mapping else (), advance)
        return Cells(
            file=self.input.name,
            table=table,
            header=column_names([*map(_unwrapped, body.header)]),
            title=shape.padded_title,
            count=body.count,
            lines=body.lines,
            tally=body.tally,
            malformed=body.malformed,
            malformed_hint=body.malformed_hint,
            delimiter=shape.dialect.delimiter,
            final_line_end=body.final_line_end,
            may_be_wrapped=body.survey.may_be_wrapped,
        )

    def _shape(self, mapping: Mapping | None) -> Shape:
        if not self._last_shape or self._last_shape[0] is not mapping:
            self._last_shape = mapping, self._find_shape(mapping)
        return self._last_shape[1]

    def _find_shape(self, mapping: Mapping | None) -> Shape:
        if mapping and mapping.csv.columns:
            return shape_without_header(self._samples(mapping), mapping.csv.columns)
        return self._shape_with_header(mapping)

    def _shape_with_header(self, mapping: Mapping | None) -> Shape:
        counter = _field_counter(mapping) if mapping else None
        return shape_with_header(self.input.name, self._samples(mapping), counter)


class DelimitedReader(GridReader):
    """Reads delimited text. To give the header, it reads only the start.

    Rejects files and the table's own exports are written as etl writes, whatever the mapping's `csv` says.
    """

    takes = ("quote", "escape", "skip")

    def __init__(self, engine: Engine, input: ByteInput, options: ReadOptions, progress: Progress) -> None:
        super().__init__(engine, input, options, progress)
        self.is_rejects = names.is_rejects(input.name)
        self._sampled: dict[CsvOptions, list[Sample]] = {}

    def check(self, mapping: Mapping, *, merge: bool) -> None:
        """Refuse an export, which is UTF-8, if the mapping's encoding would read it as other letters."""
        encoding = self._text(mapping).encoding
        if encoding == "utf-8" or self._options.encoding or not self._export(mapping):
            return
        if self._alphabet == "utf-8":
            raise DataError(
                f"it looks like the table's own export, which is UTF-8, but the mapping says {encoding}",
                file=self.input.name,
                hint="Say which it is, with "
                + option("encoding", "utf-8")
                + " or "
                + option("encoding", encoding)
                + ".",
            )

    def _read(self, mapping: Mapping | None) -> Cells:
        export = self._export(mapping)
        if export and self._text(mapping).encoding != "utf-8" and self._alphabet == "other":
            export = export._replace(verbatim=False)
        return dataclasses.replace(super()._read(mapping), export=export)

    def _find_shape(self, mapping: Mapping | None) -> Shape:
        if self.is_rejects:
            return shape_on_first_line(self._samples(mapping))
        return self._shape_with_header(mapping) if self._export(mapping) else super()._find_shape(mapping)

    def _usual(self, mapping: Mapping | None) -> CsvOptions:
        """Return what the mapping says of this file."""
        export = self._export(mapping)
        if self.is_rejects or (export and export.certain):
            return _AS_ETL_WRITES
        return mapping.csv if mapping else CsvOptions()

    def _text(self, mapping: Mapping | None) -> Text:
        if self.is_rejects:
            return Text(self.input, bad_byte_hint="A rejects file is always UTF-8. Save it as that.")
        usual = self._usual(mapping)
        text = Text(self.input, checked_encoding(self._options.encoding or usual.encoding))
        if (self._options.escape or usual.escape) != "backslash":
            return text
        # MySQL doesn't escape a CR in a value. It can be told from a line end where lines end in LF alone.
        raw = dataclasses.replace(text, keep_returns=True)
        first_line, ended, _ = next(raw.blocks(), b"").partition(b"\n")
        return raw if ended and not first_line.endswith(b"\r") else text

    def _samples(self, mapping: Mapping | None) -> list[Sample]:
        usual = self._usual(mapping)
        if usual not in self._sampled:
            text = self._text(mapping)
            dialect_with = functools.partial(self._dialect, mapping, text)
            self._sampled[usual] = samples(text, self._options.delimiter, usual.delimiter, dialect_with)
        return self._sampled[usual]

    def _dialect(self, mapping: Mapping | None, text: Text, delimiter: str) -> Dialect:
        if self.is_rejects:
            return Dialect(delimiter, _AS_ETL_WRITES.quote, _AS_ETL_WRITES.escape)
        usual = self._usual(mapping)
        quote, escape = self._options.quote or usual.quote, self._options.escape or usual.escape
        if quote is None and escape == "backslash" and delimiter == "\t" and not _encloses_cells(text):
            quote = "none"
        return Dialect(delimiter, quote, escape, self._skip(None if usual is _AS_ETL_WRITES else mapping))

    def _export(self, mapping: Mapping | None) -> Export | None:
        """Say whether the header is two or more of the fields' own names, between commas or tabs."""
        if mapping is None:
            return None
        longest = sum(2 * len(name.encode()) + 3 for name in [*mapping.fields, REASON_COLUMN])
        with self.input.open() as binary:
            line = binary.readline(longest).decode("utf-8-sig", "replace").partition("\r")[0]
        for delimiter in ",\t":
            try:
                cells = next(csv.reader([line], delimiter=delimiter), [])
            except csv.Error:
                return None
            header = [name for name in cells if name != REASON_COLUMN]
            if len(header) > 1 and mapping.fields.keys() >= set(header):
                usual = mapping.csv
                other_columns = [*map(header_key, usual.columns)] not in ([], [*map(header_key, header)])
                expected = checked_delimiter(self._options.delimiter or usual.delimiter or delimiter)
                needs_quotes = any(mark in name for name in header for mark in (delimiter, '"'))
                return Export(other_columns or expected != delimiter, needs_quotes or '"' not in line)
        return None

    @functools.cached_property
    def _alphabet(self) -> Literal["ascii", "utf-8", "other"]:
        """The narrowest alphabet that all its bytes fit."""
        plain = True
        for block in Text(self.input).blocks():
            if not block.isascii():
                plain = False
                try:
                    block.decode()
                except UnicodeDecodeError:
                    return "other"
        return "ascii" if plain else "utf-8"


def _encloses_cells(text: Text) -> bool:
    """Say whether a dump with tabs puts cells in quotes. By default, PostgreSQL and MySQL don't.

    A dump that does has a quoted cell on most lines, or an escaped quote somewhere.
    """
    lines = next(text.blocks(), b"").splitlines()
    enclosed = re.compile(rb'(?:^|\t)"[^\t]*"(?:\t|$)')
    if sum(1 for line in lines if enclosed.search(line)) * 2 > len(lines):
        return True
    return any(b'\\"' in block.replace(b"\\\\", b"") for block in text.blocks())


def _unwrapped(name: str) -> str:
    return re.sub(r'^\s*="([^"]*)"\s*$', r"\1", name)


def _field_counter(mapping: Mapping) -> Callable[[Sequence[str]], int]:
    """Make a function that counts the fields that a row of cells names. It gives 0 unless the id is one."""
    known = {header_key(name) for own, field in mapping.fields.items() for name in (own, *field.columns)}

    def count(cells: Sequence[str]) -> int:
        cells = [*map(_unwrapped, cells[: limits.COLUMNS])]
        if known.isdisjoint(map(header_key, cells)):
            return 0
        found = Columns(mapping, cells).of_field
        return len(found) if mapping.numbered or not found.keys().isdisjoint(mapping.id) else 0

    return count
