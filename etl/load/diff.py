"""Compares what is wanted with what is stored: once for the rows, and once for each index."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from etl import tuning
from etl.errors import DataError, Problem, counted, quoted
from etl.failpoints import failpoint
from etl.load.inventory import Inventory
from etl.load.read_back import (
    Conflicts,
    Members,
    Spool,
    StoredIndex,
    TextPages,
    ask_each,
    existing_keys,
    listed,
    none_if_wrong_type,
    pieces,
    read_keys,
    read_rows,
    recorded_ids,
)
from etl.load.target import Target
from etl.table.kinds import spellings
from etl.table.kinds.base import Index
from etl.table.outputs.kinds import Output
from etl.table.row_format.sizes import RowSizes
from etl.transform.model import Wanted

_PROBES_AT_ONCE = 200


class Retired:
    """The rows and other keys that earlier mappings left behind, under patterns that are no longer used."""

    def __init__(self, target: Target, inventory: Inventory) -> None:
        self._target = target
        self.indexes = [(index, inventory.values(index).result()) for index in target.retired_indexes]
        self.rows = [(layout, inventory.ids(layout).result()) for layout in target.retired_rows]
        self.outputs = [(it, inventory.output_values(it).result()) for it in target.retired_outputs]
        self.row_count = sum(ids.count for _, ids in self.rows)
        self.key_count = self.row_count + sum(values.count for _, values in (*self.indexes, *self.outputs))
        named: list[tuple[Index | Output, Spool]] = [*self.indexes, *self.outputs]
        self.index_keys = _union(
            [f"SELECT {it.key_sql()} AS key FROM {values.relation('value')}" for it, values in named]
        )
        self.row_keys = _union(
            [f"SELECT {it.row_key_sql()} AS key FROM {ids.relation('id')}" for it, ids in self.rows]
        )

    def without(self, keys: str, *, rows: bool = True) -> str:
        """Drop from a relation the `key`s of retired indexes and outputs, and perhaps of retired rows."""
        for retired in (self.index_keys, self.row_keys if rows else None):
            if retired:
                keys = f"(FROM {keys} ANTI JOIN {retired} USING (key))"
        return keys

    def moves(self, wanted_rows: str, changes: str) -> tuple[int, int]:
        """Count the rows that are added only because their key moves, and those that go with no new key."""
        if not self.row_count:
            return 0, 0
        ids = " UNION ".join(f"SELECT DISTINCT id FROM {ids.relation('id')}" for _, ids in self.rows)
        added = f"id IN (SELECT id FROM {changes} WHERE op = 'add')"
        known = f"SELECT id FROM {wanted_rows} UNION ALL SELECT id FROM {changes} WHERE op = 'delete'"
        select = f"SELECT count(*) FILTER ({added}), count(*) FILTER (id NOT IN ({known})) FROM ({ids})"
        ((moved, left),) = self._target.engine.rows(select)
        return moved, left


def _union(selects: list[str]) -> str | None:
    return f"({' UNION ALL '.join(selects)})" if selects else None


@dataclass(frozen=True)
class RowDiff:
    """Which rows to add, change and delete."""

    marks: str | None
    """The wanted rows to write: `pos`, `op`, `absent`, `unrecorded`, and d0, d1, … for the fields that
    differ (NULL: all that have a value). None if every row is new and no key exists."""
    gone: str | None
    """`part` and `id` of the rows to delete."""
    growth: int = 0
    """About how much memory the changed rows gain, less the text of their new values."""


@dataclass(frozen=True)
class IndexDiff:
    """Which entries of one index to add and remove."""

    index: Index
    wanted: str
    """The entries that should be there."""
    stored: StoredIndex
    entries: str | None
    """The entries to write or remove, as `Index.wrong_entries_sql` gives them. One that `is_right` is written
    only to record its value. None if nothing is stored, so that every wanted entry is missing."""
    values: str
    """`part` and `value` of each value that the wanted rows have."""
    new_values: str
    """Those of them that aren't recorded."""
    stale_values: str | None = None
    """`part` and `value` of the recorded values that no row will have."""
    lost_keys: bool = False
    """A merge touches a key that is recorded but missing, or a list that names a missing row."""


class Differ:
    """Makes the diffs of one table. What stands in the load's way is gathered in `conflicts`."""

    def __init__(self, target: Target, wanted: Wanted, sizes: RowSizes, inventory: Inventory) -> None:
        self.retired = Retired(target, inventory)
        self.conflicts = Conflicts()
        self._target = target
        self._engine = target.engine
        self._wanted = wanted
        self._rows = target.with_rows(wanted.relation)
        self._sizes = sizes
        self._inventory = inventory
        self._scope = None
        if wanted.scope is None:
            inventory.start(target.layout)
        else:
            self._scope = _Scope(target, self._rows, wanted.scope, inventory)

    @property
    def lost_rows(self) -> bool:
        """Whether a row in the scope is recorded but missing. Only that row showed which entries it had."""
        return bool(self._scope and self._scope.lost_rows)

    def rows(self) -> RowDiff:
        """Compare the rows."""
        target, engine, rows, retired = self._target, self._engine, self._rows, self.retired
        layout, count = target.layout, self._wanted.count
        recorded = self._recorded_ids()
        failpoint("after_reading_ids")
        replaced = self._in_former_format(recorded)
        new, new_count, gone = (
            self._new_and_gone(recorded, replaced) if recorded.count else (rows, count, None)
        )
        new_keys = f"(SELECT pos, part, {layout.row_key_sql()} AS key FROM {new})"
        if recorded.count and new_count:
            new_keys = engine.table("new_keys", f"FROM {new_keys} ORDER BY pos")
        taken = None
        if new_count:
            glob, redis_type = layout.keys.glob(layout.rows), layout.row_format.redis_type
            taken = existing_keys(target, retired.without(new_keys), glob, redis_type, self.conflicts)
        # A key that an earlier key pattern wrote is ours, though this pattern hasn't recorded it.
        there = [f"SELECT key FROM {keys}" for keys in (taken, retired.row_keys) if keys and new_count]
        if not recorded.count and not there:
            return RowDiff(None, None)

        none = "(SELECT 0::BIGINT AS pos LIMIT 0)"
        added = f"(SELECT pos FROM {new_keys})" if new_count else none
        present = (
            f"(SELECT pos FROM {new_keys} WHERE key IN ({' UNION ALL '.join(there)}))" if there else none
        )
        absent = engine.table("absent", f"FROM {added} ANTI JOIN {present} USING (pos)")
        rewritten = f"(SELECT pos FROM {rows} SEMI JOIN {replaced} USING (id))" if replaced else none
        if replaced:
            engine.run(f"INSERT INTO {absent} FROM {rewritten}")
        absent_count = engine.count(absent)
        compared = f"(FROM {rows} ANTI JOIN {absent} USING (pos))" if absent_count else rows
        differing, growth = self._compare(compared, count - absent_count)
        adopted = none
        if taken:
            adopted = (
                f"(SELECT pos, key FROM {new_keys} SEMI JOIN {taken} USING (key) "
                f"WHERE pos NOT IN (SELECT pos FROM {differing} WHERE NOT had_fields))"
            )
            self.conflicts.foreign.append(adopted)
        flags = ", ".join(
            f"CASE WHEN absent IS NOT true THEN coalesce(d{n}, false) END AS d{n}"
            for n in range(len(target.fields))
        )
        new_rows = (
            f"(SELECT pos, true AS unrecorded, pos IN (FROM {absent}) AS absent, "
            f"pos IN (SELECT pos FROM {adopted}) AS adopted FROM {added} "
            f"UNION ALL SELECT pos, false, true, false FROM {rewritten})"
        )
        op = (
            "CASE WHEN adopted THEN if(had_fields IS NULL, 'adopt', 'change') "
            "WHEN unrecorded OR NOT had_fields THEN 'add' ELSE 'change' END"
        )
        both = f"{differing} FULL JOIN {new_rows} USING (pos)"
        return RowDiff(f"(SELECT pos, {op} AS op, absent, unrecorded, {flags} FROM {both})", gone, growth)

    def _recorded_ids(self) -> Spool:
        target, scope = self._target, self._wanted.scope
        if scope is None:
            return self._inventory.ids(target.layout).result()
        spool = Spool(self._engine)
        for partition, ids in recorded_ids(self._engine, target.server, target.layout, scope):
            spool.add_texts(partition, ids)
        return spool

    def _in_former_format(self, recorded: Spool) -> str | None:
        """Return the `id` of each row whose key is to be made anew, because the row format has changed."""
        target, layout = self._target, self._target.layout
        if not (former := target.former_format):
            return None

        def ask(verb: str, keys: Sequence[str]) -> list[Any]:
            return ask_each(target.server, verb, keys, [])

        def pages() -> Iterator[list[tuple[str, str | None]]]:
            for partition, ids in listed(self._engine, recorded.relation("id"), "id"):
                keys = layout.keys.each(layout.rows, partition, ids)
                shared = set(former.shared_keys(ask, keys, target.fields))
                found = itertools.compress(zip(ids, keys, strict=True), ask(former.size_command, keys))
                yield [(id, key if key in shared else None) for id, key in found]

        table = self._engine.table_of("replaced", ["id", "key"], pages())
        self.conflicts.replaced.append(f"(SELECT key FROM {table} WHERE key IS NOT NULL)")
        return table

    def _new_and_gone(self, recorded: Spool, replaced: str | None) -> tuple[str, int, str | None]:
        """Return the rows that aren't recorded, their number, and the recorded ids that aren't wanted."""
        engine, layout = self._engine, self._target.layout
        sides = engine.table(
            "sides",
            f"SELECT DISTINCT pos, stored.part, stored.id FROM {self._wanted.relation} AS wanted "
            f"FULL JOIN {recorded.relation('id')} AS stored ON wanted.id = stored.id "
            "WHERE pos IS NULL OR stored.id IS NULL",
        )
        new_count, gone_count = engine.rows(f"SELECT count(pos), count(id) FROM {sides}")[0]
        gone = f"(SELECT part, id FROM {sides} WHERE pos IS NULL)" if gone_count else None
        if gone:
            unseen = f"(FROM {gone} ANTI JOIN {replaced} USING (id))" if replaced else gone
            for _, keys in listed(
                engine, f"(SELECT part, {layout.row_key_sql()} AS key FROM {unseen})", "key"
            ):
                ask_each(self._target.server, layout.row_format.size_command, keys, self.conflicts.wrong_type)
        return f"(FROM {self._rows} SEMI JOIN {sides} USING (pos))", new_count, gone

    def _compare(self, rows: str, count: int) -> tuple[str, int]:
        """Read rows back. Return those that differ, and the growth that changing them causes."""
        target, layout = self._target, self._target.layout
        comparison = layout.row_format.comparison(
            self._engine, target.server, target.fields, self._sizes, target.unasked_fields
        )
        with target.progress.stage(f"{layout.table}: comparing", count) as advance:
            if count:
                comparison.run(rows, layout.row_key_sql(), layout.state_key, advance)
        self.conflicts.wrong_type += comparison.wrong_type
        differing = comparison.differing()
        if layout.expiry:
            # A row that has expired since it was found wanted is rightly gone.
            past = f"(SELECT pos FROM {rows} WHERE {layout.expiry.is_past_sql(target.server.clock.now())})"
            differing = self._engine.table("differing", f"FROM {differing} ANTI JOIN {past} USING (pos)")
        if target.unasked_fields:
            held = f"{self._rows} SEMI JOIN (FROM {differing} WHERE had_watched) USING (pos)"
            self.conflicts.overwritten.append(f"(SELECT {layout.row_key_sql()} AS key FROM {held})")
        return differing, comparison.growth

    @functools.cached_property
    def _indexed(self) -> str:
        """The wanted rows, as a table if many indexes would each have DuckDB plan all their columns."""
        if len(self._target.layout.indexes) <= tuning.MANY_INDEXES:
            return self._rows
        columns = ", ".join(["id", "part", *self._target.indexed_columns])
        return self._engine.table("indexed", f"SELECT {columns} FROM {self._rows}")

    def index(self, index: Index) -> IndexDiff:
        """Compare one index's entries."""
        engine, scope = self._engine, self._scope
        wanted = index.entries_sql(_own_columns(index, scope.rows if scope else self._indexed))
        values = engine.table("wanted_values", f"SELECT DISTINCT part, value FROM {wanted}")
        if scope:
            stored, wanted, emptied, lost_keys = scope.read(index)
        else:
            stored, emptied, lost_keys = self._inventory.index(index).result(), None, False
        failpoint("after_reading_index")
        new_values, any_new, any_stale, one_sided = values, True, False, ""
        if stored.values.count:
            recorded = f"(SELECT part, value, true AS recorded FROM {stored.values.relation('value')})"
            one_sided = engine.table(
                "one_sided",
                f"SELECT part, value, wanted FROM (SELECT *, true AS wanted FROM {values}) "
                f"FULL JOIN {recorded} USING (part, value) WHERE wanted IS NULL OR recorded IS NULL",
            )
            [(any_new, any_stale)] = engine.rows(
                f"SELECT bool_or(wanted), bool_or(wanted IS NULL) FROM {one_sided}"
            )
            new_values = f"(FROM {one_sided} WHERE wanted)"
        if any_new:
            self._read_unrecorded(index, new_values, stored)
        self.conflicts.wrong_type += stored.wrong_type
        if not stored.entries.count and (not stored.values.count or (scope and scope.all_absent)):
            return IndexDiff(index, wanted, stored, None, values, new_values, None, lost_keys)

        found = stored.entries.relation(details=index.structure.details)
        entries = engine.table(
            "entry_diff", f"SELECT *, false AS is_right FROM ({index.wrong_entries_sql(wanted, found)})"
        )
        if any_new:
            # A value is recorded along with its entries, so they are written even if they are right.
            engine.run(
                f"INSERT INTO {entries} SELECT part, id, key, member, true, true, true FROM {wanted} "
                f"SEMI JOIN {new_values} USING (part, value) ANTI JOIN {entries} USING (key, member)"
            )
        stale = None
        if any_stale and (emptied or not scope):
            select = f"SELECT DISTINCT part, value FROM {one_sided} WHERE wanted IS NULL"
            stale = engine.table(
                "stale_values", select + f" AND {index.key_sql()} IN ({emptied})" * bool(scope)
            )
        return IndexDiff(index, wanted, stored, entries, values, new_values, stale, lost_keys)

    def _read_unrecorded(self, index: Index, values: str, stored: StoredIndex) -> None:
        """Note the wanted keys that someone else made, and read them in case they are adopted."""
        target = self._target
        keys = _keys_of(index, values)
        if stored.values.count:
            keys = f"(FROM {keys} ANTI JOIN {_keys_of(index, stored.values.relation('value'))} USING (key))"
        new = self._engine.numbered("new_keys", f"FROM {self.retired.without(keys, rows=False)}")
        glob = target.layout.keys.glob(index.pattern)
        if taken := existing_keys(target, new, glob, index.structure.redis_type, self.conflicts):
            self.conflicts.foreign.append(taken)
            _read_whole(target, index, taken, stored)


def _own_columns(index: Index, rows: str) -> str:
    """Return the rows with only the columns that an index reads. Planning takes time for each column."""
    columns = dict.fromkeys(map(index.column, [*index.layout.mapping.id, *index.fields]))
    return f"(SELECT id, part, {', '.join(columns)} FROM {rows})"


def _keys_of(index: Index, values: str) -> str:
    """Return `part` and `key` for a relation of an index's values."""
    return f"(SELECT DISTINCT part, {index.key_sql()} AS key FROM {values})"


def _read_whole(target: Target, index: Index, keys: str, stored: StoredIndex) -> None:
    """Add all members of some keys to `stored`."""
    for partition, names in listed(target.engine, keys, "key"):
        for page in read_keys(target.server, index.structure, names, stored.wrong_type):
            stored.entries.add(partition, page)


class _TouchedKey(NamedTuple):
    """An index key in which a merge's rows have or had entries."""

    name: str
    values: list[str]
    members: list[str]
    is_wanted: bool


class _Scope:
    """The rows that a merge is about. Only the entries that they touch are read, which keeps it cheap."""

    def __init__(self, target: Target, rows: str, ids: str, inventory: Inventory) -> None:
        self._target = target
        self._engine = target.engine
        # Planning a query on a wide table takes long, so only the columns that indexes need are kept.
        self._columns = ", ".join(["id", "part", *target.indexed_columns])
        self.rows = self._narrowed(rows)
        self._ids = ids
        self._inventory = inventory
        missing: list[str] = []
        before = read_rows(
            target.engine,
            target.server,
            target.layout,
            ids,
            binary_ok=target.whole_file,
            missing=missing,
            remains=True,
        ).relation
        self.lost_rows = bool(missing)
        self._before = self._narrowed(target.with_rows(before))
        self.all_absent = not target.engine.count(self._before)
        """None of the rows is stored."""

    def _narrowed(self, rows: str) -> str:
        return self._engine.table("indexed", f"SELECT {self._columns} FROM {rows}")

    def read(self, index: Index) -> tuple[StoredIndex, str, str | None, bool]:
        """Read an index back.

        Return what is stored, the entries wanted in its place, a query for the keys that will be left empty
        if there may be any, and whether a recorded key, or a row that a list names, is missing.
        """
        engine, wanted = self._engine, index.entries_sql(_own_columns(index, self.rows))
        columns = ", ".join(["part, value, key, member", *map(index.column, index.moving_fields())])
        touched = f"SELECT {columns}, true AS is_wanted FROM {wanted}"
        if not self.all_absent:
            before = index.entries_sql(_own_columns(index, self._before))
            touched += f" UNION ALL SELECT {columns}, false FROM {before}"
        if index.structure.probe:
            stored, emptied, lost = self._probe(index, touched)
            return stored, wanted, emptied, lost

        touched = engine.table("touched", touched)
        stored = StoredIndex(self._recorded_values(index, self._values_in(touched))[0], Spool(engine))
        ours = _keys_of(index, stored.values.relation("value"))
        # These keys can only be read whole. The other rows that they name keep their entries in them.
        keys = engine.table("keys", f"FROM {ours} SEMI JOIN {touched} USING (key)")
        if index.required_order_sql() and (settled := self._settled(index, touched, stored.values)):
            engine.run(f"DELETE FROM {keys} WHERE key IN (SELECT key FROM {settled})")
            wanted = f"(FROM {wanted} ANTI JOIN {settled} USING (key))"
        missing: list[str] = []
        others = self._others(index, keys, stored, missing)
        kept = f"FROM {index.entries_sql(others)} SEMI JOIN {keys} USING (key)"
        wanted = f"(FROM {wanted} UNION ALL BY NAME {kept})"
        # A key that was written without a lost row would hide that loss from queries.
        lost = self._refuse_taken(index) or bool(missing)
        lost |= bool(engine.count(f"(FROM {keys} ANTI JOIN {stored.entries.relation()} USING (key))"))
        return stored, wanted, f"SELECT key FROM {keys} EXCEPT SELECT key FROM {wanted}", lost

    def _settled(self, index: Index, touched: str, recorded: Spool) -> str | None:
        """Return the lists in which no row moves, and that have these rows. Their others needn't be read."""
        engine = self._engine
        entries = (
            f"(SELECT * EXCLUDE (is_wanted), count(DISTINCT is_wanted) AS sides FROM {touched} GROUP BY ALL)"
        )
        is_same = f"sides = 2 AND (part, value) IN (SELECT (part, value) FROM {recorded.relation('value')})"
        keys, count = engine.counted_table(
            "unmoved", f"SELECT part, key FROM {entries} GROUP BY part, key HAVING bool_and({is_same})"
        )
        if not count:
            return None
        _read_whole(self._target, index, keys, found := StoredIndex(recorded, Spool(engine)))
        lacking = f"SELECT key FROM {touched} ANTI JOIN {found.entries.relation()} USING (key, member)"
        return engine.table("settled", f"SELECT key FROM {keys} EXCEPT {lacking}")

    def _values_in(self, entries: str) -> TextPages:
        return listed(self._engine, f"(SELECT DISTINCT part, value FROM {entries})", "value")

    def _recorded_values(self, index: Index, pages: TextPages) -> tuple[Spool, set[str]]:
        """Return those of some values that are recorded, and their keys."""
        server, recorded, keys = self._target.server, Spool(self._engine), set[str]()
        for partition, values in pages:
            known = server.call("SMISMEMBER", index.values_key(partition), *values)
            recorded.add_texts(partition, found := [*itertools.compress(values, known)])
            keys.update(index.keys(partition, found))
            others = [value for value, is_known in zip(values, known, strict=True) if not is_known]
            reads = spellings.key_reads(index, partition, others) if index.shares_keys and others else []
            if reads and spellings.may_be_recorded(server.run(index.values_key(partition), reads)):
                # The key, even a lost one, may be recorded under another value that gives the same key.
                recorded = self._inventory.values(index).result()
                every_key = self._engine.rows(
                    f"SELECT key FROM {_keys_of(index, recorded.relation('value'))}"
                )
                return recorded, {key for (key,) in every_key}
        return recorded, keys

    def _probe(self, index: Index, touched: str) -> tuple[StoredIndex, str | None, bool]:
        """Ask for each of the touched entries. Return what `read` does, but for the wanted entries."""
        engine, server, probe = self._engine, self._target.server, index.structure.probe
        assert probe
        # Where no row is stored, adding an entry costs no more than asking for it, and does no harm.
        members = "[]" if self.all_absent else "list(DISTINCT member)"
        select = f"SELECT part, key, list(DISTINCT value), {members}, bool_or(is_wanted) FROM ({touched})"
        partitions = [
            (partition, [_TouchedKey(*row[1:]) for row in rows])
            for partition, rows in itertools.groupby(
                engine.rows(f"{select} GROUP BY part, key ORDER BY part"), lambda row: row[0]
            )
        ]
        values = ((p, [value for key in keys for value in key.values]) for p, keys in partitions)
        recorded, ours = self._recorded_values(index, ((p, it) for p, some in values for it in pieces(some)))
        stored, emptied, lost = StoredIndex(recorded, Spool(engine)), list[list[str]](), False
        for partition, candidates in partitions:
            keys = [key for key in candidates if key.name in ours]
            names = [key.name for key in keys]
            sizes = ask_each(server, index.structure.count, names, stored.wrong_type)
            lost |= 0 in sizes
            left = {name: size for name, size in zip(names, sizes, strict=True) if size is not None}
            asked = [(key.name, piece) for key in keys if key.name in left for piece in pieces(key.members)]
            for some in pieces(asked, _PROBES_AT_ONCE):
                replies = server.run(names[0], [(probe, key, *piece) for key, piece in some], check=False)
                replies = none_if_wrong_type(replies, [key for key, _ in some], stored.wrong_type)
                found = [
                    (key, piece, reply) for (key, piece), reply in zip(some, replies, strict=True) if reply
                ]
                page = Members(
                    [key for key, _, _ in found],
                    [list(itertools.compress(piece, reply)) for _, piece, reply in found],
                    [[str(score) for score in reply if score] for _, _, reply in found],
                )
                stored.entries.add(partition, page)
                for name, held in zip(page.keys, page.members, strict=True):
                    left[name] -= len(held)
            emptied += [[key.name] for key in keys if left.get(key.name) == 0 and not key.is_wanted]
        return stored, f"FROM {engine.table_of('emptied', ['key'], [emptied])}" if emptied else None, lost

    def _others(self, index: Index, keys: str, stored: StoredIndex, missing: list[str] | None = None) -> str:
        """Read some keys whole into `stored`, and return the stored rows outside the merge that they name."""
        target = self._target
        _read_whole(target, index, keys, stored)
        named = f"(SELECT {index.id_sql()} AS id FROM {stored.entries.relation()})"
        outside = f"(FROM {named} ANTI JOIN {self._ids} USING (id))"
        rows = read_rows(self._engine, target.server, target.layout, outside, missing=missing, remains=True)
        return self._narrowed(target.with_rows(rows.relation))

    def _refuse_taken(self, index: Index) -> bool:
        """Raise DataError if a row claims a value that a row outside the merge has, in any partition.

        Return whether that can't be known, because the key of a recorded value is missing.
        """
        if (claims := index.claims_sql(self.rows)) is None:
            return False
        engine = self._engine
        wanted = f"(SELECT id, value, claim FROM {claims})"
        partitions = f"(SELECT range::INTEGER AS part FROM range({len(self._target.server.keys.partitions)}))"
        keys = _keys_of(index, f"{wanted}, {partitions}")
        holders = self._others(index, keys, found := StoredIndex(Spool(engine), Spool(engine)))
        held = f"(SELECT id AS holder, claim FROM {index.claims_sql(holders)})"
        if clashes := engine.rows(
            f"SELECT id, value, holder FROM {wanted} JOIN {held} USING (claim) ORDER BY id"
        ):
            raise DataError(
                f"{counted(len(clashes), 'value')} of the {index.kind} index {index.name} would repeat",
                hint="Change the values, or change their present rows in the same file. Nothing was written.",
                problems=[
                    Problem(
                        f"of row {quoted(id)} belongs to the stored row {quoted(holder)}",
                        column=index.fields[0],
                        value=value,
                    )
                    for id, value, holder in clashes
                ],
            )
        if not self._target.server.keys.cluster:
            return False
        values, _ = self._recorded_values(index, self._values_in(f"{wanted}, {partitions}"))
        recorded = _keys_of(index, values.relation("value"))
        claimed = f"(FROM {recorded} SEMI JOIN {keys} USING (key))"
        return bool(engine.count(f"(FROM {claimed} ANTI JOIN {found.entries.relation()} USING (key))"))
