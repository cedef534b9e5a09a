"""click's usage errors, worded as every other error is."""

import click

from etl.errors import UsageError, quoted, suggestion

# Options of one command that people try on another, each with the one that does the same there.
_COUNTERPARTS = {"--format": "--json", "--json": "--format json", "--force": "--yes", "--yes": "--force"}


def reworded(error: click.UsageError, context: click.Context) -> UsageError:
    context = error.ctx or context
    see_help = f"See {context.command_path} --help."
    if isinstance(error, click.NoSuchOption):
        return UsageError(
            f"there is no option {error.option_name}", hint=_instead(error, context) or see_help
        )
    message = error.format_message().removesuffix(".")
    return UsageError(message[:1].lower() + message[1:], hint=see_help)


def _instead(error: click.NoSuchOption, context: click.Context) -> str | None:
    if isinstance(context.command, click.Group) and error.option_name in ("--url", "--namespace"):
        return "Put it after the command's name."
    own = [name for parameter in context.command.get_params(context) for name in parameter.opts]
    counterpart = _COUNTERPARTS.get(error.option_name, "")
    close = counterpart if counterpart.partition(" ")[0] in own else suggestion(error.option_name, own)
    return close and f"Did you mean {close}?"


class Group(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        known = self.list_commands(ctx)
        if args[0] not in known and not ctx.resilient_parsing:
            close = suggestion(args[0], known)
            raise UsageError(
                f"there is no command {quoted(args[0])}",
                hint=f"Did you mean {close}?" if close else f"See {ctx.command_path} --help.",
            )
        return super().resolve_command(ctx, args)
