"""How Redis differs from the wanted rows, as data. Loads apply it; `--dry-run` and `verify` print it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from etl.load.diff_index import IndexDiff, diff_index
from etl.load.diff_rows import RowDiff, diff_rows
from etl.load.existing import Conflicts
from etl.load.inventory import Inventory
from etl.load.retired import Retired
from etl.load.scoped_index import Scope
from etl.load.stored_rows import read_rows
from etl.load.target import Target
from etl.mapping.columns import field_columns
from etl.mapping.order import index_order_sql
from etl.transform.model import Wanted

_PROTOCOL_BYTES_A_FIELD = 16
_PROTOCOL_BYTES_A_ROW = 50


@dataclass(frozen=True, kw_only=True)
class Plan:
    target: Target
    wanted: Wanted
    changes: str
    """A row for each id that needs any write:

    pos, part, id
    op        add, change, delete, or stray for an id that only index entries have
    absent    the row's key doesn't exist
    linked    it takes or gives up an exclusive key, so it must be written together with the other row
    old_bytes the size of the values that the hash has now
    f0, f1, … the wanted fields
    d0, d1, … whether each field differs
    w0, w1, … whether each index has an entry to write or remove
    """
    all_new: bool
    """Every row is `absent` and to be added."""
    indexes: list[IndexDiff]
    retired: Retired
    conflicts: Conflicts
    row_bytes: int
    """The size of an average row on the wire."""
    added: int
    changed: int
    deleted: int
    strays: int
    linked: int

    @property
    def size(self) -> int:
        return self.added + self.changed + self.deleted + self.strays


def make_plan(target: Target, wanted: Wanted, inventory: Inventory) -> Plan:
    engine, layout = target.engine, target.layout
    rows = target.with_rows(wanted.relation)
    row_bytes = _row_bytes(target, rows)
    retired, conflicts = Retired(target, inventory), Conflicts()
    scope = None
    if wanted.scope is not None:
        before = read_rows(engine, target.server, layout, wanted.scope).relation
        scope = Scope(wanted.scope, target.with_rows(before))
    else:
        inventory.start(layout)

    def diff_indexes() -> list[IndexDiff]:
        return [
            diff_index(target, it, rows, scope, inventory, retired, conflicts)
            for it in layout.indexes.values()
        ]

    # Comparing rows is mostly the server's work, and comparing entries is DuckDB's.
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(diff_indexes)
        row_diff = diff_rows(target, wanted, row_bytes, inventory, retired, conflicts)
        with target.progress.stage(f"{layout.table}: comparing indexes"):
            indexes = coming.result()

    all_new = row_diff.marks is None and not any(diff.entries for diff in indexes)
    if all_new:
        changes, counts = _all_new(target, rows), (wanted.count, 0, 0, 0, 0)
    else:
        changes = _changes(target, rows, row_diff, indexes)
        by_op = ", ".join(f"count(*) FILTER (op = '{op}')" for op in ("add", "change", "delete", "stray"))
        counts = engine.rows(f"SELECT {by_op}, count(*) FILTER (linked) FROM {changes}")[0]
    return Plan(
        target=target,
        wanted=wanted,
        changes=changes,
        all_new=all_new,
        indexes=indexes,
        retired=retired,
        conflicts=conflicts,
        row_bytes=row_bytes,
        **dict(zip(("added", "changed", "deleted", "strays", "linked"), counts, strict=True)),
    )


def _row_bytes(target: Target, rows: str) -> int:
    sizes = [
        f"coalesce(sum(strlen({column}) + {len(name) + _PROTOCOL_BYTES_A_FIELD}), 0)"
        for name, column in field_columns(target.layout.mapping).items()
    ]
    total, count = target.engine.rows(f"SELECT list_sum([{', '.join(sizes)}]), count(*) FROM {rows}")[0]
    return int(total // max(count, 1)) + _PROTOCOL_BYTES_A_ROW + sum(map(len, target.hash_fields))


def _write_order(target: Target) -> list[str]:
    """Rows that come in a list's order only have to be appended to it."""
    layout = target.layout
    return [index_order_sql(layout.mapping, it.spec) for it in layout.indexes.values() if it.kind.ordered][:1]


def _all_new(target: Target, rows: str) -> str:
    columns = ["'add' AS op", "true AS absent", "false AS linked", "0 AS old_bytes"]
    columns += [f"f{n} IS NOT NULL AS d{n}" for n in range(len(target.hash_fields))]
    columns += [f"true AS w{n}" for n in range(len(target.layout.indexes))]
    if order := _write_order(target):
        rows = target.engine.numbered("ordered", f"SELECT * EXCLUDE (pos) FROM {rows} ORDER BY {order[0]}")
    return f"(SELECT *, {', '.join(columns)} FROM {rows})"


def _changes(target: Target, rows: str, row_diff: RowDiff, indexes: list[IndexDiff]) -> str:
    engine = target.engine
    fields, numbers = range(len(target.hash_fields)), range(len(indexes))
    blank = "SELECT 0 AS part, '' AS id, 0 AS number, false AS linked WHERE false"
    wrong = " UNION ALL ".join(
        [blank, *(_wrong_ids(n, diff) for n, diff in enumerate(indexes) if diff.entries)]
    )
    flags = "".join(f", bool_or(number = {n}) AS w{n}" for n in numbers)
    entries = engine.table(
        "wrong", f"SELECT part, id, bool_or(linked) AS linked{flags} FROM ({wrong}) GROUP BY ALL"
    )
    marks = row_diff.marks or (
        f"(SELECT pos, 'add' AS op, true AS absent, 0 AS old_bytes, {', '.join(f'NULL::BOOL AS d{n}' for n in fields)} FROM {rows})"
    )
    # Joining narrow columns first spares the wide rows that didn't change.
    writes = [_needs_entries(target, n, diff) for n, diff in enumerate(indexes)]
    indexed = "".join({f", {diff.index.column()}" for diff in indexes if diff.entries is None})
    marked = engine.table(
        "marked",
        f"FROM (SELECT pos, coalesce(op, 'change') AS op, coalesce(absent, false) AS absent, "
        f"coalesce(linked, false) AS linked, op IS NOT NULL AS differs, old_bytes, {', '.join(f'd{n}' for n in fields)}"
        f"{''.join(f', {write} AS w{n}' for n, write in enumerate(writes))} "
        f"FROM (SELECT pos, part, id{indexed} FROM {rows}) LEFT JOIN {marks} USING (pos) "
        f"LEFT JOIN {entries} USING (part, id)) WHERE differs{''.join(f' OR w{n}' for n in numbers)}",
    )
    differs = ", ".join(f"coalesce(d{n}, absent AND f{n} IS NOT NULL) AS d{n}" for n in fields)
    kept = f"SELECT * EXCLUDE (pos, differs) REPLACE ({differs}) FROM {rows} JOIN {marked} USING (pos)"
    gone = row_diff.gone or "(SELECT 0 AS part, '' AS id LIMIT 0)"
    unwanted = (
        f"SELECT part, id, CASE WHEN recorded THEN 'delete' ELSE 'stray' END AS op, false AS absent, "
        f"coalesce(linked, false) AS linked, {', '.join(f'coalesce(recorded, false) AS d{n}' for n in fields)}"
        f"{''.join(f', coalesce(w{n}, false) AS w{n}' for n in numbers)} "
        f"FROM (SELECT *, true AS recorded FROM {gone}) "
        f"FULL JOIN (FROM {entries} ANTI JOIN {rows} USING (part, id)) USING (part, id)"
    )
    select = f"FROM ({kept} UNION ALL BY NAME {unwanted})"
    order = ["linked DESC"] * any(diff.index.kind.exclusive for diff in indexes) + _write_order(target)
    return engine.numbered("changes", f"{select} ORDER BY {', '.join(order)}" if order else select)


def _wrong_ids(number: int, diff: IndexDiff) -> str:
    linked = "count(*) OVER (PARTITION BY key) > 1" if diff.index.kind.exclusive else "false"
    return f"SELECT part, id, {number}, {linked} FROM {diff.entries}"


def _needs_entries(target: Target, number: int, diff: IndexDiff) -> str:
    if diff.entries is None:
        return diff.index.has_value_sql()
    if diff.index.kind.ordered and diff.index.spec.order:
        # Its place may change though its neighbours' ends up the same.
        return f"coalesce(w{number} OR d{target.hash_fields.index(diff.index.spec.order)}, false)"
    return f"coalesce(w{number}, false)"
