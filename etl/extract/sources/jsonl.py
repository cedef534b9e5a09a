"""JSON Lines: one object a line. Numbers keep their digits, and nested values become JSON text."""

from collections.abc import Collection, Iterator
from decimal import Decimal
from itertools import chain
from typing import Any

import msgspec

from etl import limits
from etl.errors import DataError
from etl.extract.sources import Conversion
from etl.extract.text import Text

_LARGEST_EXPONENT_DIGITS = 2
_DECODER = msgspec.json.Decoder(dict[str, Any], float_hook=msgspec.Raw)


def convert(job: Conversion) -> None:
    names: dict[str, Any] = {}
    for line, row in _objects(job.text):
        names.update(row)
        if len(names) > limits.COLUMNS:
            raise DataError(
                limits.TOO_MANY_COLUMNS, file=job.text.file.name, line=line, hint="Export fewer keys."
            )
    rows = (
        [value if type(value) is str else _text(value) for value in map(row.get, names)]
        for _, row in _objects(job.text)
    )
    job.write(chain([names], rows))


def refuse_missing_keys(text: Text, keys: Collection[str], op: str | None, deletes: Collection[str]) -> None:
    """In a merge, a key that only some lines have could mean either "keep" or "clear" on the others."""
    for line, row in _objects(text):
        if not row or (op and _text(row.get(op)).strip() in deletes):
            continue
        if missing := [key for key in keys if key not in row and key != op]:
            raise DataError(
                "only other lines have this key, so a merge can't tell whether to keep the field",
                file=text.file.name,
                line=line,
                column=missing[0],
                hint="Give every line the same keys (null clears a field), or merge each kind of line apart.",
            )


def _objects(text: Text) -> Iterator[tuple[int, dict[str, Any]]]:
    number = 0
    for block in text.blocks():
        for line in text.decoded(block, number + 1).removesuffix("\n").split("\n"):
            number += 1
            if len(line) > limits.ROW_BYTES:
                raise text.too_long(number)
            try:
                row = _DECODER.decode(line) if line.strip() else {}
            except (msgspec.DecodeError, RecursionError) as error:
                raise DataError(
                    f"this line is not one JSON object ({error})",
                    file=text.file.name,
                    line=number,
                    hint="JSON Lines has a whole object on each line. `jq -c '.[]'` makes that of an array.",
                ) from None
            yield number, row


def _text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    text = msgspec.json.encode(value).decode()
    if isinstance(value, msgspec.Raw):
        exponent = text.lower().partition("e")[2].lstrip("+-")
        if 0 < len(exponent) <= _LARGEST_EXPONENT_DIGITS:
            return format(Decimal(text), "f")
    return text
