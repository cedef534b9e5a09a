"""Writes in bulk: fenced transactions on every primary at once, guarded and confirmed by the replicas."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from etl import tuning
from etl.errors import BusyError, EtlError, ServerError
from etl.failpoints import failpoint
from etl.server.lock import lookup_token
from etl.server.memory import EVICTION_INFO, MemoryGuard
from etl.server.node import Node
from etl.server.replicas import ReplicaCounts, confirm_write, count_replicas
from etl.server.topology import Server
from etl.server.traffic import pace
from etl.server.transaction import EMPTY_TRANSACTION, Aborted, Applied, Fence, Step, Transactions
from etl.server.wire import Command, FailedOver, Refusal, raise_refusal


class Writer:
    """Sends transactions over its own connection to each primary, which it never reopens by itself.

    `write` commits only while a table's lock holds one of the `tokens`. With `memory`, every transaction
    first checks that the node hasn't begun to evict keys. `replicas` are those that were live when the
    command began; by default they are counted now.
    """

    def __init__(
        self,
        server: Server,
        *tokens: str,
        memory: MemoryGuard | None = None,
        replicas: ReplicaCounts | None = None,
    ) -> None:
        self.memory = memory
        self.replicas = replicas or count_replicas(server)
        self.rows_written = 0
        self.has_committed = False
        self.met_new_key = False
        """Whether a RESTORE found that someone had made its key since the load looked."""
        self.on_rows: Callable[[int], None] = lambda _rows: None
        self._server = server
        self._tokens = {*tokens, *map(lookup_token, tokens)}
        self._connections: dict[Node, Transactions] = {}
        self._versions: dict[str, int] = {}
        """The version that this writer last left in each state key."""
        self._owner_keys: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reset()

    def reset(self) -> None:
        """Close the connections, which discards a transaction that wasn't committed."""
        self.met_new_key = False
        while self._connections:
            self._connections.popitem()[1].wire.close()

    def write(self, tables: Sequence[str], partition: int, steps: Iterable[Step]) -> None:
        """Send one transaction on a partition of the locked tables. `flush` waits until it is applied."""
        keys = self._server.keys
        owners = [keys.owner(table, partition) for table in tables]
        states = [keys.state(table, partition) for table in tables]
        versions: list[Command] = [("HGET", state, "version") for state in states]
        self._owner_keys.update(owners)

        def check(replies: list[Any]) -> None:
            raise_refusal(replies)
            self._check_tokens(replies[: len(owners)])
            for state, version in zip(states, replies[len(owners) :], strict=True):
                # A state key that is missing has expired or was evicted, which the table's own checks find.
                if version is not None:
                    self._check_version(state, version)

        def steps_and_versions() -> Iterator[Step]:
            for step in steps:
                pace(step.rows)
                yield step
            yield Step.of(partition, versions)

        def note_versions(results: list[Any]) -> None:
            for state, version in zip(states, results[-len(states) :], strict=True):
                self._versions[state] = int(version or 0)

        fence = Fence(owners, [*(("GET", owner) for owner in owners), *versions], check)
        with self._explaining_aborts():
            self.commit(fence, steps_and_versions(), note_versions)

    def write_each(self, table: str, steps: Iterable[Step]) -> None:
        """Apply each step as a transaction of its own, and wait for the last."""
        for step in steps:
            if step.node_key:
                self.check_owner(table, step.partition)
                self.write_unfenced(table, step)
                self.has_committed = True
            else:
                self.write([table], step.partition, [step])
        self.flush()

    @contextmanager
    def gathering(self) -> Iterator[Callable[[str, Iterable[Step]], None]]:
        """Give a function that takes a table and its steps for partition 0. Small ones share a transaction.

        All have been applied when the block ends.
        """
        gathered: list[tuple[str, Step]] = []

        def send() -> None:
            if gathered:
                tables, steps = zip(*gathered, strict=True)
                gathered.clear()
                self.write([*dict.fromkeys(tables)], 0, steps)

        def gather(table: str, steps: Iterable[Step]) -> None:
            for step in steps:
                gathered.append((table, step))
                if sum(len(it.payload) for _, it in gathered) >= tuning.GATHERED_BYTES:
                    send()

        yield gather
        send()
        self.flush()

    def commit(
        self, fence: Fence, steps: Iterable[Step], on_results: Callable[[list[Any]], None] | None = None
    ) -> None:
        """Send one transaction behind any fence, to the node of the fence's first key.

        The next `commit` to that node, or `flush`, calls `on_results`, or raises `Aborted` if a watched key
        changed. That happens before the next fence is checked.
        """
        failpoint("before_transaction", self)
        node = self._server.node_of(fence.watched[0])
        if self.memory and self.memory.watches(node):
            fence = _with_eviction_check(fence, self.memory, node)
            steps = self.memory.watching(node, steps)
        self._connection(node).send(fence, steps, functools.partial(self._note_applied, on_results))
        self.has_committed = True

    def write_unfenced(self, table: str, step: Step) -> None:
        """Apply a step outside any transaction. This is for a full server, and for untagged keys."""
        self.flush()
        state = self._server.keys.state(table, step.partition)
        if not step.node_key:
            self._versions.pop(state, None)
        wire = self._connection(self._server.node_of(step.node_key or state)).wire
        wire.send(step.payload)
        raise_refusal(step.refusals(wire.read(step.commands, check=False)))

    def check_owner(self, table: str, partition: int) -> None:
        """Raise an error unless the table's lock still holds one of the tokens."""
        self._check_tokens([self._server.call("GET", self._server.keys.owner(table, partition))])

    def flush(self) -> None:
        """Wait until every transaction that was sent has been applied."""
        with self._explaining_aborts():
            for connection in self._connections.values():
                connection.flush()

    def wait_for_replicas(self) -> None:
        """Raise ServerError unless all that was written will survive a failover. Call it before `reset`."""
        self.flush()
        failpoint("before_confirming", self)
        for node, connection in self._connections.items():
            replicas = self.replicas.get(node.address)
            confirm_write(self._server, node, connection.wire, replicas, self._proof_of_writes(node))

    def _connection(self, node: Node) -> Transactions:
        if node not in self._connections:
            wire = node.open()
            try:
                wire.run(EMPTY_TRANSACTION)
            except Refusal:
                wire.close()
                raise
            self._connections[node] = Transactions(wire)
        return self._connections[node]

    def _note_applied(self, on_results: Callable[[list[Any]], None] | None, applied: Applied) -> None:
        for refusal in applied.refusals():
            if refusal.code != "BUSYKEY":
                raise refusal
            self.met_new_key = True
        if on_results:
            on_results(applied.results)
        rows = sum(step.rows for step in applied.steps)
        self.rows_written += rows
        self.on_rows(rows)

    def _proof_of_writes(self, node: Node) -> Fence:
        """Return reads which show that the node still takes writes, and holds the versions written to it."""
        states = [key for key, version in self._versions.items() if version]
        states = [key for key in states if self._server.node_of(key) is node]

        def check(replies: list[Any]) -> None:
            raise_refusal(replies)
            for state, version in zip(states, replies, strict=False):
                self._check_version(state, version)

        reads: list[Command] = [("HGET", state, "version") for state in states]
        # No field has an empty name, so this write changes nothing.
        return Fence([], [*reads, *(("HDEL", state, "") for state in states[:1])], check)

    def _check_version(self, state: str, version: str | None) -> None:
        if int(version or 0) < self._versions.get(state, 0):
            raise ServerError(
                f"{self._server.address} no longer holds all that this command wrote",
                hint="The server failed over, restarted or evicted keys. Run the command again.",
            )

    def _check_tokens(self, holders: list[str | None]) -> None:
        if not self._tokens.issuperset(holders):
            raise self._lock_lost(holders)

    @contextmanager
    def _explaining_aborts(self) -> Iterator[None]:
        """Turn the abort of a table's transaction into an error that says what became of the lock."""
        try:
            yield
        except Aborted:
            if not self._owner_keys:
                raise
            holders = [self._server.call("GET", key) for key in self._owner_keys]
            if self._server.is_cluster and self._tokens.issuperset(holders):
                # ElastiCache Serverless hides its reshards, except that they abort transactions.
                raise FailedOver(
                    f"{self._server.address} aborted a transaction, as it does when a slot moves"
                ) from None
            raise self._lock_lost(holders) from None

    def _lock_lost(self, holders: list[str | None]) -> EtlError:
        hint = "Nothing more was written. Run the command again if no other one did its job."
        if set(holders) - self._tokens - {None}:
            return BusyError("another writer took the table over during this command", hint=hint)
        if self.memory and self.memory.evicted():
            return ServerError("this command lost the table's lock while Redis was evicting keys", hint=hint)
        return BusyError(
            "this command lost the table's lock: another writer took the table over, or Redis lost the key",
            hint=hint,
        )


def _with_eviction_check(fence: Fence, memory: MemoryGuard, node: Node) -> Fence:
    """Add the eviction count to a fence's reads, so that watching it costs no round trip."""

    def check(replies: list[Any]) -> None:
        memory.check_evictions(node, replies.pop())
        fence.check(replies)

    return Fence(fence.watched, [*fence.reads, EVICTION_INFO], check)
