"""One input file, opened as bytes whether or not it is compressed."""

import contextlib
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from etl.errors import DataError, GuardError

_GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class InputFile:
    name: str
    """As messages give it."""
    path: Path
    found_as: os.stat_result
    piped: bool = False
    """`path` is our own copy of what came through a pipe."""

    @classmethod
    def at(cls, path: Path, name: str | None = None, *, piped: bool = False) -> "InputFile":
        # A path needn't be valid text, but its name goes into SQL and JSON.
        return cls((name or str(path)).encode(errors="replace").decode(), path, path.stat(), piped)

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self.path.open("rb") as file:
            if not file.peek(len(_GZIP)).startswith(_GZIP):
                yield file
                return
            import gzip

            try:
                yield cast(BinaryIO, gzip.GzipFile(fileobj=file))
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise DataError(
                    f"the gzip data is cut off or damaged ({error})", file=self.name, hint="Fetch it again."
                ) from None

    def copy_to(self, target: Path) -> Path:
        import shutil

        with self.open() as source, target.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        return target

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuse a file that is being written. That comes before any fault found in it meanwhile."""
        try:
            yield
        except (DataError, FileNotFoundError):
            self._refuse_if_changed()
            raise
        self._refuse_if_changed()

    def _refuse_if_changed(self) -> None:
        before = self.found_as
        try:
            now = self.path.stat()
        except FileNotFoundError:
            outcome = "is now gone"
        else:
            if (now.st_ino, now.st_size, now.st_mtime_ns) == (
                before.st_ino,
                before.st_size,
                before.st_mtime_ns,
            ):
                return
            outcome = f"now has {now.st_size:,}"
        raise GuardError(
            f"the file changed while it was read: it had {before.st_size:,} bytes and {outcome}",
            file=self.name,
            hint='Load it again when its writer has finished. `ready: "{file}.done"` in the mapping makes '
            "every load check for a marker first.",
        ) from None
