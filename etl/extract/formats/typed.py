"""Turning typed rows into cells. Any source that can be shown to DuckDB as a relation is read this way."""

import bisect
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from duckdb.sqltypes import DuckDBPyType

from etl import limits
from etl.engine import Engine
from etl.errors import DataError
from etl.extract.columns import column_names
from etl.extract.formats.plain_copy import BLANKS
from etl.extract.formats.reader import Reader, nested_names
from etl.extract.model import Cells, Tally, Unreadable
from etl.mapping.model import FieldType, Mapping
from etl.mapping.names import find_name
from etl.relation import identifier, literal, one_of

_MOST_INT_DIGITS = 18
_BLANK = "".join(f"\\x{{{ord(blank):x}}}" for blank in BLANKS)
_STABLE = "\x01-\x0c\x0e-\u02ff\u0400-\u0482\u3041-\u3096\u30a1-\u30ff\u4e00-\u9fff\uac00-\ud7a3"
"""The letters of the commonest scripts that NFC leaves alone, and ASCII without CR."""
_UNTIDY = f"[^{_STABLE}]|\x01[\x01{_BLANK}]|[{_BLANK}]\x01"
"""Finds what cleaning may change in a row whose cells each lie between two \\x01."""
_NESTED = ("list", "array", "struct", "map", "union", "variant")


class Column(NamedTuple):
    """A column of a typed source, or a value nested in one."""

    path: tuple[str, ...]
    type: DuckDBPyType
    name: str

    @property
    def sql(self) -> str:
        first, *keys = self.path
        return identifier(first) + "".join(f"[{literal(key)}]" for key in keys)


class TypedReader(Reader):
    """Reads rows whose columns have types, and hands those types on. A row's line is its number."""

    @abstractmethod
    def _relation(self) -> str:
        """Return the rows as a relation of the engine, which gives them in the same order each time."""

    def _inexact(self, column: Column) -> DataError | None:
        """Return an error if the relation doesn't hold a column's exact values."""
        return None

    def _declared(self, column: Column) -> FieldType | None:
        """Return the type of field for a column, or None if it must be inferred."""
        return _field_type(column.type)

    def _header(self, mapping: Mapping | None) -> Sequence[str]:
        return [column.name for column in self._columns(mapping)]

    def _columns(self, mapping: Mapping | None) -> list[Column]:
        described = self._engine.db.sql(f"FROM {self._relation()}")
        self._refuse_too_wide(len(described.columns))
        own = {
            name: Column((name,), type, name)
            for name, type in zip(described.columns, described.types, strict=True)
        }
        nested = [_nested_column(own, name) for name in nested_names(mapping, described.columns)]
        return [*own.values(), *filter(None, nested)]

    def _read(self, mapping: Mapping | None) -> Cells:
        engine, relation, columns = self._engine, self._relation(), self._columns(mapping)
        # Times inside nested values are written in the session's zone, which would be the machine's.
        engine.run("SET TimeZone = 'UTC'")
        unreadable = {at: fault for at, it in enumerate(columns) if (fault := self._unreadable(relation, it))}
        texts = ["NULL::VARCHAR" if at in unreadable else _text_sql(it) for at, it in enumerate(columns)]
        declared = {at: type for at, it in enumerate(columns) if (type := self._declared(it))}
        source = f"(SELECT {', '.join(f'{text} AS c{at}' for at, text in enumerate(texts))} FROM {relation})"
        free_text = [at for at in range(len(columns)) if declared.get(at, "text") == "text"]
        with self._progress.stage(f"reading {self.input.name}"):
            table, blank = cleaned_table(engine, source, len(columns), free_text, mapping)
        count = engine.count(table)
        # Each blank row pushes the rows after it one line down.
        rows_before = [position - number for number, position in enumerate(blank)]
        cells = Cells(
            file=self.input.name,
            table=table,
            header=column_names([column.name for column in columns]),
            count=count,
            lines=lambda positions: [at + 1 + bisect.bisect(rows_before, at) for at in positions],
            tally=Tally(total=count + len(blank)),
            unreadable=unreadable,
            declared=declared,
        )
        cells.tally.passed_over["blank"] += len(blank)
        refuse_bad_text(engine, cells, free_text)
        return cells

    def _unreadable(self, relation: str, column: Column) -> Unreadable | None:
        if error := self._inexact(column):
            return Unreadable(error)
        not_text = f"{column.sql} IS NOT NULL AND coalesce(contains(try(decode({column.sql})), chr(0)), true)"
        if column.type.id == "blob" and self._engine.rows(
            f"SELECT 1 FROM {relation} WHERE {not_text} LIMIT 1"
        ):
            error = DataError(
                "it holds binary data, which isn't text",
                file=self.input.name,
                column=column.name,
                hint="Leave its field out of the mapping, or export it as hex or base64 text.",
            )
            return Unreadable(error, binary=True)
        return None


def cleaned_table(
    engine: Engine, source: str, width: int, free_text: Sequence[int], mapping: Mapping | None
) -> tuple[str, list[int]]:
    """Make a table of cells from the text columns c0, c1, …, cleaning those at the positions `free_text`.

    Returns it with the positions of the blank rows, which it leaves out.
    """
    columns, dirty = [f"c{at}" for at in range(width)], set(free_text)
    items = [
        f"if(untidy, {cleaned_sql(column)}, {column}) AS {column}" if at in dirty else column
        for at, column in enumerate(columns)
    ]
    # One look at a whole row is several times quicker than cleaning each cell, and few rows need that.
    row = f"concat_ws(chr(1), '', {''.join(f'c{at}, ' for at in free_text)}'')"
    judged = f"(SELECT *, regexp_matches({row}, {literal(_UNTIDY)}) AS untidy FROM {source})"
    cleaned = f"(SELECT {', '.join(items)} FROM {judged})"
    nulls = mapping.nulls if mapping else ()
    finished = (
        [f"if({one_of(column, nulls)}, NULL, {column}) AS {column}" for column in columns]
        if nulls
        else columns
    )
    is_blank = f"if(c0 IS NULL, concat({', '.join(columns)}) = '', false)"
    table = engine.table("cells", f"SELECT {', '.join(finished)}, {is_blank} AS blank FROM {cleaned}")
    blank = [at for (at,) in engine.rows(f"SELECT rowid FROM {table} WHERE blank ORDER BY rowid")]
    if not blank:
        engine.run(f"ALTER TABLE {table} DROP COLUMN blank")
        return table, blank
    filled = engine.table("cells", f"SELECT * EXCLUDE (blank) FROM {table} WHERE NOT blank")
    engine.run(f"DROP TABLE {table}")
    return filled, blank


def refuse_bad_text(engine: Engine, cells: Cells, free_text: Sequence[int]) -> None:
    """Raise DataError for a row that has a NUL, or that is past the limit."""
    if not free_text:
        return
    texts = (
        f"(SELECT rowid AS pos, concat({', '.join(f'c{at}' for at in free_text)}) AS text FROM {cells.table})"
    )
    for position, has_nul in engine.rows(
        f"SELECT pos, contains(text, chr(0)) AS nul FROM {texts} "
        f"WHERE nul OR strlen(text) > {limits.ROW_BYTES} LIMIT 1"
    ):
        raise DataError(
            "there is a NUL, which text can't hold" if has_nul else limits.ROW_TOO_LONG,
            file=cells.file,
            line=cells.lines([position])[0],
            hint="Remove it from the value." if has_nul else "Export less of it.",
        )


def cleaned_sql(cell: str) -> str:
    """Return SQL for a cell that is trimmed, in NFC, with LF line breaks, and NULL if empty."""
    is_ascii = f"strlen({cell}) = length({cell})"
    plain = f"{is_ascii} AND {cell} >= '!' AND ({cell})[-1] >= '!' AND NOT contains({cell}, '\r')"
    unified = f"replace(replace({cell}, '\r\n', '\n'), '\r', '\n')"
    cleaned = f"nullif(nfc_normalize(trim({unified}, {literal(BLANKS)})), '')"
    return f"CASE WHEN {plain} THEN {cell} ELSE {cleaned} END"


def _nested_column(own: dict[str, Column], name: str) -> Column | None:
    """Follow a name such as `request.status` into the structs and maps of a column."""
    first, *keys = name.split(".")
    if not (found := find_name(own, first)):
        return None
    path, type = [found], own[found].type
    for key in keys:
        children = dict(type.children) if type.id in ("struct", "map") else {}
        if type.id == "map" and str(children["key"]) == "VARCHAR":
            found, child = key, children["value"]
        elif type.id == "struct" and (found := find_name(children, key)):
            child = children[found]
        else:
            return None
        assert isinstance(child, DuckDBPyType)
        path, type = [*path, found], child
    return Column(tuple(path), type, name)


def _field_type(type: DuckDBPyType) -> FieldType | None:
    """Return the type of field for a column. A column that is only ever null declares none."""
    if type.id == "decimal":
        size = dict(type.children)
        return "int" if size["scale"] == 0 and int(str(size["precision"])) <= _MOST_INT_DIGITS else "decimal"
    if type.id.endswith(("int", "integer")):
        return "int"
    if type.id.startswith("timestamp"):
        return "datetime"
    types: dict[str, FieldType] = {"float": "float", "double": "float", "boolean": "bool", "date": "date"}
    return None if "null" in type.id else types.get(type.id, "text")


def _text_sql(column: Column) -> str:
    """Return SQL for a column's values in the standard spelling of their type."""
    value, kind = column.sql, column.type.id
    if kind in _NESTED:
        return f"to_json({value})::VARCHAR"
    if kind == "timestamp with time zone":
        # This is several times quicker than the cast to text.
        moment = f"replace(make_timestamp(epoch_us({value}))::VARCHAR, ' ', 'T') || 'Z'"
        return f"if(isfinite({value}), {moment}, {value}::VARCHAR)"
    if kind.startswith("timestamp"):
        return f"replace(replace({value}::VARCHAR, ' ', 'T'), '+00', 'Z')"
    if kind in ("float", "double"):
        return f"CASE WHEN NOT isnan({value}) THEN {_plain_number(f'({value}::VARCHAR)')} END"
    if kind == "decimal" and len({str(size) for _, size in column.type.children}) == 1:
        # DuckDB writes such a number with no zero before its point.
        return f"replace({value}::VARCHAR, '.', '0.')"
    return f"decode({value})" if kind == "blob" else f"{value}::VARCHAR"


def _plain_number(text: str) -> str:
    """Return SQL for a float's shortest spelling, without an exponent or a needless `.0`."""
    sign = f"if(prefix({text}, '-'), '-', '')"
    digits = f"translate(split_part({text}, 'e', 1), '-.', '')"
    exponent = f"split_part({text}, 'e', 2)::INTEGER"
    return (
        f"CASE WHEN contains({text}, 'e-') THEN {sign} || '0.' || repeat('0', -{exponent} - 1) || {digits} "
        f"WHEN contains({text}, 'e') THEN {sign} || rpad({digits}, {exponent} + 1, '0') "
        f"WHEN suffix({text}, '.0') THEN {text}[:-3] ELSE {text} END"
    )
