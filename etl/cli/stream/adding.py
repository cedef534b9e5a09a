"""`etl stream add` and `etl stream load`"""

import dataclasses
import json
from typing import Any

import click

from etl.cli.connecting import open_store
from etl.cli.options import (
    json_option,
    number_option,
    pairs_of,
    quiet_option,
    reading_options,
    server_options,
)
from etl.cli.stopping import stoppable
from etl.cli.stream.options import archive_at, archive_options, open_stream
from etl.cli.terminal import echo, place, say
from etl.errors import UsageError, counted, quoted


@click.command()
@click.argument("name")
@click.argument("pairs", metavar="FIELD=VALUE...", nargs=-1, required=True)
@number_option("--maxlen", "Use one stream of the last N entries.", least=1)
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
    fields = pairs_of(pairs)
    echo(open_stream(name, **server).add(fields, maxlen=maxlen))


@click.command()
@click.argument("name")
@click.argument("file", type=click.Path(readable=False))
@click.option("--time", required=True, metavar="COLUMN", help="The column that says when each happened.")
@click.option(
    "--time-format",
    metavar="FORMAT",
    help="Such as '%d/%m/%Y %H:%M', or unix or unix-ms. [default: ISO 8601]",
)
@click.option("--timezone", metavar="ZONE", help="The zone of times that have no offset. [default: UTC]")
@reading_options
@archive_options
@quiet_option
@json_option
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
        done = store.stream(name, notify=None if quiet else say).load(
            file, es=archive_at(es, es_ca), **reading
        )
    if as_json:
        echo(json.dumps(dataclasses.asdict(done)))
    elif not quiet:
        say(
            f"{name}: {done.added:,} added, {done.unchanged:,} already there, "
            f"over {counted(done.days, 'day')} in {done.seconds:.2f} s\n"
            f"  file {done.file}; {place(store.address)}",
            err=False,
        )
