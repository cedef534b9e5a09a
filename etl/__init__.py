"""Make Redis equal to a CSV file, keep it so, and query its indexes."""

from etl.api import Store, connect
from etl.errors import BusyError, DataError, EtlError, GuardError, Problem, ServerError, UsageError
from etl.progress import Progress

__all__ = [
    "BusyError",
    "DataError",
    "EtlError",
    "GuardError",
    "Problem",
    "Progress",
    "ServerError",
    "Store",
    "UsageError",
    "connect",
]
