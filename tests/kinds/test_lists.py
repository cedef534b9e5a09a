"""Writes of single rows keep a list in order, whichever way they edit it, at a cost that stays small."""

import random

import pytest

from etl import tuning
from tests.load.model import write_rows
from tests.support import write

MAPPING = """
    table: t
    id: id
    mode: merge
    max_deletes: 100%
    fields: {id: {type: int}, feed: {}, rank: {type: int}}
    indexes: {feed: {field: feed, type: list, order: rank}}
"""


def load(store, ranks):
    write("configs/t.yaml", MAPPING)
    rows = [{"id": id, "feed": "a", "rank": rank} for id, rank in ranks.items()]
    store.load(write_rows(rows, "t.csv", ["id", "feed", "rank"]))


def in_order(ranks):
    return [str(id) for id in sorted(ranks, key=lambda id: (ranks[id], id))]


def calls(client, command):
    return client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


@pytest.mark.parametrize(
    ("read_whole", "walked", "edits"),
    [(0, 10**9, "linsert"), (0, 0, "ltrim"), (10**9, 0, "ltrim")],
    ids=["in place", "searched", "read whole"],
)
def test_any_mix_of_moves_and_deletes_leaves_the_order_right(
    store, client, monkeypatch, read_whole, walked, edits
):
    monkeypatch.setattr(tuning, "LIST_READ_WHOLE", read_whole)
    monkeypatch.setattr(tuning, "LIST_WALK_MEMBERS", walked)
    monkeypatch.setattr(tuning, "PAGE", 7)
    chance = random.Random(1)
    ranks = {id: chance.randrange(20) for id in range(40)}
    load(store, ranks)
    client.config_resetstat()
    for round in range(12):
        order = [int(id) for id in in_order(ranks)]
        ids = chance.choice([order[:3], order[-3:], order[5:9], chance.sample(order, 6)])
        if round % 3 == 2:
            store.delete("t", *ids)
            ranks = {id: rank for id, rank in ranks.items() if id not in ids}
        else:
            store.sql(f"UPDATE t SET rank = (id * {round + 3}) % 23 WHERE id IN {tuple(ids)}")
            ranks |= {id: id * (round + 3) % 23 for id in ids}
        assert client.lrange("t-feed:a", 0, -1) == in_order(ranks)
    assert calls(client, edits)


@pytest.mark.parametrize(("where", "pushes"), [("id >= 29700", 0), ("id < 300", 0), ("id % 100 = 50", 30)])
def test_deleting_many_rows_does_not_walk_a_long_list_for_each(store, client, where, pushes):
    load(store, {id: id for id in range(30_000)})
    kept = [str(row["id"]) for row in store.sql(f"SELECT id FROM t WHERE NOT ({where}) ORDER BY id")]
    client.config_resetstat()
    store.sql(f"DELETE FROM t WHERE {where}")
    assert (calls(client, "lrem"), calls(client, "ltrim"), calls(client, "rpush")) == (0, 1, pushes)
    assert len(kept) == 29_700 and client.lrange("t-feed:a", 0, -1) == kept


def test_round_trips_do_not_grow_with_the_rows_that_move(store, client):
    load(store, {id: id for id in range(20_000)})

    def trips(rows):
        before = client.info("stats")["total_reads_processed"]
        store.sql(f"UPDATE t SET rank = (rank * 7919 + 5000) % 20000 WHERE id IN {(*range(rows), -1)}")
        return client.info("stats")["total_reads_processed"] - before

    # A search of this list has at most 16 rounds of two round trips. Getting past 50 rows that leave takes 6.
    trips(1)
    assert trips(50) <= trips(1) + 2 * 16 + 6


def test_a_row_finds_its_place_in_long_lists_in_a_few_shared_round_trips(store, client):
    indexes = {f"by{n}": {"field": "feed", "type": "list", "order": f"r{n}"} for n in range(4)}
    fields = {"id": {"type": "int"}, "feed": {}} | {f"r{n}": {"type": "int"} for n in range(4)}
    rows = [dict.fromkeys(fields, 2 * id) | {"feed": "a"} for id in range(3_000)]
    store.load(rows, mapping={"table": "t", "id": "id", "fields": fields, "indexes": indexes})

    def trips(id, rank):
        before = client.info("stats")["total_reads_processed"]
        store.put("t", {"id": id, "feed": "a"} | {f"r{n}": rank + 2 * n for n in range(4)}, force=True)
        return client.info("stats")["total_reads_processed"] - before

    trips(7_001, 7_001)
    # Three rounds of two round trips tell 16 * 16 * 16 places apart.
    assert trips(1, 1_001) <= trips(7_003, 8_001) + 6
    assert [client.lpos(f"t-by{n}:a", "1") for n in range(4)] == [501, 502, 503, 504]


def test_round_trips_do_not_grow_with_the_lists_that_change(store, client):
    write("configs/t.yaml", MAPPING)
    rows = [{"id": id, "feed": f"f{id % 40}", "rank": id} for id in range(400)]
    store.load(write_rows(rows, "t.csv", ["id", "feed", "rank"]))

    def trips(rows):
        before = client.info("stats")["total_reads_processed"]
        store.sql(f"UPDATE t SET rank = rank + 1000 WHERE id IN {(*range(rows), -1)}")
        return client.info("stats")["total_reads_processed"] - before

    trips(1)
    # The server reads a long request in several parts.
    assert trips(40) <= trips(1) + 5
    for feed in range(40):
        assert client.lrange(f"t-feed:f{feed}", 0, -1) == [*map(str, range(feed + 40, 400, 40)), str(feed)]
