"""Messages for people. They go to stderr, and no text in them can drive the terminal."""

import os
import re
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

_ANSWER_SECONDS = 120
# Control characters, line and direction overrides, and bytes that weren't UTF-8.
_UNSAFE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def escaped(text: str) -> str:
    """`text` on one line, with unsafe characters spelled as Python spells them."""
    return text if text.isprintable() else re.sub(_UNSAFE, lambda found: ascii(found[0])[1:-1], text)


def say(message: str, *, err: bool = True) -> None:
    click.echo("\n".join(map(escaped, message.split("\n"))), err=err)


@contextmanager
def until_pipe_closes() -> Iterator[None]:
    """Ends the block quietly once the reader has all it wants, as with `| head`."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def confirm(question: str) -> bool:
    """Silence is a no, since a load keeps its table locked while it asks."""
    click.echo(f"{escaped(question)} [y/N] ", nl=False, err=True)
    answered, _, _ = select.select([sys.stdin], [], [], _ANSWER_SECONDS)
    answer = sys.stdin.readline() if answered else ""
    if not answer:
        click.echo(err=True)
    return answer.strip().lower() in ("y", "yes")


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()
