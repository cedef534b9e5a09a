"""`etl stream archive` beside opensearch-py, by request and by its bulk helper."""

import importlib.util
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

import etl
from benchmarks import searches
from benchmarks.harness import Bench, print_row
from tests.support import opensearch

KEY = f"search_log:{searches.START.date()}"
INDEX = KEY.replace(":", "-")
_PAGE = 5_000


def run(bench: Bench) -> None:
    if not opensearch.HOME or not importlib.util.find_spec("opensearchpy"):
        print_row("Archive", "skipped: needs ETL_OPENSEARCH_HOME and opensearch-py", "", "", "")
        return
    from opensearchpy import OpenSearch, helpers

    redis = bench.server.client
    with opensearch.OpenSearch() as server, etl.connect(bench.server.url) as store:
        client = OpenSearch(server.url, timeout=120)
        stream = store.stream("search_log")

        def documents() -> Iterator[tuple[str, dict[str, str]]]:
            after = "-"
            while page := redis.xrange(KEY, after, count=_PAGE):
                for id, fields in page:
                    at = datetime.fromtimestamp(int(id.partition("-")[0]) / 1000, UTC)
                    yield id, {"@timestamp": at.isoformat(), **fields}
                after = f"({page[-1][0]}"

        def one_by_one() -> None:
            for id, document in documents():
                client.index(index=INDEX, id=id, body=document)
            finish()

        def bulk_helper() -> None:
            helpers.bulk(client, ({"_index": INDEX, "_id": id, "_source": d} for id, d in documents()))
            finish()

        def finish() -> None:
            client.indices.refresh(index=INDEX)
            redis.delete(KEY)

        def compare(rows: int, name: str, peer: Callable[[], None], target: float) -> None:
            file = searches.write_searches(bench.folder / f"searches-{rows}-one-day.csv", rows, days=1)

            def reset() -> None:
                server.empty()
                redis.flushall()
                stream.load(file, time="searched_at")

            def archive() -> None:
                assert stream.archive(server.url)[0].entries == rows

            # Java compiles as it runs, which would count against whoever went first.
            for warm_up in (bulk_helper, archive):
                reset()
                warm_up()
            bench.compare(f"Archive, {rows:,} events", archive, {name: (peer, target)}, before=reset)

        compare(bench.rows(200_000), "Bulk helper", bulk_helper, 1.0)
        compare(bench.rows(20_000), "One request each", one_by_one, 20.0)
