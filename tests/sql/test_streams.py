"""`stream()` in SQL, and that reading less never changes an answer."""

from datetime import UTC, datetime

import duckdb
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import etl
from tests.support import on_both, write
from tests.support.events import day, fill, ms


def answer(store, text, params=None):
    return [tuple(row.values()) for row in store.sql(text, params, any_keys=True)]


@on_both
def test_groups_entries_and_joins_them(store, client, cli):
    rows = "2024-03-01T09:30:00Z,02134,tea\n2024-03-02T10:00:00Z,02134,tea\n2024-03-02T11:00:00Z,98168,\n"
    store.stream("log").load(write("log.csv", "at,zip,query\n" + rows), time="at")
    store.load(write("zips.csv", "zip,town\n02134,Allston\n"))
    text = (
        "select zip, query, count(*) n from stream('log') where time >= '2024-03-02' group by all order by 1"
    )
    assert cli("sql", text, "--format", "csv").stdout.split() == ["zip,query,n", "02134,tea,1", "98168,,1"]
    assert answer(store, "select town, count(*) from stream('log') join zips using (zip) group by 1") == [
        ("Allston", 2)
    ]
    assert store.sql("from stream(?) order by time limit 1", ["log"]) == [
        {"id": f"{ms('2024-03-01T09:30')}-0", "time": datetime(2024, 3, 1, 9, 30, tzinfo=UTC)}
        | {"at": "2024-03-01T09:30:00Z", "zip": "02134", "query": "tea"}
    ]


def test_entries_of_another_program(store, client):
    client.execute_command("XADD", "log", "5-1", "ID", "x", "a", "1", "a", "2")
    client.execute_command("XADD", "log", f"{2**63 + 5}-0", "a", b"\xff")
    assert store.sql("from stream('log') order by time") == [
        {
            "id": "5-1",
            "time": datetime(1970, 1, 1, 0, 0, 0, 5000, UTC),
            "fields.ID": "x",
            "a": "1",
            "a#2": "2",
        },
        {"id": f"{2**63 + 5}-0", "time": None, "fields.ID": None, "a": "\\xff", "a#2": None},
    ]


def test_a_field_that_only_other_days_have_is_null(store, client):
    client.xadd("log:2024-03-01", {"coupon": "A"}, id=f"{ms('2024-03-01')}-0")
    fill(client, "2024-03-02", 1)
    assert answer(store, "select n, Coupon from stream('log') where time >= '2024-03-02'") == [("0", None)]
    assert answer(store, "select n from stream('log') where time >= '2030-01-01'") == []
    with pytest.raises(etl.UsageError, match="there is no column 'cupon'"):
        store.sql("select cupon from stream('log') where time >= '2024-03-02'")
    with pytest.raises(etl.UsageError, match="there is no stream 'logs'"):
        store.sql("from stream('logs')")


@pytest.mark.parametrize(
    ("condition", "params"),
    [
        (f"time >= '{day()}'", None),
        ("time >= ?", [datetime.fromisoformat(day()).replace(tzinfo=UTC)]),
        ("time > now() - interval 2 day", None),
        ("time >= current_date - 1 and n <> 'x'", None),
        ("time >= date_trunc('day', now())", None),
        (f"time::date = '{day()}'", None),
        ("date(time) > '2020-03-01'", None),
        (f"time between date '{day(-1)}' and '{day(1)}T00:00:00+02:00'", None),
        ("not time < '2020-03-03'", None),
        ("time < '2020-01-01' or time::date = '2020-01-05'", None),
    ],
)
def test_conditions_on_time_pick_the_days(store, client, condition, params):
    fill(client, "2020-03-01", 3000)
    fill(client, day(), 2)
    before = client.info("stats")["total_net_output_bytes"]
    found = answer(store, f"select count(*) from stream('log') where {condition}", params)
    assert found == [(0 if " or " in condition else 2,)]
    assert client.info("stats")["total_net_output_bytes"] - before < 30_000


def test_a_time_keeps_its_offset(store):
    file = write("t.csv", "id,seen\n1,2024-03-01T08:00:00Z\n")
    store.load(file)
    store.stream("log").load(file, time="seen")
    same = "2024-03-01T10:00:00+02:00"
    for source, column in [("t", "seen"), ("stream('log')", "time")]:
        assert answer(store, f"select count(*) from {source} where {column} = '{same}'") == [(1,)]
        assert answer(
            store, f"select count(*) from {source} where {column} between ? and ?", [same, "2025-01-01"]
        ) == [(1,)]
    assert answer(store, f"select '{same}' from t where '{same}' like '%+02:00'") == [(same,)]


def test_explains_the_range(store):
    plan = store.explain_sql("select zip from stream('log') where time::date = '2024-03-01'")
    assert "from 2024-03-01T00:00:00.000Z to 2024-03-01T23:59:59.999Z, and keep zip" in plan


MOMENTS = ["2024-03-01T00:00:00", "2024-03-01T23:59:59.999", "2024-03-02T00:00:00", "2024-03-02T12:00:00.500"]
MOMENTS += ["2024-03-03T01:00:00"]
NAMES = ["a", "B", "c d"]
fields = st.dictionaries(st.sampled_from(NAMES), st.sampled_from(["1", "2", "", "é"]), min_size=1)
# An entry can be in a day of another name, as when its writer rotates at local midnight.
days = st.sampled_from(["log:2024-03-01", "log:2024-03-02", "log:2024-03-09", "log"])
entries = st.lists(st.tuples(st.sampled_from(MOMENTS), days, fields), max_size=8)
moments = st.sampled_from([*MOMENTS, "2024-03-02", "2024-03-01 23:59:59.9995"])
constants = st.builds(
    str.format,
    st.sampled_from(["'{}'", "timestamptz '{}'", "'{}'::date", "timestamp '{}' - interval 1 hour"]),
    moments,
) | st.sampled_from(["timestamptz '2024-03-02 01:00:00+02:00'", "null", "now()", "'1960-01-01'"])
times = st.sampled_from(["s.time", "s.time", "s.time::date", "date_trunc('day', s.time)"])
signs = st.sampled_from(["=", "<>", "<", "<=", ">", ">="])
tests = (
    st.builds("{} {} {}".format, times, signs, constants)
    | st.builds("{} {} {}".format, constants, signs, times)
    | st.builds("{} between {} and {}".format, times, constants, constants)
    | st.builds("{} in ({}, {})".format, times, constants, constants)
    | st.sampled_from(["s.a = '1'", "s.b is null", "s.time is null"])
)
conditions = st.recursive(
    tests,
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or", "and not"]), inner),
    max_leaves=4,
)
shapes = st.sampled_from(
    [
        'select id, time, a, "C D" from {stream} s where {0}',
        "select b, count(*) from {stream} s where {0} group by all",
        "select h.key, s.id, h.b from {hashes} h left join {stream} s on h.a = s.a and {0}",
        "select h.key, s.id from {hashes} h left join {stream} s using (a) where {0}",
        "select h.key, s.id from {hashes} h full join {stream} s on {0} where {1}",
        "select s.id from {stream} s anti join {hashes} h on h.a = s.a and {0}",
        "select id from {stream} s where {0} union all select a from {stream} s where {1}",
        "select s.id, o.b from {stream} s join {stream} o on o.time < s.time where {0}",
        "select count(*) from (select * from {stream} order by time, id limit 3) s where {0}",
        'select key, "c d" from {hashes} h where exists (select 1 from {stream} s where {0} and s.a = h.a)',
        "select A, b from (select * from {hashes}) where key in (select key from keys('h*'))",
    ]
)


@on_both
@settings(max_examples=25, phases=[Phase.generate])
@given(
    entries,
    st.lists(fields, max_size=4),
    st.lists(st.tuples(shapes, conditions, conditions), min_size=3, max_size=3),
)
def test_the_answers_are_those_of_duckdb_over_the_same_data(store, client, entries, hashes, statements):
    client.flushall()
    every = dict.fromkeys(NAMES, "1")
    oracle = duckdb.connect()
    oracle.execute(
        "set TimeZone = 'UTC'; create table e (id text, time timestamp, a text, B text, \"c d\" text);"
        'create table hs (key text, a text, B text, "c d" text);'
        "create macro keys(pattern) as table select key from hs"
    )
    for number, (moment, key, values) in enumerate(
        sorted([(MOMENTS[0], "log", every), *entries], key=lambda e: e[0])
    ):
        id = client.xadd(key, values, id=f"{ms(moment)}-{number}")
        oracle.execute("insert into e values (?, ?, ?, ?, ?)", [id, moment, *map(values.get, NAMES)])
    for number, values in enumerate([every, *hashes]):
        client.hset(f"h{number}", mapping=values)
        oracle.execute("insert into hs values (?, ?, ?, ?)", [f"h{number}", *map(values.get, NAMES)])
    for shape, *parts in statements:
        text = shape.format(*parts, stream="stream('log')", hashes="hashes('h*')")
        expected = oracle.execute(shape.format(*parts, stream="e", hashes="hs")).fetchall()
        found = [
            tuple(cell.replace(tzinfo=None) if isinstance(cell, datetime) else cell for cell in row)
            for row in answer(store, text)
        ]
        assert sorted(found, key=repr) == sorted(expected, key=repr), text


@pytest.mark.parametrize(
    "odd",
    [
        {"a": "*2", "b": "+stream"},
        {"a": "1\r\n$1\r\nb\r\n$1\r\n2"},
        {"a": "1", "b": "2\r\n*2\r\n$3\r\n9-9\r\n*4"},
        {"b": "1", "a": "-1\r\n"},
        {"a": "", "b": "é"},
        {"b": "alone"},
        {"a": "1", "b": "2", "c": "new"},
    ],
)
def test_a_value_that_looks_like_the_protocol_stays_a_value(store, client, odd):
    entries = [{"a": "x", "b": "y"}, {"a": "z"}] * 2 + [{"a": "x", "b": "y"}, odd, {"a": "z"}] * 40
    ids = [client.xadd("log", fields) for fields in entries]
    expected = [(id, fields.get("a"), fields.get("b")) for id, fields in zip(ids, entries, strict=True)]
    assert answer(store, "select id, a, b from stream('log')") == expected


@pytest.fixture
def orders(store, client):
    """A table, and a stream whose second day lacks the fields of its first."""
    store.load(write("items.csv", "sku,price\nA,1\nB,2\n"))
    client.xadd("log:2024-03-01", {"sku": "A", "user": "ann"}, id=f"{ms('2024-03-01')}-0")
    client.xadd("log:2024-03-02", {"kind": "ping"}, id=f"{ms('2024-03-02')}-0")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("select user from {rows}", [(None,)]),
        ("select sku from items where sku in (select sku from {rows})", []),
        ("select sku from items where sku in (select upper(sku) as sku from {rows})", []),
        ("select sku from items where sku in (select sku from (from {rows}))", []),
        ("with s as (select * from {rows}) select sku from items where sku in (select sku from s)", []),
        ("select sku from items where exists (from (values (1)) v(n), {rows} and sku is not null)", []),
        ("select (select count(sku) from {rows} and time >= '2030-01-01') from items", [(0,), (0,)]),
        ("select sku from items i where exists (from {rows} and i.price = 2)", [("B",)]),
    ],
)
def test_a_field_of_other_days_is_not_taken_for_something_else(store, orders, text, expected):
    assert answer(store, text.format(rows="stream('log') where time >= '2024-03-02'")) == expected


def test_a_field_that_nothing_has_is_not_taken_for_the_outer_column(store, client, orders):
    client.hset("gone:1", "code", "A")
    for source in ("hashes('gone:*')", "stream('log')"):
        with pytest.raises(etl.UsageError, match="there is no column 'price' in"):
            text = f"delete from items where price in (select price from {source})"
            store.sql(text, any_keys=True, force=True, allow_deletes=True)
    with pytest.raises(etl.UsageError, match="there is no column 'user'"):
        answer(store, "select user from hashes('gone:*')")
    joined = "from (select price from items join hashes('gone:*') on code = sku)"
    assert answer(store, joined) == [(1,)]
    assert answer(store, "select count(*) from items") == [(2,)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("select upper(kind) as sku from {rows} and sku = 'PING'", []),
        ("select upper(kind) as sku, sku || '!' as loud from {rows}", [("PING", None)]),
        ("select upper(kind) as sku from (from {rows}) where sku is null", [("PING",)]),
        ("select kind as sku from {rows} and exists (select 1 where sku = 'ping')", []),
        ("select row_number() over () as sku from {rows} qualify sku is null", [(1,)]),
        ("select upper(kind) as loud from {rows} and loud = 'PING'", [("PING",)]),
    ],
)
def test_an_alias_does_not_hide_a_field_of_other_days(store, orders, text, expected):
    for condition in ("time >= '2024-03-02'", "time::text >= '2024-03-02'"):
        assert answer(store, text.format(rows=f"stream('log') where {condition}")) == expected


def test_grouping_by_an_alias_reads_no_other_day(store, client):
    fill(client, "2020-03-01", 3000)
    fill(client, day(), 2)
    before = client.info("stats")["total_net_output_bytes"]
    rows = f"stream('log') where time >= '{day()}'"
    text = f"select year(time) > 0 as y, count(*) as c from {rows} group by y having c > 1 order by -c, y"
    assert answer(store, text) == [(True, 2)]
    assert client.info("stats")["total_net_output_bytes"] - before < 30_000
