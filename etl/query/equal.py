"""The conditions by which a write finds the other rows that it concerns. With none, it reads every row."""

from collections.abc import Collection
from collections.abc import Mapping as Lookup

from etl import tuning
from etl.mapping.model import Mapping
from etl.query.model import Condition
from etl.table.layout import Layout


def having(table: Layout, texts: Lookup[str, Collection[str | None]]) -> tuple[Condition, ...]:
    """Return conditions that hold at least for the rows in which each field has one of its stored texts."""
    conditions = []
    for field, some in texts.items():
        if None in some or len(some) > tuning.MOST_VALUES_ASKED:
            continue
        for name, index in table.indexes.items():
            if equal := index.compare(field, "=", [(text, text) for text in filter(None, some)]):
                conditions.append(Condition(name, equal.wanted))
                break
    return tuple(conditions)


def holds_ids(mapping: Mapping, field: str, other: Mapping) -> bool:
    """Return whether a field spells the ids of another table as that table does."""
    return [other.fields[name].type for name in other.id] == [mapping.fields[field].type]
