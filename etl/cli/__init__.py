"""The command line. A command parses its arguments, calls the library and prints."""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from etl.cli.failures import print_json_failure
from etl.cli.stopping import stoppable
from etl.cli.terminal import say, until_pipe_closes
from etl.cli.usage import Group, reworded
from etl.errors import EtlError, system_error

# More than a load makes by importing its modules.
_OBJECTS_BETWEEN_COLLECTIONS = 150_000

# Each command's module is imported only when it runs.
_MODULES = {
    "load": "load",
    "query": "query",
    "verify": "verify",
    "status": "status",
    "drop": "drop",
    "cron": "cron",
    "init": "init",
    "check": "check",
    "get": "rows",
    "put": "rows",
    "delete": "rows",
    "sql": "sql",
    "scan": "scan",
    "stream": "stream",
    "watch": "watch",
    "server": "server",
}


class _Commands(Group):
    """The top group, which imports a command when it is needed and reports its errors."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(importlib.import_module(f"etl.cli.{_MODULES[cmd_name]}"), cmd_name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _reported(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _reported(ctx), stoppable(), until_pipe_closes():
            return super().invoke(ctx)


@contextmanager
def _reported(context: click.Context) -> Iterator[None]:
    """Turn an error in the block into a message and an exit code. No other place does this."""
    try:
        yield
        return
    except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
        raise
    except EtlError as error:
        failure = error
    except click.UsageError as error:
        failure = reworded(error, context)
    except OSError as error:
        failure = system_error(error)
    except (click.exceptions.Exit, click.Abort):
        raise
    except Exception as error:
        print_json_failure(EtlError(f"internal error: {type(error).__name__}"))
        raise
    say("Error: " + str(failure))
    print_json_failure(failure)
    context.exit(failure.exit_code)


@click.group("etl", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="etl")
def main() -> None:
    """Make Redis equal to a file or another source, keep it so, and query it.

    \b
    Examples:
      etl load data/CSVs/customers.csv
      etl query --country France --title Owner
    """


def run() -> None:
    """Run the command line as the whole of this process."""
    codes: list[int] = []

    def leave() -> None:
        # Freeing every module and DuckDB's memory takes a tenth of a small load's time. If the output can't
        # be flushed, Python's own exit reports that.
        with suppress(OSError, ValueError, AttributeError, IndexError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(codes[0])

    # It runs last, after all threads have ended and the commands' own clean-ups have run.
    atexit.register(leave)
    # Searching for cycles among new modules is another tenth.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        main()
    except SystemExit as stop:
        codes += [stop.code] if isinstance(stop.code, int) else []
        raise
