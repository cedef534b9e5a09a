"""Options that several commands share, declared once."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

import etl

F = TypeVar("F", bound=Callable[..., Any])


def server_options(command: F) -> F:
    """Adds the parameters `url` and `namespace`."""
    command = click.option(
        "--namespace", metavar="NS", help="Put NS: before every key. [env: ETL_NAMESPACE]"
    )(command)
    return click.option(
        "--url",
        metavar="URL",
        help="redis://, rediss://, unix:// or private. [env: REDIS_URL; default: private]",
    )(command)


def reading_options(command: F) -> F:
    """Adds the parameters `encoding` and `delimiter`."""
    command = click.option("--delimiter", metavar="CHAR", help="The column separator, if it isn't found.")(
        command
    )
    return click.option("--encoding", metavar="NAME", help="The file's encoding, if it isn't UTF-8.")(command)


def source_options(command: F) -> F:
    """The argument `paths`, and the options that say how to make tables of those files."""
    decorators = [
        click.argument("paths", nargs=-1, required=True, type=click.Path(readable=False), metavar="FILE..."),
        click.option("--mapping", type=click.Path(readable=False), help="The YAML mapping to use."),
        click.option("--table", metavar="NAME", help="The table that the files are for."),
        click.option("--merge", is_flag=True, help="The files hold changes, not whole tables."),
        click.option(
            "--files", type=click.Choice(["latest", "parts"]), help="What several files for one table are."
        ),
        click.option(
            "--max-errors", type=click.IntRange(0), default=0, metavar="N", help="Leave out up to N bad rows."
        ),
        reading_options,
    ]
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def open_store(url: str | None, namespace: str | None, *, quiet: bool = False) -> etl.Store:
    """A store that shows progress on a terminal, and closes with the command."""
    progress = None
    if sys.stderr.isatty() and not quiet:
        from etl.cli.progress import Bars

        progress = Bars()
    return click.get_current_context().with_resource(etl.connect(url, namespace=namespace, progress=progress))
