"""Finds a table's keys again after Redis has lost the tracking sets that name them.

It scans the database for keys that fit the table's patterns. Such a key may be another program's, so fitting
is not enough. A row and an index key count as the table's only if they agree: the key holds the very entry
that the row's fields give. Whatever else fits is a leftover, which is listed and left alone.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from etl.engine import Engine, is_text
from etl.errors import PROBLEMS_SHOWN
from etl.load.inventory import Inventory
from etl.load.read_back import Spool, listed, pieces, read_keys, read_rows, read_untagged
from etl.load.target import Target
from etl.mapping.ids import row_id_sql
from etl.server.keys import Pattern, is_output_record
from etl.server.paging import page_size, scan_keys
from etl.server.topology import Server
from etl.server.transaction import Step
from etl.table.catalog import Table
from etl.table.kinds.base import Index
from etl.table.layout import Layout
from etl.table.outputs import record
from etl.table.outputs.kinds import Output
from etl.table.structures import STRING
from etl.transform.model import Wanted
from etl.transform.outputs import ids_meeting_where

_NO_KEYS = "SELECT '' AS key WHERE false"


class Leftovers(NamedTuple):
    """The keys that fit a table's patterns, though nothing shows that they are the table's."""

    number: int = 0
    keys: tuple[str, ...] = ()
    """The first of them."""
    rows: int = 0
    """How many of them look like rows of the table: they hold the id that their key names."""


class _Members(NamedTuple):
    """What one tracking set lacks."""

    sets: list[str]
    """Its key in each partition."""
    relation: str
    """The columns `part` and `member`."""


class Recovery:
    """The result of one search. It writes nothing itself.

    `others` are the other tables on the server, whose keys it never takes. Without `reread`, it trusts that
    the index keys of tracked rows are tracked too. With `take_rows`, it takes every key that looks like a
    row.
    """

    def __init__(
        self,
        engine: Engine,
        server: Server,
        layouts: Sequence[Layout],
        others: Sequence[Table],
        *,
        reread: bool,
        take_rows: bool = False,
    ) -> None:
        self._engine = engine
        self._server = server
        self._missing: list[_Members] = []
        self._ours = [_NO_KEYS]
        self._like_rows = [_NO_KEYS]
        self._ids: dict[Pattern, str] = {}
        self._scans: dict[Pattern, str] = {}
        self._output_scans: dict[str, str] = {}
        outputs = {output.record_key: output for layout in layouts for output in layout.outputs.values()}
        tagged = [it for layout in layouts for it in _patterns(layout)]
        patterns = [*tagged, *(output.pattern for output in outputs.values())]
        with Inventory(engine, server) as tracked:
            self._tracked = tracked
            theirs = [keys for table in others for keys in tracked_keys_sql(table.layouts, patterns, tracked)]
            self._theirs = f"({' UNION ALL '.join([_NO_KEYS, *(f'FROM {keys}' for keys in theirs)])})"
            for pattern in dict.fromkeys(tagged):
                self._scans[pattern] = self._scan(
                    server.keys.glob(pattern), partial(server.keys.locate, pattern)
                )
            for key, output in outputs.items():
                self._output_scans[key] = self._scan(output.glob, output.locate)
            self._ours += [f"FROM {keys}" for keys in tracked_keys_sql(layouts, patterns, tracked)]
            for layout in layouts:
                self._match(layout, reread=reread, take_rows=take_rows)

    @property
    def found_untracked(self) -> bool:
        """Whether the table has rows or index keys that its tracking sets lack."""
        return bool(self._missing)

    @property
    def found_nothing(self) -> bool:
        """Whether no key at all fits the table's patterns."""
        return not any(map(self._engine.count, [*self._scans.values(), *self._output_scans.values()]))

    def ids(self, layout: Layout) -> str:
        """Return a relation with the `id` of each of the table's rows under this layout, tracked or not."""
        return self._ids[layout.rows]

    def extend(self, inventory: Inventory, target: Target, wanted: Wanted) -> None:
        """Make an inventory show the untracked ids and values that a load doesn't want, so that they go.

        The load takes over those that it wants as it takes over any key, which puts them on record again.
        """
        layout, rows = target.layout, target.with_rows(wanted.relation)
        kept = {layout.ids_key(0): f"(SELECT part, id AS member FROM {rows})"}
        for index in layout.indexes.values():
            kept[index.values_key(0)] = f"(SELECT part, value AS member FROM {index.entries_sql(rows)})"
        for output in layout.outputs.values():
            meeting = (
                f"SEMI JOIN {ids_meeting_where(self._engine, output, rows)} USING (id)"
                if output.spec.where
                else ""
            )
            entries = output.entries_sql(f"(FROM {rows} {meeting})")
            kept[output.record_key] = f"(SELECT 0 AS part, value AS member FROM {entries})"
        for sets, relation in self._missing:
            if sets[0] in kept:
                relation = self._engine.table(
                    "unwanted", f"FROM {relation} ANTI JOIN {kept[sets[0]]} USING (part, member)"
                )
            inventory.assume(sets[0], relation)

    def steps(self) -> Iterator[Step]:
        """Yield the steps that make the tracking sets whole."""
        for sets, relation in self._missing:
            pages = listed(self._engine, relation, "member")
            if is_output_record(sets[0]):
                commands = record.adding(self._server, sets[0], (it for _, page in pages for it in page))
                yield from (Step.of(0, some) for some in pieces(commands, record.BUCKETS_AT_ONCE))
            else:
                yield from (Step.of(p, [("SADD", sets[p], *members)]) for p, members in pages)

    def leftovers(self, wanted: Sequence[str] = ()) -> Leftovers:
        """Return what is left over besides the keys of the `wanted` relations, which a load takes back."""
        left = self.unclaimed(wanted)
        first = self._engine.rows(f"SELECT key FROM {left} ORDER BY key LIMIT {PROBLEMS_SHOWN}")
        rows = self._engine.count(left, f"key IN ({' UNION ALL '.join(self._like_rows)})")
        return Leftovers(self._engine.count(left), tuple(key for (key,) in first), rows)

    def unclaimed(self, wanted: Sequence[str]) -> str:
        """Return a relation with the `key` of every leftover."""
        found = " UNION ".join(
            f"SELECT key FROM {scan}" for scan in [*self._scans.values(), *self._output_scans.values()]
        )
        ours = " UNION ALL ".join([*self._ours, *(f"SELECT key FROM {keys}" for keys in wanted)])
        return self._engine.table("leftovers", f"FROM ({found}) ANTI JOIN ({ours}) USING (key)")

    def scanned(self, pattern: Pattern) -> str:
        """Return the `part` and `key` of the keys that match a pattern and aren't another table's."""
        return self._scans[pattern]

    def scanned_output(self, output: Output) -> str:
        """Return the same for an output. None of these keys has an extra `:`."""
        return self._output_scans[output.record_key]

    def count_rows(self) -> int:
        """Return how many keys look like rows of the table."""
        return self._engine.count(f"({' UNION '.join(self._like_rows)})")

    def _scan(self, glob: str, locate: Callable[[str], tuple[int, str] | None]) -> str:
        """Return the keys that fit a pattern and aren't another table's, as `part`, `key` and `text`."""
        server = self._server

        def pages() -> Iterator[list[list[str]]]:
            for node in server.primaries():
                for page in scan_keys(node, glob, page=page_size(server)):
                    found = ((key, locate(key)) for key in page if is_text(key))
                    yield [[str(place[0]), key, place[1]] for key, place in found if place]

        scanned = self._engine.table_of("scanned", ["part", "key", "text"], pages())
        not_theirs = f"{scanned} ANTI JOIN {self._theirs} USING (key)"
        return self._engine.table(
            "fitting", f"SELECT DISTINCT part::INTEGER AS part, key, text FROM {not_theirs}"
        )

    def _match(self, layout: Layout, *, reread: bool, take_rows: bool) -> None:
        """Read the keys that may be rows, and keep those that an index key agrees with."""
        engine, keys = self._engine, layout.keys
        tracked_ids = self._tracked.ids(layout).result().relation("id")
        ids = f"(SELECT text AS id FROM {self._scans[layout.rows]} WHERE part = {keys.partition_sql('text')})"
        if not reread:
            ids = f"(FROM {ids} ANTI JOIN {tracked_ids} USING (id))"
        stored = read_rows(engine, self._server, layout, ids, recorded_only=False, binary_ok=True)
        # Each query below would otherwise plan all the columns of a wide table again.
        needed = [layout.mapping.id, *(index.fields for index in layout.indexes.values())]
        needed += [output.fields for output in layout.outputs.values()]
        columns = ", ".join({layout.columns[name]: None for names in needed for name in names})
        rows = engine.table(
            "found", f"SELECT id, {columns}, {keys.partition_sql('id')} AS part FROM {stored.relation}"
        )
        like_rows = f"(FROM {rows} WHERE id = {row_id_sql(layout.mapping)})"
        self._like_rows.append(f"SELECT {layout.row_key_sql()} AS key FROM {like_rows}")
        lost = f"(SELECT id FROM {tracked_ids} ANTI JOIN {rows} USING (id))"
        named = [f"SELECT part, id FROM {like_rows} WHERE {take_rows}"]
        for index in layout.indexes.values():
            entries = self._agreeing_entries(index, rows)
            named.append(f"SELECT part, id FROM {entries}")
            if index.name not in layout.named_indexes:
                # No other program has keys among etl's own.
                entries = f"(SELECT part, key, '' AS value FROM {self._scans[index.pattern]})"
            if reread:
                orphans = self._orphans(index, entries, lost)
                entries = f"(SELECT part, key, value FROM {entries} UNION FROM {orphans})"
            self._ours.append(f"SELECT key FROM {entries}")
            tracked_values = self._tracked.values(index).result().relation()
            values = f"(SELECT DISTINCT part, value AS member FROM {entries})"
            self._note_missing(
                list(map(index.values_key, keys.partitions)),
                f"FROM {values} ANTI JOIN {tracked_values} USING (part, member)",
            )
        found = f"(SELECT DISTINCT part, id FROM ({' UNION ALL '.join(named)}))"
        self._ours.append(f"SELECT {layout.row_key_sql()} AS key FROM {found}")
        self._ids.setdefault(layout.rows, f"(SELECT id FROM {found} UNION SELECT id FROM {tracked_ids})")
        self._note_missing(
            list(map(layout.ids_key, keys.partitions)),
            f"SELECT part, id AS member FROM {found} ANTI JOIN {tracked_ids} USING (id)",
        )
        for output in layout.outputs.values():
            self._match_output(output, f"(FROM {rows} SEMI JOIN {self._ids[layout.rows]} USING (id))")

    def _match_output(self, output: Output, rows: str) -> None:
        """Keep the keys of an output that hold an entry of one of the table's rows."""
        engine, scanned = self._engine, self.scanned_output(output)
        if not output.layout.keeps_rows:
            # No row can vouch for these keys, and they are all that the table has.
            self._like_rows.append(f"SELECT key FROM {scanned}")
        entries = output.possible_entries_sql(rows)
        # A row's own key is found even if it has an extra `:`, since the row gives its name.
        keys = f"(SELECT DISTINCT 0 AS part, key FROM {entries})"
        held = read_untagged(engine, self._server, output.structure, keys, []).relation()
        same = "key" if output.structure is STRING else "key, member"
        agreeing = engine.table(
            "agreeing", f"SELECT DISTINCT value, key FROM {entries} SEMI JOIN {held} USING ({same})"
        )
        self._ours.append(f"SELECT key FROM {agreeing}")
        recorded = self._tracked.output_values(output).result().relation("value")
        self._note_missing(
            [output.record_key],
            f"SELECT 0 AS part, value AS member FROM {agreeing} ANTI JOIN {recorded} USING (value)",
        )

    def _agreeing_entries(self, index: Index, rows: str) -> str:
        """Return the entries that these rows give and that Redis holds."""
        engine = self._engine
        entries = f"(FROM {index.entries_sql(rows)} SEMI JOIN {self._scans[index.pattern]} USING (key))"
        held = Spool(engine)
        for partition, names in listed(engine, f"(SELECT DISTINCT part, key FROM {entries})", "key"):
            for page in read_keys(self._server, index.structure, names, []):
                held.add(partition, page)
        return engine.table(
            "agreeing",
            f"SELECT part, id, value, key FROM {entries} SEMI JOIN {held.relation()} USING (key, member)",
        )

    def _orphans(self, index: Index, agreeing: str, lost_ids: str) -> str:
        """Return the other index keys that name only tracked ids whose rows are gone.

        No row can agree with them.
        """
        engine = self._engine
        others = f"(FROM {self._scans[index.pattern]} ANTI JOIN {agreeing} USING (key))"
        held = Spool(engine)
        for partition, names in listed(engine, others, "key") if engine.count(lost_ids) else ():
            for page in read_keys(self._server, index.structure, names, []):
                held.add(partition, page)
        is_lost = f"{index.id_sql()} IN (FROM {lost_ids})"
        only_lost = f"SELECT key FROM {held.relation()} GROUP BY key HAVING bool_and({is_lost})"
        return engine.table(
            "orphans", f"SELECT part, key, text AS value FROM {others} WHERE key IN ({only_lost})"
        )

    def _note_missing(self, sets: list[str], select: str) -> None:
        relation = self._engine.table("untracked", select)
        if self._engine.count(relation):
            self._missing.append(_Members(sets, relation))


def tracked_keys_sql(
    layouts: Sequence[Layout], patterns: Sequence[Pattern], tracked: Inventory
) -> Iterator[str]:
    """Yield relations of the `key`s that these layouts track, where they could fit one of the patterns."""
    for layout in layouts:
        if any(map(layout.rows.overlaps, patterns)):
            yield f"(SELECT {layout.row_key_sql()} AS key FROM {tracked.ids(layout).result().relation('id')})"
        for index in layout.indexes.values():
            if any(map(index.pattern.overlaps, patterns)):
                values = tracked.values(index).result().relation("value")
                yield f"(SELECT {index.key_sql()} AS key FROM {values})"
        for output in layout.outputs.values():
            if any(map(output.pattern.overlaps, patterns)):
                values = tracked.output_values(output).result().relation("value")
                yield f"(SELECT {output.key_sql()} AS key FROM {values})"


def _patterns(layout: Layout) -> list[Pattern]:
    return [layout.rows, *(index.pattern for index in layout.indexes.values())]
