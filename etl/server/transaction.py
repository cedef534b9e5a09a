"""Fenced transactions: a MULTI that commits only if some keys still hold what the writer expects.

Every write transaction of `etl` is sent by this module.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from etl.server.splitting import merged, split
from etl.server.wire import Command, Refusal, Wire, pack, pack_all, raise_refusal

EMPTY_TRANSACTION: list[Command] = [("MULTI",), ("EXEC",)]
"""Send this before a real transaction. Where an ACL denies MULTI, its commands would run one by one."""

_MULTI, _EXEC = map(pack, EMPTY_TRANSACTION)
_HEAD_START_BYTES = 1 << 22
_BUFFER_BYTES = 1 << 16
_MOST_UNREAD_REPLIES = 20_000


class Step(NamedTuple):
    """Packed commands for one partition, which must not be split between transactions."""

    partition: int
    payload: bytes
    commands: int
    rows: int = 0
    """How many rows it writes, for the progress display."""
    harmless: str | None = None
    """The code of an error that its commands may give, and that leaves nothing undone."""
    node_key: str | None = None
    """Set for keys that are in no partition of a cluster: a key of the node that holds them all. No
    transaction can span their slots, so the step is sent as it is."""

    @classmethod
    def of(cls, partition: int, commands: Sequence[Command]) -> "Step":
        """Pack commands. One that is too long becomes several, each with a reply of its own."""
        commands = split(commands)
        return cls(partition, pack_all(commands), len(commands))

    def refusals(self, replies: list[Any]) -> list[Refusal]:
        """Return the errors among the replies to its commands, apart from the harmless ones."""
        if self.node_key:
            # It may hold a transaction for each key.
            replies = [it for reply in replies for it in (reply if type(reply) is list else [reply])]
        if Refusal not in set(map(type, replies)):
            return []
        return [reply for reply in replies if isinstance(reply, Refusal) and reply.code != self.harmless]


class Fence(NamedTuple):
    """The condition under which a transaction may commit."""

    watched: Sequence[str]
    """The keys that must not change between `reads` and the commit."""
    reads: Sequence[Command]
    check: Callable[[list[Any]], None]
    """Takes the replies to `reads`, with any errors in place, and raises to stop the transaction."""


class Aborted(Exception):
    """A watched key changed, so Redis ran none of the transaction."""


class Applied(NamedTuple):
    """A transaction that Redis has run. Redis has no rollback, so a result can be an error."""

    steps: list[Step]
    """Its steps. Large ones have lost their payloads."""
    results: list[Any]

    def refusals(self) -> Iterator[Refusal]:
        """Yield the errors among the results, apart from the harmless ones."""
        if Refusal not in set(map(type, self.results)):
            return
        results = iter(self.results)
        for step in self.steps:
            yield from step.refusals(list(itertools.islice(results, step.commands)))


class Transactions:
    """Sends transactions on one connection. The server runs one while the next is on its way.

    EXEC clears WATCH, so each transaction watches its keys anew. Its EXEC is held back until the earlier
    transaction's results and its own fence have been checked. After an exception, close the connection.
    """

    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self._buffer: list[bytes | memoryview] = []
        self._buffered_bytes = 0
        self._unchecked_fence: Fence | None = None
        self._queued = 0
        """How many replies of the open transaction are unread."""
        self._in_flight: tuple[list[Step], int, Callable[[Applied], None]] | None = None
        """The committed transaction whose replies are unread: its steps, their number, and who gets them."""

    def send(self, fence: Fence | None, steps: Iterable[Step], on_applied: Callable[[Applied], None]) -> None:
        """Send one transaction. The next `send` or `flush` calls `on_applied`, or raises `Aborted`.

        Without a fence, it depends on the keys that the caller has already watched on this connection.
        """
        if fence:
            self._write(pack_all([("WATCH", *fence.watched), *fence.reads]))
        self._write(_MULTI)
        self._unchecked_fence, self._queued = fence, 1
        sent = []
        for step in steps:
            payload = memoryview(step.payload)
            # The server has this much to work on while the client reads the earlier replies.
            self._write(payload[:_HEAD_START_BYTES])
            self._read_earlier_replies()
            if len(payload) > _HEAD_START_BYTES:
                self._write(payload[_HEAD_START_BYTES:])
            self._queued += step.commands
            sent.append(Step(step.partition, b"", *step[2:]))
        if not sent:
            self._read_earlier_replies()
        self._write(_EXEC)
        self._send_buffer()
        self._in_flight, self._queued = (sent, self._queued + 1, on_applied), 0

    def flush(self) -> None:
        """Wait until the last transaction has been applied."""
        if self._in_flight is None:
            return
        (steps, unread, on_applied), self._in_flight = self._in_flight, None
        on_applied(_applied(steps, self.wire.read(unread)))

    def _read_earlier_replies(self) -> None:
        fence, self._unchecked_fence = self._unchecked_fence, None
        too_many = self._queued > _MOST_UNREAD_REPLIES
        if not (fence or too_many or self._in_flight):
            return
        self._send_buffer()
        self.flush()
        if fence:
            watch, *replies = self.wire.read(1 + len(fence.reads), check=False)
            raise_refusal([watch])
            fence.check(replies)
        if too_many:
            self.wire.read(self._queued)
            self._queued = 0

    def _write(self, data: bytes | memoryview) -> None:
        """Send large data at once. Gather small data, so that a small transaction is one packet."""
        if len(data) > _BUFFER_BYTES:
            self._send_buffer()
            self.wire.send(data)
            return
        if self._buffered_bytes > _BUFFER_BYTES:
            self._send_buffer()
        self._buffer.append(data)
        self._buffered_bytes += len(data)

    def _send_buffer(self) -> None:
        if self._buffered_bytes:
            data = b"".join(self._buffer)
            self._buffer, self._buffered_bytes = [], 0
            self.wire.send(data)


def _applied(steps: list[Step], replies: list[Any]) -> Applied:
    """Return a transaction's outcome, given its replies up to that of EXEC."""
    if replies[-1] is None:
        raise Aborted
    return Applied(steps, replies[-1])


def run_transaction(wire: Wire, commands: Sequence[Command], fence: Fence | None = None) -> list[Any]:
    """Run one small transaction and return its results, with any errors in place. It can raise `Aborted`."""
    return merged(commands, run_steps(wire, [Step.of(0, commands)], fence).results)


def run_steps(wire: Wire, steps: Iterable[Step], fence: Fence | None = None) -> Applied:
    """Run steps as one transaction, and wait for it. It can raise `Aborted`."""
    if (
        fence is None
        and isinstance(steps, list)
        and len(steps) == 1
        and len(steps[0].payload) <= _BUFFER_BYTES
    ):
        # With nothing to check before EXEC, a small transaction needs no pipeline.
        wire.send(_MULTI + steps[0].payload + _EXEC)
        return _applied(steps, wire.read(steps[0].commands + 2))
    applied: list[Applied] = []
    transactions = Transactions(wire)
    transactions.send(fence, steps, applied.append)
    transactions.flush()
    return applied[0]
