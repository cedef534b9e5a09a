"""Checking a mapping against the rules that the model's types can't express."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from etl.errors import UsageError, quoted, suggestion
from etl.limits import COLUMNS
from etl.mapping.faults import Fault, Place, Rules, spelled, table_name_faults, unknown_field_faults
from etl.mapping.model import CsvOptions, Field, FieldType, InputSpec, Mapping
from etl.mapping.names import header_key
from etl.mapping.settings import checked_delimiter, checked_encoding, checked_pattern
from etl.mapping.values import check_value, default_value, limits, read_value
from etl.mapping.variables import VARIABLE, quoted_variables
from etl.values.durations import parse_duration
from etl.values.stored import NUMBER_TYPES, ORDERED_TYPES, SCALAR_TYPES, value_order
from etl.values.times import read_declared

MOST_FIELDS = 3_000
MOST_INDEXES = 1_000
MOST_EXPRESSION_WORDS = 30_000
MOST_MARKER_CHARACTERS = 10_000
"""In one list of `nulls`, or of the words that mean delete. Every cell is compared with all of them."""

_TYPES_TAKING: dict[str, tuple[FieldType, ...]] = {
    "format": ("date", "datetime"),
    "timezone": ("datetime",),
    "decimal": NUMBER_TYPES,
    "percent": NUMBER_TYPES,
    "currency": NUMBER_TYPES,
    "min": ORDERED_TYPES,
    "max": ORDERED_TYPES,
    "one_of": SCALAR_TYPES,
    "references": SCALAR_TYPES,
}
_NEST_TAKES = ("nest", "by", "fields", "optional", "stored")
_NEST_EXAMPLE = (
    "Write {nest: TABLE, by: FIELD}, where `by` is the field of that table that holds this row's id."
)
_MAY_BE_EMPTY = ("nulls", "spaces", "columns", "delete")


def faults(mapping: Mapping, rules: Rules) -> Iterator[Fault]:
    """Give the mapping's faults. Take only the first, since each rule counts on those before it."""
    yield from _size_faults(mapping)
    indexes = {name: index.given() for name, index in mapping.indexes.items()}
    yield from _text_faults(msgspec.to_builtins(mapping) | {"indexes": indexes}, ())
    yield from table_name_faults(mapping.table, ("table",))
    yield from _setting_faults(mapping)
    yield from _csv_faults(mapping.csv)
    yield from _input_faults(mapping.input) if mapping.input else ()
    yield from _field_name_faults(mapping)
    for name, field in mapping.fields.items():
        yield from _field_faults(field, ("fields", name))
        yield from _relation_faults(mapping, name, field)
        yield from _value_faults(mapping, field, ("fields", name))
    yield from _id_faults(mapping)
    yield from _row_number_faults(mapping)
    yield from _expiry_faults(mapping)
    yield from _private_faults(mapping)
    yield from _variable_faults(mapping)
    yield from rules(mapping)


def _size_faults(mapping: Mapping) -> Iterator[Fault]:
    if not mapping.fields:
        yield Fault.at(("fields",), "is empty", "List the fields under it, indented, as `NAME: {}`.")
    if len(mapping.fields) > MOST_FIELDS:
        yield Fault.at(("fields",), f"has over {MOST_FIELDS:,} entries", "Map only the columns you need.")
    if len(mapping.outputs) > MOST_INDEXES:
        yield Fault.at(("outputs",), f"has over {MOST_INDEXES:,} entries", "List only what is read.")
    if len(mapping.indexes) > MOST_INDEXES:
        yield Fault.at(("indexes",), f"has over {MOST_INDEXES:,} entries", "Index only what you query.")
    if len(mapping.csv.columns) > COLUMNS:
        yield Fault.at(("csv", "columns"), f"has over {COLUMNS:,} entries", "No file can have more columns.")
    for place, text in mapping.expressions.items():
        if len(re.findall(r"'[^']*'|\w+", text)) > MOST_EXPRESSION_WORDS:
            hint = "Move a long list into a table, and use `lookup`."
            yield Fault.at(place, f"has over {MOST_EXPRESSION_WORDS:,} names and values", hint)
    markers: dict[Place, tuple[str, ...]] = {
        ("nulls",): mapping.nulls,
        ("op", "delete"): mapping.op.delete if mapping.op else (),
        **{("fields", name, "nulls"): field.nulls for name, field in mapping.fields.items()},
    }
    for keys, words in markers.items():
        if sum(map(len, words)) > MOST_MARKER_CHARACTERS:
            hint = "List only the markers that the files use. To test a pattern, use `expr` or `where`."
            yield Fault.at(keys, f"has over {MOST_MARKER_CHARACTERS:,} characters", hint)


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


def _setting_faults(mapping: Mapping) -> Iterator[Fault]:
    for key, text in (("ttl", mapping.ttl), ("max_age", mapping.max_age), ("recheck", mapping.recheck)):
        try:
            if text is not None and parse_duration(text) < 0.001:
                yield Fault.at((key,), "must be above zero", "Leave it out for no limit.")
        except UsageError as error:
            yield Fault((key,), error.message, error.hint or "")
    for key, text in (("max_deletes", mapping.max_deletes), ("max_changes", mapping.max_changes)):
        if text is not None and not re.fullmatch(r"[0-9]{1,18}|(100|[0-9]{1,2}(\.[0-9]+)?)%", text):
            hint = "Write a share of up to 100%, such as 10%, or a number of rows, such as 500."
            yield Fault.at((key,), f"can't be {quoted(text)}", hint)
    if mapping.max_rate is not None and mapping.max_rate < 1:
        yield Fault.at(("max_rate",), "must be above zero", "Leave it out for no limit.")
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
    checks = {"delimiter": checked_delimiter, "encoding": checked_encoding, "skip": checked_pattern}
    for key, check in checks.items():
        try:
            if given := getattr(csv, key):
                check(given)
        except UsageError as error:
            yield Fault(("csv", key), error.message, error.hint or "")


def _input_faults(spec: InputSpec) -> Iterator[Fault]:
    kinds = [key for key in ("file", "database", "command") if getattr(spec, key)]
    if len(kinds) != 1:
        yield Fault.at(
            ("input",), "takes one of file, database and command", "Say where the data comes from."
        )
    reads = [key for key in ("query", "table") if getattr(spec, key)]
    if spec.database and len(reads) != 1:
        yield Fault.at(("input",), "takes one of query and table", "Say what to read from the database.")
    if reads and not spec.database:
        yield Fault.at(("input", reads[0]), "is only for a database", "Remove it, or give `database`.")
    if spec.query and VARIABLE.search(spec.query) and not VARIABLE.fullmatch(spec.query):
        hint = "A variable's text could change the statement. Work the value out in SQL, or use `command`."
        yield Fault.at(("input", "query"), "can't hold a variable", hint)
    try:
        if spec.timeout and not parse_duration(spec.timeout):
            yield Fault.at(("input", "timeout"), "must be above zero", "Leave it out for the default.")
    except UsageError as error:
        yield Fault(("input", "timeout"), error.message, error.hint or "")


def _field_name_faults(mapping: Mapping) -> Iterator[Fault]:
    seen: dict[str, str] = {}
    for name in mapping.fields:
        if (first := seen.setdefault(header_key(name), name)) != name:
            message = f"the fields {quoted(first)} and {quoted(name)} differ only in case, spaces or _"
            yield Fault(("fields", name), message, "Rename one; `from` says which column it reads.")


def _field_faults(field: Field, place: Place) -> Iterator[Fault]:
    for key, types in _TYPES_TAKING.items():
        if getattr(field, key) not in (None, False, ()) and field.type not in types:
            hint = f"Remove it, or set the field's type to {' or '.join(types)}."
            yield Fault.at((*place, key), f"doesn't apply to the type {field.type}", hint)
    yield from _timezone_faults(field.timezone, (*place, "timezone"))
    if field.format and not _spells_dates(field.format):
        hint = 'Use the codes of strptime, in quotes: "%d/%m/%Y" or "%Y-%m-%d %H:%M:%S".'
        yield Fault.at((*place, "format"), f"{quoted(field.format)} doesn't spell a date", hint)
    try:
        re.compile(field.pattern or "")
    except (re.error, OverflowError, RecursionError) as error:
        hint = "Mend it, and put it in single quotes so that its backslashes stay."
        yield Fault.at((*place, "pattern"), f"is not a regular expression: {error}", hint)


def _spells_dates(format: str) -> bool:
    """Say whether a date survives the format, at least as its month or year. `%d/%M/%Y` reads minutes."""
    moment = read_declared(datetime(2001, 2, 3, 4, 5, 6, tzinfo=UTC).strftime(format), format)
    coarse = () if re.search("%[dM]", format) else ("2001-02-01", "2001-01-01")
    return moment is not None and moment.value.date().isoformat() in ("2001-02-03", *coarse)


def _relation_faults(mapping: Mapping, name: str, field: Field) -> Iterator[Fault]:
    place = ("fields", name)
    example = "Write {lookup: TABLE.FIELD, by: FIELD}, where `by` holds the other row's id."
    if field.references is not None:
        yield from table_name_faults(field.references, (*place, "references"))
    if field.nest is not None:
        yield from _nest_faults(mapping, field, place)
        return
    if field.fields:
        yield Fault.at(place, "has fields but no nest", _NEST_EXAMPLE)
    if field.expr is not None and (field.lookup or field.columns):
        yield Fault.at(place, f"has both expr and {'lookup' if field.lookup else 'from'}", "Keep one.")
    if (field.lookup is None) != (field.by is None):
        yield Fault.at(place, "has lookup but no by" if field.lookup else "has by but no lookup", example)
    if field.lookup_target and field.by:
        table, target = field.lookup_target
        if not target:
            yield Fault.at((*place, "lookup"), "names no field of the other table", example)
        yield from table_name_faults(table, (*place, "lookup"))
        yield from unknown_field_faults(mapping, field.by, (*place, "by"))
        if table == mapping.table:
            yield from unknown_field_faults(mapping, target, (*place, "lookup"))
        if field.by == name:
            yield Fault.at((*place, "by"), "names the field itself", example)


def _nest_faults(mapping: Mapping, field: Field, place: Place) -> Iterator[Fault]:
    yield from table_name_faults(field.nest or "", (*place, "nest"))
    if field.by is None:
        yield Fault.at(place, "has nest but no by", _NEST_EXAMPLE)
    given = msgspec.to_builtins(field)
    for key in [key for key in given if key not in _NEST_TAKES and (key, given[key]) != ("type", "json")]:
        yield Fault.at((*place, key), "doesn't apply to a field that has nest", "Remove it.")
    if field.nest == mapping.table:
        yield Fault.at((*place, "nest"), "names this table itself", "Nest the rows of another table.")
    if len(set(field.fields)) < len(field.fields):
        yield Fault.at((*place, "fields"), "names a field twice", "Keep one.")


def _value_faults(mapping: Mapping, field: Field, place: Place) -> Iterator[Fault]:
    """Check that `min`, `max`, `default` and `one_of` are of the field's type, and agree."""
    choices = [(("one_of", number), choice) for number, choice in enumerate(field.one_of)]
    for keys, text in [(("min",), field.min), (("max",), field.max), (("default",), field.default), *choices]:
        try:
            if text is not None:
                read_value(text, field, mapping)
        except ValueError as error:
            hint = f"Give a value of the field's type, {field.type}."
            yield Fault((*place, *keys), f"{spelled((*place, *keys))}: {quoted(text or '')} {error}", hint)
    least, most, _ = limits(field, mapping)
    if least and most and value_order(least, field.type) > value_order(most, field.type):
        yield Fault.at((*place, "min"), "is above max", "Swap them.")
    try:
        if default := default_value(field, mapping):
            check_value(default, field, mapping)
    except ValueError as error:
        message = f"{spelled(place)}.default: {quoted(field.default or '')} {error}"
        yield Fault((*place, "default"), message, "Change the default, or the check that refuses it.")


def _id_faults(mapping: Mapping) -> Iterator[Fault]:
    if not mapping.id:
        yield Fault.at(("id",), "is empty", "Name the field, or the fields, that tell rows apart.")
    for number, name in enumerate(mapping.id):
        place = ("id", number)
        yield from unknown_field_faults(mapping, name, place)
        if name in mapping.id[:number]:
            yield Fault.at(place, f"names {quoted(name)} twice", "Keep one.")
        if mapping.fields[name].computed:
            hint = "An id comes from the file's columns. List several to join them: id: [A, B]."
            yield Fault.at(place, f"names {quoted(name)}, which is computed", hint)
        if mapping.fields[name].type not in SCALAR_TYPES:
            yield Fault.at(
                place, f"names {quoted(name)}, which is json", "Give it another type, such as text."
            )
        if not mapping.fields[name].stored:
            hint = "An id is part of its row's key. Choose another id, or remove `stored: false`."
            yield Fault.at(place, f"names {quoted(name)}, which is not to be stored", hint)


def _row_number_faults(mapping: Mapping) -> Iterator[Fault]:
    """Check that nothing relies on a row's number, which changes when a line is added above it."""
    for name, field in mapping.fields.items():
        if field.row_number and (mapping.id != (name,) or field != Field(type="int", row_number=True)):
            hint = f"Write `id: {name}`, and `{name}: {{type: int, row_number: true}}` under fields."
            yield Fault.at(("fields", name), "numbers the rows, so it must be a plain int and the id", hint)
    if not mapping.numbered:
        return
    hint = "Remove it, or let `id` name the columns that identify a row."
    if mapping.mode == "merge" or mapping.op:
        yield Fault.at(("op",) if mapping.op else ("mode",), "needs an id, but the rows are numbered", hint)
    for name, field in mapping.fields.items():
        if field.nest:
            yield Fault.at(("fields", name), "needs an id to nest by, but the rows are numbered", hint)
        if mapping.table in (field.references, field.lookup_target and field.lookup_target[0]):
            yield Fault.at(("fields", name), "refers to this table, but its rows are numbered", hint)


def _expiry_faults(mapping: Mapping) -> Iterator[Fault]:
    if (name := mapping.expires) is None:
        return
    yield from unknown_field_faults(mapping, name, ("expires",))
    if (type := mapping.fields[name].type) not in ("date", "datetime"):
        hint = "Set that field's type to date or datetime. For one deadline for the whole table, use `ttl`."
        yield Fault.at(("expires",), f"names {quoted(name)}, which is {type}", hint)
    if not mapping.fields[name].stored:
        yield Fault.at(
            ("expires",), f"names {quoted(name)}, which isn't stored", "Remove its `stored: false`."
        )


def _private_faults(mapping: Mapping) -> Iterator[Fault]:
    """Check that nothing needs the stored value of a field with `stored: false`."""
    uses: dict[Place, str | None] = {}
    for name, field in mapping.fields.items():
        table, target = field.lookup_target or (None, None)
        uses["fields", name, "by"] = field.by if table else None
        uses["fields", name, "lookup"] = target if table == mapping.table else None
        uses["fields", name, "references"] = name if field.references else None
    private = mapping.private_fields
    for place, used in uses.items():
        if used in private:
            yield Fault.at(
                place, f"needs {quoted(used)} to be stored", "Remove that field's `stored: false`."
            )


def _variable_faults(mapping: Mapping) -> Iterator[Fault]:
    """Refuse a variable where it would be taken for plain text."""
    for place, text in mapping.expressions.items():
        for name in quoted_variables(text):
            hint = (
                f"Write it without them: 'a' || ${{{name}}}. For the plain text, write '$' || '{{{name}}}'."
            )
            yield Fault.at(place, f"has ${{{name}}} inside quotes", hint)
    for name, field in mapping.fields.items():
        if found := VARIABLE.search(field.default or ""):
            hint = f'Use an expression instead, such as expr: "coalesce(FIELD, {found[0]})".'
            yield Fault.at(("fields", name, "default"), "can't hold a variable", hint)
