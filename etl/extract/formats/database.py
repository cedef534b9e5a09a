"""The rows that a database gave, with the types that it declares."""

import dataclasses

import duckdb
from duckdb import sqltypes

from etl import limits
from etl.errors import DataError, FetchError
from etl.extract.columns import column_names
from etl.extract.formats.typed import Column, TypedReader
from etl.extract.model import Cells, Unreadable
from etl.extract.sources.databases import DatabaseRows, Kind
from etl.mapping.model import FieldType, Mapping
from etl.relation import literal

_TYPES = {"float": sqltypes.DOUBLE, "bytes": sqltypes.BLOB, "hex": sqltypes.BLOB}
_VALUES: dict[Kind, str] = {
    "float": "{}::DOUBLE",
    "bytes": "encode({})",
    "hex": "unhex({})",
    "decimal": "nullif({}, 'NaN')",
    "datetime": "replace({}, ' ', 'T')",
}
"""Numbers and times stay text, since a database's may have more digits than DuckDB's can hold."""


class DatabaseReader(TypedReader):
    """Reads the copy that `DatabaseRows` made."""

    input: DatabaseRows

    def _relation(self) -> str:
        kinds = self.input.result.kinds
        columns = ", ".join(f"c{at}: 'VARCHAR'" for at in range(len(kinds)))
        values = ", ".join(
            f"{_VALUES.get(it, '{}').format(f'c{at}')} AS c{at}" for at, it in enumerate(kinds)
        )
        return (
            f"(SELECT {values} FROM read_csv({literal(str(self.input.copy))}, columns = {{{columns}}}, "
            "auto_detect = false, header = false, delim = ',', quote = '\"', escape = '\"', "
            f"max_line_size = {limits.ROW_BYTES}, buffer_size = {2 * limits.ROW_BYTES}, "
            "new_line = '\\n', hive_partitioning = false))"
        )

    def _columns(self, mapping: Mapping | None) -> list[Column]:
        result = self.input.result
        self._refuse_too_wide(len(result.names))
        return [
            Column((f"c{at}",), _TYPES.get(kind or "", sqltypes.VARCHAR), name)
            for at, (name, kind) in enumerate(zip(result.names, result.kinds, strict=True))
        ]

    def _declared(self, column: Column) -> FieldType | None:
        kind = self.input.result.kinds[int(column.path[0][1:])]
        return "text" if kind == "bytes" or kind == "hex" else kind

    def _unreadable(self, relation: str, column: Column) -> Unreadable | None:
        fault = super()._unreadable(relation, column)
        # Inference must not leave a part of the id out.
        return fault._replace(binary=False) if fault and column.name in self.input.result.key else fault

    def _read(self, mapping: Mapping | None) -> Cells:
        result = self.input.result
        self._engine.expect(self.input.copy.stat().st_size)
        try:
            cells = super()._read(mapping)
        except duckdb.InvalidInputException:
            self._refuse_long_row()
            raise
        if cells.tally.total != result.rows:
            # DuckDB passes over a row that is longer than its buffer, with no error.
            self._refuse_long_row()
            raise FetchError(
                f"the database gave {result.rows:,} rows, but {cells.tally.total:,} could be read",
                file=self.input.name,
                hint="Nothing was written. If it happens again, export the rows to a file and load that.",
            )
        names = dict(zip(result.names, column_names(result.names), strict=True))
        return dataclasses.replace(cells, key=tuple(names[name] for name in result.key if name in names))

    def _refuse_long_row(self) -> None:
        """Raise DataError for the first row of the copy that is past the limit, if there is one."""
        number, size, quotes = 1, 0, 0
        with self.input.copy.open("rb") as file:
            while line := file.readline(limits.ROW_BYTES):
                size, quotes = size + len(line), quotes + line.count(b'"')
                if size >= limits.ROW_BYTES:
                    hint = "Select less of it."
                    raise DataError(
                        limits.ROW_TOO_LONG, file=self.input.name, line=number, hint=hint
                    ) from None
                if not quotes % 2:
                    number, size = number + 1, 0
