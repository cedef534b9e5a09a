"""A mapping as data. The catalog stores this model as JSON, so its shape is part of the stored format."""

from typing import ClassVar, Literal

import msgspec

from etl.mapping.index import IndexSpec as IndexSpec
from etl.mapping.variables import variables_in_sql
from etl.values.stored import FieldType as FieldType

DecimalMark = Literal[".", ","]
OnDuplicate = Literal["error", "first", "last", "reject"]

ID_SEPARATOR = ":"


class _Part(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Field(_Part, frozen=True, cache_hash=True):
    """One field of a row: where it comes from, its type and its checks. docs/mapping.md has each key."""

    columns: tuple[str, ...] = msgspec.field(default=(), name="from")
    type: FieldType = "text"
    optional: bool = False
    default: str | None = None
    format: str | None = None
    decimal: DecimalMark | None = None
    timezone: str | None = None
    required: bool = False
    min: str | None = None
    max: str | None = None
    pattern: str | None = None
    one_of: tuple[str, ...] = ()
    references: str | None = None
    lookup: str | None = None
    by: str | None = None
    expr: str | None = None
    nulls: tuple[str, ...] = ()
    row_number: bool = False
    percent: bool = False
    currency: str | None = None
    stored: bool = True
    nest: str | None = None
    fields: tuple[str, ...] = ()
    """The fields of the nested table that each item of the array has. Empty for all that it stores."""

    def __post_init__(self) -> None:
        if self.nest is not None and self.type == "text":
            msgspec.structs.force_setattr(self, "type", "json")

    @property
    def computed(self) -> bool:
        """Whether the value comes from an expression or from another table."""
        return bool(self.expr or self.lookup or self.nest)

    @property
    def reads_column(self) -> bool:
        """Whether a file's column gives the value. For a stored lookup, such a column is optional."""
        return not (self.expr or self.nest or self.row_number or (self.lookup and not self.stored))

    @property
    def input_only(self) -> bool:
        """Whether only a file or a caller can give the value, since it is neither stored nor computed."""
        return not (self.stored or self.computed)

    @property
    def other_tables(self) -> set[str]:
        """The tables that it looks up, nests or refers to."""
        return set(filter(None, (self.lookup_target and self.lookup_target[0], self.nest, self.references)))

    @property
    def lookup_target(self) -> tuple[str, str] | None:
        """The table and the field that `lookup` names."""
        if self.lookup is None:
            return None
        table, _, field = self.lookup.partition(".")
        return table, field


class CsvOptions(_Part, frozen=True):
    """How a table's delimited files are written, where that can't be found out."""

    delimiter: str | None = None
    encoding: str | None = None
    decimal: DecimalMark | None = None
    columns: tuple[str, ...] = ()
    quote: Literal['"', "none"] | None = None
    escape: Literal["backslash", "none"] | None = None
    skip: str | None = None
    only_rows: bool = False


class Operation(_Part, frozen=True):
    """The column that marks some of a file's lines as deletes."""

    column: str = msgspec.field(name="from")
    delete: tuple[str, ...]


class InputSpec(_Part, frozen=True):
    """Where a table's data comes from: a file, a database or a command. It is never stored in Redis."""

    SHORT_FOR: ClassVar[str] = "file"
    """The key that plain text in its place stands for."""

    file: str | None = None
    database: str | None = None
    query: str | None = None
    table: str | None = None
    command: str | None = None
    timeout: str | None = None


class OutputSpec(_Part, frozen=True):
    """A family of keys that an application reads. docs/outputs.md has each key."""

    type: Literal["string", "set", "zset", "hash", "list"]
    key: str
    member: str | None = None
    field: str | None = None
    value: str | None = None
    score: str | None = None
    fields: tuple[str, ...] = ()
    order: str | None = None
    where: str | None = None


class Mapping(_Part, frozen=True):
    """How a file's columns become a table: its id, its fields, its indexes and its guards."""

    table: str
    id: tuple[str, ...]
    fields: dict[str, Field]
    indexes: dict[str, IndexSpec] = {}
    source: tuple[str, ...] = ()
    key: str | None = None
    rows: Literal["hash", "json", "none"] = "hash"
    outputs: dict[str, OutputSpec] = {}
    default: bool = False
    nulls: tuple[str, ...] = ()
    csv: CsvOptions = CsvOptions()
    timezone: str | None = None
    where: str | None = None
    on_duplicate: OnDuplicate = "error"
    mode: Literal["mirror", "merge"] = "mirror"
    op: Operation | None = None
    files: Literal["latest", "parts"] | None = None
    max_deletes: str = "10%"
    ready: str | None = None
    max_age: str | None = None
    ttl: str | None = None
    changes: bool = False
    sheet: str | None = None
    allow_evictions: bool = False
    max_changes: str | None = None
    max_rate: int | None = None
    expires: str | None = None
    exclusive: bool = False
    recheck: str | None = None
    input: InputSpec | None = None

    @property
    def numbered(self) -> bool:
        """Whether a row's id is its place in the file, because no column identifies it."""
        return self.fields[self.id[0]].row_number

    @property
    def expiring(self) -> bool:
        """Whether any of the table's keys can have a deadline."""
        return bool(self.ttl or self.expires)

    @property
    def stored_fields(self) -> dict[str, Field]:
        """The fields that a row holds in Redis. Readers see only these."""
        return {name: field for name, field in self.fields.items() if field.stored}

    @property
    def private_fields(self) -> list[str]:
        """The fields with `stored: false`, which reach Redis only where an output names them."""
        return [name for name, field in self.fields.items() if not field.stored]

    @property
    def depends_on(self) -> set[str]:
        """The other tables that lookups, references and nested fields read."""
        return {table for field in self.fields.values() for table in field.other_tables} - {self.table}

    @property
    def expressions(self) -> dict[tuple[str, ...], str]:
        """Every SQL expression, by the keys that lead to it."""
        found: dict[tuple[str, ...], str | None] = {
            ("where",): self.where,
            **{("fields", name, "expr"): field.expr for name, field in self.fields.items()},
            **{("outputs", name, "where"): output.where for name, output in self.outputs.items()},
        }
        return {place: text for place, text in found.items() if text}

    @property
    def variables(self) -> list[str]:
        """The names of the environment variables that the expressions read."""
        return sorted({name for text in self.expressions.values() for name in variables_in_sql(text)})
