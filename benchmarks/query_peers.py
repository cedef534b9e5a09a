"""The hand-written redis-py that queries are timed against. Run as a program, it exports a table."""

import csv
import heapq
import json
import sys
from datetime import date
from decimal import Decimal
from itertools import chain, count
from operator import itemgetter

import redis

FIELDS = ["ID", "Company", "Contact", "Address", "Country", "Title", "Half", "Shop", "Team", "Price", "Day"]
PRICES = "sales-all:price"


class ByHand:
    """What a careful redis-py user writes. It checks neither for writers nor for shared scores."""

    def __init__(self, url):
        self.client = redis.Redis.from_url(url, decode_responses=True, socket_timeout=None)

    def hashes(self, prefix, ids):
        pipeline = self.client.pipeline(transaction=False)
        for id in ids:
            pipeline.hgetall(f"{prefix}:{id}")
        return pipeline.execute()

    def rows(self, ids):
        rows = self.hashes("sale", ids)
        for row in rows:
            row["ID"], row["Price"] = int(row["ID"]), Decimal(row["Price"])
            row["Day"] = date.fromisoformat(row["Day"])
        return rows

    def in_sets(self, *keys, start=0, stop=None):
        ids = self.client.sinter(keys) if len(keys) > 1 else self.client.smembers(keys[0])
        return self.rows(sorted(ids, key=int)[start:stop])

    def range_in_set(self, low, high, key):
        ids = self.client.zrangebyscore(PRICES, low, high)
        present = self.client.smismember(key, ids)
        return self.rows(sorted((id for id, there in zip(ids, present, strict=True) if there), key=int))

    def set_in_range(self, key, low):
        ids = sorted(self.client.smembers(key), key=int)
        scores = self.client.zmscore(PRICES, ids)
        return self.rows([id for id, score in zip(ids, scores, strict=True) if score >= low])

    def dearest_of_small_set(self, key, limit):
        ids = sorted(self.client.smembers(key), key=int)
        pairs = sorted(
            zip(self.client.zmscore(PRICES, ids), ids, strict=True), key=itemgetter(0), reverse=True
        )
        return self.rows([id for _, id in pairs[:limit]])

    def dearest_of_huge_set(self, key, limit):
        """Reads on until the last tie is whole, since a sorted set orders ties as text."""
        found = []
        for start in count(0, 3 * limit):
            page = self.client.zrevrange(PRICES, start, start + 3 * limit - 1, withscores=True)
            present = self.client.smismember(key, [id for id, _ in page])
            found += [(-score, int(id)) for (id, score), there in zip(page, present, strict=True) if there]
            if len(found) >= limit and -page[-1][1] > found[limit - 1][0]:
                return self.rows([id for _, id in sorted(found)[:limit]])
        return None

    def cheapest(self, offset, limit):
        page = self.client.zrange(PRICES, offset, offset + limit - 1, withscores=True)
        pipeline = self.client.pipeline(transaction=False)
        pipeline.zcount(PRICES, "-inf", f"({page[0][1]}")
        before, whole = pipeline.zrangebyscore(PRICES, page[0][1], page[-1][1], withscores=True).execute()
        ordered = sorted((score, int(id)) for id, score in whole)
        return self.rows([id for _, id in ordered[offset - before :][:limit]])

    def count_by(self, values_key, index):
        values = sorted(self.client.smembers(values_key))
        pipeline = self.client.pipeline(transaction=False)
        for value in values:
            pipeline.scard(f"sales-{index}:{value}")
        return dict(sorted(zip(values, pipeline.execute(), strict=True), key=lambda pair: -pair[1]))

    def in_any_set(self, keys, without=None):
        ids = sorted(self.client.sunion(keys), key=int)
        if without:
            present = self.client.smismember(without, ids)
            ids = [id for id, there in zip(ids, present, strict=True) if not there]
        return self.rows(ids)

    def first(self, key, limit):
        return self.rows(heapq.nsmallest(limit, self.client.smembers(key), key=int))

    def in_ranges(self, *ranges):
        pipeline = self.client.pipeline(transaction=False)
        for low, high in ranges:
            pipeline.zrangebyscore(PRICES, low, high)
        return self.rows(sorted(chain.from_iterable(pipeline.execute()), key=int))

    def companies_and_prices(self, key):
        pipeline = self.client.pipeline(transaction=False)
        for id in sorted(self.client.smembers(key), key=int):
            pipeline.hmget(f"sale:{id}", "Company", "Price")
        return [{"Company": company, "Price": Decimal(price)} for company, price in pipeline.execute()]

    def by_company(self, key):
        return sorted(self.in_sets(key), key=itemgetter("Company"))

    def first_by_company(self, keys, limit):
        ids = sorted(self.client.sunion(keys), key=int)
        pipeline = self.client.pipeline(transaction=False)
        for id in ids:
            pipeline.hget(f"sale:{id}", "Company")
        pairs = sorted(zip(pipeline.execute(), ids, strict=True), key=itemgetter(0))
        return self.rows([id for _, id in pairs[:limit]])

    def lines(self, ids):
        rows = self.hashes("line", ids)
        for row in rows:
            row["Order"], row["Line"] = int(row["Order"]), int(row["Line"])
            row["Units"], row["Weight"] = int(row["Units"]), int(row["Weight"])
        return sorted(rows, key=itemgetter("Order", "Line"))

    def lines_of_batch(self, batch):
        return self.lines(self.client.smembers(f"lines-batch:{batch}"))

    def heavy_lines(self, low, high, least_weight):
        ids = self.client.zrangebyscore("lines-all:units", low, high)
        weights = self.client.zmscore("lines-all:weight", ids)
        return self.lines([id for id, weight in zip(ids, weights, strict=True) if weight >= least_weight])

    def wide_rows(self, group):
        return self.hashes("wide", sorted(self.client.smembers(f"wide-group:{group}")))


def export_by_hand(url, ids_key, format):
    """The peer of a whole-table export. It runs as a process, as `etl query` does."""
    peer = ByHand(url)
    ids = sorted(peer.client.smembers(ids_key), key=int)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if format == "csv":
        writer.writerow(FIELDS)
    for start in range(0, len(ids), 2_000):
        pipeline = peer.client.pipeline(transaction=False)
        for id in ids[start : start + 2_000]:
            pipeline.hgetall(f"sale:{id}")
        rows = pipeline.execute()
        if format == "csv":
            writer.writerows(map(itemgetter(*FIELDS), rows))
            continue
        for row in rows:
            row["ID"], row["Price"] = int(row["ID"]), float(row["Price"])
        sys.stdout.write("".join([json.dumps(row) + "\n" for row in rows]))


if __name__ == "__main__":
    export_by_hand(*sys.argv[1:])
