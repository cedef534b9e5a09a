"""A condition bound to its index: how to size it, read it, probe it and test a field against it."""

from collections.abc import Iterator, Sequence
from itertools import compress, product
from typing import Any, NamedTuple

from etl.mapping.stored import Value, identity_text
from etl.query.model import Condition
from etl.query.reader import Key, Placed, Reader
from etl.store.kinds import PAGE
from etl.store.layout import IndexLayout
from etl.store.sets import SETS
from etl.store.wire import Refusal, raise_refusal

_MOST_GAPS = 6


class Members(NamedTuple):
    ids: list[str]
    doubtful: list[str]
    """Those of `ids` for which only the field can tell."""


class Term:
    """Every method speaks of the rows that the index finds; the caller applies `negated`."""

    size = 0
    """How many entries the index has for it. Known after `learn`."""
    probes = 1
    """How many keys of a partition a probe must ask."""
    read_early = False
    """Its first pages went out with the survey."""

    def __init__(self, reader: Reader, index: IndexLayout, condition: Condition) -> None:
        self.reader = reader
        self.index = index
        self.negated = condition.negated

    @property
    def at_hand(self) -> bool:
        """Whether `read` would cost no round trip."""
        return self.read_early and self.size < PAGE

    def survey(self) -> list[Placed]:
        """The commands whose replies `learn` takes."""
        raise NotImplementedError

    def learn(self, replies: Iterator[Any]) -> None:
        raise NotImplementedError

    def first_pages(self) -> list[Placed]:
        """The commands with which `read` begins."""
        raise NotImplementedError

    def read(self) -> Members:
        raise NotImplementedError

    def probe(self, ids: list[str]) -> Members:
        raise NotImplementedError

    def measures(self) -> list[Placed]:
        """The commands of the survey that give `size`."""
        raise NotImplementedError

    @property
    def countable(self) -> bool:
        """Whether `size` counts each row once, and `doubtful` is known without reading them all."""
        raise NotImplementedError

    def doubtful(self) -> list[str]:
        return []

    def test(self, texts: Sequence[str | None]) -> Iterator[bool]:
        """Whether the index should find a row whose field holds each of these."""
        raise NotImplementedError

    def agrees(self, texts: Sequence[str | None], values: Sequence[Value]) -> bool:
        """Whether every one of a column's cells belongs in the answer."""
        return self.negated not in self.test([*set(texts)])


class ValueTerm(Term):
    """A condition on an index that has a key for each value."""

    def __init__(self, reader: Reader, index: IndexLayout, condition: Condition) -> None:
        super().__init__(reader, index, condition)
        self.values = [identity_text(value, index.type) for value in condition.values]
        self._wanted = set(map(index.fold, self.values))
        self._by_key: dict[str, list[str]] = {}
        for value in self.values:
            self._by_key.setdefault(index.key_text(value), []).append(value)
        self._asked = [
            (p, index.key(p, same[0])) for p in reader.partitions for same in self._by_key.values()
        ]
        self._spellings: list[list[str]] = []
        self.probes = len(self._by_key)
        self.keys: dict[Key, int] = {}
        """The size of each key that is ours and has members."""
        self.shared: set[Key] = set()
        """Those that may hold the rows of another value too."""
        self._found: set[str] = set()

    def survey(self) -> list[Placed]:
        index = self.index
        self._spellings = [self._spell(text) for text in self._by_key] * len(self.reader.partitions)
        commands: list[Placed] = []
        for (partition, name), spellings in zip(self._asked, self._spellings, strict=True):
            commands.append((partition, (index.kind.count, name)))
            commands.append((partition, ("SMISMEMBER", index.values_key(partition), *spellings)))
        return commands

    def learn(self, replies: Iterator[Any]) -> None:
        index = self.index
        for key, spellings in zip(self._asked, self._spellings, strict=True):
            size, known = next(replies), next(replies)
            if isinstance(known, Refusal):
                raise known
            if not size:
                if any(known):
                    self.reader.note_vacancy(index, key[0], spellings[0])
                continue
            text = index.key_text(spellings[0])
            wanted = {index.fold(value) in self._wanted for value in compress(spellings, known)}
            if True in wanted or (index.spec.ignore_case and self._is_ours(key, text, size)):
                raise_refusal([size])
                self.keys[key] = size
                self.size += size
                self._found.add(text)
                if False in wanted or self._rivals(text) is None:
                    self.shared.add(key)
            elif not wanted:
                self.reader.note_vacancy(index, key[0], spellings[0])

    def unmatched(self) -> list[str]:
        """The values that no row has."""
        return [value for text, same in self._by_key.items() if text not in self._found for value in same]

    def names(self, partition: int, *, surveyed: bool = True) -> list[str]:
        return [name for p, name in (self.keys if surveyed else self._asked) if p == partition]

    def first_pages(self) -> list[Placed]:
        return [(p, self.index.kind.read_page(name, 0)) for p, name in self.keys or self._asked]

    def read(self) -> Members:
        found = Members([], [])
        for key, members in self.reader.pages(self.index.kind, [*self.keys]):
            self._add(found, key, self.reader.ids_of(self.index, key[0], members))
        if len(found.ids) != self.size or self._overlapping:
            return Members([*dict.fromkeys(found.ids)], found.doubtful)
        return found

    @property
    def is_one_key(self) -> bool:
        """Whether each partition's rows are just those of one key."""
        return self.probes == 1 and not self.shared

    def batches(self) -> Iterator[list[str]]:
        """Its keys' ids as they come. One can come twice."""
        pages = self.reader.pages(self.index.kind, [*self.keys])
        return (self.reader.ids_of(self.index, key[0], members) for key, members in pages)

    def probe(self, ids: list[str]) -> Members:
        found = Members([], [])
        verb = self.index.kind.probe or ""
        for key, batch, present in self.reader.probe(verb, [*self.keys], ids, self.index):
            self._add(found, key, [*compress(batch, present)])
        return Members([*dict.fromkeys(found.ids)], found.doubtful) if self._overlapping else found

    def measures(self) -> list[Placed]:
        return [(p, (self.index.kind.count, name)) for p, name in self._asked]

    @property
    def countable(self) -> bool:
        return not (self.shared or self._overlapping)

    def test(self, texts: Sequence[str | None]) -> Iterator[bool]:
        index = self.index
        return (not self._wanted.isdisjoint(map(index.fold, index.values(text))) for text in texts)

    @property
    def _overlapping(self) -> bool:
        return self.index.spec.split is not None and self.probes > 1

    def _add(self, found: Members, key: Key, ids: list[str]) -> None:
        found.ids.extend(ids)
        if key in self.shared:
            found.doubtful.extend(ids)

    def _spell(self, text: str) -> list[str]:
        """The values to look for in the index's set of values, to learn whose rows a key holds."""
        values = self._by_key[text]
        if self.index.spec.ignore_case:
            likely = [case(value) for value in values for case in (str.lower, str.upper, str.title)]
            return values + [value for value in likely if self.index.key_text(value) == text]
        return values + (self._rivals(text) or [])

    def _rivals(self, text: str) -> list[str] | None:
        """The values that `spaces` spells as `text`, where there are several. None if too many to list."""
        mark = self.index.spec.spaces
        if mark is None or mark not in text:
            return []
        if len(mark) != 1 or self.index.spec.ignore_case or text.count(mark) > _MOST_GAPS:
            return None
        first, *rest = text.split(mark)
        return [first + "".join(tail) for tail in product(*[(" " + part, mark + part) for part in rest])]

    def _is_ours(self, key: Key, text: str, size: Any) -> bool:
        """For a key whose value is stored in some other case. One of its rows usually shows it."""
        index, reader, partition = self.index, self.reader, key[0]
        members = next(reader.pages(index.kind, [key]))[1] if isinstance(size, int) else []
        for id in reader.ids_of(index, partition, members[:1]):
            listed, field = reader.ask_unchecked(
                [
                    (partition, ("SISMEMBER", reader.table.ids_key(partition), id)),
                    (partition, ("HGET", reader.row_keys(partition, [id])[0], index.field)),
                ]
            )
            if listed == 1 and isinstance(field, str) and text in map(index.key_text, index.values(field)):
                return True
        pages = reader.pages(SETS, [(partition, index.values_key(partition))])
        return any(text in map(index.key_text, values) for _, values in pages)
