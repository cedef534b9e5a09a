"""`etl cron`: prints a crontab line that runs `etl load`."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import click

import etl
from etl.api import PRIVATE, PrivateServer, home, is_plain, kind_of_input, needs_of_load
from etl.cli.options import allow_evictions_option, server_options, source_options, writing_options
from etl.cli.terminal import echo, say
from etl.cli.usage import is_given
from etl.errors import UsageError, quoted, url_without_password

_LONGEST_COMMAND = 998
_CHOOSING_OPTIONS = ("all", "configs", "table", "mapping", "command", "query", "from_table")
_UNFIT = r"[\r\n]|\\%"
_OPEN_TO_OTHERS = 0o077
_NAMED_SCHEDULES = {
    "@hourly",
    "@daily",
    "@midnight",
    "@weekly",
    "@monthly",
    "@yearly",
    "@annually",
    "@reboot",
}
# The least and the greatest number of each field of a schedule, and the names that it takes besides.
_FIELDS = (
    (0, 59, ""),
    (0, 23, ""),
    (1, 31, ""),
    (1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    (0, 7, "sun mon tue wed thu fri sat"),
)


@click.command()
@source_options
@click.option("--schedule", default="0 3 * * *", metavar="WHEN", help="In cron's form. [default: 0 3 * * *]")
@click.option(
    "--url-file",
    type=click.Path(),
    metavar="FILE",
    help="A file that holds the URL. The line reads it at each run.",
)
@click.option(
    "--env-file",
    type=click.Path(),
    metavar="FILE",
    help="A file of NAME='value' lines with the job's variables. The line reads it at each run.",
)
@writing_options
@allow_evictions_option
@server_options
def cron(
    paths: tuple[str, ...],
    schedule: str,
    url_file: str | None,
    env_file: str | None,
    url: str | None,
    namespace: str | None,
    **options: Any,
) -> None:
    """Print a crontab line that runs a load.

    The line holds what cron wouldn't know: the folder, the absolute paths, the project, the server and the
    namespace. It never holds a password or the value of a variable: the job reads those from files.

    \b
    Examples:
      etl cron data/CSVs/customers.csv --schedule '30 2 * * *'
      etl cron --all --env-file job.env
    """
    if not _is_schedule(schedule):
        raise UsageError(
            f"{quoted(schedule)} is not a schedule",
            hint="Give the minute, hour, day, month and weekday, such as '30 2 * * *'.",
        )
    if options["files"] == "latest" and any(map(os.path.isfile, paths)):
        raise UsageError(
            "the line would name today's files for ever",
            hint="With --files latest, name their folder, or a pattern in quotes.",
        )
    needs = needs_of_load(paths, **{name: options[name] for name in _CHOOSING_OPTIONS})
    options = {name: value for name, value in options.items() if is_given(name)}
    options["namespace"] = os.environ.get("ETL_NAMESPACE") if namespace is None else namespace
    options["configs"] = needs.configs
    variables = dict.fromkeys(needs.variables, "")
    inputs = [_input_word(path, number, variables) for number, path in enumerate(paths, 1)]
    words = [shlex.join(_program()), "load", *inputs, "--quiet", *_load_flags(options, variables)]
    fetches = needs.fetches or "command" in options or "url" in map(kind_of_input, paths)
    reading = _reading_of_variables(env_file, variables, fetches=fetches)
    environment, server_flags = _server(url, url_file, has_variables=bool(reading))
    words += map(shlex.quote, server_flags)
    command = f"cd {shlex.quote(os.getcwd())} && {reading}{environment}{' '.join(words)}"
    if "\n" in command or "\r" in command or "\\%" in command:
        raise UsageError("a crontab line can't hold a line break or \\%", hint="Rename the file or folder.")
    # To cron, a bare % ends the command.
    command = command.replace("%", "\\%")
    if len(os.fsencode(command)) > _LONGEST_COMMAND:
        raise UsageError(
            f"the command would be longer than the {_LONGEST_COMMAND} characters that cron takes",
            hint="Name the folder instead of its files, use shorter paths, or give the mapping an `input`.",
        )
    echo(f"{schedule} {command}")


def _input_word(path: str, number: int, variables: dict[str, str]) -> str:
    """Return an input as a word of the shell. One that may hold a secret is added to the variables."""
    kind = kind_of_input(path)
    if kind == "secret":
        return _from_variable(f"ETL_INPUT_{number}", f"input {number}, which may hold a secret", variables)
    return shlex.quote(_existing_path(path) if kind == "path" else path)


def _load_flags(options: dict[str, Any], variables: dict[str, str]) -> list[str]:
    """Return these options as words of the shell, with absolute paths."""
    words = []
    for name, given in sorted(options.items()):
        flag = f"--{name.replace('_', '-')}"
        if given is True:
            words.append(flag)
        elif given is not None:
            for value in given if isinstance(given, tuple) else [given]:
                words += [flag, _value_word(name, str(value), variables)]
    return words


def _value_word(name: str, text: str, variables: dict[str, str]) -> str:
    if name in ("command", "query") and (not is_plain(name, text) or re.search(_UNFIT, text)):
        return _from_variable(f"ETL_{name.upper()}", f"the text of --{name}", variables)
    _refuse_secret(f"--{name.replace('_', '-')}", text)
    if name == "mapping":
        text = _existing_path(text)
    return shlex.quote(os.path.abspath(text) if name in ("rejects", "configs") else text)


def _from_variable(name: str, meaning: str, variables: dict[str, str]) -> str:
    variables[name] = meaning
    # If it is unset or empty, the shell stops with a message.
    return f'"${{{name}:?}}"'


def _reading_of_variables(env_file: str | None, variables: dict[str, str], *, fetches: bool) -> str:
    """Return the commands that read the job's variables from their file, and say what must be in it."""
    if env_file is None and not variables:
        if fetches:
            say(
                "Cron doesn't pass on your shell's variables. If the input needs any, such as credentials "
                "or a PATH, put them in a file and add --env-file."
            )
        return ""
    if env_file is None:
        folder = re.sub(r"\W+", "-", os.getcwd()).strip("-")
        env_file = str(home() / f"{folder[-40:]}.env")
    elif not env_file or "=" in env_file or kind_of_input(env_file) in ("secret", "url"):
        raise UsageError(
            "--env-file takes the name of a file", hint="Save the variables in a file with mode 600."
        )
    path = Path(os.path.abspath(env_file))
    saved = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    missing = [name for name in variables if not re.search(rf"(?m)^\s*(export\s+)?{name}=\S", saved)]
    if missing or not path.is_file():
        say(f"The line reads the job's variables from\n{path}\nSave them there, with mode 600.")
        for name in missing:
            say(f"  {name}='…'" + (variables[name] and f"  # {variables[name]}"))
    elif path.stat().st_mode & _OPEN_TO_OTHERS:
        say(f"Other users have access to {path}. Give it mode 600.")
    return f"set -a && . {shlex.quote(str(path))} && "


def _server(given_url: str | None, url_file: str | None, *, has_variables: bool) -> tuple[str, list[str]]:
    """Return the variables to set before the command, and the flags to add to it, to reach the server."""
    if url_file is not None:
        _check_url_file(url_file, given_url)
        return _url_from_file(url_file), []
    url = os.environ.get("REDIS_URL") if given_url is None else given_url
    if url is None or url == PRIVATE:
        folder = str(Path(PrivateServer().next_program().path).parent)
        path = shlex.quote(":".join(dict.fromkeys([folder, "/usr/bin", "/bin"])))
        # The file of variables may set a PATH of its own, for a command.
        path = f'{shlex.quote(folder)}:"$PATH"' if has_variables else path
        environment = f"PATH={path} ETL_HOME={shlex.quote(str(home()))} "
        if url is None:
            # Without --url private, the load still refuses a table that belongs on a named server.
            unless = ", unless the file of variables sets REDIS_URL" if has_variables else ""
            say(f"No server is named, so the line loads into the private server{unless}.")
        return environment, ["--url", PRIVATE] if url else []
    # This checks the URL, and makes no connection.
    with etl.connect(url) as store:
        address = url_without_password(store.address)
    parts = urlsplit(url)
    if (
        url_without_password(url) == url
        and "@" not in parts.netloc
        and "user" not in unquote(parts.query).lower()
    ):
        return "", ["--url", url]
    url_file = str(home() / (re.sub(r"\W+", "-", address) + ".url"))
    say(f"The URL has a login, so the line reads it from\n{url_file}\nSave it there, with mode 600.")
    return _url_from_file(url_file), []


def _url_from_file(path: str) -> str:
    # If the file is missing, the URL is empty, and the load fails with a message.
    return f'REDIS_URL="$(cat {shlex.quote(os.path.abspath(path))})" '


def _check_url_file(path: str, url: str | None) -> None:
    """Refuse a URL in place of the file's name, and a --url that the file would override."""
    if not path or re.match(r"\s*[a-zA-Z][\w+]*:/", path) or url_without_password(path) != path:
        raise UsageError(
            "--url-file takes the name of a file, not a URL",
            hint="Save the URL in a file with mode 600, and name that file.",
        )
    if not os.path.exists(path):
        say(f"Save the URL in {path}, with mode 600. The line reads it from there.")
    elif url is not None and Path(path).read_bytes().strip() != os.fsencode(url):
        raise UsageError(f"--url differs from the URL in {path}", hint="Keep one of them.")


def _refuse_secret(what: str, text: str) -> None:
    if url_without_password(text) != text:
        raise UsageError(f"{what} would put a password in the crontab", hint="Give the server with --url.")


def _is_schedule(text: str) -> bool:
    fields = re.split(" +", text)
    if len(fields) != len(_FIELDS):
        return text in _NAMED_SCHEDULES
    return all(
        _is_range(part, *allowed)
        for field, allowed in zip(fields, _FIELDS, strict=True)
        for part in field.split(",")
    )


def _is_range(text: str, least: int, most: int, names: str) -> bool:
    """Return whether this is one item of a schedule's field, such as `5`, `*/10`, `1-5/2` or `mon-fri`."""
    found = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/0*[1-9][0-9]*)?", text, re.ASCII)
    return found is not None and all(
        least <= int(end) <= most if end.isdigit() and len(end) < 9 else end.lower()[:3] in names.split()
        for end in found.groups()
        if end
    )


def _program() -> list[str]:
    script = Path(sys.executable).with_name("etl")
    return [str(script)] if script.exists() else [sys.executable, "-m", "etl"]


def _existing_path(path: str) -> str:
    """Return the absolute path of a file or a folder. A link stays a link, since its target may change."""
    if path == "-":
        raise UsageError("cron has no standard input to load", hint="Name a file or a folder.")
    if not os.path.exists(path):
        raise UsageError(
            "there is no such file", file=path, hint="Name the file that cron is to load, or its folder."
        )
    return os.path.abspath(path)
