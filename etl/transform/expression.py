"""Compiling an `expr` or a `where` into exact SQL.

A row's numbers keep their own places, so its result is the same in a load, a merge and a single write.
"""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import duckdb

from etl.errors import UsageError, quoted, suggestion
from etl.mapping.model import FieldType
from etl.mapping.variables import replaced_in_sql, variables_in_sql
from etl.relation import literal, nullable_literal
from etl.transform import syntax
from etl.transform.padding import QUOTIENT_SCALE, Padding, cut_to_places
from etl.transform.syntax import Node
from etl.transform.typed import QUICK_DIGITS, cast_sql, scale_sql, whole_digits_sql
from etl.values.stored import MOST_SQL_DIGITS

_INEXACT = f"has a quotient that doesn't end within {QUOTIENT_SCALE} places; wrap it in round(…, 2)"
_TOO_LARGE = "has a number too large or too fine to compute exactly"
_TOO_DEEP = (RecursionError, duckdb.SerializationException)
_ROUNDERS = {"round", "round_even", "roundbankers", "floor", "ceil", "ceiling", "trunc"}
_CHANGING = (
    "now|today|ago|age|version|getenv|getvariable|txid_current|transaction_timestamp|local(time|timestamp)"
    "|(get_)?current_.*|random|.*uuid(v.)?|nextval|currval|setval|setseed|sleep_ms|stats|write_log|error"
    "|pg_.*|json_(de)?serialize_.*"
)
_LONGEST_REPEATED = 200
_WIDTHS = (9, QUICK_DIGITS, 28, MOST_SQL_DIGITS)

Size = tuple[int, int]
"""The digits that a number's type must hold, and how many of them follow the point."""


class Attempt(NamedTuple):
    """One way to compute some rows: the inputs as typed columns, and the result as text ('' for NULL)."""

    inputs: str
    result: str


class _Form(NamedTuple):
    """An expression as SQL. On padded decimals, it also needs these columns of each row's own places."""

    sql: str
    places: str = ""


class Expression:
    """A checked expression over one row. `fields` has the fields that it reads, each with its column."""

    def __init__(
        self, text: str, key: str, types: dict[str, FieldType], values: dict[str, str], *, condition: bool
    ) -> None:
        """`values` has the environment variables that may be read. Any other is null, and is in `unset`."""
        self.variables = variables_in_sql(text)
        self.unset = [name for name in self.variables if name not in values]
        # Each variable is a column of text, so nothing that it holds is ever parsed.
        self._variable_columns = {f"${{{name}}}": f"v{number}" for number, name in enumerate(self.variables)}
        self._variable_inputs = "".join(
            f", {nullable_literal(values.get(name))} AS v{number}"
            for number, name in enumerate(self.variables)
        )
        self._types = types
        self._condition = condition
        self._divides = False
        self._attempts: dict[tuple[_Form, tuple[Size, ...]], list[Attempt]] = {}
        self.fields: dict[str, str] = {}
        try:
            self._tree = tree = syntax.parse(replaced_in_sql(text, lambda name: f' "${{{name}}}" '))
            names = (node.get("type_name", "").lower() for node in syntax.descend(tree))
            read = {name.lower() for node in syntax.descend(tree) for name in node.get("column_names", ())}
            self._floats = bool({"double", "float", "real", "float4", "float8"} & set(names)) or any(
                type == "float" and name.lower() in read for name, type in types.items()
            )
            self._plain = _Form(syntax.unparse(self._exact(tree, frozenset(), rounded=False)))
            self._numbers = [name for name in self.fields if types[name] in ("int", "decimal")]
            self._bound(self._plain, [(9, 2)] * len(self._numbers))
        except _TOO_DEEP:
            raise UsageError(
                f"{key}: {quoted(text)} is nested too deeply",
                hint="Each operator of a chain is a level. Put brackets around every 50 terms of a long sum, "
                "or work a part out in another field.",
            ) from None
        except ValueError as error:
            raise UsageError(
                f"{key}: {quoted(text)} {error}",
                hint="Write DuckDB SQL over the row's fields, with 'text' and \"Field Name\" quoted so.",
            ) from None

    def attempts_for_all(self, sizes: Sequence[Size]) -> list[Attempt]:
        """Return ways to compute all rows at once, given each number's most whole digits and most places.

        Every row is computed with the most places, and its result is then cut to the places that its own
        numbers give. The list is empty for an expression whose places can't be told in advance.
        """
        parts = [part for whole, places in sizes for part in (max(whole + places, _WIDTHS[0]), places)]
        return self._attempts_of(self._padded, parts) if self._padded else []

    def number_columns(self) -> list[str]:
        """Return the columns of the exact numbers that it reads."""
        return [self.fields[name] for name in self._numbers]

    def sizes_sql(self) -> list[str]:
        """Return SQL for the two parts of the `Size` of each number that it reads."""
        parts = []
        for name in self._numbers:
            column = self.fields[name]
            scale = scale_sql(column) if self._types[name] == "decimal" else "0::BIGINT"
            digits = f"{whole_digits_sql(column)} + {scale}"
            widths = " ".join(f"WHEN {digits} <= {width} THEN {width}" for width in _WIDTHS)
            parts += [f"CASE WHEN strlen({column}) <= 9 THEN 9 {widths} ELSE 99 END", scale]
        return parts

    def attempts(self, parts: Sequence[int]) -> Iterator[Attempt]:
        """Give ways to compute rows for which `sizes_sql` gives `parts`. Try them in order."""
        yield from self._attempts_of(self._plain, parts)
        if len({*parts[1::2]}) < 2 or self._floats:
            return
        # With equal places in all the decimals, DuckDB needn't drop any to give two numbers one type.
        most = max(parts[1::2])
        padded = [
            (digits - places, most if self._types[name] == "decimal" else 0)
            for name, digits, places in zip(self._numbers, parts[::2], parts[1::2], strict=True)
        ]
        yield from self.attempts_for_all(padded)

    def _attempts_of(self, form: _Form, parts: Sequence[int]) -> list[Attempt]:
        sizes = tuple(zip(parts[::2], parts[1::2], strict=True))
        if (form, sizes) not in self._attempts:
            # DuckDB keeps a product of narrow types narrow: quick, but it can overflow.
            wide = [(max(digits, QUICK_DIGITS + 1), scale) for digits, scale in sizes]
            choices = [list(sizes), wide]
            if all(self._types[name] == "int" for name in self._numbers):
                choices.insert(0, [(max(digits, QUICK_DIGITS), 0) for digits, _ in sizes])
            found = []
            for choice in choices if all(digits <= MOST_SQL_DIGITS for digits, _ in sizes) else ():
                try:
                    found.append(self._bound(form, choice))
                except ValueError:
                    continue
            self._attempts[form, sizes] = list(dict.fromkeys(found))
        return self._attempts[form, sizes]

    def evaluate(self, values: Sequence[str | None], *, secret: bool = False) -> str | None:
        """Compute the result from one row's stored text of `fields`, or raise ValueError.

        With `secret`, the error leaves out DuckDB's own words, which may quote a value.
        """
        row = dict(zip(self.fields, values, strict=True))
        parts = []
        for name in self._numbers:
            whole, _, fraction = (row[name] or "").removeprefix("-").partition(".")
            digits = len(whole) + len(fraction)
            parts += [next((width for width in _WIDTHS if digits <= width), digits), len(fraction)]
        cells = "".join(
            f", {nullable_literal(row[name])} AS {column}" for name, column in self.fields.items()
        )
        reason = _TOO_LARGE
        for inputs, result in self.attempts(parts):
            try:
                return (
                    syntax.ask(f"SELECT {result} FROM (SELECT {inputs} FROM (SELECT 0 AS pos{cells}))")
                    or None
                )
            except duckdb.Error as error:
                reason = _reason(str(error), secret=secret)
        raise ValueError(reason)

    def _exact(
        self,
        node: Any,
        local: frozenset[str],
        *,
        rounded: bool,
        cuts: Mapping[int, Callable[[str], str]] = {},
    ) -> Any:
        """Rewrite a tree with columns for field names, and with divisions that avoid floating point.

        `cuts` are those of a `Padding`.
        """
        if isinstance(node, list):
            return [self._exact(branch, local, rounded=rounded, cuts=cuts) for branch in node]
        if not isinstance(node, dict):
            return node
        if cut := cuts.get(id(node)):
            uncut = self._exact({**node}, local, rounded=rounded, cuts=cuts)  # A copy has another id.
            return syntax.parse(cut(syntax.unparse(uncut)))
        kind, function = node.get("class"), node.get("function_name", "").lower()
        if kind in ("SUBQUERY", "WINDOW", "STAR", "PARAMETER", "POSITIONAL_REFERENCE"):
            raise ValueError("reaches beyond its row; use lookup: to read another")
        if re.fullmatch(_CHANGING, function) and not (function == "age" and len(node["arguments"]) == 2):
            raise ValueError(f"uses {function}(), which doesn't depend on the row alone")
        if kind == "COLUMN_REF":
            name, *members = node["column_names"]
            return node if name in local else {**node, "column_names": [self._column(name), *members]}
        if kind == "LAMBDA":
            local |= {name for part in syntax.descend(node["lhs"]) for name in part.get("column_names", ())}
        rounds = function in _ROUNDERS or kind in ("COMPARISON", "BETWEEN", "CAST")
        node = {
            key: self._exact(value, local, rounded=rounded or rounds, cuts=cuts)
            for key, value in node.items()
        }
        if function != "/" or self._floats:
            return node
        self._divides |= not rounded
        left, right = (syntax.unparse(argument["expression"]) for argument in node["arguments"])
        return syntax.parse(_quotient(left, right, rounded=rounded))

    @functools.cached_property
    def _padded(self) -> _Form | None:
        """The form for decimals that are padded with zeros, if the places of each row can be told."""
        decimals = {
            name.lower(): self.fields[name] for name in self._numbers if self._types[name] == "decimal"
        }
        types: dict[int, Node] = {}

        def type_of(node: Node) -> Node:
            if id(node) not in types:
                part = _Form(syntax.unparse(self._exact(node, frozenset(), rounded=True)))
                types[id(node)] = _type_of(
                    self._plan(part, [(9, 2)] * len(self._numbers))[1]["expressions"][0]
                )
            return types[id(node)]

        try:
            padding = Padding(self._tree, decimals, type_of)
            sql = syntax.unparse(self._exact(self._tree, frozenset(), rounded=False, cuts=padding.cuts))
        except (ValueError, *_TOO_DEEP):
            return None
        return _Form(sql, padding.inputs)

    def _column(self, name: str) -> str:
        if name in self._variable_columns:
            return self._variable_columns[name]
        names = list(self._types)
        matches = [name] if name in names else [known for known in names if known.lower() == name.lower()]
        if (
            not matches
            and re.fullmatch(_CHANGING, name.lower())
            and name.lower().startswith(("cur", "local"))
        ):
            raise ValueError(f"uses {name}, which doesn't depend on the row alone")
        if not matches:
            close = suggestion(name, names)
            raise ValueError(
                f"names {name}, which is no field" + (f" (did you mean {close}?)" if close else "")
            )
        return self.fields.setdefault(matches[0], f"f{names.index(matches[0])}")

    def _plan(self, form: _Form, sizes: Sequence[Size]) -> tuple[str, Node]:
        """Return the inputs with types of these sizes, and DuckDB's plan for an expression over them."""
        size_of = dict(zip(self._numbers, sizes, strict=True))
        inputs = f"pos{form.places}{self._variable_inputs}" + "".join(
            f", {cast_sql(column, self._types[name], *size_of.get(name, ()))} AS {column}"
            for name, column in self.fields.items()
        )
        nulls = "".join(f", NULL::VARCHAR AS {column}" for column in self.fields.values())
        return inputs, syntax.plan(f"SELECT {form.sql} FROM (SELECT {inputs} FROM (SELECT 0 AS pos{nulls}))")

    def _bound(self, form: _Form, sizes: Sequence[Size]) -> Attempt:
        """Give the inputs types of these sizes, and check that DuckDB's plan loses no digit."""
        inputs, plan = self._plan(form, sizes)
        for node in syntax.descend(plan):
            self._check(node)
        type = _type_of(plan["expressions"][0])["id"]
        if self._condition and type != "BOOLEAN":
            raise ValueError("is not a condition that is true or false")
        text = f"({form.sql})::VARCHAR"
        if type.startswith("TIMESTAMP"):
            text = f"replace(strftime(({form.sql})::TIMESTAMP, '%Y-%m-%dT%H:%M:%S.%fZ'), '.000000Z', 'Z')"
        elif type == "DECIMAL" and self._divides:
            text = rf"regexp_replace({text}, '\.0*$|(\.[0-9]*[1-9])0+$', '\1')"
        elif type == "DECIMAL" and form.places:
            text = cut_to_places(text, "places")
        return Attempt(inputs, f"coalesce({text}, '')")

    def _check(self, node: Node) -> None:
        operator = node.get("type")
        if str(operator).startswith("LOGICAL_") and operator not in (
            "LOGICAL_PROJECTION",
            "LOGICAL_DUMMY_SCAN",
        ):
            raise ValueError("works on many rows, where it must give one value for one row")
        if "expression_class" not in node:
            return
        type = _type_of(node)
        if type["id"] in ("DOUBLE", "FLOAT") and not self._floats:
            raise ValueError("would go through floating point; if near is enough, cast an input to DOUBLE")
        if operator != "OPERATOR_CAST" or type["id"] not in ("DECIMAL", "INTEGER", "BIGINT", "HUGEINT"):
            return
        [child] = node["children"]
        if isinstance(text := child.get("value", {}).get("value"), str) and "." in text:
            raise ValueError(f"has the number {literal(text)} in quotes, where it would be rounded")
        # To give two wide numbers one type, DuckDB drops places from one of them.
        target, source = type.get("type_info") or {}, _type_of(child).get("type_info") or {}
        if target.get("width") == MOST_SQL_DIGITS and source.get("scale", 0) > target["scale"]:
            raise ValueError(f"needs more than {MOST_SQL_DIGITS} digits; round() its parts")


@functools.lru_cache(maxsize=256)
def compiled(
    text: str,
    key: str,
    types: tuple[tuple[str, FieldType], ...],
    values: tuple[tuple[str, str], ...],
    *,
    condition: bool,
) -> Expression:
    """Compile an expression. Raises UsageError, naming `key`, unless it is an exact function of one row."""
    return Expression(text, key, dict(types), dict(values), condition=condition)


def _type_of(node: Node) -> Node:
    # DuckDB's plan gives no type for AND, OR and BETWEEN.
    if node.get("expression_class") in ("BOUND_CONJUNCTION", "BOUND_BETWEEN", "BOUND_COMPARISON"):
        return {"id": "BOOLEAN"}
    type: Node = node.get("return_type") or node.get("value", {}).get("type") or {"id": ""}
    return type


def _quotient(left: str, right: str, *, rounded: bool) -> str:
    """Return SQL for long division on the digits. It must be exact, unless it is then rounded or compared."""
    left, right = f"(({left}) * 1)::VARCHAR", f"(({right}) * 1)::VARCHAR"
    if len(left + right) <= _LONGEST_REPEATED:
        return _long_division(left, right, rounded=rounded)
    # Each operand is read several times, so a chain of divisions would grow by that factor at each step.
    quotient = _long_division("operands[1]", "operands[2]", rounded=rounded)
    return syntax.let("operands", f"[{left}, {right}]", quotient)


def _long_division(left: str, right: str, *, rounded: bool) -> str:
    shift = f"({QUOTIENT_SCALE} + strlen(split_part({right}, '.', 2)) - strlen(split_part({left}, '.', 2)))"
    top = f"(replace({left}, '.', '') || repeat('0', {shift}))::HUGEINT"
    bottom = f"(replace({right}, '.', '') || repeat('0', -{shift}))::HUGEINT"
    digits = f"{top} // {bottom}"
    if not rounded:
        # A cast that fails is the only error that TRY can catch; error() is volatile.
        digits = f"CASE WHEN {top} % {bottom} <> 0 THEN ('inexact' || {right})::HUGEINT ELSE {digits} END"
    unit = "0." + "1".rjust(QUOTIENT_SCALE, "0")
    return f"(({digits})::DECIMAL(34, 0) * {unit})::DECIMAL(34, {QUOTIENT_SCALE})"


def _reason(message: str, *, secret: bool) -> str:
    first = message.splitlines()[0]
    if "'inexact" in first:
        return _INEXACT
    if "by zero" in first:
        return "divides by zero; nullif(divisor, 0) gives a null instead"
    if "Overflow" in first:
        return _TOO_LARGE
    return "can't be computed" + ("" if secret else f": {first.partition('Error: ')[2] or first}")
