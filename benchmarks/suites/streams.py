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

    def load() -> None:
        bench.etl("stream", "load", "search_log", file, "--time", "searched_at")

    def script() -> None:
        with subprocess.Popen([sys.executable, searches.__file__, file], stdout=subprocess.PIPE) as printer:
            run_process(["redis-cli", "-p", str(bench.server.port), "--pipe"], stdin=printer.stdout)

    bench.compare(f"Stream load, {rows:,} events", load, {"Script": (script, 2.0)}, before=client.flushall)

    # The script ran last. If it wrote what etl writes, there is nothing left to add.
    load()
    assert sum(map(client.xlen, client.scan_iter("search_log:*"))) == rows
