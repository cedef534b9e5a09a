"""A write of a few rows finds their places in a long list without reading all of its rows."""

import random

import pytest

from etl import tuning
from tests.support import on_both


def mapping(order):
    return {
        "table": "t",
        "id": "id",
        "fields": {"id": {"type": "int"}, "rank": {"type": "int"}},
        "outputs": {"feed": {"type": "list", "key": "feed", "member": "id", "order": order}},
    }


@on_both
@pytest.mark.parametrize("order", ["rank", "-rank"])
def test_rows_enter_move_and_leave_in_order(store, client, monkeypatch, order):
    monkeypatch.setattr(tuning, "LIST_OUTPUT_READ_WHOLE", 50)
    dice, sign = random.Random(1), -1 if order == "-rank" else 1
    ranks = {id: dice.choice([None, *range(40)]) for id in range(0, 800, 2)}
    store.load([{"id": id, "rank": rank} for id, rank in ranks.items()], mapping=mapping(order))

    def check():
        wanted = sorted(ranks, key=lambda id: (ranks[id] is None, sign * (ranks[id] or 0), id))
        assert client.lrange("feed", 0, -1) == [*map(str, wanted)]

    for rank in [None, -1, 99, *dice.sample(range(40), 8)]:
        ranks[id := dice.randrange(800)] = rank
        store.put("t", {"id": id, "rank": rank}, force=True)
        check()
    store.sql("UPDATE t SET rank = id // 20 WHERE id IN (10, 12, 400, 790)", force=True)
    ranks |= {id: id // 20 for id in (10, 12, 400, 790)}
    check()
    store.delete("t", 20, 22, force=True)
    del ranks[20], ranks[22]
    check()


def test_a_put_reads_few_rows_unless_one_is_gone(store, client):
    store.load([{"id": id, "rank": 2 * id} for id in range(3_000)], mapping=mapping("rank"))
    client.config_resetstat()
    store.put("t", {"id": 5_000, "rank": 1_001}, force=True)
    assert client.lpos("feed", "5000") == 501
    assert client.info("commandstats")["cmdstat_hmget"]["calls"] < 100
    client.delete("t:0")
    store.put("t", {"id": 5_001, "rank": 3}, force=True)
    assert client.lrange("feed", 0, 2) == ["1", "5001", "2"]
