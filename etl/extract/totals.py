"""A last line that is the total of the rows, and would pass for one of them."""

import dataclasses
import re

from etl.engine import Engine
from etl.errors import DataError, quoted
from etl.extract.model import Cells

_TOTAL = r"(?i)((grand|overall) )?(totals?|totale|totaal|sum|summe|gesamt(summe)?)( général| general)? ?:?"
_AMOUNT = r"\D{0,4}[0-9][0-9.,'’\s]*\D{0,4}"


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
