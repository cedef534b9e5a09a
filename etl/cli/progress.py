"""Progress bars for stages that take more than a moment."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from etl.cli.terminal import escaped
from etl.progress import Advance, Progress

_DELAY_SECONDS = 0.4
_REDRAW_SECONDS = 0.1


class Bars(Progress):
    """Draws from a thread, so that the clock runs while DuckDB or the server works."""

    @contextmanager
    def stage(self, name: str, total: int | None = None, unit: str = "rows") -> Iterator[Advance]:
        done = 0
        finished = threading.Event()

        def advance(amount: int) -> None:
            nonlocal done
            done += amount

        def draw() -> None:
            if finished.wait(_DELAY_SECONDS):
                return
            from tqdm import tqdm

            with tqdm(
                desc=escaped(name),
                total=total,
                initial=done,
                unit=f" {unit}",
                unit_scale=True,
                leave=False,
                dynamic_ncols=True,
                miniters=0,
                bar_format=None if total or done else "{desc} [{elapsed}]",
            ) as bar:
                while not finished.wait(_REDRAW_SECONDS):
                    if done:
                        bar.bar_format = None
                    bar.update(done - bar.n)

        thread = threading.Thread(target=draw, daemon=True)
        thread.start()
        try:
            yield advance
        finally:
            finished.set()
            thread.join()
