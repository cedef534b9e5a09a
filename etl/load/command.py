"""The commands that take files: `load`, its dry run, and `verify`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from etl.errors import BusyError, EtlError, GuardError, UsageError, option
from etl.extract.mappings import Mappings
from etl.extract.match import Match, match_files
from etl.extract.model import ReadOptions
from etl.extract.names import fits_source, table_name
from etl.extract.project import find_project
from etl.extract.sources.objects import input_of
from etl.extract.sources.secrets import shown
from etl.load import runs
from etl.load.history import check_server_is_meant
from etl.load.options import LoadOptions
from etl.load.reconcile import Reconciliation
from etl.load.rejects import write_rejects
from etl.load.restart import Attempts
from etl.load.session import Session, open_session
from etl.load.summary import Report, Summary
from etl.progress import Progress
from etl.server.lock import Lock, wait_out_holder
from etl.server.lockstep import in_lockstep
from etl.server.memory import no_room
from etl.server.wire import Refusal
from etl.server.writer import Writer
from etl.table.catalog import Catalog

Paths = Sequence[object]
"""Paths and URLs, and the Python objects that `input_of` takes."""


def load(
    catalog: Catalog, progress: Progress, paths: Paths, reading: ReadOptions, options: LoadOptions
) -> Report:
    """Make the tables equal to the files, and record the run."""
    server = catalog.server
    matches: list[Match] = []
    try:
        with open_session(catalog, progress, options, reading.memory_limit) as session:
            matches = _match(session, paths, reading)
            attempts = Attempts(session, matches, reading)
            last = attempts.run(lambda session, matches: _load_once(session, matches, reading, attempts))
            report = Report.of(attempts.whole_summaries(last))
    except BaseException as error:
        _record_failure(catalog, paths, reading, matches, error)
        raise
    server.retrying(lambda: runs.record_success(catalog, [summary for summary in report if summary.files]))
    return report


def _load_once(
    session: Session, matches: list[Match], reading: ReadOptions, attempts: Attempts
) -> list[Summary]:
    catalog, server = session.catalog, session.catalog.server
    with Lock(server, attempts.token) as lock:
        work = Reconciliation(session, functools.partial(_take, lock, catalog))
        work.extract(matches, reading)
        work.check_mappings()
        work.add_related()
        work.transform()
        work.plan()
        work.guard()
        write_rejects(work.jobs.values(), matches, session.options.rejects)
        attempts.note_plan(work.summaries())
        with Writer(server, lock.token, memory=work.memory, replicas=work.replicas) as writer:
            work.write(writer)
        return work.summaries()


def dry_run(
    catalog: Catalog, progress: Progress, paths: Paths, reading: ReadOptions, options: LoadOptions
) -> Report:
    """Plan a load, and say what would refuse it. Write nothing, not even a lock."""

    def plan(work: Reconciliation) -> list[Summary]:
        work.add_related()
        work.transform()
        work.plan()
        summaries = work.summaries()
        try:
            work.check_mappings()
            work.guard()
        except GuardError as refusal:
            summaries[-1] = msgspec.structs.replace(summaries[-1], refusal=str(refusal))
        return summaries

    return _reading_only(catalog, progress, paths, reading, options, plan)


def verify(
    catalog: Catalog, progress: Progress, paths: Paths, reading: ReadOptions, options: LoadOptions
) -> Report:
    """Compare the tables with the files, and write nothing. No guard applies."""

    def compare(work: Reconciliation) -> list[Summary]:
        work.transform()
        work.plan(every_deadline=True)
        return work.summaries()

    return _reading_only(
        catalog, progress, paths, reading, dataclasses.replace(options, verifying=True), compare
    )


def _reading_only(
    catalog: Catalog,
    progress: Progress,
    paths: Paths,
    reading: ReadOptions,
    options: LoadOptions,
    finish: Callable[[Reconciliation], list[Summary]],
) -> Report:
    """Extract the files without a lock, and `finish` the work. Fail if a table was written meanwhile."""

    def state(name: str) -> object:
        table = catalog.find(name)
        return table and (table.record.layout, catalog.versions(table))

    def attempt(session: Session, matches: list[Match]) -> list[Summary]:
        seen: dict[str, object] = {}

        def hold_one(table: str) -> object:
            wait_out_holder(catalog.server, table, reading=True)
            return state(table)

        def hold(*tables: str, lookup: bool = False) -> None:
            seen.update(zip(tables, in_lockstep(catalog.server, hold_one, tables), strict=True))

        work = Reconciliation(session, hold)
        work.extract(matches, reading)
        summaries = finish(work)
        for name, after in zip(seen, in_lockstep(catalog.server, state, [*seen]), strict=True):
            if after != seen[name]:
                raise BusyError(
                    f"table {name} was written while it was being compared", hint="Run the command again."
                )
        return summaries

    with open_session(catalog, progress, options, reading.memory_limit) as session:
        return Report.of(Attempts(session, _match(session, paths, reading), reading).run(attempt))


def _match(session: Session, paths: Paths, reading: ReadOptions) -> list[Match]:
    """Sort the files into tables."""
    server = session.catalog.server
    # A table that the list of tables has lost still keeps its mapping.
    likely = [reading.table] if reading.table else [table_name(name) for name in _names(paths)]
    _, tables = server.retrying(lambda: session.history.find_tables(session.catalog, likely))
    records = {name: it.record for name, it in tables.items()}
    if not (reading.table or reading.mapping is not None or len(_texts(paths)) == len(paths)):
        raise UsageError(
            "data from Python has no name to find its table by",
            hint="Give " + option("table", placeholder="NAME") + " or " + option("mapping", ...) + ".",
        )
    matches = match_files(
        [it if isinstance(it, str | Path) else input_of(it, session.engine) for it in paths],
        reading,
        lambda: records,
        private=server.private,
        engine=session.engine,
        progress=session.progress,
    )
    check_server_is_meant(server, [match.table for match in matches])
    return matches


def _record_failure(
    catalog: Catalog, paths: Paths, reading: ReadOptions, matches: Sequence[Match], error: BaseException
) -> None:
    """Record a failed run for the command's tables. In a project, the others say which table stopped them."""
    at_fault, mappings = [], [match.mapping for match in matches]
    if reading.all and isinstance(error, EtlError):
        at_fault = [error.table] if error.table else [it.table for it in matches if error.file in it.files]
        runs.record_failure(catalog, lambda: at_fault, error, mappings=mappings, expected=True)

    def others() -> list[str]:
        tables = [match.table for match in matches] or _meant(catalog, paths, reading)
        return [table for table in tables if table not in at_fault]

    own_inputs = not paths and reading.command is None
    reason = f"not loaded, because {' and '.join(at_fault)} failed: " if at_fault else ""
    runs.record_failure(catalog, others, error, reason, mappings, expected=own_inputs)


def _meant(catalog: Catalog, paths: Paths, reading: ReadOptions) -> list[str]:
    """Return the loaded tables that the files were for, by their names: a missing file is a failed run."""
    if reading.table:
        return [reading.table]
    with suppress(UsageError):
        if reading.all and not paths:
            return [*reading.tables] or find_project(reading.configs, whole=True).likely_tables()
        if reading.mapping:
            return [Mappings(reading, dict).given.table]
    if isinstance(reading.mapping, str | Path):
        # The mapping can't be read, so only its file's name says which table it is for.
        return [Path(reading.mapping).stem]
    files = _names(paths)
    return [
        name
        for name, table in catalog.all().items()
        if any(table_name(file) == name or fits_source(file, table.mapping.source) for file in files)
        or runs.was_loaded_from(catalog.server, name, [*map(shown, _texts(paths))])
    ]


def _texts(paths: Paths) -> list[str]:
    return [str(path) for path in paths if isinstance(path, str | Path)]


def _names(paths: Paths) -> list[str]:
    """Return the paths, and what is in those that are folders."""
    names = []
    for path in map(Path, map(shown, _texts(paths))):
        names.append(str(path))
        with suppress(OSError, ValueError):
            names += map(str, path.iterdir())
    return names


def _take(lock: Lock, catalog: Catalog, *tables: str, lookup: bool = False) -> None:
    try:
        lock.take(*tables, lookup=lookup)
    except Refusal as refusal:
        if not refusal.is_out_of_memory:
            raise
        raise no_room(catalog.server, "there is no room even for the load's lock") from None
