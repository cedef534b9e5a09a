"""Rows with many mixes of decimal places are computed together, and get what each would get alone."""

import json
import random

import pytest

import etl
from etl import tuning
from tests.support import dump, write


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
    monkeypatch.setattr(tuning, "EXPRESSION_GROUPS", 1_000)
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
