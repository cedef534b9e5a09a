"""How the tables of one load depend on each other, through lookups, references and nested rows."""

import functools
import graphlib
from collections.abc import Callable
from typing import Protocol

import msgspec

from etl.errors import DataError, UsageError, quoted
from etl.load.job import Job
from etl.load.other_rows import Ids, RowsOnDemand, few_ids, ids_naming, relation_of
from etl.load.read_back import read_rows
from etl.load.session import Session
from etl.query.equal import holds_ids
from etl.server.writer import Writer
from etl.table.catalog import Table, TableDamaged
from etl.table.write import relisting_step
from etl.transform.model import OtherTable, Rows, Wanted
from etl.transform.recipe import nested_fields
from etl.values.stored import identity_sql


class Hold(Protocol):
    def __call__(self, *tables: str, lookup: bool = False) -> None:
        """Keep other writers away from tables, before anything of them is read."""


class RelatedTables:
    """Adds the tables that depend on a command's own to its `jobs`, and transforms them all in order."""

    def __init__(self, session: Session, hold: Hold, jobs: dict[str, Job]) -> None:
        self.jobs = jobs
        self.looked_up: list[str] = []
        """The tables that are held only to be read."""
        self._session = session
        self._engine = session.engine
        self._catalog = session.catalog
        self._server = session.catalog.server
        self._hold = hold
        self._written_elsewhere: dict[str, Callable[[], Rows]] = {}
        self._damaged_dependents: list[Job] = []
        self._rowless_dependents: list[Table] = []
        self._transformed: set[str] = set()
        self._drafted: set[str] = set()
        self._others: dict[str, Rows | RowsOnDemand | None] = {}
        self._before = functools.cache(self._read_before)

    @functools.cached_property
    def tables(self) -> list[Table]:
        """Every table on the server. It is read once the command's own tables are held."""
        unlisted = any(job.health and not job.health.listed for job in self.jobs.values())
        _, tables = self._session.history.find_tables(self._catalog, list_lost=unlisted)
        return list(tables.values())

    def add(self) -> None:
        """Add the tables that copy from or refer to the command's tables, and hold those that it looks up."""
        self._add_dependents()
        for job in self.jobs.values():
            # A load of the other table finds this one on the list, and so holds it, only once it is
            # published.
            published = job.stored and job.health and job.readable and job.health.listed
            known = _needs(job.stored) if published and job.stored else set()
            for name in sorted(job.mapping.depends_on - known - self.jobs.keys()):
                self._hold(name, lookup=True)
                self.looked_up.append(name)

    def add_written_elsewhere(self, table: str, rows: Callable[[], Rows]) -> None:
        """Add the tables that depend on one which other processes write, and which will have these rows."""
        self._written_elsewhere[table] = rows
        self._add_dependents()

    def transform(self) -> None:
        """Put the jobs in an order in which lookups see the other tables' new rows, and transform each."""
        for name in self._in_dependency_order():
            job = self.jobs[name] = self.jobs.pop(name)
            draft = job.wanted if name in self._drafted else None
            with job.timed():
                self._transform(job)
                if draft and job.wanted.rejected > draft.rejected:
                    self._check_draft(job, draft)
            self._transformed.add(name)
            self._others.pop(name, None)

    def check_rowless(self) -> None:
        """Refuse plans that change what a table with no rows has copied, since it can't be refreshed."""
        jobs = self.jobs.values()
        changing = {job.name for job in jobs if job.plan.size} | self._written_elsewhere.keys()
        changing |= {job.name for job in jobs if job.changes_types}
        for table in self._rowless_dependents:
            if needed := _needs(table) & changing:
                table.require_refresh(min(needed))

    def prepare(self, writer: Writer, *, atomic: bool) -> None:
        """Put lost tables back on the list, and mark those whose copies are about to be out of date."""
        listed = set(self._catalog.names())
        if self.jobs and (unlisted := [table.table for table in self.tables if table.table not in listed]):
            writer.write_each(next(iter(self.jobs)), [relisting_step(self._server.keys, unlisted)])
        if self._written_elsewhere or any(job.plan.size for job in self.jobs.values()):
            for job in self._damaged_dependents:
                job.table_write(writer).close()
        if len(self.jobs) > 1 and not atomic:
            # If the command stops between two tables, the later one's copies are out of date.
            for job in list(self.jobs.values())[1:]:
                copies = job.mapping.depends_on & self.jobs.keys()
                if copies and job.plan.size and job.readable:
                    job.mark_for_refresh(writer)

    # Which tables, and in which order

    def _held_job(self, name: str) -> Job:
        self._hold(name)
        return Job(name, self._session)

    def _add_dependents(self) -> None:
        skipped = set(self._written_elsewhere)
        unchanged = {name for name, job in self.jobs.items() if job.skipped and not job.layout.expiry}
        while waiting := [
            table
            for table in self.tables
            if table.table not in {*self.jobs, *skipped}
            and _needs(table) & {*self.jobs, *self._written_elsewhere} - unchanged
        ]:
            if not waiting[0].keeps_rows:
                self._rowless_dependents.append(waiting[0])
                skipped.add(waiting[0].table)
                continue
            job = self._held_job(waiting[0].table)
            if job.readable:
                self.jobs[job.name] = job
                continue
            skipped.add(job.name)
            if job.health and job.health.state == "damaged":
                self._damaged_dependents.append(job)

    def _in_dependency_order(self) -> list[str]:
        """Order the tables so that each comes after those that it reads.

        A nested table may also look up its parent or refer to it. It still comes first, and reads a draft.
        """
        mappings = {table.table: table.mapping for table in self.tables}
        mappings |= {name: job.mapping for name, job in self.jobs.items()}
        nested = {name: {it.nest for it in m.fields.values() if it.nest} for name, m in mappings.items()}
        looked_up = {
            name: {other for it in mapping.fields.values() if not it.nest for other in it.other_tables}
            - {name}
            for name, mapping in mappings.items()
        }
        _sorted_by_needs(looked_up)
        needs = {name: set(tables) for name, tables in nested.items()}
        for name in sorted(looked_up):
            for other in sorted(looked_up[name]):
                if not _leads_to(needs, other, name):
                    needs[name].add(other)
        return [name for name in _sorted_by_needs(needs) if name in self.jobs]

    # What one table reads of another

    def _transform(self, job: Job, *, draft: bool = False) -> None:
        if job.skipped:
            return
        stale = self._stale_rows(job, draft=draft) if job.merging or not job.extract else None

        def other_table(name: str) -> OtherTable | None:
            if name not in self._others:
                self._others[name] = self._open(name)
            other = self._others[name]
            return other.whole() if stale is None and isinstance(other, RowsOnDemand) else other

        ids = None if stale is None or (job.merging and not stale) else relation_of(self._engine, stale)
        job.transform(other_table, whole=stale is None, stale=ids, draft=draft)

    def _ready(self, name: str) -> Job:
        """Return a job that has its wanted rows, or a draft of them if its turn hasn't come."""
        if name not in self._transformed | self._drafted:
            self._drafted.add(name)
            self._transform(self.jobs[name], draft=True)
        return self.jobs[name]

    def _check_draft(self, job: Job, draft: Wanted) -> None:
        """Raise DataError if another table relies on a row of the draft that was rejected after all."""
        final = job.rows_afterwards(f"(SELECT id FROM {draft.relation})").relation
        for reader in (self.jobs[name] for name in sorted((self._transformed | self._drafted) - {job.name})):
            for name, field in reader.mapping.fields.items():
                table, copied = field.lookup_target or ("", "")
                if field.by and table == job.name and name not in reader.wanted.from_file:
                    by, columns = field.by, f"id, {job.layout.columns.get(copied, 'NULL')}"
                elif field.references == job.name:
                    by, columns = name, "id"
                else:
                    continue
                undone = f"(SELECT {columns} FROM {draft.relation} EXCEPT SELECT {columns} FROM {final})"
                if holds_ids(reader.mapping, by, job.mapping):
                    named = identity_sql(reader.layout.columns[by], reader.mapping.fields[by].type)
                    undone = f"(FROM {undone} WHERE id IN (SELECT {named} FROM {reader.wanted.relation}))"
                for (id,) in self._engine.rows(f"SELECT id FROM {undone} ORDER BY id LIMIT 1"):
                    raise DataError(
                        f"row {quoted(id)} of {job.name} is bad once its nested rows are in it, and it "
                        f"can't be left out, because {reader.name}.{name} relies on it",
                        problems=job.wanted.problems,
                        hint="Mend that row, or the rows that it nests. Nothing was written.",
                    )

    def _open(self, name: str) -> Rows | RowsOnDemand | None:
        """Return another table as this command will leave it, or None if it isn't loaded."""
        if name in self._written_elsewhere:
            return self._written_elsewhere[name]()
        if name not in self.jobs:
            return RowsOnDemand.stored(self._engine, self._catalog, name)
        job = self._ready(name)
        if not job.wanted.scope:
            return job.rows_afterwards()

        def read(ids: str | None) -> Rows:
            try:
                return job.rows_afterwards(ids)
            except TableDamaged as damage:
                raise (damage.refusal(job.mapping) if job.merging else damage) from None

        return RowsOnDemand(self._engine, self._catalog, job.layout, read, job.wanted.unfinished)

    def _stale_rows(self, job: Job, *, draft: bool) -> Ids | None:
        """Return the stored rows that the other tables' changes reach, or None if that could be any row."""
        if not (stored := job.stored):
            return None
        found: list[Ids | None] = []
        for name, field in job.mapping.fields.items():
            table, copied = field.lookup_target or ("", "")
            if field.nest and not draft and self._may_change(job, field.nest):
                found.append(self._stale_parents(job, name))
            elif field.by and name not in stored.record.from_file and self._may_change(job, table):
                # Under `references`, no stored row names one that is only now added.
                added = job.mapping.fields[field.by].references != table
                found.append(self._referrers(job, field.by, table, [copied], added=added))
            if field.references and self._may_change(job, field.references):
                referrers = self._referrers(job, name, field.references, [], added=False)
                # Rows that have expired there are no reason to refuse a merge here.
                if not (referrers is None and job.merging and self._keeps_living_rows(field.references)):
                    found.append(referrers)
        if None in found:
            return None
        stale = frozenset(id for ids in found for id in ids or ())
        reads_itself = any(job.name in field.other_tables for field in job.mapping.fields.values())
        has_private_outputs = any(output.private_fields for output in job.layout.outputs.values())
        needs_others = reads_itself or has_private_outputs or not _is_settled(job)
        return None if needs_others and (stale or not job.merging) else stale

    def _may_change(self, reader: Job, name: str) -> bool:
        if name == reader.name or not (job := self.jobs.get(name)):
            return name in self._written_elsewhere
        if job.skipped:
            return bool(job.layout.expiry)
        copies = any(it.lookup or it.nest for it in job.mapping.fields.values())
        return bool(job.extract or job.layout.expiry) or copies or not reader.merging

    def _keeps_living_rows(self, name: str) -> bool:
        """Return whether a table is only refreshed, and loses no row by that which hadn't expired."""
        job = self.jobs.get(name)
        return job is not None and not job.extract and not self._ready(name).drops_rows

    def _stale_parents(self, job: Job, name: str) -> Ids | None:
        """Return the rows whose nested field holds a row that changes, or is about to."""
        field = job.mapping.fields[name]
        if not (children := self.jobs.get(field.nest or "")):
            return None
        mapping, by = children.mapping, field.by or ""
        changes = self._changes(children.name, [by, *nested_fields(job.mapping, name, mapping)], added=True)
        if not (changes and holds_ids(mapping, by, job.mapping)):
            return None
        parent = identity_sql(children.layout.columns[by], mapping.fields[by].type)
        return few_ids(self._engine, f"(SELECT {parent} AS id FROM {changes})")

    def _referrers(self, job: Job, by: str, table: str, fields: list[str], *, added: bool) -> Ids | None:
        """Return the rows whose field `by` names a row of `table` that is among its `_changes`."""
        if not (job.readable and (changes := self._changes(table, fields, added=added))):
            return None
        ids = few_ids(self._engine, changes)
        return ids_naming(self._catalog, job.layout, by, self.jobs[table].mapping, ids)

    def _changes(self, name: str, fields: list[str], *, added: bool) -> str | None:
        """Return the `id` and these fields of the rows that go or change in them, as they were.

        With `added`, the result also has the rows that come or change, as they will be. It is None unless the
        table's job is about a few rows.
        """
        job = self._ready(name) if name in self.jobs else None
        # Which rows have expired is known only once the table is read back.
        if not (job and job.wanted.scope and _is_settled(job)) or job.layout.expiry:
            return None
        if not (before := self._before(name, job.wanted.scope)):
            return None
        columns = ", ".join(dict.fromkeys(["id", *filter(None, map(job.layout.columns.get, fields))]))
        old, new = (f"SELECT {columns} FROM {it}" for it in (before, job.wanted.relation))
        return f"(({old} EXCEPT {new}) UNION ALL ({new} EXCEPT {old}))" if added else f"({old} EXCEPT {new})"

    def _read_before(self, name: str, scope: str) -> str | None:
        """Read the stored rows that a job is about. Return None if they are many, or if one is lost."""
        if few_ids(self._engine, scope) is None:
            return None
        missing: list[str] = []
        rows = read_rows(self._engine, self._server, self.jobs[name].layout, scope, missing=missing)
        return None if missing else rows.relation


def _is_settled(job: Job) -> bool:
    """Return whether a table is whole, and its last write was finished."""
    return bool(job.readable and job.health and not job.health.pending and not job.recovery)


def _sorted_by_needs(needs: dict[str, set[str]]) -> list[str]:
    try:
        return [*graphlib.TopologicalSorter({it: sorted(needs[it]) for it in sorted(needs)}).static_order()]
    except graphlib.CycleError as cycle:
        raise UsageError(
            f"tables depend on each other in a circle: {' → '.join(reversed(cycle.args[1]))}",
            hint="Remove one `lookup`, `nest` or `references` from their mappings. Nothing was written.",
        ) from None


def _leads_to(needs: dict[str, set[str]], start: str, end: str) -> bool:
    seen, waiting = {start}, [start]
    while waiting:
        waiting += (new := needs.get(waiting.pop(), set()) - seen)
        seen |= new
    return end in seen


def _needs(table: Table) -> set[str]:
    """Return the tables that it depends on, leaving out lookups whose values its file supplied."""
    copied = {
        name: field
        for name, field in table.mapping.fields.items()
        if name not in table.record.from_file or field.references
    }
    return msgspec.structs.replace(table.mapping, fields=copied).depends_on
