"""The first and last lines of a file: a row that passes for the header, and a total that passes for a row."""

import dataclasses
import re
from collections.abc import Sequence

from etl.engine import Engine
from etl.errors import DataError, quoted
from etl.extract.columns import listed
from etl.extract.model import Cells

_GLANCE = 200
# Years and other short numbers do name columns, but not the first one.
_NUMBER = r"[-+]?[0-9]+([-.,/:][0-9]+)*"
_NAMES_NO_COLUMN = r"[-+]?([0-9]{5}|[0-9]{7}|[0-9]{9,}|[0-9]+[.,][0-9]{2,})|[\w.+-]+@[\w-]+(\.[\w-]+)+"
_TOTAL = r"(?i)((grand|overall) )?(totals?|totale|totaal|sum|summe|gesamt(summe)?)( général| general)? ?:?"
_AMOUNT = r"\D{0,4}[0-9][0-9.,'’\s]*\D{0,4}"


def refuse_values_as_header(file: str, header: Sequence[str]) -> None:
    """With no mapping to compare it with, a first row would pass for the header and be lost."""
    if re.fullmatch(_NUMBER, header[0]) or any(re.fullmatch(_NAMES_NO_COLUMN, cell) for cell in header):
        raise _no_header(file, header)


def refuse_row_as_header(engine: Engine, cells: Cells) -> None:
    """The same, for a first line of words that are like the cells below them."""
    rows = engine.rows(f"FROM {cells.table} LIMIT {_GLANCE}")
    if sum(map(_likeness, cells.header, zip(*rows, strict=True))) > 1:
        raise _no_header(cells.file, cells.header)


def _likeness(name: str, column: Sequence[str | None]) -> int:
    """2 if the name is surely one of the column's values, and 1 if it may be."""
    values = [cell for cell in column if cell]
    # Forms tick a box by repeating its name: Active holds `Active`, `Inactive` or nothing.
    if len(set(column)) > 1 and all(name.lower() in value.lower() for value in values):
        return 0
    pattern = _digits_hidden(name)
    if pattern != name and re.search(r"[^\W\d]", name) and set(map(_digits_hidden, values)) == {pattern}:
        return 2
    repeats = values.count(name)
    return 2 if repeats > 1 and len(set(values)) > 3 else min(repeats, 1)


def _digits_hidden(text: str) -> str:
    return re.sub("[0-9]+", "#", text)


def _no_header(file: str, header: Sequence[str]) -> DataError:
    return DataError(
        f"the first line looks like a row, not a header: {listed(header)}",
        file=file,
        hint="Add a header line, or give a --mapping, in which `csv: {columns: [A, B]}` stands for one.",
    )


def without_total(engine: Engine, cells: Cells, notes: list[str], *, inferred: bool) -> Cells:
    """Pass over a last row that is called a total and adds up. Anyone may be called Total, so both count."""
    last = cells.count - 1
    if last < 2:
        return cells
    [row] = engine.rows(f"FROM {cells.table} WHERE rowid = {last}")
    filled = {f"c{at}": cell for at, cell in enumerate(row) if cell}
    label = filled.pop(next(iter(filled))) if filled else ""
    if not re.fullmatch(_TOTAL, label) or not all(re.fullmatch(_AMOUNT, cell) for cell in filled.values()):
        return cells
    [line] = cells.lines([last])
    if any(_adds_up(engine, cells, column) for column in filled):
        engine.run(f"DELETE FROM {cells.table} WHERE rowid = {last}")
        notes.append(f"{cells.file}: passed over line {line}, the total of the rows above it")
        return dataclasses.replace(cells, count=last)
    gaps = ", ".join(f"count(c{at})" for at, cell in enumerate(row) if not cell)
    if inferred and gaps and last in engine.rows(f"SELECT {gaps} FROM {cells.table}")[0]:
        raise DataError(
            f"the last row, {quoted(label)}, looks like a total, but isn't the sum of the rows above it",
            file=cells.file,
            line=line,
            hint="Remove the line. If it is a row like the others, move it up or give a --mapping.",
        )
    return cells


def _adds_up(engine: Engine, cells: Cells, column: str) -> bool:
    """Whether the last cell is the sum of those above it, with either decimal mark."""
    last = cells.count - 1
    for mark in ".,":
        number = f"try_cast(replace(regexp_replace({column}, '[^-0-9{mark}]', '', 'g'), ',', '.') AS DOUBLE)"
        [(total, above, terms)] = engine.rows(
            f"SELECT max(n) FILTER (is_last), fsum(n) FILTER (NOT is_last), count(*) FILTER (n <> 0) - 1 "
            f"FROM (SELECT {number} AS n, rowid = {last} AS is_last FROM {cells.table})"
        )
        if total and terms > 1 and abs(total - above) <= 0.005 + abs(total) * 1e-12:
            return True
    return False
