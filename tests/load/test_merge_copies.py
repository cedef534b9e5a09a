"""A merge refreshes only some copies. These are the cases in which the others could be left wrong."""

from unittest.mock import Mock

import pytest

import etl
from etl import tuning
from tests.support import write
from tests.support.servers import wait_until

SHOP = "id: {}, name: {}"
SALE = "id: {}, shop: {}, note: {}, name: {lookup: shops.name, by: shop}"
NESTING = ", sales: {nest: sales, by: shop}"
LIMITED = NESTING + ", size: {type: int, expr: 'json_array_length(sales)', min: 1, max: 2}"


def write_mappings(shop=SHOP, sale=SALE):
    write("configs/shops.yaml", f"table: shops\nid: id\nfields: {{{shop}}}\n")
    indexes = "indexes: {shop: {field: shop}, name: {field: name}}"
    write("configs/sales.yaml", f"table: sales\nid: id\nfields: {{{sale}}}\n{indexes}\n")


def shops(*lines):
    return write("shops.csv", "\n".join(["id,name", *lines, ""]))


def sales(*lines):
    return write("sales.csv", "\n".join(["id,shop,note", *lines, ""]))


def load(store, **fields):
    write_mappings(**fields)
    store.load(shops("1,Dock", "2,Mill", "3,Barn"), sales("p,1,", "q,1,", "r,2,", "s,3,"))


@pytest.fixture
def stopped(store, monkeypatch, at_failpoint):
    """`stopped(*files)` merges them, and stops before the first batch of a write that has more than a row."""
    monkeypatch.setattr(tuning, "ONE_TRANSACTION_ROWS", 1)

    def merge(*files):
        at_failpoint("before_batch", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            store.load(*files, merge=True)
        at_failpoint("before_batch", None)

    return merge


@pytest.mark.parametrize("again", [["shops.csv", "sales.csv"], ["sales.csv"]], ids=["both", "second"])
def test_deltas_that_were_stopped_in_the_second_table_refresh_it_when_run_again(store, stopped, again):
    load(store)
    stopped(shops("1,Quay"), sales("r,2,new"))
    assert store.get("shops", 1)["name"] == "Quay"
    with pytest.raises(etl.GuardError, match="an earlier delta was stopped half-way"):
        store.load(sales("s,3,other"), merge=True)
    sales("r,2,new")
    store.load(*again, merge=True)
    assert sorted(store.query_ids("sales", {"name": "Quay"})) == ["p", "q"]
    assert store.status("sales")[0].state == "ok"


@pytest.mark.parametrize("order", ["sales shops", "shops sales"])
def test_a_stopped_delta_and_a_stopped_refresh_are_both_remembered(store, stopped, order):
    load(store)
    deltas = {"shops": shops("1,Quay"), "sales": sales("r,2,new", "s,3,new")}
    for name in order.split():
        stopped(deltas[name])
    store.load(deltas["sales"], merge=True)
    assert sorted(store.query_ids("sales", {"name": "Quay"})) == ["p", "q"]


def test_a_merge_with_reordered_fields_reorders_every_array(store, client):
    load(store, shop=SHOP + NESTING)
    write_mappings(SHOP + NESTING, SALE.replace("shop: {}, note: {}", "note: {}, shop: {}"))
    store.load(sales("r,2,new"), merge=True)
    assert client.hget("shops:3", "sales") == '[{"id":"s","note":null,"shop":"3","name":"Barn"}]'


def test_a_refresh_makes_a_lost_index_key_whole_though_a_row_is_lost_too(store, client):
    load(store)
    assert client.delete("sales:s", "sales-name:Mill") == 2
    store.load(shops("1,Mill"), merge=True)
    assert client.smembers("sales-name:Mill") == {"p", "q", "r"}
    assert store.status("sales")[0].state == "damaged"


def test_a_merge_is_refused_if_another_table_needs_a_row_that_it_has_lost(store, client):
    load(store, shop=SHOP + NESTING)
    assert client.delete("sales:q")
    with pytest.raises(etl.GuardError, match="its row 'q' is missing"):
        store.load(shops("2,Quay"), sales("p,1,new"), merge=True)


def test_a_merge_names_a_related_index_key_that_has_another_type(store, client):
    load(store)
    client.set("sales-shop:1", "another program's")
    with pytest.raises(etl.GuardError, match="needs 1 key of another type") as refused:
        store.load(shops("1,Quay"), merge=True)
    assert "sales-shop:1" in str(refused.value)


def test_a_merge_that_clears_expired_rows_takes_them_out_of_every_array(store, client):
    write_mappings(SHOP + ", sales: {nest: sales, by: shop, fields: [id]}")
    fields = "{id: {}, shop: {references: shops}, until: {from: note, type: datetime}}"
    write("configs/sales.yaml", f"table: sales\nid: id\nexpires: until\nfields: {fields}\n")
    store.load(shops("1,Dock", "2,Mill"), sales("p,1,", "q,1,"))
    store.put("sales", {"id": "p"}, ttl="0.001s", force=True)
    wait_until(lambda: not client.exists("sales:p"))
    store.load(shops("2,Barn"), merge=True)
    assert client.hget("shops:1", "sales") == '[{"id":"q"}]'


@pytest.mark.parametrize("merge", [True, False])
def test_no_row_copies_from_a_parent_that_is_rejected_for_its_array(store, merge):
    load(store, shop=SHOP + LIMITED + ", fits: {expr: \"size = 1 OR name <> 'Quay'\", one_of: ['true']}")
    with pytest.raises(etl.DataError, match=r"row '1' of shops is bad .* sales\.name relies on it"):
        store.load(shops("1,Quay", "2,Mill", "3,Barn"), merge=merge, max_errors=1)
    assert store.get("sales", "p")["name"] == "Dock"


def test_no_row_refers_to_a_new_parent_that_is_rejected_for_its_array(store):
    load(store, shop=SHOP + LIMITED, sale="id: {}, shop: {references: shops}, name: {from: note}")
    with pytest.raises(etl.DataError, match=r"row '4' of shops is bad .* sales\.shop relies on it"):
        store.load(shops("4,Quay"), sales("x,4,", "y,4,", "z,4,"), merge=True, max_errors=1)
    assert store.count("sales") == 4
    assert store.load(shops("4,Quay"), merge=True, max_errors=1)["shops"].rejected == 1


def load_bills(store, rule, until="expr: \"if(name = 'Shut', TIMESTAMP '2001-01-01', NULL)\""):
    """Load sales that `rule` keeps or leaves out, and a bill that refers to one."""
    write_mappings()
    fields = f"{{{SALE}, until: {{type: datetime, {until}}}}}"
    write("configs/sales.yaml", f"table: sales\nid: id\n{rule}\nfields: {fields}\n")
    write("configs/bills.yaml", "table: bills\nid: id\nfields: {id: {}, sale: {references: sales}}\n")
    store.load(shops("1,Dock", "2,Mill"), sales("p,1,", "q,2,"), write("bills.csv", "id,sale\nb,p\n"))


@pytest.mark.parametrize("rule", ["where: name <> 'Shut'", "expires: until"])
def test_a_refresh_cannot_drop_a_row_that_a_merged_table_refers_to(store, rule):
    load_bills(store, rule)
    with pytest.raises(etl.DataError, match="1 stored row of bills would be left wrong"):
        store.load(shops("1,Shut"), write("bills.csv", "id,sale\nc,q\n"), merge=True, allow_deletes=True)
    assert store.get("sales", "p")["name"] == "Dock"


def test_a_row_that_has_expired_in_a_refreshed_table_stops_no_merge(store, client):
    load_bills(store, "expires: until", "optional: true")
    store.put("sales", {"id": "p"}, ttl="0.001s", force=True)
    wait_until(lambda: not client.exists("sales:p"))
    store.load(shops("2,Barn"), write("bills.csv", "id,sale\nc,q\n"), merge=True)
    assert store.get("sales", "q")["name"] == "Barn" and store.count("bills") == 2
