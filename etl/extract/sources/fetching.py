"""What every remote input needs: a limit on each wait, progress, retries, and errors that hold no secret."""

import importlib.util
import os
import threading
import time
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeVar
from urllib.parse import SplitResult, urlsplit

from etl import tuning
from etl.engine import Engine
from etl.errors import EtlError, FetchError, GuardError, UsageError, option
from etl.extract import names
from etl.extract.inputs import ByteInput, Pipe
from etl.extract.parallel import is_helper, shared_stop
from etl.extract.sources.secrets import has_stray_login, hidden, shown, with_names
from etl.mapping.model import Mapping
from etl.progress import Advance, Progress
from etl.server.retry import Backoff
from etl.values.durations import format_duration

T = TypeVar("T")

_LONGEST_CAUSE = 400
_LONGEST_WAIT = 1_000_000


class PassingFault(FetchError):
    """A failure that another attempt may not meet."""


class Watch:
    """Lets work in another thread say that data has arrived, and lets its caller stop it."""

    def __init__(self, advance: Advance) -> None:
        self._advance = advance
        self._shared_stop = shared_stop.get()
        self.heard_at = time.monotonic()
        self.stopped = False
        self.on_stop: Callable[[], object] = lambda: None
        """The work sets this to whatever ends its wait."""

    def advance(self, amount: int) -> None:
        if self.stopped or (self._shared_stop and self._shared_stop.is_set()):
            raise FetchError("it was stopped")
        self.heard_at = time.monotonic()
        self._advance(amount)


@dataclass(frozen=True, repr=False)
class Fetcher:
    """Does the waiting for one URL or command. It has no repr, since that would show the secrets."""

    engine: Engine
    progress: Progress
    given: str
    """The URL or the command, with its secrets."""
    seconds: float
    """The longest wait for more data."""
    variables: tuple[str, ...] = ()
    """The environment's variables that it uses. Their names are shown in place of their values."""
    query: str | None = None
    table: str | None = None
    """The table that it is for, or None if its name chooses that."""

    def name(self, url: str) -> str:
        """Return a URL as it may be printed and stored. It keeps the suffix that says its format."""
        # The names that a pattern finds are on the folder's page, so they are no tokens.
        whole = shown(url, None if "*" in self.given.partition("?")[0] else self.table)
        name, ending = with_names(whole, self.variables), names.ending(whole)
        return name if name == whole or name.endswith(ending) else name + ending

    def hidden(self, message: str) -> str:
        """Return what another program says, without secrets."""
        return hidden(message, self.given, self.variables, self.query)

    def run(
        self,
        name: str,
        work: Callable[[Watch], T],
        *,
        failure: str,
        total: int | None = None,
        unit: str = "B",
        passing: Callable[[Exception], bool] = lambda _error: False,
    ) -> T:
        """Run `work`, and raise FetchError if it fails or goes silent. `failure` starts that message.

        It runs in a thread, because not every library can limit its own waits, or be interrupted in them.
        """
        results: list[T] = []
        errors: list[Exception] = []

        def attempt() -> None:
            try:
                results.append(work(watch))
            except Exception as error:
                errors.append(error)

        with (Progress() if is_helper() else self.progress).stage(f"fetching {name}", total, unit) as advance:
            watch = Watch(advance)
            thread = threading.Thread(target=attempt, daemon=True)
            thread.start()
            try:
                while thread.is_alive() and (left := watch.heard_at + self.seconds - time.monotonic()) > 0:
                    thread.join(min(left, _LONGEST_WAIT))
            finally:
                if not (results or errors):
                    watch.stopped = True
                    with suppress(Exception):
                        watch.on_stop()
        if watch.stopped:
            raise PassingFault(
                f"{failure}: no data came for {format_duration(self.seconds)}",
                file=name,
                hint="If it needs longer, give "
                + option("fetch_timeout", placeholder="TIME")
                + ", or `timeout:` in the mapping's `input`.",
            )
        if results:
            return results[0]
        if isinstance(errors[0], EtlError):
            raise errors[0]
        # This is outside any `except`, so the library's own error, with its secrets, isn't chained to it.
        kind = PassingFault if passing(errors[0]) else FetchError
        raise kind(f"{failure}: {self.cause(errors[0])}", file=name)

    def cause(self, error: object) -> str:
        """Return what another program says, on one line and without secrets."""
        text = " ".join(self.hidden(str(error)).split()) or type(error).__name__
        return text if len(text) <= _LONGEST_CAUSE else text[:_LONGEST_CAUSE] + "…"


def retrying(attempt: Callable[[], T]) -> T:
    """Call `attempt` until it meets no passing fault, a few times at most."""
    pause, stop = tuning.FETCH_PAUSE_SECONDS, shared_stop.get()
    backoff = Backoff(first=pause, longest=8 * pause, stop=stop)
    for _ in range(tuning.FETCH_ATTEMPTS - 1):
        with suppress(PassingFault):
            return attempt()
        if not backoff.wait():
            raise FetchError("it was stopped")
    return attempt()


def require(module: str, package: str, extra: str, url: str) -> None:
    """Raise UsageError unless the library that reads this URL is installed."""
    if importlib.util.find_spec(module) is None:
        raise UsageError(
            f"reading {url.partition(':')[0]}:// needs the {extra} extra",
            file=shown(url),
            hint=f"Install it with `pip install {package}`.",
        )


def split_url(url: str) -> SplitResult:
    """Return a URL's parts. The error repeats none of them, since any may be the password."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if not has_stray_login(url) and parts.port != 0:
            return parts
    raise malformed(url)


def malformed(url: str) -> UsageError:
    return UsageError(
        f"the {url.partition(':')[0]}:// URL is malformed",
        hint="Check its host and port, and percent-encode any / ? # % or @ in a password.",
    )


def read_pipe(fetcher: Fetcher, path: Path) -> Pipe:
    """Read a named pipe, whose writer may never come."""

    def read(watch: Watch) -> Pipe:
        # Opening its other end for a moment ends the wait for a writer.
        watch.on_stop = lambda: os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
        with path.open("rb", buffering=0) as pipe:
            return Pipe(pipe, fetcher.given, fetcher.engine, watch.advance)

    return fetcher.run(fetcher.given, read, failure="reading the pipe failed")


class FetchedBytes(ByteInput):
    """Bytes that are fetched once into the command's folder, when they are first needed."""

    remote = True

    def __init__(self, name: str, fetcher: Fetcher) -> None:
        super().__init__(name)
        self._fetcher = fetcher
        # Before Python 3.12, a cached_property would let only one file be fetched at a time.
        self._copy: Path | None = None

    @abstractmethod
    def _fetch(self) -> Path:
        """Write all the bytes to a new file, or raise FetchError."""

    def fetch(self) -> None:
        if self._copy is None:
            self._copy = self._fetch()
            self.size = self._copy.stat().st_size

    def open_raw(self) -> BinaryIO:
        self.fetch()
        assert self._copy
        return self._copy.open("rb")


class RemoteFile(FetchedBytes):
    """A file on a server, which may change while it is downloaded."""

    @abstractmethod
    def _has_changed(self) -> bool:
        """Ask the server whether the file differs from when it was found."""

    def _refuse_changed(self) -> None:
        if self._has_changed():
            raise self._changed()

    def _changed(self) -> GuardError:
        return GuardError(
            "the file changed while it was fetched",
            file=self.name,
            hint="Load it again when its writer has finished.",
        )

    def check_arrival(self, mapping: Mapping) -> None:
        super().check_arrival(mapping)
        if mapping.max_age and self.modified is None:
            raise GuardError(
                f"the server doesn't say how old the file is, and max_age is {mapping.max_age}",
                file=self.name,
                hint="If it makes the data anew for each request, take `max_age:` out of the mapping. "
                "`etl status --check --max-age TIME` still notices a load that is overdue.",
            )
        if mapping.ready and self.size is not None:
            # It was fetched before its marker was seen, so it may have been unfinished then.
            self._refuse_changed()
