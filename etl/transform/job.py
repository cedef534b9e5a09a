"""The state that the steps of one table's transformation share: its mapping, its faults and its counts."""

import functools
from collections.abc import Collection, Iterable

from etl import tuning
from etl.engine import Engine
from etl.mapping.ids import field_columns
from etl.mapping.model import Mapping
from etl.relation import Relation, nullable_literal, one_of
from etl.server.keys import Keys
from etl.table.layout import Layout
from etl.transform.model import Context, Rows
from etl.transform.recipe import Needs, Recipe
from etl.transform.source import Source, given_column

_LARGE_JOIN = 20_000
_NO_FAULTS = (
    "(SELECT 0::BIGINT AS pos, '' AS field, '' AS value, '' AS reason, 0::BIGINT AS other, 0 AS step LIMIT 0)"
)


class Faults:
    """What is wrong with rows. Faults gather in a DuckDB table, so that one run finds all of them.

    `relation` has a row's `pos`, a `field`, its `value` and a `reason`. Where `other` is the position of
    another row, the reason is to be ended with that row's line.
    """

    def __init__(self, engine: Engine, secret: Collection[str] = ()) -> None:
        """The faults of the `secret` fields keep no value."""
        self._engine = engine
        self._secret = secret
        self.relation = Relation(_NO_FAULTS)
        self.found = 0
        """How many faults were ever added."""

    def add(self, field: str | None, select: str) -> int:
        """Add the result of `select`, and return how many are new. A row gets one fault for each field."""
        if not self.found:
            self.relation = Relation(self._engine.table("faults", f"FROM {_NO_FAULTS}"))
        name = nullable_literal(field)
        known = f"(SELECT pos FROM {self.relation} WHERE field IS NOT DISTINCT FROM {name})"
        added: int = self._engine.value(
            f"INSERT INTO {self.relation} BY NAME SELECT *, {name} AS field, {self.found} AS step "
            f"FROM ({select}) ANTI JOIN {known} USING (pos)"
        )
        if added and field in self._secret:
            self._engine.run(f"UPDATE {self.relation} SET value = NULL WHERE field = {name}")
        self.found += added
        return added

    def of(self, fields: Iterable[str]) -> Relation:
        """Return the faults of these fields."""
        return self.relation.where(one_of("field", fields))

    def forget(self, rows: Relation) -> None:
        """Remove the faults of these rows."""
        if self.found:
            self._engine.run(f"DELETE FROM {self.relation} WHERE pos IN (SELECT pos FROM {rows})")

    def count_rows(self, condition: str = "true") -> int:
        """Count the rows that have a fault which meets an SQL condition."""
        if not self.found:
            return 0
        count: int = self._engine.value(f"SELECT count(DISTINCT pos) FROM {self.relation} WHERE {condition}")
        return count


class Job:
    """One table's transformation. Each step takes a relation of rows and gives another that reads it.

    Rows have `pos`, the field columns and, once it is known, `id`. The files' records have the positions
    below `lines`, and stored rows have those above.
    """

    def __init__(
        self, engine: Engine, mapping: Mapping, context: Context, lines: int = 0, *, from_file: bool = False
    ) -> None:
        """`from_file` says that the mapping wasn't read out of Redis, so that its variables may be read."""
        self.engine = engine
        self.mapping = mapping
        self.context = context
        self.lines = lines
        self.fields = mapping.fields
        self.columns = field_columns(mapping)
        engine.expect_columns(len(self.columns))
        self.recipe = Recipe(mapping, from_file=from_file)
        self.faults = Faults(engine, self.recipe.secret)
        nested = [name for name, field in self.fields.items() if field.nest and context.draft]
        self.unfinished = frozenset(self.recipe.ahead(nested))
        """The fields that are left null and unchecked, in a draft."""
        self.earlier: Rows | None = None
        """The stored rows that have been read, as they are in Redis."""
        self.lacking: dict[str, str] = {}
        self.formats = context.formats
        self.from_file = tuple(name for name in context.from_file if name in self.recipe.lookups)
        self.other_table = functools.cache(context.other_table)
        self.notes: list[str] = []
        self.repeated = 0
        """How many records were left out because another has the same id."""
        self.conflicting_ids = False
        """Some rows are bad because they share an id."""
        self.filtered = 0
        """How many records `where` or `op` left out."""
        self.expired = 0
        """How many records were left out because their time has passed."""
        self.costly = False
        """Reading the rows takes a large join, so the result is worth copying once."""

    def rows(self, sql: str) -> Relation:
        """Describe a table or a subquery that has the mapping's field columns."""
        return Relation(sql, self.columns)

    def lacks_sql(self, needs: Needs) -> str:
        """Return the condition that a row lacks one of these private fields or variables."""
        given = [given_column(self.columns[name]) for name in needs.private]
        return "true" if needs.unset else f"NOT ({' AND '.join(given) or 'true'})"

    def unknown_sql(self, name: str) -> str:
        """Return the condition that a field's value is unknown in a row. Its column is NULL there."""
        return "false" if self.fields[name].stored else self.lacks_sql(self.recipe.needs([name]))

    def expired_sql(self) -> str | None:
        """Return the condition that a row's time has passed, or None if no row can expire."""
        if self.context.now is None or not (expiry := Layout(self.mapping, Keys()).expiry):
            return None
        return expiry.is_past_sql(self.context.now)

    def any_row(self, rows: Relation) -> bool:
        """Say whether a relation has a row."""
        return bool(self.engine.rows(f"SELECT 1 FROM {rows} LIMIT 1"))

    def refuse_doubts(self, source: Source, rows: Relation) -> None:
        """Raise DataError if these rows include a line that may be a heading, a balance or a total."""
        for start, cells in zip(source.starts, source.files, strict=True):
            for doubt in cells.doubts:
                if self.any_row(rows.where(one_of("pos", [start + place for place in doubt.places]))):
                    raise doubt.error()

    def for_queries(self, rows: Relation, queries: int) -> Relation:
        """Copy the rows to a table, if so many queries will read them that this saves time.

        DuckDB plans every column of a subquery, even for a query that reads only one.
        """
        if queries <= tuning.MOST_JOINS:
            return rows
        return rows.with_sql(self.engine.table("rows", f"FROM {rows}"))

    def joined(self, rows: int) -> None:
        """Record that the rows now depend on a join with this many others."""
        self.costly |= rows > _LARGE_JOIN

    def note(self, text: str) -> None:
        """Add a line to the load's summary, once."""
        if text not in self.notes:
            self.notes.append(text)
