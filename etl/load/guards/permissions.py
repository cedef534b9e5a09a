"""Tries a sample of each command that a load will send, so that the server can't stop it halfway."""

from collections.abc import Sequence
from contextlib import closing

from etl.load.batches import sample_writes
from etl.server.memory import no_room
from etl.server.topology import Server
from etl.server.transaction import EMPTY_TRANSACTION
from etl.server.wire import Command, Refusal
from etl.table.layout import Layout


def check_permissions(server: Server, tables: Sequence[tuple[Layout, bool]]) -> None:
    """Raise the error that an ACL, a replica or a full server would give the load. It writes nothing.

    Each table comes with whether its keys have, or had, deadlines.
    """
    if not tables:
        return
    states = [layout.state_key(0) for layout, _ in tables]
    clock: list[Command] = [("TIME",)] if any(layout.mapping.ttl for layout, _ in tables) else []
    samples = [command for table in tables for command in _samples(server, *table)]
    outputs = [output.sample_writes() for layout, _ in tables for output in layout.outputs.values()]
    if not server.keys.cluster:
        samples += [command for some in outputs for command in some]
    try:
        _queue(server, states[0], samples, first=[("WATCH", *states), *EMPTY_TRANSACTION, *clock])
    except Refusal as refusal:
        if refusal.is_out_of_memory:
            raise no_room(server, "there is no room for the load") from None
        raise
    # On a cluster, each output's keys are in a slot of their own.
    for samples in outputs if server.keys.cluster else ():
        _queue(server, str(samples[0][1]), samples)


def _samples(server: Server, layout: Layout, expiring: bool) -> list[Command]:
    state, heartbeat = layout.state_key(0), server.keys.heartbeat(layout.table)
    runs = server.keys.runs(layout.table)
    return [
        *sample_writes(layout, expiring=expiring),
        *[("HINCRBY", state, "", 0), ("PERSIST", state), ("SET", heartbeat, ""), ("PEXPIRE", heartbeat, 0)],
        *[("LPUSH", runs, ""), ("LTRIM", runs, 0, 0)],
    ]


def _queue(server: Server, key: str, samples: list[Command], first: Sequence[Command] = ()) -> None:
    # Closing the connection discards them. They are sent only once MULTI has been accepted.
    with closing(server.node_of(key).open()) as wire:
        wire.run([*first, ("MULTI",)])
        wire.run(samples)
