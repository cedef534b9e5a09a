"""Finding the files of a folder or a pattern, on this machine or in a remote store."""

import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import unquote

from etl.errors import DataError, GuardError, UsageError, storable
from etl.extract import names
from etl.extract.inputs import ByteInput, Input, LocalFile, for_each
from etl.extract.parallel import in_parallel

Patterns = Callable[[], Sequence[str]]
"""Gives the mappings' `source` patterns. It is called only for a folder, since it reads every mapping."""

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class FileSystem(ABC):
    """A place that has folders and files."""

    remote = True

    @abstractmethod
    def entries(self, folder: PurePath) -> dict[str, bool]:
        """Say of each name in a folder whether it is a folder too. A missing folder has none."""

    @abstractmethod
    def exists(self, path: PurePath) -> bool: ...

    @abstractmethod
    def file(self, path: PurePath) -> ByteInput: ...

    @abstractmethod
    def name(self, path: PurePath) -> str:
        """Return a path as messages give it."""

    def listing(self, folder: PurePath) -> list[tuple[str, bool]]:
        """Return a folder's entries in the order of their names."""
        return sorted(self.entries(folder).items(), key=lambda entry: names.natural_order(entry[0]))

    def listings(self, folders: Sequence[PurePath]) -> Iterator[tuple[PurePath, bool]]:
        """Yield the path of each entry of these folders, and whether it is a folder too."""
        for folder, listing in zip(
            folders, in_parallel(self.listing, folders, remote=self.remote), strict=True
        ):
            yield from ((folder / name, is_folder) for name, is_folder in listing)

    def missing_marker(self, ready: str, path: PurePath, folders: Sequence[PurePath]) -> str | None:
        """Return the marker that `ready` asks for, unless one of these folders has it."""
        markers = [folder / ready.replace("{file}", path.name) for folder in folders]
        return None if any(map(self.exists, markers)) else self.name(markers[0])


class LocalDisk(FileSystem):
    """This machine's files."""

    remote = False

    def entries(self, folder: PurePath) -> dict[str, bool]:
        try:
            return {name: os.path.isdir(folder / name) for name in os.listdir(folder)}
        except (FileNotFoundError, NotADirectoryError):
            return {}

    def exists(self, path: PurePath) -> bool:
        return os.path.exists(path)

    def file(self, path: PurePath) -> ByteInput:
        return LocalFile(Path(path))

    def name(self, path: PurePath) -> str:
        return str(Path(path).resolve() if path.name in ("", "..") else path)


class Part(NamedTuple):
    """One file of a `PartFolder`."""

    file: ByteInput
    partition: dict[str, str | None]
    """The columns that its folders give it: `dt=2024-01-02/` gives `dt`."""


class PartFolder(Input):
    """A folder whose files together make one table, as Spark and Hive write it."""

    def __init__(self, system: FileSystem, folder: PurePath, files: Sequence[PurePath]) -> None:
        super().__init__(system.name(folder))
        self._system, self._folder, self._files = system, folder, files
        self.remote = system.remote
        self.path = None if system.remote else Path(folder)
        self.parts = [Part(system.file(file), _partition(file.relative_to(folder))) for file in files]

    @property
    def file_name(self) -> str:
        return self._folder.name if self.remote else super().file_name

    @property
    def source_names(self) -> list[str]:
        return [self.name, self.parts[0].file.name]

    @property
    def modified(self) -> float:
        return max(part.file.modified or 0 for part in self.parts)

    def fetch(self) -> None:
        for_each(lambda file: file.fetch(), [part.file for part in self.parts])

    def version(self) -> str | None:
        return self._combined(part.file.version() for part in self.parts)

    def digest(self) -> str | None:
        self.fetch()
        return self._combined(part.file.digest() for part in self.parts)

    def _combined(self, marks: Iterable[str | None]) -> str | None:
        listed = list(marks)
        partitions = [part.partition for part in self.parts]
        return hashlib.sha256(ascii((listed, partitions)).encode()).hexdigest() if all(listed) else None

    def missing_marker(self, ready: str) -> str | None:
        return self._system.missing_marker(ready, self._folder, [self._folder, self._folder.parent])

    def check_unchanged(self) -> None:
        if _part_files(self._system, self._folder) != self._files:
            raise GuardError(
                "the folder's files changed while they were read",
                file=self.name,
                hint="Load it again when its writer has finished.",
            ) from None
        for part in self.parts:
            part.file.check_unchanged()


def inputs_in(system: FileSystem, folder: PurePath, patterns: Patterns) -> Sequence[Input]:
    """Return the inputs of a folder: one for a folder of parts, and otherwise one for each file of data."""
    if parts := _part_files(system, folder):
        return [PartFolder(system, folder, parts)]
    sources = patterns()
    if files := [
        name for name, is_folder in system.listing(folder) if names.is_data(name, sources) and not is_folder
    ]:
        return [system.file(folder / name) for name in files]
    raise UsageError(
        "the folder has no CSV, TSV, JSON Lines, Parquet or Excel file",
        file=system.name(folder),
        hint="Name the files themselves if they have other suffixes or lie in folders below it.",
    )


def is_pattern(path: str) -> bool:
    return re.search(r"[*?]|\[.+\]", path) is not None


def inputs_matching(system: FileSystem, pattern: PurePath, base: PurePath) -> list[Input]:
    """Return the files, and the folders of parts, that a pattern matches below the folder `base`."""
    found = [(base, True)]
    steps = pattern.parts
    for number, step in enumerate(steps, 1):
        folders = [path for path, is_folder in found if is_folder]
        if number < len(steps) and not is_pattern(step):
            found = [(folder / step, True) for folder in folders]
            continue
        found = [
            (path, is_folder)
            for path, is_folder in system.listings(folders)
            if path.name == step or (fnmatchcase(path.name, step) and not names.is_hidden(path.name))
        ]
    inputs: list[Input] = []
    for path, is_folder in found:
        if is_folder:
            inputs += [PartFolder(system, path, parts)] if (parts := _part_files(system, path)) else []
        elif is_wanted(path.name, pattern.name):
            inputs.append(system.file(path))
    return inputs


def is_wanted(name: str, pattern: str) -> bool:
    """Say whether a file that fits a pattern is data. A closing `*` would take markers and the like too."""
    return not (names.is_rejects(name) or (pattern.endswith("*") and names.is_marker(name)))


def _part_files(system: FileSystem, folder: PurePath) -> list[PurePath]:
    """List the files of a folder that is one table. The list is empty for any other folder."""
    entries = dict(system.listing(folder))
    if entries.get("_temporary"):
        raise GuardError(
            "the folder has _temporary in it, so the job that writes it is still running, or it failed",
            file=system.name(folder),
            hint="Load it again when that job has finished. If it has, remove _temporary.",
        ) from None
    files = _files_below(system, [(folder / name, is_folder) for name, is_folder in entries.items()])
    at_top = [file.name for file in files if file.parent == folder]
    # People give text files such names too, so for those it takes a partition or the marker of a job.
    marked = len(at_top) < len(files) or "_SUCCESS" in entries
    marked = marked or all(names.suffix(name) in names.PARQUET_SUFFIXES for name in at_top)
    if not (files and marked and all(map(names.is_part, at_top))):
        return []
    if entries.get("_delta_log") or entries.get(".hoodie"):
        raise DataError(
            "the folder is a Delta or Hudi table, whose files hold deleted and replaced rows too",
            file=system.name(folder),
            hint="Write the table out as plain Parquet, and load that.",
        )
    return files


def _files_below(system: FileSystem, entries: list[tuple[PurePath, bool]]) -> list[PurePath]:
    """Walk a folder's entries and its `name=value` subfolders, one level at a time."""
    files, in_partition = [], False
    while entries:
        folders = []
        for path, is_folder in entries:
            name = path.name
            if names.is_hidden(name):
                continue
            if is_folder:
                folders += [path] if "=" in name[1:] else []
            # Hive writes parts that have no suffix.
            elif not name.startswith("_") and (
                names.is_data(name, ["*.json"] if names.is_part(name) else [])
                or (in_partition and not names.suffix(name))
            ):
                files.append(path)
        entries, in_partition = [*system.listings(folders)], True
    return sorted(files, key=lambda file: [*map(names.natural_order, file.parts)])


def _partition(file: PurePath) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in file.parts[:-1])
    return {_unquoted(name): None if value == _NULL_PARTITION else _unquoted(value) for name, value in pairs}


def _unquoted(text: str) -> str:
    return storable(unquote(text))
