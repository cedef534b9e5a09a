"""Finding that a file's first line isn't its whole header. With no mapping, it would pass for that."""

import re
from collections.abc import Sequence
from itertools import pairwise

from etl.engine import Engine
from etl.errors import DataError, option, quoted
from etl.extract.columns import listed
from etl.extract.formats.body import cells_pattern, skip_option
from etl.extract.infer import column_names
from etl.extract.model import Cells
from etl.values.formats import NULL_MARKERS

_GLANCE = 1_000
_LONGEST = 2_000
_SURE = 2
"""The weight of a sign that is enough by itself. A sign that may be chance weighs 1."""
_MOST_NAME_WORDS = 3
_SEPARATORS = ",;|^~¦§"
_UNNAMED = r"column[0-9]+'*"
_NUMBER = r"[-+]?[0-9]+([-.,/:][0-9]+)*"
# Years and other short numbers do name columns, but not the first one.
_NEVER_A_NAME = (
    r"[-+]?([0-9]{5}|[0-9]{7}|[0-9]{9,}|[0-9]+[.,][0-9]{2,})"
    r"|[\w.+-]+@[\w-]+(\.[\w-]+)+"
    r"|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
)
_FORMS = (
    r"(?i)(\w+://|www\.)\S+",
    r"[a-z0-9_-]+(\.[a-z0-9_-]+)*\.[a-z][a-z0-9]+",  # a host or a file
    r"(/|[A-Z]:\\).+",
    r"[@#]\w+",
    r"(?i)(?=.*[0-9])[0-9a-f:-]{6,}",
    r"(?=.*[0-9])(?=.*[A-Z])[A-Z0-9 ./_-]{5,}",
    r"[0-9]+[a-zA-Z]?,? \D{4,}|\D{4,} [0-9]+[a-zA-Z]?",  # an address
    r"[^\W\d][^,]*, [^\W\d][^,]*",
)


def refuse_values_as_header(file: str, header: Sequence[str]) -> None:
    """Raise DataError if a cell of the first line can only be a value, such as an email address."""
    if re.match(r"(?i)<(!doctype|html|\?xml)\b", header[0]):
        hint = "If it came from a download, the site may have sent a login or error page. Save it as CSV."
        raise DataError("it is HTML or XML, not a table of text", file=file, hint=hint)
    values = [cell for cell in header if re.fullmatch(_NEVER_A_NAME, cell)]
    if values or re.fullmatch(_NUMBER, header[0]):
        raise _no_header(file, header, [*values, header[0]][0], "is a value")


def refuse_unsplit(engine: Engine, cells: Cells) -> None:
    """Raise DataError if the only column's name and all of its values hold the same separator."""
    if len(cells.header) != 1 or not cells.count:
        return
    values = [text or "" for [text] in engine.rows(f"SELECT c0 FROM {cells.table} LIMIT {_GLANCE}")]
    for mark in _SEPARATORS:
        count = cells.header[0].count(mark)
        if count > cells.header[0].count(mark + " ") and all(it.count(mark) >= count for it in values):
            raise DataError(
                f"it is read as one column, but {quoted(mark)} seems to separate several",
                file=cells.file,
                hint="Name the separator with "
                + option("delimiter", placeholder=f"'{mark}'")
                + ". If each line is in quotes as a whole, or in one cell of a sheet, export it again.\n"
                "If it is one column, `etl init FILE` writes a mapping that reads it so.",
            )


def refuse_split_header(engine: Engine, cells: Cells, skip: str | None) -> None:
    """Raise DataError if the first row names the columns that the header leaves unnamed.

    Merged cells make such headers: `Name,Address,` above `,City,Street`.
    """
    unnamed = [at for at, name in enumerate(cells.header) if re.fullmatch(_UNNAMED, name)]
    if not unnamed or unnamed[0] < 2 or cells.count < 2:
        return
    first, *rest = engine.rows(f"FROM {cells.table} LIMIT {_GLANCE}")
    names = any(first[at] and not re.fullmatch(_NUMBER, first[at]) for at in unnamed)
    if names and first[0] in (None, cells.header[0]) and all(row[0] for row in rest):
        raise DataError(
            "the header seems to go on in this line",
            file=cells.file,
            line=cells.lines([0])[0],
            hint="To name the columns by this line, pass over the one above with "
            + skip_option(cells_pattern(cells.header[: unnamed[0]], cells.delimiter), skip)
            + ".\nIf it is a row, `etl init FILE` writes a mapping that reads it so.",
        )


def refuse_row_as_header(engine: Engine, cells: Cells, skip: str | None) -> None:
    """Raise DataError if more of the first line's cells are like those below them than like names."""
    rows = engine.rows(f"SELECT left(COLUMNS(*), {_LONGEST}) FROM {cells.table} LIMIT {_GLANCE}")
    for_row = for_header = for_numbers = 0
    witness = (0, "")
    series = _in_series(cells.header)
    for name, column in zip(cells.header, zip(*rows, strict=True), strict=False):
        values = [cell for cell in column if cell]
        if not values or re.fullmatch(_UNNAMED, name) or (cells.title and name in NULL_MARKERS):
            continue
        name = re.sub(r" \([0-9]+\)$", "", name)
        if column_names.is_usual_name(name) and name not in values:
            for_header += _SURE
        elif (name in series or (len(name) == 1 and name.isalpha())) and not _recurs(name, values):
            for_header += _unlikeness(name, values)
        elif weight := _likeness(name, values, gaps=None in column):
            witness = max(witness, (weight, name), key=lambda pair: pair[0])
            if re.fullmatch(_NUMBER, name):
                for_numbers = _SURE  # A table may have a column for each size or week, so they count once.
            else:
                for_row += weight
        else:
            for_header += _unlikeness(name, values)
    if cells.title and rows:
        _refuse_header_as_title(cells, for_header - for_row - for_numbers, skip)
    if for_row + for_numbers >= max(_SURE, for_header + 1):
        raise _no_header(cells.file, cells.header, witness[1], "is like the cells below it")


def _refuse_header_as_title(cells: Cells, for_header: int, skip: str | None) -> None:
    """Raise DataError unless the line below a title such as `name,,,` is more like a header than that is."""
    names = [cell for cell in cells.title if cell]
    if all(column_names.is_usual_name(name) or re.fullmatch("[a-z0-9_]+", name) for name in names):
        for_header -= _SURE
    elif any(name.endswith(":") or len(name.split()) > _MOST_NAME_WORDS for name in names):
        return
    if for_header <= 0:
        start = [cell or None for cell in cells.title[: cells.title.index(names[0]) + 1]]
        raise DataError(
            f"{quoted(names[0])} may be a title, or a header that leaves columns without names",
            file=cells.file,
            hint=f"The next line has: {listed(cells.header)}\n"
            "If that is a row, name every column in the line above it. "
            "If it is the header, pass over the title with "
            + skip_option(cells_pattern([*start, ""][: len(cells.title)], cells.delimiter), skip)
            + ".",
        )


def _in_series(header: Sequence[str]) -> set[str]:
    """Find the cells that count up, as `Line 1, Line 2` and `36, 38, 40` do."""
    groups: dict[str, dict[str, int]] = {}
    for cell in header:
        if found := re.fullmatch(r"(\D*)([0-9]{1,4})", cell):
            groups.setdefault(found[1], {})[cell] = int(found[2])
    series: set[str] = set()
    for stem, cells in groups.items():
        numbers = [*cells.values()]
        steps = {after - before for before, after in pairwise(numbers)}
        if (steps == {1} and numbers[0] < 2) if stem else (len(numbers) > 2 and len(steps) == 1):
            series.update(cells)
    return series


def _recurs(name: str, values: list[str]) -> bool:
    """Say whether the name is among the values, or they have its words with other digits."""
    if name.isdigit():
        return name in values
    return _digits_hidden(name) in map(_digits_hidden, values)


def _likeness(name: str, values: list[str], *, gaps: bool) -> int:
    """Weigh the signs that a header cell is one more of its column's values."""
    distinct = set(values)
    # Forms tick a box by repeating its name: Active holds `Active`, `Inactive` or nothing.
    if all(name.lower() in value.lower() for value in distinct) and (gaps or len(distinct) > 1):
        return 0
    repeats = values.count(name)
    if repeats > 1 or (repeats and len(values) == 1):
        return _SURE if repeats > 1 else 1
    if _is_year(name):
        return _SURE * all(map(_is_year, distinct))
    if _has_form_of(name, distinct):
        return _SURE
    same_length = len(distinct) > 4 and all(len(value) == len(name) for value in distinct)
    return (
        _SURE if same_length and not _unlikeness(name, values) else repeats or _shares_a_word(name, distinct)
    )


def _has_form_of(name: str, values: set[str]) -> bool:
    def most(fits: Sequence[object]) -> bool:
        return sum(map(bool, fits)) * 2 > len(values)

    digits = _digits_hidden(name)
    if digits != name and most([_digits_hidden(value) == digits for value in values]):
        return True
    if name.isupper() and len(values) > 1 and all(v.isupper() and len(v) == len(name) for v in values):
        return True
    forms = [form for form in _FORMS if len(name) < _LONGEST and re.fullmatch(form, name)]
    return any(most([re.fullmatch(form, value) for value in values]) for form in forms)


def _shares_a_word(name: str, values: set[str]) -> bool:
    """Say whether the name shares a word with a value, as `Acme Ltd` does with `Zenith Ltd`."""
    words = set(name.split())
    if len(words) < 2 or any(map(column_names.is_usual_name, words)):
        return False
    return any(not words.isdisjoint(value.split()) for value in values)


def _unlikeness(name: str, values: list[str]) -> int:
    """Weigh the signs that a header cell is a name: its style differs from that of every value."""
    styles = set(map(_style, values))
    if _style(name) in styles or len(styles) > 1:
        return 0
    return _SURE if styles == {"number"} else int(len(values) > 2)


def _style(text: str) -> str:
    if not any(map(str.isalpha, text)):
        return "number"
    return "upper" if text.isupper() else "lower" if text.islower() else "mixed"


def _is_year(text: str) -> bool:
    return re.fullmatch("(19|20)[0-9]{2}", text) is not None


def _digits_hidden(text: str) -> str:
    return re.sub("[0-9]+", "#", text)


def _no_header(file: str, header: Sequence[str], cell: str, sign: str) -> DataError:
    return DataError(
        f"the first line looks like a row, not a header: {quoted(cell)} {sign}",
        file=file,
        hint=f"It has: {listed(header)}\n"
        "Add a header line, or give a "
        + option("mapping", ...)
        + ", in which `csv: {columns: [A, B]}` stands for one.\n"
        "If it is the header, `etl init FILE` writes a mapping that reads it so.",
    )
