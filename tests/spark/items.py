"""The loader's model table, and what Redis should hold of it after a Spark job."""

from pathlib import Path

import yaml

from tests.load.model import expected_keys, write_mapping
from tests.support import dump

MAPPING = "configs/items.yaml"
_IN_TURNS = ("mail", "line")


def write_items_mapping(*, turns=True, **more):
    """Without `turns`, it has only the indexes that tasks write at once."""
    write_mapping(**more)
    mapping = yaml.safe_load(Path(MAPPING).read_text())
    if not turns:
        mapping["indexes"] = {name: it for name, it in mapping["indexes"].items() if name not in _IN_TURNS}
    Path(MAPPING).write_text(yaml.safe_dump(mapping, sort_keys=False))
    return str(Path(MAPPING).resolve())


def job_keys(client):
    keys = (key for key in client.scan_iter(count=5000) if ":spark:read:" not in key)
    return [key for key in keys if any(it in key for it in (":spark:", ":owner", ":heartbeat"))]


def assert_holds(server, rows, *, turns=True):
    expected = expected_keys(rows, cluster=hasattr(server, "nodes"))
    if not turns:
        expected = {k: v for k, v in expected.items() if not any(f"items-{it}:" in k for it in _IN_TURNS)}
    assert dump(server.client) == expected
    assert job_keys(server.client) == []
