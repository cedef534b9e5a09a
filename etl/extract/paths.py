"""From the paths on the command line to files."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from etl.engine import Engine
from etl.errors import UsageError, suggestion
from etl.extract.input import InputFile
from etl.extract.names import STDIN, is_data, natural_order

SAMPLES = Path("data/CSVs")


def find_files(paths: Sequence[str | Path], engine: Engine, *, private: bool) -> list[InputFile]:
    """Every file that the paths name, once."""
    if not paths:
        raise UsageError("no file was given", hint="Name a file, a folder, or - for stdin.")
    files = [file for path in dict.fromkeys(map(str, paths)) for file in _at(path, engine, private)]
    distinct: dict[str, InputFile] = {}
    for file in files:
        distinct.setdefault(os.path.abspath(file.path), file)
    return list(distinct.values())


def _at(given: str, engine: Engine, private: bool) -> list[InputFile]:
    if given == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("nothing is piped into stdin", hint="Pipe a file in, or name it in place of -.")
        return [_spooled(sys.stdin.buffer, STDIN, engine)]
    if not given:
        raise UsageError("a file name is empty", hint="Check the shell variable that should hold it.")
    path = Path(given)
    if not os.path.exists(path):
        if "://" in given:
            # It isn't repeated, as it may hold a password.
            raise UsageError(
                "a URL was given in place of a file",
                hint="Name a server with --url. To load from the web, pipe the download into -.",
            )
        sampled = os.path.isfile(SAMPLES / path)
        if not (sampled and private):
            raise UsageError("there is no such file", file=given, hint=_where_else(path, sampled))
        path = SAMPLES / path
    if path.is_dir():
        return _in_folder(path)
    if path.is_file():
        return [InputFile.at(path)]
    with path.open("rb") as pipe:
        return [_spooled(pipe, given, engine)]


def _in_folder(folder: Path) -> list[InputFile]:
    names = sorted(filter(is_data, os.listdir(folder)), key=natural_order)
    if files := [InputFile.at(folder / name) for name in names if not (folder / name).is_dir()]:
        return files
    raise UsageError(
        "the folder has no CSV, TSV, JSON Lines, Parquet or Excel file",
        file=str(folder),
        hint="Name the files themselves if they have other suffixes or lie in folders below it.",
    )


def _spooled(pipe: BinaryIO, name: str, engine: Engine) -> InputFile:
    """A pipe can be read only once, so it is kept in a file."""
    import shutil

    path = engine.path(".piped")
    with path.open("wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return InputFile.at(path, name, piped=True)


def _where_else(path: Path, sampled: bool) -> str:
    if sampled:
        return f"For the sample data, give its path: {SAMPLES / path}"
    if os.path.isdir(path.parent) and (close := suggestion(path.name, os.listdir(path.parent))):
        return f"Did you mean {path.parent / close}?"
    return f"Check the path. It was looked for in {path.absolute().parent}."
