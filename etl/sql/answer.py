"""A statement's answer, which is read once, in one of several shapes."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import IO, TYPE_CHECKING, Any

from etl.errors import UsageError
from etl.mapping.columns import identifier
from etl.query.fetch import Column, as_rows
from etl.sql.decimals import shortest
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
    text = text or statement.text
    spellers = session.spellers(statement)
    result = session.execute(text, params)
    described = result.description
    if spellers == []:
        spellers = [None] * len(described)
    elif spellers is None or len(spellers) != len(described):
        spellers = [shortest] * len(described)
    fixes: list[Callable[[Any], Any] | None] = [
        _in_utc if type.startswith("timestamp") else speller if type == "decimal" else None
        for type, speller in zip((column[1].id for column in described), spellers, strict=True)
    ]

    def chunks() -> Iterator[list[Column]]:
        while True:
            with session.explaining(rewritten=text is not session.statement.text):
                rows = result.fetchmany(_CHUNK_CELLS // len(described) + 1)
            if not rows:
                return
            yield [
                [None if value is None else fix(value) for value in column] if fix else column
                for fix, column in zip(fixes, zip(*rows, strict=True), strict=True)
            ]

    return Answer([column[0] for column in described], chunks())


def _in_utc(value: datetime) -> datetime:
    return value.replace(tzinfo=UTC)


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
