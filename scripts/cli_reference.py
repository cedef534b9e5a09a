"""Writes docs/cli.md from the commands' own help."""

from collections.abc import Iterator
from pathlib import Path

import click

from etl.cli import main

PAGE = Path(__file__).parents[1] / "docs" / "cli.md"


def sections(command: click.Command, name: str, parent: click.Context | None) -> Iterator[str]:
    context = click.Context(command, parent, name, terminal_width=80, **command.context_settings)
    yield f"## `{context.command_path}`\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from sections(command.get_command(context, child), child, context)


def reference() -> str:
    head = "# Command reference\n\n`make docs` writes this page from `--help`.\n"
    return "\n".join([head, *sections(main, "etl", None)])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
