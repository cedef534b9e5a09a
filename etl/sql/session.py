"""The DuckDB session of one statement. The tables go in first, and then it is locked."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import duckdb
from sqlglot import exp

from etl.engine import Engine
from etl.errors import EtlError, quoted, suggestion
from etl.mapping.columns import field_columns, identifier
from etl.query.fetch import Column, decode
from etl.sql.decimals import Speller, shortest, spellers
from etl.sql.statement import Statement, no_outside
from etl.store.catalog import Table
from etl.transform.typed import scale_sql, typed_columns

_FETCHED = "fetched"
_NAMES_SHOWN = 40
_WRITES = (duckdb.StatementType.INSERT, duckdb.StatementType.UPDATE, duckdb.StatementType.DELETE)


class Session(Engine):
    """Its only allowed path is its own scratch folder, which is empty by the time the user's SQL runs."""

    def __init__(self, statement: Statement) -> None:
        super().__init__()
        self.statement = statement
        self.tables: dict[str, Table] = {}
        self._decimals: dict[tuple[str, str], str] = {}
        """For each table and decimal field fetched, a relation of its stored `text`."""
        self._locked = False
        self.run(f"SET errors_as_json = true; SET TimeZone = 'UTC'; CREATE SCHEMA {_FETCHED}")

    def name(self, stem: str) -> str:
        """Fetched rows lie in a schema of their own, out of the way of the statement's names."""
        return f"{_FETCHED}.{super().name(stem)}" if stem == _FETCHED else super().name(stem)

    def check(self, params: Mapping[str, Any]) -> None:
        """Refuse, before any row is read, what isn't one SELECT, INSERT, UPDATE or DELETE."""
        statement, tree = self.statement, self.statement.tree
        with self.explaining():
            parsed = self.db.extract_statements(statement.text)
        if len(parsed) != 1:
            raise statement.mistake(f"give one statement, not {len(parsed)}")
        # A PIVOT is several statements inside.
        reads = parsed[0].type == duckdb.StatementType.SELECT or isinstance(tree, exp.Query | exp.Pivot)
        if not (reads or statement.writes):
            if parsed[0].type in _WRITES:
                raise statement.mistake(
                    "this form of the statement isn't supported", hint="Spell it more plainly."
                )
            raise statement.mistake(
                "only SELECT, INSERT, UPDATE and DELETE can be run",
                hint="--explain shows the plan, --output saves an answer, and etl load makes a table.",
            )
        if (wanted := parsed[0].named_parameters) != params.keys():
            takes, got = (
                ", ".join(f"${name}" for name in sorted(names)) or "none" for names in (wanted, params)
            )
            raise statement.mistake(f"the statement's parameters are {takes}, and it was given {got}")

    def add(self, table: Table, fields: list[str], chunks: Iterable[list[Column]]) -> None:
        """Make a table's rows visible under its name, with typed columns."""

        def rows() -> Iterator[list[tuple[Any, ...]]]:
            for columns in chunks:
                # DuckDB's casts would round or guess at what another program may have stored.
                for field, texts in zip(fields, columns, strict=True):
                    decode(table, field, [*set(texts)])
                yield [*zip(*columns, strict=True)]

        columns = field_columns(table.mapping)
        texts = self.table_of(_FETCHED, [columns[field] for field in fields], rows())
        typed = typed_columns(self, texts, table.mapping, fields)
        shown = ", ".join(f"{typed[field]} AS {identifier(field)}" for field in fields)
        self.run(f"CREATE OR REPLACE VIEW {identifier(table.table)} AS SELECT {shown} FROM {texts}")
        self.tables[table.table] = table
        for field in fields:
            if table.mapping.fields[field].type == "decimal":
                self._decimals[table.table, field] = f"(SELECT {columns[field]} AS text FROM {texts})"

    def spellers(self, statement: Statement) -> list[Speller | None] | None:
        """For the answer's columns, in order. None where all are to have their shortest spelling."""
        if not self._decimals:
            return []
        return spellers(statement, {name.lower(): t for name, t in self.tables.items()}, self._as_stored)

    def _as_stored(self, table: Table, field: str) -> Speller | None:
        texts, scale = self._decimals.get((table.table, field)), scale_sql("text")
        if not texts or self.value(f"SELECT count(DISTINCT {scale}) FROM {texts} WHERE text NOTNULL") < 2:
            return None
        rows = self.rows(f"SELECT DISTINCT text FROM {texts} WHERE text LIKE '%.%0' ORDER BY strlen(text)")
        padded = {Decimal(text): Decimal(text) for (text,) in rows}
        return lambda value: padded[value] if value in padded else shortest(value)

    def execute(self, text: str, params: Mapping[str, Any]) -> duckdb.DuckDBPyConnection:
        self.lock()
        with self.explaining(rewritten=text is not self.statement.text):
            return self.db.execute(text, dict(params) or None)

    def lock(self) -> None:
        if not self._locked:
            self.run("SET lock_configuration = true")
            self._locked = True

    @contextmanager
    def explaining(self, *, rewritten: bool = False) -> Iterator[None]:
        """Turn DuckDB's errors into ours. `rewritten` text has other positions than the user's."""
        try:
            yield
        except (duckdb.OutOfMemoryException, duckdb.IOException):
            raise
        except duckdb.PermissionException:
            raise no_outside("files, extensions or the network") from None
        except duckdb.Error as error:
            raise self._mistake(str(error), rewritten) from None

    def _mistake(self, text: str, rewritten: bool) -> EtlError:
        statement = self.statement
        try:
            details = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
            message = details["exception_message"]
        except (ValueError, KeyError):
            details, message = {}, text
        position = None
        if rewritten:
            found = statement.mentions(details["name"]) if "name" in details else None
            position = found and found.start()
        elif "position" in details:
            position = len(statement.text.encode()[: int(details["position"])].decode(errors="ignore"))
        first, _, rest = message.strip().partition("\n")
        if details.get("error_subtype") == "COLUMN_NOT_FOUND" or "does not have a column" in first:
            name = details.get("name") or first.rpartition('named "')[2].rstrip('"')
            return statement.mistake(f"there is no column {quoted(name)} here", position, self._columns(name))
        return statement.mistake(first[:1].lower() + first[1:], position, rest.strip() or None)

    def _columns(self, name: str) -> str:
        lines = []
        for table in self.tables.values():
            fields = list(table.mapping.fields)
            more = ", …" if len(fields) > _NAMES_SHOWN else "."
            lines.append(f"{table.table} has: {', '.join(fields[:_NAMES_SHOWN])}{more}")
        close = suggestion(name, [field for table in self.tables.values() for field in table.mapping.fields])
        if close and close.lower() != name.lower():
            lines.insert(0, f"Did you mean {close}?")
        elif f'"{name}"' in self.statement.text:
            lines.append("Text goes in single quotes; double quotes name a column.")
        return "\n".join(lines)
