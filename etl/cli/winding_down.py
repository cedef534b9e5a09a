"""Ending a command that runs until it is told to stop, for which a signal is no failure."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def winding_down_on_signal(stop: Callable[[], None]) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM calls `stop`, so that the work in hand can finish; a second aborts."""

    def ask_to_stop(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.default_int_handler)
        # From a thread, since the interrupted code may hold a lock that `stop` needs.
        threading.Thread(target=stop).start()

    before = {number: signal.signal(number, ask_to_stop) for number in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
