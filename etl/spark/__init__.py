"""A Spark data source named `etl`. Only `source`, `schema` and `filters` import pyspark."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from etl.errors import UsageError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

__all__ = ["register"]


def register(spark: "SparkSession") -> None:
    """Let this session read and write `format("etl")`. Its executors need `etl` installed too."""
    if not (find_spec("pyspark") and find_spec("pyarrow")):
        raise UsageError("the Spark data source needs pyspark and pyarrow", hint="Install etl[spark].")
    from etl.spark.source import EtlSource

    spark.dataSource.register(EtlSource)
