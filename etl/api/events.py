"""Event streams and triggers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from etl.api.base import Base
from etl.errors import UsageError

if TYPE_CHECKING:
    from etl.streams.model import Change, Gap, KeyEvent, Notify
    from etl.streams.stream import Stream
    from etl.streams.watcher import Watcher


class Events(Base):
    """`notify` is called with what a person would want to know, such as a retry or an outage."""

    def stream(self, name: str, *, notify: Notify | None = None) -> Stream:
        """The event stream of this name, which needn't exist yet."""
        from etl.streams.stream import Stream

        return Stream(self._server, name, self._progress, notify)

    def watch(
        self,
        table: str,
        *,
        group: str | None = None,
        from_start: bool = False,
        wait: bool = True,
        limit: int | None = None,
        on_gap: Callable[[Gap], None] | None = None,
        notify: Notify | None = None,
    ) -> Watcher[Change]:
        """A table's changes from now on, or from where `group` stopped.

        A change is acknowledged when the loop asks for the next. Without `wait`, the loop ends once it
        has caught up. Missed changes raise `Gap`, unless `on_gap` takes it.
        """
        from etl.streams.changes import Changes
        from etl.streams.model import check_count, ignore, raise_gap
        from etl.streams.watcher import Watcher

        check_count("limit", limit)
        if group == "":
            raise UsageError("the group's name is empty", hint="Give it a name, such as mailer.")
        if not self._server.following_cluster(lambda: self._catalog.get(table)).mapping.changes:
            raise UsageError(
                f"table {table} doesn't record its changes",
                hint="Put `changes: true` in its mapping, and load it again.",
            )
        notify = notify or ignore
        source = Changes(self._server, table, group=group, from_start=from_start, on_gap=on_gap or raise_gap)
        if source.new_group:
            notify(f"group {group} is new, and starts " + ("at the oldest change" if from_start else "now"))
        return Watcher(source, wait=wait, limit=limit, timeout=self._server.timeout, notify=notify)

    def watch_keys(
        self,
        pattern: str,
        *,
        limit: int | None = None,
        on_gap: Callable[[Gap], None] | None = None,
        notify: Notify | None = None,
    ) -> Watcher[KeyEvent]:
        """What happens to the keys that fit a glob pattern, through keyspace notifications."""
        from etl.streams.keyspace import Keyspace
        from etl.streams.model import check_count, ignore, raise_gap
        from etl.streams.watcher import Watcher

        check_count("limit", limit)
        notify = notify or ignore
        source = Keyspace(self._server, pattern, on_gap or raise_gap, notify)
        return Watcher(source, wait=True, limit=limit, timeout=self._server.timeout, notify=notify)
