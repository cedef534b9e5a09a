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


def open_store(url: str | None, namespace: str | None, *, quiet: bool = False) -> etl.Store:
    """A store that shows progress on a terminal, and closes with the command."""
    progress = None
    if sys.stderr.isatty() and not quiet:
        from etl.cli.progress import Bars

        progress = Bars()
    return click.get_current_context().with_resource(etl.connect(url, namespace=namespace, progress=progress))
