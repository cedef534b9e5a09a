"""Ending a command that runs until it is told to stop, for which a signal is no failure."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def winding_down_on_signal(stop: Callable[[], None]) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM calls `stop`, so that the work in hand can finish; a second aborts."""

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def ask_to_stop(*_: object) -> None:
        restore()
        # From a thread, since the interrupted code may hold a lock that `stop` needs.
        threading.Thread(target=stop).start()

    before = {number: signal.getsignal(number) for number in _SIGNALS}
    for number in _SIGNALS:
        signal.signal(number, ask_to_stop)
    try:
        yield
    finally:
        restore()
