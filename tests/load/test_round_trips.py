"""Round trips don't grow with the tables of a command, or with each small page of a table's keys."""

import pytest

import etl
from etl import tuning
from tests.support import write

MAPPING = "table: t{n}\ninput: t{n}.csv\nid: id\nfields: {{id: {{}}, city: {{}}}}\n"


@pytest.fixture
def names():
    for n in range(14):
        write(f"configs/t{n}.yaml", MAPPING.format(n=n))
        write(f"t{n}.csv", "id,city\n1,a\n2,a\n3,b\n")
    return [f"t{n}.csv" for n in range(14)]


@pytest.mark.parametrize(("options", "each"), [({}, 2), ({"recheck": "1h"}, 0), ({"dry_run": True}, 2)])
def test_a_table_adds_only_the_round_trips_that_read_it_back(store, client, names, options, each):
    def trips(files):
        client.config_resetstat()
        store.load(*files, **options)
        renewals = client.info("commandstats").get("cmdstat_pexpire", {"calls": 0})["calls"] // len(files)
        return client.info("stats")["total_reads_processed"] - 2 * renewals

    store.load(*names, recheck=options.get("recheck"))
    # The server reads a long request in several parts.
    assert trips(names) <= trips(names[:2]) + 12 * each + 8


def test_each_table_counts_its_own_share_of_the_traffic(store, names):
    store.load(*names, recheck="1h")
    _, *others = store.load(*names, recheck="1h")
    assert {it.comparison for it in others} == {"same source"}
    assert len({it.commands for it in others}) == 1 and all(
        it.commands and it.bytes_received for it in others
    )


def test_a_busy_table_leaves_no_other_lock_behind(store, client, names, at_failpoint):
    def load_all():
        at_failpoint("before_load_writes", lambda: None)
        with etl.connect() as other, pytest.raises(etl.BusyError, match="t3"):
            other.load(*names)
        held.extend(client.keys("etl:*:heartbeat") + client.keys("etl:*:owner"))

    held = []
    at_failpoint("before_load_writes", load_all)
    assert store.load("t3.csv").added == 3
    assert held == ["etl:t3:heartbeat", "etl:t3:owner"]


def test_the_round_trips_of_status_do_not_grow_with_the_tables(store, client):
    store.load(*(write(f"t{n}.csv", "id,city\n1,a\n2,a\n3,b\n") for n in range(12)))
    client.delete("t5:2")

    def reads_for(*tables):
        before = client.info("stats")["total_reads_processed"]
        found = store.status(*tables)
        return client.info("stats")["total_reads_processed"] - before, found

    few, _ = reads_for("t4", "t5")
    many, found = reads_for()
    assert many <= few + 2
    assert [it.table for it in found if it.state != "ok"] == ["t5"] and {it.rows for it in found} == {3}


def test_a_statement_measures_each_of_its_tables_once(store, client, names):
    def trips(count):
        client.config_resetstat()
        text = " UNION ALL ".join(
            f"SELECT count(*) AS n FROM t{n} WHERE id IN ('1', '9')" for n in range(count)
        )
        with etl.connect() as new:
            assert new.sql(text) == [{"n": 1}] * count
        return client.info("stats")["total_reads_processed"]

    store.load(*names)
    assert trips(14) <= trips(2) + 12 * 4


def test_a_slow_link_gets_larger_steps_unless_memory_is_short(store, client, monkeypatch):
    monkeypatch.setattr(tuning, "SLOW_LINK_SECONDS", 0)
    monkeypatch.setattr(tuning, "TRACKED_KEYS_A_STEP", 10)

    def transactions_of_drop():
        store.load([{"id": id} for id in range(500)], table="t")
        client.config_resetstat()
        assert store.drop("t") == 500 and not client.keys("t:*")
        return client.info("commandstats")["cmdstat_exec"]["calls"]

    roomy = transactions_of_drop()
    client.config_set("maxmemory", client.info("memory")["used_memory"] + 20_000_000)
    try:
        assert transactions_of_drop() == roomy + 40
    finally:
        client.config_set("maxmemory", 0)


def test_the_search_for_evicted_keys_asks_about_many_pages_at_once(store, client, monkeypatch):
    monkeypatch.setattr(tuning, "TRACKED_KEYS_A_STEP", 10)
    write("configs/t.yaml", "table: t\nid: id\nrecheck: 1h\nfields: {id: {}}\n")
    store.load(file := write("t.csv", "id\n" + "".join(f"{id}\n" for id in range(2_000))))
    # A baseline that another run of the server made says nothing about evictions.
    run = client.info("server")["run_id"]
    client.hset("etl:t:baseline", "load", client.hget("etl:t:baseline", "load").replace(run, "other"))
    client.config_resetstat()
    assert store.load(file)["t"].comparison == "same source"
    assert client.info("commandstats")["cmdstat_exists"]["calls"] >= 40
    assert client.info("stats")["total_reads_processed"] < 80


@pytest.mark.parametrize("rows", ["hash", "json"])
def test_large_steps_renew_verify_and_drop_every_key(store, client, monkeypatch, rows):
    monkeypatch.setattr(tuning, "SLOW_LINK_SECONDS", 0)
    fields = {"id": {}, "until": {"type": "date"}}
    mapping = {"table": "t", "id": "id", "rows": rows, "fields": fields, "expires": "until"}
    mapping["indexes"] = {"same": {"field": "id", "type": "unique"}}
    data = [{"id": f"k{id}", "until": "2999-01-01"} for id in range(6_000)]
    store.load(data, mapping=mapping | {"ttl": "1h"})
    store.load(data, mapping=mapping | {"ttl": "2h"})
    assert store.verify(data, mapping=mapping | {"ttl": "2h"}).equal and client.ttl("t:k5999") > 3_600
    assert store.drop("t") == 6_000 and client.dbsize() == 0


@pytest.mark.parametrize(("stall", "most_rows"), [(1_000, 100), (0, 20)])
def test_over_a_slow_link_steps_share_transactions_while_those_are_quick(
    store, monkeypatch, at_failpoint, stall, most_rows
):
    monkeypatch.setattr(tuning, "SLOW_LINK_SECONDS", 0)
    monkeypatch.setattr(tuning, "SLOW_LINK_STALL_SECONDS", stall)
    monkeypatch.setattr(tuning, "STEP_ROWS", 20)
    monkeypatch.setattr(tuning, "ONE_TRANSACTION_ROWS", 100)
    indexes = {"kind": {"field": "kind"}, "number": {"field": "id", "type": "range"}}
    mapping = {"table": "t", "id": "id", "fields": {"id": {"type": "int"}, "kind": {}}, "indexes": indexes}
    sizes = []
    at_failpoint("before_batch", lambda steps: sizes.append(sum(step.rows for step in steps)))
    for ids, kinds in [(range(1_000), 70), (range(300, 1_400), 90)]:
        data = [{"id": id, "kind": f"k{id % kinds}"} for id in ids]
        store.load(data, mapping=mapping, allow_deletes=True)
        assert store.verify(data, mapping=mapping).equal
        assert max(sizes) == most_rows


def test_status_reads_the_list_of_tables_once(store, client):
    store.load([{"id": "a"}], table="t")
    client.config_resetstat()
    assert [it.state for it in store.status()] == ["ok"]
    assert client.info("commandstats")["cmdstat_smembers"]["calls"] == 1
