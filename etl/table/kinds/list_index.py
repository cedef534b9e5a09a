"""`type: list`: for each value, a list of the rows that have it, ordered by `order` and then by id."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from collections.abc import Mapping as Lookup
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from etl import tuning
from etl.errors import ServerError, quoted
from etl.mapping.ids import id_order, id_order_sql
from etl.server.resp_sql import argument
from etl.server.wire import Command, raise_refusal
from etl.table.bulk import Lifetime, for_each, grouped, key_command
from etl.table.kinds.base import BulkChange, BulkWriter, Example, KeyChange, Option, Reads, Texts
from etl.table.kinds.by_value import ANY_TYPE, ValueIndex
from etl.table.list_search import PlaceSearch, inserted, probes_for
from etl.table.structures import LIST
from etl.values.stored import value_order, value_order_sql

if TYPE_CHECKING:
    from etl.engine import Engine

T = TypeVar("T")

NEVER = 2**62
"""A position after all changes."""
_MOST_REWRITES = 8
_MEMBERS_PER_PUSH = 1_000
_MEMBERS_TOGETHER = 20_000
"""Lists are read together up to this many members, since the server serves no one else meanwhile."""


class ListIndex(ValueIndex):
    """A list can't be asked for one member or changed by member cheaply, so it has its own ways to write."""

    kind = "list"
    structure = LIST
    options: ClassVar[Lookup[str, Option]] = {
        **ValueIndex.options,
        "order": Option("The field that orders a list's members.", field_types=ANY_TYPE),
    }
    example = Example(
        options={"field": "customer", "order": "day"},
        fields={"customer": "text", "day": "date"},
        rows=[["ann", "2024-03-01"], ["bo", "2024-01-01"], ["ann", "2024-02-01"], ["ann", "2024-04-01"]],
        condition="ann",
        matching=[0, 2, 3],
    )

    def order_fields(self) -> list[str]:
        """Return the fields that decide a row's place."""
        return [*self.layout.mapping.id, *self.moving_fields()]

    def order(self, row: Texts) -> Any:
        """Return a row's sort key."""
        mapping, order = self.layout.mapping, self.spec.order
        by_id = id_order(mapping, [row[name] for name in mapping.id])
        return (value_order(row[order], mapping.fields[order].type), by_id) if order else by_id

    def required_order_sql(self) -> str:
        # Rows that come in the list's order only have to be appended to it.
        mapping, order = self.layout.mapping, self.spec.order
        first = [value_order_sql(self.column(order), mapping.fields[order].type)] if order else []
        return ", ".join([*first, id_order_sql(mapping)])

    def moving_fields(self) -> tuple[str, ...]:
        return (self.spec.order,) if self.spec.order else ()

    def _valued_sql(self, rows: str) -> str:
        valued = super()._valued_sql(rows)
        if self.spec.split and self.shares_keys:
            # Two parts of one text can give one key, in which the row must stand once.
            return f"(SELECT DISTINCT ON (id, {self.key_text_sql()}) * FROM {valued})"
        return valued

    def wrong_entries_sql(self, wanted: str, stored: str) -> str:
        members = (
            f"(SELECT part, key, member, min(place) AS place, max(place) AS last FROM {stored} GROUP BY ALL)"
        )
        previous = f"lag(place IGNORE NULLS) OVER (PARTITION BY w.key ORDER BY {self.required_order_sql()})"
        differs = f"w.member IS NULL OR s.member IS NULL OR last > place OR place < {previous}"
        return self._compared_sql(wanted, members, f"QUALIFY {differs}")

    def bulk_writer(self, change: BulkChange) -> BulkWriter:
        return _ListWriter(self, change)

    def sample_writes(self) -> list[Command]:
        return [("RPUSH", self.key(0, "0"), ""), ("UNLINK", self.key(0, "0"))]

    def keys_to_watch(self, changes: Sequence[KeyChange]) -> list[str]:
        return [change.key for change in changes]

    @classmethod
    def prepare_changes(cls, changes: Sequence[KeyChange], reads: Reads) -> None:
        edited = [change for change in changes if change.entering or change.leaving]
        batch: dict[int, list[Command]] = {}
        for change in (change for change in edited if change.exists):
            batch.setdefault(change.partition, []).append(("LLEN", change.key))
        lengths = _checked(reads, batch)
        group: list[tuple[KeyChange, int]] = []
        members = 0
        for change in edited:
            group.append((change, length := next(lengths[change.partition]) if change.exists else 0))
            changed = len(change.entering) + len(change.leaving)
            # A long list with few changes is only searched.
            members += min(length, tuning.LIST_READ_WHOLE * changed)
            if members >= _MEMBERS_TOGETHER or change is edited[-1]:
                _edit_together(group, reads)
                group, members = [], 0

    def write_commands(self, change: KeyChange, reads: Reads) -> Iterator[Command]:
        return iter(change.prepared)


class ListSteps:
    """Works out what each list holds after each step of a load.

    A list that only grows at its end is appended to. Any other is rewritten whenever one of its rows changes,
    with the rows written so far in their new places and the rest in their old ones. To know those, each
    member has the position of the change that adds it (`born`) and of the change that removes it (`dies`).
    """

    def __init__(
        self, engine: "Engine", members: str, order: str, damaged: str, *, repeats: bool = False
    ) -> None:
        """`members` is a query for `key`, `member`, `born`, `dies`, and the columns that `order` reads.

        `damaged` is an aggregate that holds for a `key` that can't be appended to. With `repeats`, several
        rows can give a list the same member.
        """
        self._engine = engine
        self._repeats = repeats
        window = f"(PARTITION BY key ORDER BY {order})"
        self._members = engine.table(
            "list_members",
            f"SELECT key, member, born, dies, row_number() OVER {window} AS rank, "
            f"coalesce(born < lag(born) OVER {window}, false) OR dies < {NEVER} AS out_of_turn "
            f"FROM ({members})",
        )
        self._rewritten = engine.table(
            "rewritten",
            f"SELECT key, count(*) AS size, count(*) FILTER (born >= 0 OR dies < {NEVER}) AS moves "
            f"FROM {self._members} GROUP BY key HAVING bool_or(out_of_turn) OR {damaged}",
        )
        self.moved_keys = f"(SELECT key FROM {self._members} WHERE born >= 0 OR dies < {NEVER})"
        """The lists that some step writes."""

    def least_rows_per_step(self, usual: int, size: int) -> int:
        """Return how many of a load's `size` rows a step needs, if steps of the usual size cost too much."""
        # Where long lists would be rewritten over and over, a few large steps keep the work linear.
        costly = self._engine.value(
            f"SELECT sum(size * least(moves, {size // usual + 1})) "
            f"> {_MOST_REWRITES} * greatest(sum(size), {size}) FROM {self._rewritten}"
        )
        return size // _MOST_REWRITES + 1 if costly else 1

    def commands(self, rows: str, lifetime: Lifetime) -> Iterator[str]:
        """Yield the command queries for a window of the changes."""
        steps = f"(SELECT pos, step, part, max(pos) OVER (PARTITION BY step) AS last FROM {rows})"
        born = f"(FROM {self._members} JOIN {steps} ON born = pos)"
        moved = f"(FROM {born} UNION ALL FROM {self._members} JOIN {steps} ON dies = pos)"
        emptied = (
            f"(SELECT DISTINCT step, part, key, last FROM {moved} SEMI JOIN {self._rewritten} USING (key))"
        )
        columns = "step, part, key, member, rank"
        pushed = (
            f"(SELECT {columns} FROM {born} ANTI JOIN {self._rewritten} USING (key) UNION ALL "
            f"SELECT {columns} FROM {emptied} JOIN {self._members} USING (key) "
            "WHERE born <= last AND dies > last)"
        )
        if self._repeats:
            pushed = f"(SELECT step, part, key, member, min(rank) AS rank FROM {pushed} GROUP BY ALL)"
        yield for_each(emptied, key_command("UNLINK"))
        keys = grouped(pushed, "key", argument("member"), by="key", order="rank")
        yield for_each(keys, *lifetime.adding("RPUSH"))


class _ListWriter(BulkWriter):
    def __init__(self, index: ListIndex, change: BulkChange) -> None:
        super().__init__(index, change)
        ordering = ", ".join(set(map(index.column, index.order_fields())))
        moving = f"(SELECT pos AS moves_at, part, id FROM {change.changes} WHERE {change.flag})"
        members = (
            f"SELECT key, member, {ordering}, coalesce(moves_at, -1) AS born, {NEVER} AS dies "
            f"FROM {change.wanted} LEFT JOIN {moving} USING (part, id)"
        )
        damaged = "false"
        if change.wrong:
            stored = f"(SELECT DISTINCT part, key, member, {index.id_sql()} AS id FROM {change.stored})"
            members += (
                f" UNION ALL SELECT key, member, {ordering}, -1, moves_at "
                f"FROM {stored} JOIN {moving} USING (part, id) "
                f"LEFT JOIN {change.read_rows(moving)} USING (id)"
            )
            damaged = f"key IN (SELECT key FROM {change.wrong} WHERE stored)"
        self._steps = ListSteps(change.engine, members, index.required_order_sql(), damaged)

    def _find_removals(self) -> None:
        """A member is removed by rewriting its list."""

    def least_rows_per_step(self, usual: int) -> int:
        return self._steps.least_rows_per_step(usual, self.change.size)

    def commands(self, rows: str) -> Iterator[str]:
        lifetime = self.change.lifetime
        yield from self._steps.commands(rows, lifetime)
        values = f"(SELECT DISTINCT step, part, value FROM {self._entries(rows)})"
        yield for_each(grouped(values, self._values_key, argument("value")), *lifetime.adding("SADD"))


class _RowsOf(NamedTuple):
    """Asks for the fields that decide the places of some stored rows."""

    ids: list[str]


_Reading = Generator[list[Command] | _RowsOf, list[Any], T]
"""Work that yields commands or ids, and is sent their replies or rows."""


def _edit_together(edits: list[tuple[KeyChange, int]], reads: Reads) -> None:
    """Set the `prepared` commands of some lists, given their lengths. They share their round trips."""
    fields = [*dict.fromkeys(name for change, _ in edits for name in _index_of(change).order_fields())]
    probes = probes_for(sum(len(change.entering) for change, length in edits if length))
    waiting: list[tuple[KeyChange, _Reading[list[Command]], Any]] = [
        (change, _ListEdit(change, length, fields, probes).commands(), None) for change, length in edits
    ]
    while waiting:
        commands: dict[int, list[Command]] = {}
        ids: dict[int, list[str]] = {}
        asking = []
        for change, work, answer in waiting:
            try:
                asked = work.send(answer)
            except StopIteration as end:
                change.prepared = end.value
                continue
            asking.append((change, work, asked))
            if isinstance(asked, _RowsOf):
                ids.setdefault(change.partition, []).extend(asked.ids)
            elif asked:
                commands.setdefault(change.partition, []).extend(asked)
        replies = _checked(reads, commands)
        rows = {p: iter(some) for p, some in (reads.rows(ids, fields) if ids else {}).items()}
        waiting = []
        for change, work, asked in asking:
            found, wanted = (rows, asked.ids) if isinstance(asked, _RowsOf) else (replies, asked)
            waiting.append((change, work, [next(found[change.partition]) for _ in wanted]))


def _index_of(change: KeyChange) -> ListIndex:
    assert isinstance(change.index, ListIndex)
    return change.index


def _checked(reads: Reads, batch: dict[int, list[Command]]) -> dict[int, Iterator[Any]]:
    answers = reads.read(batch) if batch else {}
    for replies in answers.values():
        raise_refusal(replies)
    return {partition: iter(replies) for partition, replies in answers.items()}


class _ListEdit:
    """Changes one list for a write of single rows. The list is watched, so it stays as it was read.

    Its methods yield what they need to read, so that `_edit_together` can read for many lists at once.
    """

    def __init__(self, change: KeyChange, length: int, fields: list[str], probes: int) -> None:
        """Rows are read with these `fields`. A search tries `probes` places for each row in one round."""
        self._fields = fields
        self._index = index = _index_of(change)
        self._probes = probes
        self._members: dict[int, str] = {}
        """The members that have been read, by position."""
        self._change = change
        self._key = change.key
        self._length = length
        self._entering = sorted((index.order(it.row), member) for member, it in change.entering.items())
        self._orders: dict[str, Any] = {}
        """The sort keys of the stored rows that have been read, by member."""

    def commands(self) -> _Reading[list[Command]]:
        # LREM and LINSERT each walk the list, so they suit only a few changes.
        changes = len(self._entering) + len(self._change.leaving)
        few = changes == 1 or changes * self._length <= tuning.LIST_WALK_MEMBERS
        return (
            self._in_place() if few and self._length > tuning.LIST_READ_WHOLE * changes else self._rewrite()
        )

    def _in_place(self) -> _Reading[list[Command]]:
        commands: list[Command] = [("LREM", self._key, 0, member) for member in self._change.leaving]
        followers = yield from self._staying_from((yield from self._search(None)))
        for following, (_, member) in zip(followers, self._entering, strict=True):
            commands.append(
                ("RPUSH", self._key, member)
                if following is None
                else ("LINSERT", self._key, "BEFORE", following, member)
            )
        return commands

    def _staying_from(self, positions: list[int]) -> _Reading[list[str | None]]:
        """Return the first member at or after each position that doesn't leave, or None if there is none."""
        members, leaving, width = self._members, self._change.leaving, 1
        while unsettled := {
            at for at in positions if at < self._length and (at not in members or members[at] in leaving)
        }:
            yield from self._members_at(
                [at + n for at in unsettled for n in range(min(width, self._length - at))]
            )
            positions = [
                next(n for n in itertools.count(at) if members.get(n) not in leaving) for at in positions
            ]
            width *= 2
        return [members.get(at) for at in positions]

    def _rewrite(self) -> _Reading[list[Command]]:
        """Keep the run of members with which the new list begins, and push the rest again."""
        pages = [LIST.read_page(self._key, start) for start in range(0, self._length, tuning.PAGE)]
        old: list[str] = [*itertools.chain.from_iterable((yield pages))]
        staying = [member for member in old if member not in self._change.leaving]
        if len(staying) <= tuning.LIST_READ_WHOLE * len(self._entering):
            yield from self._orders_of(staying)
        new = inserted(staying, [member for _, member in self._entering], (yield from self._search(staying)))

        first = old.index(new[0]) if new and new[0] not in self._change.entering else len(old)
        pairs = enumerate(zip(old[first:], new, strict=False))
        kept = next((at for at, (one, other) in pairs if one != other), min(len(old) - first, len(new)))
        commands: list[Command] = []
        if not kept:
            commands.append(("UNLINK", self._key))
        elif kept < len(old):
            commands.append(("LTRIM", self._key, first, first + kept - 1))
        for start in range(kept, len(new), _MEMBERS_PER_PUSH):
            commands.append(("RPUSH", self._key, *new[start : start + _MEMBERS_PER_PUSH]))
        return commands

    def _search(self, members: list[str] | None) -> _Reading[list[int]]:
        """Return where each entering row belongs among some members, or else in the stored list."""
        length = self._length if members is None else len(members)
        search = PlaceSearch(length, [order for order, _ in self._entering], self._probes)
        while asked := search.asked:
            found = [members[at] for at in asked] if members else (yield from self._members_at(asked))
            search.narrow((yield from self._orders_of(found)))
        return search.places

    def _members_at(self, positions: list[int]) -> _Reading[list[str]]:
        """Return the members at these positions. If the list has shrunk, the commit fails anyway."""
        if unread := [*{*positions} - self._members.keys()]:
            members = yield [("LINDEX", self._key, at) for at in unread]
            self._members.update(zip(unread, (member or "" for member in members), strict=True))
        return [self._members[at] for at in positions]

    def _orders_of(self, members: list[str]) -> _Reading[list[Any]]:
        """Return the sort keys of stored rows."""
        index = self._index
        if unread := [member for member in set(members) if member not in self._orders]:
            rows = yield _RowsOf(index.ids_of(self._change.partition, unread))
            try:
                for member, texts in zip(unread, rows, strict=True):
                    self._orders[member] = index.order(dict(zip(self._fields, texts, strict=True)))
            except (ValueError, TypeError):
                raise ServerError(
                    f"another program changed a row that {quoted(self._key)} lists",
                    hint="Nothing was written. Load the table's file again.",
                ) from None
        return [self._orders[member] for member in members]
