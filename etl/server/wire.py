"""One connection to Redis, which sends packed commands and never retries or reconnects."""

import math
import re
import select
import socket
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import hiredis
import redis

from etl.errors import ServerError
from etl.server.traffic import count_traffic

Command = tuple[str | bytes | int | float, ...]

_pack_command: Callable[[Any], bytes] = hiredis.pack_command
_READ_SIZE = 1 << 18
# The system maps fresh memory for a larger buffer, which takes as long as a small command does.
_FIRST_READ_SIZE = 1 << 16
_SCAN_HEAD = re.compile(rb"\*2\r\n\$\d+\r\n(\d+)\r\n\*(\d+)\r\n")
_CLUSTER_CODES = {"MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN"}
_FAILOVER_CODES = {"LOADING", "MASTERDOWN", "NOREPLICAS", "READONLY", "UNBLOCKED"}
_UNAVAILABLE_WORDS = ("unknown command", "unsupported", "not supported", "not allowed")
_HINTS = {
    "NOPERM": "Grant it to this user; docs/servers.md lists the least ACL for each job.",
    "NOAUTH": "Put the password in the URL: redis://USER:PASSWORD@HOST:PORT.",
    "OOM": "The server is full: raise maxmemory, or free some keys.",
    "READONLY": "This server is a replica: give the primary's URL.",
    "NOREPLICAS": "The primary has fewer live replicas than its min-replicas-to-write: check them.",
    "CROSSSLOT": "If the server is sharded, add ?partitioned=true to its URL; see docs/servers.md.",
    "LOADING": "The server is starting: try again shortly.",
    "WRONGTYPE": "Another program changed one of the table's keys; `etl verify FILE` names it.",
    **dict.fromkeys(_CLUSTER_CODES, "The cluster is resharding or failing over: run the command again."),
}


class Refusal(ServerError):
    """An error reply from Redis. `code` is its first word."""

    def __init__(self, reply: str) -> None:
        self.code = reply.partition(" ")[0]
        super().__init__(f"Redis refused: {reply}", hint=_HINTS.get(self.code))

    @property
    def is_failover(self) -> bool:
        """Whether the refusal is usual while a primary is replaced, or while a cluster moves slots."""
        code = self.code
        if code == "EXECABORT":
            code = self.message.partition("because of: ")[2].lstrip("-").partition(" ")[0]
        return code in _CLUSTER_CODES or code in _FAILOVER_CODES

    @property
    def is_unavailable_command(self) -> bool:
        """Whether the server lacks the command, or this user may not run it."""
        reply = self.message.lower()
        return self.code == "NOPERM" or any(words in reply for words in _UNAVAILABLE_WORDS)

    @property
    def is_out_of_memory(self) -> bool:
        """Whether the server is full. It can say so when a command is queued, or at EXEC."""
        return self.code == "OOM" or (self.code == "EXECABORT" and "OOM" in self.message)


class Disconnected(ServerError):
    """The server can't be reached, closed the connection, or didn't answer in time."""

    timed_out = False


class FailedOver(Disconnected):
    """The primary that a command was talking to is being replaced, or has been."""

    def __init__(self, message: str) -> None:
        super().__init__(message, hint="Check the primary and its replicas, and run the command again.")


def tls_alert(error: OSError, address: str) -> ServerError | None:
    """Return the error for a server that refused our certificate. That can come at the first read."""
    reason = getattr(error, "reason", None) or ""
    if not re.search("ALERT_.*(CERTIFICATE|UNKNOWN_CA|HANDSHAKE_FAILURE|DECRYPT_ERROR)", reason):
        return None
    return ServerError(
        f"{address} wants a client certificate that it trusts ({reason.lower().replace('_', ' ')})",
        hint="Name yours in the URL: ?ssl_certfile=FILE&ssl_keyfile=FILE.",
    )


def pack(command: Command) -> bytes:
    """Encode one command in the Redis protocol."""
    try:
        return _pack_command(command)
    except UnicodeEncodeError:
        # Bytes that weren't UTF-8 came back from the server as surrogates.
        return _pack_command(
            tuple(
                part.encode(errors="surrogateescape") if isinstance(part, str) else part for part in command
            )
        )


def pack_all(commands: Iterable[Command]) -> bytes:
    """Encode several commands in the Redis protocol."""
    commands = [*commands]
    try:
        return b"".join(map(_pack_command, commands))
    except UnicodeEncodeError:
        return b"".join(map(pack, commands))


def pack_each(verb: str, keys: Sequence[str], arguments: Sequence[str] = ()) -> bytes:
    """Encode `verb key arguments…` for every key. This is far quicker than packing each command."""
    if not keys:
        return b""
    if not "".join(keys).isascii():
        return pack_all((verb, key, *arguments) for key in keys)
    head, tail = _around_key(verb, tuple(arguments))
    return (head + (tail + head).join([f"{len(key)}\r\n{key}" for key in keys]) + tail).encode()


@lru_cache(maxsize=1024)
def _around_key(verb: str, arguments: tuple[str, ...]) -> tuple[str, str]:
    tail = "".join([f"${len(argument.encode())}\r\n{argument}\r\n" for argument in arguments])
    return f"*{len(arguments) + 2}\r\n${len(verb)}\r\n{verb}\r\n$", f"\r\n{tail}"


def raise_refusal(replies: Sequence[Any]) -> None:
    """Raise the first error among `replies`."""
    if Refusal in set(map(type, replies)):
        raise next(reply for reply in replies if isinstance(reply, Refusal))


def unless_wrong_type(replies: list[Any]) -> list[Any]:
    """Return the replies, or raise the first error. A WRONGTYPE stays in place for the caller to explain."""
    if Refusal in set(map(type, replies)):
        raise_refusal([r for r in replies if isinstance(r, Refusal) and r.code != "WRONGTYPE"])
    return replies


def new_reader() -> hiredis.Reader:
    return hiredis.Reader(
        replyError=Refusal, encoding="utf-8", errors="surrogateescape", notEnoughData=Ellipsis
    )


class Wire:
    """A connection that returns RESP2 replies as text.

    Bytes that aren't UTF-8 become surrogates, which `pack` turns back into the same bytes.
    """

    def __init__(self, connection: redis.connection.AbstractConnection, address: str) -> None:
        self._connection = connection
        # redis-py has done the handshake. Its own send and read would reconnect, and are slow.
        self._socket: socket.socket = connection._sock  # type: ignore[assignment]
        self._reader = new_reader()
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self.address = address
        self.replies_read = 0
        self._read_size = _FIRST_READ_SIZE
        self.timeout = self._socket.gettimeout() or math.inf
        """The longest wait for a reply, in seconds."""

    def call(self, *command: str | bytes | int | float) -> Any:
        """Run one command and return its reply."""
        self.send(pack(command))
        return self.read(1)[0]

    def run(self, commands: Sequence[Command], *, check: bool = True) -> list[Any]:
        """Pipeline the commands and return their replies."""
        self.send(pack_all(commands))
        return self.read(len(commands), check=check)

    def send(self, payload: bytes | memoryview) -> None:
        count_traffic(sent=len(payload))
        try:
            self._socket.sendall(payload)
        except OSError as error:
            raise self._lost(error) from error

    def read(self, count: int, *, check: bool = True) -> list[Any]:
        """Return the next `count` replies. With `check` off, an error comes as a `Refusal` in its place."""
        self.replies_read += count
        count_traffic(count)
        reader = self._reader
        replies = [*islice(iter(reader.gets, ...), count)] if reader.has_data() else []
        while len(replies) < count:
            reader.feed(self.receive())
            replies += islice(iter(reader.gets, ...), count - len(replies))
        if check:
            raise_refusal(replies)
        return replies

    def read_bytes(self, count: int) -> list[Any]:
        """Do the same as `read`, but give each string as bytes."""
        self._reader.set_encoding(None)
        try:
            return self.read(count)
        finally:
            self._reader.set_encoding("utf-8", "surrogateescape")

    def peek_cursor(self) -> int | None:
        """Receive the next reply, which is a scan's, and return its cursor without parsing the rest.

        Return None if the reply is an error, or if part of it has already arrived.
        """
        if self._reader.has_data():
            return None
        self._reader.feed(data := self.receive())
        if not (head := _SCAN_HEAD.match(data)):
            return None
        # The server would run a next command before it had sent the rest.
        lines = 4 + 2 * int(head[2]) - data.count(b"\n")
        while lines > 0:
            self._reader.feed(data := self.receive())
            lines -= data.count(b"\n")
        return int(head[1])

    def is_idle(self) -> bool:
        """Return whether the connection is still open at both ends, and has nothing to read."""
        return self._socket.fileno() >= 0 and not self._poll.poll(0) and not self._reader.has_data()

    def close(self) -> None:
        self._connection.disconnect()

    def unread(self, data: bytes) -> None:
        """Give bytes from `receive` back, for `read` to parse."""
        self._reader.feed(data)

    def receive(self) -> bytes:
        """Wait for some bytes, and return them unparsed."""
        try:
            data = self._socket.recv(self._read_size)
        except OSError as error:
            raise self._lost(error) from error
        if not data:
            raise self._lost(ConnectionError("the server closed it"))
        self._read_size = _READ_SIZE if len(data) >= _FIRST_READ_SIZE else _FIRST_READ_SIZE
        count_traffic(0, 0, len(data))
        return data

    def _lost(self, error: OSError) -> ServerError:
        self.close()
        if alert := tls_alert(error, self.address):
            return alert
        reason = "no answer in time" if isinstance(error, TimeoutError) else error.strerror or error
        lost = Disconnected(
            f"lost the connection to {self.address}: {reason}",
            hint="Check the server, and run the command again.",
        )
        lost.timed_out = isinstance(error, TimeoutError)
        return lost
