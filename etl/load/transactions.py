"""Decides which steps of a plan share a transaction, and sends them through the table's write."""

import itertools
import operator
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from etl import tuning
from etl.load.batches import output_steps, plan_steps, rows_per_step
from etl.load.job import Job, empty_delta
from etl.load.plan import Plan
from etl.load.session import Session
from etl.server.traffic import burst
from etl.server.transaction import Step
from etl.server.writer import Writer
from etl.table.write import TableWrite

_JOINED_BYTES = 4_000_000
_LEAST_SECONDS = 0.001


def rows_queued(plan: Plan, *, atomic: bool) -> int:
    """Return the most rows that one transaction of this plan will hold."""
    if atomic or _is_small(plan):
        return plan.size // len(plan.target.server.keys.partitions)
    shared = min(plan.size, _most_joined()) if plan.target.server.is_link_slow else 0
    return max(rows_per_step(plan), plan.linked, shared)


def only_commits(job: Job) -> bool:
    """Return whether a job changes no row or entry, so that it may share its transaction with others."""
    plan = job.plan
    # A table with a `ttl` could expire while it waits for the others.
    if plan.has_writes or job.unwanted or job.mapping.ttl or plan.target.server.keys.cluster:
        return False
    return _is_small(plan)


def write_together(tables: Sequence[tuple[Job, TableWrite]]) -> None:
    """Write the tables and their records in one transaction, on a single server."""
    writer = tables[0][1].writer
    with ExitStack() as stack:

        def steps() -> Iterator[Step]:
            for job, write in tables:
                changes = stack.enter_context(plan_steps(job.plan, write.expires_at, restore=False))
                changes = itertools.chain(changes, job.unwanted.steps() if job.unwanted else ())
                if first := next(changes, None):
                    yield from (first, write.version_step(0))
                    yield from changes
                yield from write.commit_steps(job.outcome())

        writer.write([job.name for job, _ in tables], 0, steps())
        writer.flush()


def write_table(job: Job, write: TableWrite, *, restore: bool) -> bool:
    """Write one table: a small plan in one transaction for each partition, and a large one in batches.

    Return False, without a commit, if RESTORE met a key that another program created meanwhile.
    """
    plan, writer = job.plan, write.writer
    unwanted = job.unwanted.number if job.unwanted else 0
    if _is_small(plan) and unwanted <= tuning.ONE_TRANSACTION_ROWS and not plan.target.server.keys.cluster:
        write_together([(job, write)])
        return True
    if plan.has_writes or write.closes_table:
        job.begin(write)
    restore = restore and write.closes_table and not _is_small(plan)
    with plan_steps(plan, write.expires_at, restore=restore) as steps:
        transactions: Iterator[list[Step]] = ([step] for step in steps)
        if _is_small(plan):
            partition_of = operator.attrgetter("partition")
            groups = itertools.groupby(sorted(steps, key=partition_of), partition_of)
            transactions = (list(group) for _, group in groups)
        elif plan.target.server.is_link_slow:
            transactions = ([step] for step in _joined(steps, plan.target.server.round_trip_seconds))
        for transaction in transactions:
            write.write(transaction[0].partition, transaction)
            if writer.met_new_key:
                break
    writer.flush()
    if writer.met_new_key:
        writer.reset()
        return False
    if plan.target.server.keys.cluster:
        writer.write_each(job.name, itertools.chain(*output_steps(plan, write.expires_at)))
    if job.unwanted:
        writer.write_each(job.name, job.unwanted.steps())
    write.commit(job.outcome())
    return True


def clear_expired(session: Session, name: str, writer: Writer) -> int:
    """Remove what a table's expired rows have left behind, and return how many they were."""
    job = Job(name, session)
    if not (job.stored and job.readable and session.catalog.count_expired(job.stored)):
        return 0
    job.wanted = empty_delta(session.engine, job.stored.record)
    job.make_plan()
    write_table(job, job.table_write(writer), restore=False)
    return job.expired.cleared_by(job.plan)


def _joined(steps: Iterator[Step], round_trip: float) -> Iterator[Step]:
    """Join neighbouring steps of rows, to save round trips, as long as Redis gets through them quickly.

    Sending a step waits for a round trip and for the step before, which limits how long that one took.
    """
    room = rows_before = 0
    following, sent = next(steps, None), time.monotonic()
    while step := following:
        while (following := next(steps, None)) and _may_join(step, following, room):
            payload, commands = step.payload + following.payload, step.commands + following.commands
            step = step._replace(payload=payload, commands=commands, rows=step.rows + following.rows)
        yield step
        earlier, sent = sent, time.monotonic()
        took = max(sent - earlier - round_trip, _LEAST_SECONDS)
        room = int(min(rows_before * tuning.SLOW_LINK_STALL_SECONDS / took, _most_joined()))
        rows_before = step.rows


def _most_joined() -> int:
    return burst(tuning.ONE_TRANSACTION_ROWS)


def _may_join(first: Step, second: Step, most_rows: int) -> bool:
    alike = first.partition == second.partition and min(first.rows, second.rows) > 0
    small = len(first.payload) + len(second.payload) <= _JOINED_BYTES
    return alike and small and first.rows + second.rows <= most_rows


def _is_small(plan: Plan) -> bool:
    most = tuning.ONE_TRANSACTION_ROWS
    keys = plan.retired.key_count + sum(output.strays for output in plan.outputs)
    return max(plan.size, plan.retired.row_count, plan.vanished) <= most and keys <= 10 * most
