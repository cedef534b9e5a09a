"""Shell completion of tables, flags, fields and values."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import click

import etl
from etl.cli.query.line import connect, line_of
from etl.errors import EtlError
from etl.mapping.model import Mapping
from etl.query.model import Request
from etl.query.names import choose_table

T = TypeVar("T")

_COMPLETION_SECONDS = 1.0


def index_flags(ctx: click.Context) -> list[click.Option]:
    names = sorted({name for mapping in _tables_in_play(ctx) for name in mapping.indexes})
    return [
        click.Option(
            [f"--{negation}{name}", f"flag_{negation[:3]}_{number}"],
            shell_complete=partial(_complete_values, name),
        )
        for number, name in enumerate(names)
        for negation in ("", "not-")
    ]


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
        # Bash puts a completion on the line as it is, where zsh and fish quote it.
        # On the way, the `read` in click's script takes one round of backslashes off.
        return [_backslashed(_backslashed(value)) for value in values]
    return values


def _backslashed(text: str) -> str:
    return re.sub(r"[^\w@%+=:,./-]", r"\\\g<0>", text)


def loaded_mappings(ctx: click.Context) -> dict[str, Mapping]:
    if "etl.query.mappings" not in ctx.meta:
        ctx.meta["etl.query.mappings"] = _quietly(ctx, etl.Store.mappings) or {}
    return dict(ctx.meta["etl.query.mappings"])


def _tables_in_play(ctx: click.Context) -> list[Mapping]:
    named = line_of(ctx).operands[:1]
    return [mapping for name, mapping in loaded_mappings(ctx).items() if not named or name in named]


def _quietly(ctx: click.Context, read: Callable[[etl.Store], T]) -> T | None:
    """A completion that fails offers nothing."""
    with suppress(EtlError, OSError, KeyError), connect(ctx, _COMPLETION_SECONDS, start=False) as store:
        return read(store)
    return None
