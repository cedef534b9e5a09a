"""The memory guard, on servers that really evict."""

import random

import pytest

import etl
from tests.support import write
from tests.support.relay import Relay
from tests.support.servers import RedisServer

MEGABYTE = 2**20
MAPPING = "{table: t, id: id, source: t.csv, mode: merge, fields: {id: {type: int}, v: {}}%s}"


def rows(count, width=100, extra=""):
    write("configs/t.yaml", MAPPING % extra)
    return write("t.csv", "id,v\n" + "".join(f"{n},{'x' * width}\n" for n in range(count)))


def evicted(server):
    return server.client.info("stats")["evicted_keys"]


def add_other_keys(server, count, seed=0):
    """Write a kilobyte under each of `count` keys, as another program's cache would."""
    random_bits = random.Random(seed).getrandbits
    for _ in range(count // 100):
        with server.client.pipeline(transaction=False) as pipeline:
            for _ in range(100):
                pipeline.set(f"cache:{random_bits(64)}", "x" * 1000, ex=3600)
            pipeline.execute()


@pytest.fixture
def full_cache():
    with RedisServer(maxmemory="16mb", maxmemory_policy="volatile-lru") as server:
        add_other_keys(server, 16_000)
        assert evicted(server)
        with etl.connect(server.url) as store:
            yield server, store


def test_a_full_cache_takes_a_small_load_and_small_writes(full_cache):
    _, store = full_cache
    store.load(rows(100))
    store.put("t", {"id": 100, "v": "y" * 20_000})
    store.sql("update t set v = 'z' where id < 50")
    assert store.delete("t", 1) == 1
    assert (store.count("t"), store.get("t", 2)["v"]) == (100, "z")


@pytest.mark.parametrize("in_mapping", [False, True])
def test_a_full_cache_takes_a_large_load_only_when_allowed(full_cache, in_mapping):
    server, store = full_cache
    with pytest.raises(etl.GuardError) as refusal:
        store.load(rows(5_000))
    assert refusal.value.options == ("allow_evictions",)
    assert not server.client.keys("t:*")
    store.load(rows(5_000, extra=", allow_evictions: true" * in_mapping), allow_evictions=not in_mapping)
    assert len(server.client.keys("t:*")) == 5_000


@pytest.mark.parametrize(
    "write_much",
    [
        lambda store, **options: store.put("t", {"id": 1, "v": "y" * MEGABYTE}, **options),
        lambda store, **options: store.sql("insert into t select range + 9, 'y' from range(5000)", **options),
    ],
    ids=["put", "sql"],
)
def test_a_full_cache_takes_a_large_write_of_rows_only_when_allowed(full_cache, write_much):
    server, store = full_cache
    store.load(rows(2))
    with pytest.raises(etl.GuardError) as refusal:
        write_much(store)
    assert refusal.value.options == ("allow_evictions",)
    assert store.query("t") == [{"id": n, "v": "x" * 100} for n in range(2)]
    write_much(store, allow_evictions=True)
    assert server.client.hget("t:1", "v") == "y" * MEGABYTE or store.count("t") == 5_002


def test_a_large_write_needs_only_one_connection():
    with RedisServer(maxmemory="50mb") as server, etl.connect(server.url, pool_size=1, timeout=5) as store:
        store.load(rows(2))
        assert store.put("t", {"id": 1, "v": "y" * MEGABYTE}).outcome == "changed"


def test_a_full_server_that_cannot_evict_refuses_a_put():
    with RedisServer() as server, etl.connect(server.url) as store:
        store.load(rows(2))
        server.client.config_set("maxmemory", 1)
        with pytest.raises(etl.GuardError, match="no room") as refusal:
            store.put("t", {"id": 1, "v": "y"}, allow_evictions=True)
        assert refusal.value.options == ()
        assert server.client.hget("t:1", "v") == "x" * 100


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-ttl"])
def test_a_load_stops_when_evictions_begin_although_info_hides_the_limit(policy):
    with (
        RedisServer(maxmemory="20mb", maxmemory_policy=policy) as server,
        Relay(server, hidden=b"maxmemory") as relay,
        etl.connect(relay.url) as store,
    ):
        add_other_keys(server, 10_000)
        assert not evicted(server)
        with pytest.raises(etl.ServerError, match="evict"):
            store.load(rows(120_000))
        assert len(server.client.keys("cache:*")) > 1_000


@pytest.mark.parametrize("seed", range(3))
def test_a_load_stops_when_other_traffic_makes_the_server_evict(seed, at_failpoint):
    transactions = iter(range(100))
    chosen = random.Random(seed).randrange(3)

    def fill_up(writer):
        if next(transactions) == chosen:
            writer.flush()
            add_other_keys(server, 30_000, seed)

    at_failpoint("before_transaction", fill_up)
    with (
        RedisServer(maxmemory="24mb", maxmemory_policy="allkeys-lru") as server,
        etl.connect(server.url) as store,
        pytest.raises(etl.ServerError, match="evict"),
    ):
        store.load(rows(12_000, width=10))


@pytest.mark.parametrize("way", ["atomic", "sql"])
def test_one_large_transaction_stops_when_queueing_it_evicts_although_info_hides_the_limit(way):
    with (
        RedisServer(maxmemory="40mb", maxmemory_policy="volatile-lru") as server,
        Relay(server, hidden=b"maxmemory") as relay,
        etl.connect(relay.url) as store,
    ):
        store.load(rows(2))
        add_other_keys(server, 33_000)
        assert not evicted(server)
        with pytest.raises(etl.ServerError, match="evicted"):
            if way == "sql":
                store.sql("insert into t select range + 9, repeat('y', 2000) from range(20000)")
            else:
                store.load(rows(20_000, width=2_000), atomic=True)
        assert len(server.client.keys("t:*")) == 2
        assert len(server.client.keys("cache:*")) > 10_000


def test_a_write_of_rows_fails_if_evictions_begin_as_it_ends(at_failpoint):
    with (
        RedisServer(maxmemory="8mb", maxmemory_policy="volatile-lru") as server,
        etl.connect(server.url) as store,
    ):
        store.load(rows(2))
        at_failpoint("after_row_commit", lambda: add_other_keys(server, 8_000))
        with pytest.raises(etl.ServerError, match=r"evicted .* the write was made"):
            store.sql("insert into t select range + 9, 'y' from range(2000)")


def test_a_write_of_rows_that_may_evict_never_succeeds_with_rows_gone(at_failpoint):
    with (
        RedisServer(maxmemory="8mb", maxmemory_policy="allkeys-lru") as server,
        etl.connect(server.url) as store,
    ):
        store.load(rows(2))
        at_failpoint("after_row_commit", lambda: add_other_keys(server, 20_000))
        with pytest.raises(etl.EtlError, match="the write was made"):
            store.sql("insert into t select range + 9, 'y' from range(2000)", allow_evictions=True)
        assert len(server.client.keys("t:*")) < 2_002


def test_a_transaction_larger_than_the_server_can_queue_is_refused_even_with_evictions(full_cache):
    server, store = full_cache
    others = server.client.dbsize()
    with pytest.raises(etl.GuardError, match="of which one transaction takes") as refusal:
        store.load(rows(6_000, width=1_000), allow_evictions=True)
    assert refusal.value.options == ()
    assert not server.client.keys("t:*") and server.client.dbsize() > 0.95 * others
