"""What this user has loaded into which server. It is kept on this machine, in the folder that `home` gives.

Two things rely on it. Cron drops the environment, so a job that lost its REDIS_URL would otherwise go on
feeding the private server. And Redis can evict every key in which it remembers a table, while the rows stay.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from etl.errors import UsageError, option
from etl.mapping.names import is_name
from etl.server.lockstep import in_lockstep
from etl.server.private import home
from etl.server.topology import Request, Server
from etl.table.catalog import FORMAT_VERSION, Catalog, Record, Table, decode_record
from etl.table.tracking import tracked_rows

_SAMPLED_ROWS = 64


class _Note(msgspec.Struct):
    format: int
    record: msgspec.Raw
    row_keys: list[str]
    """A sample of the table's row keys. If none of them exists, the table is gone rather than damaged."""

    def decoded(self, name: str) -> Record:
        return decode_record(name, self.format, bytes(self.record))


class History:
    """The notes on the tables that this user loaded into one server and namespace."""

    def __init__(self, server: Server) -> None:
        self._server = server
        place = f"{server.address}\0{server.namespace or ''}".encode(errors="replace")
        self._folder = home() / "tables" / hashlib.sha256(place).hexdigest()[:16]

    def names(self) -> list[str]:
        """Return the tables that were loaded here and not dropped from here."""
        with suppress(OSError):
            return sorted(name.removesuffix(".json") for name in os.listdir(self._folder) if name[0] != ".")
        return []

    def find_table(self, catalog: Catalog, name: str) -> Table | None:
        """Return a table by whichever record of it survives: the catalog's, its copy, or the note here."""
        return catalog.find_all([name]).get(name) or self._surviving_table(name)

    def find_tables(
        self, catalog: Catalog, more: Iterable[str] = (), *, list_lost: bool = False
    ) -> tuple[list[str], dict[str, Table]]:
        """Return the list of tables, and the tables that it, the notes here or `more` name and that exist.

        `list_lost` says that the caller has already met a table which the list lacks.
        """
        noted = self.names()
        listed, tables = catalog.find_listed([*noted, *filter(is_name, more)])
        if list_lost or tables.keys() - set(listed):
            # The list of tables was lost, so there may be others that nothing here names.
            tables |= catalog.find_all(catalog.scan_names())
        lost = in_lockstep(
            self._server, self._surviving_table, [name for name in noted if name not in tables]
        )
        return listed, tables | {table.table: table for table in lost if table}

    def last_record(self, name: str) -> Record | None:
        """Return the table's record as it was last loaded from here."""
        note = self._note(name)
        return note.decoded(name) if note else None

    def _surviving_table(self, name: str) -> Table | None:
        """Return the table as it was last loaded, if any of its sampled rows is still there."""
        note = self._note(name)
        reads = [Request.of(key, [("EXISTS", key)]) for key in (note.row_keys if note else ())]
        if note and reads and [1] in self._server.fan_out(reads):
            return Table(note.decoded(name), self._server, ready=True)
        return None

    def _note(self, name: str) -> _Note | None:
        try:
            return msgspec.json.decode(self._path(name).read_bytes(), type=_Note) if is_name(name) else None
        except (OSError, msgspec.DecodeError):
            return None

    def remember(self, table: Table) -> None:
        """Note a table that was just loaded."""
        server = self._server
        sample = [key for page in tracked_rows(server, table, sample=_SAMPLED_ROWS) for key in page.keys]
        note = _Note(FORMAT_VERSION, msgspec.Raw(msgspec.json.encode(table.record)), sample)
        # A load must work for a user who has no home to write in.
        with suppress(OSError):
            home().mkdir(0o700, parents=True, exist_ok=True)
            _replace(self._path(table.table), msgspec.json.encode(note))
            if not server.private:
                _replace(_named_server_path(table.table), server.address.encode())

    def forget(self, name: str) -> None:
        """Remove the note on a table that was dropped."""
        with suppress(OSError):
            self._path(name).unlink()

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.json"


def check_server_is_meant(server: Server, tables: Iterable[str]) -> None:
    """Refuse to use the private server by default for a table that this user loads into another server."""
    if server.named:
        return
    for table in tables:
        if (path := _named_server_path(table)).exists():
            raise UsageError(
                f"no server is named, but you have loaded {table} into {path.read_text()}",
                hint="Name that server with "
                + option("url", ...)
                + " or REDIS_URL, or say "
                + option("url", "private")
                + " if you mean the private one.",
            )


def _named_server_path(table: str) -> Path:
    return home() / "named-servers" / table


def _replace(path: Path, content: bytes) -> None:
    """Write a file that only this user can read, in such a way that no one sees half of it."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_bytes(content)
    draft.replace(path)
