"""Delimited text in several files, so that DuckDB can read them side by side.

Within one file, its parallel reader guesses where a record starts. Where the guess falls inside quotes, it
refuses good text, or loses a row without a word. So it gets whole records, and one thread for each file.
That reader in turn drops a last record whose quote is left open, so each part ends with a line that is an
error inside quotes.
"""

import codecs
from collections.abc import Iterator
from pathlib import Path

from etl.engine import Engine
from etl.extract.text import BLOCK_SIZE

PART_BYTES = 16_000_000
_END = '\0"\0'
END_SQL = "chr(0) || '\"' || chr(0)"
"""The first cell of a part's last line, which is no row. No file holds a NUL."""


class Parts:
    def __init__(self, engine: Engine, delimiter: str, width: int) -> None:
        self._engine = engine
        self._last_line = f"{_END}{delimiter * (width - 1)}\n".encode()
        self.paths: list[Path] = [engine.path(".csv")]
        self.size = 0
        self._file = self.paths[0].open("wb")
        self._quotes = 0

    def __enter__(self) -> "Parts":
        return self

    def __exit__(self, *_: object) -> None:
        self._end_part()

    def add_records(self, text: bytes) -> None:
        # DuckDB would take a byte order mark off the start of a file.
        if self._file.tell() >= PART_BYTES and not self._quotes % 2 and not text.startswith(codecs.BOM_UTF8):
            self._end_part()
            self.paths.append(self._engine.path(".csv"))
            self._file = self.paths[-1].open("wb")
        self.size += self._file.write(text)

    def add_lines(self, text: bytes) -> None:
        """A bare quote can make a part end inside a quoted cell. DuckDB then refuses that part."""
        self.add_records(text)
        self._quotes += text.count(b'"')

    def blocks(self) -> Iterator[bytes]:
        """Each ends with a whole line."""
        for path in self.paths:
            with path.open("rb") as part:
                while block := part.read(BLOCK_SIZE) + part.readline():
                    yield block if part.peek() else block.removesuffix(self._last_line)

    def remove(self) -> None:
        for path in self.paths:
            path.unlink()

    def _end_part(self) -> None:
        with self._file:
            self._file.write(self._last_line)
