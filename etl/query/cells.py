"""A search's access to its rows' fields, which reads each row once where it can."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

from etl.query.fetch import Column, fetcher
from etl.query.reader import Reader


class Cells:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._ids: list[str] = []
        self._held: dict[str, Column] = {}

    def hold(self, ids: list[str], fields: Sequence[str]) -> None:
        """Read now all that later steps will ask for."""
        self._held = dict(zip(fields, self.columns(ids, fields), strict=True))
        self._ids = ids

    def chunks(self, ids: Iterable[str], fields: Sequence[str]) -> Iterable[list[Column]]:
        """Chunks of columns of stored text, none of them empty."""
        if not self._held:
            return fetcher(self._reader.table, tuple(fields)).chunks(self._reader, ids)
        held = [*map(self._held.__getitem__, fields)]
        ids = [*ids]
        if not ids:
            return []
        start = self._ids.index(ids[0])
        if ids == self._ids[start : start + len(ids)]:
            return [[column[start : start + len(ids)] for column in held]]
        places = dict(zip(self._ids, range(len(self._ids)), strict=True))
        return [[*map(itemgetter(*map(places.__getitem__, ids)), held)]]

    def columns(self, ids: list[str], fields: Sequence[str]) -> list[Column]:
        chunks = self.chunks(ids, fields)
        if isinstance(chunks, list) and len(chunks) == 1:
            return [*chunks[0]]
        whole: list[list[Any]] = [[] for _ in fields]
        for chunk in chunks:
            for column, part in zip(whole, chunk, strict=True):
                column += part
        return [*whole]
