"""Recognising notes, totals, balances and headings, where they have as many cells as a row.

A spreadsheet pads every line to the table's width, so only their contents tell them from rows.
"""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

from etl.engine import Engine
from etl.errors import DataError, counted, quoted
from etl.extract.formats.body import cells_pattern, delimiter_pattern, skip_option
from etl.extract.model import Cells, Doubt, PassedOver, Tally
from etl.mapping.model import ID_SEPARATOR
from etl.relation import literal, one_of
from etl.values.formats import NULL_MARKERS

Row = Sequence[str | None]

_TOTAL = r"(?i)((grand|overall) )?(totals?|totale|totaal|sum|summe|gesamt(summe)?)( général| general)? ?:?"
_TOTAL_WORD = r"(?i)\b((sub)?totals?|totale|totaal|sum|(zwischen|gesamt)?summe|(ins)?gesamt)\b"
_FEWEST_ROWS = 3
"""With fewer rows above it, a number is their sum by chance too often."""
_LARGE_SUM_DIGITS = 4
_AMOUNT = r"\D{0,4}[0-9][0-9.,'’\s]*\D{0,4}"
_NOTE = (
    r"(?i)\W*((data )?sources?|(foot)?notes?|disclaimer|legend|quelle|hinweis|fuente|nota) ?[0-9]* ?:"
    r"|(foot)?notes$|©|copyright (©|\(c\)|[0-9])|\W*end of (report|file|data)\W*$|page [0-9]+ of [0-9]+$"
    r"|(report |date )?(generated|printed|exported|downloaded|last updated)( on| at| by| ?:| [0-9])"
    r"|\W*[0-9][0-9,]* (row|record|line)(s|\(s\))?( affected| selected| returned| exported| in set.*)?\W*$"
    r"|((total|count)( rows| records)?|rows|records|(row|record) count) ?: ?[0-9][0-9,]*$"
)
_BALANCE = (
    r"(?i)^\W*((opening|closing|beginning|starting|ending|previous|final) balance"
    r"|(balance )?(brought|carried) forward|balance [bc]/[fd]|(anfangs|end|schluss)saldo"
    r"|(alter|neuer) (saldo|kontostand)|solde (initial|final)|saldo (inicial|final)"
    r"|sub-?total\W*$|zwischensumme\W*$)"
)
_OPENING = "(?i)opening|beginning|starting"
_MONTH = (
    r"jan(uary?)?|feb(ruary?)?|mar(ch)?|märz|apr(il)?|ma[iy]|jun[ei]?|jul[iy]?|aug(ust)?|sep(t|tember)?"
    r"|o[ck]t(ober)?|(nov|de[cz])(ember)?"
)
_AFTER_BALANCE = (
    r"$|\W+($|[0-9]|[A-Z]{3}\b"
    rf"|(?i:as|at|on|of|for|in|from|per|am|zum|vom|au|al|[bc]/[fd]|brought|carried|{_MONTH})\b)"
)
"""A date or a currency may follow such a label. Another word makes it an entry: `Final balance due`."""
_EDGE_ROWS = 5
"""At a table's start or end, so many rows may be a balance with all its cells, or the footer of a list."""
_GLANCE_COLUMNS = 12
_SAMPLE_ROWS = 1000
_SURE = 2
"""A real row shows one sign of a heading or a balance now and then, but seldom two."""
_HEADING_MARKS = {r"..:$": _SURE, r"^([-=*#~_>]+ |[-=*#~>]{2}|___|\*.*\*$)": _SURE, r"^\[.*\]$": 1}
"""Punctuation that marks a heading where no row has it in the same column, and how many signs it is worth."""
_LONGEST_ACRONYM = 4
_ORDERED_ROWS = 6
"""Fewer rows are in the order of the alphabet by chance too often."""
_MOST_NOTES = 100
_SENTENCE_WORDS = 8


@dataclasses.dataclass
class Footer:
    """Finds one file's lines that are no rows. A row that Redis holds under its id always stays a row."""

    engine: Engine
    cells: Cells
    id_columns: list[str] | None
    """None where no cell shows a row's id."""
    is_stored: Callable[[str], bool]
    skip: str | None
    """The pattern that is in use already, which a hint must keep."""
    inferred: bool
    loaded: bool
    """The table has been loaded before, so this load may be one that nobody watches."""
    filtered: bool
    """The mapping has a `where`, which may be how its author leaves such lines out."""
    only_rows: bool
    """The mapping says that the table has no headings, balances or total at its top."""
    notes: list[str]

    def remove(self) -> None:
        """Take the closing notes and the total out of `cells`, or stop where a line may also be a row."""
        self._remove_notes()
        self._remove_total()
        if len(self.cells.header) > 1 and self.cells.count > _FEWEST_ROWS and not self.only_rows:
            self._question_first_total()
            self._question_balances()
            self._question_headings()

    def _remove_notes(self) -> None:
        """Pass over lines such as `Source: …` below a blank line. Stop at those with weaker signs."""
        cells = self.cells
        if cells.count < 2 or not _lone_text(self._rows(cells.count - 1)[0]):
            return
        first = max(cells.count - _MOST_NOTES, 0)
        rows = self._rows(first)
        full = [at for at, row in enumerate(rows) if not _lone_text(row)]
        if not full:
            self._refuse_list_footer(first, rows)
            return
        first, rows = first + full[-1], rows[full[-1] :]
        lines = cells.lines(range(first, cells.count))
        columns = f"[{', '.join(f'c{at}' for at in range(len(cells.header)))}]"
        [(usual, longest)] = self.engine.rows(
            f"SELECT bool_or(list_count(cells) = 1), max(length(list_any_value(cells))) "
            f"FROM (SELECT {columns} AS cells FROM {cells.table} WHERE rowid <= {first})"
        )
        for at in range(1, len(rows)):
            text = _lone_text(rows[at])
            apart = lines[at] > lines[at - 1] + self._breaks_in(rows[at - 1]) + 1
            is_note = re.match(_NOTE, text)
            words = len(text.split())
            long = words >= _SENTENCE_WORDS and len(text) > 2 * (longest or 0) and len(cells.header) > 2
            if not (is_note or (not usual and (long or (apart and (words > 1 or text.endswith(":")))))):
                continue
            if any(map(self._is_held, rows[at:])):
                return
            if is_note and apart and self.id_columns is not None:
                count = counted(len(rows) - at, "line")
                self._pass_over(first + at, "note", f"{count} below the table, from {quoted(text[:60])}")
            elif not self.filtered:
                patterns = "|".join(dict.fromkeys(map(self._note_pattern, rows[at:])))
                message = f"{quoted(text[:60])} looks like a note below the table, but may be a row"
                raise self._doubt(message, lines[at], "a note", patterns)
            return

    def _refuse_list_footer(self, first: int, rows: Sequence[Row]) -> None:
        """Stop at a note at the end of a single column. Rows may follow it, so it is never removed."""
        cells, texts = self.cells, [*map(_lone_text, rows)]

        def is_note(at: int) -> bool:
            if re.match(_NOTE, texts[at]):
                return not any(re.match(_NOTE, text) for text in texts[:at])
            unlike = " " in texts[at] and not any(" " in text for text in texts[:at])
            if not (unlike and at >= _FEWEST_ROWS and cells.tally.passed_over["blank"]):
                return False
            before, above, line = cells.lines(range(first + at - 2, first + at + 1))
            return line - above > above - before

        at = next(filter(is_note, range(max(len(rows) - _EDGE_ROWS, 1), len(rows))), None)
        if at and not self.filtered and not self._is_held(rows[at]):
            message = f"{quoted(texts[at])} looks like a note below the table, but may be a row"
            raise self._doubt(message, cells.lines([first + at])[0], "a note", self._note_pattern(rows[at]))

    def _remove_total(self) -> None:
        """Pass over a last row that is called a total and adds up, or stop if it may be a total or a row."""
        cells, last = self.cells, self.cells.count - 1
        if last < 2:
            return
        [row] = self._rows(last)
        filled = {at: cell for at, cell in enumerate(row) if cell and cell not in NULL_MARKERS}
        labelled = next((at for at, cell in filled.items() if re.search(_TOTAL_WORD, cell)), None)
        amounts = [at for at, cell in filled.items() if at != labelled and re.fullmatch(_AMOUNT, cell)]
        unlabelled = labelled is None and row[0] is None and len(amounts) == len(filled)
        if (labelled is None and not unlabelled) or self._is_held(row):
            return
        adds_up = any(self._adds_up(at, f"rowid = {last}") for at in amounts)
        label = "" if labelled is None else filled[labelled]
        if re.fullmatch(_TOTAL, label) and labelled == min(filled) and len(amounts) == len(filled) - 1:
            lacks = self._lacks_what_all_have([at for at, cell in enumerate(row) if not cell])
            if adds_up and last >= _FEWEST_ROWS and (self.id_columns is not None or lacks):
                [line] = cells.lines([last])
                self._pass_over(last, "total", f"line {line}, the total of the rows above it")
                return
            self._refuse_subtotals(labelled, amounts)
            if (lacks and (adds_up or self.inferred)) or (adds_up and self.id_columns is None):
                doubt = "may be a row" if adds_up else "isn't the sum of the rows above it"
                raise self._total_doubt(label, doubt, rf"^\W*{label}[^A-Za-z]*$")
        elif last >= _FEWEST_ROWS and not self.filtered:
            if labelled is not None:
                self._refuse_subtotals(labelled, amounts)
                if adds_up:
                    raise self._total_doubt(label, "may be a row", self._cell_pattern(labelled, label))
            elif adds_up and self._lacks_what_all_have([0]):
                pattern = cells_pattern([cell or "" for cell in row[: amounts[0] + 1]], cells.delimiter)
                raise self._total_doubt(filled[amounts[0]], "has no label", pattern)

    def _refuse_subtotals(self, labelled: int, amounts: Sequence[int]) -> None:
        """Raise DataError if the last row, or all the subtotals together, are the sum of the plain rows."""
        column = f"c{labelled}"
        word = f"regexp_extract({column}, {literal(_TOTAL_WORD)})"
        [(words, count)] = self.engine.rows(
            f"SELECT list(DISTINCT {word} ORDER BY {word}), count(*) "
            f"FROM {self.cells.table} WHERE {word} <> ''"
        )
        totals = f"{word} <> ''"
        sums = [f"rowid = {self.cells.count - 1}", *[totals] * (count * 2 < self.cells.count)]
        if (
            count > 1
            and not self.filtered
            and any(self._adds_up(at, it, totals) for at in amounts for it in sums)
        ):
            pattern = self._words_pattern(labelled, words)
            label = self._rows(self.cells.count - 1)[0][labelled] or ""
            raise self._total_doubt(label, "the rows above it include subtotals", pattern)

    def _question_first_total(self) -> None:
        """Question a first row that is called a total, or nothing, and is the sum of the others."""
        [row] = self._rows(0, 1)
        filled = {at: cell for at, cell in enumerate(row) if cell and cell not in NULL_MARKERS}
        amounts = [at for at, cell in filled.items() if re.fullmatch(_AMOUNT, cell)]
        labels = [at for at, cell in filled.items() if re.search(rf"{_TOTAL_WORD}|^alle?\b", cell)]
        unlabelled = not row[0] and 0 < len(amounts) == len(filled)
        if not (labels or unlabelled) or self._is_held(row):
            return
        is_plain = any(re.fullmatch(_TOTAL, filled[at]) for at in labels)
        # Adding up a long column is slow, so it takes a plain label or a number that stands out.
        is_likely = is_plain or self.cells.count <= _SAMPLE_ROWS
        sums = [
            at for at in amounts if (is_likely or self._is_largest(at)) and self._adds_up(at, "rowid = 0")
        ]
        if sums:
            at = [*labels, *amounts][0]
            start = [cell or "" for cell in row[:at]] if unlabelled else [None] * at
            pattern = cells_pattern([*start, filled[at]], self.cells.delimiter)
            message = f"the first row, {quoted(filled[at])}, looks like the total of the rows below it"
            # A few small numbers can add up by chance.
            is_large = any(len(re.findall("[0-9]", filled[at])) >= _LARGE_SUM_DIGITS for at in sums)
            self._question([0], message, "a total", pattern, sure=is_plain or is_large or len(sums) > 1)

    def _question_balances(self) -> None:
        """Question lines such as `Closing balance` or `Subtotal` among the first and the last rows."""
        count = self.cells.count
        starts = sorted({0, max(count - _MOST_NOTES, 0)})
        columns = min(len(self.cells.header), _GLANCE_COLUMNS)
        rows = {
            place: row
            for first in starts
            for place, row in enumerate(self._rows(first, columns=columns), first)
        }
        for at in range(columns):
            words = {place: it[1] for place, row in rows.items() if (it := re.match(_BALANCE, row[at] or ""))}
            if not 0 < len(words) * 2 <= len(rows):
                continue
            signs = _balance_signs(rows, words, at, count)
            places = [place for place in signs if signs[place]]
            ends = sorted({*places[:1], *places[-1:]})
            if places := [place for place in ends if not self._is_held(self._rows(place, 1)[0])]:
                label = quoted(rows[places[0]][at] or "")
                message = f"{label} looks like a balance or a subtotal, but may be a row"
                pattern = self._words_pattern(at, sorted({re.sub(r"\W+$", "", it) for it in words.values()}))
                self._question(places, message, "one", pattern, sure=any(signs[it] >= _SURE for it in places))

    def _question_headings(self) -> None:
        """Question the rows with just one cell, if they seem to head sections and not to lack values."""
        cells, engine = self.cells, self.engine
        columns = [f"c{at}" for at in range(min(len(cells.header), _GLANCE_COLUMNS))]
        filled = f"[{', '.join(f'count({it})' for it in columns)}]"
        counts = engine.value(f"SELECT {filled} FROM {cells.table}")
        # Headings are the fewer lines, and they lack a cell that all the rows have.
        if counts.count(cells.count) > 1 or not any(cells.count / 2 < it < cells.count for it in counts):
            return
        is_lone = " + ".join(f"({column} IS NOT NULL)::TINYINT" for column in columns) + " = 1"
        # If one column is full, a lone cell is in it. A test of just one other column makes the scans quick.
        _, other = max((it, column) for it, column in zip(counts, columns, strict=True) if it < cells.count)
        may_be_lone = f"{other} IS NULL" if cells.count in counts else "true"
        [(places, count, lone)] = engine.rows(
            f"SELECT min(rowid, {_MOST_NOTES}), count(*), {filled} FROM {cells.table} "
            f"WHERE {may_be_lone} AND {is_lone}"
        )
        others = cells.count - count
        in_all = {at for at in range(len(columns)) if counts[at] - lone[at] == others}
        if not (0 < count < others and in_all):
            return
        wanted = f"{may_be_lone} AND {one_of('rowid', places)}"
        # DuckDB would need hundreds of megabytes to sort a few rows of a wide table.
        found = sorted(engine.rows(f"SELECT rowid, * FROM {cells.table} WHERE {wanted}"))
        rows = {place: row for place, *row in found if _lone_text(row)}
        texts = {
            place: text
            for place, row in rows.items()
            if any(map(str.isalpha, text := _lone_text(row))) and place < cells.count - 1
        }
        if not texts:
            return
        at = rows[min(texts)].index(texts[min(texts)])
        if not (in_all := in_all - {at}):
            return
        heads_all = len(in_all) > 1 and len(texts) == len(rows)
        signs = self._heading_signs(texts, at, is_lone, heads_all=heads_all)
        headings = [place for place in signs if signs[place] > 0]
        if len(headings) * 2 < len(rows) or any(self._is_held(rows[place]) for place in headings):
            return
        mark = delimiter_pattern(cells.delimiter)
        pattern = f'^[{mark} "]*("[^"]+"|[^{mark}" ][^{mark}]*)[{mark} "]*$'
        if len(headings) < len(rows):
            pattern = "|".join(dict.fromkeys(self._note_pattern(rows[place]) for place in headings))
        label = quoted(texts[headings[0]])
        message = f"{label} looks like the heading of a section, but may be a row with one cell"
        self._question(headings, message, "a heading", pattern, sure=max(signs.values()) >= _SURE)

    def _heading_signs(
        self, texts: dict[int, str], at: int, is_lone: str, *, heads_all: bool
    ) -> dict[int, int]:
        """Count each lone cell's signs of a heading, less the signs that such cells are rows."""
        cells, column = self.cells, f"c{at}"

        @functools.cache
        def no_row(condition: str) -> bool:
            return not self.engine.rows(
                f"SELECT 1 FROM {cells.table} WHERE {condition} AND NOT ({is_lone}) LIMIT 1"
            )

        def no_cell(pattern: str) -> bool:
            return no_row(f"regexp_matches({column}, {literal(pattern)})")

        def are_codes() -> bool:
            return no_cell("^[^0-9]*$")

        def is_title(text: str) -> bool:
            if text.islower() or re.search(r"\w[@_]\w|://", text):
                return False
            if not (re.search("[0-9]", text) and are_codes()):
                return True
            return (" " in text and no_cell(" ")) or (text[:3].isalpha() and no_cell(r"^\pL"))

        def own_signs(text: str) -> int:
            marks = [worth for it, worth in _HEADING_MARKS.items() if re.search(it, text) and no_cell(it)]
            # Names such as `Room 101` have digits too, but a name without them is nothing new there.
            among_codes = is_title(text) and are_codes() and no_cell(r"^\pL+ ")
            return max(marks, default=0) + among_codes

        def are_parents() -> bool:
            others = [f"c{it}" for it in range(min(len(cells.header), _GLANCE_COLUMNS)) if it != at]
            names = sorted({*texts.values()})
            return not no_row(f"({' OR '.join(one_of(other, names) for other in others)})")

        def are_in_order() -> bool:
            names = [(row[at] or "").casefold() for row in self._rows(0, columns=at + 1)]
            return len(names) >= _ORDERED_ROWS and names == sorted(names)

        def are_set_apart() -> bool:
            places = [place for place in texts if place]
            lines = cells.lines([near for place in places for near in (place - 1, place, place + 1)])
            return bool(places) and all(
                line - above - self._breaks_in(self._rows(place - 1, 1)[0]) > below - line
                for place, above, line, below in zip(places, *[iter(lines)] * 3, strict=True)
            )

        titles = [*texts.values()]
        several = len(texts) > 1 and all(after > place + 1 for place, after in pairwise(texts))
        several = several and all(map(is_title, titles))
        in_capitals = all(map(str.isupper, titles)) and max(map(len, titles)) > _LONGEST_ACRONYM
        shared = (
            (several and 0 in texts and heads_all and not are_in_order())
            + (several and in_capitals and no_row(f"{column} = upper({column})"))
            + (cells.tally.passed_over["blank"] > 0 and are_set_apart())
        )
        signs = {place: shared + own_signs(text) for place, text in texts.items()}
        if any(signs.values()) and are_parents():
            return {place: count - 1 for place, count in signs.items()}
        return signs

    def _question(self, places: Sequence[int], message: str, what: str, pattern: str, *, sure: bool) -> None:
        """Stop at these rows. With a written mapping, wait to see if it rejects them or leaves them out.

        Unless the signs are `sure`, a table that has been loaded before gets only a note.
        """
        cells = self.cells
        if self.loaded and not sure:
            self.notes.append(f"{cells.file}: line {cells.lines(places[:1])[0]}: {message}")
            return
        mapping = "a mapping that `etl init FILE` writes" if self.inferred else "the mapping"
        keep = f"add `csv: {{only_rows: true}}` to {mapping}"
        doubt = Doubt(places, lambda: self._doubt(message, cells.lines(places[:1])[0], what, pattern, keep))
        if self.inferred:
            raise doubt.error()
        self.cells = dataclasses.replace(cells, doubts=(*cells.doubts, doubt))

    def _is_largest(self, at: int) -> bool:
        """Say whether the first row's number is larger than the next ones in its column."""
        sizes = ", ".join(
            f"arg_max(rowid, (abs({_number_sql(at, it)}), rowid)) FILTER ({_number_sql(at, it)} <> 0)"
            for it in ".,"
        )
        sample = f"SELECT rowid, c{at} FROM {self.cells.table} WHERE c{at} IS NOT NULL LIMIT {_SAMPLE_ROWS}"
        return 0 in self.engine.rows(f"SELECT {sizes} FROM ({sample})")[0]

    def _adds_up(self, at: int, is_sum: str, left_out: str = "false") -> bool:
        """Say whether some rows' cells are the sum of the others in a column, with either decimal mark."""
        if self.id_columns == [f"c{at}"]:
            return False
        for mark in ".,":
            [(total, above, terms)] = self.engine.rows(
                "SELECT fsum(n) FILTER (is_sum), fsum(n) FILTER (NOT is_sum), "
                f"count(*) FILTER (n <> 0 AND NOT is_sum) FROM (SELECT {_number_sql(at, mark)} AS n, "
                f"({is_sum}) IS true AS is_sum FROM {self.cells.table} "
                f"WHERE is_sum OR ({left_out}) IS NOT true)"
            )
            if total and terms > 1 and abs(total - above) <= 0.005 + abs(total) * 1e-12:
                return True
        return False

    def _lacks_what_all_have(self, empty: Sequence[int]) -> bool:
        """Say whether all the other rows fill one of these columns, which the last row leaves empty."""
        counts = ", ".join(f"count(c{at})" for at in empty)
        return (
            bool(empty)
            and self.cells.count - 1 in self.engine.rows(f"SELECT {counts} FROM {self.cells.table}")[0]
        )

    def _rows(self, first: int, most: int = _MOST_NOTES, *, columns: int | None = None) -> Sequence[Row]:
        wanted = f"rowid >= {first} AND rowid < {first + most}"
        names = ", ".join(f"c{at}" for at in range(columns)) if columns else "*"
        rows = self.engine.rows(f"SELECT rowid, {names} FROM {self.cells.table} WHERE {wanted}")
        return [row[1:] for row in sorted(rows)]

    def _breaks_in(self, row: Row) -> int:
        """Count the lines that a row takes after its first."""
        return sum(cell.count("\n") for cell in row if cell and self.cells.delimiter)

    def _is_held(self, row: Row) -> bool:
        parts = [row[int(column[1:])] or "" for column in self.id_columns or ()]
        return any(parts) and self.is_stored(ID_SEPARATOR.join(parts))

    def _pass_over(self, first: int, kind: PassedOver, what: str) -> None:
        cells = self.cells
        self.engine.run(f"DELETE FROM {cells.table} WHERE rowid >= {first}")
        self.notes.append(f"{cells.file}: passed over {what}")
        tally = cells.tally + Tally(passed_over=Counter({kind: cells.count - first}))
        self.cells = dataclasses.replace(cells, count=first, tally=tally)

    def _cell_pattern(self, at: int, cell: str) -> str:
        return cells_pattern([*[None] * at, cell], self.cells.delimiter)

    def _words_pattern(self, at: int, words: Sequence[str]) -> str:
        mark = delimiter_pattern(self.cells.delimiter)
        cells = [f'("[^"]*"|[^{mark}]*)'] * at + [f"[^{mark}]*"]
        return "^" + mark.join(cells) + rf"\b({'|'.join(words)})\b"

    def _note_pattern(self, row: Row) -> str:
        return self._cell_pattern(row.index(_lone_text(row)), _lone_text(row))

    def _total_doubt(self, label: str, doubt: str, pattern: str) -> DataError:
        [line] = self.cells.lines([self.cells.count - 1])
        message = f"the last row, {quoted(label)}, looks like a total, but {doubt}"
        return self._doubt(message, line, "a total", pattern)

    def _doubt(self, message: str, line: int, what: str, pattern: str, keep: str = "move it up") -> DataError:
        return DataError(
            message,
            file=self.cells.file,
            line=line,
            hint=f"If it is {what}, pass over it with "
            + skip_option(pattern, self.skip)
            + f" (`csv: {{skip: …}}`). If it is a row like the others, {keep}.",
        )


def _number_sql(at: int, mark: str) -> str:
    """Return SQL for the number in a column's cell, read with this decimal mark."""
    digits = f"regexp_replace(regexp_replace(c{at}, '[(−–]', '-'), '[^-0-9{mark}]', '', 'g')"
    return f"try_cast(replace({digits}, ',', '.') AS DOUBLE)"


def _balance_signs(rows: dict[int, Row], words: dict[int, str], at: int, count: int) -> dict[int, int]:
    """Count the signs of a balance in the rows whose column `at` starts with these words, of `count` rows."""
    plain = [row for place, row in rows.items() if place not in words]
    in_all = [column for column, cells in enumerate(zip(*plain, strict=True)) if all(cells)]
    fewest = min(map(_count_numbers, plain))

    def signs(place: int, word: str) -> int:
        row, is_opening = rows[place], re.match(_OPENING, word)
        is_bare = re.match(_AFTER_BALANCE, re.sub(_BALANCE, "", row[at] or ""))
        is_short = _count_numbers(row) < fewest or (0 in in_all and not row[0])
        if all(row[column] for column in in_all):
            # A kind of entry recurs, and anywhere.
            is_apart = len(words) <= 2 and not _EDGE_ROWS <= place < count - _EDGE_ROWS
            return 1 + is_short if is_bare and is_apart and not (is_opening or word.islower()) else 0
        # A ledger's first entry is often an opening balance, which needs no category.
        return _SURE if is_bare and (is_short or not is_opening) else is_short

    return {place: signs(place, word) for place, word in words.items() if _has_amount(rows[place], at)}


def _has_amount(row: Row, label: int) -> bool:
    """Say whether a row has a number in its label, or in another cell than the first, which may be an id."""
    amounts = (re.fullmatch(_AMOUNT, cell or "") for cell in row[1:])
    return bool(re.search("[0-9]", row[label] or "")) or any(amounts)


def _count_numbers(row: Row) -> int:
    """Count the cells that are amounts or dates."""
    return sum(bool(re.match(r"\W*([A-Z]{3} ?)?[0-9]", cell or "")) for cell in row)


def _lone_text(row: Row) -> str:
    """Return a row's only cell, or its label, such as `Source:`, if it has just one value after that."""
    first, *others = [cell for cell in row if cell] or [""]
    is_label = first.endswith(":") and len(others) == 1 and len(row) > 2 and not re.search(_TOTAL_WORD, first)
    return first if is_label or not others else ""
