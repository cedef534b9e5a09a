"""The rules that a mapping's types can't express. Each fault names its place, so that it can get a line."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import msgspec

from etl.errors import UsageError, quoted, suggestion
from etl.mapping.durations import parse_duration
from etl.mapping.headers import header_key
from etl.mapping.model import CsvOptions, Field, FieldType, Index, Mapping
from etl.mapping.names import NEGATION, QUERY_FLAGS, is_built_in_flag, is_name
from etl.store.keys import RESERVED_PREFIX, Keys, Pattern, index_pattern, row_pattern
from etl.store.kinds import KINDS

MOST_FIELDS = 10_000
MOST_INDEXES = 1_000

Place = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""

_CHOICES_SHOWN = 25
_NAME_HINT = "Use letters, digits, _ and - only, and don't start with -."
_ORDERED: tuple[FieldType, ...] = ("int", "decimal", "date", "datetime")
_TYPES_TAKING: dict[str, tuple[FieldType, ...]] = {
    "format": ("date", "datetime"),
    "timezone": ("datetime",),
    "decimal": ("int", "decimal"),
    "min": _ORDERED,
    "max": _ORDERED,
}
_EVERY_INDEX_TAKES = ("field", "type", "key", "member")
_MAY_BE_EMPTY = ("nulls", "spaces", "columns", "delete")


class Fault(NamedTuple):
    place: Place
    message: str
    hint: str

    @classmethod
    def at(cls, place: Place, reason: str, hint: str) -> "Fault":
        return cls(place, f"{spelled(place)} {reason}", hint)


def spelled(place: Place) -> str:
    return ".".join(key for key in place if isinstance(key, str))


def choices_hint(word: str, choices: Collection[str]) -> str:
    if close := suggestion(word, choices):
        return f"Did you mean {close}?"
    shown = [choice if len(choice) > 1 else quoted(choice) for choice in list(choices)[:_CHOICES_SHOWN]]
    return f"Use one of: {', '.join(shown)}{', …' if len(choices) > len(shown) else '.'}"


def faults(mapping: Mapping) -> Iterator[Fault]:
    """Take only the first: each rule counts on those before it."""
    yield from _size_faults(mapping)
    yield from _text_faults(msgspec.to_builtins(mapping), ())
    yield from _table_name_faults(mapping.table, ("table",))
    yield from _setting_faults(mapping)
    yield from _csv_faults(mapping.csv)
    yield from _field_name_faults(mapping)
    for name, field in mapping.fields.items():
        yield from _field_faults(field, ("fields", name))
        yield from _relation_faults(mapping, name, field)
        yield from _value_faults(mapping, field, ("fields", name))
    yield from _id_faults(mapping)
    for name, index in mapping.indexes.items():
        yield from _index_faults(mapping, name, index)
    yield from _key_faults(mapping)


def _size_faults(mapping: Mapping) -> Iterator[Fault]:
    if not mapping.fields:
        yield Fault.at(("fields",), "is empty", "List the fields under it, indented, as `NAME: {}`.")
    if len(mapping.fields) > MOST_FIELDS:
        yield Fault.at(("fields",), f"has over {MOST_FIELDS:,} entries", "Map only the columns you need.")
    if len(mapping.indexes) > MOST_INDEXES:
        yield Fault.at(("indexes",), f"has over {MOST_INDEXES:,} entries", "Index only what you query.")


def _text_faults(value: Any, place: Place) -> Iterator[Fault]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _text_faults(key, (*place, key))
            yield from _text_faults(item, (*place, key))
    elif isinstance(value, list | tuple):
        for number, item in enumerate(value):
            yield from _text_faults(item, (*place, number))
    elif value == "" and not spelled(place).endswith(_MAY_BE_EMPTY):
        yield Fault.at(place, "is empty", "Fill it in, or leave it out.")
    elif isinstance(value, str) and not value.isprintable() and re.search("[\0\ud800-\udfff]", value):
        yield Fault(place, f"{quoted(value)} holds a NUL or a broken character", "Remove it.")


def _table_name_faults(name: str, place: Place) -> Iterator[Fault]:
    if not is_name(name):
        yield Fault(place, f"{quoted(name)} can't be the name of a table", _NAME_HINT)


def _unknown_field_faults(mapping: Mapping, name: str, place: Place) -> Iterator[Fault]:
    if name not in mapping.fields:
        yield Fault.at(place, f"names {quoted(name)}, which is no field", choices_hint(name, mapping.fields))


def _setting_faults(mapping: Mapping) -> Iterator[Fault]:
    for key, text in (("ttl", mapping.ttl), ("max_age", mapping.max_age)):
        try:
            if text is not None and parse_duration(text) < 0.001:
                yield Fault.at((key,), "must be above zero", "Leave it out for no limit.")
        except UsageError as error:
            yield Fault((key,), error.message, error.hint or "")
    if not re.fullmatch(r"[0-9]{1,18}|(100|[0-9]{1,2}(\.[0-9]+)?)%", mapping.max_deletes):
        hint = "Write a share of up to 100%, such as 10%, or a number of rows, such as 500."
        yield Fault.at(("max_deletes",), f"can't be {quoted(mapping.max_deletes)}", hint)
    if mapping.op and not mapping.op.delete:
        yield Fault.at(("op", "delete"), "is empty", "List the values that mean delete, such as [D].")
    yield from _timezone_faults(mapping.timezone, ("timezone",))


def _timezone_faults(name: str | None, place: Place) -> Iterator[Fault]:
    if name is None:
        return
    import zoneinfo

    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        close = suggestion(name, zoneinfo.available_timezones())
        hint = f"Did you mean {close}?" if close else "Use a name such as Europe/Paris or UTC."
        yield Fault(place, f"{quoted(name)} is not a time zone", hint)


def _csv_faults(csv: CsvOptions) -> Iterator[Fault]:
    try:
        "".encode(csv.encoding or "utf-8")
    except (LookupError, ValueError):
        hint = "Use a name that Python knows, such as cp1252, latin-1 or utf-16."
        yield Fault(("csv", "encoding"), f"{quoted(csv.encoding or '')} is not a text encoding", hint)


def _field_name_faults(mapping: Mapping) -> Iterator[Fault]:
    seen: dict[str, str] = {}
    for name in mapping.fields:
        if (first := seen.setdefault(header_key(name), name)) != name:
            message = f"the fields {quoted(first)} and {quoted(name)} differ only in case, spaces or _"
            yield Fault(("fields", name), message, "Rename one; `from` says which column it reads.")


def _field_faults(field: Field, place: Place) -> Iterator[Fault]:
    for key, types in _TYPES_TAKING.items():
        if getattr(field, key) is not None and field.type not in types:
            hint = f"Remove it, or set the field's type to {' or '.join(types)}."
            yield Fault.at((*place, key), f"doesn't apply to the type {field.type}", hint)
    yield from _timezone_faults(field.timezone, (*place, "timezone"))
    try:
        re.compile(field.pattern or "")
    except (re.error, OverflowError, RecursionError) as error:
        hint = "Mend it, and put it in single quotes so that its backslashes stay."
        yield Fault.at((*place, "pattern"), f"is not a regular expression: {error}", hint)


def _relation_faults(mapping: Mapping, name: str, field: Field) -> Iterator[Fault]:
    place = ("fields", name)
    example = "Write {lookup: TABLE.FIELD, by: FIELD}, where `by` holds the other row's id."
    if field.references is not None:
        yield from _table_name_faults(field.references, (*place, "references"))
    if field.expr is not None and (field.lookup or field.columns):
        yield Fault.at(place, f"has both expr and {'lookup' if field.lookup else 'from'}", "Keep one.")
    if (field.lookup is None) != (field.by is None):
        yield Fault.at(place, "has lookup but no by" if field.lookup else "has by but no lookup", example)
    if field.lookup_target and field.by:
        table, target = field.lookup_target
        if not target:
            yield Fault.at((*place, "lookup"), "names no field of the other table", example)
        yield from _table_name_faults(table, (*place, "lookup"))
        yield from _unknown_field_faults(mapping, field.by, (*place, "by"))
        if table == mapping.table:
            yield from _unknown_field_faults(mapping, target, (*place, "lookup"))
        if field.by == name:
            yield Fault.at((*place, "by"), "names the field itself", example)


def _value_faults(mapping: Mapping, field: Field, place: Place) -> Iterator[Fault]:
    yield from ()


def _id_faults(mapping: Mapping) -> Iterator[Fault]:
    if not mapping.id:
        yield Fault.at(("id",), "is empty", "Name the field, or the fields, that tell rows apart.")
    for number, name in enumerate(mapping.id):
        place = ("id", number)
        yield from _unknown_field_faults(mapping, name, place)
        if name in mapping.id[:number]:
            yield Fault.at(place, f"names {quoted(name)} twice", "Keep one.")
        if mapping.fields[name].expr or mapping.fields[name].lookup:
            hint = "An id comes from the file's columns. List several to join them: id: [A, B]."
            yield Fault.at(place, f"names {quoted(name)}, which is computed", hint)


def _index_faults(mapping: Mapping, name: str, index: Index) -> Iterator[Fault]:
    place = ("indexes", name)
    if not is_name(name):
        yield Fault(place, f"the index name {quoted(name)} can't be a flag", _NAME_HINT)
    if is_built_in_flag(name):
        hint = f"Rename it. These are taken: {', '.join(sorted(QUERY_FLAGS))} and {NEGATION}…"
        yield Fault(place, f"the index {quoted(name)} is named like a flag that `etl query` has", hint)
    yield from _unknown_field_faults(mapping, index.field, (*place, "field"))
    if index.type not in KINDS:
        yield Fault.at((*place, "type"), f"can't be {quoted(index.type)}", choices_hint(index.type, KINDS))
    kind, type = KINDS[index.type], mapping.fields[index.field].type
    if type not in kind.field_types:
        hint = f"Set the field's type to {' or '.join(kind.field_types)}, or change the index's type."
        yield Fault.at(place, f"is a {kind.name} index, but {quoted(index.field)} is {type}", hint)
    for key in msgspec.to_builtins(index):
        if key not in (*_EVERY_INDEX_TAKES, *kind.options):
            takers = " or ".join(other.name for other in KINDS.values() if key in other.options)
            hint = f"Remove it, or set the index's type to {takers}."
            yield Fault.at((*place, key), f"doesn't apply to a {kind.name} index", hint)
    if index.split is not None and type != "text":
        hint = "Remove it, or set the field's type to text."
        yield Fault.at((*place, "split"), f"needs text, but {quoted(index.field)} is {type}", hint)
    if index.order is not None:
        yield from _unknown_field_faults(mapping, index.order, (*place, "order"))


def _key_faults(mapping: Mapping) -> Iterator[Fault]:
    rows = row_pattern(mapping)
    yield from _pattern_faults(rows, "{id}", ("key",) if mapping.key else ("table",))
    users = {rows: "the rows"}
    if mapping.changes:
        users[Pattern(Keys().changes(mapping.table, 0))] = "the stream of changes"
    for name, index in mapping.indexes.items():
        place, per_value = ("indexes", name, "key"), KINDS[index.type].operator == "equal"
        pattern = index_pattern(mapping, name, per_value=per_value)
        yield from _pattern_faults(pattern, "{value}" if per_value else None, place)
        if pattern in users:
            yield Fault.at(place, f"gives the same keys as {users[pattern]}", "Give it a key of its own.")
        users[pattern] = f"the index {quoted(name)}"


def _pattern_faults(pattern: Pattern, placeholder: str | None, place: Place) -> Iterator[Fault]:
    hint = f'Write it as key: "NAME:{placeholder}".' if placeholder else "Write it as key: NAME."
    if placeholder and not pattern.variable:
        yield Fault.at(place, f"must hold {placeholder}", hint)
    if not placeholder and pattern.variable:
        yield Fault.at(place, "can't hold {value}, since this index is a single key", hint)
    # Redis Cluster would read other braces as a hash tag.
    if {"{", "}"} & set(pattern.before + pattern.after):
        yield Fault.at(place, f"can hold no braces{f' but one {placeholder}' if placeholder else ''}", hint)
    if pattern.overlaps(Pattern(RESERVED_PREFIX, variable=True)):
        yield Fault.at(place, f"could give keys under {RESERVED_PREFIX}, where etl keeps its records", hint)
