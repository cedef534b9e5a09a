"""Parsing and planning users' SQL expressions with DuckDB, in a session that can reach no file."""

import functools
import json
import threading
from collections.abc import Iterator
from typing import Any

import duckdb

from etl.relation import literal

Node = dict[str, Any]

_LOCK = threading.Lock()


def ask(sql: str) -> Any:
    """Return the one value that a query gives."""
    with _LOCK:
        return _session().execute(sql).fetchall()[0][0]


def parse(text: str) -> Node:
    """Return the tree of one expression. Raises ValueError for anything else."""
    statement = _serialized("json_serialize_sql", f"SELECT {text}")["statements"]
    items = statement[0]["node"].get("select_list", []) if len(statement) == 1 else []
    if len(items) != 1 or items[0]["alias"] or _select(statement[0]["node"], []) != _select(_bare(), []):
        raise ValueError("is not one SQL expression")
    node: Node = items[0]
    return node


def unparse(node: Node) -> str:
    """Write a tree as SQL."""
    statement = {"error": False, "statements": [{"node": _select(_bare(), [node])}]}
    sql: str = ask(f"SELECT json_deserialize_sql({literal(json.dumps(statement))})")
    return sql.removeprefix("SELECT ")


def plan(select: str) -> Node:
    """Return a query's plan, with its types and functions resolved. Raises ValueError if they can't be."""
    node: Node = _serialized("json_serialize_plan", select)["plans"][0]
    return node


def let(name: str, value: str, body: str) -> str:
    """Return SQL for `body`, in which `name` stands for `value`. So `value` is written and computed once."""
    return f"list_transform([{value}], lambda {name}: {body})[1]"


def descend(tree: Any) -> Iterator[Node]:
    """Give every node of a tree or a plan."""
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from descend(branch)


def operands(tree: Any) -> list[Node]:
    """Return the expressions directly below a node of a syntax tree."""
    found: list[Node] = []
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        found += [branch] if isinstance(branch, dict) and "class" in branch else operands(branch)
    return found


def _serialized(function: str, sql: str) -> Node:
    result: Node = json.loads(ask(f"SELECT {function}({literal(sql)})"))
    if result["error"]:
        raise ValueError(f"is not valid: {result['error_message'].splitlines()[0]}")
    return result


def _select(node: Node, items: list[Node]) -> Node:
    return {**node, "select_list": items}


@functools.cache
def _bare() -> Node:
    node: Node = _serialized("json_serialize_sql", "SELECT 1")["statements"][0]["node"]
    return node


@functools.cache
def _session() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_access": False,
            "memory_limit": "200MB",
            "threads": 1,
        }
    ).execute("SET TimeZone = 'UTC'")
