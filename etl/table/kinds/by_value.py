"""The base of the kinds that have a key for each value of a field."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from collections.abc import Mapping as Lookup
from itertools import chain, compress, product, starmap
from operator import not_
from typing import Any, ClassVar, NamedTuple

from etl import tuning
from etl.errors import quoted
from etl.mapping.faults import Fault
from etl.relation import literal
from etl.server.paging import page_command, parse_page
from etl.server.wire import Command, Refusal
from etl.table.kinds.base import BulkChange, BulkWriter, Entry, Index, Option, Rows, Texts
from etl.table.kinds.selection import (
    MOST_COMPARED,
    Column,
    Comparison,
    FlagHelp,
    IndexReader,
    Members,
    Placed,
    Selection,
    ValueParser,
)
from etl.table.kinds.spellings import may_be_respelled, read_marks
from etl.table.structures import SET
from etl.values.ranges import constant_sql
from etl.values.stored import SCALAR_TYPES, FieldType, identity_sql, identity_text

ANY_TYPE: tuple[FieldType, ...] = SCALAR_TYPES
_MOST_GAPS = 6
_STEPS_JOINED = 3


class ValueIndex(Index):
    """Files a row under each of its values: the field's text, or its parts under `split`."""

    default_key = "{table}-{name}:{value}"
    options: ClassVar[Lookup[str, Option]] = {
        "field": Option("The field to index.", required=True, field_types=ANY_TYPE),
        "spaces": Option("What a space in the value becomes in the key."),
        "ignore_case": Option("Keys are in lower case, and queries match in any case."),
        "split": Option("Cut the text at this separator, and index each part."),
    }

    def __init__(self, layout: Rows, name: str) -> None:
        super().__init__(layout, name)
        self.field = self.spec.field
        self.searched_fields = (self.field,)
        self.type = layout.mapping.fields[self.field].type
        self.shares_keys = self.spec.ignore_case or self.spec.spaces is not None

    def faults(self) -> Iterator[Fault]:
        if self.spec.split is not None and self.type != "text":
            yield Fault.at(
                ("indexes", self.name, "split"),
                f"needs text, but {quoted(self.field)} is {self.type}",
                "Remove it, or set the field's type to text.",
            )

    def values(self, text: str | None) -> list[str]:
        """Return the values under which a field's text is filed."""
        if text is None:
            return []
        if self.spec.split is None:
            return [identity_text(text, self.type)]
        parts = (part.strip(" \t\n") for part in text.split(self.spec.split))
        return list(dict.fromkeys(filter(None, parts)))

    def value_sql(self) -> str:
        """Return `values` for a field that isn't null. With `split`, it gives a row for each value."""
        if self.spec.split is None:
            return identity_sql(self.column(self.field), self.type)
        return f"unnest({self._parts_sql(self.spec.split, self.column(self.field))})"

    def _parts_sql(self, separator: str, column: str) -> str:
        pieces = f"string_split({column}, {literal(separator)})"
        return f"list_distinct([nullif(trim(piece, ' ' || chr(9) || chr(10)), '') FOR piece IN {pieces}])"

    def fold(self, value: str) -> str:
        """Return the form in which two values are the same to this index."""
        # Python's lower() looks at context for these letters; DuckDB's goes a letter at a time.
        return value.replace("İ", "i").lower().replace("ς", "σ") if self.spec.ignore_case else value

    def _fold_sql(self, value: str) -> str:
        return f"replace(lower({value}), 'ς', 'σ')" if self.spec.ignore_case else value

    def key_text(self, value: str) -> str:
        text = self.fold(value)
        return text if self.spec.spaces is None else text.replace(" ", self.spec.spaces)

    def key_text_sql(self, value: str = "value") -> str:
        text = self._fold_sql(value)
        return text if self.spec.spaces is None else f"replace({text}, ' ', {literal(self.spec.spaces)})"

    def entries(self, id: str, row: Texts) -> list[Entry]:
        partition, member = self.layout.keys.partition_of(id), self.member(id)
        return [Entry(it, self.key(partition, it), member) for it in self.values(row[self.field] or None)]

    def entries_sql(self, rows: str) -> str:
        valued = self._valued_sql(rows)
        return f"(SELECT *, {self.key_sql()} AS key, {self.member_sql()} AS member FROM {valued})"

    def _valued_sql(self, rows: str) -> str:
        """Return the rows once for each `value`."""
        return (
            f"(SELECT *, {self.value_sql()} AS value FROM {rows} WHERE {self.column(self.field)} IS NOT NULL)"
        )

    def has_entries_sql(self) -> str:
        if self.spec.split is None:
            return f"{self.column(self.field)} IS NOT NULL"
        return f"coalesce(len({self._parts_sql(self.spec.split, self.column(self.field))}), 0) > 0"

    def bulk_writer(self, change: BulkChange) -> BulkWriter:
        return (BulkWriter if self.holds_whole_values else _PartsWriter)(self, change)

    # Queries. A wanted item is a value's stored text.

    @property
    def holds_whole_values(self) -> bool:
        """Whether a row has one value, its field's. Only then can the index answer SQL, and count nulls."""
        return self.spec.split is None

    def have_any(self, texts: Sequence[str | None], folded: set[str]) -> Iterable[bool]:
        """Say for each stored text whether one of its values is among these."""
        return (not folded.isdisjoint(map(self.fold, self.values(text))) for text in texts)

    def flag_help(self) -> FlagHelp:
        verb = "is" if self.holds_whole_values else "lists"
        return FlagHelp(
            "VALUE",
            f"{self.field} {verb} VALUE{', in any case' if self.spec.ignore_case else ''}.",
            f"It takes single values of type {self.type}; repeat it for several.",
        )

    def parse(self, text: str, stored: ValueParser) -> str:
        return stored(self.field, text)

    def survey(self, wanted: Sequence[str], sample: int) -> list[Placed]:
        texts, partitions, structure = self._by_key_text(wanted), self.layout.keys.partitions, self.structure
        each = sample // (len(texts) * len(partitions) or 1)
        spellings = self._to_look_up(texts)
        commands: list[Placed] = []
        for p in partitions if texts else ():
            commands.append((p, ("SMISMEMBER", self.values_key(p), *chain.from_iterable(spellings))))
            for key in self.layout.keys.each(self.pattern, p, texts):
                if each:
                    commands.append((p, page_command(structure.redis_type, key, 0, each)))
                commands.append((p, (structure.count, key)))
        return commands

    def select(
        self, wanted: Sequence[str], sample: int, replies: list[Any], reader: IndexReader
    ) -> Selection:
        texts, partitions = self._by_key_text(wanted), self.layout.keys.partitions
        each = sample // (len(texts) * len(partitions) or 1)
        spellings = self._to_look_up(texts)
        answers = iter(replies)
        keys: list[ValueKey] = []
        for p in partitions if texts else ():
            if isinstance(known := next(answers), Refusal):
                raise known
            is_known = iter(known)
            for text, name, values in zip(
                texts, self.layout.keys.each(self.pattern, p, texts), spellings, strict=True
            ):
                page, size = next(answers) if each else None, next(answers)
                recorded = [value for value in values if next(is_known)]
                sampled = page and not isinstance(page, Refusal)
                members = parse_page(self.structure.redis_type, page, 0, each).members if sampled else []
                keys.append(ValueKey(p, name, text, size, recorded, members))
        if self.shares_keys:
            self._learn_spellings(keys, reader)
        folded = {self.fold(value) for values in texts.values() for value in values}
        found, shared = [], set()
        for key in keys:
            # A key that the set of values doesn't record may be another program's.
            ours = {self.fold(it) in folded for it in key.recorded}
            has_unknown_rivals = self.shares_keys and self._rivals(key.text) is None
            if key.size and (True in ours or (ours and has_unknown_rivals)):
                if isinstance(key.size, Refusal):
                    raise key.size
                found.append(key)
                if False in ours or has_unknown_rivals:
                    shared.add(key.name)
            elif bool(key.size) != bool(ours):
                reader.note_empty(self.name, key.partition, texts[key.text][0])
        self.check_keys(found, reader)
        return _ValueSelection(self, texts, folded, found, shared)

    def check_keys(self, keys: Sequence["ValueKey"], reader: IndexReader) -> None:
        """Raise an error if the keys that a query found can't be right."""

    def is_settled(self, keys: Sequence["ValueKey"]) -> set[str]:
        """Return the key texts that can have no rows in other partitions, given the keys found."""
        return set()

    def compare(self, field: str, sign: str, ends: Sequence[tuple[str, str]]) -> Comparison | None:
        if field != self.field or not self.holds_whole_values or any(low != high for low, high in ends):
            return None
        values, ignores_case = tuple(low for low, _ in ends), self.spec.ignore_case
        if sign == "=":
            return Comparison(values, exact=not ignores_case, cost=int(ignores_case))
        if sign == "<>" and not ignores_case and len(values) <= MOST_COMPARED:
            # This finds the nulls too.
            return Comparison(values, exact=False, negated=True)
        return None

    def condition_sql(self, wanted: str, name: Callable[[str], str]) -> str:
        column, constant = name(self.field), self._fold_sql(constant_sql(wanted, self.type))
        if self.spec.split is None:
            return f"{self._fold_sql(column)} = {constant}"
        return f"list_contains({self._folded_parts_sql(column, self.spec.split)}, {constant})"

    def group_sql(self, name: Callable[[str], str]) -> str:
        column, split = name(self.field), self.spec.split
        return self._fold_sql(column) if split is None else f"unnest({self._folded_parts_sql(column, split)})"

    def _folded_parts_sql(self, column: str, separator: str) -> str:
        parts = self._parts_sql(separator, column)
        if not self.spec.ignore_case:
            return parts
        return f"list_distinct([{self._fold_sql('part')} FOR part IN {parts}])"

    def group(self, cells: Lookup[str | None, int]) -> dict[str | None, int]:
        counts: Counter[str] = Counter()
        spellings: Counter[str] = Counter()
        for text, rows in cells.items():
            values = self.values(text)
            for value in values:
                spellings[value] += rows
            for folded in set(map(self.fold, values)):
                counts[folded] += rows
        # Under `ignore_case`, a group goes by its most common spelling.
        labels: dict[str, str] = {}
        for value in sorted(spellings, key=lambda value: (-spellings[value], value)):
            labels.setdefault(self.fold(value), value)
        groups: dict[str | None, int] = {labels[folded]: rows for folded, rows in counts.items()}
        if self.holds_whole_values:
            groups[None] = cells.get(None, 0)
        return groups

    def count_commands(self) -> list[Placed]:
        any_key = self.layout.keys.key(self.pattern, 0, "VALUE")
        return [(0, SET.read_page(self.values_key(0), 0)), (0, (self.structure.count, any_key))]

    def count_keys(self, reader: IndexReader, rows: int) -> dict[str | None, int]:
        listed: dict[int, set[str]] = {p: set() for p in self.layout.keys.partitions}
        for (p, _), values in reader.pages(SET, [(p, self.values_key(p)) for p in listed]):
            listed[p].update(values)
        alike = self._sharing_keys(set[str]().union(*listed.values())) if self.shares_keys else set()
        plain = {p: [*values - alike] for p, values in listed.items()}
        counts: dict[str | None, int] = {}
        keys = {p: self.keys(p, values) for p, values in plain.items()}
        for p, sizes in reader.ask_each(self.structure.count, keys).items():
            for value in compress(plain[p], map(not_, sizes)) if not all(sizes) else ():
                reader.note_empty(self.name, p, value)
            found = compress(zip(plain[p], sizes, strict=True), sizes)
            counts.update(
                [(value, size + counts.get(value, 0)) for value, size in found] if counts else found
            )
        if alike:
            counts |= self._count_sharing(reader, alike)
        if self.holds_whole_values:
            counts[None] = rows - sum(counts.values())
            if counts[None] < 0:
                raise reader.damaged(f"its index on {self.field} has more entries than it has rows")
        return counts

    def _count_sharing(self, reader: IndexReader, values: set[str]) -> dict[str | None, int]:
        """Count values that share a key with another. Only the rows can tell them apart."""
        wanted = sorted(values)
        selection = self.select(wanted, 0, reader.ask(self.survey(wanted, 0)), reader)
        reader.expect(selection.keys)
        ids = {id for page in selection.pages(reader) for id in page}
        texts = set(map(self.key_text, values))
        groups = self.group(Counter(reader.columns([*ids], [self.field])[0]))
        return {value: rows for value, rows in groups.items() if value and self.key_text(value) in texts}

    def _sharing_keys(self, values: set[str]) -> set[str]:
        spellings = Counter(map(self.key_text, values))
        return {value for value in values if spellings[self.key_text(value)] > 1}

    def _by_key_text(self, wanted: Sequence[str]) -> dict[str, list[str]]:
        """Group the wanted values by the text that stands for them in a key."""
        if not self.shares_keys and self.type != "decimal":
            return {value: [value] for value in wanted}
        texts: dict[str, list[str]] = {}
        for given in wanted:
            value = identity_text(given, self.type)
            texts.setdefault(self.key_text(value), []).append(value)
        return texts

    def _to_look_up(self, texts: dict[str, list[str]]) -> Collection[list[str]]:
        return [*starmap(self._spellings, texts.items())] if self.shares_keys else texts.values()

    def _spellings(self, text: str, values: list[str]) -> list[str]:
        """Return the values to look for in the set of values, to learn whose rows a key holds."""
        if self.spec.ignore_case:
            likely = [case(value) for value in values for case in (str.lower, str.upper, str.title)] + [text]
            return values + [value for value in likely if self.key_text(value) == text]
        return values + (self._rivals(text) or [text] * (self.key_text(text) == text))

    def _rivals(self, text: str) -> list[str] | None:
        """Return the values that `spaces` turns into `text`, if there are several. None means too many."""
        mark = self.spec.spaces
        if mark is None or mark not in text:
            return []
        if len(mark) != 1 or self.spec.ignore_case or text.count(mark) > _MOST_GAPS:
            return None
        first, *rest = text.split(mark)
        return [first + "".join(tail) for tail in product(*[(" " + part, mark + part) for part in rest])]

    def _learn_spellings(self, keys: list["ValueKey"], reader: IndexReader) -> None:
        """Add to each key's `recorded` the spellings that weren't guessed, such as `McDonald` for `mcdonald`.

        Without them, a key of ours would be taken for another program's, and a lost one would go unnoticed.
        """
        for key in keys:
            if key.members and not key.recorded:
                self._learn_from_a_row(key, reader)
        settled = self.is_settled([key for key in keys if key.size and key.recorded])
        unsure = {
            (key.partition, key.text): key
            for key in keys
            if not key.recorded and (key.size or (self.spec.ignore_case and key.text not in settled))
        }
        replies = reader.ask([(p, read_marks(self, p, [text])) for p, text in unsure])
        if not (unsure := dict(compress(unsure.items(), map(may_be_respelled, replies)))):
            return
        match = self._spelling_glob({text for _, text in unsure})
        for (p, _), values in reader.pages(SET, {(p, self.values_key(p)) for p, _ in unsure}, match):
            for value in values:
                if owner := unsure.get((p, self.key_text(value))):
                    owner.recorded.append(value)

    def _spelling_glob(self, texts: set[str]) -> str:
        """Return a pattern by which the server leaves out values that can't give these key texts."""
        # The server doesn't know that İ folds to i, or the Kelvin sign to k.
        start = re.split("[^a-hjl-z0-9]", min(texts))[0] if len(texts) == 1 else ""
        is_literal = self.spec.spaces is None or not re.fullmatch("[a-z0-9]?", self.spec.spaces[:1])
        return "".join(f"[{it}{it.upper()}]" for it in start if is_literal) + "*"

    def other_spellings(
        self, ask: Callable[[Command], Any], partition: int, values: Iterable[str]
    ) -> list[str]:
        texts, key = set(map(self.key_text, values)), self.values_key(partition)
        rivals = [None if self.spec.ignore_case else self._rivals(text) for text in texts]
        if None not in rivals:
            asked = [*chain.from_iterable(filter(None, rivals))]
            return [*compress(asked, ask(("SMISMEMBER", key, *asked)))] if asked else []
        found, cursor, match = list[str](), 0, self._spelling_glob(texts)
        while True:
            members, cursor, _ = SET.page(ask(page_command("set", key, cursor, tuning.PAGE, match)), cursor)
            found += (value for value in members if self.key_text(value) in texts)
            if not cursor:
                return found

    def _learn_from_a_row(self, key: "ValueKey", reader: IndexReader) -> None:
        """Learn how a key's value is spelled from one of its rows, which spares a scan of all values."""
        layout, p = self.layout, key.partition
        (id,) = self.ids_of(p, key.members[:1])
        row = layout.row_format.reader([self.field])
        if reader.ask([(p, ("SISMEMBER", layout.keys.ids(layout.table, layout.rows, p), id))]) == [1]:
            ((text,),) = row.rows(reader.ask([(p, row.command(layout.row_key(id)))]))
            key.recorded.extend(value for value in self.values(text) if self.key_text(value) == key.text)


class _PartsWriter(BulkWriter):
    """Writes an index in which a row has many entries. They are most of the server's work in a load."""

    def least_rows_per_step(self, usual: int) -> int:
        # Each step has a command for each key. Steps that share a transaction would only repeat those.
        return usual * _STEPS_JOINED if self.change.size <= tuning.ONE_TRANSACTION_ROWS else 1

    def _entries(self, rows: str) -> str:
        entries, wrong = super()._entries(rows), self.change.wrong
        return f"(FROM {entries} SEMI JOIN {wrong} USING (key, member))" if wrong else entries


class ValueKey(NamedTuple):
    """What a survey showed about the key of a value in one partition."""

    partition: int
    name: str
    text: str
    """What stands for the value in the key's name."""
    size: Any
    """How many members it has, or a `Refusal` if it has another type."""
    recorded: list[str]
    """The values with this key that the set of values holds."""
    members: list[str]
    """Some or all of its members."""


class _ValueSelection(Selection):
    """The rows under some values. Those in a key that other values share are in doubt."""

    testable = True

    def __init__(
        self,
        index: ValueIndex,
        texts: dict[str, list[str]],
        folded: set[str],
        found: list[ValueKey],
        shared: set[str],
    ) -> None:
        self._index = index
        self._texts = texts
        self._folded = folded
        self._found = found
        self._shared = shared
        self._overlapping = len(texts) > 1 and not index.holds_whole_values
        self.keys = [key[:2] for key in found]
        self.countable = not (shared or self._overlapping)
        self.at_hand = True
        for key in found:
            self.size += key.size
            self.doubts += key.size if key.name in shared else 0
            self.at_hand &= len(key.members) == key.size
        if index.structure.probe:
            self.probes = len(texts)
        if index.structure is SET and not shared:
            self.set_members = index.spec.member
        matched = {key.text for key in found}
        self.unmatched = [value for text, values in texts.items() if text not in matched for value in values]

    def measures(self) -> list[Placed]:
        index = self._index
        return [
            (0, (index.structure.count, key)) for key in index.layout.keys.each(index.pattern, 0, self._texts)
        ]

    def read_commands(self) -> list[Placed]:
        return [(p, self._index.structure.read_page(name, 0)) for p, name in self.keys]

    def read(self, reader: IndexReader) -> Members:
        ids: list[str] = []
        doubtful: list[str] = []
        for name, some in self._pages(reader):
            ids += some
            if name in self._shared:
                doubtful += some
        is_distinct = len(ids) == self.size and not self._overlapping
        return Members(ids if is_distinct else [*dict.fromkeys(ids)], doubtful)

    def pages(self, reader: IndexReader) -> Iterator[list[str]]:
        return (ids for _, ids in self._pages(reader))

    def probe(self, reader: IndexReader, ids: list[str]) -> Members:
        index = self._index
        found: list[str] = []
        doubtful: list[str] = []
        for (_, name), batch, present in reader.probe(
            index.structure.probe or "", self.keys, ids, index.members
        ):
            found += (some := [*compress(batch, present)])
            if name in self._shared:
                doubtful += some
        return Members([*dict.fromkeys(found)] if self._overlapping else found, doubtful)

    def test(self, reader: IndexReader, texts: list[Column]) -> Iterable[bool]:
        distinct = [*set(texts[0])]
        matching = dict(zip(distinct, self._index.have_any(distinct, self._folded), strict=True))
        return map(matching.__getitem__, texts[0])

    def contradicts(self, texts: list[Column], values: list[Column], *, negated: bool) -> bool:
        others = set(texts[0])
        if not negated and self._index.holds_whole_values:
            others -= self._folded
        return bool(others) and negated in self._index.have_any([*others], self._folded)

    def _pages(self, reader: IndexReader) -> Iterator[tuple[str, list[str]]]:
        """Yield a key's name with some of its ids."""
        index, unread = self._index, []
        for key in self._found:
            if len(key.members) == key.size:
                yield key.name, index.ids_of(key.partition, key.members)
            else:
                unread.append(key[:2])
        for (partition, name), members in reader.pages(index.structure, unread) if unread else ():
            yield name, index.ids_of(partition, members)
