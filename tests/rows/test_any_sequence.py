"""After any puts and deletes, a table is what a load of the same rows would leave."""

import random

import pytest

import etl
from tests.support import on_both
from tests.support.shop import ITEM_COLUMNS, SOME_KINDS, assert_holds, load_shop

CHOICES = {
    "city": ["Lyon", "New York", "New.York", "東京"],
    "tags": ["a", "A;b", "b; B ;c", "c;"],
    "email": [f"{name}@example.com" for name in ("a", "A", "b", "c", "d", "e", "f")],
    "price": ["0", "9.5", "9.50", "9007199254740993"],
    "day": ["2024-01-01", "2024-01-02", "1969-12-31"],
    "kind": [1, 2, 3, 4],
}


def is_valid(kinds, items):
    emails = [row["email"].lower() for row in items.values() if row["email"]]
    return len(set(emails)) == len(emails) and all(row["kind"] in (None, *kinds) for row in items.values())


def step(choose, store, kinds, items):
    """A random write, and the tables as it should leave them."""
    roll, id, kind = choose.random(), choose.randint(1, 12), choose.randint(1, 4)
    if roll < 0.1:
        name = choose.choice(["tea", "mate", None])
        return lambda: store.put("kinds", {"id": kind, "name": name}), kinds | {kind: name}, items
    if roll < 0.15 and kind in kinds and len(kinds) > 1:
        return lambda: store.delete("kinds", kind), {k: v for k, v in kinds.items() if k != kind}, items
    if roll < 0.25 and len(items) > 2:
        gone = choose.sample(sorted(items), 2)
        return lambda: store.delete("items", *gone), kinds, {k: v for k, v in items.items() if k not in gone}
    values = {name: choose.choice([*CHOICES[name], None]) for name in choose.sample(sorted(CHOICES), 3)}
    row = items.get(id, dict.fromkeys(ITEM_COLUMNS)) | values | {"id": id}
    return lambda: store.put("items", values | {"id": id}), kinds, items | {id: row}


@on_both
def test_verify_finds_no_difference(store):
    choose = random.Random(0)
    kinds, items = SOME_KINDS, {1: dict.fromkeys(ITEM_COLUMNS) | {"id": 1}}
    load_shop(store, kinds, items.values())
    for number in range(1, 201):
        action, *after = step(choose, store, kinds, items)
        if is_valid(*after):
            action()
            kinds, items = after
        else:
            with pytest.raises(etl.DataError):
                action()
        if number % 50 == 0:
            assert_holds(store, kinds, items.values())


def test_a_long_list_is_edited_in_place(store, client):
    choose = random.Random(0)

    def row(id):
        day = choose.choice([None, *(f"2024-01-{day:02}" for day in range(1, 20))])
        return dict.fromkeys(ITEM_COLUMNS) | {"id": id, "kind": 1, "day": day}

    items = {id: row(id) for id in range(0, 1200, 2)}
    load_shop(store, items=items.values())
    client.config_resetstat()
    for id in [0, 1198, 5000, *choose.sample(range(1200), 60)]:
        items[id] = row(id)
        store.put("items", items[id])
    store.delete("items", 2, 4)
    del items[2], items[4]
    assert "cmdstat_lrange" not in client.info("commandstats")
    assert_holds(store, items=items.values())
