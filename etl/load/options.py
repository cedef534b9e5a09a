"""How a load is to be run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict

from etl.errors import UsageError
from etl.mapping.model import Mapping


class ReadArguments(TypedDict, total=False):
    """The keywords that `Store.load` and `Store.verify` share. Each does what its flag does."""

    mapping: str | Path | Mapping | None
    table: str | None
    files: Literal["latest", "parts"] | None
    encoding: str | None
    delimiter: str | None


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    merge: bool = False
    max_errors: int = 0
    rejects: str | Path | None = None
    atomic: bool = False
    allow_deletes: bool | Callable[[str], bool] = False
    adopt: bool = False
    remap: bool = False
    show: int = 0
    """How many differences to list."""

    def __post_init__(self) -> None:
        if self.max_errors < 0:
            raise UsageError("max_errors can't be negative")
