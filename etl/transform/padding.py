"""Rewriting an expression for decimals that are padded with zeros, with no change to its result.

A DuckDB column has one number of places, but each row's decimal has its own. With padding, one query computes
all the rows. Arithmetic carries the zeros along, and they are cut off in the result. Any other function might
notice them. It gets a CASE with one branch for each mix of places that its own operands can have. A few,
such as `to_json` and `hash`, even notice how wide a type is. So a function that isn't known here gets
a branch for each mix of the fields below it, with the types that a row alone would give them.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from etl.transform import syntax
from etl.transform.syntax import Node
from etl.transform.typed import QUICK_DIGITS, scale_sql
from etl.values.stored import MOST_SQL_DIGITS

QUOTIENT_SCALE = 16

_PRODUCTS = {"*", "multiply"}
_WHOLE_RESULT = {"floor", "ceil", "ceiling", "trunc"}
# These give all their operands one type, which has the most places of any.
_MOST_PLACES = {
    *("+", "-", "%", "add", "subtract", "mod", "abs", "greatest", "least", "if", "nullif"),
    *("list_value", "array_value", "list_concat", "||", "list_max", "list_min", "list_sum", "contains"),
    *("CASE_EXPR", "ARRAY_CONSTRUCTOR", "OPERATOR_COALESCE", "OPERATOR_TRY"),
}
_JOIN_TEXT = {"||", "concat", "concat_ws"}
_JOIN_JSON = {"json_object", "json_array"}
_PRINT_FLOATS = {"printf", "format"}
# These notice the places of their operands, but not the widths.
_IGNORE_WIDTHS = re.compile(
    "(list|array)_(sort|reverse_sort|reverse|distinct|unique|extract|element|slice|first|last|append|prepend|cat"
    "|contains|position|indexof|has|has_any|has_all|filter|transform|apply|reduce|count|avg|length|to_string)"
    "|len|length|flatten|sign|round|round_even|roundbankers|/|struct_pack|struct_extract|map"
)
# These notice only whether a type has more digits than 64 bits hold.
_AGGREGATES = re.compile("(list|array)_(median|mode|mad|quantile(_cont|_disc)?|aggr|aggregate)")
_NARROWEST = 9
_JSON_FLOAT_DIGITS = 15
"""JSON has a decimal of up to this width as a float."""
_LISTS = ("LIST", "ARRAY")
_INTEGER_DIGITS = {"TINYINT": 3, "SMALLINT": 5, "INTEGER": 10, "BIGINT": 19, "HUGEINT": 39}
_MOST_BRANCH_NODES = 2_000
"""The size of all the branches of one CASE. DuckDB takes about 0.1 ms to plan each node."""


class Spread(NamedTuple):
    """How the numbers of one column vary among some rows."""

    whole_digits: int
    least_places: int
    most_places: int
    width: int
    """The digits of the type that each row alone gives it, or 0 if that varies."""


class _Part(NamedTuple):
    """A rewritten part of an expression. Of a list, the rest describes its items."""

    node: Node
    places: str = "0"
    """SQL for the places that DuckDB gives it in a row that isn't padded."""
    least: int = 0
    most: int = 0
    """The places that it has with padding."""
    bound: int = 0
    """It is no further from zero than this. Of a list, neither is the sum."""

    @property
    def padded(self) -> bool:
        return self.least < self.most


class Padding:
    """An expression for padded decimals. Raises ValueError if there is none, or it would be too large."""

    def __init__(
        self, tree: Node, spreads: Mapping[str, Spread], types_of: Callable[[Sequence[Node], str], list[Node]]
    ) -> None:
        """`spreads` has each column of exact numbers. `types_of` gives the types of parts, given `inputs`."""
        self._spreads = spreads
        self._plan_types = types_of
        self._columns: dict[str, str] = {}
        self.digits = 0
        """The most digits that any step can need."""
        self.sees_widths = False
        """Whether a part is right only for rows that need no wider types than those of their fields."""
        [type] = self._types_of([tree])
        if type["id"] != "DECIMAL" and _holds_decimals(type):
            tree, type = _applied("x::VARCHAR", tree), {"id": "VARCHAR"}
        whole = self._part(tree, type)
        self.tree = whole.node
        self.places = self._column(whole.places)
        """The column with the places of each row's result."""

    @property
    def inputs(self) -> str:
        """SQL for the columns of places, each after a comma."""
        return "".join(f", {sql} AS {name}" for sql, name in self._columns.items())

    def _types_of(self, nodes: Sequence[Node]) -> list[Node]:
        return self._plan_types(nodes, self.inputs) if nodes else []

    def _column(self, sql: str) -> str:
        return self._columns.setdefault(sql, f"places{len(self._columns)}")

    def _part(self, node: Node, type: Node) -> _Part:
        if node["class"] == "COLUMN_REF" and (column := node["column_names"][0]) in self._spreads:
            whole, least, most, _ = self._spreads[column]
            return _Part(node, scale_sql(column) if least < most else str(most), least, most, 10**whole)
        if self._spreads.keys().isdisjoint(_columns_in(node)):
            return _fixed(node, type)
        name = node.get("function_name", "").lower() or node["type"]
        if name in _JOIN_JSON or (name == "to_json" and _is_struct(_direct_operands(node)[0])):
            return self._by_fields(node, type, self._json_members(node))
        found = list(self._operands(node, frozenset()))
        types = {id(operand): its_type for operand, its_type in found}
        direct = [id(it) for it in _direct_operands(node)] == list(types)
        conversion = _conversion(name, type, list(types.values())) if direct else None
        narrow = (
            direct and _AGGREGATES.fullmatch(name) and all(self._within(QUICK_DIGITS, *it) for it in found)
        )
        self.sees_widths |= bool(narrow)
        if not (conversion or narrow) and _may_see_widths(node, types):
            return self._by_fields(node, type, {})
        parts = {id(operand): self._part(operand, its_type) for operand, its_type in found}
        if direct and (part := self._carried(node, name, type, parts, list(types.values()))):
            return part
        if conversion:
            parts = {
                key: self._converted(part, types[key], conversion) if part.padded else part
                for key, part in parts.items()
            }

        def with_places(key: int, places: int) -> Node:
            return _with_places(parts[key], types[key], places, QUICK_DIGITS if narrow else QUICK_DIGITS + 1)

        bound = sum(part.bound for part in parts.values()) if narrow else None
        return self._unpadded(node, type, parts, with_places, bound)

    def _within(self, digits: int, node: Node, type: Node) -> bool:
        """Say whether a part's type is sure to be no wider than this, in each row alone."""
        spreads = [self._spreads[column] for column in _columns_in(node) if column in self._spreads]
        if (item := _item_type(type))["id"] != "DECIMAL":
            return True
        # A field with fewer places has more whole digits in its type.
        gained = max((it.most_places - it.least_places for it in spreads), default=0)
        return all(it.width == _NARROWEST for it in spreads) and item["type_info"]["width"] + gained <= digits

    def _json_members(self, node: Node) -> dict[int, _Part]:
        """Rewrite the members of some JSON one by one where it can, so that their mixes don't multiply."""
        members: dict[int, _Part] = {}
        operands = _direct_operands(node)
        for member, type in zip(operands, self._types_of(operands), strict=True):
            if _is_struct(member):
                members |= self._json_members(member)
            elif not _holds_decimals(type):
                members[id(member)] = self._part(member, type)
            elif type["id"] == "DECIMAL" and self._within(_JSON_FLOAT_DIGITS, member, type):
                members[id(member)] = self._by_fields(_applied("to_json(x)", member), {"id": "VARCHAR"}, {})
        return members

    def _by_fields(self, node: Node, type: Node, done: dict[int, _Part]) -> _Part:
        """Rewrite any operation, by giving the fields below it the very types that each row alone would.

        `done` has the parts below it that are already rewritten.
        """
        self.sees_widths = True
        below = syntax.descend(node, lambda it: id(it) in done)
        fields = {id(it): it for it in below if it.get("column_names", [""])[0] in self._spreads}
        spreads = {key: self._spreads[it["column_names"][0]] for key, it in fields.items()}
        if not all(spread.width for spread in spreads.values()):
            raise ValueError("the widths of its fields vary")

        def typed(key: int, places: int) -> Node:
            return _applied(f"x::DECIMAL({spreads[key].width}, {places})", fields[key])

        parts = {key: self._part(field, {}) for key, field in fields.items()}
        for key, field_type in zip(fields, self._types_of(list(fields.values())), strict=True):
            if field_type["id"] == "DECIMAL" and not parts[key].padded:
                parts[key] = parts[key]._replace(node=typed(key, parts[key].most))
        return self._unpadded(node, type, parts | done, typed)

    def _operands(self, node: Node, local: frozenset[str]) -> Iterator[tuple[Node, Node]]:
        """Give the largest parts below a node that can be rewritten alone, with their types.

        A part can't be if it reads a lambda's parameter, or is a struct, whose decimals differ in places.
        """
        if node["class"] == "LAMBDA":
            local |= _columns_in(node["lhs"])
        operands = _direct_operands(node)
        alone = [it for it in operands if it["class"] != "LAMBDA" and local.isdisjoint(_columns_in(it))]
        types = dict(zip(map(id, alone), self._types_of(alone), strict=True))
        for operand in operands:
            type = types.get(id(operand))
            if type and (_item_type(type)["id"] == "DECIMAL" or not _holds_decimals(type)):
                yield operand, type
            else:
                yield from self._operands(operand, local)

    def _carried(
        self, node: Node, name: str, type: Node, operands: dict[int, _Part], types: list[Node]
    ) -> _Part | None:
        """Rewrite an operation whose value the zeros can't change. Return None for any other."""
        exact = {"DECIMAL", "BOOLEAN", "NULL", '"NULL"', *_INTEGER_DIGITS}
        if not exact.issuperset(_item_type(it)["id"] for it in (type, *types)):
            return None
        parts = list(operands.values())
        first, bound = parts[0], sum(part.bound for part in parts) + 1
        node = _replaced(node, {key: part.node for key, part in operands.items()})
        if node["class"] == "CAST":
            fixed = _fixed(node, type)
            return fixed._replace(bound=min(fixed.bound, bound)) if type["id"] not in _LISTS else None
        if name == "/":
            right = parts[1]
            shift = max(QUOTIENT_SCALE + right.most, first.most)
            self._need(first.bound, shift)
            self._need(right.bound, shift - QUOTIENT_SCALE)
            places = QUOTIENT_SCALE
            return _Part(node, str(places), places, places, first.bound * 10**right.most)
        if name in _PRODUCTS:
            sql, bound = " + ".join(part.places for part in parts), math.prod(part.bound for part in parts)
            result = _Part(node, f"({sql})", sum(p.least for p in parts), sum(p.most for p in parts), bound)
        elif name in _WHOLE_RESULT and len(parts) == 1:
            result = _Part(node, bound=bound)
        elif name == "round" and (to := syntax.unparse(parts[1].node) if parts[1:] else "0").isdigit():
            least, most = min(first.least, int(to)), min(first.most, int(to))
            result = _Part(node, f"least({first.places}, {to})", least, most, first.bound + 1)
        elif name in _MOST_PLACES or (type["id"] == "BOOLEAN" and node["class"] != "FUNCTION"):
            sql = f"greatest({', '.join(dict.fromkeys(part.places for part in parts))})"
            result = _Part(node, sql, max(p.least for p in parts), max(p.most for p in parts), bound)
        else:
            return None
        self._need(result.bound, result.most)
        if type["id"] == "BOOLEAN":
            return _Part(node)
        return first._replace(node=node) if name == "nullif" else result

    def _converted(self, part: _Part, type: Node, conversion: str) -> _Part:
        """Convert one operand to text or a float, from its own places."""
        branches = [
            _applied(conversion, _with_places(part, type, places)) for places in _possible_places(part)
        ]
        return _Part(self._case(part.places, _possible_places(part), branches))

    def _unpadded(
        self,
        node: Node,
        type: Node,
        parts: dict[int, _Part],
        with_places: Callable[[int, int], Node],
        bound: int | None = None,
    ) -> _Part:
        """Rewrite an operation with a branch for each mix of the places of `parts`, which are below it.

        `bound` is that of the result, if more is known than its type says.
        """
        padded = list({part.places: part for part in parts.values() if part.padded}.values())
        whole = _replaced(node, {key: part.node for key, part in parts.items()})
        if not padded:
            return _fixed(whole, type)
        _check_size(whole, math.prod(len(_possible_places(part)) for part in padded))
        branches = []
        for mix in itertools.product(*map(_possible_places, padded)):
            places = {part.places: number for part, number in zip(padded, mix, strict=True)}
            operands = {
                key: with_places(key, places[part.places]) if part.padded else part.node
                for key, part in parts.items()
            }
            branches.append(_replaced(node, operands))
        # The mixes are numbered in the order of `product`.
        number = "0"
        for part in padded:
            number = f"({number} * {len(_possible_places(part))} + {part.places} - {part.least})"
        case = self._case(number, range(len(branches)), branches)
        if not _holds_decimals(type):
            return _fixed(case, type)
        results = [_fixed(case, it) for it in self._types_of(branches)]
        scales, bound = [it.most for it in results], bound or max(it.bound for it in results)
        self._need(bound, max(scales))
        return _Part(case, f"{scales}[{number} + 1]", min(scales), max(scales), bound)

    def _case(self, subject: str, values: range, branches: list[Node]) -> Node:
        """Return the node that takes the branch for each value of `subject`, which is SQL."""
        _check_size(branches[0], len(branches))
        column = self._column(subject)
        checks = " ".join(f"WHEN {column} = {value} THEN x{at}" for at, value in enumerate(values))
        return syntax.filled(f"CASE {checks} END", {f"x{at}": it for at, it in enumerate(branches)})

    def _need(self, bound: int, places: int) -> None:
        self.digits = max(self.digits, _whole_digits(bound) + places)


def cut_to_places(text: str, places: str) -> str:
    """Return SQL that drops the zeros of a decimal's text that lie beyond so many places."""
    whole, fraction = f"split_part({text}, '.', 1)", f"split_part({text}, '.', 2)"
    return f"CASE WHEN {places} = 0 THEN {whole} ELSE {whole} || '.' || left({fraction}, {places}) END"


def _conversion(name: str, type: Node, operands: list[Node]) -> str | None:
    """Return what an operation first does with each decimal `x`, if it converts them one by one."""
    if name == "OPERATOR_CAST" or any(it["id"] in _LISTS or _is_json(it) for it in operands):
        return None
    if name in _JOIN_TEXT and type["id"] == "VARCHAR":
        return "x::VARCHAR"
    floats = {_item_type(it)["id"] for it in (operands if type["id"] == "BOOLEAN" else [type])}
    if name in _PRINT_FLOATS or "DOUBLE" in floats:
        return "x::DOUBLE"
    return "x::FLOAT" if "FLOAT" in floats else None


def _may_see_widths(node: Node, operands: Mapping[int, Node]) -> bool:
    """Say whether an operation's value may depend on the widths of its operands, which have these types."""
    if not any(map(_holds_decimals, operands.values())):
        return False
    for part in syntax.descend(_replaced(node, dict.fromkeys(operands, syntax.template("x")))):
        name = part.get("function_name", "").lower()
        known = name in _MOST_PLACES | _PRODUCTS | _WHOLE_RESULT or _IGNORE_WIDTHS.fullmatch(name)
        if (name and not known) or part.get("type_name", "").upper() in ("JSON", "VARIANT"):
            return True
    return any(map(_is_json, operands.values()))


def _is_struct(node: Node) -> bool:
    return node.get("function_name") == "struct_pack"


def _is_json(type: Node) -> bool:
    return any(it.get("alias") == "JSON" or it.get("id") == "VARIANT" for it in syntax.descend(type))


def _fixed(node: Node, type: Node) -> _Part:
    """Describe a part whose type is the same in every row."""
    item = _item_type(type)
    if item["id"] == "DECIMAL":
        places = item["type_info"]["scale"]
        whole = item["type_info"]["width"] - places
    else:
        places, whole = 0, _INTEGER_DIGITS.get(item["id"].removeprefix("U"), 0)
    if node["class"] == "CONSTANT" and re.fullmatch("-?[0-9]+", text := syntax.unparse(node)):
        return _Part(node, bound=abs(int(text)))
    return _Part(node, str(places), places, places, 10**whole)


def _with_places(part: _Part, type: Node, places: int, width: int = QUICK_DIGITS + 1) -> Node:
    """Cast a part to a type with fewer places, which drops only its padding, and at least this width."""
    digits = min(max(_whole_digits(part.bound) + places, width), MOST_SQL_DIGITS - part.most + places)
    lists = ""
    while type["id"] in _LISTS:
        lists, type = f"[{type['type_info'].get('size', '')}]{lists}", type["type_info"]["child_type"]
    return _applied(f"x::DECIMAL({digits}, {places}){lists}", part.node)


def _possible_places(part: _Part) -> range:
    return range(part.least, part.most + 1)


def _whole_digits(bound: int) -> int:
    return len(str(bound))


def _check_size(branch: Node, branches: int) -> None:
    if branches * sum("class" in node for node in syntax.descend(branch)) > _MOST_BRANCH_NODES:
        raise ValueError("its operands have too many mixes of places")


def _applied(sql: str, node: Node) -> Node:
    return syntax.filled(sql, {"x": node})


def _direct_operands(node: Node) -> list[Node]:
    return [node["child"]] if node["class"] == "CAST" else syntax.operands(node)


def _columns_in(node: Node) -> frozenset[str]:
    return frozenset(part["column_names"][0] for part in syntax.descend(node) if "column_names" in part)


def _replaced(tree: Node, operands: Mapping[int, Node]) -> Node:
    """Copy a tree, with other nodes for those that have these `id`s."""

    def replacement(node: Node) -> Node | None:
        # The alias is the name of a struct's member.
        return {**operands[id(node)], "alias": node["alias"]} if id(node) in operands else None

    return syntax.replaced(tree, replacement)


def _item_type(type: Node) -> Node:
    """Return the type of a list's innermost items, or any other type itself."""
    return _item_type(type["type_info"]["child_type"]) if type["id"] in _LISTS else type


def _holds_decimals(type: Node) -> bool:
    return any(part.get("id") == "DECIMAL" for part in syntax.descend(type))
