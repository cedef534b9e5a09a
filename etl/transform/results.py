"""The results of expressions during one write. A query for many rows costs little more than one for a row."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from collections.abc import Mapping as Lookup
from contextlib import suppress
from typing import TYPE_CHECKING

from etl import tuning
from etl.relation import nullable_literal

if TYPE_CHECKING:
    from etl.transform.expression import Expression

Row = Lookup[str, str | None]
_Inputs = tuple[str | None, ...]


class Results:
    """Remembers what each expression gives for each mix of inputs."""

    def __init__(self) -> None:
        self._known: dict[Expression, dict[_Inputs, str | None]] = defaultdict(dict)

    def of(self, expression: "Expression", row: Row, *, secret: bool = False) -> str | None:
        """Return a row's result. It raises ValueError as `Expression.evaluate` does."""
        known, inputs = self._known[expression], _inputs(expression, row)
        if inputs not in known:
            known[inputs] = expression.evaluate(inputs, secret=secret)
        return known[inputs]

    def prepare(self, expression: "Expression", rows: Iterable[Row]) -> list[str | None]:
        """Compute the results of many rows together, and return them. A row that fails gets None here."""
        known, inputs = self._known[expression], [_inputs(expression, row) for row in rows]
        waiting = [it for it in dict.fromkeys(inputs) if it not in known]
        for start in range(0, len(waiting), tuning.EXPRESSION_ROWS):
            known |= _computed(expression, waiting[start : start + tuning.EXPRESSION_ROWS])
        return [*map(known.get, inputs)]


def _inputs(expression: "Expression", row: Row) -> _Inputs:
    return tuple(row[name] or None for name in expression.fields)


def _computed(expression: "Expression", rows: Sequence[_Inputs]) -> dict[_Inputs, str | None]:
    """Return the results of the rows that don't fail."""
    import duckdb

    from etl.transform.syntax import ask

    def cells(positions: Iterable[int]) -> str:
        values = ", ".join(f"({', '.join([str(at), *map(nullable_literal, rows[at])])})" for at in positions)
        return f"(VALUES {values}) AS cells({', '.join(['pos', *expression.fields.values()])})"

    results: dict[_Inputs, str | None] = {}
    with suppress(duckdb.Error):
        groups = [{"parts": [], "rows": [*range(len(rows))]}]
        if sizes := ", ".join(expression.sizes_sql()):
            grouped = (
                f"SELECT [{sizes}] AS parts, list(pos) AS rows FROM {cells(range(len(rows)))} GROUP BY 1"
            )
            groups = ask(f"SELECT list(it) FROM ({grouped}) AS it")
        for group in groups:
            left = group["rows"]
            for attempt in expression.attempts(group["parts"]):
                typed = f"(SELECT {attempt.inputs} FROM {cells(left)})"
                found = ask(f"SELECT list((pos, TRY({attempt.result}))) FROM {typed}")
                results |= {rows[at]: text or None for at, text in found if text is not None}
                if not (left := [at for at, text in found if text is None]):
                    break
    return results
