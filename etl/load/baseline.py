"""A table's baseline: what its last load read and left, by which `recheck` can skip reading it back.

It is one hash, so Redis can only lose it whole. One field describes the load. The others hold the pieces of a
Parquet file, which has each row's id and a 64-bit fingerprint of its stored fields.
"""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from etl.engine import Engine
from etl.load.read_back import pieces
from etl.load.summary import LineCounts
from etl.relation import literal
from etl.server.pipelining import sent_ahead
from etl.server.topology import Request, Server
from etl.server.transaction import Step
from etl.server.wire import Command
from etl.table.layout import Layout

_HEADER = "load"
_PIECE_BYTES = 1 << 18
_PIECES_AT_ONCE = 4


class Fingerprints(msgspec.Struct, frozen=True):
    """Describes the stored file of fingerprints."""

    size: int
    checksum: str


class Baseline(msgspec.Struct, frozen=True, kw_only=True):
    """What a load read, and the state in which it left the table."""

    compared_at: int
    """When the last full comparison began, in milliseconds on the server's clock."""
    salt: str
    settings: str
    """A digest of the flags and variables that the load had."""
    source: str | None
    """A digest of its inputs, if they have one."""
    size: int | None
    """Their bytes, if all are local files."""
    states: dict[str, str]
    """A digest of the mapping and versions of the table, and of each table that it depends on."""
    evictions: dict[str, str | None]
    """Each primary's run and count of evicted keys when the load began, if it showed them."""
    fingerprints: Fingerprints | None
    rows: int
    read: int
    lines: LineCounts
    unmapped: tuple[str, ...]


def read_baseline(server: Server, table: str) -> Baseline | None:
    """Return a table's baseline, or None if it has none that this release can read."""
    (text,) = server.run(key := server.keys.baseline(table), [("HGET", key, _HEADER)], check=False)
    try:
        return msgspec.json.decode(text, type=Baseline) if isinstance(text, str) else None
    except (msgspec.DecodeError, UnicodeError):
        return None


def fingerprints_of(engine: Engine, layout: Layout, rows: str) -> str:
    """Return a table with the `id` and `fingerprint` of some rows. Private fields have no part in it."""
    texts = ", chr(0), ".join(layout.columns[name] for name in layout.mapping.stored_fields)
    # md5_number_lower gives the same number, in twice the time.
    fingerprint = f"(md5_number(concat({texts})) >> 64)::UBIGINT"
    return engine.table("fingerprints", f"SELECT id, {fingerprint} AS fingerprint FROM {rows}")


def read_fingerprints(engine: Engine, server: Server, table: str, stored: Fingerprints) -> str | None:
    """Return the stored fingerprints as a relation, or None if they aren't those that the baseline names."""
    key, path = server.keys.baseline(table), engine.path(".parquet")
    reads: list[Command] = [("HGET", key, number) for number in range(_count_pieces(stored.size))]
    requests = ((Request.of(key, some), None) for some in pieces(reads, _PIECES_AT_ONCE))
    with path.open("wb") as file:
        for wire, request, _ in sent_ahead(server, requests):
            file.writelines(filter(None, wire.read_bytes(request.replies)))
    return f"read_parquet({literal(str(path))})" if describe(path) == stored else None


def fingerprints_file(engine: Engine, fingerprints: str) -> Path:
    """Write a table of fingerprints to a file, in the form in which Redis holds them."""
    path = engine.path(".parquet")
    engine.run(
        f"COPY {fingerprints} TO {literal(str(path))} (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1)"
    )
    return path


def describe(file: Path) -> Fingerprints:
    with file.open("rb") as content:
        return Fingerprints(file.stat().st_size, hashlib.file_digest(content, "sha256").hexdigest())


def voiding_step(server: Server, table: str) -> Step:
    """Return the step that comes before a load's writes, so that a killed load leaves no baseline."""
    return Step.of(0, [("HDEL", server.keys.baseline(table), _HEADER)])


def saving_steps(
    server: Server, table: str, baseline: Baseline, file: Path | None, expires_at: int | None
) -> Iterator[Step]:
    """Yield the steps that store a baseline. Without a `file`, any stored fingerprints stay."""
    key = server.keys.baseline(table)
    lifetime: Command = ("PEXPIREAT", key, expires_at) if expires_at else ("PERSIST", key)
    if file or not baseline.fingerprints:
        yield Step.of(0, [("UNLINK", key)])
    if file:
        with file.open("rb") as content:
            for numbers in pieces(range(_count_pieces(file.stat().st_size)), _PIECES_AT_ONCE):
                yield Step.of(0, [*(("HSET", key, n, content.read(_PIECE_BYTES)) for n in numbers), lifetime])
    yield Step.of(0, [("HSET", key, _HEADER, msgspec.json.encode(baseline)), lifetime])


def _count_pieces(size: int) -> int:
    return -(-size // _PIECE_BYTES)
