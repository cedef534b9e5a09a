"""`etl stream load` beside a script that prints XADD into `redis-cli --pipe`."""

import subprocess
import sys

from benchmarks import searches
from benchmarks.harness import Bench, run_process


def run(bench: Bench) -> None:
    rows = bench.rows(1_000_000)
    file = bench.folder / f"searches-{rows}.csv"
    if not file.exists():
        searches.write_searches(file, rows, days=7)
    client = bench.server.client
    pipe = ["redis-cli", "-p", str(bench.server.port), "--pipe"]

    def load() -> None:
        bench.etl("stream", "load", "search_log", file, "--time", "searched_at")

    def script() -> None:
        with subprocess.Popen([sys.executable, searches.__file__, file], stdout=subprocess.PIPE) as printer:
            run_process(pipe, stdin=printer.stdout)

    ready = bench.folder / f"searches-{rows}.resp"
    with ready.open("wb") as commands:
        subprocess.run([sys.executable, searches.__file__, file], stdout=commands, check=True)

    def replay() -> None:
        """The server's own time, which bounds any way of loading."""
        with ready.open("rb") as commands:
            run_process(pipe, stdin=commands)

    peers = {"Replay": (replay, None), "Script": (script, 2.0)}
    bench.compare(f"Stream load, {rows:,} events", load, peers, before=client.flushall)

    # The script ran last. If it wrote what etl writes, there is nothing left to add.
    load()
    assert sum(map(client.xlen, client.scan_iter("search_log:*"))) == rows
