"""Notes which fields of which rows differ, and carries that into DuckDB. The stored values stay behind."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import msgspec

from etl.engine import Engine

Columns = Sequence[Sequence[Any]]
"""For each field, what some rows have in it. Values are only compared, so any spelling of them will do."""

_FRAME_BYTES = 4
"""About what an unparsed value has besides its text."""


class Differing:
    def __init__(self, engine: Engine, width: int, unasked: Sequence[int]) -> None:
        """`unasked` numbers the fields that someone else may have written."""
        self._engine = engine
        self._path = engine.path(".jsonl")
        self._path.touch()
        self._width = width
        self._unasked = unasked
        self._flags: set[str] = set()
        self.replaced_bytes = 0
        """About how large the stored values are that differ."""

    def add(self, positions: list[int], stored: Columns, wanted: Columns, *, absent: object = None) -> None:
        flags = {}
        for number, (old, new) in enumerate(zip(stored, wanted, strict=True)):
            if old != new:
                flags[f"d{number}"] = differs = list(map(operator.ne, old, new))
                replaced = list(filter(None, itertools.compress(old, differs)))
                self.replaced_bytes += max(sum(map(len, replaced)) - _FRAME_BYTES * len(replaced), 0)
        self._flags.update(flags)
        had_fields = _any_present(stored, absent, len(positions))
        had_unasked = _any_present([stored[number] for number in self._unasked], absent, len(positions))
        line = {"pos": positions, "had_fields": had_fields, "had_unasked": had_unasked, **flags}
        with self._path.open("ab") as file:
            file.write(msgspec.json.encode(line) + b"\n")

    def table(self) -> str:
        """The rows that differ: `pos`, `had_fields`, `had_unasked`, and d0, d1, …, where NULL means false."""
        types = {"pos": "BIGINT[]"} | dict.fromkeys(["had_fields", "had_unasked", *self._flags], "BOOLEAN[]")
        columns = ", ".join(f"unnest({name}) AS {name}" for name in types)
        rows = f"(SELECT {columns} FROM {self._engine.json_lines(self._path, types)})"
        table = self._engine.table(
            "differing", f"FROM {rows} WHERE greatest({', '.join(['false', *self._flags])})"
        )
        same = "".join(f", false AS d{n}" for n in range(self._width) if f"d{n}" not in self._flags)
        return f"(SELECT *{same} FROM {table})"


def _any_present(columns: Columns, absent: object, rows: int) -> list[bool]:
    if not columns or any(absent not in column for column in columns):
        return [bool(columns)] * rows
    return [row.count(absent) < len(row) for row in zip(*columns, strict=True)]
