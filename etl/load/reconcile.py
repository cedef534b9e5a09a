"""The stages of a load, for all of its tables together: extract, transform, plan, guard and write.

Every table is checked and planned before any is written.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import TypeVar

import msgspec

from etl import tuning
from etl.errors import EtlError, ServerError, UsageError, counted, joined, option
from etl.extract.match import Match
from etl.extract.model import ReadOptions
from etl.extract.read import read_match
from etl.failpoints import failpoint
from etl.load import plan_limits, transactions
from etl.load.guards import data_loss
from etl.load.guards.headroom import check_headroom
from etl.load.guards.ownership import Obstacle, obstacles
from etl.load.guards.permissions import check_permissions
from etl.load.inventory import Inventory
from etl.load.job import Job, empty_delta
from etl.load.other_rows import relation_of
from etl.load.read_back import read_rows
from etl.load.recheck import Recheck, Start, skip_same_sources
from etl.load.related import Hold, RelatedTables
from etl.load.report import differences_of, summary_of
from etl.load.session import Session
from etl.load.summary import Summary
from etl.server.lockstep import in_lockstep
from etl.server.memory import MemoryGuard
from etl.server.replicas import count_replicas
from etl.server.writer import Writer
from etl.table.tracking import lacks_keys, tracked_keys
from etl.table.write import TableWrite
from etl.transform.model import Rows

T = TypeVar("T")

_MOST_REPAIRS = 2


class Reconciliation:
    """One command's work. Call its public methods in the order in which they stand."""

    def __init__(self, session: Session, hold: Hold) -> None:
        self.jobs: dict[str, Job] = {}
        self._session = session
        self._catalog = session.catalog
        self._server = session.catalog.server
        self._options = session.options
        self._hold = hold
        self.memory = MemoryGuard(self._server, allow_evictions=self._options.allow_evictions)
        self.replicas = count_replicas(self._server)
        self._rechecks: dict[str, Recheck] = {}
        self._related = RelatedTables(session, hold, self.jobs)

    def extract(self, matches: Sequence[Match], reading: ReadOptions) -> None:
        """Hold each table, read its files, and search for its keys if its records are lost."""
        session = self._session
        self._hold(*(names := sorted(match.table for match in matches)))
        self.jobs |= {job.name: job for job in in_lockstep(self._server, lambda it: Job(it, session), names)}
        for match in matches:
            self.jobs[match.table].limit_rate(match.mapping)
        self._start_rechecks({it.table: it for it in matches if Recheck.applies(it, session)}, reading)
        for match in matches:
            if (job := self.jobs[match.table]).skipped:
                continue
            merge = self._options.merge or bool(match.mapping and match.mapping.mode == "merge")
            recheck = self._rechecks.get(job.name)
            with job.timed():
                if not merge and (recheck is None or recheck.reason):
                    job.read_ahead()
                job.extract = read_match(
                    session.engine, match, reading, session.progress, merge=merge, is_stored=job.has_row
                )
                job.recover(self._related.tables)

    def add_related(self) -> None:
        """Add the tables that copy from or refer to the command's tables, and hold those that it looks up."""
        self._related.add()

    def check_mappings(self) -> None:
        """Refuse a change of mapping that readers would notice, unless it was asked for."""
        if not self._options.remap:
            for job in self.jobs.values():
                data_loss.check_remap(job.stored, job.layout)

    def transform(self) -> None:
        """Work out each table's wanted rows, in an order in which lookups see the other tables' new rows."""
        self._related.transform()

    def plan(self, *, every_deadline: bool = False) -> None:
        """Read each table back, and compare it with its wanted rows."""
        changing: set[str] = set()
        small: list[Job] = []
        self._together([job for job in self.jobs.values() if job.skipped], Job.read_sizes)
        for job in self.jobs.values():
            with job.timed():
                if recheck := self._rechecks.get(job.name):
                    recheck.plan(changing)
                else:
                    job.make_plan()
                # Reading all keys of many large tables in one round trip would hold the server up.
                if every_deadline and max(job.plan.size, job.wanted.count) > tuning.DEADLINES_SAMPLED:
                    job.find_wrong_deadlines(every_key=True)
                else:
                    small.append(job)
            changing |= {job.name} if job.plan.size else set()
        self._together(small, lambda job: job.find_wrong_deadlines(every_key=every_deadline))

    def guard(self) -> None:
        """Raise GuardError if a plan would take others' keys, fill the server or lose rows by accident."""
        jobs = list(self.jobs.values())
        if self._options.atomic and self._server.keys.cluster:
            raise UsageError(
                "a cluster has no transaction across partitions",
                hint="Leave out " + option("atomic", ...) + ".",
            )
        check_permissions(
            self._server,
            [
                (job.layout, job.mapping.expiring or bool(job.stored and job.stored.mapping.expiring))
                for job in jobs
            ],
        )
        for job in jobs:
            for obstacle in self._obstacles(job):
                raise obstacle.error(job.name)
        self._related.check_rowless()
        given = [job.mapping.allow_evictions for job in jobs if job.extract]
        self.memory.allow_evictions |= bool(given) and all(given)
        if any(job.plan.size for job in jobs):
            queued = [transactions.rows_queued(job.plan, atomic=self._atomic) for job in jobs]
            check_headroom(
                self._server, self.memory, [job.plan for job in jobs], queued, together=self._atomic
            )
        for job in jobs:
            plan_limits.check_deletes(job)
            plan_limits.check_edits(job)

    def write(self, writer: Writer) -> None:
        """Apply the plans, and make sure that what was written is there and will last."""
        jobs = list(self.jobs.values())
        failpoint("before_load_writes")
        writes = [job.table_write(writer) for job in jobs]
        try:
            self._related.prepare(writer, atomic=self._atomic)
            with writer.gathering() as gather:
                for name, recheck in self._rechecks.items():
                    gather(name, recheck.voiding_steps())
            self._write_all(jobs, writes)
            self._save_baselines(writer)
            failpoint("after_load_writes")
            self._confirm_all(jobs, writer)
        except BaseException as error:
            self._abort(writer, jobs, writes, error)
            raise
        in_lockstep(self._server, lambda name: writer.check_owner(name, 0), self._related.looked_up)
        writer.wait_for_replicas()

    def summaries(self) -> list[Summary]:
        """Summarise each table that had a file or changes. The first gets the shared traffic too."""
        shown = [job for job in self.jobs.values() if job.extract or job.plan.size]
        others = [self._session.meter, *(job.meter for job in self.jobs.values() if job not in shown)]
        for meter in others if shown else ():
            shown[0].meter.take_over(meter)
        return [*map(self._summary, shown)]

    # For a table that Spark's tasks have written

    def plan_dependents(self, table: str, rows: Callable[[], Rows]) -> None:
        """Plan and guard the refresh of the tables that depend on `table`, which will have these rows."""
        self._related.add_written_elsewhere(table, rows)
        self.transform()
        self.plan()
        self.guard()

    def repair_indexes(self, table: str, writer: Writer, *, forget_lost_rows: bool) -> None:
        """Make a table's indexes agree with its stored rows. Raise TableDamaged if it has lost any row."""
        engine, job = self._session.engine, Job(table, self._session)
        stored = job.stored or self._catalog.get(table)
        job.wanted = empty_delta(engine, stored.record)
        if forget_lost_rows:
            missing: list[str] = []
            read_rows(engine, self._server, stored, None, missing=missing)
            job.wanted = dataclasses.replace(job.wanted, scope=relation_of(engine, missing))
        self._repair(job, writer)

    # Stages that the tables go through side by side

    def _together(self, jobs: Sequence[Job], work: Callable[[Job], T]) -> list[T]:
        """Do some small reads for each job, in shared round trips."""

        def timed(job: Job) -> T:
            with job.timed(1 / min(len(jobs), tuning.JOBS_IN_LOCKSTEP)):
                return work(job)

        return in_lockstep(self._server, timed, jobs)

    def _start_rechecks(self, matches: dict[str, Match], reading: ReadOptions) -> None:
        if not matches:
            return
        start, jobs = Start.read(self._server, self.memory), [self.jobs[name] for name in matches]
        rechecks = self._together(
            jobs, lambda job: Recheck(job, matches[job.name], reading, self.memory, start)
        )
        for job, recheck in zip(jobs, rechecks, strict=True):
            self._rechecks[job.name] = recheck
            with job.timed():
                recheck.look_at_input()
        skip_same_sources(self._rechecks, [*self.jobs], self._related.tables)

    # Guards

    def _obstacles(self, job: Job) -> Iterator[Obstacle]:
        jobs = list(self.jobs.values())
        earlier = [other.plan for other in jobs[: jobs.index(job)]]
        return obstacles(
            job.plan,
            earlier,
            self._related.tables,
            self._session.inventory,
            adopt=self._options.adopt,
            doubtful=job.doubtful,
        )

    # Writing

    @property
    def _atomic(self) -> bool:
        return self._options.atomic or any(job.moves_stored_rows for job in self.jobs.values())

    def _write_all(self, jobs: list[Job], writes: list[TableWrite]) -> None:
        progress = self._session.progress
        with ExitStack() as stack:
            together: list[tuple[Job, TableWrite]] = []

            def write_together() -> None:
                if together:
                    first = together[0][0]
                    stage = "writing one transaction" if self._atomic else f"{first.name}: writing"
                    with first.timed(), progress.stage(stage):
                        transactions.write_together(together)
                    together.clear()

            for job, write in zip(jobs, writes, strict=True):
                with job.timed():
                    if not job.renew(write):
                        # Its keys have expired since they were read back.
                        job = self._replan(job, stack.enter_context(self._new_inventory()))
                        write = job.table_write(write.writer)
                        job.renew(write)
                if self._atomic or transactions.only_commits(job):
                    together.append((job, write))
                    continue
                write_together()
                with (
                    job.timed(),
                    progress.stage(f"{job.name}: writing", job.plan.size) as write.writer.on_rows,
                ):
                    self._write_one(job, write)
            write_together()

    def _write_one(self, job: Job, write: TableWrite) -> None:
        if transactions.write_table(job, write, restore=True):
            return
        # Another program has created a new row's key, which RESTORE can't overwrite.
        with self._new_inventory() as inventory:
            transactions.write_table(self._replan(job, inventory), write, restore=False)

    def _save_baselines(self, writer: Writer) -> None:
        jobs = [self.jobs[name] for name in self._rechecks]
        self._together(jobs, lambda job: self._rechecks[job.name].read_outcome(self.jobs))
        with writer.gathering() as gather:
            for job in jobs:
                with job.timed():
                    gather(job.name, self._rechecks[job.name].saving_steps())

    def _confirm_all(self, jobs: list[Job], writer: Writer) -> None:
        """If Redis may have lost keys during the load, read the tables back again and repair them."""
        memory = writer.memory or self.memory
        evicted = memory.finish()
        sound = self._together(
            jobs, lambda job: not (_is_at_risk(job, memory, evicted) or self._is_damaged(job))
        )
        # A repair can evict keys of the tables after it.
        for job, _ in itertools.dropwhile(lambda it: it[1], zip(jobs, sound, strict=True)):
            with job.timed():
                self._confirm(job, writer, memory)

    def _confirm(self, job: Job, writer: Writer, memory: MemoryGuard) -> None:
        if not _is_at_risk(job, memory, memory.finish()):
            if not self._is_damaged(job):
                return
        elif (
            job.plan.wanted.scope
            and job.name in self._rechecks
            and not job.plan.size
            and self._is_whole(job.name)
        ):
            return
        self._repair(job, writer)

    def _is_damaged(self, job: Job) -> bool:
        table = self._catalog.find(job.name)
        return not table or self._catalog.health(table).state == "damaged"

    def _repair(self, job: Job, writer: Writer) -> None:
        """Read the whole table back and write what it lacks, until it lacks nothing."""
        for repairs in range(_MOST_REPAIRS + 1):
            with self._new_inventory() as inventory, self._session.progress.stage(f"{job.name}: confirming"):
                rest = self._replan(job, inventory)
                # Rows that expire all the time would never let this end.
                only_expired = 0 < rest.plan.size == rest.expired.cleared_by(rest.plan)
                if (only_expired or not rest.plan.has_writes) and self._is_whole(job.name):
                    return
                write = rest.table_write(writer)
                if repairs < _MOST_REPAIRS:
                    if not rest.readable:
                        rest.renew(write)
                    transactions.write_table(rest, write, restore=False)
                    failpoint("after_load_writes")
        write.close(damaged=True)
        raise ServerError(
            f"Redis keeps evicting the keys of table {job.name} as they are written",
            hint="Raise maxmemory, or free some memory, and load the table again.",
        )

    def _is_whole(self, name: str) -> bool:
        """Check that every key of a table exists. On a full server, reading it back can itself evict some."""
        table = self._catalog.find(name)
        if table is None:
            return False
        lasting = (page for page in tracked_keys(self._server, table) if not page.expires_with_row)
        return not lacks_keys(self._server, table, lasting) and self._catalog.is_readable(table)

    def _replan(self, job: Job, inventory: Inventory) -> Job:
        rest = job.again(inventory, self._related.tables)
        adopt = self._options.adopt
        for obstacle in obstacles(
            rest.plan, [], self._related.tables, inventory, adopt=adopt, doubtful=rest.doubtful
        ):
            raise ServerError(f"while {job.name} was loading, it came to need keys {obstacle.what}")
        return rest

    def _new_inventory(self) -> Inventory:
        return Inventory(self._session.engine, self._server)

    def _abort(self, writer: Writer, jobs: list[Job], writes: list[TableWrite], error: BaseException) -> None:
        """Close the tables that may have lost keys, and add to the error how far the load got."""
        for write in writes:
            write.abort(error)
        if isinstance(error, EtlError) and writer.has_committed:
            total = sum(job.plan.size for job in jobs)
            written = min(writer.rows_written, total)
            error.message += f"; {written:,} of {counted(total, 'row')} were confirmed written"
            error.hint = joined(" ", [error.hint, "Every row is whole, and the next load finishes the job."])

    # Reporting

    def _summary(self, job: Job) -> Summary:
        summary = summary_of(job)
        if recheck := self._rechecks.get(job.name):
            summary = recheck.completed(summary)
        if most := self._options.show:
            return msgspec.structs.replace(
                summary, differences=differences_of(job, self._obstacles(job), most)
            )
        return summary


def _is_at_risk(job: Job, memory: MemoryGuard, evicted: bool | None) -> bool:
    """Return whether a table may have lost keys during the load in a way that its own keys don't show."""
    # A row that was to stop expiring may have expired just before that.
    if job.stored and job.stored.expiry and not job.layout.expiry:
        return True
    may_evict = memory.may_evict(expiring=job.mapping.expiring)
    return may_evict and bool(evicted or (evicted is None and job.plan.size))
