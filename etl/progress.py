"""How long work reports its progress. The library is silent unless it is given a reporter."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

Advance = Callable[[int], None]


class Progress:
    """Reports nothing. Subclass it to show progress."""

    def stage(
        self, name: str, total: int | None = None, unit: str = "rows"
    ) -> AbstractContextManager[Advance]:
        """Enter a stage of work. The value is a function to call with each amount done."""
        return nullcontext(lambda _amount: None)
