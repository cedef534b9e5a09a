"""Finding the mapping for a file."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from etl.errors import UsageError, option, quoted
from etl.extract import names
from etl.extract.columns import TABLE_OPTION, Columns, listed
from etl.extract.formats.reader import Reader
from etl.extract.inputs import Input
from etl.extract.model import ReadOptions
from etl.extract.project import CONFIGS_VARIABLE, MappingFile, Project, find_project
from etl.extract.sources import check_input_name
from etl.extract.sources.secrets import is_remote
from etl.mapping.model import Field, Mapping
from etl.mapping.names import header_key, is_name
from etl.mapping.parse import bundled_paths
from etl.mapping.variables import VARIABLE
from etl.table.catalog import Record
from etl.table.mappings import check_mapping, mapping_of_dict, read_mapping

BUNDLED_NAME_START = 5
"""A bundled mapping is parsed only for a file whose name starts with this many letters of its own."""
_MAPPING_OPTION = option("mapping", placeholder="FILE")
_SET_FOR_CRON = {"HOME", "LOGNAME", "PATH", "PWD", "SHELL"}
_NONE, _IDS, _WHOLE = range(3)
"""How many of the columns that a mapping needs a file has."""


class Choice(NamedTuple):
    """The table that an input is for, and its mapping. That is None where it must be inferred."""

    table: str
    mapping: Mapping | None
    origin: str
    inferred: bool = False
    by_name: bool = False
    """It was the file's name that led here, and names can mislead."""
    notes: tuple[str, ...] = ()
    loaded: bool = False
    """The table has been loaded before."""


class Needs(NamedTuple):
    """What a load needs from its environment, which cron doesn't pass on."""

    configs: Path | None
    """The project's folder, unless the working folder is enough to find it."""
    variables: list[str]
    fetches: bool
    """A mapping's input is remote or a command, which may need credentials or a PATH."""


class Mappings:
    """Chooses among the given, configured, stored and bundled mappings. It reads each only when needed."""

    def __init__(self, options: ReadOptions, stored: Callable[[], dict[str, Record]]) -> None:
        self._options = options
        self._stored = stored
        if options.table is not None:
            check_table_name(options.table)

    def sources(self) -> list[str]:
        """List the `source` patterns of the mappings that a file could get, but for the bundled ones."""
        choices = self._known.values() if self._options.mapping is None else [self.given]
        return [pattern for choice in choices if choice.mapping for pattern in choice.mapping.source]

    def with_history(self, choice: Choice) -> Choice:
        """Return a choice that says whether its table has been loaded before."""
        return choice._replace(loaded=choice.table in self._stored())

    def choose(self, reader: Reader) -> Choice:
        """Return the table and the mapping for an input."""
        if self._options.mapping is not None:
            return self.given
        if table := self._options.table:
            known = self._known.get(table)
            return known or _bundled_or_inferred(table, _bundled(lambda name: name == table), reader)
        name = reader.input.name
        if not reader.input.named:
            raise UsageError(
                "this input has no name to find its table by",
                file=name,
                hint="Name the table with " + TABLE_OPTION + ", or give " + _MAPPING_OPTION + ".",
            )
        return self._by_name(reader, name)._replace(by_name=True)

    def choose_unread(self, input: Input) -> Choice | None:
        """Return the table and the mapping for an input, if that is clear without a look at its columns."""
        if self._options.mapping is not None:
            return self.given
        if table := self._options.table:
            return self._known.get(table)
        known = self._taking(input) if input.named else []
        return known[0]._replace(by_name=True) if len(known) == 1 else None

    def _by_name(self, reader: Reader, name: str) -> Choice:
        known = self._taking(reader.input)
        fits = {choice.table: _fit(choice, reader) for choice in known}
        start = names.stem(name).casefold()[:BUNDLED_NAME_START]
        named = [] if _WHOLE in fits.values() else _bundled(lambda table: table[:BUNDLED_NAME_START] == start)
        named = [mapping for mapping in named if names.fits_source(name, mapping.source)]
        table = names.table_name(name)
        fresh = _bundled_or_inferred(table, named, reader)
        if fresh.mapping or not known:
            return self._known.get(fresh.table, fresh)

        def rank(choice: Choice) -> tuple[int, bool, bool]:
            # Of two mappings in ./configs/ that fit, the one that wasn't chosen would be dropped unnoticed.
            stored = choice.origin == "stored"
            return (
                fits[choice.table],
                not stored,
                choice.table == table and (stored or fits[choice.table] != _WHOLE),
            )

        best = [choice for choice in known if rank(choice) == max(map(rank, known))]
        if len(best) > 1 and fits[best[0].table] != _NONE:
            raise UsageError(
                f"the file fits the tables {' and '.join(choice.table for choice in best)}",
                file=name,
                hint="Choose one with " + TABLE_OPTION + ", or narrow `source:` in their mappings.",
            )
        return best[0]

    def _taking(self, input: Input) -> list[Choice]:
        """List the configured and stored mappings whose `source` or table has this input's name."""
        return [
            choice
            for choice in self._known.values()
            if choice.table == names.table_name(input.name)
            or any(
                choice.mapping and names.fits_source(name, choice.mapping.source)
                for name in input.source_names
            )
        ]

    @functools.cached_property
    def given(self) -> Choice:
        """The mapping that the options name, under the table's name that they give."""
        given, table = self._options.mapping, self._options.table
        assert given is not None
        if isinstance(given, Mapping):
            check_mapping(given)
            mapping, origin = given, "given"
        elif isinstance(given, dict):
            mapping, origin = mapping_of_dict(given), "given"
        else:
            mapping, origin = read_mapping(Path(given)), str(given)
        if table in (None, mapping.table):
            return Choice(mapping.table, mapping, origin)
        assert table
        has_keys = mapping.key or any(index.key for index in mapping.indexes.values())
        note = f"the mapping's key patterns are table {mapping.table}'s, so rows go to {table}:ID"
        return Choice(table, _renamed(mapping, table), origin, notes=(note,) if has_keys else ())

    def with_inputs(self) -> list[MappingFile]:
        """Return the mappings whose own `input` is to be read, for a command that names no file.

        Only a mapping's file is obeyed. One from Redis or from code may have been written by anyone.
        """
        options = self._options
        if options.all:
            return self._project.with_inputs(options.tables)
        if isinstance(options.mapping, str | Path):
            path, mapping = Path(options.mapping), self.given.mapping
            assert mapping
            return [MappingFile(mapping, path, self._project.root_of(path)).with_input()]
        if options.mapping is None and options.table:
            return self._project.with_inputs([options.table])
        raise UsageError(
            "no file was given",
            hint="Name a file, a folder, a URL, or - for stdin. To load every mapping of the project that "
            "has an `input`, add " + option("all") + ".",
        )

    def needs(self, paths: Sequence[str]) -> Needs:
        """Say what a load of these paths will need from its environment. No input is opened."""
        for path in paths:
            check_input_name(path)
        options, inputs = self._options, []
        if options.takes_own_inputs(paths):
            mappings = [file.mapping for file in self.with_inputs()]
            inputs = [mapping.input for mapping in mappings if mapping.input]
        else:
            choices = [self.given] if options.mapping else list(self._known.values())
            if not options.mapping and options.table:
                choices = [choice for choice in choices if choice.table == options.table]
            elif not options.mapping and all(map(os.path.isfile, paths)):
                choices = [choice for path in paths for choice in self._taking(Input(path))]
            mappings = [choice.mapping for choice in choices if choice.mapping]
        # A command may run programs that read any variable, so only those in its own text are known.
        texts = [text for it in inputs for text in (it.file, it.database, it.command) if text]
        variables = {name for mapping in mappings for name in mapping.variables}
        variables.update(name for text in texts for name in VARIABLE.findall(text))
        is_named = options.all or options.configs is not None or CONFIGS_VARIABLE in os.environ
        return Needs(
            self._project.configs if is_named else None,
            sorted(variables - _SET_FOR_CRON),
            any(it.file is None or is_remote(it.file) for it in inputs),
        )

    @functools.cached_property
    def _project(self) -> Project:
        return find_project(self._options.configs, whole=self._options.all)

    @functools.cached_property
    def _known(self) -> dict[str, Choice]:
        """Each table's mapping from the project, or else from Redis."""
        known = {table: choice_of(file) for table, file in self._project.files.items()}
        for table, record in self._stored().items():
            known.setdefault(table, Choice(table, record.mapping, "stored", inferred=record.inferred))
        return known


def choice_of(file: MappingFile) -> Choice:
    return Choice(file.mapping.table, file.mapping, str(file.path))


def _bundled(wanted: Callable[[str], bool]) -> list[Mapping]:
    return [read_mapping(path) for path in bundled_paths() if wanted(path.stem)]


def _bundled_or_inferred(table: str, bundled: list[Mapping], reader: Reader) -> Choice:
    notes = []
    for mapping in bundled:
        header = reader.header(mapping)
        columns = Columns(mapping, header)
        missing = columns.missing(merge=False)
        if not missing and _is_sample_data(columns, header):
            return Choice(mapping.table, mapping, "bundled")
        if 0 < len(missing) < len(columns.of_field) / 2:
            notes.append(f"the bundled mapping of {mapping.table} needs {listed(missing)}, so it wasn't used")
    return Choice(table, None, "inferred", inferred=True, notes=tuple(notes))


def check_table_name(table: str) -> None:
    if not is_name(table):
        raise UsageError(f"{quoted(table)} can't name a table", hint="Use letters, digits, _ and -.")


def _fit(choice: Choice, reader: Reader) -> int:
    assert choice.mapping
    columns = Columns(choice.mapping, reader.header(choice.mapping))
    if not columns.missing(merge=choice.mapping.mode == "merge"):
        return _WHOLE
    return _NONE if columns.missing(merge=True) else _IDS


def _is_sample_data(columns: Columns, header: Sequence[str]) -> bool:
    """Say whether a file is what a bundled mapping was written for.

    Anyone's file may have `id` and `name`, so a plain `id` counts only if the rest fits closely.
    """
    left_out = sum(1 for position in columns.unmapped if header[position].strip())
    plain_id = any(header_key(header[columns.of_field[name]]) == "id" for name in columns.mapping.id)
    return not plain_id or left_out * 4 < len(columns.of_field)


def _renamed(mapping: Mapping, table: str) -> Mapping:
    """Copy a mapping for a second table, which claims none of the first one's keys, files or queries."""

    def pointing_home(field: Field) -> Field:
        if field.references == mapping.table:
            field = replace(field, references=table)
        if field.lookup_target and field.lookup_target[0] == mapping.table:
            field = replace(field, lookup=f"{table}.{field.lookup_target[1]}")
        return field

    renamed = replace(
        mapping,
        table=table,
        key=None,
        source=(),
        default=False,
        fields={name: pointing_home(field) for name, field in mapping.fields.items()},
        indexes={name: replace(index, key=None) for name, index in mapping.indexes.items()},
    )
    check_mapping(renamed)
    return renamed
