"""Saves an answer so that no reader sees half of it."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from etl.errors import UsageError


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path`, and its permissions, if the block ends well."""
    target = Path(os.path.realpath(path))
    if (path.exists() and not path.is_file()) or not target.parent.is_dir():
        raise UsageError(f"can't save to {path}", hint="Name a regular file, in a folder that exists.")
    partial = target.with_name(f".etl-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
