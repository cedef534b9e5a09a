"""Recognising, without parsing them, the records that need no attention."""

import re
from collections.abc import Sequence

from etl import limits


class Regular:
    """Records of one line and the right width, which are neither blank nor the header again."""

    def __init__(self, delimiter: str, header: Sequence[str], empty_columns: int, *, glance: bool) -> None:
        mark = re.escape(delimiter)
        cell = f'(?:"[^"\n]*+(?:""[^"\n]*+)*+"|(?![ \t]*+")[^{mark}\n]*+)'
        blank = f'(?:[^\\S\n]|["{mark}])*+\n'
        header_again = f'[\ufeff" ]*+{re.escape(header[0].strip())}[" ]*+{mark}'
        cells = mark.join([cell] * len(header)) + mark * empty_columns
        self.run = re.compile(f"(?:(?!{blank}|{header_again}){cells}\n)++")
        self._glance = glance and delimiter.isascii()
        self._contents = bytes(set(range(256)) - set(f'{delimiter}"\n'.encode()))
        self._skeleton = (delimiter * (len(header) + empty_columns - 1) + "\n").encode()
        self._blank = re.compile(rb'\n[\0-\t\v- "\x80-\xff' + mark.encode() + rb"]*+\n")
        self._longest_name = max(header, key=len).partition('"')[0].encode()

    def at_a_glance(self, block: bytes) -> bool:
        """Whether a block's separators and quotes fall as those of regular records do.

        A bad byte or an odd quote can pass, so DuckDB must still read the result strictly.
        """
        if not self._glance or len(block) > limits.ROW_BYTES // 4:
            return False
        skeleton = re.sub(rb'"[^"\n]*+"', b"", block.translate(None, self._contents).replace(b'""', b""))
        if skeleton != self._skeleton * (len(skeleton) // len(self._skeleton)):
            return False
        return not self._blank.search(b"\n" + block) and self._longest_name not in block
