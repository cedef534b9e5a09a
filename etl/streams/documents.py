"""An entry as an Elasticsearch document, and back again with nothing lost."""

import functools
import json
import re
from typing import Any

import msgspec

from etl.streams.ids import Position, position_of, timestamp_of
from etl.streams.model import as_dict, distinct

ORDER = "@order"
"""The id, padded so that it sorts as text. Elasticsearch can't sort by `_id`."""
_EXACT = "@entry"
"""The entry as JSON, where a name or a value had to be changed."""

MAPPING = {
    "date_detection": False,
    "numeric_detection": False,
    "properties": {
        "@timestamp": {"type": "date"},
        ORDER: {"type": "keyword"},
        _EXACT: {"type": "keyword", "index": False, "doc_values": False},
    },
}

_encode = msgspec.json.Encoder().encode
_timestamp = functools.lru_cache(maxsize=1)(timestamp_of)


def order_of(position: Position) -> str:
    return f"{position[0]:020}-{position[1]:020}"


def to_document(id: str, flat: list[str]) -> bytes:
    position = position_of(id)
    own = {"@timestamp": _timestamp(position[0]), ORDER: order_of(position)}
    given = tuple(flat[::2])
    names = _usable(given)
    if names == given:
        try:
            return _encode(own | dict(zip(names, flat[1::2], strict=True)))
        except UnicodeEncodeError:
            pass
    values = map(_readable, flat[1::2])
    return _encode(own | dict(zip(names, values, strict=True)) | {_EXACT: json.dumps(flat)})


def from_document(source: dict[str, Any]) -> list[str]:
    if _EXACT in source:
        return list(json.loads(source[_EXACT]))
    return [str(part) for pair in source.items() if not pair[0].startswith("@") for part in pair]


def is_copy(source: dict[str, Any], flat: list[str]) -> bool:
    """Whether a stored document holds all of this entry. An ingest pipeline may have added to it."""
    if ORDER not in source:
        return False
    stored = from_document(source)
    return stored == flat or as_dict(flat).items() <= as_dict(stored).items()


@functools.lru_cache(maxsize=256)
def _usable(names: tuple[str, ...]) -> tuple[str, ...]:
    """A dot would make an object, `_` starts the server's own names and `@` ours, and a blank is refused."""
    plain = [_readable(name).replace(".", "_") for name in names]
    return tuple(distinct([f"field{name}" if re.match(r"[_@]|[\s\0- ]*$", name) else name for name in plain]))


def _readable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="replace")
