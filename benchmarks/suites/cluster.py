"""A load into three primaries, beside redis-py's cluster pipeline."""

from dataclasses import replace

from benchmarks.loading import customers
from tests.support.servers import RedisCluster


def run(bench):
    rows = bench.rows(1_000_000)
    shape = customers(bench, rows)
    with RedisCluster() as cluster:
        bench = replace(bench, server=cluster)
        peer = {"cluster pipeline": (lambda: shape.pipeline(bench, "cluster"), 5)}
        bench.compare(
            f"First load into a cluster, {rows:,} rows",
            lambda: shape.load(bench),
            peer,
            before=cluster.client.flushall,
        )
        cluster.client.flushall()
        shape.load(bench)
        sizes = [node.client.dbsize() for node in cluster.primaries]
        bench.limit("The fullest primary, against an even share", max(sizes) * 3 / sum(sizes), 1.2, "×")
