"""Reads a large key, or a node's key names, in pages that are too small to hold up other clients."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from etl import tuning
from etl.server.node import Node
from etl.server.topology import Request, Server
from etl.server.wire import Command

_FIRST_GROWING_PAGE = 4
_SETS_AT_ONCE = 64
_SCANS = {"set": "SSCAN", "hash": "HSCAN"}


class Page(NamedTuple):
    """Some of a key's contents."""

    members: list[str]
    """Members of a set, sorted set or list, or the field names of a hash."""
    cursor: int
    """Where the next page starts. It is 0 after the last page."""
    scores: list[str] | None = None
    """Each member's score in a sorted set, or each field's value in a hash."""


def page_command(type: str, key: str, cursor: int, count: int, match: str | None = None) -> Command:
    """Return the command that reads one page of a key of this Redis type. `match` is for sets and hashes."""
    if type in _SCANS:
        return (_SCANS[type], key, cursor, *(("MATCH", match) if match else ()), "COUNT", count)
    if type == "zset":
        return ("ZRANGE", key, cursor, cursor + count - 1, "WITHSCORES")
    if type == "list":
        return ("LRANGE", key, cursor, cursor + count - 1)
    return ("GET", key)


def parse_page(type: str, reply: Any, cursor: int, count: int) -> Page:
    """Return the page in the reply to `page_command`. A string is one page, with one member."""
    if type == "set":
        return Page(reply[1], int(reply[0]))
    if type == "hash":
        return Page(reply[1][::2], int(reply[0]), reply[1][1::2])
    if type == "zset":
        return Page(reply[::2], cursor + count if len(reply) == 2 * count else 0, reply[1::2])
    if type == "list":
        return Page(reply, cursor + count if len(reply) == count else 0)
    return Page([] if reply is None else [reply], 0)


def read_pages(
    ask: Callable[[Command], Any],
    type: str,
    key: str,
    cursor: int = 0,
    *,
    count: int | None = None,
    page_bytes: int | None = None,
) -> Iterator[Page]:
    """Yield a key's pages from `cursor` on. `ask` runs a command. A member of a set or hash can come twice.

    Give `page_bytes` if members may be large. Pages then start small, and grow to about that size.
    """
    count = count or tuning.PAGE
    size = _FIRST_GROWING_PAGE if page_bytes else count
    while True:
        page = parse_page(type, ask(page_command(type, key, cursor, size)), cursor, size)
        yield page
        if not (cursor := page.cursor):
            return
        if page_bytes:
            received = sum(map(len, page.members)) + sum(map(len, page.scores or ()))
            size = max(1, min(4 * size, size * page_bytes // (received + 1), count))


def read_key(server: Server, type: str, key: str, **sizes: int) -> Iterator[Page]:
    """Yield a key's pages, as `read_pages` does, over the server's pooled connections."""
    return read_pages(lambda command: server.run(key, [command])[0], type, key, **sizes)


def read_set(server: Server, key: str) -> Iterator[list[str]]:
    """Yield a set's members in pages that aren't empty. A member can come twice."""
    return (page for _, page in read_sets(server, [key]))


def read_sets(server: Server, keys: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield `read_set`'s pages for many sets, each with its key's position. Small sets share a round trip."""
    for start in range(0, len(keys), _SETS_AT_ONCE):
        some = keys[start : start + _SETS_AT_ONCE]
        count = -(-tuning.PAGE // len(some))
        replies = server.fan_out([Request.of(key, [page_command("set", key, 0, count)]) for key in some])
        for number, ((cursor, members),) in enumerate(replies, start):
            if members:
                yield number, members
            if int(cursor):
                rest = read_key(server, "set", keys[number], cursor=int(cursor), count=page_size(server))
                yield from ((number, page.members) for page in rest if page.members)


def page_size(server: Server) -> int:
    """Return how many members of a large key to read at once."""
    return tuning.PAGE * (tuning.SLOW_LINK_PAGES if server.is_link_slow else 1)


def scan_keys(
    node: Node, pattern: str, type: str | None = None, *, page: int | None = None
) -> Iterator[list[str]]:
    """Yield the names of a node's keys that match a glob, in pages that aren't empty. One can come twice."""
    of_type = ("TYPE", type) if type else ()
    cursor = "0"
    while True:
        with node.borrow() as wire:
            cursor, keys = wire.call(
                "SCAN", cursor, "MATCH", pattern, "COUNT", (page or tuning.PAGE) // 2, *of_type
            )
        if keys:
            yield keys
        if cursor == "0":
            return
