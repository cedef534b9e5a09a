"""JSON Lines, and a JSON array of objects. Numbers keep their digits, and nested values become JSON text."""

import dataclasses
import functools
import itertools
import mmap
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from etl import limits, tuning
from etl.engine import Engine
from etl.errors import DataError
from etl.extract.columns import Columns, column_names
from etl.extract.formats.reader import Reader, nested_names
from etl.extract.formats.text import Text
from etl.extract.formats.typed import cleaned_table, refuse_bad_text
from etl.extract.inputs import ByteInput
from etl.extract.model import Cells, PassedOver, ReadOptions, Tally
from etl.mapping.model import FieldType, Mapping
from etl.mapping.names import find_name, header_key
from etl.mapping.settings import checked_encoding
from etl.progress import Progress
from etl.values.json import encode_json

Object = dict[str, Any]

_LARGEST_EXPONENT_DIGITS = 2
_MOST_INT_DIGITS = 18
_DECODER = msgspec.json.Decoder(Object, float_hook=msgspec.Raw)
_ABSENT = object()


class JsonReader(Reader):
    """Reads JSON objects, whose keys are the columns. In an array, an object's line is its number."""

    takes: tuple[str, ...] = ("skip",)
    input: ByteInput

    def __init__(self, engine: Engine, input: ByteInput, options: ReadOptions, progress: Progress) -> None:
        super().__init__(engine, input, options, progress)
        self._text = Text(input, checked_encoding(options.encoding))
        self._written: dict[object, _Rows] = {}

    def check(self, mapping: Mapping, *, merge: bool) -> None:
        """In a merge, refuse a key that only some objects have. Its absence could mean keep or clear."""
        if not merge:
            return
        header = self.header(mapping)
        columns = Columns(mapping, header)
        keys = [header[position] for position in columns.of_field.values() if position != columns.op]
        op = None if columns.op is None else header[columns.op]
        deletes = {word.lower() for word in mapping.op.delete} if mapping.op else set()
        for line, row in (item for batch in self._batches(mapping, Counter()) for item in batch.items()):
            if op and (_text(row.get(op)) or "").strip().lower() in deletes:
                continue
            if missing := [key for key in keys if key not in row]:
                raise DataError(
                    "only other lines have this key, so a merge can't tell whether to keep the field",
                    file=self.input.name,
                    line=line,
                    column=missing[0],
                    hint="Give every line the same keys (null clears a field), "
                    "or merge each kind of line apart.",
                )

    def _header(self, mapping: Mapping | None) -> Sequence[str]:
        return self._rows(mapping).header

    def _read(self, mapping: Mapping | None) -> Cells:
        rows = self._rows(mapping)
        tally = Tally(total=len(rows.lines) + rows.passed_over.total(), passed_over=rows.passed_over.copy())
        if not (header := rows.header):
            return dataclasses.replace(self._no_cells(), tally=tally)
        self._engine.expect(rows.path.stat().st_size)
        places = {key: place for place, key in enumerate(rows.kinds, 1)}
        items = ", ".join(f"cells[{places[key]}] AS c{at}" for at, key in enumerate(header))
        lists = self._engine.json_lines(
            rows.path, {"cells": "VARCHAR[]"}, records=False, longest=rows.longest
        )
        declared = {at: type for at, key in enumerate(header) if (type := _declared(rows.kinds[key]))}
        free_text = [at for at in range(len(header)) if declared.get(at, "text") == "text"]
        source = f"(SELECT {items} FROM {lists})"
        table, blank = cleaned_table(self._engine, source, len(header), free_text, mapping)
        tally.passed_over["blank"] += len(blank)
        lines, left_out = rows.lines, set(blank)
        if blank:
            lines = array("q", (line for at, line in enumerate(lines) if at not in left_out))
        cells = Cells(
            file=self.input.name,
            table=table,
            header=column_names(header),
            count=len(lines),
            lines=lambda positions: [lines[position] for position in positions],
            tally=tally,
            declared=declared,
            sparse=True,
        )
        refuse_bad_text(self._engine, cells, free_text)
        return cells

    def _rows(self, mapping: Mapping | None) -> "_Rows":
        """Write the objects out as rows. The header isn't known before all of them are read."""
        paths = nested_names(mapping, ())
        if rows := self._written.get(settings := (self._skip(mapping), self._json_keys(mapping), *paths)):
            return rows
        rows = _Rows(self._engine.path(".jsonl"), paths)
        with rows.path.open("wb") as file, self._progress.stage(f"reading {self.input.name}") as advance:
            for batch in self._batches(mapping, rows.passed_over):
                for line, row in batch.items():
                    if not row.keys() <= rows.kinds.keys():
                        rows.kinds |= {key: set() for key in row if key not in rows.kinds}
                        self._refuse_too_wide(len(rows.kinds), line)
                try:
                    rows.add(batch, file)
                except RecursionError:
                    # Writing a value takes a little more of the stack than reading it did.
                    raise DataError("a value is nested too deeply", file=self.input.name) from None
                advance(len(batch))
        self._written[settings] = rows
        return rows

    def _batches(
        self, mapping: Mapping | None, passed_over: Counter[PassedOver]
    ) -> Iterator[dict[int, Object]]:
        """Yield the objects by their lines. The nested values that the mapping names become keys too."""
        skip, paths = self._skip(mapping), nested_names(mapping, ())
        json_keys, key_of = self._json_keys(mapping), functools.cache(header_key)
        batch: dict[int, Object] = {}
        size = 0
        for number, text in self._elements() if self._is_array else self._lines(passed_over):
            if skip and skip.search(text):
                passed_over["skipped"] += 1
                continue
            if len(text) > limits.ROW_BYTES:
                raise self._text.too_long(number)
            try:
                row = _DECODER.decode(text)
            except (msgspec.DecodeError, RecursionError) as error:
                raise self._text.error(
                    f"this {'element' if self._is_array else 'line'} is not one JSON object ({error})",
                    number,
                    "A JSON file must be an array of objects, or have a whole object on each line, "
                    "with no NaN, comments or trailing commas. "
                    "`jq -c '.data[]'` makes such lines of the array under the key data.",
                ) from None
            for path in paths:
                if path not in row and (value := _nested(row, path)) is not _ABSENT:
                    row[path] = value
            for key, value in row.items() if json_keys else ():
                if type(value) is str and key_of(key) in json_keys:
                    row[key] = encode_json(value)
            if row:
                batch[number] = row
            else:
                passed_over["blank"] += 1
            size += len(text)
            if size > tuning.JSON_BATCH_BYTES:
                yield batch
                batch, size = {}, 0
        yield batch

    def _json_keys(self, mapping: Mapping | None) -> frozenset[str]:
        """Return the keys that json fields read. A string there is the field's value, and not its JSON."""
        fields = [item for item in mapping.fields.items() if item[1].type == "json"] if mapping else []
        return frozenset(header_key(key) for name, field in fields for key in field.columns or [name])

    @functools.cached_property
    def _is_array(self) -> bool:
        return next(self._text.blocks(), b"").lstrip().startswith(b"[")

    def _lines(self, passed_over: Counter[PassedOver]) -> Iterator[tuple[int, str]]:
        first = 1
        for block in filter(None, self._text.blocks()):
            lines = self._text.decoded(block, first).removesuffix("\n").split("\n")
            numbered = [] if block.isspace() else [it for it in enumerate(lines, first) if it[1].strip()]
            passed_over["blank"] += len(lines) - len(numbered)
            first += len(lines)
            yield from numbered

    def _elements(self) -> Iterator[tuple[int, str]]:
        for number, element in enumerate(self._array, 1):
            yield number, self._text.decoded(bytes(element), number)

    @functools.cached_property
    def _array(self) -> list[msgspec.Raw]:
        """The array's elements, unparsed. They point into a copy on disk, and so take little memory."""
        with self._engine.path(".json").open("w+b") as copy:
            copy.writelines(self._text.blocks())
            copy.flush()
            content = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
        try:
            return msgspec.json.decode(content, type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError) as error:
            place = re.search(r"\(byte ([0-9]+)\)", str(error))
            raise self._text.error(
                f"it is not one JSON array ({error})",
                content[: int(place[1])].count(b"\n") + 1 if place else None,
                "JSON allows no NaN, comments or trailing commas. If the file was cut off, fetch it again.",
            ) from None


class _Rows:
    """Objects that are written to a file as lists of text, and what is known of them so far."""

    def __init__(self, path: Path, nested: Sequence[str]) -> None:
        self.path = path
        self.kinds: dict[str, set[FieldType | None]] = {}
        """The keys in the order of the lists, each with the types of its values."""
        self.lines = array("q")
        self.passed_over: Counter[PassedOver] = Counter()
        self.longest = 0
        self._nested = nested
        self._lacking: set[str] = set()

    @property
    def header(self) -> list[str]:
        # A null above it makes any path seem to be there, also a misspelt one.
        return [key for key, kinds in self.kinds.items() if kinds or key not in self._lacking]

    def add(self, batch: dict[int, Object], file: BinaryIO) -> None:
        objects = batch.values()
        self.lines.extend(batch)
        self._lacking.update(path for path in self._nested if any(path not in row for row in objects))
        columns = [
            _texts([*map(dict.get, objects, itertools.repeat(key))], kinds)
            for key, kinds in self.kinds.items()
        ]
        written = file.write(msgspec.json.Encoder().encode_lines(zip(*columns, strict=True)))
        self.longest = max(self.longest, written)


def _nested(value: object, path: str) -> object:
    """Follow a path such as `request.status`. Below a null, every key is there, and null."""
    for key in path.split("."):
        if value is None:
            return None
        if not isinstance(value, dict) or (found := find_name(value, key)) is None:
            return _ABSENT
        value = value[found]
    return value


def _texts(values: list[Any], kinds: set[FieldType | None]) -> list[str | None]:
    """Write a column's values as text, and add their types to `kinds`. A string may hold any type."""
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        kinds.update([None] * len(types))
        return values
    if not types <= {int, msgspec.Raw}:
        kinds.add("bool" if types == {bool} else "text" if types <= {dict, list} else None)
        return [*map(_text, values)]
    numbers = msgspec.json.encode(values).decode()[1:-1]
    texts = numbers.split(",")
    kinds.add("int" if types == {int} and max(map(len, texts)) <= _MOST_INT_DIGITS else "decimal")
    if "e" not in numbers.lower():
        return [None if text == "null" else text for text in texts]
    plain = [*map(_text, values)]
    if any(text and "e" in text.lower() for text in plain):
        kinds.add(None)
    return plain


def _declared(kinds: set[FieldType | None]) -> FieldType | None:
    if kinds == {"int", "decimal"}:
        return "decimal"
    return next(iter(kinds)) if len(kinds) == 1 else None


def _text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    text = msgspec.json.encode(value).decode()
    if isinstance(value, msgspec.Raw):
        exponent = text.lower().partition("e")[2].lstrip("+-")
        if 0 < len(exponent) <= _LARGEST_EXPONENT_DIGITS:
            return format(Decimal(text), "f")
    return text
