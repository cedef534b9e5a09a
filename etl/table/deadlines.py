"""Finds the keys of a table that would expire at another time than the table itself."""

import itertools
import math
from collections.abc import Iterator, Mapping

from etl.server.topology import Request, Server
from etl.server.wire import pack_each
from etl.table.catalog import Table
from etl.table.tracking import row_deadlines, tracked_keys, windows

_NO_KEY, _NO_DEADLINE = -2, -1
_ROUNDING_MILLISECONDS = 2
_CLOCK_MILLISECONDS = 2_000


def wrong_deadlines(server: Server, table: Table, *, sample: int | None = None) -> Iterator[str]:
    """Yield those keys, from all of the table's or from a sample. A key that is missing isn't one of them.

    The partition's state key has the right deadline. It is read before and after the others, so no clock is
    needed, which a read-only user couldn't ask for.
    """
    sets = enumerate(table.tracking_sets)
    wrong_rows: list[str] = []

    def pages() -> Iterator[tuple[int, list[str]]]:
        for page in tracked_keys(server, table, sample=sample):
            if page.expires_with_row:
                continue  # A plan compares their deadlines, since only the rows give them.
            if deadlines := row_deadlines(server, table, page):
                latest, pairs = table.record.expires_at, zip(page.keys, deadlines, strict=True)
                own = {key: min(at, latest or at) for key, at in pairs if at is not None}
                wrong_rows.extend(with_other_deadlines(server, own))
                yield (
                    page.partition,
                    [key for key, at in zip(page.keys, deadlines, strict=True) if at is None],
                )
            else:
                yield page.partition, page.keys

    for window in windows(itertools.chain(sets, pages()), lambda page: len(page[1])):
        requests, states = [], []
        for partition, keys in window:
            state = table.state_key(partition)
            requests.append(Request(keys[0] if keys else state, pack_each("PTTL", keys), len(keys)))
            states.append(Request.of(state, [("PTTL", state)]))
        if table.record.expires_at:
            befores, replies, afters = map(server.fan_out, (states, requests, states))
            bounds = [
                (max(after - _ROUNDING_MILLISECONDS, 0), before + _ROUNDING_MILLISECONDS)
                for (before,), (after,) in zip(befores, afters, strict=True)
            ]
        else:
            replies, bounds = server.fan_out(requests), [(_NO_DEADLINE, _NO_DEADLINE)] * len(window)
        for (_, keys), lives, (least, most) in zip(window, replies, bounds, strict=True):
            if set(lives) - {least, _NO_KEY}:
                pairs = zip(keys, lives, strict=True)
                yield from (key for key, life in pairs if life != _NO_KEY and not least <= life <= most)
    yield from wrong_rows


def with_other_deadlines(server: Server, deadlines: Mapping[str, int | None]) -> Iterator[str]:
    """Yield those of some keys that exist, and would expire at another time than is given for them."""
    groups = [*server.by_node([*deadlines])] if deadlines else []
    before = server.clock.now()
    replies = server.fan_out([Request(keys[0], pack_each("PTTL", keys), len(keys)) for keys in groups])
    margin = _CLOCK_MILLISECONDS if server.clock.is_servers else math.inf
    earliest, latest = before - margin, server.clock.now() + margin
    for key, life in zip(itertools.chain(*groups), itertools.chain(*replies), strict=True):
        if (deadline := deadlines[key]) is None or life == _NO_DEADLINE:
            is_right = deadline is None and life == _NO_DEADLINE
        else:
            is_right = earliest <= deadline - life <= latest
        if not is_right and life != _NO_KEY:
            yield key
