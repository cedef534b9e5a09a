"""A merge costs what it changes, also where other rows or tables depend on its rows."""

import random

import pytest

import etl
from etl import tuning
from tests.support import on_both, write

BASKETS = """table: baskets
id: id
max_deletes: 100%
fields:
  id: {type: int}
  owner: {}
  note: {}
  items: {nest: items, by: basket, fields: [id, price]}
  size: {type: int, expr: "json_array_length(items)"}
op: {from: op, delete: [D]}
indexes: {size: {field: size}}
"""
ITEMS = """table: items
id: id
max_deletes: 100%
fields:
  id: {type: int}
  basket: {type: int, references: baskets}
  price: {type: int}
  owner: {lookup: baskets.owner, by: basket}
op: {from: op, delete: [D]}
indexes: {basket: {field: basket}, owner: {field: owner}}
"""
HEADERS = {"baskets": "id,owner,note,op", "items": "id,basket,price,op"}


def file_of(table, *lines):
    return write(f"{table}.csv", "\n".join([HEADERS[table], *lines, ""]))


def load_shop(store, size, items=ITEMS):
    write("configs/baskets.yaml", BASKETS)
    write("configs/items.yaml", items)
    store.load(
        file_of("baskets", *(f"{n},o{n},," for n in range(size))),
        file_of("items", *(f"{n},{n // 2},1," for n in range(2 * size))),
    )


def commands_of(client, work):
    client.config_resetstat()
    work()
    return client.info("stats")["total_commands_processed"]


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(tuning, "DEADLINES_SAMPLED", 5)


@pytest.mark.parametrize(
    ("deltas", "basket", "item"),
    [
        ({"items": ["2,0,7,"]}, ("o1", 1), "o0"),
        ({"baskets": ["1,ann,,"]}, ("ann", 2), "ann"),
        ({"baskets": ["1,ann,,"], "items": ["3,,,D", "0,0,5,"]}, ("ann", 1), "ann"),
    ],
)
def test_a_merge_reads_few_rows_of_related_tables(store, client, deltas, basket, item):
    load_shop(store, 1_000)
    files = [file_of(table, *lines) for table, lines in deltas.items()]
    assert commands_of(client, lambda: store.load(*files, merge=True)) < 600
    assert tuple(store.get("baskets", 1, fields=["owner", "size"]).values()) == basket
    assert store.get("items", 2)["owner"] == item


def test_a_change_that_no_row_copies_needs_no_index(store, client):
    load_shop(store, 1_000, ITEMS.replace("basket: {field: basket}, ", ""))
    write(
        "configs/shops.yaml", "table: shops\nid: id\nfields: {id: {}, item: {type: int, references: items}}\n"
    )
    store.load(write("shops.csv", "id,item\n" + "".join(f"s{n},{n}\n" for n in range(1_000))))
    assert commands_of(client, lambda: store.load(file_of("items", "2,1,1,"), merge=True)) < 600
    with pytest.raises(etl.DataError, match="1 stored row of shops would be left wrong"):
        store.load(file_of("items", "2,,,D"), merge=True)


def test_two_deltas_cannot_break_a_stored_reference(store):
    load_shop(
        store,
        3,
        ITEMS.replace("  owner: {lookup: baskets.owner, by: basket}\n", "  owner: {optional: true}\n"),
    )
    with pytest.raises(etl.DataError, match="2 stored rows of items would be left wrong"):
        store.load(file_of("baskets", "1,,,D"), file_of("items", "0,0,9,"), merge=True)
    assert store.count("baskets") == 3


@pytest.mark.parametrize("lost", ["items-basket:1", "baskets-size:3"])
def test_a_lost_index_key_hides_no_related_row(store, client, lost):
    load_shop(store, 4)
    store.load(file_of("items", "6,2,1,"), merge=True)
    assert client.delete(lost)
    store.load(file_of("items", "0,1,1,"), merge=True)
    assert store.get("baskets", 1)["size"] == 3
    assert client.smembers("items-basket:1") == {"0", "2", "3"}
    assert client.smembers("baskets-size:3") == {"1", "2"}


@on_both
@pytest.mark.parametrize("seed", range(3))
def test_merges_leave_what_a_whole_load_would(store, seed):
    chance = random.Random(seed)
    load_shop(store, 4)
    baskets = {n: f"{n},o{n},," for n in range(4)}
    items = {n: (n // 2, 1) for n in range(8)}
    for turn in range(2):
        owned = {n: f"{n},o{chance.randrange(9)},," for n in chance.sample(range(6), 2)} if turn else {}
        baskets |= owned
        moved = {n: (chance.choice([*baskets]), chance.randrange(3)) for n in chance.sample(range(10), 3)}
        gone = chance.choice([*items.keys() - moved.keys()])
        items = {n: it for n, it in (items | moved).items() if n != gone}
        lines = [f"{n},{basket},{price}," for n, (basket, price) in moved.items()]
        files = [file_of("items", *lines, f"{gone},,,D"), file_of("baskets", *owned.values())]
        store.load(*files[: 1 + turn], merge=True, max_errors=seed)
    lines = [f"{n},{basket},{price}," for n, (basket, price) in items.items()]
    assert store.verify(file_of("baskets", *baskets.values()), file_of("items", *lines)).equal


@pytest.mark.parametrize(
    "output",
    [
        {"type": "set", "key": "tags", "member": "tag"},
        {"type": "string", "key": "tag:{tag}", "value": "tag"},
        {"type": "hash", "key": "kind:{kind}", "field": "tag", "value": "kind"},
        {"type": "list", "key": "kinds:{tag}", "member": "kind"},
    ],
    ids=lambda output: output["type"],
)
def test_a_merge_finds_the_rows_that_share_an_entry_by_an_index(store, client, output):
    mapping = {"table": "t", "id": "id", "fields": {"id": {}, "tag": {}, "kind": {}}}
    mapping |= {"indexes": {"tag": {"field": "tag"}}, "outputs": {"shared": output}}
    rows = [{"id": f"r{n}", "tag": f"t{n // 2}", "kind": "k"} for n in range(2_000)]
    store.load(rows, mapping=mapping)
    # One entry loses both of its rows, and another only one.
    rows[:3] = delta = [row | {"tag": "new"} for row in rows[:3]]
    assert commands_of(client, lambda: store.load(delta, mapping=mapping, merge=True)) < 600
    assert store.verify(rows, mapping=mapping).equal


def test_a_merge_reads_the_rows_of_a_list_only_if_one_moves_or_is_missing(store, client):
    mapping = {"table": "t", "id": "id", "fields": {"id": {}, "kind": {}, "day": {}, "price": {}}}
    mapping["indexes"] = {"kind": {"field": "kind", "type": "list", "order": "day"}}
    rows = [
        {"id": f"r{n}", "kind": "abc"[min(n // 2, 2)], "day": f"d{n}", "price": "1"} for n in range(2_000)
    ]
    store.load(rows, mapping=mapping)
    client.lrem("t-kind:b", 0, "r2")
    rows[0]["day"] = "d9"
    rows[:6] = delta = [row | {"price": "2"} for row in rows[:6]]
    assert commands_of(client, lambda: store.load(delta, mapping=mapping, merge=True)) < 600
    assert [client.lrange(f"t-kind:{it}", 0, -1) for it in "ab"] == [["r1", "r0"], ["r2", "r3"]]
    assert store.verify(rows, mapping=mapping).equal
