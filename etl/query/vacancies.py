"""Tells an index key that was lost from one that no row needs any more.

The set of values can outlast a value's last row, so only the rows can tell. They are read after the
snapshot has ended, so that writers meanwhile don't make the query start again.
"""

import time
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from etl.errors import ServerError, quoted
from etl.store.catalog import Table
from etl.store.kinds import PAGE, SetIndex
from etl.store.layout import IndexLayout
from etl.store.server import Request, Server
from etl.store.wire import pack_each

_SETS = SetIndex()
_TRUSTED_SECONDS = 10
_MOST_TRUSTED = 10_000


class Vacancy(NamedTuple):
    """A value that a query took no row of a partition to have, though its key or its record hints at one."""

    table: Table
    layout: IndexLayout
    partition: int
    value: str


def damaged(table: Table, what: str) -> ServerError:
    return ServerError(
        f"table {table.table} is damaged: {what}",
        hint="Another program changed it, or Redis evicted a key. Load its file again.",
    )


def check_vacancies(server: Server, vacancies: Iterable[Vacancy]) -> None:
    """Raise an error if some row has one of the values."""
    now = time.monotonic()
    due = [vacancy for vacancy in vacancies if _trusted_until(vacancy.table).get(vacancy, 0) <= now]
    texts: dict[tuple[Table, IndexLayout, int], set[str]] = {}
    for table, index, partition, value in _without_unused_ranges(server, due):
        texts.setdefault((table, index, partition), set()).add(index.key_text(value))
    for (table, index, partition), wanted in texts.items():
        if not _files_every_row(server, table, index, partition):
            for id, value in _holders(server, table, index, partition, wanted):
                if _is_unfiled(server, Vacancy(table, index, partition, value), id):
                    key = quoted(index.key(partition, value))
                    raise damaged(table, f"its index {index.name} has lost the key {key}")
    for vacancy in due:
        if len(trusted := _trusted_until(vacancy.table)) > _MOST_TRUSTED:
            trusted.clear()
        trusted[vacancy] = time.monotonic() + _TRUSTED_SECONDS


@lru_cache(maxsize=256)
def _trusted_until(table: Table) -> dict[Vacancy, float]:
    return {}


def _without_unused_ranges(server: Server, vacancies: list[Vacancy]) -> list[Vacancy]:
    """A range index that no row of the partition was ever in has no record."""
    ranges = [vacancy for vacancy in vacancies if vacancy.layout.scored]
    keys = [vacancy.layout.values_key(vacancy.partition) for vacancy in ranges]
    replies = server.fan_out([Request.of(key, [("SCARD", key)]) for key in keys]) if keys else []
    unused = {vacancy for vacancy, (size,) in zip(ranges, replies, strict=True) if not size}
    return [vacancy for vacancy in vacancies if vacancy not in unused]


def _files_every_row(server: Server, table: Table, index: IndexLayout, partition: int) -> bool:
    """Whether the sizes of the other keys add up to the partition's, which spares reading its rows."""
    ids, state, values = table.ids_key(partition), table.state_key(partition), index.values_key(partition)
    if index.spec.split is not None or server.call("SCARD", values) > PAGE:
        return False
    version = ("HGET", state, "version")
    keys = {index.key(partition, value) for value in server.call("SMEMBERS", values)}
    sizes = [(index.kind.count, key) for key in keys]
    before, rows, *found, after = server.run(ids, [version, ("SCARD", ids), *sizes, version], check=False)
    return bool(before == after and rows == sum(size for size in found if isinstance(size, int)))


def _holders(
    server: Server, table: Table, index: IndexLayout, partition: int, texts: set[str]
) -> Iterator[tuple[str, str]]:
    """The id and the value of each row that belongs under one of the keys' texts."""
    key, cursor = table.ids_key(partition), 0
    while True:
        ids, cursor, _ = _SETS.page(server.run(key, [_SETS.read_page(key, cursor)])[0], cursor)
        reads = pack_each("HGET", table.keys.each(table.rows, partition, ids), [index.field])
        (cells,) = server.fan_out([Request(key, reads, len(ids))])
        found = {c: value for c in set(cells) for value in index.values(c) if index.key_text(value) in texts}
        yield from ((id, found[cell]) for id, cell in zip(ids, cells, strict=True) if cell in found)
        if not cursor:
            return


def _is_unfiled(server: Server, vacancy: Vacancy, id: str) -> bool:
    """Looks again, at one instant: the row may have been written since the query."""
    table, index, partition, value = vacancy
    state = ("HMGET", table.state_key(partition), "layout", "version")
    reads = [
        ("SISMEMBER", table.ids_key(partition), id),
        ("HGET", table.row_key(id), index.field),
        ("EXISTS", index.key(partition, value)),
        ("SISMEMBER", index.values_key(partition), value),
    ]
    before, listed, cell, exists, recorded, after = server.run(state[1], [state, *reads, state])
    steady = before == after and after[0] == table.record.layout
    return bool(steady and listed and value in index.values(cell) and not (exists and recorded))
