"""Which names a text encoding may be given."""

import codecs

from etl.errors import UsageError, quoted


def checked_encoding(name: str | None) -> str:
    """Python's own name for it. A BOM is dropped in any case, so `utf-8-sig` is `utf-8`."""
    try:
        "".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise UsageError(
            f"{quoted(name or '')} is not a text encoding",
            hint="Use one of Python's names, such as cp1252, latin-1, utf-16 or shift_jis.",
        ) from None
    return codecs.lookup(name or "utf-8").name.removesuffix("-sig")
