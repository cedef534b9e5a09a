from pathlib import Path

import pytest

from etl.errors import DataError

PRICED = "id: {}, price: {type: decimal}"


def test_zero_is_a_value_and_empty_is_not(t, cli):
    t.map(PRICED, "indexes: {price: {field: price, type: range}}")
    t.load("id,price / 1,0 / 2,")
    assert t.column("price") == {"1": "0", "2": None}
    assert cli("query", "t", "--price", "..0", "--ids").stdout == "1\n"


def test_a_bad_value_stops_the_load_unless_allowed(t, cli):
    t.map(PRICED)
    Path("t.csv").write_text("id,Price\n1,9.50\n2,tbc\n")
    refused = cli("load", "t.csv")
    assert (refused.exit_code, t.column("id")) == (3, {})
    assert "line 3, column Price: 'tbc' is not a number" in refused.stderr
    assert cli("load", "t.csv", "--max-errors", 1, "--rejects", "out.csv").exit_code == 4
    assert t.column("price") == {"1": "9.50"}
    assert Path("out.csv").read_text().splitlines() == [
        "id,Price,etl_reject_reason",
        "2,tbc,line 3: column Price: 'tbc' is not a number",
    ]


def test_every_kind_is_found_in_one_run(t):
    t.map(
        "id: {}, n: {type: int, min: 1, max: 9}, code: {pattern: '[A-Z]+', required: true},"
        "s: {one_of: [a, b]}"
    )
    with pytest.raises(DataError) as caught:
        t.load(
            'id,n,code,s / "a\nb",1,A,a / 2,0,A, / 3,10,A, / 4,9,a, / 5,,, / 6,,A,c / ,1,A, / 8,x,,c / 9,1'
        )
    assert [(p.line, p.column) for p in caught.value.problems] == [
        *[(4, "n"), (5, "n"), (6, "code"), (7, "code"), (8, "s"), (9, "id"), (10, "n"), (11, None)]
    ]


def test_a_row_with_several_faults_names_them_all(t):
    t.map("id: {}, a: {type: int}, b: {type: date}, c: {required: true}")
    assert "'x' is not a whole number; also bad: b, c" in t.refusal("id,a,b,c / 1,x,y,", DataError)


def test_limits_are_exact_where_doubles_tie(t):
    t.map("id: {}, n: {type: int, max: 9007199254740992}")
    assert "1 bad row" in t.refusal("id,n / 1,9007199254740992 / 2,9007199254740993", DataError)


def test_all_are_counted_and_twenty_shown(t):
    t.map(PRICED)
    with pytest.raises(DataError) as caught:
        t.load("id,price / " + " / ".join(f"{n},x" for n in range(50)), max_errors=49)
    assert (len(caught.value.problems), caught.value.problem_count) == (20, 50)


def test_repeats(t):
    t.map(PRICED)
    assert t.load("id,price / 1,5 / 1,5.0 / 2,6").added == 2
    differing = "id,price / 1,7 / 2,6 / 1,8"
    message = t.refusal(differing, DataError)
    assert (
        "line 4, column id: '1' is the id of a row with another price (see on_duplicate:) on line 2"
        in message
    )
    assert t.load(differing, max_errors=2).rejected == 2
    assert t.column("price")["1"] == "5"
    for choice, price in (("first", "7"), ("last", "8")):
        t.map(PRICED, f"on_duplicate: {choice}")
        t.load(differing)
        assert t.column("price")["1"] == price


def test_composite_ids(t):
    t.map("a: {}, b: {}, c: {}", "on_duplicate: last", id="[a, b]")
    t.load("a,b,c / x,,1 / ,x,2 / x:y,z,3")
    assert t.column("c") == {"x:": "1", ":x": "2", "x:y:z": "3"}
    assert "every part" in t.refusal("a,b,c / ,,1", DataError)
    assert "on line 2" in t.refusal("a,b,c / x:y,z,1 / x,y:z,1", DataError)
    assert "stored row with other parts" in t.refusal("a,b,c / x,y:z,1", DataError, merge=True)


def test_a_rejected_row_keeps_its_stored_version(t):
    t.map(PRICED)
    t.load("id,price / 1,1 / 2,2 / 3,3")
    t.load("id,price / 1,10 / 2,tbc", max_errors=1)
    assert t.column("price") == {"1": "10", "2": "2"}


@pytest.mark.parametrize("bad", [",5", "x,5", "2,5,extra"])
def test_nothing_is_deleted_while_an_id_is_in_doubt(t, bad):
    t.map("id: {type: int}, price: {type: decimal}")
    t.load("id,price / 1,1 / 2,2")
    summary = t.load(f"id,price / 1,10 / {bad}", max_errors=1)
    assert t.column("price") == {"1": "10", "2": "2"}
    assert any("nothing is deleted" in note for note in summary.notes)


def test_a_kept_row_that_was_edited_by_hand_is_refused(t):
    t.map(PRICED)
    t.load("id,price / 1,1 / 2,2")
    t.client.hset("t:2", "price", "free")
    assert "row '2', column price: 'free'" in t.refusal("id,price / 1,9 / 2,tbc", DataError, max_errors=1)
    assert t.column("price")["1"] == "1"


def test_unique_values(t):
    t.map(
        "id: {}, n: {type: int}, mail: {}", "indexes: {mail: {field: mail, type: unique, ignore_case: true}}"
    )
    message = t.refusal("id,n,mail / 1,,a / 2,, / 3,, / 4,,A", DataError)
    assert "line 5, column mail: 'A' must be unique (index mail), but is also on line 2" in message
    t.load("id,n,mail / 1,,a / 2,,b")
    assert "stored row '1'" in t.refusal("id,mail / 3,a", DataError, merge=True)
    assert "in the stored row 1" in t.load("id,mail / 3,a", merge=True, max_errors=1).problems[0].reason
    t.load("id,mail / 1,b / 2,a", merge=True)
    # Row 1 is rejected, so it keeps b, which row 3 then can't take.
    assert t.load("id,n,mail / 3,,b / 1,x,c", max_errors=2).rejected == 2
    assert t.column("mail") == {"1": "b"}


def test_the_rejects_file_is_inert_and_can_be_mended_and_merged(t):
    t.map(PRICED + ", note: {}")
    t.load("id;price;note / 1;1,5;a / 2;tbc;=1+1 / 3;tbc;'@x / 4;1,234;b;c", max_errors=3, rejects="out.csv")
    text = Path("out.csv").read_text()
    assert ";'=1+1;" in text
    Path("t.rejects.csv").write_text(text.replace(";tbc;", ";-2,5;").replace("b;c", "b"))
    t.store.load("t.rejects.csv", merge=True)
    assert t.column("note") == {"1": "a", "2": "=1+1", "3": "'@x", "4": "b"}
    assert t.column("price") == {"1": "1.5", "2": "-2.5", "3": "-2.5", "4": "1.234"}


def test_a_header_that_looks_like_a_formula_survives_the_rejects_file(t):
    t.map('id: {}, n: {from: "@n", type: int}')
    t.load("id,@n / 1,1 / 2,x", max_errors=1)
    path = Path("t.rejects.csv")
    path.write_text(path.read_text().replace("2,x", "2,2"))
    t.store.load(path, merge=True)
    assert t.column("n") == {"1": "1", "2": "2"}
