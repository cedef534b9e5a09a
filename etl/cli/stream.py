"""etl stream"""

import dataclasses
import itertools
import json
import threading
from collections.abc import Iterator
from typing import Any

import click

from etl.cli.options import F, open_store, reading_options, server_options
from etl.cli.output import output_options, print_counts, print_rows
from etl.cli.stopping import stoppable
from etl.cli.terminal import say
from etl.cli.winding_down import winding_down_on_signal
from etl.errors import UsageError, counted, quoted
from etl.query.spool import Spool
from etl.streams.ids import position_of, timestamp_of
from etl.streams.model import FIELD_PREFIX, Elasticsearch, Entry, distinct
from etl.streams.stream import DEFAULT_KEEP, Stream

_BUILT_IN_COLUMNS = ("id", "time")
_CHUNK_ROWS = 2_000

_quiet_option = click.option("--quiet", "-q", is_flag=True, help="Print nothing unless it fails.")


def _archive_options(command: F) -> F:
    """Adds the parameters `es` and `es_ca`."""
    command = click.option(
        "--es-ca", metavar="FILE", help="Trust this certificate authority. [env: ETL_ES_CA]"
    )(command)
    return click.option(
        "--es",
        metavar="URL",
        envvar="ETL_ES_URL",
        help="Elasticsearch or OpenSearch. Sign in with USER:PASSWORD@ or ETL_ES_API_KEY. [env: ETL_ES_URL]",
    )(command)


@click.group()
def stream() -> None:
    """Keep events in Redis Streams, and archive them.

    \b
    Examples:
      etl stream add search_log zip=98168 query="Spilt Light"
      etl stream read search_log --count-by zip
      etl stream archive search_log --es http://localhost:9200 --keep 7d
    """


@stream.command()
@click.argument("name")
@click.argument("pairs", metavar="FIELD=VALUE...", nargs=-1, required=True)
@click.option("--maxlen", type=click.IntRange(1), metavar="N", help="Use one stream of the last N entries.")
@server_options
def add(name: str, pairs: tuple[str, ...], maxlen: int | None, **server: Any) -> None:
    """Add an entry to today's stream, and print its id.

    \b
    Examples:
      etl stream add search_log zip=98168 query="Spilt Light"
      etl stream add last_searches zip=98168 --maxlen 1000
    """
    if "=" in name:
        raise UsageError(f"{quoted(name)} looks like a field", hint="Give the stream's name first.")
    fields: dict[str, str] = {}
    for pair in pairs:
        field, equals, value = pair.partition("=")
        if not field or not equals:
            raise UsageError(f"{quoted(pair)} is not FIELD=VALUE", hint='Quote spaces: query="Spilt Light"')
        if field in fields:
            raise UsageError(f"the field {quoted(field)} is given twice", hint="Give each field once.")
        fields[field] = value
    click.echo(_open(name, **server).add(fields, maxlen=maxlen))


@stream.command()
@click.argument("name")
@click.argument("file")
@click.option("--time", required=True, metavar="COLUMN", help="The column that says when each happened.")
@click.option(
    "--time-format",
    metavar="FORMAT",
    help="Such as '%d/%m/%Y %H:%M', or unix or unix-ms. [default: ISO 8601]",
)
@click.option("--timezone", metavar="ZONE", help="The zone of times that have no offset. [default: UTC]")
@reading_options
@_archive_options
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@_quiet_option
@server_options
def load(
    name: str,
    file: str,
    es: str | None,
    es_ca: str | None,
    as_json: bool,
    quiet: bool,
    url: str | None,
    namespace: str | None,
    **reading: Any,
) -> None:
    """Add a file's rows, in any order, to their days' streams.

    Rows that are there already are left alone, so a file can be loaded again as it grows.

    \b
    Example:
      etl stream load search_log searches.csv --time searched_at
    """
    store = open_store(url, namespace, quiet=quiet)
    with stoppable("The next load adds the rest."):
        done = store.stream(name, notify=None if quiet else say).load(file, es=_archive(es, es_ca), **reading)
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(done)))
    elif not quiet:
        say(
            f"{name}: {done.added:,} added, {done.unchanged:,} already there, "
            f"over {counted(done.days, 'day')} ({done.seconds:.1f} s)\n  from {done.file} to {store.address}",
            err=False,
        )


@stream.command("len")
@click.argument("name")
@output_options
@server_options
def lengths(name: str, format: str, raw: bool, **server: Any) -> None:
    """Count each day's entries in Redis, and in the archive.

    \b
    Example:
      etl stream len search_log
    """
    days = _open(name, **server).lengths()
    rows = [(day or "capped", entries, archived) for day, entries, archived in days]
    print_counts(("day", "entries", "archived"), rows, format, raw=raw)


@stream.command()
@click.argument("name")
@click.option("--from", "start", metavar="WHEN", help="The first day or time, in UTC.")
@click.option("--to", "end", metavar="WHEN", help="The last day or time, in UTC.")
@click.option("--reverse", is_flag=True, help="Newest first.")
@click.option("--limit", type=click.IntRange(0), metavar="N", help="Print at most N lines.")
@click.option("--count-by", metavar="NAME", help="Count by a field, or by day, hour or weekday.")
@_archive_options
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
    events = _open(name, url, namespace)
    where["es"] = _archive(where["es"], where.pop("es_ca"))
    if count_by is None:
        _print_entries(events.read(reverse=reverse, limit=limit, **where), format, raw)
        return
    counts = list(events.count_by(count_by, **where).items())
    print_counts(distinct((count_by, "count")), counts[:: -1 if reverse else 1][:limit], format, raw=raw)


@stream.command()
@click.argument("name")
@_archive_options
@click.option("--keep", metavar="TIME", help=f"How long a day stays in Redis. [default: {DEFAULT_KEEP}]")
@click.option("--follow", is_flag=True, help="Copy entries as they come. Deletes nothing without --keep.")
@_quiet_option
@server_options
def archive(
    name: str, es: str | None, es_ca: str | None, keep: str | None, follow: bool, quiet: bool, **server: Any
) -> None:
    """Move old days to Elasticsearch or OpenSearch.

    An entry leaves Redis only after it was confirmed. A run that was stopped is finished by the next.

    \b
    Examples:
      etl stream archive search_log --es http://localhost:9200 --keep 7d
      etl stream archive search_log --es http://localhost:9200 --follow
    """
    if (target := _archive(es, es_ca)) is None:
        raise UsageError("there is nowhere to archive to", hint="Give --es URL, or set ETL_ES_URL.")
    events = _open(name, quiet=quiet, **server)
    if follow:
        stop = threading.Event()
        with winding_down_on_signal(stop.set):
            if not quiet:
                say(f"Copying {name} as it grows; Ctrl-C stops")
            lines = [f"{name}: copied {_entries(events.follow(target, keep=keep, stop=stop))}"]
    else:
        keep = DEFAULT_KEEP if keep is None else keep
        with stoppable("Nothing is lost, and the next run finishes the job."):
            moved = events.archive(target, keep=keep)
        lines = [f"{name}:{day}: moved {_entries(count)} to {index}" for day, index, count in moved]
    if not quiet:
        say("\n".join(lines) or f"{name}: no day in Redis is older than {keep}", err=False)


def _open(name: str, url: str | None, namespace: str | None, *, quiet: bool = False) -> Stream:
    return open_store(url, namespace, quiet=quiet).stream(name, notify=None if quiet else say)


def _archive(url: str | None, ca: str | None) -> Elasticsearch | None:
    return None if url is None else Elasticsearch(url, ca=ca)


def _entries(count: int) -> str:
    return counted(count, "entry", "entries")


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
