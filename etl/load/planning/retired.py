"""What earlier mappings left behind."""

from etl.load.planning.target import Target
from etl.load.readback.inventory import Inventory


class Retired:
    def __init__(self, target: Target, inventory: Inventory) -> None:
        self._target = target
        self.indexes = [(index, inventory.values(index).result()) for index in target.retired_indexes]
        self.rows = [(layout, inventory.ids(layout).result()) for layout in target.retired_rows]
        self.row_count = sum(ids.count for _, ids in self.rows)
        self.key_count = self.row_count + sum(values.count for _, values in self.indexes)
        self.index_keys = _union(
            [f"SELECT {it.key_sql()} AS key FROM {values.relation('value')}" for it, values in self.indexes]
        )
        self.row_keys = _union(
            [f"SELECT {it.row_key_sql()} AS key FROM {ids.relation('id')}" for it, ids in self.rows]
        )

    def without(self, keys: str, *, rows: bool = True) -> str:
        """A relation with a column `key`, less the keys of retired indexes and, if asked, of retired rows."""
        for retired in (self.index_keys, self.row_keys if rows else None):
            if retired:
                keys = f"(FROM {keys} ANTI JOIN {retired} USING (key))"
        return keys

    def moves(self, wanted_rows: str, changes: str) -> tuple[int, int]:
        """How many rows are added only because their key moves, and how many go with no new key."""
        if not self.row_count:
            return 0, 0
        ids = " UNION ".join(f"SELECT DISTINCT id FROM {ids.relation('id')}" for _, ids in self.rows)
        added = f"id IN (SELECT id FROM {changes} WHERE op = 'add')"
        known = f"SELECT id FROM {wanted_rows} UNION ALL SELECT id FROM {changes} WHERE op = 'delete'"
        select = f"SELECT count(*) FILTER ({added}), count(*) FILTER (id NOT IN ({known})) FROM ({ids})"
        ((moved, left),) = self._target.engine.rows(select)
        return moved, left


def _union(selects: list[str]) -> str | None:
    return f"({' UNION ALL '.join(selects)})" if selects else None
