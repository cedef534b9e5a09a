"""Tables that have only one output, against a Script that writes the same keys."""

import random
import shlex
import sys
from functools import partial
from pathlib import Path

import yaml

from benchmarks.loading import csv_file, pipe

HEADER = ["sku", "name", "region", "price", "category", "sales"]
TYPES = {"price": {"type": "decimal"}, "sales": {"type": "int"}}
WORDS = ["red", "steel", "kettle", "lamp", "oak", "table", "wireless", "mouse", "linen", "towel"]
SHAPES = {
    "json": ("JSON strings", 2, {"type": "string", "key": "sku:{sku}", "fields": HEADER}),
    "set": ("one set", 2, {"type": "set", "key": "skus", "member": "sku"}),
    "string": ("plain strings", 1.3, {"type": "string", "key": "price:{region}:{sku}", "value": "price"}),
    "zset": (
        "sorted sets",
        1.3,
        {"type": "zset", "key": "best:{category}", "member": "sku", "score": "sales"},
    ),
}


def run(bench):
    client, path = bench.server.client, products(bench)
    peer = Path(__file__).parents[1] / "output_peers.py"
    for shape, (name, target, output) in SHAPES.items():
        mapping = bench.folder / "outputs.yaml"
        fields = {field: TYPES.get(field, {}) for field in HEADER}
        table = {"table": "t", "id": "sku", "rows": "none", "fields": fields, "outputs": {"out": output}}
        mapping.write_text(yaml.safe_dump(table, sort_keys=False))
        load = partial(bench.etl, "load", path, "--mapping", mapping)
        script = partial(pipe, bench, shlex.join([sys.executable, str(peer), shape, str(path)]))
        bench.compare(f"First load, {name}", load, {"Script": (script, target)}, before=client.flushall)
        if bench.quick:
            return
        theirs, ours = memory_of(client, script), memory_of(client, load)
        bench.compare(f"Reload, {name}", load, {"Script": (script, 2)})
        bench.limit(f"Redis memory against the Script's, {name}", ours / theirs, 1.25, "×")


def memory_of(client, write):
    client.flushall()
    before = client.info("memory")["used_memory"]
    write()
    return client.info("memory")["used_memory"] - before


def products(bench):
    dice, count = random.Random(3), bench.rows(1_000_000)

    def row(number):
        name, price = " ".join(dice.sample(WORDS, 3)), f"{dice.randrange(100_000) / 100:.2f}"
        region = dice.choice(["eu", "us", "apac"])
        return f"SKU-{number:07}", name, region, price, f"c{dice.randrange(50)}", dice.randrange(100_000)

    return csv_file(
        bench.folder / f"goods-for-outputs-{count}.csv", lambda: [HEADER, *map(row, range(count))]
    )
