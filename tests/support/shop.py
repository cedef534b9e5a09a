"""Two related tables that use every kind of index, for the tests of single rows and of SQL."""

import csv

from tests.support import write

KINDS = """
    table: kinds
    source: kinds*
    id: id
    mode: merge
    fields: {id: {type: int}, name: {}}
"""
ITEMS = """
    table: items
    source: items*
    id: id
    mode: merge
    changes: true
    fields:
      id: {type: int}
      city: {}
      tags: {}
      email: {}
      price: {type: decimal, min: 0}
      stock: {type: int}
      day: {type: date}
      kind: {type: int, references: kinds}
      label: {lookup: kinds.name, by: kind}
    indexes:
      city: {field: city, spaces: "."}
      tag: {field: tags, split: ";", ignore_case: true}
      email: {field: email, type: unique, ignore_case: true}
      price: {field: price, type: range, member: key}
      day: {field: day, type: range}
      kind: {field: kind, type: list, order: day}
      label: {field: label}
"""
ITEM_COLUMNS = ["id", "city", "tags", "email", "price", "stock", "day", "kind"]
SOME_KINDS = {1: "tea", 2: "coffee", 3: "cocoa"}
SOME_ITEMS = [
    dict(zip(ITEM_COLUMNS, row, strict=True))
    for row in [
        (1, "Lyon", "a;b", "one@example.com", "9.50", 10, "2024-01-03", 1),
        (2, "New York", "B", "two@example.com", "20.00", 0, "2024-01-01", 1),
        (3, "Lyon", None, None, None, None, None, 2),
    ]
]


def write_csv(name, columns, rows):
    with open(name, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return name


def write_files(kinds=SOME_KINDS, items=SOME_ITEMS):
    return [
        write_csv("kinds.csv", ["id", "name"], [{"id": id, "name": name} for id, name in kinds.items()]),
        write_csv("items.csv", ITEM_COLUMNS, items),
    ]


def load_shop(store, kinds=SOME_KINDS, items=SOME_ITEMS, *, mapping=ITEMS):
    write("configs/kinds.yaml", KINDS)
    write("configs/items.yaml", mapping)
    store.load(*write_files(kinds, items))


def assert_holds(store, kinds=SOME_KINDS, items=SOME_ITEMS):
    """The tables, indexes and all, are what a load of these rows would leave, and have no other rows."""
    report = store.verify(*write_files(kinds, items))
    assert report.equal, report
    assert (store.count("kinds"), store.count("items")) == (len(kinds), len(items))
