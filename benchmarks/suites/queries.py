"""Queries beside hand-written redis-py that gives the same typed rows in the same order."""

import csv
import json
import random
import sys
from datetime import date, timedelta
from decimal import Decimal
from itertools import count, cycle
from operator import itemgetter

import redis

import etl
from benchmarks.harness import run_process
from tests.support import SAMPLES

MAPPING = """
table: sales
id: ID
key: "sale:{id}"
fields:
  ID: {type: int}
  Company: {}
  Contact: {}
  Address: {}
  Country: {}
  Title: {}
  Half: {}
  Shop: {}
  Team: {}
  Price: {type: decimal}
  Day: {type: date}
indexes:
  country: {field: Country}
  title: {field: Title}
  half: {field: Half}
  shop: {field: Shop}
  team: {field: Team}
  price: {field: Price, type: range}
"""
FIELDS = ["ID", "Company", "Contact", "Address", "Country", "Title", "Half", "Shop", "Team", "Price", "Day"]
PRICES = "sales-all:price"
SHOP_ROWS, TEAM_ROWS, INTERSECTION_ROWS = 100, 5, 5_000


def write_sales(path, rows):
    dice = random.Random(1)
    # One country and one title share about 5,000 rows, at any scale that has that many.
    sides = max(1, round((rows / INTERSECTION_ROWS) ** 0.5))
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(FIELDS)
        for n in range(rows):
            writer.writerow(
                [
                    *(n, f"Company {dice.getrandbits(30)}", f"Contact {n}", f"{n % 97}, rue {n % 1009}"),
                    *(f"c{dice.randrange(sides)}", f"t{dice.randrange(sides)}", dice.choice("ab")),
                    *(f"s{n % max(1, rows // SHOP_ROWS)}", f"m{n % max(1, rows // TEAM_ROWS)}"),
                    f"{dice.randrange(rows) / 100:.2f}",
                    date(2020, 1, 1) + timedelta(dice.randrange(1500)),
                ]
            )


class ByHand:
    """What a careful redis-py user writes. It checks neither for writers nor for shared scores."""

    def __init__(self, url):
        self.client = redis.Redis.from_url(url, decode_responses=True, socket_timeout=None)

    def rows(self, ids):
        pipeline = self.client.pipeline(transaction=False)
        for id in ids:
            pipeline.hgetall(f"sale:{id}")
        rows = pipeline.execute()
        for row in rows:
            row["ID"], row["Price"] = int(row["ID"]), Decimal(row["Price"])
            row["Day"] = date.fromisoformat(row["Day"])
        return rows

    def in_sets(self, *keys, start=0, stop=None):
        ids = self.client.sinter(keys) if len(keys) > 1 else self.client.smembers(keys[0])
        return self.rows(sorted(ids, key=int)[start:stop])

    def range_in_set(self, low, high, key):
        ids = self.client.zrangebyscore(PRICES, low, high)
        present = self.client.smismember(key, ids)
        return self.rows(sorted((id for id, there in zip(ids, present, strict=True) if there), key=int))

    def set_in_range(self, key, low):
        ids = sorted(self.client.smembers(key), key=int)
        scores = self.client.zmscore(PRICES, ids)
        return self.rows([id for id, score in zip(ids, scores, strict=True) if score >= low])

    def dearest_of_small_set(self, key, limit):
        ids = sorted(self.client.smembers(key), key=int)
        pairs = sorted(
            zip(self.client.zmscore(PRICES, ids), ids, strict=True), key=itemgetter(0), reverse=True
        )
        return self.rows([id for _, id in pairs[:limit]])

    def dearest_of_huge_set(self, key, limit):
        """Reads on until the last tie is whole, since a sorted set orders ties as text."""
        found = []
        for start in count(0, 3 * limit):
            page = self.client.zrevrange(PRICES, start, start + 3 * limit - 1, withscores=True)
            present = self.client.smismember(key, [id for id, _ in page])
            found += [(-score, int(id)) for (id, score), there in zip(page, present, strict=True) if there]
            if len(found) >= limit and -page[-1][1] > found[limit - 1][0]:
                return self.rows([id for _, id in sorted(found)[:limit]])
        return None

    def cheapest(self, offset, limit):
        page = self.client.zrange(PRICES, offset, offset + limit - 1, withscores=True)
        pipeline = self.client.pipeline(transaction=False)
        pipeline.zcount(PRICES, "-inf", f"({page[0][1]}")
        before, whole = pipeline.zrangebyscore(PRICES, page[0][1], page[-1][1], withscores=True).execute()
        ordered = sorted((score, int(id)) for id, score in whole)
        return self.rows([id for _, id in ordered[offset - before :][:limit]])

    def count_by(self, values_key, index):
        values = sorted(self.client.smembers(values_key))
        pipeline = self.client.pipeline(transaction=False)
        for value in values:
            pipeline.scard(f"sales-{index}:{value}")
        return dict(sorted(zip(values, pipeline.execute(), strict=True), key=lambda pair: -pair[1]))


def export_by_hand(url, ids_key, format):
    """The peer of a whole-table export. It runs as a process, as `etl query` does."""
    peer = ByHand(url)
    ids = sorted(peer.client.smembers(ids_key), key=int)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if format == "csv":
        writer.writerow(FIELDS)
    for start in range(0, len(ids), 2_000):
        pipeline = peer.client.pipeline(transaction=False)
        for id in ids[start : start + 2_000]:
            pipeline.hgetall(f"sale:{id}")
        rows = pipeline.execute()
        if format == "csv":
            writer.writerows(map(itemgetter(*FIELDS), rows))
            continue
        for row in rows:
            row["ID"], row["Price"] = int(row["ID"]), float(row["Price"])
        sys.stdout.write("".join([json.dumps(row) + "\n" for row in rows]))


def run(bench):
    rows = max(bench.rows(1_000_000), INTERSECTION_ROWS)
    file, mapping = bench.folder / f"sales-{rows}.csv", bench.folder / "sales.yaml"
    if not file.exists():
        write_sales(file, rows)
    mapping.write_text(MAPPING)
    bench.etl("load", file, "--mapping", mapping)
    bench.etl("load", SAMPLES / "customers.csv")
    with etl.connect(bench.server.url) as store:
        library(bench, store, rows)
        ids_key = store._catalog.get("sales").ids_key(0)
    commands(bench, ids_key, rows)


def library(bench, store, rows):
    peer = ByHand(bench.server.url)

    def compare(work, ours, theirs, target, repeats):
        """Both are given 0, 1, 2…, so that repeats ask for different rows."""
        for n in range(2):
            answer = ours(n)
            assert answer and list(answer) == list(theirs(n)) and answer == theirs(n), work
        mine, peers = cycle(range(40)), cycle(range(40))
        contender = {"redis-py": (lambda: theirs(next(peers)), target)}
        bench.compare(work, lambda: ours(next(mine)), contender, repeats=repeats)

    def sales(filters=None, **options):
        return store.query("sales", filters, **options)

    both = {"country": "c0", "title": "t0"}
    compare(
        f"Query: an intersection of {store.count('sales', both):,} rows",
        lambda _: sales(both),
        lambda _: peer.in_sets("sales-country:c0", "sales-title:t0"),
        2,
        5,
    )
    for index, letter, size, target in (("shop", "s", SHOP_ROWS, 2), ("team", "m", TEAM_ROWS, 1)):
        compare(
            f"Query: one set of {size} rows",
            lambda n, index=index, letter=letter: sales({index: f"{letter}{n}"}),
            lambda n, index=index, letter=letter: peer.in_sets(f"sales-{index}:{letter}{n}"),
            target,
            200,
        )
    compare(
        "Query: a narrow range in a huge set, about 200 rows",
        lambda n: sales({"price": f"{n}..{n + 4}", "half": "a"}),
        lambda n: peer.range_in_set(n, n + 4, "sales-half:a"),
        2,
        80,
    )
    compare(
        "Query: a set of 100 in a huge range",
        lambda n: sales({"price": "0.005..", "shop": f"s{n}"}),
        lambda n: peer.set_in_range(f"sales-shop:s{n}", 0.005),
        2,
        80,
    )
    compare(
        "Query: top 20 of a huge set",
        lambda n: sales({"half": "ab"[n % 2]}, sort="-price", limit=20),
        lambda n: peer.dearest_of_huge_set(f"sales-half:{'ab'[n % 2]}", 20),
        1,
        200,
    )
    compare(
        "Query: top 20 of a set of 100",
        lambda n: sales({"shop": f"s{n}"}, sort="-price", limit=20),
        lambda n: peer.dearest_of_small_set(f"sales-shop:s{n}", 20),
        1,
        200,
    )
    compare(
        "Query: 100 rows at a deep offset, by price",
        lambda n: sales(sort="price", offset=rows * 3 // 4 + n, limit=100),
        lambda n: peer.cheapest(rows * 3 // 4 + n, 100),
        2,
        80,
    )
    compare(
        "Query: 100 rows at a deep offset of a huge set, by id",
        lambda _: sales({"half": "a"}, offset=rows // 3, limit=100),
        lambda _: peer.in_sets("sales-half:a", start=rows // 3, stop=rows // 3 + 100),
        2,
        1,
    )
    values_key = store._catalog.get("sales").indexes["shop"].values_key(0)
    compare(
        f"Count by {rows // SHOP_ROWS:,} values",
        lambda _: store.count_by("sales", "shop"),
        lambda _: peer.count_by(values_key, "shop"),
        2,
        3,
    )


def commands(bench, ids_key, rows):
    peaks = []
    for format, like, target in (
        ("csv", "csv", 3),
        ("jsonl", "jsonl", 3),
        ("json", "jsonl", None),
        ("tsv", "csv", None),
        ("table", "csv", None),
    ):
        peer = [sys.executable, "-m", __name__, bench.server.url, ids_key, like]
        bench.compare(
            f"Export {rows:,} rows as {format}",
            lambda format=format: peaks.append(bench.etl("query", "sales", "--format", format)),
            {f"redis-py pipeline to {like}": (lambda peer=peer: run_process(peer), target)},
        )
    bench.limit("Export: peak memory", max(peaks), 200, "MB")
    bench.compare(
        "`etl query` on Northwind, whole process",
        lambda: bench.etl("query", "customers", "--country", "France", "--title", "Owner"),
        {
            "import redis, click": (
                lambda: run_process([sys.executable, "-c", "import redis, click"]),
                1 / 1.5,
            )
        },
        repeats=10,
    )


if __name__ == "__main__":
    export_by_hand(*sys.argv[1:])
