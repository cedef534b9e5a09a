"""The SQL that spells a window of changes as Redis commands."""

from collections.abc import Callable, Iterator

from etl.load.planning.plan import Plan
from etl.load.writing.ordered_keys import OrderedKeys
from etl.mapping.columns import literal
from etl.store.layout import CHANGES_KEPT, IndexLayout
from etl.store.resp_sql import Terms, argument, command, fixed, joined


class Commands:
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

    def key_columns(self) -> tuple[str, str]:
        """The columns that `for_the_rest` needs: those to take from the changes, and the constant ones."""
        indexes = [diff.index for diff in self._plan.indexes]
        known = {"op": "'add'"} | {f"w{number}": "true" for number in range(len(indexes))}
        varying = ["pos", "id", *{index.column() for index in indexes}, "part", *known]
        constant = (known if self._plan.all_new else {}) | (
            {} if self._layout.keys.cluster else {"part": "0"}
        )
        return (
            ", ".join(name for name in varying if name not in constant),
            "".join(f", {value} AS {name}" for name, value in constant.items()),
        )

    def for_hashes(self, rows: str) -> str:
        """A query for each row's step, the commands that write its hash, and their number.

        Adding comes before removing, so that a hash that stays is never empty.
        """
        plan, names = self._plan, self._plan.target.hash_fields
        mapped = range(len(self._layout.mapping.fields))
        values = [f"f{n}" if plan.all_new else f"CASE WHEN d{n} THEN f{n} END" for n in mapped]
        cleared = [
            f"CASE WHEN d{n} AND f{n} IS NULL THEN {fixed(name)[0]} END" for n, name in enumerate(names)
        ]
        columns = [f"{self._layout.row_key_sql()} AS key", *(f"{it} AS v{n}" for n, it in enumerate(values))]
        counts = [f"list_count([{', '.join(f'strlen(v{n})' for n in mapped)}]) AS sets"]
        rare = plan.sizes.sparse or not plan.all_new
        pairs = [argument(f"v{n}", after=[names[n]], rare=rare) for n in mapped]
        payload = f"if(sets > 0, {command('2 + 2 * sets', argument('key', after=['HSET']), *pairs)}, '')"
        if plan.all_new:
            counts.append("0 AS clears")
        else:
            columns.append(f"list_filter([{', '.join(cleared)}], lambda word: word IS NOT NULL) AS cleared")
            counts.append("len(cleared) AS clears")
            clear = command("2 + clears", argument("key", after=["HDEL"]), ["array_to_string(cleared, '')"])
            payload = f"if(clears > 0, {payload} || {clear}, {payload})"
        counted = f"(SELECT *, {', '.join(counts)} FROM (SELECT step, {', '.join(columns)} FROM {rows}))"
        number = "sign(sets) + sign(clears)"
        return f"SELECT step, encode({payload}), {number} FROM {counted} WHERE {number} > 0"

    def for_the_rest(self, rows: str, whole_rows: str) -> str:
        """A query for a step, a place in it, the commands for other keys, and their number."""
        return " UNION ALL ".join(
            f"SELECT step, {place}, encode(string_agg(payload, '')), sum(commands)::BIGINT "
            f"FROM ({query}) GROUP BY step"
            for place, query in enumerate(self._queries(rows, whole_rows))
        )

    def _queries(self, rows: str, whole_rows: str) -> Iterator[str]:
        """Each gives `step`, `payload` and the number of `commands` in that."""
        written = (
            f"(SELECT step, {self._layout.row_key_sql()} AS key FROM {rows} WHERE op IN ('add', 'change'))"
        )
        yield from self._expiring(written)
        ids = f"(SELECT step, op, id, {self._own_key(self._layout.ids_key)} AS key FROM {rows})"
        if self._plan.added:
            yield from self._adding("SADD", f"(FROM {ids} WHERE op = 'add')", argument("id"))
        yield _by_key("SREM", f"(FROM {ids} WHERE op = 'delete')", argument("id"))
        for number, diff in enumerate(self._plan.indexes):
            yield from self._entries(number, diff.index, rows)
        if self._layout.mapping.changes:
            yield self._events(f"(FROM {whole_rows} JOIN (SELECT pos, step FROM {rows}) USING (pos))")

    def _entries(self, number: int, index: IndexLayout, rows: str) -> Iterator[str]:
        kind = index.kind
        entries = index.entries_sql(f"(FROM {rows} WHERE w{number})")
        if kind.ordered:
            replaced, contents = self._ordered[number].writes(rows)
            yield _each(replaced, command(2, argument("key", after=["UNLINK"])))
            yield from self._adding(kind.add, contents, argument("member"), order="rank")
        else:
            if removals := self._removals.get(number):
                removed = f"(SELECT step, key, member FROM {removals} JOIN {rows} USING (pos))"
                if kind.exclusive:
                    yield _each(removed, command(2, argument("key", after=[kind.remove])))
                else:
                    yield _by_key(kind.remove, removed, argument("member"))
            score = argument("score") if index.scored else []
            yield from self._adding(kind.add, entries, score + argument("member"), width=1 + index.scored)
        values = f"(SELECT DISTINCT step, value, {self._own_key(index.values_key)} AS key FROM {entries})"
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
        yield from self._expiring(f"(SELECT DISTINCT step, key FROM {rows})")

    def _expiring(self, keys: str) -> Iterator[str]:
        if self._expires_at:
            yield _each(keys, command(3, argument("key", after=["PEXPIREAT"]), fixed(str(self._expires_at))))
        elif self._plan.conflicts.shared:
            # A key that was there before it became ours may have been set to expire.
            yield _each(keys, command(2, argument("key", after=["PERSIST"])))

    def _own_key(self, key_of: Callable[[int], str]) -> str:
        keys = [literal(key_of(partition)) for partition in self._layout.keys.partitions]
        return keys[0] if len(keys) == 1 else f"[{', '.join(keys)}][part + 1]"


def _each(rows: str, payload: str) -> str:
    return f"SELECT step, {payload} AS payload, 1 AS commands FROM {rows}"


def _by_key(verb: str, rows: str, terms: Terms, width: int = 1, order: str = "") -> str:
    """One command for each key in a step, with `width` arguments from each row."""
    payload = command(f"2 + {width} * count(*)", argument("key", after=[verb]), joined(terms, order))
    return f"{_each(rows, payload)} GROUP BY step, key"
