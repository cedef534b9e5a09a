"""A write of many rows computes its expressions together, and gets what a load would."""

import cProfile
import pstats

import pytest

import etl
from etl import tuning

MAPPING = {
    "table": "t",
    "id": "id",
    "where": "price IS NULL OR price < 1000000000",
    "fields": {
        "id": {"type": "int"},
        "name": {},
        "price": {"type": "decimal"},
        "gross": {"type": "decimal", "expr": "price * price * 1.2"},
        "label": {"expr": "upper(name) || ' ' || gross"},
        "share": {"type": "decimal", "expr": "round(10 / price, 2)"},
    },
    "outputs": {"dear": {"type": "set", "key": "dear", "member": "id", "where": "gross > 100"}},
}
PRICES = ["{n}.5", "{n}", "0.00{n}1", "9999{n}.999", None]


def rows_of(count, name):
    prices = [it and it.format(n=n) for n, it in enumerate(PRICES * (count // len(PRICES)), 1)]
    return [{"id": n, "name": f"{name}{n}", "price": price} for n, price in enumerate(prices)]


def test_an_update_gives_what_a_load_gives(store, monkeypatch):
    monkeypatch.setattr(tuning, "EXPRESSION_ROWS", 7)
    store.load(rows_of(20, "a"), mapping=MAPPING)
    store.sql("UPDATE t SET name = 'it''s' || id", force=True)
    assert store.verify(rows_of(20, "it's"), mapping=MAPPING).equal


def test_the_row_that_fails_is_named(store):
    store.load(rows_of(10, "a"), mapping=MAPPING)
    with pytest.raises(etl.DataError, match="row '6' of t: share: its expr divides by zero"):
        store.sql("UPDATE t SET price = id - 6", force=True)


def test_the_queries_do_not_grow_with_the_rows(store):
    store.load(rows_of(300, "a"), mapping=MAPPING)
    with cProfile.Profile() as profile:
        assert store.sql("UPDATE t SET name = 'b' || id, price = id + 1", force=True) == [{"count": 300}]
    calls = pstats.Stats(profile).stats
    (queries,) = (
        it[0] for (file, _, name), it in calls.items() if name == "ask" and file.endswith("syntax.py")
    )
    assert queries < 150
