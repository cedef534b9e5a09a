"""Reads that all see one instant, made of plain read commands.

Every write transaction raises its partition's version. A snapshot reads the version before its first read
of a partition and after each one, in the same pipeline, and the work starts again if it has moved.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from etl.errors import EtlError, ServerError
from etl.query.vacancies import Vacancy, check_vacancies
from etl.store.catalog import Catalog, Table
from etl.store.node import Loan, Node
from etl.store.server import Server
from etl.store.wire import Command, Disconnected, Refusal, Wire, pack, pack_all, raise_refusal

T = TypeVar("T")

_LONGEST_PAUSE_SECONDS = 0.05
_BATCHES_AHEAD = 2


class Read(NamedTuple):
    """Packed commands on one partition of a table."""

    table: Table
    partition: int
    payload: bytes
    replies: int

    @classmethod
    def of(cls, table: Table, partition: int, commands: Sequence[Command]) -> "Read":
        return cls(table, partition, pack_all(commands), len(commands))


class _Moved(Exception):
    """A table changed while it was being read."""

    def __init__(self, table: str, *, layout: bool) -> None:
        self.table = table
        self.layout = layout


_Sent = list[tuple[Wire, Read, str, bool]]


@lru_cache(maxsize=4096)
def _state(table: Table, partition: int) -> tuple[str, bytes]:
    key = table.state_key(partition)
    return key, pack(("HMGET", key, "layout", "version"))


class Snapshot:
    """One attempt at reading. It keeps its connections until `at_one_instant` ends it."""

    def __init__(self, server: Server, tables: dict[str, Table]) -> None:
        self.server = server
        self.tables = tables
        self.vacancies: set[Vacancy] = set()
        """To be checked once the snapshot has ended."""
        self._states: dict[str, Any] = {}
        self._touched: dict[str, Read] = {}
        self._loans: list[Loan] = []
        self._wires: dict[Node, Wire] = {}
        self._unread: deque[_Sent] = deque()
        self._connecting = False

    def run(self, table: Table, partition: int, commands: Sequence[Command]) -> list[Any]:
        """A pipeline on one partition."""
        return self.fan_out([Read.of(table, partition, commands)])[0]

    def fan_out(self, reads: Sequence[Read], *, check: bool = True) -> list[list[Any]]:
        """Each read's replies, in one round trip. With `check` off, errors come as `Refusal`s in place."""
        self._drain()
        self._send(reads)
        return self._receive(check=check)

    def stream(self, batches: Iterable[Sequence[Read]]) -> Iterator[list[list[Any]]]:
        """`fan_out` for each batch, with the next already at the server. Make no other read meanwhile."""
        self._drain()
        if self.server.keys.cluster:
            self._borrow(set(self.server.primaries()))
        waiting = 0
        for reads in batches:
            self._send(reads)
            if (waiting := waiting + 1) > _BATCHES_AHEAD:
                waiting -= 1
                yield self._receive()
        for _ in range(waiting):
            yield self._receive()

    def _send(self, reads: Sequence[Read]) -> None:
        if len(reads) == 1:
            key, state = _state(reads[0].table, reads[0].partition)
            if (node := self.server.node_of(key)) not in self._wires:
                self._borrow({node})
            wire, first = self._wires[node], key not in self._touched
            self._touched[key] = reads[0]
            self._unread.append([(wire, reads[0], key, first)])
            wire.send(state * first + reads[0].payload + state)
            return
        sent: _Sent = []
        payloads: dict[Wire, list[bytes]] = {}
        states = [_state(read.table, read.partition) for read in reads]
        nodes = [self.server.node_of(key) for key, _ in states]
        self._borrow(set(nodes))
        for read, (key, state), node in zip(reads, states, nodes, strict=True):
            wire, first = self._wires[node], key not in self._touched
            self._touched[key] = read
            payloads.setdefault(wire, []).extend((state * first, read.payload, state))
            sent.append((wire, read, key, first))
        self._unread.append(sent)
        for wire, parts in payloads.items():
            wire.send(b"".join(parts))

    def _receive(self, *, check: bool = True) -> list[list[Any]]:
        sent = self._unread[0]
        answers = [wire.read(first + read.replies + 1, check=False) for wire, read, _, first in sent]
        self._unread.popleft()
        for replies, (_, read, key, first) in zip(answers, sent, strict=True):
            if first:
                self._states[key] = replies.pop(0)
            before, after = self._states[key], replies.pop()
            if before != after or isinstance(after, Refusal) or after[0] != read.table.record.layout:
                raise_refusal((before, after))
                raise _Moved(read.table.table, layout=after[0] != read.table.record.layout)
        if check:
            for replies in answers:
                raise_refusal(replies)
        return answers

    def _drain(self) -> None:
        """Finish a stream that its reader left early."""
        while self._unread:
            self._receive()

    def _borrow(self, nodes: set[Node]) -> None:
        if nodes <= self._wires.keys():
            return
        self._connecting = True
        if self._wires and not self._unread:
            # Borrowing in one order keeps threads from deadlocking on the pools.
            nodes |= self._wires.keys()
            self._release()
        for node in sorted(nodes - self._wires.keys(), key=id):
            self._loans.append(loan := node.borrow())
            self._wires[node] = loan.__enter__()
        self._connecting = False

    def _confirm(self, *, always: bool = False) -> None:
        """Partitions were read at different times; they share an instant if none has moved since."""
        self._drain()
        if len(self._touched) == len(self.tables) == 1 and not always:
            return
        reads = [Read(read.table, read.partition, b"", 0) for read in self._touched.values()]
        seen = {read.table for read in reads}
        reads += [Read(table, 0, b"", 0) for table in self.tables.values() if table not in seen]
        self.fan_out(reads)

    def _release(self) -> None:
        if self._unread:
            for wire in self._wires.values():
                wire.close()
        self._wires.clear()
        while self._loans:
            self._loans.pop().__exit__(None)

    def _attempt(self, work: Callable[["Snapshot"], T]) -> T:
        try:
            try:
                result = work(self)
            except EtlError as error:
                # It may come only of an old record in the cache, or of a write between two reads.
                if not (isinstance(error, Disconnected | Refusal) or self._connecting):
                    self._confirm(always=True)
                raise
            self._confirm()
        finally:
            self._release()
        if self.vacancies:
            check_vacancies(self.server, self.vacancies)
        return result


def at_one_instant(catalog: Catalog, names: Sequence[str], work: Callable[[Snapshot], T]) -> T:
    """What `work` returns when the named tables held still while it read them.

    `work` is called again after a write, a reshard or a failover, so it must show nothing to anyone. It takes
    its tables from `snapshot.tables`, and talks to the server only through the snapshot.
    """
    server = catalog.server
    outdated: str | None = None
    deadline = pause = 0.0

    def attempt() -> T:
        tables = {name: (catalog.readable if name == outdated else catalog.cached)(name) for name in names}
        return Snapshot(server, tables)._attempt(work)

    while True:
        try:
            return server.following_cluster(attempt)
        except _Moved as moved:
            outdated = moved.table if moved.layout else None
            deadline = deadline or time.monotonic() + server.timeout
            if time.monotonic() > deadline:
                raise ServerError(
                    f"table {moved.table} kept changing for {server.timeout:g}s while it was being read",
                    hint="Try again when its load or its writers have finished, or ask for fewer rows.",
                ) from None
        time.sleep(pause)
        pause = min(2 * pause + 0.0005, _LONGEST_PAUSE_SECONDS)
