import textwrap

import pytest

from tests.support import write


class Things:
    """Loads the table `t`, from lines with ` / ` between them, and reads it with plain commands."""

    def __init__(self, store, client):
        self.store, self.client = store, client

    def map(self, fields, more="", id="id", table="t"):
        text = f"table: {table}\nsource: {table}*\nid: {id}\nfields: {{{fields}}}\n{textwrap.dedent(more)}"
        write(f"configs/{table}.yaml", text)

    def load(self, lines, table="t", **options):
        return self.load_files({f"{table}.csv": lines}, **options)

    def load_files(self, texts, **options):
        paths = [write(name, lines.replace(" / ", "\n") + "\n") for name, lines in texts.items()]
        return self.store.load(*paths, **{"allow_deletes": True, **options}).tables[0]

    def column(self, name, table="t"):
        keys = self.client.keys(f"{table}:*")
        return {key.partition(":")[2]: self.client.hget(key, name) for key in keys}

    def refusal(self, lines, error, **options):
        with pytest.raises(error) as caught:
            self.load(lines, **options)
        return str(caught.value)


@pytest.fixture
def t(store, client):
    return Things(store, client)
