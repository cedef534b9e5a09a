"""Walks the keys that a table's tracking sets name: its rows, its index keys and its outputs.

These are all the keys that `etl` counts as the table's own, under its present mapping and earlier ones.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from etl import tuning
from etl.server.memory import read_memory
from etl.server.paging import read_sets
from etl.server.splitting import split
from etl.server.topology import Request, Server
from etl.server.traffic import burst, pace
from etl.table.catalog import Table, tracking_sets
from etl.table.kinds.spellings import respelled_key
from etl.table.outputs.kinds import Output
from etl.table.outputs.record import recorded_values

T = TypeVar("T")

_AMPLE_BYTES = 64 << 20
_LATEST = 2.0**53
_INDEXES_AT_ONCE = 50


class TrackedPage(NamedTuple):
    """Some members of one tracking set, and the key that each stands for."""

    partition: int
    keys: list[str]
    tracking_set: str
    members: Sequence[str]
    output: Output | None = None
    node_key: str | None = None
    """Set for an output's keys on a cluster. They are all on this key's node, but in any of its slots."""

    @property
    def expires_with_row(self) -> bool:
        """Whether these are keys of an output, which are rightly missing once their rows have expired."""
        return bool(self.output and self.output.expires_with_row)


def tracked_rows(server: Server, table: Table, *, sample: int | None = None) -> Iterator[TrackedPage]:
    """Yield the table's row keys. With `sample`, yield about that many, chosen at random."""
    for layout in {layout.rows: layout for layout in table.layouts}.values():
        for partition, key, ids in _members(server, list(map(layout.ids_key, table.keys.partitions)), sample):
            yield TrackedPage(partition, table.keys.each(layout.rows, partition, ids), key, ids)


def tracked_index_keys(server: Server, table: Table, *, sample: int | None = None) -> Iterator[TrackedPage]:
    """Yield the table's index keys. With `sample`, yield about that many of each index."""
    indexes = {index.values_key(0): index for layout in table.layouts for index in layout.indexes.values()}
    unread, partitions = iter(indexes.values()), table.keys.partitions
    while some := [*itertools.islice(unread, _INDEXES_AT_ONCE)]:
        sets = [index.values_key(partition) for index in some for partition in partitions]
        for number, key, values in _members(server, sets, sample and sample * len(some)):
            index, partition = some[number // len(partitions)], number % len(partitions)
            yield TrackedPage(partition, index.keys(partition, values), key, values)


def tracked_output_keys(server: Server, table: Table, *, sample: int | None = None) -> Iterator[TrackedPage]:
    """Yield the keys of the table's outputs. With `sample`, yield up to that many of each output."""
    outputs = {output.record_key: output for layout in table.layouts for output in layout.outputs.values()}
    size = burst(tuning.TRACKED_KEYS_A_STEP)
    for record, output in outputs.items():
        values = itertools.islice(itertools.chain.from_iterable(recorded_values(server, record)), sample)
        while page := [*itertools.islice(values, size)]:
            pace(len(page), "entries")
            by_key = dict(zip(output.keys(page), page, strict=True))
            for keys in server.by_node([*by_key]):
                node_key = keys[0] if server.keys.cluster else None
                yield TrackedPage(0, [*keys], record, [by_key[key] for key in keys], output, node_key)


def tracked_keys(server: Server, table: Table, *, sample: int | None = None) -> Iterator[TrackedPage]:
    """Yield the table's row keys, then its index keys, and then those of its outputs."""
    return itertools.chain(
        tracked_rows(server, table, sample=sample),
        tracked_index_keys(server, table, sample=sample),
        tracked_output_keys(server, table, sample=sample),
    )


def row_deadlines(server: Server, table: Table, page: TrackedPage) -> list[int | None] | None:
    """Return the deadline of each row of a page. Return None if its keys aren't rows that can expire."""
    if not (table.expiry and page.tracking_set == table.ids_key(page.partition)):
        return None
    scores = server.call("ZMSCORE", table.expiry.deadlines.key(page.partition), *page.members)
    return [None if score is None else int(max(min(float(score), _LATEST), 0)) for score in scores]


def lacks_keys(server: Server, table: Table, pages: Iterator[TrackedPage]) -> bool:
    """Return whether any of these keys is missing. The replies are too small to make Redis evict."""
    for window in windows(pages, lambda page: len(page.keys)):
        reads = [
            [("EXISTS", key) for key in it.keys] if it.node_key else split([("EXISTS", *it.keys)])
            for it in window
        ]
        replies = server.fan_out(
            [Request.of(it.keys[0], some) for it, some in zip(window, reads, strict=True)]
        )
        for page, counts in zip(window, replies, strict=True):
            if sum(counts) < len(page.keys) and not _only_expired_are_missing(server, table, page):
                return True
    return False


def _only_expired_are_missing(server: Server, table: Table, page: TrackedPage) -> bool:
    if (deadlines := row_deadlines(server, table, page)) is None:
        return False
    found = server.run(page.keys[0], [("EXISTS", key) for key in page.keys])
    now = server.clock.now()
    return all(exists or (at is not None and at <= now) for exists, at in zip(found, deadlines, strict=True))


def windows(pages: Iterator[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Gather pages, so that a round trip isn't spent on each small one."""
    window: list[T] = []
    size = 0
    for page in pages:
        window.append(page)
        size += size_of(page)
        if size >= burst(tuning.PAGE):
            yield window
            window, size = [], 0
    if window:
        yield window


def of_type(server: Server, keys: Sequence[str], redis_type: str) -> list[str]:
    """Return those of one node's keys that have a type. A key of another type is another program's."""
    types = server.run(keys[0], [("TYPE", key) for key in keys])
    return [key for key, found in zip(keys, types, strict=True) if found == redis_type]


def all_tracking_sets(table: Table, partition: int) -> list[str]:
    """Return the keys of a partition's tracking sets, those of earlier mappings included.

    The hashes of `spellings.py` count among them here, since they live as long.
    """
    keys = [key for layout in table.layouts for key in tracking_sets(layout, partition)]
    indexes = [index for layout in table.layouts for index in layout.indexes.values() if index.shares_keys]
    return list(dict.fromkeys([*keys, *(respelled_key(index, partition) for index in indexes)]))


def _members(server: Server, sets: list[str], sample: int | None) -> Iterator[tuple[int, str, Sequence[str]]]:
    """Yield the position in `sets`, the key and a page of members. `sample` is shared among the sets."""
    if sample is not None:
        count = -(-sample // len(sets))
        replies = server.fan_out([Request.of(key, [("SRANDMEMBER", key, count)]) for key in sets])
        yield from ((p, sets[p], members) for p, (members,) in enumerate(replies) if members)
        return
    large_step = functools.cache(lambda: _large_step(server))
    for number, page in read_sets(server, sets):
        size = burst(large_step() if len(page) > tuning.TRACKED_KEYS_A_STEP else tuning.TRACKED_KEYS_A_STEP)
        for start in range(0, len(page), size):
            pace(len(members := page[start : start + size]))
            yield number, sets[number], members


def _large_step(server: Server) -> int:
    """Return how many keys of a large set one step takes. Each step costs a round trip, and some memory."""
    has_room = (not it.limit or it.free > _AMPLE_BYTES for it in map(read_memory, server.primaries()))
    return tuning.TRACKED_KEYS_A_STEP * (
        tuning.SLOW_LINK_PAGES if server.is_link_slow and all(has_room) else 1
    )
