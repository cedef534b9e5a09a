"""Commands on one table's partitions, within a snapshot."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from etl.query.snapshot import Read, Snapshot
from etl.query.vacancies import Vacancy
from etl.store.catalog import Table
from etl.store.kinds import IndexKind
from etl.store.layout import IndexLayout
from etl.store.sets import SETS as SETS
from etl.store.wire import Command, Refusal, pack, raise_refusal

Placed = tuple[int, Command]
"""A command and its partition."""

Key = tuple[int, str]
"""A key and its partition."""

_PROBE_BATCH = 2_000


class Reader:
    def __init__(self, snapshot: Snapshot, table: Table) -> None:
        self.snapshot = snapshot
        self.table = table
        self.partitions = table.keys.partitions
        self.id_sets, self._row_prefixes = _places(table)
        self.early: dict[Placed, Any] = {}
        """Replies to commands that went out before it was certain that they would be needed."""

    def ask(self, commands: Sequence[Placed]) -> list[Any]:
        """The commands' replies, in one round trip or none."""
        if all(map(self.early.__contains__, commands)):
            replies = [*map(self.early.__getitem__, commands)]
        else:
            replies = self.ask_unchecked(commands)
        raise_refusal(replies)
        return replies

    def ask_unchecked(self, commands: Sequence[Placed]) -> list[Any]:
        """Like `ask`, but a key of the wrong type, which may not be ours, gives a `Refusal` in place."""
        if len(self.partitions) == 1:
            read = Read(self.table, 0, b"".join([pack(command) for _, command in commands]), len(commands))
            (replies,) = self.snapshot.fan_out([read], check=False)
        else:
            grouped: dict[int, list[Command]] = {}
            for partition, command in commands:
                grouped.setdefault(partition, []).append(command)
            reads = [Read.of(self.table, partition, group) for partition, group in grouped.items()]
            queues = dict(zip(grouped, map(iter, self.snapshot.fan_out(reads, check=False)), strict=True))
            replies = [next(queues[partition]) for partition, _ in commands]
        if Refusal in map(type, replies):
            raise_refusal([r for r in replies if isinstance(r, Refusal) and r.code != "WRONGTYPE"])
        return replies

    def note_vacancy(self, index: IndexLayout | None, partition: int, value: str | None = "") -> None:
        self.snapshot.vacancies.add(Vacancy(self.table, index, partition, value))

    def pages(self, kind: IndexKind, keys: Sequence[Key]) -> Iterator[tuple[Key, list[str]]]:
        """The keys' members, a page at a time. A scan may give a member twice."""
        cursors = dict.fromkeys(keys, 0)
        while cursors:
            replies = self.ask([(p, kind.read_page(name, cursor)) for (p, name), cursor in cursors.items()])
            asked, cursors = cursors, {}
            for (key, cursor), reply in zip(asked.items(), replies, strict=True):
                page = kind.page(reply, cursor)
                if not (cursor or page.cursor or page.members) and key == self.id_sets[key[0]]:
                    self.note_vacancy(None, key[0])
                if page.cursor:
                    cursors[key] = page.cursor
                yield key, page.members

    def by_partition(self, ids: list[str]) -> dict[int, list[str]]:
        if len(self.partitions) == 1:
            return {0: ids}
        grouped: dict[int, list[str]] = {}
        for id, partition in zip(ids, map(self.table.keys.partition_of, ids), strict=True):
            grouped.setdefault(partition, []).append(id)
        return grouped

    def probe(
        self, verb: str, keys: Sequence[Key], ids: list[str], index: IndexLayout | None = None
    ) -> Iterator[tuple[Key, list[str], list[Any]]]:
        """Each key's answer about those of `ids` that lie in its partition, a batch at a time."""
        grouped = self.by_partition(ids)
        batches = [
            (key, grouped[key[0]][start : start + _PROBE_BATCH])
            for key in keys
            for start in range(0, len(grouped.get(key[0], ())), _PROBE_BATCH)
        ]
        whole_keys = index is not None and index.spec.member == "key"
        reads = (
            Read.of(self.table, p, [(verb, name, *(self.row_keys(p, batch) if whole_keys else batch))])
            for (p, name), batch in batches
        )
        rounds = ([read] for read in reads) if len(self.partitions) == 1 else [list(reads)]
        replies = [reply for answers in self.snapshot.stream(rounds) for (reply,) in answers]
        return ((key, batch, reply) for (key, batch), reply in zip(batches, replies, strict=True))

    def row_keys(self, partition: int, ids: Sequence[str]) -> list[str]:
        before, after = self._row_prefixes[partition], self.table.rows.after
        return [f"{before}{id}{after}" for id in ids]

    def ids_of(self, index: IndexLayout, partition: int, members: list[str]) -> list[str]:
        if index.spec.member == "id":
            return members
        before, after = self._row_prefixes[partition], self.table.rows.after
        return [member.removeprefix(before).removesuffix(after) for member in members]


@lru_cache(maxsize=256)
def _places(table: Table) -> tuple[list[Key], list[str]]:
    """Each partition's set of ids, and how its rows' keys begin."""
    partitions, rows = table.keys.partitions, table.rows
    prefixes = [table.keys.key(rows, p).removesuffix(rows.after) for p in partitions]
    return [(p, table.ids_key(p)) for p in partitions], prefixes
