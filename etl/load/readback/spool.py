"""Carries members read from Redis into DuckDB. Filling one needs no DuckDB, so a thread can do it."""

import itertools
from collections.abc import Iterable

import msgspec

from etl.engine import Engine, is_text
from etl.load.readback.pages import Members

_TYPES = {
    "part": "INTEGER",
    "keys": "VARCHAR[]",
    "members": "VARCHAR[][]",
    "scores": "VARCHAR[][]",
    "start": "BIGINT",
}


class Spool:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._path = engine.path(".jsonl")
        self._longest_line = 0
        self.count = 0
        self.binary: list[tuple[int, str, str]] = []
        """Partition, key and member, for members that aren't UTF-8 and so can't go into DuckDB."""

    def add(self, partition: int, page: Members) -> None:
        page.part = partition
        try:
            line = msgspec.json.encode(page)
        except UnicodeEncodeError:
            line = msgspec.json.encode(page := self._text_only(page))
        self.count += sum(map(len, page.members))
        self._longest_line = max(self._longest_line, len(line))
        with self._path.open("ab") as file:
            file.writelines([line, b"\n"])

    def add_texts(self, partition: int, texts: Iterable[str]) -> None:
        """Ids or values, whose key doesn't matter."""
        self.add(partition, Members([""], [list(texts)]))

    def relation(self, member: str = "member", *, scores: bool = False, places: bool = False) -> str:
        """Columns `part`, `key` and `member`; `score` and `place` if asked for."""
        if not self.count:
            nothing = f"0 AS part, '' AS key, '' AS {member}, '' AS score, 0 AS place"
            return f"(SELECT {nothing} LIMIT 0)"
        by_key = "part, start, unnest(keys) AS key, unnest(members) AS members"
        columns = f"part, key, unnest(members) AS {member}"
        if scores:
            by_key += ", unnest(scores) AS scores"
            columns += ", unnest(scores) AS score"
        if places:
            columns += ", start + generate_subscripts(members, 1) AS place"
        lines = self._engine.json_lines(self._path, _TYPES, longest=self._longest_line)
        return f"(SELECT {columns} FROM (SELECT {by_key} FROM {lines}))"

    def _text_only(self, page: Members) -> Members:
        kept = [list(map(is_text, members)) for members in page.members]
        for key, members in zip(page.keys, page.members, strict=True):
            self.binary += [(page.part, key, member) for member in members if not is_text(member)]

        def only_kept(lists: list[list[str]]) -> list[list[str]]:
            return list(map(list, map(itertools.compress, lists, kept)))

        return msgspec.structs.replace(
            page, members=only_kept(page.members), scores=page.scores and only_kept(page.scores)
        )
