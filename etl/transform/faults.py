"""What is wrong with rows. Faults gather in a table, so that one run finds all, however many they are."""

from collections.abc import Iterable

from etl.engine import Engine
from etl.transform.sql import text_sql

_NONE = (
    "(SELECT 0::BIGINT AS pos, '' AS field, '' AS value, '' AS reason, 0::BIGINT AS other, 0 AS step LIMIT 0)"
)


class Faults:
    """`relation` has a row's `pos`, a `field`, its `value` and a `reason`.

    Where `other` is the position of another row, the reason ends by naming that row's line.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.relation = _NONE
        self.found = 0
        """How many faults were ever added."""

    def add(self, field: str | None, select: str) -> int:
        """Add the result of `select`, whose columns are named as here. A row's field gets only one fault."""
        if self.relation == _NONE:
            self.relation = self._engine.table("faults", f"FROM {_NONE}")
        known = f"(SELECT pos FROM {self.relation} WHERE field IS NOT DISTINCT FROM {text_sql(field)})"
        added: int = self._engine.value(
            f"INSERT INTO {self.relation} BY NAME SELECT *, {text_sql(field)} AS field, {self.found} AS step "
            f"FROM ({select}) ANTI JOIN {known} USING (pos)"
        )
        self.found += added
        return added

    def of(self, fields: Iterable[str]) -> str:
        """The faults of these fields."""
        listed = ", ".join(map(text_sql, fields)) or "NULL"
        return f"(SELECT * FROM {self.relation} WHERE field IN ({listed}))"

    def forgive(self, rows: str) -> None:
        if self.found:
            self._engine.run(f"DELETE FROM {self.relation} WHERE pos IN (SELECT pos FROM {rows})")

    def count_rows(self, condition: str = "true") -> int:
        if not self.found:
            return 0
        count: int = self._engine.value(f"SELECT count(DISTINCT pos) FROM {self.relation} WHERE {condition}")
        return count
