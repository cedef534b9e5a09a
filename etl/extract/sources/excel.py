"""Spreadsheets, read by python-calamine."""

import csv
import re
import zipfile
from datetime import date, time
from decimal import Decimal
from pathlib import Path

from etl.errors import DataError, UsageError, quoted
from etl.extract import limits
from etl.extract.sources import Conversion


def convert(job: Conversion) -> None:
    file = job.text.file
    try:
        import python_calamine as calamine
    except ImportError:
        raise UsageError(
            "reading spreadsheets needs the xlsx extra",
            file=file.name,
            hint="Install it with `pip install python-calamine`, or save the sheet as CSV.",
        ) from None
    copy = file.copy_to(job.engine.path(".sheet"))
    try:
        _refuse_huge_sheets(copy, file.name)
        with calamine.CalamineWorkbook.from_path(copy) as book:
            visible = calamine.SheetVisibleEnum.Visible
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            sheet = next((sheet for sheet in sheets if sheet.start), None)
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise DataError(
            f"it can't be read as a spreadsheet ({error})",
            file=file.name,
            hint="Save it again as xlsx or CSV, without a password. Unpack a zip archive first.",
        ) from None
    with job.target.open("w", encoding="utf-8", newline="") as target:
        if sheet:
            csv.writer(target).writerows(map(_text, row) for row in sheet.iter_rows())
    if sheet and len(names) > 1:
        job.notes.append(f"{file.name} has {len(names)} sheets; only {quoted(sheet.name)} was read")


def _refuse_huge_sheets(path: Path, name: str) -> None:
    """The reader holds a sheet's whole rectangle in memory, however few of its cells are filled."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
                continue
            with archive.open(member) as sheet:
                corner = re.search(rb'dimension ref="\w+:([A-Z]{1,3})([0-9]{1,9})"', sheet.read(4096))
            if corner:
                columns = sum((letter - 64) * 26**place for place, letter in enumerate(corner[1][::-1]))
                if columns * int(corner[2]) > limits.SHEET_CELLS:
                    raise DataError(
                        f"a sheet reaches to cell {(corner[1] + corner[2]).decode()}, "
                        f"past the limit of {limits.SHEET_CELLS:,} cells",
                        file=name,
                        hint="Delete its unused rows and columns, or save it as CSV.",
                    )


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        # Spreadsheets show 15 digits; those after them are the noise of binary fractions.
        return format(Decimal(repr(value) if value.is_integer() else f"{value:.15g}").normalize(), "f")
    return value.isoformat() if isinstance(value, date | time) else str(value)
