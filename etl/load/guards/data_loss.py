"""Refuses a load that would lose data by accident: by deletes, cut-off input, a new mapping or a merge."""

from collections.abc import Callable

from etl.engine import Engine
from etl.errors import DataError, GuardError, Problem, counted, option, quoted
from etl.extract.model import Extract
from etl.mapping.model import Mapping
from etl.mapping.settings import deletes_allowed
from etl.relation import literal
from etl.table.catalog import Health, Table, TableDamaged, unlisted_damage
from etl.table.layout import Layout, losses
from etl.table.write import REFRESH, WHOLE

_NO_LINE_END = "it lacks the final line end that earlier ones had"


def check_deletes(
    mapping: Mapping,
    deleted: int,
    stored: int,
    *,
    no_rows: bool,
    cut_off: bool = False,
    untrusted_pipe: bool = False,
    allow: bool | Callable[[str], bool],
    source: str = "the file",
    noun: str = "row",
    output: str | None = None,
) -> bool:
    """Refuse to delete `deleted` of `stored` rows, or entries of an `output`, unless that looks right.

    `allow` lifts the guard, or asks the user. Return whether the user was asked, and agreed.
    """
    if not deleted or allow is True:
        return False
    remedy = f"If {source} is right, add " + option("allow_deletes") + "."
    if no_rows:
        reason = f"{source} has no rows" + " that haven't expired" * bool(mapping.expires)
    elif cut_off:
        reason = f"{source} may be cut off: {_NO_LINE_END}"
    elif not deletes_allowed(mapping, deleted, stored):
        reason = f"max_deletes is {mapping.max_deletes}"
    elif untrusted_pipe:
        reason = "a pipe can't show that its producer finished"
        safe = "Load from a file, or let etl run the producer."
        remedy = f"{safe} If it can't stop early, add " + option("trust_pipe") + "."
    else:
        return False
    whole, place = counted(stored, noun), mapping.table
    if output:
        whole, place = counted(stored, "entry", "entries"), f"the output {output} of {place}"
        remedy = "Look for a column that has lost its values. " + remedy
    message = f"this would delete {deleted:,} of {whole} ({deleted / stored:.1%}) from {place}, and {reason}"
    if not (allow and allow(message)):
        raise GuardError(message, hint="Nothing was written. " + remedy)
    return True


def cut_off_row(table: str, id: str) -> GuardError:
    """Return the error for a file that may be cut off in a row that the load would write."""
    return GuardError(
        f"this would write row {quoted(id)} of {table}, and the file may be cut off in it: {_NO_LINE_END}",
        hint="Nothing was written. If the file is whole, end its last line, or add "
        + option("allow_deletes")
        + ".",
    )


def untracked_rows(table: str, count: int) -> GuardError:
    """Return the error for a merge that would go on without rows that are still there."""
    return GuardError(
        f"table {table} has lost its set of ids, "
        f"and {counted(count, 'key')} that look like its rows would be left out",
        hint="Nothing was written. To take them back, add "
        + option("adopt")
        + ". To go on without them, add "
        + option("allow_deletes")
        + ".",
    )


def check_unique(engine: Engine, layout: Layout, rows: str) -> None:
    """Refuse a whole table's rows if two share a unique value.

    A lost index key can hide that from a merge.
    """
    for index in layout.indexes.values():
        if claims := index.claims_sql(f"(SELECT *, 0 AS part FROM {rows})"):
            shared = (
                f"SELECT min(value), min(id), max(id) FROM {claims} GROUP BY claim HAVING min(id) != max(id)"
            )
            for value, one, other in engine.rows(f"{shared} ORDER BY 1 LIMIT 1"):
                raise DataError(
                    f"rows {quoted(one)} and {quoted(other)} would share the value {quoted(value)} "
                    f"of the unique index {index.name}",
                    hint="Change one of them.",
                )


def check_empty_input(table: Table, health: Health, *, allowed: bool) -> None:
    """Refuse input with no rows for a table that has expired or is damaged."""
    if health.state in ("expired", "damaged") and not allowed:
        state = "has expired" if health.state == "expired" else "is damaged"
        raise GuardError(
            f"table {table.table} {state}, and the file has no rows to bring it back",
            hint="Nothing was written. If the table is meant to be empty, add "
            + option("allow_deletes")
            + ".",
        )


def check_remap(stored: Table | None, layout: Layout) -> None:
    """Refuse a mapping that would break a program that reads the table's keys."""
    if stored and (found := losses(stored, layout, inferred=stored.record.inferred)):
        raise GuardError(
            f"the mapping of {layout.table} has {counted(len(found), 'change')} that readers would notice",
            problems=[Problem(f"it {loss}") for loss in found],
            hint="Nothing was written. Add " + option("remap") + " to migrate the table.",
        )


def delta_mark(engine: Engine, extract: Extract) -> str:
    """Return a digest of each file of a delta, by which a later merge shows that it is the same delta."""
    rows = "bit_xor(hash(rowid, *COLUMNS(*)))"
    digests = (
        engine.value(f"SELECT hash({literal(','.join(cells.header))}, {rows}) FROM {cells.table}")
        for cells in extract.files
    )
    return " ".join(f"{digest:x}" for digest in digests)


def check_merge(
    mapping: Mapping,
    stored: Table | None,
    health: Health | None,
    mark: str,
    *,
    create: bool,
    accept_loss: bool,
) -> str | None:
    """Refuse a merge that would let a part of a table pass for the whole of it.

    `mark` is the delta's `delta_mark`. With `accept_loss`, return what was lost instead of refusing.
    """
    name = mapping.table
    if stored is None or health is None or health.state == "expired":
        if create or mapping.mode == "merge":
            return None
        raise GuardError(
            f"{f'table {name} is expired' if stored else f'there is no table {name}'}, "
            "so there is nothing to merge into",
            hint="Nothing was written. Load its whole file. To start the table from this delta, add "
            + option("create")
            + ".",
        )
    if damage := health.damage or (None if health.listed else unlisted_damage(stored)):
        if accept_loss:
            return damage
        raise TableDamaged(name, damage).refusal(mapping)
    if health.pending and set(health.pending.split()) <= {*mark.split(), REFRESH}:
        return None
    if health.pending and health.pending != WHOLE:
        loss, remedy = "an earlier delta was stopped half-way", "Load that delta again"
        remedy += "." if mapping.mode == "merge" else ", or a whole file."
    elif health.pending or health.state == "unfinished":
        loss, remedy = "a load or a drop was stopped half-way", "Run it again."
        remedy = remedy if mapping.mode == "merge" else "Load its whole file."
    else:
        return None
    if accept_loss:
        return loss
    raise GuardError(
        f"table {name} is unfinished: {loss}",
        hint=f"Nothing was written. {remedy} To go on without what is missing, add "
        + option("accept_loss")
        + ".",
    )
