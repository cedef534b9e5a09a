"""Jobs that share their round trips."""

from contextlib import closing

from etl.server.lockstep import in_lockstep
from etl.server.topology import Server
from etl.server.urls import settings_of_url


def test_jobs_that_end_at_once_hold_up_no_others(server, client):
    client.mset({f"k{n}": n for n in range(9)})
    settings = settings_of_url(server.url)
    connection = Server(settings, namespace=None, private=False, named=True, pool_size=1, timeout=10)
    with closing(connection):

        def job(n):
            return str(n) if n < 4 else connection.call("GET", f"k{n}")

        for _ in range(100):
            assert in_lockstep(connection, job, range(9)) == [*"012345678"]
