"""The topology of a primary that Sentinels watch, and replace when it fails."""

import time
from typing import Any, NamedTuple

from etl import tuning
from etl.errors import EtlError, ServerError, UsageError, quoted
from etl.server.connecting import SignInError
from etl.server.node import Node
from etl.server.urls import Settings, address_of
from etl.server.wire import Command, Disconnected, FailedOver, Refusal, raise_refusal

_REPLY_SECONDS = 2.0
_SKIPPED_SECONDS = 30.0
"""For how long a Sentinel that didn't answer in time is asked only if no other answers."""


class _View(NamedTuple):
    """What one Sentinel says about the primary."""

    epoch: int
    """It grows with each failover, so the view with the greatest is the newest."""
    place: tuple[str, int]
    replicas: int
    unsettled: bool
    """The primary is down, or a replica is about to take its place."""
    reachable: bool
    """This Sentinel is in touch with the primary."""
    down_after: float
    """For how many seconds the primary must be silent before it is replaced."""
    other_sentinels: int


class _Sentinel:
    """One Sentinel. If it wants a password and the URL gives it none, the primary's own is tried."""

    def __init__(
        self, settings: Settings, spare_sign_in: Settings, timeout: float, given_host: str | None
    ) -> None:
        self.settings = settings
        self.given_host = given_host or settings.get("host")
        self.skipped_until = 0.0
        self._spare_sign_in = {} if settings.get("password") else spare_sign_in
        self._timeout = min(timeout, _REPLY_SECONDS)
        self.node = self._new_node()

    def ask(self, *commands: Command) -> list[Any]:
        try:
            replies = self.node.ask(commands)
            if not (isinstance(replies[0], Refusal) and replies[0].code == "NOAUTH"):
                return replies
            problem = "wants a password"
        except SignInError as error:
            problem = error.message.removeprefix(f"{self.node.address} ")
        if self._spare_sign_in:
            self.node.close()
            self.settings, self._spare_sign_in = self.settings | self._spare_sign_in, {}
            self.node = self._new_node()
            return self.ask(*commands)
        raise SignInError(
            f"the Sentinel at {self.node.address} {problem}",
            hint="The Sentinels' own sign-in goes at the end of the URL: ?sentinel_password=PASSWORD, "
            "and &sentinel_username=USER if they have users.",
        )

    def view(self, service: str) -> _View:
        state, place = self.ask(
            ("SENTINEL", "MASTER", service), ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
        )
        if isinstance(state, Refusal) and "unknown command" in state.message:
            raise UsageError(
                f"{self.node.address} is not a Sentinel",
                hint="Take +sentinel and the name out of the URL, or give the Sentinels' ports.",
            )
        if place is None:
            names = ", ".join(monitored_names(*self.ask(("SENTINEL", "MASTERS"))))
            raise UsageError(
                f"the Sentinel at {self.node.address} monitors no primary named {quoted(service)}",
                hint=f"It monitors: {names}." if names else None,
            )
        raise_refusal([state, place])
        state = _as_dict(state)
        # The address changes as soon as a replica is promoted, and the state only when the failover ends.
        promoted = place != [state["ip"], state["port"]]
        return _View(
            int(state["config-epoch"]),
            (place[0], int(place[1])),
            int(state["num-slaves"]),
            not promoted and ("failover_in_progress" in state["flags"] or "o_down" in state["flags"]),
            promoted or not ("s_down" in state["flags"] or "disconnected" in state["flags"]),
            int(state["down-after-milliseconds"]) / 1000,
            int(state["num-other-sentinels"]),
        )

    def _new_node(self) -> Node:
        return Node(self.settings, pool_size=4, timeout=self._timeout, given_host=self.given_host)


class Sentinels:
    """Asks every Sentinel for the primary, since only the one that leads a failover knows of it at first.

    A primary that has been replaced goes on taking writes for some seconds, and then loses them. So the
    answer is kept only briefly, and `check_primary` is called after each write.
    """

    def __init__(self, settings: Settings, *, pool_size: int, timeout: float) -> None:
        self.partitioned = bool(settings.get("partitioned"))
        self.failover_seconds = 0.0
        self.unseen_rivals = 0
        self._address = address_of(settings)
        self._service: str = settings["service"]
        self._settings = {name: it for name, it in settings.items() if name not in ("sentinels", "service")}
        self._pool_size, self._timeout = pool_size, timeout
        sign_in: Settings = {
            name: settings[name]
            for name in ("username", "password")
            if settings.get("password") and name in settings
        }
        self._sentinels = [_Sentinel(it, sign_in, timeout, None) for it in settings["sentinels"]]
        self._nodes: dict[tuple[str, int], Node] = {}
        self._primary: Node | None = None
        self._replicas = 0
        self._trusted_until = 0.0

    def node_of(self, key: str) -> Node:
        if self._primary is None or time.monotonic() >= self._trusted_until:
            return self._look_up()
        return self._primary

    def primaries(self) -> list[Node]:
        return [self.node_of("")]

    def listed_replicas(self, node: Node) -> int | None:
        # The Sentinels also list replicas that have been gone for good.
        return None

    def check_primary(self, node: Node, confirmed: int) -> None:
        if node is self._primary and 0 < self._replicas <= confirmed:
            # Whichever replica is promoted has the write.
            return
        if self._look_up() is not node:
            raise FailedOver(
                f"the Sentinels have replaced {node.address}, so the new primary may lack the changes"
            )

    def recovers_from(self, error: EtlError) -> bool:
        is_passing = error.is_failover if isinstance(error, Refusal) else isinstance(error, Disconnected)
        # Sentinels that never answered are more likely mistyped than down.
        return is_passing and bool(self._nodes)

    def refresh(self) -> None:
        self._trusted_until = 0.0

    def close(self) -> None:
        for node in [*self._nodes.values(), *(sentinel.node for sentinel in self._sentinels)]:
            node.close()

    def _look_up(self) -> Node:
        self.refresh()
        try:
            views = self._views()
        except Disconnected:
            if self._primary is None:
                raise
            # The Sentinels may all be down, so the last primary stays.
            self.unseen_rivals = self._replicas
            self._trusted_until = time.monotonic() + _SKIPPED_SECONDS
            return self._primary
        sentinel, newest = max(views.items(), key=lambda pair: pair[1].epoch)
        if newest.place not in self._nodes:
            settings = self._settings | dict(zip(("host", "port"), newest.place, strict=True))
            node = Node(
                settings, pool_size=self._pool_size, timeout=self._timeout, given_host=sentinel.given_host
            )
            self._nodes.setdefault(newest.place, node)
        self.failover_seconds = newest.down_after
        if any(view.unsettled for view in views.values() if view.epoch == newest.epoch):
            raise FailedOver(f"the primary of {self._address} is down, or is being replaced")
        self._replicas = max(view.replicas for view in views.values())
        # A failover takes the votes of more than half of the Sentinels.
        voters = 1 + max(view.other_sentinels for view in views.values())
        self.unseen_rivals = self._replicas if 2 * sum(it.reachable for it in views.values()) < voters else 0
        self._primary = self._nodes[newest.place]
        self._trusted_until = time.monotonic() + tuning.SENTINEL_ANSWER_SECONDS
        return self._primary

    def _views(self) -> dict[_Sentinel, _View]:
        """Return the view of each Sentinel that answers, or raise the most telling error if none does."""
        views: dict[_Sentinel, _View] = {}
        errors: list[EtlError] = []
        waiting = sorted(self._sentinels, key=lambda sentinel: sentinel.skipped_until)
        while waiting:
            sentinel, started = waiting.pop(0), time.monotonic()
            if views and started < sentinel.skipped_until:
                continue
            try:
                view = views[sentinel] = sentinel.view(self._service)
                sentinel.skipped_until = 0.0
                if view.other_sentinels >= len(self._sentinels):
                    waiting += self._learn_of_others(sentinel)
            except (ServerError, UsageError) as error:
                errors.append(error)
                if time.monotonic() - started >= min(self._timeout, _REPLY_SECONDS):
                    sentinel.skipped_until = time.monotonic() + _SKIPPED_SECONDS
        if views:
            return views
        for failure in errors:
            if not isinstance(failure, Disconnected):
                raise failure
        raise Disconnected(
            f"no Sentinel of {self._address} answers: {errors[0].message}", hint=errors[0].hint
        )

    def _learn_of_others(self, sentinel: _Sentinel) -> list[_Sentinel]:
        """Add the Sentinels that the URL leaves out, and return them."""
        (listed,) = sentinel.ask(("SENTINEL", "SENTINELS", self._service))
        known = {(it.settings.get("host"), it.settings.get("port")) for it in self._sentinels}
        places = (
            []
            if isinstance(listed, Refusal)
            else [(it["ip"], int(it["port"])) for it in map(_as_dict, listed)]
        )
        others = [
            _Sentinel(
                sentinel.settings | {"host": host, "port": port}, {}, self._timeout, sentinel.given_host
            )
            for host, port in places
            if (host, port) not in known
        ]
        self._sentinels = [*self._sentinels, *others]
        return others


def monitored_names(reply: Any) -> list[str]:
    """Return the names of the primaries in a reply to SENTINEL MASTERS."""
    return [] if isinstance(reply, Refusal) else sorted(_as_dict(primary)["name"] for primary in reply)


def _as_dict(flat: list[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
