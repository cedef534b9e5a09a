"""How large the wanted rows are, which decides how many go in a batch and which commands suit them."""

from typing import NamedTuple

from etl.load.planning.target import Target
from etl.mapping.columns import field_columns
from etl.store.resp_sql import Column

COMPACT_VALUE_BYTES = 64
"""Redis keeps a hash as one compact list, in the order written, while no value is longer than this."""

_PROTOCOL_BYTES_A_FIELD = 16
_PROTOCOL_BYTES_A_ROW = 50


class Sizes(NamedTuple):
    row_bytes: int
    """An average row, on the wire."""
    fields_set: int
    """How many values an average row has."""
    longest_value: int
    sparse: bool
    """Most cells are empty."""
    columns: list[Column]
    """One for each of the target's `hash_fields`."""


def measure(target: Target, rows: str) -> Sizes:
    columns = field_columns(target.layout.mapping)
    figures = ", ".join(
        f"[count({it}), sum(strlen({it}))::BIGINT, max(strlen({it}))]" for it in columns.values()
    )
    count, *by_field = target.engine.rows(f"SELECT greatest(count(*), 1), {figures} FROM {rows}")[0]
    total = sum(
        values * (len(name) + _PROTOCOL_BYTES_A_FIELD) + (size or 0)
        for name, (values, size, _) in zip(columns, by_field, strict=True)
    )
    fields_set = sum(values for values, _, _ in by_field) // count
    shares = [values / count for values, _, _ in by_field] + [0] * (len(target.hash_fields) - len(columns))
    return Sizes(
        columns=[Column(f"f{number}", share) for number, share in enumerate(shares)],
        sparse=fields_set * 3 < len(columns),
        row_bytes=total // count + _PROTOCOL_BYTES_A_ROW + sum(map(len, target.hash_fields)),
        fields_set=fields_set,
        longest_value=max(longest or 0 for _, _, longest in by_field),
    )
