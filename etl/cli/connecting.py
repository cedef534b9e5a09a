"""The store and the progress line of the running command. Both close with it."""

import sys

import click

import etl
from etl.progress import Progress


def open_progress(*, quiet: bool = False) -> Progress:
    if quiet or not sys.stderr.isatty():
        return Progress()
    from etl.cli.progress import ProgressLine

    context = click.get_current_context()
    line = ProgressLine(f"{context.command_path}: working")
    context.call_on_close(line.close)
    return line


def open_store(url: str | None, namespace: str | None, *, quiet: bool = False) -> etl.Store:
    progress = open_progress(quiet=quiet)
    # Any other server is first reached later.
    with progress.stage("starting the private server"):
        store = etl.connect(url, namespace=namespace, progress=progress)
    return click.get_current_context().with_resource(store)
