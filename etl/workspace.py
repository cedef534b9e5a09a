"""A private folder for one command's copies and spills. One that a killed command left goes with the next."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

_PREFIX = "etl-work-"
_LOCK = "in-use"


class Workspace:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix=_PREFIX)
        self.path = Path(self._folder.name)
        # The lock gets its name only once it is held, so that no one takes this folder for abandoned.
        self._lock = (self.path / "new").open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        (self.path / "new").rename(self.path / _LOCK)
        for other in self.path.parent.glob(f"{_PREFIX}*"):
            _remove_if_abandoned(other)

    def close(self) -> None:
        with self._lock:
            self._folder.cleanup()


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError):
        if folder.lstat().st_uid == os.getuid():
            with (folder / _LOCK).open("r+") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
