"""Choosing the columns that tell a table's rows apart, today and in later files."""

from collections.abc import Sequence

from etl.extract.infer import meaning
from etl.extract.infer.profile import Column, Profile

_LONGEST_PART = 200
_MOST_CANDIDATES = 16


def choose_id(profile: Profile, table: str) -> list[Column]:
    """Names count for more than values, since any column of a small file may be unique by chance."""
    columns, first = profile.columns, profile.columns[0]
    named = [column for column in columns if meaning.is_identifier(column.name)]
    own = [column for column in columns if column.filled and meaning.identifies(column.name, table)]
    if single := _unique(profile, own):
        return single
    if own and (chosen := _around_own_id(profile, own[0])):
        return chosen
    leads = first in named and first.filled == profile.count
    if leads and (chosen := _unique(profile, [first]) or _link(profile, named)):
        return chosen
    steady = [column for column in columns if _is_steady(column)]
    plain = [] if leads else [column for column in steady if column.field.type != "int" or column is first]
    return _unique(profile, [*named, *plain]) or _composite(profile, [first] if leads else [], named, steady)


def _tells_apart(profile: Profile, columns: Sequence[Column]) -> bool:
    distinct = profile.distinct(columns)
    return distinct == profile.count or distinct == profile.different_rows


def _unique(profile: Profile, candidates: Sequence[Column]) -> list[Column]:
    for column in candidates:
        full = column.filled == profile.count
        possible = column.roughly_distinct * 2 >= profile.count or (
            full and column.roughly_distinct * 2 >= profile.different_rows
        )
        if full and possible and _tells_apart(profile, [column]):
            return [column]
    return []


def _around_own_id(profile: Profile, own: Column) -> list[Column]:
    """A column called `id` that is mostly unique has bad rows, which another choice of id would hide."""
    for other in profile.columns[:_MOST_CANDIDATES]:
        numbered = meaning.is_sequence(other.name) and other.filled == own.filled == profile.count
        repeats = profile.distinct([own]) < 0.9 * profile.different_rows
        if other is not own and numbered and repeats and _tells_apart(profile, [own, other]):
            return [own, other]
    share = 0.5 if meaning.words(own.name) == ["id"] else 0.9
    return [own] if profile.distinct([own]) >= share * profile.different_rows else []


def _link(profile: Profile, named: Sequence[Column]) -> list[Column]:
    """A table that starts with two ids, as order details do, links two other tables."""
    pair = profile.columns[:2]
    return pair if list(named[:2]) == pair and len(pair) == 2 and _tells_apart(profile, pair) else []


def _is_steady(column: Column) -> bool:
    """Whether it says which row this is, as opposed to measuring something that changes."""
    measures = column.field.type in ("decimal", "bool") or (
        meaning.is_amount(column.name) and not meaning.is_label(column.name)
    )
    return not measures and 0 < column.longest <= _LONGEST_PART


def _composite(
    profile: Profile, chosen: list[Column], named: Sequence[Column], steady: Sequence[Column]
) -> list[Column]:
    """Add the most telling column until the rows differ, from the likeliest kind that is enough."""
    likely = [c for c in profile.columns if c in named or meaning.is_sequence(c.name) or c in chosen]
    words = [column for column in steady if column.field.type != "int"]
    kinds = [list(dict.fromkeys([*likely, *more]))[:_MOST_CANDIDATES] for more in ([], words, steady)]
    pool = next((kind for kind in kinds if kind and _tells_apart(profile, kind)), profile.columns)
    if len(pool) > _MOST_CANDIDATES:
        varied = sorted(pool, key=lambda column: -column.roughly_distinct)[:_MOST_CANDIDATES]
        if not _tells_apart(profile, varied):
            return [column for column in pool if column.filled]
        pool = varied
    while not (chosen and _tells_apart(profile, chosen)):
        chosen.append(max((c for c in pool if c not in chosen), key=lambda c: profile.distinct([*chosen, c])))
    for column in chosen[:0:-1]:
        if _tells_apart(profile, rest := [other for other in chosen if other is not column]):
            chosen = rest
    return [column for column in profile.columns if column in chosen]
