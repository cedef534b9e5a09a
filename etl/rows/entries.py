"""The index entries that a table's row changes add and remove, checked before anything is written."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from etl.errors import DataError, quoted
from etl.rows.lists import ordered_commands
from etl.rows.pending import Change, PendingTable, Texts, foreign_key
from etl.rows.transaction import Batch, Transaction
from etl.store.kinds import KINDS
from etl.store.layout import IndexLayout
from etl.store.wire import Command


@dataclass
class KeyChange:
    """What happens to one index key. A row that moves within an ordered key both leaves and enters."""

    index: IndexLayout
    partition: int
    key: str
    values: dict[str, None] = field(default_factory=dict)
    """The values for which rows enter or leave it."""
    entering: dict[str, Texts] = field(default_factory=dict)
    leaving: list[str] = field(default_factory=list)
    exists: bool = False


def key_changes(rows: PendingTable, changes: list[Change]) -> list[KeyChange]:
    table = rows.table
    found: dict[tuple[str, str], KeyChange] = {}
    for id, old, new in changes:
        partition = table.keys.partition_of(id)
        for name, index in table.indexes.items():
            before, after = old and old[index.field], new and new[index.field]
            order = index.spec.order
            moved = bool(order and old and new and old[order] != new[order])
            if before == after and not moved:
                continue
            left = {index.key(partition, value) for value in index.values(before or None)}
            entered = {index.key(partition, value) for value in index.values(after or None)}
            for value in index.values(before or None) + index.values(after or None):
                key = index.key(partition, value)
                if (name, key) not in found:
                    found[name, key] = KeyChange(index, partition, key)
                found[name, key].values[value] = None
            for key in left if moved else left - entered:
                found[name, key].leaving.append(id)
            for key in entered if moved or index.scored else entered - left:
                found[name, key].entering[id] = new or {}
    return list(found.values())


def check_keys(transaction: Transaction, rows: PendingTable, changes: list[KeyChange]) -> None:
    """EXEC has no rollback, so every key must be of its index's type, and the table's own."""
    if not changes:
        return
    batch: Batch = {}
    for change in changes:
        registered = ("SMISMEMBER", change.index.values_key(change.partition), *change.values)
        batch.setdefault(change.partition, []).extend([("TYPE", change.key), registered])
    watch = [change.key for change in changes if change.index.kind.exclusive or change.index.kind.ordered]
    replies = {p: iter(some) for p, some in transaction.read(rows.table, batch, watch=watch).items()}
    for change in changes:
        type, registered = next(replies[change.partition]), next(replies[change.partition])
        if isinstance(registered, Exception):
            raise registered
        change.exists = type != "none"
        if change.exists and not (
            type == change.index.kind.redis_type
            and (any(registered) or _registered_otherwise(transaction, rows, change))
        ):
            raise foreign_key(rows.table, change.key)
    _check_unique(transaction, rows, [change for change in changes if change.index.kind.exclusive])


def entry_commands(transaction: Transaction, rows: PendingTable, change: KeyChange) -> Iterator[Command]:
    index, kind, key = change.index, change.index.kind, change.key
    values_key = index.values_key(change.partition)
    if kind.ordered and (change.entering or change.leaving):
        yield from ordered_commands(transaction, rows, change)
    elif kind.exclusive and change.leaving and not change.entering:
        yield kind.removal(key, index.member(change.leaving[0]))
        yield ("SREM", values_key, *change.values)
        return
    else:
        if change.leaving and not kind.exclusive:
            yield (kind.remove, key, *map(index.member, change.leaving))
        if change.entering:
            yield (kind.add, key, *_members(change))
    yield ("SADD", values_key, *change.values)


def _members(change: KeyChange) -> Iterator[str]:
    index = change.index
    for id, row in change.entering.items():
        if index.scored:
            yield repr(index.score(row[index.field] or ""))
        yield index.member(id)


def _registered_otherwise(transaction: Transaction, rows: PendingTable, change: KeyChange) -> bool:
    """Whether another spelling of the value made the key."""
    index, partition, sets = change.index, change.partition, KINDS["set"]
    if not index.shares_keys:
        return False
    cursor = 0
    while True:
        read = sets.read_page(index.values_key(partition), cursor)
        values, cursor, _ = sets.page(transaction.read(rows.table, {partition: [read]})[partition][0], cursor)
        if any(index.key(partition, value) == change.key for value in values):
            return True
        if not cursor:
            return False


def _check_unique(transaction: Transaction, rows: PendingTable, changes: list[KeyChange]) -> None:
    """Each partition has its own index keys, so on a cluster a new value is looked for in all of them."""
    claims = [change for change in changes if change.entering]
    if not claims:
        return
    partitions = rows.table.keys.partitions
    if len(partitions) > 1:
        transaction.require_turn()
    values = [next(iter(claim.values)) for claim in claims]
    batch: Batch = {
        p: [c.index.kind.read_page(c.index.key(p, value), 0) for c, value in zip(claims, values, strict=True)]
        for p in partitions
    }
    replies = transaction.read(rows.table, batch)
    freed = {(change.key, id) for change in changes for id in change.leaving}
    holders: dict[tuple[str, str], set[str]] = {}
    for number, (claim, value) in enumerate(zip(claims, values, strict=True)):
        index = claim.index
        ids = holders.setdefault((index.name, index.key_text(value)), set())
        ids.update(claim.entering)
        for partition in partitions:
            if isinstance(reply := replies[partition][number], str | list):
                members = index.ids_of(partition, index.kind.page(reply, 0).members)
                ids.update(id for id in members if (index.key(partition, value), id) not in freed)
        if len(ids) > 1:
            other = min(ids - {next(iter(claim.entering))})
            raise DataError(
                f"{index.field}: {quoted(value)} must be unique, and row {quoted(other)} has it",
                hint="Nothing was written.",
            )
