"""A statement that would take too much time or space stops, unless its limits are lifted."""

from pathlib import Path

import pytest

import etl
from etl import tuning
from tests.support import write

PAIRS = "select a.id, b.id as other from t a, t b"


@pytest.fixture
def table(store, monkeypatch):
    store.load(write("t.csv", "id\n" + "".join(f"{number}\n" for number in range(300))))
    monkeypatch.setattr("etl.limits.SQL_BYTES", 1_000_000)
    return store


@pytest.mark.parametrize(
    "words", [[], ["--format", "json"], ["--output", "a.csv"], ["--output", "a.parquet"]]
)
def test_a_large_answer_needs_the_flag(table, cli, words):
    result = cli("sql", PAIRS, *words)
    assert result.exit_code == 5
    assert "larger than the limit of 1 MB" in result.stderr and "--no-limits" in result.stderr
    assert not [*Path().glob("a.*"), *Path().glob("*.partial")]
    assert cli("sql", PAIRS, *words, "--no-limits").exit_code == 0


def test_the_library_has_the_same_limit_and_long_text_counts(table):
    for text in (PAIRS, "select repeat('x', 10000) from t"):
        with pytest.raises(etl.GuardError, match="no_limits=True"):
            table.sql(text)
        with pytest.raises(etl.GuardError, match="larger than the limit"):
            table.sql_parquet(text, path="a.parquet")
    assert len(table.sql(PAIRS, no_limits=True)) == 90_000
    assert table.sql(f"select count(*) as n from ({PAIRS})") == [{"n": 90_000}]


def test_the_limit_grows_with_the_rows_read(table, monkeypatch):
    monkeypatch.setattr("etl.limits.SQL_BYTES", 10_000)
    monkeypatch.setattr("etl.limits.SQL_INPUT_BYTES", 1_000)
    assert len(table.sql("select id::int + 0 from t")) == 300
    with pytest.raises(etl.GuardError):
        table.sql(PAIRS)


def test_an_endless_statement_stops(table, monkeypatch):
    monkeypatch.setattr("etl.limits.SQL_SECONDS", 1)
    endless = "select count(distinct hash(i) % 9) from range(1e12::bigint) r(i)"
    for text in (endless, f"insert into t {endless}"):
        with pytest.raises(etl.GuardError, match="longer than the limit of 1 second"):
            table.sql(text, force=True)
    assert table.count("t") == 300


def test_a_sort_that_would_fill_the_disk_stops(table):
    with pytest.raises(etl.GuardError, match="more disk than the limit"):
        table.sql("select repeat(i::text, 500) as text from range(1e9::bigint) r(i) order by i desc")


def test_an_option_that_would_be_ignored_is_refused_or_used(table, cli):
    assert cli("sql", "from t", "--explain", "--output", "a.csv").exit_code == 2
    assert cli("sql", "from t", "--explain", "--format", "json").exit_code == 2
    assert cli("sql", "delete from t where id = 1", "--force", "--format", "csv").stdout.split() == [
        "count",
        "1",
    ]


def test_a_join_with_no_condition_is_refused_before_its_first_row(table):
    for text in (f"{PAIRS};", f"{PAIRS} order by other"):
        with pytest.raises(etl.GuardError, match="larger than the limit"), table.open_sql(text):
            pass
    assert len(table.sql(f"{PAIRS} where a.id = b.id and a.id < ? -- equal", [200])) == 200
    assert len(table.sql(f"{PAIRS} limit 5")) == 5


def test_long_text_comes_in_small_chunks(store):
    with store.open_sql("select i, repeat('x', 100000) from range(500) r(i)") as answer:
        chunks = [numbers for numbers, _ in answer.chunks]
    assert len(chunks) > 1
    assert [number for numbers in chunks for number in numbers] == [*range(500)]


def test_a_statement_of_too_many_values_needs_the_flag(table, cli, monkeypatch):
    monkeypatch.setattr("etl.limits.STATEMENT_WORDS", 3_000)
    listing = "select count(*) from t where id in ({})".format
    assert cli("sql", listing(", ".join(map(str, range(2_993))))).exit_code == 0
    text = listing(", ".join(map(str, range(2_994))))
    result = cli("sql", text)
    assert result.exit_code == 5 and "3,000 words" in result.stderr and "--no-limits" in result.stderr
    assert cli("sql", text, "--no-limits").stdout.split()[-1] == "300"
    rows = ", ".join(f"({number})" for number in range(1_000, 5_000))
    assert table.sql(f"insert into t values {rows}", force=True) == [{"count": 4_000}]


@pytest.mark.parametrize(
    "form",
    [
        "insert into n values {};",
        '-- A dump\nINSERT OR REPLACE INTO "n" (id, "text") VALUES\n{}\n',
        "insert into n(id,text)values{} on conflict (id) do nothing",
        "insert into n values {}, (99, -0.0)",
        "insert into n values {}, (99, 007)",
        "insert into n values {}, (99, 'a' || 'b')",
    ],
)
def test_plain_rows_are_read_as_duckdb_reads_them(store, client, monkeypatch, form):
    write("configs/n.yaml", "table: n\nid: id\nmode: merge\nfields: {id: {type: int}, text: {}}\n")
    values = ["'it''s'", "''", "''''", "'a),(b\\'", "'null'", "' é\n? '", "NULL", "True", "false"]
    values += ["0", "0.50", "-0.05", "-12", "9" * 18 + "." + "9" * 18]
    text = form.format(" ,\n".join(f"( {id},{value})" for id, value in enumerate(values, 1)))

    def inserted():
        client.flushall()
        store.load(write("n.csv", "id,text\n0,x\n"), create=True)
        return store.sql(text), store.query("n")

    expected = inserted()
    assert len(expected[1]) > len(values)
    monkeypatch.setattr(tuning, "SHORT_STATEMENT_CHARACTERS", 0)
    assert inserted() == expected
    with pytest.raises(etl.UsageError, match="row 2 of VALUES has 3 values"):
        store.sql("insert into n values (1, 'a'), (2, 'b', 'c')")
