"""What the driver and the tasks of one write share."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from etl.engine import Engine
from etl.errors import (
    BusyError,
    DataError,
    EtlError,
    GuardError,
    Option,
    ServerError,
    UsageError,
    option,
    storable,
    worded,
)
from etl.extract.mappings import Choice
from etl.load.expiry import Expired
from etl.load.guards import data_loss
from etl.load.plan import Plan
from etl.load.target import Target
from etl.mapping.model import Mapping
from etl.mapping.settings import check_changes
from etl.progress import Progress
from etl.server.lock import Lock
from etl.server.memory import Memory, MemoryGuard
from etl.server.replicas import ReplicaCounts
from etl.server.topology import Server
from etl.server.traffic import Meter
from etl.server.transaction import Step
from etl.server.wire import Command
from etl.server.writer import Writer
from etl.spark.options import Options
from etl.table.catalog import Catalog, Record
from etl.table.layout import Layout
from etl.table.write import TableWrite
from etl.transform.model import Wanted

LEASE_MILLISECONDS = 60_000
"""No process lives as long as the job, so its heartbeat has to outlast the gaps between tasks."""
SHARED_KEYS_MILLISECONDS = 24 * 3_600_000

_ERRORS = {kind.exit_code: kind for kind in (ServerError, UsageError, DataError, GuardError, BusyError)}
_FORMAT, _FROM_FILE, _FAILURE = "format:", "from_file:", "failure"
_CHANGED, _DELETED = "changed:", "deleted:"


class Tally(NamedTuple):
    """What a task did with some rows."""

    read: int = 0
    added: int = 0
    changed: int = 0
    deleted: int = 0
    unchanged: int = 0
    commands: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*map(sum, zip(self, other, strict=True)))

    def with_traffic(self, meter: Meter) -> "Tally":
        return self.plus(
            Tally(commands=meter.commands, bytes_sent=meter.bytes_sent, bytes_received=meter.bytes_received)
        )


@dataclass(frozen=True, kw_only=True)
class WriteJob:
    """What the driver found at the start of a write. Spark sends it to every task."""

    options: Options
    choice: Choice
    columns: tuple[str, ...]
    overwrite: bool
    token: str
    previous: Record | None
    readable: bool
    """Queries could read the table at the start, and can meanwhile."""
    doubtful: frozenset[str]
    """The tracking sets that may have lost members."""
    damage: str | None
    """What an overwrite heals."""
    pending: str | None
    """The mark of a stopped append, which this one has to repeat."""
    accepted_loss: str | None
    recheck: bool
    """The commit must compare the indexes with all the rows, since some index key may be lost."""
    looked_up: dict[str, object]
    """The versions of the tables that a first write looks up."""
    memory: dict[str, Memory]
    replicas: ReplicaCounts
    rows_before: int
    expired: int
    """How many expired rows the driver has cleared."""
    sweeping: bool
    """The commit removes the other keys that fit an exclusive table's patterns."""
    expires_at: int | None
    """The deadline of the keys that tasks write."""
    started: float

    @property
    def table(self) -> str:
        return self.choice.table

    @property
    def mapping(self) -> Mapping:
        assert self.choice.mapping
        return self.choice.mapping

    def layout(self, server: Server) -> Layout:
        return Layout(self.mapping, server.keys)

    def target(self, engine: Engine, catalog: Catalog) -> Target:
        """Return the table to plan for. It has no earlier layouts, since Spark never changes a mapping."""
        return Target(engine, catalog.server, Progress(), self.layout(catalog.server), None, is_shared=True)

    def writer(self, server: Server, *tokens: str) -> Writer:
        """Return a writer that guards memory and waits for replicas as of the job's start."""
        allowed = self.options.allow_evictions or self.mapping.allow_evictions
        memory = MemoryGuard(server, allow_evictions=allowed, start=dict(self.memory))
        return Writer(server, *tokens, memory=memory, replicas=self.replicas)

    def table_write(self, server: Server, writer: Writer) -> TableWrite:
        """Return the write that the driver has begun."""
        write = TableWrite(server, writer, self.layout(server), None)
        write.expires_at = self.expires_at
        return write

    @contextmanager
    def alive(self, server: Server) -> Iterator[None]:
        """Keep the heartbeat meanwhile, and leave the lock held."""
        with Lock(server, self.token, LEASE_MILLISECONDS) as lock:
            lock.share(self.table)
            try:
                yield
            finally:
                lock.leave()


class Notes:
    """What the tasks tell each other and the driver, in a hash that lasts as long as the job."""

    def __init__(self, server: Server, job: WriteJob) -> None:
        self._server = server
        self._job = job
        self._key = server.keys.spark_notes(job.table)

    def agree(self, wanted: Wanted) -> None:
        """Share the formats that this task found, and refuse a column that tasks have read in two ways."""
        notes = {_FORMAT + name: format for name, format in wanted.formats.items()}
        self._add(notes | {_FROM_FILE + name: "" for name in wanted.from_file})
        for name, format in self.formats().items():
            if (own := wanted.formats.get(name, format)) != format:
                raise DataError(
                    f"column {name} is written as {format!r} in some rows, and {own!r} in others",
                    hint="Cast it in Spark, or give the field `format:` or `decimal:` in the mapping.",
                )

    def check_limits(self, chunk: str, plan: Plan) -> None:
        """Apply `max_deletes` and `max_changes` to what all tasks have done, and what this chunk would."""
        job, target = self._job, plan.target
        mapping, options, stored = job.mapping, job.options, job.rows_before
        try:
            if plan.deleted and not options.allow_deletes:
                expired = Expired.read(target.engine, self._server, target.layout).cleared_by(plan)
                deleted = self._total(_DELETED, chunk, plan.deleted - expired)
                data_loss.check_deletes(mapping, deleted, max(stored, deleted), no_rows=False, allow=False)
            if mapping.max_changes and not options.allow_changes:
                check_changes(mapping, self._total(_CHANGED, chunk, plan.count_edited()), stored)
        except GuardError as refusal:
            refusal.hint = (
                "Other tasks may have written their rows, up to that limit. If the DataFrame is right, add "
                + option(refusal.options[0])
                + "."
            )
            raise

    def _total(self, prefix: str, chunk: str, rows: int) -> int:
        """Add a chunk's count to those of the others, once however often Spark runs its task."""
        self._add({prefix + chunk: str(rows)})
        return sum(map(int, self._starting(prefix).values()))

    def formats(self) -> dict[str, str]:
        return self._starting(_FORMAT)

    def from_file(self) -> set[str]:
        return set(self._starting(_FROM_FILE))

    def tell_failure(self, error: EtlError) -> None:
        """Note why a task failed, since Spark doesn't tell the abort."""
        with suppress(EtlError):
            headline = storable(worded(error.headline, Option.as_spark_option))
            self._add({_FAILURE: msgspec.json.encode([error.exit_code, headline]).decode()})

    def failure(self) -> EtlError:
        if told := self._server.call("HGET", self._key, _FAILURE):
            exit_code, headline = msgspec.json.decode(told)
            return _ERRORS[exit_code](headline)
        return ServerError("the Spark job failed or was cancelled")

    def _add(self, notes: dict[str, str]) -> None:
        commands: list[Command] = [("HSETNX", self._key, *note) for note in notes.items()]
        commands.append(("PEXPIRE", self._key, SHARED_KEYS_MILLISECONDS))
        with Writer(self._server, self._job.token, replicas=self._job.replicas) as writer:
            writer.write_each(self._job.table, [Step.of(0, commands)])

    def _starting(self, prefix: str) -> dict[str, str]:
        words = self._server.call("HGETALL", self._key)
        pairs = zip(words[::2], words[1::2], strict=True)
        return {name.removeprefix(prefix): value for name, value in pairs if name.startswith(prefix)}
