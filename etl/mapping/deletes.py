"""What `max_deletes` allows."""

from etl.mapping.model import Mapping

_FEW_ROWS = 10


def deletes_allowed(mapping: Mapping, deleted: int, stored: int) -> bool:
    if not mapping.max_deletes.endswith("%"):
        return deleted <= int(mapping.max_deletes)
    percent = float(mapping.max_deletes.removesuffix("%"))
    few = percent > 0 and deleted <= min(_FEW_ROWS, stored / 2)
    return few or deleted * 100 <= percent * stored
