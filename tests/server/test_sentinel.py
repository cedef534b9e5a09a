"""Real Sentinels, a primary and replicas, with a failover at seeded points."""

import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import redis

import etl
from etl import tuning
from tests.load.model import expected_keys, make_rows, write_mapping, write_rows
from tests.support import dump, write
from tests.support.sentinels import NAME, SentinelGroup
from tests.support.servers import free_port, wait_until

COUNTERS = "{table: counters, id: id, mode: merge, changes: true, fields: {id: {type: int}, n: {type: int}}}"


@pytest.fixture
def group():
    with SentinelGroup() as group:
        yield group


@pytest.fixture(scope="module")
def guarded():
    """A group with passwords, which no test fails over."""
    with SentinelGroup(replicas=1, password="sesame", sentinel_password="barley") as group:
        yield group


@pytest.fixture
def batches(monkeypatch):
    monkeypatch.setattr(tuning, "ONE_TRANSACTION_ROWS", 10)
    monkeypatch.setattr(tuning, "STEP_ROWS", 10)


def at_transactions(at_failpoint, actions):
    """Run each action once, before the transaction of that number."""
    numbers = itertools.count()

    def act(writer):
        if action := actions.get(next(numbers)):
            writer.flush()
            action()

    at_failpoint("before_transaction", act)


def load_counters(store):
    store.load(write("counters.csv", "id,n\n1,0\n2,0\n"), mapping=write("counters.yaml", COUNTERS))


def test_every_command_works(cli, guarded):
    url = (
        f"valkey+sentinel://:sesame@127.0.0.1:{free_port()},{guarded.hosts}/{NAME}/2?sentinel_password=barley"
    )
    write_mapping(changes=True)
    write_rows(make_rows(5))
    outputs = []
    for command in [
        "load items.csv --dry-run",
        "load items.csv",
        "verify items.csv",
        "put items id=9 note=x --force",
        "get items 9",
        "delete items 9 --force",
        "status --check",
        "stream add log a=1",
        "stream read log",
        "cron items.csv",
    ]:
        outputs.append(result := cli(*command.split(), "--url", url))
        assert result.exit_code == 0, result.output
    assert cli("query", "items", "--count", "--url", url).stdout == "5\n"
    assert cli("sql", "select max(id) m from items", "--format", "csv", "--url", url).stdout == "m\n5\n"
    assert cli("scan", "item:*", "--sum", "id", "--format", "csv", "--url", url).stdout.endswith("15\n")
    assert list(guarded.client.info("keyspace")) == ["db2"]
    assert cli("drop", "items", "--yes", "--url", url).exit_code == 0
    assert not any(secret in it.output for it in outputs for secret in ("sesame", "barley"))


def test_a_client_from_master_for(guarded):
    sentinels = redis.Sentinel(
        [("127.0.0.1", it.port) for it in guarded.sentinels], sentinel_kwargs={"password": "barley"}
    )
    with etl.connect(sentinels.master_for(NAME, password="sesame"), namespace="lib") as store:
        load_counters(store)
        assert store.address == f"redis+sentinel://{guarded.hosts}/{NAME}/0"
    assert guarded.client.hget("lib:counters:2", "n") == "0"
    guarded.client.flushall()
    with pytest.raises(etl.UsageError, match="master_for"):
        etl.connect(sentinels.slave_for(NAME))


@pytest.mark.parametrize(
    ("url", "exit_code", "told"),
    [
        ("redis://:barley@{one}", 2, "redis+sentinel://{one}/shop/0"),
        ("redis://:barley@{one}/1", 1, "redis+sentinel://"),
        ("redis+sentinel://:sesame@{one}", 2, "doesn't name the primary"),
        ("redis+sentinel://:sesame@{one}/shed?sentinel_password=barley", 2, "It monitors: shop"),
        ("redis+sentinel://{one}/shop", 1, "?sentinel_password="),
        ("redis+sentinel://:sesame@{one}/shop", 1, "?sentinel_password="),
        ("redis+sentinel://:sesame@{one}/shop?sentinel_password=sesame", 1, "?sentinel_password="),
        ("redis+sentinel://{one}/shop?sentinel_password=barley", 1, "password"),
        ("redis+sentinel://:sesame@{primary}/shop", 2, "is not a Sentinel"),
        ("redis+sentinel://:sesame@{nowhere}/shop", 1, "no Sentinel"),
        ("redis+sentinel://:sesame/x@{one}/shop", 2, "malformed"),
        ("redis+sentinel://:sesame@{one},/shop", 2, "names no host"),
        ("redis+sentinel://:sesame@{one}/shop/1x", 2, "not a number"),
    ],
)
def test_a_wrong_url_says_what_mends_it(cli, guarded, url, exit_code, told):
    ports = {"one": guarded.sentinels[0].port, "primary": guarded.primary.port, "nowhere": free_port()}
    places = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
    result = cli("status", "--url", url.format(**places))
    assert result.exit_code == exit_code and told.format(**places) in result.stderr
    assert "sesame" not in result.output and "barley" not in result.output


def test_sentinels_may_share_the_password_of_the_primary():
    with (
        SentinelGroup(replicas=1, sentinels=1, password="sesame", sentinel_password="sesame") as group,
        etl.connect(group.url.replace("//", "//:sesame@")) as store,
    ):
        load_counters(store)
        group.sentinels[0].kill()
        store.put("counters", {"id": 1}, incr={"n": 1})
        assert store.drop("counters") == 2


@pytest.mark.usefixtures("batches")
@pytest.mark.parametrize(("seed", "kill"), [(0, True), (1, False), (2, True)])
def test_a_load_starts_again_and_its_summary_is_whole(group, at_failpoint, seed, kill):
    write_mapping()
    lagging, failing = sorted(random.Random(seed).sample(range(1, 10), 2))
    with etl.connect(group.url) as store:
        before = make_rows(60) if seed else []
        if before:
            store.load(write_rows(before))
        rows = make_rows(10) + make_rows(45, version=1, start=11) + make_rows(50, start=61)
        actions = {lagging: group.stop_replicating} if kill else {}
        at_transactions(at_failpoint, actions | {failing: lambda: group.start_failover(kill=kill)})
        summary = store.load(write_rows(rows))["items"]
        group.find_new_primary()
        assert dump(group.client) == expected_keys(rows)
        counts = (summary.added, summary.changed, summary.deleted, summary.unchanged)
        assert counts == ((50, 45, 5, 10) if before else (105, 0, 0, 0))
        assert not kill or "started again" in summary.notes[-1]
        (status,) = store.status()
        assert status.state == "ok"


@pytest.mark.usefixtures("batches")
def test_a_piped_delta_is_merged_again(group, cli, at_failpoint):
    write_mapping()
    assert cli("load", write_rows(make_rows(60)), "--url", group.url).exit_code == 0
    delta = make_rows(60, version=1, start=31)
    with open(write_rows(delta), "rb") as file:
        piped = file.read()
    at_transactions(at_failpoint, {3: group.stop_replicating, 5: lambda: group.fail_over(kill=True)})
    result = cli("load", "-", "--table", "items", "--merge", "--json", "--url", group.url, input=piped)
    assert result.exit_code == 0, result.output
    assert dump(group.client) == expected_keys(make_rows(30) + delta)
    assert '"added":30' in json.dumps(json.loads(result.stdout), separators=",:")


@pytest.mark.usefixtures("batches")
def test_a_file_that_changed_before_the_restart_is_refused(group, at_failpoint):
    def fail_over():
        write_rows(make_rows(3))
        group.fail_over(kill=True)

    write_mapping()
    at_transactions(at_failpoint, {4: fail_over})
    with etl.connect(group.url) as store, pytest.raises(etl.GuardError, match=r"(?s)changed.*had written"):
        store.load(write_rows(make_rows(60)))


def test_writes_to_a_replaced_primary_that_still_runs_are_not_taken_for_done(group, monkeypatch):
    monkeypatch.setattr(tuning, "SENTINEL_ANSWER_SECONDS", 600)
    with etl.connect(group.url) as store:
        load_counters(store)
        old = group.client
        group.fail_over(kill=False)
        wait_until(lambda: not old.info("replication")["connected_slaves"])
        assert store.put("counters", {"id": 1}, incr={"n": 1}).row["n"] == 1
        assert group.client.hget("counters:1", "n") == "1"


@pytest.mark.parametrize("replicated", [True, False])
def test_a_write_in_flight_is_made_once(group, at_failpoint, replicated):
    def fail_over():
        at_failpoint("after_row_commit", lambda: None)
        if replicated:
            wait_until(lambda: all(it.client.hget("counters:1", "n") == "1" for it in group.replicas))
        group.fail_over(kill=True)

    def lag():
        at_failpoint("before_row_commit", lambda: None)
        if not replicated:
            group.stop_replicating()

    with etl.connect(group.url, pool_size=1) as store:
        load_counters(store)
        at_failpoint("before_row_commit", lag)
        at_failpoint("after_row_commit", fail_over)
        assert store.put("counters", {"id": 1}, incr={"n": 1}).outcome == "changed"
        assert group.client.hget("counters:1", "n") == "1"


def test_readers_and_watchers_ride_out_a_failover_that_the_sentinels_start():
    with (
        SentinelGroup(sentinels=1) as group,
        etl.connect(group.url, timeout=90) as store,
        ThreadPoolExecutor(4) as pool,
    ):
        load_counters(store)
        watchers = [store.watch("counters", group=name, limit=2) for name in (None, "mailer")]
        store.put("counters", {"id": 1}, incr={"n": 1})
        group.primary.kill()
        seen = [pool.submit(lambda it=it: [change.id for change in it]) for it in watchers]
        reads = [pool.submit(store.count, "counters"), pool.submit(store.get, "counters", 1)]
        group.sentinels[0].ask("SET", NAME, "down-after-milliseconds", 2_000, "failover-timeout", 10_000)
        store.put("counters", {"id": 2}, incr={"n": 1})
        assert [it.result() for it in reads] == [2, {"id": 1, "n": 1}]
        assert [it.result() for it in seen] == [["1", "2"]] * 2


def test_commands_that_start_while_there_is_no_primary_wait_for_one(group):
    def run(work):
        with etl.connect(group.url, timeout=90) as store:
            return work(store)

    run(load_counters)
    write_mapping()
    run(lambda store: store.load(write_rows(make_rows(5))))
    group.primary.kill()
    works = [
        (lambda store: store.get("items", 1)["id"], 1),
        (lambda store: store.query_ids("items", {"city": "Town 1"}), ["1"]),
        (lambda store: store.sql("select count(*) n from items where city like 'T%'"), [{"n": 5}]),
        (lambda store: store.sql("update counters set n = 7"), [{"count": 2}]),
        (lambda store: [it.state for it in store.status("items")], ["ok"]),
        (lambda store: store.verify("items.csv").equal, True),
        (lambda store: len(list(store.scan("item:*", fields=["id"]))), 5),
        (lambda store: bool(store.stream("log").add({"a": 1})), True),
        (lambda store: next(store.watch("counters", from_start=True)).op, "add"),
    ]
    with ThreadPoolExecutor(len(works)) as pool:
        running = [pool.submit(run, work) for work, _ in works]
        assert not wait(running, 0.5).done
        group.fail_over(kill=True)
        assert [it.result() for it in running] == [expected for _, expected in works]


def test_a_stream_load_and_a_drop_start_again(group, at_failpoint, monkeypatch):
    monkeypatch.setattr(tuning, "STREAM_BATCH_ENTRIES", 10)
    events = write("log.csv", "at,n\n" + "".join(f"2024-01-01T00:00:{n:02}Z,{n}\n" for n in range(50)))
    with etl.connect(group.url) as store:
        at_transactions(at_failpoint, {2: lambda: group.fail_over(kill=True)})
        assert store.stream("log").load(events, time="at").added == 50
        assert [entry["n"] for _, entry in group.client.xrange("log:2024-01-01")] == [*map(str, range(50))]

    with SentinelGroup() as other, etl.connect(other.url) as store:
        load_counters(store)
        at_transactions(at_failpoint, {1: lambda: other.fail_over(kill=True)})
        assert store.drop("counters") == 2
        assert dump(other.client, own_keys=True) == {}


@pytest.mark.parametrize(("replicas", "lost", "exit_code"), [(1, 1, 0), (1, 2, 1), (2, 1, 0), (2, 2, 1)])
def test_a_write_that_a_replica_lacks_needs_most_sentinels(cli, replicas, lost, exit_code):
    with SentinelGroup(replicas=replicas, sentinels=3) as group:
        wait_until(lambda: all(it.state()["num-other-sentinels"] == "2" for it in group.sentinels))
        with etl.connect(group.url) as store:
            load_counters(store)
        for server in [group.replicas[0], *group.sentinels[:lost]]:
            server.kill()
        wait_until(lambda: group.client.info("replication")["connected_slaves"] == replicas - 1)
        result = cli("put", "counters", "id=1", "n=5", "--url", f"{group.url}?socket_timeout=2")
        assert result.exit_code == exit_code, result.output
        assert ("didn't confirm" in result.stderr, group.client.hget("counters:1", "n")) == (
            bool(exit_code),
            "5",
        )


def test_such_a_write_waits_only_until_most_sentinels_are_back():
    with SentinelGroup(replicas=1, sentinels=3) as group, ThreadPoolExecutor() as pool:
        wait_until(lambda: all(it.state()["num-other-sentinels"] == "2" for it in group.sentinels))
        with etl.connect(group.url) as store:
            load_counters(store)
            group.replicas[0].kill()
            wait_until(lambda: group.client.info("replication")["connected_slaves"] == 0)
            for sentinel in group.sentinels[1:]:
                sentinel.client.execute_command("ACL", "SETUSER", "default", "-sentinel")
            group.client.config_resetstat()
            put = pool.submit(store.put, "counters", {"id": 1, "n": 5})
            wait_until(lambda: "cmdstat_wait" in group.client.info("commandstats"))
            group.sentinels[1].client.execute_command("ACL", "SETUSER", "default", "+sentinel")
            put.result()
        assert group.client.hget("counters:1", "n") == "5"
