"""Spreadsheets, read by python-calamine."""

import re
import zipfile
import zlib
from collections.abc import Iterable
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

from etl import limits
from etl.errors import DataError, UsageError, quoted
from etl.extract.names import slug, stem
from etl.extract.sources import Conversion

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")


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
        if zipfile.is_zipfile(copy):
            _refuse_huge_sheets(copy, file.name)
            copy = _with_errors_as_text(copy)
        with calamine.CalamineWorkbook.from_path(copy) as book:
            visible = calamine.SheetVisibleEnum.Visible
            names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
            names.sort(key=lambda name: slug(name, "") != slug(stem(file.name), ""))
            sheet = _first_table(book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
    except (
        calamine.CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        NotImplementedError,
        RuntimeError,
    ) as error:
        raise DataError(
            f"it can't be read as a spreadsheet ({error})",
            file=file.name,
            hint="Save it again as xlsx or CSV, without a password. Unpack a zip archive first.",
        ) from None
    job.write(map(_text, row) for row in (sheet.iter_rows() if sheet else ()))
    if sheet and len(names) > 1:
        job.notes.append(f"{file.name} has {len(names)} sheets; only {quoted(sheet.name)} was read")


def _first_table(sheets: Iterable["CalamineSheet"]) -> "CalamineSheet | None":
    """A sheet of one column is taken for a cover or for notes, unless there is no wider one."""
    narrow = None
    for sheet in sheets:
        if sheet.width > 1:
            return sheet
        narrow = narrow or (sheet if sheet.start else None)
    return narrow


def _with_errors_as_text(path: Path) -> Path:
    """The reader gives `#DIV/0!` as an empty cell, which would clear a field. As text, it is a bad value."""
    with zipfile.ZipFile(path) as archive:
        if not any(b't="e"' in archive.read(name) for name in filter(_SHEET.fullmatch, archive.namelist())):
            return path
        with zipfile.ZipFile(path.with_suffix(".mended"), "w") as mended:
            for name in archive.namelist():
                content = archive.read(name)
                if _SHEET.fullmatch(name):
                    content = re.sub(rb'(<(?:\w+:)?c\b[^<>]* t=)"e"', rb'\1"str"', content)
                mended.writestr(name, content)
    return path.with_suffix(".mended")


def _refuse_huge_sheets(path: Path, name: str) -> None:
    """The reader holds a sheet's whole rectangle in memory, however few of its cells are filled."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
            raise DataError(
                f"unpacked, it is larger than the limit of {limits.WORKBOOK_BYTES // 1_000_000:,} MB",
                file=name,
                hint="Save the sheet as CSV.",
            )
        for member in filter(_SHEET.fullmatch, archive.namelist()):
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
