"""Finding how to compute an expression on decimals that are padded with zeros, with no change to its result.

A DuckDB column has one number of places, but each row's decimal has its own. With padding, one query computes
all the rows. The zeros must be cut off again in the result, and wherever a decimal becomes text or a float.
"""

import re
from collections.abc import Callable, Mapping

from etl.transform import syntax
from etl.transform.syntax import Node
from etl.transform.typed import scale_sql

QUOTIENT_SCALE = 16

_KEEP_PLACES = {"+", "-", "*", "/", "abs", "round", "greatest", "least", "%", "nullif"}
_DROP_PLACES = {"floor", "ceil", "ceiling", "trunc"}
_PLAIN_OPERATORS = {"OPERATOR_COALESCE", "OPERATOR_NOT", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"}
_PLAIN_OPERATORS |= {"COMPARE_IN", "COMPARE_NOT_IN"}
_JOIN_TEXT = {"||", "concat", "concat_ws"}
_PRINT_FLOATS = {"printf", "format"}
_EXACT_FLOAT_DIGITS = 15


class Padding:
    """The places of an expression's parts in each row. Raises ValueError if they can't be told in advance."""

    def __init__(self, tree: Node, decimals: Mapping[str, str], type_of: Callable[[Node], Node]) -> None:
        """`decimals` has the column of each decimal field, by its name in lower case."""
        self._decimals = decimals
        self._type_of = type_of
        self._columns: list[str] = []
        self.cuts: dict[int, Callable[[str], str]] = {}
        """For the `id` of each node that becomes text or a float, what to put around its SQL."""
        self._columns.append(f"{self._places(tree)} AS places")

    @property
    def inputs(self) -> str:
        """SQL for the columns of places that the cuts read. `places` has those of the result."""
        return "".join(f", {column}" for column in self._columns)

    def _places(self, node: Node) -> str:
        """Return SQL for the places that DuckDB gives a node in a row that isn't padded."""
        kind, function = node["class"], node.get("function_name", "").lower()
        if kind == "COLUMN_REF":
            column = self._decimals.get(node["column_names"][0].lower())
            return scale_sql(column) if column else "0"
        if not self._reads_decimals(node):
            return self._fixed_places(node)
        branches = [node["child"]] if kind == "CAST" else syntax.operands(node)
        places = [self._places(branch) for branch in branches]
        result, *types = (self._type_of(it)["id"] for it in (node, *branches))
        padded = [at for at, it in enumerate(branches) if types[at] == "DECIMAL" and self._reads_decimals(it)]
        as_text = result == "VARCHAR" and (kind == "CAST" or function in _JOIN_TEXT)
        as_float = (
            result == "DOUBLE" or function in _PRINT_FLOATS or (result == "BOOLEAN" and "DOUBLE" in types)
        )
        if node["type"] == "OPERATOR_TRY" or "FLOAT" in (result, *types):
            raise ValueError("the padding could change it")
        if as_text or as_float:
            for at in padded:
                self._cut(branches[at], places[at], as_float=as_float)
            return "0"
        to_number = kind == "CAST" and result.endswith(("DECIMAL", "INT", "INTEGER"))
        if to_number or not (padded or result == "DECIMAL"):
            return self._fixed_places(node)
        if "DOUBLE" in types:
            raise ValueError("the padding could change it")
        return _combined(node, function, branches, places)

    def _cut(self, node: Node, places: str, *, as_float: bool) -> None:
        column = f"places{len(self._columns)}"
        self._columns.append(f"{places} AS {column}")

        def cut(sql: str) -> str:
            text = syntax.let("padded", f"({sql})::VARCHAR", cut_to_places("padded", column))
            # With more digits, DuckDB's own cast may round in another way. Such a row fails, and is computed
            # without padding.
            short = f"CASE WHEN strlen(own) > {_EXACT_FLOAT_DIGITS} THEN 'long' ELSE own END::DOUBLE"
            return syntax.let("own", text, short) if as_float else text

        self.cuts[id(node)] = cut

    def _reads_decimals(self, node: Node) -> bool:
        names = (name for part in syntax.descend(node) for name in part.get("column_names", ()))
        return any(name.lower() in self._decimals for name in names)

    def _fixed_places(self, node: Node) -> str:
        """Return the places of a part whose type is the same in every row."""
        if node["class"] == "CONSTANT":
            number = re.fullmatch(r"-?[0-9]*\.([0-9]*)", syntax.unparse(node))
            return str(len(number[1])) if number else "0"
        type = self._type_of(node)
        return str(type["type_info"]["scale"]) if type["id"] == "DECIMAL" else "0"


def cut_to_places(text: str, places: str) -> str:
    """Return SQL that drops the zeros of a decimal's text that lie beyond so many places."""
    whole, fraction = f"split_part({text}, '.', 1)", f"split_part({text}, '.', 2)"
    return f"CASE WHEN {places} = 0 THEN {whole} ELSE {whole} || '.' || left({fraction}, {places}) END"


def _combined(node: Node, function: str, branches: list[Node], places: list[str]) -> str:
    """Return SQL for the places of an operation on decimals, given those of its operands."""
    if function in _DROP_PLACES and len(branches) == 1:
        return "0"
    if function == "nullif":
        return places[0]
    if function == "*":
        return f"({' + '.join(places)})"
    if function == "/":
        return str(QUOTIENT_SCALE)
    if function == "round":
        if (digits := syntax.unparse(branches[1]) if len(branches) > 1 else "0").isdigit():
            return f"least({places[0]}, {digits})"
    elif function in _KEEP_PLACES or node["class"] == "CASE" or node["type"] == "OPERATOR_COALESCE":
        return f"greatest({', '.join(places)})"
    elif node["class"] in ("COMPARISON", "BETWEEN") or node["type"] in _PLAIN_OPERATORS:
        return "0"
    raise ValueError("its places aren't known here")
