from concurrent.futures import ThreadPoolExecutor

import pytest

import etl
from tests.support import SAMPLES, dump, on_both, write
from tests.support.servers import RedisServer
from tests.support.shop import ITEM_COLUMNS, SOME_ITEMS, SOME_KINDS, assert_holds, load_shop

ONE, TWO, THREE = SOME_ITEMS
BLANK = dict.fromkeys(ITEM_COLUMNS)


@pytest.fixture
def shop(store):
    load_shop(store)
    return store


@on_both
def test_insert(shop):
    text = "insert into items (ID, city, price, kind) values (4, '007', 1.005, 2), (5, ?, 2, default)"
    assert shop.sql(text, ["Oslo"]) == [{"count": 2}]
    shop.sql("insert into items by name select id + 10 as id, day from items where id = 1")
    shop.sql("insert into kinds values (4, 'mate')")
    assert shop.sql("insert into kinds values (4, 'x') on conflict (id) do nothing") == [{"count": 0}]
    shop.sql("insert or ignore into kinds values (4, 'x'), (5, 'chai')")
    shop.sql("with new as (select 1, 'green tea') insert or replace into kinds from new")
    added = [
        BLANK | {"id": 4, "city": "007", "price": "1.005", "kind": 2},
        BLANK | {"id": 5, "city": "Oslo", "price": "2"},
        BLANK | {"id": 11, "day": "2024-01-03"},
    ]
    assert_holds(shop, SOME_KINDS | {1: "green tea", 4: "mate", 5: "chai"}, SOME_ITEMS + added)


@on_both
def test_update_and_delete(shop, cli):
    assert "2 rows updated" in cli("sql", "update items set price = price * 1.005 where kind = 1").stdout
    shop.sql("update items i set email = o.email from items o where o.id = 3 - i.id")
    shop.sql("update items set city = null, day = day + ? where id = ?", [1, 2])
    text = "delete from items using kinds where kind = kinds.id and name = 'coffee'"
    assert "nothing is written" in cli("sql", text, "--explain").stdout
    assert shop.sql(text) == [{"count": 1}]
    assert shop.sql(text) == [{"count": 0}]
    one = ONE | {"price": "9.5475", "email": TWO["email"]}
    two = TWO | {"price": "20.10", "email": ONE["email"], "city": None, "day": "2024-01-02"}
    assert_holds(shop, items=[one, two])


@on_both
@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("insert into items (id) values (4), (1)", 3),
        ("insert into items (id) values (4), (4)", 3),
        ("insert into items (id, stock) values (4, 1.5)", 3),
        ("insert into items (id, stock) values (4)", 2),
        ("update items set price = price - 10", 3),
        ("update items set email = 'same'", 3),
        ("update items set city = name from kinds", 3),
        ("update items set id = 9 where id = 1", 2),
        ("update items set label = 'x'", 2),
        ("update items set stock = 1 returning id", 2),
        ("delete from kinds where id = 1", 3),
        ("delete from items", 5),
    ],
)
def test_a_refused_statement_changes_nothing(shop, client, cli, text, code):
    before = dump(client, own_keys=True)
    result = cli("sql", text)
    assert result.exit_code == code, result.stderr
    assert dump(client, own_keys=True) == before


def test_force_and_allow_deletes(store, cli):
    store.load(SAMPLES / "customers.csv")
    assert cli("sql", "delete from customers", "--allow-deletes").exit_code == 5
    assert cli("sql", "delete from customers", "--force").exit_code == 5
    assert cli("sql", "delete from customers", "--force", "--allow-deletes").exit_code == 0
    assert store.count("customers") == 0


def test_a_statement_is_one_transaction(shop, client):
    shop.sql("insert into items (id, kind) select range + 10, 3 from range(2000)")
    before = int(client.hget("etl:items:state", "version"))
    shop.sql("update kinds set name = upper(name)")
    assert int(client.hget("etl:items:state", "version")) == before + 1
    assert shop.count("items", {"label": "COCOA"}) == 2000


def test_a_write_with_no_room_evicts_nothing():
    with (
        RedisServer(maxmemory="4mb", maxmemory_policy="allkeys-lru") as small,
        etl.connect(small.url) as store,
    ):
        load_shop(store)
        with pytest.raises(etl.GuardError, match="maxmemory"):
            store.sql("insert into items (id, city) select range + 10, repeat('x', 500) from range(5000)")
        assert small.client.info("stats")["evicted_keys"] == 0


def test_times_do_not_shift_under_a_time_zone(store):
    mapping = "table: t\nid: id\nmode: merge\ntimezone: Asia/Tokyo\nfields: {id: {}, seen: {type: datetime}}"
    store.load(write("t.csv", "id,seen\na,2024-01-01 09:00\n"), mapping=write("t.yaml", mapping))
    store.sql("update t set seen = seen + interval 1 hour")
    store.sql("insert into t values ('b', '2024-01-01 01:00:00')")
    assert store.sql("select count(*) as n from t where seen = '2024-01-01 01:00:00'") == [{"n": 2}]


@on_both
def test_no_update_is_lost_beside_puts(shop, server):
    with etl.connect(server.url, pool_size=2) as store:

        def work(thread):
            for _ in range(5):
                if thread % 2:
                    store.sql("update items set stock = stock + 1 where kind = 1")
                else:
                    for id in (1, 2):
                        store.put("items", {"id": id}, incr={"stock": 1})

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(work, range(6)))
    assert_holds(shop, items=[ONE | {"stock": 40}, TWO | {"stock": 30}, THREE])
