import gzip
import io
import sys
from datetime import date, datetime
from pathlib import Path

import duckdb
import openpyxl
import pytest

from etl.errors import DataError, UsageError

ROWS = [("1", "Zoë", "Lyon"), ("2", "a\nb", None)]
JSON_LINES = '{"id": 1, "name": " Zoe\\u0308", "city": "Lyon"}\n\n{"name": "a\\r\\nb", "id": 2}'
VALUES = "table: people\nid: id\nfields: {id: {}}\n"


def parquet(select):
    duckdb.connect().execute(f"COPY ({select}) TO 'made.parquet'")
    return Path("made.parquet").read_bytes()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet() if number else book.active
        for row in rows:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


FORMATS = {
    "csv": (lambda: 'id,name,city\n1,Zoë,Lyon\n2,"a\nb",\n'.encode(), [2, 3]),
    "jsonl": (JSON_LINES.encode, [1, 3]),
    "parquet": (
        lambda: parquet("FROM (VALUES (1, 'Zoë', 'Lyon'), (2, 'a\nb', '')) t(id, name, city)"),
        [1, 2],
    ),
    "xlsx": (
        lambda: workbook(
            [[], ["People"], [None, "ID", "Name", "City"], [None, 1, "Zoë", "Lyon"], [], [None, 2, "a\nb"]]
        ),
        [4, 6],
    ),
}


@pytest.mark.parametrize("way", ["file", "gzip", "stdin"])
@pytest.mark.parametrize("format", FORMATS)
def test_every_source_gives_the_same_cells(read, monkeypatch, format, way):
    make, lines = FORMATS[format]
    if way == "stdin":
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(make())))
        result = read(None, name="-")
    elif way == "gzip":
        result = read(gzip.compress(make()), name=f"people.{format}.gz")
    else:
        result = read(make(), name=f"people.{format}")
    assert (result.rows, result.lines) == (ROWS, lines)
    assert result.cells.delimiter == ("," if format == "csv" else None)


def test_stdin_needs_a_table(read, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"id\n1\n")))
    with pytest.raises(UsageError, match="--table"):
        read(None, name="-", mapping=None)


def test_json_values_lose_nothing(read):
    same = [
        "18.00",
        "0.1234567890123456789012",
        "123456789012345678901234567890",
        "7e400",
        "true",
        '{"a":[1.10,null]}',
    ]
    content = "".join(f'{{"id": {value}}}\n' for value in [*same, "1.5e3"])
    assert read(content, name="a.jsonl", mapping=VALUES).rows == [(value,) for value in [*same, "1500"]]


@pytest.mark.parametrize("line", ['{"id": 2', "[1]", '{"id":' + "[" * 100_000], ids=range(3))
def test_a_line_that_is_no_object_is_refused(read, line):
    with pytest.raises(DataError, match="line 2: this line is not one JSON object"):
        read('{"id": 1}\n' + line, name="a.jsonl", mapping=VALUES)


def test_a_merge_does_not_clear_a_field_whose_key_is_absent(read):
    with pytest.raises(DataError, match="line 3, column city"):
        read(JSON_LINES, name="a.jsonl", merge=True)
    delta = '{"id": 1, "city": null, "op": "U"}\n{"id": 2, "op": "D"}'
    assert read(delta, name="a.jsonl", more="op: {from: op, delete: [D]}", merge=True).cells.count == 2


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("18.00::DECIMAL(9, 2)", "18.00"),
        ("0.1::DOUBLE", "0.1"),
        ("0.1::FLOAT", "0.1"),
        ("18::DOUBLE", "18"),
        ("-1.25e-7", "-0.000000125"),
        ("1.5e22", "15000000000000000000000"),
        ("true", "true"),
        ("DATE '2024-01-31'", "2024-01-31"),
        ("TIMESTAMP '2024-01-31 09:30:00.5'", "2024-01-31T09:30:00.5"),
        ("TIMESTAMPTZ '2024-01-31 09:30:00+02'", "2024-01-31T07:30:00Z"),
        ("{a: [1, 2]}", '{"a":[1,2]}'),
    ],
)
def test_parquet_values_become_plain_text(read, value, text):
    assert read(parquet(f"SELECT {value} AS id"), name="a.parquet", mapping=VALUES).rows == [(text,)]


def test_spreadsheet_values_become_plain_text(read):
    values = {
        0.1 + 0.2: "0.3",
        1200: "1200",
        1e-7: "0.0000001",
        "007": "007",
        True: "true",
        "#DIV/0!": "#DIV/0!",
    }
    values |= {date(2024, 1, 31): "2024-01-31", datetime(2024, 1, 31, 9, 30): "2024-01-31T09:30:00"}
    result = read(workbook([], [["id"], *zip(values)], [["other"]]), name="a.xlsx", mapping=VALUES)
    assert result.rows == list(zip(values.values()))
    assert "3 sheets" in result.extract.notes[0]


def test_a_cover_sheet_is_passed_over(read):
    content = workbook([["Read me"], ["Exported monthly"]], [["id", "name"], [1, "Al"]])
    assert read(content, name="a.xlsx", mapping=VALUES).rows == [("1",)]


def test_a_sheet_past_the_limit_is_refused(read):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "id", "stray"
    book.save("a.xlsx")
    with pytest.raises(DataError, match="XFD1000000"):
        read(None, name="a.xlsx")


def test_spreadsheets_name_their_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(UsageError, match="xlsx extra"):
        read(workbook([["id"]]), name="a.xlsx")


@pytest.mark.parametrize("format", ["parquet", "xlsx"])
def test_a_cut_off_file_is_bad_data(read, format):
    with pytest.raises(DataError, match="can't be read"):
        read(FORMATS[format][0]()[:-30], name=f"a.{format}")
