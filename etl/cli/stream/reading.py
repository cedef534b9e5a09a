"""`etl stream len` and `etl stream read`"""

import itertools
from collections.abc import Iterator
from typing import Any

import click

from etl.cli.options import number_option, server_options
from etl.cli.output import output_options, print_counts, print_rows
from etl.cli.stream.options import archive_at, archive_options, open_stream
from etl.query.spool import Spool
from etl.streams.ids import position_of, timestamp_of
from etl.streams.model import FIELD_PREFIX, Entry, distinct

_BUILT_IN_COLUMNS = ("id", "time")
_CHUNK_ROWS = 2_000


@click.command("len")
@click.argument("name")
@output_options
@server_options
def lengths(name: str, format: str, raw: bool, **server: Any) -> None:
    """Count each day's entries in Redis, and in the archive.

    \b
    Example:
      etl stream len search_log
    """
    days = open_stream(name, **server).lengths()
    rows = [(day or "capped", entries, archived) for day, entries, archived in days]
    print_counts(("day", "entries", "archived"), rows, format, raw=raw)


@click.command()
@click.argument("name")
@click.option("--from", "start", metavar="WHEN", help="The first day or time, in UTC.")
@click.option("--to", "end", metavar="WHEN", help="The last day or time, in UTC.")
@click.option("--reverse", is_flag=True, help="Newest first.")
@number_option("--limit", "Print at most N rows.")
@click.option("--count-by", metavar="NAME", help="Count by a field, or by day, hour or weekday.")
@archive_options
@output_options
@server_options
def read(
    name: str,
    reverse: bool,
    limit: int | None,
    count_by: str | None,
    format: str,
    raw: bool,
    url: str | None,
    namespace: str | None,
    **where: Any,
) -> None:
    """Print entries in order, from Redis and the archive.

    \b
    Examples:
      etl stream read search_log --reverse --limit 10
      etl stream read search_log --from 2027-01-01 --to 2027-01-09 --count-by hour
    """
    events = open_stream(name, url, namespace)
    where["es"] = archive_at(where["es"], where.pop("es_ca"))
    if count_by is None:
        _print_entries(events.read(reverse=reverse, limit=limit, **where), format, raw)
        return
    counts = list(events.count_by(count_by, **where).items())
    print_counts(distinct((count_by, "count")), counts[:: -1 if reverse else 1][:limit], format, raw=raw)


def _print_entries(entries: Iterator[Entry], format: str, raw: bool) -> None:
    """Any entry may bring a new field, and a read may fail part-way, so nothing is printed until its end."""
    names: dict[str, str] = {}
    with Spool() as spool:
        while chunk := [(id, fields) for id, fields in itertools.islice(entries, _CHUNK_ROWS)]:
            for _, fields in chunk:
                names.update(fields)
            spool.add(chunk)
        header = [FIELD_PREFIX + name if name in _BUILT_IN_COLUMNS else name for name in names]
        rows = (
            [(id, timestamp_of(position_of(id)[0]), *map(fields.get, names)) for id, fields in chunk]
            for chunk in spool
        )
        print_rows(distinct([*_BUILT_IN_COLUMNS, *header]), rows, format, raw=raw)
