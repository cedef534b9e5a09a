"""What the stream commands share."""

import click

from etl.cli.connecting import open_store
from etl.cli.options import combined
from etl.cli.terminal import say
from etl.streams.model import Elasticsearch
from etl.streams.stream import Stream

archive_options = combined(
    click.option(
        "--es",
        metavar="URL",
        envvar="ETL_ES_URL",
        help="Elasticsearch or OpenSearch. Sign in with USER:PASSWORD@ or ETL_ES_API_KEY. [env: ETL_ES_URL]",
    ),
    click.option("--es-ca", metavar="FILE", help="Trust this certificate authority. [env: ETL_ES_CA]"),
)


def open_stream(name: str, url: str | None, namespace: str | None, *, quiet: bool = False) -> Stream:
    return open_store(url, namespace, quiet=quiet).stream(name, notify=None if quiet else say)


def archive_at(url: str | None, ca: str | None) -> Elasticsearch | None:
    return None if url is None else Elasticsearch(url, ca=ca)
