"""The tables of a command share their round trips."""

import pytest

import etl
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
