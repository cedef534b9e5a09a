"""Carries members read from Redis into DuckDB. Filling one needs no DuckDB, so a thread can do it."""

import msgspec

from etl.engine import Engine, is_text
from etl.load.readback.pages import Members
from etl.mapping.columns import literal

_COLUMNS = "{part: 'INTEGER', key: 'VARCHAR', members: 'VARCHAR[]', scores: 'VARCHAR[]', start: 'BIGINT'}"


class Spool:
    def __init__(self, engine: Engine) -> None:
        self._path = engine.path(".jsonl")
        self.count = 0
        self.binary: list[tuple[int, str, str]] = []
        """Partition, key and member, for members that aren't UTF-8 and so can't go into DuckDB."""

    def add(self, partition: int, pages: list[Members]) -> None:
        encode = msgspec.json.Encoder().encode_lines
        for page in pages:
            page.part = partition
        try:
            lines = encode(pages)
        except UnicodeEncodeError:
            pages = [self._text_only(partition, page) for page in pages]
            lines = encode(pages)
        self.count += sum(len(page.members) for page in pages)
        with self._path.open("ab") as file:
            file.write(lines)

    def relation(self, member: str = "member", *, scores: bool = False, places: bool = False) -> str:
        """Columns `part`, `key` and `member`; `score` and `place` if asked for."""
        if not self.count:
            nothing = f"0 AS part, '' AS key, '' AS {member}, '' AS score, 0 AS place"
            return f"(SELECT {nothing} LIMIT 0)"
        columns = f"part, key, unnest(members) AS {member}"
        if scores:
            columns += ", unnest(scores) AS score"
        if places:
            columns += ", start + generate_subscripts(members, 1) AS place"
        return (
            f"(SELECT {columns} FROM read_json({literal(str(self._path))}, format = 'newline_delimited', "
            f"columns = {_COLUMNS}, hive_partitioning = false))"
        )

    def _text_only(self, partition: int, page: Members) -> Members:
        kept = list(map(is_text, page.members))
        self.binary += [(partition, page.key, m) for m, ok in zip(page.members, kept, strict=True) if not ok]
        return msgspec.structs.replace(
            page,
            members=[member for member, ok in zip(page.members, kept, strict=True) if ok],
            scores=page.scores and [score for score, ok in zip(page.scores, kept, strict=True) if ok],
        )
