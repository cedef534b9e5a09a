"""`recheck`: a load trusts its record of the last one, and anything that etl can see ends that trust."""

import json
import os
import random
import shutil
import time

import openpyxl
import pytest

import etl
from etl import GuardError, UsageError, tuning
from tests.load.model import expected_keys, make_rows, write_mapping, write_rows
from tests.load.test_row_expiry import PAST, expire, file_of, holds, mapping, rows_until
from tests.support import dump, on_both, write
from tests.support.servers import RedisServer


def load(store, *files, **options):
    return store.load(*files or ["items.csv"], **options)["items"]


@pytest.fixture
def rows(store):
    write_mapping(recheck="24h")
    rows = make_rows(60)
    assert load(store, write_rows(rows)).comparison == "full"
    return rows


@on_both
def test_the_same_source_is_not_read_or_read_back(store, client, rows):
    first = store.status()[0].last_full
    client.hset(store.row_key("items", 7), "note", "edited")
    summary = load(store, write_rows(rows, "items-2.csv"))
    assert (summary.comparison, summary.read, summary.unchanged) == ("same source", 60, 60)
    assert (summary.files, summary.lines.total, summary.last_full) == (("items-2.csv",), 61, first)
    assert len(store.status()[0].runs) == 2
    assert store.verify("items.csv").changed == 1
    summary = load(store, recheck="0.001s")
    assert (summary.comparison, summary.full_because, summary.changed) == ("full", "it was due", 1)


@on_both
def test_a_changed_source_compares_only_the_changed_rows(server, store, client, rows):
    client.hset(store.row_key("items", 30), "note", "edited")
    rows = [*make_rows(3, version=1), *rows[3:58], *make_rows(4, start=61)]
    summary = load(store, write_rows(rows))
    assert (summary.comparison, summary.added, summary.deleted) == ("changed rows", 4, 2)
    assert holds(server, [row | {"note": "edited"} if row["id"] == "30" else row for row in rows])
    assert load(store).comparison == "same source"
    summary = load(store, write_rows(rows[::-1]))
    assert (summary.comparison, summary.unchanged) == ("changed rows", 62)
    assert load(store, write_rows(rows[1:])).deleted == 1 and store.status()[0].state == "ok"


def test_the_record_is_in_redis_and_small(store, client, monkeypatch, tmp_path):
    write_mapping(recheck="24h", without=["tag", "line", "mail", "tags"])
    load(store, write_rows(make_rows(30_000)))
    assert client.memory_usage("etl:items:baseline", samples=0) < 20 * 30_000
    monkeypatch.setenv("ETL_HOME", str(tmp_path / "fresh"))
    with etl.connect() as fresh:
        summary = load(fresh)
        assert summary.comparison == "same source" and summary.bytes_sent + summary.bytes_received < 500_000
        summary = load(fresh, write_rows(make_rows(29_999)))
        assert (summary.comparison, summary.deleted) == ("changed rows", 1)


def test_the_guards_hold(store, client, rows):
    with pytest.raises(GuardError, match="delete 40 of 60"):
        load(store, write_rows(rows[:20]))
    client.hset("item:61", "id", "61")
    with pytest.raises(GuardError, match="didn't write"):
        load(store, write_rows(make_rows(61)))
    with pytest.raises(etl.DataError):
        load(store, write_rows([*rows, make_rows(1, start=70)[0] | {"mail": rows[0]["mail"]}]))
    write_mapping(recheck="24h", max_age="1h")
    load(store, write_rows(rows))
    os.utime("items.csv", (time.time() - 7200,) * 2)
    with pytest.raises(GuardError, match="max_age"):
        load(store)


DOUBTS = {
    "put": lambda store, client: store.put("items", {"id": 1, "note": "x"}, force=True),
    "sql": lambda store, client: store.sql("DELETE FROM items WHERE id = 1", force=True),
    "merge": lambda store, client: store.load(write_rows(make_rows(1, 1), "items-delta.csv"), merge=True),
    "mapping": lambda store, client: write_mapping(recheck="24h", nulls=["n/a"]),
    "flag": lambda store, client: store.load("items.csv", delimiter=","),
    "lost record": lambda store, client: client.delete("etl:items:baseline"),
    "garbled record": lambda store, client: client.hset("etl:items:baseline", "load", "{"),
    "lost ids": lambda store, client: client.delete(*client.keys("etl:items:ids:*")),
    "lost row": lambda store, client: client.delete("item:5"),
    "lost index": lambda store, client: client.delete("items-all:price"),
    "drop": lambda store, client: store.drop("items"),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_any_doubt_means_a_full_comparison(store, client, rows, doubt):
    client.hset("item:7", "note", "edited")
    DOUBTS[doubt](store, client)
    summary = load(store)
    assert summary.comparison == "full" and summary.full_because
    assert dump(client) == expected_keys(rows)
    assert load(store).comparison == "same source"


def test_damaged_fingerprints_or_many_changes_mean_a_full_comparison(store, client, rows, monkeypatch):
    client.hset("etl:items:baseline", "0", "garbled")
    assert "lost" in load(store, write_rows(rows[1:])).full_because
    monkeypatch.setattr(tuning, "RECHECK_FEW_CHANGED", 5)
    rows = make_rows(60, version=1)
    assert "quicker" in load(store, write_rows(rows)).full_because
    assert dump(client) == expected_keys(rows)


@pytest.mark.parametrize("point", ["before_batch", "before_commit"])
def test_a_stopped_load_means_a_full_comparison(store, client, rows, at_failpoint, tiny_batches, point):
    def stop(*_):
        raise KeyboardInterrupt

    at_failpoint(point, stop)
    with pytest.raises(KeyboardInterrupt):
        load(store, write_rows(make_rows(9, version=1) + rows[9:]))
    at_failpoint(point, lambda *_: None)
    assert load(store, write_rows(rows)).comparison == "full" and dump(client) == expected_keys(rows)


def test_rejected_rows_are_reported_by_every_load(store, rows):
    load(store, max_errors=1)
    rows[3]["price"] = "free"
    for _ in range(2):
        summary = load(store, write_rows(rows), max_errors=1)
        assert (summary.comparison, summary.rejected) == ("full", 1)


def test_a_changed_variable_means_a_full_comparison(store, client, monkeypatch):
    write(
        "configs/items.yaml",
        'table: items\nid: id\nrecheck: 1d\nfields: {id: {}, code: {expr: "md5(${SALT} || id)"}}',
    )
    monkeypatch.setenv("SALT", "first-secret")
    load(store, write("items.csv", "id\na\n"))
    assert load(store).comparison == "same source"
    assert "first-secret" not in str(dump(client, own_keys=True))
    monkeypatch.setenv("SALT", "second-secret")
    assert (load(store).changed, store.status()[0].runs[0].summary.comparison) == (1, "full")


def test_a_changed_related_table_means_a_full_comparison(store, rows):
    write(
        "configs/sales.yaml",
        "table: sales\nid: n\nrecheck: 1d\nfields: {n: {}, item: {}, city: {lookup: items.city, by: item}}",
    )
    store.load(write("sales.csv", "n,item\na,1\n"))

    def kinds(*files):
        return [summary.comparison for summary in store.load(*files)]

    assert kinds("items.csv", "sales.csv") == ["same source"] * 2
    rows[0]["city"] = "Elsewhere"
    assert kinds(write_rows(rows), "sales.csv") == ["changed rows", "full"]
    assert store.get("sales", "a")["city"] == "Elsewhere" and kinds("sales.csv") == ["same source"]
    store.put("items", {"id": 9, "note": "x"}, force=True)
    assert kinds("sales.csv") == ["full"]


def test_after_any_eviction_every_key_is_checked():
    with RedisServer() as server, etl.connect(server.url) as store:
        client = server.client
        write_mapping(recheck="24h", without=["tag", "line"])
        load(store, write_rows(rows := make_rows(5_000)))

        def evict_another_programs_key():
            client.set("other", "x" * 1_000_000, ex=600)
            client.config_set("maxmemory-policy", "volatile-lru")
            client.config_set("maxmemory", client.info("memory")["used_memory"] - 500_000)
            client.exists("other")
            client.config_set("maxmemory", 0)
            assert not client.exists("other")

        evict_another_programs_key()
        assert load(store).comparison == "same source"
        client.delete("items-mail:m77.0@example.test")
        evict_another_programs_key()
        assert load(store).comparison == "full"
        assert client.get("items-mail:m77.0@example.test") == rows[76]["id"]


def test_a_ttl_is_still_renewed(store, client):
    write_mapping(recheck="24h", ttl="2h")
    load(store, write_rows(make_rows(5)))
    client.expire("item:1", 600)
    assert load(store).comparison == "same source"
    assert client.ttl("item:1") > 7000 and client.ttl("etl:items:baseline") > 7000
    assert load(store).comparison == "same source"


def test_expired_rows_are_still_cleared(server, store, client):
    mapping(recheck="24h")
    rows = rows_until(9)
    load(store, file_of(rows))
    client.zadd("etl:items:deadlines", {"2": 1})
    client.delete("item:2")
    summary = load(store)
    assert (summary.comparison, summary.expired, summary.unchanged) == ("same source", 1, 8)
    assert holds(server, rows[:1] + rows[2:]) and load(store).comparison == "same source"
    rows[1]["until"] = rows[2]["until"] = PAST
    summary = load(store, file_of(rows))
    assert (summary.comparison, summary.deleted) == ("changed rows", 1) and holds(server, rows[:1] + rows[3:])
    expire(store, client, 1)
    assert load(store).comparison == "full" and holds(server, rows[:1] + rows[3:])


def test_the_command_says_which_kind_ran(cli, client):
    write_mapping()
    words = ["load", write_rows(make_rows(5)), "--recheck", "24h"]
    assert "compared everything, because no earlier load" in cli(*words).stdout
    assert "the source is the same; the last full comparison was at 20" in cli(*words).stdout
    assert json.loads(cli(*words, "--json", "--dry-run").stdout)["comparison"] == "same source"
    assert "same source, last full" in cli("status").stdout
    assert "etl_last_full_comparison_timestamp_seconds{" in cli("status", "--prometheus").stdout
    assert json.loads(cli(*words[:2], "--json").stdout)["comparison"] == "full"
    assert not client.exists("etl:items:baseline")
    assert "--max-rate 500 --recheck 24h" in cli("cron", *words[1:], "--max-rate", 500).stdout


@pytest.mark.parametrize("options", [{"recheck": "daily"}, {"recheck": "1h", "merge": True}])
def test_a_bad_recheck_is_a_usage_error(store, rows, options):
    with pytest.raises(UsageError):
        load(store, **options)


@on_both
def test_any_sequence_of_files_leaves_redis_equal_to_the_last(server, store, rows):
    chance = random.Random(1)
    model = {row["id"]: row for row in rows}
    for _ in range(8):
        for id in chance.sample(range(1, 70), chance.choice([0, 1, 5])):
            model[str(id)] = make_rows(1, chance.randrange(4), id)[0]
        model[chance.choice(sorted(model))]["city"] = ""
        del model[chance.choice(sorted(model))]
        assert load(store, write_rows(model.values())).comparison == "changed rows"
        assert holds(server, model.values())


def test_a_changed_row_that_holds_bytes_is_put_right(server, store, client, rows):
    client.hset("item:2", "note", b"\xff")
    rows = [*make_rows(3, version=1), *rows[3:]]
    assert load(store, write_rows(rows)).comparison == "changed rows"
    assert holds(server, rows)


def test_reordered_fields_with_swapped_values_are_written(store):
    write("configs/t.yaml", "table: t\nid: id\nrecheck: 1d\nfields: {id: {}, a: {}, b: {}}")
    store.load(write("t.csv", "id,a,b\n1,x,y\n"))
    write("configs/t.yaml", "table: t\nid: id\nrecheck: 1d\nfields: {id: {}, b: {}, a: {}}")
    store.load(write("t.csv", "id,a,b\n1,y,x\n"))
    assert store.get("t", "1") == {"id": "1", "a": "y", "b": "x"}


def test_reordered_fields_are_a_changed_mapping(store):
    write("configs/t.yaml", "table: t\nid: id\nrows: json\nrecheck: 1d\nfields: {id: {}, a: {}, b: {}}")
    store.load(write("t.csv", "id,a,b\n1,x,y\n"))
    write("configs/t.yaml", "table: t\nid: id\nrows: json\nrecheck: 1d\nfields: {id: {}, b: {}, a: {}}")
    store.load("t.csv")
    assert store.verify("t.csv").equal


def test_a_workbooks_name_chooses_its_sheet(store):
    book = openpyxl.Workbook()
    for name in ("north", "south"):
        sheet = book.create_sheet(name)
        sheet.append(["id", "shop"])
        sheet.append(["a", name])
    book.save("north.xlsx")
    shutil.copy("north.xlsx", "south.xlsx")
    for name in ("north", "south"):
        store.load(f"{name}.xlsx", table="t", recheck="1d")
        assert store.get("t", "a")["shop"] == name
