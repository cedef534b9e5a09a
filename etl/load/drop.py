"""Removes a table: first from queries' sight, then its indexes, then its rows, last its record.

In that order no index ever names a missing row, with or without transactions. That matters on a full server,
which refuses both the lock and every transaction, and still has to be able to drop a table.
"""

from collections.abc import Iterator

from etl.load.readback.owned import owned_index_keys, owned_rows
from etl.load.writing.lock import Lock, wait_out_holder
from etl.load.writing.removal import remove_index_keys, remove_rows
from etl.load.writing.writer import Step, Writer
from etl.progress import Progress
from etl.store.catalog import Catalog, Table
from etl.store.server import Request, Server
from etl.store.spark_keys import write_keys
from etl.store.wire import Refusal


def drop(catalog: Catalog, progress: Progress, name: str) -> int:
    """Returns the number of rows removed."""
    server, keys = catalog.server, catalog.server.keys
    catalog.get(name)
    with Lock(server) as lock, Writer(server, lock.token) as writer:
        locked = _try_lock(server, lock, name)
        table = catalog.get(name)
        rows = catalog.row_count(table)
        with progress.stage(f"{name}: dropping", rows) as writer.on_rows:
            for step in _steps(server, table):
                locked = locked or _try_lock(server, lock, name)
                if not (locked and _try_transaction(server, writer, name, step)):
                    server.fan_out([Request(keys.state(name, step.partition), step.payload, step.commands)])
            writer.flush()
        writer.wait_for_replicas()
    return rows


def _steps(server: Server, table: Table) -> Iterator[Step]:
    keys, name = table.keys, table.table
    yield Step.of(0, [("HDEL", keys.catalog(name), "ready"), ("UNLINK", table.state_key(0))])
    yield from (Step.of(p, [("UNLINK", table.state_key(p))]) for p in keys.partitions[1:])
    yield from map(remove_index_keys, owned_index_keys(server, table))
    fields = list(dict.fromkeys(field for layout in table.layouts for field in layout.mapping.fields))
    for owned in owned_rows(server, table):
        yield remove_rows(server, owned, fields)._replace(rows=len(owned.keys))
    if table.has_changes:
        yield from (Step.of(p, [("UNLINK", keys.changes(name, p))]) for p in keys.partitions)
    yield from (Step.of(p, [("UNLINK", *write_keys(keys, name, p))]) for p in keys.partitions)
    yield Step.of(0, [("SREM", keys.tables(), name), ("UNLINK", keys.runs(name), keys.catalog(name))])


def _try_lock(server: Server, lock: Lock, table: str) -> bool:
    try:
        lock.take(table)
    except Refusal as refusal:
        if refusal.code != "OOM":
            raise
        # No one else can take the lock now either. Only a load that holds it already has to be kept out.
        lock.release()
        wait_out_holder(server, table)
        for partition in server.keys.partitions:
            server.call("UNLINK", server.keys.owner(table, partition))
        return False
    return True


def _try_transaction(server: Server, writer: Writer, table: str, step: Step) -> bool:
    try:
        writer.write_each(table, [step])
    except Refusal as refusal:
        if "OOM" not in refusal.message:
            raise
        writer.reset()
        writer.check_owner(table, step.partition)
        return False
    return True
