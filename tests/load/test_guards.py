"""Each guard exits 5, writes nothing, and names the way past it."""

from pathlib import Path
from unittest.mock import Mock

import pytest

import etl
from etl import failpoints, tuning
from etl.mapping.model import Mapping
from etl.mapping.settings import deletes_allowed
from tests.load.model import expected_keys, make_rows, write_mapping, write_rows
from tests.support import SAMPLES, dump, on_both, write
from tests.support.servers import RedisServer


@pytest.fixture
def refused(cli, client):
    def run(*arguments):
        before = dump(client)
        result = cli("load", *arguments)
        assert result.exit_code == 5, result.output
        assert dump(client) == before
        return result.stderr

    return run


@pytest.mark.parametrize(
    ("limit", "deleted", "stored", "allowed"),
    [
        ("10%", 100, 1000, True),
        ("10%", 101, 1000, False),
        ("10%", 10, 20, True),
        ("10%", 10, 19, False),
        ("10%", 11, 50, False),
        ("50%", 500, 1000, True),
        ("0%", 1, 1000, False),
        ("3", 3, 4, True),
        ("3", 4, 1000, False),
    ],
)
def test_how_many_deletes_pass(limit, deleted, stored, allowed):
    assert deletes_allowed(Mapping("t", ("id",), {}, max_deletes=limit), deleted, stored) is allowed


def test_many_deletes(cli, refused, store):
    write_mapping()
    cli("load", write_rows(make_rows(200)))
    message = refused(write_rows(make_rows(150)))
    assert "50 of 200 rows" in message and "--allow-deletes" in message
    asked = []
    with pytest.raises(etl.GuardError):
        store.load("items.csv", allow_deletes=asked.append)
    assert "50 of 200" in asked[0]
    assert "50 deleted" in cli("load", "items.csv", "--allow-deletes").stdout


@pytest.mark.parametrize("content", ["", "id,city,tags,mail,price,note\n"])
def test_a_file_with_no_rows_never_empties_a_table(cli, refused, content):
    write_mapping(max_deletes="100%")
    cli("load", write_rows(make_rows(1)))
    assert "no rows" in refused(write("items.csv", content))


def test_a_file_cut_off_in_its_last_cell(cli, refused):
    whole = (SAMPLES / "customers.csv").read_text(encoding="utf-8")
    cli("load", write("customers.csv", whole))
    assert "final line end" in refused(write("customers.csv", "\n".join(whole.splitlines()[:-2])[:-1]))


def test_a_missing_line_end_is_usual_only_once_it_was_allowed(cli, refused):
    write_mapping()
    lines = Path(write_rows(make_rows(30))).read_text().splitlines()
    cli("load", "items.csv")
    assert cli("load", write("items.csv", "\n".join(lines))).exit_code == 0
    assert "final line end" in refused(write("items.csv", "\n".join(lines[:-1])))
    assert "1 deleted" in cli("load", "items.csv", "--allow-deletes").stdout
    assert "1 deleted" in cli("load", write("items.csv", "\n".join(lines[:-2]))).stdout


@pytest.mark.parametrize(
    "make",
    [
        lambda client: client.hset("item:2", "city", "Theirs"),
        lambda client: client.sadd("items-city:town.1", "theirs"),
        lambda client: client.zadd("items-all:price", {"theirs": 1}),
        lambda client: client.set("items-mail:m1.0@example.test", "theirs"),
        lambda client: client.rpush("items-line:Town 1", "theirs"),
    ],
)
@pytest.mark.parametrize("merge", [[], ["--merge"]])
def test_keys_that_etl_did_not_write(cli, client, refused, make, merge):
    write_mapping()
    cli("load", write_rows([{"id": "9"}]))
    make(client)
    rows = [*make_rows(3), {"id": "9"}]
    assert "--adopt" in refused(write_rows(rows), *merge)
    assert cli("load", "items.csv", "--adopt", *merge).exit_code == 0
    assert dump(client) == expected_keys(rows)
    assert cli("verify", "items.csv").exit_code == 0


def test_other_programs_fields_and_keys_survive(cli, client):
    write_mapping()
    client.hset("item:1", "visits", 7)
    client.hset("item:999", "id", "theirs")
    client.sadd("items-city:theirs", "x")
    theirs = dump(client)
    assert cli("load", write_rows(make_rows(3))).exit_code == 0
    assert cli("load", write_rows(make_rows(2, version=1, start=2))).exit_code == 0
    assert client.hgetall("item:1") == {"visits": "7"}
    cli("load", write_rows(make_rows(3)))
    assert cli("drop", "items", "--yes").exit_code == 0
    assert dump(client, own_keys=True) == theirs


@pytest.mark.parametrize(
    "key", ["item:1", "item:4", "item:3", "items-tag:v0", "items-tag:v1", "items-changes"]
)
def test_a_key_of_the_wrong_type(cli, client, refused, key):
    write_mapping()
    cli("load", write_rows(make_rows(3)))
    client.set(key, "a string")
    write_mapping(changes=True)
    assert key in refused(write_rows([*make_rows(2), *make_rows(1, version=1, start=4)]), "--adopt")


@pytest.mark.parametrize("together", [False, True])
def test_keys_of_another_table(cli, refused, together):
    write_mapping()
    write("configs/t.yaml", '{table: t, source: t.csv, id: n, key: "item:{id}", fields: {n: {}}}')
    write_rows(make_rows(3))
    if not together:
        cli("load", "items.csv")
    assert "'item:2'" in refused(write("t.csv", "n\n2\n77\n"), "--adopt", *["items.csv"] * together)


def test_a_row_that_would_take_its_own_indexes_key(refused):
    write(
        "configs/t.yaml",
        "{table: t, source: t.csv, id: id, fields: {id: {}, n: {type: int}}, "
        'indexes: {n: {field: n, type: range, key: "t:all"}}}',
    )
    assert "'t:all'" in refused(write("t.csv", "id,n\nall,1\n"))


@pytest.mark.parametrize(
    "change", [{"without": ["note"]}, {"without": ["tag"]}, {"key": "row:{id}"}, {"member": "key"}]
)
@pytest.mark.parametrize("merge", [[], ["--merge"]])
def test_a_mapping_that_drops_or_moves_something(cli, client, refused, change, merge):
    rows = make_rows(30)
    write_mapping()
    cli("load", write_rows(rows))
    write_mapping(**change)
    write_rows(rows[:1] if merge else rows)
    assert "--remap" in refused("items.csv", *merge)
    assert cli("load", "items.csv", "--remap", *merge).exit_code == 0
    assert dump(client) == expected_keys(rows, **change)


def test_a_new_id_needs_only_remap_but_a_short_file_is_still_caught(cli, client, refused):
    write_mapping()
    cli("load", write_rows(make_rows(40)))
    write_mapping(id="mail")
    assert "--allow-deletes" in refused(write_rows(make_rows(5)), "--remap")
    assert cli("load", write_rows(make_rows(40)), "--remap").exit_code == 0
    assert sorted(client.keys("item:*")) == sorted(f"item:{row['mail']}" for row in make_rows(40))


@on_both
def test_additions_just_apply(server, store):
    rows = make_rows(20)
    write_mapping(without=["tag", "line"])
    store.load(write_rows(rows))
    write_mapping()
    store.load(write_rows(rows[:2]), merge=True)
    assert dump(server.client) == expected_keys(rows, cluster=hasattr(server, "primaries"))


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru"])
def test_too_little_memory(cli, policy):
    write_mapping()
    with RedisServer(maxmemory="5mb", maxmemory_policy=policy) as small:
        small.client.mset({f"other:{n}": "x" * 100 for n in range(2_000)})
        result = cli("load", write_rows(make_rows(25_000)), "--url", small.url)
        assert (
            result.exit_code == 5 and "needs about" in result.stderr and "maxmemory 5.0 MB" in result.stderr
        )
        assert small.client.dbsize() == 2_000
        assert cli("load", write_rows(make_rows(500)), "--url", small.url).exit_code == 0


@pytest.mark.parametrize("room", [-500_000, 30_000])
def test_a_full_server_refuses_loads_but_can_drop(cli, room):
    write_mapping()
    with RedisServer() as full:
        cli("load", write_rows(make_rows(3_000)), "--url", full.url)
        full.client.config_set("maxmemory", full.client.info("memory")["used_memory"] + room)
        assert cli("load", write_rows(make_rows(3_000, version=1)), "--url", full.url).exit_code == 5
        assert cli("drop", "items", "--yes", "--url", full.url).exit_code == 0
        assert full.client.dbsize() == 0


def test_drop_asks_first(cli):
    write_mapping()
    cli("load", write_rows(make_rows(3)))
    result = cli("drop", "items")
    assert result.exit_code == 5 and "3 rows" in result.stderr and "--yes" in result.stderr
    assert cli("drop", "item", "--yes").exit_code == 2


def test_a_table_loaded_by_url_is_not_loaded_into_the_private_server_by_accident(cli, server, monkeypatch):
    write_mapping()
    cli("load", write_rows(make_rows(3)))
    monkeypatch.delenv("REDIS_URL")
    try:
        result = cli("load", "items.csv")
        assert result.exit_code == 2 and server.url in result.stderr and "--url private" in result.stderr
        assert "--url private" not in cli("cron", "items.csv").stdout
        assert cli("load", "items.csv", "--url", "private").exit_code == 0
    finally:
        cli("server", "stop")


@pytest.mark.parametrize("change", [{}, {"key": "row:{id}"}, {"id": "mail"}])
@pytest.mark.usefixtures("tiny_batches")
def test_a_stopped_change_of_mapping_leaves_the_delete_guard_on(store, refused, monkeypatch, change):
    write_mapping(without=["tag"])
    store.load(write_rows(make_rows(40)))
    write_mapping(**change)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setitem(failpoints.ACTIONS, "before_removing_retired_rows", Mock(side_effect=KeyboardInterrupt))
        store.load("items.csv", remap=True)
    assert "20 of 40 rows" in refused(write_rows(make_rows(20)))
    assert store.load(write_rows(make_rows(40))).deleted == 0


def test_rows_that_move_to_new_keys_are_changed_and_those_that_do_not_are_deleted(store, refused):
    write_mapping()
    store.load(write_rows(make_rows(40)))
    write_mapping(key="row:{id}")
    assert "40 of 40 rows" in refused(write_rows(make_rows(40, start=100)), "--remap")
    report = store.load(write_rows(make_rows(40, start=3)), remap=True)
    assert (report.added, report.changed, report.deleted) == (2, 38, 2)


def test_a_key_that_becomes_ours_no_longer_expires(store, client):
    write_mapping()
    client.hset("item:1", "visits", 3)
    client.sadd("items-tag:v0", "1", "2")
    for key in dump(client):
        client.expire(key, 500)
    store.load(write_rows(make_rows(2)), adopt=True)
    assert {client.ttl(key) for key in dump(client)} == {-1}


@pytest.mark.usefixtures("tiny_batches")
def test_a_delta_does_not_pass_for_a_merge_tables_unfinished_first_load(store, refused, monkeypatch):
    write_mapping(mode="merge")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setitem(failpoints.ACTIONS, "before_commit", Mock(side_effect=KeyboardInterrupt))
        store.load(write_rows(make_rows(20)))
    assert "unfinished" in refused(write_rows(make_rows(2)))
    store.load(write_rows(make_rows(20)))
    assert store.count("items") == 20


def test_a_change_stream_that_someone_else_fills(cli, client, refused):
    write_mapping(changes=True)
    client.xadd("items-changes", {"theirs": 1})
    assert "--adopt" in refused(write_rows(make_rows(2)))
    assert cli("load", "items.csv", "--adopt").exit_code == 0
    write_mapping()
    assert cli("load", "items.csv").exit_code == cli("drop", "items", "--yes").exit_code == 0
    assert client.dbsize() == 0


def test_a_new_column_does_not_take_another_programs_field_unasked(cli, client, refused):
    cli("load", write("p.csv", "id,name\n1,Ale\n2,Bun\n"))
    client.hset("p:1", "score", 99)
    assert cli("load", write("p.csv", "id,name,size\n1,Ale,S\n2,Bun,L\n")).exit_code == 0
    assert "'p:1'" in refused(write("p.csv", "id,name,size,score\n1,Ale,S,\n2,Bun,L,\n"))


@pytest.mark.parametrize("denied", [[], ["-scan"], ["-dbsize"]])
def test_a_large_load_into_a_small_database_still_finds_a_foreign_key(server, client, monkeypatch, denied):
    monkeypatch.setattr(tuning, "SCANNED_FROM_KEYS", 1)
    client.execute_command("ACL", "SETUSER", "plain", "reset", "on", ">x", "~*", "+@all", *denied)
    write_mapping(key="[item]:{id}")
    file = write_rows(make_rows(100))
    with etl.connect(server.url.replace("//", "//plain:x@")) as store:
        client.hset("[item]:77", "note", "theirs")
        with pytest.raises(etl.GuardError, match=r"\[item\]:77"):
            store.load(file)
        client.delete("[item]:77")
        store.load(file)
    assert dump(client) == expected_keys(make_rows(100), key="[item]:{id}")
