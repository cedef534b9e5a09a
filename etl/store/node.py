"""One Redis process, and a blocking pool of connections to it."""

from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from etl.errors import EtlError, ServerError, UsageError
from etl.store.urls import Settings, address_of
from etl.store.wire import Disconnected, Wire

_CONNECT_SECONDS = 5.0


class Node:
    def __init__(self, settings: Settings, *, pool_size: int, timeout: float) -> None:
        self.address = address_of(settings)
        self._password = settings.get("password")
        defaults = {"socket_timeout": timeout, "socket_connect_timeout": min(timeout, _CONNECT_SECONDS)}
        pinned = {
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
            "retry_on_timeout": False,
            "health_check_interval": 0,
            "driver_info": None,
        }
        self._pool = redis.BlockingConnectionPool(
            **(defaults | {"max_connections": pool_size, "timeout": timeout} | settings | pinned)
        )

    def borrow(self) -> "Loan":
        """A pooled connection for the length of a `with` block. Read every reply before leaving it."""
        try:
            return Loan(self._pool, self._pool.get_connection(), self.address)
        except (redis.RedisError, TypeError) as error:
            raise self._explain(error) from None

    def open(self) -> Wire:
        """A connection outside the pool, for the caller to close."""
        try:
            connection = self._pool.connection_class(**self._pool.connection_kwargs)
            connection.connect()
        except (redis.RedisError, TypeError) as error:
            raise self._explain(error) from None
        return Wire(connection, self.address)

    def close(self) -> None:
        self._pool.disconnect()

    def _explain(self, error: Exception) -> EtlError:
        if isinstance(error, TypeError):
            return UsageError("the server's URL has an unknown option", hint="Check what follows the ?.")
        if isinstance(error, redis.AuthenticationError):
            problem = "refused the user name or password" if self._password else "wants a password"
            return ServerError(
                f"{self.address} {problem}",
                hint="Give it in --url or REDIS_URL: redis://USER:PASSWORD@HOST:PORT.",
            )
        reason = str(error).replace(self._password, "***") if self._password else str(error)
        if reason.startswith("No connection available"):
            return ServerError(f"every connection to {self.address} is in use", hint="Raise pool_size.")
        return Disconnected(
            f"can't connect to {self.address}: {reason}",
            hint="Check that the server is running, and that --url or REDIS_URL names it.",
        )


class Loan:
    def __init__(self, pool: redis.BlockingConnectionPool, connection: Any, address: str) -> None:
        self._pool = pool
        self._connection = connection
        self._wire = Wire(connection, address)

    def __enter__(self) -> Wire:
        return self._wire

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            # It may have unread replies, or an open WATCH.
            self._wire.close()
        self._pool.release(self._connection)
