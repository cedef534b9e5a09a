"""A decimal is spelled the same whichever rows are fetched beside it."""

import duckdb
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


TWINS = (
    "id,price,kind,n\n1,2,a,1\n2,2.00,a,2\n3,2.0,b,3\n4,,b,4\n5,1.5,b,5\n6,2.00000,c,99999999999999999999\n"
)
TWINS_MAPPING = (
    "{table: t, id: id, fields: {id: {type: int}, price: {type: decimal}, kind: {}, n: {type: int}}}"
)
PLANS = ("t.id in ({})", "t.id in ({}) and t.id + 0 > 0", "t.id + 0 in ({})")
"""Redis alone, DuckDB on those rows, and DuckDB on every row."""


@pytest.fixture
def twins(store):
    store.load(write("t.csv", TWINS), mapping=write("t.yaml", TWINS_MAPPING))
    return store


@pytest.mark.parametrize(
    ("text", "ids", "expected"),
    [
        ("select price from t where {}", "1", "2"),
        ("select price from t where {}", "1, 2, 3, 4", "2 2.00 2.0 None"),
        ("select * from t where {} order by id desc limit 2", "1, 2, 3", "2.0 2.00"),
        ("select t.*, len(kind) from t where {} order by 1", "1, 2", "2 2.00"),
        ("select u.price from t join t u on u.id = t.id + 1 where {} order by t.id", "1, 2", "2.00 2.0"),
        (
            "select u.price from t left join t u on u.id = t.id + 5 where {} order by t.id",
            "1, 2",
            "2.00000 None",
        ),
        ("select * from t, t u where u.id = 3 and {} order by 1", "1, 2", "2 2.00"),
        ("select * from (select price from t where {})", "1, 3", "2 2.0"),
        ("select distinct price from t where {} order by 1", "1, 3, 5", "1.5 2.0"),
        ("select distinct on (kind) price from t where {} order by kind, id", "1, 2, 3", "2 2.0"),
        ("select price, count(*) from t where {} group by all order by all", "1, 3, 5", "1.5 2.0"),
        ("select price from t where {} group by rollup (price) order by 1", "1, 3", "2.0 None"),
        ("select max(price) as price from t where {} group by kind order by kind", "1, 3, 4, 5", "2 2.0"),
        ("select min(price) as price from t where {}", "1, 2, 4", "2.00"),
        ("select distinct max(price) as price from t where {} group by kind", "1, 3", "2.0"),
        ("select max(price, 1)[1] as price from t where {}", "1", "2"),
    ],
)
def test_a_number_spelled_in_two_ways_keeps_its_own_rows_spelling(twins, text, ids, expected):
    answers = [twins.sql(text.format(plan.format(ids))) for plan in PLANS]
    assert [str(row["price"]) for row in answers[0]] == expected.split()
    assert len({*map(repr, answers)}) == 1


@pytest.mark.parametrize("shown", ["t", "max(price, 1)", "columns('pr.*')", "#2"])
def test_a_decimal_that_is_not_named_plainly_is_the_same_on_any_plan(twins, shown):
    assert len({repr(twins.sql(f"select {shown} from t where {plan.format(1)}")) for plan in PLANS}) == 1


@pytest.mark.parametrize("plan", PLANS)
def test_a_write_goes_by_its_own_rows_spelling(twins, client, plan):
    where = plan.format("1, 2")
    twins.sql(f"insert into t select id + 10, price, kind, n from t where {where}", force=True)
    twins.sql(f"update t set price = price + 1 where {where}", force=True)
    assert [client.hget(f"t:{id}", "price") for id in (1, 2, 11, 12)] == ["3", "3.00", "2", "2.00"]


@pytest.mark.parametrize(
    ("shown", "ids", "types"),
    [
        ("price, n", "1", "DECIMAL(18,0) BIGINT"),
        ("price, price * price, round(price, 3)", "2, 5", "DECIMAL(18,2) DECIMAL(18,2) DECIMAL(18,3)"),
        ("price, price::decimal(9, 4)", "4", "DECIMAL(18,0) DECIMAL(9,4)"),
        ("sum(price), sum(n), max(price)", "1, 3, 5", "DECIMAL(18,1) BIGINT DECIMAL(18,1)"),
        ("price, n, price * n", "6", "DECIMAL(18,5) DECIMAL(38,0) DECIMAL(38,0)"),
    ],
)
def test_parquet_types_are_those_of_the_answer(twins, shown, ids, types):
    texts = [f"select {shown} from t where {plan.format(ids)}" for plan in PLANS]
    for text in texts:
        twins.sql_parquet(text, path="out.parquet")
        saved = duckdb.connect().sql("from 'out.parquet'")
        assert [*map(str, saved.types)] == types.split()
        assert saved.fetchall() == [(*row.values(),) for row in twins.sql(text)]


@pytest.mark.parametrize(
    "text",
    [
        "select price from t natural join (select 1 as id)",
        "select price from t where id = 1 order by #1",
        "select price from t where id = 1 order by columns('id')",
        "select price, t from t where id = 1",
    ],
)
def test_a_field_keeps_its_zeros_beside_columns_that_are_not_named(store, text):
    store.load(write("t.csv", "id,price\n1,18.00\n2,2.125\n"), mapping=write("t.yaml", MAPPING))
    assert [str(row["price"]) for row in store.sql(text)] == ["18.00"]
