"""Streams as another program would write them, and a follower in the background."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from tests.support.servers import wait_until


def day(offset=0):
    return (datetime.now(UTC) + timedelta(days=offset)).date().isoformat()


def ms(moment):
    return round(datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp() * 1000)


def fill(client, date, count, *, name="log", start=0):
    """Add entries, eleven to a millisecond so that ids don't sort as text, and return them."""
    entries = [(f"{ms(date) + n // 11}-{n % 11}", {"n": str(n)}) for n in range(start, start + count)]
    pipeline = client.pipeline(transaction=False)
    for id, fields in entries:
        pipeline.xadd(f"{name}:{date}", fields, id=id)
    pipeline.execute()
    return entries


@contextmanager
def following(stream, url, **options):
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        done = pool.submit(stream.follow, url, stop=stop, **options)
        try:
            yield done
        finally:
            stop.set()
            done.result(60)


def wait_for_copies(es, count):
    def copied():
        es.ask("POST", "_refresh", may_be_unavailable=True)
        # An index that is only just being made can't be searched yet.
        return es.ask("GET", "log*/_count", may_be_unavailable=True).get("count") == count

    wait_until(copied, 60)
