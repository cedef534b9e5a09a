"""What a scan asks for, checked, and spelled as the scripts take it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from etl.errors import UsageError, quoted

MOST_FIELDS = 500

_CONDITION = re.compile(r"\s*([^<>=]+?)\s*(<=|>=|!=|<>|==|<|>|=)\s*(.*?)\s*", re.DOTALL)
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_LONGEST_NUMBER = 400
_SYNONYMS = {"==": "=", "!=": "<>"}


class Condition(NamedTuple):
    field: str
    operator: str
    """Made of the signs of the orders that it accepts: `<>` takes less and greater."""
    operand: str
    mode: str

    @classmethod
    def parse(cls, text: str) -> "Condition":
        found = _CONDITION.fullmatch(text)
        if not found or found[3].startswith(("<", ">", "=")):
            raise UsageError(
                f"{quoted(text)} is not a condition",
                hint="Write a field, one of = != < <= > >=, and a value: 'age>=22', 'city=Pune'.",
            )
        field, operator, operand = found[1], _SYNONYMS.get(found[2], found[2]), found[3]
        ordering = operator not in ("=", "<>")
        if in_quotes := re.fullmatch(r"'([^']*)'|\"([^\"]*)\"", operand):
            return cls(field, operator, in_quotes[0][1:-1], "text" if ordering else "same text")
        if re.search(r"\s(and|or|AND|OR)\s+\w+\s*(!=|[<>=])", operand):
            raise UsageError(
                f"{quoted(text)} holds more than one condition",
                hint="Give each its own --where; all must hold. Put a value in quotes to take it as text.",
            )
        if len(operand) <= _LONGEST_NUMBER and (_NUMBER if ordering else _PLAIN_NUMBER).fullmatch(operand):
            return cls(field, operator, operand, "number" if ordering else "same number")
        if ordering and not re.match(r"[^\W\d]|[0-9]{4}-[0-9]{2}|[0-9]{2}:[0-9]{2}", operand):
            # 1,000 or $5 was meant as a number, and the order of text would give a wrong answer.
            raise UsageError(
                f"{quoted(operand)} in {quoted(text)} is not a number",
                hint="Write a number as 1234.5, or put the value in quotes to compare it as text.",
            )
        return cls(field, operator, operand, "text" if ordering else "same text")


class Measure(NamedTuple):
    function: str
    field: str


@dataclass(frozen=True, kw_only=True)
class ScanRequest:
    pattern: str
    conditions: Sequence[Condition] = ()
    fields: Sequence[str] = ()
    keys: bool = False
    count: bool = False
    count_by: str | None = None
    measures: Sequence[Measure] = ()
    limit: int | None = None

    def __post_init__(self) -> None:
        if not self.pattern:
            raise UsageError("the pattern is empty", hint="Use '*' for every key.")
        if self.keys + bool(self.fields) + self.grouped > 1 or (self.count and self.count_by is not None):
            raise UsageError(
                "--keys, --fields, --count and --count-by don't go together",
                hint="Give one of them. --sum, --avg, --min and --max go alone or with --count-by.",
            )
        if self.limit is not None and self.limit < 0:
            raise UsageError("--limit must be a whole number, 0 or more")
        if self.limit is not None and self.count:
            raise UsageError("--count can't be used with --limit", hint="Leave one of them out.")
        if "" in self.fields_read:
            raise UsageError("a field's name is empty", hint="Separate names with one comma: --fields a,b.")
        if max(len(self.fields_read), len(self.conditions)) > MOST_FIELDS:
            raise UsageError(f"a scan takes at most {MOST_FIELDS} fields and as many conditions")

    @property
    def grouped(self) -> bool:
        return self.count or self.count_by is not None or bool(self.measures)

    @property
    def measured(self) -> list[str]:
        return list(dict.fromkeys(measure.field for measure in self.measures))

    @property
    def fields_read(self) -> list[str]:
        group = [] if self.count_by is None else [self.count_by]
        return list(
            dict.fromkeys([*(c.field for c in self.conditions), *self.fields, *group, *self.measured])
        )

    @property
    def columns(self) -> list[str]:
        if self.grouped:
            group = [] if self.count_by is None else [self.count_by]
            totals = ["count", *(f"{function}_{field}" for function, field in self.measures)]
            return [*group, *(_unlike(name, group) for name in totals)]
        if self.keys or self.fields:
            return [_unlike("key", self.fields), *self.fields]
        return ["key", "type", "value"]

    @property
    def script(self) -> str | None:
        """The Lua file that answers; None where the keys' names are enough."""
        if self.grouped or self.keys or self.fields:
            return None if not self.fields_read else "groups" if self.grouped else "fields"
        return "values"

    def argument(self) -> str:
        """The scripts' ARGV[1]."""
        positions = {field: position for position, field in enumerate(self.fields_read, 1)}
        conditions: list[dict[str, Any]] = [
            {"field": positions[field], "operand": operand, "mode": mode}
            | {"less": "<" in operator, "equal": "=" in operator, "greater": ">" in operator}
            for field, operator, operand, mode in self.conditions
        ]
        request = {
            "fields": list(positions),
            "conditions": conditions,
            "shown": [positions[field] for field in self.fields],
            "group": positions.get(self.count_by or "", 0),
            "measured": [positions[field] for field in self.measured],
        }
        return json.dumps(request, ensure_ascii=False)


def _unlike(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name = "_" + name
    return name
