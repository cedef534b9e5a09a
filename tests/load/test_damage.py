"""`etl status` notices lost keys, and takes no writer for damage."""

import json
import threading

import pytest

import etl
from tests.support import on_both
from tests.support.shop import load_shop

LOSSES = {
    "set of ids": lambda table, p: ("DEL", table.ids_key(p)),
    "row '3' is missing": lambda table, p: ("DEL", table.row_key("3")),
    "lost the key": lambda table, p: ("DEL", table.indexes["kind"].key(p, "2")),
    "its record of": lambda table, p: ("DEL", table.indexes["city"].values_key(p)),
    "state key": lambda table, p: ("DEL", table.state_key(p)),
}


@on_both
@pytest.mark.parametrize("loss", LOSSES)
def test_a_lost_key_is_damage(store, client, cli, loss):
    load_shop(store)
    assert cli("status", "--check").exit_code == 0
    table = store._catalog.get("items")
    client.execute_command(*LOSSES[loss](table, table.keys.partition_of("3")))
    result = cli("status", "items", "--check", "--json")
    status = json.loads(result.stdout)
    assert (result.exit_code, status["state"]) == (7, "damaged")
    assert loss in status["damage"]
    assert loss in cli("status").stderr


def test_a_reader_sees_a_lost_member_until_a_load_mends_it(store, server, client):
    load_shop(store)
    client.srem(store._catalog.get("items").indexes["city"].key(0, "Lyon"), "3")
    client.execute_command("ACL", "SETUSER", "reader", "on", ">secret", "~*", "+@read")
    try:
        with etl.connect(server.url.replace("//", "//reader:secret@")) as reader:
            assert "lost row '3'" in reader.status("items")[0].damage
            load_shop(store)
            assert reader.status("items")[0].state == "ok"
    finally:
        client.execute_command("ACL", "DELUSER", "reader")


def test_a_writer_is_no_damage(store):
    load_shop(store)
    writes, stop = [], threading.Event()

    def churn():
        while not stop.is_set():
            row = {"id": 9, "city": f"c{len(writes)}", "tags": "x;X", "price": 0, "kind": 3}
            writes.append(store.put("items", row, force=True))
            store.delete("items", 9, force=True)

    writer = threading.Thread(target=churn)
    writer.start()
    try:
        states = {store.status("items")[0].state for _ in range(200)}
    finally:
        stop.set()
        writer.join()
    assert states == {"ok"} and len(writes) > 5
