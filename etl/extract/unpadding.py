"""Taking the padding from before opening quotes, so that DuckDB can read such a file by itself."""

from itertools import repeat

from etl import limits


class Unpadder:
    """Takes a file's blocks in order. It gives up at a bare quote, after which quotes no longer pair off."""

    def __init__(self, delimiter: str) -> None:
        self._mark = delimiter.encode()
        self._blanks = b" \t".replace(self._mark, b"")
        self._active = delimiter != " "
        self._needed = False
        self._in_quotes = False

    def unpadded(self, block: bytes) -> bytes:
        self._active &= len(block) <= limits.ROW_BYTES
        if not self._active or b'"' not in block:
            return block
        # The first quotes tell how the file was written.
        self._needed = self._active = (
            self._needed or b'  "' in block or b'\t"' in block.replace(self._mark, b",")
        )
        if not self._active:
            return block
        start = b'\n"' if self._in_quotes else b"\n"
        pieces = (start + block).split(b'"')
        before_quotes = pieces[:-1:2]
        stripped = list(map(bytes.rstrip, before_quotes, repeat(self._blanks)))
        ends = b'"'.join(stripped) + b'"'
        # Each of these quotes must open a cell, or be the second of a doubled pair.
        if ends.count(self._mark + b'"') + ends.count(b'\n"') + before_quotes.count(b"") != len(stripped):
            self._active = False
            return block
        pieces[:-1:2] = stripped
        self._in_quotes = len(pieces) % 2 == 0
        return b'"'.join(pieces)[len(start) :]
