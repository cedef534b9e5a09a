"""Telling a table's own CSV or TSV export, which ignores the mapping's `csv:`, from its usual files."""

import csv

from etl.errors import DataError
from etl.extract.body import REASON_COLUMN
from etl.extract.input import InputFile
from etl.extract.model import Export
from etl.extract.text import Text
from etl.mapping.delimiters import checked_delimiter
from etl.mapping.headers import header_key
from etl.mapping.model import Mapping


def as_export(file: InputFile, mapping: Mapping) -> Export | None:
    """Whether the header is two or more of the fields' own names, between commas or tabs."""
    longest = sum(2 * len(name.encode()) + 3 for name in [*mapping.fields, REASON_COLUMN])
    with file.open() as binary:
        line = binary.readline(longest).decode("utf-8-sig", "replace").partition("\r")[0]
    for delimiter in ",\t":
        try:
            header = [
                name for name in next(csv.reader([line], delimiter=delimiter), []) if name != REASON_COLUMN
            ]
        except csv.Error:
            return None
        if len(header) > 1 and mapping.fields.keys() >= set(header):
            usual = mapping.csv
            other_columns = [*map(header_key, usual.columns)] not in ([], [*map(header_key, header)])
            return Export(other_columns or checked_delimiter(usual.delimiter or delimiter) != delimiter)
    return None


def refuse_garbling(file: InputFile, encoding: str) -> None:
    """An export is UTF-8, and most other encodings would read it without a fault, as other letters."""
    plain = True
    for block in Text(file).blocks():
        if not block.isascii():
            plain = False
            try:
                block.decode()
            except UnicodeDecodeError:
                return
    if not plain:
        raise DataError(
            f"it looks like the table's own export, which is UTF-8, but the mapping says {encoding}",
            file=file.name,
            hint=f"Say which it is, with --encoding utf-8 or --encoding {encoding}.",
        )
