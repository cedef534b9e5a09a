"""The flags that `etl query` takes from a table's indexes: their parsing, help and completion."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

import click

import etl
from etl.cli.output import FORMATS
from etl.cli.terminal import escaped
from etl.errors import EtlError, UsageError, suggestion
from etl.mapping.model import Index, Mapping
from etl.query.model import Request
from etl.query.names import choose_table
from etl.store.kinds import KINDS

T = TypeVar("T")

_COMPLETION_SECONDS = 1.0
_HELP_SECONDS = 5.0
_LINE = "etl.query.line"


class _Line(NamedTuple):
    """A command line, sorted before click sees it. Help and completion need it before any option is read."""

    filters: dict[str, list[str]]
    options: dict[str, str]
    operands: list[str]
    rest: list[str]


def filters_of(ctx: click.Context) -> dict[str, list[str]]:
    return _line(ctx).filters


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
        line = ctx.meta[_LINE] = _sort_words(args, takes_value, lenient=lenient)
        return super().parse_args(ctx, line.rest)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        params = super().get_params(ctx)
        if not ctx.resilient_parsing or _LINE not in ctx.meta:
            return params
        names = sorted({name for mapping in _tables_in_play(ctx) for name in mapping.indexes})
        flags = [
            click.Option(
                [f"--{negation}{name}", f"flag_{negation[:3]}_{number}"],
                shell_complete=partial(_complete_values, name),
            )
            for number, name in enumerate(names)
            for negation in ("", "not-")
        ]
        return [*flags, *params]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for table in _line(ctx).operands[:1]:
            with formatter.section(f"Flags of {escaped(table)}"):
                try:
                    _write_flags(ctx, table, formatter)
                except EtlError as error:
                    formatter.write_text(escaped(f"Not known: {error.headline}."))
        super().format_options(ctx, formatter)


def complete_tables(ctx: click.Context, _param: click.Parameter, start: str) -> list[str]:
    return [name for name in _mappings(ctx) if name.startswith(start)]


def complete_fields(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    cut = start.rfind(",") + 1 if param.name == "fields" else start.startswith("-")
    names = {
        name
        for mapping in _tables_in_play(ctx)
        for name in (*mapping.fields, *(() if param.name == "fields" else mapping.indexes))
    }
    return [
        start[:cut] + name for name in sorted(names) if name.startswith(start[cut:]) and name.isprintable()
    ]


def _complete_values(index: str, ctx: click.Context, _param: click.Parameter, start: str) -> list[str]:
    from etl.query.suggest import values_starting

    def read(store: etl.Store) -> list[str]:
        table = choose_table(_tables_in_play(ctx), Request({index: ""}))
        return store.search(
            table, Request({}), lambda s: values_starting(s.reader, s.table.indexes[index], start)
        )

    values = [value for value in _quietly(ctx, read) or () if value.isprintable()]
    if os.environ.get("_ETL_COMPLETE", "").startswith("bash"):
        import re

        # Bash puts a completion on the line as it is, where zsh and fish quote it.
        return [re.sub(r"[^\w@%+=:,./-]", r"\\\g<0>", value) for value in values]
    return values


def _sort_words(args: list[str], takes_value: dict[str, bool], *, lenient: bool) -> _Line:
    line = _Line({}, {}, [], [])
    words = args[::-1]
    while words:
        word = words.pop()
        name, equals, value = word.partition("=")
        if word == "--":
            line.operands.extend(words[::-1])
            line.rest.extend([word, *words[::-1]])
            break
        if not word.startswith("--") or takes_value.get(name) is False:
            line.rest.append(word)
            line.operands.extend(() if word.startswith("-") else [word])
            continue
        if not equals:
            # One dash may start a value, as in `--sort -price` or `--balance -5..`; two start the next flag.
            if not words or (words[-1].startswith("--") and words[-1][2:3].isalpha()):
                if lenient:
                    continue
                raise _no_value(name, takes_value)
            value = words.pop()
        if name in takes_value:
            line.options[name] = value
            line.rest.extend([name, value])
        else:
            line.filters.setdefault(name[2:], []).append(value)
    if len(line.operands) > 1 and not lenient:
        raise UsageError(
            f"a query takes one table, but got {' and '.join(map(repr, line.operands))}",
            hint="Quote a value that has spaces, and repeat a flag for each of its values.",
        )
    return line


def _no_value(name: str, options: dict[str, bool]) -> UsageError:
    if name[2:] in FORMATS:
        return UsageError(f"there is no option {name}", hint=f"Did you mean --format {name[2:]}?")
    close = None if name in options else suggestion(name, [o for o, valued in options.items() if not valued])
    hint = f"Did you mean {close}?" if close else f"Write {name} VALUE, or {name}=VALUE if it starts with --."
    return UsageError(f"{name} needs a value", hint=hint)


def _write_flags(ctx: click.Context, table: str, formatter: click.HelpFormatter) -> None:
    with _connect(ctx, _HELP_SECONDS, start=True) as store:
        mappings = store.mappings()
    if (mapping := mappings.get(table)) is None:
        raise UsageError(f"it isn't among the loaded tables ({', '.join(mappings) or 'none'})")
    if mapping.indexes:
        formatter.write_dl([_describe(mapping, name, index) for name, index in mapping.indexes.items()])
    else:
        formatter.write_text("None: it has no indexes.")
    formatter.write_paragraph()
    formatter.write_text(escaped(f"Fields: {', '.join(mapping.fields)}"))


def _describe(mapping: Mapping, name: str, index: Index) -> tuple[str, str]:
    field = escaped(index.field)
    if KINDS[index.type].operator == "range":
        return f"--{name} RANGE", f"{field} ({mapping.fields[index.field].type}) is within RANGE."
    verb = "lists" if index.split else "is"
    return f"--{name} VALUE", f"{field} {verb} VALUE{', in any case' * index.ignore_case}."


def _line(ctx: click.Context) -> _Line:
    line: _Line = ctx.meta.get(_LINE) or _Line({}, {}, [], [])
    return line


def _mappings(ctx: click.Context) -> dict[str, Mapping]:
    if "etl.query.mappings" not in ctx.meta:
        ctx.meta["etl.query.mappings"] = _quietly(ctx, etl.Store.mappings) or {}
    return dict(ctx.meta["etl.query.mappings"])


def _tables_in_play(ctx: click.Context) -> list[Mapping]:
    named = _line(ctx).operands[:1]
    return [mapping for name, mapping in _mappings(ctx).items() if not named or name in named]


def _quietly(ctx: click.Context, read: Callable[[etl.Store], T]) -> T | None:
    """A completion that fails offers nothing."""
    with suppress(EtlError, OSError, KeyError), _connect(ctx, _COMPLETION_SECONDS, start=False) as store:
        return read(store)
    return None


def _connect(ctx: click.Context, timeout: float, *, start: bool) -> etl.Store:
    options = _line(ctx).options
    url = options.get("--url", os.environ.get("REDIS_URL", etl.api.PRIVATE))
    if url == etl.api.PRIVATE:
        from etl.store.private import Site, home

        if not (home() / "server").exists():
            raise UsageError("nothing is loaded")
        if not start:
            url = Site.prepare().url
    return etl.connect(url, namespace=options.get("--namespace"), timeout=timeout)
