"""Rows with many mixes of decimal places are computed together, and get what each would get alone."""

import json
import math
import random
from decimal import Decimal, localcontext
from fractions import Fraction

import pytest

import etl
from etl import tuning
from tests.support import dump, write


def one_mix_at_a_time(monkeypatch):
    monkeypatch.setattr(tuning, "EXPRESSION_GROUPS", 1_000)
    monkeypatch.setattr(tuning, "EXPRESSION_GROUPS_UNSPLIT", 1_000)


def prepare_six(expr, count, places):
    rng = random.Random(1)
    rows = [[f"{rng.uniform(1, 99):.{rng.choice(places)}f}" for _ in "abcdef"] for _ in range(count)]
    write("t.csv", "id,a,b,c,d,e,f\n" + "".join(f"{n},{','.join(row)}\n" for n, row in enumerate(rows)))
    fields = {"id": {}, **{name: {"type": "decimal"} for name in "abcdef"}, "x": {"expr": expr}}
    mapping = {"table": "t", "id": "id", "csv": {"decimal": "."}, "fields": fields}
    write("configs/t.yaml", json.dumps(mapping))
    return [[Decimal(cell) for cell in row] for row in rows]


def places_of(number):
    return -number.as_tuple().exponent


def test_the_greatest_of_a_list_has_the_most_places_of_its_row(store, client):
    rows = prepare_six("list_max([a, b, c, d, e, f])", 2_000, (1, 2, 3, 4))
    store.load("t.csv")
    stored = dump(client)
    assert [stored[f"t:{n}"]["x"] for n in range(len(rows))] == [
        f"{max(row):.{max(map(places_of, row))}f}" for row in rows
    ]


def test_only_the_rows_whose_quotient_does_not_end_are_bad(store):
    rows = prepare_six("(a + b + c + d + e) / ceil(f / 20)", 200, (1, 2, 3, 4))
    quotients = [sum(map(Fraction, row[:5])) / math.ceil(row[5] / 20) for row in rows]
    good = {str(n): it for n, it in enumerate(quotients) if (it * 10**16).denominator == 1}
    store.load("t.csv", max_errors=len(rows) - len(good))
    assert {row["id"]: Fraction(row["x"]) for row in store.query("t")} == good
    assert 150 < len(good) < 190


def test_a_row_that_only_padding_would_overflow_is_computed(store, monkeypatch):
    monkeypatch.setattr(tuning, "EXPRESSION_GROUPS_UNSPLIT", 4)
    rows = prepare_six("a * b * c", 60, (0, 1, 12))
    with localcontext(prec=60):
        products = [row[0] * row[1] * row[2] for row in rows]
    good = {str(n): f"{it:f}" for n, it in enumerate(products) if places_of(it) < 36}
    store.load("t.csv", max_errors=len(rows) - len(good))
    assert {row["id"]: row["x"] for row in store.query("t")} == good


@pytest.mark.parametrize(
    ("expr", "a", "b", "wanted"),
    [
        ("greatest(a, floor(a))", "475735054.698122537696", "1", "475735054.698122537696"),
        ("if(a > 0, a, round(a))", "1234567890.123456789012", "1", "1234567890.123456789012"),
        ("coalesce(a, round(a, 2))", "1234567.12345678901234", "1", "1234567.12345678901234"),
        ("least(a, b)", "12345678901234567890", "0.123456789012", "0.123456789012"),
    ],
)
def test_a_long_number_gets_the_same_result_alone_as_among_others(store, client, expr, a, b, wanted):
    prepare_six(expr, 0, ())
    others = "".join(f"{n},1.{'1' * n},2.5,,,,\n" for n in range(1, 9))
    for lines in ("", others):
        write("t.csv", f"id,a,b,c,d,e,f\nlong,{a},{b},,,,\n{lines}")
        store.load("t.csv")
        store.put("t", {"id": "put", "a": a, "b": b}, force=True)
        assert client.hget("t:long", "x") == client.hget("t:put", "x") == wanted
        client.flushall()


def test_the_items_of_a_list_lose_no_places(store):
    rows = prepare_six("list_transform([1.5, 1], lambda x: x * a)[1]", 40, (0, 1, 2, 3, 9))
    store.load("t.csv")
    assert {row["id"]: row["x"] for row in store.query("t")} == {
        str(n): str(row[0] * Decimal("1.5")) for n, row in enumerate(rows)
    }


def test_try_does_not_hide_a_product_that_fits(store):
    write("t.csv", "id,a\n1,99999999.5\n")
    fields = {"id": {}, "a": {"type": "decimal"}, "c": {"expr": "try(a * a * a)"}}
    write("configs/t.yaml", json.dumps({"table": "t", "id": "id", "fields": fields}))
    store.load("t.csv")
    assert store.get("t", "1")["c"] == "999999985000000074999999.875"


@pytest.mark.parametrize(
    "expr",
    [
        "floor(a) + ceil(b) + trunc(a) * abs(b) + b",
        "nullif(a, b) + a % 7",
        "a::DECIMAL(12, 2) * b + a::INTEGER",
        "CASE WHEN a IN (1, 2) OR name LIKE 'n1%' THEN a * length(name) ELSE b END",
        "a::VARCHAR || name",
        "concat_ws('|', a, b * a, round(a, 2), 1.50) || concat(b, NULL) || -a",
        "lpad((a + b)::VARCHAR, 9, '0') || CASE WHEN a > 0 THEN upper(a || 'x') ELSE b::VARCHAR END",
        "length(a::VARCHAR) * b + length(b::VARCHAR) * 0.5",
        "round(a / nullif(b, 0) / 7, 3) || (a / 4) || (b / 3)::VARCHAR",
        "(a / 3)::DECIMAL(9, 3) + b + length(name) / 8",
        "a / 4 + b",
        "(a + b)::DOUBLE / 3 + sqrt(abs(a)) * b",
        "(a * b * a * b * 1000.001)::DOUBLE",
        "printf('%.1f %s', a + b, name) || a::DOUBLE || format('{}', b)",
        "CASE WHEN a::DOUBLE / 7 < b THEN a ELSE round(b::DOUBLE / 3, 2)::DECIMAL(9, 2) END",
        "nullif(a, b::DOUBLE)",
        "try((a + 123456789012345.5)::DOUBLE)",
        "a::FLOAT + b",
        "list_max([a, b])",
        "list_median([a, b, 1.5]) + list_sort([b, a])[1] + list_sum([a] || [b])",
        "[[a], [b, NULL]]",
        "trunc(a, 1) + round(b, -1) + {'p': a, 'q': b}.p",
        "list_reduce([a, b], lambda x, y: x * y) + len([x for x in [a, 7] if x > b])",
        "json_object('a', a, 'product', a * b, 'quarter', b / 4)",
        "to_json({'a': a, 'more': {'sum': a + b, 'name': name}})",
        "hash(a + b) || typeof(a)",
        "coalesce(try(a / b), 0)",
        "list_transform([1, 2], lambda operands: round(a / 3 / operands, 2) + b)::VARCHAR",
    ],
)
def test_together_equals_one_mix_at_a_time(store, client, monkeypatch, expr):
    rng = random.Random(1)
    cells = [[f"{rng.uniform(-99, 99):.{rng.randrange(4)}f}" for _ in "ab"] for _ in range(100)]
    write("t.csv", "id,name,a,b\n" + "".join(f"{n},n{n},{a},{b}\n" for n, (a, b) in enumerate(cells)))
    fields = {"id": {}, "name": {}, "a": {"type": "decimal"}, "b": {"type": "decimal"}, "c": {"expr": expr}}
    write("configs/t.yaml", json.dumps({"table": "t", "id": "id", "fields": fields}))
    store.load("t.csv")
    together = dump(client)
    client.flushall()
    one_mix_at_a_time(monkeypatch)
    store.load("t.csv")
    assert dump(client) == together
    assert sum("c" in row for row in together.values()) > 90


def test_a_long_chain_of_divisions(store):
    write("t.csv", "id,a,b\n1,6144.0,2\n2,,2\n")
    fields = {"id": {}, "a": {"type": "decimal"}, "b": {"type": "int"}, "c": {"expr": "a" + " / b" * 12}}
    write("configs/t.yaml", json.dumps({"table": "t", "id": "id", "fields": fields}))
    store.load("t.csv")
    assert [store.get("t", id)["c"] for id in "12"] == ["1.5", None]


@pytest.mark.parametrize("terms", [100, 300])
def test_a_sum_that_is_too_long_is_refused_with_a_hint_that_works(store, terms, full_stack):
    def load(expr):
        fields = {"id": {}, "a": {"type": "decimal"}, "c": {"expr": expr}}
        write("configs/t.yaml", json.dumps({"table": "t", "id": "id", "fields": fields}))
        store.load(write("t.csv", "id,a\n1,1.5\n"))

    with pytest.raises(etl.UsageError, match=r"(?s)nested too deeply.*brackets around every 50"):
        load("+".join("a" * terms))
    load("+".join([f"({'+'.join('a' * 50)})"] * (terms // 50)))
    assert store.get("t", "1")["c"] == f"{1.5 * terms}"
