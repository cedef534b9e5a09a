"""Removes a table: first from the sight of queries, then its indexes, then its rows, and last its record.

In that order no index ever names a missing row, with or without transactions. That matters on a full server,
which refuses both the lock and every transaction, and must still be able to drop a table.
"""

import secrets
from collections.abc import Callable, Iterable, Iterator

from etl.errors import GuardError, Problem, counted, option, quoted
from etl.load.batches import remove_index_keys, remove_rows
from etl.load.history import History
from etl.mapping.model import Field, Mapping
from etl.progress import Progress
from etl.server.failover import restarting
from etl.server.keys import RESERVED_PREFIX
from etl.server.lock import Lock, wait_out_holder
from etl.server.topology import Server
from etl.server.transaction import Step
from etl.server.wire import Refusal, pack_each
from etl.server.writer import Writer
from etl.table.catalog import Catalog, Record, Table, TableDamaged
from etl.table.tracking import of_type, tracked_index_keys, tracked_output_keys, tracked_rows
from etl.table.write import TableWrite, closing_steps, forgetting_steps

_LOAD_FIRST = (
    "Nothing was removed. Load its whole file, and then drop it. To leave those keys behind, add "
    + option("accept_loss")
    + "."
)


def drop(catalog: Catalog, progress: Progress, name: str, *, accept_loss: bool = False) -> int:
    """Remove a table, and return how many rows it had.

    `accept_loss` lets a damaged table go although keys that may be its rows have to stay.
    """
    server = catalog.server
    history, token = History(server), secrets.token_hex(12)
    counts: list[int] = []

    def attempt() -> None:
        # After a failover, the new primary may have all of an earlier attempt's work.
        if not counts or history.find_table(catalog, name) or catalog.has_trace(name):
            _drop_once(catalog, progress, history, name, token, counts.append, accept_loss)

    restarting(server, progress, attempt)
    history.forget(name)
    return counts[0]


def _drop_once(
    catalog: Catalog,
    progress: Progress,
    history: History,
    name: str,
    token: str,
    on_count: Callable[[int], None],
    accept_loss: bool,
) -> None:
    server = catalog.server
    _find(catalog, history, name, accept_loss)
    with Lock(server, token) as lock, Writer(server, lock.token) as writer:
        locked = _try_lock(server, lock, name)
        table = _find(catalog, history, name, accept_loss)
        if catalog.health(table).doubtful:
            with progress.stage(f"{name}: searching for its keys"):
                _track_again(catalog, history, writer, table, accept_loss)
        on_count(rows := catalog.row_count(table))
        with progress.stage(f"{name}: dropping", rows) as writer.on_rows:
            for steps in _phases(server, table):
                if locked and _try_transactions(writer, name, steps()):
                    continue
                for step in steps():
                    locked = locked or _try_lock(server, lock, name)
                    if locked:
                        if _try_transactions(writer, name, [step]):
                            continue
                        writer.check_owner(name, step.partition)
                    writer.write_unfenced(name, step)
        writer.wait_for_replicas()


def _find(catalog: Catalog, history: History, name: str, accept_loss: bool) -> Table:
    """Return the table. If nothing says what its mapping was, return one that has only etl's own keys."""
    try:
        return history.find_table(catalog, name) or catalog.get(name)
    except TableDamaged as damage:
        if not accept_loss:
            raise GuardError(damage.message + ", so its keys can't be found", hint=_LOAD_FIRST) from None
    mapping = Mapping(table=name, id=("id",), fields={"id": Field()}, key=f"{RESERVED_PREFIX}{name}:{{id}}")
    return Table(Record(mapping, ""), catalog.server, ready=False)


def _track_again(catalog: Catalog, history: History, writer: Writer, table: Table, accept_loss: bool) -> None:
    """Put the keys that the tracking sets have lost back into them, so that the drop finds them."""
    # An ordinary drop shouldn't wait for DuckDB to load.
    from etl.engine import Engine
    from etl.load.recovery import Recovery

    server = catalog.server
    _, tables = history.find_tables(catalog)
    others = [it for it in tables.values() if it.table != table.table]
    with Engine() as engine:
        recovery = Recovery(engine, server, table.layouts, others, reread=True)
        leftovers = recovery.leftovers()
        if leftovers.rows and not accept_loss:
            raise GuardError(
                f"table {table.table} is damaged, and nothing shows any more whether "
                f"{counted(leftovers.rows, 'key')} that look like its rows are its own",
                problems=[Problem(quoted(key)) for key in leftovers.keys],
                problem_count=leftovers.number,
                hint=_LOAD_FIRST,
            )
        if recovery.found_untracked:
            write = TableWrite(server, writer, table, table)
            write.close(damaged=True)
            write.track_again(recovery.steps())


def _phases(server: Server, table: Table) -> list[Callable[[], Iterable[Step]]]:
    """Return the phases of a drop. Each is applied in full before the next, and can be begun again."""
    fields = list(dict.fromkeys(field for layout in table.layouts for field in layout.mapping.fields))
    expiring = bool(table.record.expires_at or table.expiry)

    def index_keys() -> Iterator[Step]:
        types = {
            index.values_key(partition): index.structure.redis_type
            for layout in table.layouts
            for index in layout.indexes.values()
            for partition in server.keys.partitions
        }
        for page in tracked_index_keys(server, table):
            if ours := of_type(server, page.keys, types[page.tracking_set]):
                yield remove_index_keys(page.partition, ours, page.tracking_set, page.members)

    def output_keys() -> Iterator[Step]:
        for page in tracked_output_keys(server, table):
            assert page.output
            if ours := of_type(server, page.keys, page.output.structure.redis_type):
                yield Step(0, pack_each("UNLINK", ours), len(ours), node_key=page.node_key)

    def rows() -> Iterator[Step]:
        for page in tracked_rows(server, table):
            step = remove_rows(table.layouts, page.partition, page.keys, fields, persist=expiring)
            yield step._replace(rows=len(page.keys))
            if table.mapping.exclusive and (ours := of_type(server, page.keys, table.row_format.redis_type)):
                yield Step.of(page.partition, [("UNLINK", *ours)])

    first, *others = closing_steps(table)
    own_keys, record = forgetting_steps(table)
    return [lambda: [first], lambda: others, index_keys, output_keys, rows, lambda: own_keys, lambda: record]


def _try_lock(server: Server, lock: Lock, table: str) -> bool:
    """Take the table's lock. Return False if the server is too full for that."""
    try:
        lock.take(table)
    except Refusal as refusal:
        if not refusal.is_out_of_memory:
            raise
        # No one else can take the lock now either. Only a load that holds it already has to be kept out.
        lock.release()
        wait_out_holder(server, table)
        for partition in server.keys.partitions:
            server.call("UNLINK", server.keys.owner(table, partition))
        return False
    return True


def _try_transactions(writer: Writer, table: str, steps: Iterable[Step]) -> bool:
    """Apply each step as a transaction. Return False if the server is too full for that."""
    try:
        writer.write_each(table, steps)
    except Refusal as refusal:
        if not refusal.is_out_of_memory:
            raise
        writer.reset()
        return False
    return True
