"""Turns a chunk of a task's rows into the rows that Redis should hold, through a load's own stages."""

import dataclasses

import msgspec
import pyarrow as pa

from etl.engine import Engine
from etl.errors import PROBLEMS_SHOWN, DataError
from etl.extract.formats.parquet import ParquetReader
from etl.extract.inputs import WorkFile
from etl.extract.match import Match
from etl.extract.model import Extract, ReadOptions
from etl.extract.read import read_match
from etl.load.other_rows import read_looked_up
from etl.load.read_back import read_rows
from etl.progress import Progress
from etl.spark.arrow import write_parquet
from etl.spark.claims import conflict
from etl.spark.job import WriteJob
from etl.table.catalog import Catalog, TableDamaged, missing_row
from etl.transform.model import Context, Rows, Wanted
from etl.transform.wanted import from_files


def wanted_rows(engine: Engine, catalog: Catalog, job: WriteJob, chunk: pa.Table, name: str) -> Wanted:
    """Return the chunk's wanted rows.

    They always have a `scope`, since a task leaves all other rows alone.
    """
    server, previous = catalog.server, job.previous
    extract = _extracted(engine, job, chunk, name)

    def stored(ids: str | None) -> Rows:
        missing: list[str] = []
        rows = read_rows(engine, server, job.layout(server), ids, missing=missing)
        if missing and not job.options.accept_loss:
            raise TableDamaged(job.table, missing_row(missing[0])).refusal()
        return rows

    context = Context(
        stored=stored,
        other_table=lambda table: read_looked_up(engine, catalog, table),
        merge=not job.overwrite and _needs_stored_rows(job, extract),
        now=server.clock.now() if job.mapping.expires else None,
        formats=previous.formats if previous else {},
        from_file=previous.from_file if previous else (),
    )
    try:
        wanted = from_files(engine, extract, context)
    except DataError as error:
        if "max_errors" in error.options:
            error.hint = "Mend or filter them out in Spark. Other tasks may have written their rows."
        raise
    if wanted.scope is None:
        return dataclasses.replace(wanted, scope=f"(SELECT id FROM {wanted.relation})")
    _refuse_repeats(engine, extract, wanted)
    return wanted


def _extracted(engine: Engine, job: WriteJob, chunk: pa.Table, name: str) -> Extract:
    write_parquet(chunk, path := engine.path(".parquet"))
    reader = ParquetReader(engine, WorkFile(path, name), ReadOptions(), Progress())
    # A DataFrame has no order that could make a row the first or the last.
    choice = job.choice._replace(mapping=msgspec.structs.replace(job.mapping, on_duplicate="error"))
    return read_match(engine, Match.of(choice, reader), ReadOptions(), Progress(), merge=not job.overwrite)


def _needs_stored_rows(job: WriteJob, extract: Extract) -> bool:
    """Return whether the stored rows matter. They don't where a merge gives whole rows and deletes none."""
    mapping, (cells,) = job.mapping, extract.files
    kept = job.previous.from_file if job.previous else ()
    partial = any(
        name not in cells.columns and field.reads_column and (not field.lookup or name in kept)
        for name, field in mapping.fields.items()
    )
    return partial or bool(mapping.op or mapping.where or mapping.expires)


def _refuse_repeats(engine: Engine, extract: Extract, wanted: Wanted) -> None:
    """Refuse different rows with one id. A merge would take the last, whatever the mapping says."""
    assert wanted.scope
    mapping, (cells,) = extract.mapping, extract.files
    if (ids := engine.count(wanted.scope)) == wanted.read:
        return
    columns = ", ".join({*cells.columns.values(), *filter(None, [cells.op_column])})
    distinct = f"(SELECT DISTINCT {columns} FROM {cells.table})"
    if engine.count(distinct) > ids:
        parts = ", ".join([cells.columns.get(name, "NULL") for name in mapping.id])
        found = engine.rows(
            f"SELECT concat_ws(':', {parts}) AS id FROM {distinct} GROUP BY id "
            f"HAVING count(*) > 1 AND id <> '' ORDER BY id LIMIT {PROBLEMS_SHOWN}"
        )
        raise conflict([id for (id,) in found])
