"""The plain copy of a delimited file that DuckDB reads: how it is written, and what is noticed on the way."""

import codecs
import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import repeat
from pathlib import Path

from etl import limits, tuning
from etl.engine import Engine
from etl.relation import literal, one_of

END_SQL = "chr(0) || '\"' || chr(0)"
"""The first cell of a part's last line, which is no row. No file holds a NUL."""
_END = '\0"\0'

# What `str.strip` removes: the spaces that DuckDB's quick `trim` knows, and the rest.
_SPACES = " \xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_OTHER_BLANKS = "\t\n\v\f\r\x1c\x1d\x1e\x1f\x85\u2028\u2029"
BLANKS = _SPACES + _OTHER_BLANKS
_PLAIN_BYTES = bytes(range(0x20, 0x7F)).replace(b'"', b"")
# Looking for the quote first is several times quicker than `in`.
_QUOTE_AFTER_BLANK = re.compile(b'"(?<=[ \\t\\n]")')
_SPACED_QUOTE = re.compile(b' "')
_ROW_GROUP_LINES = 125_000
"""A little more than the rows in one of DuckDB's row groups, since a row can have several lines."""
_MOST_GROWTH = 3
_FIRST_COMBINING = "\u0300"


class Survey:
    """Takes a cheap look at each block of a file, so that SQL cleans its cells only as far as they need."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._plain = _PLAIN_BYTES + (delimiter.encode() if delimiter.isascii() else b"")
        self._spaced = False
        self._unusual: set[str] = set()
        self._quoted = False
        self._cell_may_end_in_break = False
        self.may_be_wrapped = False
        self.needs_care = False
        """The text may hold something that DuckDB would let pass or misread."""

    @functools.cached_property
    def _misread(self) -> list[re.Pattern[bytes]]:
        """Patterns for the quotes that DuckDB misreads.

        It allows only one space before a quote, and joins two quoted parts that spaces divide.
        """
        mark = re.escape(self._delimiter.encode())
        pad = b"  +" if self._delimiter == "\t" else rb"(?:[ \t]{2,}+|\t)"
        return [re.compile(start + pad + b'"') for start in (mark, b"\n")] + [
            re.compile(b'"(?<![' + mark + b'\n]") ++"')
        ]

    @functools.cached_property
    def _break_before_closing_quote(self) -> re.Pattern[bytes]:
        return re.compile(b'\\n"(?:\\s|' + re.escape(self._delimiter.encode()) + b"|$)")

    def add(self, block: bytes) -> tuple[int, int]:
        """Look at a block, and return how many line ends and how many quotes it has."""
        # One pass leaves the few bytes that matter, and the other searches go through only those.
        marks = block.translate(None, self._plain)
        quotes = marks.count(b'"')
        try:
            self._unusual.update(marks.translate(None, b'\n"').decode())
        except UnicodeDecodeError:
            self.needs_care = True
        self._spaced = self._spaced or b" " in block
        if quotes:
            self._quoted = True
            self.may_be_wrapped = self.may_be_wrapped or (b"=" in block and b'="' in block)
            if block.startswith(b'"') or _QUOTE_AFTER_BLANK.search(block):
                self._look_at_quotes(b"\n" + block)
        self.needs_care |= "\0" in self._unusual
        return marks.count(b"\n"), quotes

    def _look_at_quotes(self, lines: bytes) -> None:
        self._cell_may_end_in_break |= bool(self._break_before_closing_quote.search(lines))
        if _SPACED_QUOTE.search(lines) or ("\t" in self._unusual and b'\t"' in lines):
            self.needs_care |= self._delimiter == " " or any(m.search(lines) for m in self._misread)

    def trimmed(self, cell: str) -> str:
        """Return SQL for the cell without padding, or NULL if that leaves nothing."""
        present = {*self._unusual, *" " * self._spaced, *("\n" + self._delimiter) * self._quoted}
        if not (blanks := sorted(present.intersection(BLANKS))):
            return f"nullif({cell}, '')"
        # Each test of a cell's end takes about a sixth of the time of reading it.
        last = [blank for blank in blanks if blank != "\n" or self._cell_may_end_in_break]
        padded = [f"{cell} < '!'", *(f"suffix({cell}, {literal(blank)})" for blank in last)]
        padded += [f"prefix({cell}, {literal(blank)})" for blank in blanks if blank > " "]
        trim = f"trim({cell})"
        if others := [f"contains({cell}, {literal(blank)})" for blank in blanks if blank in _OTHER_BLANKS]:
            trim = f"if({' OR '.join(others)}, trim({cell}, {literal(''.join(blanks))}), {trim})"
        cases = f"WHEN {cell} = '' THEN NULL WHEN {' OR '.join(padded)} THEN nullif({trim}, '')"
        return f"CASE {cases} ELSE {cell} END"

    def finished(self, trimmed: str, nulls: Sequence[str]) -> str:
        """Return SQL for a trimmed cell in NFC, or NULL if it is one of `nulls`."""
        cell = f"nfc_normalize({trimmed})" if any(map(_may_change, self._unusual)) else trimmed
        if not nulls:
            return cell
        return f"CASE WHEN {one_of(cell, nulls)} THEN NULL ELSE {cell} END"


def _may_change(character: str) -> bool:
    """Say whether NFC can alter text with this character. Hangul's vowels and finals join as marks do."""
    if character < _FIRST_COMBINING:
        return False
    joins = unicodedata.category(character) in ("Mn", "Mc", "Cn") or "\u1160" <= character <= "\u11ff"
    return joins or not unicodedata.is_normalized("NFC", character)


class Backslashes:
    """Collects the signs that a file is a database's text dump, in which backslashes are escapes."""

    def __init__(self, delimiter: str) -> None:
        mark = re.escape(delimiter).encode()
        self._null = re.compile(rb'\\N(?<![^%s\n" ]\\N)(?![^%s\n" ])' % (mark, mark))
        self._bare_null = re.compile(rb"\\N(?<![^%s\n ]\\N)(?![^%s\n ])" % (mark, mark))
        self._needless_quotes = re.compile(
            rb'"(?<![^%s\n]")(?!\\N")[^"\n%s]+"(?![^%s\n])' % (mark, mark, mark)
        )
        self._escape = re.compile(rb'\\[\\tnrbfvZ0"\t\n%s]' % mark)
        self.nulls = False
        """Some cell is `\\N`."""
        self.first_other: int | None = None
        """How many lines come before the first other backslash."""
        self.all_escapes = True
        """Each of the others starts an escape that a database writes."""

    def add(self, block: bytes, lines_before: int) -> None:
        if b"\\" not in block:
            return
        # Where only it has quotes that it doesn't need, they mark "\N" as text, as in etl's own exports.
        marked = b'"\\N"' in block and not self._needless_quotes.search(block)
        rest, nulls = (self._bare_null if marked else self._null).subn(b"", block)
        self.nulls |= nulls > 0
        if self.first_other is None and (at := rest.find(b"\\")) >= 0:
            self.first_other = lines_before + rest.count(b"\n", 0, at)
        self.all_escapes = self.all_escapes and b"\\" not in self._escape.sub(b"", rest)


class Unpadder:
    """Removes the padding before opening quotes, so that DuckDB can read such a file by itself.

    It takes a file's blocks in order. It gives up at a bare quote, after which quotes no longer pair off.
    """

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


class Parts:
    """Writes delimited text to several files, so that DuckDB can read them side by side.

    Within one file, DuckDB's parallel reader guesses where a record starts. Where the guess falls inside
    quotes, it refuses good text or loses a row. So each file gets whole records, and one thread. That reader
    in turn drops a last record whose quote is left open, so each part ends with a line that is an error
    inside quotes.
    """

    def __init__(self, engine: Engine, delimiter: str, width: int) -> None:
        self._engine = engine
        self._last_line = f"{_END}{delimiter * (width - 1)}\n".encode()
        self.paths: list[Path] = [engine.path(".csv")]
        self.size = 0
        self._file = self.paths[0].open("wb")
        self._quotes = self._lines = 0

    def __enter__(self) -> "Parts":
        return self

    def __exit__(self, *_: object) -> None:
        self._end_part()

    def add_records(self, text: bytes) -> None:
        """Add whole records."""
        self.add_lines(text, text.count(b"\n"), 0)

    def add_lines(self, text: bytes, lines: int, quotes: int) -> None:
        """Add this many lines, which have this many quotes, and may end inside a record.

        A bare quote can make a part end inside a quoted cell. DuckDB then refuses that part.
        """
        # DuckDB would take a byte order mark off the start of a file.
        if self._is_part_full() and not self._quotes % 2 and not text.startswith(codecs.BOM_UTF8):
            self._end_part()
            self.paths.append(self._engine.path(".csv"))
            self._file, self._lines = self.paths[-1].open("wb"), 0
        self.size += self._file.write(text)
        self._lines += lines
        self._quotes += quotes

    def blocks(self) -> Iterator[bytes]:
        """Read the text back, in blocks of whole lines."""
        for path in self.paths:
            with path.open("rb") as part:
                while block := part.read(tuning.TEXT_BLOCK_BYTES) + part.readline():
                    yield block if part.peek() else block.removesuffix(self._last_line)

    def remove(self) -> None:
        for path in self.paths:
            path.unlink()

    def _is_part_full(self) -> bool:
        """Say whether to start another part. DuckDB takes twice as long if one doesn't fill a row group."""
        size, usual = self._file.tell(), tuning.TEXT_PART_BYTES
        out_of_reach = size * _ROW_GROUP_LINES > self._lines * usual * _MOST_GROWTH
        return size >= usual and (self._lines >= _ROW_GROUP_LINES or out_of_reach)

    def _end_part(self) -> None:
        with self._file:
            self._file.write(self._last_line)
