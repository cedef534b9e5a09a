"""Ten million rows against one million. It runs once, whatever --rounds says, and Redis needs about 7 GB."""

import time

from benchmarks.loading import customers


def run(bench):
    measured = {}
    for size in (1_000_000, 10_000_000):
        rows = bench.rows(size)
        shape = customers(bench, rows)
        bench.server.client.flushall(asynchronous=False)
        for work in ("load", "reload"):
            start = time.perf_counter()
            peak = shape.load(bench)
            measured.setdefault(work, []).append(((time.perf_counter() - start) / rows, peak))
    for work, ((small, _), (large, peak)) in measured.items():
        bench.limit(
            f"Time per row of a {work} of {rows:,} rows ({large * rows:.0f} s), against a tenth",
            large / small,
            1.3,
            "×",
        )
        bench.limit("Its peak memory", peak, 1500, "MB")
