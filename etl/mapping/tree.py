"""What the YAML reader hands on. It stands apart so that PyYAML is imported only to read a file."""

from typing import NamedTuple

MOST_BYTES = 1_000_000
QUOTING_HINT = "Put text in quotes if it holds any of , : # { } [ ] or starts with a symbol."


class Node(NamedTuple):
    value: "str | list[Node] | dict[str, Node] | None"
    """None where nothing is written."""
    line: int
    """For a key's value, the line of the key."""
