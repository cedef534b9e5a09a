"""New rows as ready-made hashes, which RESTORE takes in well under half the time that HSET does.

The payload is what DUMP gives for a small hash in Redis 7: a type byte, the length of a listpack, the
listpack, the format's version, and a CRC-64. In a listpack, a string of up to 63 bytes is 0x80 plus its
length, its bytes, and its length plus one.
"""

import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from contextlib import closing

from etl.load.planning.plan import Plan
from etl.load.planning.target import Target
from etl.mapping.columns import literal
from etl.store.resp_sql import CRLF, argument, fixed
from etl.store.wire import Refusal, pack_all

_LONGEST_STRING = 63
_MOST_FIELDS = 500
"""So that a listpack's size fits in two bytes."""
_HASH_OF_LISTPACK = b"\x10"
_LISTPACK_FRAME_BYTES = 7
_END_AND_VERSION = b"\xff\x0a\x00"
_CRC_BYTES = 8

_pack_tail = struct.Struct("<Q2s").pack


def can_restore(target: Target) -> bool:
    """Whether this server, and this user, turn such a payload into the right hash. Redis 6.2 doesn't."""
    names = list(target.layout.mapping.fields)
    if len(names) > _MOST_FIELDS or any(len(name.encode()) > _LONGEST_STRING for name in names):
        return False
    key = target.layout.keys.scratch(target.layout.table)
    row = ", ".join(f"'{n}é' AS f{n}" for n in range(len(names)))
    ((head, dump),) = target.engine.rows(
        f"SELECT head, dump FROM {_dumps(names, f'(SELECT {row})', literal(key))}"
    )
    with closing(target.server.node_of(key).open()) as wire:
        wire.call("MULTI")
        wire.send(commands([head], [dump]) + pack_all([("HMGET", key, *names), ("UNLINK", key), ("EXEC",)]))
        results = wire.read(4, check=False)[-1]
    return not isinstance(results, Refusal) and results[1] == [f"{n}é" for n in range(len(names))]


def divided(plan: Plan, rows: str) -> tuple[str, str | None]:
    """The dumps of the rows whose values are all short enough, and any other rows."""
    layout = plan.target.layout
    names = list(layout.mapping.fields)
    if plan.sizes.longest_value <= _LONGEST_STRING:
        return _dumps(names, rows, layout.row_key_sql()), None
    fits = f"greatest({', '.join(f'strlen(f{n})' for n in range(len(names)))}) <= {_LONGEST_STRING}"
    return _dumps(
        names, f"(FROM {rows} WHERE {fits})", layout.row_key_sql()
    ), f"(FROM {rows} WHERE NOT {fits})"


def _dumps(names: Sequence[str], rows: str, key: str) -> str:
    """`rows` with each one's command in two parts: its `head`, and its `dump` without the CRC."""
    # A list from 1, so that byte[n + 1] is the byte n.
    rows = f"(SELECT *, [unhex(printf('%02x', n)) FOR n IN range(256)] AS byte FROM {rows})"
    entries = []
    for n, name in enumerate(name.encode() for name in names):
        field = _blob(bytes([0x80 + len(name)]) + name + bytes([len(name) + 1]))
        value = f"byte[strlen(f{n}) + {0x80 + 1}] || encode(f{n}) || byte[strlen(f{n}) + 2]"
        entries.append(f"coalesce({field} || ({value}), ''::BLOB)")
    strings = f"2 * list_count([{', '.join(f'strlen(f{n})' for n in range(len(names)))}])"
    listed = f"(SELECT *, {_concatenated(entries)} AS entries, {strings} AS strings FROM {rows})"
    sized = f"(SELECT *, octet_length(entries) + {_LISTPACK_FRAME_BYTES} AS size FROM {listed})"
    low, high = "byte[size % 256 + 1]", "byte[size // 256 + 1]"
    # The size stands twice: big-endian after 0x80, then little-endian. The number of strings follows.
    start = [_blob(_HASH_OF_LISTPACK + b"\x80\0\0"), high, low, low, high, _blob(b"\0\0")]
    start += ["byte[strings % 256 + 1]", "byte[strings // 256 + 1]"]
    dump = f"{_concatenated(start)} || entries || {_blob(_END_AND_VERSION)}"
    words = ", ".join([*argument(key, after=["RESTORE"]), *fixed("0")])
    head = f"concat('*4', {words}, {CRLF}, '$', octet_length(dump) + {_CRC_BYTES}, {CRLF})"
    return f"(SELECT *, encode({head}) AS head FROM (SELECT *, {dump} AS dump FROM {sized}))"


def commands(heads: Sequence[bytes], dumps: Sequence[bytes]) -> bytes:
    parts = [b""] * (3 * len(dumps))
    parts[0::3], parts[1::3] = heads, dumps
    parts[2::3] = map(_pack_tail, map(_crc(), dumps), itertools.repeat(b"\r\n"))
    return b"".join(parts)


@functools.cache
def _crc() -> Callable[[bytes], int]:
    import anycrc

    calculate: Callable[[bytes], int] = anycrc.Model("CRC64-REDIS").calc
    return calculate


def _concatenated(blobs: list[str]) -> str:
    """In halves, since each || copies both of its sides."""
    half = len(blobs) // 2
    return f"({_concatenated(blobs[:half])} || {_concatenated(blobs[half:])})" if half else blobs[0]


def _blob(data: bytes) -> str:
    return f"unhex('{data.hex()}')"
