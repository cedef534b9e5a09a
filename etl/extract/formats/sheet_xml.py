"""Scanning a sheet's XML for what python-calamine doesn't report, or learns only once it holds the sheet."""

import re
import string
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from etl import tuning

Range = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of two corners, counted from 0."""

_XML_BLOCK_BYTES = 1 << 20
_FILLED_CELL = re.compile(rb"""r=["']([A-Z]{1,3})([0-9]{1,9})["'][^<>/]*>""")
_UNSAVED_FORMULA = re.compile(
    rb"<(?:\w+:)?c ([^<>]*)>\s*<(?:\w+:)?f\b(?:[^<>]*/>|[^<>]*>[^<>]*</[\w:]+>)\s*"
    rb"(<(?:\w+:)?v\s*/>|<(?:\w+:)?v></[\w:]+>)?\s*</(?:\w+:)?c>"
)
_SHARED_STRING = re.compile(rb"<(?:\w+:)?si\b")
_SHARED_STRING_CELL = re.compile(rb"""t=["']s["'][^<>]*>\s*<[\w:]+>([0-9]{1,9})<""")
_ODS_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"


@dataclass
class Scan:
    """What a sheet's XML shows. `rows` and `columns` reach from A1 to its last filled cells."""

    name: str
    rows: int = 0
    columns: int = 0
    filled: int = 0
    text: int = 0
    """The size of the strings that its cells share, of which each gets a copy. 0 if it is surely small."""
    unsaved: dict[int, list[str]] = field(default_factory=dict)
    """In xlsx: for each column that has some, the cells whose formulas have no saved result."""
    merges: list[Range] = field(default_factory=list)
    """In OpenDocument: the merged cells."""

    @property
    def area(self) -> int:
        return self.rows * self.columns

    @property
    def last_cell(self) -> str:
        """The name of the bottom right corner, such as `CU100`."""
        letters, left = "", self.columns
        while left:
            left, letter = divmod(left - 1, 26)
            letters = string.ascii_uppercase[letter] + letters
        return f"{letters}{self.rows}"


def scan_xlsx(workbook: Path, name: str) -> Scan:
    """Scan one sheet. In another kind of workbook it finds nothing."""
    scan = Scan(name)
    letters: set[bytes] = set()
    for block in _sheet_xml(workbook, name):
        if cells := _FILLED_CELL.findall(block):
            letters.update([column for column, _ in cells])
            scan.filled += len(cells)
            scan.rows = max(scan.rows, int(cells[-1][1]))
        for attributes, empty_result in _UNSAVED_FORMULA.findall(block) if b"f>" in block else ():
            place = _FILLED_CELL.search(attributes.replace(b"/", b"") + b">")
            if place and not (empty_result and b'"str"' in attributes):
                cell = (place[1] + place[2]).decode()
                scan.unsaved.setdefault(_column_number(place[1]) - 1, []).append(cell)
    scan.columns = max(map(_column_number, letters), default=0)
    strings = _shared_strings(workbook) if scan.filled else b""
    if scan.filled * max(map(len, strings.split(b"si>"))) > tuning.SHEET_TEXT_UNCOUNTED:
        lengths = list(map(len, _SHARED_STRING.split(strings)[1:]))
        used = (int(it) for block in _sheet_xml(workbook, name) for it in _SHARED_STRING_CELL.findall(block))
        scan.text = sum(lengths[number] for number in used if number < len(lengths))
    return scan


def _shared_strings(workbook: Path) -> bytes:
    """Return the XML of the strings that an xlsx workbook's cells can share."""
    with zipfile.ZipFile(workbook) as archive:
        members = [it for it in archive.namelist() if it.lower().endswith("sharedstrings.xml")]
        return archive.read(members[0]) if members else b""


def scan_ods(workbook: Path) -> dict[str, Scan]:
    """Scan every sheet of an OpenDocument workbook."""
    scans: dict[str, Scan] = {}
    scan, top = Scan(""), 0
    with zipfile.ZipFile(workbook) as archive, archive.open("content.xml") as xml:
        for event, element in ElementTree.iterparse(xml, ("start", "end")):
            if event == "start" and element.tag == f"{_ODS_TABLE}table":
                scan, top = Scan(element.get(f"{_ODS_TABLE}name", "")), 0
                scans.setdefault(scan.name, scan)
            elif event == "end" and element.tag == f"{_ODS_TABLE}table-row":
                top += _scan_ods_row(scan, element, top)
                element.clear()
    return scans


def _scan_ods_row(scan: Scan, row: ElementTree.Element, top: int) -> int:
    """Add a row's cells to the scan, and return how many rows it stands for."""
    height, left = _count(row, "rows-repeated"), 0
    for cell in row:
        width = _count(cell, "columns-repeated")
        rows = _count(cell, "rows-spanned")
        columns = _count(cell, "columns-spanned")
        if rows > 1 or columns > 1:
            scan.merges.append(((top, left), (top + rows - 1, left + columns - 1)))
        left += width
        if cell.get(_ODS_VALUE_TYPE):
            scan.filled += height * width
            scan.rows, scan.columns = top + height, max(scan.columns, left)
    return height


def _count(element: ElementTree.Element, name: str) -> int:
    text = element.get(f"{_ODS_TABLE}number-{name}", "")
    return int(text) if text.isdecimal() else 1


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * int(26**place) for place, letter in enumerate(letters[::-1]))


def _sheet_xml(workbook: Path, name: str) -> Iterator[bytes]:
    """Yield an xlsx sheet's XML in blocks of whole cells. Other kinds of workbook give none."""
    if not zipfile.is_zipfile(workbook):
        return
    with zipfile.ZipFile(workbook) as archive:
        members = {member.lower().replace("\\", "/"): member for member in archive.namelist()}
        if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= members.keys():
            return
        book = ElementTree.fromstring(archive.read(members["xl/workbook.xml"]))
        sheet = next((it for it in book.iterfind(".//{*}sheet") if it.get("name") == name), book)
        ids = [value for key, value in sheet.items() if key.endswith("}id")]
        for link in ElementTree.fromstring(archive.read(members["xl/_rels/workbook.xml.rels"])):
            target = str(PurePosixPath("/xl", link.get("Target", "").lower()))[1:]
            if link.get("Id") in ids and target in members:
                with archive.open(members[target]) as xml:
                    rest = b""
                    while block := xml.read(_XML_BLOCK_BYTES):
                        cut = max(block.rfind(b"</c>"), block.rfind(b":c>"), block.rfind(b"row>"))
                        end = block.index(b">", cut) + 1 if cut >= 0 else len(block)
                        yield rest + block[:end]
                        rest = block[end:]
                    yield rest
