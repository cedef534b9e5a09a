"""The kinds of output, and the entries that each makes of a row.

An entry is a key, a member and a content. A string has only content, a set and a list only members, and the
content of a sorted set's member is its score. Each rule stands in Python for one row and in SQL for a load.

An output differs from an index in two ways. Its keys have no hash tag on a cluster, and a member need not
name its row, so that several rows can give the same entry.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from etl.errors import UsageError, quoted
from etl.mapping.faults import Fault, Place, unknown_field_faults
from etl.mapping.ids import id_order, id_order_sql
from etl.mapping.model import ID_SEPARATOR
from etl.relation import Relation, literal
from etl.server.keys import RESERVED_PREFIX, Pattern, glob_escaped
from etl.server.wire import Command
from etl.table.kinds.base import Rows, Texts
from etl.table.kinds.range_index import score_of, score_sql_of
from etl.table.outputs.template import ROW_ID, Template
from etl.table.structures import HASH, LIST, SET, SORTED_SET, STRING, Structure
from etl.values.json import json_object, json_object_sql
from etl.values.stored import ORDERED_TYPES, identity_sql, identity_text, value_order, value_order_sql

_SQL_TEXT = re.compile("'[^']*'")


class OutputEntry(NamedTuple):
    """One thing that an output holds for a row."""

    value: str
    """The part of the key between its fixed start and end."""
    key: str
    member: str
    content: str


class Output:
    """One output of one table. Each kind is a subclass."""

    structure: ClassVar[Structure]
    forms: ClassVar[Sequence[tuple[str, ...]]]
    """The sets of mapping keys that it takes, besides `type`, `key` and `where`."""

    def __init__(self, layout: Rows, name: str) -> None:
        self.name = name
        self.layout = layout
        self.spec = spec = layout.mapping.outputs[name]
        self.template = Template.parse(spec.key)
        self.pattern = self.template.pattern
        self.shape = (spec.type, *self.template.texts)
        """Two outputs of one shape share a record, so one can take over the other's keys."""
        self.record_key = layout.keys.output_record(layout.table, self.shape)
        self._member = spec.member or spec.field
        self._content = spec.value or spec.score
        self._head = layout.keys.plain(self.pattern.before)

    # The mapping

    def faults(self) -> Iterator[Fault]:
        """Yield what is wrong with its mapping keys. Take only the first: later rules count on it."""
        mapping, spec, place = self.layout.mapping, self.spec, ("outputs", self.name)
        given = [key for key in _OPTIONS if getattr(spec, key)]
        if set(given) not in map(set, self.forms):
            hint = f"Give it {', or '.join(' and '.join(form) for form in self.forms)}."
            for key in (key for key in given if not any(key in form for form in self.forms)):
                yield Fault.at((*place, key), f"doesn't apply to a {spec.type} output", hint)
            has = f"has {' and '.join(given)}" if given else "doesn't say what it holds"
            yield Fault.at(place, f"is a {spec.type} output, and {has}", hint)
        for key in given:
            names = spec.fields if key == "fields" else [self._named_by(key)]
            for number, name in enumerate(names):
                yield from unknown_field_faults(mapping, name, (*place, key))
                if name in names[:number]:
                    yield Fault.at((*place, key), f"names {quoted(name)} twice", "Keep one.")
        yield from self._key_faults((*place, "key"))
        if "${" in _SQL_TEXT.sub(" ", spec.where or ""):
            hint = "Put the condition in a field with `expr` and `type: bool`, and name that field here."
            yield Fault.at((*place, "where"), "can't read a variable", hint)

    def _named_by(self, key: str) -> str:
        return str(getattr(self.spec, key))

    def _key_faults(self, place: Place) -> Iterator[Fault]:
        if not self.pattern.before:
            yield Fault.at(place, "must start with fixed text", f'Write it as "{self.name}:{self.spec.key}".')
        for name in self.template.names:
            if name != ROW_ID:
                yield from unknown_field_faults(self.layout.mapping, name, place)
        if self.pattern.overlaps(Pattern(RESERVED_PREFIX, variable=True)):
            reason = f"could give keys under {RESERVED_PREFIX}, where etl keeps its records"
            yield Fault.at(place, reason, "Start it with other text.")

    @cached_property
    def key_fields(self) -> tuple[str, ...]:
        """The fields that decide an entry's key."""
        ids = self.layout.mapping.id
        return _once(field for name in self.template.names for field in (ids if name == ROW_ID else [name]))

    @cached_property
    def naming_fields(self) -> tuple[str, ...]:
        """The fields that decide an entry's key and member."""
        return _once([*self.key_fields, self._member])

    @cached_property
    def where_fields(self) -> tuple[str, ...]:
        """The fields that `where` may read. Only the words are looked at, since parsing it needs DuckDB."""
        words = _SQL_TEXT.sub(" ", self.spec.where or "").replace('""', '"').lower()
        return tuple(
            name
            for name in self.layout.mapping.fields
            if words and re.search(rf"(?<!\w){re.escape(name.lower())}(?!\w)", words)
        )

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """All the fields that decide its entries."""
        return _once([*self.naming_fields, self._content, *self.spec.fields, *self.where_fields])

    @cached_property
    def private_fields(self) -> tuple[str, ...]:
        """Those of `fields` that a stored row doesn't hold."""
        return tuple(name for name in self.fields if not self.layout.mapping.fields[name].stored)

    @property
    def counted_by(self) -> str:
        """The columns of its entries by which the guards count them. With `fields`, a key counts as one."""
        return "key" if self.spec.fields else "key, member"

    @property
    def has_private_names(self) -> bool:
        """Whether a stored row doesn't show the keys and members of its entries."""
        return not set(self.private_fields).isdisjoint(self.naming_fields)

    @cached_property
    def is_per_row(self) -> bool:
        """Whether a key names its row's whole id, and so is that row's own."""
        return set(self.layout.mapping.id) <= set(self.key_fields)

    @cached_property
    def expires_with_row(self) -> bool:
        """Whether rows expire, and only one row can give each key: its name, or its string, has the id."""
        mapping, held = self.layout.mapping, (self._content, *self.spec.fields)
        named = {*self.key_fields, *(held if self.structure is STRING else ())}
        return bool(mapping.expires) and set(mapping.id) <= named

    @cached_property
    def names_its_row(self) -> bool:
        """Whether an entry's key and member together name its row's whole id."""
        return set(self.layout.mapping.id) <= set(self.naming_fields)

    @property
    def member_is_id(self) -> bool:
        return (self._member,) == self.layout.mapping.id

    @property
    def may_share(self) -> bool:
        """Whether two rows could give the same entry."""
        return not (self.member_is_id or (self.names_its_row and not self.template.separators))

    @property
    def may_disagree(self) -> bool:
        """Whether two rows could give one entry different contents."""
        return self.may_share and self.has_content

    def is_shared(self, entry: OutputEntry) -> bool:
        """Return whether another row could give this very entry."""
        return self.may_share and (not self.names_its_row or self.template.is_ambiguous(entry.value))

    def is_shared_sql(self) -> str:
        """Return `is_shared` as a condition on the column `value`."""
        if not (self.may_share and self.names_its_row):
            return str(self.may_share)
        between = "".join(self.template.separators)

        def plain(text: str) -> str:
            counts = (
                f"length(value) - length(replace(value, {literal(c)}, '')) = {between.count(c)}" for c in text
            )
            return f"({' OR '.join(['false', *counts])})"

        return f"NOT ({' AND '.join(map(plain, self.template.separators))})"

    def shared_fields(self, values: Iterable[str], *, whole: bool) -> tuple[str, ...]:
        """Return the fields in which rows agree if they give one entry or, with `whole`, one key.

        `values` are those of the keys in question.
        """
        in_key = () if any(map(self.template.is_ambiguous, values)) else self.key_fields
        return _once([*in_key, None if whole else self._member])

    # Keys

    def key(self, value: str) -> str:
        """Return the key for a value."""
        return f"{self._head}{value}{self.pattern.after}"

    def keys(self, values: Sequence[str]) -> list[str]:
        head, tail = self._head, self.pattern.after
        return [f"{head}{value}{tail}" for value in values]

    def key_sql(self, value: str = "value") -> str:
        return f"concat({literal(self._head)}, {value}, {literal(self.pattern.after)})"

    def value_in(self, key: str) -> str | None:
        """Return the value of a key that fits the template and has no extra `:`. Else return None."""
        found = self._fitting.fullmatch(key)
        return found[1] if found else None

    def locate(self, key: str) -> tuple[int, str] | None:
        """Return the partition of the record and `value_in`, as `Keys.locate` does for a tagged key."""
        return None if (value := self.value_in(key)) is None else (0, value)

    def fits_sql(self) -> str:
        """Return whether the column `key`, which the template gave, has no extra `:`."""
        in_ids = self.template.names.count(ROW_ID) * (len(self.layout.mapping.id) - 1)
        colons = "".join((self._head, *self.template.texts[1:])).count(":") + in_ids
        return f"(length(key) - length(replace(key, ':', '')) = {colons})"

    @cached_property
    def _fitting(self) -> re.Pattern[str]:
        whole_id = ID_SEPARATOR.join(["[^:]*"] * len(self.layout.mapping.id))
        parts = [whole_id if name == ROW_ID and ":" in whole_id else "[^:]+" for name in self.template.names]
        escaped = self.template._replace(texts=tuple(map(re.escape, self.template.texts)))
        return re.compile(f"{re.escape(self._head)}({escaped.value(parts)}){re.escape(self.pattern.after)}")

    @property
    def glob(self) -> str:
        """The SCAN pattern that matches its keys."""
        return "*".join(map(glob_escaped, (self._head, *self.template.texts[1:])))

    # Entries. The caller applies `where`, which needs DuckDB.

    def value(self, id: str, row: Texts) -> str | None:
        """Return the value of a row's key, or None if it has a null in it."""
        parts = [id if name == ROW_ID else self._name_text(row, name) for name in self.template.names]
        return self.template.value(parts) if all(parts) else None

    def value_sql(self) -> str:
        parts = ["id" if name == ROW_ID else self._name_sql(name) for name in self.template.names]
        terms = [term for it in zip(("", *self.template.separators), parts, strict=False) for term in it]
        joined = " || ".join(it if n % 2 else literal(it) for n, it in enumerate(terms) if it)
        return f"({joined})" if joined else "''"

    def entries(self, id: str, row: Texts) -> list[OutputEntry]:
        """Return a row's entries. A stored row may hold any text, so this doesn't raise."""
        value = self.value(id, row)
        if value is None or not all(row[name] for name in (self._member, self._content) if name):
            return []
        return [OutputEntry(value, self.key(value), *held) for held in self._held(row)]

    def entries_sql(self, rows: str) -> str:
        """Return the relation `rows` once for each entry, with `value`, `key`, `member` and `content`."""
        needed = [name for name in self.template.names if name != ROW_ID] + [self._member, self._content]
        present = " AND ".join(["true", *(f"{self.column(name)} IS NOT NULL" for name in _once(needed))])
        valued = f"(SELECT *, {self.value_sql()} AS value FROM {rows} WHERE {present})"
        member, content = self._held_sql()
        return f"(SELECT *, {self.key_sql()} AS key, {member} AS member, {content} AS content FROM {valued})"

    def possible_entries_sql(self, rows: str) -> str:
        """Return each entry that stored rows may have, whatever their private values. Its content is void."""
        unknown = [self.column(name) for name in self.private_fields if name not in self.naming_fields]
        return self.entries_sql(Relation(rows).replacing(dict.fromkeys(unknown, "'0'")).sql)

    def _held(self, row: Texts) -> list[tuple[str, str]]:
        """Return the member and the content of each of a row's entries."""
        member = self._name_text(row, self._member) if self._member else ""
        return [(member, row[self._content] or "" if self._content else "")]

    def _held_sql(self) -> tuple[str, str]:
        member = self._name_sql(self._member) if self._member else "''"
        return member, self.column(self._content) if self._content else "''"

    def is_same(self, one: str, other: str) -> bool:
        """Return whether two contents are the same to Redis."""
        return one == other

    def comparable_sql(self, content: str) -> str:
        """Return SQL for the form in which contents are the same to Redis."""
        return content

    @property
    def has_content(self) -> bool:
        """Whether an entry holds more than its member."""
        return bool(self._content or self.spec.fields)

    def column(self, field: str) -> str:
        """Return the SQL column of a field."""
        return self.layout.columns[field]

    def _name_text(self, row: Texts, field: str) -> str:
        return identity_text(row[field] or "", self.layout.mapping.fields[field].type)

    def _name_sql(self, field: str) -> str:
        return identity_sql(self.column(field), self.layout.mapping.fields[field].type)

    # Commands

    words: ClassVar[tuple[str, ...]] = ("member",)
    """The parts of an entry that follow the key in the command that adds it."""

    def addition(self, entry: OutputEntry) -> Command:
        """Return the command that adds an entry, or gives it its content."""
        return (self.structure.add, entry.key, *(getattr(entry, word) for word in self.words))

    def probe(self, key: str, members: Sequence[str]) -> Command:
        """Return the command that looks some members up in a key. A list has none."""
        return (self.structure.probe, key, *members) if self.structure.probe else ("GET", key)

    def probed(self, members: Sequence[str], reply: Any) -> dict[str, str]:
        """Return the content of each member that `probe` found."""
        answers = zip(members, reply if isinstance(reply, list) else [reply] * len(members), strict=True)
        return {member: "" if it == 1 else it for member, it in answers if it not in (None, 0)}

    def sample_writes(self) -> list[Command]:
        """Return one of each command that a load sends, to try the user's permissions with."""
        key = self.key(self.template.value(["0"] * len(self.template.names)))
        return [
            self.addition(OutputEntry("", key, "", "0")),
            self.structure.removal(key, ""),
            ("UNLINK", key),
        ]

    def described(self, key: str, member: str) -> str:
        """Name an entry in a message, which must not show a private value."""
        if self.has_private_names:
            return f"an entry of the output {self.name}"
        return f"{quoted(member)} in {quoted(key)}" if member else quoted(key)

    def described_sql(self) -> str:
        if self.has_private_names:
            return literal(self.described("", ""))
        return """concat('"' || nullif(left(member, 60), '') || '" in ', '"', left(key, 100), '"')"""


class StringOutput(Output):
    """A string that holds one field's text, or a JSON object of several fields."""

    structure = STRING
    forms = (("value",), ("fields",))
    words = ("content",)

    def sample_writes(self) -> list[Command]:
        samples = super().sample_writes()
        return [*samples, ("MSET", samples[0][1], "")]

    def _held(self, row: Texts) -> list[tuple[str, str]]:
        if not (names := self.spec.fields):
            return super()._held(row)
        fields = self.layout.mapping.fields
        return [("", json_object((name, row[name], fields[name].type) for name in names))]

    def _held_sql(self) -> tuple[str, str]:
        if not (names := self.spec.fields):
            return super()._held_sql()
        fields = self.layout.mapping.fields
        return "''", json_object_sql((name, self.column(name), fields[name].type) for name in names)


class SetOutput(Output):
    structure = SET
    forms = (("member",),)


class SortedSetOutput(Output):
    """A sorted set. Its scores are those of a range index."""

    structure = SORTED_SET
    forms = (("member", "score"),)
    words = ("content", "member")

    def faults(self) -> Iterator[Fault]:
        yield from super().faults()
        if (type := self.layout.mapping.fields[self._content or ""].type) not in ORDERED_TYPES:
            hint = f"Set the field's type to {' or '.join(ORDERED_TYPES)}."
            yield Fault.at(("outputs", self.name, "score"), f"names a field of the type {type}", hint)

    def _held(self, row: Texts) -> list[tuple[str, str]]:
        [(member, text)] = super()._held(row)
        try:
            return [(member, repr(score_of(text, self.layout.mapping.fields[self._content or ""].type)))]
        except (ValueError, ArithmeticError):
            return [(member, "0")]  # Only a stored row can be damaged, and its entry is only removed.

    def _held_sql(self) -> tuple[str, str]:
        member, column = super()._held_sql()
        return member, score_sql_of(column, self.layout.mapping.fields[self._content or ""].type)

    def is_same(self, one: str, other: str) -> bool:
        return float(one) == float(other)

    def comparable_sql(self, content: str) -> str:
        return f"TRY_CAST({content} AS DOUBLE)"


class HashOutput(Output):
    """A hash to which a row gives one field and value, or several of its own fields under their names."""

    structure = HASH
    forms = (("field", "value"), ("fields",))
    words = ("member", "content")

    def _held(self, row: Texts) -> list[tuple[str, str]]:
        if not (names := self.spec.fields):
            return super()._held(row)
        return [(name, text) for name in names if (text := row[name])]

    def _held_sql(self) -> tuple[str, str]:
        if not (names := self.spec.fields):
            return super()._held_sql()
        return (
            f"unnest([{', '.join(map(literal, names))}])",
            f"unnest([{', '.join(map(self.column, names))}])",
        )

    def entries_sql(self, rows: str) -> str:
        return f"(FROM {super().entries_sql(rows)} WHERE content IS NOT NULL)"


class ListOutput(Output):
    """A list in the order of a field, nulls last, and then of the ids. A member stands at its first place."""

    structure = LIST
    forms = (("member",), ("member", "order"))

    def _named_by(self, key: str) -> str:
        return self._order[0] if key == "order" else super()._named_by(key)

    @cached_property
    def _order(self) -> tuple[str, bool]:
        """The field that orders the members, if there is one, and whether the greatest comes first."""
        order = self.spec.order or ""
        descending = order.startswith("-") and order not in self.layout.mapping.fields
        return order[descending:], descending

    @cached_property
    def fields(self) -> tuple[str, ...]:
        return _once([*self.naming_fields, self._order[0], *self.layout.mapping.id, *self.where_fields])

    def in_order(self, rows: list[tuple[str, Texts]]) -> list[tuple[str, Texts]]:
        """Sort pairs of an id and its row. Raises ValueError or TypeError for damaged text."""
        mapping, (field, descending) = self.layout.mapping, self._order
        rows = sorted(rows, key=lambda it: id_order(mapping, [it[1][name] for name in mapping.id]))
        if not field:
            return rows

        def order(pair: tuple[str, Texts]) -> Any:
            return value_order(pair[1][field], mapping.fields[field].type)

        valued = sorted((it for it in rows if it[1][field] is not None), key=order, reverse=descending)
        return valued + [it for it in rows if it[1][field] is None]

    def order_sql(self) -> str:
        """Return ORDER BY terms that match `in_order`."""
        mapping, (field, descending) = self.layout.mapping, self._order
        if not field:
            return id_order_sql(mapping)
        first = value_order_sql(self.column(field), mapping.fields[field].type, descending=descending)
        return f"{first}, {id_order_sql(mapping)}"

    def places_sql(self, entries: str) -> str:
        """Return the entries with a `rank` in their list. A member that several rows give comes once."""
        rank = f"row_number() OVER (PARTITION BY key ORDER BY {self.order_sql()})"
        ranked = f"(SELECT *, {rank} AS rank FROM {entries})"
        if not self.may_share:
            return ranked
        return f"(FROM {ranked} QUALIFY rank = min(rank) OVER (PARTITION BY key, member))"


def cannot_follow(output: Output, reason: str) -> UsageError:
    """Return the error for a write that can't keep an output right, because a field isn't stored."""
    return UsageError(
        f"the output {output.name} of {output.layout.table} needs {', '.join(output.private_fields)}, "
        f"which isn't stored, and {reason}",
        hint="Nothing was written. Load the table's whole file instead.",
    )


_OPTIONS = ("member", "field", "value", "score", "fields", "order")

OUTPUT_KINDS: dict[str, type[Output]] = {
    kind.structure.redis_type: kind
    for kind in (StringOutput, SetOutput, SortedSetOutput, HashOutput, ListOutput)
}


def _once(names: Any) -> tuple[str, ...]:
    """Return the names that aren't empty, each once."""
    return tuple(dict.fromkeys(filter(None, names)))
