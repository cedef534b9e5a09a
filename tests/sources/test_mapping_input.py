import os
import threading
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("input", "message"),
    [
        ("{}", "takes one of file, database and command"),
        ("{file: a.csv, command: cat a.csv}", "takes one of file, database and command"),
        ("{database: shop.db}", "takes one of query and table"),
        ("{database: shop.db, table: t, query: select 1}", "takes one of query and table"),
        ("{file: a.csv, table: t}", "input.table is only for a database"),
        ("{database: shop.db, query: 'select ${DAY}'}", "input.query can't hold a variable"),
        ("{command: x, timeout: soon}", "is not a length of time"),
        ("{comand: x}", "Did you mean command?"),
        ("[a.csv, b.csv]", "input takes text, not a list"),
    ],
)
def test_a_wrong_input_is_reported_with_its_line(cli, configure, input, message):
    configure(f"input: {input}")
    result = cli("load", "--all")
    assert (result.exit_code, "line 4" in result.stderr, message in result.stderr) == (2, True, True)


@pytest.mark.parametrize("input", ["'-'", "postgresql://ann:sesame@127.0.0.1:1/shop"])
def test_a_plain_input_is_a_file(cli, configure, input):
    configure(f"input: {input}")
    result = cli("load", "--all")
    assert (result.exit_code, "`input` names" in result.stderr, "sesame" in result.output) == (2, True, False)


def test_a_local_pattern_counts_from_the_project_and_takes_only_data(configure, store, monkeypatch):
    Path("a [1]").mkdir()
    monkeypatch.chdir("a [1]")
    configure("input: in/*/items*", "files: parts")
    names = ["x/items.csv", "y/items-2.csv", "y/items.csv.tmp", "y/items.rejects.csv", ".z/items.csv"]
    for id, name in enumerate(names):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_text(f"id,name\n{id},tea\n")
    monkeypatch.chdir("..")
    store.load(all=True, configs="a [1]/configs")
    assert store.query_ids("items") == ["0", "1"]


def test_a_named_mapping_that_can_t_be_read_shows_in_the_status(loaded, configure, fails):
    configure("inptu: items.csv")
    fails(2, "inptu", "--mapping", "configs/items.yaml")


def test_a_named_pipe_is_waited_for_only_until_the_timeout(cli, store, configure):
    os.mkfifo("items.csv")
    configure("input: {file: items.csv, timeout: 0.2s}")
    result = cli("load", "--all")
    assert result.exit_code == 1 and "no data came for" in result.stderr
    writer = threading.Thread(target=Path("items.csv").write_text, args=["id,name\n1,tea\n"], daemon=True)
    writer.start()
    assert store.load(all=True, fetch_timeout="1m").added == 1


@pytest.mark.parametrize("flags", [["--all"], ["--table", "items"]])
def test_status_shows_why_a_first_load_failed(cli, client, store, configure, flags):
    configure("input: {command: cat items.csv}")
    assert cli("load", *flags).exit_code == 1
    [status] = store.status(all=True)
    assert status.state == "missing" and "exited with 1" in status.runs[0].error
    assert store.status() == []
    Path("items.csv").write_text("id,name\n1,tea\n")
    assert cli("load", *flags).exit_code == 0
    assert [(it.state, len(it.runs)) for it in store.status(all=True)] == [("ok", 1)]
    store.drop("items")
    assert client.keys() == []
