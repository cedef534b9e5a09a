"""Turns a plan into steps: packed commands for one partition. A row and its index entries share a step."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from etl import tuning
from etl.failpoints import failpoint
from etl.load.diff import IndexDiff
from etl.load.output_steps import PAIRS_A_COMMAND, retiring_steps
from etl.load.plan import Plan
from etl.load.read_back import listed, pieces, read_rows
from etl.relation import literal
from etl.server.pipelining import made_ahead
from etl.server.resp_sql import argument, command
from etl.server.splitting import split_packed
from etl.server.topology import Request
from etl.server.traffic import burst
from etl.server.transaction import Step
from etl.server.wire import Command, pack_each
from etl.table.bulk import (
    Lifetime,
    deadline_command_sql,
    for_each,
    group_command,
    grouped,
    key_command,
    partition_key_sql,
)
from etl.table.kinds import spellings
from etl.table.kinds.base import BulkChange, BulkWriter, Index
from etl.table.layout import CHANGES_KEPT, Layout
from etl.table.outputs.kinds import ListOutput

_STEP_BYTES = 2_000_000
_WINDOW_BYTES = 50_000_000
_ENTRY_BYTES = 30
_WIDE_FIELDS = 40
# Coprime to the number of partitions, so that one step after another goes to another primary.
_PARTITION_STRIDE = 27


@contextmanager
def plan_steps(plan: Plan, expires_at: int | None, *, restore: bool = False) -> Iterator[Iterator[Step]]:
    """Give all of a plan's steps in order. Threads build the next ones meanwhile, until the block ends.

    With `restore`, a new row's command may fail with BUSYKEY, if another program has made its key meanwhile.
    On a cluster, `output_steps` must follow.
    """
    cluster = plan.target.server.keys.cluster
    has_batches = plan.size and (plan.target.layout.keeps_rows or not cluster)
    windows = Batches(plan, expires_at, restore=restore) if has_batches else ()
    before, after = ((), ()) if cluster else output_steps(plan, expires_at)
    respelled, rebuilt = _respelling_steps(plan, expires_at)
    with plan.target.engine.sharing_cores(), made_ahead(windows, plan.sizes.builders) as batches:
        yield itertools.chain(
            # A new index may want a retired index's key, with another type.
            _retired_index_steps(plan),
            _binary_member_steps(plan),
            respelled,
            before,
            batches,
            after,
            rebuilt,
            _stale_value_steps(plan),
            # A row has its new key before it loses the old one.
            _retired_row_steps(
                plan, persist=any(it.mapping.expiring for it in (plan.target.layout, *plan.target.earlier))
            ),
        )


def output_steps(plan: Plan, expires_at: int | None) -> tuple[Iterator[Step], Iterator[Step]]:
    """Return the steps for the outputs that go before the batches, and those that go after them."""
    target, lifetime = plan.target, _lifetime(plan, expires_at)
    layout = target.layout
    patterns = [layout.rows, *(it.pattern for it in layout.indexes.values())]
    patterns += [it.pattern for it in layout.outputs.values()]

    def retiring(*, in_the_way: bool) -> Iterator[Step]:
        for output, values in plan.retired.outputs:
            if any(map(output.pattern.overlaps, patterns)) == in_the_way:
                yield from retiring_steps(target, output, values)

    def after() -> Iterator[Step]:
        for output in plan.outputs:
            yield from output.loose_steps(lifetime)
            yield from output.forgetting_steps(lifetime)
        yield from retiring(in_the_way=False)

    recording = [output.recording_steps(lifetime) for output in plan.outputs]
    return itertools.chain(retiring(in_the_way=True), *recording), after()


def _lifetime(plan: Plan, expires_at: int | None) -> Lifetime:
    if expires_at:
        return Lifetime(("PEXPIREAT", str(expires_at)))
    # A key that was there before it became ours may have been set to expire.
    return Lifetime(("PERSIST",)) if plan.conflicts.shared else Lifetime()


def rows_per_step(plan: Plan) -> int:
    """Return how many rows a step takes: few enough that it holds up other clients only briefly."""
    # Setting each field of a compact hash searches those before it.
    weight = plan.sizes.row_bytes + plan.sizes.fields_set**2 // 4 + 100 * len(plan.indexes)
    weight += sum(plan.sizes.row_bytes if it.output.spec.fields else _ENTRY_BYTES for it in plan.outputs)
    paired = any(len(it.output.words) > 1 for it in plan.outputs)
    # A command with too many words would have to be parsed and packed again, to split it.
    paired |= any("score" in it.index.structure.details for it in plan.indexes)
    most = min(tuning.STEP_ROWS, PAIRS_A_COMMAND) if paired else tuning.STEP_ROWS
    return burst(max(1, min(most, _STEP_BYTES // weight)))


def sample_writes(layout: Layout, *, expiring: bool) -> list[Command]:
    """Return one of each command that a load's steps can hold, to try the user's permissions with."""
    row, ids = layout.keys.key(layout.rows, 0, "0"), layout.ids_key(0)
    samples: list[Command] = [("UNLINK", ids)]
    if layout.keeps_rows:
        samples += [*layout.row_format.sample_writes(row), ("SADD", ids, ""), ("SREM", ids, "")]
    for index in layout.indexes.values():
        samples += index.sample_writes()
    for output in layout.outputs.values():
        samples += [("HSET", output.record_key, "", ""), ("HDEL", output.record_key, "")]
    if expiring:
        samples.append(("PEXPIREAT", row, 0))
    if layout.mapping.changes:
        samples.append(("XADD", layout.keys.changes(layout.table, 0), "*", "", ""))
    return samples


class Batches:
    """The steps that write `Plan.changes`. DuckDB builds their bytes, a window of rows at a time."""

    def __init__(self, plan: Plan, expires_at: int | None, *, restore: bool = False) -> None:
        self._plan = plan
        self._engine = plan.target.engine
        self._layout = layout = plan.target.layout
        self._expires_at = expires_at
        self._lifetime = _lifetime(plan, expires_at)
        self._rows = layout.row_format.bulk_writer(
            self._engine, layout.row_key_sql(), plan.target.fields, plan.sizes, plan.rows
        )
        if restore and layout.keeps_rows:
            self._rows.create_only(plan.target.server, layout.keys.scratch(layout.table))
        written = [number for number, has_entries in enumerate(plan.entries) if has_entries]
        # One index may have the rows of a window sorted its way, unless another depends on their order.
        leading = next((n for n in written if plan.indexes[n].index.fastest_order_sql()), None)
        if any(diff.index.required_order_sql() for diff in plan.indexes):
            leading = None
        self._order = None if leading is None else plan.indexes[leading].index.fastest_order_sql()
        self._outputs = [it for it in plan.outputs if it.has_entries and not layout.keys.cluster]
        self._scores = [
            it.output.column(score)
            for it in self._outputs
            if (score := it.output.spec.score) and plan.rows.all_new
        ][:1]
        if any(isinstance(it.output, ListOutput) for it in self._outputs):
            leading = self._order = None
        elif self._scores and not (self._order or any(it.index.required_order_sql() for it in plan.indexes)):
            self._order = f"TRY_CAST({self._scores[0]} AS DOUBLE), {self._scores[0]}"
        self._indexes = [self._index_writer(number, presorted=number == leading) for number in written]
        usual = rows_per_step(plan)
        self._step_rows = max([usual, *(writer.least_rows_per_step(usual) for writer in self._indexes)])
        for output in self._outputs:
            self._step_rows = max(self._step_rows, output.prepare(self._step_rows, plan.size))

    def __iter__(self) -> Iterator[Callable[[], Iterator[Step]]]:
        """Yield a function for each window of rows, which gives its steps.

        Calling it is DuckDB's work. Going through the steps is Python's, which is best left to the thread
        that sends: another would keep it waiting for the interpreter, and the server with it.
        """
        failpoint("before_batches")
        plan, changes = self._plan, self._plan.changes
        if plan.linked:
            yield functools.partial(self._steps, f"(FROM {changes} WHERE linked)", plan.linked)
            changes = f"(FROM {changes} WHERE NOT linked)"
        # A small window stays in the processor's cache. A large one sorts better, gives each partition
        # more rows, and spreads the time that it takes to plan a wide table's queries.
        wide = plan.sizes.fields_set > _WIDE_FIELDS
        room = _WINDOW_BYTES if self._order or self._layout.keys.cluster or wide else _WINDOW_BYTES // 4
        row_bytes = plan.sizes.row_bytes + _ENTRY_BYTES * len(plan.indexes)
        size = max(self._step_rows, min(tuning.STEP_ROWS * tuning.WINDOW_STEPS, room // row_bytes))
        # The server has nothing to do until the first window is ready.
        first = size if wide else self._step_rows * 3
        for window in self._engine.windows(changes, size, first=first, excess=plan.sizes.excess):
            yield functools.partial(self._steps, window, self._step_rows)

    def _index_writer(self, number: int, *, presorted: bool) -> BulkWriter:
        plan, diff = self._plan, self._plan.indexes[number]

        def stored_rows(ids: str) -> str:
            return read_rows(
                self._engine,
                plan.target.server,
                self._layout,
                ids,
                binary_ok=True,
                recorded_only=False,
                remains=True,
            ).relation

        change = BulkChange(
            engine=self._engine,
            changes=plan.changes,
            size=plan.size,
            flag=f"w{number}",
            wanted=diff.wanted,
            stored=diff.stored.entries.relation(),
            wrong=diff.entries,
            read_rows=stored_rows,
            lifetime=self._lifetime,
            presorted=presorted,
        )
        return diff.index.bulk_writer(change)

    def _steps(self, window: str, step_rows: int) -> Iterator[Step]:
        engine, partitions = self._engine, len(self._layout.keys.partitions)
        turn = f"part * {_PARTITION_STRIDE} % {partitions}"
        order = [turn, self._order or "pos"] if partitions > 1 else [self._order] if self._order else []
        # Sorting only a few columns, and leaving the rest in place, is several times quicker.
        varying, _ = self._narrow_columns(self._indexes)
        sorting = f" ORDER BY {', '.join(order)}" if order else ""
        table = engine.table("window", f"SELECT {varying} FROM {window}{sorting}")
        batch = f"{'rowid' if order else 'pos'} // {step_rows}"

        def narrow_for(writers: Sequence[BulkWriter]) -> str:
            # Planning a query takes time for each column that it can see.
            columns, constant = self._narrow_columns(writers)
            numbered = f"(SELECT {columns}, {batch} AS batch{constant} FROM {table})"
            return f"(SELECT *, batch * {partitions} + {turn} AS step FROM {numbered})"

        narrow = narrow_for(self._indexes if self._outputs else ())
        wide = f"(SELECT *, {batch} AS step FROM {window})"
        if order:
            wide = f"(FROM {window} JOIN (SELECT pos, step FROM {narrow}) USING (pos))"
        queries, ready = self._rows.commands(wide) if self._layout.keeps_rows else ([], {})
        if self._plan.target.former_format:
            key = self._layout.row_key_sql()
            replaced = f"(SELECT step, {key} AS key FROM {wide} WHERE absent OR op = 'delete')"
            queries.insert(0, for_each(replaced, key_command("UNLINK")))
        queries += self._other_commands(narrow_for, wide) if self._layout.keeps_rows else ()
        for output in self._outputs:
            queries += output.commands(narrow, wide, self._lifetime)
        payloads: dict[int, list[tuple[int, bytes, int]]] = defaultdict(list)
        selects = [f"SELECT step, {n}, encode(payload), commands FROM ({it})" for n, it in enumerate(queries)]
        for some in pieces(selects, tuning.MANY_INDEXES):
            for number, place, payload, count in engine.rows(" UNION ALL ".join(some)):
                payloads[number].append((place, *split_packed(payload, count)))
        steps = engine.rows(f"SELECT step, part, count(*) FROM {narrow} GROUP BY ALL ORDER BY step")
        engine.run(f"DROP TABLE {table}")

        def step(number: int, partition: int, rows: int) -> Step:
            parts = sorted(payloads.pop(number, []), key=operator.itemgetter(0))
            if finish := ready.pop(number, None):
                parts.insert(0, (0, *finish()))
            return Step(partition, b"".join([it[1] for it in parts]), sum(it[2] for it in parts), rows)

        return (step(*it) for it in steps)

    def _narrow_columns(self, writers: Sequence[BulkWriter]) -> tuple[str, str]:
        """Return the columns that ids and index entries need: those of the changes, and the constant ones."""
        known = {"op": "'add'", "unrecorded": "true"} | {it.change.flag: "true" for it in writers}
        indexed = {it.index.column(name) for it in writers for name in it.index.fields}
        if expiry := self._layout.expiry:
            indexed.add(self._layout.columns[expiry.field])
        indexed.update(self._scores)
        constant = dict(known) if self._plan.rows.all_new else {}
        if not self._layout.keys.cluster:
            constant["part"] = "0"
        return (
            ", ".join(name for name in ["pos", "id", *indexed, "part", *known] if name not in constant),
            "".join(f", {value} AS {name}" for name, value in constant.items()),
        )

    def _other_commands(
        self, rows_for: Callable[[Sequence[BulkWriter]], str], whole_rows: str
    ) -> Iterator[str]:
        """Yield the command queries for all but the rows' fields. Only `whole_rows` has every field."""
        plan, layout, lifetime, rows = self._plan, self._layout, self._lifetime, rows_for(())
        ids, key = partition_key_sql(layout.keys, layout.ids_key), layout.row_key_sql()
        written = f"(FROM {rows} WHERE op IN ('add', 'change', 'adopt'))"
        if layout.expiry:
            timed = (
                f"(SELECT *, ({layout.expiry.deadline_sql(self._expires_at)})::VARCHAR AS due FROM {written})"
            )
            needed = f"(FROM {timed} WHERE due IS NOT NULL)" if plan.rows.all_new else timed
            yield for_each(needed, deadline_command_sql(key, "due"))
        elif lifetime.words:
            yield for_each(written, lifetime.command_sql(key))
        if plan.added or plan.conflicts.foreign:
            added = grouped(f"(FROM {rows} WHERE op = 'add' OR unrecorded)", ids, argument("id"))
            yield for_each(added, *lifetime.adding("SADD"))
        if plan.deleted:
            deleted = f"(FROM {rows} WHERE op = 'delete')"
            yield for_each(grouped(deleted, ids, argument("id")), group_command("SREM"))
            if layout.mapping.exclusive:
                yield for_each(f"(SELECT step, {key} AS key FROM {deleted})", key_command("UNLINK"))
            elif self._expires_at or layout.expiry:
                # Another program's field would keep the key, and with it the table's deadline.
                yield for_each(deleted, Lifetime(("PERSIST",)).command_sql(key))
        for writer in self._indexes:
            yield from writer.commands(rows_for([writer]))
        if layout.mapping.changes:
            yield self._events(whole_rows)

    def _events(self, rows: str) -> str:
        """Return the command query for the change stream. To its readers, an adopted row is a new one."""
        layout = self._layout
        pairs = ", ".join(
            f"CASE WHEN if(unrecorded, f{n} IS NOT NULL, d{n} AND op != 'delete') "
            f"THEN concat(to_json({literal(name)}), ':', coalesce(to_json(f{n})::VARCHAR, 'null')) END"
            for n, name in enumerate(layout.mapping.fields)
            if layout.mapping.fields[name].stored
        )
        key = partition_key_sql(layout.keys, lambda partition: layout.keys.changes(layout.table, partition))
        events = (
            f"(SELECT step, id, if(unrecorded, 'add', op) AS event, {key} AS key, "
            f"concat('{{', concat_ws(',', {pairs}), '}}') AS fields FROM {rows})"
        )
        add = command(
            12,
            argument("key", after=["XADD"]),
            argument("event", after=["MAXLEN", "~", str(CHANGES_KEPT), "*", "op"]),
            argument("id", after=["id"]),
            argument("fields", after=["fields"]),
        )
        return for_each(f"(FROM {events} WHERE event IN ('add', 'delete') OR fields != '{{}}')", add)


# The steps around the batches


def remove_index_keys(partition: int, keys: Sequence[str], tracking_set: str, members: Sequence[str]) -> Step:
    """Return the step that removes index keys, and takes their values out of the set that records them."""
    return Step.of(partition, [("UNLINK", *keys), ("SREM", tracking_set, *members)])


def remove_rows(
    layouts: Sequence[Layout],
    partition: int,
    keys: Sequence[str],
    fields: Sequence[str],
    *,
    persist: bool = False,
) -> Step:
    """Return the step that removes rows. With `persist`, it takes the table's deadline off what remains.

    A row may have the format of any of the layouts. Other programs' fields stay, and so does a key that one
    of them has given another type.
    """
    formats = {it.row_format.redis_type: it.row_format for it in layouts}.values()
    payloads = [it.pack_removals(keys, fields) for it in formats] + [pack_each("PERSIST", keys)] * persist
    return Step(partition, b"".join(payloads), len(keys) * len(payloads), harmless="WRONGTYPE")


def _retired_index_steps(plan: Plan) -> Iterator[Step]:
    for index, values in plan.retired.indexes:
        for partition, page in listed(plan.target.engine, values.relation("value"), "value"):
            yield remove_index_keys(partition, index.keys(partition, page), index.values_key(partition), page)
        for partition in index.layout.keys.partitions if index.shares_keys else ():
            yield Step.of(partition, [("UNLINK", spellings.respelled_key(index, partition))])


def _retired_row_steps(plan: Plan, *, persist: bool) -> Iterator[Step]:
    target = plan.target
    failpoint("before_removing_retired_rows")
    wanted_keys = f"SELECT {target.layout.row_key_sql()} FROM {target.with_rows(plan.wanted.relation)}"
    wanted_keys += "".join(f" UNION ALL SELECT key FROM {it.diff.wanted}" for it in plan.outputs)
    for layout, ids in plan.retired.rows:
        unwanted = f"(FROM {ids.relation('id')} WHERE {layout.row_key_sql()} NOT IN ({wanted_keys}))"
        for partition, page in listed(target.engine, unwanted, "id"):
            keys = layout.keys.each(layout.rows, partition, page)
            yield remove_rows(
                [it for it in target.earlier if it.rows == layout.rows],
                partition,
                keys,
                target.fields,
                persist=persist,
            )
            yield Step.of(partition, [("SREM", layout.ids_key(partition), *page)])
        yield from (Step.of(p, [("UNLINK", layout.ids_key(p))]) for p in layout.keys.partitions)


def _binary_member_steps(plan: Plan) -> Iterator[Step]:
    """Remove stray members that aren't UTF-8, which DuckDB never sees."""
    for diff in plan.indexes:
        for partition, key, member in diff.stored.entries.binary:
            yield Step.of(partition, [diff.index.structure.removal(key, member)])


def _respelling_steps(plan: Plan, expires_at: int | None) -> tuple[Iterator[Step], Iterator[Step]]:
    """Return the steps for the hashes of `spellings.py`: those before the batches, and those after them.

    A hash that is trusted must name a key before its value is recorded. Any other is rebuilt at the end.
    """
    target = plan.target
    partitions = target.layout.keys.partitions
    # A merge doesn't know all the values, unless it makes the table.
    knows_all = not target.is_shared and (plan.wanted.scope is None or target.stored is None)

    def is_complete(index: Index) -> bool:
        reads = [Request.of(index.values_key(p), [spellings.read_marks(index, p)]) for p in partitions]
        return all(spellings.is_complete(it) for (it,) in target.server.fan_out(reads, check=False))

    def steps(diff: IndexDiff, *, rebuilds: bool) -> Iterator[Step]:
        index, values = diff.index, diff.new_values
        keys = [spellings.respelled_key(index, partition) for partition in partitions]

        def step(partition: int, *commands: Command) -> Step:
            lasting: list[Command] = [("PEXPIREAT", keys[partition], expires_at)] if expires_at else []
            return Step.of(partition, [*commands, *lasting])

        if rebuilds:
            recorded = diff.stored.values.relation("value")
            values = f"(SELECT part, value FROM {diff.values} UNION ALL SELECT part, value FROM {recorded})"
            yield from (step(p, *spellings.starting_commands(keys[p])) for p in partitions)
        for p, texts in listed(target.engine, f"({spellings.texts_sql(index, values)})", "text"):
            yield step(p, ("HSET", keys[p], *(word for text in texts for word in (text, ""))))
        if rebuilds:
            yield from (step(p, spellings.finishing_command(keys[p])) for p in partitions)

    before, after = [], []
    for diff in (diff for diff in plan.indexes if diff.index.shares_keys):
        # A partition that is complete among others that aren't is still trusted.
        rebuilds = knows_all and not is_complete(diff.index)
        if not rebuilds or diff.stored.values.count:
            before.append(steps(diff, rebuilds=False))
        if rebuilds:
            after.append(steps(diff, rebuilds=True))
    return itertools.chain(*before), itertools.chain(*after)


def _stale_value_steps(plan: Plan) -> Iterator[Step]:
    for diff in plan.indexes:
        if diff.stale_values:
            for partition, values in listed(plan.target.engine, diff.stale_values, "value"):
                yield Step.of(partition, [("SREM", diff.index.values_key(partition), *values)])
        if diff.stale_values and diff.index.shares_keys:
            gone, kept = (spellings.texts_sql(diff.index, it) for it in (diff.stale_values, diff.values))
            for partition, texts in listed(plan.target.engine, f"({gone} EXCEPT {kept})", "text"):
                yield Step.of(partition, [("HDEL", spellings.respelled_key(diff.index, partition), *texts)])
