"""Inferring a mapping from a table's own cells, and keeping it up to date as later files arrive."""

import json
import shlex
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from etl.engine import Engine
from etl.errors import PROBLEMS_SHOWN, DataError, Problem, counted, joined, option, quoted
from etl.extract.columns import listed
from etl.extract.formats.body import skip_option
from etl.extract.infer import column_names
from etl.extract.infer.column_types import Guess, Question, guess_types
from etl.extract.infer.keys import choose_key
from etl.extract.infer.profile import Column, Profile
from etl.extract.model import Cells, OpenChoice
from etl.mapping.model import Field, IndexSpec, Mapping
from etl.mapping.names import header_key, is_built_in_flag
from etl.table.mappings import check_mapping
from etl.values.stored import NUMBER_TYPES, ORDERED_TYPES, FieldType

_MOST_INDEXES = 50
_MOST_VALUES = 1_000
_HANDFUL = 20
_LONGEST_VALUE = 100
_LONGEST_FLAG = 60


class Inference(NamedTuple):
    """An inferred mapping, with notes on what was chosen, and the choices that the values leave open."""

    mapping: Mapping
    notes: list[str]
    questions: dict[str, Question]

    def open_choices(self) -> list[OpenChoice]:
        """Word the questions for a draft."""
        return [
            OpenChoice(
                name, f"{question.problems[0]._replace(file=None, column=None)}. Give it {question.choices}."
            )
            for name, question in self.questions.items()
        ]

    def refuse_questions(self, skip: str | None) -> None:
        """Raise DataError if any choice is open. A hint keeps the `skip` pattern that is in use."""
        if not self.questions:
            return
        shown = list(self.questions.items())[:PROBLEMS_SHOWN]
        hints = ["Write a mapping with `etl init FILE`. In it:"]
        hints += [f"  give {name} {question.choices}" for name, question in shown]
        if pattern := next(filter(None, (it.line_pattern for it in self.questions.values())), None):
            first = "If the first row holds units or more of the header, pass over it with "
            hints.insert(0, first + skip_option(pattern, skip) + ". If it is a row:")
        elif any(question.about_lines for question in self.questions.values()):
            hints.append(
                "If a line isn't a row, pass over it with " + option("skip", placeholder="PATTERN") + "."
            )
        raise DataError(
            f"the values don't settle how to read {listed([*map(quoted, self.questions)])}",
            problems=[problem for question in self.questions.values() for problem in question.problems],
            hint=joined("\n", hints),
        )


def infer(
    engine: Engine, table: str, files: Sequence[Cells], names: Sequence[str], *, draft: bool = False
) -> Inference:
    """Infer a mapping with a field for each of these columns. A `draft` needs no rows to go by."""
    if not draft and not any(cells.count for cells in files):
        raise _no_rows(files[0])
    profile = Profile(engine, files, names)
    guesses = guess_types(profile)
    by_name = {column.name: column for column in profile.columns}
    key = [by_name[name] for name in files[0].key]
    key = key or choose_key(profile, {column: guess.field for column, guess in guesses.items()}, table)
    for column in key:
        if guesses[column].field.type in ("decimal", "float", "bool") and not column.declared:
            guesses[column] = Guess()  # As numbers, 1.1 and 1.10 would be one id.
    fields = {column.name: guess.field for column, guess in guesses.items()}
    id = tuple(column.name for column in key)
    if not key:
        id = (_row_number_name(names),)
        fields = {id[0]: Field(type="int", row_number=True), **fields}
    # A row is found by its id with no index, unless the id is a date that ranges are asked of.
    indexed = [it for it in profile.columns if [it] != key or fields[it.name].type in ("date", "datetime")]
    mapping = Mapping(
        table=table,
        id=id,
        fields=fields,
        indexes=_choose_indexes(profile, indexed, fields, {}),
        key="etl-row:{id}" if table == "etl" else None,
        on_duplicate="reject" if key and not (len(key) == 1 and column_names.is_id(id[0])) else "error",
    )
    check_mapping(mapping)
    id_note = " + ".join(id) if key else f"no column is a key, so the rows are numbered in {id[0]}"
    notes = [f"columns: {listed(names)}", f"id: {id_note}", *_described(guesses, mapping.indexes)]
    questions = _questions(guesses) | _wrapped_rows(profile, files)
    if not profile.count:
        no_rows = Problem("the file has no rows, so the id and the types are unknown")
        questions[names[0]] = Question([no_rows], "and the other fields their types, and set `id`")
    return Inference(mapping, notes, questions)


def extend(engine: Engine, mapping: Mapping, files: Sequence[Cells], names: Sequence[str]) -> Inference:
    """Bring an inferred mapping up to date: widen its int fields, and add fields for these new columns."""
    mapping, notes, questions = _widened(engine, mapping, files)
    if not names:
        return Inference(mapping, notes, questions)
    profile = Profile(engine, files, names)
    guesses = guess_types(profile)
    # The new fields are optional, because older files lack them.
    fields = {column.name: replace(guess.field, optional=True) for column, guess in guesses.items()}
    indexes = _choose_indexes(profile, profile.columns, fields, mapping.indexes)
    extended = replace(mapping, fields=mapping.fields | fields, indexes=mapping.indexes | indexes)
    check_mapping(extended)
    notes += [f"{counted(len(names), 'new column')}: {listed(names)}", *_described(guesses, indexes)]
    return Inference(extended, notes, questions | _questions(guesses))


def _widened(engine: Engine, mapping: Mapping, files: Sequence[Cells]) -> Inference:
    """Make decimals of the int fields that now have fractions. Their stored text stays valid."""
    whole = {name: it for name, it in mapping.fields.items() if it.type == "int" and name not in mapping.id}
    suspects = {name for cells in files for name in _with_separators(engine, cells, whole)}
    if not suspects:
        return Inference(mapping, [], {})
    # The other numbers are surveyed too, since they can show the file's decimal mark.
    numbers = [name for name, field in mapping.fields.items() if field.type in NUMBER_TYPES]
    fields, notes, questions = dict(mapping.fields), [], {}
    for column, guess in guess_types(Profile(engine, files, numbers)).items():
        name, field = column.name, mapping.fields[column.name]
        if name not in suspects or guess.field.type not in NUMBER_TYPES:
            continue
        if field.decimal:
            if guess.field.type == "int":
                continue
        elif guess.question and not guess.question.about_lines:
            questions[name] = guess.question
            continue
        type: FieldType = "int" if guess.field.type == "int" else "decimal"
        fields[name] = replace(field, type=type, decimal=field.decimal or guess.field.decimal)
        if type == "decimal":
            notes.append(f"{name} now has fractions, so it is a decimal")
    return Inference(replace(mapping, fields=fields), notes, questions)


def _with_separators(engine: Engine, cells: Cells, fields: dict[str, Field]) -> list[str]:
    """Find the int fields in which a file has what may be a fraction. It takes one quick pass."""
    positions = {header_key(name): at for at, name in enumerate(cells.header)}
    tests = {
        name: f"bool_or(regexp_matches(c{positions[key]}, '[{field.decimal or '.,'}]0*[1-9]|[eE]-'))"
        for name, field in fields.items()
        if (key := header_key(name)) in positions
    }
    found = engine.rows(f"SELECT {', '.join(tests.values())} FROM {cells.table}")[0] if tests else ()
    return [name for name, any in zip(tests, found, strict=True) if any]


def _row_number_name(names: Sequence[str]) -> str:
    taken = set(map(header_key, names))
    candidates = (f"row_number_{number}" if number > 1 else "row_number" for number in count(1))
    return next(name for name in candidates if header_key(name) not in taken)


def _choose_indexes(
    profile: Profile, columns: Sequence[Column], fields: dict[str, Field], taken: dict[str, IndexSpec]
) -> dict[str, IndexSpec]:
    """Choose indexes to add to those that are `taken`: ranges of numbers and dates, sets of shared values."""
    indexes: dict[str, IndexSpec] = {}
    for column in columns:
        if len(indexes) + len(taken) >= _MOST_INDEXES:
            break
        type = fields[column.name].type
        if type in ORDERED_TYPES or type == "bool" or _has_shared_values(profile, column):
            kind = "range" if type in ORDERED_TYPES else "set"
            indexes[_flag(column.name, [*taken, *indexes])] = IndexSpec(field=column.name, type=kind)
    return indexes


def _has_shared_values(profile: Profile, column: Column) -> bool:
    if not 0 < column.longest <= _LONGEST_VALUE or column.roughly_distinct > 2 * _MOST_VALUES:
        return False
    values = profile.engine.value(
        f"SELECT count(DISTINCT {column.sql}) FROM {profile.relation_of(column.sql)}"
    )
    shared = values * 2 <= column.filled or values < min(column.filled, _HANDFUL)
    return bool(shared and values <= _MOST_VALUES)


def _flag(name: str, taken: Sequence[str]) -> str:
    flag = "-".join(column_names.words(name))[:_LONGEST_FLAG].rstrip("-") or "column"
    # The keys of an index called `all` would be those of the range indexes.
    if is_built_in_flag(flag) or flag == "all":
        flag = f"by-{flag}"
    numbered = (f"{flag}-{number}" if number > 1 else flag for number in count(1))
    return next(candidate for candidate in numbered if candidate not in taken)


def _questions(guesses: dict[Column, Guess]) -> dict[str, Question]:
    return {column.name: guess.question for column, guess in guesses.items() if guess.question}


def _wrapped_rows(profile: Profile, files: Sequence[Cells]) -> dict[str, Question]:
    """Ask about a single JSON object such as `{"data": [{…}, {…}]}`, which is how an API wraps its rows."""
    named = any(column_names.is_id(column.name) for column in profile.columns)
    if profile.count != 1 or named or not files[0].sparse:
        return {}
    problem = Problem("is an array of objects, which may be the rows", files[0].file)
    return {
        column.name: Question(
            [problem._replace(column=column.name)],
            "type: json to keep it in one row; or load the lines that "
            f"`jq -c {shlex.quote(f'.[{json.dumps(column.name)}][]')} FILE` prints",
        )
        for column in profile.columns
        if any(text.startswith('[{"') for text in column.sample)
    }


def _described(guesses: dict[Column, Guess], indexes: dict[str, IndexSpec]) -> list[str]:
    fields = {column.name: guess.field for column, guess in guesses.items()}
    markers = sorted({marker for field in fields.values() for marker in field.nulls})
    lists = {
        "types": [f"{name} {field.type}" for name, field in fields.items() if field.type != "text"],
        f"{' and '.join(markers)} read as no value in": [name for name, it in fields.items() if it.nulls],
        "set indexes": [f"--{flag}" for flag, index in indexes.items() if index.type == "set"],
        "range indexes": [f"--{flag}" for flag, index in indexes.items() if index.type == "range"],
    }
    notes = [guess.note for guess in guesses.values() if guess.note][:PROBLEMS_SHOWN]
    return [*(f"{title}: {listed(items)}" for title, items in lists.items() if items), *notes]


def _no_rows(cells: Cells) -> DataError:
    hint = "Add some rows, or give " + option("mapping", ...) + "."
    if cells.malformed:
        hint = "Check the header and " + option("delimiter", ...) + "."
    return DataError(
        "no row fits the header" if cells.malformed else "it has no rows to infer a mapping from",
        file=cells.file,
        problems=[row.problem for row in cells.malformed[:PROBLEMS_SHOWN]],
        problem_count=len(cells.malformed),
        hint=hint,
    )
