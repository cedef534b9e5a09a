"""Works out the state of each table, for `etl status`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

import msgspec

from etl.load.history import History
from etl.load.runs import Run, read_first_failure, read_runs
from etl.query.spot_check import find_damage
from etl.server.lock import is_lookup
from etl.server.lockstep import in_lockstep
from etl.table.catalog import LOST_RECORD, Catalog, Table, TableDamaged
from etl.values.durations import parse_duration

State = Literal[
    "ok", "loading", "interrupted", "unfinished", "expired", "damaged", "failed", "overdue", "missing"
]


class TableStatus(msgspec.Struct, frozen=True):
    """A table's state and its last runs."""

    table: str
    state: State
    rows: int
    loaded: datetime | None
    """When the last successful load ended."""
    expires: datetime | None
    runs: tuple[Run, ...]
    """Newest first."""
    damage: str | None = None
    """What was found to be lost."""
    last_full: datetime | None = None
    """When a load last compared the whole table with Redis."""

    @property
    def healthy(self) -> bool:
        return self.state in ("ok", "loading")


def read_status(
    catalog: Catalog, names: Sequence[str], max_age: str | None, expected: Sequence[str] = ()
) -> list[TableStatus]:
    """Return the status of the named tables, or of every table.

    An `expected` table that Redis doesn't have is `missing`. Any other unknown name is an error.
    """
    if max_age is not None:
        parse_duration(max_age)
    server = catalog.server
    listed, tables = History(server).find_tables(catalog, [*names, *expected])

    def status_of(name: str) -> TableStatus:
        if name in expected and name not in tables and not catalog.has_trace(name):
            return TableStatus(name, "missing", 0, None, None, read_first_failure(server, name))
        try:
            table = tables.get(name) or catalog.get(name)
        except TableDamaged:
            return TableStatus(name, "damaged", 0, None, None, read_runs(server, name).last, LOST_RECORD)
        status = _table_status(catalog, table, max_age)
        # A load that began or ended between the reads can make a sound table look otherwise.
        return status if status.healthy else _table_status(catalog, catalog.find(name) or table, max_age)

    shown = names or sorted({*tables, *listed, *expected})
    return in_lockstep(server, status_of, shown)


def _table_status(catalog: Catalog, table: Table, max_age: str | None) -> TableStatus:
    server, keys, name = catalog.server, table.keys, table.table
    runs = read_runs(server, name)
    health = catalog.health(table)
    lock = server.call("MGET", keys.heartbeat(name), keys.owner(name, 0))
    alive, owner = (holder and not is_lookup(holder) for holder in lock)
    damage = health.damage
    if health.state == "ready" and not alive:
        damage = server.retrying(lambda: find_damage(server, table))
    max_age = max_age or table.mapping.max_age
    age = (datetime.now(UTC) - runs.success.ended).total_seconds() if runs.success else 0
    states: list[tuple[State, object]] = [
        ("unfinished", health.state == "unfinished" and not alive),
        ("expired", health.state == "expired" and not alive),
        ("damaged", health.damage),
        ("interrupted", (owner or health.pending) and not alive),
        ("damaged", damage),
        ("failed", runs.failed),
        ("overdue", max_age and age > parse_duration(max_age)),
        ("loading", alive),
        ("ok", True),
    ]
    expires_at = table.record.expires_at
    return TableStatus(
        table=name,
        state=next(state for state, holds in states if holds),
        rows=catalog.row_count(table) - catalog.count_expired(table),
        loaded=runs.success.ended if runs.success else None,
        expires=datetime.fromtimestamp(expires_at // 1000, UTC) if expires_at else None,
        runs=runs.last,
        damage=damage,
        last_full=runs.last_full,
    )
