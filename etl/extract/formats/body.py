"""Reading the rows below a header into DuckDB, and accounting for every other line.

DuckDB first reads a plain copy strictly. If it refuses, or might misread, `Grammar` walks the copy, sets the
malformed rows aside, and gives DuckDB the rest.
"""

import bisect
import contextlib
import re
from collections.abc import Iterator, Sequence

import duckdb

from etl import limits, tuning
from etl.engine import Engine
from etl.errors import DataError, Problem, counted, option
from etl.extract.formats.header import Shape, gap_kind
from etl.extract.formats.plain_copy import END_SQL, Backslashes, Parts, Survey, Unpadder
from etl.extract.formats.text import (
    BACKSLASH,
    DUMP_NULL,
    NO_QUOTES,
    REMARK_START,
    RULE_CHARACTERS,
    Gap,
    Grammar,
    PlainRecords,
    Record,
    Run,
    Text,
)
from etl.extract.model import REASON_COLUMN, MalformedRow, MalformedRows, Tally
from etl.progress import Advance
from etl.relation import literal

_REASON = re.compile(r"line [0-9][0-9,]*[:,]")
_FORMULA_GUARD = re.compile(r"^'(?='*[-+=@])")
_REMARK = re.compile(REMARK_START)
# DuckDB's buffers for a column, as the size of input that would need as much.
_BYTES_PER_COLUMN = 500_000
_LONG_GAP_BYTES = 10_000
_AROUND_REPEATED_HEADER = '\ufeff"'
_MOST_SKIP_PATTERNS = 5
_LONGEST_SKIP_PATTERN = 40
_LINE_END = r"\W*$"


class Body:
    """The rows of one delimited text. `read` makes their table, and fills in the other attributes."""

    def __init__(self, engine: Engine, text: Text, shape: Shape) -> None:
        self._engine = engine
        self._text = text
        self._shape = shape
        self._dialect = shape.dialect
        self._delimiter = shape.dialect.delimiter
        self._grammar = Grammar(shape.dialect)
        self._backslashes = Backslashes(self._delimiter)
        self._above = tally_above(shape)
        self._first_line = self._above.total + 1
        self._has_reasons = shape.header[-1].strip() == REASON_COLUMN
        self._parse_all = self._has_reasons or shape.empty_columns > limits.EMPTY_COLUMNS
        self._empty_columns = 0 if self._parse_all else shape.empty_columns
        self._glance = True
        self._copied_lines = self._closing_empty_lines = 0
        self._below = Tally()
        self.survey = Survey(self._delimiter)
        self.header = shape.header[:-1] if self._has_reasons else shape.header
        self.malformed: Sequence[MalformedRow] = ()
        self.malformed_hint: str | None = None
        self.final_line_end = True
        self.count = 0

    @property
    def tally(self) -> Tally:
        return self._above + self._below

    def read(self, nulls: Sequence[str], advance: Advance) -> str:
        """Make the table of cells, and return its name."""
        self._copy = self._make_copy(advance)
        signs = self._backslashes
        if signs.nulls or (signs.all_escapes and self._delimiter == "\t"):
            self._refuse_backslashes()
        nulls = [*nulls, DUMP_NULL] if signs.nulls else nulls
        self._engine.expect_columns(len(self.header))
        table = self._read_table(nulls)
        if self.malformed and signs.all_escapes:
            self._refuse_backslashes()
        return table

    def lines(self, positions: Sequence[int]) -> list[int]:
        """Return the line on which each of these rows of the table starts."""
        if not positions or self._copied_lines - self._closing_empty_lines == self.count:
            return [self._first_line + position for position in positions]
        last, position = max(positions), 0
        starts: list[int] = []
        offsets: list[int] = []
        for found in self._walk():
            if position > last:
                break
            if isinstance(found, Gap) or (isinstance(found, Record) and self._fault(found)):
                continue
            if not offsets or offsets[-1] != found.line - position:
                starts.append(position)
                offsets.append(found.line - position)
            position += found.text.count(b"\n") if isinstance(found, Run) else 1
        return [position + offsets[bisect.bisect(starts, position) - 1] for position in positions]

    def _make_copy(self, advance: Advance) -> Parts:
        unpadder = Unpadder(self._delimiter)
        above = sum(len(record.text.encode()) for record in self._shape.above)
        with self._new_parts() as copy:
            for block in filter(None, self._text.blocks(skip_bytes=above)):
                plain = unpadder.unpadded(block) if self._dialect.is_standard else block
                line_ends, quotes = self.survey.add(plain)
                if self._dialect.escape is None:
                    self._backslashes.add(plain, self._copied_lines)
                self.final_line_end = block.endswith(b"\n")
                copy.add_lines(plain if self.final_line_end else plain + b"\n", line_ends, quotes)
                self._copied_lines += line_ends + (not self.final_line_end)
                end = plain[-_LONG_GAP_BYTES:]
                self._closing_empty_lines = max(len(end) - len(end.rstrip(b"\n")) - 1, 0)
                # The walk passes over a long stretch of blank lines far sooner than DuckDB does.
                self.survey.needs_care |= len(end) == _LONG_GAP_BYTES and not end.strip(b' \t\n",;|')
                advance(len(block))
                if len(block) > limits.ROW_BYTES and max(map(len, block.split(b"\n"))) > limits.ROW_BYTES:
                    # The walk will refuse this line, so the rest of the file is of no use.
                    self.survey.needs_care = True
                    break
        self._engine.expect(copy.size + len(self.header) * _BYTES_PER_COLUMN)
        return copy

    def _new_parts(self) -> Parts:
        return Parts(self._engine, self._delimiter, len(self.header) + self._empty_columns)

    def _read_table(self, nulls: Sequence[str]) -> str:
        """Try the three ways to read the copy, from the quickest to the surest."""
        if self._dialect.is_standard and not (self.survey.needs_care or self._parse_all):
            with contextlib.suppress(duckdb.InvalidInputException):
                source = self._csv_sql(self._copy, limits.ROW_BYTES - 1)
                table = self._table(source, self._copy.size, nulls, untidy=True)
                self._count_lines(source, table)
                return table
            with contextlib.suppress(DataError, duckdb.InvalidInputException):
                return self._tidied_table(nulls)
        self._glance = False
        return self._tidied_table(nulls)

    # Walking the copy in Python

    def _walk(self) -> Iterator[Record | Run | Gap]:
        """Yield the rows, good and malformed, and the gaps between them."""
        plain = None
        if not self._parse_all:
            plain = PlainRecords(self._dialect, self.header, self._shape.empty_columns, glance=self._glance)
        for found in self._grammar.walk(self._text, self._copy.blocks(), self._first_line, plain):
            if isinstance(found, Record):
                found = self._without_reason(found) if self._has_reasons else found
                kind = "header" if self._repeats_header(found.cells) else gap_kind(found.cells)
                # In a single column, dashes may be a value.
                if kind and (kind != "rule" or len(self.header) > 1):
                    found = Gap(found.line, found.text, kind, self._dialect.lines_in(found.text))
                elif self._dialect.quote is None and found.text.count("\n") > 1:
                    self._refuse_swallowed_rows(found)
            yield found

    def _tidied_table(self, nulls: Sequence[str]) -> str:
        """Walk the copy, and let DuckDB read only its good rows."""
        self.malformed = malformed = MalformedRows(self._engine.path(".jsonl"))
        self._below = tally = Tally(total=self._copied_lines)
        remarks: dict[str, None] = {}
        with self._new_parts() as tidied, malformed.writer() as aside:
            for found in self._walk():
                if isinstance(found, Run):
                    tidied.add_records(found.text)
                    continue
                breaks = found.text.count("\n") - (found.length if isinstance(found, Gap) else 1)
                self._count_breaks(breaks)
                if isinstance(found, Gap):
                    tally.passed_over[found.kind] += found.length
                elif fault := self._fault(found):
                    problem = Problem(fault, self._text.input.name, found.line)
                    malformed.add(aside, MalformedRow(problem, found.cells))
                    if len(remarks) < _MOST_SKIP_PATTERNS and self._may_be_remark(found):
                        remarks[skip_pattern(found.text, self._delimiter)] = None
                else:
                    record = self._grammar.join(found.cells[: len(self.header)] + [""] * self._empty_columns)
                    tidied.add_records(text := record.encode())
                    if self._dialect.escape == "backslash":
                        # Decoding makes characters that the file itself doesn't hold.
                        self.survey.add(text)
        if remarks:
            known = self._dialect.skip.pattern if self._dialect.skip else None
            self.malformed_hint = (
                "If such lines are remarks and not rows, pass over them with "
                + skip_option("|".join(remarks), known)
                + " (`csv: {skip: …}`). Otherwise mend them."
            )
        try:
            source = self._csv_sql(tidied, 2 * limits.ROW_BYTES + 4 * limits.COLUMNS)
            return self._table(source, tidied.size, nulls, untidy=False)
        finally:
            tidied.remove()

    def _count_breaks(self, breaks: int) -> None:
        """Account for line breaks inside cells."""
        if self._dialect.breaks_are_lines:
            self._below.continued += breaks
        else:
            self._below.total -= breaks

    def _without_reason(self, record: Record) -> Record:
        """Turn a line of a rejects file back into the original. Mending it may have removed its reason."""
        cells = record.cells
        # A spreadsheet pads every line to the longest, so the reason needn't be the last cell.
        last = max((n for n, cell in enumerate(cells) if cell.strip()), default=0)
        if _REASON.match(cells[last].strip()):
            cells = cells[:last]
        elif last < len(self.header):
            cells = cells[: len(self.header)]
        return record._replace(cells=[_FORMULA_GUARD.sub("", cell) for cell in cells])

    def _repeats_header(self, cells: list[str]) -> bool:
        """Say whether a record is the header again, as it is where files were joined end to end."""
        first, *others = self.header
        same = bool(others) and cells[1 : len(self.header)] == others
        return same and cells[0].strip(_AROUND_REPEATED_HEADER) == first

    def _fault(self, record: Record) -> str | None:
        """Say why a record is malformed, if it is."""
        width = len(self.header)
        expected = width if self._has_reasons else width + self._shape.empty_columns
        if len(record.cells) == expected and not "".join(record.cells[width:]).strip():
            # A spreadsheet pads a remark to the table's width.
            if self._doubts_remarks and _REMARK.match(record.cells[0].strip()) and record.filled == 1:
                return "looks like a remark, not a row"
            return None
        if len(record.cells) == expected > width + limits.EMPTY_COLUMNS:
            stray = next(at for at in range(width, expected) if record.cells[at].strip())
            return f"has a value in column {stray + 1:,}, but the header ends at column {width:,}"
        found = f"has {counted(len(record.cells), 'cell')}"
        if len(record.cells) < width:
            return f"{found}, but the header has {width}"
        if len(record.cells) < expected:
            return f"{found}, but the other rows have {expected}"
        return f"{found}, but the header has {width}; quote any cell that holds {self._delimiter!r}"

    @property
    def _doubts_remarks(self) -> bool:
        return len(self.header) > 1 and not self._has_reasons

    def _may_be_remark(self, record: Record) -> bool:
        """Say whether a malformed record looks like a comment or a footer, and not like a damaged row."""
        first = next(cell for cell in map(str.strip, record.cells) if cell)
        if re.match(r"#|//|--|[*=<(\[]", first):
            return record.filled == 1 or re.match("# |//|-- ", first) is not None
        words = len(first.split()) if any(map(str.isalpha, first)) else 0
        return words > 1 if record.filled == 1 else words > 2 and record.filled * 2 <= len(self.header)

    @property
    def _spaced_is_prose(self) -> bool:
        """Whether a space after a separator marks a sentence, because the header has none there."""
        return self._delimiter != "\t" and not any(name.startswith(" ") for name in self.header)

    def _refuse_swallowed_rows(self, record: Record) -> None:
        """Raise DataError if a quoted cell holds lines that look like whole rows."""
        mark, width = self._delimiter, len(self.header) + self._shape.empty_columns
        for position, cell in enumerate(record.cells):
            first, *others = cell.split("\n")
            if not others or position + first.count(mark) + 1 != width:
                continue
            others[-1] += mark * (len(record.cells) - position - 1)
            rows = [line for line in others if line.count(mark) + 1 == width and (line or width > 1)]
            prose = self._spaced_is_prose and 0 < cell.count(mark) == cell.count(mark + " ")
            if not prose and len(rows) * 2 > sum(map(bool, others)):
                raise self._text.error(
                    f"a quoted cell runs on over {counted(len(others), 'more line')}, like whole rows",
                    record.line,
                    "If quotes are ordinary text in this file, add "
                    + NO_QUOTES
                    + " (`csv: {quote: none}`).\nIf the cell does hold these lines, add "
                    + option("quote", placeholder="'\"'")
                    + " (`csv: {quote: '\"'}`).",
                )

    def _refuse_backslashes(self) -> None:
        """Raise DataError if the file has backslashes other than nulls, since it looks like a dump."""
        if (lines_before := self._backslashes.first_other) is not None:
            raise self._text.error(
                "this backslash may start an escape, as in a database's text dump, or may be ordinary text",
                self._first_line + lines_before,
                "If \\\\ stands for one backslash and \\n for a line break, add "
                + BACKSLASH
                + " (`csv: {escape: backslash}`).\nTo store backslashes as they are, add "
                + option("escape", "none")
                + " (`csv: {escape: none}`).",
            )

    # Reading in DuckDB

    def _csv_sql(self, text: Parts, longest: int) -> str:
        types = ", ".join(f"c{number}: 'VARCHAR'" for number in range(len(self.header) + self._empty_columns))
        # With an empty `nullstr`, DuckDB would drop a row's extra cells when they are empty.
        return (
            f"read_csv([{', '.join(literal(str(path)) for path in text.paths)}], parallel = false, "
            f"auto_detect = false, header = false, strict_mode = true, columns = {{{types}}}, "
            f"delim = {literal(self._delimiter)}, quote = '\"', escape = '\"', new_line = '\\n', "
            f"nullstr = '\r', hive_partitioning = false, max_line_size = {longest}, "
            f"buffer_size = {min(text.size, tuning.TEXT_PART_BYTES) + longest})"
        )

    def _kind_sql(self, *, untidy: bool) -> str:
        """Return SQL for what a record is: 0 for a row, 1 if blank, 2 for the header, 3 for a part's end.

        It raises an error for a record that only the walk can judge.
        """
        columns = [f"c{number}" for number in range(len(self.header) + self._empty_columns)]
        kept, beyond = columns[: len(self.header)], columns[len(self.header) :]
        trimmed = self.survey.trimmed
        # One cell settles most rows. Joining the cells of the others keeps the plan of a wide file small.
        cases = [f"WHEN c0 = {END_SQL} THEN 3"]
        if beyond:
            cases.append(f"WHEN {trimmed(_joined(beyond))} IS NOT NULL THEN error('ragged')")
        if len(kept) > 1:
            row = _joined([f"trim(c0, {literal(_AROUND_REPEATED_HEADER)})", *kept[1:]], "\r")
            again = f"if(c1 = {literal(self.header[1])}, {row} = {literal(chr(13).join(self.header))}, false)"
            cases.append(f"WHEN {again} THEN 2")
        if untidy and len(kept) > 1:
            odd_start = "c0 < '0' OR c0 >= ':' AND c0 < '>' OR prefix(c0, '_') OR c0 >= '|' AND c0 < chr(127)"
            rule = rf"[{RULE_CHARACTERS}\s]*[-=_*~]{{3}}[{RULE_CHARACTERS}\s]*"
            pattern = literal(rf"{rule}| *(?:{REMARK_START})[^\r]*\s*")
            no_row = f"regexp_full_match({_joined(kept, chr(13))}, {pattern})"
            cases.append(f"WHEN if({odd_start}, {no_row}, false) THEN error('no row')")
        cases.append(f"WHEN {trimmed('c0')} IS NOT NULL THEN 0")
        return f"CASE {' '.join(cases)} WHEN {trimmed(_joined(kept))} IS NOT NULL THEN 0 ELSE 1 END"

    def _table(self, source: str, size: int, nulls: Sequence[str], *, untidy: bool) -> str:
        kept = [f"c{number}" for number in range(len(self.header))]
        cells = ", ".join(f"{self.survey.trimmed(column)} AS {column}" for column in kept)
        finished = ", ".join(f"{self.survey.finished(column, nulls)} AS {column}" for column in kept)
        rows = f"SELECT {cells} FROM {source} WHERE {self._kind_sql(untidy=untidy)} = 0"
        name = self._engine.name("cells")
        # A cell takes four bytes besides its text, and as little as one in the file.
        with self._engine.unlimited_for(5 * size):
            self.count = self._engine.value(f"CREATE TABLE {name} AS SELECT {finished} FROM ({rows})")
        return name

    def _count_lines(self, source: str, table: str) -> None:
        """Account for the lines of a copy that DuckDB read by itself, looking no further than is needed."""
        self._below = tally = Tally(total=self._copied_lines)
        extra = self._copied_lines - self.count - self._closing_empty_lines
        headers, breaks, doubtful = 0, 0, False
        # The table's cells are trimmed, which hides tabs and spaces that were separators.
        if extra and not self._delimiter.isspace():
            headers, breaks, doubtful = self._look_at_records(table, "0")
        if extra != breaks:
            headers, breaks, doubtful = self._look_at_records(source, self._kind_sql(untidy=False))
        if doubtful and self._dialect.quote is None:
            for _ in self._walk():
                pass
        self._count_breaks(breaks)
        tally.passed_over["header"] += headers
        tally.passed_over["blank"] += self._closing_empty_lines + extra - headers - breaks

    def _look_at_records(self, records: str, kind: str) -> tuple[int, int, bool]:
        """Count the repeated headers and the line breaks in cells, and say whether a cell may hold rows."""
        width, mark = len(self.header), self._delimiter
        text = _joined([f"c{number}" for number in range(width)], "\r")
        may_hold_rows = f"{_count_sql(mark)} >= {width - 1}"
        if width > 1 and self._spaced_is_prose:
            may_hold_rows += f" AND contains(replace(text, {literal(mark + ' ')}, ''), {literal(mark)})"
        [(headers, breaks, doubtful)] = self._engine.rows(
            f"SELECT count(*) FILTER (kind = 2), coalesce(sum(breaks), 0), "
            f"bool_or(if(breaks > 0, {may_hold_rows}, false)) "
            f"FROM (SELECT *, if(contains(text, chr(10)), {_count_sql(chr(10))}, 0) AS breaks "
            f"FROM (SELECT {kind} AS kind, {text} AS text FROM {records}))"
        )
        return headers, breaks, bool(doubtful)


def tally_above(shape: Shape) -> Tally:
    """Count the header's lines, and those above it."""
    tally = Tally()
    for found in shape.above:
        if isinstance(found, Gap):
            kind, lines = found.kind, found.length
        else:
            kind = "header" if found.line == shape.header_line else "title"
            lines = shape.dialect.lines_in(found.text)
        tally.passed_over[kind] += lines
        tally.total += lines
    return tally


def skip_pattern(line: str, delimiter: str) -> str:
    """Make a `skip` pattern for this line, and for the same line with other numbers in it."""
    if comment := re.match("# |// ?|-- ", line):
        return "^" + comment[0]
    text = line.partition("\n")[0].rstrip(delimiter + " ")
    shown = text[:_LONGEST_SKIP_PATTERN]
    pattern = re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", shown)
    pattern = re.sub("[0-9]+", "[0-9]+", "".join(c if c.isprintable() and c != "'" else "." for c in pattern))
    return "^" + pattern + (_LINE_END if shown == text else "")


def cells_pattern(cells: Sequence[str | None], delimiter: str | None) -> str:
    """Make a `skip` pattern for the lines that start with these cells. None stands for any cell."""
    mark = delimiter_pattern(delimiter)
    parts: list[str] = []
    for cell in cells:
        text = f"[^{mark}]*" if cell is None else skip_pattern(cell, "")[1:].replace('"', '"+')
        if cell is not None:
            whole = text.endswith(_LINE_END) and "\n" not in cell
            text = '"? *' + text.removesuffix(_LINE_END) + ' *"?' * whole
            if not whole:
                return "^" + mark.join([*parts, text])
        parts.append(text)
    return f"^{mark.join(parts)}({mark}|$)"


def delimiter_pattern(delimiter: str | None) -> str:
    """Return a pattern for a file's separator. A sheet has none, and its rows are matched as CSV."""
    return r"\t" if delimiter == "\t" else re.escape(delimiter or ",")


def skip_option(pattern: str, known: str | None = None) -> str:
    """Name the option `skip` with this pattern and the one that is in use, quoted for a shell."""
    pattern = f"{known}|{pattern}" if known else pattern
    return option("skip", placeholder="'" + pattern.replace("'", ".") + "'")


def _joined(cells: Sequence[str], separator: str = "") -> str:
    return f"concat_ws({literal(separator)}, {', '.join(cells)})"


def _count_sql(character: str) -> str:
    """Return SQL for how often a character is in the column `text`."""
    return f"(strlen(text) - strlen(replace(text, {literal(character)}, ''))) // {len(character.encode())}"
