import csv
import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wcwidth import wcswidth

from etl.cli.output import render
from etl.cli.output.table import with_bars
from etl.query.spool import Spool

TEXT = st.text(st.sampled_from('ab ,\t"\n\r=-東é\x1b\\\u2028'), max_size=5)


def printed(header, rows, format, **options):
    chunks = [list(zip(*part, strict=True)) for part in (rows[:1], rows[1:]) if part]
    return b"".join(render(header, chunks, format, **options)).decode()


@given(st.lists(st.lists(TEXT, min_size=2, max_size=2), min_size=1), st.integers(1, 2))
def test_any_text_reads_back(lines, width):
    header, *rows = [line[:width] for line in lines]
    for format, dialect in (("csv", "excel"), ("tsv", "excel-tab")):
        text = printed(header, rows, format, raw=True)
        assert [*csv.reader(io.StringIO(text, newline=""), dialect)] == [header, *rows]
    assert [[*row.values()] for row in json.loads(printed(header, rows, "json"))] == rows


def test_typed_values():
    row = [Decimal("0.00000010"), 2**70, True, None, date(1996, 7, 4), datetime(1996, 7, 4, 9, tzinfo=UTC)]
    assert printed([*"abcdef"], [row], "csv") == (
        "a,b,c,d,e,f\n0.00000010,1180591620717411303424,true,,1996-07-04,1996-07-04T09:00:00Z\n"
    )
    values = json.loads(printed([*"abcdef"], [row], "jsonl"), parse_float=Decimal).values()
    assert [*values] == [*row[:4], "1996-07-04", "1996-07-04T09:00:00Z"]
    assert printed(["a"], [[Decimal("18.00")]], "jsonl") == '{"a":18.00}\n'


@pytest.mark.parametrize("text", ["=1+1", "+33 1", "-2+3", "@SUM(A1)", "\t=1", " =1"])
def test_text_does_not_become_a_formula(text):
    assert printed([text], [["a"], [text]], "csv") == f"'{text}\na\n'{text}\n"
    assert printed([text], [[text]], "csv", raw=True) == f"{text}\n{text}\n"


def test_negative_numbers_stay_numbers():
    assert printed([*"abc"], [[-1, Decimal("-0.50"), "-7.5"]], "tsv") == "a\tb\tc\n-1\t-0.50\t-7.5\n"


def test_a_table_lines_up_and_escapes():
    rows = [["東京", 5], ["e\u0301\x1b[2J\n", Decimal("-10.25")], [None, None]]
    assert printed(["name", "n"], rows, "table").split("\n") == [
        "name             n",
        "----------  ------",
        "東京             5",
        "e\u0301\\x1b[2J\\n  -10.25",
        "",
        "",
    ]


@pytest.mark.parametrize("width", [36, 60, 80])
def test_a_table_is_cut_only_for_a_terminal_and_never_in_a_number(width):
    header, rows = [*"abcdef"], [["東" * 50, 123456789012345, "x" * 300, "y" * 20, "z" * 20, "w" * 20]]
    lines = printed(header, rows, "table", width=width).splitlines()
    assert max(map(wcswidth, lines[:3])) <= width
    assert " 123456789012345" in lines[2]
    assert ("Not shown: " in "".join(lines)) == (width < 80)
    assert printed(header, rows, "table").splitlines()[2].split() == [*map(str, rows[0])]


def test_bars_are_in_proportion_and_fit():
    lines = (
        b"".join(with_bars(["a", "count"], [["x", "東京", "z"], [40, 20, 0]], 1, 33)).decode().splitlines()
    )
    assert [line.count("█") for line in lines] == [0, 0, 20, 10, 0]
    assert max(map(wcswidth, lines)) == 33


def test_a_spool_keeps_its_order_across_memory_and_disk():
    blocks = [b"a" * 10, [("b", None)] * 50, b"c"]
    with Spool(blocks, memory=40) as spool:
        assert [*spool] == blocks
