"""What earlier mappings left behind, and the steps that remove it."""

from collections.abc import Iterator

from etl.load.planning.target import Target
from etl.load.readback.inventory import Inventory
from etl.load.readback.owned import Owned
from etl.load.readback.stored_rows import listed
from etl.load.writing.removal import remove_index_keys, remove_rows
from etl.load.writing.writer import Step


class Retired:
    def __init__(self, target: Target, inventory: Inventory) -> None:
        self._target = target
        self._indexes = [(index, inventory.values(index).result()) for index in target.retired_indexes]
        self._rows = [(layout, inventory.ids(layout).result()) for layout in target.retired_rows]
        self.row_count = sum(ids.count for _, ids in self._rows)
        self.key_count = self.row_count + sum(values.count for _, values in self._indexes)
        self.index_keys = _union(
            [f"SELECT {it.key_sql()} AS key FROM {values.relation('value')}" for it, values in self._indexes]
        )
        self.row_keys = _union(
            [f"SELECT {it.row_key_sql()} AS key FROM {ids.relation('id')}" for it, ids in self._rows]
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
        ids = " UNION ".join(f"SELECT DISTINCT id FROM {ids.relation('id')}" for _, ids in self._rows)
        added = f"id IN (SELECT id FROM {changes} WHERE op = 'add')"
        known = f"SELECT id FROM {wanted_rows} UNION ALL SELECT id FROM {changes} WHERE op = 'delete'"
        select = f"SELECT count(*) FILTER ({added}), count(*) FILTER (id NOT IN ({known})) FROM ({ids})"
        ((moved, left),) = self._target.engine.rows(select)
        return moved, left

    def index_steps(self) -> Iterator[Step]:
        """These come first: a new index may want one of the keys, with another type."""
        for index, values in self._indexes:
            for partition, page in listed(self._target.engine, values.relation("value"), "value"):
                keys = [index.key(partition, value) for value in page]
                yield remove_index_keys(Owned(partition, keys, index.values_key(partition), page))

    def row_steps(self, wanted_rows: str) -> Iterator[Step]:
        """These come last, so that a row has its new key before it loses the old one."""
        target = self._target
        wanted_keys = f"SELECT {target.layout.row_key_sql()} FROM {wanted_rows}"
        for layout, ids in self._rows:
            unwanted = f"(FROM {ids.relation('id')} WHERE {layout.row_key_sql()} NOT IN ({wanted_keys}))"
            for partition, page in listed(target.engine, unwanted, "id"):
                keys = layout.keys.each(layout.rows, partition, page)
                owned = Owned(partition, keys, layout.ids_key(partition), page)
                yield remove_rows(target.server, owned, target.hash_fields)
            yield from (Step.of(p, [("UNLINK", layout.ids_key(p))]) for p in layout.keys.partitions)


def _union(selects: list[str]) -> str | None:
    return f"({' UNION ALL '.join(selects)})" if selects else None
