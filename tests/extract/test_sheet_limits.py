"""A sheet that would fill the memory is refused before it is read."""

import struct
import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter

from etl import limits, tuning

TABLE = {(1, 1): "id", (1, 2): "name", (2, 1): "a", (2, 2): "Al"}


def xlsx(cells):
    book = openpyxl.Workbook()
    for (row, column), value in cells.items():
        book.active.cell(row, column, value)
    book.save("t.xlsx")
    return "t.xlsx"


def ods(cells):
    """Write the gaps as repeated cells and rows, as LibreOffice does, also up to the sheet's far edges."""

    def gap(kind, count, inside=""):
        tag = "table:table-row" if kind == "rows" else "table:table-cell"
        return f'<{tag} table:number-{kind}-repeated="{count}">{inside}</{tag}>' if count else ""

    body, last_row = "", 0
    for row in sorted({row for row, _ in cells}):
        body += gap("rows", row - last_row - 1, gap("columns", 1024)) + "<table:table-row>"
        last_row, last_column = row, 0
        for column in sorted(column for its_row, column in cells if its_row == row):
            body += gap("columns", column - last_column - 1)
            body += (
                f'<table:table-cell office:value-type="string" office:string-value="{cells[row, column]}"/>'
            )
            last_column = column
        body += gap("columns", 1024 - last_column) + "</table:table-row>"
    body += gap("rows", 2**20 - last_row, gap("columns", 1024))
    spaces = " ".join(
        f'xmlns:{it}="urn:oasis:names:tc:opendocument:xmlns:{it}:1.0"' for it in ("office", "table")
    )
    with zipfile.ZipFile("t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Sheet">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return "t.ods"


def xls(*sheets):
    """Write a compound file. A workbook of under 4,096 bytes is kept in its small sectors."""

    def record(kind, format="", *values):
        return struct.pack(f"<HH{format}", kind, struct.calcsize(f"<{format}"), *values)

    texts = sorted({text for cells in sheets for text in cells.values()})
    strings = record(0xFC, "II", len(texts), len(texts))
    for text in texts:
        # The second half of each string goes on in another record, with two bytes for a letter.
        first, second = text[: len(text) // 2].encode(), text[len(text) // 2 :].encode("utf-16-le")
        strings += record(0x3C, f"HB{len(first)}s", len(text), 0, first)
        strings += record(0x3C, f"B{len(second)}s", 1, second)
    names = [b"Sheet", b"Other", b"Third"][: len(sheets)]
    head, bodies = record(0x809, "HH12x", 0x600, 5), b""
    for name, cells in zip(names, sheets, strict=True):
        head += record(0x85, "I2xBx5s", 24 + 17 * len(sheets) + len(strings) + len(bodies), 5, name)
        bodies += record(0x809, "HH12x", 0x600, 16)
        for (row, column), text in sorted(cells.items()):
            bodies += record(0xFD, "HH2xI", row - 1, column - 1, texts.index(text))
        bodies += record(0xA)
    stream = head + strings + record(0xA) + bodies

    end, count, small = 0xFFFFFFFE, -(-len(stream) // 512), len(stream) < 4096
    table = [0xFFFFFFFD, end, end, *range(4, 3 + count), end]
    small_table = [*range(1, 8 * count), end] if small else []
    none = 0xFFFFFFFF
    # Each has a kind, a colour, two neighbours and a child in a tree, a first sector and a size.
    entries = [
        ("Root Entry", 5, 1, none, none, 1, 3 if small else end, 512 * count * small),
        ("Workbook", 2, 1, none, none, none, 0 if small else 3, len(stream)),
    ]
    header = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + struct.pack(
        "<16x5H10x9I", 0x3E, 3, 0xFFFE, 9, 6, 1, 1, 0, 4096, 2, 1, end, 0, 0
    )
    listing = b"".join(
        struct.pack("<64sHBB3I36xII4x", name.encode("utf-16-le"), 2 * len(name) + 2, *rest)
        for name, *rest in entries
    )
    tables = [struct.pack(f"<{len(it)}I", *it).ljust(512, b"\xff") for it in (table, small_table)]
    parts = [header.ljust(512, b"\xff"), tables[0], listing.ljust(512, b"\0"), tables[1]]
    Path("t.xls").write_bytes(b"".join(parts) + stream.ljust(512 * count, b"\0"))
    return "t.xls"


def xlsx_with_shared_strings(cells):
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        for (row, column), value in cells.items():
            sheet.write(row - 1, column - 1, value)
    return "t.xlsx"


each_kind = pytest.mark.parametrize("saved", [xlsx, ods, xls])


def test_the_sheets_of_an_xls_file_count_together(cli):
    result = cli("load", xls(TABLE, {**TABLE, (65_536, 256): "x"}))
    assert result.exit_code == 3 and "'Other' reaches to cell IV65536, past the limit" in result.stderr
    stray = {**TABLE, (10_000, 200): "x"}
    result = cli("load", xls(TABLE, stray, stray))
    assert result.exit_code == 3 and "with the other sheets is past the limit" in result.stderr


@pytest.mark.parametrize(("at", "byte"), [(30, 40), (31, 255), (48, 99)])
def test_an_xls_file_with_a_damaged_head(cli, at, byte):
    data = bytearray(Path(xls(TABLE)).read_bytes())
    data[at] = byte
    Path("t.xls").write_bytes(data)
    result = cli("load", "t.xls")
    assert result.exit_code == 3 and "can't be read as a spreadsheet" in result.stderr


@pytest.mark.parametrize("saved", [xlsx_with_shared_strings, xls])
def test_a_shared_string_counts_for_each_cell_that_has_it(cli, client, saved, monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 1_000_000)
    monkeypatch.setattr(tuning, "SHEET_TEXT_UNCOUNTED", 0)

    def repeated(rows):
        return TABLE | {
            (n, at): "x" * 5_000 if at == 2 else f"k{n}" for n in range(3, rows + 3) for at in (1, 2)
        }

    result = cli("load", saved(repeated(205)))
    assert result.exit_code == 3 and "past the limit of 1 MB" in result.stderr
    assert cli("load", saved(repeated(195))).exit_code == 0
    assert client.hstrlen("t:k3", "name") == 5_000


@pytest.mark.parametrize("saved", [xlsx, ods])
def test_a_stray_cell_far_from_the_table(cli, saved):
    result = cli("load", saved({**TABLE, (900_000, 99): "x"}))
    assert result.exit_code == 3
    assert "'Sheet' reaches to cell CU900000, past the limit of 3,000,000 cells" in result.stderr


@each_kind
def test_the_limit_counts_only_up_to_the_last_filled_cell(cli, saved, monkeypatch):
    monkeypatch.setattr(limits, "SHEET_CELLS", 4)
    assert cli("load", saved(TABLE)).exit_code == 0
    result = cli("load", saved({**TABLE, (3, 1): "b"}))
    assert result.exit_code == 3 and "cell B3, past the limit of 4 cells" in result.stderr


@each_kind
def test_a_sheet_that_the_memory_cannot_hold(cli, saved, monkeypatch):
    monkeypatch.setattr(tuning, "SHEET_CELL_BYTES", 10**15)
    result = cli("load", saved(TABLE))
    assert result.exit_code == 1 and "MB of memory" in result.stderr and "as CSV" in result.stderr
