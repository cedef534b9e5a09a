from pathlib import Path

import pytest

from etl.errors import DataError

FIELDS = "id: {type: int}, city: {}, n: {type: int}"
OP = "op: {from: op, delete: [D]}\n"


@pytest.fixture(autouse=True)
def loaded(t):
    t.map(FIELDS, OP)
    t.load("op,id,city,n / I,1,Lyon,1 / I,2,Oslo,2 / I,3,Rome,3 / D,4,Bern,4")


def test_in_a_full_file_a_delete_line_is_an_absent_row(t):
    assert set(t.column("id")) == {"1", "2", "3"}


def test_a_delta(t):
    t.load("op,id,n / U,1,5 / U,1,6 / U,2, / D,3,junk / I,7,7 / I,8,8 / d,8, / D,9, / I,9,9", merge=True)
    assert t.column("n") == {"1": "6", "2": None, "7": "7", "9": "9"}
    assert t.column("city") == {"1": "Lyon", "2": "Oslo", "7": None, "9": None}


def test_required_and_default_see_the_merged_row(t):
    t.map("id: {type: int}, city: {required: true}, n: {type: int, default: 0}", OP)
    t.load("op,id,n / U,1,", merge=True)
    assert t.column("n") == {"1": "0", "2": "2", "3": "3"}
    t.load("op,id / D,2", merge=True)
    assert "column city: is empty, but is required" in t.refusal("op,id,n / I,5,5", DataError, merge=True)


def test_parts_with_different_columns_all_apply(t):
    files = {"t1.csv": "op,id,city / U,1,Nice / U,2,", "t2.csv": "op,id,n / U,1,9 / U,2,8 / U,3,7"}
    t.load_files(files, merge=True, files="parts")
    assert t.column("city") == {"1": "Nice", "2": None, "3": "Rome"}
    assert t.column("n") == {"1": "9", "2": "8", "3": "7"}


def test_a_bad_last_line_leaves_the_stored_row(t):
    t.load("op,id,n / U,1,5 / U,1,x / D,2,", merge=True, max_errors=1)
    assert t.column("n") == {"1": "1", "3": "3"}


def test_deletes_wait_in_the_rejects_file_while_an_id_is_in_doubt(t):
    t.load("op,id,n / D,2, / U,x,5", merge=True, max_errors=1)
    assert set(t.column("id")) == {"1", "2", "3"}
    path = Path("t.rejects.csv")
    path.write_text(path.read_text().replace("U,x", "U,1"))
    t.store.load(path, merge=True, allow_deletes=True)
    assert t.column("n") == {"1": "5", "3": "3"}


def test_a_hand_edit_matters_only_where_the_delta_keeps_it(t):
    t.client.hset("t:1", "n", "many")
    assert "'many' is not a whole number (it is" in t.refusal("op,id,city / U,1,Nice", DataError, merge=True)
    t.load("op,id,n / U,1,4", merge=True)
    assert t.column("n")["1"] == "4"


def test_a_changed_mapping_reaches_every_row(t):
    t.map("twice: {expr: n * 2, type: int}, n: {type: decimal}, city: {}, id: {type: int}", OP, id="city")
    t.load("op,city,n / U,Lyon,5", merge=True, remap=True)
    assert t.column("twice") == {"Lyon": "10", "Oslo": "4", "Rome": "6"}
    assert t.column("id") == {"Lyon": "1", "Oslo": "2", "Rome": "3"}


def test_a_new_id_must_tell_the_stored_rows_apart(t):
    t.load("op,id,city / U,2,Lyon", merge=True)
    t.map(FIELDS, OP, id="city")
    assert "the id of two rows" in t.refusal("op,city / U,Rome", DataError, merge=True, remap=True)


def test_a_row_that_where_no_longer_keeps_is_deleted(t):
    t.map(FIELDS, OP + "where: n > 1")
    t.load("op,id,n / U,4,4", merge=True, remap=True)
    t.load("op,id,n / U,2,0 / U,5,0", merge=True)
    assert set(t.column("id")) == {"3", "4"}


def test_where_never_drops_a_stored_row_that_it_cannot_read(t):
    t.client.hset("t:3", "n", "many")
    t.map(FIELDS + ", more: {optional: true}", OP + "where: n > 0")
    assert "row '3', column n: 'many'" in t.refusal("op,id,n / U,1,4", DataError, merge=True)
    assert set(t.column("id")) == {"1", "2", "3"}
