"""A file as blocks of whole lines, in UTF-8 with LF line ends."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass

from etl import limits
from etl.errors import DataError
from etl.extract.input import InputFile

BLOCK_SIZE = 1 << 18


@dataclass(frozen=True)
class Text:
    file: InputFile
    encoding: str = "utf-8"
    bad_byte_hint: str = (
        "Name its encoding with --encoding: cp1252 for most files from Windows, "
        "utf-16 for Excel's Unicode Text. To keep it for later loads, give it to etl init, "
        "or put `csv: {encoding: …}` in the mapping."
    )

    def blocks(self, skip_bytes: int = 0) -> Iterator[bytes]:
        """The text, unchecked. Only a line that is past the limit is ever cut."""
        # Latin-1 carries UTF-8's bytes through the text layer unchanged, several times as fast.
        outer, inner = ("latin-1", "latin-1") if self.encoding == "utf-8" else (self.encoding, "utf-8")
        mark = codecs.BOM_UTF8
        # A bad byte in any encoding becomes bad UTF-8, for `decoded` to report with its line.
        with self.file.open() as binary, io.TextIOWrapper(binary, outer, "surrogateescape") as text:
            try:
                while lines := text.read(BLOCK_SIZE) + text.readline(limits.ROW_BYTES + 1):
                    block = lines.encode(inner, "surrogatepass").removeprefix(mark)
                    yield block[skip_bytes:]
                    skip_bytes, mark = max(0, skip_bytes - len(block)), b""
            except UnicodeError as error:
                raise DataError(
                    f"the text is not {self.encoding}: {error}", file=self.file.name, hint=self.bad_byte_hint
                ) from None

    def decoded(self, block: bytes, line: int = 1) -> str:
        """A block that starts on `line`, checked for bad bytes and NULs."""
        fault, reason = block.find(b"\0"), "there is a NUL byte, which text can't hold"
        hint = "If the file is UTF-16, say so with --encoding utf-16-le. Otherwise it is damaged or binary."
        try:
            text = block.decode()
        except UnicodeDecodeError as error:
            fault, reason = error.start, f"there is a byte that is not {self.encoding.upper()}"
            hint = self.bad_byte_hint
            if len(block) - block.rfind(b"\n") > limits.ROW_BYTES:
                raise self.too_long(line + block.count(b"\n")) from None
        if fault >= 0:
            line += block.count(b"\n", 0, fault)
            raise DataError(reason, file=self.file.name, line=line, hint=hint)
        return text

    def too_long(self, line: int) -> DataError:
        return DataError(
            limits.ROW_TOO_LONG,
            file=self.file.name,
            line=line,
            hint="Look for a quote that isn't closed, or for missing line ends.",
        )
