"""Measures rows: how large they are on the wire, and how much of the server's memory their hashes take."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from etl.engine import Engine
from etl.server.resp_sql import Column, bytes_sql

COMPACT_VALUE_BYTES = 64
"""Redis keeps a hash as one compact list, in the order written, while no value is longer than this."""
COMPACT_FIELDS = 128
"""It must also have no more fields than this (512 on some servers). Any other hash is a hash table."""
TABLE_FIELD_BYTES = 48
"""What a field takes in a hash table, beyond what it takes in a compact hash."""
TABLE_BYTES = 100
"""What the hash table itself takes."""

NEVER_SET = Column("NULL::VARCHAR", 0)
"""The column of a field that is private, or no longer mapped."""

_COMPACT_FIELD_BYTES = 4
_PROTOCOL_BYTES_A_FIELD = 16
_PROTOCOL_BYTES_A_ROW = 50
_VERY_WIDE = 400
_NEGLIGIBLE_BYTES = 8_000_000


class RowSizes(NamedTuple):
    """How large some rows are. This decides how many go in a batch, and which commands suit them."""

    row_bytes: int
    """An average row, on the wire."""
    fields_set: int
    """How many values an average row has."""
    longest_value: int
    columns: list[Column]
    """Each field's column, with the share of rows that have a value in it."""
    excess: str | None
    """SQL for the bytes by which a row is longer than the average. None if they can't add up to much."""

    @property
    def builders(self) -> int:
        """How many windows of rows to work on at once. DuckDB's buffers for a query grow with its columns."""
        return 2 if len(self.columns) <= _VERY_WIDE else 1


def measure(engine: Engine, rows: str, fields: Sequence[str], stored: Collection[str]) -> RowSizes:
    """Measure rows that have these fields. Those that aren't to be `stored` count as null in every row."""
    mapped = [name for name in fields if name in stored]
    columns = [f"f{number}" for number, name in enumerate(fields) if name in stored]
    figures = (f"[count({it}), sum(strlen({it}))::BIGINT, max(strlen({it}))]" for it in columns)
    count, *by_field = engine.aggregates(["greatest(count(*), 1)", *figures], rows)
    total = sum(
        values * (len(name) + _PROTOCOL_BYTES_A_FIELD) + (size or 0)
        for name, (values, size, _) in zip(mapped, by_field, strict=True)
    )
    fields_set = sum(values for values, _, _ in by_field) // count
    held = {
        name: Column(sql, values / count, longest)
        for name, sql, (values, _, longest) in zip(mapped, columns, by_field, strict=True)
    }
    row_bytes = total // count + _PROTOCOL_BYTES_A_ROW + sum(map(len, fields))
    longest = [longest or 0 for _, _, longest in by_field]
    uneven = (sum(longest) - row_bytes) * count > _NEGLIGIBLE_BYTES
    return RowSizes(
        excess=f"{bytes_sql(columns)} - {row_bytes}" if uneven else None,
        columns=[held.get(name, NEVER_SET) for name in fields],
        row_bytes=row_bytes,
        fields_set=fields_set,
        longest_value=max(longest),
    )


def overhead_sql(fields: Mapping[str, str]) -> str:
    """Return SQL for the memory that a new hash takes besides its key and the text of its values."""
    columns = fields.values()
    names = ", ".join(
        f"constant_or_null({len(name.encode()) + _COMPACT_FIELD_BYTES}, {column})"
        for name, column in fields.items()
    )
    lengths = f"[{', '.join(f'strlen({column})' for column in columns)}]"
    is_table = f"list_max({lengths}) > {COMPACT_VALUE_BYTES} OR list_count({lengths}) > {COMPACT_FIELDS}"
    table = f"{TABLE_BYTES} + {TABLE_FIELD_BYTES} * list_count({lengths})"
    return f"list_sum([{names}]) + if({is_table}, {table}, 0)"
