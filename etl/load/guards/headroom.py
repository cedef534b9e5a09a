"""Refuses a load that the server has no memory for, before queueing it can evict other keys."""

import re
from collections import Counter
from collections.abc import Sequence

from etl.errors import GuardError
from etl.load.planning.plan import Plan
from etl.load.planning.sizes import COMPACT_VALUE_BYTES
from etl.store.node import Node
from etl.store.server import Server

_KEY_BYTES = 110
_LOOSE_FIELD_BYTES = 56
_SET_MEMBER_BYTES = 50
_ALLOCATOR_SLACK = 1.15
_QUEUE_FACTOR = 3


def check_headroom(
    server: Server, plans: Sequence[Plan], rows_queued: Sequence[int], *, together: bool
) -> None:
    """`rows_queued` gives the rows in each plan's largest transaction; `together`, that those are one."""
    keys = server.keys
    growth = None
    for node, partitions in Counter(server.node_of(keys.state("", p)) for p in keys.partitions).items():
        used, limit = memory_of(node)
        if not limit:
            continue
        if growth is None:
            growth = sum(_growth(plan) for plan in plans if plan.size)
        queues = [
            _QUEUE_FACTOR * rows * plan.sizes.row_bytes for plan, rows in zip(plans, rows_queued, strict=True)
        ]
        needed = growth * partitions / len(keys.partitions) + (sum if together else max)(queues)
        if needed > max(limit - used, 0):
            raise no_room(node, f"the load needs about {_megabytes(needed)}")


def no_room(node: Node, need: str) -> GuardError:
    used, limit = memory_of(node)
    figures = (
        f"has {_megabytes(max(limit - used, 0))} free of maxmemory {_megabytes(limit)}"
        if limit
        else "is full"
    )
    return GuardError(
        f"{need}, and {node.address} {figures}",
        hint="Nothing was written. Raise maxmemory, or free some with `etl drop`.",
    )


def memory_of(node: Node) -> tuple[int, int]:
    """The bytes in use and the limit, which is 0 if there is none or the server won't say."""
    with node.borrow() as wire:
        (info,) = wire.run([("INFO", "memory")], check=False)
    figures = {name: int(size) for name, size in re.findall(r"(\w+):(\d+)\r", str(info))}
    return figures.get("used_memory", 0) - figures.get("mem_not_counted_for_evict", 0), figures.get(
        "maxmemory", 0
    )


def _growth(plan: Plan) -> float:
    """An estimate. Deleted rows give no credit, since they may go last."""
    target = plan.target
    engine, names = target.engine, list(target.layout.mapping.fields)
    columns = [f"f{n}" for n in range(len(names))]
    loose = f"greatest({', '.join(f'strlen({column})' for column in columns)}) > {COMPACT_VALUE_BYTES}"
    overheads = ", ".join(
        f"constant_or_null({len(name) + 4}, {column}) + field_bytes"
        for name, column in zip(names, columns, strict=True)
    )
    key_bytes = (
        _KEY_BYTES + len(target.layout.row_key("")) + (_SET_MEMBER_BYTES if target.layout.mapping.ttl else 0)
    )
    new_row = f"list_sum([{overheads}]) + {key_bytes + _SET_MEMBER_BYTES} + 2 * strlen(id)"
    total = engine.value(
        f"SELECT coalesce(sum(strlen(concat({', '.join(columns)})) - coalesce(old_bytes, 0) "
        f"+ CASE WHEN op = 'add' THEN {new_row} ELSE 0 END), 0) "
        f"FROM (SELECT *, ({loose})::INTEGER * {_LOOSE_FIELD_BYTES} AS field_bytes FROM {plan.changes})"
    )
    for diff in plan.indexes:
        size = f"{diff.index.kind.entry_bytes} + strlen(member)"
        if diff.entries:
            entries = (
                f"(SELECT key, ({size}) * (wanted::INTEGER - stored::INTEGER) AS size FROM {diff.entries})"
            )
        else:
            entries = f"(SELECT key, {size} AS size FROM {diff.wanted})"
        new_keys = f"key NOT IN (SELECT key FROM {diff.stored.entries.relation()})"
        total += engine.value(
            f"SELECT greatest(sum(size), 0) + count(DISTINCT key) FILTER ({new_keys}) * {2 * _KEY_BYTES} "
            f"FROM {entries}"
        )
    return float(max(total, 0)) * _ALLOCATOR_SLACK


def _megabytes(size: float) -> str:
    return f"{size / 2**20:,.1f} MB"
