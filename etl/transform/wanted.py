"""Working out the rows that Redis should hold, from a table's files or from its stored rows alone."""

from etl.engine import Engine
from etl.extract.model import Extract
from etl.mapping.ids import refuse_if_numbered
from etl.mapping.model import Mapping
from etl.relation import Relation, one_of
from etl.transform.checks import check_unique, check_values, exclusive_indexes
from etl.transform.conventions import Conventions
from etl.transform.convert import read_cells
from etl.transform.derive import check_references, derived, kept_by_where
from etl.transform.exports import refuse_formula_guards
from etl.transform.ids import has_column, id_fields, identified, one_per_id, with_every_part
from etl.transform.job import Job
from etl.transform.model import Context, Wanted
from etl.transform.outputs import check_outputs, disagreeing_outputs
from etl.transform.rejects import Rejects
from etl.transform.source import Source
from etl.transform.stored_rows import RowsInRedis

_MOST_ROUNDS = 25


def from_files(engine: Engine, extract: Extract, context: Context) -> Wanted:
    """Read, identify, derive and check the files' rows.

    Raises DataError, with every bad row counted, if there are more of them than `context` allows.
    """
    if context.merge:
        refuse_if_numbered(extract.mapping, "take a merge")
    source = Source(engine, extract)
    from_file = extract.origin not in ("stored", "inferred")
    job = Job(engine, extract.mapping, context, source.count, from_file=from_file)
    return (_Merge if context.merge else _Mirror)(job, source).wanted()


def from_stored(engine: Engine, mapping: Mapping, context: Context) -> Wanted:
    """Work out the stored rows' lookups and expressions again, and check their references."""
    job = Job(engine, mapping, context)
    stored = RowsInRedis(job, context.stale)
    rows = _derived_and_checked(job, kept_by_where(job, stored.use(stored.rows), id_fields(job)))
    stored.refuse_faults()
    relation, count = _as_wanted(job, rows, copy=True)
    return Wanted(
        mapping=mapping,
        relation=relation,
        count=count,
        read=0,
        scope=engine.table("scope", f"SELECT id FROM {stored.rows}") if context.stale else None,
        formats=job.formats,
        from_file=job.from_file,
        notes=job.notes,
        lacking=job.lacking,
        unfinished=job.unfinished,
    )


class _Mirror:
    """The steps for files that hold the whole table."""

    def __init__(self, job: Job, source: Source) -> None:
        self.job = job
        self.source = source
        self.rejects = Rejects(job, source)
        self.conventions = Conventions(job, source)
        self.given = tuple(name for name in job.recipe.lookups if source.gives(name))
        self.stored: RowsInRedis | None = None
        self.last_ids: tuple[str, ...] = ()
        self.unknown_id = bool(source.malformed) and not job.mapping.numbered
        """Some bad row's id is unknown, so any stored row may be the one that it meant."""

    def wanted(self) -> Wanted:
        """Run every step."""
        job = self.job
        job.from_file = tuple(dict.fromkeys([*job.from_file, *self.given]))
        lines = job.rows(job.engine.view("lines", f"FROM {self.lines()}"))
        rows, rejected = self._without_bad_rows(lines)
        job.refuse_doubts(self.source, rows)
        if self.unknown_id:
            job.note("nothing is deleted, as a rejected row's id is unknown")
        relation, count, scope = self.result(rows, lines)
        if job.costly and not (rejected or job.context.draft):
            job.engine.run("; ".join(f"DROP TABLE {cells.table}" for cells in self.source.files))
        return Wanted(
            mapping=job.mapping,
            relation=relation,
            count=count,
            read=self.source.count + self.source.malformed,
            scope=scope,
            rejected=rejected,
            repeated=job.repeated,
            filtered=job.filtered,
            expired=job.expired,
            last_ids=self.last_ids,
            problems=self.rejects.problems() if rejected else (),
            write_rejects=self.rejects.write if rejected else None,
            formats=self.conventions.remembered,
            from_file=job.from_file if job.context.merge else self.given,
            notes=job.notes,
            lacking=job.lacking,
            unfinished=job.unfinished,
        )

    def lines(self) -> Relation:
        """Return one row for each id that the files keep, bad rows included."""
        job = self.job
        job.filtered += job.engine.count(self.source.rows, "gone") if job.mapping.op else 0
        rows = self.read(self.source.rows.where("NOT gone"))
        rows, unknown = one_per_id(job, kept_by_where(job, rows, id_fields(job)), job.mapping.on_duplicate)
        self.unknown_id |= unknown
        return rows

    def read(self, cells: Relation) -> Relation:
        """Turn cells into stored text, and give each row its id."""
        rows = read_cells(self.job, self.source, cells, self.conventions)
        self.job.formats = self.conventions.current
        rows = identified(self.job, rows)
        refuse_formula_guards(self.job, self.source, rows)
        if unended := self.source.unended_lines():
            found = self.job.engine.rows(f"SELECT id FROM {rows} WHERE {one_of('pos', unended)} ORDER BY pos")
            self.last_ids = tuple(id for [id] in found if id is not None)
        return rows

    def kept_from_redis(self, lines: Relation, bad: str | None) -> Relation | None:
        """Return the stored rows that stay, once the `bad` ones of the `lines` are rejected."""
        # A stored row of the same number may be another row, so it can't stand in for a rejected one.
        if bad is None or self.job.mapping.numbered:
            return None
        self.stored = RowsInRedis(self.job, None if self.unknown_id else bad)
        if self.unknown_id:
            return self.stored.rows.without(lines.without(bad, "pos"), "id")
        return self.stored.rows.within(bad, "id")

    def result(self, rows: Relation, lines: Relation) -> tuple[str, int, str | None]:
        """Return the `relation`, `count` and `scope` of `Wanted`."""
        return *_as_wanted(self.job, rows, copy=self.stored is not None), None

    def _without_bad_rows(self, lines: Relation) -> tuple[Relation, int]:
        """Reject bad rows until none is left, and return the others and the number rejected.

        A rejected row's stored version comes back, which can break other rows' keys and references.
        """
        job, bad, rejected = self.job, None, 0
        for _ in range(_MOST_ROUNDS):
            rows = lines.without(bad, "pos") if bad else lines
            if (stored := self.kept_from_redis(lines, bad)) and self.stored:
                rows = rows.union(self.stored.use(stored))
            rows = _derived_and_checked(job, rows)
            if self.stored:
                self.stored.refuse_faults()
            before, rejected = rejected, self.rejects.count()
            if rejected > job.context.max_errors:
                raise self.rejects.refusal(rejected, unknown_id=self.unknown_id)
            if rejected == before:
                return rows, rejected
            bad = job.engine.table("bad", f"SELECT pos, id FROM {lines.within(job.faults.relation, 'pos')}")
        raise self.rejects.refusal(rejected, cascading=True)


class _Merge(_Mirror):
    """The steps for files that hold changes to the stored rows."""

    def __init__(self, job: Job, source: Source) -> None:
        super().__init__(job, source)
        table = job.mapping.table
        self.whole = job.context.whole or any(target[0] == table for target in job.recipe.lookups.values())
        """The result is the whole table, since rows that the delta doesn't name may change too."""
        # The load itself refuses a unique value that a stored row holds, but only here can it be rejected.
        rejects_taken = bool(job.context.max_errors and (exclusive_indexes(job) or disagreeing_outputs(job)))
        refers_to_itself = any(field.references == table for field in job.fields.values())
        self.reads_all = self.whole or rejects_taken or refers_to_itself
        self.whole |= self.reads_all and bool(job.context.stale)
        self.named = Relation("")
        """The `pos` and `id` of the last line for each id, delete lines included."""

    def lines(self) -> Relation:
        job, source = self.job, self.source
        others = [name for name in job.fields if name not in id_fields(job)]
        cells = source.rows
        if job.mapping.op:
            cells = cells.replacing(
                {job.columns[n]: f"CASE WHEN NOT gone THEN {job.columns[n]} END" for n in others}
            )
        partial = [name for name in others if source.has(name) != "true"]
        uneven = {name: source.has(name) for name in partial if source.gives(name)}
        flags = {has_column(job.columns[name]): condition for name, condition in uneven.items()}
        rows, unknown = one_per_id(
            job,
            self.read(cells).adding(flags),
            "last",
            lambda rows, repeats: with_every_part(job, rows, repeats, uneven),
        )
        self.unknown_id |= unknown
        self.named = Relation(job.engine.table("named", f"SELECT pos, id FROM {rows}"))
        job.filtered += job.engine.count(rows, "gone") if job.mapping.op else 0
        stale = job.context.stale
        if partial or self.reads_all or stale or len(job.mapping.id) > 1:
            needed = self.named.union(stale) if stale else self.named
            self.stored = RowsInRedis(job, None if self.reads_all else needed)
            rows = self.stored.under(rows, partial, uneven)
        return kept_by_where(job, rows.where("NOT gone"), id_fields(job))

    def kept_from_redis(self, lines: Relation, bad: str | None) -> Relation | None:
        context = self.job.context
        if not ((self.reads_all or context.stale) and self.stored):
            return None
        stored = self.stored.rows.without(self._applied(lines) if bad else self.named, "id")
        if (context.whole or context.stale) and not self.unknown_id:
            return kept_by_where(self.job, self.stored.use(stored), id_fields(self.job))
        return stored

    def result(self, rows: Relation, lines: Relation) -> tuple[str, int, str | None]:
        job = self.job
        if self.unknown_id:
            self.rejects.held_back = self.named.without(lines, "pos").without(job.faults.relation, "pos")
        if self.whole:
            return *_as_wanted(job, rows, copy=True), None
        scope = f"SELECT id FROM {self._applied(lines)}"
        if job.context.stale and self.stored:
            scope += f" UNION SELECT id FROM {self.stored.rows}"
        else:
            rows = rows.where(f"pos < {job.lines}")
        return *_as_wanted(job, rows, copy=True), job.engine.table("scope", scope)

    def _applied(self, lines: Relation) -> Relation:
        """Return the lines that take effect."""
        good = self.named.without(self.job.faults.relation, "pos")
        return good.within(lines, "pos") if self.unknown_id else good


def _derived_and_checked(job: Job, rows: Relation) -> Relation:
    """Work out the remaining fields, and check every row."""
    done = set(id_fields(job))
    rows = derived(job, rows, [name for name in job.recipe.order if name not in done])
    rows = _unexpired(job, rows)
    job.lacking = {
        name: job.engine.table("lacking", f"SELECT id FROM {unknown}")
        for name in job.mapping.private_fields
        if job.any_row(unknown := rows.where(job.unknown_sql(name)))
    }
    check_values(job, rows)
    check_references(job, rows)
    check_unique(job, rows)
    check_outputs(job, rows)
    return rows


def _unexpired(job: Job, rows: Relation) -> Relation:
    """Leave out the rows whose time has passed. They claim no unique value, and need no reference."""
    if not (past := job.expired_sql()):
        return rows
    good = f"pos < {job.lines} AND pos NOT IN (SELECT pos FROM {job.faults.relation})"
    [(found, job.expired)] = job.engine.rows(
        f"SELECT count(*), count(*) FILTER ({good}) FROM {rows} WHERE {past}"
    )
    return rows.where(f"NOT {past}") if found else rows


def _as_wanted(job: Job, rows: Relation, *, copy: bool) -> tuple[str, int]:
    """Give the rows the columns that `Wanted` describes. Return the relation and its count."""
    engine, columns = job.engine, ", ".join(["id", *job.columns.values()])
    if copy or job.costly:
        table, count = engine.counted_table("rows", f"SELECT {columns} FROM {rows}")
        return engine.view("wanted", f"SELECT rowid AS pos, * FROM {table}"), count
    view = engine.view("wanted", f"SELECT pos, {columns} FROM {rows}")
    return view, engine.value(f"SELECT count(*) FROM {view}")
