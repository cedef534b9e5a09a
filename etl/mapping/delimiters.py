"""Column separators as mappings and flags spell them."""

from etl.errors import UsageError, quoted

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


def checked_delimiter(given: str) -> str:
    delimiter = _DELIMITER_NAMES.get(given.lower(), given)
    if len(delimiter) != 1 or delimiter in '"\r\n\0' or delimiter.isalnum():
        raise UsageError(
            f"{quoted(given)} can't separate columns",
            hint="Give one character, such as ';', or the word tab.",
        )
    return delimiter
