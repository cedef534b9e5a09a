"""Keeps both sides busy: the client prepares the next piece of work while the server does this one."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import TypeVar

from etl import tuning
from etl.server.node import Node
from etl.server.topology import Request, Server
from etl.server.traffic import Threads, count_traffic
from etl.server.wire import Wire

T = TypeVar("T")

_REQUESTS_A_CONNECTION = 6


@contextmanager
def made_ahead(makers: Iterable[Callable[[], Iterable[T]]], at_once: int = 2) -> Iterator[Iterator[T]]:
    """Yield an iterator over each maker's items, in order. A thread runs the next maker in the meantime.

    Up to `at_once` run while one alone can't keep up. Otherwise more of them would only take memory.
    """
    with Threads(at_once) as threads:
        started = map(threads.submit, makers)

        def items() -> Iterator[T]:
            coming = deque(islice(started, at_once))
            while coming:
                ahead = 1 if coming[0].done() else at_once
                coming.extend(islice(started, max(ahead - len(coming), 0)))
                made = coming.popleft().result()
                coming.extend(islice(started, max(ahead - len(coming), 0)))
                yield from made

        yield items()


def sent_ahead(server: Server, requests: Iterable[tuple[Request, T]]) -> Iterator[tuple[Wire, Request, T]]:
    """Send each request on a connection of its own, and yield that connection for its replies to be read.

    Only a few requests are out at once: unread replies pile up in the server's memory.
    """
    window = len(server.primaries()) + 1
    idle: dict[Node, list[Wire]] = defaultdict(list)
    out: deque[tuple[Node, Wire, Request, T]] = deque()

    def oldest() -> Iterator[tuple[Wire, Request, T]]:
        node, wire, request, tag = out.popleft()
        parsed = wire.replies_read
        yield wire, request, tag
        # The caller may have compared the replies as bytes, without parsing them.
        count_traffic(request.replies - (wire.replies_read - parsed))
        idle[node].append(wire)

    with ExitStack() as opened:
        for sent, (request, tag) in enumerate(requests):
            node = server.node_of(request.key)
            wire = idle[node].pop() if idle[node] else opened.enter_context(node.borrow_extra())
            wire.send(request.payload)
            out.append((node, wire, request, tag))
            # Another connection takes several round trips to open, which only a long read earns back.
            more = min(sent // _REQUESTS_A_CONNECTION, tuning.SLOW_LINK_REQUESTS)
            if len(out) >= window + (more if more and server.is_link_slow else 0):
                yield from oldest()
        while out:
            yield from oldest()
