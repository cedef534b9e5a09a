"""Measuring the sheets of an `.xls` workbook, all of which python-calamine holds as soon as it opens it.

Such a file is a small file system (a compound file), with one stream of records that holds the workbook.
"""

import itertools
import struct
from collections.abc import Iterator
from pathlib import Path

import olefile

from etl.extract.formats.sheet_xml import Scan

_END, _PASSWORD, _CONTINUE, _SHEET, _NUMBERS, _STRINGS, _STRING_CELL = 0xA, 0x2F, 0x3C, 0x85, 0xBD, 0xFC, 0xFD
_CELLS = {0x06, 0xD6, 0x203, 0x204, 0x205, 0x27E, _NUMBERS, _STRING_CELL}


def scan_xls(workbook: Path) -> list[Scan]:
    """Scan every sheet. Another kind of workbook has none. A damaged one may raise struct.error."""
    if not olefile.isOleFile(str(workbook)):
        return []
    try:
        with olefile.OleFileIO(str(workbook)) as file:
            name = next(filter(file.exists, ("Workbook", "Book")), None)
            stream = file.openstream(name).read() if name else b""
    except (olefile.olefile.OleFileError, ValueError, OverflowError, MemoryError) as error:
        raise struct.error("its list of parts is damaged") from error
    sheets, strings, last = [], [], 0
    for kind, body in _records(stream, 0):
        last = last if kind == _CONTINUE else kind
        if kind == _PASSWORD:
            return []
        if kind == _SHEET:
            sheets.append(body)
        elif last == _STRINGS:
            strings.append(body)
    lengths = list(_string_lengths(strings))
    return [_scan_sheet(stream, sheet, lengths) for sheet in sheets]


def _scan_sheet(stream: bytes, sheet: bytes, lengths: list[int]) -> Scan:
    start, letters = struct.unpack_from("<I2xB", sheet)
    wide = len(sheet) == 8 + 2 * letters and sheet[7] == 1
    name = sheet[8:].decode("utf-16-le", "replace") if wide else sheet[-letters:].decode("latin-1")
    rows = columns = filled = text = 0
    for kind, body in _records(stream, start):
        if kind not in _CELLS:
            continue
        row, column = struct.unpack_from("<HH", body)
        count = (len(body) - 6) // 6 if kind == _NUMBERS else 1
        rows, columns, filled = max(rows, row + 1), max(columns, column + count), filled + count
        if kind == _STRING_CELL and (number := int.from_bytes(body[6:10], "little")) < len(lengths):
            text += lengths[number]
    return Scan(name, rows, columns, filled, text)


def _records(stream: bytes, at: int) -> Iterator[tuple[int, bytes]]:
    """Give the kind and the body of each record, up to the end of a sheet or of the workbook's own part."""
    while at + 4 <= len(stream):
        kind, size = struct.unpack_from("<HH", stream, at)
        if kind == _END:
            return
        yield kind, stream[at + 4 : (at := at + 4 + size)]


def _string_lengths(bodies: list[bytes]) -> Iterator[int]:
    """Give the length of each shared string. One may go on in the next record, with a new width."""
    whole = b"".join(bodies)
    ends = itertools.accumulate(map(len, bodies))
    at, end = 8, 0
    for _ in range(int.from_bytes(whole[4:8], "little")):
        if at + 3 > len(whole):
            return
        length, flags = struct.unpack_from("<HB", whole, at)
        at, extras = at + 3, 0
        for flag, format, unit in ((8, "<H", 4), (4, "<I", 1)):  # formats, and a phonetic guide
            if flags & flag:
                extras += unit * struct.unpack_from(format, whole, at)[0]
                at += struct.calcsize(format)
        yield length
        while end < at:
            end = next(ends)
        while (room := (end - at) >> (flags & 1)) < length and end < len(whole):
            at, length, flags, end = end + 1, length - room, whole[end], next(filter(end.__lt__, ends))
        at += (length << (flags & 1)) + extras
