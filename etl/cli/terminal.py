"""Messages for people. They go to stderr, and no text in them can drive the terminal."""

import re
import sys

import click

# Control characters, line and direction overrides, and bytes that weren't UTF-8.
_UNSAFE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def escaped(text: str) -> str:
    """`text` on one line, with unsafe characters spelled as Python spells them."""
    return text if text.isprintable() else re.sub(_UNSAFE, lambda found: ascii(found[0])[1:-1], text)


def say(message: str, *, err: bool = True) -> None:
    click.echo("\n".join(map(escaped, message.split("\n"))), err=err)


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()
