"""Waiting for several remote files at once, so that their round trips overlap."""

import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TypeVar

from etl import tuning

T = TypeVar("T")
R = TypeVar("R")

shared_stop: ContextVar[threading.Event | None] = ContextVar("shared_stop", default=None)
"""For work that runs side by side, this is set once some of it fails or the command is interrupted."""


class _Helper(threading.Thread):
    """A thread that takes some of the items of `in_parallel`."""


def is_helper() -> bool:
    """Say whether this thread works beside the command's own, which alone reports progress."""
    return isinstance(threading.current_thread(), _Helper)


def in_parallel(work: Callable[[T], R], items: Sequence[T], *, remote: bool = True) -> list[R]:
    """Return `work` of each item, or raise the error of the first that fails. Local work takes turns.

    After a failure the unfinished items take turns too, since a server may allow only a few connections.
    """
    if not remote or len(items) < 2 or shared_stop.get():
        return [*map(work, items)]
    waiting, results, stop = iter([*enumerate(items)]), dict[int, R](), threading.Event()

    def take_items() -> None:
        token = shared_stop.set(stop)
        try:
            for at, item in waiting:
                if not stop.is_set():
                    results[at] = work(item)
        except Exception:
            stop.set()
        finally:
            shared_stop.reset(token)

    # An executor's threads would keep an interrupted command alive while a server is silent.
    helpers = [_Helper(target=take_items, daemon=True) for _ in items[1 : tuning.FETCHES_AT_ONCE]]
    try:
        for helper in helpers:
            helper.start()
        take_items()
        for helper in helpers:
            helper.join()
    finally:
        stop.set()
    return [results[at] if at in results else work(item) for at, item in enumerate(items)]
