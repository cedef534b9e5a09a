"""One Redis process, and a blocking pool of connections to it."""

import functools
import os
import queue
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from redis.backoff import NoBackoff
from redis.retry import Retry

from etl.errors import ServerError
from etl.server.connecting import Connector
from etl.server.urls import Settings, address_of
from etl.server.wire import Command, Wire

_CONNECT_SECONDS = 5.0


class _Pool:
    """Idle connections, and a permit for each one that may be lent.

    The last one returned is lent first, so a quiet program keeps one connection.
    """

    def __init__(self, size: int) -> None:
        self.process = os.getpid()
        self.idle: list[Wire] = []
        self.permits: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(size):
            self.permits.put(None)

    def take_idle(self) -> Wire | None:
        try:
            wire = self.idle.pop()
        except IndexError:
            return None
        return wire if wire.is_idle() else None


class Node:
    """One Redis process, with a pool of connections to it.

    It doesn't use redis-py's pool, which takes longer to lend a connection than a small query takes.
    `given_host` is the host in the user's URL, for a node that another one named.
    """

    def __init__(
        self, settings: Settings, *, pool_size: int, timeout: float, given_host: str | None = None
    ) -> None:
        settings = {name: value for name, value in settings.items() if name != "partitioned"}
        self.address = address_of(settings)
        self.database: int = settings.get("db") or 0
        self._given_settings = settings
        self._new_node = functools.partial(
            Node, pool_size=pool_size, timeout=timeout, given_host=settings.get("host")
        )
        defaults = {"socket_timeout": timeout, "socket_connect_timeout": min(timeout, _CONNECT_SECONDS)}
        pinned = {
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
            "retry_on_timeout": False,
            "health_check_interval": 0,
            "driver_info": None,
        }
        settings = {**defaults, **settings, **pinned}
        self._pool_size: int = settings.pop("max_connections", pool_size)
        self._timeout: float = settings.pop("timeout", timeout)
        self._connector = Connector(settings, self.address, given_host)
        self._pool = _Pool(self._pool_size)

    def sibling(self, host: str | None, port: int) -> "Node":
        """Return another node of the same deployment, with the same sign-in. No host means this one's."""
        settings = self._given_settings.copy()
        settings.update(host=host or settings.get("host", "localhost"), port=port)
        if settings.pop("path", None):
            del settings["connection_class"]
        return self._new_node(settings)

    def borrow(self) -> "Loan":
        """Lend a pooled connection for a `with` block. Read every reply before leaving the block."""
        pool = self._own_pool()
        try:
            pool.permits.get(timeout=self._timeout)
        except queue.Empty:
            raise ServerError(
                f"every connection to {self.address} is in use", hint="Raise pool_size."
            ) from None
        try:
            return Loan(pool, pool.take_idle() or self.open())
        except BaseException:
            pool.permits.put(None)
            raise

    @contextmanager
    def borrow_extra(self) -> Iterator[Wire]:
        """Lend a connection that doesn't count against the pool's size, so that no one waits for it."""
        pool = self._own_pool()
        wire = pool.take_idle() or self.open()
        try:
            yield wire
        except BaseException:
            wire.close()
            raise
        if len(pool.idle) < self._pool_size:
            pool.idle.append(wire)
        else:
            wire.close()

    def ask(self, commands: Sequence[Command]) -> list[Any]:
        """Run a pipeline on a pooled connection, and return its replies with any errors in place."""
        with self.borrow() as wire:
            return wire.run(commands, check=False)

    def open(self) -> Wire:
        """Open a connection outside the pool. The caller must close it."""
        return self._connector.open()

    def close(self) -> None:
        for wire in list(self._pool.idle):
            wire.close()

    def _own_pool(self) -> _Pool:
        if self._pool.process != os.getpid():
            # A forked process must not share its parent's connections.
            self._pool = _Pool(self._pool_size)
        return self._pool


class Loan:
    """A borrowed connection, which goes back to its pool at the end of a `with` block."""

    def __init__(self, pool: _Pool, wire: Wire) -> None:
        self._pool = pool
        self._wire = wire

    def __enter__(self) -> Wire:
        return self._wire

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            # It may have unread replies, or an open WATCH.
            self._wire.close()
        self._pool.idle.append(self._wire)
        self._pool.permits.put(None)
