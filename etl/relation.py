"""Building SQL for DuckDB: quoting, and relations that know their columns. This module doesn't import DuckDB.

A user's names never become SQL identifiers here. Each field has a plain column instead: `f0`, `f1`, ….
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

_MOST_LITERALS = 20
"""Each literal costs DuckDB some 5 KB, in every column that is tested. More texts than this go in one."""
_SEPARATOR = "\x1f"


def literal(text: str) -> str:
    """Quote `text` as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


def nullable_literal(text: str | None) -> str:
    """Quote `text` as an SQL string, or give a NULL of that type."""
    return "NULL::VARCHAR" if text is None else literal(text)


def identifier(name: str) -> str:
    """Quote `name` as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def one_of(column: str, values: Iterable[str | int]) -> str:
    """Return the condition that a column has one of these values."""
    values = list(values)
    texts = [value for value in values if isinstance(value, str) and _SEPARATOR not in value]
    if len(texts) == len(values) > _MOST_LITERALS:
        joined, mark = literal(_SEPARATOR.join(["", *texts, ""])), literal(_SEPARATOR)
        return f"(contains({joined}, {mark} || {column} || {mark}) AND NOT contains({column}, {mark}))"
    listed = ", ".join(literal(value) if isinstance(value, str) else str(value) for value in values)
    return f"{column} IN ({listed})" if listed else "false"


def columns_for(names: Iterable[str]) -> dict[str, str]:
    """Give each of these field names its SQL column, in order."""
    return {name: f"f{position}" for position, name in enumerate(names)}


@dataclass(frozen=True)
class Relation:
    """A table, view or subquery of rows, and the column that holds each field.

    In an f-string it stands for its SQL. Its methods build new relations and run nothing.
    """

    sql: str
    """A name, or a query in brackets."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The SQL column of each field, by the field's name."""

    def __str__(self) -> str:
        return self.sql

    def column(self, field: str) -> str:
        """Return the SQL column that holds a field."""
        return self.columns[field]

    def with_sql(self, sql: str) -> "Relation":
        """Return another table or subquery that has the same field columns."""
        return replace(self, sql=sql)

    def where(self, condition: str) -> "Relation":
        """Keep the rows that meet an SQL condition."""
        return self.with_sql(f"(SELECT * FROM {self} WHERE {condition})")

    def within(self, others: "Relation | str", on: str) -> "Relation":
        """Keep the rows whose column `on` has a match in `others`."""
        return self.with_sql(f"(SELECT * FROM {self} SEMI JOIN {others} USING ({on}))")

    def without(self, others: "Relation | str", on: str) -> "Relation":
        """Keep the rows whose column `on` has no match in `others`."""
        return self.with_sql(f"(SELECT * FROM {self} ANTI JOIN {others} USING ({on}))")

    def union(self, others: "Relation | str") -> "Relation":
        """Add the rows of `others`, matching columns by name."""
        return self.with_sql(f"(SELECT * FROM {self} UNION ALL BY NAME SELECT * FROM {others})")

    def adding(self, columns: Mapping[str, str]) -> "Relation":
        """Add columns, each given by its name and its SQL expression."""
        items = "".join(f", {sql} AS {column}" for column, sql in columns.items())
        return self.with_sql(f"(SELECT *{items} FROM {self})") if columns else self

    def dropping(self, columns: Iterable[str]) -> "Relation":
        """Leave out some columns that aren't fields."""
        listed = ", ".join(columns)
        return self.with_sql(f"(SELECT * EXCLUDE ({listed}) FROM {self})") if listed else self

    def replacing(self, columns: Mapping[str, str], joins: str = "") -> "Relation":
        """Give some columns new expressions. The expressions and the joins know this relation as `r`."""
        if not columns:
            return self
        changes = ", ".join(f"{sql} AS {column}" for column, sql in columns.items())
        return self.with_sql(f"(SELECT r.* REPLACE ({changes}) FROM {self} r {joins})")
