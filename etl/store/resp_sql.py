"""SQL expressions that spell Redis commands, so that DuckDB builds a batch's bytes in bulk.

An argument is a list of terms for concat(). It starts with the line end of whatever came before it, and
it vanishes when its value is NULL.
"""

from collections.abc import Iterable

from etl.mapping.columns import literal

Terms = list[str]

CRLF = literal("\r\n")


def fixed(*words: str) -> Terms:
    return [literal(_spelled(words))]


def argument(value: str, *, after: Iterable[str] = (), rare: bool = False) -> Terms:
    """`value`, behind the fixed words in `after`. `rare` is quicker where it is mostly NULL."""
    head = literal(_spelled(after) + "\r\n$")
    if rare:
        return [f"CASE WHEN {value} IS NOT NULL THEN concat({head}, strlen({value}), {CRLF}, {value}) END"]
    return [
        f"constant_or_null({head}, {value})",
        f"strlen({value})",
        f"constant_or_null({CRLF}, {value})",
        value,
    ]


def joined(terms: Terms, order: str = "") -> Terms:
    """The arguments of a group's rows, in one."""
    return [f"string_agg(concat({', '.join(terms)}), '' {order and f'ORDER BY {order}'})"]


def command(length: str | int, *parts: Terms) -> str:
    """A command, or an array reply, of `length` arguments."""
    return f"concat('*', {length}, {', '.join(term for part in parts for term in part)}, {CRLF})"


def _spelled(words: Iterable[str]) -> str:
    return "".join(f"\r\n${len(word.encode())}\r\n{word}" for word in words)
