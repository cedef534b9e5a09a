"""The figures about a table's columns that inference goes by."""

import bisect
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from etl import tuning
from etl.engine import Engine
from etl.errors import Problem
from etl.extract.formats.body import cells_pattern
from etl.extract.model import Cells
from etl.mapping.model import ID_SEPARATOR
from etl.mapping.names import header_key
from etl.relation import one_of
from etl.values.formats import NULL_MARKERS
from etl.values.stored import NUMBER_TYPES, TIME_TYPES, FieldType

_SAMPLE_ROWS = 64
_FEWEST_VALUES = 16
_LONGEST_SAMPLED = 2_000


@dataclass(frozen=True, eq=False)
class Column:
    """One column, in all of the table's files together."""

    name: str
    sql: str
    optional: bool
    """A later file may lack it."""
    declared: FieldType | None
    """The type that the files themselves give it."""
    filled: int
    roughly_distinct: int
    longest: int
    sample: list[str]
    """Some of its values, from all over the table. Null markers are left out."""


class Profile:
    """Some columns of a table's files. `relation` has them, and each row's `pos`."""

    def __init__(self, engine: Engine, files: Sequence[Cells], names: Sequence[str]) -> None:
        self.engine = engine
        self.delimiters = {cells.delimiter for cells in files if cells.delimiter}
        self._files = files
        *self._starts, self.count = itertools.accumulate((cells.count for cells in files), initial=0)
        self._distinct: dict[frozenset[str], int] = {}
        headers = [{header_key(name): at for at, name in enumerate(cells.header)} for cells in files]
        columns = [f"c{number}" for number in range(len(names))]
        self._places = {
            sql: [header.get(header_key(name)) for header in headers]
            for name, sql in zip(names, columns, strict=True)
        }
        """For each column, its position in each file."""
        self.relation = self._together(columns)

        items = [f"[count({c}), approx_count_distinct({c}), coalesce(max(strlen({c})), 0)]" for c in columns]
        figures = engine.aggregates(items, self.relation)
        starts = ", ".join(f"left({column}, {_LONGEST_SAMPLED})" for column in columns)
        spread = f"hash(pos) % {max(self.count // _SAMPLE_ROWS, 1)} = 0"
        rows = engine.rows(f"SELECT {starts} FROM {self.relation} WHERE {spread}")
        self.columns = []
        for number, (name, sql) in enumerate(zip(names, columns, strict=True)):
            filled, roughly_distinct, longest = figures[number]
            places = self._places[sql]
            optional = None in places or (filled < self.count and any(cells.sparse for cells in files))
            types = {
                it.declared.get(at)
                for it, at in zip(files, places, strict=True)
                if at is not None and it.count
            }
            sample = [row[number] for row in rows if row[number] and row[number] not in NULL_MARKERS]
            if len(sample) < min(filled, _FEWEST_VALUES) and len(rows) < self.count:
                sample = self._first_values(sql)
            self.columns.append(
                Column(name, sql, optional, _common_type(types), filled, roughly_distinct, longest, sample)
            )

    def relation_of(self, *columns: str) -> str:
        """Return a relation that has `pos` and these SQL columns. A wide `relation` is slow to plan."""
        return self.relation if len(self._files) > tuning.PARTS_READ_IN_PLACE else self._together(columns)

    def distinct(self, columns: Sequence[Column]) -> int:
        """Count the different ids that these columns would make."""
        key = frozenset(column.sql for column in columns)
        if key not in self._distinct:
            # The columns are joined first, because DuckDB's hash of several collides too often to count by.
            parts = f", '{ID_SEPARATOR}', ".join(column.sql for column in columns)
            select = f"SELECT count(DISTINCT hash(concat({parts}))) FROM {self.relation_of(*key)}"
            self._distinct[key] = self.engine.value(select)
        return self._distinct[key]

    @functools.cached_property
    def different_rows(self) -> int:
        """The number of rows, where identical ones count once."""
        return self.distinct(self.columns)

    def problem(self, column: Column, pos: int, text: str, reason: str) -> Problem:
        """Describe a cell by its file, line and column."""
        part = bisect.bisect_right(self._starts, pos) - 1
        [line] = self._files[part].lines([pos - self._starts[part]])
        return Problem(reason, self._files[part].file, line, column.name, text)

    def first_row_pattern(self, column: Column) -> str:
        """Make a `skip` pattern for the first row, from its cells up to this column."""
        cells = next(cells for cells in self._files if cells.count)
        [row] = self.engine.rows(f"FROM {cells.table} WHERE rowid = 0")
        last = [*map(header_key, cells.header)].index(header_key(column.name))
        return cells_pattern([cell or "" for cell in row[: last + 1]], cells.delimiter)

    def _first_values(self, sql: str) -> list[str]:
        marker = one_of(sql, sorted(NULL_MARKERS))
        values = f"SELECT left({sql}, {_LONGEST_SAMPLED}) FROM {self.relation_of(sql)} WHERE NOT {marker}"
        return [text for [text] in self.engine.rows(f"{values} LIMIT {_SAMPLE_ROWS}")]

    def _together(self, columns: Sequence[str]) -> str:
        selects = []
        for part, (cells, start) in enumerate(zip(self._files, self._starts, strict=True)):
            places = {column: self._places[column][part] for column in columns}
            items = (f"{'NULL::VARCHAR' if at is None else f'c{at}'} AS {c}" for c, at in places.items())
            selects.append(f"SELECT rowid + {start} AS pos, {', '.join(items)} FROM {cells.table}")
        return self.engine.union("together", selects)


def _common_type(types: set[FieldType | None]) -> FieldType | None:
    """Return the type that holds what all the files declare, if there is one."""
    if len(types) == 1:
        return next(iter(types))
    if types and types <= set(NUMBER_TYPES):
        return "float" if "float" in types else "decimal"
    return "datetime" if types == set(TIME_TYPES) else None
