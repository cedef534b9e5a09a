"""`get` and `put` against hand-written redis-py, on a small table and on a large one."""

import itertools
import random

import etl
from benchmarks.harness import Bench
from benchmarks.northwind import write_table


def run(bench: Bench) -> None:
    for count in (1_000, bench.rows(1_000_000)):
        bench.server.client.flushall()
        path = bench.folder / f"products-{count}.csv"
        if not path.exists():
            write_table("products", path, count)
        with etl.connect(bench.server.url) as store:
            store.load(path)
            _compare(bench, store, count)


def _compare(bench: Bench, store: etl.Store, count: int) -> None:
    client, choose = bench.server.client, random.Random(1)
    ids = itertools.cycle([choose.randint(1, count) for _ in range(50_000)])
    prices = (f"{cents // 100}.{cents % 100:02}" for cents in itertools.count(100))

    def by_hand() -> None:
        id, price = next(ids), next(prices)
        with client.pipeline() as pipeline:
            pipeline.watch(f"product:{id}")
            assert pipeline.hgetall(f"product:{id}")
            pipeline.multi()
            pipeline.hset(f"product:{id}", "UnitPrice", price)
            pipeline.zadd("product-all:unitprice", {str(id): price})
            pipeline.execute()

    assert store.get("products", next(ids))
    bench.compare(
        f"get, {count:,} rows",
        lambda: store.get("products", next(ids)),
        {"HGETALL": (lambda: client.hgetall(f"product:{next(ids)}"), 1 / 1.5)},
        repeats=3000,
    )
    bench.compare(
        f"put, {count:,} rows",
        lambda: store.put("products", {"ID": next(ids), "UnitPrice": next(prices)}, force=True),
        {"WATCH, read, MULTI": (by_hand, 1 / 2)},
        repeats=1000,
    )
