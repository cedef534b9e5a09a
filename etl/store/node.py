"""One Redis process, and a blocking pool of connections to it."""

import os
import queue

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from etl.errors import EtlError, ServerError, UsageError
from etl.store.urls import Settings, address_of
from etl.store.wire import Disconnected, Wire

_CONNECT_SECONDS = 5.0

_Pool = queue.LifoQueue[Wire | None]


class Node:
    """The pool is a queue of `Wire`s: redis-py's own takes longer to lend one than a small query takes."""

    def __init__(self, settings: Settings, *, pool_size: int, timeout: float) -> None:
        self.address = address_of(settings)
        defaults = {"socket_timeout": timeout, "socket_connect_timeout": min(timeout, _CONNECT_SECONDS)}
        pinned = {
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
            "retry_on_timeout": False,
            "health_check_interval": 0,
            "driver_info": None,
        }
        self._settings: Settings = {**defaults, **settings, **pinned}
        self._connection_class = self._settings.pop("connection_class", redis.Connection)
        self._pool_size: int = self._settings.pop("max_connections", pool_size)
        self._timeout: float = self._settings.pop("timeout", timeout)
        self._start_pool()

    def borrow(self) -> "Loan":
        """A pooled connection for the length of a `with` block. Read every reply before leaving it."""
        if self._process != os.getpid():
            self._start_pool()
        pool = self._pool
        try:
            wire = pool.get(timeout=self._timeout)
        except queue.Empty:
            raise ServerError(
                f"every connection to {self.address} is in use", hint="Raise pool_size."
            ) from None
        try:
            return Loan(pool, wire if wire and wire.is_idle() else self.open())
        except BaseException:
            pool.put(None)
            raise

    def open(self) -> Wire:
        """A connection outside the pool, for the caller to close."""
        try:
            connection = self._connection_class(**self._settings)
            connection.connect()
        except (redis.RedisError, TypeError) as error:
            raise self._explain(error) from None
        return Wire(connection, self.address)

    def close(self) -> None:
        for wire in list(self._pool.queue):
            if wire:
                wire.close()

    def _start_pool(self) -> None:
        """A forked process must not share its parent's connections."""
        pool = _Pool()
        for _ in range(self._pool_size):
            pool.put(None)
        self._pool, self._process = pool, os.getpid()

    def _explain(self, error: Exception) -> EtlError:
        password = self._settings.get("password")
        if isinstance(error, TypeError):
            return UsageError("the server's URL has an unknown option", hint="Check what follows the ?.")
        if isinstance(error, redis.AuthenticationError):
            problem = "refused the user name or password" if password else "wants a password"
            return ServerError(
                f"{self.address} {problem}",
                hint="Give it in --url or REDIS_URL: redis://USER:PASSWORD@HOST:PORT.",
            )
        reason = str(error).replace(password, "***") if password else str(error)
        return Disconnected(
            f"can't connect to {self.address}: {reason}",
            hint="Check that the server is running, and that --url or REDIS_URL names it.",
        )


class Loan:
    def __init__(self, pool: _Pool, wire: Wire) -> None:
        self._pool = pool
        self._wire = wire

    def __enter__(self) -> Wire:
        return self._wire

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            # It may have unread replies, or an open WATCH.
            self._wire.close()
        self._pool.put(self._wire)
