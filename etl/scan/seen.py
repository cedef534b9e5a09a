"""The keys that a scan has met. SCAN can return a key twice, when the server's table shrinks."""

import sqlite3

from etl.errors import ServerError

_CACHE_KILOBYTES = 48_000
_KEYS_PER_STATEMENT = 250


class SeenKeys:
    """Held in a temporary database, which goes to disk once it outgrows its cache."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._db.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KILOBYTES};"
            "CREATE TABLE seen (key BLOB PRIMARY KEY, batch INTEGER) WITHOUT ROWID; BEGIN"
        )
        self._batch = 0

    def add(self, keys: list[str]) -> list[str]:
        """Remember the keys, and return those that are new."""
        try:
            return [
                key
                for start in range(0, len(keys), _KEYS_PER_STATEMENT)
                for key in self._add(keys[start : start + _KEYS_PER_STATEMENT])
            ]
        except sqlite3.OperationalError as error:
            raise ServerError(
                f"ran out of working space: {error}", hint="Point TMPDIR at a disk with room for the keys."
            ) from error

    def close(self) -> None:
        self._db.close()

    def _add(self, keys: list[str]) -> list[str]:
        self._batch += 1
        names = [key.encode("utf-8", "surrogateescape") for key in keys]
        insert = "INSERT OR IGNORE INTO seen (batch, key) VALUES " + ",".join(["(?1, ?)"] * len(names))
        if self._db.execute(insert, [self._batch, *names]).rowcount == len(keys):
            return keys
        select = f"SELECT key FROM seen WHERE batch = ? AND key IN ({','.join('?' * len(names))})"
        new = self._db.execute(select, [self._batch, *names])
        return [name.decode("utf-8", "surrogateescape") for (name,) in new]
