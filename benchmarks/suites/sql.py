"""SQL against the same library query, and a whole-table GROUP BY against a Python loop."""

from collections import Counter
from decimal import Decimal

import etl
from benchmarks.harness import Bench
from benchmarks.northwind import write_table
from tests.support import SAMPLES

BATCH = 5_000
GROUPING = "select Category, sum(UnitPrice) as total from products group by all"


def run(bench: Bench) -> None:
    count, client = bench.rows(1_000_000), bench.server.client
    path = bench.folder / f"products-{count}.csv"
    if not path.exists():
        write_table("products", path, count)
    with etl.connect(bench.server.url) as store:
        store.load(SAMPLES / "categories.csv", path)
        first = store.get("products", 1)
        price, category = first["UnitPrice"], first["Category"]

        def compare(work: str, text: str, params: list[object], query, repeats: int) -> None:
            assert store.sql(text, params) == query()
            peers = {"store.query": (query, 1 / 1.5)}
            bench.compare(f"sql: {work}", lambda: store.sql(text, params), peers, repeats=repeats)

        compare(
            "a range and a value",
            "select * from products where UnitPrice between ? and ? and Category = ?",
            [price, price + 1, category],
            lambda: store.query("products", {"price": f"{price}..{price + 1}", "category": category}),
            10,
        )
        compare(
            "the top 10",
            "select * from products order by UnitPrice desc limit 10",
            [],
            lambda: store.query("products", sort="-price", limit=10),
            50,
        )

        def grouped() -> dict[str, Decimal]:
            return {row["Category"]: row["total"] for row in store.sql(GROUPING)}

        def in_a_loop() -> Counter[str]:
            totals: Counter[str] = Counter()
            ids = client.zrange("product-all:unitprice", 0, -1)
            for start in range(0, len(ids), BATCH):
                pipeline = client.pipeline(transaction=False)
                for id in ids[start : start + BATCH]:
                    pipeline.hmget(f"product:{id}", "Category", "UnitPrice")
                for name, price in pipeline.execute():
                    totals[name] += Decimal(price)
            return totals

        assert grouped() == in_a_loop()
        bench.compare(f"sql: GROUP BY, {count:,} rows", grouped, {"pipeline and loop": (in_a_loop, 3)})
    peak = bench.etl("sql", "select *, UnitPrice * 2 from products", "--format", "csv")
    bench.limit(f"sql: memory while {count:,} rows stream", peak, 600, "MB")
