"""Options, and a read's shares, which need no Spark."""

from decimal import Decimal

import pytest

import etl
from etl.spark.options import Options
from etl.spark.read import FieldTest, TableRead
from tests.load.model import make_rows, write_mapping, write_rows
from tests.support import on_both

ROWS = make_rows(100)


@pytest.fixture
def read(server, store):
    write_mapping()
    store.load(write_rows(ROWS))
    return lambda **options: TableRead(
        Options({"url": server.url, "table": "items"} | options), "items", ["id"]
    )


def ids(read, shares=None, run="1"):
    chunks = [columns for share in shares or read.shares() for _, columns in read.columns(share, run)]
    return sorted(int(id) for (column,) in chunks for id in column)


def ids_where(passes):
    return [int(row["id"]) for row in ROWS if passes(row)]


@on_both
@pytest.mark.parametrize("tasks", ["1", "3", "70"])
def test_the_shares_give_every_row_once(read, tasks):
    assert ids(read(tasks=tasks)) == ids_where(bool)


@on_both
def test_where_options_and_pushed_tests_intersect(read):
    narrowed = read(tasks="3", **{"where.tag": "t1", "where.not-city": "town 2"})
    narrowed.tests = [FieldTest("price", "<", (Decimal("200.500000000000000000"),))]
    expected = ids_where(lambda r: "t1" in r["tags"] and r["city"] != "Town 2" and float(r["price"]) < 200.5)
    assert ids(narrowed) == expected != []


@on_both
def test_a_write_between_two_tasks_fails_that_read_but_not_the_next(read, store):
    split = read(tasks="2")
    first, second = split.shares()
    ids(split, [first])
    store.load(write_rows(ROWS[1:]))
    with pytest.raises(etl.ServerError, match="changed between two tasks"):
        ids(split, [second])
    assert ids(split, [first, second], run="2") == ids_where(bool)[1:]


def test_only_a_split_read_sets_a_key_and_that_expires(read, client):
    before = set(client.keys())
    ids(read())
    assert set(client.keys()) == before
    ids(read(tasks="2"))
    (key,) = set(client.keys()) - before
    assert client.ttl(key) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "`url` is missing"),
        ({"url": "private", "table": "t"}, "can't share the private server"),
        ({"url": "redis://u:secret/@localhost", "table": "t"}, "malformed"),
        ({"url": "redis://u:secret@localhost"}, "no table was named"),
        ({"url": "redis://u:secret@localhost", "tabel": "t"}, "Did you mean table"),
        ({"url": "redis://u:secret@localhost", "table": "t", "adopt": "yes"}, "true or false"),
        ({"url": "redis://u:secret@localhost", "table": "t", "tasks": "0"}, "whole number"),
    ],
)
def test_wrong_options_are_named_without_the_password(server, options, message):
    with pytest.raises(etl.UsageError, match=message) as raised:
        Options(options)
    assert "secret" not in str(raised.value)
