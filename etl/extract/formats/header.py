"""Finding the separator and the header of delimited text."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from etl import limits
from etl.errors import DataError
from etl.extract.formats.text import RULE_CHARACTERS, Dialect, Gap, Grammar, ParseError, Record, Run, Text
from etl.extract.model import PassedOver
from etl.mapping.names import header_key
from etl.mapping.settings import checked_delimiter

DELIMITERS = ",;\t|"
_SAMPLED_ROWS = limits.TITLE_ROWS + 20
_MOST_SAMPLED_RECORDS = 100_000
_MOST_PREAMBLE_ROWS = 30
_RULE = re.compile(rf"(?=.*[-=_*~]{{3}})[{RULE_CHARACTERS}\s]+")


@dataclass(frozen=True)
class Shape:
    """How a file is written, and where its rows begin."""

    dialect: Dialect
    header: Sequence[str]
    """The header's cells as the file has them. Empty for an empty file."""
    above: Sequence[Record | Gap] = ()
    """Everything before the data, the header included."""
    header_line: int | None = None
    titles: Sequence[Record] = ()
    empty_columns: int = 0
    """How many more cells than the header every row has, all of them empty."""

    @property
    def padded_title(self) -> list[str]:
        """The cells of the last title, if empty ones make it as wide as the header."""
        cells = [cell.strip() for title in self.titles[-1:] for cell in title.cells]
        return cells if len(cells) >= _named_width(self.header) else []


@dataclass(frozen=True)
class Sample:
    """The first records of a file, as one separator would cut them."""

    dialect: Dialect
    records: list[Record | Gap]
    rows: list[Record]
    """The records that hold something, apart from Excel's `sep=` line."""
    error: ParseError | None


def samples(
    text: Text, given: str | None, usual: str | None, dialect_with: Callable[[str], Dialect]
) -> list[Sample]:
    """Take a sample for each separator that the file may have. Its `sep=` line outranks the `usual` one."""
    start = text.decoded(next(text.blocks(), b""))
    declared = re.match(r'(?i)"?sep=([^\w"\n])"?\1* *(\n|$)', start)
    settled = given or (declared and declared[1]) or usual
    possible = [checked_delimiter(settled)] if settled else [d for d in DELIMITERS if d == "," or d in start]
    return [_sample(text, dialect_with(delimiter), skip=1 if declared else 0) for delimiter in possible]


def gap_kind(cells: Sequence[str]) -> PassedOver | None:
    """Say whether a record is blank, or a rule such as `-----`."""
    text = " ".join(cells).strip()
    if not text:
        return "blank"
    return "rule" if _RULE.fullmatch(text) else None


def _sample(text: Text, dialect: Dialect, skip: int) -> Sample:
    records: list[Record | Gap] = []
    rows: list[Record] = []
    error, size = None, 0
    try:
        for record in Grammar(dialect).walk(text, text.blocks()):
            assert not isinstance(record, Run)
            if isinstance(record, Record) and (kind := gap_kind(record.cells)):
                record = Gap(record.line, record.text, kind, dialect.lines_in(record.text))
            records.append(record)
            if len(records) > skip and isinstance(record, Record):
                rows.append(record)
            size += len(record.text)
            if len(rows) == _SAMPLED_ROWS:
                break
            if size > 2 * limits.ROW_BYTES or len(records) > _MOST_SAMPLED_RECORDS:
                if not rows:
                    raise text.error(
                        "it starts with nothing but blank or skipped lines", None, "Remove them."
                    )
                break
    except ParseError as stray:
        error = stray
    return Sample(dialect, records, rows, error)


def shape_with_header(
    file: str, candidates: Sequence[Sample], fields_named: Callable[[Sequence[str]], int] | None
) -> Shape:
    """Choose the separator and line that name the most fields, or else the ones that best make a table."""
    guesses = [(sample, _below_titles(sample)) for sample in candidates]
    sample, position = max(guesses, key=lambda guess: _regularity(*guess))
    if fields_named and (not sample.rows or not _names_mostly_fields(sample.rows[position], fields_named)):
        most = fields_named(sample.rows[position].cells) if sample.rows else 0
        for other in candidates:
            for number, row in enumerate(other.rows[: limits.TITLE_ROWS]):
                if (named := fields_named(row.cells)) > most:
                    sample, position, most = other, number, named
    if not sample.rows:
        return _empty(sample)
    header, titles = sample.rows[position], sample.rows[:position]
    if len(header.cells) - _named_width(header.cells) > limits.EMPTY_COLUMNS:
        header = header._replace(cells=header.cells[: _named_width(header.cells)])
    if len(header.cells) > limits.COLUMNS:
        raise DataError(limits.TOO_MANY_COLUMNS, file=file, line=header.line, hint="Export fewer columns.")
    for title in titles:
        if len(title.cells) == len(header.cells) and title.filled > max(2, header.filled * 2 / 3):
            raise DataError(
                f"this looks like a row, but the header is below it, on line {header.line}",
                file=file,
                line=title.line,
                hint="Move the header to the top, or remove the lines above it.",
            )
    above = _before(sample, header.line + 1)
    above += [Gap(it.line, it.text, "rule", 1) for it in sample.records[len(above) :][:1] if _underlines(it)]
    shape = Shape(sample.dialect, header.cells, above, header.line, titles)
    return _fitted(shape, sample.rows[position + 1 :])


def _underlines(record: Record | Gap) -> bool:
    """Say whether the line right below the header is its underline. Further down, it would be a row."""
    if isinstance(record, Gap):
        return record.kind == "rule" and re.fullmatch("[-=]{3,} *\n", record.text) is not None
    return record.filled > 1 and all(re.fullmatch("[-= ]*", cell) for cell in record.cells)


def _names_mostly_fields(row: Record, fields_named: Callable[[Sequence[str]], int]) -> bool:
    return fields_named(row.cells) > max(1, row.filled / 2)


def shape_without_header(candidates: Sequence[Sample], columns: Sequence[str]) -> Shape:
    """Choose the separator that gives rows of these columns. A header that names them is passed over."""
    sample = max(
        candidates,
        key=lambda sample: sum(_named_width(r.cells) <= len(columns) <= len(r.cells) for r in sample.rows),
    )
    if not sample.rows:
        return _empty(sample)
    first = sample.rows[0]
    is_header = list(map(header_key, first.cells[: len(columns)])) == list(map(header_key, columns))
    above = _before(sample, first.line + is_header)
    shape = Shape(sample.dialect, columns, above, first.line if is_header else None)
    return _fitted(shape, sample.rows[is_header:])


def shape_on_first_line(candidates: Sequence[Sample]) -> Shape:
    """Take the first line for the header. This is for a rejects file, whose rows may all be ragged."""
    sample = max(candidates, key=lambda sample: sample.rows[0].filled if sample.rows else 0)
    if not sample.rows:
        return _empty(sample)
    header = sample.rows[0]
    names = header.cells[: _named_width(header.cells)]
    return Shape(sample.dialect, names, _before(sample, header.line + 1), header.line)


def _before(sample: Sample, line: int) -> list[Record | Gap]:
    return [record for record in sample.records if record.line < line]


def _empty(sample: Sample) -> Shape:
    if sample.error:
        raise sample.error
    return Shape(sample.dialect, (), sample.records)


def _fitted(shape: Shape, rows: list[Record]) -> Shape:
    """Allow for trailing separators that only the header has, or that only the rows have."""
    header = shape.header
    width = _usual_width(rows) if rows else len(header)
    if _named_width(header) <= width < len(header):
        header = header[:width]
    usual = [row for row in rows if len(row.cells) == width]
    # An unquoted separator in a row that ends on an empty cell looks the same, so it takes every row to tell.
    all_empty = len(usual) > 1 and all(_named_width(row.cells) <= len(header) for row in usual)
    padded = all_empty or width > len(header) + limits.EMPTY_COLUMNS
    padded = padded and all(len(row.cells) != len(header) for row in rows)
    return replace(shape, header=header, empty_columns=max(0, width - len(header)) if padded else 0)


def _named_width(cells: Sequence[str]) -> int:
    """Count the cells up to the last that holds something."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _usual_width(rows: Sequence[Record]) -> int:
    """Return the commonest number of cells. Of two that are as common, it is the larger."""
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _below_titles(sample: Sample) -> int:
    """Find the first row that is too full to be a title or a remark."""
    before_gap = {record.line - 1 for record in sample.records if isinstance(record, Gap)}
    start = _below_preamble(sample, before_gap)
    if not (rows := sample.rows[start:]):
        return 0
    width = _usual_width(rows)
    used = _table_width([row for row in rows if len(row.cells) == width])
    for position, row in enumerate(rows[: limits.TITLE_ROWS - start], start):
        if not _is_title(row, used, set_apart=row.line in before_gap or row.text.startswith("#")):
            return position
    return start


def _table_width(rows: Sequence[Record]) -> int:
    """Count a table's columns. It ends at the first empty one that most rows don't reach.

    People type notes beside a table. If those counted, the header would look as empty as a title.
    """
    reaches = [_named_width(row.cells) for row in rows if row.filled > 1]
    if not reaches:
        return max(_named_width(row.cells) for row in rows)
    width = sorted(reaches)[len(reaches) // 2]
    while width < len(rows[0].cells) and any(row.cells[width].strip() for row in rows):
        width += 1
    return width


def _below_preamble(sample: Sample, before_gap: set[int]) -> int:
    """Find the row after lines such as `Balance:;61,40`, which banks put above a wider table.

    There may be more of them than rows, so the commonest width can't tell them. A blank line or a colon does.
    """
    widest = 0
    for position, row in enumerate(sample.rows[:_MOST_PREAMBLE_ROWS], 1):
        labelled = _is_labelled(row)
        if row.filled > 2 and not labelled:
            break
        widest = max(widest, row.filled)
        rest = sample.rows[position:]
        ended = rest and (labelled or row.line in before_gap) and not _is_labelled(rest[0])
        if ended and rest[0].filled > max(widest, 2):
            agree = sum(len(below.cells) >= _named_width(rest[0].cells) for below in rest[1:])
            # Where it has no colon and no rows below it, it may be a table's last row, with a cell too many.
            if agree * 2 >= len(rest) or (labelled and len(rest) == 1):
                return position
    return 0


def _is_labelled(row: Record) -> bool:
    return row.cells[0].rstrip().endswith(":")


def _is_title(row: Record, width: int, *, set_apart: bool) -> bool:
    reach = _named_width(row.cells)
    if reach == width or row.filled * 2 > width + set_apart:
        return False
    return row.filled == 1 or row.filled * 3 <= width or set_apart


def _regularity(sample: Sample, position: int) -> tuple[bool, float, int]:
    """Score how well the rows agree with the header at this position."""
    if not sample.rows:
        return sample.error is None, 0, 0
    header, *rows = sample.rows[position:]
    named = _named_width(header.cells)
    agree = [_named_width(row.cells) <= len(header.cells) and len(row.cells) >= named for row in rows]
    share = (1 + sum(agree)) / (1 + len(rows))
    # Another separator can make the true header look like a title, or like a ragged first row.
    doubts = (position > 0) + 2 * (agree[:1] == [False]) + (sample.error is not None)
    return len(header.cells) > 1, share * 0.8**doubts, named
