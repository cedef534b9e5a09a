"""Lists the first differences of a plan, for `--dry-run` and `verify`."""

import itertools
from collections.abc import Iterator

from etl.load.planning.plan import Plan
from etl.load.summary import Difference


def differences(plan: Plan, most: int) -> list[Difference]:
    """Rows and index entries share the list, so that neither crowds the other out."""
    rows = list(itertools.islice(_of_rows(plan, most), most))
    entries = list(itertools.islice(_of_entries(plan, most), most))
    return rows[: max(most // 2, most - len(entries))] + entries[: max(most - most // 2, most - len(rows))]


def _of_rows(plan: Plan, most: int) -> Iterator[Difference]:
    target = plan.target
    names = target.hash_fields
    wanted, differs = (", ".join(f"{letter}{n}" for n in range(len(names))) for letter in "fd")
    select = (
        f"SELECT op, {target.layout.row_key_sql()}, [{wanted}], [{differs}] AS differs FROM {plan.changes} "
        f"WHERE op = 'add' OR list_bool_or(differs) "
        f"ORDER BY row_number() OVER (PARTITION BY op ORDER BY id), op LIMIT {most}"
    )
    for op, key, values, flags in sorted(target.engine.rows(select), key=lambda row: row[:2]):
        if op == "change":
            stored = target.server.call("HMGET", key, *names)
            for name, old, new in itertools.compress(zip(names, stored, values, strict=True), flags):
                yield Difference("field", key, name, old, new)
        else:
            yield Difference("missing row" if op == "add" else "extra row", key)


def _of_entries(plan: Plan, most: int) -> Iterator[Difference]:
    """The entries of rows that are missing or extra go without saying."""
    for number, diff in enumerate(plan.indexes):
        yield from (Difference("stray entry", key, member) for _, key, member in diff.stored.entries.binary)
        entries = (
            diff.entries
            or f"(SELECT part, id, key, member, true AS wanted, false AS stored FROM {diff.wanted})"
        )
        rows = f"(FROM {plan.changes} WHERE w{number} AND op IN ('change', 'stray'))"
        select = f"SELECT key, member, wanted, stored FROM {entries} SEMI JOIN {rows} USING (part, id)"
        for key, member, wanted, stored in plan.target.engine.rows(f"{select} ORDER BY ALL LIMIT {most}"):
            yield Difference(
                "stray entry" if not wanted else "wrong entry" if stored else "missing entry", key, member
            )
