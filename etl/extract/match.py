"""Sorting a command's inputs into tables."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from etl.engine import Engine
from etl.errors import EtlError, UsageError, counted, joined, option, quoted
from etl.extract import names
from etl.extract.columns import TABLE_OPTION, listed
from etl.extract.formats.detect import reader_for
from etl.extract.formats.reader import Reader
from etl.extract.inputs import Input, for_each
from etl.extract.mappings import Choice, Mappings, choice_of
from etl.extract.model import ReadOptions
from etl.extract.sources import Sources
from etl.mapping.model import Mapping
from etl.mapping.settings import checked_pattern
from etl.mapping.variables import value_of
from etl.progress import Progress
from etl.table.catalog import Record

_CHOICES = {"files": ("latest", "parts"), "quote": ('"', "none"), "escape": ("backslash", "none")}
_FORMAT_OPTIONS = {
    "quote": "delimited text",
    "escape": "delimited text",
    "skip": "text or a workbook",
    "sheet": "a workbook",
}


@dataclass(frozen=True)
class Match:
    """A table, and the inputs that it is to be loaded from."""

    choice: Choice
    inputs: Sequence[Input]
    reader_of: Callable[[Input], Reader]
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, choice: Choice, reader: Reader) -> "Match":
        """Make the match of one input that has its reader already."""
        return cls(choice, [reader.input], lambda _: reader)

    @functools.cached_property
    def readers(self) -> list[Reader]:
        """The reader of each input. Remote inputs are fetched now, if they weren't before."""
        for_each(lambda input: input.fetch(), self.inputs)
        return [self.reader_of(input) for input in self.inputs]

    @property
    def table(self) -> str:
        return self.choice.table

    @property
    def mapping(self) -> Mapping | None:
        """None where it must be inferred."""
        return self.choice.mapping

    @property
    def files(self) -> list[str]:
        return [input.name for input in self.inputs]

    @property
    def paths(self) -> list[Path]:
        """The inputs that are the user's own files and folders."""
        return [input.path for input in self.inputs if input.path]


def match_files(
    paths: Sequence[str | Path | Input],
    options: ReadOptions,
    stored: Callable[[], dict[str, Record]],
    *,
    private: bool,
    engine: Engine,
    progress: Progress | None = None,
) -> list[Match]:
    """Return a match for each table. An input is read or fetched only as far as the choice needs."""
    mappings, progress = Mappings(options, stored), progress or Progress()
    sources = Sources(engine, progress, options)
    if options.takes_own_inputs(paths):
        return _match_own_inputs(mappings, sources, options, engine, progress)
    chosen = options.table if options.mapping is None else mappings.given.table
    inputs = sources.find(paths, private=private, patterns=mappings.sources, table=chosen)
    reader_of = _readers(engine, options, progress)
    # Remote files whose names differ only in a date share the choice of the latest, which saves downloads.
    series: dict[str, list[Input]] = {}
    for input in inputs:
        if input.remote:
            series.setdefault(options.table or names.table_name(input.name), []).append(input)
    latest = {input: last for same in series.values() for last in [latest_of(same)[0]] for input in same}
    choices: dict[str, Choice] = {}
    by_table: dict[str, list[Input]] = {}
    check_options(options, map(reader_of, dict.fromkeys(latest.get(input, input) for input in inputs)))
    for input in inputs:
        choice = mappings.choose_unread(input) if input.remote else None
        choice = choice or mappings.choose(reader_of(latest.get(input, input)))
        choices.setdefault(choice.table, mappings.with_history(choice))
        by_table.setdefault(choice.table, []).append(input)
    return [_match(choice, by_table[table], options, reader_of) for table, choice in choices.items()]


def _match_own_inputs(
    mappings: Mappings, sources: Sources, options: ReadOptions, engine: Engine, progress: Progress
) -> list[Match]:
    """Return a match for each mapping whose own `input` is to be read. Nothing is fetched yet."""
    matches = []
    for file in mappings.with_inputs():
        assert file.mapping.input
        choice = mappings.with_history(mappings.given if options.mapping else choice_of(file))
        try:
            # Nothing is fetched for a load that would then stop for want of a variable.
            for name in file.mapping.variables:
                value_of(name)
            inputs = sources.open(file.mapping.input, file.root, choice.table, mappings.sources)
            # Each table has readers of its own, even for an input that it shares.
            matches.append(_match(choice, inputs, options, _readers(engine, options, progress)))
        except EtlError as error:
            error.table = choice.table
            error.hint = joined(" ", [error.hint, f"The mapping of {choice.table} is {file.path}."])
            raise
    check_options(options, (reader for match in matches for reader in match.readers))
    return matches


def _readers(engine: Engine, options: ReadOptions, progress: Progress) -> Callable[[Input], Reader]:
    return functools.cache(lambda input: reader_for(engine, input, options, progress))


def check_options(options: ReadOptions, readers: Iterable[Reader]) -> None:
    """Raise UsageError for an option that has a wrong value, or that no input has a use for."""
    taken = functools.cache(lambda: {name for reader in readers for name in reader.takes})
    for name, choices in _CHOICES.items():
        if (given := getattr(options, name)) not in (None, *choices):
            raise UsageError(option(name, ...) + f" must be {' or '.join(choices)}, not {quoted(str(given))}")
    for name, format in _FORMAT_OPTIONS.items():
        if (given := getattr(options, name)) is None:
            continue
        if not (given and isinstance(given, str)):
            raise UsageError(
                option(name, ...) + " needs some text", hint="Check the variable that should hold it."
            )
        if name not in taken():
            raise UsageError(
                option(name, ...) + f" is for {format}, and no such file was given", hint="Leave it out."
            )
    if options.skip:
        checked_pattern(options.skip)


def _match(
    choice: Choice, inputs: Sequence[Input], options: ReadOptions, reader_of: Callable[[Input], Reader]
) -> Match:
    """Apply `files` to the inputs of one table."""
    policy = options.files or (choice.mapping and choice.mapping.files)
    if len(inputs) == 1 or policy == "parts":
        return Match(choice, inputs, reader_of)
    if policy != "latest":
        raise UsageError(
            f"{len(inputs)} files are for table {choice.table}: {listed([it.name for it in inputs])}",
            hint="Use "
            + option("files", "latest")
            + " if they are snapshots, or "
            + option("files", "parts")
            + " if together they make the table (`files:` in the mapping does the same). "
            "Load a file of other data apart, with " + TABLE_OPTION + ".",
        )
    latest, basis = latest_of(inputs)
    note = f"{latest.name} is the latest of {counted(len(inputs), 'file')}, by {basis}"
    return Match(choice, [latest], reader_of, [note])


def latest_of(inputs: Sequence[Input]) -> tuple[Input, str]:
    """Return the most recent input, and what shows that it is."""
    dates = {input: names.date_in(input.file_name) for input in inputs}
    dated = all(dates.values())
    timed = dated or len(inputs) == 1 or any(for_each(lambda input: input.modified, inputs))

    def recency(input: Input) -> tuple[object, ...]:
        order = names.natural_order(names.stem(input.file_name))
        return dates[input] if dated else input.modified or 0, order

    latest = inputs[0] if len(inputs) == 1 else max(inputs, key=recency)
    return latest, "the date in its name" if dated else "the time it was modified" if timed else "its name"
