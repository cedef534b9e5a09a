import pytest

from tests.support.gateway import Gateway
from tests.support.opensearch import OpenSearch


@pytest.fixture(autouse=True)
def no_archive_in_the_environment(monkeypatch):
    for name in ("ETL_ES_URL", "ETL_ES_API_KEY", "ETL_ES_CA"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def opensearch():
    with OpenSearch() as server:
        yield server


@pytest.fixture
def es(opensearch):
    opensearch.empty()
    return opensearch


@pytest.fixture
def gateway(es):
    with Gateway(es.url) as gateway:
        yield gateway


@pytest.fixture
def log(store):
    return store.stream("log")
