"""A ratio means something only if both sides do the same work."""

from benchmarks.harness import Bench
from benchmarks.loading import customers
from tests.support import dump


def test_the_load_peers_write_the_keys_that_etl_writes(server, client, tmp_path):
    bench = Bench(server, tmp_path, 1, 1)
    shape = customers(bench, 200)
    shape.load(bench)
    (ids,) = client.keys("etl:t:ids:*")
    ours = dump(client), client.smembers(ids)
    for peer in (lambda: shape.script(bench), lambda: shape.pipeline(bench), shape.replay(bench)):
        client.flushall()
        peer()
        assert (dump(client), client.smembers(ids)) == ours
