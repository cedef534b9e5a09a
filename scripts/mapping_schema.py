"""Writes the mapping's JSON Schema from its model: `python -m scripts.mapping_schema`."""

import json
from pathlib import Path

from msgspec import inspect

from etl.mapping.index import IndexSpec
from etl.mapping.model import Mapping
from etl.table.kinds import all_kinds
from etl.table.kinds.base import Index

PATH = Path(__file__).parents[1] / "docs" / "mapping.schema.json"

# An editor types 5 and NULL as YAML does, where etl reads them as text.
_SCALAR = {"type": ["string", "number", "boolean", "null"]}

DESCRIPTIONS = {
    "Mapping": {
        "table": "The table's name: letters, digits, _ and -.",
        "id": 'The field that tells rows apart. A list makes a composite id, joined with ":".',
        "fields": "The fields of each row's hash.",
        "indexes": "The indexes. Each name becomes a flag of `etl query`.",
        "outputs": "More keys to keep equal to the source, under the names that an application reads.",
        "source": "The file names that this mapping takes, with * and ? as wildcards.",
        "key": "The key of each row, with one {id}. Default: TABLE:{id}.",
        "rows": "How each row is held: as a hash, as one string of JSON, or not at all.",
        "default": "This table wins when a query's flags fit several.",
        "nulls": "Cells that mean null, besides the empty one.",
        "csv": "How to read a file that needs telling.",
        "timezone": "The zone of times that have no offset, such as Europe/Paris.",
        "where": "A DuckDB SQL condition. Only the rows that meet it are kept.",
        "on_duplicate": "What to do when different rows have one id.",
        "mode": "mirror deletes the rows that the file lacks; merge keeps them.",
        "op": "The column that marks a row of a delta file as deleted.",
        "files": "With several files: load the latest, or load them all as parts.",
        "max_deletes": "The most that a load may delete unasked: a share (10%) or a number of rows.",
        "ready": "A marker file that must exist, such as {file}.done.",
        "max_age": "Refuse a file older than this, such as 26h.",
        "ttl": "The table expires this long after its last load, such as 7d.",
        "changes": "Append each change to the stream TABLE-changes.",
        "sheet": "The name of the workbook's sheet to read.",
        "allow_evictions": "Load even if Redis must evict keys to make room.",
        "max_changes": "The most rows that a load may change unasked: a share (30%) or a number of rows.",
        "max_rate": "The most rows a second that a load reads back or writes.",
        "expires": "The date or datetime field at which each row expires.",
        "exclusive": "Every key that fits the table's patterns is the table's, whoever wrote it.",
        "recheck": "Compare everything with Redis only this often, such as 24h.",
        "input": "Where the data comes from: a path or a URL, a database, or a command.",
    },
    "InputSpec": {
        "file": "A path or a URL, which may be a folder or a pattern.",
        "database": "A database's URL, or the path of an SQLite file.",
        "query": "The SELECT to run in the database.",
        "table": "The database's table to read whole.",
        "command": "A shell command that prints the data.",
        "timeout": "The longest wait for more data, such as 10m.",
    },
    "Field": {
        "from": "The column's header, or several that it may have. Default: the field's name.",
        "type": "How cells are checked and stored.",
        "optional": "The column, or the table that a lookup reads, may be missing.",
        "default": "The value to store in place of a null.",
        "format": "How dates are spelled, such as %d/%m/%Y.",
        "decimal": "The decimal mark of this column.",
        "timezone": "The zone of this column's times that have no offset.",
        "required": "A null is a bad row.",
        "min": "The least value allowed.",
        "max": "The greatest value allowed.",
        "pattern": "A regular expression that the whole value must match.",
        "one_of": "The values allowed.",
        "references": "A table in which this value must be an id.",
        "lookup": "TABLE.FIELD to copy, from the row whose id is in the field `by`.",
        "by": "The field that holds the id: this table's for `lookup`, the other table's for `nest`.",
        "expr": "A DuckDB SQL expression over the other fields.",
        "nulls": "Cells that mean null in this column, besides the table's.",
        "row_number": "The field holds the row's place in the file, for a table that has no key.",
        "percent": "The numbers may end in %, which is dropped: 61.5% is stored as 61.5.",
        "currency": "The only currency sign or code that the numbers may have, such as $ or EUR.",
        "stored": "With false, the field is read but left out of the row. Only an output can hold it.",
        "nest": "A table. The field is a JSON array of its rows whose field `by` holds this row's id.",
        "fields": "The fields of the nested table to include. Default: all that it stores.",
    },
    "IndexSpec": {
        "type": "The kind of index.",
        "key": "The key, with one {value} if the kind has a key for each value.",
        "member": "Whether members are rows' ids or their whole keys.",
    },
    "OutputSpec": {
        "type": "The Redis type of the keys.",
        "key": "Fixed text, and then any {FIELD} and {id}. {{ and }} are literal braces.",
        "member": "The field that gives the member of a set, sorted set or list.",
        "field": "The field that gives the name of a hash's field.",
        "value": "The field that gives a string's text, or the value of a hash's field.",
        "score": "The number or time that scores a sorted set's member.",
        "fields": "The fields of a hash, or of a string's JSON object.",
        "order": "The field that orders a list. With - before it, the greatest comes first.",
        "where": "A DuckDB SQL condition. Only the rows that meet it have entries.",
    },
    "CsvOptions": {
        "delimiter": "The column separator.",
        "encoding": "Any encoding that Python knows. Default: UTF-8.",
        "decimal": "The decimal mark of every column.",
        "columns": "The columns of a file that has no header.",
        "quote": 'none if quotes are plain text, or " to confirm that they enclose cells.',
        "escape": "backslash to decode the escapes of a database's text dump, or none to keep them.",
        "skip": "A regular expression. Lines that match it are passed over.",
        "only_rows": "Lines that look like headings, balances or a total at the top are rows.",
    },
    "Operation": {
        "from": "The column's header.",
        "delete": "The values that mean delete.",
    },
}


def _schema_of(type: inspect.Type) -> dict:
    match type:
        case inspect.UnionType(types=(first, inspect.NoneType())):
            return _schema_of(first)
        case inspect.StructType() if hasattr(type.cls, "SHORT_FOR"):
            return {"anyOf": [{"type": "string"}, _struct_schema(type)]}
        case inspect.StructType():
            return _struct_schema(type)
        case inspect.DictType():
            return {"type": ["object", "null"], "additionalProperties": _schema_of(type.value_type)}
        case inspect.VarTupleType():
            return {"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]}
        case inspect.LiteralType():
            return {"enum": list(type.values)}
        case inspect.BoolType():
            return {"enum": [True, False, "yes", "no", "on", "off"]}
        case inspect.IntType():
            return {"type": "integer"}
        case inspect.StrType():
            return _SCALAR
    raise TypeError(f"no schema for {type}")


def _struct_schema(struct: inspect.StructType) -> dict:
    properties = {}
    descriptions = DESCRIPTIONS[struct.cls.__name__]
    if struct.cls is IndexSpec:
        # Each kind of index describes its own keys.
        options = {key: it.help for kind in all_kinds().values() for key, it in kind.options.items()}
        properties = {key: {"description": help} | _SCALAR for key, help in options.items()}
        descriptions = descriptions | options
    for field in struct.fields:
        if field.name == getattr(struct.cls, "OTHER_KEYS", None):
            continue
        description = descriptions[field.encode_name]
        properties.pop(field.encode_name, None)
        properties[field.encode_name] = {"description": description} | _schema_of(field.type)
        if isinstance(field.default, str | bool) and field.default != "":
            properties[field.encode_name]["default"] = field.default
    required = [field.encode_name for field in struct.fields if field.required]
    shape = {"type": "object", "required": required} if required else {"type": ["object", "null"]}
    return shape | {"additionalProperties": False, "properties": properties}


def _kind_schema(name: str, kind: type[Index]) -> dict:
    """The keys that an index of one kind must have."""
    named = {} if name == IndexSpec().type else {"required": ["type"]}
    required = [key for key, option in kind.options.items() if option.required]
    return {"if": {"properties": {"type": {"const": name}}} | named, "then": {"required": required}}


def schema_text() -> str:
    schema = _schema_of(inspect.type_info(Mapping))
    index = schema["properties"]["indexes"]["additionalProperties"]
    index["properties"]["type"].update(type="string", enum=list(all_kinds()))
    index.update(type="object", allOf=[_kind_schema(name, kind) for name, kind in all_kinds().items()])
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "etl mapping"}
    return json.dumps(head | schema, indent=2) + "\n"


if __name__ == "__main__":
    PATH.write_text(schema_text())
