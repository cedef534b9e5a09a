"""A table with many indexes, or behind a slow link, is read and written in another way, to the same end."""

import etl
from etl import tuning
from tests.support import dump, on_both, write

MAPPING = """
    table: t
    id: id
    fields: {id: {type: int}, city: {}, code: {}, rank: {type: int}}
    indexes:
      city: {field: city}
      code: {type: unique, field: code}
      rank: {type: range, field: rank}
      feed: {type: list, field: city, order: rank}
"""


@on_both
def test_the_keys_are_the_same(server, client, monkeypatch):
    write("configs/t.yaml", MAPPING)

    def keys_after_each_load():
        with etl.connect(server.url) as store:
            for step in (1, 7):
                rows = "".join(f"{id},c{id * step % 4},u{id + step},{id * step % 9}\n" for id in range(80))
                store.load(write("t.csv", "id,city,code,rank\n" + rows), allow_changes=True)
                yield dump(client)
            store.drop("t")

    usual = [*keys_after_each_load()]
    monkeypatch.setattr(tuning, "MANY_INDEXES", 1)
    monkeypatch.setattr(tuning, "SLOW_LINK_SECONDS", 0)
    monkeypatch.setattr(tuning, "PAGE", 3)
    monkeypatch.setattr(tuning, "COMPARE_BYTES", 200)
    assert [*keys_after_each_load()] == usual


def test_the_steps_do_not_grow_with_each_index_of_words(store, client, monkeypatch):
    monkeypatch.setattr(tuning, "STEP_ROWS", 10)
    rows = [{"id": str(n), "name": "red"} for n in range(90)]

    def sadds(table, indexes):
        words = {f"w{n}": {"type": "words", "field": "name"} for n in range(indexes)}
        mapping = {"table": table, "id": "id", "fields": {"id": {}, "name": {}}, "indexes": words}
        client.config_resetstat()
        store.load(rows, mapping=mapping)
        return client.info("commandstats")["cmdstat_sadd"]["calls"]

    # In each of three steps, an index writes its key and its set of values.
    assert sadds("two", 2) - sadds("one", 1) == 3 * 2
