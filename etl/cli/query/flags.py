"""The click command whose flags are a table's indexes, and the help for those flags."""

from typing import TYPE_CHECKING

import click

from etl.api import QUERY_FLAGS
from etl.cli.query.completion import index_flags
from etl.cli.query.line import LINE, connect, line_of, sort_words
from etl.cli.terminal import escaped
from etl.cli.usage import refuse_repeated_options
from etl.errors import EtlError, UsageError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_LOOKUP_SECONDS = 5.0


class FlagCommand(click.Command):
    """Takes every `--NAME VALUE` that it doesn't know for a filter."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        takes_value = {
            name: not option.is_flag
            for option in super().get_params(ctx)
            if isinstance(option, click.Option)
            for name in option.opts
        }
        lenient = ctx.resilient_parsing or not set(args).isdisjoint(ctx.help_option_names)
        ctx.meta[LINE] = sort_words(args, takes_value, lenient=True)
        # An index may have the name of an option that `etl query` gained later. The index keeps its flag.
        later = {name for name in takes_value if name.startswith("--") and name[2:] not in QUERY_FLAGS}
        if (used := later.intersection(word.partition("=")[0] for word in args)) and not lenient:
            taken = used & _index_flags(ctx)
            takes_value = {name: valued for name, valued in takes_value.items() if name not in taken}
        line = ctx.meta[LINE] = sort_words(args, takes_value, lenient=lenient)
        if not lenient:
            refuse_repeated_options(self, line.rest, ctx.parent)
        return super().parse_args(ctx, line.rest)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        params = super().get_params(ctx)
        if not ctx.resilient_parsing or LINE not in ctx.meta:
            return params
        return [*index_flags(ctx), *params]

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """Complete a word. click would take the `-pr` of `--sort -price` for the start of an option."""
        if line_of(ctx).options.get("--sort") == "" and not incomplete.startswith("--"):
            [sort] = [option for option in self.params if option.name == "sort"]
            return sort.shell_complete(ctx, incomplete)
        return super().shell_complete(ctx, incomplete)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for table in line_of(ctx).operands[:1]:
            with formatter.section(f"Flags of {escaped(table)}"):
                try:
                    _write_flags(ctx, table, formatter)
                except EtlError as error:
                    formatter.write_text(escaped(f"Not known: {error.headline}."))
        super().format_options(ctx, formatter)


def _index_flags(ctx: click.Context) -> set[str]:
    """Return the flags of the table that the line names or, if it names none that exists, of every table."""
    with connect(ctx, _LOOKUP_SECONDS, start=True) as store:
        mappings = store.mappings()
    named = [mappings[name] for name in line_of(ctx).operands if name in mappings]
    return {f"--{name}" for mapping in named or mappings.values() for name in mapping.indexes}


def _write_flags(ctx: click.Context, table: str, formatter: click.HelpFormatter) -> None:
    with connect(ctx, _LOOKUP_SECONDS, start=True) as store:
        mappings = store.mappings()
        if table not in mappings:
            raise UsageError(f"it isn't among the loaded tables ({', '.join(mappings) or 'none'})")
        flags = store.query_flags(table)
    if flags:
        formatter.write_dl([(f"--{name} {it.placeholder}", escaped(it.text)) for name, it in flags.items()])
    else:
        formatter.write_text("None: it has no indexes.")
    formatter.write_paragraph()
    formatter.write_text(escaped(f"Fields: {', '.join(mappings[table].fields)}"))
