"""Reads a table's outputs back, and compares them with the entries that the wanted rows give."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from etl import tuning
from etl.errors import PROBLEMS_SHOWN, DataError, Problem, quoted
from etl.failpoints import failpoint
from etl.load.diff import Retired
from etl.load.inventory import Inventory
from etl.load.other_rows import ids_having, relation_of, rows_outside
from etl.load.read_back import (
    Conflicts,
    Members,
    Spool,
    ask_each,
    existing_keys,
    none_if_wrong_type,
    pieces,
    read_rows,
    read_untagged,
)
from etl.load.target import Target
from etl.relation import literal
from etl.server.pipelining import made_ahead, sent_ahead
from etl.server.resp_sql import argument, command, fixed, joined
from etl.server.topology import Request
from etl.server.traffic import burst, pace
from etl.server.wire import Command, new_reader
from etl.table.catalog import Catalog, TableDamaged
from etl.table.deadlines import with_other_deadlines
from etl.table.layout import Layout
from etl.table.outputs import record
from etl.table.outputs.kinds import ListOutput, Output, cannot_follow
from etl.table.row_format.sizes import RowSizes
from etl.table.structures import STRING
from etl.transform.model import Wanted
from etl.transform.outputs import disagreements_sql, ids_meeting_where, undamaged
from etl.transform.single import needs_of

_STRINGS_AT_ONCE = 2_000
_REQUESTS_IN_A_WINDOW = 25
_PROBES_AT_ONCE = 200
_NO_VALUES = "(SELECT '' AS value LIMIT 0)"
_NO_ENTRIES = (
    "(SELECT '' AS id, '' AS key, '' AS member, '' AS content, true AS wanted, true AS stored, "
    "true AS is_right LIMIT 0)"
)


@dataclass
class OutputDiff:
    """Which entries of one output to write and remove."""

    output: Output
    wanted: str
    """The entries that should be in the keys that were compared."""
    stored: Spool
    """The members that were found. Strings are compared as they are read, and aren't kept."""
    meeting: str | None = None
    """The `id` of each wanted row that meets the output's `where`, if it has one."""
    wrong: str = _NO_ENTRIES
    """`id`, `key`, `member` and `content` of the entries to write or remove, and whether each is `wanted` and
    `stored`. One that `is_right` is written only because its key becomes the table's. An entry comes once
    for each row that gives it, and a stray one has no id."""
    size: int = 0
    """How many rows `wrong` has, unless the output `is_new`."""
    is_new: bool = False
    """None of its keys exists, so every wanted entry is missing."""
    new_values: str | None = None
    """The `value` of each key to record."""
    stale_values: str | None = None
    """The `value` of each key to forget."""
    has_record: bool = True
    settles: bool = False
    """The record says that a write of single rows was stopped, and this load makes up for it."""
    spared: bool = False
    """Entries that no wanted row gives are left alone, since a rejected row may have given them."""
    binary: list[tuple[str, str]] = field(default_factory=list)
    """Key and member of the stray members that aren't UTF-8."""
    deadlines: str | None = None
    """If the keys expire with their rows: each wanted `key`, and when its row is `due`."""
    mistimed: list[str] = field(default_factory=list)
    """The keys that would expire at another time than that."""

    @property
    def has_writes(self) -> bool:
        tidying = self.new_values or self.stale_values or self.binary or self.settles
        return bool(self.size or tidying or not self.has_record)

    def entries_of(self, rows: str) -> str:
        """Return the entries of some of the wanted rows."""
        return self.output.entries_sql(
            f"(FROM {rows} SEMI JOIN {self.meeting} USING (id))" if self.meeting else rows
        )


class OutputDiffer:
    """Makes the diffs of one table's outputs. What stands in the load's way is added to `conflicts`."""

    def __init__(
        self,
        target: Target,
        wanted: Wanted,
        sizes: RowSizes,
        inventory: Inventory,
        retired: Retired,
        conflicts: Conflicts,
    ) -> None:
        self._target = target
        self._engine = target.engine
        self._server = target.server
        self._wanted = wanted
        self._sizes = sizes
        self._inventory = inventory
        self._retired = retired
        self._conflicts = conflicts

    def diff(self, output: Output) -> OutputDiff:
        """Compare one output's entries."""
        target, wanted = self._target, self._wanted
        present, unsettled = self._server.call("HMGET", output.record_key, record.PRESENT, record.UNSETTLED)
        diff = OutputDiff(output, "", Spool(self._engine), has_record=bool(present))
        rows = wanted.relation
        # A cluster's outputs are written after its rows, so a stopped write can leave any entry behind.
        is_behind = int(unsettled or 0) > 0 or (target.interrupted and self._server.keys.cluster)
        lacks = [wanted.lacking[name] for name in output.private_fields if name in wanted.lacking]
        if target.whole_file and wanted.rejected and (lacks or not output.layout.keeps_rows):
            diff.spared = True
            for ids in lacks:
                rows = f"(FROM {rows} ANTI JOIN {ids} USING (id))"
        elif is_behind and output.private_fields and (lacks or wanted.scope):
            raise cannot_follow(output, "a write was stopped half-way, so its entries are unknown")
        elif lacks:
            self._check_untouched(output)
            diff.wanted = output.entries_sql(f"(FROM {rows} LIMIT 0)")
            return diff
        if wanted.scope and is_behind:
            rows = self._with_others(None)
        self._want(diff, rows)
        if wanted.scope and not is_behind:
            self._compare_touched(diff)
        else:
            self._compare_all(diff)
            diff.settles = unsettled is not None and not diff.spared
        if output.expires_with_row:
            self._compare_deadlines(diff)
        diff.binary = [(key, member) for _, key, member in diff.stored.binary]
        failpoint("after_reading_output")
        return diff

    def _want(self, diff: OutputDiff, rows: str) -> None:
        if diff.output.spec.where:
            diff.meeting = ids_meeting_where(self._engine, diff.output, rows)
        diff.wanted = diff.entries_of(rows)

    def _compare_deadlines(self, diff: OutputDiff) -> None:
        """Find the keys whose deadline isn't their row's.

        Each key with anything wrong is written whole, because it may expire before the write.
        """
        engine, target = self._engine, self._target
        diff.deadlines = keys = engine.numbered("deadlines", key_deadlines_sql(target.layout, diff.wanted))
        if diff.is_new:
            return
        latest = target.stored.record.expires_at if target.stored else None
        due = f"least(due, {latest})" if latest else "due"
        for window in engine.windows(keys, burst(tuning.PAGE)):
            deadlines = dict(engine.rows(f"SELECT key, {due} FROM {window}"))
            pace(len(deadlines), "entries")
            diff.mistimed += with_other_deadlines(self._server, deadlines)
        mistimed = engine.table_of("mistimed", ["key"], [[[key] for key in diff.mistimed]])
        # The key of a row that has expired since it was found wanted is rightly gone.
        past = f"SELECT key FROM {keys} WHERE due <= {self._server.clock.now()} EXCEPT FROM {mistimed}"
        wrong = f"(FROM {diff.wrong} WHERE stored OR key NOT IN ({past}))"
        written = f"(SELECT key FROM {wrong} UNION FROM {mistimed})"
        diff.wrong, diff.size = engine.counted_table(
            "output_diff",
            f"FROM {wrong} UNION ALL SELECT {_COLUMNS}, true, true, true FROM {diff.wanted} "
            f"SEMI JOIN {written} USING (key) ANTI JOIN {wrong} USING (key, member)",
        )

    # All of an output's keys

    def _compare_all(self, diff: OutputDiff) -> None:
        output = diff.output
        distinct = "" if output.structure is STRING and output.names_its_row else "DISTINCT"
        values = f"(SELECT {distinct} value FROM {diff.wanted})"
        recorded = self._inventory.output_values(output).result()
        new, stale = self._sides(values, recorded)
        taken = self._claim(diff, new)
        diff.stale_values = None if diff.spared else stale
        if not (recorded.count or taken):
            diff.is_new = True
            diff.wrong = (
                f"(SELECT {_COLUMNS}, true AS wanted, false AS stored, false AS is_right FROM {diff.wanted})"
            )
            return
        ours = _keys(output, recorded.relation("value"))
        self._compare_keys(diff, f"(FROM {ours} UNION ALL FROM {taken})" if taken else ours, taken)
        if taken and self._retired.row_keys:
            self._note_fields_of_others(diff)

    def _note_fields_of_others(self, diff: OutputDiff) -> None:
        """Note the former rows that the output takes over, and in which another program has a field."""
        mapped = ", ".join(literal(name) for it in self._target.retired_rows for name in it.mapping.fields)
        binary = self._engine.table_of("binary", ["key"], [[[key] for _, key, _ in diff.stored.binary]])
        lost = (
            f"SELECT key FROM {diff.wrong} WHERE stored AND member NOT IN ('', {mapped}) UNION FROM {binary}"
        )
        self._conflicts.replaced.append(f"(FROM ({lost}) SEMI JOIN {self._retired.row_keys} USING (key))")

    def _sides(self, values: str, recorded: Spool) -> tuple[str | None, str | None]:
        """Return the values that aren't recorded, and the recorded ones that aren't among `values`."""
        engine = self._engine
        if not recorded.count:
            new, count = engine.counted_table("new_values", f"FROM {values}")
            return new if count else None, None
        sides = engine.table(
            "one_sided",
            f"SELECT DISTINCT coalesce(w.value, s.value) AS value, s.value IS NULL AS wanted FROM {values} w "
            f"FULL JOIN {recorded.relation('value')} s ON w.value = s.value "
            "WHERE w.value IS NULL OR s.value IS NULL",
        )
        [(any_new, any_stale)] = engine.rows(f"SELECT bool_or(wanted), bool_or(NOT wanted) FROM {sides}")
        return (
            f"(SELECT value FROM {sides} WHERE wanted)" if any_new else None,
            f"(SELECT value FROM {sides} WHERE NOT wanted)" if any_stale else None,
        )

    def _claim(self, diff: OutputDiff, new: str | None) -> str | None:
        """Note the values to record. Return `part` and `key` of those of their keys that exist already."""
        diff.new_values = new
        if new is None:
            return None
        keys = self._retired.without(_keys(diff.output, new), rows=False)
        taken = self._existing(keys, diff.output, self._conflicts)
        if taken:
            self._conflicts.foreign.append(self._retired.without(taken))
        return taken

    def _existing(self, keys: str, output: Output, conflicts: Conflicts) -> str | None:
        numbered = self._engine.numbered("sought", f"FROM {keys}")
        return existing_keys(
            self._target, numbered, output.glob, output.structure.redis_type, conflicts, tagged=False
        )

    def _compare_keys(self, diff: OutputDiff, keys: str, taken: str | None) -> None:
        """Read some keys whole, and compare them with `diff.wanted`. Its other keys don't exist."""
        output = diff.output
        if output.structure is STRING:
            self._finish(diff, self._wrong_strings(diff, taken), taken)
            return
        diff.stored = read_untagged(
            self._engine, self._server, output.structure, keys, self._conflicts.wrong_type
        )
        self._finish(diff, _wrong_sql(diff), taken)

    def _finish(self, diff: OutputDiff, wrong: str, taken: str | None) -> None:
        engine = self._engine
        kept = "WHERE true"
        if diff.spared:
            # A list is written whole, so one with a member to spare can't be written at all.
            is_list = isinstance(diff.output, ListOutput)
            kept = "QUALIFY bool_and(wanted) OVER (PARTITION BY key)" if is_list else "WHERE wanted"
        diff.wrong, diff.size = engine.counted_table(
            "output_diff", f"SELECT *, false AS is_right FROM ({wrong}) {kept}"
        )
        if taken:
            diff.size += engine.value(
                f"INSERT INTO {diff.wrong} SELECT {_COLUMNS}, true, true, true FROM {diff.wanted} "
                f"SEMI JOIN {taken} USING (key) ANTI JOIN {diff.wrong} USING (key)"
            )

    # Strings

    def _wrong_strings(self, diff: OutputDiff, taken: str | None) -> str:
        engine, output = self._engine, diff.output
        absent = _keys(output, diff.new_values or _NO_VALUES)
        if taken:
            absent = f"(FROM {absent} ANTI JOIN {taken} USING (key))"
        compared = f"(FROM {diff.wanted} ANTI JOIN {absent} USING (key))" if diff.new_values else diff.wanted
        differing = engine.table_of("differing", ["key", "found"], self._differing_strings(compared))
        # MGET takes a key of another type for a missing one.
        others = Conflicts(wrong_type=self._conflicts.wrong_type)
        self._existing(f"(SELECT 0 AS part, key FROM {differing} WHERE found = '')", output, others)
        unequal = f"SELECT DISTINCT key, found != '' AS stored FROM {differing}"
        marks = f"({unequal} UNION ALL SELECT key, false FROM {absent})"
        wrong = f"FROM {_NO_ENTRIES} SELECT * EXCLUDE (is_right)"
        if diff.new_values or engine.count(differing):
            wrong = f"SELECT {_COLUMNS}, true AS wanted, stored FROM {diff.wanted} JOIN {marks} USING (key)"
        stale = diff.stale_values and self._existing(_keys(output, diff.stale_values), output, Conflicts())
        return wrong + (f" UNION ALL SELECT NULL, key, '', '', false, true FROM {stale}" if stale else "")

    def _differing_strings(self, entries: str) -> Iterator[list[list[str]]]:
        """Yield the keys that don't hold their content, each with some text if it holds anything."""
        engine, server = self._engine, self._server
        at_once = burst(max(1, min(_STRINGS_AT_ONCE, tuning.COMPARE_BYTES // self._sizes.row_bytes)))
        mget = command("count(*) + 1", fixed("MGET"), joined(argument("key")))

        def requests(window: str) -> list[tuple[Request, str]]:
            select = (
                f"SELECT encode({mget}), string_agg(content, chr(0)) FROM {window} GROUP BY pos // {at_once}"
            )
            return [(Request("", payload, 1), expected) for payload, expected in engine.rows(select)]

        def differing(request: Request, expected: str, found: list[Any] | None) -> list[list[str]]:
            pace(expected.count("\0") + 1, "entries")
            if found and None not in found and "\0".join(found) == expected:
                return []
            (reader := new_reader()).feed(request.payload)
            _, *keys = reader.gets()
            if found is None:
                held = {
                    key: text
                    for some in server.by_node(keys)
                    for key, text in zip(some, ask_each(server, "GET", some, []), strict=True)
                }
                found = [*map(held.get, keys)]
            triples = zip(keys, found, expected.split("\0"), strict=True)
            return [[key, "" if text is None else "other"] for key, text, right in triples if text != right]

        rows = self._wanted.relation
        ranges = engine.ranges(
            rows, at_once * _REQUESTS_IN_A_WINDOW, first=at_once * 4, excess=self._sizes.excess
        )
        windows: Iterator[str] = (
            f"(FROM {entries} WHERE pos >= {start} AND pos < {end})" for start, end in ranges
        )
        if self._wanted.scope:
            windows = engine.windows(
                engine.numbered("strings", f"SELECT key, content FROM {entries}"),
                at_once * _REQUESTS_IN_A_WINDOW,
            )
        with made_ahead(functools.partial(requests, window) for window in windows) as asked:
            if server.keys.cluster:
                yield from (differing(request, expected, None) for request, expected in asked)
                return
            for wire, request, expected in sent_ahead(server, asked):
                yield differing(request, expected, wire.read(1)[0])

    # A merge

    @functools.cached_property
    def _before(self) -> str:
        """The stored rows that the load is about."""
        target = self._target
        return read_rows(self._engine, self._server, target.layout, self._wanted.scope, remains=True).relation

    def _compare_touched(self, diff: OutputDiff) -> None:
        """Compare the entries that a merge's rows have and had. Read other rows only if they matter."""
        engine, output = self._engine, diff.output
        touched = engine.table("touched", self._touched_sql(diff, "value, key, member"))
        recorded = self._recorded(output, touched)
        new, _ = self._sides(f"(SELECT DISTINCT value FROM {diff.wanted})", recorded)
        taken = self._claim(diff, new)
        ours = _keys(output, recorded.relation("value"))
        known = f"(FROM {ours} UNION ALL FROM {taken})" if taken else ours
        if isinstance(output, ListOutput):
            if not self._changes_any(output):
                diff.new_values = None
                return
        else:
            sizes = self._probe(diff, f"(FROM {touched} SEMI JOIN {known} USING (key))")
            self._finish(diff, _wrong_sql(diff), taken)
            shared = f"(FROM {touched} WHERE {output.is_shared_sql()})"
            changing = f"(FROM {diff.wrong} WHERE stored AND NOT is_right)"
            clashes = f"(FROM {shared} SEMI JOIN {changing} USING (key, member))"
            is_partial = not output.is_per_row and bool(taken or engine.count(sizes, "size = '0'"))
            has_clashes = bool(engine.count(clashes))
            # A row's own key may expire with it, and is then written whole.
            if not (is_partial or (has_clashes and output.is_per_row)):
                if has_clashes:
                    self._want_of_others(diff, clashes, touched, whole=False)
                    self._finish(diff, _wrong_sql(diff), taken)
                removed = f"(SELECT key, count(*) AS gone FROM {diff.wrong} WHERE NOT wanted GROUP BY key)"
                emptied = (
                    f"SELECT key FROM {sizes} LEFT JOIN {removed} USING (key) "
                    "WHERE size::BIGINT = coalesce(gone, 0)"
                )
                self._forget_unwanted(
                    diff, f"(FROM {recorded.relation('value')} WHERE {output.key_sql()} IN ({emptied}))"
                )
                return
        self._want_of_others(diff, touched, touched, whole=True, lists=None if taken else known)
        diff.stored = Spool(engine)
        self._forget_unwanted(diff, recorded.relation("value"))
        self._compare_keys(diff, known, taken)

    def _touched_sql(self, diff: OutputDiff, columns: str) -> str:
        """Return a query for some columns of the entries that a merge's rows have and had."""
        return f"SELECT {columns} FROM {diff.wanted} UNION SELECT {columns} FROM {self._former(diff.output)}"

    def _want_of_others(
        self, diff: OutputDiff, sought: str, touched: str, *, whole: bool, lists: str | None = None
    ) -> None:
        """Add to `diff.wanted` what other rows give of the `sought` entries or, with `whole`, their keys.

        `lists` are those of the keys that exist, if their members may name those rows.
        """
        output = diff.output
        if output.private_fields:
            raise cannot_follow(output, "other rows' entries are unknown")
        ids = (lists and self._named_in(output, lists)) or self._sharers(diff, sought, whole=whole)
        self._want(diff, self._with_others(ids))
        diff.wanted = f"(FROM {diff.wanted} SEMI JOIN {touched} USING ({'key' if whole else 'key, member'}))"
        self._refuse_disagreement(output, diff.wanted)

    def _sharers(self, diff: OutputDiff, entries: str, *, whole: bool) -> str | None:
        """Return the `id` of the rows that may give these entries or their keys, if an index can tell."""
        target, output = self._target, diff.output
        if not (target.stored and target.stored.ready) or target.interrupted:
            return None
        names = output.naming_fields
        columns = ", ".join(["value", *map(output.column, names)])
        givers = f"({self._touched_sql(diff, f'key, member, {columns}')})"
        found = self._engine.rows(
            f"SELECT {columns} FROM {givers} SEMI JOIN {entries} USING (key, member) "
            f"LIMIT {tuning.MOST_RELATED_IDS + 1}"
        )
        if len(found) > tuning.MOST_RELATED_IDS:
            return None
        shared = output.shared_fields({value for value, *_ in found}, whole=whole)
        texts = {name: {row[1 + names.index(name)] for row in found} for name in shared}
        ids = ids_having(Catalog(self._server), target.stored, texts)
        return None if ids is None else relation_of(self._engine, ids)

    def _forget_unwanted(self, diff: OutputDiff, values: str) -> None:
        stale, count = self._engine.counted_table(
            "stale_values", f"SELECT value FROM {values} EXCEPT SELECT value FROM {diff.wanted}"
        )
        diff.stale_values = stale if count else None

    def _former(self, output: Output) -> str:
        """Return the `value`, `key` and `member` of every entry that the merge's stored rows may have."""
        engine, rows, private = self._engine, self._before, set(output.private_fields)
        if output.has_private_names and engine.count(rows):
            raise cannot_follow(output, "the old entries of stored rows are unknown")
        if output.spec.where and not private & set(output.where_fields):
            # A row that can't be judged may have entries.
            judged = undamaged(output, rows)
            failing = f"(SELECT id FROM {judged} EXCEPT FROM {ids_meeting_where(engine, output, judged)})"
            rows = f"(FROM {rows} ANTI JOIN {failing} USING (id))"
        return output.possible_entries_sql(rows)

    def _recorded(self, output: Output, entries: str) -> Spool:
        """Return those of the entries' values that are recorded."""
        spool = Spool(self._engine)
        buckets = self._engine.rows(
            f"SELECT {record.bucket_sql()}, list(DISTINCT value) FROM {entries} GROUP BY 1"
        )
        held = record.read_buckets(self._server, output.record_key, [str(bucket) for bucket, _ in buckets])
        for (_, values), there in zip(buckets, held, strict=True):
            if found := set(values).intersection(there):
                spool.add_texts(0, found)
        return spool

    def _probe(self, diff: OutputDiff, candidates: str) -> str:
        """Add the candidate entries that exist to `diff.stored`, and return a table of their keys' sizes."""
        server, structure = self._server, diff.output.structure
        members = dict(self._engine.rows(f"SELECT key, list(DISTINCT member) FROM {candidates} GROUP BY key"))
        sizes = []
        for keys in (some for names in server.by_node([*members]) for some in pieces(names, _PROBES_AT_ONCE)):
            commands: list[Command] = [
                command
                for key in keys
                for command in ((structure.count, key), diff.output.probe(key, members[key]))
            ]
            replies = server.run(keys[0], commands, check=False)
            replies = none_if_wrong_type(replies, [str(it[1]) for it in commands], self._conflicts.wrong_type)
            found = {
                key: diff.output.probed(members[key], reply)
                for key, reply in zip(keys, replies[1::2], strict=True)
            }
            sizes += [
                [key, str(size)] for key, size in zip(keys, replies[::2], strict=True) if size is not None
            ]
            held = found.values()
            diff.stored.add(0, Members(keys, [[*it] for it in held], [[*it.values()] for it in held]))
        return self._engine.table_of("sizes", ["key", "size"], [sizes])

    def _named_in(self, output: Output, keys: str) -> str | None:
        """Return the `id` of the rows in some lists, if their members are ids and no list is lost."""
        if not (isinstance(output, ListOutput) and output.member_is_id):
            return None
        named = read_untagged(self._engine, self._server, output.structure, keys, [])
        lost = self._engine.count(f"(FROM {keys} ANTI JOIN {named.relation()} USING (key))")
        return None if lost else named.relation("id")

    def _with_others(self, ids: str | None) -> str:
        """Return the wanted rows, and the stored rows outside the merge: all, or those of some ids."""
        wanted = self._wanted
        assert wanted.scope
        try:
            others = rows_outside(self._engine, self._server, self._target.layout, wanted.scope, ids)
        except TableDamaged as damage:
            raise damage.refusal() from None
        return f"(FROM {wanted.relation} UNION ALL BY NAME FROM {others})"

    def _refuse_disagreement(self, output: Output, entries: str) -> None:
        """Raise DataError if a merge's row gives an entry another value than a stored row does."""
        if not output.may_disagree:
            return
        clashing = f"{entries} SEMI JOIN {disagreements_sql(output, entries)} USING (key, member)"
        if found := self._engine.rows(
            "SELECT key, member, coalesce(min(id) FILTER (pos IS NOT NULL), min(id)), "
            f"coalesce(min(id) FILTER (pos IS NULL), max(id)), count(*) OVER () FROM {clashing} "
            f"GROUP BY key, member ORDER BY key, member LIMIT {PROBLEMS_SHOWN}"
        ):
            raise DataError(
                f"rows would give entries of the output {output.name} different values",
                hint="Change all the rows of such an entry in the same file. Nothing was written.",
                problems=[
                    Problem(
                        f"row {quoted(id)} and the stored row {quoted(other)} "
                        f"both give {output.described(key, member)}"
                    )
                    for key, member, id, other, _ in found
                ],
                problem_count=found[0][-1],
            )

    def _changes_any(self, output: Output) -> bool:
        """Return whether a row is added or deleted, or changes in a field that the output reads."""
        engine, rows = self._engine, self._wanted.relation
        needs = needs_of(output.layout.mapping, output.fields)
        stored = map(output.layout.columns.__getitem__, needs.stored)
        columns = ", ".join(["id", *stored])
        new, old = (f"SELECT {columns} FROM {it}" for it in (rows, self._before))
        if needs.related and engine.count(rows):
            return True
        # A private value that is given, even a null, may differ from the last one.
        for unknown in map(self._wanted.lacking.get, {*output.private_fields, *needs.private}):
            if engine.count(f"(FROM {rows} ANTI JOIN {unknown} USING (id))" if unknown else rows):
                return True
        return bool(engine.count(f"(({new} EXCEPT {old}) UNION ALL ({old} EXCEPT {new}))"))

    def _check_untouched(self, output: Output) -> None:
        """Refuse a load that lacks an output's private field, unless it leaves the output as it is."""
        stored = self._target.stored
        fields = output.layout.mapping.fields
        is_same = (
            stored is not None
            and output.spec in stored.mapping.outputs.values()
            and all(stored.mapping.fields.get(name) == fields[name] for name in output.fields)
        )
        if not is_same or self._changes_any(output):
            raise cannot_follow(output, "this load doesn't have it for every row that it changes")


_COLUMNS = "id, key, member, content"


def _keys(output: Output, values: str) -> str:
    """Return `part` and `key` for a relation of an output's values."""
    return f"(SELECT 0 AS part, {output.key_sql()} AS key FROM {values})"


def key_deadlines_sql(layout: Layout, entries: str) -> str:
    """Return a query for each `key` of some entries, and when its row is `due`."""
    assert layout.expiry
    return f"SELECT key, max({layout.expiry.deadline_sql()}) AS due FROM {entries} GROUP BY key"


def _wrong_sql(diff: OutputDiff) -> str:
    """Return a query for the entries that are missing, stray or different, given `diff.stored`."""
    output, wanted = diff.output, diff.wanted
    differs = "WHERE w.member IS NULL OR s.member IS NULL"
    if isinstance(output, ListOutput):
        wanted = output.places_sql(wanted)
        found = diff.stored.relation(details=["place"])
        stored = f"(SELECT key, member, min(place) AS place, max(place) AS last FROM {found} GROUP BY ALL)"
        previous = "lag(place IGNORE NULLS) OVER (PARTITION BY w.key ORDER BY rank)"
        differs = f"QUALIFY w.member IS NULL OR s.member IS NULL OR last > place OR place < {previous}"
    else:
        stored = diff.stored.relation(details=["score"] if output.has_content else [])
        if output.has_content:
            differs += f" OR {output.comparable_sql('w.content')} != {output.comparable_sql('s.score')}"
    return (
        "SELECT DISTINCT id, coalesce(w.key, s.key) AS key, coalesce(w.member, s.member) AS member, "
        "coalesce(content, '') AS content, w.member IS NOT NULL AS wanted, s.member IS NOT NULL AS stored "
        f"FROM {wanted} w FULL JOIN {stored} s ON w.key = s.key AND w.member = s.member {differs}"
    )


def without_rows(target: Target, wanted: Wanted, diffs: list[OutputDiff]) -> tuple[str | None, int]:
    """Work out what a table with `rows: none` gains and loses, which only its entries can show.

    Return `RowDiff.marks` for the rows that have entries, none of which is stored. Return too about how many
    rows go: as many as lose an entry in one output, or as the source has lost.
    """
    engine, stored = target.engine, target.stored
    if not any(diff.has_record or not diff.is_new for diff in diffs):
        return None, max(stored.record.rows - wanted.count, 0) if stored and target.retired_outputs else 0
    gone = [stored.record.rows - wanted.count] if stored and not wanted.rejected else []
    lacking, having = ["SELECT '' AS id LIMIT 0"], []
    for diff in (diff for diff in diffs if diff.size or diff.is_new):
        output = diff.output
        lacking.append(f"SELECT id FROM {diff.wrong} WHERE NOT stored")
        removed = f"(FROM {diff.wrong} WHERE NOT wanted)"
        if output.member_is_id:
            gone.append(
                engine.count(f"(SELECT member FROM {removed} EXCEPT SELECT id FROM {wanted.relation})")
            )
        elif output.spec.fields:
            gone.append(engine.count(f"(SELECT key FROM {removed} EXCEPT SELECT key FROM {diff.wanted})"))
        else:
            gone.append(engine.count(removed))
    for diff in (diff for diff in diffs if len(lacking) > 1 and not diff.is_new):
        missing = f"(FROM {diff.wrong} WHERE NOT stored)"
        having.append(f" EXCEPT (SELECT id FROM {diff.wanted} ANTI JOIN {missing} USING (key, member))")
    added = engine.table("added", f"({' UNION '.join(f'({it})' for it in lacking)}){''.join(having)}")
    flags = "".join(f", NULL::BOOL AS d{n}" for n in range(len(target.fields)))
    marks = f"SELECT pos, 'add' AS op, true AS absent, false AS unrecorded{flags}"
    return f"({marks} FROM {wanted.relation} SEMI JOIN {added} USING (id))", max([0, *gone])
