"""`etl sql`: runs one statement, and prints or saves its answer."""

import sys
from pathlib import Path
from typing import Any

import click

import etl
from etl.api import STATEMENT_CHARACTERS, replacing, sql_verb
from etl.cli.connecting import open_store
from etl.cli.options import allow_evictions_option, archive_at, archive_options, force_option, server_options
from etl.cli.output import output_options, print_bytes, print_rows, render, terminal_width
from etl.cli.output.files import file_option, format_of, write
from etl.cli.stopping import stoppable_inside_duckdb
from etl.cli.terminal import print_plan, say
from etl.cli.usage import is_given
from etl.errors import UsageError, counted, quoted

_DONE = {"insert": "inserted", "update": "updated", "delete": "deleted"}


@click.command()
@click.argument("words", metavar="STATEMENT", nargs=-1, required=True)
@file_option
@click.option("--explain", is_flag=True, help="Print what would be asked of Redis instead.")
@click.option("--no-limits", is_flag=True, help="Lift the limits on the statement's time and space.")
@force_option
@click.option("--allow-deletes", is_flag=True, help="Let a DELETE go past the table's max_deletes.")
@click.option("--allow-changes", is_flag=True, help="Let a write go past the table's max_changes.")
@allow_evictions_option
@archive_options
@output_options
@server_options
def sql(
    words: tuple[str, ...],
    output: Path | None,
    explain: bool,
    no_limits: bool,
    es: str | None,
    es_ca: str | None,
    format: str,
    raw: bool,
    url: str | None,
    namespace: str | None,
    **permissions: Any,
) -> None:
    """Run SQL over tables, any keys and streams.

    STATEMENT is one DuckDB SELECT, INSERT, UPDATE or DELETE, or - for standard input. Conditions on ids and
    indexed fields go to Redis, so only the rows that can matter are read. In FROM, hashes('PATTERN'),
    keys('PATTERN') and stream('NAME') read keys that belong to no table.

    \b
    Examples:
      etl sql "select Country, count(*) from customers group by all"
      etl sql "select * from products where UnitPrice < 20" --output cheap.csv
      etl sql "select type, count(*) from keys('*') group by all"
      etl sql "update products set UnitsInStock = 0 where ID = 64" --force
    """
    if len(words) > 1:
        raise UsageError(
            f"sql takes one statement, and got {quoted(words[1])} too",
            hint='Put it in quotes: etl sql "select * from customers".',
        )
    text = words[0]
    if text == "-":
        # A character takes up to four bytes, so this is enough to see that a statement is too long.
        text = sys.stdin.buffer.read(4 * STATEMENT_CHARACTERS + 4).decode("utf-8-sig", "surrogateescape")
    if explain and (output or is_given("format")):
        flag = "--output" if output else "--format"
        raise UsageError(f"--explain can't be used with {flag}", hint="Leave one of them out.")
    format = format_of(output, format) if output else format
    options: dict[str, Any] = {"no_limits": no_limits, "any_keys": True, "es": archive_at(es, es_ca)}
    verb, store = sql_verb(text, no_limits=no_limits), open_store(url, namespace)
    click.get_current_context().with_resource(stoppable_inside_duckdb())
    if explain:
        print_plan(store.explain_sql(text, **options))
    elif output:
        _save(store, text, output, format, raw=raw, **options)
    elif verb == "select":
        with store.open_sql(text, **options) as answer:
            print_bytes(render(answer.columns, answer.chunks, format, raw=raw, width=terminal_width()))
    else:
        (done,) = store.sql(text, None, **options, **permissions)
        if is_given("format"):
            print_rows(["count"], [[(done["count"],)]], format)
        else:
            say(f"{counted(done['count'], 'row')} {_DONE[verb]} on {store.address}", err=False)


def _save(store: etl.Store, text: str, path: Path, format: str, *, raw: bool, **options: Any) -> None:
    if format == "parquet":
        store.sql_parquet(text, path=path, **options)
    else:
        with replacing(path) as file, store.open_sql(text, **options) as answer:
            write(file, answer.columns, answer.chunks, format, raw=raw)
    say(f"Wrote {path}")
