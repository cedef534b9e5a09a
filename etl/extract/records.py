"""The grammar of delimited text. It settles whatever DuckDB's reader refuses or can't place on a line."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from etl.errors import DataError
from etl.extract import limits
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
        return sum(1 for cell in self.cells if cell.strip())


class Run(NamedTuple):
    """Records that need no attention: each is one line, of the right width, and not blank."""

    line: int
    text: str


class Grammar:
    """RFC 4180, plus padding around a quoted cell, and quotes inside a cell that doesn't start with one."""

    def __init__(self, delimiter: str, *, breaks_are_lines: bool = True) -> None:
        self.delimiter = delimiter
        self._breaks_are_lines = breaks_are_lines
        self._escaped = mark = re.escape(delimiter)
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

    def run_pattern(self, columns: int, empty_columns: int, header: Sequence[str]) -> re.Pattern[str]:
        mark = self._escaped
        cell = f'(?:"[^"\n]*+(?:""[^"\n]*+)*+"|{self._plain})'
        blank = f'(?:[^\\S\n]|["{mark}])*+\n'
        repeated_header = f'[\ufeff" ]*+{re.escape(header[0].strip())}' if header[0].strip() else mark
        cells = mark.join([cell] * columns) + mark * empty_columns
        return re.compile(f"(?:(?!{blank}|{repeated_header}){cells}\n)++")

    def walk(
        self, source: Text, blocks: Iterable[str], line: int = 1, runs: re.Pattern[str] | None = None
    ) -> Iterator[Record | Run]:
        """Every record from `line` on. Those that `runs` matches come many at a time, unparsed."""
        rest = ""
        for block in filter(None, blocks):
            text, start = rest + block + "\n" * (not block.endswith("\n")), 0
            may_be_long = len(text) > limits.ROW_BYTES // 4
            while start < len(text):
                if runs and not may_be_long and (found := runs.match(text, start)):
                    yield Run(line, found[0])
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
