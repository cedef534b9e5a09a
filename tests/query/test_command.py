import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from etl.cli import main
from tests.support import SAMPLES, write


def complete(line):
    """What bash would be offered at the end of `line`."""
    words = len(shlex.split(line)) - (not line.endswith(" "))
    env = {"_ETL_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(words)}
    result = CliRunner().invoke(main, env=env, prog_name="etl", catch_exceptions=False)
    assert result.stderr == ""
    return [row.removeprefix("plain,") for row in result.stdout.splitlines() if row]


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("--country France --title Owner --ids", "1 10"),
        ("--ids --country Spain people --country=France", "1 2 3 10"),
        ("--not-country France --ids", "3 11"),
        ("--balance=-6.. --sort -balance --limit 2 --ids", "3 10"),
        ("--balance -6..-5 --ids", "1"),
        ("--sort=-balance --ids", "3 10 2 1 11"),
        ("--sort country --sort -balance --ids", "10 2 1 3 11"),
        ("--sort -title,-id --ids", "2 11 10 3 1"),
        ("--country -x --count", "0"),
        ("--country=--count --count", "0"),
        ("--count", "5"),
        ("--count-by country --format csv", "country,count France,3 Spain,1 ,1"),
        ("--balance '<0' --fields NAME,balance --fields id --format csv", "name,balance,id Ada,-5.50,1"),
        ("--country Spain --ids --format jsonl", '{"id":"3"}'),
    ],
)
def test_flags(people, cli, line, printed):
    result = cli("query", *shlex.split(line))
    assert (result.exit_code, result.stdout.split()) == (0, printed.split())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--country ''", "--country is empty"),
        ("--country --count", "--country needs a value"),
        ("--cuont", "Did you mean --count?"),
        ("--json", "--format json"),
        ("--contry France", "Did you mean --country?"),
        ("people --title Sales Agent", "Quote a value"),
        ("poeple", "Did you mean people?"),
        ("--count-by country --count-by title", "more than once"),
        ("--limit 1 --limit 2", "more than once"),
        ("--sort name --sort -name", "both directions"),
        ("--country A..M", "country is text"),
        ("--not-country '>4000' --count", "country is text"),
        ("--name 4000..", "name is text"),
        ("--count --limit 0", "can't be used with --limit"),
    ],
)
def test_wrong_usage(people, cli, line, message):
    result = cli("query", *shlex.split(line))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_the_table_is_the_one_that_fits_or_the_default(people, cli):
    people.load(SAMPLES / "customers.csv", SAMPLES / "products.csv")
    assert "Company" in cli("query", "--country", "France").stdout
    assert "Ada" in cli("query", "--country", "France", "--sort", "born").stdout
    assert "UnitPrice" in cli("query", "--price", "15..20").stdout
    assert "fits several tables" in cli("query").stderr
    assert "products: --price" in cli("query", "--price", "1", "--country", "France").stderr


def test_a_value_that_no_row_has_gets_a_suggestion(people, cli):
    result = cli("query", "--country", "frnace", "--format", "json")
    assert (result.exit_code, result.stdout) == (0, "[]\n")
    assert "did you mean France?" in result.stderr
    assert cli("query", "--country", "Spain", "--title", "Sales Agent").stderr == ""


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ('--name Ada --name "it\'s $HOME" --country France --fields id', [{"id": 1}]),
        ("--born 1980-01-01.. --not-balance ..0 --sort -born --fields id", [{"id": 10}, {"id": 2}]),
        ("--not-name Bo --count-by title", [{"title": "Owner", "count": 4}]),
    ],
)
def test_a_flag_with_no_index_gets_sql_that_answers(people, cli, line, answer):
    result = cli("query", *shlex.split(line), "--format", "json")
    assert result.exit_code == 2
    assert "--country, --title, --balance, --last-seen" in result.stderr
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = result.stderr.splitlines()[-1]
    printed = subprocess.check_output(command, shell=True, env=os.environ | {"PATH": path})
    assert json.loads(printed) == answer


def test_that_command_quotes_names_that_need_it(store, cli):
    mapping = write("order.yaml", "{table: order, id: id, fields: {id: {}, from: {}, unit price: {}}}")
    store.load(write("order.csv", "id,from,unit price\n1,a,x\n2,b,x\n"), mapping=mapping)
    hint = cli("query", "order", "--from", "b", "--unit-price", "x", "--ids", "--format", "csv").stderr
    assert cli(*shlex.split(hint.splitlines()[-1])[1:]).stdout == "id\n2\n"


def test_that_command_never_holds_a_password(people, server, client, cli):
    client.execute_command("ACL", "SETUSER", "asker", "on", ">hunter2", "~*", "+@read")
    result = cli("query", "--name", "Bo", "--url", server.url.replace("//", "//asker:hunter2@"))
    client.execute_command("ACL", "DELUSER", "asker")
    assert result.stderr.endswith("--url URL\n")


def test_text_that_looks_like_a_range_finds_the_rows_that_have_it(people, cli):
    people.put("people", {"id": 2, "country": "1..5"}, force=True)
    assert cli("query", "--country", "1..5", "--ids").stdout == "2\n"
    assert cli("query", "--country", "<none>", "--count").stdout == "0\n"
    assert people.sql("select id from people where country = '2..6'") == []


TAGGED = "{table: t, id: id, fields: {id: {}, tags: {}}, indexes: {NAME: {field: tags, split: ;}}}"


def load_tagged(store, index):
    rows = "id,tags\n1,red;blue\n2,red\n3,blue;green;red\n4,\n"
    store.load(write("t.csv", rows), mapping=write("t.yaml", TAGGED.replace("NAME", index)))


def test_all_requires_every_value_of_a_split_index(store, cli):
    load_tagged(store, "tag")
    assert cli("query", "--all-tag", "red", "--all-tag", "blue", "--ids").stdout == "1\n3\n"
    assert store.query_ids("t", {"all_tag": ["red", "blue"], "not_tag": "green"}) == ["1"]


@pytest.mark.parametrize("index", ["all-tags", "output"])
def test_a_stored_index_keeps_its_flag_when_the_command_gains_one(store, cli, index):
    load_tagged(store, index)
    assert cli("query", "t", f"--{index}", "green", f"--{index}", "blue", "--ids").stdout == "1\n3\n"


def test_explain_shows_commands_and_sizes(people, cli):
    printed = cli("query", "--country", "France", "--title", "Owner", "--explain").stdout
    assert "3  --country" in printed
    assert "SCARD people-country:France" in printed
    assert "HMGET people:ID id name" in printed


def test_help_lists_a_tables_flags(people, cli):
    for line in (["people", "--help"], ["--help", "people"]):
        printed = cli("query", *line).stdout
        assert "--country VALUE" in printed
        assert "--balance RANGE" in printed


def test_completion(people):
    assert complete("etl query p") == ["people"]
    assert complete("etl query --cou") == ["--country", "--count", "--count-by"]
    assert complete("etl query people --not-t") == ["--not-title"]
    assert complete("etl query --country ") == ["France", "Spain"]
    assert complete("etl query --fields id,b") == ["id,balance", "id,born"]


def test_help_and_completion_start_no_server():
    for line in (["--help"], ["people", "--help"]):
        result = CliRunner().invoke(main, ["query", *line])
        assert (result.exit_code, "--count-by" in result.stdout) == (0, True)
    assert complete("etl query ") == []
    assert not Path(os.environ["ETL_HOME"]).exists()


def test_it_imports_nothing_heavy(people):
    command = [sys.executable, "-X", "importtime", "-m", "etl", "query", "--country", "France"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "redis" in imported
    assert not imported & {"duckdb", "sqlglot", "yaml", "tqdm"}
