"""Parsing and planning users' SQL expressions with DuckDB, in a session that can reach no file."""

import functools
import json
import threading
from collections.abc import Callable, Iterator, Mapping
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


@functools.lru_cache(maxsize=256)
def template(sql: str) -> Node:
    """Parse SQL that comes up again and again. The tree is shared, so it must not be changed."""
    return parse(sql)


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


def filled(sql: str, nodes: Mapping[str, Node]) -> Node:
    """Return the tree of an expression, with these nodes in place of the columns of their names."""
    return replaced(template(sql), lambda node: nodes.get(node.get("column_names", [""])[0]))


def replaced(tree: Any, replacement: Callable[[Node], Node | None]) -> Node:
    """Copy a tree. Wherever `replacement` gives a node, the copy has that one."""

    def copy(branch: Any) -> Any:
        if isinstance(branch, list):
            return [copy(item) for item in branch]
        if isinstance(branch, dict):
            return replacement(branch) or {key: copy(value) for key, value in branch.items()}
        return branch

    node: Node = copy(tree)
    return node


def descend(tree: Any, skip: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Give every node of a tree or a plan, but for those that `skip` picks and all below them."""
    waiting = [tree]
    while waiting:
        branch = waiting.pop()
        if isinstance(branch, list):
            waiting += reversed(branch)
        elif isinstance(branch, dict) and not (skip and skip(branch)):
            yield branch
            waiting += reversed(branch.values())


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
