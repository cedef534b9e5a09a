"""What the transform stage is given, and what it hands on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from etl.engine import Engine
from etl.errors import Problem
from etl.mapping.ids import field_columns
from etl.mapping.model import Mapping
from etl.relation import Relation


class Rows(NamedTuple):
    """A DuckDB relation of stored text: `id`, then a column for each of the mapping's fields (f0, f1, …)."""

    relation: str
    mapping: Mapping
    unfinished: frozenset[str] = frozenset()
    """The fields that a draft has left null. See `Context.draft`."""

    @property
    def rows(self) -> Relation:
        """The rows, with the column of each field."""
        return Relation(self.relation, field_columns(self.mapping))

    def with_ids(self, ids: str) -> str:
        return self.relation

    def naming(self, field: str, table: Mapping, ids: str) -> str:
        return self.relation


class OtherTable(Protocol):
    """A table that another looks up, refers to or nests. Its methods give a relation like that of `Rows`.

    They take a relation with the column `id`, and may give more rows than were asked for.
    """

    @property
    def mapping(self) -> Mapping: ...

    @property
    def unfinished(self) -> frozenset[str]: ...

    def with_ids(self, ids: str) -> str:
        """Return the rows that have these ids."""

    def naming(self, field: str, table: Mapping, ids: str) -> str:
        """Return the rows whose field holds one of these ids of another table."""


class StoredRows(Protocol):
    def __call__(self, ids: str | None, /) -> Rows | None:
        """The table's rows in Redis under the mapping they were stored with, or None if it has none.

        `ids` is a relation whose column `id` picks the rows; None reads them all.
        """


@dataclass(frozen=True, kw_only=True)
class Context:
    stored: StoredRows
    other_table: Callable[[str], OtherTable | None]
    """Another table's rows, as this command will leave them. None if it isn't loaded."""
    merge: bool = False
    whole: bool = False
    """Give every row of the table even in a merge, because the mapping changed."""
    stale: str | None = None
    """The `id` of the stored rows whose copies from other tables are to be worked out again.

    A merge takes them into its scope. A refresh takes only them, and without them it takes every row.
    """
    draft: bool = False
    """Leave out the nested fields and all that they feed, because the nested table needs these rows first."""
    max_errors: int = 0
    now: int | None = None
    """The time in milliseconds. Rows that have expired by then are left out."""
    formats: dict[str, str] = field(default_factory=dict)
    """What earlier loads settled."""
    from_file: tuple[str, ...] = ()
    """The lookup fields that earlier files supplied themselves."""


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """The rows that Redis should hold."""

    mapping: Mapping
    relation: str
    """Columns `pos`, `id`, f0, f1, …; ids are distinct, and every value is valid stored text or NULL.

    `pos` is distinct, starts near 0, has few gaps, and is cheap to filter by range: a table's rowid.
    """
    count: int
    read: int
    """How many records the files had, bad ones included."""
    scope: str | None = None
    """None if `relation` is the whole table. Else a relation whose column `id` lists the rows that the load
    is about, each once: those that aren't in `relation` are to be deleted, and all others left alone."""
    rejected: int = 0
    repeated: int = 0
    """How many records were left out because another record has the same id."""
    filtered: int = 0
    """How many records `where` left out, or `op` marked as deleted."""
    expired: int = 0
    """How many records were left out because their time has passed."""
    last_ids: tuple[str, ...] = ()
    """The id on the last line of each file that lacks its final line end, and so may be cut off there."""
    problems: Sequence[Problem] = ()
    """Why the first rejected rows were rejected."""
    write_rejects: Callable[[Path], None] | None = None
    formats: dict[str, str] = field(default_factory=dict)
    from_file: tuple[str, ...] = ()
    notes: Sequence[str] = ()
    lacking: dict[str, str] = field(default_factory=dict)
    """For each private field that is unknown in some rows, as in stored ones, a relation of their `id`s.

    The field is NULL there, which doesn't mean that the source has a null.
    """
    unfinished: frozenset[str] = frozenset()
    """The fields that a draft has left null."""

    @property
    def rows(self) -> Relation:
        """The wanted rows, with the column of each field."""
        return Relation(self.relation, field_columns(self.mapping))

    def narrowed(self, engine: Engine, ids: str) -> "Wanted":
        """Return a whole table's wanted rows as a delta that is about some ids only."""
        rows = f"SELECT * EXCLUDE (pos) FROM {self.relation} SEMI JOIN {ids} USING (id)"
        relation = engine.numbered("narrowed", rows)
        return replace(self, relation=relation, count=engine.count(relation), scope=ids)
