"""One task of a write, on an executor.

It plans and writes some of a table's rows while other tasks write others.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from etl import tuning
from etl.engine import Engine
from etl.errors import BusyError, EtlError
from etl.load.batches import Batches, rows_per_step
from etl.load.guards.headroom import check_headroom
from etl.load.guards.ownership import obstacles
from etl.load.inventory import Inventory
from etl.load.plan import Plan, make_plan
from etl.load.read_back import Conflicts, existing_keys, listed
from etl.load.target import Target
from etl.server.lock import Lock
from etl.server.pipelining import made_ahead
from etl.server.retry import Backoff
from etl.server.topology import Server
from etl.server.traffic import Meter
from etl.server.transaction import Step
from etl.server.wire import Command
from etl.server.writer import Writer
from etl.spark import claims
from etl.spark.arrow import chunks_of
from etl.spark.job import Notes, Tally, WriteJob
from etl.spark.transform import wanted_rows
from etl.table.catalog import Catalog
from etl.table.write import WHOLE, TableWrite
from etl.transform.model import Wanted

_LONGEST_WAIT_SECONDS = 3600


def write_task(job: WriteJob, number: int, batches: Iterable[pa.RecordBatch]) -> Tally:
    """Write the rows of one Spark partition, a chunk at a time."""
    tally, done = Tally(), 0
    meter = Meter(job.mapping.max_rate)
    with meter.running(), job.options.connect() as catalog, job.alive(catalog.server):
        try:
            for chunk in chunks_of(batches, tuning.SPARK_CHUNK_ROWS):
                name = f"Spark partition {number}" + (f" after row {done:,}" if done else "")
                tally = tally.plus(_write_chunk(job, catalog, chunk, name))
                done += chunk.num_rows
        except EtlError as error:
            Notes(catalog.server, job).tell_failure(error)
            raise
    return tally.with_traffic(meter)


def _write_chunk(job: WriteJob, catalog: Catalog, chunk: pa.Table, name: str) -> Tally:
    server = catalog.server
    with Engine() as engine:
        target = job.target(engine, catalog)
        wanted = wanted_rows(engine, catalog, job, chunk, name)
        Notes(server, job).agree(wanted)
        with job.writer(server, job.token) as writer:
            claimed = claims.claim(target, writer, wanted)
            _record_values(job, target, writer, wanted)
        with _turn(job, server) as turn, job.writer(server, job.token, *turn.values()) as writer:
            plan = checked_plan(job, catalog, writer, target, wanted)
            Notes(server, job).check_limits(name, plan)
            mark = WHOLE if job.overwrite else job.pending or claims.append_mark(claimed, plan)
            write_plan(job.table_write(server, writer), plan, mark, list(turn))
            writer.wait_for_replicas()
    return Tally(
        wanted.read, plan.added, plan.changed, plan.deleted, wanted.count - plan.added - plan.changed
    )


def _record_values(job: WriteJob, target: Target, writer: Writer, wanted: Wanted) -> None:
    """Record the values whose keys don't exist yet, before any task creates them.

    Otherwise a key that another task makes between a plan's look at the recorded values and its look at the
    keys would pass for another program's.
    """
    engine, rows = target.engine, target.with_rows(wanted.relation)
    for index in target.layout.indexes.values():
        if not index.structure.probe:
            continue  # Tasks write these in turns.
        values = engine.numbered("values", f"SELECT DISTINCT part, value, key FROM {index.entries_sql(rows)}")
        found = Conflicts()
        existing_keys(
            target, values, target.layout.keys.glob(index.pattern), index.structure.redis_type, found
        )
        for existing in found.shared:
            values = f"(FROM {values} ANTI JOIN {existing} USING (key))"
        for partition, page in listed(engine, values, "value"):
            key = index.values_key(partition)
            expiry: list[Command] = [("PEXPIREAT", key, job.expires_at)] if job.expires_at else []
            writer.write([job.table], partition, [Step.of(partition, [("SADD", key, *page), *expiry])])
    writer.flush()


@contextmanager
def _turn(job: WriteJob, server: Server) -> Iterator[dict[str, str]]:
    """Wait for this task's turn to write, if tasks must take turns. Give the turn's lock and its token.

    Sets and sorted sets take members from many tasks at once. A list, a unique key or an adopted key is
    planned from all that it holds, so no other task may write between that read and the write.
    """
    adopting = job.options.adopt or job.doubtful or (job.mapping.exclusive and job.mapping.indexes)
    if not adopting and all(index.structure.probe for index in job.layout(server).indexes.values()):
        yield {}
        return
    name, backoff = (
        server.keys.spark_lock_name(job.table),
        Backoff(_LONGEST_WAIT_SECONDS, first=0.01, longest=0.1),
    )
    with Lock(server) as lock, Writer(server, job.token, replicas=job.replicas) as writer:
        while True:
            writer.check_owner(job.table, 0)
            try:
                lock.take(name)
                break
            except BusyError:
                lock.release()
                if not backoff.wait():
                    raise BusyError(
                        f"a task waited an hour for its turn to write table {job.table}",
                        hint="Write it from fewer partitions, with coalesce().",
                    ) from None
        yield {name: lock.token}


def checked_plan(job: WriteJob, catalog: Catalog, writer: Writer, target: Target, wanted: Wanted) -> Plan:
    """Plan some rows, and apply a load's guards to the plan.

    A row that a doubled task writes meanwhile looks like another program's to one plan, but not to the next.
    """
    tables = list(catalog.all().values())
    suspects: set[str] = set()
    for _ in range(tuning.SPARK_MOST_PLANS):
        with Inventory(target.engine, target.server) as inventory:
            plan = make_plan(target, wanted, inventory)
            found = obstacles(plan, [], tables, inventory, adopt=job.options.adopt, doubtful=job.doubtful)
            obstacle = next(found, None)
        if obstacle is None:
            if plan.size and writer.memory:
                check_headroom(target.server, writer.memory, [plan], [rows_per_step(plan)], together=False)
            return plan
        if suspects.intersection(obstacle.keys):
            break
        suspects = set(obstacle.keys)
    assert obstacle
    error = obstacle.error(job.table)
    error.hint = obstacle.remedy + " Other tasks may have written their rows."
    raise error


def write_plan(write: TableWrite, plan: Plan, pending: str, locks: Sequence[str] = ()) -> None:
    """Write a plan's rows. Unlike a load, it forgets no index value: another task may be about to use it."""
    if not plan.size:
        return
    write.mark_pending(pending)
    if plan.deleted:
        ids = set(map(write.layout.ids_key, write.layout.keys.partitions))
        write.expect_removals({it.key: it.removed for it in plan.tracking if it.key in ids})
    with made_ahead(Batches(plan, write.expires_at), plan.sizes.builders) as steps:
        for step in steps:
            write.write(step.partition, [step], locks)
    write.writer.flush()
