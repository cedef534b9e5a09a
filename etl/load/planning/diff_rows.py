"""Works out which hashes to add, change and delete."""

from dataclasses import dataclass

from etl.load.planning.retired import Retired
from etl.load.planning.sizes import Sizes
from etl.load.planning.target import Target
from etl.load.readback.compare_rows import differing_rows
from etl.load.readback.existing import Conflicts, existing_keys
from etl.load.readback.inventory import Inventory
from etl.load.readback.pages import ask_each
from etl.load.readback.spool import Spool
from etl.load.readback.stored_rows import listed, recorded_ids
from etl.transform.model import Wanted


@dataclass(frozen=True)
class RowDiff:
    marks: str | None
    """The wanted rows to write: `pos`, `op`, `absent`, and d0, d1, … for the fields that
    differ (NULL: all that have a value). None if every row is new and no key exists."""
    gone: str | None
    """`part` and `id` of the rows to delete."""
    replaced_bytes: int = 0


def diff_rows(
    target: Target,
    wanted: Wanted,
    sizes: Sizes,
    inventory: Inventory,
    retired: Retired,
    conflicts: Conflicts,
) -> RowDiff:
    engine, layout = target.engine, target.layout
    rows = target.with_rows(wanted.relation)
    recorded = _recorded(target, wanted, inventory)
    gone = None
    new, new_count = rows, wanted.count
    if recorded.count:
        sides = engine.table(
            "sides",
            f"SELECT DISTINCT pos, stored.part, stored.id FROM {wanted.relation} AS wanted "
            f"FULL JOIN {recorded.relation('id')} AS stored ON wanted.id = stored.id "
            "WHERE pos IS NULL OR stored.id IS NULL",
        )
        new_count, gone_count = engine.rows(f"SELECT count(pos), count(id) FROM {sides}")[0]
        new = f"(FROM {rows} SEMI JOIN {sides} USING (pos))"
        if gone_count:
            gone = f"(SELECT part, id FROM {sides} WHERE pos IS NULL)"
            for _, keys in listed(engine, f"(SELECT part, {layout.row_key_sql()} AS key FROM {gone})", "key"):
                ask_each(target.server, "HLEN", keys, conflicts.wrong_type)

    new_keys = f"(SELECT pos, part, {layout.row_key_sql()} AS key FROM {new})"
    if recorded.count and new_count:
        new_keys = engine.table("new_keys", f"FROM {new_keys} ORDER BY pos")
    taken = None
    if new_count:
        taken = existing_keys(target, retired.without(new_keys), "hash", conflicts)
    # A hash that an earlier key pattern wrote is ours, though this pattern hasn't recorded it.
    there = [f"SELECT key FROM {keys}" for keys in (taken, retired.row_keys) if keys and new_count]
    if not recorded.count and not there:
        return RowDiff(None, None)

    none = "(SELECT 0::BIGINT AS pos LIMIT 0)"
    added = f"(SELECT pos FROM {new_keys})" if new_count else none
    present = f"(SELECT pos FROM {new_keys} WHERE key IN ({' UNION ALL '.join(there)}))" if there else none
    absent = engine.table("absent", f"FROM {added} ANTI JOIN {present} USING (pos)")
    absent_count = engine.count(absent)
    compared = f"(FROM {rows} ANTI JOIN {absent} USING (pos))" if absent_count else rows
    found = differing_rows(target, compared, wanted.count - absent_count, sizes, conflicts.wrong_type)
    differing = found.table()
    if target.unasked_fields:
        held = f"{rows} SEMI JOIN (FROM {differing} WHERE had_unasked) USING (pos)"
        conflicts.overwritten.append(f"(SELECT {layout.row_key_sql()} AS key FROM {held})")
    if taken:
        conflicts.foreign.append(
            f"(SELECT key FROM {new_keys} SEMI JOIN {taken} USING (key) "
            f"WHERE pos NOT IN (SELECT pos FROM {differing} WHERE NOT had_fields))"
        )
    flags = ", ".join(
        f"CASE WHEN absent IS NOT true THEN coalesce(d{n}, false) END AS d{n}"
        for n in range(len(target.hash_fields))
    )
    new_rows = f"(SELECT pos, true AS is_new, pos IN (FROM {absent}) AS absent FROM {added})"
    marks = (
        "(SELECT pos, CASE WHEN is_new OR NOT had_fields THEN 'add' ELSE 'change' END AS op, "
        f"absent, {flags} FROM {differing} FULL JOIN {new_rows} USING (pos))"
    )
    return RowDiff(marks, gone, found.replaced_bytes)


def _recorded(target: Target, wanted: Wanted, inventory: Inventory) -> Spool:
    if wanted.scope is None:
        return inventory.ids(target.layout).result()
    spool = Spool(target.engine)
    for partition, ids in recorded_ids(target.engine, target.server, target.layout, wanted.scope):
        spool.add_texts(partition, ids)
    return spool
