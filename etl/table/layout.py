"""Where a mapping puts its rows and index entries, and how one such layout differs from the next."""

from functools import cached_property

from msgspec.structs import replace

from etl.errors import UsageError
from etl.mapping.ids import field_columns
from etl.mapping.model import Mapping
from etl.server.keys import Keys, Pattern, row_pattern
from etl.table.expiry import Expiry
from etl.table.kinds import kind_named
from etl.table.kinds.base import Index
from etl.table.outputs.kinds import OUTPUT_KINDS, Output
from etl.table.row_format import row_format_of

CHANGES_KEPT = 100_000
"""About how many events a partition's change stream holds."""


class Layout:
    """A mapping's keys on one server."""

    def __init__(self, mapping: Mapping, keys: Keys) -> None:
        self.mapping = mapping
        self.table = mapping.table
        self.keys = keys
        self.rows = row_pattern(mapping)
        self.row_format = row_format_of(mapping)
        self.named_indexes: dict[str, Index] = {
            name: kind_named(spec.type, self.table)(self, name) for name, spec in mapping.indexes.items()
        }
        self.outputs: dict[str, Output] = {
            name: OUTPUT_KINDS[spec.type](self, name) for name, spec in mapping.outputs.items()
        }
        self.keeps_rows = mapping.rows != "none"
        """Without rows, a table has only its outputs, and its set of ids stays empty."""
        self.expiry: Expiry | None = None
        self.indexes = self.named_indexes
        """The indexes that the mapping names, which queries can use, and those that expiry needs."""
        if mapping.expires:
            used = {name for it in self.indexes.values() for name in it.fields}
            used |= {name for it in self.outputs.values() for name in it.fields} & {*mapping.stored_fields}
            self.expiry = Expiry(self, mapping.expires, sorted(used))
            if self.keeps_rows:
                self.indexes = self.named_indexes | self.expiry.indexes

    @cached_property
    def unknown_values(self) -> dict[str, None]:
        """A null for each private field, which is all that a stored row says about those."""
        return dict.fromkeys(self.mapping.private_fields)

    @cached_property
    def columns(self) -> dict[str, str]:
        """The SQL column of each field."""
        return field_columns(self.mapping)

    @property
    def plans_by_row(self) -> bool:
        """Whether a stored row shows all of its entries, so that a plan can be made for just a few rows."""
        return self.keeps_rows and not any(it.private_fields for it in self.outputs.values())

    def require_rows(self, action: str) -> None:
        """Raise UsageError if the table has `rows: none`. `action` completes "so it can't …"."""
        if not self.keeps_rows:
            raise UsageError(
                f"table {self.table} stores no rows (rows: none), so it can't {action}",
                hint="Read its outputs with Redis commands, and change them by loading its whole file.",
            )

    def require_refresh(self, source: str) -> None:
        """Raise UsageError if the table can't follow a change in a table that it reads."""
        if not self.keeps_rows:
            raise UsageError(
                f"table {self.table} reads {source}, and has no rows to refresh (rows: none)",
                hint="Nothing was written. Load both tables' files in one command.",
            )

    def row_key(self, id: str) -> str:
        """Return a row's key."""
        return self.keys.row(self.rows, id)

    def row_key_sql(self, partition: str = "part", id: str = "id") -> str:
        """Return `row_key` as SQL."""
        return self.keys.key_sql(self.rows, partition, id)

    def fits(self, id: str) -> bool:
        """Return whether a row's id has just the `:` that every id of the table has."""
        return id.count(":") == self._colons(self.rows)

    def fits_sql(self, pattern: Pattern) -> str:
        """Return whether the column `key`, of the rows' or an index's pattern, has no `:` too many or few."""
        colons = self.keys.key(pattern, 0).count(":") + self._colons(pattern)
        return f"(length(key) - length(replace(key, ':', '')) = {colons})"

    def _colons(self, pattern: Pattern) -> int:
        """Return how many `:` stand for a pattern's placeholder: between an id's parts, and in times."""
        indexed = [it.searched_fields for it in self.indexes.values() if it.pattern == pattern]
        names = () if not pattern.variable else self.mapping.id if pattern == self.rows else indexed[0][:1]
        return sum(2 for name in names if self.mapping.fields[name].type == "datetime") + len(names[1:])

    def ids_key(self, partition: int) -> str:
        """Return the key of the set that records a partition's ids."""
        return self.keys.ids(self.table, self.rows, partition)

    def state_key(self, partition: int) -> str:
        """Return the key of a partition's state hash."""
        return self.keys.state(self.table, partition)


def losses(old: Layout, new: Layout, *, inferred: bool = False) -> list[str]:
    """Describe the changes from one layout to the next that would break a program that reads the keys.

    An `inferred` mapping never promised that a number stays whole, so there an int may become a decimal.
    """
    found = []
    if old.mapping.id != new.mapping.id:
        found.append(f"changes the id from {', '.join(old.mapping.id)} to {', '.join(new.mapping.id)}")
    if old.keeps_rows and not new.keeps_rows:
        found.append(f"removes the rows at {old.rows.spelled('{id}')}")
    elif old.keeps_rows and old.rows != new.rows:
        found.append(f"moves rows from {old.rows.spelled('{id}')} to {new.rows.spelled('{id}')}")
    if old.keeps_rows and new.keeps_rows and old.mapping.rows != new.mapping.rows:
        found.append(f"changes rows from {old.mapping.rows} to {new.mapping.rows}")
    kept = new.mapping.stored_fields
    for name, field in old.mapping.stored_fields.items():
        if name not in kept:
            found.append(f"drops field {name}")
        else:
            was, type = field.type, new.mapping.fields[name].type
            if was != type and not (inferred and (was, type) == ("int", "decimal")):
                found.append(f"changes field {name} from {was} to {type}")
    if old.expiry and not (new.expiry and new.expiry.definition == old.expiry.definition):
        found.append("changes when rows expire")
    for name, index in old.named_indexes.items():
        if name not in new.indexes:
            found.append(f"drops index {name}")
        elif index.definition != new.indexes[name].definition:
            found.append(f"changes index {name}")
    # Readers don't see an output's name, and `where` only picks rows, as the source does.
    held = [replace(spec, where=None) for spec in new.mapping.outputs.values()]
    for name, spec in old.mapping.outputs.items():
        if replace(spec, where=None) not in held:
            found.append(f"{'changes' if name in new.outputs else 'drops'} output {name}")
    return found


def is_reshaped(old: Layout, new: Layout) -> bool:
    """Return whether rows written under one would give wrong answers under the other."""
    remains = [it.expiry and it.expiry.remains and it.expiry.remains.fields for it in (old, new)]
    return bool(losses(old, new) or losses(new, old)) or remains[0] != remains[1]


def same_ids(old: Layout, new: Layout) -> bool:
    """Return whether a row has the same id under both."""
    one, other = ([(name, it.mapping.fields[name].type) for name in it.mapping.id] for it in (old, new))
    return one == other
