"""YAML text as a tree that knows its lines. Every scalar stays text, so `NO`, `NULL` and `007` survive."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from etl.errors import UsageError, quoted
from etl.mapping.tree import MOST_BYTES, QUOTING_HINT, Node

MOST_DEPTH = 16
MOST_VALUES = 200_000
"""Keys and values, counting those that aliases repeat."""

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_MERGE_KEY = "<<"
_CURLY_QUOTES = ("“", "”", "„", "‘", "’")


def read_document(text: str, file: str) -> Node:
    # YAML refuses a tab even on a blank line or before a comment, where it can mean nothing.
    text = re.sub(r"(?m)^[ \t]+(?=#|$)", lambda found: found[0].expandtabs(), re.sub(r"\r\n?", "\n", text))
    try:
        return _Reader(yaml.parse(text, _LOADER), file).document()
    except (yaml.reader.ReaderError, UnicodeEncodeError) as error:
        character = error.object[error.start] if isinstance(error, UnicodeError) else chr(error.character)
        raise UsageError(
            f"the mapping holds the control character {quoted(character)}",
            hint="Remove it, and save the file as UTF-8.",
            file=file,
            line=text.count("\n", 0, text.find(character)) + 1,
        ) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text.split("\n"), file) from None


def _syntax_error(error: yaml.MarkedYAMLError, lines: list[str], file: str) -> UsageError:
    found = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    if lines[found].lstrip(" ").startswith("\t"):
        return UsageError(
            "this line is indented with a tab", hint="YAML indents with spaces.", file=file, line=found + 1
        )
    began = error.context_mark.line if error.context_mark else found
    context = f" ({error.context} from line {began + 1})" if began < found else ""
    return UsageError(
        f"this is not valid YAML: {error.problem}{context}",
        hint=f"Check the indentation, brackets and quotes. {QUOTING_HINT}",
        file=file,
        line=found + 1,
    )


class _Reader:
    """Builds from the parser's events, so that the limits hold before anything large exists."""

    def __init__(self, events: Iterator[Any], file: str) -> None:
        self._events = events
        self._file = file
        self._anchors: dict[str, tuple[Node, int, int]] = {}
        self._values = self._characters = 0

    def document(self) -> Node:
        root = Node(None, 1)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, 1)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    raise self._error("a second mapping starts here", "Give each its own file.", node.line)
        return root

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._error("a mapping takes no YAML tags", "Put text that starts with ! in quotes.", line)
        if depth > MOST_DEPTH:
            raise self._error(f"the mapping nests over {MOST_DEPTH} levels deep", "Check the brackets.", line)
        values, characters = self._values, self._characters
        self._count(1, len(getattr(event, "value", "")), line)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(self._scalar(event, line), line)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self._children(depth)), line)
        else:
            node = Node(self._entries(self._children(depth)), line)
        if event.anchor:
            self._anchors[event.anchor] = node, self._values - values, self._characters - characters
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _scalar(self, event: yaml.ScalarEvent, line: int) -> str | None:
        text = event.value
        if event.style:
            return text
        if text.startswith(_CURLY_QUOTES):
            raise self._error(f"{quoted(text)} starts with a curly quote", 'Use straight quotes: "…".', line)
        if "\xa0" in text and (text != text.strip() or ":\xa0" in text):
            raise self._error(f"{quoted(text)} holds a no-break space", "Type a plain space instead.", line)
        return text or None

    def _entries(self, children: Iterator[Node]) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        written: dict[str, int] = {}
        for (key, line), (value, _) in zip(children, children, strict=True):
            if not isinstance(key, str):
                raise self._error("a key must be text", QUOTING_HINT, line)
            if key in written:
                message = f"the key {quoted(key)} is repeated; it is also on line {written[key]}"
                raise self._error(message, "Keep one of them.", line)
            written[key] = line
            if key != _MERGE_KEY:
                entries[key] = Node(value, line)
                continue
            for merged in [node.value for node in value] if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise self._error("<< takes keys and values to merge", "Write <<: *NAME.", line)
                entries |= {name: node for name, node in merged.items() if name not in entries}
        return entries

    def _alias(self, name: str, line: int) -> Node:
        if name not in self._anchors:
            message = f"{quoted('*' + name)} is a YAML alias, and nothing above defines it"
            raise self._error(message, "Put text that starts with * in quotes.", line)
        node, values, characters = self._anchors[name]
        self._count(values, characters, line)
        return Node(node.value, line)

    def _count(self, values: int, characters: int, line: int) -> None:
        self._values += values
        self._characters += characters
        if self._characters > MOST_BYTES:
            message = f"the mapping is over {MOST_BYTES:,} bytes long with its aliases written out"
            raise self._error(message, "Repeat less text.", line)
        if self._values > MOST_VALUES:
            message = f"the mapping has over {MOST_VALUES:,} keys and values, counting what aliases repeat"
            raise self._error(message, "Move long lists into a table, and use `references`.", line)

    def _error(self, message: str, hint: str, line: int) -> UsageError:
        return UsageError(message, hint=hint, file=self._file, line=line)
