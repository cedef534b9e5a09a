"""A folder of parts that is one table, with a column for each `name=value` level of its subfolders."""

import bisect
from collections.abc import Callable, Sequence

from etl.engine import Engine
from etl.errors import DataError
from etl.extract.columns import column_names, listed
from etl.extract.formats.reader import Reader
from etl.extract.formats.typed import cleaned_sql
from etl.extract.model import Cells, MalformedRows, ReadOptions, Tally, Unreadable
from etl.extract.sources.folders import PartFolder
from etl.mapping.model import FieldType, Mapping
from etl.mapping.names import header_key
from etl.progress import Progress
from etl.relation import nullable_literal
from etl.values.stored import common_type


class FolderReader(Reader):
    """Reads each part with its own format's reader. Lines are counted on from one part to the next."""

    input: PartFolder

    def __init__(
        self, engine: Engine, input: PartFolder, options: ReadOptions, progress: Progress, parts: list[Reader]
    ) -> None:
        super().__init__(engine, input, options, progress)
        self._parts = parts
        self.has_own_header = parts[0].has_own_header
        self.takes = parts[0].takes

    def check(self, mapping: Mapping, *, merge: bool) -> None:
        for reader in self._parts:
            reader.check(mapping, merge=merge)

    def header(self, mapping: Mapping | None) -> Sequence[str]:
        # Each part checks itself. To list a remote folder again is slow, so only `read` does that.
        return self._header(mapping)

    def _header(self, mapping: Mapping | None) -> Sequence[str]:
        headers = [column_names(reader.header(mapping)) for reader in self._parts]
        if not self.has_own_header:
            self._refuse_other_headers(headers)
        names: dict[str, str] = {}
        for header in [*headers, *(part.partition for part in self.input.parts)]:
            names |= {header_key(name): name for name in header if header_key(name) not in names}
        return list(names.values())

    def _refuse_other_headers(self, headers: Sequence[Sequence[str]]) -> None:
        """Refuse text parts whose first lines differ. Spark writes no header unless it is asked to."""
        first = next((header for header in headers if header), ())
        for reader, header in zip(self._parts, headers, strict=True):
            if header and set(map(header_key, header)) != set(map(header_key, first)):
                raise DataError(
                    f"its first line is not that of the folder's other parts: {listed(header)}",
                    file=reader.input.name,
                    hint="If the parts have no header, name their columns with `csv: {columns: […]}`.",
                )

    def _read(self, mapping: Mapping | None) -> Cells:
        engine, header = self._engine, self._header(mapping)
        if not header:
            return self._no_cells()
        self._refuse_too_wide(len(header))
        places = {header_key(name): at for at, name in enumerate(header)}
        table = engine.table_of("cells", [f"c{at}" for at in range(len(header))], [])
        malformed = MalformedRows(engine.path(".jsonl"))
        parts: list[Cells] = []
        with self._progress.stage(f"reading {self.input.name}") as advance, malformed.writer() as aside:
            for reader, part in zip(self._parts, self.input.parts, strict=True):
                parts.append(cells := reader.read(mapping))
                values = {
                    header_key(name): _constant(value, mapping) for name, value in part.partition.items()
                }
                values |= {header_key(name): f"c{at}" for at, name in enumerate(cells.header)}
                items = ", ".join(values.get(key, "NULL") for key in places)
                engine.run(f"INSERT INTO {table} SELECT {items} FROM {cells.table}; DROP TABLE {cells.table}")
                for row in cells.malformed:
                    malformed.add(aside, row)
                self.notes += reader.notes
                advance(cells.count)
        types: dict[int, set[FieldType | None]] = {}
        unreadable: dict[int, Unreadable] = {}
        for cells in parts:
            for at, name in enumerate(cells.header):
                place = places[header_key(name)]
                types.setdefault(place, set()).add(cells.declared.get(at))
                unreadable |= {place: cells.unreadable[at]} if at in cells.unreadable else {}
        ends = [cells.final_line_end for cells in parts if cells.final_line_end is not None]
        return Cells(
            file=self.input.name,
            table=table,
            header=header,
            count=sum(cells.count for cells in parts),
            lines=_lines_through(parts),
            tally=sum((cells.tally for cells in parts), Tally()),
            malformed=malformed,
            malformed_hint=next(filter(None, (cells.malformed_hint for cells in parts)), None),
            unreadable=unreadable,
            delimiter=next(filter(None, (cells.delimiter for cells in parts)), None),
            declared={at: type for at, seen in types.items() if (type := common_type(seen))},
            final_line_end=all(ends) if ends else None,
            may_be_wrapped=any(cells.may_be_wrapped for cells in parts),
            sparse=any(cells.sparse for cells in parts),
        )


def _constant(value: str | None, mapping: Mapping | None) -> str:
    return cleaned_sql(nullable_literal(None if mapping and value in mapping.nulls else value))


def _lines_through(parts: Sequence[Cells]) -> Callable[[Sequence[int]], list[int]]:
    starts, lines_before = [0], [0]
    for cells in parts:
        starts.append(starts[-1] + cells.count)
        lines_before.append(lines_before[-1] + cells.tally.total)

    def lines(positions: Sequence[int]) -> list[int]:
        by_part: dict[int, list[int]] = {}
        for position in positions:
            by_part.setdefault(bisect.bisect(starts, position) - 1, []).append(position)
        found: dict[int, int] = {}
        for number, wanted in by_part.items():
            own = parts[number].lines([position - starts[number] for position in wanted])
            found |= {at: lines_before[number] + line for at, line in zip(wanted, own, strict=True)}
        return [found[position] for position in positions]

    return lines
