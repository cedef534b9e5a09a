"""A decimal is spelled the same whichever rows are fetched beside it."""

import pytest

from tests.support import write

MAPPING = "{table: t, id: id, fields: {id: {type: int}, price: {type: decimal}}}"


@pytest.fixture
def prices(store):
    store.load(write("t.csv", "id,price\n1,2\n2,2.50\n3,1.125\n4,\n"), mapping=write("t.yaml", MAPPING))
    return store


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("price", ["2", "2.50"]),
        ("t.*", ["2", "2.50"]),
        ("price + 1", ["3", "3.5"]),
        ("max(price)", ["2.50"]),
        ("sum(price)", ["4.5"]),
        ("median(price + 0.01)", ["2.26"]),
        ("round(price, 2)", ["2.00", "2.50"]),
        ("price::decimal(9, 1)", ["2.0", "2.5"]),
        ("1.50 as x", ["1.50", "1.50"]),
        ("cast(price as varchar)", ["2.000", "2.500"]),
        ("price as p, p || '!'", ["2.000!", "2.500!"]),
    ],
)
def test_pushing_down_changes_no_spelling(prices, shown, expected):
    for where in ("id in (1, 2)", "id + 0 in (1, 2)"):
        rows = prices.sql(f"select {shown} from t where {where}")
        assert [str([*row.values()][-1]) for row in rows] == expected


@pytest.mark.parametrize("where", ["id < 3 and id in (1, 2)", "id + 0 < 3"])
def test_nor_what_an_update_stores(prices, client, where):
    prices.sql(f"update t set price = price + 0.5 where {where}", force=True)
    assert [client.hget(f"t:{id}", "price") for id in (1, 2)] == ["2.5", "3.00"]


def test_a_copy_keeps_its_spelling(prices, client):
    prices.sql("insert into t select id + 10, price from t where id < 4", force=True)
    assert [client.hget(f"t:{id}", "price") for id in (11, 12, 13)] == ["2", "2.50", "1.125"]


def test_arithmetic_is_still_pushed_down(prices):
    assert "look the ids up" in prices.explain_sql("select sum(price * 2) from t where id = 1")
