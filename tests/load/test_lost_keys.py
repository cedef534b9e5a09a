"""Any of etl's own keys can vanish. That is noticed, no guard goes off, and a whole load heals the table."""

import itertools
import json
import os
import random
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

import etl
from tests.load.model import expected_keys, make_rows, write_mapping, write_rows
from tests.support import dump, on_both, write

OWN_KEYS = {
    "tables": "*etl:tables",
    "catalog": "*etl:items:catalog",
    "runs": "*etl:items:runs",
    "state": "*etl:items:state",
    "ids": "*etl:items:ids:*",
    "values": "*etl:items:values:*",
}
SUBSETS = [
    "+".join(subset)
    for size in range(1, len(OWN_KEYS) + 1)
    for subset in itertools.combinations(OWN_KEYS, size)
]
EVERYTHING = SUBSETS[-1]
ROWS = 30


def lose(client, subset, chance=None):
    """Delete these kinds of own keys. With `chance`, delete only some of each kind, but at least one."""
    for kind in subset.split("+"):
        keys = sorted(client.scan_iter(OWN_KEYS[kind], count=10_000))
        for key in chance.sample(keys, chance.randint(1, len(keys))) if chance else keys:
            client.delete(key)


def move_to_another_machine():
    shutil.rmtree(os.environ["ETL_HOME"])


@pytest.fixture
def loaded(store):
    write_mapping()
    store.load(write_rows(make_rows(ROWS)))
    return store


def check_that_nothing_hides_the_loss(store, client, cli):
    before = dump(client)
    write_rows(make_rows(2, version=1, start=ROWS), "delta.csv")
    assert cli("load", "delta.csv", "--table", "items", "--merge").exit_code == 5
    assert cli("load", write_rows([])).exit_code == 5
    with pytest.raises(etl.EtlError):
        store.put("items", make_rows(1, start=99)[0], force=True)
    with pytest.raises(etl.EtlError):
        store.delete("items", 1, force=True)
    assert dump(client) == before
    count = cli("query", "items", "--count")
    assert count.exit_code != 0 or count.stdout == f"{ROWS}\n"
    status = cli("status", "--check", "--json")
    assert (status.exit_code, json.loads(status.stdout)["state"]) == (7, "damaged")


@pytest.mark.parametrize("subset", [subset for subset in SUBSETS if subset != "runs"])
def test_each_subset_of_own_keys_is_noticed_and_healed(loaded, client, cli, subset):
    chance = random.Random(subset)
    client.hset("item:config", "note", "another program's")
    lose(client, subset, chance)
    if chance.random() < 0.5 and "tables" not in subset:
        move_to_another_machine()
    check_that_nothing_hides_the_loss(loaded, client, cli)

    rows = make_rows(ROWS - 3, version=1, start=3)
    assert loaded.load(write_rows(rows)).deleted == 3
    assert dump(client) == expected_keys(rows) | {"item:config": {"note": "another program's"}}
    assert [status.state for status in loaded.status()] == ["ok"]
    assert loaded.verify("items.csv").equal


@pytest.mark.parametrize("subset", SUBSETS)
def test_a_drop_finds_every_key_whichever_records_are_lost(loaded, client, subset):
    lose(client, subset)
    assert loaded.drop("items") == ROWS
    assert client.dbsize() == 0


@pytest.mark.parametrize("server", ["cluster"], indirect=True)
@pytest.mark.parametrize("subset", ["tables", "catalog", "state", "ids", "values", EVERYTHING])
def test_on_a_cluster_too(loaded, client, cli, subset):
    lose(client, subset)
    check_that_nothing_hides_the_loss(loaded, client, cli)
    rows = make_rows(ROWS - 3, version=1, start=3)
    loaded.load(write_rows(rows))
    assert dump(client) == expected_keys(rows, cluster=True)
    assert loaded.status()[0].state == "ok"


@pytest.mark.parametrize("subset", ["catalog", "ids", EVERYTHING])
def test_the_delete_guard_holds_while_healing(loaded, client, subset):
    lose(client, subset)
    before = dump(client)
    with pytest.raises(etl.GuardError, match=f"delete 20 of {ROWS} rows"):
        loaded.load(write_rows(make_rows(10)))
    assert dump(client) == before
    write("items.csv", Path(write_rows(make_rows(ROWS - 1))).read_text().rstrip())
    with pytest.raises(etl.GuardError, match="cut off"):
        loaded.load("items.csv")


def test_a_machine_that_never_loaded_the_table_needs_adopt(loaded, client, cli):
    lose(client, EVERYTHING)
    move_to_another_machine()
    rows = make_rows(ROWS - 10)
    refused = cli("load", write_rows(rows))
    assert refused.exit_code == 5 and "--adopt" in refused.stderr
    assert cli("load", "items.csv", "--adopt").exit_code == 0
    assert dump(client) == expected_keys(rows)


def test_keys_that_nothing_names_are_listed_and_left(store, client, cli):
    write("t.csv", "id,v\n" + "".join(f"{n},x\n" for n in range(30)))
    mapping = write("t.yaml", "table: t\nid: id\nfields: {id: {}, v: {}}\n")
    store.load("t.csv", mapping=mapping)
    client.delete(*client.keys("etl:t:ids:*"))
    assert cli("drop", "t", "--yes").exit_code == 5

    write("t.csv", "id,v\n0,x\n1,x\n")
    assert "delete 28 of 30 rows" in cli("load", "t.csv").stderr
    write("t.csv", "id,v\n" + "".join(f"{n},y\n" for n in range(28)))
    result = cli("load", "t.csv", "--quiet")
    assert result.exit_code == 0 and "t:28" in result.stderr and "t:29" in result.stderr
    assert client.hget("t:29", "v") == "x" and store.count("t") == 28
    assert store.status("t")[0].runs[0].summary.leftovers == 2


def test_a_lost_index_record_does_not_hand_over_a_strangers_row(loaded, client):
    lose(client, "values")
    client.hset("item:31", mapping={"id": "31", "note": "another program's"})
    with pytest.raises(etl.GuardError, match="item:31"):
        loaded.load(write_rows(make_rows(ROWS + 1)))


def test_an_ordinary_load_does_not_scan(loaded, client):
    client.config_resetstat()
    loaded.load(write_rows(make_rows(ROWS, version=1)))
    loaded.load(write("others.csv", "id,v\n1,a\n"))
    assert "cmdstat_scan" not in client.info("commandstats")


def test_an_inferred_table_keeps_its_mapping_when_every_record_is_lost(store, client):
    store.load(write("parts.csv", "code,size\nA1,1\nB2,2\nC3,3\n"))
    client.delete(*client.keys("etl:*"))
    assert store.load(write("parts.csv", "code,size\nA1,1\nB2,5\nC3,3\n"))["parts"].mapping == "stored"
    assert store.query_ids("parts", {"size": "5.."}) == ["B2"]


def test_having_loaded_a_table_gives_no_right_to_the_keys_of_a_new_pattern(loaded, client):
    client.flushall()
    client.hset("user:1", mapping={"id": "1", "note": "another program's"})
    write_mapping(key="user:{id}")
    with pytest.raises(etl.GuardError, match="user:1"):
        loaded.load("items.csv")


def test_a_first_load_that_wrote_no_row_gives_no_right_to_any_key(store, client, tiny_batches, at_failpoint):
    write_mapping()
    at_failpoint("before_batches", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        store.load(write_rows(make_rows(ROWS)))
    at_failpoint("before_batches", None)
    client.hset("item:7", mapping={"id": "7", "note": "another program's"})
    with pytest.raises(etl.GuardError, match="item:7"):
        store.load("items.csv")


def test_healing_removes_an_index_key_whose_only_row_was_evicted(loaded, client):
    client.delete(f"item:{ROWS}")
    lose(client, "values")
    assert loaded.load(write_rows(make_rows(ROWS - 1)))["items"].leftovers == 0
    assert dump(client) == expected_keys(make_rows(ROWS - 1))


@pytest.mark.parametrize("damage", [("HDEL", "format"), ("HSET", "record", "{"), ("HSET", "format", "x")])
def test_a_broken_record_counts_as_lost(loaded, client, damage):
    client.execute_command(damage[0], "etl:items:catalog", *damage[1:])
    assert loaded.status()[0].state == "damaged"
    assert loaded.load("items.csv").unchanged == ROWS
    assert loaded.status()[0].state == "ok"


class TestLookups:
    @pytest.fixture(autouse=True)
    def tables(self, store):
        write("configs/c.yaml", "table: c\nid: id\nfields: {id: {}, name: {}}\n")
        write("configs/p.yaml", "table: p\nid: id\nfields: {id: {}, c: {}, name: {lookup: c.name, by: c}}\n")
        write("c.csv", "id,name\n1,old\n2,other\n")
        write("p.csv", "id,c\na,1\nb,2\n")
        store.load("c.csv", "p.csv")
        write("c.csv", "id,name\n1,new\n2,other\n")

    def test_copies_are_refreshed_though_the_list_of_tables_is_lost(self, store, client):
        client.delete("etl:tables")
        move_to_another_machine()
        store.load("c.csv")
        assert client.hget("p:a", "name") == "new"
        assert {it.table: it.state for it in store.status()} == {"c": "ok", "p": "ok"}

    @pytest.mark.parametrize("lost", ["etl:p:catalog", "etl:p:ids:*"])
    def test_a_damaged_table_never_answers_with_stale_copies(self, store, client, lost):
        store.get("p", "a")
        client.delete(*client.keys(lost))
        store.load("c.csv")
        with pytest.raises(etl.ServerError, match="damaged"):
            store.get("p", "a")
        store.load("p.csv")
        assert store.get("p", "a")["name"] == "new"

    def test_a_new_table_does_not_make_a_part_of_the_list_pass_for_the_whole(self, store, client):
        next(Path(os.environ["ETL_HOME"]).rglob("p.json")).unlink()
        client.delete("etl:tables")
        store.load(write("z.csv", "id,v\n1,a\n"))
        store.load("c.csv")
        assert client.hget("p:a", "name") == "new"

    @pytest.mark.parametrize("way_out", ["c.csv", "delta.csv"])
    def test_a_refresh_that_was_stopped_shows_until_it_is_done(self, store, client, at_failpoint, way_out):
        at_failpoint("before_commit", Mock(side_effect=[None, KeyboardInterrupt]))
        with pytest.raises(KeyboardInterrupt):
            store.load("c.csv")
        at_failpoint("before_commit", None)
        assert (client.hget("p:a", "name"), store.status("p")[0].state) == ("old", "interrupted")
        write("delta.csv", "id,c\nz,2\n")
        store.load(way_out, **{"table": "p", "merge": True} if way_out == "delta.csv" else {})
        assert (client.hget("p:a", "name"), store.status("p")[0].state) == ("new", "ok")

    def test_a_refresh_does_not_forget_an_evicted_row(self, store, client):
        client.delete("p:b")
        store.load("c.csv")
        assert client.hget("p:a", "name") == "new"
        assert store.status("p")[0].state == "damaged"

    def test_an_evicted_row_is_not_looked_up_as_null(self, store, client):
        client.delete("c:2")
        with pytest.raises(etl.ServerError, match="table c is damaged"):
            store.load("p.csv")
        assert client.hget("p:b", "name") == "other"

    def test_a_first_load_holds_the_table_that_it_looks_up(self, store, server, client, at_failpoint):
        store.drop("p")
        refusals = []

        def reload_c():
            if not refusals:
                refusals.append(None)
                with etl.connect(server.url) as other, pytest.raises(etl.BusyError) as refusal:
                    other.load("c.csv")
                refusals.append(refusal.value.exit_code)

        at_failpoint("before_load_writes", reload_c)
        store.load("p.csv")
        assert refusals == [None, 6]
        assert client.hget("p:a", "name") == client.hget("c:1", "name") == "old"


class TestMerges:
    def test_a_merge_creates_a_table_only_when_told_to(self, loaded, client, cli):
        client.flushall()
        delta = write_rows(make_rows(1), "delta.csv")
        refused = cli("load", delta, "--table", "items", "--merge")
        assert (refused.exit_code, client.dbsize()) == (5, 0) and "--create" in refused.stderr
        assert cli("load", delta, "--table", "items", "--create").exit_code == 2
        assert cli("load", delta, "--table", "items", "--merge", "--create").exit_code == 0
        client.flushall()
        write_mapping(mode="merge")
        assert cli("load", delta, "--table", "items").exit_code == 0
        assert dump(client) == expected_keys(make_rows(1))

    def test_a_merge_does_not_take_an_evicted_row_out_of_a_list(self, store, client):
        mapping = {"table": "t", "id": "id", "fields": {"id": {}, "kind": {}}}
        mapping["indexes"] = {"kind": {"field": "kind", "type": "list"}}
        store.load([{"id": id, "kind": "k"} for id in "ab"], mapping=mapping)
        assert client.delete("t:b")
        delta = [{"id": "c", "kind": "k"}]
        with pytest.raises(etl.GuardError, match="row 'b' is missing"):
            store.load(delta, mapping=mapping, merge=True)
        assert client.lrange("t-kind:k", 0, -1) == ["a", "b"]
        store.load(delta, mapping=mapping, merge=True, accept_loss=True)
        assert client.lrange("t-kind:k", 0, -1) == ["a", "c"]

    @on_both
    def test_a_merge_into_an_evicted_row_is_refused_until_the_loss_is_accepted(self, loaded, client, server):
        client.delete(*client.scan_iter("*item:3"), *client.scan_iter("*item:4"))
        with pytest.raises(etl.GuardError, match="row '3' is missing"):
            loaded.load(write("delta.csv", "id,note\n3,new\n"), table="items", merge=True)
        assert loaded.status()[0].state == "damaged"
        loaded.load(write("delta.csv", "id,note\n5,new\n"), table="items", merge=True, accept_loss=True)
        rows = [row | ({"note": "new"} if row["id"] == "5" else {}) for row in make_rows(ROWS)]
        left = [row for row in rows if row["id"] not in "34"]
        assert dump(client) == expected_keys(left, cluster=hasattr(server, "primaries"))
        (status,) = loaded.status()
        assert (status.state, status.runs[0].summary.accepted_loss) == ("ok", "it had lost 2 rows")

    def test_a_merge_rebuilds_an_evicted_index_key_that_it_adds_to(self, loaded, client):
        client.delete("items-tag:t1", "items-all:price", "items-line:Town 3")
        loaded.load(write_rows(make_rows(1, start=ROWS + 1), "delta.csv"), table="items", merge=True)
        assert dump(client) == expected_keys(make_rows(ROWS + 1))

    @pytest.mark.parametrize("subset", ["ids", "state+values", EVERYTHING])
    def test_a_table_fed_only_by_deltas_gets_out_with_accept_loss(self, store, client, subset):
        write_mapping(mode="merge")
        store.load(write_rows(make_rows(ROWS)))
        lose(client, subset)
        write_rows(make_rows(1, start=ROWS + 1))
        with pytest.raises(etl.GuardError, match="accept_loss"):
            store.load("items.csv")
        assert store.load("items.csv", accept_loss=True)["items"].accepted_loss
        assert dump(client) == expected_keys(make_rows(ROWS + 1))
        assert (store.count("items"), store.status()[0].state) == (ROWS + 1, "ok")

    def test_accepting_a_loss_does_not_forget_rows_that_are_still_there(self, store, client):
        write("configs/t.yaml", "{table: t, id: id, mode: merge, fields: {id: {}, v: {}}}")
        store.load(write("t.csv", "id,v\n1,a\n2,b\n"))
        client.delete(*client.keys("etl:t:ids:*"))
        write("t.csv", "id,v\n3,c\n")
        with pytest.raises(etl.GuardError) as first:
            store.load("t.csv")
        assert first.value.options == ("accept_loss",) and "whole file" not in first.value.hint
        with pytest.raises(etl.GuardError, match="2 keys that look like its rows"):
            store.load("t.csv", accept_loss=True)
        store.load("t.csv", accept_loss=True, adopt=True)
        assert store.query_ids("t") == ["1", "2", "3"]

    def test_a_row_that_a_merge_adopts_keeps_its_other_fields(self, loaded, client):
        (row,) = make_rows(1, start=ROWS + 1)
        client.hset(f"item:{row['id']}", mapping=row)
        loaded.load(write("delta.csv", f"id,note\n{row['id']},new\n"), table="items", merge=True, adopt=True)
        assert dump(client) == expected_keys([*make_rows(ROWS), row | {"note": "new"}])

    def test_an_evicted_unique_key_lets_no_duplicate_in(self, loaded, client):
        (first,) = make_rows(1)
        client.delete(f"items-mail:{first['mail']}")
        before = dump(client)
        with pytest.raises(etl.DataError, match="unique"):
            loaded.load(write_rows([first | {"id": "99"}], "delta.csv"), table="items", merge=True)
        assert dump(client) == before

    @pytest.fixture
    def stop_halfway(self, tiny_batches, at_failpoint):
        def run(load):
            count = itertools.count()

            def fail(writer):
                if next(count) == 5:
                    writer.flush()
                    raise KeyboardInterrupt

            at_failpoint("before_transaction", fail)
            with pytest.raises(KeyboardInterrupt):
                load()

        return run

    @pytest.mark.parametrize("way_out", ["same delta", "both deltas", "whole file", "accept"])
    def test_a_delta_that_was_stopped_blocks_the_next(self, loaded, client, stop_halfway, way_out):
        first = write_rows(make_rows(ROWS, version=1), "monday.csv")
        second = write_rows(make_rows(1, version=1, start=ROWS + 1), "tuesday.csv")
        stop_halfway(lambda: loaded.load(first, table="items", merge=True))
        loaded.put("items", {"id": 1, "note": "version 1"}, force=True)
        with pytest.raises(etl.GuardError, match="earlier delta was stopped"):
            loaded.load(second, table="items", merge=True)
        assert loaded.status()[0].state == "interrupted"
        if way_out == "same delta":
            loaded.load(first, table="items", merge=True)
        elif way_out == "both deltas":
            loaded.load(first, second, table="items", merge=True, files="parts")
        elif way_out == "whole file":
            loaded.load(write_rows(make_rows(ROWS, version=1)))
        report = loaded.load(second, table="items", merge=True, accept_loss=way_out == "accept")
        assert loaded.status()[0].state == "ok"
        assert bool(report["items"].accepted_loss) == (way_out == "accept")
        assert (dump(client) == expected_keys(make_rows(ROWS + 1, version=1))) == (way_out != "accept")

    def test_a_delta_does_not_finish_a_whole_load(self, loaded, stop_halfway):
        stop_halfway(lambda: loaded.load(write_rows(make_rows(ROWS, version=1))))
        with pytest.raises(etl.GuardError, match="Load its whole file"):
            loaded.load(write_rows(make_rows(1, version=1), "delta.csv"), table="items", merge=True)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("first", [True, False])
def test_an_own_key_that_vanishes_in_mid_load(store, client, tiny_batches, at_failpoint, first, seed):
    chance = random.Random(f"{first}{seed}")
    write_mapping()
    if not first:
        store.load(write_rows(make_rows(ROWS)))
    rows, count, moment = make_rows(ROWS, version=1, start=3), itertools.count(), chance.randint(3, 12)

    def delete_one(writer):
        if next(count) == moment:
            writer.flush()
            client.delete(chance.choice(sorted(set(client.keys("etl:*")) - {"etl:items:heartbeat"})))

    at_failpoint("before_transaction", delete_one)
    try:
        store.load(write_rows(rows))
    except (etl.ServerError, etl.BusyError):
        assert not store.status()[0].healthy
        client.delete("etl:items:heartbeat")
        store.load("items.csv")
    assert dump(client) == expected_keys(rows)
    assert (store.count("items"), store.status()[0].state) == (ROWS, "ok")
