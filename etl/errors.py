"""The errors that `etl` raises, and the pieces that their messages are made of.

A message never names a flag, because the same error reaches the command line, the library and Spark. It
holds an option instead, which each of them words in its own way:

    GuardError("it would delete 90 rows", hint="If the file is right, add " + option("allow_deletes") + ".")
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, NamedTuple, Self
from urllib.parse import unquote

EXIT_UNHEALTHY = 7
"""A check found a difference, or a table that needs attention."""
EXIT_WITH_REJECTS = 4
"""A load succeeded, and left out some bad rows."""
PROBLEMS_SHOWN = 20
_LONGEST_VALUE_SHOWN = 60
_SECRET_NAMES = "pass|pwd|secret|token|key$|sig|credential|auth"


class Option(NamedTuple):
    """An option that a message names. Make one with `option`."""

    name: str
    value: object
    placeholder: str | None
    flag: str

    def as_flag(self) -> str:
        """Word the option for the command line: `--allow-deletes`, `--max-errors 3`."""
        if self.placeholder:
            return f"{self.flag} {self.placeholder}"
        return self.flag if self.value is ... or self.value is True else f"{self.flag} {self.value}"

    def as_keyword(self) -> str:
        """Word the option for the library: `allow_deletes=True`, `max_errors=3`."""
        if self.placeholder:
            return f"{self.name}={self.placeholder}"
        return f"`{self.name}`" if self.value is ... else f"{self.name}={self.value!r}"

    def as_spark_option(self) -> str:
        """Word the option for Spark, as in: the option `allow_deletes`."""
        has_value = not (self.placeholder or self.value is ... or self.value is True)
        return f"the option `{self.name}`" + (f" set to {self.value}" if has_value else "")


Wording = Callable[[Option], str]


class Text(str):
    """A string that remembers which of its parts are options. It reads as the library words them.

    `+` and `joined` keep the options. Anything else, such as an f-string, gives a plain string. Since no
    text is ever searched for options, a user's text can't be taken for one.
    """

    parts: tuple[str | Option, ...]

    def __new__(cls, *pieces: str | Option) -> Self:
        parts = [part for piece in pieces for part in (piece.parts if isinstance(piece, Text) else [piece])]
        text = super().__new__(cls, _in_words(parts, Option.as_keyword))
        text.parts = tuple(parts)
        return text

    def __add__(self, other: str) -> "Text":
        return Text(self, other)

    def __radd__(self, other: str) -> "Text":
        return Text(other, self)


def option(name: str, value: object = True, *, placeholder: str | None = None, flag: str = "") -> Text:
    """Name an option in a message, a hint or a note, by its keyword in the library.

    Give a `value` to suggest, a `placeholder` such as NAME to stand for one, or `...` to name the option
    alone. `flag` is for an option that has another name on the command line.
    """
    return Text(Option(name, value, placeholder, flag or "--" + name.replace("_", "-")))


def joined(separator: str, texts: Iterable[str | None]) -> str:
    """Join the texts that aren't empty, and keep their options."""
    pieces = [piece for text in texts if text for piece in (separator, text)][1:]
    return Text(*pieces) if any(isinstance(piece, Text) for piece in pieces) else "".join(pieces)


def worded(text: str, wording: Wording) -> str:
    """Return `text` as a plain string, with its options in a front end's words."""
    return _in_words(text.parts, wording) if isinstance(text, Text) else text


def _in_words(parts: Iterable[str | Option], wording: Wording) -> str:
    return "".join(wording(part) if isinstance(part, Option) else part for part in parts)


def without_passwords(text: str) -> str:
    """Hide the secrets of every URL in `text`. A URL can turn up wherever a file or a name was expected."""
    if isinstance(text, Text):
        return Text(*(part if isinstance(part, Option) else without_passwords(part) for part in text.parts))
    return re.sub(r"\S+", lambda word: url_without_password(word[0]), text) if ":/" in text else text


def url_without_password(url: str) -> str:
    """Hide the secrets of one value that may be a URL, even a malformed one or one with spaces."""
    # A path keeps only one of the two slashes.
    start = re.search(r"(?<=\w):/+", url)
    if not start:
        return url
    scheme, rest = url[: start.end()], url[start.end() :]
    rest = _without_secret_parameters(rest)
    login = re.match(r"(.*)(@|%40)", rest, re.DOTALL)
    if login:
        user, colon, _ = login[1].partition(":")
        if colon and not re.search("[/@]", user) and len(login[1]) > len(user) + 1:
            return f"{scheme}{user}:***{rest[login.end(1) :]}"
        # With no colon, a web address may only have an @ in its path. Redis's URLs have no such path.
        if "/" not in login[1].partition("@")[0] or re.search("redis|valkey", scheme[-20:], re.IGNORECASE):
            return f"{scheme}***{rest[login.end(1) :]}"
    return scheme + rest


def is_secret_name(name: str) -> bool:
    """Say whether a parameter or a variable is named as one that holds a secret."""
    return re.search(_SECRET_NAMES, name, re.IGNORECASE) is not None


def _without_secret_parameters(url: str) -> str:
    for parameter in re.finditer(r"[?&;#]([^?&;#=]*)=", url):
        if is_secret_name(unquote(parameter[1])):
            # A secret may hold an & that wasn't encoded, so the rest goes too. An @ in it may end a login.
            before = url[: parameter.end()]
            return "***" if ":" in before and "@" in url[parameter.end() :] else before + "***"
    return url


def quoted(value: str) -> str:
    """Return a user's value as a message shows it: in quotes, escaped, and cut short if it is long."""
    value = url_without_password(value)
    return repr(value if len(value) <= _LONGEST_VALUE_SHOWN else value[:_LONGEST_VALUE_SHOWN] + "…")


def storable(text: str) -> str:
    """Return text that can be encoded as UTF-8. A file's name, and so a message, may hold any bytes."""
    return text.encode(errors="replace").decode()


def counted(number: int, noun: str, plural: str = "") -> str:
    """Return a number with its noun: `1 row`, `2,155 rows`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def suggestion(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that `word` was most likely meant to be, if any is close."""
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
        what = self.reason if self.value is None else quoted(self.value) + " " + self.reason
        return where + ": " + what if where else what


class EtlError(Exception):
    """The base of every error. `problems` lists single faults; `hint` says what to do."""

    exit_code: ClassVar[int] = 1
    table: str | None = None
    """Which table of a project had the fault, where that is known."""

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
        self.file = file and url_without_password(file)
        self.line = line
        self.column = column
        self.problems = tuple(problems)
        self.problem_count = len(self.problems) if problem_count is None else problem_count

    @property
    def headline(self) -> str:
        """The message, after the file, line and column that it is about."""
        return str(Problem(self.message, self.file, self.line, self.column))

    @property
    def options(self) -> tuple[str, ...]:
        """The options that the error names, such as the one that lifts a guard, as the library's keywords."""
        parts = Text(str(self)).parts
        return tuple(dict.fromkeys(part.name for part in parts if isinstance(part, Option)))

    def reword(self, wording: Wording) -> None:
        """Put the options in a front end's words, before the error is raised to its users."""
        self.message = worded(self.message, wording)
        self.args = (self.message,)
        self.hint = self.hint and worded(self.hint, wording)
        self.problems = tuple(it._replace(reason=worded(it.reason, wording)) for it in self.problems)

    def __str__(self) -> str:
        shown = self.problems[:PROBLEMS_SHOWN]
        lines = [self.headline, *("  " + str(problem) for problem in shown)]
        if self.problem_count > len(shown):
            lines.append(f"  … and {self.problem_count - len(shown):,} more")
        return joined("\n", [*lines, self.hint])


class ServerError(EtlError):
    """Redis or the system failed."""


class FetchError(EtlError):
    """An input could not be fetched whole. Nothing was written."""


class UsageError(EtlError):
    """The arguments or the mapping are wrong."""

    exit_code = 2


class DataError(EtlError):
    """The data is bad. Nothing was written."""

    exit_code = 3


class GuardError(EtlError):
    """A guard refused. Nothing was written."""

    exit_code = 5


class BusyError(EtlError):
    """Another load holds the table."""

    exit_code = 6


def system_error(error: OSError) -> ServerError:
    """Return the error for a failure of the operating system, such as a file that can't be read."""
    return ServerError(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def missing_rows(table: str, ids: Sequence[str], hint: str | None = None) -> DataError:
    """Return the error for ids that have no row."""
    shown = ", ".join(map(quoted, ids[:5])) + (f" and {len(ids) - 5:,} more" if len(ids) > 5 else "")
    return DataError(f"table {table} has no row{'s' if len(ids) > 1 else ''} {shown}", hint=hint)
