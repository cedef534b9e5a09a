"""`etl stream`"""

import click

from etl.cli.stream.adding import add, load
from etl.cli.stream.archiving import archive
from etl.cli.stream.reading import lengths, read
from etl.cli.usage import Group


@click.group(cls=Group, commands=[add, load, lengths, read, archive])
def stream() -> None:
    """Keep events in Redis Streams, and archive them.

    \b
    Examples:
      etl stream add search_log zip=98168 query="Spilt Light"
      etl stream read search_log --count-by zip
      etl stream archive search_log --es http://localhost:9200 --keep 7d
    """
