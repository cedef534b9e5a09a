"""Parses a statement with sqlglot, and finds the tables and fields that it names.

The tree is used only to see what must be read. DuckDB decides what the statement means.
"""

import functools
import itertools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from etl import limits, tuning
from etl.errors import GuardError, UsageError, option, quoted, suggestion
from etl.query.fetch import Column, as_rows
from etl.sql.plain_rows import Rows, split_rows
from etl.streams.model import Elasticsearch
from etl.table.catalog import Table

Params = Sequence[Any] | Mapping[str, Any] | None

SAVE_OPTION = option("sql_parquet", ..., flag="--output")

KEY_FUNCTIONS = ("hashes", "keys", "stream")
"""The table functions that read keys which aren't a table's."""

_SCHEMA_VIEWS = "information_schema"
_WORD = re.compile(r"(?:'[^']*')+|[\w.]+|\?")
_ALLOWED_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "repeat", "json_each", "json_tree"}

# sqlglot warns of syntax that it doesn't know, though DuckDB may know it.
logging.getLogger("sqlglot").addHandler(logging.NullHandler())


class SqlArguments(TypedDict, total=False):
    """The keywords of every method that runs SQL."""

    no_limits: bool
    """Lift the limits on the statement's time and space."""
    any_keys: bool
    """Allow `hashes()` and `keys()`, which read keys outside the tables."""
    es: str | Elasticsearch | None
    """The archive that `stream()` reads."""


class Statement(NamedTuple):
    """The text of one statement, and its syntax tree."""

    text: str
    tree: exp.Expr | None
    """None if sqlglot can't parse the text. Threads share a tree, so copy it before you change it."""
    no_limits: bool = False
    """This and the next two are the `SqlArguments` that it was given."""
    any_keys: bool = False
    es: str | Elasticsearch | None = None
    rows: Rows | None = None
    """All the rows of a long INSERT of plain constants. Its text and its tree then have only the first."""

    @property
    def writes(self) -> bool:
        return isinstance(self.tree, exp.Insert | exp.Update | exp.Delete)

    @property
    def verb(self) -> str:
        """`insert`, `update` or `delete`, or `select` for any statement that writes nothing."""
        return self.tree.key if self.tree and self.writes else "select"

    def mentions(self, name: str) -> re.Match[str] | None:
        """Find where the text may name this table or column. It may find a word that is neither."""
        spelled = re.escape(name.replace('"', '""'))
        return re.search(rf"(?<![^\W\d]){spelled}(?!\w)", self.text, re.IGNORECASE)

    def tables(self) -> list[exp.Table]:
        """Return every node that reads a table or a CTE by name."""
        found = self.tree.find_all(exp.Table) if self.tree else ()
        return [it for it in found if isinstance(it.this, exp.Identifier) and it.db.lower() != _SCHEMA_VIEWS]

    @property
    def lists_tables(self) -> bool:
        """Whether it asks which tables there are."""
        if isinstance(self.tree, exp.Show):
            return self.tree.name.upper().endswith("TABLES")
        return bool(self.tree and any(it.db.lower() == _SCHEMA_VIEWS for it in self.tree.find_all(exp.Table)))

    def ctes(self) -> set[str]:
        """Return the names of the CTEs, in lower case."""
        return {cte.alias.lower() for cte in self.tree.find_all(exp.CTE)} if self.tree else set()

    def error(self, message: str, position: int | None = None, hint: str | None = None) -> UsageError:
        """Return an error about the statement. With a `position`, it points at that character of the text."""
        if position is None:
            return UsageError(message, hint=hint)
        start = self.text.rfind("\n", 0, position) + 1
        shown = max(start, position - 50)
        excerpt = self.text[shown : shown + 76].partition("\n")[0].replace("\t", " ").rstrip()
        lines = [f"  {excerpt}", f"  {' ' * (position - shown)}^", *filter(None, [hint])]
        line = self.text.count("\n", 0, position) + 1
        return UsageError(message, line=line, column=str(position - start + 1), hint="\n".join(lines))


def parse(text: str, *, no_limits: bool = False) -> Statement:
    """Parse a statement. Refuse one that is too long, or that reads anything but tables."""
    if len(text) > limits.STATEMENT_CHARACTERS:
        raise UsageError(
            f"the statement is longer than {limits.STATEMENT_CHARACTERS:,} characters",
            hint="Load bulk data from a file.",
        )
    if re.search("[\0\ud800-\udfff]", text):
        raise UsageError("the statement holds a NUL, or bytes that aren't UTF-8")
    if len(text) <= tuning.SHORT_STATEMENT_CHARACTERS:
        return _parse(text)
    text, rows = split_rows(text) or (text, None)
    if not no_limits and next(itertools.islice(_WORD.finditer(text), limits.STATEMENT_WORDS, None), None):
        raise GuardError(
            f"the statement has more than the limit of {limits.STATEMENT_WORDS:,} words and values",
            hint="Load bulk data from a file, and join its table. To run it as it is, add "
            + option("no_limits")
            + ".",
        )
    return _parse.__wrapped__(text)._replace(rows=rows)


def named(params: Params) -> Mapping[str, Any]:
    """Return the parameters by name. Those in a list are named 1, 2 and so on."""
    if isinstance(params, Mapping):
        return params
    if isinstance(params, str | bytes):
        raise UsageError("params must be a list or a dict", hint="For one value, write [value].")
    return {str(number): value for number, value in enumerate(params or (), 1)}


def parameters_of(tree: exp.Expr) -> set[str]:
    return {placeholder.name for placeholder in tree.find_all(exp.Placeholder)}


def has_only(node: exp.Expr, *parts: str) -> bool:
    """Return whether the node has no clause or modifier but these. Any other is left to DuckDB."""
    return all(name in parts for name, value in node.args.items() if value)


@functools.lru_cache(maxsize=512)
def _parse(text: str) -> Statement:
    try:
        trees = [tree for tree in sqlglot.parse(_numbered(text), read="duckdb") if tree]
    except (sqlglot.errors.SqlglotError, RecursionError):
        return Statement(text, None)
    trees = [tree for tree in trees if not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1 or isinstance(trees[0], exp.Command):
        return Statement(text, None)
    for table in trees[0].find_all(exp.Table):
        if isinstance(call := table.this, exp.Func):
            name = call.sql("duckdb").partition("(")[0].lower().strip('"')
            if name not in _ALLOWED_TABLE_FUNCTIONS and name not in KEY_FUNCTIONS:
                raise outside_error(name)
        elif table.db.lower() not in ("", "main", "memory", _SCHEMA_VIEWS):
            raise outside_error(f"{table.db}.{table.name}")
    if (aliased := _with_aliases(text, trees[0])) != text:
        return _parse(aliased)
    return Statement(text, trees[0])


def calls_in(tree: exp.Expr | None) -> list[exp.Expr]:
    """Return the nodes of FROM clauses that call one of `KEY_FUNCTIONS`."""
    return [
        node
        for node in (tree.find_all(exp.Table, exp.Lateral) if tree else ())
        if isinstance(node.this, exp.Anonymous) and node.this.name.lower() in KEY_FUNCTIONS
    ]


def _with_aliases(text: str, tree: exp.Expr) -> str:
    """Add `AS hashes` to a call if the statement has `hashes.key`. DuckDB gives a macro's rows no name."""
    bare = [node.this for node in calls_in(tree) if not (node.alias or node.args.get("ordinality"))]
    used = {column.table.lower() for column in tree.find_all(exp.Column)} if bare else ()
    if not (calls := [call for call in bare if call.name.lower() in used and "start" in call.meta]):
        return text
    text = _numbered(text)
    tokens = sqlglot.tokenize(text, read="duckdb")
    numbers = {token.start: number for number, token in enumerate(tokens)}
    for call in sorted(calls, key=lambda call: -call.meta["start"]):
        depth = 0
        for token in tokens[numbers[call.meta["start"]] + 1 :]:
            depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
            if not depth:
                text = f"{text[: token.end + 1]} AS {call.name.lower()} {text[token.end + 1 :]}"
                break
    return text


def outside_error(what: str) -> UsageError:
    """Return the error for a statement that tries to use something other than the tables."""
    return UsageError(
        f"SQL here sees only what is in Redis, and can't use {what}",
        hint="Load a file as a table first. To save an answer, use " + SAVE_OPTION + ".",
    )


def _numbered(text: str) -> str:
    """Replace the question marks with $1, $2 and so on, since a tree doesn't keep their order."""
    if "?" not in text:
        return text
    marks = [
        token.start
        for token in sqlglot.tokenize(text, read="duckdb")
        if token.token_type in (TokenType.PLACEHOLDER, TokenType.QDCOLON)
    ]
    pieces = [text[start + 1 : end] for start, end in zip([-1, *marks], [*marks, None], strict=True)]
    return pieces[0] + "".join(f" ${number} {piece}" for number, piece in enumerate(pieces[1:], 1))


class Answer:
    """The answer to a SELECT, which can be read once."""

    def __init__(self, columns: Sequence[str], chunks: Iterator[list[Column]]) -> None:
        self.columns = distinct(columns)
        self.chunks = chunks
        """The rows in chunks. Each chunk is a list of columns of Python values, and is never empty."""

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yield the rows as dicts."""
        for chunk in self.chunks:
            yield from as_rows(self.columns, chunk)


def distinct(names: Sequence[str]) -> list[str]:
    """Make column names unique, so that a row can be a dict: `ID, ID` becomes `ID, ID_1`."""
    chosen: dict[str, None] = {}
    for name in names:
        unique, number = name, 0
        while unique in chosen or (number and unique in names):
            number += 1
            unique = f"{name}_{number}"
        chosen[unique] = None
    return list(chosen)


def table_names(statement: Statement, loaded: Sequence[str]) -> dict[str, str]:
    """Return the loaded tables that the statement reads, keyed by lower-case name, as DuckDB matches them."""
    if not isinstance(statement.tree, exp.Query | exp.DML):
        return {name.lower(): name for name in loaded if statement.mentions(name)}
    names: dict[str, str] = {}
    ctes = statement.ctes()
    for node in statement.tables():
        alike = [name for name in loaded if name.lower() == node.name.lower()]
        if alike:
            name = node.name if node.name in alike else alike[0]
            if names.setdefault(name.lower(), name) != name:
                raise statement.error(f"SQL can't tell the tables {' and '.join(alike)} apart")
        elif "." in node.name:
            raise outside_error(quoted(node.name))
        elif node.name.lower() not in ctes:
            close, found = suggestion(node.name, loaded), statement.mentions(node.name)
            hint = f"The tables are: {', '.join(loaded)}." if loaded else "Load one first: etl load FILE."
            raise statement.error(
                f"there is no table {quoted(node.name)}",
                found and found.start(),
                f"Did you mean {close}? {hint}" if close else hint,
            )
    return names


def sources_in(select: exp.Select) -> list[exp.Expr]:
    """Return the nodes in a SELECT's FROM clause and its joins."""
    first = select.args.get("from_")
    return [first.this, *(join.this for join in select.args.get("joins") or [])] if first else []


def is_plain(node: exp.Expr) -> bool:
    """Return whether the node is a table with no sample, pivot or renamed columns."""
    return isinstance(node, exp.Table) and has_only(node, "this", "alias") and not node.alias_column_names


def fields_needed(statement: Statement, table: Table) -> list[str]:
    """Return the id fields and those that the text mentions, or all if it may use columns it doesn't name."""
    names, tree = list(table.mapping.stored_fields), statement.tree
    if not isinstance(tree, exp.Query) or statement.lists_tables:
        return names
    if any(takes_all(node, statement) for node in tree.walk()):
        return names
    return [name for name in names if name in table.mapping.id or statement.mentions(name)]


def field_called(table: Table, name: str) -> str | None:
    """Return the field that DuckDB would take this column name for, if any."""
    # DuckDB folds ASCII letters only.
    folded = name.encode().lower()
    return next((field for field in table.mapping.stored_fields if field.encode().lower() == folded), None)


def takes_all(node: exp.Expr, statement: Statement) -> bool:
    """Return whether this node can use columns that the statement doesn't name."""
    if isinstance(node, exp.Star):
        return not isinstance(node.parent, exp.Count)
    if isinstance(node, exp.Table):
        row = node.alias_or_name.lower()
        columns = statement.tree.find_all(exp.Column) if statement.tree else ()
        return bool(node.alias_column_names) or any(column.name.lower() == row for column in columns)
    if isinstance(node, exp.Join):
        return node.method == "NATURAL"
    if isinstance(node, exp.Subquery):
        return not isinstance(node.this, exp.Query)
    return isinstance(node, exp.Columns | exp.PositionalColumn | exp.Pivot | exp.Summarize | exp.Dot)
