"""Loads over a link with a round trip of 20 ms, beside a script that never waits for a reply."""

import asyncio
import multiprocessing
import socket
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace

from benchmarks.loading import customers

ONE_WAY_SECONDS = 0.01


def run(bench):
    rows = bench.rows(300_000)
    shape, client = customers(bench, rows), bench.server.client
    changed = shape.changed(100, "Credit")
    with slow_link(bench.server.port) as port:
        far = replace(bench, server=SimpleNamespace(port=port, url=f"redis://127.0.0.1:{port}/0"))
        bench.compare(
            f"Over a 20 ms link: first load, {rows:,} rows",
            lambda: shape.load(far),
            {"Script": (lambda: shape.script(far), None)},
            before=client.flushall,
        )
        client.flushall()
        for work, flags in [("reload", []), ("with recheck", ["--recheck", "24h"])]:
            bench.compare(
                f"Over a 20 ms link: {work}, 1% changed",
                lambda flags=flags: changed.load(far, *flags),
                {"Script": (lambda: changed.script(far), None)},
                before=lambda: shape.load(bench, "--recheck", "0.001s"),
            )


@contextmanager
def slow_link(port):
    """Give the port of a relay to a server. It delays every byte, and has no limit on bandwidth."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = multiprocessing.get_context("spawn").Process(target=serve, args=(listener, port))
        relay.start()
        try:
            yield listener.getsockname()[1]
        finally:
            relay.kill()
            relay.join()


def serve(listener, port):
    async def forward(reader, writer):
        later = asyncio.get_running_loop().call_later
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := await reader.read(1 << 20):
                later(ONE_WAY_SECONDS, writer.write, data)
        later(ONE_WAY_SECONDS, writer.close)

    async def connect(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        await asyncio.gather(forward(from_client, to_server), forward(from_server, to_client))

    async def main():
        await (await asyncio.start_server(connect, sock=listener, limit=1 << 20)).serve_forever()

    asyncio.run(main())
