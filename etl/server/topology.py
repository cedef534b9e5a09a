"""Sends each command to the right node of a deployment, and retries when the nodes change."""

import bisect
import functools
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Protocol, TypeVar

from etl import tuning
from etl.errors import EtlError, UsageError, quoted
from etl.server.clock import Clock
from etl.server.connecting import hang_up_hint, wants_password
from etl.server.keys import Keys, slot_of
from etl.server.node import Node
from etl.server.retry import Backoff
from etl.server.sentinel import Sentinels, monitored_names
from etl.server.splitting import merged, split
from etl.server.urls import Settings, address_of, uses_tls
from etl.server.wire import Command, Disconnected, Refusal, pack_all, unless_wrong_type

T = TypeVar("T")

_RETRY_PAUSE_SECONDS = 0.1
_PROBED_PARTITIONS = (0, 21, 42, 63)


class Request(NamedTuple):
    """Packed commands for the node that holds `key`, and the number of their replies."""

    key: str
    payload: bytes
    replies: int

    @classmethod
    def of(cls, key: str, commands: Sequence[Command]) -> "Request":
        return cls(key, pack_all(commands), len(commands))


Sender = Callable[[Sequence[Request], bool], list[list[Any]]]
"""Takes the arguments of `Server.fan_out`, and gives its result."""


class _Diversion(threading.local):
    sender: Sender | None = None


class Topology(Protocol):
    """Knows which nodes a deployment has, and which of them holds a key."""

    partitioned: bool
    """Whether a transaction must keep to one hash slot, so that tables are split into partitions."""
    failover_seconds: float
    """How long the deployment waits before it replaces a silent primary, or 0 if it doesn't say."""
    unseen_rivals: int
    """How many replicas could have taken the primary's place unseen, as of the last `check_primary`."""

    def node_of(self, key: str) -> Node:
        """Return the primary that holds the key."""

    def primaries(self) -> list[Node]:
        """Return every primary."""

    def listed_replicas(self, node: Node) -> int | None:
        """Return how many live replicas the deployment lists for a primary, or None if it has no list."""

    def check_primary(self, node: Node, confirmed: int) -> None:
        """After a write that `confirmed` replicas have, raise FailedOver if the node was replaced."""

    def recovers_from(self, error: EtlError) -> bool:
        """Return whether the same work may succeed once the nodes have been looked up again."""

    def refresh(self) -> None:
        """Look the nodes up again before the next command."""

    def close(self) -> None:
        """Close the idle connections to the nodes that it found."""


class SingleNode:
    """The topology of one server that holds every key, or of a proxy that hides a server's shards."""

    failover_seconds = 0.0
    unseen_rivals = 0

    def __init__(self, node: Node, *, partitioned: bool) -> None:
        self.partitioned = partitioned
        self._node = node

    def node_of(self, key: str) -> Node:
        return self._node

    def primaries(self) -> list[Node]:
        return [self._node]

    def listed_replicas(self, node: Node) -> int | None:
        return None

    def check_primary(self, node: Node, confirmed: int) -> None:
        pass

    def recovers_from(self, error: EtlError) -> bool:
        return False

    def refresh(self) -> None:
        pass

    def close(self) -> None:
        pass


class _SlotMap(NamedTuple):
    """The first slot of each range, the primary of each range, and each primary's number of replicas."""

    starts: list[int]
    nodes: list[Node]
    replicas: dict[Node, int]


class Cluster:
    """The topology of a Redis Cluster, as CLUSTER SLOTS describes it."""

    partitioned = True
    failover_seconds = 0.0
    unseen_rivals = 0

    def __init__(self, seed: Node) -> None:
        self._seed = seed
        self._nodes: dict[tuple[str | None, int], Node] = {}
        self._slots: _SlotMap | None = None

    def node_of(self, key: str) -> Node:
        slots = self._slot_map()
        return slots.nodes[bisect.bisect_right(slots.starts, slot_of(key)) - 1]

    def primaries(self) -> list[Node]:
        return list(self._slot_map().replicas)

    def listed_replicas(self, node: Node) -> int | None:
        return self._slot_map().replicas.get(node)

    def check_primary(self, node: Node, confirmed: int) -> None:
        """Do nothing, since a cluster's primary learns by itself that it was replaced."""

    def recovers_from(self, error: EtlError) -> bool:
        if isinstance(error, Refusal):
            return error.is_failover
        return isinstance(error, Disconnected) and bool(self._nodes)

    def refresh(self) -> None:
        self._slots = None

    def close(self) -> None:
        for node in list(self._nodes.values()):
            node.close()

    def _slot_map(self) -> _SlotMap:
        if (slots := self._slots) is None:
            ranges = sorted(self._ask_for_slots())
            if not ranges:
                raise Refusal("CLUSTERDOWN the cluster serves no slots")
            nodes = [self._node_at(*primary[:2]) for _, _, primary, *_ in ranges]
            replicas = {node: len(served) - 3 for node, served in zip(nodes, ranges, strict=True)}
            slots = self._slots = _SlotMap([served[0] for served in ranges], nodes, replicas)
        return slots

    def _ask_for_slots(self) -> Any:
        for node in (self._seed, *self._nodes.values()):
            try:
                with node.borrow() as wire:
                    return wire.call("CLUSTER", "SLOTS")
            except Disconnected as error:
                failure = error
        raise failure

    def _node_at(self, host: str | None, port: int) -> Node:
        if (host, port) not in self._nodes:
            self._nodes.setdefault((host, port), self._seed.sibling(host, port))
        return self._nodes[host, port]


class Server:
    """A Redis deployment and a namespace on it. It connects on first use, and threads can share it."""

    def __init__(
        self,
        settings: Settings,
        *,
        namespace: str | None,
        private: bool,
        named: bool,
        pool_size: int,
        timeout: float,
    ) -> None:
        if namespace is not None and not re.fullmatch(r"[\w.:-]+", namespace):
            raise UsageError(
                f"{quoted(namespace)} can't be a namespace", hint="Use letters, digits and _ . : - only."
            )
        self.namespace = namespace
        self.private = private
        self.named = named
        """Whether the user chose this server, rather than getting the private one by default."""
        self.timeout = timeout
        self.clock = Clock(self.primaries)
        self.address = "the private server" if private else address_of(settings)
        """The server's name in summaries and messages."""
        self.has_sentinels = "sentinels" in settings
        self._settings = settings
        self._pool_size = pool_size
        self._seed = None if self.has_sentinels else Node(settings, pool_size=pool_size, timeout=timeout)
        self._topology: Topology | None = None
        self._diversion = _Diversion()

    @property
    def patience(self) -> float:
        """For how many seconds work is tried again during a failover."""
        return self.timeout + (self._topology.failover_seconds if self._topology else 0)

    @property
    def topology(self) -> Topology:
        if self._topology is None:
            detected = self._detect()
            self._topology = self._topology or detected
        return self._topology

    @property
    def is_cluster(self) -> bool:
        """Whether the server shows its nodes and slots. A proxy can have partitions, and hide those."""
        return isinstance(self.topology, Cluster)

    @functools.cached_property
    def keys(self) -> Keys:
        return Keys(self.namespace, cluster=self.topology.partitioned)

    @property
    def is_link_slow(self) -> bool:
        """Whether round trips take so long that bulk work should make fewer."""
        return self.round_trip_seconds > tuning.SLOW_LINK_SECONDS

    @functools.cached_property
    def round_trip_seconds(self) -> float:
        """How long a round trip takes. Finding that out takes one or two."""

        def timed() -> float:
            start = time.monotonic()
            self.call("EXISTS", self.keys.tables())
            return time.monotonic() - start

        with self.diverted(None):
            first = timed()
            # The first trip may have had to connect.
            return min(first, timed()) if first > tuning.SLOW_LINK_SECONDS else first

    def node_of(self, key: str) -> Node:
        """Return the primary that holds the key."""
        return self.topology.node_of(key)

    def primaries(self) -> list[Node]:
        return self.topology.primaries()

    def call(self, verb: str, key: str, *arguments: str | int | float) -> Any:
        """Run one command on one key, and return its reply."""
        return self.run(key, [(verb, key, *arguments)])[0]

    def read(self, verb: str, key: str, *arguments: str | int | float) -> Any:
        """Like `call`, for a command that is safe to repeat. It rides out a failover."""
        return self.retrying(lambda: self.call(verb, key, *arguments))

    def run(self, key: str, commands: Sequence[Command], *, check: bool = True) -> list[Any]:
        """Run a pipeline on the node that holds `key`, and return its replies."""
        return merged(commands, self.fan_out([Request.of(key, split(commands))], check=check)[0])

    def by_node(self, keys: Sequence[str]) -> list[Sequence[str]]:
        """Group keys by the node that holds them. No group is empty."""
        topology = self.topology
        if not topology.partitioned:
            return [keys] if keys else []
        groups: dict[Node, list[str]] = {}
        for key in keys:
            groups.setdefault(topology.node_of(key), []).append(key)
        return [*groups.values()]

    def run_each(self, pipelines: dict[str, list[Command]]) -> list[list[Any]]:
        """Run each key's pipeline in one round trip. A key of the wrong type gives a `Refusal` as reply."""
        requests = [Request.of(key, split(commands)) for key, commands in pipelines.items()]
        replies = map(unless_wrong_type, self.fan_out(requests, check=False))
        return [*map(merged, pipelines.values(), replies)]

    def fan_out(self, requests: Sequence[Request], *, check: bool = True) -> list[list[Any]]:
        """Return each request's replies. All are sent before any is read, so that the nodes work at once.

        With `check` off, an error reply is returned as a `Refusal` in its place.
        """
        topology = self.topology
        try:
            if sender := self._diversion.sender:
                return sender(requests, check)
            if not topology.partitioned:
                with topology.node_of("").borrow() as wire:
                    wire.send(b"".join([request.payload for request in requests]))
                    return [wire.read(request.replies, check=check) for request in requests]
            nodes = [topology.node_of(request.key) for request in requests]
            with ExitStack() as loans:
                # Borrowing in one order keeps threads from deadlocking on the pools.
                wires = {n: loans.enter_context(n.borrow()) for n in sorted(set(nodes), key=id)}
                for node, wire in wires.items():
                    wire.send(
                        b"".join([r.payload for r, n in zip(requests, nodes, strict=True) if n is node])
                    )
                return [wires[n].read(r.replies, check=check) for r, n in zip(requests, nodes, strict=True)]
        except (Refusal, Disconnected):
            self.refresh()
            raise

    @contextmanager
    def diverted(self, sender: Sender | None) -> Iterator[None]:
        """Hand this thread's calls of `fan_out` to a sender, for the length of the block."""
        before, self._diversion.sender = self._diversion.sender, sender
        try:
            yield
        finally:
            self._diversion.sender = before

    def retrying(self, work: Callable[[], T], may_repeat: Callable[[], bool] | None = None) -> T:
        """Return `work()`, and call it again during a failover or a reshard, for `patience` seconds.

        The work must be safe to repeat. If it is safe only at times, `may_repeat` says whether it is now.
        """
        backoff = None
        while True:
            try:
                return work()
            except (Refusal, Disconnected) as error:
                self.refresh()
                if not self.recovers_from(error):
                    raise
                backoff = backoff or Backoff(self.patience, first=0.01, longest=_RETRY_PAUSE_SECONDS)
                if (may_repeat and not may_repeat()) or not backoff.wait():
                    raise

    def recovers_from(self, error: EtlError) -> bool:
        """Return whether the error is one that passes once a failover or a reshard has ended."""
        return self._topology is not None and self._topology.recovers_from(error)

    def refresh(self) -> None:
        """Look the nodes up again before the next command."""
        if self._topology:
            self._topology.refresh()

    def close(self) -> None:
        if self._seed:
            self._seed.close()
        if self._topology:
            self._topology.close()

    def _detect(self) -> Topology:
        """Ask the server what kind it is. A refusal is never taken for an answer."""
        seed, settings = self._seed, self._settings
        if seed is None:
            return Sentinels(settings, pool_size=self._pool_size, timeout=self.timeout)
        tagged = Keys(self.namespace, cluster=True)
        # No ACL can deny HELLO. Only a server that has slots refuses to intersect keys of several.
        probes: list[Command] = [("HELLO", 2), ("SINTER", *(tagged.state("", p) for p in _PROBED_PARTITIONS))]
        with seed.borrow() as wire:
            try:
                hello, crossing = wire.run(probes, check=False)
            except Disconnected as error:
                if not (error.timed_out or "path" in settings):
                    error.hint = f"{error.hint} {hang_up_hint(is_tls=uses_tls(settings))}"
                raise
            has_slots = isinstance(crossing, Refusal) and crossing.code == "CROSSSLOT"
            if not isinstance(hello, Refusal):
                mode = hello[hello.index("mode") + 1]
            elif hello.code == "NOAUTH":
                raise wants_password(self.address)
            elif not hello.is_unavailable_command:
                raise hello
            elif isinstance(crossing, Refusal) and not (has_slots or crossing.is_unavailable_command):
                raise crossing
            else:
                # A proxy may lack HELLO.
                lists_slots = has_slots and isinstance(wire.run([("CLUSTER", "SLOTS")], check=False)[0], list)
                mode = "cluster" if lists_slots else "standalone"
            if mode == "sentinel":
                raise _is_a_sentinel(
                    settings, monitored_names(*wire.run([("SENTINEL", "MASTERS")], check=False))
                )
        if mode == "cluster":
            return Cluster(seed)
        if has_slots and not settings.get("partitioned"):
            raise UsageError(
                f"{self.address} looks like one server, but it is sharded",
                hint="Add ?partitioned=true to its URL. Each table is then split as on a cluster, and its "
                "keys start with a hash tag; see docs/cluster.md.",
            )
        return SingleNode(seed, partitioned=bool(settings.get("partitioned")))


def _is_a_sentinel(settings: Settings, names: list[str]) -> UsageError:
    urls = [address_of(settings | {"sentinels": [settings], "service": name}) for name in names or ["NAME"]]
    return UsageError(
        f"{address_of(settings)} is a Sentinel, which holds no data",
        hint=f"Use {' or '.join(urls)}, and list the other Sentinels too, with commas between them.",
    )
