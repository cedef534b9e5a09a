"""Works out the index entries that a write of single rows adds and removes, and checks their keys first."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any

from etl.errors import DataError, quoted
from etl.query.lost_keys import EmptyKey, check_empty_keys
from etl.rows.pending import Change, PendingTable, foreign_key
from etl.rows.transaction import Batch, Conflict, Transaction
from etl.server.wire import Command, raise_refusal
from etl.table.kinds import spellings
from etl.table.kinds.base import Arrival, Index, KeyChange
from etl.table.structures import SET

# Writers of one key meet only when it is nearly empty. For a value to outlast its rows, more writers than
# this must empty its key at once.
_NEARLY_EMPTY = 16


class EntryWrite:
    """The changes that some changed rows make to the index keys of their table."""

    def __init__(self, transaction: Transaction, rows: PendingTable, changes: list[Change]) -> None:
        self._transaction = transaction
        self._rows = rows
        self._changes = changes
        if rows.expired:
            changes = [it._replace(old=rows.expired.get(it.id, it.old)) for it in changes]
        self._by_index = {index: _key_changes(index, changes) for index in rows.table.indexes.values()}
        self.keys = [change for some in self._by_index.values() for change in some]

    def check(self) -> None:
        """Raise an error if a key can't take its change. EXEC has no rollback, so this comes first."""
        self._check_values()
        if self.keys:
            self._check_owners()
            for index, changes in self._by_index.items():
                index.check_changes(changes, self)
                self._check_empty([*self._recorded_elsewhere(index, changes)])
            self._find_unused_values()
            for kind in dict.fromkeys(type(index) for index in self._by_index):
                kind.prepare_changes([change for change in self.keys if type(change.index) is kind], self)

    def commands(self, change: KeyChange) -> Iterator[Command]:
        """Yield the commands for one of `keys`, and for the set that records its index's values."""
        yield from change.index.write_commands(change, self)
        recorded_in = change.index.values_key(change.partition)
        if unused := [value for value in change.values if value in change.unused]:
            yield ("SREM", recorded_in, *unused)
        if used := [value for value in change.values if value not in change.unused]:
            yield ("SADD", recorded_in, *used)
        if change.index.shares_keys:
            yield from spellings.write_commands(change)

    def read(self, batch: Batch) -> dict[int, list[Any]]:
        return self._transaction.read(self._rows.table, batch)

    def rows(self, ids: dict[int, list[str]], fields: Sequence[str]) -> dict[int, list[Any]]:
        table = self._rows.table
        reader, expiry = table.row_format.reader(fields), table.expiry
        batch = {p: [reader.command(table.row_key(id)) for id in some] for p, some in ids.items()}
        for partition, some in ids.items():
            batch[partition] += expiry.read_remains(partition, some) if expiry else []
        found = {}
        for partition, replies in self.read(batch).items():
            count = len(some := ids[partition])
            found[partition] = rows = reader.rows(replies[:count])
            for at, remains in enumerate(expiry.remains_in(some, replies[count:]) if expiry else ()):
                rows[at] = [remains[name] for name in fields] if remains else rows[at]
        return found

    def exclude_other_writers(self) -> None:
        self._transaction.require_lock()

    def _check_values(self) -> None:
        for index in self._by_index:
            for field, check, _ in index.value_rules():
                for text in filter(None, (new[field] for _, _, new in self._changes if new)):
                    try:
                        check(text)
                    except ValueError as error:
                        raise DataError(
                            f"{field}: {quoted(text)} {error}", hint="Nothing was written."
                        ) from None

    def _check_owners(self) -> None:
        """Check that every key that exists is of its index's type, and is the table's own."""
        table = self._rows.table
        batch: Batch = {}
        for change in self.keys:
            # Where values share a key, the key's own text is the likeliest of the others.
            alike = map(change.index.key_text, change.values) if change.index.shares_keys else ()
            recorded = ("SMISMEMBER", change.index.values_key(change.partition), *change.values, *alike)
            size = [(change.index.structure.count, change.key)] if change.dropped else []
            batch.setdefault(change.partition, []).extend([("TYPE", change.key), recorded, *size])
        watch = [key for index, changes in self._by_index.items() for key in index.keys_to_watch(changes)]
        replies = {p: iter(some) for p, some in self._transaction.read(table, batch, watch=watch).items()}
        empty_keys = []
        for change in self.keys:
            type, is_recorded = next(replies[change.partition]), next(replies[change.partition])
            raise_refusal([is_recorded])
            change.size = next(replies[change.partition]) if change.dropped else 0
            change.exists = type != "none"
            if change.exists and not (
                type == change.index.structure.redis_type
                and (any(is_recorded) or self._is_ours_after_all(change))
            ):
                raise foreign_key(table, change.key)
            if not change.exists and (any(is_recorded) or change.leaving):
                empty_keys += [EmptyKey(table, change.index, change.partition, it) for it in change.values]
        self._check_empty(empty_keys)

    def _recorded_elsewhere(self, index: Index, changes: list[KeyChange]) -> Iterator[EmptyKey]:
        """Yield the lost keys that may hold a new key's value in another spelling or partition."""
        table, values = self._rows.table, dict[int, list[str]]()
        is_unique = table.keys.cluster and index.claims_sql("rows") is not None
        if not (is_unique or index.shares_keys):
            return
        for change in (change for change in changes if change.entering and not change.exists):
            for partition in table.keys.partitions if is_unique else [change.partition]:
                values.setdefault(partition, []).extend(change.values)
        if not values:
            return
        batch: Batch = {p: [("SMISMEMBER", index.values_key(p), *some)] for p, some in values.items()}
        for partition, some in values.items() if index.shares_keys else ():
            batch[partition] += spellings.key_reads(index, partition, some)
        known = self.read(batch)
        for partition, some in values.items():
            raise_refusal(known[partition][:1])
            ask = partial(self._transaction.ask, table, partition)
            is_unsure = index.shares_keys and spellings.may_be_recorded(known[partition][1:])
            others = index.other_spellings(ask, partition, some) if is_unsure else []
            for value in {*compress(some, known[partition][0]), *others}:
                if not ask(("EXISTS", index.key(partition, value))):
                    yield EmptyKey(table, index, partition, value)

    def _check_empty(self, empty_keys: list[EmptyKey]) -> None:
        if empty_keys:
            # Writing to an evicted key would make it anew, with only some of its rows.
            self._transaction.require_lock()
            if not check_empty_keys(self._transaction.catalog.server, empty_keys):
                raise Conflict

    def _is_ours_after_all(self, change: KeyChange) -> bool:
        """Another value may have made the same key, or another writer may just have emptied it."""
        index, partition = change.index, change.partition
        recorded_in = index.values_key(partition)
        if index.shares_keys:
            ask = partial(self._transaction.ask, self._rows.table, partition)
            if any(change.key in index.keys(partition, it.members) for it in SET.pages(ask, recorded_in)):
                return True
        commands: list[Command] = [("SMISMEMBER", recorded_in, *change.values), ("EXISTS", change.key)]
        recorded, exists = self.read({partition: commands})[partition]
        return any(recorded) or not exists

    def _find_unused_values(self) -> None:
        """Set each change's `unused`. A lost key keeps its values, by which a query notices it."""
        unsure = []
        for change in self.keys:
            change.unused = change.index.surely_unused(change)
            change.is_emptied = bool(change.unused) and not change.entering
            if change.dropped - change.unused and 0 < change.size <= len(change.leaving) + _NEARLY_EMPTY:
                unsure.append(change)
        if not unsure:
            return
        staying = self._staying(unsure)
        # Where values share a key, only its rows show which of them are left.
        self._rows.read(id for change, ids in staying if change.index.shares_keys for id in ids)
        for change, ids in staying:
            change.is_emptied = not (ids or change.entering)
            if change.index.shares_keys:
                rows = [(id, row) for id in ids if (row := self._rows.row(id) or self._rows.expired.get(id))]
                in_use = {entry.value for id, row in rows for entry in change.index.entries(id, row)}
                change.unused = change.dropped - in_use
            elif not ids:
                change.unused = change.dropped

    def _staying(self, changes: list[KeyChange]) -> list[tuple[KeyChange, set[str]]]:
        """Return the ids that remain in each key. The keys are watched from here on."""
        table = self._rows.table
        batch: Batch = {}
        for change in changes:
            batch.setdefault(change.partition, []).append(change.index.structure.read_page(change.key, 0))
        answers = self._transaction.read(table, batch, watch=[change.key for change in changes])
        replies = {partition: iter(some) for partition, some in answers.items()}
        staying = []
        for change in changes:
            index, partition = change.index, change.partition
            raise_refusal([reply := next(replies[partition])])
            members, cursor, _ = index.structure.page(reply, 0)
            if cursor:
                ask = partial(self._transaction.ask, table, partition)
                members += [
                    it for page in index.structure.pages(ask, change.key, cursor) for it in page.members
                ]
            staying.append((change, set(index.ids_of(partition, members)) - set(change.leaving.values())))
        return staying


def _key_changes(index: Index, changes: list[Change]) -> list[KeyChange]:
    """Compare each row's old entries with its new ones, and group the differences by key."""
    found: dict[str, KeyChange] = {}
    for id, old, new in changes:
        moved = False
        if old and new:
            if not (differing := [name for name in index.fields if old[name] != new[name]]):
                continue
            moved = not set(differing).isdisjoint(index.moving_fields())
        before = index.entries(id, old) if old else []
        after = index.entries(id, new) if new else []
        kept = {entry.value for entry in after}
        for entry in before + after:
            if entry.key not in found:
                found[entry.key] = KeyChange(index, index.layout.keys.partition_of(id), entry.key)
            change = found[entry.key]
            if entry.value in kept:
                change.dropped.discard(entry.value)
            elif entry.value not in change.values:
                change.dropped.add(entry.value)
            change.values[entry.value] = None
        stored = {(entry.key, entry.member, entry.score) for entry in before}
        wanted = {(entry.key, entry.member) for entry in after}
        for _, key, member, _ in before:
            if moved or (key, member) not in wanted:
                found[key].leaving[member] = id
        for _, key, member, score in after:
            if moved or (key, member, score) not in stored:
                found[key].entering[member] = Arrival(id, new or {}, score)
    return list(found.values())
