"""Opens a connection and signs in. If that fails, the error names the setting that mends it."""

import socket

from etl.errors import EtlError, ServerError, option
from etl.server.urls import SENTINEL_FORM, Settings, uses_tls
from etl.server.wire import Command, Disconnected, Refusal, Wire

_SIGN_IN = {"username", "password", "credential_provider", "client_name", "db"}
_PLAIN = {"host", "port", "path", "socket_timeout", "socket_connect_timeout"}
"""The settings for which a socket needs no help from redis-py."""
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class SignInError(ServerError):
    """The server wants a password, or refused the one that it was given."""


class Connector:
    """Opens connections to one Redis process.

    `given_host` is the host in the user's URL, if another server named this one. Hosted clusters announce
    their nodes by IP address, while each node's certificate is for that host.
    """

    def __init__(self, settings: Settings, address: str, given_host: str | None = None) -> None:
        self._settings = settings
        self._socket_settings = {name: it for name, it in settings.items() if name not in _SIGN_IN}
        self._address = address
        self._names = [None, given_host] if given_host not in (None, settings.get("host")) else [None]

    def open(self) -> Wire:
        try:
            wire = Wire(self._open_socket(), self._address)
        except OSError as error:
            reason = "no answer in time" if isinstance(error, TimeoutError) else error.strerror or str(error)
            raise self._unreachable(reason, hung_up=isinstance(error, ConnectionResetError)) from None
        try:
            self._sign_in(wire)
        except BaseException:
            wire.close()
            raise
        return wire

    def _open_socket(self) -> socket.socket:
        if self._socket_settings.keys() <= _PLAIN:
            return _plain_socket(self._socket_settings)
        from etl.server.redis_py import OtherName, open_socket

        first, *others = self._names
        try:
            return open_socket(self._socket_settings, self._address, first)
        except OtherName:
            if not others:
                raise
        opened = open_socket(self._socket_settings, self._address, others[0])
        self._names = [*others, first]
        return opened

    def _sign_in(self, wire: Wire) -> None:
        """Sign in, name the connection and choose the database, in one round trip."""
        settings = self._settings
        user, password = settings.get("username"), settings.get("password") or ""
        provider = settings.get("credential_provider")
        credentials = provider.get_credentials() if provider else (user, password) if user else (password,)
        auth: list[Command] = [("AUTH", *credentials)] if any(credentials) else []
        rest: list[Command] = [("CLIENT", "SETNAME", name)] if (name := settings.get("client_name")) else []
        rest += [("SELECT", database)] if (database := settings.get("db")) else []
        if not (auth or rest):
            return
        try:
            replies = wire.run([*auth, *rest], check=False)
            if auth and "wrong number of arguments" in str(replies[0]):
                # A proxy may know passwords, but no users.
                replies = wire.run([("AUTH", credentials[-1]), *rest], check=False)
        except Disconnected as error:
            raise self._unreachable(error.message.rpartition(": ")[2], hung_up=not error.timed_out) from None
        for reply in replies:
            if isinstance(reply, Refusal):
                raise self._explain(reply, str(credentials[-1]) if auth else "")

    def _explain(self, refusal: Refusal, password: str) -> EtlError:
        reply = refusal.message.partition(": ")[2].removeprefix("ERR ")
        reason = reply.replace(password, "***") if password else reply
        if refusal.code in ("NOAUTH", "WRONGPASS") or (refusal.code == "ERR" and _is_about_password(reply)):
            return self._sign_in_error(reply)
        if refusal.code == "LOADING" or "max number of clients" in reply:
            return self._unreachable(reason, hung_up=False)
        return self._refused(reply, reason)

    def _unreachable(self, reason: str, *, hung_up: bool) -> Disconnected:
        hint: str = "Check that the server is running, and that " + option("url", ...)
        hint += " or REDIS_URL names it."
        return Disconnected(
            f"can't connect to {self._address}: {reason}",
            hint=hang_up_hint(is_tls=uses_tls(self._settings)) if hung_up else hint,
        )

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


def _plain_socket(settings: Settings) -> socket.socket:
    timeout = settings["socket_connect_timeout"]
    if "path" in settings:
        opened = socket.socket(socket.AF_UNIX)
        try:
            opened.settimeout(timeout)
            opened.connect(settings["path"])
        except OSError:
            opened.close()
            raise
    else:
        opened = socket.create_connection(
            (settings.get("host", "localhost"), settings.get("port", 6379)), timeout
        )
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    opened.settimeout(settings["socket_timeout"])
    return opened


def _is_about_password(reply: str) -> bool:
    return any(words in reply for words in ("invalid password", "without any password", "no password is set"))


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
