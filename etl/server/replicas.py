"""Confirms that a write will survive a failover.

Redis replicates after it has answered, so a write that only the primary has can still be lost.
"""

import time
from typing import Any

from etl.errors import ServerError, counted
from etl.server.node import Node
from etl.server.topology import Server
from etl.server.transaction import Fence
from etl.server.wire import Command, FailedOver, Refusal, Wire

ReplicaCounts = dict[str, int | None]
"""How many live replicas each primary has, by its address. None means that the server won't say."""

REPLICATION_INFO: Command = ("INFO", "replication")

_WAIT_SLICE_SECONDS = 0.25
_RUN_AGAIN = "Check the primary and its replicas, and run the command again."


def count_replicas(server: Server) -> ReplicaCounts:
    """Ask every primary how many live replicas it has. Do it before the first read of a write."""
    counts = {}
    for node in server.primaries():
        (info,) = node.ask([REPLICATION_INFO])
        counts[node.address] = replicas_in(server, node, info)
    return counts


def replicas_in(server: Server, node: Node, info: Any) -> int | None:
    """Return the number of live replicas, given the node's reply to `REPLICATION_INFO`."""
    if isinstance(info, str) and "connected_slaves:" in info:
        return info.count("state=online")
    return server.topology.listed_replicas(node)


def confirm_write(
    server: Server, node: Node, wire: Wire, replicas: int | None, proof: Fence | None = None
) -> None:
    """Wait until `replicas` replicas have all that was written on this connection, or raise ServerError.

    If their number is unknown, or WAIT is missing or denied, check instead that the node is still a primary,
    that it has lost no replica, and that the reads of `proof` pass.
    """
    if not (waited := replicas and _waited(server, node, wire, replicas)):
        server.topology.check_primary(node, 0)
    # The primary may be on the losing side of a split network, where it takes writes until that heals.
    rivals = server.topology.unseen_rivals
    if rivals > (replicas or 0) and _waited(server, node, wire, rivals, cut_off=True):
        return
    if waited or replicas == 0:
        return
    hello, info, *replies = wire.run(
        [("HELLO", 2), REPLICATION_INFO, *(proof.reads if proof else ())], check=False
    )
    if _is_replica(hello, info):
        raise FailedOver(f"{node.address} has become a replica, so the new primary may lack the changes")
    if proof:
        proof.check(replies)
    # A replica that has been promoted leaves its old primary, which goes on taking writes.
    left = replicas_in(server, node, info)
    if replicas is not None and left is not None and left < replicas:
        raise _unconfirmed(node, replicas - left)


def _waited(server: Server, node: Node, wire: Wire, replicas: int, *, cut_off: bool = False) -> bool:
    """Wait for the replicas. Return False if the server has no WAIT, or once it no longer seems `cut_off`.

    A replica that has been promoted never answers, so it waits in slices and looks for a failover after each.
    """
    deadline = time.monotonic() + min(server.timeout, wire.timeout) / 2
    while True:
        milliseconds = max(int(1000 * min(deadline - time.monotonic(), _WAIT_SLICE_SECONDS)), 1)
        (confirmed,) = wire.run([("WAIT", replicas, milliseconds)], check=False)
        if not isinstance(confirmed, int):
            return False
        server.topology.check_primary(node, confirmed)
        if confirmed >= replicas:
            return True
        # Just after a failover, most Sentinels still watch the old primary.
        if cut_off and not server.topology.unseen_rivals:
            return False
        if time.monotonic() >= deadline:
            raise _unconfirmed(node, replicas - confirmed)


def _is_replica(hello: list[Any] | Refusal, info: str | Refusal) -> bool:
    if isinstance(hello, Refusal):
        return "role:slave" in str(info)
    return bool(hello[hello.index("role") + 1] != "master")


def _unconfirmed(node: Node, missing: int) -> ServerError:
    return ServerError(
        f"{node.address} has the changes, but {counted(missing, 'replica')} of it didn't confirm them",
        hint=f"A failover could lose them. {_RUN_AGAIN}",
    )
