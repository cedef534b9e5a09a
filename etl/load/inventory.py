"""Reads back all of a table's ids and index entries, in the background while its file is being read."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future
from typing import Self, TypeVar

from etl.engine import Engine
from etl.load.read_back import Spool, StoredIndex, listed, read_keys
from etl.server.keys import is_output_record
from etl.server.paging import read_sets
from etl.server.topology import Server
from etl.server.traffic import Threads, pace
from etl.table.kinds.base import Index
from etl.table.layout import Layout
from etl.table.outputs.kinds import Output
from etl.table.outputs.record import recorded_values

T = TypeVar("T")

_READERS_ON_A_SLOW_LINK = 8


class Inventory:
    """Reads each tracking set and index once, in a thread of its own."""

    def __init__(self, engine: Engine, server: Server) -> None:
        self._engine = engine
        self._server = server
        self._thread = Threads(1)
        self._more_threads = Threads(_READERS_ON_A_SLOW_LINK)
        self._closed = threading.Event()
        self._sets: dict[str, Future[Spool]] = {}
        self._indexes: dict[str, Future[StoredIndex]] = {}
        self._assumed: dict[str, list[str]] = {}
        self._entries_a_row = 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        for threads in (self._thread, self._more_threads):
            threads.shutdown(cancel_futures=True)

    def assume(self, tracking_set: str, members: str) -> None:
        """Read a tracking set as if it also had the `member`s of a relation, each in its `part`.

        The set is named by its key in partition 0.
        """
        self._assumed.setdefault(tracking_set, []).append(members)
        self._sets.pop(tracking_set, None)
        self._indexes.pop(tracking_set, None)

    def start(self, layout: Layout) -> None:
        """Begin to read a table's ids and all of its indexes."""
        self._entries_a_row = 1 + len(layout.indexes)
        self.ids(layout)
        for index in layout.indexes.values():
            self.index(index)
        for output in layout.outputs.values():
            self.output_values(output)

    def ids(self, layout: Layout) -> Future[Spool]:
        """Read the ids that are tracked under a layout."""
        return self._set([layout.ids_key(partition) for partition in layout.keys.partitions])

    def values(self, index: Index) -> Future[Spool]:
        """Read the values for which an index may have a key."""
        return self._set([index.values_key(partition) for partition in index.layout.keys.partitions])

    def output_values(self, output: Output) -> Future[Spool]:
        """Read the values for which an output may have a key."""
        return self._set([output.record_key])

    def index(self, index: Index) -> Future[StoredIndex]:
        """Read an index's values and all of its entries."""
        if (name := index.values_key(0)) not in self._indexes:
            self._indexes[name] = self._threads().submit(self._read_index, index)
        return self._indexes[name]

    def _threads(self) -> Threads:
        """Choose the threads for the next read."""
        # Near the server, more threads would only compete for the interpreter.
        has_many = len(self._indexes) + len(self._sets) > 1
        return self._more_threads if has_many and self._server.is_link_slow else self._thread

    def _set(self, keys: list[str]) -> Future[Spool]:
        if keys[0] not in self._sets:
            self._sets[keys[0]] = self._threads().submit(self._read_sets, keys)
        return self._sets[keys[0]]

    def _read_sets(self, keys: list[str]) -> Spool:
        spool = Spool(self._engine)
        for partition, members in self._members(keys):
            spool.add_texts(partition, members)
            pace(len(members) / self._entries_a_row, "entries")
        return spool

    def _read_index(self, index: Index) -> StoredIndex:
        stored = StoredIndex(Spool(self._engine), Spool(self._engine))
        for partition, values in self._members(list(map(index.values_key, index.layout.keys.partitions))):
            stored.values.add_texts(partition, values)
            keys = set(index.keys(partition, values))
            pages = read_keys(self._server, index.structure, list(keys), stored.wrong_type)
            for page in self._until_closed(pages):
                stored.entries.add(partition, page)
                pace(sum(map(len, page.members)) / self._entries_a_row, "entries")
        return stored

    def _members(self, keys: list[str]) -> Iterator[tuple[int, Sequence[str]]]:
        """Yield pages of one tracking set's members, given its key in each partition."""
        if is_output_record(keys[0]):
            yield from ((0, page) for page in self._until_closed(recorded_values(self._server, keys[0])))
        else:
            yield from self._until_closed(read_sets(self._server, keys))
        for relation in self._assumed.get(keys[0], ()):
            yield from listed(self._engine, relation, "member")

    def _until_closed(self, pages: Iterator[T]) -> Iterator[T]:
        for page in pages:
            if self._closed.is_set():
                raise CancelledError
            yield page
