"""What redis-py does for us: TLS, the options in a URL, and the settings of a program's own client.

Importing redis-py takes as long as a whole query does, so this module is imported only when one is used.
"""

import socket
import ssl
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from etl.errors import EtlError, ServerError, UsageError
from etl.server.wire import Disconnected, tls_alert

Client = redis.Redis | redis.RedisCluster | redis.ConnectionPool

# OpenSSL's codes for a certificate that is out of date, and for one with another name.
_OUT_OF_DATE = (9, 10)
_OTHER_NAME = (62, 64)
_SHARED = ("host", "port", "path", "db", "username", "password", "credential_provider", "client_name")


class OtherName(ServerError):
    """The server's certificate is for another name."""


def url_options(query: str) -> dict[str, Any]:
    """Return the settings in what follows a URL's `?`, each with its type, or raise ValueError."""
    return dict(redis.connection.parse_url(f"redis://?{query}"))


def settings_of_client(client: Client) -> dict[str, Any]:
    """Return where a client connects and how it signs in, without its retries, decoding or protocol."""
    if isinstance(client, redis.RedisCluster):
        client = client.get_redis_connection(client.get_default_node())
    pool = client if isinstance(client, redis.ConnectionPool) else client.connection_pool
    settings = {
        name: value
        for name, value in pool.connection_kwargs.items()
        if name in _SHARED or name.startswith("ssl_")
    }
    settings["tls"] = issubclass(pool.connection_class, redis.SSLConnection)
    if isinstance(pool, redis.SentinelConnectionPool):
        if not pool.is_master:
            raise UsageError("this client is for a replica", hint="Pass the one from Sentinel.master_for.")
        # Its own class of connection would look the primary up, and reconnect, behind our back.
        return settings | {
            "sentinels": [*map(settings_of_client, pool.sentinel_manager.sentinels)],
            "service": pool.service_name,
        }
    if not settings.keys() & {"host", "path"}:
        raise UsageError("this client names no server of its own", hint="Pass the primary's URL instead.")
    return settings | {"connection_class": pool.connection_class}


class _TlsConnection(redis.SSLConnection):
    """A TLS connection that can check the certificate against another name than the host's."""

    certificate_name: str | None = None
    reached = False

    def _wrap_socket_with_ssl(self, sock: Any) -> Any:
        host, self.host, self.reached = self.host, self.certificate_name or self.host, True
        try:
            return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        finally:
            self.host = host


def open_socket(settings: dict[str, Any], address: str, certificate_name: str | None) -> socket.socket:
    """Connect, without signing in. Raise OSError if the server can't be reached."""
    settings = settings | {
        "protocol": 2,
        "retry": Retry(NoBackoff(), 0),
        "retry_on_timeout": False,
        "health_check_interval": 0,
        "driver_info": None,
    }
    plain = redis.UnixDomainSocketConnection if "path" in settings else redis.Connection
    kind = settings.pop("connection_class", redis.SSLConnection if settings.get("tls") else plain)
    if (
        settings.pop("tls", False)
        and settings.get("ssl_ca_certs")
        and not settings.get("ssl_include_verify_flags")
    ):
        # A private authority may lack keyUsage, which Python 3.13 demands.
        excluded = settings.get("ssl_exclude_verify_flags") or ()
        settings["ssl_exclude_verify_flags"] = [*excluded, ssl.VERIFY_X509_STRICT]
    try:
        connection: Any = (_TlsConnection if kind is redis.SSLConnection else kind)(**settings)
        connection.certificate_name = certificate_name
        connection.connect()
    except TypeError:
        raise UsageError("the server's URL has an unknown option", hint="Check what follows the ?.") from None
    except redis.RedisError as error:
        raise _explained(error, address, reached=getattr(connection, "reached", False)) from None
    # The connection would close its socket when it is collected.
    opened: socket.socket = connection._sock
    connection._sock = None
    return opened


def _explained(error: redis.RedisError, address: str, *, reached: bool) -> EtlError | OSError:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLError) and (explained := _tls_error(cause, address)):
        return explained
    if reached and isinstance(cause, TimeoutError):
        return Disconnected(
            f"can't connect to {address}: it doesn't answer in TLS",
            hint="If it has no TLS, change rediss to redis in the URL.",
        )
    return ConnectionResetError(str(cause or error)) if reached else cause or OSError(str(error))


def _tls_error(cause: ssl.SSLError, address: str) -> EtlError | None:
    if isinstance(cause, ssl.SSLCertVerificationError):
        message = f"can't trust the certificate of {address}: {cause.verify_message}"
        if cause.verify_code in _OTHER_NAME:
            return OtherName(
                message,
                hint="Put the name that the certificate is for in the URL. "
                "If you can't, ?ssl_check_hostname=false turns this check off.",
            )
        if cause.verify_code in _OUT_OF_DATE:
            return ServerError(
                message, hint="Renew the server's certificate, or correct this machine's clock."
            )
        return ServerError(
            message, hint="Name its certificate authority's file in the URL: ?ssl_ca_certs=FILE."
        )
    if cause.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return ServerError(f"{address} doesn't speak TLS", hint="Start the URL with redis://.")
    if cause.library == "X509" or "PEM" in str(cause):
        return UsageError(
            "a TLS file in the server's URL can't be used",
            hint="ssl_ca_certs and ssl_certfile must hold PEM certificates. "
            "ssl_keyfile must hold the key of ssl_certfile, unless that file has the key too.",
        )
    return tls_alert(cause, address)
