"""The order in which a mapping's fields can be worked out. DuckDB is imported only for `expr` and `where`."""

import graphlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from etl.errors import UsageError, option, suggestion
from etl.mapping.model import Field, Mapping
from etl.mapping.names import fields_hint
from etl.mapping.values import has_rules
from etl.mapping.variables import value_of
from etl.values.stored import to_text

if TYPE_CHECKING:
    from etl.transform.expression import Expression


class Needs(NamedTuple):
    """What a value is worked out from, seen through any private fields that are computed on the way."""

    stored: list[str]
    private: list[str]
    """The fields that only a file or a caller can give."""
    unset: list[str]
    """The variables that this recipe has no value for."""
    related: bool
    """A private field on the way comes from another table, so nothing shows whether it has changed."""

    @property
    def may_lack(self) -> bool:
        """Whether a stored row alone isn't enough to work the value out."""
        return bool(self.private or self.unset)


class Recipe:
    """A mapping's lookups, expressions and `where`, and the order in which to work out its fields."""

    def __init__(self, mapping: Mapping, *, from_file: bool = False) -> None:
        """Variables are read only for a mapping `from_file`: whoever can write to Redis could name any."""
        self.mapping = mapping
        self._values = tuple((name, _text_of(name)) for name in mapping.variables) if from_file else ()
        fields = mapping.fields
        self.lookups = {name: field.lookup_target for name, field in fields.items() if field.lookup_target}
        self.expressions = {
            name: self.compile(field.expr, f"fields.{name}.expr")
            for name, field in fields.items()
            if field.expr
        }
        self.where = self.compile(mapping.where, "where", condition=True) if mapping.where else None
        self.inputs = {name: self._inputs(name) for name in fields}
        """For each field, the fields that it is worked out from."""
        try:
            self.order = list(graphlib.TopologicalSorter(self.inputs).static_order())
        except graphlib.CycleError as error:
            raise UsageError(
                f"fields of {mapping.table} form a cycle: {' → '.join(error.args[1][::-1])}",
                hint="Take one of them from a column of the file.",
            ) from None
        if mapping.expires:
            self._put_before_own_lookups(mapping.expires)
        self.before_where = self.behind([*mapping.id, *(self.where.fields if self.where else ())])
        self.after_where = [name for name in self.order if name not in self.before_where]
        self.plain = {name for name, it in fields.items() if it.stored and not (it.computed or it.default)}
        """The fields whose values stay as they are given."""
        self.checked = {name: it for name, it in fields.items() if has_rules(it) or it.references}
        """The fields whose values can be refused."""
        self.secret = set(mapping.private_fields)
        """The fields whose values no message may show: private ones, and all that they or a variable feed."""
        for name in self.order:
            if name in self.expressions and self.reads_secrets(self.expressions[name]):
                self.secret.add(name)

    def reads_secrets(self, expression: "Expression") -> bool:
        """Say whether an expression reads a variable, or a field whose value no message may show."""
        return bool(expression.variables) or not self.secret.isdisjoint(expression.fields)

    def needs(self, names: Iterable[str], unset: Iterable[str] = ()) -> Needs:
        """Return what it takes to know these fields, and the variables `unset`."""
        seen, waiting, variables = set(), list(names), set(unset)
        while waiting:
            if (name := waiting.pop()) not in seen:
                seen.add(name)
                if not self.mapping.fields[name].stored and name in self.expressions:
                    waiting += self.expressions[name].fields
                    variables.update(self.expressions[name].unset)
        fields = {name: self.mapping.fields[name] for name in sorted(seen)}
        return Needs(
            [name for name, field in fields.items() if field.stored],
            [name for name, field in fields.items() if field.input_only],
            sorted(variables),
            any(not field.stored and field.other_tables for field in fields.values()),
        )

    def ahead(self, names: Iterable[str]) -> set[str]:
        """Return these fields and all that are worked out from them."""
        found = set(names)
        for name in self.order:
            if not found.isdisjoint(self.inputs[name]):
                found.add(name)
        return found

    def behind(self, names: Iterable[str]) -> list[str]:
        """Return these fields and all that they are worked out from, in working order."""
        needed = set(names)
        for name in reversed(self.order):
            if name in needed:
                needed.update(self.inputs[name])
        return [name for name in self.order if name in needed]

    def output_where(self, output: str) -> "Expression":
        """Return an output's `where`. It is compiled on first use, so that other writes need no DuckDB."""
        return self.compile(
            self.mapping.outputs[output].where or "", f"outputs.{output}.where", condition=True
        )

    def _inputs(self, name: str) -> list[str]:
        if name in self.expressions:
            return list(self.expressions[name].fields)
        if name not in self.lookups:
            return []
        table, target = self.lookups[name]
        by = self.mapping.fields[name].by or ""
        if table != self.mapping.table:
            return [by]
        if target not in self.mapping.fields:
            raise no_such_target(self.mapping, name, self.mapping)
        return [by, target, *self.mapping.id]

    def _put_before_own_lookups(self, deadline: str) -> None:
        """Work the deadline out before each lookup in the same table, which must not see expired rows."""
        first = self.behind([deadline])
        self.order = [*dict.fromkeys([*first, *self.order])]
        for name, (table, _) in self.lookups.items():
            if table != self.mapping.table:
                continue
            if name in first:
                raise UsageError(
                    f"`expires` of {table} needs {name}, a lookup that needs to know which rows have expired",
                    hint="Take the time from a column of the file, or from another table.",
                )
            self.inputs[name].append(deadline)

    def compile(self, text: str, key: str, *, condition: bool = False) -> "Expression":
        """Compile one of the mapping's expressions. `key` is its place, for errors."""
        from etl.transform.expression import compiled

        types = tuple((name, field.type) for name, field in self.mapping.fields.items())
        return compiled(text, f"{key} of {self.mapping.table}", types, self._values, condition=condition)


def _text_of(variable: str) -> str:
    try:
        return to_text(value_of(variable))
    except ValueError as error:
        raise UsageError(f"the variable {variable} {error}") from None


def is_null_when_left_out(field: Field) -> bool:
    """Say whether a new row may leave a private field out. The mapping then says what a null means."""
    return field.optional or field.required or field.default is not None


def lacks(mapping: Mapping, what: str, needs: Needs, missing: Iterable[str] = ()) -> UsageError:
    """Make the error for a write that can't work out `what`. `missing` are the private fields it lacks."""
    if needs.unset:
        return UsageError(
            f"{what} of {mapping.table} needs ${{{needs.unset[0]}}}, "
            "and a variable is read only for a mapping that comes from a file",
            hint="Nothing was written. Load a file with the table's mapping file. For a few rows, add "
            + option("merge")
            + ".",
        )
    names = " and ".join(missing or needs.private)
    return UsageError(
        f"{what} of {mapping.table} needs {names}, which isn't stored, and which this write doesn't give",
        hint=f"Nothing was written. Give {names} too, or load the whole file of {mapping.table}.",
    )


def nested_fields(mapping: Mapping, name: str, other: Mapping) -> list[str]:
    """Return the fields of `other` that each item of a nested field has, or raise UsageError."""
    field, stored = mapping.fields[name], other.stored_fields
    for wanted in (field.by or "", *field.fields):
        if wanted not in stored:
            message = f"{mapping.table}.{name} needs the field {wanted}, which {other.table} doesn't store"
            raise UsageError(message, hint=fields_hint(wanted, stored))
    return list(field.fields or stored)


def not_loaded(mapping: Mapping, name: str, table: str) -> UsageError:
    """Make the error for a field that needs a table which isn't in Redis."""
    return UsageError(
        f"{mapping.table}.{name} needs the table {table}, which isn't loaded",
        hint=f"Load {table} first, or in the same command.",
    )


def no_such_target(mapping: Mapping, name: str, other: Mapping) -> UsageError:
    """Make the error for a lookup of a field that the other table lacks."""
    lookup = mapping.fields[name].lookup or ""
    if (target := lookup.partition(".")[2]) in other.private_fields:
        message = f"{mapping.table}.{name} looks up {lookup}, which has `stored: false`"
        return UsageError(message, hint="Look up a field that is stored.")
    close = suggestion(target, other.fields)
    return UsageError(
        f"{mapping.table}.{name} looks up {lookup}, but {other.table} has no such field",
        hint=f"Did you mean {close}?" if close else f"Its fields are: {', '.join(other.fields)}.",
    )


def unknown_id(table: str) -> str:
    """Say why a reference is broken."""
    return f"is not an id in {table}"
