"""Counts the traffic that a load causes, and holds it to a rate.

Both follow the work rather than the connection, because threads that share a store share its connections.
So they live in context variables, which `Threads` hands on to its workers.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, Literal, TypeVar

from etl import tuning

T = TypeVar("T")
Lane = Literal["rows", "entries"]
"""A table's rows and its index entries are read side by side, so each has the whole rate."""

_BURSTS_A_SECOND = 10


class Meter:
    """The commands and bytes of some work, and the most rows a second that it may read or write."""

    def __init__(self, max_rate: int | None = None) -> None:
        self.max_rate = max_rate
        self.commands = self.bytes_sent = self.bytes_received = 0
        self._lock = threading.Lock()
        self._due: dict[Lane, float] = {}

    @contextmanager
    def running(self) -> Iterator["Meter"]:
        """Put the block's traffic on this meter, and on no other."""
        token = _METER.set(self)
        try:
            yield self
        finally:
            _METER.reset(token)

    def add(self, commands: int, sent: int, received: int) -> None:
        with self._lock:
            self.commands += commands
            self.bytes_sent += sent
            self.bytes_received += received

    def take_over(self, other: "Meter") -> None:
        """Move another meter's counts to this one."""
        counts = other.commands, other.bytes_sent, other.bytes_received
        other.add(*(-count for count in counts))
        self.add(*counts)

    def delay(self, rows: float, lane: Lane) -> float:
        """Take some rows' share of the rate, and return how many seconds they must wait."""
        if not (self.max_rate and rows):
            return 0
        now = tuning.RATE_CLOCK.monotonic()
        with self._lock:
            # The time that the last rows took counts as waiting, but a long pause earns no burst.
            start = max(self._due.get(lane, now), now - 1 / _BURSTS_A_SECOND)
            due = self._due[lane] = start + rows / self.max_rate
        return due - now


_METER: ContextVar[Meter | None] = ContextVar("meter", default=None)
_CANCELLED: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


def count_traffic(commands: int = 0, sent: int = 0, received: int = 0) -> None:
    """Add commands and bytes to the running meter, if there is one."""
    if meter := _METER.get():
        meter.add(commands, sent, received)


def pace(rows: float, lane: Lane = "rows") -> None:
    """Wait until the running meter's rate allows this many more rows."""
    if (meter := _METER.get()) and (seconds := meter.delay(rows, lane)) > 0:
        if (cancelled := _CANCELLED.get()) is None:
            tuning.RATE_CLOCK.sleep(seconds)
        elif cancelled.wait(seconds):
            raise CancelledError


def burst(usual: int) -> int:
    """Return how many rows to send at once: the usual number, or fewer under a low rate."""
    meter = _METER.get()
    return min(usual, max(meter.max_rate // _BURSTS_A_SECOND, 1)) if meter and meter.max_rate else usual


class Threads(ThreadPoolExecutor):
    """Workers whose traffic goes on the meter of whoever gave them the task."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._cancelled = threading.Event()

    def submit(self, task: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        context = copy_context()
        context.run(_CANCELLED.set, self._cancelled)
        return super().submit(context.run, task, *arguments, **keywords)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the workers. A task that is only waiting for the rate is given up."""
        self._cancelled.set()
        super().shutdown(wait, cancel_futures=cancel_futures)
