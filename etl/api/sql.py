"""SQL over the tables."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from etl.api.rows import Writes
from etl.errors import UsageError

if TYPE_CHECKING:
    from etl.sql.answer import Answer
    from etl.sql.reads import Selects
    from etl.sql.statement import Statement

Params = Sequence[Any] | Mapping[str, Any] | None


class Sql(Writes):
    """Statements are DuckDB's SQL. `params` is a list for `?` and `$1`, or a dict for `$name`."""

    def sql(
        self, text: str, params: Params = None, *, force: bool = False, allow_deletes: bool = False
    ) -> list[dict[str, Any]]:
        """The rows of a SELECT, with all its tables read at one instant.

        An INSERT, UPDATE or DELETE gives `[{"count": rows}]`. `force` and `allow_deletes` are for those.
        """
        statement, values = self._selects.parse(text, params)
        if not statement.writes:
            return self._selects.rows(statement, values)
        from etl.sql.writes import write

        count = write(
            self._selects, self._writer, statement, values, force=force, allow_deletes=allow_deletes
        )
        return [{"count": count}]

    def iter_sql(self, text: str, params: Params = None) -> Iterator[dict[str, Any]]:
        """The rows of a SELECT, for an answer too large for memory."""
        with self.open_sql(text, params) as answer:
            yield from answer.rows()

    def open_sql(self, text: str, params: Params = None) -> "AbstractContextManager[Answer]":
        """For a `with` block: a SELECT's `columns`, and its `rows()` or its `chunks` of columns."""
        return self._selects.answer(*self._select(text, params))

    def sql_arrow(self, text: str, params: Params = None) -> Any:
        """A SELECT's answer as a `pyarrow.Table`."""
        from etl.sql.frames import as_arrow, require

        require("pyarrow")
        statement, values = self._select(text, params)
        with self._selects.session(statement, values) as session:
            return as_arrow(session, values)

    def sql_frame(self, text: str, params: Params = None) -> Any:
        """A SELECT's answer as a `pandas.DataFrame`, in which decimals are floats."""
        from etl.sql.frames import as_frame, require

        require("pandas")
        statement, values = self._select(text, params)
        with self._selects.session(statement, values) as session:
            return as_frame(session, values)

    def sql_parquet(self, text: str, params: Params = None, *, path: str | os.PathLike[str]) -> None:
        """Save a SELECT's answer as a Parquet file, whole or not at all."""
        from etl.sql.files import replacing
        from etl.sql.frames import write_parquet

        statement, values = self._select(text, params)
        with replacing(Path(path)) as file, self._selects.session(statement, values) as session:
            write_parquet(session, values, file)

    def explain_sql(self, text: str, params: Params = None) -> str:
        """What the statement would ask of Redis. It writes nothing."""
        statement, values = self._selects.parse(text, params)
        if not statement.writes:
            return self._selects.explain(statement, values)
        from etl.sql.writes import explain_write

        return explain_write(self._selects, self._catalog, statement, values)

    def _select(self, text: str, params: Params) -> "tuple[Statement, Mapping[str, Any]]":
        statement, values = self._selects.parse(text, params)
        if statement.writes:
            raise UsageError("only a SELECT has an answer to save or stream", hint="Nothing was written.")
        return statement, values

    @cached_property
    def _selects(self) -> "Selects":
        from etl.sql.reads import Selects

        return Selects(self._catalog, self._progress)
