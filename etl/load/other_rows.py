"""Reads the rows that a load needs besides its own. A merge finds them by their ids or through an index."""

import functools
from collections.abc import Callable, Collection, Iterable
from collections.abc import Mapping as Lookup

from etl import tuning
from etl.engine import Engine, is_text
from etl.load.read_back import read_rows
from etl.mapping.model import Mapping
from etl.query.equal import having, holds_ids
from etl.query.model import Query
from etl.query.search import Search
from etl.query.snapshot import Snapshot, at_one_instant
from etl.server.topology import Server
from etl.server.wire import Refusal
from etl.table.catalog import Catalog, TableDamaged, missing_row
from etl.table.layout import Layout
from etl.transform.model import Rows

Ids = frozenset[str]


def few_ids(engine: Engine, relation: str) -> Ids | None:
    """Fetch the column `id` of a relation. Return None if reading a whole table suits so many better."""
    most = tuning.MOST_RELATED_IDS
    found = engine.rows(f"SELECT DISTINCT id FROM {relation} WHERE id IS NOT NULL LIMIT {most + 1}")
    return frozenset(id for (id,) in found) if len(found) <= most else None


def relation_of(engine: Engine, ids: Iterable[str]) -> str:
    """Return a table with these ids in the column `id`."""
    return engine.table_of("ids", ["id"], [[[id] for id in sorted(ids)]])


def rows_outside(engine: Engine, server: Server, table: Layout, scope: str, ids: str | None) -> str:
    """Read the stored rows outside a scope: all, or those of some ids. Raise TableDamaged if one is lost."""
    missing: list[str] = []
    stored = read_rows(engine, server, table, ids, missing=missing).relation
    if missing:
        for (id,) in engine.rows(f"FROM {relation_of(engine, missing)} ANTI JOIN {scope} USING (id) LIMIT 1"):
            raise TableDamaged(table.table, missing_row(id))
    return f"(FROM {stored} ANTI JOIN {scope} USING (id))"


def ids_having(catalog: Catalog, table: Layout, texts: Lookup[str, Collection[str | None]]) -> Ids | None:
    """Find at least the stored rows in which each field has one of its texts, if an index can."""

    def search(snapshot: Snapshot) -> Ids | None:
        stored = snapshot.tables[table.table]
        if not (conditions := having(stored, texts)):
            return None
        return frozenset(filter(is_text, Search(snapshot, stored, Query(conditions, ordered=False)).ids()))

    if not all(texts.values()):
        return frozenset()
    try:
        return at_one_instant(catalog, [table.table], search) if having(table, texts) else None
    except (TableDamaged, ValueError, ArithmeticError):
        # The index has lost a key, or someone has spoiled one of the texts. The rows can still tell.
        return None
    except Refusal as refusal:
        if refusal.code != "WRONGTYPE":
            raise
        # Another program has replaced a key of the index. A plan that needs the key names it.
        return None


def ids_naming(catalog: Catalog, table: Layout, field: str, other: Mapping, ids: Ids | None) -> Ids | None:
    """Find at least the stored rows whose field holds one of another table's ids, or return None."""
    if not (ids and holds_ids(table.mapping, field, other)):
        return None if ids else ids
    return ids if table.mapping.id == (field,) else ids_having(catalog, table, {field: ids})


class RowsOnDemand:
    """A table that another looks up, refers to or nests. Only the rows that are asked for are read."""

    def __init__(
        self,
        engine: Engine,
        catalog: Catalog,
        layout: Layout,
        read: Callable[[str | None], Rows],
        unfinished: frozenset[str] = frozenset(),
    ) -> None:
        """`read` gives at least the rows of a relation of ids, or all rows for None."""
        self.mapping = layout.mapping
        self.unfinished = unfinished
        self._engine = engine
        self._catalog = catalog
        self._layout = layout
        self._read = functools.cache(lambda ids: read(None if ids is None else relation_of(engine, ids)))

    @classmethod
    def stored(cls, engine: Engine, catalog: Catalog, name: str) -> "RowsOnDemand | None":
        """Return a table as Redis has it, or None if it isn't loaded."""
        if not (catalog.find(name) or catalog.has_trace(name)):
            return None
        (table := catalog.readable(name)).require_rows("be looked up")

        def read(ids: str | None) -> Rows:
            missing: list[str] = []
            rows = read_rows(engine, catalog.server, table, ids, missing=missing)
            if missing:
                raise TableDamaged(name, missing_row(missing[0]))
            return rows

        return cls(engine, catalog, table, read)

    def whole(self) -> Rows:
        """Read all of the rows."""
        return self._read(None)

    def with_ids(self, ids: str) -> str:
        return self._read(few_ids(self._engine, ids)).relation

    def naming(self, field: str, table: Mapping, ids: str) -> str:
        found = ids_naming(self._catalog, self._layout, field, table, few_ids(self._engine, ids))
        return self._read(found).relation


def read_looked_up(engine: Engine, catalog: Catalog, name: str) -> Rows | None:
    """Read all rows of a table that another looks up. Return None if it isn't loaded."""
    table = RowsOnDemand.stored(engine, catalog, name)
    return table.whole() if table else None
