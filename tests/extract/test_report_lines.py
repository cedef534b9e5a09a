"""Titles, headings, totals and balances that are as wide as a row must not pass for rows, or hide one."""

import re
import shlex
from pathlib import Path

import pytest

import etl

ITEMS = "Apple,kg,3\nPear,kg,4\n{}Leek,box,5\nKale,kg,9\n"
LEDGER = (
    '2024-05-02,"Canteen, north",-7.50,92.50\n2024-05-03,Kiosk,-2.50,90.00\n2024-05-06,Wages,900.00,990.00\n'
)
LEDGER += "2024-05-07,Rent,-500.00,490.00\n"
MONEY = "Date,Payee,Amount,Balance\n"
STOCK = "item,unit,qty\n"
CODED = "sku,name,qty\nA-1,Apple,3\nA-2,Pear,4\n{}B-1,Leek,5\nB-2,Kale,9\n"

AMONG_ROWS = [
    STOCK + "Fruit,,\n" + ITEMS.format("Vegetables,,\n"),
    STOCK + '"Fruit, fresh",,\n' + ITEMS.format(",,\nVegetables,,\n"),
    STOCK + ITEMS.format("\nVegetables,,\n"),
    STOCK + ITEMS.format("Vegetables:,,\n"),
    STOCK + ITEMS.format("** Vegetables **,,\n"),
    STOCK + ITEMS.format("[Vegetables],,\n"),
    CODED.format("Vegetables,,\n"),
    CODED.format("Aisle 2,,\n"),
    CODED.format("Vegetables,,\n").replace("B-2,Kale,9", "B-2,,\nB-3,Kale,9").replace("A-1,Apple,3\n", ""),
    "item,qty\nFRUIT,\nApple,3\nPear,4\nVEGETABLES,\nLeek,5\nKale,9\n",
    STOCK + "Total,,21\n" + ITEMS.format(""),
    STOCK + "All items,kg,21\n" + ITEMS.format(""),
    STOCK + ",,21\n" + ITEMS.format(""),
    STOCK + ITEMS.format("Subtotal,,7\n") + "Subtotal,,14\n",
    STOCK + ITEMS.format("Total fruit,,7\n") + "Total vegetables,,14\n",
    MONEY + ",Opening balance,,100.00\n" + LEDGER + ",Closing balance,,490.00\n",
    MONEY + "2024-05-01,Balance brought forward,,100.00\n" + LEDGER,
    MONEY + LEDGER + "2024-05-31,Closing Balance as of 31 May,0.00,490.00\n",
    MONEY + LEDGER + "2024-05-31,Ending balance March 2024,0.00,490.00\n",
    MONEY + LEDGER + "2024-05-31,Closing balance carried forward,0.00,490.00\n",
    MONEY + LEDGER + "Endsaldo:,490.00,,\n",
    MONEY + LEDGER + "2024-05-31,Closing balance checking,,490.00\n",
    "day,who,sum\nMay 2024,,\n1 May,Al,3\n2 May,Bo,4\nJune 2024,,\n1 June,Cy,5\n2 June,Di,9\n",
]
LOOKALIKES = [
    STOCK + ITEMS.format("Quince,,\n"),
    STOCK + "Quince,,\n" + ITEMS.format(""),
    STOCK + "Total Wine,kg,20\n" + ITEMS.format(""),
    CODED.format("A-3,,\n"),
    "film,year\nAlien,1979\nRocky,1976\nDune: Three,\nHeat,1995\nJaws,1975\n",
    "name,phone,city\nAl,,\nBo,555-0101,Oslo\nCy,,\nDi,555-0102,\nEd,,Bern\n",
    MONEY + "2024-05-01,Opening balance,100.00,100.00\n" + LEDGER,
    MONEY + LEDGER + "2024-05-08,Final balance payment for invoice 1042,-90.00,400.00\n",
    MONEY + LEDGER + "2024-05-08,Final Balancer Ltd,-90.00,400.00\n",
    "key,en,de\ncart,Cart,Korb\npay,Pay,Zahlen\ntax,Tax,Steuer\nsub,Subtotal,Zwischensumme\n",
    "name,parent\nFruit,\nApple,Fruit\nPear,Fruit\nRoots,\nBeet,Roots\nYam,Roots\n",
    "email,name\nal1@example.org,Al\ninfo@example.org,\ncy3@example.org,Cy\ndi4@example.org,Di\n",
    "day,kind,sum\n" + "".join(f"2024-05-0{n},Closing balance,{n}0\n" for n in range(1, 6)),
    "name,parent,rank\nFruit,,\nApple,Fruit,1\nPear,Fruit,2\nRoots,,\nBeet,Roots,1\nYam,Roots,2\n",
    "account,parent\nAssets,\n1000 Cash,Assets\n1100 Bank,Assets\n1200 Stock,Assets\n",
    "country,gdp,pop\nAfghanistan,,\nAlbania,18,3\nAlgeria,190,44\nAndorra,,\nAngola,106,35\nAruba,3,1\n",
    "who,q1,q2\nR7,,\nR2,yes,no\nR3,no,no\nR4,,\nR5,yes,yes\nR6,no,yes\n",
    "key,value,kind\nproxy,,\nport,p,int\nhost,a,text\nmotd,,\ndebug,d,bool\nuser,b,text\n",
    "key,value\ntimeout,long\nHTTP_PROXY,\nretries,few\nNO_PROXY,\ncolour,red\nmode,fast\n",
    "country,gdp\nFrance,3\nUAE,\nSpain,2\nItaly,2\nUSA,\nChile,1\nPeru,1\n",
    "room,floor,seats\nRoom 101,1,10\nRoom 102,1,12\nLobby,,\nRoom 201,2,8\nRoom 202,2,20\n",
    "name,kind\nmain,func\n__init__,\nrun,func\nstop,func\ngo,func\n",
    "key,en,de\ncart,Cart,Korb\nsum,Subtotal,\npay,Pay,Zahlen\ntax,Tax,Steuer\n",
    "id,term\n1,Accrual\n2,Asset\n3,Closing balance\n4,Debit\n",
    "column,type,length\nid,int,4\nsubtotal,decimal,9\ntax,decimal,9\nnote,text,200\n",
    "day,payee,kind,sum\n2024-05-01,Starting Balance,,90\n" + "2024-05-02,Shop,Food,-5\n" * 4,
    MONEY + LEDGER + "2024-05-08,Final balance due,-90.00,400.00\n",
    MONEY + LEDGER + "2024-05-08,Closing balance marked as paid,-90.00,400.00\n",
]
ONE_SIGN = [
    CODED.format("GIFTCARD,,\n"),
    STOCK + "Quince,,\n" + ITEMS.format("Medlar,,\n"),
    STOCK + ITEMS.format("[Unknown],,\n"),
    STOCK + ITEMS.format("\nMedlar,,\n"),
    STOCK + "Total Gym,box,21\n" + ITEMS.format(""),
    MONEY + LEDGER + "2024-05-08,Final balance,-90.00,400.00\n",
]
SURE_SIGNS = [
    CODED.format("Roots,,\n").replace("qty\n", "qty\nFruit,,\n"),
    STOCK + "FRUIT,,\n" + ITEMS.format("ROOTS,,\n"),
    STOCK + ITEMS.format("Vegetables:,,\n"),
    STOCK + "Total,,21\n" + ITEMS.format(""),
    STOCK + "All items,kg,1018\n" + ITEMS.format("").replace(",3", ",1000"),
    STOCK + ITEMS.format("Subtotal,,7\n"),
    MONEY + ",Opening balance,,100.00\n" + LEDGER,
    "day,what,paid,got,left\n" + "1 May,Shop,5,,90\n2 May,Pay,,5,95\n" * 2 + "31 May,Closing balance,,,95\n",
]


def write_mapping(write, content, more=""):
    """Write a mapping that any line fits: every field is text, and the rows are numbered."""
    fields = "".join(f"{name}: {{}}, " for name in content.partition("\n")[0].split(","))
    write(
        "configs/t.yaml", f"table: t\nid: n\nfields: {{{fields}n: {{type: int, row_number: true}}}}\n{more}"
    )


def assert_stops_with_a_pattern(cli, client, rows=4):
    refused = cli("load", "t.csv")
    assert refused.exit_code == 3 and not client.keys("t:*")
    flag = shlex.split(re.search("--skip '[^']*'", " ".join(refused.stderr.split()))[0])
    assert f"t: {rows} read, {rows} added" in cli("load", "t.csv", *flag).stdout


@pytest.mark.parametrize(
    "content",
    [
        *AMONG_ROWS,
        "email\na@example.org\nb@example.org\nc@example.org\nd@example.org\n\n(4 rows affected)\n",
        "name\nAl\nBo\nCy\nDi\nEND OF REPORT\n",
        "name\nAl\nBo\nCy\nDi\nTotal: 4\n",
        "name\nAl\nBo\nCy\nDi\n\nKeep this list private\n",
        "name,,\nAl,,\nBo,,\nCy,,\nDi,,\nSource: the office,,\n",
        "Staff,,\nWho,Where,Colour\nAl,Lyon,Red\nBo,Oslo,Blue\nCy,Rome,Green\nDi,Bern,Black\n",
    ],
)
def test_the_load_stops_with_a_pattern_that_leaves_just_the_rows(cli, client, write, content):
    write("t.csv", content)
    assert_stops_with_a_pattern(cli, client)


@pytest.mark.parametrize("content", AMONG_ROWS)
def test_a_written_mapping_stops_at_them_too(cli, client, write, content):
    write("t.csv", content)
    write_mapping(write, content)
    assert_stops_with_a_pattern(cli, client)


@pytest.mark.parametrize("line", ["Total,kg,{}", "All items,kg,{}", ",,{}", "Carried forward,,7"])
def test_they_are_found_in_a_long_file(cli, client, write, line):
    rows = [f"I{n},kg,{n}" for n in range(1200)]
    rows.insert(0 if "{}" in line else 40, line.format(sum(range(1200))))
    write("t.csv", STOCK + "\n".join([*rows, ""]))
    write_mapping(write, STOCK)
    assert_stops_with_a_pattern(cli, client, "1,200")


@pytest.mark.parametrize("header", ["name,,,", "Kunde,,,", "first_nm,,,", "Report\n\nname,,,", "name,,,\n"])
@pytest.mark.parametrize("first", ["Al,Lyon,red,3", "Al,Lyon,red,n/a", "Al,Lyon,,"])
def test_a_header_with_few_names_is_no_title(read, header, first):
    with pytest.raises(etl.DataError, match="may be a title, or a header"):
        read(f"{header}\n{first}\nBo,Oslo,blue,4\nCy,Rome,green,5\nDi,Bern,black,6\n", mapping=None)


@pytest.mark.parametrize("title", ["Stock,,", "Sales,,", "Shop,May 2024,\n", "What we have in the shop,,"])
def test_a_padded_title_is_passed_over(read, title):
    assert len(read(f"{title}\n{STOCK}{ITEMS.format('')}", mapping=None).rows) == 4


def with_note(table, line, column):
    """Save a table as a spreadsheet does when one line has a note in a column beside it."""
    rows = [row.split(",") for row in table.splitlines()]
    rows = [row + [""] * (column - len(row)) for row in rows]
    rows[line - 1][-1] = "check this"
    return "".join(",".join(row) + "\n" for row in rows)


@pytest.mark.parametrize("title", ["", "Stock of the shop\n"])
@pytest.mark.parametrize("header", ["item,unit", "item,unit,qty"])
@pytest.mark.parametrize("column", [5, 10, 26])
def test_a_note_beside_the_table_does_not_make_its_header_a_title(read, title, header, column):
    width = header.count(",") + 1
    items = [line.split(",")[:width] for line in ITEMS.format("").splitlines()]
    table = f"{title}{header}\n" + "".join(",".join(item) + "\n" for item in items)
    rows = read(with_note(table, 3 + bool(title), column), mapping=None).rows
    assert [list(row[:width]) for row in rows] == items
    assert [row[width:] for row in rows] == [(None,), ("check this",), (None,), (None,)]


@pytest.mark.parametrize("column", [40, 5_000])
@pytest.mark.parametrize("written", [False, True])
def test_a_note_far_from_the_table_makes_only_its_own_row_bad(store, write, column, written):
    if written:
        write_mapping(write, STOCK + ITEMS.format(""))
    with pytest.raises(etl.DataError, match="1 bad row") as raised:
        store.load(write("t.csv", with_note(STOCK + ITEMS.format(""), 3, column)))
    [problem] = raised.value.problems
    assert problem.line == 3
    assert f"has a value in column {column:,}, but the header ends at column 3" in str(problem)


@pytest.mark.parametrize(
    "content",
    [
        *LOOKALIKES,
        "name\nAl\nBo\nCy\nDi\nMary Jane Watson\n",
        "shoe\nAir\nMercurial\nPredator\nCopa\nTotal 90\n",
        "remark\nNote: one\nNote: two\nNote: three\nNote: four\nNote: five\nNote: six\n",
    ],
)
def test_a_row_that_only_resembles_such_a_line_is_loaded(read, content):
    assert len(read(content, mapping=None).rows) == content.count("\n") - 1


@pytest.mark.parametrize("content", LOOKALIKES)
def test_a_written_mapping_loads_such_a_row_too(store, write, content):
    write_mapping(write, content)
    assert store.load(write("t.csv", content)).added == content.count("\n") - 1


def load_one_row(cli, write, content):
    """Load a table with the columns of this content, and then put the content in the file's place."""
    header = content.partition("\n")[0]
    write_mapping(write, content)
    assert cli("load", write("t.csv", f"{header}\n{header.lower()}s\n")).exit_code == 0
    write("t.csv", content)


@pytest.mark.parametrize("content", ONE_SIGN)
def test_a_table_that_was_loaded_before_gets_only_a_note_for_one_sign(cli, client, write, content):
    load_one_row(cli, write, content)
    loaded = cli("load", "t.csv")
    assert loaded.exit_code == 0 and re.search("t.csv: line [0-9]: .* looks like", loaded.stdout)
    assert len(client.keys("t:*")) == len([line for line in content.splitlines()[1:] if line])


@pytest.mark.parametrize("content", SURE_SIGNS)
def test_a_table_that_was_loaded_before_still_stops_at_sure_signs(cli, client, write, content):
    load_one_row(cli, write, content)
    refused = cli("load", "t.csv")
    assert refused.exit_code == 3 and "only_rows" in refused.stderr and len(client.keys("t:*")) == 1


def test_ids_that_add_up_make_no_total(store, write):
    write("configs/t.yaml", "table: t\nid: id\nfields: {id: {type: int}, name: {}}\n")
    assert store.load(write("t.csv", "id,name\n9,Total Care\n2,Floss\n3,Brush\n4,Paste\n")).added == 4


def test_a_cell_of_several_lines_does_not_set_the_next_row_apart(store, write):
    assert store.load(write("t.csv", 'name,note\nAl,"a\nb"\nBo,\nCy,x\nDi,y\nEd,z\n\n')).added == 5


def test_a_mapping_can_say_that_such_lines_are_rows(cli, write):
    write("t.csv", STOCK + "Total,,21\n" + ITEMS.format(""))
    assert "1 choice left open" in cli("init", "t.csv").output
    draft = Path("configs/t.yaml").read_text()
    assert "csv: {only_rows: true}" in draft and "csv: {only_rows: true}" in cli("load", "t.csv").stderr
    write("configs/t.yaml", draft + "csv: {only_rows: true}\n")
    assert "t: 5 read, 5 added" in cli("load", "t.csv").stdout


@pytest.mark.parametrize(
    ("more", "flags", "exit_code"),
    [
        ("fields: {sku: {}, name: {required: true}, qty: {}}", ["--max-errors", "1"], 4),
        ("fields: {sku: {}, name: {}, qty: {}}\nwhere: qty IS NOT NULL", [], 0),
    ],
)
def test_a_heading_that_the_mapping_keeps_out_stops_nothing(cli, client, write, more, flags, exit_code):
    write("configs/t.yaml", f"table: t\nid: sku\n{more}\n")
    assert cli("load", write("t.csv", CODED.format("Vegetables,,\n")), *flags).exit_code == exit_code
    assert sorted(client.keys("t:*")) == ["t:A-1", "t:A-2", "t:B-1", "t:B-2"]


def test_a_row_that_the_table_holds_is_not_questioned(cli, write):
    write("configs/t.yaml", "table: t\nid: sku\nfields: {sku: {}, name: {}, qty: {}}\n")
    assert cli("load", write("t.csv", CODED.format("MISC,Other,1\n"))).exit_code == 0
    assert "1 changed" in cli("load", write("t.csv", CODED.format("MISC,,\n"))).stdout
