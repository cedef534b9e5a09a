"""Checks the words of a command line, and words click's usage errors like every other error."""

from collections import Counter

import click

from etl.cli.failures import note_json_flag
from etl.errors import UsageError, quoted, suggestion

# An option of one command that people try on another, and the option that does the same there.
_COUNTERPARTS = {"--format": "--json", "--json": "--format json", "--force": "--yes", "--yes": "--force"}


class Group(click.Group):
    """A group that suggests a command for a misspelt name, and refuses an option that is given twice."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        known = self.list_commands(ctx)
        if args[0] not in known:
            close = suggestion(args[0], known)
            raise UsageError(
                f"there is no command {quoted(args[0])}",
                hint=f"Did you mean {close}?" if close else f"See {ctx.command_path} --help.",
            )
        name, command, rest = super().resolve_command(ctx, args)
        if command and not isinstance(command, click.Group):
            note_json_flag(ctx, command, rest)
            # `etl query` checks for itself, once it has taken out its filters, which may repeat.
            if name != "query":
                refuse_repeated_options(command, rest, ctx)
        return name, command, rest


def refuse_repeated_options(command: click.Command, args: list[str], parent: click.Context | None) -> None:
    """Refuse an option that takes one value and is given twice. click would keep only the last value."""
    context = click.Context(command, parent, ignore_unknown_options=True)
    try:
        _, _, given = command.make_parser(context).parse_args(list(args))
    except click.UsageError:
        # The command's own parsing reports it.
        return
    for option, times in Counter(given).items():
        if times > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            raise UsageError(
                f"{option.opts[0]} is given more than once", hint="It takes one value: keep one."
            )


def is_given(parameter: str) -> bool:
    """Return whether this parameter of the running command was typed on the command line."""
    source = click.get_current_context().get_parameter_source(parameter)
    return source is click.core.ParameterSource.COMMANDLINE


def reworded(error: click.UsageError, context: click.Context) -> UsageError:
    """Turn one of click's usage errors into a message and a hint."""
    context = error.ctx or context
    see_help = f"See {context.command_path} --help."
    if isinstance(error, click.NoSuchOption):
        hint = _hint_for_unknown_option(error.option_name, context) or see_help
        return UsageError(f"there is no option {error.option_name}", hint=hint)
    message = error.format_message().removesuffix(".")
    return UsageError(message[:1].lower() + message[1:], hint=see_help)


def _hint_for_unknown_option(name: str, context: click.Context) -> str | None:
    if isinstance(context.command, click.Group) and name in ("--url", "--namespace"):
        return "Put it after the command's name."
    own = [flag for parameter in context.command.get_params(context) for flag in parameter.opts]
    counterpart = _COUNTERPARTS.get(name, "")
    close = counterpart if counterpart.partition(" ")[0] in own else suggestion(name, own)
    return close and f"Did you mean {close}?"
