"""Reading a table's inputs into cells, and giving each field its column."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from etl.engine import Engine
from etl.errors import DataError, UsageError, option
from etl.extract.columns import Columns
from etl.extract.footers import Footer
from etl.extract.formats.detect import reader_for
from etl.extract.formats.header import DELIMITERS
from etl.extract.formats.reader import Reader
from etl.extract.inputs import for_each
from etl.extract.match import Match, check_options, latest_of
from etl.extract.model import Cells, Extract, OpenChoice, ReadOptions
from etl.extract.names import is_rejects
from etl.extract.sources import Sources
from etl.extract.sources.folders import is_pattern
from etl.extract.sources.objects import input_of
from etl.extract.sources.secrets import shown
from etl.mapping.model import ID_SEPARATOR, Mapping
from etl.mapping.names import header_key
from etl.mapping.settings import checked_delimiter
from etl.progress import Progress

_WRAPPED = """'="[^"]*"'"""


def read_match(
    engine: Engine,
    match: Match,
    options: ReadOptions,
    progress: Progress,
    *,
    merge: bool,
    is_stored: Callable[[str], bool] = lambda _id: False,
    draft: bool = False,
) -> Extract:
    """Check and read all of a table's inputs, and infer what its mapping leaves open.

    `is_stored` says whether Redis has the row with this id. A line that is a stored row stays one.
    For a `draft`, what inference can't settle is listed in the result and isn't an error.
    """
    choice, mapping = match.choice, match.mapping
    merge = merge or (mapping is not None and mapping.mode == "merge")
    afresh = mapping is None or (choice.inferred and options.remap and not merge)
    choices: list[OpenChoice] | None = [] if draft else None
    skip = options.skip or (mapping.csv.skip if mapping else None)
    if known := mapping:
        for_each(lambda it: it.check_arrival(known), [it for it in match.inputs if not is_rejects(it.name)])
    for reader in match.readers:
        _check(reader, match, merge=merge, afresh=afresh)
        if mapping is None:
            _check_own_header(reader, choices)
    files = [reader.read(mapping) for reader in match.readers]
    notes = [*choice.notes, *match.notes, *(note for reader in match.readers for note in reader.notes)]
    for at, reader in enumerate(match.readers):
        if reader.has_own_header:
            continue
        id_columns = _id_columns(mapping, files[at])
        _unwrap(engine, files[at], None if options.remap else id_columns, is_stored)
        if mapping is None:
            from etl.extract.infer.header import refuse_row_as_header, refuse_split_header, refuse_unsplit

            with _as_open_choice(choices):
                refuse_unsplit(engine, files[at])
                refuse_split_header(engine, files[at], skip)
                refuse_row_as_header(engine, files[at], skip)
        if not reader.is_rejects:
            footer = Footer(
                engine,
                files[at],
                id_columns,
                is_stored,
                skip,
                inferred=choice.inferred,
                loaded=choice.loaded,
                filtered=bool(mapping and mapping.where),
                only_rows=bool(mapping and mapping.csv.only_rows),
                notes=notes,
            )
            with _as_open_choice(choices):
                footer.remove()
            files[at] = footer.cells
    unnamed = [_empty_unnamed(engine, r, mapping, c) for r, c in zip(match.readers, files, strict=True)]
    unmapped = _unmapped(None if afresh else mapping, files, unnamed)
    if mapping is None or choice.inferred:
        binary = _binary_columns(files, unmapped)
        notes += [f"column {name} holds binary data, so it was left out" for name in binary]
        new, unmapped = [name for name in unmapped if name not in binary], binary
        from etl.extract.infer import extend, infer

        if mapping is None or afresh:
            with progress.stage(f"inferring {match.table}"):
                inference = infer(engine, match.table, files, new, draft=draft)
        else:
            inference = extend(engine, mapping, files, new)
        if choices is None:
            inference.refuse_questions(skip)
        else:
            choices += inference.open_choices()
        notes += inference.notes
        mapping = (
            replace(inference.mapping, csv=mapping.csv, sheet=mapping.sheet) if mapping else inference.mapping
        )
        mapping = _remembering(mapping, options)
    return Extract(
        mapping=mapping,
        origin="inferred" if afresh else choice.origin,
        inferred=choice.inferred,
        files=[_with_fields(engine, cells, mapping) for cells in files],
        open_choices=choices or (),
        unmapped=unmapped,
        notes=notes,
    )


def read_files(
    engine: Engine, paths: Sequence[object], options: ReadOptions, progress: Progress
) -> list[Cells]:
    """Read each input with no mapping. Every column is a field of its own name."""
    given = [it if isinstance(it, str | Path) else input_of(it, engine) for it in paths]
    inputs = Sources(engine, progress, options).find(given)
    readers = [reader_for(engine, found, options, progress) for found in inputs]
    check_options(options, readers)
    files = []
    for reader in readers:
        _check_own_header(reader)
        cells = reader.read(None)
        for fault in cells.unreadable.values():
            raise fault.error
        if not reader.has_own_header:
            _unwrap(engine, cells, None, lambda _id: False)
        ignored = _empty_unnamed(engine, reader, None, cells)
        columns = {name: f"c{at}" for at, name in enumerate(cells.header) if name not in ignored}
        files.append(dataclasses.replace(cells, columns=columns))
    return files


def one_reader(
    engine: Engine,
    path: str | Path | None,
    options: ReadOptions,
    progress: Progress,
    *,
    as_sample: bool = False,
) -> Reader:
    """Make the reader for a path that must name one input, or else for the options' command.

    `as_sample` lets the latest file of a pattern stand for all of them.
    """
    inputs = Sources(engine, progress, options).find([] if path is None else [path], table=options.table)
    by_pattern = is_pattern(shown(str(path))) and not os.path.exists(str(path))
    if len(inputs) > 1 and not (as_sample and by_pattern):
        message = f"the {'pattern matches' if by_pattern else 'folder has'} {len(inputs)} files"
        raise UsageError(message, file=shown(str(path)), hint="Name one of them.")
    reader = reader_for(engine, latest_of(inputs)[0], options, progress)
    check_options(options, [reader])
    return reader


def _check(reader: Reader, match: Match, *, merge: bool, afresh: bool) -> None:
    """Refuse whatever can be refused before the input is read through."""
    name, mapping = reader.input.name, match.mapping
    if reader.is_rejects and not merge:
        raise UsageError(
            "a rejects file holds only some of a table's rows",
            file=name,
            hint="Load it with " + option("merge") + ".",
        )
    if mapping is None:
        return
    reader.check(mapping, merge=merge)
    if not (header := reader.header(mapping)):
        return
    columns = Columns(mapping, header)
    if afresh and columns.of_field:
        return
    columns.refuse_missing(name, match.choice.origin, merge=merge, chosen_by_name=match.choice.by_name)
    if not match.choice.inferred:
        columns.refuse_twins(name)
        columns.refuse_crossed(name)


def _check_own_header(reader: Reader, choices: list[OpenChoice] | None = None) -> None:
    header = [cell.strip() for cell in reader.header(None)]
    if not header:
        raise DataError("the file is empty", file=reader.input.name, hint="It needs a header and some rows.")
    if not reader.has_own_header:
        from etl.extract.infer.header import refuse_values_as_header

        with _as_open_choice(choices):
            refuse_values_as_header(reader.input.name, header)


@contextmanager
def _as_open_choice(choices: list[OpenChoice] | None) -> Iterator[None]:
    """Turn a doubt about a line into one of a draft's open choices. Without a draft, it stays an error."""
    try:
        yield
    except DataError as error:
        if choices is None:
            raise
        text = f"{error.message}. If it is no header, add csv: {{columns: [A, B]}}, and rename the fields."
        if "delimiter" in error.options:
            text = f"{error.message}. If it does, add csv: {{delimiter: CHARACTER}}, and list the fields."
        if error.line:
            text = f"{error.message}. To pass over it, add csv: {{skip: PATTERN}}."
        if "only_rows" in (error.hint or ""):
            text += " To keep it, add csv: {only_rows: true}."
        choices.append(OpenChoice(None, text))


def _id_columns(mapping: Mapping | None, cells: Cells) -> list[str] | None:
    """List the columns whose cells make a row's id. The list is empty where there are no such ids yet.

    It is None where the id is worked out from other fields, so that no cell shows it.
    """
    if mapping is None or mapping.numbered:
        return []
    found = Columns(mapping, cells.header).of_field
    given = all(name in found and not mapping.fields[name].expr for name in mapping.id)
    return [f"c{found[name]}" for name in mapping.id] if given else None


def _unwrap(
    engine: Engine, cells: Cells, id_columns: list[str] | None, is_stored: Callable[[str], bool]
) -> None:
    """Turn each `="007"` into `007`. Where rows are stored under wrapped ids, the ids stay wrapped."""
    if not cells.may_be_wrapped or (cells.export and cells.export.certain):
        return
    columns = [f"c{at}" for at in range(len(cells.header))]
    wrapped = {c: f"if(prefix({c}, '=\"'), regexp_full_match({c}, {_WRAPPED}), false)" for c in columns}
    [found] = engine.rows(
        f"SELECT {', '.join(f'bool_or({test})' for test in wrapped.values())} FROM {cells.table}"
    )
    wrapped = {column: wrapped[column] for column, some in zip(columns, found, strict=True) if some}
    if id_columns and (in_id := [wrapped[column] for column in id_columns if column in wrapped]):
        some = f"SELECT {', '.join(id_columns)} FROM {cells.table} WHERE {' OR '.join(in_id)}"
        ids = engine.rows(f"{some} LIMIT 5") + engine.rows(f"{some} ORDER BY rowid DESC LIMIT 5")
        if any(is_stored(ID_SEPARATOR.join(part or "" for part in id)) for id in ids):
            wrapped = {column: test for column, test in wrapped.items() if column not in id_columns}
    for column, test in wrapped.items():
        engine.run(f"UPDATE {cells.table} SET {column} = nullif(trim({column}[3:-2]), '') WHERE {test}")


def _empty_unnamed(engine: Engine, reader: Reader, mapping: Mapping | None, cells: Cells) -> set[str]:
    """Find the columns that are only the trace of trailing separators."""
    unnamed = [at for at, cell in enumerate(reader.header(mapping)) if not header_key(cell)]
    if not unnamed:
        return set()
    [counts] = engine.rows(f"SELECT {', '.join(f'count(c{at})' for at in unnamed)} FROM {cells.table}")
    return {cells.header[at] for at, count in zip(unnamed, counts, strict=True) if not count}


def _unmapped(mapping: Mapping | None, files: Sequence[Cells], ignored: Sequence[set[str]]) -> list[str]:
    """List the columns that no field takes, each once."""
    names: dict[str, str] = {}
    for cells, empty in zip(files, ignored, strict=True):
        for position in Columns(mapping, cells.header).unmapped if mapping else range(len(cells.header)):
            if (name := cells.header[position]) not in empty:
                names.setdefault(header_key(name), name)
    return list(names.values())


def _binary_columns(files: Sequence[Cells], names: Sequence[str]) -> list[str]:
    """List those of the columns to infer that are binary. Any other that can't be read is an error."""
    faults = {header_key(cells.header[at]): it for cells in files for at, it in cells.unreadable.items()}
    unreadable = {name: faults[header_key(name)] for name in names if header_key(name) in faults}
    for fault in unreadable.values():
        if not fault.binary:
            raise fault.error
    return list(unreadable)


def _remembering(mapping: Mapping, options: ReadOptions) -> Mapping:
    """Keep in an inferred mapping what the options said about its files, so that later loads needn't.

    A usual delimiter isn't kept, since it is found again and the next file may have another. Nor is the
    encoding, which would garble a later UTF-8 file with no error.
    """
    delimiter = options.delimiter and checked_delimiter(options.delimiter)
    csv = replace(
        mapping.csv,
        delimiter=delimiter if delimiter and delimiter not in DELIMITERS else mapping.csv.delimiter,
        quote=options.quote or mapping.csv.quote,
        escape=options.escape or mapping.csv.escape,
        skip=options.skip or mapping.csv.skip,
    )
    return replace(mapping, csv=csv, sheet=options.sheet or mapping.sheet)


def _with_fields(engine: Engine, cells: Cells, mapping: Mapping) -> Cells:
    """Give each field its column."""
    if not cells.header:
        # An empty file is a table of no rows, which the guard against deletes then judges.
        given = {name: field for name, field in mapping.fields.items() if field.reads_column}
        header = [(*field.columns, name)[0] for name, field in given.items()]
        header += [mapping.op.column] if mapping.op else []
        table = engine.table_of("cells", [f"c{position}" for position in range(len(header))], [])
        cells = dataclasses.replace(cells, table=table, header=header)
    columns = Columns(mapping, cells.header)
    for position, fault in cells.unreadable.items():
        if position not in columns.unmapped:
            raise fault.error
    return dataclasses.replace(
        cells,
        columns={name: f"c{position}" for name, position in columns.of_field.items()},
        op_column=None if columns.op is None else f"c{columns.op}",
    )
