"""Missing headers, totals, padded quotes, and a table's own export."""

import csv
import io
import random
from pathlib import Path

import pytest

import etl
from etl.extract import text
from etl.mapping.parse import bundled_paths

SAMPLES = Path(__file__).parents[2] / "data" / "CSVs"


@pytest.mark.parametrize(
    "content",
    [
        "Al,al@example.org\nBo,bo@example.org\n",
        "SKU-1,Nail\nSKU-2,Screw\nSKU-10,Bolt\n",
        "Al,Lyon,France\nBo,Lyon,France\nCy,Oslo,Norway\n",
        "Al,Lyon\nBo,Oslo\nCy,Lyon\nDi,Rome\nEd,Lyon\nFay,Bern\n",
    ],
)
def test_a_row_of_words_does_not_pass_for_the_header(read, content):
    with pytest.raises(etl.DataError, match="looks like a row, not a header"):
        read(content, mapping=None)


@pytest.mark.parametrize(
    "content",
    [
        "name,Red,Blue,Active\nAl,Red,,Active\nBo,,Blue,Inactive\nCy,Red,Blue,Active\n",
        "name,type\nid,int\nname,text\ncity,text\n",
        "region,Q1,2024\nNorth,1,2000\nSouth,2,3000\nEast,3,4000\n",
    ],
)
def test_a_header_may_resemble_its_values(read, content):
    assert len(read(content, mapping=None).rows) == 3


def test_the_summary_names_the_columns_that_inference_took(read):
    assert "columns: Al, Lyon" in read("Al,Lyon\nBo,Oslo\n", mapping=None).extract.notes


@pytest.mark.parametrize(
    "content",
    [
        "id,name,cost\n1,Al,1.10\n2,Bo,2.25\nTotal,,3.35\n",
        "id;name;cost\n1;Al;1.000,10 €\n2;Bo;-2,25 €\n;Summe:;997,85 €\n",
        'id,name,cost\n1,Al,"1,000"\n2,Bo,2\n\nGrand total,,"1,002"\n',
    ],
)
@pytest.mark.parametrize("mapping", [None, "table: t\nid: id\nfields: {id: {}, name: {}, cost: {}}\n"])
def test_a_total_that_adds_up_is_passed_over(read, content, mapping):
    found = read(content, mapping=mapping)
    assert [row[:2] for row in found.rows] == [("1", "Al"), ("2", "Bo")]
    assert found.lines == [2, 3]
    assert f"passed over line {content.count(chr(10))}, the total" in found.extract.notes[0]


def test_a_total_that_does_not_add_up_stops_inference(read):
    with pytest.raises(etl.DataError, match=r"line 4.*looks like a total"):
        read("id,name,cost\n1,Al,1\n2,Bo,2\nTotal,,9\n", mapping=None)


@pytest.mark.parametrize("last", ["Total,France,3", "Total,7,9"])
def test_a_row_may_be_called_total(read, last):
    assert read(f"name,home,size\nBP,UK,1\nEni,Italy,2\n{last}\n", mapping=None).rows[2][0] == "Total"


@pytest.mark.parametrize("seed", range(12))
def test_padding_before_quotes_goes_and_what_they_hold_stays(read, monkeypatch, seed):
    monkeypatch.setattr(text, "BLOCK_SIZE", 40)
    chance = random.Random(seed)
    bits = ["x", ",", "  ", '"', "\n", ',  "', '\n  "', "\t"]
    rows = [(str(n), *("a" + "".join(chance.choices(bits, k=6)) + "z" for _ in "12")) for n in range(30)]
    lines = [",".join('  \t"' + cell.replace('"', '""') + '"' for cell in row) for row in rows]
    if seed % 2:
        rows[9], lines[9] = ("9", '5"  "nails', "Lyon"), '9,5"  "nails,   "Lyon"'
    assert read("id,name,city\n" + "\n".join(lines) + "\n").rows == rows


def test_two_quoted_parts_in_a_padded_cell_are_refused(read):
    with pytest.raises(etl.DataError, match="text after its closing quote"):
        read('id,name,city\n1,  "Al"  "Bo",  "Lyon"\n')


def export(cli, write, table):
    return write(f"out/{table}.csv", cli("query", table, "--format", "csv", "--raw").stdout)


def test_every_bundled_table_reloads_from_its_export(cli, store, client, write):
    store.load(SAMPLES)
    tables = [path.stem for path in bundled_paths()]
    files = [export(cli, write, table) for table in tables]
    rows = [store.query(table) for table in tables]
    assert store.verify(*files).equal
    client.flushall()
    assert cli("load", "out").output.count("mapping bundled") == len(tables)
    assert [store.query(table) for table in tables] == rows


FIELDS = "table: t\nid: id\nfields: {id: {}, cost: {type: decimal}}\n"


@pytest.mark.parametrize(
    ("content", "mapping", "costs"),
    [
        ("id;cost\na;1,234\nb;2,5\n", None, ["1.234", "2.5"]),
        ("id;cost\na;1,234\nb;2,5\n", FIELDS, ["1.234", "2.5"]),
        ('id,cost\na,"1,234"\nb,"0,500"\n', FIELDS + "csv: {decimal: ','}", ["1.234", "0.500"]),
        ("id;cost\na;1,234\nb;2,500\n", FIELDS + "csv: {delimiter: ';', decimal: ','}", ["1.234", "2.500"]),
        ("1.5,a\n2,b\n", FIELDS + "csv: {columns: [cost, id]}", ["1.5", "2"]),
    ],
)
def test_an_export_reloads_whatever_form_the_table_came_in(cli, client, write, content, mapping, costs):
    if mapping:
        write("configs/t.yaml", mapping)
    for file in (lambda: write("t.csv", content), lambda: export(cli, write, "t"), lambda: "t.csv"):
        assert cli("load", file()).exit_code == 0
        assert [client.hget(f"t:{id}", "cost") for id in "ab"] == costs
        assert cli("query", "t", "--count").stdout == "2\n"


def test_a_declared_comma_still_makes_a_point_part_thousands(cli, client, write):
    write("configs/t.yaml", FIELDS + "csv: {decimal: ','}")
    assert cli("load", write("t.csv", "id,cost\na,1.234\n")).exit_code == 0
    assert client.hget("t:a", "cost") == "1234"


def test_an_inferred_table_keeps_its_delimiter(cli, store, write):
    assert cli("load", write("t.csv", "id^name\n1^Al, Jr\n"), "--delimiter", "^").exit_code == 0
    assert cli("load", write("t.csv", "id^name\n1^Al, Sr\n")).exit_code == 0
    assert store.query("t") == [{"id": "1", "name": "Al, Sr"}]
    assert store.verify(export(cli, write, "t")).equal


def test_many_respelled_columns_stay_with_their_rows(cli, write):
    names = [f"n{column}" for column in range(30)]
    rows = [[str(row), *(f"{row * column},5" for column in range(30))] for row in range(300)]
    content = "".join(";".join(row) + "\n" for row in [["id", *names], *rows])
    assert cli("load", write("wide.csv", content)).exit_code == 0
    _, *stored = csv.reader(io.StringIO(cli("query", "wide", "--format", "csv").stdout))
    assert sorted(stored) == sorted([cell.replace(",", ".") for cell in row] for row in rows)


def test_an_export_is_utf8_where_the_usual_files_are_not(cli, store, write):
    file = write("t.csv", "id;name;cost\n1;Köln;1,5\n".encode("cp850"))
    assert cli("init", file, "--encoding", "cp850").exit_code == 0
    assert cli("load", file).exit_code == 0
    assert store.get("t", 1)["name"] == "Köln"
    assert store.verify(export(cli, write, "t")).equal


def test_an_encoding_is_not_kept_to_garble_a_later_utf8_file(cli, store, write):
    file = write("t.csv", "id,name\n1,Köln\n".encode("cp1252"))
    assert cli("load", file, "--encoding", "cp1252").exit_code == 0
    assert "csv: {encoding" in cli("load", file).stderr
    assert cli("load", write("t.csv", "id,name\n1,Zürich\n")).exit_code == 0
    assert store.get("t", 1)["name"] == "Zürich"
