import pytest
import redis

import etl
from etl.streams import Gap
from tests.support import on_both
from tests.support.servers import RedisServer

SETTING = "notify-keyspace-events"


@pytest.fixture
def notifying(server):
    nodes = getattr(server, "nodes", [server])
    for node in nodes:
        node.client.config_set(SETTING, "KA")
    yield
    for node in nodes:
        node.client.config_set(SETTING, "")


@on_both
def test_reports_the_keys_that_fit_on_every_node(notifying, store, client):
    keys = [f"student:{number}" for number in range(12)]
    with store.watch_keys("student*", limit=13) as watcher:
        client.set("teacher", "x")
        for key in keys:
            client.hset(key, "a", "1")
        client.delete(keys[0])
        assert sorted(watcher) == sorted([("del", keys[0]), *(("hset", key) for key in keys)])


@pytest.mark.parametrize("server", ["cluster"], indirect=True)
@pytest.mark.parametrize("pattern", ["pet:*", "*"])
def test_a_partition_tag_neither_hides_nor_doubles_an_event(notifying, store, client, pattern):
    with store.watch_keys(pattern, limit=3) as watcher:
        client.set("{7}pet:1", "a")
        client.set("{7}pet:1", "b")
        client.delete("{7}pet:1")
        assert [event.op for event in watcher] == ["set", "set", "del"]


def test_keeps_to_its_database_and_namespace(notifying, server, client):
    url = server.url.removesuffix("0") + "3"
    with etl.connect(url, namespace="shop") as store, store.watch_keys("*") as watcher:
        client.set("shop:a", 1)
        with redis.Redis.from_url(url) as other:
            other.set("b", 1)
            other.set("shop:c", 1)
        assert next(watcher) == ("set", "shop:c")


def test_prints_the_setting_and_leaves_the_server_alone(cli, client):
    result = cli("watch", "--keys", "student*")
    assert result.exit_code == 1
    assert f"CONFIG SET {SETTING} KEA" in result.stderr
    assert client.config_get(SETTING) == {SETTING: ""}


def test_a_lost_connection_is_a_gap(notifying, store, client):
    with store.watch_keys("*") as watcher:
        client.client_kill_filter(_type="pubsub")
        with pytest.raises(Gap, match="connection was lost"):
            next(watcher)


def test_works_where_config_is_denied():
    with RedisServer(notify_keyspace_events="KA") as server:
        server.client.execute_command("ACL SETUSER w on >pw allchannels +psubscribe +ping")
        notes = []
        with etl.connect(server.url.replace("//", "//w:pw@")) as store:
            watcher = store.watch_keys("*", limit=1, notify=notes.append)
            server.client.set("a", 1)
            assert list(watcher) == [("set", "a")]
        assert SETTING in notes[0]
