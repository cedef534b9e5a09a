"""A Spark write beside `foreachPartition` with a redis-py pipeline that writes the same keys."""

import importlib.util
import os
import sys
from pathlib import Path

import etl
from benchmarks import northwind
from benchmarks.harness import Bench, print_row
from etl.table.mappings import read_mapping
from tests.support import dump

MAPPING = Path(__file__).parents[2] / "configs/customers.yaml"
_PIPELINE_ROWS = 1_000
_WARM_UP_ROWS = 2_000


def run(bench: Bench) -> None:
    if not importlib.util.find_spec("pyspark"):
        print_row("Spark write", "skipped: needs pyspark", "", "", "")
        return
    from pyspark.sql import SparkSession

    rows, url, client = bench.rows(1_000_000), bench.server.url, bench.server.client
    file = bench.folder / f"spark-customers-{rows}.csv"
    if not file.exists():
        northwind.write_table("customers", file, rows)
    fields = list(read_mapping(MAPPING).fields)

    def pipeline(partition) -> None:
        import redis

        with redis.Redis.from_url(url) as server:
            pipe = server.pipeline(transaction=False)
            for number, row in enumerate(partition, 1):
                values = {name: text for name, text in zip(fields, row, strict=True) if text is not None}
                id = values["ID"]
                pipe.hset(f"customer:{id}", mapping=values)
                pipe.sadd(f"customer-country:{values['Country']}", id)
                pipe.sadd(f"customer-contacttitle:{values['ContactTitle'].replace(' ', '.')}", id)
                if number % _PIPELINE_ROWS == 0:
                    pipe.execute()
            pipe.execute()

    def save(frame) -> None:
        frame.write.format("etl").options(url=url, mapping=str(MAPPING), create="true").mode("append").save()

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    builder = SparkSession.builder.master("local[2]").config("spark.driver.memory", "2g")
    builder = builder.config("spark.ui.enabled", "false").config("spark.ui.showConsoleProgress", "false")
    with builder.getOrCreate() as spark:
        etl.spark.register(spark)
        frame = spark.read.csv(str(file), header=True, nullValue="NULL", escape='"').repartition(2).cache()
        frame.count()
        # This starts both sides' Python workers, and shows that they write the same.
        sample = frame.limit(_WARM_UP_ROWS).repartition(2).localCheckpoint()
        sample.foreachPartition(pipeline)
        expected = dump(client)
        client.flushall()
        save(sample)
        assert dump(client) == expected
        peers = {"foreachPartition": (lambda: frame.foreachPartition(pipeline), 2.0)}
        bench.compare(f"Spark write, {rows:,} rows", lambda: save(frame), peers, before=client.flushall)
