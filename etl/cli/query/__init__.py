"""`etl query`."""

import shlex
import sys
from collections.abc import Iterable, Iterator
from itertools import islice

import click

from etl.cli.connecting import open_store
from etl.cli.options import complete_tables, number_option, server_options
from etl.cli.output import counts, output_options, print_bytes, render, terminal_width
from etl.cli.query.completion import complete_fields
from etl.cli.query.flags import FlagCommand
from etl.cli.query.line import line_of
from etl.cli.terminal import escaped, say
from etl.errors import UsageError, quoted
from etl.query.model import Request
from etl.query.names import choose_table, counted_by
from etl.query.search import Search
from etl.query.spool import Spool

_IDS_AT_ONCE = 10_000
_MOST_SUGGESTIONS = 5


@click.command(cls=FlagCommand, options_metavar="[--INDEX VALUE]... [OPTIONS]")
@click.argument("table", required=False, shell_complete=complete_tables)
@click.option(
    "--fields", metavar="A,B", multiple=True, shell_complete=complete_fields, help="Print only these fields."
)
@click.option(
    "--sort",
    metavar="[-]NAME",
    shell_complete=complete_fields,
    help="Order by an index or a field; - reverses.",
)
@number_option("--limit", "Print at most N rows.")
@number_option("--offset", "Skip the first N rows.", default=0)
@click.option("--ids", is_flag=True, help="Print only the ids, one a line.")
@click.option("--count", is_flag=True, help="Print only how many rows match.")
@click.option(
    "--count-by",
    metavar="NAME",
    shell_complete=complete_fields,
    help="Count the rows for each value of an index or a field.",
)
@click.option("--explain", is_flag=True, help="Print the Redis commands and sizes instead.")
@output_options
@server_options
def query(
    table: str | None,
    fields: tuple[str, ...],
    sort: str | None,
    limit: int | None,
    offset: int,
    ids: bool,
    count: bool,
    count_by: str | None,
    explain: bool,
    format: str,
    raw: bool,
    url: str | None,
    namespace: str | None,
) -> None:
    """Find rows by their indexes.

    Each index of a table is a flag; `etl query TABLE --help` lists them. Different flags intersect, a
    repeated flag unites, and --not-NAME subtracts. TABLE may be left out when the flags fit one table.

    A range, of numbers or dates, is 15..20 (with its ends), 15.., ..20, '<300', '>=300' or just 18.

    \b
    Examples:
      etl query --country France --title Owner
      etl query --price 15..20 --sort -price --limit 5
      etl query --price '<300' --not-category Seafood --format csv
      etl query customers --count-by country
    """
    _refuse_clashes()
    request = Request(
        line_of(click.get_current_context()).filters,
        ",".join(fields) if fields else None,
        sort,
        limit,
        offset,
        "ids" if ids else "count" if count else "rows" if count_by is None else "counts",
        count_by,
    )
    store = open_store(url, namespace)
    if table is None:
        table = choose_table([*store.mappings().values()], request)

    def answer(search: Search) -> tuple[Spool, list[str]]:
        blocks = _plan(search, request) if explain else _answer(search, request, format, raw=raw)
        return Spool(blocks), [*_suggestions(search)]

    try:
        output, suggestions = store.search(table, request, answer)
    except UsageError as error:
        _complete_sql_command(error, url, format)
        raise
    with output:
        print_bytes(output)
    for suggestion in suggestions:
        say(suggestion)


def _answer(search: Search, request: Request, format: str, *, raw: bool) -> Iterable[bytes]:
    if request.count_by is not None:
        from etl.query.counts import count_by

        field, _ = counted_by(search.table.mapping, request.count_by)
        return counts([field, "count"], [*count_by(search, request.count_by).items()], format, raw=raw)
    if request.answer == "count":
        return [b"%d\n" % search.count()]
    if request.answer == "rows":
        chunks = search.printable() if format in ("csv", "tsv") else search.values()
        return render(search.fields, chunks, format, raw=raw, width=terminal_width())
    ids = iter(search.ids())
    batches = iter(lambda: [*islice(ids, _IDS_AT_ONCE)], [])
    if format == "table":
        return map(_id_lines, batches)
    return render(["id"], ([batch] for batch in batches), format, raw=raw, width=terminal_width())


def _id_lines(ids: list[str]) -> bytes:
    """A script gets each id as it is, unless it would take two lines."""
    joined = "".join(ids)
    if not joined.isprintable():
        ids = [escaped(id) if "\n" in id or sys.stdout.isatty() else id for id in ids]
    return ("\n".join(ids) + "\n").encode(errors="surrogateescape")


def _plan(search: Search, request: Request) -> Iterator[bytes]:
    from etl.query.explain import explain

    for line in str(explain(search, request.answer, request.count_by)).split("\n"):
        yield escaped(line).encode() + b"\n"


def _suggestions(search: Search) -> Iterator[str]:
    for index, value in search.unmatched()[:_MOST_SUGGESTIONS]:
        from etl.query.suggest import likely_value

        close = likely_value(search.reader, search.table.indexes[index], value)
        yield f"no row has {index} {quoted(value)}" + (f"; did you mean {close}?" if close else "")


def _refuse_clashes() -> None:
    given = click.get_current_context().params
    used = {name for name, value in given.items() if value not in (None, ()) and value is not False}
    used -= set() if given["offset"] else {"offset"}
    for option, others in (
        ("count", ("count_by", "ids", "fields", "limit", "offset")),
        ("count_by", ("ids", "fields", "sort")),
        ("ids", ("fields",)),
    ):
        if option in used and (clashing := [other for other in others if other in used]):
            message = f"--{option} can't be used with --{clashing[0]}".replace("_", "-")
            raise UsageError(message, hint="Leave one of them out.")


def _complete_sql_command(error: UsageError, url: str | None, format: str) -> None:
    from etl.query.unindexed import SqlWouldAnswer

    if isinstance(error, SqlWouldAnswer) and error.hint:
        if format != "table":
            error.hint += f" --format {format}"
        if url is not None:
            # Either mark may come with a password.
            error.hint += f" --url {'URL' if set(url) & set('@?') else shlex.quote(url)}"
