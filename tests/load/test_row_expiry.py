"""`expires`: a row's key goes at its time, no read gives the row afterwards, and it is no damage."""

import random
from datetime import UTC, datetime
from pathlib import Path

import pytest

import etl
from etl import DataError, GuardError, ServerError, UsageError
from tests.load.model import FIELDS, expected_keys, make_rows, write_mapping, write_rows
from tests.support import dump, on_both, write
from tests.support.servers import wait_until

LATER, MUCH_LATER, PAST = "2090-01-01T00:00:00Z", "2095-06-01T12:00:00.250000Z", "1970-01-01T00:00:00Z"


def mapping(type="datetime", **more):
    fields = {name: {} for name in FIELDS} | {"id": {"type": "int"}, "price": {"type": "decimal"}}
    write_mapping(fields=fields | {"until": {"type": type}}, **{"expires": "until"} | more)


def rows_until(count, until=LATER, **more):
    return [row | {"until": until} for row in make_rows(count, **more)]


def file_of(rows, name="items.csv"):
    return write_rows(rows, name, [*FIELDS, "until"])


def expire(store, client, *ids):
    """Let Redis itself expire these rows."""
    for id in ids:
        store.put("items", {"id": id}, ttl="0.001s", force=True)
    wait_until(lambda: not any(client.exists(store.row_key("items", id)) for id in ids))


def deadline(store, client, id):
    """A row's deadline in seconds since 1970, or None."""
    life = client.pttl(store.row_key("items", id))
    return None if life == -1 else pytest.approx(datetime.now(UTC).timestamp() + life / 1000, abs=30)


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def holds(server, rows):
    return dump(server.client) == expected_keys(rows, cluster=hasattr(server, "nodes"))


@on_both
@pytest.mark.parametrize("format", ["hash", "json"])
def test_each_row_gets_its_deadline_and_a_reload_moves_it(store, client, format):
    mapping(rows=format)
    rows = rows_until(3)
    rows[1]["until"], rows[2]["until"] = "", PAST
    summary = store.load(file_of(rows))["items"]
    assert (summary.added, summary.lines.expired, summary.lines.rows) == (2, 1, 2)
    assert [deadline(store, client, id) for id in (1, 2)] == [seconds(LATER), None]
    assert store.verify("items.csv").equal and store.get("items", 3) is None
    assert store.load("items.csv").unchanged == 2
    rows[0]["until"], rows[1]["until"] = "", MUCH_LATER
    assert store.load(file_of(rows)).changed == 2
    assert [deadline(store, client, id) for id in (1, 2)] == [None, seconds(MUCH_LATER)]


@pytest.mark.parametrize(
    ("zone", "day", "end"),
    [
        ({}, "2090-03-04", "2090-03-05T00:00:00Z"),
        ({"timezone": "Asia/Tokyo"}, "2090-03-04", "2090-03-04T15:00:00Z"),
        ({"timezone": "America/Santiago"}, "2036-04-05", "2036-04-06T04:00:00Z"),
        ({"timezone": "Europe/Paris"}, "9999-12-31", "9999-12-31T23:00:00Z"),
    ],
)
def test_a_date_lasts_through_that_day_for_a_load_and_a_put(store, client, zone, day, end):
    mapping("date", **zone)
    store.load(file_of(rows_until(1, day)))
    store.put("items", {"id": 2, "until": day}, force=True)
    assert [deadline(store, client, id) for id in (1, 2)] == [seconds(end)] * 2
    assert set(dict(client.zrange("etl:items:deadlines", 0, -1, withscores=True)).values()) == {
        seconds(end) * 1000
    }


@on_both
def test_no_read_gives_an_expired_row_and_it_is_no_damage(store, client, cli):
    mapping()
    rows = rows_until(30)
    store.load(file_of(rows))
    expire(store, client, 1, 8, 30)
    live = [row for row in rows if row["id"] not in ("1", "8", "30")]
    ids = [row["id"] for row in live]
    by_price = [row["id"] for row in sorted(live, key=lambda row: float(row["price"]))]
    assert store.query_ids("items") == ids and store.count("items") == 27
    assert [str(row["id"]) for row in store.query("items", limit=2)] == ["2", "3"]
    assert store.query_ids("items", sort="price", limit=20, offset=2) == by_price[2:22]
    assert (
        store.query_ids("items", {"city": "Town 1"})
        == store.query_ids("items", {"line": "Town 1"})
        == ["15", "22", "29"]
    )
    assert (
        store.count("items", {"city": "Town 1"}) == 3 and store.count("items", {"not-city": "Town 1"}) == 24
    )
    assert store.count("items", {"price": "0.."}) == 27 and not store.query(
        "items", {"mail": rows[0]["mail"]}
    )
    assert store.count_by("items", "city")["Town 1"] == 3
    assert store.get("items", 8) is None and store.get_many("items", [8, 9])[0] is None
    assert store.sql("SELECT count(*) AS n, min(id) AS first FROM items") == [{"n": 27, "first": 2}]
    assert store.sql("SELECT count(*) AS n FROM items") == [{"n": 27}]
    assert store.sql("SELECT id FROM items WHERE id IN (8, 9)") == [{"id": 9}]
    assert "the expired rows" in cli("query", "items", "--explain").stdout
    assert "deadlines" not in cli("query", "items", "--help").stdout
    (status,) = store.status()
    assert (status.state, status.rows) == ("ok", 27)
    assert store.verify(file_of(live)).equal


def test_a_row_that_expires_under_a_query_is_left_out(store, client, at_failpoint):
    mapping()
    store.load(file_of(rows_until(5)))
    store.put("items", {"id": 2}, ttl="1s", force=True)
    at_failpoint("after_query_round_trip", lambda: wait_until(lambda: not client.exists("item:2")))
    assert [row["id"] for row in store.query("items")] == [1, 3, 4, 5]


def test_an_evicted_row_is_still_damage(store, client):
    mapping()
    store.load(file_of(rows_until(5)))
    client.delete("item:2")
    for read in (lambda: store.query("items"), lambda: store.get("items", 2)):
        with pytest.raises(ServerError, match="damaged"):
            read()
    assert store.status()[0].state == "damaged"


@on_both
@pytest.mark.parametrize("merge", [False, True])
def test_the_next_load_clears_the_entries_without_the_delete_guard(server, store, client, merge):
    mapping(max_deletes=0)
    rows = rows_until(20)
    store.load(file_of(rows))
    expire(store, client, *range(1, 16))
    renewed = rows_until(1, version=3)
    summary = store.load(file_of(renewed + ([] if merge else rows[15:])), merge=merge)["items"]
    assert (summary.added, summary.deleted, summary.expired) == (1, 0, 14)
    assert holds(server, renewed + rows[15:]) and store.status()[0].state == "ok"


@pytest.mark.parametrize("merge", [False, True])
def test_an_export_full_of_1970_cannot_empty_the_table(store, merge):
    mapping()
    store.load(file_of(rows_until(20)))
    with pytest.raises(GuardError, match="delete 20 of 20 rows"):
        store.load(file_of(rows_until(20, PAST)), merge=merge)
    with pytest.raises(DataError, match="expired already"):
        store.sql("UPDATE items SET until = '1970-01-01'", force=True)
    assert store.count("items") == 20


def test_a_table_whose_rows_have_all_expired_takes_its_file_again(server, store, client):
    mapping()
    store.load(file_of(rows_until(3)))
    expire(store, client, 1, 2, 3)
    assert store.query("items") == [] and store.count_by("items", "city") == {}
    assert store.load(file_of(rows_until(3, PAST)))["items"].expired == 3
    assert holds(server, [])


def test_with_a_ttl_the_earlier_deadline_wins(store, client):
    mapping(ttl="2h")
    store.load(file_of(rows_until(2)))
    store.put("items", {"id": 2}, ttl="10m", force=True)
    store.load(file_of(rows_until(1, start=3)), merge=True)
    assert [round(client.ttl(f"item:{id}"), -2) for id in (1, 2, 3)] == [7200, 600, 7200]
    mapping()
    store.load("items.csv", merge=True)
    assert deadline(store, client, 1) == seconds(LATER) and client.ttl("item:2") <= 600


def test_a_row_that_expires_just_before_it_is_renewed_is_written_whole(server, store, client, at_failpoint):
    mapping()
    store.load(file_of(rows_until(3)))
    at_failpoint("before_load_writes", lambda: client.delete("item:2"))
    store.load(file_of(rows := rows_until(3, MUCH_LATER)))
    assert holds(server, rows)


def test_verify_sees_a_row_without_its_deadline_and_a_load_repairs_it(store, client):
    mapping()
    store.load(file_of(rows_until(5)))
    client.persist("item:2")
    client.expire("item:3", 600)
    assert store.verify("items.csv")["items"].wrong_deadlines == 2
    store.load("items.csv")
    assert [deadline(store, client, id) for id in (2, 3)] == [seconds(LATER)] * 2


def test_expires_can_be_added_and_needs_remap_to_be_removed(store, client):
    mapping()
    plain = Path("configs/items.yaml")
    plain.write_text(without := plain.read_text().replace("expires: until\n", ""))
    store.load(file_of(rows_until(5)))
    mapping()
    store.load("items.csv")
    assert deadline(store, client, 2) == seconds(LATER)
    expire(store, client, 4)
    plain.write_text(without)
    with pytest.raises(GuardError, match="changes when rows expire"):
        store.load("items.csv")
    store.load("items.csv", remap=True)
    assert {client.ttl(key) for key in client.scan_iter()} == {-1} and store.count("items") == 5
    assert not client.exists("etl:items:deadlines", "etl:items:remains")


@pytest.mark.parametrize("lost", ["deadlines", "remains", "ids:*", "values:*", "*"])
def test_a_whole_load_heals_a_table_with_expired_rows(server, store, client, lost):
    mapping()
    rows = rows_until(20)
    store.load(file_of(rows))
    expire(store, client, 1)
    client.delete(*client.keys(f"etl:items:{lost}"))
    with pytest.raises((GuardError, ServerError), match=r"damaged|no table"):
        store.put("items", {"id": 1, "city": "Elsewhere", "until": LATER}, force=True)
    store.load(file_of(rows := rows[:1] + rows_until(19, "", start=2)))
    assert holds(server, rows) and store.verify("items.csv").equal
    assert client.zrange("etl:items:deadlines", 0, -1) == client.hkeys("etl:items:remains") == ["1"]


def test_a_drop_leaves_nothing(store, client):
    mapping()
    store.load(file_of(rows_until(5)))
    expire(store, client, 1)
    store.drop("items")
    assert client.keys() == []


def test_put_takes_a_ttl(store, client, cli):
    write(
        "configs/sessions.yaml",
        """
        table: sessions
        id: token
        mode: merge
        expires: until
        fields: {token: {}, user: {}, until: {type: datetime}}
        """,
    )
    store.load(write("sessions.csv", "token,user,until\n"))
    assert cli("put", "sessions", "token=a", "user=ann", "--ttl", "30m").exit_code == 0
    assert 1700 < client.ttl("sessions:a") <= 1800
    store.put("sessions", {"token": "a"}, ttl="0.001s")
    wait_until(lambda: not client.exists("sessions:a"))
    assert store.put("sessions", {"token": "a"}).outcome == "added"
    assert store.get("sessions", "a") == {"token": "a", "user": None, "until": None}
    assert client.ttl("sessions:a") == -1 and store.status()[0].state == "ok"
    for words in (["--ttl", "soon"], ["--ttl", "0s"], ["until=2090-01-01", "--ttl", "1h"]):
        assert cli("put", "sessions", "token=b", *words).exit_code == 2


def test_a_ttl_needs_expires_and_expires_needs_a_time(store):
    write_mapping()
    store.load(write_rows(make_rows(2)))
    with pytest.raises(UsageError, match="no `expires`"):
        store.put("items", {"id": 1}, ttl="1h", force=True)
    write_mapping(expires="price")
    with pytest.raises(UsageError, match="date or datetime"):
        store.load("items.csv")


def test_a_lookup_finds_no_expired_row(store, client):
    mapping()
    write(
        "configs/sales.yaml",
        "table: sales\nid: n\nfields: {n: {}, item: {}, city: {lookup: items.city, by: item}}",
    )
    store.load(file_of(rows_until(3)))
    expire(store, client, 2)
    store.load(write("sales.csv", "n,item\na,1\nb,2\n"))
    assert [row["city"] for row in store.query("sales")] == ["Town 1", None]


@on_both
@pytest.mark.parametrize("seed", range(2))
def test_any_sequence_of_writes_and_expiries_matches_a_model(server, store, client, seed):
    chance = random.Random(seed)
    mapping(max_deletes="100%")
    model = {row["id"]: row for row in rows_until(8)}
    store.load(file_of(model.values()))

    def new_row(id, others):
        """A row that often wants a unique value which an expired row had."""
        mails = sorted({f"m{n}.0@example.test" for n in range(1, 14)} - {row["mail"] for row in others})
        (row,) = rows_until(1, chance.choice([LATER, MUCH_LATER, ""]), start=id, version=chance.randrange(3))
        return row | {"mail": chance.choice(mails)}

    for _ in range(25):
        action, id = (
            chance.choice(["expire", "expire", "put", "put", "sql", "merge", "load"]),
            chance.randint(1, 10),
        )
        row = new_row(id, model.values())
        if action == "expire":
            if model.pop(str(id), None):
                expire(store, client, id)
            continue
        model[str(id)] = row
        if action == "put":
            store.put("items", row, force=True)
        elif action == "sql":
            store.sql(
                "INSERT OR REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, ?)", [*row.values()], force=True
            )
        else:
            store.load(file_of([row] if action == "merge" else model.values()), merge=action == "merge")
            assert holds(server, model.values())
        assert store.query_ids("items") == sorted(model, key=int)
        for index in ("city", "line", "mail"):
            field = "mail" if index == "mail" else "city"
            found = store.query_ids("items", {index: row[field]})
            assert found == sorted((id for id, it in model.items() if it[field] == row[field]), key=int)
    assert store.verify(file_of(model.values())).equal and store.status()[0].state == "ok"


def test_a_reader_who_may_not_ask_the_time_sees_no_expired_row(server, store, client):
    mapping()
    store.load(file_of(rows := rows_until(5)))
    expire(store, client, 2)
    client.acl_setuser("reader", enabled=True, passwords=["+pw"], keys=["*"], categories=["+@read"])
    try:
        with etl.connect(server.url.replace("://", "://reader:pw@")) as reader:
            assert reader.query_ids("items") == ["1", "3", "4", "5"] and reader.get("items", 2) is None
            assert reader.verify(file_of(rows[:1] + rows[2:])).equal
    finally:
        client.acl_deluser("reader")


@pytest.mark.parametrize("batches", [1, 3])
def test_a_load_that_stops_leaves_rows_with_their_deadlines(
    server, store, client, at_failpoint, tiny_batches, batches
):
    mapping()
    store.load(file_of(rows_until(12)))
    expire(store, client, 1, 2, 12)
    left = iter(range(batches))

    def stop(steps):
        if steps[0].rows and next(left, None) is None:
            raise KeyboardInterrupt

    at_failpoint("before_batch", stop)
    with pytest.raises(KeyboardInterrupt):
        store.load(file_of(rows := rows_until(11, MUCH_LATER, version=1)))
    for row in store.query("items"):
        assert deadline(store, client, row["id"]) == row["until"].timestamp()
    at_failpoint("before_batch", None)
    store.load("items.csv")
    assert holds(server, rows)


def test_a_lookup_into_the_same_table_finds_no_expired_row(store, client):
    fields = "{n: {}, boss: {}, until: {type: datetime}, boss_n: {lookup: staff.n, by: boss}}"
    write("configs/staff.yaml", f"{{table: staff, id: n, expires: until, recheck: 1h, fields: {fields}}}")
    soon = datetime.fromtimestamp(datetime.now(UTC).timestamp() + 3, UTC).isoformat()
    store.load(write("staff.csv", f"n,boss,until\na,,{PAST}\nb,,{soon}\nc,a,\nd,b,\ne,c,\n"))
    assert client.hget("staff:c", "boss_n") is None
    wait_until(lambda: not client.exists("staff:b"))
    store.load("staff.csv")
    assert [client.hget(f"staff:{n}", "boss_n") for n in "cde"] == [None, None, "c"]


@pytest.mark.parametrize("step", [1, -1], ids=["deadline first", "lookup first"])
def test_a_lookup_into_the_same_table_goes_by_a_computed_deadline(store, client, step):
    computed = ["until: {type: datetime, expr: made + INTERVAL 1 DAY}", "boss_n: {lookup: staff.n, by: boss}"]
    fields = ", ".join(["n: {}", "boss: {}", "made: {type: date}", *computed[::step]])
    write("configs/staff.yaml", f"{{table: staff, id: n, expires: until, fields: {{{fields}}}}}")
    store.load(write("staff.csv", "n,boss,made\na,,2001-01-01\nb,a,2090-01-01\nc,b,2090-01-01\n"))
    assert [client.hget(f"staff:{n}", "boss_n") for n in "bc"] == [None, "b"]


def test_a_deadline_cannot_come_from_a_lookup_into_the_same_table(cli, client):
    fields = "n: {}, boss: {}, own: {type: date}, until: {type: date, lookup: staff.own, by: boss}"
    write("configs/staff.yaml", f"{{table: staff, id: n, expires: until, fields: {{{fields}}}}}")
    refused = cli("load", write("staff.csv", "n,boss,own\na,a,2001-01-01\nb,a,2090-01-01\n"))
    assert (refused.exit_code, client.keys("staff:*")) == (2, [])
    assert "`expires` of staff needs until" in refused.stderr


@pytest.mark.parametrize(
    ("rule", "exit_code", "keys"),
    [("", 2, []), ("required: true", 3, []), ("default: 1970-01-01", 0, ["seats:2"])],
)
def test_a_row_does_not_outlive_the_row_that_gives_it_its_deadline(cli, client, rule, exit_code, keys):
    write("configs/plans.yaml", "{table: plans, id: n, expires: until, fields: {n: {}, until: {type: date}}}")
    fields = f"n: {{}}, plan: {{}}, until: {{type: date, lookup: plans.until, by: plan, {rule}}}"
    write("configs/seats.yaml", f"{{table: seats, id: n, expires: until, fields: {{{fields}}}}}")
    assert cli("load", write("plans.csv", "n,until\na,2001-01-01\nb,2090-01-01\n")).exit_code == 0
    assert cli("load", write("seats.csv", "n,plan\n1,a\n2,b\n")).exit_code == exit_code
    assert client.keys("seats:*") == keys
