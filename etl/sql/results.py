"""Runs a SELECT in its session, and gives the answer as Python values, Arrow, pandas or Parquet."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC
from decimal import Decimal
from functools import partial
from importlib.util import find_spec
from operator import itemgetter
from typing import IO, Any

import duckdb
from sqlglot import exp

from etl import tuning
from etl.errors import UsageError
from etl.mapping.ids import field_columns
from etl.query.fetch import Column
from etl.relation import identifier
from etl.sql.constants import with_offsets
from etl.sql.decimals import (
    WIDEN_MACRO,
    PlacesRule,
    StoredField,
    can_carry_places,
    decimal_fields,
    places_column,
    places_rules,
    shortest,
    with_exact_medians,
    with_places,
    with_stored_places,
)
from etl.sql.session import Session, size_of
from etl.sql.statement import Answer, Statement, distinct
from etl.transform.typed import QUICK_DIGITS, scale_sql
from etl.values.json import decode_json
from etl.values.stored import MOST_SQL_DIGITS, identity_sql

_TEXT_TYPES = ("varchar", "json", "blob")
_CHUNK_BYTES = 16_000_000
_FETCHED_ROWS = 200


def run_select(session: Session, statement: Statement, params: Mapping[str, Any], text: str = "") -> Answer:
    """Run a SELECT, and return its answer as Python values. Times are aware, and in UTC.

    `text` is the statement's tree as SQL, if the tree is no longer what the user wrote.
    """
    text = text or statement.text
    places = Places(session, statement)
    places.read_padded_values()
    names, types = session.describe(text, params)
    text = _rewritten(session, statement, places, len(names), params) or text
    session.check_joins(text, params, len(names))
    result = session.execute(text, params)

    fields = (field for rows in session.fetched.values() for field in rows.table.mapping.fields.values())
    embeds_json = not session.statement.writes and any(field.type == "json" for field in fields)

    def finished(number: int, columns: list[Column]) -> Column:
        if types[number] == "json" and embeds_json:
            return [text and _json_value(text) for text in columns[number]]
        if types[number].startswith("timestamp"):
            return [value and value.replace(tzinfo=UTC) for value in columns[number]]
        return places.format(number, columns) if types[number] == "decimal" else columns[number]

    def chunks() -> Iterator[list[Column]]:
        size = 0
        while True:
            with session.running(rewritten=text is not session.statement.text):
                rows, its_size = _next_rows(result, types)
            if not rows:
                return
            session.check_size(size := size + its_size)
            columns: list[Column] = [*zip(*rows, strict=True)]
            yield [finished(number, columns) for number in range(len(types))]

    return Answer(names, chunks())


def _next_rows(result: duckdb.DuckDBPyConnection, types: list[str]) -> tuple[list[tuple[Any, ...]], int]:
    """Fetch a chunk of rows, and return it with its size. Long text makes it end early."""
    rows: list[tuple[Any, ...]] = []
    size, most = 0, tuning.SQL_CHUNK_CELLS // len(types) + 1
    texts = [itemgetter(number) for number, type in enumerate(types) if type in _TEXT_TYPES]
    while len(rows) < most and size < _CHUNK_BYTES:
        if not (more := result.fetchmany(min(_FETCHED_ROWS, most - len(rows)))):
            break
        rows += more
        size += size_of(len(more), len(types), ([*map(cell, more)] for cell in texts))
    return rows, size


def _json_value(text: str) -> Any:
    """Return the value of a JSON column. What only DuckDB takes for JSON, such as NaN, stays text."""
    try:
        return decode_json(text)
    except ValueError:
        return text


def _rewritten(
    session: Session, statement: Statement, places: "Places", width: int, params: Mapping[str, Any]
) -> str | None:
    """Return the SQL to run in place of the statement, if its decimals or its times need that."""
    tree = places.rewritten(width)
    if original := tree or statement.tree:
        with session.running(rewritten=True):
            if exact := with_exact_medians(original, lambda sql: duckdb.SQLExpression(sql).get_name()):
                session.run(WIDEN_MACRO)
                tree = exact
        tree = with_offsets(tree or original, session.time_columns, params) or tree
    return tree.sql("duckdb") if tree else None


def as_arrow(session: Session, params: Mapping[str, Any]) -> Any:
    relation = _relation(session, params)
    with session.running():
        return relation.to_arrow_table()


def as_frame(session: Session, params: Mapping[str, Any]) -> Any:
    relation = _relation(session, params)
    with session.running():
        return relation.df()


def write_parquet(session: Session, params: Mapping[str, Any], file: IO[bytes]) -> None:
    """Write the answer to `file` as Parquet. DuckDB writes in its own folder, and never sees `file`."""
    scratch = session.path(".parquet")
    relation = _relation(session, params)
    with session.running():
        relation.write_parquet(str(scratch))
    with scratch.open("rb") as written:
        shutil.copyfileobj(written, file)


def require(package: str) -> None:
    """Raise UsageError unless this optional package is installed."""
    if find_spec(package) is None:
        raise UsageError(f"this needs {package}, which isn't installed", hint=f"pip install {package}")


def _relation(session: Session, params: Mapping[str, Any]) -> Any:
    """Return the answer as a DuckDB relation, with each number's type sized by the answer's own values.

    DuckDB would size it by all the rows that were fetched.
    """
    places = Places(session, session.statement)
    answer = session.name("answer")
    names, types = session.describe(text := session.statement.text, params)
    text = _rewritten(session, session.statement, places, len(names), params) or text
    session.check_joins(text, params, len(names))
    session.keep(answer, text, params, len(names))
    lengths = [
        f"coalesce(sum(strlen(c{n})), 0)" for n, type in enumerate(types) if type in ("varchar", "json")
    ]
    rows, *characters = session.rows(f"SELECT {', '.join(['count(*)', *lengths])} FROM {answer}")[0]
    session.check_size(size_of(rows, len(names)) + sum(characters))

    def cast(number: int) -> str:
        if types[number] == "hugeint":
            # Parquet would hold it as a double.
            wide = session.count(answer, f"TRY_CAST(c{number} AS BIGINT) ISNULL AND c{number} NOTNULL")
            return f"::DECIMAL({MOST_SQL_DIGITS}, 0)" if wide else "::BIGINT"
        if types[number] == "decimal" and (most := places.most_sql(number, answer)):
            scale = session.value(f"SELECT ({most})") or 0
            wide = scale > QUICK_DIGITS or session.count(
                answer,
                f"TRY_CAST(c{number} AS DECIMAL({QUICK_DIGITS}, {scale})) ISNULL AND c{number} NOTNULL",
            )
            return f"::DECIMAL({MOST_SQL_DIGITS if wide else QUICK_DIGITS}, {scale})"
        return "::TIMESTAMPTZ" if types[number] == "timestamp" else ""

    return session.db.sql(f"FROM {answer}").project(
        ", ".join(
            f"#{number + 1}{cast(number)} AS {identifier(name)}"
            for number, name in enumerate(distinct(names))
        )
    )


class Places:
    """Gives each decimal of an answer the places that its rule asks for.

    A value usually shows how it was stored. It doesn't if the rows have both `2` and `2.00`. The statement
    is then rewritten to carry each row's places, in extra columns after the answer's own.
    """

    def __init__(self, session: Session, statement: Statement) -> None:
        self._session, self._statement = session, statement
        tables = {name.lower(): rows.table for name, rows in session.fetched.items()}
        self._needed = any(
            field in rows.typed for rows in session.fetched.values() for field in decimal_fields(rows.table)
        )
        self._rules = places_rules(statement, tables) if self._needed else []
        stored = [rule for rule in self._rules if isinstance(rule, StoredField) and self._is_decimal(rule)]
        self._mixed = {rule for rule in stored if self._has_several_scales(rule)}
        carriable = self._mixed if self._mixed and can_carry_places(statement, tables) else set()
        self._carried = [r for r in dict.fromkeys(stored) if r in carriable and self._is_ambiguous(r)]
        self._padded: dict[StoredField, dict[Decimal, Decimal]] = {}
        self._width = 0

    def read_padded_values(self) -> None:
        """Find the values that are stored with trailing zeros.

        Call this before the statement runs, since another query would end its stream of rows.
        """
        for rule in self._mixed.difference(self._carried):
            rows = self._session.rows(f"SELECT DISTINCT text FROM {self._texts(rule)} WHERE text LIKE '%.%0'")
            self._padded[rule] = {value: value for value in (Decimal(text) for (text,) in rows)}

    def rewritten(self, width: int) -> exp.Expr | None:
        """Return the tree to run instead, if places must be carried. `width` is the number of columns."""
        self._width = width
        if len(self._rules) != width:
            self._rules, self._carried = ["shortest" if self._needed else "typed"] * width, []
        if not self._carried:
            return None
        views = {rule.table: self._view_with_places(rule) for rule in self._carried}
        return with_stored_places(self._statement, [(rule, views[rule.table]) for rule in self._carried])

    def format(self, number: int, columns: Sequence[Sequence[Any]]) -> Sequence[Any]:
        """Return the decimal column of this number, out of a chunk's columns, with the right places."""
        rule, values = self._rules[number], columns[number]
        if (at := self._carrier(rule)) is not None:
            pairs = zip(values, columns[at], strict=True)
            return [None if value is None else with_places(value, places) for value, places in pairs]
        formatter = self._formatter(rule)
        return [None if value is None else formatter(value) for value in values] if formatter else values

    def most_sql(self, number: int, answer: str) -> str | None:
        """Return SQL for the most places in a decimal column of `answer`, whose columns are c0, c1, …

        It returns None if the statement itself set the column's type.
        """
        rule, column = self._rules[number], f"c{number}"
        if rule == "typed":
            return None
        if isinstance(rule, int):
            return str(rule)
        if (at := self._carrier(rule)) is not None:
            return f"SELECT max(c{at}) FROM {answer} WHERE {column} NOTNULL"
        if isinstance(rule, StoredField) and self._is_decimal(rule):
            among = f"value IN (SELECT {column} FROM {answer})"
            return f"SELECT max({scale_sql('text')}) FROM {self._texts(rule)} WHERE {among}"
        return f"SELECT max({scale_sql(identity_sql(f'{column}::VARCHAR', 'decimal'))}) FROM {answer}"

    def _carrier(self, rule: PlacesRule) -> int | None:
        """Return the number of the extra column that carries this field's places, if there is one."""
        return next((at for at, carried in enumerate(self._carried, self._width) if carried == rule), None)

    def _formatter(self, rule: PlacesRule) -> Callable[[Decimal], Decimal] | None:
        if isinstance(rule, int):
            return partial(with_places, places=rule)
        if not isinstance(rule, StoredField):
            return shortest if rule == "shortest" else None
        padded: Mapping[Decimal, Decimal] | None = self._padded.get(rule)
        if padded is None:
            return None
        return lambda value: padded[value] if value in padded else shortest(value)

    def _is_decimal(self, rule: StoredField) -> bool:
        return rule.table.mapping.fields[rule.field].type == "decimal"

    def _texts(self, rule: StoredField) -> str:
        """Return a relation of the field's `text` and `value`, without nulls."""
        rows, text = self._session.fetched[rule.table.table], field_columns(rule.table.mapping)[rule.field]
        value = rows.typed[rule.field]
        return f"(SELECT {text} AS text, {value} AS value FROM {rows.texts} WHERE {text} NOTNULL)"

    def _has_several_scales(self, rule: StoredField) -> bool:
        scale = scale_sql("text")
        return bool(self._session.value(f"SELECT min({scale}) < max({scale}) FROM {self._texts(rule)}"))

    def _is_ambiguous(self, rule: StoredField) -> bool:
        """Return whether one number is stored in several ways."""
        scale = scale_sql("text")
        twins = f"(SELECT 1 FROM {self._texts(rule)} GROUP BY value HAVING min({scale}) < max({scale}))"
        return self._session.count(twins) > 0

    def _view_with_places(self, rule: StoredField) -> str:
        rows, columns = self._session.fetched[rule.table.table], field_columns(rule.table.mapping)
        places = {
            places_column(field): f"CASE WHEN {columns[field]} NOTNULL THEN {scale_sql(columns[field])} END"
            for field in decimal_fields(rule.table)
            if field in rows.typed
        }
        return self._session.view("places", rows.select(places))
