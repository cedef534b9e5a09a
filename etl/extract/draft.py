"""`etl init`: writing an inferred mapping to ./configs/, as commented YAML for a person to edit."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from etl.engine import Engine
from etl.errors import UsageError, counted, option
from etl.extract import names
from etl.extract.mappings import Choice, check_table_name
from etl.extract.match import Match
from etl.extract.model import OpenChoice, ReadOptions
from etl.extract.project import find_project
from etl.extract.read import one_reader, read_match
from etl.extract.sources import Sources
from etl.extract.sources.folders import is_pattern
from etl.extract.sources.secrets import has_secret, is_plain_command, is_plain_query, is_remote, shown
from etl.mapping.model import InputSpec, Mapping
from etl.progress import Progress
from etl.table.mappings import read_mapping

_TABLE = option("table", placeholder="NAME") + "."
_CLOSING = """
# More that you may want:
# nulls: ["NULL", "N/A"]   # cells that mean "no value", besides empty ones
# on_duplicate: last       # or first: the row to keep if an id is repeated
# files: latest            # or parts, when several files are for this table
# ready: "{file}.done"     # refuse a file until this marker exists
# max_age: 26h             # refuse a file that is older
# max_deletes: 10%         # refuse a load that would delete more
"""


def write_draft(
    path: str | Path | None, options: ReadOptions, progress: Progress
) -> tuple[Path, Mapping, tuple[str, ...]]:
    """Infer a file's mapping and write it. Return its path, the mapping, and notes on what was chosen."""
    project = find_project(options.configs, may_be_new=True)
    with Engine() as engine:
        reader = one_reader(engine, path, options, progress, as_sample=True)
        file = reader.input
        if options.table is None and not file.named:
            raise UsageError("this input has no name", hint="Name the table with " + _TABLE)
        table = names.table_name(file.name) if options.table is None else options.table
        check_table_name(table)
        target = project.configs / f"{table}.yaml"
        for other in project.paths:
            if other == target or read_mapping(other).table == table:
                raise _exists(other, table)
        match = Match.of(Choice(table, None, str(target), inferred=True), reader)
        extract = read_match(engine, match, options, progress, merge=False, draft=True)
        notes = list(extract.notes)
        if malformed := extract.files[0].malformed:
            notes.append(f"{counted(len(malformed), 'row')} won't load; the first: {malformed[0].problem}")
        if open_choices := len(extract.open_choices):
            notes.append(f"{counted(open_choices, 'choice')} left open, marked CHOOSE in the mapping")
        delimiter = options.delimiter
        if options.encoding and extract.files[0].delimiter != ",":
            # It tells such files from the table's exports, which are UTF-8.
            delimiter = extract.files[0].delimiter
        spec = Sources(engine, progress, options).spec_of(None if path is None else str(path))
        name = Path(shown(spec.file or "")).name
        by_pattern = is_pattern(name) and name != Path(file.name).name
        source = name if by_pattern else _pattern(Path(file.name).name)
        mapping = replace(
            extract.mapping,
            source=(source,) if file.named and spec.file else (),
            input=_kept_input(spec, table, project.root, notes) if file.remote or by_pattern else None,
            csv=replace(extract.mapping.csv, delimiter=delimiter, encoding=options.encoding),
        )
    project.configs.mkdir(parents=True, exist_ok=True)
    try:
        with target.open("x", encoding="utf-8") as draft:
            draft.write("\n".join(_lines(mapping, extract.open_choices)) + "\n" + _CLOSING)
    except FileExistsError:
        raise _exists(target, table) from None
    return target, mapping, tuple(notes)


def _kept_input(spec: InputSpec, table: str, root: Path, notes: list[str]) -> InputSpec:
    """Return the input as a mapping holds it: with paths from the project's root, and with no secret."""

    def variable(what: str, ending: str) -> str:
        name = re.sub(r"^(?=[0-9])|[^A-Z0-9]", "_", f"{table}_{ending}".upper())
        notes.append(
            f"the {what} may hold a secret, so the mapping takes it from the variable {name}: "
            "set that or, if it holds none, write it in the mapping"
        )
        return f"${{{name}}}"

    if spec.query and not is_plain_query(spec.query):
        spec = replace(spec, query=variable("query", "query"))
    key = "command" if spec.command else "database" if spec.database else "file"
    text = getattr(spec, key)
    if not is_plain_command(text) if spec.command else has_secret(text):
        text = f'eval "{variable("input", "command")}"' if spec.command else variable("input", "url")
    elif not (spec.command or is_remote(text := re.sub(r"(?i)^sqlite:///", "", text)) or os.path.isabs(text)):
        text = os.path.relpath(text, root)
    if spec.command and (here := os.path.relpath(".", root)) != ".":
        text = f"cd {shlex.quote(here)}; {text}"
    return replace(spec, **{key: text})


def _pattern(name: str) -> str:
    """Return a `source` pattern that matches only this name."""
    return re.sub(r"[*\[]", r"[\g<0>]", name)


def _exists(path: Path, table: str) -> UsageError:
    return UsageError(
        f"table {table} already has the mapping {path}",
        hint="Edit or remove it, or name another table with " + _TABLE,
    )


def _comment(text: str) -> str:
    """Keep a user's text on one line of a YAML comment."""
    return "# " + "".join(c if c.isprintable() else _escape(c) for c in text)


def _lines(mapping: Mapping, choices: Sequence[OpenChoice]) -> Iterator[str]:
    """Write the mapping as commented YAML."""
    yield "# Written by `etl init` from one file's values. Check the id and the types."
    yield from (_comment(f"CHOOSE: {choice.text}") for choice in choices if choice.field is None)
    yield f"table: {_yaml(mapping.table)}"
    if mapping.input:
        given = msgspec.to_builtins(mapping.input)
        yield "\n# Where the data comes from, for `etl load --all`."
        yield f"input: {_yaml(given['file'] if given.keys() == {'file'} else given)}"
    if mapping.source:
        yield "\n# The file names that this mapping takes; * stands for any text."
        yield f"source: {_yaml(mapping.source)}"
    yield f"\n# What tells rows apart. Each row is a hash at {mapping.key or mapping.table + ':{id}'}."
    yield f"id: {_yaml(mapping.id)}"
    if mapping.on_duplicate == "reject":
        yield "on_duplicate: reject  # Rows that share an id are bad rows, even if they are identical."
    if mapping.key:
        yield f"key: {_yaml(mapping.key)}"
    if csv := msgspec.to_builtins(mapping.csv):
        yield f"\ncsv: {_yaml(csv)}"
    if mapping.sheet:
        yield f"\nsheet: {_yaml(mapping.sheet)}"
    yield "\n# Types are text (the default), int, decimal, float, bool, date and datetime."
    yield "# Other keys are from, optional, nulls, default, required, min, max, pattern"
    yield "# and one_of. Remove a field to leave its column out."
    yield "fields:"
    marked = {choice.field: choice.text for choice in choices}
    for name, field in mapping.fields.items():
        if name in marked:
            yield "  " + _comment(f"CHOOSE: {marked[name]}")
        yield f"  {_yaml(name)}: {_yaml(msgspec.to_builtins(field))}"
    yield f"\n# Each index is a flag of `etl query {mapping.table}`."
    yield "# A range index takes 15..20 or '<300'."
    if not mapping.indexes:
        yield f"# indexes:\n#   name: {_yaml({'field': list(mapping.fields)[-1]})}"
        return
    yield "indexes:"
    yield from (f"  {_yaml(flag)}: {_yaml(msgspec.to_builtins(i))}" for flag, i in mapping.indexes.items())


def _yaml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple):
        return _yaml(value[0]) if len(value) == 1 else "[" + ", ".join(map(_yaml, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    # Editors read these words as booleans or as null.
    reserved = value.lower() in ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
    if re.fullmatch(r"[^\W\d][\w.-]*( [\w.-]+)*", value) and not reserved:
        return value
    escaped = (c if c.isprintable() and c not in '"\\' else _escape(c) for c in value)
    return '"' + "".join(escaped) + '"'


def _escape(character: str) -> str:
    return json.dumps(character)[1:-1] if ord(character) < 0x7F else f"\\U{ord(character):08x}"
