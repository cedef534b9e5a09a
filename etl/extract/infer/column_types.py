"""Choosing each column's type, with the parsers that declared types use.

A sample says whether a column may hold numbers, dates or booleans. DuckDB then groups all of its values by
shape, so that `12.50` and `99.95` are one group, and the parsers judge a few values of each group.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from etl.errors import Problem, quoted
from etl.extract.infer import column_names
from etl.extract.infer.profile import Column, Profile
from etl.mapping.model import DecimalMark, Field
from etl.mapping.names import header_key
from etl.relation import literal, one_of
from etl.values.columns import Evidence, Example, read_every_way
from etl.values.formats import BOOLS, MEANINGS, NULL_MARKERS, Format, choices_of, parse_cell
from etl.values.numbers import CODE, MARKS, currency_of, is_percentage, read_float, without_percent
from etl.values.stored import MOST_SQL_DIGITS, FieldType
from etl.values.times import ORDERS, layout_of, match_moment, read_moment

_NEARLY_ALL = 0.75
_FEW_OTHERS = 8
_MOST_SHAPES = 20_000
_SHOWN = 3
_WIDE = 1 << 40
"""More than any table has rows."""
_LARGE_EXPONENT = "[eE][-+]?0*([2-9][0-9]|[1-9][0-9]{2})"
_IP_ADDRESS = r"[0-9]{1,3}(\.[0-9]{1,3}){3}"


class Question(NamedTuple):
    """A choice that the values leave open."""

    problems: list[Problem]
    choices: str
    """The mapping keys that settle it. They complete "give the field …"."""
    about_lines: bool = False
    """The odd values may be on lines that aren't rows."""
    line_pattern: str | None = None
    """A `skip` pattern for their line, if it is unlikely to be a row."""


class Guess(NamedTuple):
    """A column's field. With a question, the field is the likely one, which a load would refuse as it is."""

    field: Field = Field()
    question: Question | None = None
    note: str | None = None


class _Shape(NamedTuple):
    """A group of values that differ only in ways that don't matter to the parsers."""

    first: Example
    texts: list[str]
    """Up to three of its values."""
    distinct: int


def guess_types(profile: Profile) -> dict[Column, Guess]:
    """Choose a field for each of the profile's columns."""
    kinds = {column: _likely_kind(column) for column in profile.columns}
    surveys = {column: kind(profile, column) for column, kind in kinds.items() if kind}
    _count_plain_values(profile, list(surveys.values()))
    for survey in surveys.values():
        survey.sort_values()
    _doubt_first_row(list(surveys.values()))
    fitting = [survey for survey in surveys.values() if not survey.is_text]
    shown = Counter(convention for survey in fitting for convention in survey.proven())
    guesses = {}
    for column in profile.columns:
        guess = (
            surveys[column].guess(set(shown - Counter(surveys[column].proven())))
            if column in surveys
            else Guess(Field(type=column.declared or "text"))
        )
        guesses[column] = guess._replace(field=replace(guess.field, optional=column.optional))
    return guesses


class _Survey:
    """The values of one column, sorted into those that fit a kind of type, null markers, and others."""

    noun: str

    def __init__(self, profile: Profile, column: Column) -> None:
        self.profile = profile
        self.column = column
        self.relation = profile.relation_of(column.sql)
        self.plain = 0
        """How many values meet `plain_sql`."""
        self.plain_is_wide = False
        """Some plain value meets `wide_sql`."""
        self.fitting: list[_Shape] = []
        self.others: list[_Shape] = []
        self.markers: set[str] = set()
        self.evidence = Evidence()
        self.is_text = False
        self.line_pattern: str | None = None
        """A `skip` pattern for the line of the only value that doesn't fit, if that may be no row."""

    @staticmethod
    def reads(text: str) -> bool:
        """Say whether a type of this kind can read the text."""
        raise NotImplementedError

    def plain_sql(self) -> str:
        """Return a quick condition for values that surely fit, and so needn't be grouped."""
        return "false"

    def wide_sql(self) -> str:
        """Return the condition that a plain value needs the wider type: decimal, or datetime."""
        return "false"

    def shape_sql(self) -> str:
        """Return the expressions by which the other values are grouped."""
        return self.column.sql

    def fits(self, text: str) -> bool:
        """Say whether this column can take the text."""
        return self.reads(text)

    def weigh(self, shape: _Shape) -> None:
        """Add a fitting shape to the evidence of the column's convention."""

    def proven(self) -> set[str]:
        """Return the conventions that this column shows its file to use."""
        return set(self.evidence.proofs)

    def typed(self, proven: set[str]) -> Guess:
        """Choose the type of the fitting values. `proven` has the conventions of the other columns."""
        raise NotImplementedError

    def sort_values(self) -> None:
        """Judge the values that aren't plain, and find whether the column is text."""
        for shape in self._shapes() if self.plain < self.column.filled else ():
            if shape.first.text in NULL_MARKERS:
                self.markers.add(shape.first.text)
            elif fitting := [text for text in shape.texts if self.fits(text)]:
                self.fitting.append(shape._replace(texts=fitting))
                self.weigh(self.fitting[-1])
            else:
                self.others.append(shape)
        few = sum(shape.distinct for shape in self.others) <= _FEW_OTHERS
        codes = any(self._is_code(text) for shape in self.others for text in shape.texts)
        self.is_text |= codes or not few or not self._nearly_all_fit()

    def guess(self, proven: set[str]) -> Guess:
        """Choose the column's field."""
        if self.is_text:
            first = self.others[0].first.text if self.others and self._nearly_all_fit() else None
            odd = next((it.first.text for it in self.others if self._is_code(it.first.text)), first)
            return Guess(note=first and f"{self.column.name} is text, since it has {quoted(odd or first)}")
        guess = self.typed(proven)
        if guess.field.type == "text":
            return guess
        guess = guess._replace(field=replace(guess.field, nulls=tuple(sorted(self.markers))))
        if not self.others:
            return guess
        reason = f"is not {self.noun}, though {'all' if self.line_pattern else 'nearly all'} the others are"
        problems = [self.problem(shape.first, reason) for shape in self.others[:_SHOWN]]
        texts = [*sorted(self.markers), *(text for shape in self.others for text in shape.texts)]
        nulls = json.dumps(texts, ensure_ascii=False)
        choices = f"nulls: {nulls} to read such cells as no value, or type: text to keep them"
        if guess.question:
            problems, choices = problems + guess.question.problems, f"{choices}; and {guess.question.choices}"
        return guess._replace(question=Question(problems, choices, True, self.line_pattern))

    def problem(self, example: Example, reason: str) -> Problem:
        """Describe one of the column's cells."""
        return self.profile.problem(self.column, example.pos, example.text, reason)

    def convention_question(self, type: FieldType) -> Question:
        """Ask for the decimal mark or the date order, which the values contradict or leave open."""
        if proofs := self.evidence.proofs:
            problems = [self.problem(it, f"has {MEANINGS[convention]}") for convention, it in proofs.items()]
        else:
            example = min(self.evidence.ambiguous.values())
            both = " or ".join(read_every_way(example.text, type).values())
            problems = [self.problem(example, f"could be {both}")]
        return Question(problems, f"{choices_of(type)}, or type: text")

    def _shapes(self) -> list[_Shape]:
        sql = self.column.sql
        values = f"(SELECT {sql}, pos, 1 AS n FROM {self.relation})"
        if self.column.roughly_distinct * 4 < self.column.filled:
            values = f"(SELECT {sql}, min(pos) AS pos, count(*) AS n FROM {self.relation} GROUP BY 1)"
        rows = self.profile.engine.rows(
            f"SELECT min(pos), arg_min({sql}, pos), sum(n), min({sql}), max({sql}), "
            f"approx_count_distinct({sql}) FROM {values} WHERE {sql} IS NOT NULL "
            f"AND NOT ({self.plain_sql()}) GROUP BY {self.shape_sql()} LIMIT {_MOST_SHAPES}"
        )
        if len(rows) == _MOST_SHAPES:
            self.is_text = True
            return []
        return [
            _Shape(Example(pos, first, count), list(dict.fromkeys([first, least, most])), distinct)
            for pos, first, count, least, most, distinct in sorted(rows)
        ]

    def _nearly_all_fit(self) -> bool:
        fitting = self.plain + sum(shape.first.rows for shape in self.fitting)
        return fitting > 0 and fitting >= _NEARLY_ALL * (fitting + sum(it.first.rows for it in self.others))

    def _is_code(self, text: str) -> bool:
        """Say whether a value that doesn't fit shows the column to be real text, as `15A` and `007` do."""
        if header_key(text) == header_key(self.column.name) or text == "#DIV/0!" or match_moment(text):
            return False
        return bool((re.fullmatch(CODE, text) and _number_readings(text)) or _mixes_digits_and_letters(text))


class _Numbers(_Survey):
    def __init__(self, profile: Profile, column: Column) -> None:
        super().__init__(profile, column)
        self.percent = (
            2 * sum(map(is_percentage, column.sample)) >= sum(text != "0" for text in column.sample) > 0
        )
        self.noun = "a percentage" if self.percent else "a number"

    @staticmethod
    def reads(text: str) -> bool:
        return bool(_number_readings(text))

    def plain_sql(self) -> str:
        # Three digits after a point may be thousands, and a column of percentages has no bare number but 0.
        plain = "0" if self.percent else r"-?(?:0|[1-9][0-9]{0,17})(?:\.(?:[0-9]{1,2}|[0-9]{4,20}))?"
        return f"regexp_full_match({self.column.sql}, '{plain}')"

    def wide_sql(self) -> str:
        return f"contains({self.column.sql}, '.')"

    def shape_sql(self) -> str:
        sql = self.column.sql
        below_one = "^[^1-9]*0[.,]"
        is_code = f"regexp_full_match({sql}, {literal(CODE)})"
        return f"{_digits_hidden(sql)}, {is_code}, regexp_matches({sql}, '{below_one}|{_LARGE_EXPONENT}')"

    def fits(self, text: str) -> bool:
        if re.fullmatch(CODE, text):
            return False
        return self.reads(text) and (is_percentage(text) == self.percent or not re.search("[1-9]", text))

    def weigh(self, shape: _Shape) -> None:
        for text in shape.texts:
            self.evidence.add(shape.first._replace(text=text), _number_readings(text))

    def proven(self) -> set[str]:
        marks = set(self.evidence.proofs) | set("." if self.plain_is_wide else "")
        ambiguous = self.evidence.ambiguous.get(",")
        # Beside 776 in a comma-separated file, or after a dollar sign, "6,718" has a thousands separator.
        beside_whole = self.plain and self.profile.delimiters == {","}
        if not marks and ambiguous and (beside_whole or re.search("[$£¥₹]", ambiguous.text)):
            return {"."}
        return marks

    def typed(self, proven: set[str]) -> Guess:
        texts = [text for shape in self.fitting for text in shape.texts]
        if len(currencies := sorted({currency_of(text) for text in texts} - {""})) > 1:
            return Guess(note=f"{self.column.name} is text, since it mixes {' and '.join(currencies)}")
        if not self.plain and all(re.fullmatch(r"\+[0-9]+", text) for text in texts):
            return Guess()  # These are dialling codes.
        field = Field(type="decimal", percent=self.percent, currency=next(iter(currencies), None))
        if self._has_lists(proven):
            comma = quoted(self.evidence.proofs[","].text)
            return Guess(note=f"{self.column.name} is text, since {comma} may be a list")
        mark = self._mark(proven & set(MARKS))
        if mark is None:
            if self.plain_is_wide:
                self.evidence.proofs.setdefault(".", self._first_plain_decimal())
            return Guess(field, self.convention_question("decimal"))
        numbers = [_number_readings(text)[mark] for text in texts]
        type: FieldType = "decimal" if self.plain_is_wide or any("." in it for it in numbers) else "int"
        far = any(re.search(_LARGE_EXPONENT, text) for text in texts)
        if far or any(len(number) > MOST_SQL_DIGITS for number in numbers):
            # SQL can't compute with such numbers exactly. A float suits 1e-300, but would round long digits.
            if not far:
                return Guess()
            type = "float"
        if type != "int" and column_names.is_identifier(self.column.name):
            # As numbers, 1.1 and 1.10 would be one code. But pandas writes whole ids as 1.0 beside a gap.
            return Guess(Field(type="int")) if self._all_whole_floats() else Guess()
        # Only the usual case needs no mark in the mapping: points, in a file that suggests nothing else.
        usual = mark == "." and set(self.evidence.ambiguous) <= {"."} and ";" not in self.profile.delimiters
        unmarked = (usual and "," not in proven) or (mark == "." and not self.evidence.ambiguous)
        return Guess(replace(field, type=type, decimal=None if unmarked else mark))

    def _all_whole_floats(self) -> bool:
        """Say whether every number is written like `17.0`."""
        other = f"NOT regexp_full_match({self.column.sql}, '-?[0-9]+[.]0')"
        marker = one_of(self.column.sql, sorted(NULL_MARKERS))
        return not self.profile.engine.count(self.relation, f"{other} AND NOT {marker}")

    def _has_lists(self, proven: set[str]) -> bool:
        """Say whether the few values like "2,3" are lists, as nothing else suggests a decimal comma."""
        if self.proven() != {","} or "," in proven or self.profile.delimiters - {","}:
            return False
        commas = [shape.first for shape in self.fitting if "," in shape.first.text]
        bare = all(re.fullmatch("[0-9]+,[0-9]+", it.text) for it in commas)
        few = 2 * sum(it.rows for it in commas) <= self.column.filled
        return bare and few and not column_names.is_measure(self.column.name)

    def _mark(self, in_file: set[str]) -> DecimalMark | None:
        """Choose the decimal mark from the column's values, or else from the file's other columns."""
        own, ambiguous, delimiters = self.proven(), set(self.evidence.ambiguous), self.profile.delimiters
        if own:
            # Beside decimal points, "2,3" in a comma-separated file may well be a list.
            listed = own == {","} and in_file == {"."} and delimiters == {","}
            marks = set() if listed else own
        elif not ambiguous or (ambiguous == {"."} and not delimiters):
            marks = {"."}
        elif ambiguous == {"."} and "," in in_file and delimiters == {","}:
            marks = set()
        else:
            marks = in_file or ({"."} if ambiguous == {"."} and ";" not in delimiters else set())
        return "." if marks == {"."} else "," if marks == {","} else None

    def _first_plain_decimal(self) -> Example:
        [(pos, text)] = self.profile.engine.rows(
            f"SELECT pos, {self.column.sql} FROM {self.relation} "
            f"WHERE {self.plain_sql()} AND {self.wide_sql()} ORDER BY pos LIMIT 1"
        )
        return Example(pos, text, 1)


class _Times(_Survey):
    noun = "a date"

    @staticmethod
    def reads(text: str) -> bool:
        return bool(_time_readings(text))

    def plain_sql(self) -> str:
        clock = r"(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,9})?)?"
        iso = rf"[12][0-9]{{3}}-[0-9]{{2}}-[0-9]{{2}}(?:[T ]{clock}(?:Z|[-+][01][0-9](?::?[0-5][0-9])?)?)?"
        sql = self.column.sql
        return f"if(regexp_full_match({sql}, '{iso}'), TRY_CAST(left({sql}, 10) AS DATE) IS NOT NULL, false)"

    def wide_sql(self) -> str:
        return f"strlen({self.column.sql}) > 10 AND regexp_matches({self.column.sql}, '[T ][0:.]*[^0:.]')"

    def shape_sql(self) -> str:
        above_12 = "(1[3-9]|[23][0-9])[-/. ]"
        midnight = "[ T]0?0:00(:00([.,]0+)?)?$|12:00(:00)? ?[aA][mM]$"
        patterns = (rf"^\PN*{above_12}", rf"^\PN*[0-9]{{1,2}}[-/. ] ?{above_12}", midnight)
        flags = (f"regexp_matches({self.column.sql}, '{pattern}')" for pattern in patterns)
        return ", ".join([_digits_hidden(self.column.sql), *flags])

    def weigh(self, shape: _Shape) -> None:
        for text in shape.texts:
            self.evidence.add(shape.first._replace(text=text), _time_readings(text))

    def typed(self, proven: set[str]) -> Guess:
        type: FieldType = "datetime" if self.plain_is_wide else "date"
        for text in (text for shape in self.fitting for text in shape.texts):
            moment = read_moment(_with_century(text), next(iter(_time_readings(text)))).value
            if moment.tzinfo or moment.time() != moment.min.time():
                type = "datetime"
        orders = self.proven() or (proven & set(ORDERS) if self.evidence.ambiguous else set())
        if short := next(
            (it.first for it in self.fitting if _with_century(it.texts[0]) != it.texts[0]), None
        ):
            match = match_moment(short.text)
            layouts = [
                layout_of(match, it).replace("%Y", "%y")
                for it in ORDERS
                if match and it in (orders or ORDERS)
            ]
            formats = " or ".join(f'format: "{layout}"' for layout in dict.fromkeys(layouts))
            problems = [self.problem(short, "has a two-digit year, so its century is unknown")]
            return Guess(Field(type=type), Question(problems, f"{formats} (for 1969 to 2068), or type: text"))
        if len(orders) > 1 or (self.evidence.ambiguous and not orders):
            return Guess(Field(type=type), self.convention_question(type))
        return Guess(Field(type=type, format=next(iter(orders), None)))


class _Booleans(_Survey):
    noun = "true or false"

    @staticmethod
    def reads(text: str) -> bool:
        return text.lower() in BOOLS

    def typed(self, proven: set[str]) -> Guess:
        words = {shape.first.text.lower() for shape in self.fitting}
        if words <= {"true", "false"} or words == {"t", "f"}:
            return Guess(Field(type="bool"))
        # Other words also have other meanings: NO is Norway, F is female, and `maybe` is a third answer.
        both = len({BOOLS[word] for word in words}) == 2
        letters = {word for word in words if len(word) == 1 and word.isalpha()}
        paired = letters <= {"t", "f"} or letters <= {"y", "n"}
        return (
            Guess(Field(type="bool"))
            if (both or words == {"yes"}) and paired and not self.others
            else Guess()
        )


def _likely_kind(column: Column) -> type[_Survey] | None:
    """Find the kind of type that reads at least half of the column's sample."""
    if column.declared or not column.sample or column_names.is_label(column.name):
        return None
    if all(re.fullmatch(_IP_ADDRESS, text) for text in column.sample):
        return None
    counts = Counter(column.sample)

    def share(reads: Callable[[str], bool]) -> float:
        return sum(count for text, count in counts.items() if reads(text)) / len(column.sample)

    if share(_Booleans.reads) == 1 and share(_Numbers.reads) < 1:
        return _Booleans
    kinds: tuple[type[_Survey], ...] = (_Numbers, _Times, _Booleans)
    return next((kind for kind in kinds if share(kind.reads) >= 0.5), None)


def _doubt_first_row(surveys: Sequence[_Survey]) -> None:
    """Ask about a first row that is the only misfit in several columns, and fits in none.

    It is a row of units or the lower half of a header, even if `m2` and `Q1` look like codes.
    """
    odd = [it for it in surveys if [(s.first.pos, s.first.rows) for s in it.others] == [(0, 1)]]
    odd = [it for it in odd if (it.plain or it.fitting) and not it.reads(it.others[0].first.text)]
    if len(odd) < 2:
        return
    profile = odd[0].profile
    columns = ", ".join(it.column.sql for it in surveys)
    [row] = profile.engine.rows(f"SELECT {columns} FROM {profile.relation} WHERE pos = 0")
    if not any(cell and it.reads(cell) for it, cell in zip(surveys, row, strict=True)):
        for survey in odd:
            survey.is_text, survey.line_pattern = False, profile.first_row_pattern(odd[0].column)


def _count_plain_values(profile: Profile, surveys: Sequence[_Survey]) -> None:
    """Count the plain values of all the columns together. A clean file needs no other pass."""
    # One sum holds both counts, so that each pattern is matched once.
    sums = [f"sum(CASE WHEN {it.plain_sql()} THEN if({it.wide_sql()}, {_WIDE + 1}, 1) END)" for it in surveys]
    for survey, found in zip(surveys, profile.engine.aggregates(sums, profile.relation), strict=True):
        wide, survey.plain = divmod(found or 0, _WIDE)
        survey.plain_is_wide = bool(wide)


def _digits_hidden(sql: str) -> str:
    return f"translate({sql}, '023456789', '111111111')"


def _mixes_digits_and_letters(text: str) -> bool:
    return any(map(str.isdigit, text)) and any(map(str.isalpha, text))


def _number_readings(text: str) -> dict[str, str]:
    """Return the number that `text` is under each decimal mark that can read it."""
    if re.fullmatch("[0-9]{1,18}", text):
        return dict.fromkeys(MARKS, text)
    readings = read_every_way(text, "decimal")
    if not readings and "e" in text.lower():
        with suppress(ValueError):
            readings["."] = read_float(without_percent(text), ".")
    return readings


def _time_readings(text: str) -> dict[str, str]:
    """Return the time that `text` is under each order that can read it. Any century will do for that."""
    readings = {}
    for order in ORDERS if match_moment(text) else ():
        with suppress(ValueError):
            readings[order] = parse_cell(_with_century(text), Format("datetime", order))
    return readings


def _with_century(text: str) -> str:
    match = match_moment(text)
    if not match or len(match["Y"]) == 4:
        return text
    return f"{match.string[: match.start('Y')]}20{match.string[match.start('Y') :]}"
