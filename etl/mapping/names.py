"""What tables and indexes may be called."""

import re

QUERY_FLAGS = frozenset(
    {"count", "count-by", "explain", "fields", "format", "help", "ids"}
    | {"limit", "namespace", "offset", "raw", "sort", "url"}
)
"""The flags that `etl query` has besides those of the indexes."""

NEGATION = "not-"
MOST_NAME_CHARACTERS = 200


def is_name(text: str) -> bool:
    """Whether `text` can stand in a key, a flag and a command line without quoting."""
    return len(text) <= MOST_NAME_CHARACTERS and re.fullmatch(r"\w[\w-]*", text) is not None


def is_built_in_flag(name: str) -> bool:
    return name in QUERY_FLAGS or name.startswith(NEGATION)
