"""The command line. A command parses its arguments, calls the library and prints."""

import importlib
from typing import Any

import click

from etl.cli.terminal import say, until_pipe_closes
from etl.errors import EtlError, without_passwords

# Each command's module is imported only when it runs.
_MODULES = {
    "load": "load",
    "query": "query",
    "verify": "verify",
    "status": "status",
    "drop": "drop",
    "cron": "cron",
    "init": "init",
    "get": "rows",
    "put": "rows",
    "delete": "rows",
    "sql": "sql",
    "scan": "scan",
    "stream": "stream",
    "watch": "watch",
    "server": "server",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(importlib.import_module(f"etl.cli.{_MODULES[cmd_name]}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """The one place where an error becomes a message and an exit code."""
        try:
            with until_pipe_closes():
                return super().invoke(ctx)
        except EtlError as error:
            say(f"Error: {error}")
            ctx.exit(error.exit_code)
        except click.UsageError as error:
            if (safe := without_passwords(error.format_message())) != error.format_message():
                raise click.UsageError(safe, error.ctx) from None
            raise
        except OSError as error:
            reason = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            say(f"Error: {without_passwords(reason)}")
            ctx.exit(1)


@click.group("etl", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="etl")
def main() -> None:
    """Make Redis equal to a CSV file, keep it so, and query its indexes.

    \b
    Examples:
      etl load customers.csv
      etl query --country France --title Owner
    """
