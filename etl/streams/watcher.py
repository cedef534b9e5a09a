"""The loop that watchers share: ask for events, rest when there are none, and ride out an outage."""

import threading
from collections.abc import Generator, Iterator
from typing import Generic, Protocol, Self, TypeVar

from etl.errors import EtlError
from etl.streams.model import Notify
from etl.streams.patience import Patience, may_pass

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_SHORTEST_REST_SECONDS = 0.002
_LONGEST_REST_SECONDS = 0.1


class Source(Protocol[T_co]):
    """Is polled, since a blocking read can't serve keys in many cluster slots."""

    def poll(self) -> Iterator[T_co]:
        """The events that are waiting."""

    def acknowledge(self) -> None:
        """The last event given has been handled."""

    def recover(self) -> None:
        """Prepare to poll again after a failure."""

    def close(self) -> None: ...


class Watcher(Generic[T]):
    """Events from the moment it was made. Each counts as handled when the loop asks for the next."""

    def __init__(
        self, source: Source[T], *, wait: bool, limit: int | None, timeout: float, notify: Notify
    ) -> None:
        self._source = source
        self._wait = wait
        self._left = limit
        self._notify = notify
        self._stopped = threading.Event()
        self._patience = Patience(notify, self._stopped, timeout)
        self._events = self._run()

    def stop(self) -> None:
        """End the loop after the event in hand. Another thread or a signal handler may call this."""
        self._stopped.set()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        return next(self._events)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._source.close()

    @property
    def _done(self) -> bool:
        return self._left == 0 or self._stopped.is_set()

    def _run(self) -> Iterator[T]:
        rest = _SHORTEST_REST_SECONDS
        failed = False
        with self:
            while failed or not self._done:
                try:
                    if failed:
                        self._source.recover()
                    busy = yield from self._round()
                except EtlError as error:
                    if not may_pass(error) or not self._patience.wait(error.message):
                        raise
                    failed = True
                    continue
                failed = False
                if self._patience.reset():
                    self._notify("watching again")
                if busy:
                    rest = _SHORTEST_REST_SECONDS
                elif not self._wait:
                    return
                else:
                    self._stopped.wait(rest)
                    rest = min(2 * rest, _LONGEST_REST_SECONDS)

    def _round(self) -> Generator[T, None, bool]:
        busy = False
        for event in () if self._done else self._source.poll():
            busy = True
            yield event
            self._left = None if self._left is None else self._left - 1
            self._source.acknowledge()
            self._patience.reset()
            if self._done:
                break
        return busy
