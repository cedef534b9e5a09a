"""Where a table's data comes from, whatever its format.

A source of bytes, such as a URL, is a subclass of `ByteInput` that has `open_raw`. Every format then reads
it. A source of typed rows, such as a database, is a subclass of `Input`, with a subclass of
`formats.typed.TypedReader` that shows its rows to DuckDB. `sources` finds the inputs that a user names.
"""

import contextlib
import functools
import hashlib
import io
import os
import re
import shutil
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, TypeVar, cast

from etl.engine import Engine
from etl.errors import DataError, GuardError, counted, storable
from etl.extract import names
from etl.extract.columns import listed
from etl.extract.parallel import in_parallel
from etl.mapping.model import Mapping
from etl.progress import Advance
from etl.values.durations import format_duration, parse_duration

if TYPE_CHECKING:
    from zipfile import ZipFile

T = TypeVar("T")

ZIP_START = b"PK\x03\x04"
_GZIP_START = b"\x1f\x8b"
_PIPE_BLOCK_BYTES = 1 << 16
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}


class Input:
    """One source of rows for a table."""

    piped = False
    """Nothing shows whether it is whole, as with a pipe."""
    named = True
    """Its name says which table it is for."""
    remote = False
    """It must be fetched before it can be read. That happens once, when its data is first needed."""
    path: Path | None = None
    """Set for the user's own file or folder."""

    def __init__(self, name: str) -> None:
        # A path needn't be valid text, but its name goes into SQL and JSON.
        self.name = storable(name)

    @property
    def file_name(self) -> str:
        """The last step of its path. It is only for choices, since it may hold what `name` hides."""
        return PurePath(self.name).name

    @property
    def source_names(self) -> list[str]:
        """The names that a mapping's `source` is compared with."""
        return [self.name]

    @property
    def modified(self) -> float | None:
        """When it was last written, if that is known."""
        return None

    def fetch(self) -> None:
        """Download it now, if it is a remote file or a folder of them."""

    def version(self) -> str | None:
        """Return text that changes whenever the data does, if that is known without reading the data."""
        return None

    def digest(self) -> str | None:
        """Return a SHA-256 of the data, without parsing it. None where there is none."""
        return None

    def missing_marker(self, ready: str) -> str | None:
        """Return the marker that a mapping's `ready` asks for, if it isn't there."""
        return None

    def check_unchanged(self) -> None:
        """Raise GuardError if it has been written since it was found."""

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuse an input that is written during this block. That outranks any fault found in it."""
        try:
            yield
        except (DataError, FileNotFoundError):
            self.check_unchanged()
            raise
        self.check_unchanged()

    def check_arrival(self, mapping: Mapping) -> None:
        """Raise GuardError if the mapping's `ready` or `max_age` refuses it."""
        if mapping.ready and (marker := self.missing_marker(mapping.ready)):
            raise GuardError(
                f"the file isn't ready: its marker {marker} is missing",
                file=self.name,
                hint="Wait for its writer. If the file is complete, create the marker, "
                "or take `ready:` out of the mapping.",
            )
        if not mapping.max_age or self.modified is None:
            return
        if (age := time.time() - self.modified) > parse_duration(mapping.max_age):
            raise GuardError(
                f"the file is {format_duration(age)} old, and max_age is {mapping.max_age}",
                file=self.name,
                hint="Check the job that writes it. To load it anyway, "
                + ("raise `max_age:`." if self.remote else "`touch` it or raise `max_age:`."),
            )


def for_each(work: Callable[[Input], T], inputs: Sequence[Input]) -> list[T]:
    """Return `work` of each input. Remote ones are waited for side by side."""
    return in_parallel(work, inputs, remote=all(input.remote for input in inputs))


class Content(NamedTuple):
    """What a file holds once it is unpacked."""

    name: str
    start: bytes
    """Its first bytes."""
    size: int | None


class ByteInput(Input, ABC):
    """Bytes that can be read any number of times. They may be packed with gzip or zip."""

    size: int | None = None

    @abstractmethod
    def open_raw(self) -> BinaryIO:
        """Open the bytes as they are, for reading and seeking."""

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Open the unpacked bytes."""
        with self._unpacked() as (binary, _, _):
            yield binary

    @functools.cached_property
    def content(self) -> Content:
        with self._unpacked() as (binary, name, size):
            return Content(name, binary.read(1024), size)

    def digest(self) -> str:
        with self.unchanged(), self.open_raw() as raw:
            return hashlib.file_digest(cast(io.BufferedReader, raw), "sha256").hexdigest()

    def copy_to(self, target: Path) -> Path:
        """Write the unpacked bytes to a file, for a library that needs a path."""
        with self.open() as source, target.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        return target

    @contextlib.contextmanager
    def _unpacked(self) -> Iterator[tuple[BinaryIO, str, int | None]]:
        with self.open_raw() as raw:
            start = raw.read(len(ZIP_START))
            raw.seek(0)
            if start.startswith(_GZIP_START):
                import gzip

                with self._reporting_damage("gzip", gzip.BadGzipFile):
                    yield cast(BinaryIO, gzip.GzipFile(fileobj=raw)), self.name, None
                return
            if start == ZIP_START and not self.name.lower().endswith(names.WORKBOOK_SUFFIXES):
                import zipfile

                with self._reporting_damage("zip", zipfile.BadZipFile), zipfile.ZipFile(raw) as archive:
                    if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
                        member = self._only_member(archive)
                        with self._open_member(archive, member) as binary:
                            yield binary, member, archive.getinfo(member).file_size
                        return
                raw.seek(0)
            yield raw, self.name, self.size

    @contextlib.contextmanager
    def _reporting_damage(self, packing: str, own_error: type[Exception]) -> Iterator[None]:
        try:
            yield
        except (EOFError, zlib.error, own_error) as error:
            raise DataError(
                f"the {packing} data is cut off or damaged ({error})", file=self.name, hint="Fetch it again."
            ) from None

    def _only_member(self, archive: "ZipFile") -> str:
        """Find an archive's one file of data. It may have a README or a licence beside it."""
        files = [
            name
            for name in archive.namelist()
            if not (
                name.endswith("/") or name.startswith("__MACOSX/") or names.is_hidden(PurePath(name).name)
            )
        ]
        data = [name for name in files if names.is_data(PurePath(name).name)]
        data = data or [
            name for name in files if not re.match("(?i)read.?me|licen[cs]e", PurePath(name).name)
        ]
        if len(data) != 1:
            raise DataError(
                f"the zip archive holds {counted(len(data), 'file')} of data, and not one",
                file=self.name,
                hint=f"Unpack it, and load what you need of: {listed(files)}",
            )
        return data[0]

    def _open_member(self, archive: "ZipFile", member: str) -> BinaryIO:
        try:
            return cast(BinaryIO, archive.open(member))
        except RuntimeError:
            raise DataError(
                "the zip archive has a password, or an unusual compression",
                file=self.name,
                hint="Unpack it first.",
            ) from None


class LocalFile(ByteInput):
    """The user's own file."""

    path: Path

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path = path
        self._found_as = path.stat()
        self.size = self._found_as.st_size

    @property
    def modified(self) -> float:
        return self._found_as.st_mtime

    def open_raw(self) -> BinaryIO:
        return self.path.open("rb")

    def missing_marker(self, ready: str) -> str | None:
        marker = self.path.parent / ready.replace("{file}", self.path.name)
        return None if os.path.exists(marker) else str(marker)

    def check_unchanged(self) -> None:
        try:
            now = self.path.stat()
        except FileNotFoundError:
            outcome = "is now gone"
        else:
            if _identity(now) == _identity(self._found_as):
                return
            outcome = f"now has {now.st_size:,}"
        raise GuardError(
            f"the file changed while it was read: it had {self.size:,} bytes and {outcome}",
            file=self.name,
            hint='Load it again when its writer has finished. `ready: "{file}.done"` in the mapping makes '
            "every load check for a marker first.",
        ) from None


class WorkFile(ByteInput):
    """Bytes that this command wrote to its own folder, under the name of what they came from."""

    def __init__(self, path: Path, name: str) -> None:
        super().__init__(name)
        self._copy = path
        self.size = path.stat().st_size

    def open_raw(self) -> BinaryIO:
        return self._copy.open("rb")


class Pipe(WorkFile):
    """What came through a pipe. It is kept in a file, because a pipe can be read only once."""

    piped = True
    named = False

    def __init__(self, pipe: BinaryIO, name: str, engine: Engine, advance: Advance = lambda _: None) -> None:
        path = engine.path(".piped")
        with path.open("wb") as copy:
            while block := pipe.read(_PIPE_BLOCK_BYTES):
                advance(copy.write(block))
        super().__init__(path, name)


def _identity(stat: os.stat_result) -> tuple[int, int, int]:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns
