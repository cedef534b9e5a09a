"""Every test runs in an empty folder, with its own ETL_HOME, against servers that the tests started."""

import gc

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

import etl
from etl import failpoints
from etl.cli import main
from tests.support.hosted import Hosted
from tests.support.servers import RedisCluster, RedisServer

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ETL_HOME", str(tmp_path / ".etl-home"))
    monkeypatch.delenv("REDIS_URL", raising=False)
    monkeypatch.delenv("ETL_NAMESPACE", raising=False)
    monkeypatch.delenv("ETL_CONFIGS", raising=False)
    # A busy machine must not pass for a slow link.
    monkeypatch.setattr("etl.tuning.SLOW_LINK_SECONDS", 60)


@pytest.fixture(scope="session")
def single_server():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def cluster():
    with RedisCluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def serverless():
    with Hosted("serverless") as hosted:
        yield hosted


@pytest.fixture(scope="session")
def sharded():
    with Hosted("sharded") as hosted:
        yield hosted


@pytest.fixture
def server(request, monkeypatch):
    """An empty server, which REDIS_URL names. Mark a test with `on_both` to run it on a cluster too."""
    server = request.getfixturevalue(getattr(request, "param", "single_server"))
    server.client.flushall()
    monkeypatch.setenv("REDIS_URL", server.url)
    yield server
    if isinstance(server, Hosted):
        assert server.take_violations() == []


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture
def store(server):
    with etl.connect(server.url) as store:
        yield store


@pytest.fixture
def cli(server):
    """Runs `etl` in this process. An exception that would have been a traceback fails the test."""

    def run(*arguments, input=None):
        return CliRunner().invoke(
            main, [str(word) for word in arguments], input=input, catch_exceptions=False
        )

    return run


@pytest.fixture
def full_stack():
    """For a test that fills Python's stack. Garbage of earlier tests couldn't be finalized at that depth."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def at_failpoint(monkeypatch):
    """`at_failpoint(name, action)` runs the action whenever the code passes the point of that name."""
    return lambda name, action: monkeypatch.setitem(failpoints.ACTIONS, name, action)
