"""Choosing the columns to index, and their flags."""

from collections.abc import Sequence

from etl.extract.infer import meaning
from etl.extract.infer.profile import Column, Profile
from etl.mapping.model import Index
from etl.mapping.names import is_built_in_flag

MOST_INDEXES = 50
_MOST_VALUES = 1_000
_HANDFUL = 20
_LONGEST_VALUE = 100
_LONGEST_FLAG = 60


def choose_indexes(profile: Profile, columns: Sequence[Column], taken: dict[str, Index]) -> dict[str, Index]:
    """Indexes to add to those that are `taken`."""
    indexes: dict[str, Index] = {}
    for column in columns:
        if len(indexes) + len(taken) >= MOST_INDEXES:
            break
        ordered = column.field.type in ("int", "decimal", "date", "datetime")
        if ordered or _has_few_values(profile, column):
            flag = _flag(column.name, [*taken, *indexes])
            indexes[flag] = Index(field=column.name, type="range" if ordered else "set")
    return indexes


def _has_few_values(profile: Profile, column: Column) -> bool:
    if not 0 < column.longest <= _LONGEST_VALUE or column.roughly_distinct > 2 * _MOST_VALUES:
        return False
    values = profile.distinct([column]) - (column.filled < profile.count)
    shared = values * 2 <= column.filled or values < min(column.filled, _HANDFUL)
    return values <= _MOST_VALUES and (shared or column.field.type == "bool")


def _flag(name: str, taken: Sequence[str]) -> str:
    flag = "-".join(meaning.words(name))[:_LONGEST_FLAG].rstrip("-") or "column"
    # The keys of an index called `all` would be those of the range indexes.
    if is_built_in_flag(flag) or flag == "all":
        flag = f"by-{flag}"
    numbered = (f"{flag}-{number}" if number > 1 else flag for number in range(1, len(taken) + 2))
    return next(candidate for candidate in numbered if candidate not in taken)
