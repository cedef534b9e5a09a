"""Turns a plan's changes into steps. A row's hash and all of its index entries are in the same step."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from etl.load.planning.plan import Plan
from etl.load.writing import restore
from etl.load.writing.commands import Commands
from etl.load.writing.ordered_keys import OrderedKeys
from etl.load.writing.writer import Step

_ROWS_A_STEP = 4_000
_BYTES_A_STEP = 2_000_000
_STEPS_A_WINDOW = 24
_WIDE_FIELDS = 40
_BYTES_A_WINDOW = 50_000_000
# Coprime to the number of partitions, so that one step after another goes to another primary.
_PARTITION_STRIDE = 27


@dataclass
class _Parts:
    """What DuckDB has built for one step."""

    partition: int = 0
    rows: int = 0
    commands: int = 0
    heads: list[bytes] = field(default_factory=list)
    dumps: list[bytes] = field(default_factory=list)
    payloads: list[bytes] = field(default_factory=list)

    def step(self) -> Step:
        if self.dumps:
            self.payloads.insert(0, restore.commands(self.heads, self.dumps))
        return Step(self.partition, b"".join(self.payloads), self.commands + len(self.dumps), self.rows)


class Batches:
    def __init__(self, plan: Plan, expires_at: int | None, *, restoring: bool = False) -> None:
        self._plan = plan
        self._restoring = restoring
        self._rows_a_step = rows_a_step(plan)
        self._ordered = {
            number: OrderedKeys(plan, number)
            for number, diff in enumerate(plan.indexes)
            if diff.index.kind.ordered
        }
        for keys in self._ordered.values():
            self._rows_a_step = max(self._rows_a_step, keys.least_rows_a_step(self._rows_a_step))
        # A sorted set takes members much faster in score order, but ordered keys go by `pos`.
        scored = [diff.index for diff in plan.indexes if diff.index.scored and not self._ordered]
        self._score = f"TRY_CAST({scored[0].score_sql()} AS DOUBLE)" if scored else None
        self._commands = Commands(plan, self._ordered, expires_at)

    def __iter__(self) -> Iterator[Iterator[Step]]:
        """The steps, a window of rows at a time.

        Getting a window is DuckDB's work. Going through it is Python's, which is best left to the thread that
        sends: another would keep it waiting for the interpreter, and the server with it.
        """
        plan = self._plan
        changes = plan.changes
        if plan.linked:
            yield self._steps(f"(FROM {changes} WHERE linked)", plan.linked)
            changes = f"(FROM {changes} WHERE NOT linked)"
        # A small window stays in the processor's cache. A large one sorts better, gives each partition
        # more rows, and spreads the time that it takes to plan a wide table's queries.
        large = self._score or plan.target.server.keys.cluster or plan.sizes.fields_set > _WIDE_FIELDS
        room = _BYTES_A_WINDOW if large else _BYTES_A_WINDOW // 3
        size = max(self._rows_a_step, min(_ROWS_A_STEP * _STEPS_A_WINDOW, room // plan.sizes.row_bytes))
        # The server has nothing to do until the first window is ready.
        for window in plan.target.engine.windows(changes, size, first=self._rows_a_step * 3):
            yield self._steps(window, self._rows_a_step)

    def _steps(self, window: str, rows_a_step: int) -> Iterator[Step]:
        engine, commands = self._plan.target.engine, self._commands
        partitions = len(self._plan.target.server.keys.partitions)
        turn = f"part * {_PARTITION_STRIDE} % {partitions}"
        order = [turn, self._score or "pos"] if partitions > 1 else [self._score] if self._score else []
        # Sorting only a few columns, and leaving the rest in place, is several times quicker.
        varying, constant = commands.key_columns()
        table = engine.table(
            "window", f"SELECT {varying} FROM {window}" + f" ORDER BY {', '.join(order)}" * bool(order)
        )
        numbered = f"(SELECT *, rowid // {rows_a_step} AS batch{constant} FROM {table})"
        narrow = f"(SELECT *, batch * {partitions} + {turn} AS step FROM {numbered})"
        wide = f"(FROM {window} JOIN (SELECT pos, step FROM {narrow}) USING (pos))"
        steps: dict[int, _Parts] = defaultdict(_Parts)
        dumps, others = restore.divided(self._plan, wide) if self._restoring else (None, wide)
        for number, head, dump in engine.rows(f"SELECT step, head, dump FROM {dumps}") if dumps else ():
            parts = steps[number]
            parts.heads.append(head)
            parts.dumps.append(dump)
        for number, payload, count in engine.rows(commands.for_hashes(others)) if others else ():
            parts = steps[number]
            parts.payloads.append(payload)
            parts.commands += count
        for number, _, payload, count in sorted(engine.rows(commands.for_the_rest(narrow, window))):
            steps[number].payloads.append(payload)
            steps[number].commands += count
        for number, partition, rows in engine.rows(f"SELECT step, part, count(*) FROM {narrow} GROUP BY ALL"):
            steps[number].partition, steps[number].rows = partition, rows
        engine.run(f"DROP TABLE {table}")
        return (steps.pop(number).step() for number in sorted(steps))


def rows_a_step(plan: Plan) -> int:
    """Few enough that a transaction holds up other clients only briefly."""
    # Setting each field of a compact hash searches those before it.
    weight = plan.sizes.row_bytes + plan.sizes.fields_set**2 // 4 + 100 * len(plan.indexes)
    return max(1, min(_ROWS_A_STEP, _BYTES_A_STEP // weight))
