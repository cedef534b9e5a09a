"""How Redis differs from the wanted rows, as data. Loads apply it; `--dry-run` and `verify` print it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from etl.load.planning.changes import all_rows_added, merged_changes
from etl.load.planning.diff_index import IndexDiff, diff_index
from etl.load.planning.diff_rows import diff_rows
from etl.load.planning.retired import Retired
from etl.load.planning.sizes import Sizes, measure
from etl.load.planning.target import Target
from etl.load.readback.existing import Conflicts
from etl.load.readback.inventory import Inventory
from etl.load.readback.scoped_index import Scope
from etl.load.readback.stored_rows import read_rows
from etl.transform.model import Wanted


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
    sizes: Sizes
    added: int
    changed: int
    deleted: int
    strays: int
    linked: int
    moved: int
    """How many of the added rows are there already, under an earlier key pattern."""
    vanished: int
    """How many ids go, under this key pattern or an earlier one."""

    @property
    def size(self) -> int:
        return self.added + self.changed + self.deleted + self.strays


def make_plan(target: Target, wanted: Wanted, inventory: Inventory) -> Plan:
    engine, layout = target.engine, target.layout
    rows = target.with_rows(wanted.relation)
    sizes = measure(target, rows)
    retired, conflicts = Retired(target, inventory), Conflicts()
    scope = None
    if wanted.scope is not None:
        before = read_rows(engine, target.server, layout, wanted.scope).relation
        scope = Scope(wanted.scope, target.with_rows(before), not engine.count(before))
    else:
        inventory.start(layout)
    if target.stored:
        # Comparing takes about as much room again as the rows do.
        engine.expect(wanted.count * sizes.row_bytes // 3)

    def diff_indexes() -> list[IndexDiff]:
        return [
            diff_index(target, it, rows, scope, inventory, retired, conflicts)
            for it in layout.indexes.values()
        ]

    # Comparing rows is mostly the server's work, and comparing entries is DuckDB's.
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(diff_indexes)
        row_diff = diff_rows(target, wanted, sizes, inventory, retired, conflicts)
        with target.progress.stage(f"{layout.table}: comparing indexes"):
            indexes = coming.result()

    all_new = row_diff.marks is None and not any(diff.entries for diff in indexes)
    if all_new:
        changes, counts = all_rows_added(target, rows), (wanted.count, 0, 0, 0, 0)
    else:
        changes = merged_changes(target, rows, row_diff, indexes)
        by_op = ", ".join(f"count(*) FILTER (op = '{op}')" for op in ("add", "change", "delete", "stray"))
        counts = engine.rows(f"SELECT {by_op}, count(*) FILTER (linked) FROM {changes}")[0]
    added, changed, deleted, strays, linked = counts
    moved, left_behind = retired.moves(rows, changes)
    return Plan(
        target=target,
        wanted=wanted,
        changes=changes,
        all_new=all_new,
        indexes=indexes,
        retired=retired,
        conflicts=conflicts,
        sizes=sizes,
        added=added,
        changed=changed,
        deleted=deleted,
        strays=strays,
        linked=linked,
        moved=moved,
        vanished=deleted + left_behind,
    )
