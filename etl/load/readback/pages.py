"""Reads keys of any size in pieces that are too small to hold up other clients."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from etl.store.kinds import KINDS, PAGE, IndexKind
from etl.store.server import Request, Server
from etl.store.wire import Refusal, pack_each, raise_refusal

T = TypeVar("T")

KEYS_AT_ONCE = 2_000


class Members(msgspec.Struct, gc=False):
    key: str
    members: list[str]
    scores: list[str] | None = None
    start: int = 0
    """The position of the first member, in a key that keeps an order."""
    part: int = 0


def pieces(items: Sequence[T], size: int = KEYS_AT_ONCE) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def none_if_wrong_type(replies: list[Any], keys: Sequence[str], wrong_type: list[str]) -> list[Any]:
    """The replies, with None for each key of the wrong type, which is noted. Other errors are raised."""
    try:
        raise_refusal(replies)
    except Refusal:
        for position, reply in enumerate(replies):
            if isinstance(reply, Refusal):
                if reply.code != "WRONGTYPE":
                    raise reply from None
                wrong_type.append(keys[position])
                replies[position] = None
    return replies


def ask_each(server: Server, verb: str, keys: Sequence[str], wrong_type: list[str]) -> list[Any]:
    """The reply to `verb key` for keys of one partition."""
    replies = []
    for piece in pieces(keys):
        (answers,) = server.fan_out([Request(piece[0], pack_each(verb, piece), len(piece))], check=False)
        replies += none_if_wrong_type(answers, piece, wrong_type)
    return replies


def read_keys(
    server: Server, kind: IndexKind, keys: Sequence[str], wrong_type: list[str]
) -> Iterator[list[Members]]:
    """All members of some keys of one partition. A set's member can come twice."""
    sizes = ask_each(server, kind.count, keys, wrong_type)
    verb, _, *arguments = map(str, kind.read_page("", 0))
    for group in _groups(keys, sizes):
        (replies,) = server.fan_out(
            [Request(group[0], pack_each(verb, group, arguments), len(group))], check=False
        )
        found, unfinished = [], []
        for key, reply in zip(group, none_if_wrong_type(replies, group, wrong_type), strict=True):
            if reply is not None:
                members, cursor, scores = kind.page(reply, 0)
                found.append(Members(key, members, scores))
                if cursor:
                    unfinished.append((key, cursor))
        yield found
        for key, cursor in unfinished:
            yield from ([page] for page in _pages(server, kind, key, cursor))


def read_set(server: Server, key: str) -> Iterator[list[str]]:
    """The members of one of `etl`'s own sets. One can come twice."""
    return (page.members for page in _pages(server, KINDS["set"], key, 0) if page.members)


def _groups(keys: Sequence[str], sizes: Sequence[int | None]) -> Iterator[list[str]]:
    """The keys that have members, about a page's worth at a time."""
    group: list[str] = []
    room = PAGE
    for key, size in zip(keys, sizes, strict=True):
        if size:
            group.append(key)
            if (room := room - size - PAGE // KEYS_AT_ONCE) <= 0:
                yield group
                group, room = [], PAGE
    if group:
        yield group


def _pages(server: Server, kind: IndexKind, key: str, cursor: int) -> Iterator[Members]:
    while True:
        page = kind.page(server.run(key, [kind.read_page(key, cursor)])[0], cursor)
        yield Members(key, page.members, page.scores, cursor if kind.ordered else 0)
        if not (cursor := page.cursor):
            return
