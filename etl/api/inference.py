"""Writing a mapping to start from. It needs no server."""

from dataclasses import dataclass
from pathlib import Path

from etl.mapping.model import Mapping
from etl.progress import Progress


@dataclass(frozen=True)
class Draft:
    """A mapping that `init` wrote."""

    path: Path
    mapping: Mapping
    notes: tuple[str, ...]
    """What was chosen, in words."""


def init(
    file: str | Path,
    *,
    table: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    progress: Progress | None = None,
) -> Draft:
    """Infer a mapping from `file`, and write it to ./configs/<table>.yaml, never over an existing one."""
    from etl.extract.infer.draft import write_draft
    from etl.extract.model import ReadOptions

    options = ReadOptions(table=table, encoding=encoding, delimiter=delimiter)
    return Draft(*write_draft(file, options, progress or Progress()))
