"""Turns a plan's changes into steps. A row's hash and all of its index entries are in the same step."""

from collections import defaultdict
from collections.abc import Iterator

from etl.load.commands import Commands
from etl.load.ordered_keys import OrderedKeys
from etl.load.plan import Plan
from etl.load.writer import Step

_ROWS_A_STEP = 4_000
_BYTES_A_STEP = 2_000_000
_STEPS_A_WINDOW = 16
# Coprime to the number of partitions, so that one step after another goes to another primary.
_PARTITION_STRIDE = 27


class Batches:
    def __init__(self, plan: Plan, expires_at: int | None) -> None:
        self._plan = plan
        self._rows_a_step = rows_a_step(plan)
        self._ordered = {
            number: OrderedKeys(plan, number)
            for number, diff in enumerate(plan.indexes)
            if diff.index.kind.ordered
        }
        for keys in self._ordered.values():
            self._rows_a_step = max(self._rows_a_step, keys.least_rows_a_step(self._rows_a_step))
        self._commands = Commands(plan, self._ordered, expires_at)

    def __iter__(self) -> Iterator[list[Step]]:
        """The steps, a window of rows at a time."""
        plan = self._plan
        changes = plan.changes
        if plan.linked:
            yield self._steps(f"(FROM {changes} WHERE linked)", plan.linked)
            changes = f"(FROM {changes} WHERE NOT linked)"
        for window in plan.target.engine.windows(changes, self._rows_a_step * _STEPS_A_WINDOW):
            yield self._steps(window, self._rows_a_step)

    def _steps(self, window: str, rows_a_step: int) -> list[Step]:
        engine, keys = self._plan.target.engine, self._plan.target.server.keys
        place = f"row_number() OVER (PARTITION BY part ORDER BY {self._order()}) - 1"
        rows = engine.table("window", f"SELECT *, ({place}) // {rows_a_step} AS step FROM {window}")
        found: dict[tuple[int, int], list[tuple[int, bytes, int, int]]] = defaultdict(list)
        for step, partition, *piece in self._commands.build(rows):
            found[step, partition].append(tuple(piece))
        engine.run(f"DROP TABLE {rows}")
        steps = []
        for step, partition in sorted(
            found, key=lambda at: (at[0], at[1] * _PARTITION_STRIDE % len(keys.partitions))
        ):
            _, payloads, commands, counts = zip(*sorted(found.pop((step, partition))), strict=True)
            steps.append(Step(partition, b"".join(payloads), sum(commands), sum(counts)))
        return steps

    def _order(self) -> str:
        """A sorted set takes members much faster in score order, but ordered keys go by `pos`."""
        scored = [diff.index for diff in self._plan.indexes if diff.index.scored]
        return f"TRY_CAST({scored[0].score_sql()} AS DOUBLE)" if scored and not self._ordered else "pos"


def rows_a_step(plan: Plan) -> int:
    """Few enough that a transaction holds up other clients only briefly."""
    weight = plan.row_bytes + 40 * len(plan.indexes)
    return max(1, min(_ROWS_A_STEP, _BYTES_A_STEP // weight))
