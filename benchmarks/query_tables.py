"""The tables that queries are timed on."""

import csv
import random
from datetime import date, timedelta

from benchmarks.query_peers import FIELDS

SALES = """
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
LINES = """
table: lines
id: [Order, Line]
key: "line:{id}"
fields:
  Order: {type: int}
  Line: {type: int}
  Batch: {}
  Item: {}
  Units: {type: int}
  Weight: {type: int}
indexes:
  batch: {field: Batch}
  units: {field: Units, type: range}
  weight: {field: Weight, type: range}
"""
WIDE_FIELDS = ["ID", "Group", *(f"F{n}" for n in range(98))]
WIDE = f"""
table: wide
id: ID
fields: {{{", ".join(f"{name}: {{}}" for name in WIDE_FIELDS)}}}
indexes:
  group: {{field: Group}}
"""
SHOP_ROWS, TEAM_ROWS, INTERSECTION_ROWS = 100, 5, 5_000


def sales(rows):
    dice = random.Random(1)
    # One country and one title share about 5,000 rows, at any scale that has that many.
    sides = max(1, round((rows / INTERSECTION_ROWS) ** 0.5))
    yield FIELDS
    for n in range(rows):
        yield [
            *(n, f"Company {dice.getrandbits(30)}", f"Contact {n}", f"{n % 97}, rue {n % 1009}"),
            *(f"c{dice.randrange(sides)}", f"t{dice.randrange(sides)}", dice.choice("ab")),
            *(f"s{n % max(1, rows // SHOP_ROWS)}", f"m{n % max(1, rows // TEAM_ROWS)}"),
            f"{dice.randrange(rows) / 100:.2f}",
            date(2020, 1, 1) + timedelta(dice.randrange(1500)),
        ]


def lines(rows):
    """A batch has 200 rows, and a number of units or a weight about 50."""
    dice = random.Random(2)
    yield ["Order", "Line", "Batch", "Item", "Units", "Weight"]
    for n in range(rows):
        units = dice.randrange(rows // 50)
        yield [n // 12, n % 12, f"b{n % (rows // 200)}", f"Item {n % 977}", units, dice.randrange(rows // 50)]


def wide(rows):
    yield WIDE_FIELDS
    for n in range(rows):
        yield [f"k{n}", f"g{n % (rows // 100)}", *(f"v{n * column % 9973}" for column in range(98))]


def files(folder, rows):
    """Each table's file and mapping, where `sales` has that many rows."""
    for mapping, make, size in (
        (SALES, sales, rows),
        (LINES, lines, max(rows // 5, 10_000)),
        (WIDE, wide, 5_000),
    ):
        file, mapping_file = (
            folder / f"queries-{make.__name__}-{size}.csv",
            folder / f"queries-{make.__name__}.yaml",
        )
        if not file.exists():
            with file.open("w", newline="") as out:
                csv.writer(out).writerows(make(size))
        mapping_file.write_text(mapping)
        yield file, mapping_file
