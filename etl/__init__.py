"""Make Redis equal to a CSV file, keep it so, and query its indexes."""

import importlib
from typing import TYPE_CHECKING, Any

from etl.api import Store, connect
from etl.api.inference import init
from etl.errors import BusyError, DataError, EtlError, GuardError, Problem, ServerError, UsageError
from etl.progress import Progress

if TYPE_CHECKING:
    from etl.load.summary import Report, Summary

__all__ = [
    "BusyError",
    "DataError",
    "EtlError",
    "GuardError",
    "Problem",
    "Progress",
    "Report",
    "ServerError",
    "Store",
    "Summary",
    "UsageError",
    "connect",
    "init",
]


def __getattr__(name: str) -> Any:
    """Import these on first use, since every command pays for what `import etl` does."""
    if name == "spark":
        return importlib.import_module("etl.spark")
    if name in ("Report", "Summary"):
        return getattr(importlib.import_module("etl.load.summary"), name)
    raise AttributeError(f"module 'etl' has no attribute {name!r}")
