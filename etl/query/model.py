"""A query as data. Values are stored text, as `etl.mapping.stored` describes it."""

from typing import NamedTuple


class Interval(NamedTuple):
    """An end that is None is unbounded; one that is open leaves its own value out."""

    low: str | None = None
    high: str | None = None
    low_open: bool = False
    high_open: bool = False


class Condition(NamedTuple):
    """Rows that an index files under any of `values` or, for a range index, within any of `intervals`."""

    index: str
    values: tuple[str, ...] = ()
    intervals: tuple[Interval, ...] = ()
    negated: bool = False
    """Every other row, those with a null too."""


class Query(NamedTuple):
    """The rows that meet every condition."""

    conditions: tuple[Condition, ...] = ()
    fields: tuple[str, ...] | None = None
    """None for all."""
    sort: str | None = None
    """A field. Ties go by id, and nulls come last."""
    descending: bool = False
    limit: int | None = None
    offset: int = 0
    ids: tuple[str, ...] | None = None
    """Only rows with these ids. An id that the table lacks finds nothing."""
    ordered: bool = True
    """Off, the rows come in any order, which is quicker."""
