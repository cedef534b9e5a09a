"""Refuses a load that needs keys of another program or another table."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from etl.errors import PROBLEMS_SHOWN, GuardError, Problem, counted, option, quoted
from etl.load.inventory import Inventory
from etl.load.plan import Plan
from etl.load.read_back import Spool, ask_each, listed
from etl.load.recovery import tracked_keys_sql
from etl.server.keys import Pattern
from etl.server.topology import Server
from etl.table.catalog import Table
from etl.table.kinds.base import Index
from etl.table.layout import Layout
from etl.table.outputs.kinds import Output


class Obstacle(NamedTuple):
    """Some keys that a load needs and may not take."""

    what: str
    """Completes "the table needs 3 keys …"."""
    number: int
    keys: list[str]
    """The first of them."""
    remedy: str

    def error(self, table: str) -> GuardError:
        return GuardError(
            f"table {table} needs {counted(self.number, 'key')} {self.what}",
            problems=[Problem(quoted(key)) for key in self.keys],
            problem_count=self.number,
            hint="Nothing was written. " + self.remedy,
        )


class Family(NamedTuple):
    """The keys that a plan wants under one pattern."""

    owner: str
    pattern: Pattern
    keys: str
    """A relation with `part` and `key`."""
    tracking_set: Callable[[int], str]
    """Gives the key of the set that names them in a partition."""


_FOREIGN = "that etl didn't write"
_ADOPT = "Add " + option("adopt") + " to take them over."
_ELSEWHERE = "Use another `key:` in the mapping, or another " + option("namespace", ...) + "."


def obstacles(
    plan: Plan,
    fellows: Sequence[Plan],
    others: Sequence[Table],
    inventory: Inventory,
    *,
    adopt: bool,
    doubtful: frozenset[str],
) -> Iterator[Obstacle]:
    """Yield what stands in a plan's way.

    `fellows` are the command's earlier plans, and `others` the tables on the server. A key that one of the
    `doubtful` tracking sets should name is taken back, as if it were adopted.
    """
    target, conflicts = plan.target, plan.conflicts
    layout = target.layout

    def among(what: str, relations: list[str], remedy: str) -> Iterator[Obstacle]:
        if relations:
            keys = " UNION ".join(f"SELECT key FROM {relation}" for relation in relations)
            select = f"SELECT key, count(*) OVER () FROM ({keys}) ORDER BY key LIMIT {PROBLEMS_SHOWN}"
            if found := target.engine.rows(select):
                yield Obstacle(what, found[0][1], [key for key, _ in found], remedy)

    ours = wanted_keys(plan)
    theirs = [family for fellow in fellows for family in wanted_keys(fellow)]
    for one, other in itertools.chain(itertools.combinations(ours, 2), itertools.product(ours, theirs)):
        if one.pattern.overlaps(other.pattern):
            both = f"(FROM {one.keys} INTERSECT FROM {other.keys})"
            yield from among(f"that {other.owner} would also have", [both], _ELSEWHERE)

    for table in others if conflicts.shared else ():
        if table.table != layout.table:
            recorded = tracked_keys_sql(table.layouts, [family.pattern for family in ours], inventory)
            owned = [
                f"(FROM {a} SEMI JOIN {b} USING (key))"
                for a, b in itertools.product(conflicts.shared, recorded)
            ]
            yield from among(f"that table {table.table} owns", owned, _ELSEWHERE + " Or drop that table.")

    if wrong_type := {*conflicts.wrong_type, *_retyped_former_keys(plan, ours)}:
        yield _of_another_type(sorted(wrong_type))
    yield from change_stream_obstacles(target.server, layout, target.stored, adopt=adopt)
    if not adopt:
        foreign = conflicts.foreign
        for family in ours:
            if lost := [p for p in layout.keys.partitions if family.tracking_set(p) in doubtful]:
                taken_back = f"(FROM {family.keys} WHERE part IN {lost})"
                foreign = [f"(FROM {keys} ANTI JOIN {taken_back} USING (key))" for keys in foreign]
        if layout.mapping.exclusive:
            misfits = [
                f"(FROM {it.keys} WHERE NOT {layout.fits_sql(it.pattern)})"
                for it in ours[: 1 + len(layout.indexes)]
            ]
            misfits += [f"(FROM {it.diff.wanted} WHERE NOT {it.output.fits_sql()})" for it in plan.outputs]
            foreign = [
                f"(FROM {a} SEMI JOIN {b} USING (key))" for a, b in itertools.product(foreign, misfits)
            ]
        yield from among(_FOREIGN, foreign, _ADOPT)
    if not (adopt or layout.mapping.exclusive):
        yield from among("in which another program has fields that would be lost", conflicts.replaced, _ADOPT)
        yield from among(
            "in which another program has the new columns' fields", conflicts.overwritten, _ADOPT
        )


def _retyped_former_keys(plan: Plan, wanted: list[Family]) -> list[str]:
    """Return the keys of retired indexes and outputs that the plan would touch, if they have another type."""
    retired, server, found = plan.retired, plan.target.server, list[str]()
    reused = [it for it in retired.outputs if any(it[0].pattern.overlaps(new.pattern) for new in wanted)]
    former: list[tuple[Index | Output, Spool]] = [*retired.indexes, *reused]
    for owner, values in former:
        keys = f"(SELECT part, {owner.key_sql()} AS key FROM {values.relation('value')})"
        for _, page in listed(plan.target.engine, keys, "key"):
            for some in server.by_node(page):
                ask_each(server, owner.structure.count, some, found)
    return found


def wanted_keys(plan: Plan) -> list[Family]:
    """Return the keys that a plan wants: those of its rows, and those of each index and output."""
    layout = plan.target.layout
    rows = plan.target.with_rows(plan.wanted.relation)
    keys = f"(SELECT part, {layout.row_key_sql()} AS key FROM {rows})"
    families = [Family(f"the rows of {layout.table}", layout.rows, keys, layout.ids_key)]
    for index in layout.indexes.values():
        keys = f"(SELECT part, key FROM {index.entries_sql(rows)})"
        families.append(
            Family(f"index {index.name} of {layout.table}", index.pattern, keys, index.values_key)
        )
    for write in plan.outputs:
        output = write.output
        keys = f"(SELECT 0 AS part, key FROM {write.diff.wanted})"
        owner = f"output {output.name} of {layout.table}"
        families.append(
            Family(owner, output.pattern, keys, functools.partial(_first_only, output.record_key))
        )
    return families


def _first_only(key: str, partition: int) -> str:
    return "" if partition else key


def change_stream_obstacles(
    server: Server, layout: Layout, stored: Table | None, *, adopt: bool
) -> Iterator[Obstacle]:
    """Yield what stands in the way of the table's change stream."""
    streams = [layout.keys.changes(layout.table, p) for p in layout.keys.partitions if layout.mapping.changes]
    wrong_type: list[str] = []
    filled = [key for key in streams if ask_each(server, "XLEN", [key], wrong_type)[0]]
    if wrong_type:
        yield _of_another_type(wrong_type)
    if filled and not (adopt or (stored and stored.has_changes)):
        yield Obstacle(_FOREIGN, len(filled), filled[:PROBLEMS_SHOWN], _ADOPT)


def _of_another_type(keys: list[str]) -> Obstacle:
    return Obstacle(
        "of another type", len(keys), keys[:PROBLEMS_SHOWN], "Delete or rename them. " + _ELSEWHERE
    )
