"""Waiting for several remote files at once, so that their round trips overlap."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from etl import tuning

T = TypeVar("T")
R = TypeVar("R")


class _Helper(threading.Thread):
    """A thread that takes some of the items of `in_parallel`."""


def is_helper() -> bool:
    """Say whether this thread works beside the command's own, which alone reports progress."""
    return isinstance(threading.current_thread(), _Helper)


def in_parallel(work: Callable[[T], R], items: Sequence[T], *, remote: bool = True) -> list[R]:
    """Return `work` of each item, or raise the error of the first that fails. Local work takes turns."""
    if not remote or is_helper():
        return [*map(work, items)]
    waiting, results, errors = list(enumerate(items))[::-1], dict[int, R](), dict[int, Exception]()

    def take_items() -> None:
        while not errors:
            try:
                at, item = waiting.pop()
            except IndexError:
                return
            try:
                results[at] = work(item)
            except Exception as error:
                errors[at] = error

    # An executor's threads would keep an interrupted command alive until their downloads end.
    helpers = [_Helper(target=take_items, daemon=True) for _ in items[1 : tuning.FETCHES_AT_ONCE]]
    try:
        for helper in helpers:
            helper.start()
        take_items()
    finally:
        waiting.clear()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[min(errors)]
    return [results[at] for at in range(len(items))]
