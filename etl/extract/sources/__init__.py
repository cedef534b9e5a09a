"""Finding the inputs that a command or a mapping names: files, URLs, databases and commands.

Nothing is downloaded or run here. A remote input fetches itself when its data is first needed. Each kind has
its module, which is imported only when it is used.
"""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path, PurePath

from msgspec.structs import replace

from etl import limits
from etl.engine import Engine
from etl.errors import UsageError, option, suggestion
from etl.extract import names
from etl.extract.inputs import Input, LocalFile, Pipe
from etl.extract.model import ReadOptions
from etl.extract.sources.folders import LocalDisk, Patterns, inputs_in, inputs_matching, is_pattern
from etl.extract.sources.secrets import is_remote, is_web, shown, variables_of_command, variables_of_url
from etl.mapping.model import InputSpec
from etl.mapping.variables import VARIABLE, expanded
from etl.progress import Progress
from etl.values.durations import parse_duration

SAMPLES = Path("data/CSVs")
_FILE_SCHEMES = ("http", "https", "s3", "gs", "gcs", "az", "sftp")
_NO_FILE = "there is no such file"
_SQLITE_START = b"SQLite format 3\0"


def check_input_name(given: str) -> None:
    """Raise UsageError if an argument can't name any input."""
    if given == "":
        raise UsageError("a file name is empty", hint="Check the shell variable that should hold it.")
    if re.match(r"(?i)(redis|valkey|unix)\w*(\+\w+)?://", given):
        raise UsageError(
            "a server's URL was given in place of a file",
            hint="Name a server with " + option("url", ...) + ".",
        )


class Sources:
    """Finds the inputs of one command. An input that is named twice is fetched once."""

    def __init__(self, engine: Engine, progress: Progress, options: ReadOptions) -> None:
        self._engine = engine
        self._progress = progress
        self._options = options
        self._opened: dict[tuple[InputSpec, Path], Sequence[Input]] = {}

    def find(
        self,
        paths: Sequence[str | Path | Input],
        *,
        private: bool = False,
        patterns: Patterns = tuple,
        table: str | None = None,
    ) -> list[Input]:
        """Return each input that a command's arguments and options name, once.

        On the `private` server a missing file may be one of the samples. `table` is the one that they
        are for, if their names don't choose it.
        """
        if (self._options.command is None) != bool(paths):
            raise UsageError(
                "a file and a command were both given" if paths else "no file was given",
                hint="Name a file, a folder, a URL or - for stdin, or give " + option("command", ...) + ".",
            )
        distinct: dict[object, Input] = {}
        for given in dict.fromkeys(it if isinstance(it, Input) else str(it) for it in paths) or [None]:
            if isinstance(given, Input):
                self._refuse_options("query", "from_table", reason="is only for a database")
                inputs: Sequence[Input] = [given]
            else:
                inputs = self._inputs(self.spec_of(given), Path(), private, patterns, table)
            for found in inputs:
                distinct.setdefault(os.path.abspath(found.path) if found.path else found, found)
        return list(distinct.values())

    def open(self, spec: InputSpec, root: Path, table: str, patterns: Patterns = tuple) -> Sequence[Input]:
        """Return the inputs of a mapping's `input`. Paths count from `root`, and a command runs there."""
        self._refuse_options("query", "from_table", "command", reason="doesn't apply to a mapping's `input`")
        if (spec, root) not in self._opened:
            # A command's variables are left to the shell, which keeps their values from being run.
            file, database = (
                text and os.path.expanduser(expanded(text)) for text in (spec.file, spec.database)
            )
            if file == "-" or (file and _is_database(file, root)):
                raise UsageError(
                    "`input` names "
                    + ("standard input" if file == "-" else "a database, and no query or table"),
                    hint="Write input: {command: …}, or input: {database: …, table: NAME}.",
                )
            query = spec.query and expanded(spec.query)
            written = spec.file or spec.database or ""
            filled = replace(spec, file=file, database=database, query=query)
            try:
                self._opened[spec, root] = self._inputs(filled, root, False, patterns, table, written)
            except UsageError as error:
                # A mistyped URL is taken for a path, and nothing tells which part of it is secret.
                if error.file and (variables := VARIABLE.findall(written)):
                    error.file = shown(written, table)
                    if error.message == _NO_FILE:
                        error.hint = f"Check the value of {' and '.join(dict.fromkeys(variables))}."
                raise
        return self._opened[spec, root]

    def spec_of(self, given: str | None) -> InputSpec:
        """Say what an argument names, together with the options. None stands for the command."""
        options = self._options
        for name in ("query", "from_table", "command"):
            if (text := getattr(options, name)) is not None and (not text.strip() or "\0" in text):
                raise UsageError(
                    option(name, ...) + " needs some text", hint="Check the variable that should hold it."
                )
        if given is not None:
            check_input_name(given)
        missing = given not in (None, "-") and not (is_remote(given or "") or os.path.exists(given or ""))
        if not (
            given and (_is_database(given, Path()) or (missing and (options.query or options.from_table)))
        ):
            self._refuse_options("query", "from_table", reason="is only for a database")
            return InputSpec(file=given, command=options.command, timeout=options.fetch_timeout)
        if options.query:
            self._refuse_options("from_table", reason="can't go with a query")
        table = None if options.query else options.from_table or options.table
        return InputSpec(database=given, query=options.query, table=table, timeout=options.fetch_timeout)

    def _refuse_options(self, *names: str, reason: str) -> None:
        for name in names:
            if getattr(self._options, name) is not None:
                raise UsageError(option(name, ...) + f" {reason}", hint="Leave it out.")

    def _inputs(
        self,
        spec: InputSpec,
        root: Path,
        private: bool,
        patterns: Patterns,
        table: str | None,
        written: str = "",
    ) -> Sequence[Input]:
        """Return the inputs of `spec`. `written` is its URL as a mapping has it, with `${NAME}` in it."""
        if spec.file == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise UsageError(
                    "nothing is piped into stdin", hint="Pipe a file in, or name it in place of -."
                )
            return [Pipe(sys.stdin.buffer, names.STDIN, self._engine)]
        timeout = self._options.fetch_timeout or spec.timeout
        # A pipe on the command line is waited for as long as stdin is, unless a limit is given.
        is_pipe = bool(spec.file and (written or timeout) and _is_pipe(root / spec.file))
        if spec.file and not (is_remote(spec.file) or is_pipe):
            return self._local(spec.file, root, private, patterns)
        from etl.extract.sources.fetching import Fetcher, read_pipe

        usual = limits.DOWNLOAD_WAIT_SECONDS if spec.file and not is_pipe else limits.EXPORT_WAIT_SECONDS
        if not (seconds := parse_duration(timeout) if timeout else usual):
            raise UsageError(option("fetch_timeout", ...) + " must be above zero")
        given = spec.file or spec.database or spec.command or ""
        variables = variables_of_command(given) if spec.command else variables_of_url(written)
        fetcher = Fetcher(self._engine, self._progress, given, seconds, variables, spec.query, table)
        if is_pipe:
            return [read_pipe(fetcher, root / given)]
        if spec.command:
            from etl.extract.sources.command import CommandOutput

            return [CommandOutput(fetcher, root)]
        if spec.database:
            from etl.extract.sources.databases import DatabaseRows

            return [DatabaseRows(fetcher, root, spec.query, spec.table)]
        if is_web(fetcher.given):
            from etl.extract.sources.web import web_inputs

            return web_inputs(fetcher)
        from etl.extract.sources.stores import store_inputs

        return store_inputs(fetcher, patterns)

    def _local(self, given: str, root: Path, private: bool, patterns: Patterns) -> Sequence[Input]:
        path = root / given
        if not os.path.exists(path):
            if is_pattern(given) and (found := inputs_matching(LocalDisk(), PurePath(given), root)):
                return found
            is_sample = os.path.isfile(SAMPLES / given)
            if not (is_sample and private):
                raise UsageError(_NO_FILE, file=str(path), hint=_where_else(path, is_sample))
            path = SAMPLES / given
        if path.is_dir():
            return inputs_in(LocalDisk(), path, patterns)
        if path.is_file():
            return [LocalFile(path)]
        with path.open("rb") as pipe:
            return [Pipe(pipe, given, self._engine)]


def _is_pipe(path: Path) -> bool:
    return os.path.exists(path) and not (path.is_file() or path.is_dir())


def _is_database(given: str, root: Path) -> bool:
    """Say whether this is the URL of anything but a file, or the path of an SQLite file."""
    if is_remote(given):
        return given.partition(":")[0].lower() not in _FILE_SCHEMES
    if given == "-" or not os.path.isfile(root / given):
        return False
    with (root / given).open("rb") as file:
        return file.read(len(_SQLITE_START)) == _SQLITE_START


def _where_else(path: Path, is_sample: bool) -> str:
    if is_sample:
        return f"For the sample data, give its path: {SAMPLES / path}"
    if os.path.isdir(path.parent) and (close := suggestion(path.name, os.listdir(path.parent))):
        return f"Did you mean {path.parent / close}?"
    return f"Check the path. It was looked for in {path.absolute().parent}."
