"""The SQL that spells a window of changes as Redis commands."""

from collections.abc import Callable, Iterator
from typing import Any

from etl.load.ordered_keys import OrderedKeys
from etl.load.plan import Plan
from etl.mapping.columns import literal
from etl.store.layout import CHANGES_KEPT, IndexLayout
from etl.store.resp_sql import Terms, argument, command, fixed, joined


class Commands:
    """Each query here gives `step`, `part`, `payload` and the number of `commands` in that payload."""

    def __init__(self, plan: Plan, ordered: dict[int, OrderedKeys], expires_at: int | None) -> None:
        self._plan = plan
        self._layout = plan.target.layout
        self._ordered = ordered
        self._expires_at = expires_at
        self._removals = {
            number: plan.target.engine.table(
                "removals",
                f"SELECT pos, key, member FROM {diff.entries} JOIN {plan.changes} USING (part, id) "
                "WHERE NOT wanted ORDER BY pos",
            )
            for number, diff in enumerate(plan.indexes)
            if diff.entries and number not in ordered
        }

    def build(self, rows: str) -> list[tuple[Any, ...]]:
        """Step, partition, place in the step, bytes, and the numbers of commands and of rows."""
        selects = [
            f"SELECT step, part, {place}, encode(string_agg(payload, '')), sum(commands)::BIGINT, 0 "
            f"FROM ({query}) GROUP BY step, part"
            for place, query in enumerate(self._queries(rows))
        ]
        selects.append(f"SELECT step, part, -1, ''::BLOB, 0, count(*) FROM {rows} GROUP BY step, part")
        return self._plan.target.engine.rows(" UNION ALL ".join(selects))

    def _queries(self, rows: str) -> Iterator[str]:
        yield from self._hashes(f"(SELECT *, {self._layout.row_key_sql()} AS key FROM {rows})")
        ids = f"(SELECT step, part, op, id, {self._own_key(self._layout.ids_key)} AS key FROM {rows})"
        yield from self._adding("SADD", f"(FROM {ids} WHERE op = 'add')", argument("id"))
        if self._plan.deleted:
            yield _by_key("SREM", f"(FROM {ids} WHERE op = 'delete')", argument("id"))
        for number, diff in enumerate(self._plan.indexes):
            yield from self._entries(number, diff.index, rows)
        if self._layout.mapping.changes:
            yield self._events(rows)

    def _hashes(self, rows: str) -> Iterator[str]:
        names = self._plan.target.hash_fields
        mapped = range(len(self._layout.mapping.fields))
        if self._plan.all_new:
            written = rows
        else:
            values = ", ".join(f"CASE WHEN d{n} THEN f{n} END AS f{n}" for n in mapped)
            written = f"(SELECT * REPLACE ({values}) FROM {rows})"
        pairs = [argument(f"f{n}", after=[names[n]]) for n in mapped]
        yield _by_row("HSET", written, [f"f{n} IS NOT NULL" for n in mapped], 2, pairs)
        if not self._plan.all_new:
            cleared = [f"d{n} AND f{n} IS NULL" for n in range(len(names))]
            words = [
                [f"CASE WHEN {it} THEN {fixed(name)[0]} END"] for it, name in zip(cleared, names, strict=True)
            ]
            yield _by_row("HDEL", rows, cleared, 1, words)
        yield from self._expiring(f"(FROM {rows} WHERE op IN ('add', 'change'))")

    def _entries(self, number: int, index: IndexLayout, rows: str) -> Iterator[str]:
        kind = index.kind
        entries = index.entries_sql(f"(FROM {rows} WHERE w{number})")
        if kind.ordered:
            replaced, contents = self._ordered[number].writes(rows)
            yield _each(replaced, command(2, argument("key", after=["UNLINK"])))
            yield from self._adding(kind.add, contents, argument("member"), order="rank")
        else:
            if removals := self._removals.get(number):
                removed = f"(SELECT step, part, key, member FROM {removals} JOIN {rows} USING (pos))"
                if kind.exclusive:
                    yield _each(removed, command(2, argument("key", after=[kind.remove])))
                else:
                    yield _by_key(kind.remove, removed, argument("member"))
            score = argument("score") if index.scored else []
            yield from self._adding(kind.add, entries, score + argument("member"), width=1 + index.scored)
        values = (
            f"(SELECT DISTINCT step, part, value, {self._own_key(index.values_key)} AS key FROM {entries})"
        )
        yield from self._adding("SADD", values, argument("value"))

    def _events(self, rows: str) -> str:
        names = list(self._layout.mapping.fields)
        pairs = ", ".join(
            f"CASE WHEN d{n} AND op != 'delete' THEN concat(to_json({literal(name)}), ':', "
            f"coalesce(to_json(f{n})::VARCHAR, 'null')) END"
            for n, name in enumerate(names)
        )
        key = self._own_key(lambda partition: self._layout.keys.changes(self._layout.table, partition))
        events = (
            f"(SELECT *, {key} AS key, concat('{{', concat_ws(',', {pairs}), '}}') AS fields FROM {rows})"
        )
        add = command(
            12,
            argument("key", after=["XADD"]),
            argument("op", after=["MAXLEN", "~", str(CHANGES_KEPT), "*", "op"]),
            argument("id", after=["id"]),
            argument("fields", after=["fields"]),
        )
        return _each(f"(FROM {events} WHERE op IN ('add', 'delete') OR fields != '{{}}')", add)

    def _adding(
        self, verb: str, rows: str, terms: Terms, *, width: int = 1, order: str = ""
    ) -> Iterator[str]:
        yield _by_key(verb, rows, terms, width, order)
        yield from self._expiring(f"(SELECT DISTINCT step, part, key FROM {rows})")

    def _expiring(self, keys: str) -> Iterator[str]:
        if self._expires_at:
            yield _each(keys, command(3, argument("key", after=["PEXPIREAT"]), fixed(str(self._expires_at))))

    def _own_key(self, key_of: Callable[[int], str]) -> str:
        keys = [literal(key_of(partition)) for partition in self._layout.keys.partitions]
        return keys[0] if len(keys) == 1 else f"[{', '.join(keys)}][part + 1]"


def _each(rows: str, payload: str) -> str:
    return f"SELECT step, part, {payload} AS payload, 1 AS commands FROM {rows}"


def _by_row(verb: str, rows: str, conditions: list[str], width: int, arguments: list[Terms]) -> str:
    """A command for each row, with `width` arguments for every condition that holds, unless none does."""
    count = f"list_sum([{', '.join(f'({condition})::INTEGER' for condition in conditions)}])::INTEGER"
    counted = f"(FROM (SELECT *, {count} AS n FROM {rows}) WHERE n > 0)"
    return _each(counted, command(f"2 + {width} * n", argument("key", after=[verb]), *arguments))


def _by_key(verb: str, rows: str, terms: Terms, width: int = 1, order: str = "") -> str:
    """One command for each key in a step, with `width` arguments from each row."""
    payload = command(f"2 + {width} * count(*)", argument("key", after=[verb]), joined(terms, order))
    return f"{_each(rows, payload)} GROUP BY step, part, key"
