"""A sheet that would fill the memory is refused before it is read."""

import zipfile

import openpyxl
import pytest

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


each_kind = pytest.mark.parametrize("saved", [xlsx, ods])


@each_kind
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
