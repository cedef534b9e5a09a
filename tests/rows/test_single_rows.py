import json
import subprocess
import sys
from datetime import date
from decimal import Decimal

import pytest

import etl
from tests.support import SAMPLES, dump, on_both, write
from tests.support.servers import wait_until
from tests.support.shop import ITEMS, SOME_ITEMS, assert_holds, load_shop


@pytest.fixture
def shop(store):
    load_shop(store)
    return store


def load_people(store, settings="", fields="{id: {}, city: {}}", rows="id,city\n1,Lyon\n", id="id"):
    mapping = f"table: people\nid: {id}\nmode: merge\nfields: {fields}\n{settings}\n"
    store.load(write("people.csv", rows), mapping=write("people.yaml", mapping))


@on_both
def test_get_gives_typed_rows(shop):
    assert shop.get("items", "01") == SOME_ITEMS[0] | {
        "price": Decimal("9.50"),
        "day": date(2024, 1, 3),
        "label": "tea",
    }
    assert [row and row["id"] for row in shop.get_many("items", [3, 9, "x", 1])] == [3, None, None, 1]


@on_both
def test_commands(shop, cli):
    assert "row 4 added" in cli("put", "items", "ID=4", "city= Oslo ", "kind=2", "stock=5").stdout
    assert "row 4 changed" in cli("put", "items", "id=4", "city=", "--incr", "stock=-2").stdout
    assert "row 4 unchanged" in cli("put", "items", "id=4", "stock=3").stdout
    result = cli("get", "items", 4, 99, "--format", "json")
    assert (result.exit_code, "no row '99'" in result.stderr) == (3, True)
    (row,) = json.loads(result.stdout)
    assert (row["city"], row["stock"], row["label"]) == (None, 3, "coffee")
    assert cli("delete", "items", 4, 99).exit_code == 3
    assert "1 row deleted" in cli("delete", "items", 4).stdout
    assert_holds(shop)


@on_both
@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["put", "items", "id=1", "price=tbc"], 3, "price: 'tbc'"),
        (["put", "items", "id=1", "--incr", "price=-10"], 3, "below the minimum"),
        (["put", "items", "id=1", "kind=9"], 3, "kinds"),
        (["put", "items", "id=3", "email=ONE@example.com"], 3, "row '1' has it"),
        (["put", "items", "id=1", "label=mate"], 2, "is computed"),
        (["put", "items", "id=1", "citty=Oslo"], 2, "Did you mean city?"),
        (["put", "items", "city=Oslo"], 2, "id=…"),
        (["put", "items", "id=", "city=Oslo"], 3, "no id"),
        (["put", "items", "1", "city=Oslo"], 2, "FIELD=VALUE"),
        (["put", "items", "id=1", "--incr", "city=1"], 2, "can't be raised"),
        (["put", "itemz", "id=1"], 2, "Did you mean items?"),
        (["delete", "kinds", "1"], 3, "2 rows of items"),
    ],
)
def test_a_refused_write_changes_nothing(shop, client, cli, arguments, code, message):
    before = dump(client, own_keys=True)
    result = cli(*arguments)
    assert (result.exit_code, message in result.stderr) == (code, True), result.stderr
    assert dump(client, own_keys=True) == before


def test_a_mirror_needs_force(store, cli):
    store.load(SAMPLES / "customers.csv")
    assert cli("put", "customers", "ID=NEWCO", "Country=Chile").exit_code == 5
    assert cli("put", "customers", "ID=NEWCO", "Country=Chile", "--force").exit_code == 0
    assert cli("delete", "customers", "NEWCO").exit_code == 5
    assert store.load(SAMPLES / "customers.csv").deleted == 1


def test_a_row_that_was_read_can_be_put_back(shop):
    assert shop.put("items", shop.get("items", 1)).outcome == "unchanged"
    assert shop.put("items", shop.get("items", 1) | {"kind": 2}).row["label"] == "coffee"


def test_increments_are_exact(shop):
    shop.put("items", {"id": 3}, incr={"price": 0.1, "stock": 10**30})
    row = shop.put("items", {"id": 3}, incr={"price": "0.20", "stock": 1}).row
    assert (str(row["price"]), row["stock"]) == ("0.30", 10**30 + 1)


def test_other_programs_fields_stay(shop, client):
    client.hset("items:1", "visits", 7)
    client.hset("items:4", "visits", 8)
    shop.put("items", {"id": 4, "city": "Oslo"})
    shop.delete("items", 1, 4)
    assert [client.hgetall("items:1"), client.hgetall("items:4")] == [{"visits": "7"}, {"visits": "8"}]
    assert shop.get("items", 1) is None


@pytest.mark.parametrize(
    "command",
    [
        "HSET items:4 city Rome",
        "SET items:4 x",
        "SADD items-city:Oslo 77",
        "SET items-email:four@example.com 77",
        "SET items-all:price x",
        "SET items-changes x",
    ],
)
def test_foreign_keys_are_refused(shop, client, command):
    client.execute_command(*command.split())
    before = dump(client, own_keys=True)
    with pytest.raises(etl.GuardError, match=command.split()[1]):
        shop.put("items", {"id": 4, "city": "Oslo", "email": "four@example.com", "price": 1})
    assert dump(client, own_keys=True) == before
    assert shop.get("items", 4) is None


def test_changes_are_streamed(shop, client):
    shop.put("items", {"id": 4, "city": "Oslo"})
    shop.put("items", {"id": 4, "city": None, "stock": 1})
    shop.put("items", {"id": 4, "stock": 1})
    shop.delete("items", 4)
    assert [(e["op"], e["id"], json.loads(e["fields"])) for _, e in client.xrange("items-changes")[-3:]] == [
        ("add", "4", {"id": "4", "city": "Oslo"}),
        ("change", "4", {"city": None, "stock": "1"}),
        ("delete", "4", {}),
    ]


def test_new_keys_expire_with_the_table(store, client):
    load_people(store, "ttl: 1s\nindexes: {city: {field: city}}")
    store.put("people", {"id": "2", "city": "Oslo"})
    wait_until(lambda: not client.keys("people*"))
    for use in (lambda: store.get("people", "2"), lambda: store.put("people", {"id": "3"})):
        with pytest.raises(etl.ServerError, match="expired"):
            use()


def test_expr_and_where(store):
    load_people(
        store, "where: n < 10", "{id: {}, n: {type: int}, twice: {expr: n * 2, type: int}}", "id,n\na,1\n"
    )
    assert store.put("people", {"id": "a"}, incr={"n": 2}).row["twice"] == 6
    with pytest.raises(etl.DataError, match="where"):
        store.put("people", {"id": "a", "n": 10})
    assert store.get("people", "a")["n"] == 3


@on_both
def test_a_table_that_looks_itself_up(store):
    fields = "{id: {}, name: {}, boss: {references: people}, boss_name: {lookup: people.name, by: boss}}"
    load_people(store, fields=fields, rows="id,name,boss\n1,Ann,1\n2,Bo,1\n")
    assert store.put("people", {"id": "1", "name": "Anna"}).row["boss_name"] == "Anna"
    assert store.get("people", "2")["boss_name"] == "Anna"
    with pytest.raises(etl.DataError):
        store.delete("people", "1")
    assert store.delete("people", "1", "2") == 2


def test_a_text_field_can_name_a_numbered_row(shop):
    load_people(
        shop, fields="{id: {}, kind: {}, likes: {lookup: kinds.name, by: kind}}", rows="id,kind\na,007\n"
    )
    shop.put("kinds", {"id": 7, "name": "mate"})
    assert shop.get("people", "a")["likes"] == "mate"
    shop.delete("kinds", 7)
    assert shop.get("people", "a")["likes"] is None


def test_composite_ids(store):
    load_people(store, fields="{a: {}, b: {}, n: {}}", rows="a,b,n\nx:y,z,1\np,q,2\n", id="[a, b]")
    assert (
        store.get("people", ("x:y", "z")) == store.get("people", "x:y:z") == {"a": "x:y", "b": "z", "n": "1"}
    )
    with pytest.raises(etl.DataError, match="another row has the id"):
        store.put("people", {"a": "x", "b": "y:z", "n": "3"})
    assert store.delete("people", "p:q") == 1


@on_both
def test_follows_a_mapping_that_another_store_changed(shop, server):
    shop.put("items", {"id": 1, "stock": 10})
    shop.get("items", 1)
    write("configs/items.yaml", ITEMS.replace("city: {}", "city: {}\n      note: {optional: true}"))
    with etl.connect(server.url) as other:
        other.load("items.csv", remap=True)
    assert shop.put("items", {"id": 1, "note": "new"}).outcome == "changed"
    assert shop.get("items", 1)["note"] == "new"


@on_both
def test_keeps_to_its_namespace(server, client):
    with etl.connect(server.url, namespace="test") as store:
        load_shop(store)
        store.put("kinds", {"id": 1, "name": "mate"})
        assert client.hget(store.row_key("items", "02"), "label") == "mate"
    assert all(key.startswith("test:") for key in dump(client, own_keys=True))


def test_needs_no_duckdb(shop):
    code = "import etl, sys; s = etl.connect(); s.put('items', {'id': 1, 'kind': 2}); s.get('items', 1); "
    subprocess.run([sys.executable, "-c", code + "assert 'duckdb' not in sys.modules"], check=True)
