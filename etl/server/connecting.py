"""Opens a connection with TLS and a sign-in. If that fails, the error names the setting that mends it."""

import ssl
from typing import Any

import redis

from etl.errors import EtlError, ServerError, UsageError, option
from etl.server.urls import SENTINEL_FORM, Settings, uses_tls
from etl.server.wire import Disconnected, Wire, tls_alert

# OpenSSL's codes for a certificate that is out of date, and for one with another name.
_OUT_OF_DATE = (9, 10)
_OTHER_NAME = (62, 64)


class SignInError(ServerError):
    """The server wants a password, or refused the one that it was given."""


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


class Connector:
    """Opens connections to one Redis process.

    `given_host` is the host in the user's URL, if another server named this one. Hosted clusters announce
    their nodes by IP address, while each node's certificate is for that host.
    """

    def __init__(self, settings: Settings, address: str, given_host: str | None = None) -> None:
        self._settings = settings.copy()
        self._address = address
        self._class = self._settings.pop("connection_class", redis.Connection)
        self._names = [None, given_host] if given_host not in (None, settings.get("host")) else [None]
        self._is_tls = uses_tls(settings)
        if self._class is redis.SSLConnection:
            self._class = _TlsConnection
        if self._is_tls and settings.get("ssl_ca_certs") and not settings.get("ssl_include_verify_flags"):
            # A private authority may lack keyUsage, which Python 3.13 demands.
            self._settings["ssl_exclude_verify_flags"] = [
                *(settings.get("ssl_exclude_verify_flags") or ()),
                ssl.VERIFY_X509_STRICT,
            ]

    def open(self) -> Wire:
        errors = []
        for name in self._names:
            connection = None
            try:
                connection = self._class(**self._settings)
                connection.certificate_name = name
                connection.connect()
            except (redis.RedisError, TypeError) as error:
                errors.append(self._explain(error, reached=getattr(connection, "reached", False)))
                if getattr(_cause_of(error), "verify_code", None) not in _OTHER_NAME:
                    raise errors[-1] from None
            else:
                if name:
                    self._names = [name, None]
                return Wire(connection, self._address)
        raise errors[-1]

    def _explain(self, error: Exception, *, reached: bool) -> EtlError:
        if isinstance(error, TypeError):
            return UsageError("the server's URL has an unknown option", hint="Check what follows the ?.")
        password, cause = self._settings.get("password"), _cause_of(error)
        reason = str(error).replace(password, "***") if password else str(error)
        if isinstance(error, redis.AuthenticationError):
            return self._sign_in_error(str(error))
        if isinstance(error, redis.ResponseError):
            return self._refused(str(error), reason)
        if isinstance(cause, ssl.SSLError) and (explained := self._tls_error(cause)):
            return explained
        hint: str = "Check that the server is running, and that " + option("url", ...)
        hint += " or REDIS_URL names it."
        if reached and isinstance(cause, TimeoutError):
            reason, hint = "it doesn't answer in TLS", "If it has no TLS, change rediss to redis in the URL."
        elif reached or isinstance(cause, ConnectionResetError) or "closed by server" in str(error):
            hint = hang_up_hint(is_tls=self._is_tls)
        return Disconnected(f"can't connect to {self._address}: {reason}", hint=hint)

    def _sign_in_error(self, reply: str) -> SignInError:
        if "without any password" in reply or "no password is set" in reply:
            return SignInError(
                f"{self._address} has no password, but one was given",
                hint="Take it out of the URL, or put its user's name before it: redis://USER:PASSWORD@HOST:PORT.",
            )
        if self._settings.get("password"):
            return SignInError(
                f"{self._address} refused the user name or password",
                hint="Check both in "
                + option("url", ...)
                + " or REDIS_URL: redis://USER:PASSWORD@HOST:PORT. "
                "Percent-encode any % / ? # or @ in them.",
            )
        if self._settings.get("username"):
            return SignInError(
                f"{self._address} wants a password, and the URL has only a user name",
                hint="A password comes after a colon: redis://:PASSWORD@HOST:PORT.",
            )
        return wants_password(self._address)

    def _refused(self, reply: str, reason: str) -> EtlError:
        """Explain a refusal of the commands that follow the sign-in."""
        if "select" not in reply.lower() and "DB index" not in reply:
            return ServerError(f"{self._address} refused the connection: {reason}")
        hint = "Clusters and many hosted services have only database 0: use a namespace there."
        if "unknown command" in reply:
            hint += f" If this is a Sentinel, use {SENTINEL_FORM}/DB."
        elif "permission" in reply:
            hint = "Grant +select to this user."
        return ServerError(f"{self._address} refused the database in the URL: {reason}", hint=hint)

    def _tls_error(self, cause: ssl.SSLError) -> EtlError | None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            hint = "Name its certificate authority's file in the URL: ?ssl_ca_certs=FILE."
            if cause.verify_code in _OTHER_NAME:
                hint = (
                    "Put the name that the certificate is for in the URL. "
                    "If you can't, ?ssl_check_hostname=false turns this check off."
                )
            elif cause.verify_code in _OUT_OF_DATE:
                hint = "Renew the server's certificate, or correct this machine's clock."
            return ServerError(
                f"can't trust the certificate of {self._address}: {cause.verify_message}", hint=hint
            )
        if cause.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return ServerError(f"{self._address} doesn't speak TLS", hint="Start the URL with redis://.")
        if cause.library == "X509" or "PEM" in str(cause):
            return UsageError(
                "a TLS file in the server's URL can't be used",
                hint="ssl_ca_certs and ssl_certfile must hold PEM certificates. "
                "ssl_keyfile must hold the key of ssl_certfile, unless that file has the key too.",
            )
        return tls_alert(cause, self._address)


def hang_up_hint(*, is_tls: bool) -> str:
    """Return the likely remedy for a server that hangs up before its first reply."""
    if is_tls:
        return "If the server wants a client certificate, add ?ssl_certfile=FILE&ssl_keyfile=FILE to the URL."
    return "If the server wants TLS, start the URL with rediss://."


def wants_password(address: str) -> SignInError:
    return SignInError(
        f"{address} wants a password",
        hint="Give it in " + option("url", ...) + " or REDIS_URL: redis://USER:PASSWORD@HOST:PORT.",
    )


def _cause_of(error: BaseException) -> OSError | None:
    """Return the system's error behind one of redis-py's, if there is one."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError):
            return cause
        cause = cause.__cause__ or cause.__context__
    return None
