"""Holds a table's plan to the limits on what it may delete and change."""

from functools import partial

from etl.load.guards import data_loss
from etl.load.job import Job
from etl.load.output_steps import OutputWrite
from etl.mapping.settings import check_changes
from etl.relation import literal
from etl.table.layout import same_ids
from etl.transform.outputs import ids_meeting_where


def check_deletes(job: Job) -> None:
    """Refuse a plan whose input looks empty or cut off, or that deletes too much."""
    extract, plan = job.extract, job.plan
    if job.stored and job.health and not job.wanted.count:
        data_loss.check_empty_input(job.stored, job.health, allowed=job.vouched_for)
    if job.merging and job.doubtful and job.leftovers.rows and not job.vouched_for:
        raise data_loss.untracked_rows(job.name, job.leftovers.rows)
    # Leftover rows are forgotten for good, which is as bad as deleting them.
    left = job.leftovers.rows if job.doubtful and not job.merging else 0
    # Without rows, those by which the file has shrunk are the leftovers.
    deleted = plan.vanished + left if job.layout.keeps_rows else max(plan.vanished, left)
    deleted = max(deleted - (len(job.missing_ids) if job.merging else 0), 0)
    deleted = max(deleted - job.expired.cleared_by(plan), 0) + (job.unwanted.rows if job.unwanted else 0)
    size = max(job.rows_before(), job.unwanted.of_rows if job.unwanted else 0) if deleted else 0
    if job.stored and deleted and not all(same_ids(it, job.layout) for it in job.stored.layouts):
        # Under new ids every row may be another, so only the table's size can tell.
        deleted = max(size - job.wanted.count, 0)
    cut_off = extract is not None and extract.final_line_end is False and job.expects_line_end()
    check = partial(
        data_loss.check_deletes,
        job.mapping,
        no_rows=not (job.wanted.count or job.merging or job.wanted.scope),
        cut_off=cut_off,
        untrusted_pipe=extract is not None and extract.piped and not job.session.options.trust_pipe,
        allow=job.session.options.allow_deletes,
    )
    job.vouched_for |= check(deleted, max(size, deleted))
    if job.unwanted:
        check(job.unwanted.others, job.unwanted.of_all, noun="key")
    for write in () if job.vouched_for else plan.outputs:
        lost, entries = _lost_entries(job, write)
        check(lost, entries, cut_off=False, untrusted_pipe=False, output=write.output.name)
    if cut_off and not job.vouched_for and (id := _written_last_row(job)):
        raise data_loss.cut_off_row(job.name, id)


def check_edits(job: Job) -> None:
    """Refuse a plan that changes more rows than `max_changes` allows."""
    if job.mapping.max_changes and not job.session.options.allow_changes:
        check_changes(job.mapping, job.plan.count_edited(), job.rows_before())


def _lost_entries(job: Job, write: OutputWrite) -> tuple[int, int]:
    """Return by how many entries an output shrinks though its rows stay, and how many it had.

    That is what an emptied column does. A row whose values no longer meet the output's `where` doesn't count.
    """
    engine, output, diff = job.session.engine, write.output, write.diff
    if not (job.stored and diff.size and engine.count(diff.wrong, "NOT wanted")):
        return 0, 0
    entry = output.counted_by

    def count(entries: str) -> int:
        return engine.count(f"(SELECT DISTINCT {entry} FROM {entries})")

    # Only a stored row shows whether an entry was its own, or a stray one.
    is_shown = job.layout.keeps_rows and not output.private_fields
    of_kept_rows = "op = 'change'" if is_shown else "op IS DISTINCT FROM 'delete'"
    lost = count(f"(FROM {write.entries} ANTI JOIN {diff.wanted} USING ({entry}) WHERE {of_kept_rows})")
    lost -= count(f"(FROM {diff.wrong} WHERE NOT stored)") + (0 if is_shown else job.expired.number)
    if lost <= 0:
        return 0, 0
    giving = able = rows = job.wanted.relation
    if output.spec.where:
        meets = f"id IN (FROM {ids_meeting_where(engine, output, rows)})"
        empty = "".join(f" OR {output.column(name)} IS NULL" for name in output.where_fields)
        giving, able = f"(FROM {rows} WHERE {meets})", f"(FROM {rows} WHERE {meets}{empty})"
    left = count(output.entries_sql(giving))
    unread = max(job.rows_before() - job.wanted.count, 0) if job.wanted.scope else 0
    return min(lost, engine.count(able) - left), lost + left + unread


def _written_last_row(job: Job) -> str | None:
    if not (job.wanted.last_ids and job.plan.size):
        return None
    ids = ", ".join(map(literal, job.wanted.last_ids))
    found = job.session.engine.rows(
        f"SELECT id FROM {job.plan.changes} WHERE id IN ({ids}) AND op != 'stray'"
    )
    return found[0][0] if found else None
