"""Compiling an `expr` or a `where` into exact SQL.

A row's numbers keep their own places, so its result is the same in a load, a merge and a single write.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import duckdb

from etl.errors import UsageError, quoted, suggestion
from etl.mapping.model import FieldType
from etl.mapping.variables import replaced_in_sql, variables_in_sql
from etl.relation import literal, nullable_literal
from etl.transform import syntax
from etl.transform.padding import QUOTIENT_SCALE, Padding, Spread, cut_to_places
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
    wide: bool = False
    """Whether its decimals have the types that hold the most digits."""


class Attempts(NamedTuple):
    """Ways to compute rows with several mixes of places at once. Try them in order."""

    ways: Sequence[Attempt] = ()
    final: bool = False
    """Whether a row that fails in all of them would also fail alone."""


class _Form(NamedTuple):
    """An expression as SQL. On padded decimals, it also needs columns with each row's own places."""

    sql: str
    inputs: str = ""
    places: str = ""
    """The column with the places of the result."""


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
        self._attempts: dict[tuple[_Form, tuple[Size, ...]], Attempt | None] = {}
        self._attempts_for_all: dict[tuple[Spread, ...], Attempts] = {}
        self.fields: dict[str, str] = {}
        try:
            tree = syntax.parse(replaced_in_sql(text, lambda name: f' "${{{name}}}" '))
            names = (node.get("type_name", "").lower() for node in syntax.descend(tree))
            read = {name.lower() for node in syntax.descend(tree) for name in node.get("column_names", ())}
            self._floats = bool({"double", "float", "real", "float4", "float8"} & set(names)) or any(
                type == "float" and name.lower() in read for name, type in types.items()
            )
            self._tries = any(node.get("type") == "OPERATOR_TRY" for node in syntax.descend(tree))
            self._tree = self._resolved(tree, frozenset(), rounded=False)
            self._plain = _Form(_sql(self._tree))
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

    def attempts_for_all(self, spreads: Sequence[tuple[int, int, int, int]]) -> Attempts:
        """Return ways to compute rows at once, given the `Spread` of each of its numbers among them.

        Every row is computed with the most places, and its result is then cut to the places that its own
        numbers give. There is no way if the numbers vary too much for that.
        """
        if (key := tuple(Spread(*it) for it in spreads)) not in self._attempts_for_all:
            try:
                self._attempts_for_all[key] = self._padded_attempts(key)
            except (ValueError, *_TOO_DEEP):
                self._attempts_for_all[key] = Attempts()
        return self._attempts_for_all[key]

    def _padded_attempts(self, spreads: Sequence[Spread]) -> Attempts:
        sizes = [(max(whole + most, _WIDTHS[0]), most) for whole, _, most, _ in spreads]

        def types_of(nodes: Sequence[Node], inputs: str) -> list[Node]:
            _, plan = self._plan(_Form(", ".join(map(_sql, nodes)), inputs), sizes)
            return [_type_of(expression) for expression in plan["expressions"]]

        padding = Padding(self._tree, dict(zip(self.number_columns(), spreads, strict=True)), types_of)
        form = _Form(_sql(padding.tree), padding.inputs, padding.places)
        ways = list(self._attempts_of(form, sizes))
        if padding.sees_widths:
            # A row that overflows a narrow type is computed with wide ones throughout, and that would show.
            narrow = padding.digits <= QUICK_DIGITS and not self._tries and any(not way.wide for way in ways)
            return Attempts(ways[:1] if narrow else ())
        fits = padding.digits <= MOST_SQL_DIGITS and any(way.wide for way in ways)
        # `try` would turn an overflow that only the padding causes into a null.
        return Attempts(ways, fits) if fits or not self._tries else Attempts()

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
            widths = " ".join(f"WHEN {digits} <= {width} THEN {width}" for width in self._widths(name))
            parts += [f"CASE WHEN strlen({column}) <= 9 THEN 9 {widths} ELSE least({digits}, 99) END", scale]
        return parts

    def _widths(self, name: str) -> Sequence[int]:
        """Return the widths that a number's digits are rounded up to, so that rows share a few types."""
        return _WIDTHS[:2] if self._types[name] == "decimal" and self._needs_room else _WIDTHS

    @functools.cached_property
    def _needs_room(self) -> bool:
        """Whether a type that is wider than its number can make DuckDB drop places, as in `least(a, b)`."""
        # The places differ from field to field, and are more than a `round` usually leaves.
        widest = [
            (MOST_SQL_DIGITS, 12 - at % 12) if self._types[name] == "decimal" else (_WIDTHS[0], 0)
            for at, name in enumerate(self._numbers)
        ]
        return self._attempt(self._plain, widest) is None

    def attempts(self, parts: Sequence[int]) -> Iterator[Attempt]:
        """Give ways to compute rows for which `sizes_sql` gives `parts`. Try them in order."""
        sizes = list(zip(parts[::2], parts[1::2], strict=True))
        wide = False
        for attempt in self._attempts_of(self._plain, sizes):
            wide |= attempt.wide
            yield attempt
        if wide or len({*parts[1::2]}) < 2 or self._floats:
            return
        # With equal places in all the decimals, DuckDB needn't drop any to give two numbers one type.
        most = max(parts[1::2])
        padded = [
            Spread(digits - places, places, most if self._types[name] == "decimal" else 0, digits)
            for name, (digits, places) in zip(self._numbers, sizes, strict=True)
        ]
        yield from self.attempts_for_all(padded).ways

    def _attempts_of(self, form: _Form, sizes: list[Size]) -> Iterator[Attempt]:
        if any(digits > MOST_SQL_DIGITS for digits, _ in sizes):
            return
        # DuckDB keeps a product of narrow types narrow: quick, but it can overflow.
        wide = [(max(digits, QUICK_DIGITS + 1), scale) for digits, scale in sizes]
        decimal = [self._types[name] == "decimal" for name in self._numbers]
        # Some functions take no wide integer.
        wide_decimals = [one if it else other for it, one, other in zip(decimal, wide, sizes, strict=True)]
        choices = [[sizes], [wide, wide_decimals]]
        if not any(decimal):
            choices.insert(0, [[(max(digits, QUICK_DIGITS), 0) for digits, _ in sizes]])
        elif self._tries:
            choices.reverse()  # `try` would hide the overflow.
        given = set()
        for alternatives in choices:
            attempt = next(filter(None, (self._attempt(form, choice) for choice in alternatives)), None)
            if attempt and attempt.inputs not in given:
                given.add(attempt.inputs)
                yield attempt._replace(wide=wide in alternatives)

    def _attempt(self, form: _Form, sizes: Sequence[Size]) -> Attempt | None:
        if (key := (form, tuple(sizes))) not in self._attempts:
            try:
                self._attempts[key] = self._bound(form, sizes)
            except ValueError:
                self._attempts[key] = None
        return self._attempts[key]

    def evaluate(self, values: Sequence[str | None], *, secret: bool = False) -> str | None:
        """Compute the result from one row's stored text of `fields`, or raise ValueError.

        With `secret`, the error leaves out DuckDB's own words, which may quote a value.
        """
        row = dict(zip(self.fields, values, strict=True))
        parts = []
        for name in self._numbers:
            whole, _, fraction = (row[name] or "").removeprefix("-").partition(".")
            digits = len(whole) + len(fraction)
            parts += [next((width for width in self._widths(name) if digits <= width), digits), len(fraction)]
        cells = "".join(
            f", {nullable_literal(row[name])} AS {column}" for name, column in self.fields.items()
        )
        reason = _TOO_LARGE
        for inputs, result, _ in self.attempts(parts):
            try:
                return (
                    syntax.ask(f"SELECT {result} FROM (SELECT {inputs} FROM (SELECT 0 AS pos{cells}))")
                    or None
                )
            except duckdb.Error as error:
                reason = _reason(str(error), secret=secret)
        raise ValueError(reason)

    def _resolved(self, node: Any, local: frozenset[str], *, rounded: bool) -> Any:
        """Check a tree, put columns in place of field names, and mark each exact division for `_sql`."""
        if isinstance(node, list):
            return [self._resolved(branch, local, rounded=rounded) for branch in node]
        if not isinstance(node, dict):
            return node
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
        node = {key: self._resolved(value, local, rounded=rounded or rounds) for key, value in node.items()}
        if function != "/" or self._floats:
            return node
        self._divides |= not rounded
        return {**node, "rounded": rounded}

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
        inputs = f"pos{form.inputs}{self._variable_inputs}" + "".join(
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
            text = cut_to_places(text, form.places)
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
        if operator != "OPERATOR_CAST":
            return
        [child] = node["children"]
        is_exact = type["id"] in ("DECIMAL", "INTEGER", "BIGINT", "HUGEINT")
        if is_exact and isinstance(text := child.get("value", {}).get("value"), str) and "." in text:
            raise ValueError(f"has the number {literal(text)} in quotes, where it would be rounded")
        if _drops_places(_type_of(child), type):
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


def _drops_places(source: Node, target: Node) -> bool:
    """Say whether a cast rounds a decimal at any depth, as DuckDB does to give wide numbers one type."""
    sources, targets = (
        [it.get("type_info") or {} for it in syntax.descend(type) if "id" in it] for type in (source, target)
    )
    return any(
        after.get("width") == MOST_SQL_DIGITS and before.get("scale", 0) > after["scale"]
        for before, after in zip(sources, targets, strict=False)
    )


def _sql(tree: Node) -> str:
    """Write a resolved tree as SQL, with divisions that avoid floating point."""

    def division(node: Node) -> Node | None:
        if "rounded" not in node:
            return None
        left, right = (_sql(argument["expression"]) for argument in node["arguments"])
        return syntax.template(_quotient(left, right, rounded=node["rounded"]))

    return syntax.unparse(syntax.replaced(tree, division))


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
