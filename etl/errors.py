"""The errors that `etl` raises. Each knows its exit code and says what to do next."""

import re
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple

EXIT_UNHEALTHY = 7
"""A check found a difference, or a table that needs attention."""
PROBLEMS_SHOWN = 20
_LONGEST_VALUE_SHOWN = 60


def without_passwords(text: str) -> str:
    """A URL can turn up wherever a file or a table was expected, as when --url is left out."""
    return re.sub(r"(:/+[^\s/:@]*:)\S*@", r"\1***@", text) if "@" in text else text


def quoted(value: str) -> str:
    """A user's value as it appears in a message: in quotes, escaped, and cut when long."""
    value = without_passwords(value[: 20 * _LONGEST_VALUE_SHOWN])
    return repr(value if len(value) <= _LONGEST_VALUE_SHOWN else value[:_LONGEST_VALUE_SHOWN] + "…")


def counted(number: int, noun: str, plural: str = "") -> str:
    """`1 row`, `2,155 rows`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def suggestion(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` was most likely meant to be."""
    import difflib

    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.7)
    return by_folded[close[0]] if close else None


class Problem(NamedTuple):
    """One fault, and where it is."""

    reason: str
    file: str | None = None
    line: int | None = None
    column: str | None = None
    value: str | None = None

    def __str__(self) -> str:
        place = [self.file, self.line and f"line {self.line}", self.column and f"column {self.column}"]
        where = ", ".join(part for part in place if part)
        what = self.reason if self.value is None else f"{quoted(self.value)} {self.reason}"
        return f"{where}: {what}" if where else what


class EtlError(Exception):
    """The base of every error. `problems` lists single faults; `hint` says what to do."""

    exit_code: ClassVar[int] = 1

    def __init__(
        self,
        message: str,
        *,
        hint: str | None = None,
        file: str | None = None,
        line: int | None = None,
        column: str | None = None,
        problems: Sequence[Problem] = (),
        problem_count: int | None = None,
    ) -> None:
        self.message = without_passwords(message)
        super().__init__(self.message)
        self.hint = hint and without_passwords(hint)
        self.file = file and without_passwords(file)
        self.line = line
        self.column = column
        self.problems = tuple(problems)
        self.problem_count = len(self.problems) if problem_count is None else problem_count

    @property
    def headline(self) -> str:
        return str(Problem(self.message, self.file, self.line, self.column))

    def __str__(self) -> str:
        shown = self.problems[:PROBLEMS_SHOWN]
        lines = [self.headline, *(f"  {problem}" for problem in shown)]
        if self.problem_count > len(shown):
            lines.append(f"  … and {self.problem_count - len(shown):,} more")
        return "\n".join([*lines, self.hint] if self.hint else lines)


class ServerError(EtlError):
    """Redis or the system failed."""


class UsageError(EtlError):
    """Wrong arguments or a wrong mapping."""

    exit_code = 2


class DataError(EtlError):
    """Bad data. Nothing was written."""

    exit_code = 3


class GuardError(EtlError):
    """A guard refused. Nothing was written."""

    exit_code = 5


class BusyError(EtlError):
    """Another load holds the table."""

    exit_code = 6
