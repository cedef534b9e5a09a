"""One table's way through a load: its stored state, wanted rows, plan and write."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from etl import tuning
from etl.engine import Engine
from etl.errors import DataError, FetchError, GuardError, UsageError, counted, option
from etl.extract.model import Extract
from etl.load.exclusive import Unwanted
from etl.load.expiry import Expired, deadline_counts, renewing_steps
from etl.load.guards import data_loss
from etl.load.guards.ownership import wanted_keys
from etl.load.inventory import Inventory
from etl.load.other_rows import relation_of, rows_outside
from etl.load.plan import Plan, make_plan
from etl.load.read_back import read_rows
from etl.load.recovery import Leftovers, Recovery
from etl.load.session import Session
from etl.load.target import Target
from etl.mapping.ids import field_columns
from etl.mapping.model import Mapping
from etl.server.traffic import Meter
from etl.server.transaction import Step
from etl.server.writer import Writer
from etl.table.catalog import LOST_RECORD, Record, Table, TableDamaged, missing_row
from etl.table.deadlines import wrong_deadlines
from etl.table.layout import Layout, is_reshaped, same_ids
from etl.table.write import REFRESH, WHOLE, Learned, Outcome, TableWrite, needs_refresh, with_refresh
from etl.transform.model import Context, OtherTable, Rows, Wanted
from etl.transform.wanted import from_files, from_stored


def empty_delta(engine: Engine, record: Record) -> Wanted:
    """Return the wanted rows of a merge that changes nothing."""
    fields = "".join(f", NULL::VARCHAR AS {column}" for column in field_columns(record.mapping).values())
    nothing = engine.table("wanted", f"SELECT 0::BIGINT AS pos, '' AS id{fields} LIMIT 0")
    return Wanted(
        mapping=record.mapping,
        relation=nothing,
        count=0,
        read=0,
        scope=nothing,
        formats=record.formats,
        from_file=record.from_file,
    )


class Job:
    """The load of one table. Its methods stand in the order in which they are called.

    A job without an `extract` only refreshes the table's lookups and checks its references.
    """

    wanted: Wanted
    plan: Plan

    def __init__(self, name: str, session: Session) -> None:
        self.name = name
        self.stored = session.history.find_table(session.catalog, name)
        self.health = session.catalog.health(self.stored, listed=False) if self.stored else None
        self.extract: Extract | None = None
        self.rejects_file: Path | None = None
        self.wrong_deadlines: list[str] = []
        """The table's keys that were found to expire at another time than the table."""
        self.session = session
        self._engine = session.engine
        self._server = session.catalog.server
        self._options = session.options
        self.recovery: Recovery | None = None
        self.expired = Expired()
        self.unwanted: Unwanted | None = None
        self.skipped = False
        """Its input is the same as in the last load, and isn't read."""
        self.keeps_baseline = False
        self.leftovers = Leftovers()
        self.missing_ids: list[str] = []
        """The stored rows that a merge or a refresh needed, and that Redis has lost."""
        self.drops_rows = False
        """A refresh has given some row a copy with which `where` or `expires` leaves it out."""
        self.accepted_loss: str | None = None
        self._mark = WHOLE
        self._stale: str | None = None
        self._living = 0
        self._sizes: dict[str, int] = {}
        self.vouched_for = session.options.allow_deletes is True
        """The user has said that the input is right, however much it deletes."""
        self.seconds = 0.0
        self.meter = Meter()
        self.limit_rate(self.stored.mapping if self.stored else None)

    @property
    def mapping(self) -> Mapping:
        source = self.extract or self.stored
        assert source
        return source.mapping

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.mapping, self._server.keys)

    @property
    def readable(self) -> bool:
        """Whether queries could read the table when the job began."""
        return self.health is not None and self.health.state == "ready"

    @property
    def doubtful(self) -> frozenset[str]:
        """The tracking sets that may have lost members. The job takes back the keys that they should name."""
        return self.health.doubtful if self.health else frozenset()

    @property
    def merging(self) -> bool:
        return self.extract is not None and (self._options.merge or self.mapping.mode == "merge")

    @property
    def sweeping(self) -> bool:
        """Whether the job scans for the keys that fit an exclusive table's patterns."""
        if not (self.extract and self.mapping.exclusive) or self.merging:
            return False
        is_whole = self.readable and not self.doubtful and not (self.health and self.health.pending)
        return self._options.verifying or self._options.adopt or not (self._is_swept and is_whole)

    @property
    def _is_swept(self) -> bool:
        """Whether an earlier load has removed the unwanted keys of every pattern that the mapping has."""
        return bool(self.stored and self.stored.record.swept and not is_reshaped(self.stored, self.layout))

    @property
    def spares_unwanted(self) -> bool:
        """Whether the keys that a sweep finds have to stay, because they may be a rejected row's."""
        return self.sweeping and bool(self.wanted.rejected) and not self._options.verifying

    @property
    def moves_stored_rows(self) -> bool:
        """Whether rows that no file has get new keys. A load that stopped halfway couldn't be run again."""
        if not (self.merging and self.stored):
            return False
        if self.stored.row_format.redis_type != self.layout.row_format.redis_type:
            return True
        return self.stored.rows != self.layout.rows or not same_ids(self.stored, self.layout)

    @property
    def changes_types(self) -> bool:
        """Whether the stored fields or their types change. That changes nested JSON, even if no row does."""
        old, new = (
            [(name, mapping.fields[name].type) for name in mapping.stored_fields]
            for mapping in ((self.stored or self).mapping, self.mapping)
        )
        return old != new

    @contextmanager
    def timed(self, share: float = 1) -> Iterator[None]:
        """Count the block's traffic and a share of its time as this table's, and hold it to its rate."""
        start = time.perf_counter()
        try:
            with self.meter.running():
                yield
        except (DataError, FetchError, GuardError, UsageError) as error:
            # An input's name doesn't tell its table: two queries of one database have the same name.
            error.table = error.table or self.name
            raise
        self.seconds += share * (time.perf_counter() - start)

    def limit_rate(self, mapping: Mapping | None) -> None:
        self.meter.max_rate = self._options.max_rate or (mapping.max_rate if mapping else None)

    # Extract

    def read_ahead(self) -> None:
        """Start reading the table's ids and indexes in the background, while the file is being read."""
        if self.stored and not (self.doubtful or self._options.adopt):
            self.session.inventory.start(self.stored)

    def skip(self, extract: Extract) -> None:
        """Take it that the table equals its input already."""
        assert self.stored
        self.extract, self.wanted, self.skipped = extract, empty_delta(self._engine, self.stored.record), True

    def has_row(self, id: str) -> bool:
        """Return whether the table has a row with this id."""
        if self.stored is None:
            return False
        ids = relation_of(self._engine, [id])
        rows = read_rows(self._engine, self._server, self.stored, ids, recorded_only=not self.doubtful)
        return self._engine.count(rows.relation) > 0

    # Recover

    def recover(self, others: Sequence[Table]) -> None:
        """If the table's own records are lost, or keys are to be adopted, search for its keys."""
        session = self.session
        has_trace = self.stored is not None or session.catalog.has_trace(self.name, self.layout)
        if self.stored is None and (has_trace or session.history.last_record(self.name)):
            self._assume_lost_record()
        adopting = self.sweeping or (self._options.adopt and (not self.merging or self._needs_every_row()))
        if not (self.doubtful or adopting):
            return
        layouts = self.stored.layouts if self.stored else [self.layout]
        if self.sweeping and is_reshaped(layouts[0], self.layout):
            layouts.append(self.layout)
        with session.progress.stage(f"{self.name}: searching for its keys"):
            recovery = self.recovery = Recovery(
                self._engine,
                self._server,
                layouts,
                [table for table in others if table.table != self.name],
                reread=bool(self.doubtful),
                take_rows=self.merging and adopting,
            )
        if self.stored is None or self.health is None:
            return
        if not has_trace and recovery.found_nothing:
            # The table was dropped from another machine, or the whole database was emptied.
            self.stored = self.health = self.recovery = None

    def _assume_lost_record(self) -> None:
        """Take it that the table had its last mapping here, or else this load's, with every guard on."""
        assert self.extract
        assumed = Record(self.mapping, "", inferred=self.extract.inferred, final_line_end=True)
        record = self.session.history.last_record(self.name) or assumed
        self.stored = Table(record, self._server, ready=True)
        health = self.session.catalog.health(self.stored, listed=False)
        self.health = health._replace(state="damaged", damage=LOST_RECORD)

    # Transform

    def transform(
        self,
        other_table: Callable[[str], OtherTable | None],
        *,
        whole: bool = False,
        stale: str | None = None,
        draft: bool = False,
    ) -> None:
        """Turn the extracted cells, or else the stored rows, into the rows that Redis should hold.

        With `whole`, a merge also refreshes the rows that its delta doesn't name. See `Context` for the rest.
        """
        stored = self.stored
        if self.merging:
            for layout in filter(None, (self.layout, stored)):
                layout.require_rows("take a merge")
        if self.merging and not self._options.verifying:
            self._check_merge()
        elif self.extract and (self._options.create or self._options.accept_loss):
            given = option("create" if self._options.create else "accept_loss", ...)
            raise UsageError(
                given + f" is only for a merge, and this is a whole load of {self.name}",
                hint="Leave it out, or add " + option("merge") + ".",
            )
        whole = whole or self._needs_every_row()
        self._stale = None if whole else stale
        context = Context(
            stored=self._stored_rows,
            other_table=other_table,
            merge=self.merging,
            whole=whole,
            stale=self._stale,
            draft=draft,
            max_errors=self._options.max_errors if self.extract else 0,
            now=self._server.clock.now() if self.mapping.expires else None,
            formats=stored.record.formats if stored else {},
            from_file=stored.record.from_file if stored else (),
        )
        with self.session.progress.stage(f"{self.name}: checking"):
            if self.extract:
                self.wanted = from_files(self._engine, self.extract, context)
                return
            self.wanted = from_stored(self._engine, self.mapping, context)
        self.drops_rows = self.wanted.count < self._living
        if self.missing_ids and not self.wanted.scope:
            # A refresh leaves evicted rows on record, so that the table still shows as damaged.
            assert stored
            present = read_rows(self._engine, self._server, stored, None).relation
            self.wanted = dataclasses.replace(self.wanted, scope=f"(SELECT id FROM {present})")

    def _check_merge(self) -> None:
        assert self.extract
        self._mark = data_loss.delta_mark(self._engine, self.extract)
        self.accepted_loss = data_loss.check_merge(
            self.mapping,
            self.stored,
            self.health,
            self._mark,
            create=self._options.create,
            accept_loss=self._options.accept_loss,
        )
        if self.health and needs_refresh(self.health.pending):
            self._mark = with_refresh(self._mark)
        if self.moves_stored_rows and self._server.keys.cluster:
            raise UsageError(
                "on a cluster, a merge can't change the id, the row key or the row format",
                hint=f"Export it with `etl query {self.name} --format csv --raw`, and load that afresh.",
            )

    def _needs_every_row(self) -> bool:
        """Return whether a merge must plan the rows that its delta doesn't name, too."""
        if not (self.stored and self.health and self.readable):
            return True
        old, new = self.stored.mapping, self.mapping
        same_rules = (old.fields, old.where, old.outputs) == (new.fields, new.where, new.outputs)
        new_rules = not same_rules or self.changes_types or is_reshaped(self.stored, self.layout)
        return new_rules or self._options.accept_loss or needs_refresh(self.health.pending)

    def _stored_rows(self, ids: str | None) -> Rows | None:
        """Read the stored rows for a merge or a refresh: those of a relation of ids, or all."""
        layout = self.stored or (self.layout if self.recovery else None)
        if layout is None or not layout.keeps_rows:
            return None
        missing: list[str] = []
        if self.recovery:
            known = self.recovery.ids(layout)
            ids = f"(FROM {known} SEMI JOIN {ids} USING (id))" if ids else known
        rows = read_rows(
            self._engine, self._server, layout, ids, recorded_only=not self.recovery, missing=missing
        )
        if missing and self.merging and self.health and self.health.state != "expired":
            if not (self._options.accept_loss or self._options.verifying):
                raise TableDamaged(self.name, missing_row(missing[0])).refusal(self.mapping)
            self.accepted_loss = self.accepted_loss or f"it had lost {counted(len(missing), 'row')}"
        self.missing_ids, self._living = missing, self._engine.count(rows.relation)
        if ids and self._options.adopt and not self.recovery:
            # A row that a merge adopts keeps the fields that the delta has no column for.
            return read_rows(self._engine, self._server, layout, ids, recorded_only=False)
        return rows

    def rows_afterwards(self, ids: str | None = None) -> Rows:
        """Return the table's rows as this job will leave them: all, or at least those of some ids."""
        relation = self.wanted.relation
        if self.wanted.scope and self.stored:
            others = rows_outside(self._engine, self._server, self.layout, self.wanted.scope, ids)
            relation = self._engine.view(
                "merged", f"SELECT * EXCLUDE (pos) FROM {relation} UNION ALL BY NAME FROM {others}"
            )
        return Rows(relation, self.mapping, self.wanted.unfinished)

    # Read back and plan

    def make_plan(self, only: str | None = None) -> None:
        """Read the table back, and work out how it differs from the wanted rows.

        `only` is a relation of ids. With it, all other rows are taken to be right.
        """
        session = self.session
        target = Target(
            self._engine,
            self._server,
            session.progress,
            self.layout,
            self.stored,
            whole_file=self.extract is not None and not self.merging,
            interrupted=bool(self.health and self.health.pending),
        )
        self.expired = Expired.read(self._engine, self._server, self.stored)
        self.wanted = self.expired.added_to(self._engine, self.wanted)
        if self.recovery:
            self.recovery.extend(session.inventory, target, self.wanted)
        planned = (
            self.expired.added_to(self._engine, self.wanted.narrowed(self._engine, only))
            if only
            else self.wanted
        )
        if planned.scope and not self._sizes:
            self.read_sizes()
        self.plan = make_plan(target, planned, session.inventory)
        if (self.plan.lost_keys or (only and self.plan.lost_rows)) and (self.extract or self._stale):
            # Adding to an evicted index key would make it look whole. The other rows say what it held.
            try:
                self._widen()
            except TableDamaged as damage:
                if self.extract:
                    raise damage.refusal(self.mapping) from None
                self._widen_to_surviving_rows()
            self.plan = make_plan(target, self.wanted, session.inventory)
        if self.recovery:
            taken = [it.keys for it in wanted_keys(self.plan)]
            if self.sweeping and not self.spares_unwanted:
                self.unwanted = Unwanted.find(self._engine, self._server, self.layout, self.recovery, taken)
                taken.append(self.unwanted.keys)
            self.leftovers = self.recovery.leftovers(taken)

    def read_sizes(self) -> None:
        """Read the sizes of the tracking sets, which a plan of only some rows can't tell."""
        self._sizes = self.session.catalog.set_sizes(self.layout)

    def _widen_to_surviving_rows(self) -> None:
        """Widen a refresh. The rows that are lost stay on record, so the table still shows as damaged."""
        surviving = read_rows(self._engine, self._server, self.layout, None).relation
        scope = self._engine.table("scope", f"SELECT id FROM {surviving} UNION FROM {self.wanted.scope}")
        self._widen(scope)

    def _widen(self, scope: str | None = None) -> None:
        """Make the wanted rows the whole table, or a larger scope, where they were only those of a delta."""
        if self.wanted.scope:
            relation = self._engine.numbered("whole", f"FROM {self.rows_afterwards(scope).relation}")
            count = self._engine.count(relation)
            others = f"(SELECT id FROM {relation} EXCEPT SELECT id FROM {self.wanted.relation})"
            lacking = {
                name: f"(FROM {others} UNION ALL FROM {self.wanted.lacking.get(name, others)})"
                for name in self.mapping.private_fields
            }
            self.wanted = dataclasses.replace(
                self.wanted, relation=relation, count=count, scope=scope, lacking=lacking
            )
            data_loss.check_unique(self._engine, self.layout, relation)

    def find_wrong_deadlines(self, *, every_key: bool) -> None:
        """Look for keys that someone gave another deadline: among all keys, or in a sample."""
        if self.stored and self.readable and self.extract and (every_key or not self.mapping.ttl):
            sample = None if every_key else tuning.DEADLINES_SAMPLED
            self.wrong_deadlines = list(wrong_deadlines(self._server, self.stored, sample=sample))

    # What the guards go by

    def rows_before(self) -> int:
        """Return the table's size before this load, and before any failed write that it finishes."""
        catalog = self.session.catalog
        sizes = [catalog.row_count(layout) for layout in (self.stored.layouts if self.stored else ())]
        size = max([0, *sizes, self.recovery.count_rows() if self.recovery else 0])
        size = max(size - self.expired.number, 0)
        noted = self.health and self.health.rows_before
        if noted is None or (not noted and not self.readable):
            return size
        return noted if self.stored and self.stored.record.retired else min(noted, size)

    def expects_line_end(self) -> bool:
        """Return whether earlier files of this kind, whole or delta, ended with a line end."""
        if self.stored is None:
            return False
        record = self.stored.record
        if self.merging and record.delta_line_end is not None:
            return record.delta_line_end
        return record.final_line_end

    # Write

    def table_write(self, writer: Writer) -> TableWrite:
        return TableWrite(self._server, writer, self.layout, self.stored, readable=self.readable)

    def mark_for_refresh(self, writer: Writer) -> None:
        """Put on record that the table's copies are out of date, until a write of it is finished."""
        self._mark = with_refresh(self._mark)
        self.table_write(writer).mark_pending(with_refresh(self.health.pending if self.health else None))

    def renew(self, write: TableWrite) -> bool:
        """Move the table's deadline, if the job has a file. Return False if the table expired meanwhile."""
        if not self.extract:
            return True

        def own_keys() -> Iterator[Step]:
            inventory = self.session.inventory
            return renewing_steps(
                self.plan, inventory, lambda: self.rows_afterwards().relation, write.expires_at
            )

        with self.session.progress.stage(f"{self.name}: renewing"):
            return write.renew(force=bool(self.wrong_deadlines), own_keys=own_keys) or not self.readable

    def begin(self, write: TableWrite) -> None:
        """Prepare for a write of several transactions."""
        if self.extract:
            write.begin(self._mark, self.rows_before(), doubtful=bool(self.doubtful), **self._learned())
        write.expect_removals({change.key: change.removed for change in self.plan.tracking})

    def outcome(self) -> Outcome:
        """Return what the commit is to store."""
        sizes = dict(self._sizes)
        for change in self.plan.tracking:
            after = sizes.get(change.key, 0) + change.added - change.removed
            sizes[change.key] = after if change.total is None else change.total
        refreshed = self.health is not None and self.health.pending in (None, REFRESH)
        finishes = self.extract is not None or refreshed
        return Outcome(
            sizes, self._learned(), finishes=finishes, keeps_baseline=self.keeps_baseline or not self.extract
        )

    def _learned(self) -> Learned:
        learned = Learned(formats=self.wanted.formats, from_file=self.wanted.from_file)
        if not self.skipped:
            learned["rows"] = 0 if self.layout.keeps_rows else self.wanted.count
            learned["deadlines"] = deadline_counts(self.plan)
        if self.extract:
            learned["inferred"] = self.extract.inferred
            kept = self.mapping.exclusive and self._is_swept
            learned["swept"] = not self.spares_unwanted if self.sweeping else kept
            ended = self.extract.final_line_end
            # A file that is cut off, but does no harm, must not lower the guard for the next one.
            if ended is not None and (ended or self.vouched_for or not self.expects_line_end()):
                learned["delta_line_end" if self.merging else "final_line_end"] = ended
        return learned

    def again(self, inventory: Inventory, others: Sequence[Table]) -> "Job":
        """Read the whole table back once more, and plan what it lacks of the same wanted rows."""
        job = Job(self.name, dataclasses.replace(self.session, inventory=inventory))
        job.extract, job.wanted, job._mark = self.extract, self.wanted, self._mark
        job.vouched_for = self.vouched_for
        if self.wanted.scope and not job.readable:
            raise TableDamaged(self.name, (job.health and job.health.damage) or LOST_RECORD)
        if self.skipped and not self.layout.plans_by_row:
            raise TableDamaged(self.name, "Redis lost keys during the load")
        job._widen()
        if job.stored is None:
            job._assume_lost_record()
        if job.doubtful:
            job.recover(others)
        job.make_plan()
        return job
