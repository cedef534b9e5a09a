"""Queries beside hand-written redis-py that gives the same typed rows in the same order."""

import compileall
import csv
import random
import sys
from datetime import date, timedelta
from itertools import cycle

import etl
from benchmarks import query_peers
from benchmarks.harness import run_process
from benchmarks.query_peers import FIELDS, ByHand
from tests.support import ROOT, SAMPLES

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


def run(bench):
    rows = max(bench.rows(1_000_000), INTERSECTION_ROWS)
    file, mapping = bench.folder / f"sales-{rows}.csv", bench.folder / "sales.yaml"
    if not file.exists():
        write_sales(file, rows)
    mapping.write_text(MAPPING)
    bench.etl("load", file, "--mapping", mapping)
    bench.etl("load", SAMPLES / "customers.csv")
    with etl.connect(bench.server.url) as store:
        # Commands go first: a child's peak memory starts from this process's own.
        commands(bench, store._catalog.get("sales").ids_key(0), rows)
        library(bench, store, rows)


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
    # As pip does at install time; a checkout may have no bytecode, where redis and click do.
    compileall.compile_dir(ROOT / "etl", quiet=2)
    peaks = []
    for format, like, target in (
        ("csv", "csv", 3),
        ("jsonl", "jsonl", 3),
        ("json", "jsonl", None),
        ("tsv", "csv", None),
        ("table", "csv", None),
    ):
        peer = [sys.executable, "-P", query_peers.__file__, bench.server.url, ids_key, like]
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
