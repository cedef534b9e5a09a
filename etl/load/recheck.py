"""`recheck`: between full comparisons, a load trusts its baseline, and so costs only what changed.

Whatever `etl` can see for itself ends that trust. Only another program's edit has to wait for the next full
comparison.
"""

import hashlib
import re
import secrets
from collections.abc import Iterator, Sequence
from collections.abc import Mapping as Lookup
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from etl import tuning
from etl.errors import GuardError
from etl.extract import names
from etl.extract.inputs import Input, LocalFile, for_each
from etl.extract.match import Match
from etl.extract.model import Extract, ReadOptions
from etl.load import baseline
from etl.load.baseline import Baseline
from etl.load.job import Job
from etl.load.report import summary_of
from etl.load.session import Session
from etl.load.summary import Comparison, LineCounts, Summary
from etl.mapping.model import Mapping
from etl.mapping.variables import value_of
from etl.query.spot_check import find_damage
from etl.server.memory import MemoryGuard, Need
from etl.server.topology import Server
from etl.server.transaction import Step
from etl.server.wire import raise_refusal
from etl.table.catalog import Catalog, Table
from etl.table.tracking import lacks_keys, tracked_keys, tracked_output_keys
from etl.values.durations import parse_duration

# The flags that have a say in what a load writes, or in whether it may.
_READING_FLAGS = ("files", "encoding", "delimiter", "quote", "escape", "skip", "sheet")
_LOAD_FLAGS = ("max_errors", "allow_deletes", "allow_changes", "trust_pipe", "create", "accept_loss")
# Anyone who can read Redis sees the digest of the variables, so guessing them must be slow.
_DIGEST_ROUNDS = 100_000
_OUTPUT_KEYS_SAMPLED = 256


class Start(NamedTuple):
    """The state of the server before a command reads its tables."""

    time: int
    evictions: dict[str, str | None]

    @classmethod
    def read(cls, server: Server, memory: MemoryGuard) -> "Start":
        return cls(server.clock.now(), _evictions(server, memory))


class Recheck:
    """Decides how much of one table a whole load compares, and leaves the baseline for the next."""

    def __init__(
        self, job: Job, match: Match, reading: ReadOptions, memory: MemoryGuard, start: Start
    ) -> None:
        """Call it once the table is held. It only makes small reads, and `look_at_input` comes next."""
        session = job.session
        self.comparison: Comparison = "full"
        self._job, self._match, self._session, self._memory = job, match, session, memory
        self._catalog, self._server = session.catalog, session.catalog.server
        self._began, self._evictions = start
        self._old = old = baseline.read_baseline(self._server, job.name) if job.stored else None
        self._salt = old.salt if old else secrets.token_hex(8)
        self._settings = self._settings_digest(reading)
        related = self._catalog.find_all(sorted(match.mapping.depends_on if match.mapping else ()))
        self._states = self._read_states(related | ({job.name: job.stored} if job.stored else {}))
        self._source: str | None = None
        self._source_to_come: Future[str | None] | None = None
        local = [it.size or 0 for it in match.inputs if isinstance(it, LocalFile)]
        self._size = sum(local) if len(local) == len(match.inputs) else None
        self._fingerprints: str | None = None
        self._notes: list[str] = []
        self._written: Table | None = None
        self.reason = self._reason_to_compare_all()
        """Why the comparison is a full one. It is None while the baseline is trusted."""

    @staticmethod
    def applies(match: Match, session: Session) -> bool:
        """Return whether a table's load is a whole one that has `recheck`."""
        options, mapping = session.options, match.mapping
        if options.verifying or options.merge or (mapping and mapping.mode == "merge"):
            return False
        return bool(options.recheck or (mapping and mapping.recheck))

    # Before the input is read

    def look_at_input(self) -> None:
        """Apply `ready` and `max_age`, and take the input's digest. After evictions, look for every key."""
        if mapping := self._match.mapping:
            for_each(lambda input: input.check_arrival(mapping), self._match.inputs)
        if self._size is None or (self._old and self._old.size == self._size and not self.reason):
            self._source = self._source_digest()
        else:
            # The files will be read in any case, and only the next load needs their digest.
            thread = ThreadPoolExecutor(1)
            self._source_to_come = thread.submit(self._source_digest)
            thread.shutdown(wait=False)
        if self.reason or not (self._old and (stored := self._job.stored)):
            return
        # The same server can have another address from one machine to the next.
        counts = {*self._evictions.values()}
        may_have_evicted = None in counts or counts != {*self._old.evictions.values()}
        if may_have_evicted and lacks_keys(self._server, stored, tracked_keys(self._server, stored)):
            self.reason = "Redis has evicted some of the table's keys"

    @property
    def has_same_source(self) -> bool:
        """Whether the input is the last load's, and nothing needs its rows."""
        if self.reason or not (
            self._old and self._source == self._old.source and (stored := self._job.stored)
        ):
            return False
        # Only the input shows some outputs' entries of an expired row, or the deadlines of their keys.
        own_keys = stored.mapping.ttl and any(it.expires_with_row for it in stored.outputs.values())
        # A row that expires changes, or breaks, the rows that name it.
        reads_itself = any(stored.table in field.other_tables for field in stored.mapping.fields.values())
        return bool(self._source) and not (
            stored.expiry and (own_keys or reads_itself or not stored.plans_by_row)
        )

    def skip_input(self) -> None:
        """Let the job go on without reading its input. It still renews a `ttl`, and clears expired rows."""
        assert self._job.stored and self._match.mapping
        inferred = self._job.stored.record.inferred
        self._job.skip(
            Extract(
                mapping=self._match.mapping, origin=self._match.choice.origin, inferred=inferred, files=()
            )
        )
        self.comparison = "same source"

    def _reason_to_compare_all(self) -> str | None:
        job, old, options, mapping = self._job, self._old, self._session.options, self._match.mapping
        if not (old and mapping and job.stored and job.health):
            return "no earlier load left a record to go by"
        if not job.readable or job.doubtful or job.health.pending or not job.health.listed:
            return "the table wasn't whole"
        if (
            not 0
            <= self._began - old.compared_at
            < parse_duration(options.recheck or mapping.recheck or "") * 1000
        ):
            return "it was due"
        if _is_remapped(job.stored, mapping):
            return "the mapping has changed"
        if old.settings != self._settings or options.adopt or options.remap:
            return "a flag or a variable has changed"
        if old.states.get(job.name) != self._states[job.name]:
            return "the table has been written since its last load"
        if old.states != self._states:
            return "a related table has changed"
        if damage := find_damage(self._server, job.stored):
            return f"the spot check found that {damage}"
        sample = tracked_output_keys(self._server, job.stored, sample=_OUTPUT_KEYS_SAMPLED)
        if lacks_keys(self._server, job.stored, (page for page in sample if not page.expires_with_row)):
            return "the spot check found that an output has lost a key"
        return None

    def _settings_digest(self, reading: ReadOptions) -> str:
        mapping, options = self._match.mapping, self._session.options
        flags = [getattr(reading, name) for name in _READING_FLAGS]
        # A function that asks the user is another one in each run.
        flags += [not callable(value := getattr(options, name)) and value for name in _LOAD_FLAGS]
        # A mapping that was read out of Redis must not choose which variables are read.
        from_file = mapping and self._match.choice.origin not in ("stored", "inferred")
        variables = [value_of(name) for name in mapping.variables] if mapping and from_file else []
        text = ascii((flags, variables)).encode()
        return hashlib.pbkdf2_hmac(
            "sha256", text, self._salt.encode(), _DIGEST_ROUNDS if variables else 1
        ).hex()

    def _source_digest(self) -> str | None:
        """Return a digest of the inputs' versions or bytes."""
        found = for_each(_mark_of, self._match.inputs)
        return _digest(self._salt, found) if all(found) else None

    def _read_states(self, tables: Lookup[str, Table]) -> dict[str, str]:
        return {name: _state(self._catalog, table) for name, table in tables.items()}

    # Planning

    def plan(self, changing: set[str]) -> None:
        """Make the job's plan, from as few rows as can be. `changing` tables have writes planned."""
        job = self._job
        if self._source_to_come:
            self._source = self._source_to_come.result()
        if self.comparison == "same source":
            job.make_plan()
            return
        if job.layout.plans_by_row and not job.wanted.rejected:
            self._fingerprints = baseline.fingerprints_of(
                self._session.engine, job.layout, job.wanted.relation
            )
        changed = None if self.reason else self._changed_ids(changing)
        job.make_plan(changed)
        if changed and job.plan.wanted.scope:
            self.comparison = "changed rows"
        elif changed:
            self.reason = "a changed row, or one of its index keys, was missing"

    def _changed_ids(self, changing: set[str]) -> str | None:
        """Return a relation of the ids whose fingerprints differ. Else set `reason`, and return None."""
        job, old, engine = self._job, self._old, self._session.engine
        assert old and job.stored
        if job.wanted.rejected:
            self.reason = "rows were rejected"
        elif _is_remapped(job.stored, job.mapping):
            self.reason = "the mapping has changed"
        elif job.mapping.depends_on & changing:
            self.reason = "a related table has changed"
        elif not self._fingerprints:
            self.reason = "the source has changed, and the table's outputs need all of its rows"
        elif not (
            stored := old.fingerprints
            and baseline.read_fingerprints(engine, self._server, job.name, old.fingerprints)
        ):
            self.reason = "the record of the rows' fingerprints was lost"
        else:
            changed, count = engine.counted_table(
                "changed",
                f"SELECT id FROM {self._fingerprints} AS new FULL JOIN {stored} AS old USING (id) "
                "WHERE new.fingerprint IS DISTINCT FROM old.fingerprint",
            )
            if count <= max(tuning.RECHECK_MOST_CHANGED * job.wanted.count, tuning.RECHECK_FEW_CHANGED):
                self._fingerprints = self._fingerprints if count else None
                return changed
            self.reason = "so many rows had changed that it was quicker"
        return None

    # Writing

    def voiding_steps(self) -> list[Step]:
        """Return the steps that take the baseline away for as long as the load writes."""
        self._job.keeps_baseline = not self._job.wanted.rejected
        return [baseline.voiding_step(self._server, self._job.name)] if self._old else []

    def read_outcome(self, jobs: Lookup[str, Job]) -> None:
        """Read the state in which a load has left the table, once it has written all of its tables."""
        job = self._job
        if not job.wanted.rejected:
            # Another table's state counts as it was when it was read, unless this command held and wrote it.
            tables = self._catalog.find_all([job.name, *sorted(job.mapping.depends_on & jobs.keys())])
            self._states |= self._read_states(tables)
            self._written = table if (table := tables.get(job.name)) and not table.is_copy else None

    def saving_steps(self) -> Iterator[Step]:
        """Yield the steps that store the baseline, after `read_outcome`."""
        job, old, server = self._job, self._old, self._server
        if not (table := self._written):
            return
        file = (
            baseline.fingerprints_file(self._session.engine, self._fingerprints)
            if self._fingerprints
            else None
        )
        kept = old.fingerprints if old and self.comparison != "full" else None
        summary = self.completed(summary_of(job))
        new = Baseline(
            compared_at=self._compared_at,
            salt=self._salt,
            settings=self._settings,
            source=self._source,
            size=self._size,
            states=self._states,
            evictions=self._evictions,
            fingerprints=baseline.describe(file) if file else kept,
            rows=summary.added + summary.changed + summary.unchanged,
            read=summary.read,
            lines=summary.lines,
            unmapped=summary.unmapped,
        )
        growth = (new.fingerprints.size if new.fingerprints else 0) - (
            old.fingerprints.size if old and old.fingerprints else 0
        )
        try:
            if growth > 0:
                self._memory.check(lambda: {server.node_of(server.keys.baseline(job.name)): Need(growth, 0)})
        except GuardError:
            self._notes.append(
                "Redis has no room for the rows' fingerprints, so a changed source is compared in full"
            )
            file, new = None, msgspec.structs.replace(new, fingerprints=None)
        yield from baseline.saving_steps(server, job.name, new, file, table.record.expires_at)

    # Reporting

    @property
    def _compared_at(self) -> int:
        return self._old.compared_at if self._old and self.comparison != "full" else self._began

    def completed(self, summary: Summary) -> Summary:
        """Add to a job's summary which comparison ran, and what the baseline knows of an unread input."""
        summary = msgspec.structs.replace(
            summary,
            comparison=self.comparison,
            full_because=self.reason,
            last_full=datetime.fromtimestamp(self._compared_at // 1000, UTC),
            notes=(*summary.notes, *self._notes),
        )
        if not (self._old and self.comparison == "same source"):
            return summary
        old, expired = self._old, summary.expired
        lines: LineCounts = msgspec.structs.replace(
            old.lines, rows=old.lines.rows - expired, expired=old.lines.expired + expired
        )
        return msgspec.structs.replace(
            summary,
            files=tuple(self._match.files),
            read=old.read,
            unchanged=old.rows - expired,
            lines=lines,
            unmapped=old.unmapped,
        )


def skip_same_sources(rechecks: Lookup[str, Recheck], loaded: Sequence[str], tables: Sequence[Table]) -> None:
    """Skip each input that is the same as last time, unless its table's lookups may give other values now.

    `loaded` are all of the command's tables, and `tables` those on the server.
    """
    needs = {table.table: table.mapping.depends_on for table in tables}
    same = {name for name, recheck in rechecks.items() if recheck.has_same_source}
    changing = {*loaded} - same | {table.table for table in tables if table.expiry}
    affected: set[str] = set()
    while more := {name for name in needs.keys() - affected if needs[name] & (changing | affected)}:
        affected |= more
    for name in same - affected:
        rechecks[name].skip_input()


def _mark_of(input: Input) -> tuple[str, str] | None:
    """Return what tells an input from any other, if anything does."""
    # A version counts only at its own address, and the same bytes may be read by their suffix.
    if version := input.version():
        return input.name, version
    if not (digest := input.digest()):
        return None
    # A workbook's name also chooses its sheet.
    suffix = names.suffix(input.name)
    return input.file_name if suffix in names.WORKBOOK_SUFFIXES else suffix, digest


def _is_remapped(stored: Table, mapping: Mapping) -> bool:
    """Return whether a mapping differs from the stored one. `!=` alone misses the order of the fields."""
    new = msgspec.structs.replace(stored.record, mapping=mapping)
    return new != stored.record or [*mapping.fields] != [*stored.mapping.fields]


def _state(catalog: Catalog, table: Table) -> str:
    """Return a digest that changes with any write to a table, and when it expires or is made anew."""
    keys = map(table.state_key, table.keys.partitions)
    found = catalog.server.run_each({key: [("HMGET", key, "birth", "version")] for key in keys})
    raise_refusal(states := [state for (state,) in found])
    return _digest(msgspec.json.encode(table.mapping), states[0][0], [version for _, version in states])


def _evictions(server: Server, memory: MemoryGuard) -> dict[str, str | None]:
    """Return text for each primary that changes when it evicts a key or restarts. None means unknown."""
    found: dict[str, str | None] = {}
    for node in server.primaries():
        start = memory.start.get(node.address)
        run = re.search(r"run_id:(\w+)", str(node.ask([("INFO", "server")])[0]))
        count = start.evicted_keys if start else None
        found[node.address] = f"{run[1]}:{count}" if run and count is not None else None
    return found


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
