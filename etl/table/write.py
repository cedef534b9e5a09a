"""A table's write: `begin`, `write`, then `commit` or `abort`. Loads, Spark jobs and drops all go through it.

Only this module changes a table's catalog record and its state keys. The caller holds the table's lock.
"""

import itertools
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypedDict, Unpack

import msgspec

from etl.errors import BusyError, ServerError
from etl.failpoints import failpoint
from etl.server.keys import Keys
from etl.server.topology import Server
from etl.server.transaction import Step
from etl.server.wire import Command, Disconnected, pack_each
from etl.server.writer import Writer
from etl.table.catalog import FORMAT_VERSION, Record, Table, tracking_sets
from etl.table.expiry import deadline_command
from etl.table.layout import Layout, is_reshaped
from etl.table.tracking import TrackedPage, all_tracking_sets, row_deadlines, tracked_keys
from etl.values.durations import parse_duration

WHOLE = "whole"
"""The `pending` mark of a write that only a whole load can finish."""

REFRESH = "refresh"
"""The `pending` mark of a table whose lookups are about to be refreshed. It may stand beside a delta's."""

SetSizes = Mapping[str, int]
"""A number of members for each tracking set, by its key."""


def needs_refresh(pending: str | None) -> bool:
    """Return whether a `pending` mark says that the table's copies may be out of date."""
    return REFRESH in (pending or "").split()


def with_refresh(pending: str | None) -> str:
    """Return a `pending` mark that asks for a refresh as well."""
    if not pending:
        return REFRESH
    return pending if pending == WHOLE or needs_refresh(pending) else f"{pending} {REFRESH}"


class Learned(TypedDict, total=False):
    """The fields of a `Record` that a write finds out from its input. The others keep their values."""

    inferred: bool
    rows: int
    formats: dict[str, str]
    from_file: tuple[str, ...]
    final_line_end: bool
    delta_line_end: bool | None
    swept: bool
    deadlines: tuple[tuple[int, int], ...]


class Outcome(NamedTuple):
    """What a commit stores besides the mapping."""

    sizes: SetSizes
    learned: Learned
    finishes: bool = True
    """Whether it finishes any earlier write that was stopped. A refresh of lookups doesn't."""
    keeps_baseline: bool = False
    """Whether it is a load with `recheck`, which goes on to store a baseline."""


class TableWrite:
    """Takes one table from its stored state to a new layout and contents.

    `stored` is the table as it was, and `readable` says whether queries could read it. A write that fits in
    one transaction needs no `begin`: it sends `version_step` and `commit_steps` along with its changes.
    """

    def __init__(
        self, server: Server, writer: Writer, layout: Layout, stored: Table | None, *, readable: bool = False
    ) -> None:
        self.layout = layout
        self.writer = writer
        self.expires_at = stored.record.expires_at if stored else None
        """The deadline of the keys that are written."""
        self.closes_table = not readable or stored is None or is_reshaped(stored, layout)
        """Whether queries would get wrong answers from the half-written table, and so must wait."""
        self._server = server
        self._has_changes = False
        self._stored = stored
        self._published = stored.record if stored and readable else None

    def begin(
        self, pending: str | None, rows_before: int, *, doubtful: bool = False, **learned: Unpack[Learned]
    ) -> None:
        """Record that a write of several transactions is under way, before any of its keys is written.

        Until the commit, only a write with the same `pending` mark, or a whole one, may finish the job.
        `rows_before` is kept for the delete guard, since the rows that a failed write added would otherwise
        let it pass next time. `doubtful` keeps on record that the tracking sets may lack members.
        """
        layout = self.layout
        catalog = layout.keys.catalog(layout.table)
        marks: list[Command] = [("HSETNX", catalog, "rows_before", rows_before)]
        if pending:
            marks.append(("HSET", catalog, "pending", pending))
        if not self.closes_table:
            self._apply([Step.of(0, marks)])
            return
        retired: tuple[Layout, ...] = ()
        if self._stored:
            newest, *older = self._stored.layouts
            retired = (newest, *older) if is_reshaped(newest, layout) else tuple(older)
        record = msgspec.structs.replace(
            self._record(learned),
            layout=_new_token(),
            retired=tuple({msgspec.json.encode(it.mapping): it.mapping for it in retired}.values()),
        )
        self._published = None

        def closing(partition: int) -> list[Command]:
            # Until a new table's first batch, its tracking sets are known to be empty, and not lost.
            begun: list[Command] = [] if self._stored else [("HSET", layout.state_key(partition), "begun", 1)]
            return [*self._closing(partition, damaged=doubtful), *begun]

        first, *others = map(closing, layout.keys.partitions)
        self._apply([Step.of(0, [*_saving(layout, record, ready=False), *marks, *first])])
        self._apply(Step.of(partition, commands) for partition, commands in enumerate(others, 1))

    def mark_pending(self, pending: str) -> None:
        """Set the mark that `begin` left out, for a write that can't know it before it has seen some rows."""
        self._apply([Step.of(0, [("HSET", self.layout.keys.catalog(self.layout.table), "pending", pending)])])

    def track_again(self, additions: Iterable[Step]) -> None:
        """Put lost members back into the tracking sets, and give their keys the table's deadline."""
        self._apply(additions)
        table = self._stored or Table(self._record(Learned()), self._server, ready=False)
        self._apply(itertools.chain(*self._deadline_steps(table)))

    def expect_removals(self, removed: SetSizes) -> None:
        """Lower the least sizes of the tracking sets, before this many members leave each of them."""
        layout = self.layout
        for partition in layout.keys.partitions:
            state = layout.state_key(partition)
            shrinking = [key for key in tracking_sets(layout, partition) if removed.get(key)]
            if shrinking:
                lowering = [("HINCRBY", state, key, -removed[key]) for key in shrinking]
                self.write(partition, [Step.of(partition, lowering)])

    def write(self, partition: int, steps: Sequence[Step], locks: Sequence[str] = ()) -> None:
        """Send one transaction of changes. It commits only while this table's lock and `locks` are held."""
        failpoint("before_batch", steps)
        tables = [self.layout.table, *locks]
        self.writer.write(tables, partition, [*steps, self.version_step(partition)])

    def version_step(self, partition: int) -> Step:
        """Return the step that tells queries to read again. Every transaction of changes needs it."""
        self._has_changes = True
        state = self.layout.state_key(partition)
        expiry: list[Command] = [("PEXPIREAT", state, self.expires_at)] if self.expires_at else []
        return Step.of(partition, [("HINCRBY", state, "version", 1), *expiry])

    def commit(self, outcome: Outcome) -> None:
        """Store the record, and open the table to queries."""
        self.writer.flush()
        *others, last = self.commit_steps(outcome)
        self._apply(others)
        self._apply([last])

    def commit_steps(self, outcome: Outcome) -> list[Step]:
        """Return the steps of `commit`. The last one holds the record, and must be applied last."""
        failpoint("before_commit")
        self.check_deadline()
        layout = self.layout
        stale = [self._stored] if self._stored else []

        def sizes(partition: int) -> list[Command]:
            state, current = layout.state_key(partition), tracking_sets(layout, partition)
            unused = {key for table in stale for key in all_tracking_sets(table, partition)} - set(current)
            pairs = [word for key in current for word in (key, outcome.sizes.get(key, 0))]
            return [("HSET", state, "sized", 1, *pairs), ("HDEL", state, "damaged", "begun", *unused)]

        commands = [sizes(partition) for partition in layout.keys.partitions]
        if outcome.finishes:
            commands[0].append(("HDEL", layout.keys.catalog(layout.table), "pending", "rows_before"))
        if outcome.finishes and not outcome.keeps_baseline:
            commands[0].append(("UNLINK", layout.keys.baseline(layout.table)))
        # Versions start again with a new state key, so they count only together with this token.
        commands[0].append(("HSETNX", layout.state_key(0), "birth", _new_token()))
        return self._publishing(self._record(outcome.learned), commands)

    def abort(self, error: BaseException, *, written: bool = False) -> None:
        """End a write that failed. If Redis may have evicted some of the table's keys meanwhile, close it.

        A later transaction can create an evicted index key again, with only some of its members. No query
        could notice that. `written` says that other processes have written the table.
        """
        self.writer.reset()
        memory = self.writer.memory
        taken_over = isinstance(error, BusyError)
        unreachable = isinstance(error, Disconnected) and error.timed_out
        if not (memory and (written or self._has_changes)) or taken_over or unreachable:
            return
        # The first failure is the one to report.
        with suppress(ServerError):
            if memory.may_evict(expiring=bool(self.expires_at or self.layout.expiry)) and memory.evicted():
                self.close(damaged=True)

    def close(self, *, damaged: bool = False) -> None:
        """Make queries fail until the table's next whole load. `damaged` puts its tracking sets in doubt."""
        for partition in self.layout.keys.partitions:
            # The lock may be among the keys that were lost, and a full server takes no transaction.
            step = Step.of(partition, self._closing(partition, damaged=damaged))
            self.writer.write_unfenced(self.layout.table, step)

    # Deadlines. `ttl:` gives every key of a table one deadline, so that rows and indexes go together.

    def renew(self, *, force: bool = False, own_keys: Callable[[], Iterable[Step]] = list) -> bool:
        """Give the stored keys the deadline that the mapping's `ttl` asks for now, or none.

        Return False if the old deadline passed first. `force` sets every key's deadline even if the table's
        is the same. The table never reads as alive after a key has gone, and no key outlives its tracking
        set. `own_keys` gives the steps for the outputs' keys that expire with their rows.
        """
        ttl, old = self.layout.mapping.ttl, self.expires_at
        new = self.expires_at = self._now() + round(parse_duration(ttl) * 1000) if ttl else None
        stored = self._stored
        force |= bool(stored and stored.expiry and not self.layout.expiry)
        if stored is None or (old == new and not force):
            return True

        def announce() -> None:
            if self._published:
                record = msgspec.structs.replace(self._published, expires_at=new)
                self._apply(self._publishing(record, [[] for _ in stored.keys.partitions]))

        data, sets = self._deadline_steps(stored)
        data = itertools.chain(data, own_keys())
        if old is None or (new is not None and new < old):
            announce()
            self._apply(itertools.chain(data, sets))
            return True
        self._apply(itertools.chain(sets, data))
        in_time = self._now() < old
        if in_time:
            announce()
        return in_time

    def check_deadline(self) -> None:
        """Raise ServerError if the keys that were written have expired already."""
        if self.expires_at and self._now() >= self.expires_at:
            raise ServerError(
                f"table {self.layout.table} expired while it was being written",
                hint=f"Make its ttl ({self.layout.mapping.ttl}) longer than a load takes.",
            )

    def _deadline_steps(self, table: Table) -> tuple[Iterator[Step], Iterator[Step]]:
        """Return the steps that give the present deadline to the table's keys, and to its tracking sets."""
        verb, arguments = ("PEXPIREAT", [str(self.expires_at)]) if self.expires_at else ("PERSIST", [])

        def step(partition: int, keys: Sequence[str], node_key: str | None = None) -> Step:
            return Step(partition, pack_each(verb, keys, arguments), len(keys), node_key=node_key)

        def data_step(page: TrackedPage) -> Step:
            if not (own := self.layout.expiry and row_deadlines(self._server, table, page)):
                return step(page.partition, page.keys, page.node_key)
            pairs = zip(page.keys, own, strict=True)
            return Step.of(page.partition, [deadline_command(key, at, self.expires_at) for key, at in pairs])

        own_records = {it.record_key for it in self.layout.outputs.values() if it.expires_with_row}
        data = (
            data_step(it) for it in tracked_keys(self._server, table) if it.tracking_set not in own_records
        )
        return data, (step(p, all_tracking_sets(table, p)) for p in table.keys.partitions)

    def _now(self) -> int:
        """Return the time in milliseconds on the clock that expires keys."""
        seconds, microseconds = self._server.run(self.layout.keys.tables(), [("TIME",)])[0]
        return int(seconds) * 1000 + int(microseconds) // 1000

    def _record(self, learned: Learned) -> Record:
        previous = self._stored.record if self._stored else Record(self.layout.mapping, "")
        return msgspec.structs.replace(
            previous,
            mapping=self.layout.mapping,
            layout=self._published.layout if self._published else "",
            retired=(),
            expires_at=self.expires_at,
            **learned,
        )

    def _publishing(self, record: Record, commands: list[list[Command]]) -> list[Step]:
        """Return the steps that open the table with this record, each with its partition's `commands`."""
        # Readers keep a record for as long as its token stands, so any change takes a new one.
        if not self._published or msgspec.json.encode(record) != msgspec.json.encode(self._published):
            record = msgspec.structs.replace(record, layout=_new_token())
        self._published = record
        steps = []
        for partition, more in enumerate(commands):
            state = self.layout.state_key(partition)
            expiry: Command = ("PEXPIREAT", state, self.expires_at) if self.expires_at else ("PERSIST", state)
            saving = [] if partition else _saving(self.layout, record, ready=True)
            # The write log would keep the old deadline.
            log: Command = ("UNLINK", self.layout.keys.write_log(self.layout.table, partition))
            steps.append(
                Step.of(partition, [*saving, *more, log, ("HSET", state, "layout", record.layout), expiry])
            )
        return [*steps[1:], steps[0]]

    def _closing(self, partition: int, *, damaged: bool) -> list[Command]:
        state = self.layout.state_key(partition)
        mark: list[Command] = [("HSET", state, "damaged", 1)] if damaged else []
        return [("HDEL", state, "layout"), *mark]

    def _apply(self, steps: Iterable[Step]) -> None:
        self.writer.write_each(self.layout.table, steps)


def relisting_step(keys: Keys, tables: Sequence[str]) -> Step:
    """Return the step that puts tables back on the list of tables."""
    return Step.of(0, [("SADD", keys.tables(), *tables)])


def closing_steps(table: Table) -> Iterator[Step]:
    """Yield the steps that begin a drop. They only remove, so that a full server takes them."""
    catalog = table.keys.catalog(table.table)
    yield Step.of(0, [("HDEL", catalog, "ready", "pending"), ("UNLINK", table.state_key(0))])
    yield from (Step.of(p, [("UNLINK", table.state_key(p))]) for p in table.keys.partitions[1:])


def forgetting_steps(table: Table) -> list[list[Step]]:
    """Return the two groups of steps that end a drop, by removing all of etl's own keys for the table."""
    keys, name = table.keys, table.table

    def own_keys(partition: int) -> Step:
        changes = [keys.changes(name, partition)] if table.has_changes else []
        found = [*all_tracking_sets(table, partition), *changes, *keys.spark_write_keys(name, partition)]
        return Step.of(
            partition, [("UNLINK", table.state_key(partition), keys.write_log(name, partition), *found)]
        )

    record = Step.of(
        0,
        [
            ("SREM", keys.tables(), name),
            ("UNLINK", keys.first_failure(name), keys.runs(name), keys.baseline(name), keys.catalog(name)),
        ],
    )
    return [[own_keys(partition) for partition in keys.partitions], [record]]


def _saving(layout: Layout, record: Record, *, ready: bool) -> list[Command]:
    """Return the commands that store a table's record and its copy. They belong to partition 0."""
    catalog = layout.keys.catalog(layout.table)
    fields = ("format", FORMAT_VERSION, "record", msgspec.json.encode(record))
    changes = ("changes", 1) if record.mapping.changes else ()
    return [
        ("SADD", layout.keys.tables(), layout.table),
        ("HSET", catalog, *fields, *changes),
        ("HSET", catalog, "ready", 1) if ready else ("HDEL", catalog, "ready"),
        ("HSET", layout.state_key(0), *fields),
    ]


def _new_token() -> str:
    return secrets.token_hex(8)
