import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

import etl
from etl.extract.formats.database import DatabaseReader


def create(sql, file="shop.db"):
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript(sql)
    return file


def types(store, table):
    return {name: field.type for name, field in store.mappings()[table].fields.items()}


@pytest.mark.parametrize("url", ["shop.db", "sqlite:///shop.db", "sqlite:///{folder}/shop.db"])
def test_a_table_keeps_its_types_and_its_key(store, url):
    create("""
        CREATE TABLE stock (id INT, shelf TEXT, n INT, price DECIMAL(6,2), kg REAL, sold BOOLEAN, day DATE,
                            photo BLOB, PRIMARY KEY (shelf, n));
        INSERT INTO stock VALUES (1, '007', 2, 1.5, 1e-7, 1, '2024-01-02', x'ff00'),
                                 (1, '008', 2, 3, 2, 0, NULL, NULL);
    """)
    [summary] = store.load(url.format(folder=Path.cwd()), table="stock")
    assert store.mappings()["stock"].id == ("shelf", "n")
    assert list(types(store, "stock").values()) == ["int", "text", "int", "decimal", "float", "bool", "date"]
    assert store.get("stock", ("007", 2)) == {
        "id": 1,
        "shelf": "007",
        "n": 2,
        "price": Decimal("1.5"),
        "kg": 1e-7,
        "sold": True,
        "day": date(2024, 1, 2),
    }
    assert "column photo holds binary data, so it was left out" in summary.notes


def test_any_text_comes_through(store):
    texts = ['a,"b"', "one\ntwo", "\\N", "NULL", "\\.", "é😀", '"', "id", "-----", "'+33"]
    with closing(sqlite3.connect(create("CREATE TABLE notes (id INTEGER PRIMARY KEY, text TEXT)"))) as db, db:
        db.executemany(
            "INSERT INTO notes (text) VALUES (?)", [(it,) for it in [*texts, "a\r\nb\rc", "", None]]
        )
    store.load("shop.db", from_table="notes")
    assert [row["text"] for row in store.query("notes")] == [*texts, "a\nb\nc", None, None]


def test_a_query_may_be_written_as_it_is_in_a_client(store):
    create("CREATE TABLE t (id INT, zip TEXT); INSERT INTO t VALUES (1, '12'), (2, '13')")
    query = "-- all\nSELECT id, zip, id * 1.5 AS half FROM t WHERE zip LIKE '1%' ; -- done\n"
    store.load("shop.db", query=query, table="zips")
    assert types(store, "zips") == {"id": "int", "zip": "text", "half": "float"}
    assert store.get("zips", 2) == {"id": 2, "zip": "13", "half": 3.0}


def test_a_value_of_another_type_is_a_bad_row(configure, store):
    create("CREATE TABLE items (id INT, name TEXT); INSERT INTO items VALUES (1, 'tea'), (2.5, 'jam')")
    configure("input: {database: shop.db, table: items}")
    with pytest.raises(etl.DataError, match=r"line 2, column id: '2\.5'"):
        store.load(all=True)


def test_a_binary_key_is_not_replaced_by_a_guess(store):
    create("CREATE TABLE t (code BLOB PRIMARY KEY, id INT); INSERT INTO t VALUES (x'ff', 1)")
    with pytest.raises(etl.DataError, match="column code: it holds binary data"):
        store.load("shop.db", table="t")


def test_a_row_past_the_limit_is_refused(store):
    with pytest.raises(etl.DataError, match="longer than the limit"):
        store.load(
            create("CREATE TABLE t (a)"), query="SELECT 1 AS id, hex(zeroblob(5000000)) AS a", table="t"
        )


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT id, abs(-9223372036854773308 - id) AS name FROM t", "integer overflow"),
        ("SELECT * FROM missing", "no such table"),
        ("DELETE FROM t RETURNING id, 'x' AS name", "syntax error"),
        ("SELECT id, 'x' AS name FROM t; DELETE FROM t", "one statement"),
    ],
)
def test_a_query_that_fails_or_writes_changes_nothing(loaded, fails, query, cause):
    numbers = (
        "WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 2500) SELECT * FROM n"
    )
    before = Path(create(f"CREATE TABLE t AS {numbers}")).read_bytes()
    fails(1, cause, "shop.db", "--query", query, "--table", "items", "--allow-deletes")
    assert Path("shop.db").read_bytes() == before


def test_a_query_that_never_answers_is_stopped(loaded, fails):
    query = "WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id FROM n) SELECT max(id) AS id FROM n"
    options = ["--query", query, "--table", "items", "--fetch-timeout", "0.2s"]
    fails(1, "no data came", create("CREATE TABLE t (a)"), *options)


def test_an_empty_answer_is_left_to_the_guard(loaded, cli):
    assert cli("load", create("CREATE TABLE items (id INT, name TEXT)"), "--table", "items").exit_code == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shop.db"], "nothing says what to read"),
        (["shop.db", "--query", "SELECT 1"], "no name to find its table by"),
        (["shop.db", "--query", "SELECT 1", "--from-table", "t"], "--from-table can't go with a query"),
        (["shop.db", "--query", " ", "--table", "t"], "--query needs some text"),
        (["gone.db", "--query", "SELECT 1", "--table", "t"], "no such SQLite file"),
        (["items.csv", "--query", "SELECT 1"], "--query is only for a database"),
        (["items.csv", "--command", "true"], "both given"),
        (["shop.db", "--table", "t", "--fetch-timeout", "0s"], "above zero"),
        (["redis://127.0.0.1:1"], "Name a server with --url"),
    ],
)
def test_wrong_arguments_are_explained(loaded, cli, arguments, message):
    create("CREATE TABLE t (a)")
    result = cli("load", *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True), result.output
    assert not Path("gone.db").exists()


def test_a_long_integer_among_floats_keeps_its_digits(store):
    create("CREATE TABLE t (id PRIMARY KEY, n); INSERT INTO t VALUES (1, 9007199254740993), (2, 1.5)")
    store.load("shop.db", query="SELECT * FROM t; /* all */", table="t")
    assert [row["n"] for row in store.query("t")] == [9007199254740993, Decimal("1.5")]


def test_rows_that_go_missing_stop_the_load_with_a_message(store, client, monkeypatch):
    whole = DatabaseReader._relation
    monkeypatch.setattr(DatabaseReader, "_relation", lambda reader: f"(FROM {whole(reader)} LIMIT 2)")
    create("CREATE TABLE t (id INT); INSERT INTO t VALUES (1), (2), (3)")
    with pytest.raises(etl.FetchError, match=r"shop\.db/t: the database gave 3 rows, but 2 could be read"):
        store.load("shop.db", table="t")
    assert not client.keys("t:*")


@pytest.mark.parametrize("size", [8_100_000, 17_000_000])
def test_a_row_past_the_limit_is_named(store, size):
    create(f"""
        CREATE TABLE notes (id INT, body TEXT);
        INSERT INTO notes VALUES (1, 'two' || char(10) || 'lines'), (2, hex(zeroblob({size // 2}))), (3, 'c');
    """)
    with pytest.raises(etl.DataError, match="line 2: the row is longer than the limit of 8 MB"):
        store.load("shop.db", table="notes")
