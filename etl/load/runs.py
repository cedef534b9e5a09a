"""Records each table's last runs, which `etl status` shows."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from etl.errors import EXIT_WITH_REJECTS, EtlError, Problem, ServerError, storable
from etl.load.history import History
from etl.load.summary import Summary
from etl.mapping.model import Mapping
from etl.mapping.names import is_name
from etl.server.lockstep import in_lockstep
from etl.server.topology import Server
from etl.server.wire import Command, Disconnected
from etl.table.catalog import Catalog

RUNS_KEPT = 10
EXIT_INTERRUPTED = 130
_FIRST_FAILURE_SECONDS = 30 * 86_400


class Run(msgspec.Struct, frozen=True, omit_defaults=True):
    """One run of a load: its summary if it succeeded, or else its error."""

    ended: datetime
    exit_code: int
    error: str | None = None
    summary: Summary | None = None


class Runs(NamedTuple):
    """What Redis remembers of a table's runs."""

    last: tuple[Run, ...]
    """Newest first."""
    success: Run | None
    """The last successful run. It is kept apart, since the last runs may all be failures."""
    failed: bool
    """Whether the very last run failed."""
    last_full: datetime | None
    """When a load last compared the whole table with Redis."""


def record_success(catalog: Catalog, summaries: Iterable[Summary]) -> None:
    """Record a successful run for each table, in Redis and in this user's history."""
    server = catalog.server

    def record(summary: Summary) -> None:
        # Rejected values stay out of Redis.
        kept = msgspec.structs.replace(summary, problems=(), notes=())
        run = Run(_now(), EXIT_WITH_REJECTS if summary.rejected else 0, summary=kept)
        _record(server, summary.table, run)
        # The write has just read its record back, to confirm it.
        History(server).remember(catalog.cached(summary.table))

    in_lockstep(server, record, [*summaries])


def record_failure(
    catalog: Catalog,
    tables: Callable[[], list[str]],
    error: BaseException,
    reason: str = "",
    mappings: Iterable[Mapping | None] = (),
    *,
    expected: bool = False,
) -> None:
    """Record a failed run for those tables that exist.

    `reason` goes before the error's own words. `mappings` are those that the run was given. A first load
    leaves its failure behind only if the tables are `expected`, because a project has them.
    """
    if isinstance(error, Disconnected) and error.timed_out:
        return  # A server that didn't answer isn't waited for again.
    if isinstance(error, EtlError):
        run = Run(_now(), error.exit_code, reason + storable(error.headline))
    elif isinstance(error, Exception):
        run = Run(_now(), 1, f"internal error: {type(error).__name__}")
    else:
        run = Run(_now(), getattr(error, "exit_code", EXIT_INTERRUPTED), "interrupted")
    # The first failure is the one to report.
    with suppress(ServerError, OSError):
        names = tables()
        found = [*filter(None, in_lockstep(catalog.server, catalog.find, names))]
        known = filter(None, [*mappings, *(table.mapping for table in found)])
        if isinstance(error, EtlError) and any(it.private_fields or it.variables for it in known):
            run = msgspec.structs.replace(run, error=reason + _without_values(error))
        in_lockstep(catalog.server, lambda table: _record(catalog.server, table.table, run), found)
        for name in {*filter(is_name, names)} - {table.table for table in found} if expected else ():
            key = catalog.server.keys.first_failure(name)
            catalog.server.call("SET", key, msgspec.json.encode(run).decode(), "EX", _FIRST_FAILURE_SECONDS)


def read_first_failure(server: Server, table: str) -> tuple[Run, ...]:
    """Read the last run of a table that no load has made yet, if it had one."""
    text = server.call("GET", server.keys.first_failure(table))
    return (msgspec.json.decode(text, type=Run),) if text else ()


def _without_values(error: EtlError) -> str:
    """Return an error's headline without what it quotes, which could be a private cell of the file."""
    message = re.sub(r"""(?<!\w)['"].*['"]""", "…", error.message, flags=re.DOTALL)
    return storable(str(Problem(message, error.file, error.line)))


def read_runs(server: Server, table: str) -> Runs:
    """Read a table's last runs."""
    key = server.keys.runs(table)
    texts, (success, ok, full) = server.run(
        key, [("LRANGE", key, 0, -1), ("HMGET", server.keys.catalog(table), "loaded", "ok", "compared")]
    )
    decode = msgspec.json.Decoder(Run).decode
    return Runs(
        tuple(map(decode, texts)),
        decode(success) if success else None,
        bool(texts or success) and not ok,
        datetime.fromisoformat(full) if full else None,
    )


def was_loaded_from(server: Server, table: str, files: Sequence[str]) -> bool:
    """Return whether the table's last successful load read one of these files."""
    run = read_runs(server, table).success
    return bool(run and run.summary and set(run.summary.files) & set(files))


def _record(server: Server, table: str, run: Run) -> None:
    key, text = server.keys.runs(table), msgspec.json.encode(run)
    catalog = server.keys.catalog(table)
    # A full server refuses the run itself, but still takes the HDEL that marks the failure.
    mark: Command = ("HSET", catalog, "loaded", text, "ok", 1) if run.summary else ("HDEL", catalog, "ok")
    if run.summary and run.summary.comparison == "full":
        mark += ("compared", (run.summary.last_full or run.ended).isoformat())
    server.run(key, [mark, ("LPUSH", key, text), ("LTRIM", key, 0, RUNS_KEPT - 1)])


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
