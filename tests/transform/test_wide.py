"""A table with many columns that each need work gives the same rows and faults as a narrow one."""

import json

import pytest

import etl
from tests.support import write

COLUMNS = range(30)


def prepare(rows, more=None, **field):
    lines = [["id", *(f"c{n}" for n in COLUMNS)], *([id, *map(cell, COLUMNS)] for id, cell in rows.items())]
    write("t.csv", "".join(",".join(map(str, line)) + "\n" for line in lines))
    fields = {"id": {}, **{f"c{n}": field for n in COLUMNS}, **(more or {})}
    write("configs/t.yaml", json.dumps({"table": "t", "id": "id", "fields": fields}))


def test_defaults_lookups_and_expressions_see_the_fields_before_them(store):
    more = {f"twice{n}": {"type": "int", "expr": f"nullif(c{n}, 3) * 2", "default": "-1"} for n in COLUMNS}
    more |= {f"sum{n}": {"type": "int", "expr": f"twice{n} + {f'sum{n - 1}' if n else 0}"} for n in COLUMNS}
    more |= {"first": {"expr": "'a'"}, "its": {"type": "int", "lookup": "t.sum29", "by": "first"}}
    prepare({"a": lambda n: n, "b": lambda n: ""}, more, type="int", default="7")
    store.load("t.csv")
    a, b = store.get("t", "a"), store.get("t", "b")
    assert [a[f"twice{n}"] for n in COLUMNS] == [-1 if n == 3 else 2 * n for n in COLUMNS]
    assert [b[f"sum{n}"] for n in COLUMNS] == [14 * (n + 1) for n in COLUMNS]
    assert a["sum29"] == b["its"] == 2 * sum(COLUMNS) - 7


def test_hundreds_of_defaults(store):
    more = {f"d{n}": {"type": "int", "optional": True, "default": str(n)} for n in range(150)}
    prepare({"a": lambda n: n}, more | {"total": {"type": "int", "expr": "c2 + d149"}}, type="int")
    store.load("t.csv")
    row = store.get("t", "a")
    assert [row[name] for name in more] == [*range(150)] and row["total"] == 151


def test_every_check_finds_its_bad_row(store):
    rows = {
        "good": lambda n: 9,
        "high": lambda n: 10 if n == 29 else 1,
        "empty": lambda n: "" if n == 4 else 1,
    }
    prepare(rows, type="int", required=True, max="9")
    with pytest.raises(etl.DataError) as error:
        store.load("t.csv")
    assert [(it.line, it.column) for it in error.value.problems] == [(3, "c29"), (4, "c4")]
    store.load("t.csv", max_errors=2)
    assert [row["id"] for row in store.query("t")] == ["good"]


def test_three_places_stay_as_they_are_and_other_spellings_are_read(store, client):
    prepare({"a": lambda n: f"1.{n:03}", "b": lambda n: "2.500" if n % 2 else "+2.500"}, type="decimal")
    store.load("t.csv")
    assert client.hmget("t:a", [f"c{n}" for n in COLUMNS]) == [f"1.{n:03}" for n in COLUMNS]
    assert client.hmget("t:b", [f"c{n}" for n in COLUMNS]) == ["2.500"] * len(COLUMNS)


def test_one_changed_column_among_hundreds(store):
    def load(first):
        lines = [["id", *(f"c{n}" for n in range(300))], *([id, first, *range(299)] for id in "ab")]
        return store.load(write("t.csv", "".join(",".join(map(str, line)) + "\n" for line in lines)))

    load(0)
    load(1)
    assert store.get("t", "b") == {"id": "b", "c0": 1, **{f"c{n + 1}": n for n in range(299)}}


def test_each_of_hundreds_of_columns_keeps_its_own_type_and_changes(store):
    names = [f"c{n}" for n in range(210)]

    def file(*rows):
        lines = [["id", *names], *([id, *(odd.get(name, "1") for name in names)] for id, odd in rows)]
        return write("t.csv", "".join(",".join(line) + "\n" for line in lines))

    store.load(file(("a", {"c7": "1.5"}), ("b", {"c150": "+2"})))
    assert [name for name in names if store.mappings()["t"].fields[name].type != "int"] == ["c7"]
    store.load(file(("b", {"c3": "", "c150": "2", "c209": "+9"})), merge=True)
    assert store.get("t", "b") == {"id": "b", **dict.fromkeys(names, 1), "c3": None, "c150": 2, "c209": 9}


@pytest.mark.parametrize("file", ["t.csv", "t.jsonl"])
def test_long_lists_of_null_markers(store, file):
    markers = [f"m{n}" for n in range(2_000)]
    cells = ["m0", "m1999", "m", "m1\x1fm2", "it's", "own7"]
    if file == "t.csv":
        write(file, "id,a,b\n" + "".join(f"k{n},{cell},{cell}\n" for n, cell in enumerate(cells)))
    else:
        write(
            file, "".join(json.dumps({"id": f"k{n}", "a": it, "b": it}) + "\n" for n, it in enumerate(cells))
        )
    fields = {"id": {}, "a": {}, "b": {"nulls": [f"own{n}" for n in range(50)]}}
    write(
        "configs/t.yaml",
        json.dumps({"table": "t", "id": "id", "nulls": [*markers, "it's"], "fields": fields}),
    )
    store.load(file)
    rows = [store.get("t", f"k{n}") for n in range(len(cells))]
    assert [row["a"] for row in rows] == [None, None, "m", "m1\x1fm2", None, "own7"]
    assert [row["b"] for row in rows] == [None, None, "m", "m1\x1fm2", None, None]
