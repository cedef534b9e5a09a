"""New rows as ready-made hashes, which RESTORE takes in well under half the time that HSET does.

The payload is what DUMP gives for a small hash in Redis 7: a type byte, the length of a listpack, the listpack,
the format's version, and a CRC-64. In a listpack, a string of up to 63 bytes is 0x80 plus its length, its
bytes, and its length plus one.
"""

import itertools
import struct
from collections.abc import Sequence
from contextlib import closing

import anycrc

from etl.load.target import Target
from etl.mapping.columns import literal
from etl.store.resp_sql import CRLF, argument, fixed
from etl.store.wire import Refusal, pack_all

_LONGEST_STRING = 63
_MOST_FIELDS = 120
_LISTPACK_HASH = 0x10
_LISTPACK_FRAME_BYTES = 7
_END_AND_VERSION = b"\xff\x0a\x00"
_CRC_BYTES = 8

_crc = anycrc.Model("CRC64-REDIS").calc
_pack_tail = struct.Struct("<Q2s").pack


def can_restore(target: Target) -> bool:
    """Whether this server, and this user, turn such a payload into the right hash. Redis 6.2 doesn't."""
    names = list(target.layout.mapping.fields)
    if len(names) > _MOST_FIELDS or any(len(name.encode()) > _LONGEST_STRING for name in names):
        return False
    key = target.layout.keys.scratch(target.layout.table)
    row = ", ".join(f"'{n}é' AS f{n}" for n in range(len(names)))
    ((head, dump),) = target.engine.rows(
        f"SELECT head, dump FROM {dumps_sql(names, f'(SELECT {row})', literal(key))}"
    )
    with closing(target.server.node_of(key).open()) as wire:
        wire.call("MULTI")
        wire.send(commands([head], [dump]) + pack_all([("HMGET", key, *names), ("UNLINK", key), ("EXEC",)]))
        results = wire.read(4, check=False)[-1]
    return not isinstance(results, Refusal) and results[1] == [f"{n}é" for n in range(len(names))]


def fits_sql(names: Sequence[str]) -> str:
    """Whether a row's values are all short enough."""
    return f"greatest({', '.join(f'strlen(f{n})' for n in range(len(names)))}) <= {_LONGEST_STRING}"


def dumps_sql(names: Sequence[str], rows: str, key: str) -> str:
    """`rows` with each one's command in two parts: its `head`, and its `dump` without the CRC."""
    lengths = range(1, _LONGEST_STRING + 1)
    ends = _blobs([bytes([length + 1]) for length in lengths])
    starts = _blobs([bytes([0x80 + length]) for length in lengths])
    entries = []
    for n, name in enumerate(name.encode() for name in names):
        field = _blob(bytes([0x80 + len(name)]) + name + bytes([len(name) + 1]))
        value = f"{starts}[strlen(f{n})] || encode(f{n}) || {ends}[strlen(f{n})]"
        entries.append(f"coalesce({field} || ({value}), ''::BLOB)")
    strings = f"2 * list_count([{', '.join(f'strlen(f{n})' for n in range(len(names)))}])"
    listed = f"(SELECT *, {_concatenated(entries)} AS entries, {strings} AS strings FROM {rows})"
    sized = f"(SELECT *, octet_length(entries) + {_LISTPACK_FRAME_BYTES} AS size FROM {listed})"
    byte = _blobs([bytes([number]) for number in range(256)])
    low, high = f"{byte}[size % 256 + 1]", f"{byte}[size // 256 + 1]"
    start = [_blob(bytes([_LISTPACK_HASH])), f"{byte}[size // 256 + 65]", low, low, high, _blob(b"\0\0")]
    start += [f"{byte}[strings + 1]", _blob(b"\0")]
    dump = f"{_concatenated(start)} || entries || {_blob(_END_AND_VERSION)}"
    words = ", ".join([*argument(key, after=["RESTORE"]), *fixed("0")])
    head = f"concat('*4', {words}, {CRLF}, '$', octet_length(dump) + {_CRC_BYTES}, {CRLF})"
    return f"(SELECT *, encode({head}) AS head FROM (SELECT *, {dump} AS dump FROM {sized}))"


def commands(heads: Sequence[bytes], dumps: Sequence[bytes]) -> bytes:
    parts = [b""] * (3 * len(dumps))
    parts[0::3], parts[1::3] = heads, dumps
    parts[2::3] = map(_pack_tail, map(_crc, dumps), itertools.repeat(b"\r\n"))
    return b"".join(parts)


def _concatenated(blobs: list[str]) -> str:
    """In halves, since each || copies both of its sides."""
    half = len(blobs) // 2
    return f"({_concatenated(blobs[:half])} || {_concatenated(blobs[half:])})" if half else blobs[0]


def _blob(data: bytes) -> str:
    return f"unhex('{data.hex()}')"


def _blobs(each: list[bytes]) -> str:
    """A constant list, spelled briefly: the time to plan a query goes by its length."""
    return f"[unhex(digits) FOR digits IN string_split('{' '.join(data.hex() for data in each)}', ' ')]"
