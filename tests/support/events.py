"""Streams as another program would write them."""

from datetime import UTC, datetime, timedelta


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
