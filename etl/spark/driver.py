"""The driver's part of a write: `begin` before the tasks, and `commit` or `abort` after them."""

import dataclasses
import functools
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import compress
from operator import not_

from etl import tuning
from etl.engine import Engine
from etl.errors import BusyError, EtlError, GuardError, ServerError, UsageError, option
from etl.extract.columns import Columns
from etl.extract.mappings import Choice
from etl.extract.model import Extract
from etl.load import runs
from etl.load.drop import drop
from etl.load.exclusive import Unwanted
from etl.load.expiry import Expired
from etl.load.guards import data_loss
from etl.load.guards.ownership import change_stream_obstacles
from etl.load.guards.permissions import check_permissions
from etl.load.job import Job, empty_delta
from etl.load.options import LoadOptions
from etl.load.read_back import ask_each, read_rows
from etl.load.reconcile import Reconciliation
from etl.load.recovery import Leftovers, Recovery
from etl.load.session import Session, open_session
from etl.load.summary import Summary
from etl.load.transactions import clear_expired
from etl.mapping.ids import refuse_if_numbered
from etl.mapping.model import Mapping
from etl.progress import Progress
from etl.server.lock import Lock
from etl.server.memory import MemoryGuard
from etl.server.replicas import count_replicas
from etl.server.transaction import Step
from etl.server.wire import Command
from etl.server.writer import Writer
from etl.spark import claims
from etl.spark.job import LEASE_MILLISECONDS, Notes, Tally, WriteJob
from etl.spark.options import Options, choose_mapping
from etl.spark.task import checked_plan, write_plan
from etl.table.catalog import LOST_RECORD, Catalog, Table, TableDamaged
from etl.table.layout import Layout, is_reshaped, losses
from etl.table.tracking import lacks_keys, tracked_index_keys
from etl.table.write import WHOLE, Learned, Outcome, TableWrite, needs_refresh, relisting_step
from etl.transform.model import Rows

_FRAME = "the DataFrame"


# Before the tasks


def begin(options: Options, columns: Sequence[str], *, overwrite: bool) -> WriteJob:
    """Refuse all that can be refused without the rows, and take the table's lock for the whole job."""
    with options.connect() as catalog:
        choice = choose_mapping(catalog, options)
        try:
            with Lock(catalog.server, life=LEASE_MILLISECONDS) as lock:
                _check_request(options, choice, columns, overwrite=overwrite)
                lock.take(choice.table)
                load_options = LoadOptions(merge=not overwrite, adopt=options.adopt)
                with open_session(catalog, Progress(), load_options) as session:
                    job = _open(session, options, choice, tuple(columns), lock.token, overwrite=overwrite)
                lock.leave()
                return job
        except BaseException as error:
            runs.record_failure(catalog, lambda: [choice.table], error)
            raise


def _check_request(options: Options, choice: Choice, columns: Sequence[str], *, overwrite: bool) -> None:
    mapping = choice.mapping
    assert mapping
    # Each task would count its rows from 1.
    refuse_if_numbered(mapping, "be written by Spark")
    _refuse_outputs(mapping)
    if overwrite and mapping.mode == "merge":
        raise UsageError(f"table {mapping.table} has `mode: merge`", hint="Write it with mode append.")
    if overwrite and (options.create or options.accept_loss):
        given = option("create" if options.create else "accept_loss")
        raise UsageError(given + " is only for an append", hint="An overwrite needs neither.")
    if overwrite and options.where:
        raise UsageError(
            "an overwrite replaces the whole table, not only the rows of its `where.` options",
            hint="Write through a view without them.",
        )
    for name, field in mapping.fields.items():
        if mapping.table in (field.references, field.lookup_target and field.lookup_target[0]):
            raise UsageError(
                f"field {name} looks in its own table, of which a task sees only a part",
                hint="Write the rows to files, and give those to `etl load`.",
            )
    if mapping.variables:
        raise UsageError(
            f"table {mapping.table} needs ${{{mapping.variables[0]}}}, and Spark's tasks read no variables",
            hint="Write the rows to files, and give those to `etl load`.",
        )
    found = Columns(mapping, columns)
    found.refuse_missing(_FRAME, choice.origin, merge=not overwrite, chosen_by_name=False)
    found.refuse_twins(_FRAME)


def _refuse_outputs(mapping: Mapping) -> None:
    if mapping.outputs:
        raise UsageError(
            f"table {mapping.table} has outputs, which Spark's tasks can't keep right",
            hint="Nothing was written. Write the frame as Parquet, and load that with etl load.",
        )


def _open(
    session: Session,
    options: Options,
    choice: Choice,
    columns: tuple[str, ...],
    token: str,
    *,
    overwrite: bool,
) -> WriteJob:
    """Check the stored table, and prepare it for the tasks."""
    assert choice.mapping
    catalog, server, name = session.catalog, session.catalog.server, choice.table
    allow_evictions = options.allow_evictions or choice.mapping.allow_evictions
    memory, replicas = MemoryGuard(server, allow_evictions=allow_evictions), count_replicas(server)
    table = Job(name, session)
    table.extract = Extract(mapping=choice.mapping, origin=choice.origin, files=())
    unlisted = table.health is not None and not table.health.listed
    _, tables = session.history.find_tables(catalog, list_lost=unlisted)
    table.recover(list(tables.values()))
    stored, layout = table.stored, table.layout
    if stored:
        _check_shape(stored, layout, overwrite=overwrite)
    accepted_loss = None if overwrite else _check_append(session, table, options)
    for obstacle in change_stream_obstacles(server, layout, stored, adopt=options.adopt):
        raise obstacle.error(name)
    check_permissions(server, [(layout, layout.mapping.expiring or bool(stored and stored.mapping.expiring))])
    pending = None if overwrite or options.accept_loss or not table.health else table.health.pending
    with Writer(server, token, memory=memory, replicas=replicas) as writer:
        expired = clear_expired(session, name, writer)
        rows_before = table.rows_before()
        write = table.table_write(writer)
        if unlisted and tables:
            writer.write_each(name, [relisting_step(server.keys, list(tables))])
        writer.write_each(name, claims.opening_steps(layout))
        if not table.readable:
            # A live table's deadline moves only at the commit, so that failed jobs don't keep old rows alive.
            write.renew()
        write.begin(
            WHOLE if overwrite and not table.readable else None, rows_before, doubtful=bool(table.doubtful)
        )
        if table.doubtful:
            write.expect_removals(catalog.set_sizes(layout))
        if table.recovery and table.recovery.found_untracked:
            write.track_again(table.recovery.steps())
        writer.wait_for_replicas()
    return WriteJob(
        options=options,
        choice=choice,
        columns=columns,
        overwrite=overwrite,
        token=token,
        previous=stored.record if stored else None,
        readable=table.readable,
        doubtful=table.doubtful,
        damage=table.health.damage if table.health and overwrite else None,
        pending=pending,
        accepted_loss=accepted_loss,
        recheck=bool(accepted_loss)
        or (not overwrite and table.readable and _lacks_index_keys(catalog, name)),
        looked_up={} if table.readable else _versions(catalog, layout.mapping.depends_on),
        rows_before=rows_before,
        expired=expired,
        sweeping=table.sweeping,
        expires_at=write.expires_at,
        memory=memory.start,
        replicas=replicas,
        started=time.time(),
    )


def _check_shape(stored: Table, layout: Layout, *, overwrite: bool) -> None:
    for earlier in stored.layouts:
        _refuse_outputs(earlier.mapping)
    """Refuse a change of mapping. Moving stored rows to another shape takes one client that sees them all."""
    hint = "Nothing was written. Change the mapping with `etl load --remap` first, or drop the table."
    if stored.record.retired:
        raise GuardError(f"table {layout.table} is part-way through a change of mapping", hint=hint)
    if is_reshaped(stored, layout):
        changes = "; ".join(losses(stored, layout)) or "adds fields or indexes"
        raise GuardError(
            f"Spark can't change the mapping of {layout.table}, and this one {changes}", hint=hint
        )
    old, new = stored.mapping, layout.mapping
    if not overwrite and (old.fields, old.where) != (new.fields, new.where):
        raise GuardError(
            f"the mapping changes the rules of {layout.table}, and an append leaves other rows as they are",
            hint="Nothing was written. Overwrite the table, or change its mapping with `etl load` first.",
        )


def _check_append(session: Session, table: Job, options: Options) -> str | None:
    """Apply a merge's guard, and return the loss that `accept_loss` lets pass, if there is one."""
    stored, health = table.stored, table.health
    if health and needs_refresh(health.pending):
        # A merge would refresh every row's lookups, but a task sees only its own rows.
        health = health._replace(pending=WHOLE)
    unfinished = health and health.state == "unfinished" and not health.pending
    if stored and unfinished and not session.catalog.row_count(stored):
        return None  # An earlier job was stopped before its first row.
    # Appending is how Spark's users create a table. But one that was here before is gone, not new.
    new = stored is None and table.name not in session.history.names()
    # Whether this job repeats a stopped append shows only at its commit.
    repeats = not options.accept_loss and health and health.pending and claims.is_append_mark(health.pending)
    return data_loss.check_merge(
        table.mapping,
        stored,
        health,
        (health.pending or "") if health and repeats else "",
        create=options.create or new,
        accept_loss=options.accept_loss,
    )


def _lacks_index_keys(catalog: Catalog, name: str) -> bool:
    """Return whether a tracked index key is missing. A task could create it again, and so hide its loss."""
    table = catalog.get(name)
    return lacks_keys(catalog.server, table, tracked_index_keys(catalog.server, table))


def _versions(catalog: Catalog, names: set[str]) -> dict[str, object]:
    tables = catalog.find_all(sorted(names))
    return {name: (table.record.layout, catalog.versions(table)) for name, table in tables.items()}


# After the tasks


def commit(job: WriteJob, tallies: Sequence[Tally]) -> None:
    """Delete the rows that an overwrite lacks, open the table, refresh its dependents and record the run."""
    tally = functools.reduce(Tally.plus, tallies, Tally())
    with job.options.connect() as catalog, _failing_cleanly(catalog, job) as failure:
        with (
            _alone(catalog, job) as (job, lock, writer),
            open_session(
                catalog,
                Progress(),
                LoadOptions(allow_changes=job.options.allow_changes, max_rate=job.mapping.max_rate),
            ) as session,
        ):
            failure.held = True
            summary = _Commit(session, job, lock, writer).run(tally)
        runs.record_success(catalog, [summary])


def abort(job: WriteJob) -> None:
    """End a failed job.

    It deletes no row. Spark reports why the job failed, so nothing here may hide that.
    """
    with job.options.connect() as catalog, suppress(EtlError), _failing_cleanly(catalog, job) as failure:
        error = Notes(catalog.server, job).failure()
        with _alone(catalog, job):
            failure.held = True
            raise error


@dataclasses.dataclass
class _Failure:
    held: bool = False
    """The table was still this job's."""


@contextmanager
def _failing_cleanly(catalog: Catalog, job: WriteJob) -> Iterator[_Failure]:
    """Record a failure, and remove a new table that got no row."""
    failure = _Failure()
    try:
        yield failure
    except BaseException as error:
        runs.record_failure(catalog, lambda: [job.table], error)
        with suppress(EtlError):
            if failure.held and not job.previous and not catalog.row_count(job.layout(catalog.server)):
                drop(catalog, Progress(), job.table)
        raise


@contextmanager
def _alone(catalog: Catalog, job: WriteJob) -> Iterator[tuple[WriteJob, Lock, Writer]]:
    """Pass the lock to a new token, which fences out the tasks that Spark has given up on but not stopped."""
    server, keys, name = catalog.server, catalog.server.keys, job.table
    token = secrets.token_hex(12)
    heartbeat: list[Command] = [("SET", keys.heartbeat(name), token, "PX", LEASE_MILLISECONDS)]
    handover = [
        Step.of(p, [("SET", keys.owner(name, p), token), *([] if p else heartbeat)]) for p in keys.partitions
    ]
    with (
        Lock(server, job.token, LEASE_MILLISECONDS) as shared,
        Lock(server, token, LEASE_MILLISECONDS) as lock,
        job.writer(server, token) as writer,
    ):
        shared.share(name)
        lock.share(name)
        with Writer(server, job.token, replicas=job.replicas) as last:
            last.write_each(name, handover)
        shared.leave()
        try:
            yield dataclasses.replace(job, token=token), lock, writer
        except BaseException as error:
            job.table_write(server, writer).abort(error, written=True)
            raise
        finally:
            writer.reset()
            # They expire anyway.
            with suppress(EtlError), Writer(server, token, replicas=job.replicas) as last:
                last.write_each(name, claims.closing_steps(job.layout(server)))


class _Commit:
    """The steps of a commit, once the driver alone holds the table."""

    def __init__(self, session: Session, job: WriteJob, lock: Lock, writer: Writer) -> None:
        self._session = session
        self._engine = session.engine
        self._catalog = session.catalog
        self._server = session.catalog.server
        self._job = job
        self._lock = lock
        self._writer = writer
        stored = self._catalog.find_all([job.table]).get(job.table)
        if stored is None:
            raise TableDamaged(job.table, LOST_RECORD)
        self._stored = stored
        self._unwanted: Unwanted | None = None
        self._layout = job.layout(self._server)
        self._write = TableWrite(self._server, writer, self._layout, stored, readable=job.readable)

    def run(self, tally: Tally) -> Summary:
        job, engine, memory = self._job, self._engine, self._writer.memory
        assert memory
        self._write.check_deadline()
        evicted = memory.finish() is not False and memory.may_evict(expiring=job.mapping.expiring)
        writes_all = not (job.mapping.where or job.mapping.op or job.mapping.expires)
        leftovers = self._check_tracking(
            search=evicted or (writes_all and claims.outnumber_ids(self._server, self._layout))
        )
        self._check_earlier_append()
        self._check_looked_up()
        unclaimed = claims.unclaimed_ids(self._server, self._layout) if job.overwrite else []
        gone = engine.numbered(
            "gone", f"SELECT DISTINCT id FROM {engine.table_of('found', ['id'], unclaimed)}"
        )
        claims.check_intact(self._server, self._layout)
        expired = engine.count(gone, f"id IN (FROM {Expired.read(engine, self._server, self._stored).ids})")
        deleted = engine.count(gone) - expired + (self._unwanted.rows if self._unwanted else 0)
        self._check_deletes(deleted + (leftovers.rows if job.doubtful and job.overwrite else 0), tally)
        dependents = Reconciliation(self._session, self._lock.take)
        dependents.plan_dependents(job.table, lambda: self._rows_without(gone))
        for window in engine.windows(gone, tuning.SPARK_DELETES_AT_ONCE):
            self._delete(engine.rows(f"SELECT id FROM {window}"))
        for step in self._unwanted.steps() if self._unwanted else ():
            self._write.write(step.partition, [step])
        if job.overwrite:
            self._forget_unused_values()
        self._publish()
        if evicted or job.recheck or self._catalog.health(self._catalog.get(job.table)).damage:
            dependents.repair_indexes(job.table, self._writer, forget_lost_rows=bool(job.options.accept_loss))
        dependents.write(self._writer)
        return self._summary(
            tally._replace(deleted=tally.deleted + deleted), leftovers, job.expired + expired
        )

    def _check_tracking(self, *, search: bool) -> Leftovers:
        """Fail if a tracking set was lost during the job.

        Return the leftovers of a job that heals or adopts.
        """
        job = self._job
        healing = bool(job.doubtful or job.options.adopt or job.sweeping)
        if not (search or healing):
            return Leftovers()
        others = [it for it in self._catalog.all().values() if it.table != job.table]
        recovery = Recovery(self._engine, self._server, [self._layout], others, reread=search)
        leftovers = recovery.leftovers()
        if search and (
            recovery.found_untracked or claims.any_claimed(self._server, self._layout, leftovers.keys)
        ):
            self._write.close(damaged=True)
            raise TableDamaged(job.table, "it lost its record of some rows during the job")
        if job.sweeping:
            self._unwanted = Unwanted.find(self._engine, self._server, self._layout, recovery, ())
            return recovery.leftovers([self._unwanted.keys])
        return leftovers if healing else Leftovers()

    def _check_earlier_append(self) -> None:
        job = self._job
        if job.pending and not claims.repeats_append(self._server, self._layout, job.pending):
            raise GuardError(
                f"table {job.table} is unfinished: an earlier append, of other rows, was stopped half-way",
                hint="This job's rows are written. Run the earlier one again and then this one, or overwrite "
                "the table. To go on without what is missing, add " + option("accept_loss") + ".",
            )

    def _check_looked_up(self) -> None:
        """Hold the tables that a first write looks up, and check that no one has written them meanwhile."""
        for name, before in self._job.looked_up.items():
            self._lock.take(name, lookup=True)
            if _versions(self._catalog, {name}).get(name) != before:
                raise BusyError(
                    f"table {name} was written while this job was looking it up", hint="Run the job again."
                )

    def _check_deletes(self, deleted: int, tally: Tally) -> None:
        job = self._job
        no_rows = not (tally.added or tally.changed or tally.unchanged)
        check = functools.partial(
            data_loss.check_deletes,
            job.mapping,
            no_rows=no_rows,
            allow=job.options.allow_deletes,
            source=_FRAME,
        )
        try:
            # The keys that fit include those which the tasks have just added.
            fitting = self._unwanted.of_rows - tally.added if self._unwanted else 0
            check(deleted, max(job.rows_before, fitting, deleted))
            if self._unwanted:
                check(self._unwanted.others, self._unwanted.of_all - tally.added, noun="key")
        except GuardError as refusal:
            refusal.hint = (
                f"Nothing was deleted; the job's own rows are written. If {_FRAME} is right, add "
                + option("allow_deletes")
                + "."
            )
            raise

    def _rows_without(self, gone: str) -> Rows:
        rows = read_rows(self._engine, self._server, self._layout, None)
        return rows._replace(
            relation=self._engine.view("kept", f"FROM {rows.relation} ANTI JOIN {gone} USING (id)")
        )

    def _delete(self, ids: Sequence[tuple[str]]) -> None:
        job = self._job
        with Engine() as engine:
            wanted = dataclasses.replace(
                empty_delta(engine, self._stored.record), scope=engine.table_of("scope", ["id"], [ids])
            )
            plan = checked_plan(job, self._catalog, self._writer, job.target(engine, self._catalog), wanted)
            write_plan(self._write, plan, WHOLE)

    def _forget_unused_values(self) -> None:
        for page in tracked_index_keys(self._server, self._stored):
            exist = ask_each(self._server, "EXISTS", page.keys, [])
            if unused := list(compress(page.members, map(not_, exist))):
                self._write.expect_removals({page.tracking_set: len(unused)})
                self._write.write(
                    page.partition, [Step.of(page.partition, [("SREM", page.tracking_set, *unused)])]
                )
        self._writer.flush()

    def _publish(self) -> None:
        job, current = self._job, self._stored.record
        if job.readable and not self._write.renew():
            raise ServerError(
                f"table {job.table} expired while it was being written",
                hint=f"Make its ttl ({job.mapping.ttl}) longer than the time between two jobs' ends.",
            )
        notes = Notes(self._server, job)
        from_file = notes.from_file() | set(() if job.overwrite else current.from_file)
        learned = Learned(
            inferred=current.inferred and job.choice.origin == "stored",
            swept=job.mapping.exclusive and (job.sweeping or current.swept),
            formats=current.formats | notes.formats(),
            from_file=tuple(name for name in job.mapping.fields if name in from_file),
        )
        self._write.commit(Outcome(self._catalog.set_sizes(self._layout), learned))

    def _summary(self, tally: Tally, leftovers: Leftovers, expired: int) -> Summary:
        job = self._job
        columns = Columns(job.mapping, job.columns)
        return Summary(
            table=job.table,
            **tally.with_traffic(self._session.meter)._asdict(),
            expired=expired,
            comparison="full" if job.overwrite else "delta",
            seconds=round(time.time() - job.started, 3),
            files=(f"Spark {'overwrite' if job.overwrite else 'append'}",),
            mapping=job.choice.origin,
            server=self._server.address,
            unmapped=tuple(columns.names[position] for position in columns.unmapped),
            damage=job.damage,
            accepted_loss=job.accepted_loss,
            leftovers=leftovers.number,
            leftover_keys=leftovers.keys,
        )
