"""JSON, Parquet, workbooks, archives and folders of parts."""

import bisect
import gzip
import io
import json
import os
import subprocess
import sys
import unicodedata
import zipfile
from datetime import date, datetime, timedelta
from pathlib import Path

import duckdb
import openpyxl
import pytest

from etl.errors import DataError, GuardError, UsageError
from etl.extract.formats.plain_copy import BLANKS
from tests.support import ETL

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


def zipped(members):
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return saved.getvalue()


FORMATS = {
    "json": (
        lambda: json.dumps(
            [dict(zip(("id", "name", "city"), row, strict=True)) for row in ROWS], indent=2
        ).encode(),
        [1, 2],
    ),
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


@pytest.mark.parametrize("way", ["file", "gzip", "zip", "stdin"])
@pytest.mark.parametrize("format", FORMATS)
def test_every_source_gives_the_same_cells(read, monkeypatch, format, way):
    make, lines = FORMATS[format]
    if way == "stdin":
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(make())))
        result = read(None, name="-")
    elif way == "zip":
        members = {f"out/all.{format}": make(), "README.txt": "x", f"__MACOSX/out/._all.{format}": "x"}
        result = read(zipped(members), name="people.zip")
    elif way == "gzip":
        result = read(gzip.compress(make()), name=f"people.{format}.gz")
    else:
        result = read(make(), name=f"people.{format}")
    assert (result.rows, result.lines) == (ROWS, lines)
    assert result.cells.delimiter == ("," if format == "csv" else None)
    assert (result.cells.piped, result.cells.final_line_end) == (way == "stdin", format == "csv" or None)


def test_stdin_needs_a_table(read, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"id\n1\n")))
    with pytest.raises(UsageError, match="table=NAME"):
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
def test_a_line_that_is_no_object_is_refused(read, line, full_stack):
    with pytest.raises(DataError, match="line 2: this line is not one JSON object"):
        read('{"id": 1}\n' + line, name="a.jsonl", mapping=VALUES)


def test_the_first_depth_that_cannot_be_read_is_refused(read, full_stack):
    def is_refused(depth):
        try:
            read(f'{{"id":{"[" * depth}{"]" * depth}}}', name="a.jsonl", mapping=VALUES)
        except DataError:
            return True
        return False

    assert 500 < bisect.bisect(range(100_000), False, key=is_refused) < 100_000


def test_a_merge_does_not_clear_a_field_whose_key_is_absent(read):
    with pytest.raises(DataError, match="line 3, column city"):
        read(JSON_LINES, name="a.jsonl", merge=True)
    delta = '{"id": 1, "city": null, "op": "U"}\n{"id": 2, "op": "D"}'
    assert read(delta, name="a.jsonl", more="op: {from: op, delete: [D]}", merge=True).cells.count == 2


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("18.00::DECIMAL(9, 2)", "18.00"),
        ("-0.5::DECIMAL(3, 3)", "-0.500"),
        ("'abc'::BLOB", "abc"),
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
    values |= {timedelta(hours=37, minutes=30): "37:30:00"}
    result = read(workbook([], [["id"], *zip(values)], [["other"]]), name="a.xlsx", mapping=VALUES)
    assert result.rows == list(zip(values.values()))
    assert "3 sheets" in result.extract.notes[0]


def test_a_cover_sheet_is_passed_over(read):
    content = workbook([["Read me"], ["Exported monthly"]], [["id", "name"], [1, "Al"]])
    assert read(content, name="a.xlsx", mapping=VALUES).rows == [("1",)]


@pytest.mark.parametrize("far", ["XFD1000000", "CU1000000"])
def test_a_sheet_past_the_limit_is_refused(read, far):
    book = openpyxl.Workbook()
    book.active["A1"], book.active[far] = "id", "stray"
    book.save("a.xlsx")
    with pytest.raises(DataError, match=far):
        read(None, name="a.xlsx")


def test_spreadsheets_name_their_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(UsageError, match="xlsx extra"):
        read(workbook([["id"]]), name="a.xlsx")


@pytest.mark.parametrize("format", ["parquet", "xlsx"])
def test_a_cut_off_file_is_bad_data(read, format):
    with pytest.raises(DataError, match="can't be read"):
        read(FORMATS[format][0]()[:-30], name=f"a.{format}")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (zipped({"a.csv": "id\n1\n", "b.csv": "id\n2\n"}), "2 files of data"),
        (zipped({"a.csv": "id\n1\n"})[:-9], "cut off"),
    ],
    ids=["two files", "cut off"],
)
def test_a_zip_must_hold_one_whole_file(read, content, reason):
    with pytest.raises(DataError, match=reason):
        read(content, name="a.zip")


@pytest.mark.parametrize(
    ("content", "reason"), [('[{"id": 1}, {"id"', "cut off"), ('[{"id": 1}, 2]', "line 2")]
)
def test_a_json_array_must_hold_whole_objects(read, content, reason):
    with pytest.raises(DataError, match=reason):
        read(content, name="a.json", mapping=VALUES)


def test_a_folders_json_and_zip_files_are_read_only_where_a_source_names_them(store, write):
    write("in/a.csv", "id\n1\n")
    write("in/people.json", '[{"id": 1}]')
    write("in/boxes.zip", zipped({"all.csv": "id\n1\n"}))
    write("configs/people.yaml", VALUES + "source: people.csv")
    assert [summary.table for summary in store.load("in")] == ["a"]
    write("configs/people.yaml", VALUES + "source: people*.json")
    write("configs/boxes.yaml", VALUES.replace("people", "boxes") + "source: boxes.zip")
    assert [summary.table for summary in store.load("in")] == ["a", "boxes", "people"]


NESTED = (
    "table: people\nid: id\nfields: {id: {}, status: {from: request.status}, os: {from: request.by.os}}\n"
)


def test_from_reads_a_nested_key(read):
    rows = [("1", "200", "linux"), ("2", None, None)]
    lines = '{"id": 1, "request": {"status": 200, "by": {"os": "linux"}}}\n{"id": 2, "request": null}\n'
    assert read(lines, name="a.jsonl", mapping=NESTED).rows == rows
    struct = parquet("FROM (VALUES (1, {status: 200, 'by': MAP {'os': 'linux'}}), (2, NULL)) t(id, request)")
    assert read(struct, name="a.parquet", mapping=NESTED).rows == rows
    with pytest.raises(DataError, match=r"no column request\.status"):
        read(lines.replace("status", "state"), name="a.jsonl", mapping=NESTED)


def test_typed_formats_hand_on_their_types(read):
    def declared(content, name):
        cells = read(content, name=name, mapping=VALUES).cells
        return {cells.header[position]: type for position, type in cells.declared.items()}

    columns = "1 AS id, '100' AS s, 1.50 AS d, 1.5::DOUBLE AS f, true AS b, TIMESTAMP '2024-01-31' AS t"
    expected = {"id": "int", "s": "text", "d": "decimal", "f": "float", "b": "bool", "t": "datetime"}
    assert declared(parquet(f"SELECT {columns}"), "a.parquet") == expected
    lines = '{"id": 1, "s": "1", "d": 1, "b": true, "m": 1}\n{"id": 2, "d": 1.5, "b": null, "m": "x"}\n'
    assert declared(lines, "a.jsonl") == {"id": "int", "d": "decimal", "b": "bool"}
    rows = [
        ["Title"],
        ["id", "s", "d", "t", "m"],
        [1, "1", 1, date(2024, 1, 31), 1],
        [2, "2", 1.5, None, "x"],
    ]
    assert declared(workbook(rows), "a.xlsx") == {"id": "int", "d": "decimal", "t": "date"}


def test_a_blank_row_of_a_typed_format_is_counted(read):
    found = read(parquet("FROM (VALUES ('a'), (NULL), (' '), ('b')) t(id)"), name="a.parquet", mapping=VALUES)
    assert (found.rows, found.lines, found.cells.tally.passed_over["blank"]) == ([("a",), ("b",)], [1, 4], 2)


def test_a_nul_in_a_typed_format_is_refused(read):
    with pytest.raises(DataError, match="line 2: there is a NUL"):
        read('{"id": "a"}\n{"id": "a\\u0000b"}\n', name="a.jsonl", mapping=VALUES)


def test_a_binary_column_matters_only_where_it_is_mapped(read):
    content = parquet("SELECT 1 AS id, from_hex('ff00') AS photo")
    for mapping in (VALUES, None):
        found = read(content, name="a.parquet", mapping=mapping)
        assert (found.rows, found.extract.unmapped) == ([("1",)], ["photo"])
    with pytest.raises(DataError, match="column photo: it holds binary data"):
        read(content, name="a.parquet", mapping=VALUES.replace("{}", "{}, photo: {}"))


def test_nested_times_do_not_depend_on_the_machines_zone(client, write):
    write("t.parquet", parquet("SELECT 'a' AS id, [TIMESTAMPTZ '2024-01-31 09:30:00+02'] AS times"))
    subprocess.run([*ETL, "load", "t.parquet"], env=os.environ | {"TZ": "Asia/Tokyo"}, check=True)
    assert client.hget("t:a", "times") == '["2024-01-31 07:30:00+00"]'


def test_a_sheet_can_be_chosen(cli, client, write):
    file = write("t.xlsx", workbook([["id", "name"], ["a", "Al"]], [["id", "name"], ["a", "Bo"]]))
    assert "only 'Sheet' was read" in cli("load", file).stdout
    for flags in (["--sheet", "sheet1"], [], ["--sheet", "2"]):
        assert cli("load", file, *flags).exit_code == 0
        assert client.hget("t:a", "name") == "Bo"
    missing = cli("load", file, "--sheet", "Prices")
    assert (missing.exit_code, "Sheet, Sheet1" in missing.stderr) == (2, True)
    assert cli("init", file, "--sheet", "Sheet1", "--table", "u").exit_code == 0
    assert cli("load", file, "--table", "u").exit_code == 0
    assert client.hget("u:a", "name") == "Bo"


def test_a_formula_with_no_saved_result_stops_where_its_column_is_read(read):
    content = workbook([[None, "id", "twice"], [None, 1, 2], [None, 2, "=B3*2"]])
    assert read(content, name="a.xlsx", mapping=VALUES).rows == [("1",), ("2",)]
    for mapping in (None, VALUES.replace("{}", "{}, twice: {}")):
        with pytest.raises(DataError, match="cell C3 has a formula"):
            read(content, name="a.xlsx", mapping=mapping)


def test_each_row_has_the_value_of_a_merged_cell(read):
    book = openpyxl.Workbook()
    for row in [["People"], ["id", "name", "city"], [1, "Al", "Lyon"], [2, "Bo"], [3, "Cy"], [4, "Di"]]:
        book.active.append([None, *row])
    book.active.merge_cells("B1:D1")
    book.active.merge_cells("D3:D5")
    book.save("a.xlsx")
    assert [row[2] for row in read(None, name="a.xlsx").rows] == ["Lyon", "Lyon", "Lyon", None]


def test_each_named_column_has_the_value_of_a_merged_cell(read):
    book = openpyxl.Workbook()
    for row in [["id", "name", "city"], [1, "away"], [2], [3, "Cy"], ["Others"], [4, "Di", "Nice"]]:
        book.active.append([None, *row])
    book.active.merge_cells("C2:E3")
    book.active.merge_cells("B5:D5")
    book.save("a.xlsx")
    assert read(None, name="a.xlsx").rows == [
        ("1", "away", "away"),
        ("2", "away", "away"),
        ("3", "Cy", None),
        ("Others", None, None),
        ("4", "Di", "Nice"),
    ]


def test_a_formula_with_no_result_does_not_matter_on_a_skipped_line(read):
    rows = [["id", "name", "city"], [1, "Al", "Lyon"], ["Count", "=COUNTA(B2)"]]
    assert len(read(workbook(rows), name="a.xlsx", skip="^Count").rows) == 1
    with pytest.raises(DataError, match="cell B4"):
        read(workbook([*rows, [2, "=B2", "Nice"]]), name="a.xlsx", skip="^Count")


def test_merged_cells_of_an_opendocument_sheet_are_filled_too(read):
    def row(*texts, first=""):
        cells = [
            f'<table:table-cell office:value-type="string" {first * (at == 0)}>'
            f"<text:p>{text}</text:p></table:table-cell>"
            if text
            else "<table:covered-table-cell/>"
            for at, text in enumerate(texts)
        ]
        return f"<table:table-row>{''.join(cells)}</table:table-row>"

    rows = (
        row("city", "id", "name")
        + row("Lyon", "1", "Al", first='table:number-rows-spanned="2"')
        + row("", "2", "Bo")
    )
    spaces = " ".join(
        f'xmlns:{it}="urn:oasis:names:tc:opendocument:xmlns:{it}:1.0"' for it in ("office", "table", "text")
    )
    body = f'<office:spreadsheet><table:table table:name="S">{rows}</table:table></office:spreadsheet>'
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": f"<office:document-content {spaces}>"
        f"<office:body>{body}</office:body></office:document-content>",
    }
    assert read(zipped(members), name="a.ods").rows == [("1", "Al", "Lyon"), ("2", "Bo", "Lyon")]


@pytest.fixture
def sales(write):
    write("sales/_SUCCESS", "")
    write("sales/dt=2024-01-02/shop=a%2Fb/part-00000-x.snappy.parquet", parquet("SELECT 'x' AS id, 1 AS n"))
    write("sales/dt=2024-01-02/shop=a%2Fb/.part-00000-x.snappy.parquet.crc", "")
    later = parquet("SELECT 2.5 AS n, 'y' AS id, 'new' AS note")
    write("sales/dt=2024-01-03/shop=__HIVE_DEFAULT_PARTITION__/part-00000-x.snappy.parquet", later)
    return "sales"


def test_a_partitioned_folder_is_one_table_with_a_column_for_each_level(store, client, sales):
    [summary] = store.load(sales)
    assert (summary.table, summary.lines.total) == ("sales", 2)
    assert client.hgetall("sales:x") == {"id": "x", "n": "1", "dt": "2024-01-02", "shop": "a/b"}
    assert client.hgetall("sales:y") == {"id": "y", "n": "2.5", "note": "new", "dt": "2024-01-03"}


@pytest.mark.parametrize(("folder", "error"), [("_temporary", GuardError), ("_delta_log", DataError)])
def test_a_folder_whose_files_are_not_the_table_is_refused(store, sales, folder, error):
    Path(sales, folder).mkdir()
    with pytest.raises(error):
        store.load(sales)


def test_a_folder_may_wait_for_its_marker(store, write, sales):
    write("configs/sales.yaml", "table: sales\nid: id\nfields: {id: {}}\nready: _SUCCESS\n")
    assert store.load(sales).added == 2
    Path(sales, "_SUCCESS").unlink()
    with pytest.raises(GuardError, match="_SUCCESS is missing"):
        store.load(sales)


def test_text_parts_make_one_table_too(store, write):
    write("out/_SUCCESS", "")
    write("out/part-00000.csv", "id,name\na,Al\n")
    write("out/part-00001.csv", "")
    write("out/part-00002.csv", "id,name\nb,Bo\nc\n")
    [summary] = store.load("out", max_errors=1)
    assert (summary.table, summary.added, summary.problems[0][1:3]) == ("out", 2, ("out/part-00002.csv", 3))


def test_a_marker_does_not_make_one_table_of_named_files(store, write):
    write("out/_SUCCESS", "")
    for name in ("boxes", "crew"):
        write(f"out/{name}.parquet", parquet("SELECT 1 AS id"))
    assert [summary.table for summary in store.load("out")] == ["boxes", "crew"]


def test_parquet_columns_keep_their_types_from_one_load_to_the_next(store, write):
    def load(code):
        columns = f"'a' AS id, '{code}' AS size, TIMESTAMP '2024-01-31' AS seen"
        columns += ", 1e30::DOUBLE AS x, 1e-30::DOUBLE AS y"
        store.load(write("t.parquet", parquet(f"SELECT {columns}")))
        return store.get("t", "a")

    assert load("100")["size"] == "100"
    row = load("007")
    assert (row["size"], row["seen"].isoformat()[:19], row["x"]) == ("007", "2024-01-31T00:00:00", 1e30)
    assert store.sql("select sum(x * x) as big, sum(y) as small from t") == [
        {"big": 1e30 * 1e30, "small": 1e-30}
    ]


def test_typed_text_is_cleaned_as_delimited_text_is(read):
    letters = [chr(code) for code in range(1, 0xD800) if code < 0x3200 or code % 97 == 0]
    names = [form.format(it) for it in letters for form in ("{}", "e{}", "{}e", "か{0}가{0}")]
    names += ["", "a\r\nb"]
    lines = "".join(json.dumps({"id": id, "name": it, "city": "Lyon"}) + "\n" for id, it in enumerate(names))
    unified = (it.replace("\r\n", "\n").replace("\r", "\n") for it in names)
    wanted = [unicodedata.normalize("NFC", it.strip(BLANKS)) or None for it in unified]
    assert [name for _, name, _ in read(lines, name="people.jsonl").rows] == wanted
