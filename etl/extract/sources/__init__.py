"""Formats other than delimited text. Each is rewritten as CSV, and then read like any other file.

To add one, list it in `SOURCES`, and give its module `convert(job: Conversion) -> None`.
"""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from etl.engine import Engine
    from etl.extract.text import Text
    from etl.progress import Advance


class Source(NamedTuple):
    module: str
    suffixes: tuple[str, ...]
    starts: tuple[bytes, ...]
    """Its first bytes, for input whose name doesn't tell."""
    own_header: bool
    """The source names its columns itself, so that the CSV's first line is none of its lines."""


class Conversion(NamedTuple):
    engine: "Engine"
    text: "Text"
    target: Path
    """The CSV file to write: UTF-8, commas, and a record for each line or row of the source."""
    notes: list[str]
    advance: "Advance"

    def write(self, rows: Iterable[Iterable[object]]) -> None:
        with self.target.open("w", encoding="utf-8", newline="") as target:
            write_row = csv.writer(target).writerow
            for row in rows:
                write_row(row)
                self.advance(1)


JSON_LINES = Source("jsonl", (".jsonl", ".ndjson"), (b'{"', b'{ "', b"[{", b"{\n", b"[\n"), own_header=True)
SOURCES = (
    JSON_LINES,
    Source("parquet", (".parquet",), (b"PAR1\x15",), own_header=True),
    Source(
        "excel", (".xlsx", ".xlsm", ".xls", ".ods"), (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), own_header=False
    ),
)
