"""Keeping the secrets of an input out of its name, and out of what other programs say about it."""

import os
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise
from urllib.parse import quote, unquote

from etl.errors import is_secret_name, url_without_password, without_passwords
from etl.extract import names
from etl.mapping.variables import VARIABLE

_SHORTEST_HIDDEN = 3
_SHORTEST_VARIABLE = 8
_SHORTEST_TOKEN = 12
_FEWEST_TOKEN_TURNS = 4
_TURN = r"(?=[A-Za-z][0-9]|[0-9][A-Za-z]|[a-z][A-Z])"
"""Random text changes between letters, digits and capitals more often than a name does."""
_WORDS = r"(?!.*[b-df-hj-np-tv-xz]{6})(?:[A-Z]?[a-z]+(?:[A-Z][a-z]{2,})*|[A-Z]{1,4})"
_PLAIN_PART = rf"{_WORDS}|[^\W\d]?[0-9]{{0,2}}|(19|20)([0-9]{{2}}){{1,3}}|.*[^\0-\x7f].*"
"""A word, a small number, a version or a date. Any other part of a web address may be a token."""
_BEFORE_TOKEN = r"(?i)(api.?|access.?)?(key|token|secret|password|auth)"
_QUERY_TEXT = r"(?s)'((?:[^']|'')*)'|--([^\n]*)|/\*(.*?)\*/|\$\w*\$(.*?)\$\w*\$"
_PLAIN_QUERY_TEXT = r"\W*|[0-9]{4}-[0-9 :.T-]{2,24}|[0-9]{1,3} (minute|hour|day|week|month|year)s?"
_SHELL_VARIABLE = r"\$\{?([A-Za-z_]\w*)\}?"
_PROGRAM = r"[\w./~][\w./~-]{0,200}"
_PLAIN_WORD = rf"[a-z_./][a-z_./-]{{0,30}}|\||{_SHELL_VARIABLE}"
_VALUE = r"""(?:'([^']*)'|"([^"]*)"|([^\s"']+))"""
_IN_COMMANDS = (
    rf"(?i)(?:password|passwd|pwd|secret|token|(?:api|access|secret).?key)\w*(?:=|: *| +(?!-)){_VALUE}",
    rf"(?i)\b(?:bearer|basic) +{_VALUE}",
    rf"\b(?:mysql|mariadb|sshpass)[^|;&]* -p{_VALUE}",
    rf""" (?:-u|--user)[ =]?["']?[^\s:]+:{_VALUE}""",
)


def is_remote(text: str) -> bool:
    """Say whether an input is given as a URL."""
    return re.match(r"[A-Za-z][\w+.-]*://", text) is not None


def is_web(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def has_stray_login(url: str) -> bool:
    """Say whether a URL's password has a / ? or # that wasn't encoded, so that its parts can't be found."""
    host, rest = _host_and_rest(url)
    has_bad_port = re.search(r":(?![0-9]+$)", host.rpartition("]")[2]) is not None
    has_password = re.match(r"[^/]*//[^/?#]*:[^/?#]*@", url) is not None
    return ("@" in rest and has_bad_port) or (has_password and "@" in rest.partition("=")[0])


def shown(text: str, table: str | None = None) -> str:
    """Return an input as it may be printed and stored. A URL loses its login and its query string.

    Any step of a web address can be a token, so only a data file's name is left of its path. Where the
    `table` is known, that name is left only if it is the table's.
    """
    if not is_remote(text):
        return text
    scheme = text.partition("://")[0]
    if has_stray_login(text):
        return f"{scheme}://***"
    host, rest = _host_and_rest(text)
    # In a store's path, a ? may be a wildcard.
    folder, slash, file = re.split("[?#]" if is_web(text) else r"[?;](?=[\w.%-]+=)", rest)[0].rpartition("/")
    if is_web(text):
        folder, file = folder and "/***", unquote(file)
        stem = names.stem(file)
        is_other = table is not None and names.table_name(file) != table.lower()
        if file and "*" not in file and (stem == file or is_other or _is_random(stem)):
            file = "***" + names.ending(file)
    return url_without_password(f"{scheme}://{host}{folder}{slash}{file}")


def has_secret(text: str) -> bool:
    """Say whether a URL or a command may hold a password, a token or a signature."""
    # Any query string of a web address may be a signature.
    doubtful = (is_remote(text) and has_stray_login(text)) or (is_web(text) and "?" in text)
    return doubtful or bool(_written_in(text)) or any(value in text for value in _variables())


def is_plain_command(command: str) -> bool:
    """Say whether a command surely spells out no secret. A program can take a password in any way.

    It may have only lower-case words, files that exist, variables and pipes after its program.
    """
    try:
        program, *words = shlex.split(command)
    except ValueError:
        return False
    if has_secret(command) or not (command.isprintable() and re.fullmatch(_PROGRAM, program)):
        return False
    return all(re.fullmatch(_PLAIN_WORD, word) or os.path.exists(word) for word in words)


def is_plain_query(query: str) -> bool:
    """Say whether a query surely spells out no secret: it has no comment, long number or string but dates."""
    # MySQL and SQLite take text in double quotes for a string, where a value is expected.
    doubtful = r"""(?i)([=<>|]|\blike)\s*"|\([^)]*"|#|\b0x|[0-9]{5}"""
    return not (_texts_in(query) or re.search(doubtful, query) or any(it in query for it in _variables()))


def variables_of_command(command: str) -> tuple[str, ...]:
    """List the environment's variables that a command reads, and those in a variable that it evaluates."""
    found = re.findall(_SHELL_VARIABLE, command)
    found += re.findall(_SHELL_VARIABLE, " ".join(os.environ.get(name, "") for name in found))
    return tuple(name for name in dict.fromkeys(found) if name in os.environ)


def variables_of_url(written: str) -> tuple[str, ...]:
    """List the variables of a mapping's URL, but for those in the parts that are never shown."""
    return tuple(dict.fromkeys(VARIABLE.findall(shown(written))))


def with_names(text: str, variables: Sequence[str]) -> str:
    """Put `${NAME}` in the place of each of these variables' values, in a name or in a message."""
    by_spelling: dict[str, str] = {}
    for name in variables:
        value = os.environ[name]
        # A name has no login and no query string, and a pattern's files share only its folder.
        bare = shown(value) if is_remote(value) else value.partition("?")[0].rpartition("@")[2]
        folder = bare.rpartition("/")[0]
        path = _host_and_rest(value)[1].partition("?")[0] if is_web(value) else ""
        for part in (value, bare, "" if folder.endswith(":/") else folder, path, path.rpartition("/")[0]):
            for spelling in _spellings(part.rstrip("/")):
                by_spelling.setdefault(spelling, f"${{{name}}}")
    # A short value counts only as a whole word.
    patterns = [
        re.escape(it) if len(it) >= _SHORTEST_VARIABLE else rf"(?<![^\W_]){re.escape(it)}(?![^\W_])"
        for it in sorted(by_spelling, key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), lambda found: by_spelling[found[0]], text) if patterns else text


def hidden(message: str, given: str, variables: Sequence[str], query: str | None = None) -> str:
    """Hide the secrets of the URL or command `given`, its `variables` and `query`, and the environment."""
    if texts := _texts_in(query or ""):
        # PostgreSQL and MySQL repeat a piece of the query, which may start or end within a string.
        message = _without(re.sub(r"(?s)\bLINE [0-9]+: .*|(?<=to use near ).*", "…", message), texts)
    written = [it for text in (given, *(os.environ[name] for name in variables)) for it in _written_in(text)]
    message = with_names(message, variables)
    message = re.sub(r"(?i)https?://[^\s\"'<>]+", lambda url: shown(url[0], ""), message)
    if is_web(given):
        path, _, parameters = _host_and_rest(given)[1].partition("?")
        written += [parameters, path, path.rpartition("/")[0]]
    message = _without(message, [*written, *_variables()])
    return without_passwords(re.sub(r"(://[^\s?]*)\?[\w.%-]+=\S*", r"\1?***", message))


def _host_and_rest(url: str) -> tuple[str, str]:
    found = re.fullmatch(r"([^/?#]*)(.*)", url.partition("://")[2], re.DOTALL)
    assert found
    return found[1].rpartition("@")[2], found[2]


def _spellings(text: str) -> set[str]:
    return {it for it in (text, unquote(text), quote(text, errors="replace")) if len(it) >= _SHORTEST_HIDDEN}


def _without(text: str, secrets: list[str]) -> str:
    for spelling in sorted({it for secret in secrets for it in _spellings(secret)}, key=len, reverse=True):
        text = text.replace(spelling, "***")
    return text


def _path_tokens(url: str) -> list[str]:
    """List the steps of a web address that look like tokens."""
    steps, tokens = re.split("[?#]", _host_and_rest(url)[1])[0].split("/"), []
    for before, step in pairwise(steps):
        if "*" in step or VARIABLE.search(step):
            continue
        stem = names.stem(step)
        is_announced = re.fullmatch(_BEFORE_TOKEN, before) or re.search("(?i)token.|secret", step)
        is_token = _is_random(stem) if stem != step else is_announced or _odd_parts(stem)
        if is_token and len(stem) >= _SHORTEST_HIDDEN:
            tokens.append(stem)
    return tokens


def _odd_parts(text: str) -> list[str]:
    return [part for part in re.findall(r"[^\W_]+", unquote(text)) if not re.fullmatch(_PLAIN_PART, part)]


def _is_random(stem: str) -> bool:
    """Say whether a data file's name has no word, and changes often between letters, digits and capitals."""
    odd = _odd_parts(stem)
    has_word = any(len(it) > 3 and it.isalpha() for it in {*re.findall(r"[^\W_]+", unquote(stem))} - {*odd})
    return not has_word and len(re.findall(_TURN, " ".join(odd))) >= _FEWEST_TOKEN_TURNS


def _texts_in(query: str) -> list[str]:
    """List a query's strings and comments, but for dates and intervals."""
    texts = ("".join(groups).strip() for groups in re.findall(_QUERY_TEXT, query))
    return [text for text in texts if not re.fullmatch(_PLAIN_QUERY_TEXT, text)]


def _variables() -> list[str]:
    """List the values of the environment's variables that are named like secrets, but for paths."""
    return [
        value
        for name, value in os.environ.items()
        if is_secret_name(name.replace("AUTHOR_", "")) and len(value) >= _SHORTEST_VARIABLE
        if not (value.startswith("/") or names.is_data(value))
    ]


def _written_in(given: str) -> list[str]:
    """List the secrets that a URL or a command spells out."""
    found = []
    for url in [given] if is_remote(given) else re.findall(r"\w+://[^\s\"']+", given):
        if login := re.match(r"[^/]*//([^/?#]*)@", url):
            user, colon, password = login[1].partition(":")
            # A web address may have a token in place of a login.
            found.append(password if colon else user if is_web(url) else "")
        found += _path_tokens(url) if is_web(url) else []
        for name, value in re.findall(r"[?&;#]([^?&;#=]*)=([^&]*)", url):
            is_token = is_web(url) and len(value) >= _SHORTEST_TOKEN
            if is_token or is_secret_name(unquote(name)) or re.search("(?i)(pwd|password)=", unquote(value)):
                found.append(value)
    if not is_remote(given):
        found += ["".join(value) for pattern in _IN_COMMANDS for value in re.findall(pattern, given)]
        # The shell ends a word at these, unless they are in quotes.
        found += [re.split(r"[;|&)<>`]", secret)[0] for secret in found]
    return [secret for secret in found if secret and not secret.startswith("$")]
