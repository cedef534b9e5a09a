"""The words and prefix indexes, and the folding that both rely on."""

import random
import unicodedata

import duckdb
import pytest

from etl import tuning
from etl.errors import ServerError, UsageError
from etl.values.folding import fold, fold_sql, words_of, words_of_each, words_sql
from tests.load.model import write_rows
from tests.support import on_both, write

MAPPING = """
table: t
id: id
fields: {id: {type: int}, name: {}}
indexes:
  words: {type: words, field: name}
  starts: {type: prefix, field: name}
"""


def load(store, names):
    write("configs/t.yaml", MAPPING)
    store.load(
        write_rows([{"id": str(n), "name": it} for n, it in enumerate(names)], "t.csv", ["id", "name"])
    )


def ids(store, **filters):
    found = [row["id"] for row in store.query("t", filters)]
    assert store.count("t", filters) == len(found)
    return found


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Crème BRÛLÉE, 2-pack (crème)", ["creme", "brulee", "2", "pack"]),
        ("Straße Łódź Søren İSTANBUL", ["strasse", "lodz", "soren", "istanbul"]),
        ("l’eau—«ΟΔΌΣ»™ 🙂a_b", ["l", "eau", "οδοσ", "a", "b"]),
        ("が か、किताब 한글", ["が", "か", "किताब", "한글"]),
        ("Men's T_shirt\t2", ["men", "s", "t", "shirt", "2"]),
        ("?!", []),
    ],
)
def test_words_ignore_case_accents_and_punctuation(text, words):
    assert words_of(text) == words
    assert [*map(set, words_of_each([None, text, "A b"]))] == [set(), set(words), {"a", "b"}]


def test_python_and_sql_fold_every_character_alike():
    known = [it for it in map(chr, range(1, 0x1FB00)) if unicodedata.category(it) not in ("Cn", "Cs", "Co")]
    texts = [unicodedata.normalize("NFC", "aÉ".join(known[at : at + 30])) for at in range(0, len(known), 30)]
    query = f"SELECT text, {fold_sql('text')}, {words_sql('text')} FROM (SELECT unnest(?) AS text)"
    for text, folded, words in duckdb.execute(query, [texts]).fetchall():
        assert (folded, sorted(words)) == (fold(text), sorted(words_of(text)))


@on_both
@pytest.mark.parametrize("paged", [False, True])
def test_queries_match_a_model(store, monkeypatch, paged):
    if paged:
        for name in ("PAGE", "QUERY_SAMPLE", "QUERY_SAMPLE_ALONE"):
            monkeypatch.setattr(tuning, name, 2)
    chance = random.Random(3)
    spellings = {"red": "RÉD", "re": "Re", "kettle": "kettle", "mug": "Mug", "blue": "blüe"}
    rows = [chance.sample([*spellings], chance.randint(0, 3)) for _ in range(80)]
    load(store, [", ".join(map(spellings.get, row)) or None for row in rows])
    for _ in range(25):
        groups = [
            chance.sample([*spellings, "pan"], chance.randint(1, 2)) for _ in range(chance.randint(1, 2))
        ]
        starts = chance.sample(["r", "RE", "red, k", "blu", "x"], chance.randint(1, 2))
        texts = [" ".join(group).upper() for group in groups]
        having = {n for n, row in enumerate(rows) if any(set(group) <= set(row) for group in groups)}
        starting = {n for n, row in enumerate(rows) if ", ".join(row).startswith((*map(str.lower, starts),))}
        assert ids(store, words=texts) == sorted(having)
        assert ids(store, starts=starts) == sorted(starting)
        assert ids(store, words=texts, not_starts=starts) == sorted(having - starting)
        assert ids(store, not_words=texts, starts=starts) == sorted(starting - having)
    assert store.count_by("t", "words") == {word: sum(word in row for row in rows) for word in spellings}


def test_an_application_reads_the_keys_with_plain_commands(store, client):
    load(store, ["Wireless Mouse", "Wire*", "Red wire", "Wis"])
    assert client.sinter("t-words:red", "t-words:wire") == {"2"}
    assert client.zrangebylex("t-all:starts", b"[wir", b"[wir\xff") == ["wire*\x001", "wireless mouse\x000"]
    assert ids(store, starts="wire*") == [1]


def test_sql_does_not_take_either_for_an_index_of_whole_values(store):
    load(store, ["Red", "red", "Red kettle"])
    assert store.sql("SELECT id FROM t WHERE name = 'Red'") == [{"id": 0}]


@pytest.mark.parametrize(("key", "flag"), [("t-words:red", "words"), ("t-all:starts", "starts")])
def test_a_lost_key_is_noticed(store, client, cli, key, flag):
    load(store, ["Red kettle"])
    assert cli("status").exit_code == cli("query", "t", f"--{flag}", "red k", "--explain").exit_code == 0
    client.delete(key)
    with pytest.raises(ServerError, match="damaged"):
        store.query("t", {flag: "red kettle"})


def test_punctuation_alone_is_refused(store):
    load(store, ["Red kettle", "?!"])
    with pytest.raises(UsageError, match="has no word"):
        store.query("t", {"words": "?!"})


def test_a_reload_writes_only_the_words_that_differ_with_one_command_for_each(store, client, monkeypatch):
    monkeypatch.setattr(tuning, "STEP_ROWS", 10)
    load(store, [f"own{n} red kettle" for n in range(30)])
    client.config_resetstat()
    load(store, [f"own{n} blue kettle" for n in range(30)])
    calls = {name: it["calls"] for name, it in client.info("commandstats").items()}
    # Beside the word's own key, these write the indexes' sets of values, and the list of tables.
    assert (calls["cmdstat_sadd"], calls["cmdstat_srem"]) == (1 + 3, 1 + 1)
    assert store.count("t", {"words": "blue kettle"}) == 30 and not client.exists("t-words:red")
