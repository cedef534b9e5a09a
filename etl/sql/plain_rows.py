"""Reads the rows of a long `INSERT … VALUES` that holds only plain constants, as a dump does.

sqlglot and DuckDB together take over 10 KB of memory for each value, and would only give its text back.
"""

import re

from etl.errors import UsageError

Rows = list[list[str | None]]

_NAME = r'(?:\w+|"[^"]*")'
_HEAD = re.compile(
    rf"(?:\s|--[^\r\n]*[\r\n])*insert\s+(?:or\s+\w+\s+)?into\s+{_NAME}\s*"
    rf"(?:\(\s*{_NAME}(?:\s*,\s*{_NAME})*\s*\)\s*)?\bvalues",
    re.IGNORECASE,
)
_NUMBER = r"(?!-0[.0]*[\s,)])-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{1,18})?"
"""A number that DuckDB would write as it stands."""
_VALUE = re.compile(rf"'[^']*(?:''[^']*)*'|{_NUMBER}|null|true|false", re.IGNORECASE | re.ASCII)
_ROW = re.compile(
    rf"\s*\(\s*(?:{_VALUE.pattern})(?:\s*,\s*(?:{_VALUE.pattern}))*\s*\)", re.IGNORECASE | re.ASCII
)
_NEXT_ROW = re.compile(rf"\s*,{_ROW.pattern}", re.IGNORECASE | re.ASCII)
_TAIL = re.compile(r"\s*(?:on\s+conflict\b[^']*?\bdo\s+nothing\s*)?(?:;\s*)?", re.IGNORECASE)


def split_rows(text: str) -> tuple[str, Rows] | None:
    """Return such a statement with only its first row, and the text of all its values. Others give None."""
    if not (head := _HEAD.match(text)) or not (first := _ROW.match(text, head.end())):
        return None
    rows, end = [_texts(first[0])], first.end()
    while row := _NEXT_ROW.match(text, end):
        rows.append(_texts(row[0]))
        if len(rows[-1]) != len(rows[0]):
            raise UsageError(
                f"row {len(rows):,} of VALUES has {len(rows[-1])} values, and the first has {len(rows[0])}",
                line=text.count("\n", 0, text.index("(", end)) + 1,
            )
        end = row.end()
    return (text[: first.end()] + text[end:], rows) if _TAIL.fullmatch(text, end) else None


def _texts(row: str) -> list[str | None]:
    return [
        it[1:-1].replace("''", "'") if it[0] == "'" else None if it[0] in "nN" else it.lower()
        for it in _VALUE.findall(row)
    ]
