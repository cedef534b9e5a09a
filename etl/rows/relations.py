"""Keeps lookups, nested fields and references right, in the written table and in those that read it."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from etl.errors import DataError, counted, quoted
from etl.limits import ROW_BYTES, ROW_TOO_LONG
from etl.mapping.ids import id_order, row_id
from etl.mapping.model import Field
from etl.query.equal import having, holds_ids
from etl.query.model import Query
from etl.query.search import Search
from etl.query.snapshot import Snapshot, at_one_instant
from etl.rows.pending import Change, Pending, PendingTable, Texts, check_size
from etl.rows.transaction import Unreadable
from etl.table.catalog import Table
from etl.transform.recipe import nested_fields, not_loaded
from etl.transform.single import derive_row, prepared_results, private_fields_fed_by
from etl.values.json import json_array, json_object
from etl.values.stored import identity_text

# Copies of copies end after a step for each lookup, unless they feed each other.
_MOST_STEPS = 1_000


def derive(
    pending: Pending, rows: PendingTable, ids: Sequence[str], renest: Collection[str] = ()
) -> list[str]:
    """Compute and check the fields of the wanted rows. Return the ids of those that `where` drops.

    A stored row keeps its nested fields, unless it is among `renest`.
    """
    table, dropped = rows.table, []
    has_private_outputs = any(output.private_fields for output in table.outputs.values())
    present = {id: row for id in ids if (row := rows.row(id))}
    if len(present) > 1:
        _read_targets(pending, table, list(present.values()))
    for name, field in table.mapping.fields.items():
        if field.nest:
            stale = {id for id in present if id in renest or not (field.stored and rows.stored[id])}
            for id, array in _nested(pending, table, name, stale).items():
                present[id] = present[id] | {name: array}
    results = prepared_results(table.mapping, present.values())
    for id, row in present.items():
        try:
            derived = derive_row(
                table.mapping,
                row,
                pending.other_row,
                given=table.record.from_file,
                old=rows.stored[id],
                unknown=rows.unknown(id),
                results=results,
            )
        except DataError as error:
            error.message = f"row {quoted(id)} of {table.table}: {error.message}"
            raise
        rows.wanted[id] = derived
        if derived is None:
            dropped.append(id)
        elif has_private_outputs and (old := rows.stored[id]):
            # The stored row can't show whether a computed private field changes, but its inputs can.
            edited = [name for name in table.mapping.stored_fields if old[name] != derived[name]]
            rows.given[id] = private_fields_fed_by(table.mapping, [*edited, *rows.given.get(id, ())])
    return dropped


def follow_changes(pending: Pending, rows: PendingTable) -> None:
    """Refresh the rows that copy from the changed ones, and refuse to break a reference."""
    dependents = pending.transaction.directory.dependents
    if not dependents(rows.table.table):
        return
    steps = deque([(rows.table, list(rows.changes()))])
    for _ in range(_MOST_STEPS):
        if not steps:
            return
        source, changes = steps.popleft()
        for table in dependents(source.table):
            if refreshed := _refresh(pending, source, changes, pending[table.table]):
                steps.append((table, refreshed))
    raise DataError(f"the lookups into {rows.table.table} feed each other without end")


def _refresh(pending: Pending, source: Table, changes: list[Change], rows: PendingTable) -> list[Change]:
    """Bring one table's copies from the source up to date, and return the rows that this changes."""
    table, fields = rows.table, rows.table.mapping.fields
    deleted = {change.id for change in changes if change.new is None}
    stale: dict[str, set[str]] = {}
    renest: set[str] = set()
    for name, field in fields.items():
        if field.references == source.table and (
            referrers := _referrers(pending, rows, name, source, deleted)
        ):
            raise DataError(
                f"{counted(len(referrers), 'row')} of {table.table} would lose what {name} refers to "
                f"in {source.table}, such as row {quoted(min(referrers))}",
                hint="Nothing was written. Change or delete those rows first.",
            )
        if field.nest == source.table:
            renest |= _stale_parents(pending, rows, name, source, changes)
        elif field.lookup and field.by and name not in table.record.from_file:
            stale.setdefault(field.by, set()).update(_stale_copies(source, changes, field, fields[field.by]))
    ids = sorted(
        {id for by, changed in stale.items() for id in _referrers(pending, rows, by, source, changed)}
        | renest
    )
    before = [rows.row(id) for id in ids]
    if copies := [name for name in table.mapping.private_fields if source.table in fields[name].other_tables]:
        for id in ids:
            rows.given.setdefault(id, set()).update(copies)
    derive(pending, rows, ids, renest)
    return [Change(id, old, rows.row(id)) for id, old in zip(ids, before, strict=True) if old != rows.row(id)]


def _stale_parents(
    pending: Pending, rows: PendingTable, name: str, source: Table, changes: list[Change]
) -> set[str]:
    """Return the ids of the rows whose nested field holds one of the changed rows, or is about to."""
    by = rows.table.mapping.fields[name].by or ""
    shown = [by, *nested_fields(rows.table.mapping, name, source.mapping)]
    ids = {
        _target(source, by, rows, text)
        for _, old, new in changes
        if not (old and new) or any(old[it] != new[it] for it in shown)
        for row in (old, new)
        if row and (text := row[by])
    }
    if not (ids and _enter(pending, rows.table)):
        return set()
    rows.table.require_refresh(source.table)
    rows.read(ids)
    return {id for id in ids if rows.row(id)}


def _nested(pending: Pending, table: Table, name: str, ids: set[str]) -> dict[str, str | None]:
    """Return the value of a nested field for each of these rows."""
    field = table.mapping.fields[name]
    other, by = field.nest or "", field.by or ""
    if not ids:
        return {}
    if other not in pending.transaction.directory.tables or not _enter(pending, pending[other].table):
        if not field.optional:
            raise not_loaded(table.mapping, name, other)
        return dict.fromkeys(ids)
    children = pending[other]
    mapping = children.table.mapping
    shown = nested_fields(table.mapping, name, mapping)
    found = filter(None, map(children.row, _referrers(pending, children, by, table, ids)))
    items: dict[str, list[str]] = {id: [] for id in ids}
    for row in sorted(found, key=lambda row: id_order(mapping, [row[part] for part in mapping.id])):
        parent = _target(children.table, by, pending[table.table], row[by] or "")
        items[parent].append(json_object((it, row[it], mapping.fields[it].type) for it in shown))
    arrays: dict[str, str | None] = {}
    for id, its in items.items():
        arrays[id] = array = json_array(its)
        if len(array.encode(errors="replace")) > ROW_BYTES:
            message = f"row {quoted(id)} of {table.table}: {name} nests so many rows that {ROW_TOO_LONG}"
            raise DataError(message, hint="Nothing was written.")
    return arrays


def _enter(pending: Pending, table: Table) -> bool:
    """Take the lock, and check a table's partitions. Return False if it has expired or is unfinished."""
    pending.transaction.require_lock()
    try:
        pending.transaction.read(table, {partition: [] for partition in table.keys.partitions})
    except Unreadable:
        return False
    return True


def _stale_copies(source: Table, changes: list[Change], lookup: Field, by: Field) -> Iterator[str]:
    """Yield the ids of the source's rows whose copies in this lookup may now be wrong."""
    table, copied = lookup.lookup_target or ("", "")
    if table != source.table:
        return
    for id, old, new in changes:
        if old and new:
            if old.get(copied) != new.get(copied):
                yield id
        # Under `references`, no row names one that has only now been added, or that may be deleted.
        elif by.references != table:
            yield id


def _referrers(pending: Pending, rows: PendingTable, field: str, source: Table, ids: set[str]) -> list[str]:
    """Return the rows whose field names one of the source's ids, as the transaction would now leave them."""
    transaction, table = pending.transaction, rows.table
    # A table that can't be read works out every lookup afresh at its next load.
    if not (ids and _enter(pending, table)):
        return []
    table.require_refresh(source.table)

    def names_one(text: str | None) -> bool:
        return text is not None and _target(table, field, pending[source.table], text) in ids

    def search(snapshot: Snapshot) -> list[str]:
        found: list[str] = []
        conditions = having(table, {field: ids}) if holds_ids(table.mapping, field, source.mapping) else ()
        query = Query(conditions, (field, *table.mapping.id), ordered=False)
        for texts, *parts in Search(snapshot, table, query).texts():
            found += [
                row_id(
                    table.mapping,
                    {name: part[at] for name, part in zip(table.mapping.id, parts, strict=True)},
                )
                for at, text in enumerate(texts)
                if names_one(text)
            ]
            check_size(len(found))
        return found

    candidates = [*at_one_instant(transaction.catalog, [table.table], search), *rows.wanted]
    rows.read(candidates)
    return [id for id in dict.fromkeys(candidates) if (row := rows.row(id)) and names_one(row[field])]


def _read_targets(pending: Pending, table: Table, rows: list[Texts]) -> None:
    """Fetch in bulk what `derive_row` would ask for one row at a time."""
    for name, field in table.mapping.fields.items():
        looked_up = field.lookup_target if name not in table.record.from_file else None
        for target, by in ((field.references, name), (looked_up and looked_up[0], field.by)):
            if target and by:
                with suppress(LookupError, Unreadable):
                    other = pending[target]
                    other.read(_target(table, by, other, text) for row in rows if (text := row[by]))


def _target(table: Table, field: str, source: PendingTable, text: str) -> str:
    """Return the id in the source that a field's text names."""
    return source.id_for(identity_text(text, table.mapping.fields[field].type))
