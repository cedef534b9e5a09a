"""How many of a query's rows have each value."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Literal

from etl.mapping.stored import Value, identity_text
from etl.query.fetch import decode
from etl.query.names import counted_by
from etl.query.reader import Key
from etl.query.search import Search
from etl.query.vacancies import damaged
from etl.store.layout import IndexLayout
from etl.store.sets import SETS

Method = Literal["sizes", "members", "field"]

_KEYS_AT_ONCE = 2_000
_READS_PER_FIELD = 4
"""About how many index members can be read in the time of one row's field."""


def choose_method(search: Search, index: IndexLayout | None) -> Method:
    """Read the keys' sizes, or their members to intersect with the matches, or the matches' field."""
    if index is None or index.scored:
        return "field"
    if not search.terms:
        return "sizes"
    worthwhile = search.route().size * _READS_PER_FIELD > search.survey()
    return "members" if worthwhile and not index.kind.exclusive else "field"


def grouping(search: Search, name: str) -> tuple[str, IndexLayout | None]:
    field, index = counted_by(search.table.mapping, name)
    return field, None if index is None else search.table.indexes[index]


def count_by(search: Search, name: str) -> dict[Value, int]:
    """Most frequent first, then by value. A split index counts values, so it has no group for nulls."""
    table = search.table
    field, index = grouping(search, name)
    rows = search.survey()
    if index and (method := choose_method(search, index)) != "field":
        matches = set(search.matches()) if method == "members" else None
        counts = _from_keys(search, index, matches)
        rows = rows if matches is None else len(matches)
    else:
        ids = search.matches()
        counts = _from_field(search, field, None if index is None or index.scored else index, ids)
        rows = len(ids)
    values = decode(table, field, [*counts])
    groups: list[tuple[Value, int]] = sorted(zip(values, counts.values(), strict=True))
    if index is None or index.spec.split is None:
        if (nulls := rows - sum(counts.values())) < 0:
            raise damaged(table, f"its index on {field} has more entries than it has rows")
        groups += [(None, nulls)] if nulls else []
    groups.sort(key=lambda group: -group[1])
    return dict(groups[search.query.offset : search.stop])


def _from_field(search: Search, field: str, index: IndexLayout | None, ids: Iterable[str]) -> dict[str, int]:
    texts: Counter[str | None] = Counter()
    for (column,) in search.cells.chunks(ids, [field]):
        texts.update(column)
    type = search.table.mapping.fields[field].type
    counts: Counter[str] = Counter()
    spellings: Counter[str] = Counter()
    for text, rows in texts.items():
        if text is None:
            continue
        if index is None:
            counts[identity_text(text, type)] += rows
            continue
        values = index.values(text)
        for value in values:
            spellings[value] += rows
        for folded in set(map(index.fold, values)):
            counts[folded] += rows
    if index is None or not index.spec.ignore_case:
        return counts
    # A group goes by its most common spelling.
    labels: dict[str, str] = {}
    for value in sorted(spellings, key=lambda value: (-spellings[value], value)):
        labels.setdefault(index.fold(value), value)
    return {labels[folded]: rows for folded, rows in counts.items()}


def _from_keys(search: Search, index: IndexLayout, matches: set[str] | None) -> dict[str, int]:
    reader = search.reader
    spellings: dict[str, set[str]] = {}
    texts: dict[Key, str] = {}
    for (p, _), values in reader.pages(SETS, [(p, index.values_key(p)) for p in reader.partitions]):
        for value in values:
            text = texts[p, index.key(p, value)] = index.key_text(value)
            spellings.setdefault(text, set()).add(value)
    for p in set(reader.partitions).difference(p for p, _ in texts):
        reader.note_vacancy(index, p, None)
    plain = [key for key, text in texts.items() if len(spellings[text]) == 1]
    sizes: Counter[str] = Counter()
    keys = iter(plain)
    while batch := [*islice(keys, _KEYS_AT_ONCE)]:
        if matches is None:
            found = reader.ask([(p, (index.kind.count, name)) for p, name in batch])
        else:
            members = _members(search, index, batch, matches)
            found = [len(members[key]) for key in batch]
        for key, size in zip(batch, found, strict=True):
            sizes[texts[key]] += size
            if not size and matches is None:
                reader.note_vacancy(index, key[0], texts[key])
    counts = {min(spellings[text]): size for text, size in sizes.items() if size}
    # Where several values share a key, only its rows can tell them apart.
    shared = [key for key, text in texts.items() if len(spellings[text]) > 1]
    doubtful = set[str]().union(*_members(search, index, shared, matches).values())
    for value, size in _from_field(search, index.field, index, doubtful).items():
        if len(spellings.get(index.key_text(value), ())) > 1:
            counts[value] = size
    return counts


def _members(
    search: Search, index: IndexLayout, keys: list[Key], matches: set[str] | None
) -> dict[Key, set[str]]:
    found: dict[Key, set[str]] = {key: set() for key in keys}
    vacant = set(keys)
    for key, members in search.reader.pages(index.kind, keys):
        if members:
            vacant.discard(key)
        ids = search.reader.ids_of(index, key[0], members)
        found[key].update(ids if matches is None else matches.intersection(ids))
    for partition, name in vacant:
        text = search.table.keys.text_in(index.pattern, partition, name)
        search.reader.note_vacancy(index, partition, text or "")
    return found
