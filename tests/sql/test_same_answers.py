"""Whatever goes to Redis, the answer is that of the same SQL over the files."""

import random
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pytest

from tests.support import on_both, write
from tests.support.shop import write_csv

TYPES = {
    "id": "BIGINT",
    "city": "VARCHAR",
    "name": "VARCHAR",
    "tags": "VARCHAR",
    "n": "BIGINT",
    "price": "DECIMAL(18,2)",
    "day": "DATE",
    "moment": "TIMESTAMP",
    "ok": "BOOLEAN",
}
CELLS = {
    "city": ["Lyon", "New York", "New.York", "lyon"],
    "name": ["Ann", "ann", "Bo"],
    "tags": ["a", "a;b", "b"],
    "n": [-1, 0, 1, 2, 3, 9007199254740992, 9007199254740993],
    "price": ["0.00", "1.01", "2.00", "2.50", "-1.50"],
    "day": ["2024-01-01", "2024-01-02", "2024-01-03"],
    "moment": ["2024-01-01 00:00:00", "2024-01-01 12:00:00", "2024-01-02 00:00:00"],
    "ok": ["true", "false"],
}
CONSTANTS = {
    "id": ["1", "2", "3", "7", "99", "2.0", "2.5", "'3'", "'1.5'", "-0", "2e0"],
    "city": ["'Lyon'", "'New York'", "'New.York'", "'Oslo'", "''", "' Lyon'"],
    "name": ["'Ann'", "'ANN'", "'Bo'"],
    "tags": ["'a'", "'a;b'"],
    "n": ["0", "1", "2", "-1", "1.5", "9007199254740993", "'2'"],
    "price": ["0", "2", "2.5", "2.50", "-1.5", "1.005", "'1.005'", "-0.0", "2.5e0"],
    "day": ["'2024-01-02'", "DATE '2024-01-01'", "TIMESTAMP '2024-01-02 12:00:00'"],
    "moment": [
        "'2024-01-01'",
        "DATE '2024-01-02'",
        "'2024-01-01T12:00:00Z'",
        "TIMESTAMP '2024-01-01 12:00:00'",
    ],
    "ok": ["true", "false", "1"],
}
MAPPING = """
    id: id
    fields:
      {id: {type: int}, city: {}, name: {}, tags: {}, n: {type: int}, price: {type: decimal},
       day: {type: date}, moment: {type: datetime}, ok: {type: bool}}
    indexes:
      city: {field: city, spaces: "."}
      name: {field: name, ignore_case: true}
      tag: {field: tags, split: ";"}
      n: {field: n, type: %s}
      price: {field: price, type: %s}
      day: {field: day, type: range}
      moment: {field: moment, type: range}
      ok: {field: ok}
"""
JOINS = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]
CASES = 50


@pytest.fixture
def files(store):
    choose, files = random.Random(0), duckdb.connect()
    for table, kinds in (("a", ("range", "set")), ("b", ("list", "range"))):
        rows = [{"id": id} | {c: choose.choice([*v, None]) for c, v in CELLS.items()} for id in range(30)]
        mapping = write(f"{table}.yaml", f"    table: {table}" + MAPPING % kinds)
        store.load(write_csv(f"{table}.csv", list(TYPES), rows), mapping=mapping)
        files.execute(f"CREATE TABLE {table} AS FROM read_csv('{table}.csv', types = {TYPES})")
    return files


def condition(choose, aliases, depth=2):
    if depth and (roll := choose.random()) < 0.55:
        left, right = (condition(choose, aliases, depth - 1) for _ in range(2))
        return f"NOT ({left})" if roll < 0.1 else f"({left} {'AND' if roll < 0.35 else 'OR'} {right})"
    field = choose.choice(list(CONSTANTS))
    column, (x, y) = choose.choice(aliases) + field, choose.choices(CONSTANTS[field], k=2)
    sign, negation = choose.choice(["=", "=", "<>", "<", "<=", ">", ">="]), choose.choice(["", "", "NOT"])
    # In a list, DuckDB gives text and numbers one type, which may not hold both.
    y = y if x.startswith("'") == y.startswith("'") else x
    return choose.choice(
        [
            f"{column} {sign} {x}",
            f"{column} {sign} {x}",
            f"{x} {sign} {column}",
            f"{column} {negation} IN ({x}, {choose.choice([y, y, 'NULL'])})",
            f"{column} {negation} BETWEEN {x} AND {y}",
            choose.choice([f"{column} IS {negation} NULL", f"{negation} {choose.choice(aliases)}ok"]),
        ]
    )


def join(choose):
    def on(left, right):
        key = choose.choice(["n = id", "id = n", "city = city", "name = name", "price = price", "day = day"])
        extra = f" AND {condition(choose, [left, right], 0)}" if choose.random() < 0.5 else ""
        return f"ON {left}{key.replace('= ', f'= {right}')}{extra}"

    text, aliases = f"a x {choose.choice(JOINS)} b y {on('x.', 'y.')}", ["x.", "y."]
    if (roll := choose.random()) < 0.3:
        text += f" {choose.choice(JOINS)} a z {on(choose.choice(aliases), 'z.')}"
        aliases.append("z.")
    elif roll < 0.5:
        text += f" {choose.choice(['SEMI', 'ANTI'])} JOIN a z {on(choose.choice(aliases), 'z.')}"
    return f"SELECT {', '.join(a + 'id' for a in aliases)} FROM {text} WHERE {condition(choose, aliases, 1)}"


def assert_same(store, files, text, params=None, *, compare=Counter):
    def plain(value):
        return value.replace(tzinfo=UTC) if isinstance(value, datetime) else value

    expected = [tuple(map(plain, row)) for row in files.execute(text, params).fetchall()]
    assert compare(tuple(row.values()) for row in store.sql(text, params)) == compare(expected), text


@on_both
def test_random_conditions(store, files):
    choose = random.Random(1)
    for _ in range(CASES):
        shown, table = choose.choice(["*", "id, moment", "count(*)"]), choose.choice("ab")
        assert_same(store, files, f"SELECT {shown} FROM {table} WHERE {condition(choose, [''])}")


@on_both
def test_random_joins(store, files):
    choose = random.Random(2)
    for _ in range(CASES):
        assert_same(store, files, join(choose))


def test_shapes_that_could_mislead(store, files):
    for text in [
        "SELECT id FROM a FULL JOIN b USING (id) WHERE id = 3",
        "SELECT b.id FROM a RIGHT JOIN b USING (n) WHERE a.city = 'Lyon' OR b.id = 1",
        "SELECT count(*) FROM a NATURAL JOIN b",
        "SELECT x.id, y.id FROM a x ASOF JOIN b y ON x.id >= y.id WHERE y.city = 'Lyon'",
        "SELECT a.id FROM a, b WHERE a.n = b.id AND b.city = 'Lyon'",
        "SELECT id FROM a WHERE id = 1 UNION ALL SELECT id FROM a WHERE city = 'Lyon'",
        "SELECT id FROM a WHERE id < 9 AND n > (SELECT min(n) FROM a)",
        "SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.id = a.n AND city = 'Lyon')",
        "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE a.city = 'Lyon')",
        "WITH a AS (SELECT id + 1 AS id FROM a) SELECT id FROM a WHERE id = 1",
        "WITH t AS (FROM b) SELECT price FROM t WHERE id = 1",
        "SELECT id FROM a t(n, id) WHERE n = 1",
        "SELECT id + 1 AS id FROM a WHERE id = 3",
        "SELECT id FROM (SELECT id FROM a ORDER BY id LIMIT 3) WHERE id = 7",
        "SELECT id, row_number() OVER (ORDER BY id) FROM a QUALIFY id = 7",
        "SELECT id FROM a WHERE name COLLATE NOCASE = 'bo'",
        "SELECT a::VARCHAR FROM a WHERE id = 1",
        "SELECT #2, COLUMNS('^pri') FROM a",
        "SELECT city.upper() FROM a",
        "SELECT * EXCLUDE (city) FROM A WHERE ID = 1",
        "SELECT DISTINCT city FROM a WHERE ok",
        "SELECT count(*) FROM a WHERE ok LIMIT 0",
        "SELECT count(city) FROM a WHERE ok",
        "SELECT id FROM main.a WHERE id = 1",
        "SELECT count(*) FROM a LIMIT 10%",
        "FROM a WHERE id = 2;",
        "PIVOT a ON ok USING count(*) GROUP BY city",
        "SELECT 1 + 1 -- no table",
    ]:
        assert_same(store, files, text)


def test_order_and_pages(store, files):
    for text in [
        "SELECT price FROM a ORDER BY price",
        "SELECT price FROM b ORDER BY price DESC LIMIT 9 OFFSET 2",
        "SELECT city FROM a ORDER BY city DESC NULLS FIRST",
        "SELECT city FROM a ORDER BY city NULLS FIRST",
        "SELECT n AS id FROM a ORDER BY id",
        "SELECT id FROM a ORDER BY city DESC, id LIMIT 20",
        "SELECT id FROM a ORDER BY city, id DESC",
        "SELECT moment FROM a WHERE n > 0 ORDER BY a.moment LIMIT 4",
        "SELECT id FROM a ORDER BY id OFFSET 27",
        "SELECT id FROM a ORDER BY id LIMIT 0",
    ]:
        assert_same(store, files, text, compare=list)


def test_parameters(store, files):
    for text, params in [
        ("SELECT id, ? FROM b WHERE price <= ? AND city <> '?' AND n = ?", ["x", 2.5, 1]),
        ("SELECT id FROM b WHERE price = $1 OR price = $2::DECIMAL", [Decimal("2.500"), 2]),
        ("SELECT id FROM a WHERE n >= ?", [float(2**53)]),
        ("SELECT id FROM a WHERE n > ?", [0.5]),
        ("SELECT id FROM a WHERE day = $day AND ok = $ok", {"day": date(2024, 1, 2), "ok": True}),
        ("SELECT id FROM a WHERE moment > ?", [datetime(2024, 1, 1, 12)]),
        ("SELECT id FROM a WHERE city = ?", [None]),
        ("SELECT id FROM a WHERE city = ?", ["' OR true --"]),
        ("SELECT id FROM a WHERE id = ?", [True]),
        ("SELECT id FROM a WHERE id IN ? ORDER BY id LIMIT ?", [[1, 2, 3], 2]),
    ]:
        assert_same(store, files, text, params)
