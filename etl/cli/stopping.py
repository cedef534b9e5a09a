"""Lets SIGINT and SIGTERM end a command in order: an open transaction is discarded, the lock released."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import click

from etl.cli.terminal import say

_GRACE_SECONDS = 2.0


class Stopped(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        self.name = signal.Signals(signal_number).name
        self.exit_code = 128 + signal_number


@contextmanager
def stoppable(afterwards: str = "") -> Iterator[None]:
    stops: list[Stopped] = []

    def stop(signal_number: int, _frame: object) -> None:
        # A second signal ends the process at once, which is safe too.
        signal.signal(signal_number, signal.SIG_DFL)
        stops.append(Stopped(signal_number))
        raise stops[0]

    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {it: signal.signal(it, stop) for it in (signal.SIGINT, signal.SIGTERM) if on_main_thread}
    try:
        yield
    except BaseException:
        # DuckDB reports a signal as an error of its own.
        if not stops:
            raise
        say(f"Stopped by {stops[0].name}. {afterwards}".rstrip())
        click.get_current_context().exit(stops[0].exit_code)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def stoppable_inside_duckdb() -> Iterator[None]:
    """One long task of DuckDB's can hold up a stop, so a thread ends the process if that takes too long."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    heard, told = os.pipe()
    os.set_blocking(told, False)
    ended = threading.Event()

    def watch() -> None:
        number = os.read(heard, 1)
        os.close(heard)
        if number and not ended.wait(_GRACE_SECONDS):
            stopped = Stopped(number[0])
            say(f"Stopped by {stopped.name}.")
            os._exit(stopped.exit_code)

    threading.Thread(target=watch, daemon=True).start()
    before = signal.set_wakeup_fd(told)
    try:
        yield
    finally:
        ended.set()
        signal.set_wakeup_fd(before)
        os.close(told)
