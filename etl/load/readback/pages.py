"""Reads keys of any size in pieces that are too small to hold up other clients."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from etl.store.kinds import KINDS, PAGE, IndexKind
from etl.store.server import Request, Server
from etl.store.wire import Refusal, pack_each, raise_refusal

T = TypeVar("T")

KEYS_AT_ONCE = 2_000


class Members(NamedTuple):
    key: str
    members: list[str]
    scores: list[str] | None = None
    start: int = 0
    """The position of the first member, in a key that keeps an order."""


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
    pending = deque((key, 0, size) for key, size in zip(keys, sizes, strict=True) if size)
    while pending:
        asked = []
        room = PAGE
        while pending and room > 0:
            asked.append(pending.popleft())
            room -= asked[-1][2] + PAGE // KEYS_AT_ONCE
        replies = server.run(keys[0], [kind.read_page(key, cursor) for key, cursor, _ in asked], check=False)
        replies = none_if_wrong_type(replies, [key for key, _, _ in asked], wrong_type)
        pages = []
        for (key, cursor, size), reply in zip(asked, replies, strict=True):
            if reply is not None:
                page = kind.page(reply, cursor)
                pages.append(Members(key, page.members, page.scores, cursor if kind.ordered else 0))
                if page.cursor:
                    pending.append((key, page.cursor, size))
        yield pages


def read_set(server: Server, key: str) -> Iterator[list[str]]:
    """The members of one of `etl`'s own sets. One can come twice."""
    kind, cursor = KINDS["set"], 0
    while True:
        members, cursor, _ = kind.page(server.run(key, [kind.read_page(key, cursor)])[0], cursor)
        if members:
            yield members
        if not cursor:
            return
