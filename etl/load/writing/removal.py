"""The steps that remove recorded keys and forget them, for a drop and for a change of mapping."""

from collections.abc import Sequence

from etl.load.readback.owned import Owned
from etl.load.readback.pages import ask_each
from etl.load.writing.writer import Step
from etl.store.server import Server
from etl.store.wire import pack, pack_each


def remove_index_keys(owned: Owned) -> Step:
    return Step.of(
        owned.partition, [("UNLINK", *owned.keys), ("SREM", owned.recorded_in, *owned.recorded_as)]
    )


def remove_rows(server: Server, owned: Owned, fields: Sequence[str]) -> Step:
    """Other programs' fields stay, and so does a key that one of them has given another type."""
    sizes = ask_each(server, "HLEN", owned.keys, [])
    hashes = [key for key, size in zip(owned.keys, sizes, strict=True) if size]
    payload = pack_each("HDEL", hashes, fields) + pack(("SREM", owned.recorded_in, *owned.recorded_as))
    return Step(owned.partition, payload, len(hashes) + 1)
