"""What a load does for others on its server: it keeps to a rate, counts its traffic, and limits changes."""

import json
import os
import signal

import pytest

from etl import GuardError, UsageError
from tests.load.model import expected_keys, make_rows, write_mapping, write_rows
from tests.support import dump, on_both


@pytest.fixture
def waited(monkeypatch):
    """The seconds for which the main thread sleeps, on a clock that only its sleeping moves."""

    class Time:
        seconds = 0.0

        def monotonic(self):
            return self.seconds

        def sleep(self, seconds):
            self.seconds += seconds

    monkeypatch.setattr("etl.tuning.RATE_CLOCK", clock := Time())
    return clock


def transaction_sizes(at_failpoint):
    sizes = []
    at_failpoint("before_batch", lambda steps: sizes.append(sum(step.rows for step in steps)))
    return sizes


def test_max_rate_holds_writing_and_reading_back(store, client, cli, waited):
    write_mapping(without=["tag"])
    rows = make_rows(600)
    assert cli("load", write_rows(rows), "--max-rate", 20_000).exit_code == 0
    assert waited.seconds == pytest.approx(600 / 20_000)
    store.load("items.csv", max_rate=20_000)
    assert waited.seconds >= 2 * 600 / 20_000 - 1e-9
    assert dump(client) == expected_keys(rows, without=["tag"])


@pytest.mark.parametrize("slow_from", [60, 0], ids=["quick link", "slow link"])
def test_a_large_load_goes_in_bursts_of_a_tenth_of_the_mappings_rate(
    store, waited, at_failpoint, monkeypatch, slow_from
):
    monkeypatch.setattr("etl.tuning.SLOW_LINK_SECONDS", slow_from)
    monkeypatch.setattr("etl.tuning.SLOW_LINK_STALL_SECONDS", 1_000)
    monkeypatch.setattr("etl.tuning.ONE_TRANSACTION_ROWS", 200)
    write_mapping(max_rate=500, without=["line"])
    sizes = transaction_sizes(at_failpoint)
    store.load(write_rows(make_rows(300)))
    assert [size for size in sizes if size] == [50] * 6
    assert waited.seconds == pytest.approx(300 / 500)


@pytest.mark.parametrize("atomic", [False, True])
def test_max_rate_splits_no_promised_transaction(store, client, waited, monkeypatch, atomic):
    if atomic:
        monkeypatch.setattr("etl.tuning.ONE_TRANSACTION_ROWS", 10)
    write_mapping()
    store.load(write_rows(make_rows(300)), max_rate=100, atomic=atomic)
    assert client.hget("etl:items:state", "version") == "1"
    assert waited.seconds == pytest.approx(3)


@pytest.mark.parametrize("rate", [0, "fast", "1.5"])
def test_a_bad_rate_is_a_usage_error(cli, rate):
    write_mapping()
    assert cli("load", write_rows(make_rows(3)), "--max-rate", rate).exit_code == 2
    write_mapping(max_rate=rate)
    result = cli("load", "items.csv")
    assert result.exit_code == 2 and "max_rate" in result.stderr


def test_a_summary_counts_what_the_server_counts(store, client):
    write_mapping()
    store.load(write_rows(make_rows(3000)))
    write_rows(make_rows(1500) + make_rows(1500, version=1, start=1501))
    before = client.info("stats")
    summary = store.load("items.csv")["items"]
    after = client.info("stats")
    for name, figure in [
        ("total_commands_processed", summary.commands),
        ("total_net_input_bytes", summary.bytes_sent),
        ("total_net_output_bytes", summary.bytes_received),
    ]:
        assert figure == pytest.approx(after[name] - before[name], rel=0.02)


def test_status_and_prometheus_give_the_traffic(cli):
    write_mapping()
    summary = json.loads(cli("load", write_rows(make_rows(30)), "--json").stdout)
    assert f"{summary['commands']} commands, " in cli("status").stdout
    metrics = cli("status", "--prometheus").stdout
    for metric, name in [
        ("commands",) * 2,
        ("sent_bytes", "bytes_sent"),
        ("received_bytes", "bytes_received"),
    ]:
        assert f'etl_last_run_{metric}{{table="items"}} {summary[name]}\n' in metrics


@on_both
@pytest.mark.parametrize("merge", [False, True])
def test_max_changes_refuses_a_file_that_changes_too_much(store, client, cli, merge):
    write_mapping(max_changes="30%", without=["line"])
    rows = make_rows(100)
    store.load(write_rows(rows))
    before = dump(client)
    write_rows([row | {"price": "0.01"} for row in rows[:31]] + rows[31:])
    result = cli("load", "items.csv", *["--merge"] * merge)
    assert result.exit_code == 5 and "change 31 of 100 rows" in result.stderr
    assert "--allow-changes" in result.stderr and dump(client) == before
    assert cli("load", "items.csv", "--dry-run").exit_code == 5
    assert store.load("items.csv", merge=merge, allow_changes=True).changed == 31
    assert store.load(write_rows([rows[0] | {"price": "0.01"}, *rows[1:]]), merge=merge).changed == 30


def test_max_changes_lets_new_rows_new_fields_and_repaired_indexes_pass(store, client):
    write_mapping(max_changes=0, without=["note"])
    store.load(write_rows(make_rows(50)))
    client.delete("items-all:price")
    write_mapping(max_changes=0)
    assert store.load(write_rows(make_rows(200))).changed == 50


def test_max_changes_covers_an_sql_update(store, cli):
    write_mapping(max_changes="30%", mode="merge")
    store.load(write_rows(make_rows(100)))
    with pytest.raises(GuardError, match="allow_changes"):
        store.sql("UPDATE items SET price = 1")
    assert store.count("items", {"price": "1"}) == 0
    assert cli("sql", "UPDATE items SET price = 1", "--allow-changes").exit_code == 0
    assert store.count("items", {"price": "1"}) == 100


def test_a_bad_max_changes_is_refused(store):
    write_mapping(max_changes="lots")
    with pytest.raises(UsageError, match="max_changes"):
        store.load(write_rows(make_rows(3)))


@pytest.mark.parametrize(
    "words",
    [
        ["load", "nothing.csv"],
        ["load", "--no-such-flag"],
        ["verify", "nothing.csv"],
        ["status", "nothing"],
        ["stream", "load", "events", "nothing.csv"],
    ],
)
def test_with_json_a_failure_prints_an_object(cli, words):
    result = cli(*words, "--json")
    failure = json.loads(result.stdout)
    assert failure["exit_code"] == result.exit_code == 2 and failure["error"] in result.stderr
    assert cli(*words).stdout == ""


def test_a_failure_object_has_the_bad_rows_and_the_way_past(cli):
    write_mapping()
    cli("load", write_rows(make_rows(40)))
    failure = json.loads(cli("load", write_rows(make_rows(4)), "--json").stdout)
    assert (failure["exit_code"], failure["options"]) == (5, ["--allow-deletes"])
    failure = json.loads(cli("load", write_rows([make_rows(1)[0] | {"price": "x"}]), "--json").stdout)
    assert [(it["line"], it["column"], it["value"]) for it in failure["problems"]] == [(2, "price", "x")]


def test_with_json_a_stop_prints_an_object(cli, at_failpoint):
    write_mapping()
    at_failpoint("before_load_writes", lambda: os.kill(os.getpid(), signal.SIGTERM))
    result = cli("load", write_rows(make_rows(4)), "--json")
    assert json.loads(result.stdout)["exit_code"] == result.exit_code == 143
