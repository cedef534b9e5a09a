"""A statement's answer, which is read once, in one of several shapes."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC
from importlib.util import find_spec
from typing import IO, TYPE_CHECKING, Any

from etl.errors import UsageError
from etl.mapping.columns import identifier
from etl.query.fetch import Column, as_rows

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


def fetched(session: "Session", text: str, params: Mapping[str, Any]) -> Answer:
    """Times are in UTC, and say so."""
    result = session.execute(text, params)
    described = result.description
    times = {at for at, column in enumerate(described) if str(column[1]).startswith("TIMESTAMP")}

    def chunks() -> Iterator[list[Column]]:
        while True:
            with session.explaining(rewritten=text is not session.statement.text):
                rows = result.fetchmany(_CHUNK_CELLS // len(described) + 1)
            if not rows:
                return
            yield [
                [value and value.replace(tzinfo=UTC) for value in column] if at in times else column
                for at, column in enumerate(zip(*rows, strict=True))
            ]

    return Answer([column[0] for column in described], chunks())


def as_arrow(session: "Session", params: Mapping[str, Any]) -> Any:
    with session.explaining():
        return _relation(session, params).to_arrow_table()


def as_frame(session: "Session", params: Mapping[str, Any]) -> Any:
    with session.explaining():
        return _relation(session, params).df()


def write_parquet(session: "Session", params: Mapping[str, Any], file: IO[bytes]) -> None:
    """DuckDB writes in its scratch folder, and never sees `file`."""
    scratch = session.path(".parquet")
    with session.explaining():
        _relation(session, params).write_parquet(str(scratch))
    with scratch.open("rb") as written:
        shutil.copyfileobj(written, file)


def require(package: str) -> None:
    if find_spec(package) is None:
        raise UsageError(f"this needs {package}, which isn't installed", hint=f"pip install {package}")


def _relation(session: "Session", params: Mapping[str, Any]) -> Any:
    session.lock()
    relation = session.db.sql(session.statement.text, params=dict(params) or None)
    # Parquet would hold a sum of whole numbers as a double.
    casts = {"HUGEINT": "::DECIMAL(38, 0)", "TIMESTAMP": "::TIMESTAMPTZ"}
    columns = zip(distinct(relation.columns), relation.types, strict=True)
    return relation.project(
        ", ".join(
            f"#{number}{casts.get(str(type), '')} AS {identifier(name)}"
            for number, (name, type) in enumerate(columns, 1)
        )
    )
