"""The plan: how Redis differs from the wanted rows. A load writes it; a dry run and `verify` print it."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sized
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from etl.load.diff import Differ, IndexDiff, Retired, RowDiff
from etl.load.inventory import Inventory
from etl.load.output_diff import OutputDiff, OutputDiffer, without_rows
from etl.load.output_steps import OutputWrite
from etl.load.read_back import Conflicts, ask_each, listed, read_rows
from etl.load.summary import Difference
from etl.load.target import Target
from etl.server.resp_sql import Column
from etl.server.traffic import Threads
from etl.table.outputs.kinds import ListOutput
from etl.table.row_format.sizes import RowSizes
from etl.table.row_format.write import RowChanges
from etl.transform.model import Wanted

_OPS = ("add", "change", "adopt", "delete", "stray")


class TrackingChange(NamedTuple):
    """What a plan does to one partition's set of ids, or to one index's set of values there."""

    partition: int
    key: str
    added: int
    """How many members it gains that the inventory didn't show."""
    removed: int
    total: int | None
    """Its size afterwards. None for a merge, which doesn't know it."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Everything that one table needs written."""

    target: Target
    wanted: Wanted
    changes: str
    """A relation with a row for each id that needs any write:

    pos, part, id
    op          add, change or delete; adopt for another program's row whose fields are right;
                stray for an id that only index entries have
    absent      the row's key doesn't exist
    unrecorded  the id isn't in the set of ids
    linked      it takes a key from another row or gives one up, so both must be written in one step
    f0, f1, …   the wanted fields; one that doesn't differ may be NULL, unless an index needs it
    d0, d1, …   whether each field differs
    w0, w1, …   whether each index has an entry to write or remove
    wo          whether an output lacks one of its entries
    """
    rows: RowChanges
    indexes: list[IndexDiff]
    entries: list[bool]
    """Whether each index has an entry to write or remove."""
    outputs: list[OutputWrite]
    retired: Retired
    conflicts: Conflicts
    sizes: RowSizes
    growth: int
    """See `RowDiff.growth`."""
    lost_rows: bool
    """See `Differ.lost_rows`."""
    added: int
    changed: int
    adopted: int
    deleted: int
    strays: int
    linked: int
    moved: int
    """How many of the added rows are there already, under an earlier key pattern."""
    vanished: int
    """How many ids go, under this key pattern or an earlier one."""

    @property
    def size(self) -> int:
        """How many rows `changes` has."""
        return self.added + self.changed + self.adopted + self.deleted + self.strays

    @property
    def has_writes(self) -> bool:
        tidying = any(diff.stale_values or diff.stored.entries.binary for diff in self.indexes)
        retired = self.retired.rows or self.retired.indexes or self.retired.outputs
        return bool(self.size or tidying or retired or any(it.diff.has_writes for it in self.outputs))

    @property
    def stray_entries(self) -> int:
        """How many ids, and entries of outputs, are to be put right though no row changes for them."""
        binary = sum(len(diff.stored.entries.binary) for diff in self.indexes)
        return self.strays + binary + sum(output.strays for output in self.outputs)

    @property
    def lost_keys(self) -> bool:
        """Whether a merge touches an index key that is recorded but missing. It may have been evicted."""
        return any(diff.lost_keys for diff in self.indexes)

    def count_edited(self) -> int:
        """Count the rows in which a value changes. New fields don't count, and nor do repaired entries.

        Where a value isn't stored, only its entries show an edit, which then can't be told from a repair.
        """
        target = self.target
        shown_by_entries = [
            self._count_edited_in(it.diff)
            for it in self.outputs
            if it.diff.size and (it.output.private_fields or not target.layout.keeps_rows)
        ]
        if not target.layout.keeps_rows:
            return max([self.changed, *shown_by_entries])
        known = target.stored.mapping.fields if target.stored else target.fields
        flags = ", ".join(["false", *(f"d{n}" for n, name in enumerate(target.fields) if name in known)])
        edited = f"op = 'change' AND list_bool_or([{flags}])"
        return max([target.engine.count(self.changes, edited) if self.changed else 0, *shown_by_entries])

    def _count_edited_in(self, diff: OutputDiff) -> int:
        """Estimate how many of the rows that stay gain, change or lose an entry of one output."""
        engine = self.target.engine
        written = f"op = 'change' AND wo AND id IN (SELECT id FROM {diff.wrong} WHERE NOT is_right)"
        lost = engine.count(f"(SELECT DISTINCT {diff.output.counted_by} FROM {diff.wrong} WHERE NOT wanted)")
        return max(engine.count(self.changes, written), lost - self.vanished)

    @cached_property
    def tracking(self) -> list[TrackingChange]:
        """What the plan does to the set of ids and to each index's set of values, in every partition."""
        target, whole = self.target, self.wanted.scope is None
        layout = target.layout

        def counts(relation: str | None) -> dict[int, int]:
            return (
                dict(target.engine.rows(f"SELECT part, count(*) FROM {relation} GROUP BY 1"))
                if relation
                else {}
            )

        sets = [
            (
                layout.ids_key,
                f"(FROM {self.changes} WHERE unrecorded)" if self.size else None,
                f"(FROM {self.changes} WHERE op = 'delete')" if self.deleted else None,
                target.with_rows(self.wanted.relation),
            ),
            *((it.index.values_key, it.new_values, it.stale_values, it.values) for it in self.indexes),
        ]
        found = [TrackingChange(0, it.output.record_key, 0, 0, 1) for it in self.outputs]
        for key_of, new, gone, wanted in sets if layout.keeps_rows else ():
            added, removed, total = counts(new), counts(gone), counts(wanted if whole else None)
            found += [
                TrackingChange(
                    p, key_of(p), added.get(p, 0), removed.get(p, 0), total.get(p, 0) if whole else None
                )
                for p in layout.keys.partitions
            ]
        return found


def make_plan(target: Target, wanted: Wanted, inventory: Inventory) -> Plan:
    """Read the table back, and compare it with the wanted rows. Nothing is written."""
    engine, layout = target.engine, target.layout
    rows = target.with_rows(wanted.relation)
    sizes = layout.row_format.measure(engine, rows, target.fields)
    differ = Differ(target, wanted, sizes, inventory)
    if target.stored:
        # Comparing takes about as much room again as the rows do.
        engine.expect(wanted.count * sizes.row_bytes // 3)

    # Under `recheck` and in a refresh, often no row at all has to be looked at. But even an empty merge
    # finishes the outputs of a write that was stopped.
    may_idle = target.whole_file or (target.stored and not layout.outputs)
    idle = may_idle and wanted.scope is not None and not engine.count(wanted.scope)
    # Comparing rows is mostly the server's work, and comparing entries is DuckDB's.
    with engine.sharing_cores(), Threads(1) as thread:
        coming = thread.submit(lambda: [differ.index(index) for index in layout.indexes.values() if not idle])
        row_diff = differ.rows() if layout.keeps_rows and not idle else RowDiff(None, None)
        with target.progress.stage(f"{layout.table}: comparing indexes"):
            indexes = coming.result()

    output_differ = OutputDiffer(target, wanted, sizes, inventory, differ.retired, differ.conflicts)
    outputs, lost = [], 0
    for name, output in () if idle else layout.outputs.items():
        with target.progress.stage(f"{layout.table}: comparing {name}"):
            outputs.append(output_differ.diff(output))
    if not layout.keeps_rows:
        marks, lost = without_rows(target, wanted, outputs)
        row_diff = RowDiff(marks, None)

    all_new = row_diff.marks is None and not any(diff.entries for diff in indexes)
    if all_new := all_new and all(diff.is_new for diff in outputs):
        changes, counts = _all_added(target, rows), [wanted.count] + [0] * len(_OPS)
        row_changes, entries = RowChanges(sizes.columns, [], all_new=True), [True] * len(indexes)
    else:
        changes = _changes(target, rows, row_diff, indexes, outputs)
        counts, row_changes, entries = _tally(target, changes)
    added, changed, adopted, deleted, strays, linked = counts
    moved, left_behind = differ.retired.moves(rows, changes)

    @functools.cache
    def former() -> str | None:
        """Read the stored versions of the rows that change or go."""
        if not (target.stored and layout.keeps_rows and (changed or deleted)):
            return None
        ids = f"(SELECT id, pos, op FROM {changes} WHERE op IN ('change', 'delete') AND NOT absent)"
        stored = read_rows(
            engine, target.server, layout, ids, binary_ok=True, recorded_only=False, remains=True
        ).relation
        return f"(FROM {stored} JOIN {ids} USING (id))"

    writes = [OutputWrite(target, diff, changes, former, all_new=all_new) for diff in outputs]
    return Plan(
        target=target,
        wanted=wanted,
        changes=changes,
        rows=row_changes,
        indexes=indexes,
        entries=entries,
        outputs=writes,
        retired=differ.retired,
        conflicts=differ.conflicts,
        sizes=sizes,
        growth=row_diff.growth,
        lost_rows=differ.lost_rows,
        added=added,
        changed=changed,
        adopted=adopted,
        deleted=deleted,
        strays=strays,
        linked=linked,
        moved=moved,
        vanished=deleted + max(left_behind, lost),
    )


# Building `Plan.changes`


def _all_added(target: Target, rows: str) -> str:
    """Return the changes of a first load."""
    if order := _write_order(target):
        rows = target.engine.numbered("ordered", f"SELECT * EXCLUDE (pos) FROM {rows} ORDER BY {order[0]}")
    flags = _each("f{n} IS NOT NULL AS d{n}", target.fields) + _each("true AS w{n}", target.layout.indexes)
    flags += ", true AS wo"
    return f"(SELECT *, 'add' AS op, true AS absent, true AS unrecorded, false AS linked{flags} FROM {rows})"


def _changes(
    target: Target, rows: str, row_diff: RowDiff, indexes: list[IndexDiff], outputs: list[OutputDiff]
) -> str:
    """Bring the differences of the rows and of each index together, by id."""
    engine = target.engine
    wrong = _ids_with_wrong_entries(target, rows, indexes, outputs)
    marked = _marked(target, rows, row_diff, indexes, wrong)
    selects = []
    if engine.count(marked):
        flags = _each("coalesce(d{n}, absent AND f{n} IS NOT NULL) AS d{n}", target.fields)
        placing = set(target.indexed_columns)
        whole = f"unrecorded OR {target.renewed_sql}"
        values = "".join(
            f", f{n}"
            if f"f{n}" in placing or target.layout.row_format.writes_whole_rows
            else f", CASE WHEN marks.d{n} IS NOT false OR {whole} THEN f{n} END AS f{n}"
            for n in range(len(target.fields))
        ) + _each("w{n}", indexes)
        both = f"{rows} JOIN {marked} AS marks USING (pos)"
        selects.append(f"SELECT part, id, op, absent, unrecorded, linked{flags}{values}, wo FROM {both}")
    if not (selects or row_diff.gone or engine.count(wrong)):
        return _all_added(target, f"(FROM {rows} LIMIT 0)")
    selects.append(_removed(target, rows, row_diff, wrong))
    select = f"FROM ({' UNION ALL '.join(selects)})"
    order = ["linked DESC"] * bool(engine.count(wrong, "linked")) + _write_order(target)
    return engine.numbered("changes", f"{select} ORDER BY {', '.join(order)}" if order else select)


def _ids_with_wrong_entries(
    target: Target, rows: str, indexes: list[IndexDiff], outputs: list[OutputDiff]
) -> str:
    selects = ["SELECT 0 AS part, '' AS id, 0 AS number, false AS linked WHERE false"]
    for number, diff in enumerate(indexes):
        if diff.entries:
            selects.append(f"SELECT part, id, {number}, {diff.index.linked_sql()} FROM {diff.entries}")
    for output in (output for output in outputs if output.size or output.is_new):
        # A member that is out of order may only be the neighbour of the row that moved.
        wrong = "NOT stored OR is_right" if isinstance(output.output, ListOutput) else "wanted"
        selects.append(
            f"SELECT part, id, -1, false FROM {rows} SEMI JOIN (FROM {output.wrong} WHERE {wrong}) USING (id)"
        )
    flags = _each("bool_or(number = {n}) AS w{n}", indexes) + ", bool_or(number = -1) AS wo"
    return target.engine.table(
        "wrong",
        f"SELECT part, id, bool_or(linked) AS linked{flags} "
        f"FROM ({' UNION ALL '.join(selects)}) GROUP BY ALL",
    )


def _marked(target: Target, rows: str, row_diff: RowDiff, indexes: list[IndexDiff], wrong: str) -> str:
    """Return a table of flags for the wanted rows that need a write. Most rows' values aren't read again."""
    unknown = _each("NULL::BOOL AS d{n}", target.fields)
    marks = (
        row_diff.marks
        or f"(SELECT pos, 'add' AS op, true AS absent, true AS unrecorded{unknown} FROM {rows})"
    )
    new_indexes = [diff.index for diff in indexes if diff.entries is None]
    indexed = "".join({f", {index.column(name)}" for index in new_indexes for name in index.fields})
    writes = "".join(f", {_needs_entries(target, n, diff)} AS w{n}" for n, diff in enumerate(indexes))
    flagged = (
        "SELECT pos, op IS NOT NULL AS differs, coalesce(op, 'change') AS op, "
        "coalesce(absent, false) AS absent, coalesce(unrecorded, false) AS unrecorded, "
        "coalesce(linked, false) AS linked, coalesce(wo, false) AS wo"
        f"{_each('d{n}', target.fields)}{writes} FROM (SELECT pos, part, id{indexed} FROM {rows}) "
        f"LEFT JOIN {marks} USING (pos) LEFT JOIN {wrong} USING (part, id)"
    )
    if not new_indexes:
        flagged += " WHERE op IS NOT NULL OR linked IS NOT NULL"
    return target.engine.table(
        "marked", f"FROM ({flagged}) WHERE list_bool_or([differs, wo{_each('w{n}', indexes)}])"
    )


def _removed(target: Target, rows: str, row_diff: RowDiff, wrong: str) -> str:
    """Return the changes for the rows to delete, and for the ids that only index entries have."""
    gone = row_diff.gone or "(SELECT 0 AS part, '' AS id LIMIT 0)"
    flags = _each("recorded IS NOT NULL AS d{n}", target.fields)
    flags += _each("NULL::VARCHAR AS f{n}", target.fields)
    flags += _each("coalesce(w{n}, false) AS w{n}", target.layout.indexes) + ", false AS wo"
    return (
        "SELECT part, id, if(recorded, 'delete', 'stray') AS op, false AS absent, false AS unrecorded, "
        f"coalesce(linked, false) AS linked{flags} FROM (SELECT *, true AS recorded FROM {gone}) "
        f"FULL JOIN (FROM {wrong} ANTI JOIN {rows} USING (part, id)) USING (part, id)"
    )


def _needs_entries(target: Target, number: int, diff: IndexDiff) -> str:
    if diff.entries is None:
        return diff.index.has_entries_sql()
    # A row's place may change on the way, even if its key ends up in the same order.
    moved = "".join(f" OR d{target.fields.index(name)}" for name in diff.index.moving_fields())
    return f"coalesce(w{number}{moved}, false)"


def _write_order(target: Target) -> list[str]:
    """Return the order that the first index or list to require one requires, if there is any."""
    layout = target.layout
    orders = [order for index in layout.indexes.values() if (order := index.required_order_sql())]
    if not layout.keys.cluster:
        orders += [it.order_sql() for it in layout.outputs.values() if isinstance(it, ListOutput)]
    return orders[:1]


def _each(template: str, items: Sized) -> str:
    """Return more columns for a SELECT: one for each item, whose number stands for {n}."""
    return "".join(", " + template.format(n=n) for n in range(len(items)))


def _tally(target: Target, changes: str) -> tuple[list[int], RowChanges, list[bool]]:
    """Count what the changes hold, so that no SQL is built for commands that no row needs."""
    fields = range(len(target.fields))
    held = target.stored_columns
    sets = [f"CASE WHEN d{n} OR {target.renewed_sql} THEN {held[n]} END" for n in fields]
    clears = [f"CASE WHEN d{n} AND {held[n]} IS NULL AND NOT absent THEN '' END" for n in fields]
    groups = [
        [f"count(*) FILTER ({condition})" for condition in [*(f"op = '{op}'" for op in _OPS), "linked"]],
        [f"count({value})" for value in sets],
        [f"count({value})" for value in clears],
        [f"bool_or(w{number})" for number in range(len(target.layout.indexes))],
    ]
    items = ["greatest(count(*), 1)", *(item for group in groups for item in group)]
    figures = iter(target.engine.aggregates(items, changes))
    total = next(figures)
    counts, set_in, cleared_in, entries = ([next(figures) for _ in group] for group in groups)
    values_set, names_cleared = (
        [Column(sql, rows / total) for sql, rows in zip(values, found, strict=True)]
        for values, found in ((sets, set_in), (clears, cleared_in))
    )
    return counts, RowChanges(values_set, names_cleared, all_new=False), list(map(bool, entries))


# Showing a plan


def differences(plan: Plan, most: int, expired: str) -> list[Difference]:
    """List the first differences. Rows and index entries share the list, so neither crowds the other out.

    What the rows in the relation `expired` have left behind is no difference.
    """
    shown = f"(FROM {plan.changes} WHERE op != 'delete' OR id NOT IN (FROM {expired}))"
    plan = dataclasses.replace(plan, changes=shown)
    rows = list(itertools.islice(_row_differences(plan, most), most)) if plan.target.layout.keeps_rows else []
    entries = [
        *itertools.islice(
            itertools.chain(_entry_differences(plan, most), _output_differences(plan, most)), most
        )
    ]
    return [
        *itertools.islice(_expiry_differences(plan), most),
        *rows[: max(most // 2, most - len(entries))],
        *entries[: max(most - most // 2, most - len(rows))],
    ]


def _expiry_differences(plan: Plan) -> Iterator[Difference]:
    """A key that becomes the table's takes the table's deadline, or loses its own."""
    target = plan.target
    fate = "replaced by the table's" if target.layout.mapping.ttl else "cleared"
    for shared in plan.conflicts.shared:
        for keys in (
            it for _, page in listed(target.engine, shared, "key") for it in target.server.by_node(page)
        ):
            for key, life in sorted(zip(keys, ask_each(target.server, "PTTL", keys, []), strict=True)):
                if life > 0:
                    yield Difference("key", key, f"whose TTL would be {fate}")


def _row_differences(plan: Plan, most: int) -> Iterator[Difference]:
    target, names = plan.target, plan.target.fields
    wanted, differs = ", ".join(target.stored_columns), ", ".join(f"d{n}" for n in range(len(names)))
    # Sorting whole rows would take as long as the rest of a dry run.
    shown = f"(FROM {plan.changes} WHERE CASE WHEN op = 'add' THEN true ELSE list_bool_or([{differs}]) END)"
    firsts = " UNION ALL ".join(
        f"(SELECT pos FROM {shown} WHERE op = '{op}' ORDER BY id LIMIT {most})" for op in _OPS
    )
    select = (
        f"SELECT op, {target.layout.row_key_sql()}, [{wanted}], [{differs}], absent "
        f"FROM {plan.changes} SEMI JOIN {target.engine.table('shown', firsts)} USING (pos) "
        f"ORDER BY row_number() OVER (PARTITION BY op ORDER BY id), op LIMIT {most}"
    )
    reader = target.layout.row_format.reader(names)
    for op, key, values, flags, absent in sorted(target.engine.rows(select), key=lambda row: row[:2]):
        if op == "change" and absent:
            yield Difference("key", key, "that has another row format")
        elif op == "change":
            (stored,) = reader.rows(target.server.run(key, [reader.command(key)]))
            for name, old, new in itertools.compress(zip(names, stored, values, strict=True), flags):
                yield Difference("field", key, name, old, new)
        else:
            yield Difference("missing row" if op == "add" else "extra row", key)


def _entry_differences(plan: Plan, most: int) -> Iterator[Difference]:
    """The entries of rows that are missing or extra go without saying, and are left out."""
    for number, diff in enumerate(plan.indexes):
        yield from (Difference("stray entry", key, member) for _, key, member in diff.stored.entries.binary)
        entries = (
            diff.entries
            or f"(SELECT *, true AS wanted, false AS stored, false AS is_right FROM {diff.wanted})"
        )
        shown = f"w{number} AND op NOT IN ('add', 'delete')"
        rows = f"(SELECT part, id, unrecorded FROM {plan.changes} WHERE {shown})"
        for key, member, wanted, is_stored in plan.target.engine.rows(
            f"SELECT key, member, wanted, stored FROM {entries} JOIN {rows} USING (part, id) "
            f"WHERE NOT (is_right AND unrecorded) ORDER BY ALL LIMIT {most}"
        ):
            yield Difference(
                "stray entry" if not wanted else "wrong entry" if is_stored else "missing entry", key, member
            )


def _output_differences(plan: Plan, most: int) -> Iterator[Difference]:
    """Where rows are stored, the entries of those that are missing or extra go without saying."""
    shown = "op IS NULL OR op NOT IN ('add', 'delete')" if plan.target.layout.keeps_rows else "true"
    for write in plan.outputs:
        output = write.output
        for key in write.diff.mistimed[:most]:
            yield Difference(
                "key", output.spec.key if output.has_private_names else key, "that has the wrong deadline"
            )
        found = [(key, member, False, True) for key, member in write.diff.binary]
        if write.has_entries:
            found += plan.target.engine.rows(
                f"SELECT DISTINCT key, member, wanted, stored FROM {write.entries} "
                f"WHERE NOT is_right AND ({shown}) ORDER BY ALL LIMIT {most}"
            )
        for key, member, wanted, is_stored in found:
            place = (output.spec.key, None) if output.has_private_names else (key, member or None)
            yield Difference(
                "stray entry" if not wanted else "wrong entry" if is_stored else "missing entry", *place
            )
