"""Runs many small jobs that talk to the server, so that they share their round trips.

Each job is plain code in a thread of its own. Once all of them are waiting for replies, their requests go
to the server together. So the round trips are those of the longest job, however many jobs there are.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from etl import tuning
from etl.server.topology import Request, Server
from etl.server.traffic import Meter, Threads, count_traffic
from etl.server.wire import raise_refusal

T = TypeVar("T")
Item = TypeVar("Item")


def in_lockstep(server: Server, job: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """Return the job's result for each item, or raise the first item's error that there is.

    What a job sends through `Server.fan_out` is shared. It must hold no lock and no connection meanwhile.
    """
    if len(items) < 2:
        return [*map(job, items)]
    # Finding out the kind of server holds a lock.
    server.keys  # noqa: B018
    results: list[T] = []
    for start in range(0, len(items), tuning.JOBS_IN_LOCKSTEP):
        some = items[start : start + tuning.JOBS_IN_LOCKSTEP]
        rounds = _Rounds(server, len(some))
        with Threads(len(some)) as threads:
            try:
                results += [it.result() for it in rounds.start(threads, job, some)]
            finally:
                rounds.cancel()
    return results


class _Rounds:
    """Gathers the requests of the running jobs. The last job to arrive sends them all."""

    def __init__(self, server: Server, jobs: int) -> None:
        self._server = server
        self._running = jobs
        self._cancelled = False
        self._waiting: list[tuple[Sequence[Request], Future[tuple[list[list[Any]], float]]]] = []
        self._lock = threading.Lock()

    def start(self, threads: Threads, job: Callable[[Item], T], items: Sequence[Item]) -> list[Future[T]]:
        """Give each item's job a thread."""
        # The lock keeps any job from ending meanwhile. From Python 3.12, a pool can count a freed thread as
        # idle once too often. A job would then stay queued, and the others would wait for it for ever.
        with self._lock:
            return [threads.submit(self._run, job, item) for item in items]

    def _run(self, job: Callable[[Item], T], item: Item) -> T:
        try:
            with self._server.diverted(self._fan_out):
                return job(item)
        finally:
            with self._lock:
                self._running -= 1
                self._send_if_all_wait()

    def cancel(self) -> None:
        """Stop the jobs that are left after an error or an interruption, at their next request."""
        with self._lock:
            self._cancelled = True
            self._send_if_all_wait()

    def _fan_out(self, requests: Sequence[Request], check: bool) -> list[list[Any]]:
        coming: Future[tuple[list[list[Any]], float]] = Future()
        with self._lock:
            self._waiting.append((requests, coming))
            self._send_if_all_wait()
        answers, bytes_a_reply = coming.result()
        count = sum(map(len, answers))
        count_traffic(count, sum(len(it.payload) for it in requests), round(count * bytes_a_reply))
        for replies in answers if check else ():
            raise_refusal(replies)
        return answers

    def _send_if_all_wait(self) -> None:
        if not self._waiting or (len(self._waiting) < self._running and not self._cancelled):
            return
        waiting, self._waiting = self._waiting, []
        try:
            if self._cancelled:
                raise CancelledError
            with Meter().running() as meter, self._server.diverted(None):
                together = [it for requests, _ in waiting for it in requests]
                answers = iter(self._server.fan_out(together, check=False))
        except Exception as error:
            for _, coming in waiting:
                coming.set_exception(error)
            return
        bytes_a_reply = meter.bytes_received / max(meter.commands, 1)
        for requests, coming in waiting:
            coming.set_result(([next(answers) for _ in requests], bytes_a_reply))
