"""A statement's answer, as Python values that are read once."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC
from typing import TYPE_CHECKING, Any

from etl.query.fetch import Column, as_rows
from etl.sql.statement import Statement

if TYPE_CHECKING:
    from etl.sql.session import Session

_CHUNK_CELLS = 50_000


class Answer:
    def __init__(self, columns: Sequence[str], chunks: Iterator[list[Column]]) -> None:
        self.columns = distinct(columns)
        self.chunks = chunks
        """Chunks of columns of Python values, none of them empty."""

    def rows(self) -> Iterator[dict[str, Any]]:
        for chunk in self.chunks:
            yield from as_rows(self.columns, chunk)


def distinct(names: Sequence[str]) -> list[str]:
    """`ID, ID` becomes `ID, ID_1`, so that a row can be a dict."""
    chosen: dict[str, None] = {}
    for name in names:
        unique, number = name, 0
        while unique in chosen or (number and unique in names):
            number += 1
            unique = f"{name}_{number}"
        chosen[unique] = None
    return list(chosen)


def fetched(session: "Session", statement: Statement, params: Mapping[str, Any], text: str = "") -> Answer:
    """`text` is the statement's tree as SQL, where that was rewritten. Times are in UTC, and say so."""
    from etl.sql.places import Places

    text = text or statement.text
    places = Places(session, statement)
    places.prepare_spellers()
    result = session.execute(text, params)
    described = result.description
    if rewritten := places.rewritten(len(described)):
        result = session.execute(text := rewritten, params)

    def finished(number: int, columns: list[Column]) -> Column:
        type = described[number][1].id
        if type.startswith("timestamp"):
            return [value and value.replace(tzinfo=UTC) for value in columns[number]]
        return places.spell(number, columns) if type == "decimal" else columns[number]

    def chunks() -> Iterator[list[Column]]:
        while True:
            with session.explaining(rewritten=text is not session.statement.text):
                rows = result.fetchmany(_CHUNK_CELLS // len(described) + 1)
            if not rows:
                return
            columns: list[Column] = [*zip(*rows, strict=True)]
            yield [finished(number, columns) for number in range(len(described))]

    return Answer([column[0] for column in described], chunks())
