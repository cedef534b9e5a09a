"""Makes many plain read commands see one instant.

Every write transaction raises its partition's version. A snapshot reads the version before its first read of
a partition and after each one, in the same pipeline. If it has changed, the work starts again.
A read that is too long for that goes on beside the writes: see `catch_up.py`.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from etl.errors import EtlError, ServerError
from etl.failpoints import failpoint
from etl.query.lost_keys import EmptyKey, check_empty_keys
from etl.server.node import Loan, Node
from etl.server.retry import Backoff
from etl.server.topology import Server
from etl.server.wire import Command, Disconnected, Refusal, Wire, pack, pack_all, raise_refusal
from etl.table.catalog import Catalog, Table, TableDamaged
from etl.table.structures import SET

T = TypeVar("T")

_BATCHES_AHEAD = 2
_LEAST_LEAD_MILLISECONDS = 10


class Read(NamedTuple):
    """Packed commands on one partition of a table."""

    table: Table
    partition: int
    payload: bytes
    replies: int

    @classmethod
    def of(cls, table: Table, partition: int, commands: Sequence[Command]) -> "Read":
        return cls(table, partition, pack_all(commands), len(commands))


class Changed(Exception):
    """A table changed while it was being read, so the work must start again."""

    def __init__(self, table: str, *, check_table: bool, unlogged: bool = False) -> None:
        self.table = table
        self.check_table = check_table
        """Its record may have changed too, or it may be damaged. The catalog must be asked first."""
        self.unlogged = unlogged
        """The write log doesn't have the change, so a read couldn't catch up with it."""


class _Partition:
    """A partition that the snapshot has begun to read."""

    __slots__ = ("key", "number", "read_state", "state", "table")

    def __init__(self, table: Table, number: int) -> None:
        self.table = table
        self.number = number
        self.key = table.state_key(number)
        self.read_state = pack(("HMGET", self.key, "layout", "version", "damaged", "sized"))
        self.state: Any = None
        """The reply to the first `read_state`."""


class _Trip:
    """Reads that were sent together."""

    __slots__ = ("answers", "parts")

    def __init__(self, parts: list[tuple[Wire, _Partition, int, bool]]) -> None:
        self.parts = parts
        """Each read's wire, partition and number of replies, and whether it is the partition's first."""
        self.answers: list[list[Any]] = []


class Snapshot:
    """One attempt at reading. It keeps its connections until `at_one_instant` ends it."""

    def __init__(
        self, server: Server, tables: dict[str, Table], now: int = 0, seconds_lost: float = 0
    ) -> None:
        self.server = server
        self.seconds_lost = seconds_lost
        """How long ago the first of the attempts began that writes have interrupted."""
        self.allows_writes = False
        """A new version is no reason to start again, because the reader follows the write log."""
        self.now = now
        """The time, in milliseconds, up to which rows count as expired."""
        self.tables = tables
        self.empty_keys: set[EmptyKey] = set()
        """The keys that the answer takes to be empty. They are checked once the snapshot has ended."""
        self._partitions: dict[tuple[Table, int], _Partition] = {}
        self._loans: list[Loan] = []
        self._wires: dict[Node, Wire] = {}
        self._unread: deque[_Trip] = deque()
        self._connecting = False

    def has_sizes(self, table: Table, partition: int) -> bool:
        """Say whether a partition that has been read records the least sizes of its tracking sets."""
        return bool(self._partitions[table, partition].state[3])

    @contextmanager
    def between_writes(self) -> Iterator[None]:
        """In a snapshot that allows writes, raise Changed if one falls between the block's reads."""
        self._drain()
        self._partitions.clear()
        self.allows_writes = False
        try:
            yield
        finally:
            self.allows_writes = True

    def exchange(self, table: Table, partition: int, payload: bytes, count: int) -> list[Any]:
        """Run packed commands on one partition, and return their replies. An error stays in place."""
        if self._unread:
            self._drain()
        trip = self._send_one(table, partition, payload, count)
        self._receive()
        return trip.answers[0]

    def fan_out(self, reads: Sequence[Read], *, check: bool = True) -> list[list[Any]]:
        """Run reads in one round trip, and return their replies. Without `check`, errors stay in place."""
        self._drain()
        answers = self._answers(self._send(reads))
        return _checked(answers) if check else answers

    def stream(self, batches: Iterable[Sequence[Read]]) -> Iterator[list[list[Any]]]:
        """Yield `fan_out`'s result for each batch, while the server already works on the next ones."""
        self._drain()
        if self.server.keys.cluster:
            self._borrow(set(self.server.primaries()))
        trips: deque[_Trip] = deque()
        for reads in batches:
            trips.append(self._send(reads))
            if len(trips) > _BATCHES_AHEAD:
                yield _checked(self._answers(trips.popleft()))
        while trips:
            yield _checked(self._answers(trips.popleft()))

    def scan(self, table: Table, partition: int, key: str, cursor: int) -> Iterator[list[str]]:
        """Yield a set's members from `cursor` on. The server gathers a page while we parse the last."""

        def ask(cursor: int | None) -> _Trip | None:
            return self._send_one(table, partition, pack(SET.read_page(key, cursor)), 1) if cursor else None

        def pages(trip: _Trip | None) -> Iterator[list[str]]:
            while trip:
                wire, _, _, first = trip.parts[0]
                following = ask(wire.peek_cursor()) if [*self._unread] == [trip] and not first else None
                ((reply,),) = _checked(self._answers(trip))
                members, cursor, _ = SET.page(reply, 0)
                trip = following or ask(cursor)
                yield members

        return pages(ask(cursor))

    def _send_one(self, table: Table, number: int, payload: bytes, count: int) -> _Trip:
        if first := (partition := self._partitions.get((table, number))) is None:
            partition = _Partition(table, number)
        assert partition
        if (node := self.server.node_of(partition.key)) not in self._wires:
            self._borrow({node})
        self._partitions[table, number] = partition
        wire = self._wires[node]
        self._unread.append(trip := _Trip([(wire, partition, count, first)]))
        wire.send(partition.read_state * first + payload + partition.read_state)
        return trip

    def _send(self, reads: Sequence[Read]) -> _Trip:
        if len(reads) == 1:
            return self._send_one(*reads[0])
        trip = _Trip([])
        payloads: dict[Wire, list[bytes]] = {}
        partitions = [self._partitions.get(read[:2]) or _Partition(*read[:2]) for read in reads]
        nodes = [self.server.node_of(partition.key) for partition in partitions]
        self._borrow(set(nodes))
        for read, new, node in zip(reads, partitions, nodes, strict=True):
            wire, first = self._wires[node], read[:2] not in self._partitions
            partition = self._partitions.setdefault(read[:2], new)
            payloads.setdefault(wire, []).extend(
                (partition.read_state * first, read.payload, partition.read_state)
            )
            trip.parts.append((wire, partition, read.replies, first))
        self._unread.append(trip)
        for wire, parts in payloads.items():
            wire.send(b"".join(parts))
        return trip

    def _answers(self, trip: _Trip) -> list[list[Any]]:
        while trip in self._unread:
            self._receive()
        return trip.answers

    def _receive(self) -> None:
        """Read the replies of the oldest trip, and check that its partitions haven't changed."""
        trip = self._unread[0]
        for wire, _, count, first in trip.parts:
            trip.answers.append(wire.read(first + count + 1, check=False))
        self._unread.popleft()
        for (_, partition, _, first), replies in zip(trip.parts, trip.answers, strict=True):
            if first:
                partition.state = replies.pop(0)
            state, layout = replies.pop(), partition.table.record.layout
            was_written = state != partition.state and not self.allows_writes
            if was_written or type(state) is Refusal or state[0] != layout or state[2]:
                raise_refusal((partition.state, state))
                raise Changed(partition.table.table, check_table=state[0] != layout or bool(state[2]))
        failpoint("after_query_round_trip")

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
        for node in sorted(nodes - self._wires.keys(), key=id) if len(nodes) > 1 else nodes:
            self._loans.append(loan := node.borrow())
            self._wires[node] = loan.__enter__()
        self._connecting = False

    def _confirm(self, *, always: bool = False) -> None:
        """Check that no partition has changed since it was read. Only then do they all show one instant."""
        if self._unread:
            self._drain()
        if len(self._partitions) == len(self.tables) == 1 and not always:
            return
        reads = [Read(table, partition, b"", 0) for table, partition in self._partitions]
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
                # Its cause may be an old record in the cache, or a write between two reads.
                if not (isinstance(error, Disconnected | Refusal) or self._connecting):
                    self._confirm(always=True)
                raise
            self._confirm()
        finally:
            self._release()
        if self.empty_keys and not check_empty_keys(self.server, self.empty_keys):
            raise Changed(next(iter(self.empty_keys)).table.table, check_table=True)
        return result


def _checked(answers: list[list[Any]]) -> list[list[Any]]:
    for replies in answers:
        raise_refusal(replies)
    return answers


def at_one_instant(catalog: Catalog, names: Sequence[str], work: Callable[[Snapshot], T]) -> T:
    """Return what `work` returns, from an attempt during which the named tables didn't change.

    `work` is called again after a write, a reshard or a failover, so it must show nothing to anyone. It takes
    its tables from `snapshot.tables`, and talks to the server only through the snapshot.
    """
    server = catalog.server
    suspect: str | None = None
    backoff: Backoff | None = None
    began, lost = time.monotonic(), 0.0

    def attempt() -> T:
        if len(names) > 1:
            catalog.read_uncached(names)
        tables = {name: catalog.readable(name) if name == suspect else catalog.cached(name) for name in names}
        for table in tables.values():
            table.require_rows("be read")
        if not any(table.expiry for table in tables.values()):
            return Snapshot(server, tables, 0, lost)._attempt(work)
        lead = 0
        while True:
            start = server.clock.now()
            try:
                return Snapshot(server, tables, start + lead, lost)._attempt(work)
            except TableDamaged:
                # A row may have expired under the read. The next one leaves out the rows that will.
                if (taken := server.clock.now() - start) < lead:
                    raise
                lead = 2 * taken + _LEAST_LEAD_MILLISECONDS

    while True:
        try:
            return server.retrying(attempt)
        except Changed as changed:
            suspect = changed.table if changed.check_table else None
            backoff = backoff or Backoff(server.timeout)
            if not backoff.wait():
                raise ServerError(
                    f"table {changed.table} kept changing for {server.timeout:g}s while it was being read",
                    hint="Try again when its load or its writers have finished, or ask for fewer rows.",
                ) from None
            began = time.monotonic() if changed.unlogged else began
            lost = time.monotonic() - began
