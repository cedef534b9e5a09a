"""The grammar of delimited text. It settles whatever DuckDB's reader refuses or can't place on a line."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from etl import limits
from etl.errors import DataError
from etl.extract.regular import Regular
from etl.extract.text import Text

_QUOTED_TEXT = '[^"]*+(?:""[^"]*+)*+'


class QuotingError(DataError):
    """Nothing after a stray quote can be trusted, so this is never just a bad row."""


class Record(NamedTuple):
    line: int
    text: str
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, map(str.strip, self.cells)))


class Run(NamedTuple):
    """Records that need no attention: each is one line, of the right width, and not blank."""

    line: int
    text: bytes


class Grammar:
    """RFC 4180, plus padding around a quoted cell, and quotes inside a cell that doesn't start with one."""

    def __init__(self, delimiter: str, *, breaks_are_lines: bool = True) -> None:
        self.delimiter = delimiter
        self._breaks_are_lines = breaks_are_lines
        mark = re.escape(delimiter)
        pad = "[" + " \t".replace(delimiter, "") + "]*+"
        self._plain = f'(?!{pad}")[^{mark}\n]*+'
        cell = f'(?:{pad}"{_QUOTED_TEXT}"{pad}|{self._plain})'
        self._record = re.compile(f"{cell}(?:{mark}{cell})*+\n")
        self._open_record = f'(?:{cell}{mark})*+{pad}("){_QUOTED_TEXT}'
        self._cell = re.compile(f'(?:{pad}"({_QUOTED_TEXT})"{pad}|([^{mark}\n]*+))[{mark}\n]')

    def cells(self, record: str) -> list[str]:
        if '"' not in record:
            return record[:-1].split(self.delimiter)
        return [plain or inside.replace('""', '"') for inside, plain in self._cell.findall(record)]

    def join(self, cells: Iterable[str]) -> str:
        return self.delimiter.join(['"' + cell.replace('"', '""') + '"' for cell in cells]) + "\n"

    def walk(
        self, source: Text, blocks: Iterable[bytes], line: int = 1, regular: Regular | None = None
    ) -> Iterator[Record | Run]:
        """Every record from `line` on. The `regular` ones come many at a time, unparsed."""
        rest = ""
        for block in filter(None, blocks):
            if regular and not rest and regular.at_a_glance(block):
                yield Run(line, block)
                line += block.count(b"\n")
                continue
            text = rest + source.decoded(block, line + rest.count("\n")) + "\n" * (block[-1:] != b"\n")
            may_be_long, start = len(text) > limits.ROW_BYTES // 4, 0
            while start < len(text):
                if regular and not may_be_long and (found := regular.run.match(text, start)):
                    yield Run(line, found[0].encode())
                    line += found[0].count("\n")
                elif found := self._record.match(text, start):
                    if may_be_long and len(found[0].encode()) > limits.ROW_BYTES:
                        raise source.too_long(line)
                    yield Record(line, found[0], self.cells(found[0]))
                    line += found[0].count("\n") if self._breaks_are_lines else 1
                else:
                    break
                start = found.end()
            if rest := text[start:]:
                self._check_open_quote(source, rest, line, more_to_come=True)
        if rest:
            self._check_open_quote(source, rest, line, more_to_come=False)

    def _check_open_quote(self, source: Text, text: str, line: int, *, more_to_come: bool) -> None:
        """`text` starts with a record that doesn't parse: its last quote is still open, or is a stray."""
        found = re.match(self._open_record, text)
        assert found
        opened = line + text.count("\n", 0, found.start(1))
        if found.end() < len(text):
            closed = line + text.count("\n", 0, found.end())
            reason = "a quoted cell has text after its closing quote"
            reason += f" on line {closed}" if closed != opened else ""
        elif len(text) > limits.ROW_BYTES:
            raise source.too_long(line)
        elif more_to_come:
            return
        else:
            reason = "a quote is opened and never closed"
        raise QuotingError(
            reason,
            file=source.file.name,
            line=opened,
            hint='Close the quote, and double any quote inside a quoted cell: "a ""b"" c". '
            "If the file was cut off, fetch it again.",
        )
