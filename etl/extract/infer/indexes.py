"""Choosing the columns to index, and their flags."""

from collections.abc import Sequence

from etl.extract.infer import meaning
from etl.extract.infer.profile import Column, Profile
from etl.mapping.model import Index
from etl.mapping.names import is_built_in_flag

MOST_INDEXES = 50
_MOST_VALUES = 1_000
_HANDFUL = 20
_ORDERED = ("int", "decimal", "date", "datetime")
_LONGEST_VALUE = 100
_LONGEST_FLAG = 60


def choose_indexes(profile: Profile, columns: Sequence[Column], taken: dict[str, Index]) -> dict[str, Index]:
    """Indexes to add to those that are `taken`."""
    indexes: dict[str, Index] = {}
    short = [c for c in columns if c.field.type not in _ORDERED and 0 < c.longest <= _LONGEST_VALUE]
    few = profile.with_few_values(short, _MOST_VALUES)
    for column in columns:
        if len(indexes) + len(taken) >= MOST_INDEXES:
            break
        ordered = column.field.type in _ORDERED
        if ordered or (column.name in few and _is_shared(column, few[column.name])):
            flag = _flag(column.name, [*taken, *indexes])
            indexes[flag] = Index(field=column.name, type="range" if ordered else "set")
    return indexes


def _is_shared(column: Column, values: int) -> bool:
    shared = values * 2 <= column.filled or values < min(column.filled, _HANDFUL)
    return shared or column.field.type == "bool"


def _flag(name: str, taken: Sequence[str]) -> str:
    flag = "-".join(meaning.words(name))[:_LONGEST_FLAG].rstrip("-") or "column"
    # The keys of an index called `all` would be those of the range indexes.
    if is_built_in_flag(flag) or flag == "all":
        flag = f"by-{flag}"
    numbered = (f"{flag}-{number}" if number > 1 else flag for number in range(1, len(taken) + 2))
    return next(candidate for candidate in numbered if candidate not in taken)
