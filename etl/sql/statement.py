"""A statement as sqlglot sees it. DuckDB remains the judge of what it means."""

import functools
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from etl.errors import UsageError

Params = Sequence[Any] | Mapping[str, Any] | None

LONGEST_STATEMENT = 5_000_000

_LONGEST_CACHED = 10_000
_ROW_MAKERS = {"range", "generate_series", "unnest", "repeat", "json_each", "json_tree"}

# It warns of syntax that it doesn't know, which DuckDB may.
logging.getLogger("sqlglot").addHandler(logging.NullHandler())


class Statement(NamedTuple):
    text: str
    tree: exp.Expr | None
    """None where sqlglot can't parse it. Trees are shared between threads: copy one before changing it."""

    @property
    def writes(self) -> bool:
        return isinstance(self.tree, exp.Insert | exp.Update | exp.Delete)

    def mentions(self, name: str) -> re.Match[str] | None:
        """Where the text may name a table or a column. It errs towards yes."""
        spelled = re.escape(name.replace('"', '""'))
        return re.search(rf"(?<![^\W\d]){spelled}(?!\w)", self.text, re.IGNORECASE)

    def tables(self) -> list[exp.Table]:
        """Every place that reads a table or a CTE by name."""
        found = self.tree.find_all(exp.Table) if self.tree else ()
        return [table for table in found if isinstance(table.this, exp.Identifier)]

    def ctes(self) -> set[str]:
        return {cte.alias.lower() for cte in self.tree.find_all(exp.CTE)} if self.tree else set()

    def mistake(self, message: str, position: int | None = None, hint: str | None = None) -> UsageError:
        """An error that points at a character of the text."""
        if position is None:
            return UsageError(message, hint=hint)
        start = self.text.rfind("\n", 0, position) + 1
        shown = max(start, position - 50)
        excerpt = self.text[shown : shown + 76].partition("\n")[0].replace("\t", " ").rstrip()
        lines = [f"  {excerpt}", f"  {' ' * (position - shown)}^", *filter(None, [hint])]
        line = self.text.count("\n", 0, position) + 1
        return UsageError(message, line=line, column=str(position - start + 1), hint="\n".join(lines))


def parse(text: str) -> Statement:
    if len(text) > LONGEST_STATEMENT:
        raise UsageError(
            f"the statement is longer than {LONGEST_STATEMENT:,} characters",
            hint="Load bulk data from a file.",
        )
    return _parse(text) if len(text) <= _LONGEST_CACHED else _parse.__wrapped__(text)


def named(params: Params) -> Mapping[str, Any]:
    """Parameters by name; those in a list are named 1, 2, …"""
    if isinstance(params, Mapping):
        return params
    if isinstance(params, str | bytes):
        raise UsageError("params must be a list or a dict", hint="For one value, write [value].")
    return {str(number): value for number, value in enumerate(params or (), 1)}


def parameters_of(tree: exp.Expr) -> set[str]:
    return {placeholder.name for placeholder in tree.find_all(exp.Placeholder)}


def has_only(node: exp.Expr, *parts: str) -> bool:
    """Whether the node has no clause or modifier but these. Whatever is unknown is left to DuckDB."""
    return all(name in parts for name, value in node.args.items() if value)


@functools.lru_cache(maxsize=512)
def _parse(text: str) -> Statement:
    if re.search("[\0\ud800-\udfff]", text):
        raise UsageError("the statement holds a NUL, or bytes that aren't UTF-8")
    try:
        trees = [tree for tree in sqlglot.parse(_numbered(text), read="duckdb") if tree]
    except (sqlglot.errors.SqlglotError, RecursionError):
        return Statement(text, None)
    trees = [tree for tree in trees if not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1 or isinstance(trees[0], exp.Command):
        return Statement(text, None)
    for table in trees[0].find_all(exp.Table):
        if isinstance(call := table.this, exp.Func):
            name = call.sql("duckdb").partition("(")[0].lower()
            if name not in _ROW_MAKERS:
                raise no_outside(name)
        elif table.db.lower() not in ("", "main", "memory"):
            raise no_outside(f"{table.db}.{table.name}")
    return Statement(text, trees[0])


def no_outside(what: str) -> UsageError:
    return UsageError(
        f"SQL here sees only the loaded tables, and can't use {what}",
        hint="Load a file with etl load, and save an answer with --output.",
    )


def _numbered(text: str) -> str:
    """With $1, $2, … for the question marks, since a tree doesn't keep their order."""
    if "?" not in text:
        return text
    marks = [
        token.start
        for token in sqlglot.tokenize(text, read="duckdb")
        if token.token_type in (TokenType.PLACEHOLDER, TokenType.QDCOLON)
    ]
    pieces = [text[start + 1 : end] for start, end in zip([-1, *marks], [*marks, None], strict=True)]
    return pieces[0] + "".join(f" ${number} {piece}" for number, piece in enumerate(pieces[1:], 1))
