"""The rows that don't fit the header. They wait on disk, since a file may have nothing else."""

from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, overload

import msgspec

from etl.errors import Problem
from etl.extract.model import MalformedRow


class MalformedRows(Sequence[MalformedRow]):
    def __init__(self, file: str, path: Path) -> None:
        self._file = file
        self._path = path
        self._offsets = array("q")

    def writer(self) -> BinaryIO:
        return self._path.open("wb")

    def add(self, writer: BinaryIO, line: int, reason: str, cells: Sequence[str]) -> None:
        self._offsets.append(writer.tell())
        writer.write(msgspec.json.encode((line, reason, cells)) + b"\n")

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[MalformedRow]:
        with self._path.open("rb") as kept:
            yield from map(self._row, kept)

    @overload
    def __getitem__(self, index: int) -> MalformedRow: ...
    @overload
    def __getitem__(self, index: slice) -> list[MalformedRow]: ...
    def __getitem__(self, index: int | slice) -> MalformedRow | list[MalformedRow]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        with self._path.open("rb") as kept:
            kept.seek(self._offsets[index])
            return self._row(kept.readline())

    def _row(self, kept: bytes) -> MalformedRow:
        line, reason, cells = msgspec.json.decode(kept)
        return MalformedRow(Problem(reason, self._file, line), cells)
