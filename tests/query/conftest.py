import pytest

from tests.support import write

PEOPLE = """
    id,name,country,title,balance,born,seen
    1,Ada,France,Owner,-5.50,1990-01-01,2024-03-31T23:30:00Z
    2,Bo,France,Sales Agent,15,1985-06-30,2024-04-01T00:00:00Z
    3,=1+1,Spain,Owner,20.00,,
    10,東京,France,Owner,17.5,2000-02-29,2024-03-01T08:00:00Z
    11,-x,,Owner,,1970-01-01,
"""
MAPPING = """
    table: people
    id: id
    fields:
      id: {type: int}
      name: {}
      country: {}
      title: {}
      balance: {type: decimal}
      born: {type: date}
      seen: {type: datetime}
    indexes:
      country: {field: country}
      title: {field: title, spaces: "."}
      balance: {field: balance, type: range}
      last-seen: {field: seen, type: range}
"""


@pytest.fixture
def load_people():
    def load(store, mapping=MAPPING, **options):
        store.load(write("people.csv", PEOPLE), mapping=write("people.yaml", mapping), **options)
        return store

    load.mapping = MAPPING
    return load


@pytest.fixture
def people(store, load_people):
    """A store with the table `people`."""
    return load_people(store)


@pytest.fixture
def calls(client):
    """Runs a function, and gives how often the server ran each command meanwhile."""

    def during(work):
        client.config_resetstat()
        work()
        stats = {name.removeprefix("cmdstat_"): s["calls"] for name, s in client.info("commandstats").items()}
        return {name: n for name, n in stats.items() if not name.startswith(("config", "hello"))}

    return during
