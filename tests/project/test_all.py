"""`--all` takes every mapping of a project that has an input."""

import json
import os
import shutil
import sqlite3
from pathlib import Path

import msgspec
import pytest

import etl
from etl.mapping.parse import bundled_paths
from etl.table.mappings import read_mapping
from tests.support import ROOT, SAMPLES, dump, on_both, write
from tests.support.file_servers import WebServer

ORDERS = "id,customer,total\n1,ann,10\n2,bob,20\n"


@pytest.fixture
def shop():
    """A project in which the first mapping needs the last one's table."""
    write("exports/o.csv", ORDERS)
    write("exports/c.csv", "id,city\nann,Lyon\nbob,Pune\n")
    write(
        "configs/a-orders.yaml",
        """
        table: orders
        id: id
        input: exports/o.csv
        fields:
          id: {type: int}
          customer: {references: people}
          city: {lookup: people.city, by: customer}
          total: {type: int}
        """,
    )
    write("configs/notes.yaml", "table: notes\nid: id\nfields: {id: }\n")
    write("configs/people.yaml", "table: people\nid: id\ninput: exports/c.csv\nfields: {id: , city: }\n")


def tables(result):
    assert result.exit_code == 0, result.output
    return [json.loads(line)["table"] for line in result.stdout.splitlines()]


def states(cli, *words):
    rows = map(json.loads, cli("status", "--json", *words).stdout.splitlines())
    return {row["table"]: row["state"] for row in rows}


@on_both
def test_all_tables_load_in_dependency_order(cli, store, shop):
    assert tables(cli("load", "--all", "--json")) == ["people", "orders"]
    assert store.get("orders", 2) == {"id": 2, "customer": "bob", "city": "Pune", "total": 20}
    assert cli("verify", "--all").exit_code == 0
    write("exports/o.csv", ORDERS.replace("20", "21"))
    assert cli("verify", "--all").exit_code == 7
    assert store.load(all=True, dry_run=True).changed == 1
    assert [(it.table, it.changed) for it in store.load(all=True)] == [("people", 0), ("orders", 1)]
    assert store.verify(all=True).equal


def test_nothing_is_written_if_the_last_table_is_bad(cli, client, shop):
    write("exports/o.csv", ORDERS + "3,nobody,30\n")
    result = cli("load", "--all")
    assert (result.exit_code, "exports/o.csv, line 4" in result.stderr) == (3, True)
    assert dump(client, own_keys=True).keys() == {"etl:orders:failure", "etl:people:failure"}


def test_table_picks_some(cli, store, shop):
    assert tables(cli("load", "--all", "--table", "people", "--json")) == ["people"]
    assert tables(cli("load", "--all", "--table", "orders", "--table", "people", "--json")) == [
        "people",
        "orders",
    ]
    assert tables(cli("verify", "--all", "--table", "orders,people", "--json")) == ["people", "orders"]
    assert [it.table for it in store.load(all=True, table=["orders"])] == ["orders"]


def test_one_table_loads_from_its_own_input(cli, store, shop, monkeypatch):
    assert tables(cli("load", "--table", "people", "--json")) == ["people"]
    write("exports/p.yaml", "table: near\nid: id\ninput: c.csv\nfields: {id: }\n")
    monkeypatch.chdir("exports")
    assert store.load(mapping="../configs/a-orders.yaml").added == 2
    monkeypatch.chdir("..")
    assert store.load(mapping="exports/p.yaml", table="far")["far"].added == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "no file was given"),
        ("--all exports/o.csv", "--all takes no file"),
        ("--all --mapping configs/people.yaml", "--all can't be used with --mapping"),
        ("--all --table pepole", "Did you mean people?"),
        ("--all --table notes", "the mapping of notes has no `input`"),
        ("--all --table=", "no mapping of a table ''"),
        ("--table people --table orders", "--table is given more than once"),
        ("exports/c.csv --table people --table orders", "--table is given more than once"),
        ("--all --configs absent", "absent: there is no such folder of mappings"),
        ("exports/c.csv --configs absent", "absent: there is no such folder of mappings"),
        ("--all --configs .", "Name the folder that has them: configs"),
        ("--all --configs exports", "the folder has no mappings"),
        ("--all --configs=", "is empty"),
        ("--all --sheet 2", "--sheet is for a workbook"),
    ],
)
def test_a_wrong_command_line_is_refused(cli, client, shop, words, message):
    result = cli("load", *words.split())
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert dump(client) == {}


def test_a_project_with_no_input_is_refused(cli):
    write("configs/notes.yaml", "table: notes\nid: id\nfields: {id: }\n")
    for command in ("load", "verify", "status", "cron"):
        result = cli(command, "--all")
        assert (result.exit_code, "no mapping in configs has an `input`" in result.stderr) == (2, True)


def test_only_a_mapping_s_file_is_obeyed(store, shop):
    store.load(all=True)
    mapping = read_mapping(Path("configs/people.yaml"))
    for given in (mapping, msgspec.to_builtins(mapping)):
        with pytest.raises(etl.UsageError, match="no file was given"):
            store.load(mapping=given)
    shutil.rmtree("configs")
    with pytest.raises(etl.UsageError, match="configs has no mapping of a table 'people'"):
        store.load(table="people")


def test_one_input_feeds_several_tables_and_is_fetched_once(cli, store):
    write("sales.csv", "id,city,total\n1,Lyon,10\n2,Lyon,x\n3,,30\n")
    source = "input: {command: echo ran >> runs; cat sales.csv}\n"
    write("configs/sales.yaml", source + "table: sales\nid: id\nfields: {id: , total: {type: int}}\n")
    write("configs/cities.yaml", source + "table: cities\nid: city\non_duplicate: first\nfields: {city: }\n")
    assert cli("load", "--all", "--max-errors", 1).exit_code == 4
    assert Path("runs").read_text() == "ran\n"
    assert (store.query_ids("sales"), store.query_ids("cities")) == (["1", "3"], ["Lyon"])


def test_a_download_feeds_a_table_and_the_one_that_nests_it(store):
    with WebServer() as web:
        web.pages["/lines.csv"] = b"order,sku\n1,tea\n1,jam\n2,tea\n"
        source = f"input: http://{web.host}/lines.csv\n"
        fields = "fields: {order: , lines: {nest: lines, by: order, fields: [sku]}}\n"
        write("configs/a.yaml", f"{source}table: orders\nid: order\non_duplicate: first\n{fields}")
        fields = "fields: {order: {references: orders}, sku: }\n"
        write("configs/b.yaml", f"{source}table: lines\nid: [order, sku]\n{fields}")
        assert etl.check().ok
        store.load(all=True)
        assert web.fetched == ["/lines.csv"]
    assert store.get("orders", "1")["lines"] == [{"sku": "jam"}, {"sku": "tea"}]


def test_one_query_feeds_several_tables(store):
    sqlite3.connect("shop.db").execute("create table t (n)").connection.close()
    source = "input: {database: shop.db, query: select random() as n}\n"
    for name in "ab":
        write(f"configs/{name}.yaml", f"{source}table: {name}\nid: n\nfields: {{n: }}\n")
    assert store.load(all=True).added == 2
    assert store.query("a") == store.query("b")


def test_tables_that_share_a_file_have_their_own_rejects(store):
    write("sales.csv", "id,a,b\n1,x,1\n2,2,y\n3,3,3\n")
    for name in "ab":
        fields = f"fields: {{id: , {name}: {{type: int}}}}\n"
        write(f"configs/{name}.yaml", f"table: {name}\nid: id\nsource: sales*\ninput: sales.csv\n{fields}")
    report = store.load(all=True, max_errors=1)
    assert [Path(it.rejects_file).read_text().splitlines()[1][:5] for it in report] == ["1,x,1", "2,2,y"]


@pytest.mark.parametrize(
    ("source", "code", "cause"),
    [
        ("exports/gone.csv", 2, "there is no such file"),
        ("{command: cat exports/c.csv; exit 3}", 1, "exited with 3"),
        ('"${UNSET_PLACE}"', 2, "UNSET_PLACE"),
    ],
)
def test_a_failed_input_shows_in_its_table_s_status(cli, store, client, shop, source, code, cause):
    store.load(all=True)
    before = dump(client)
    write("exports/o.csv", ORDERS.replace("20", "21"))
    write("configs/people.yaml", f"table: people\nid: id\ninput: {source}\nfields: {{id: , city: }}\n")
    result = cli("load", "--all")
    assert (result.exit_code, cause in result.stderr) == (code, True), result.stderr
    assert dump(client) == before
    orders, people = store.status(all=True)
    assert (orders.state, people.state, people.runs[0].exit_code) == ("failed", "failed", code)
    assert cause in people.runs[0].error
    assert orders.runs[0].error == "not loaded, because people failed: " + people.runs[0].error


def test_a_broken_mapping_fails_every_table(cli, shop):
    cli("load", "--all")
    text = Path("configs/people.yaml").read_text()
    write("configs/people.yaml", text + "colour: red\n")
    assert cli("load", "--all").exit_code == 2
    assert states(cli) == {"orders": "failed", "people": "failed"}


def test_an_unset_variable_stops_the_load_before_any_command_runs(cli):
    write("configs/a.yaml", "table: a\nid: id\ninput: {command: touch ran}\nfields: {id: }\n")
    write(
        "configs/b.yaml",
        "table: b\nid: id\ninput: {command: touch ran}\nfields: {id: , h: {expr: '${NO_SALT}'}}",
    )
    result = cli("load", "--all")
    assert (result.exit_code, "NO_SALT" in result.stderr, Path("ran").exists()) == (2, True, False)


def test_status_fails_for_a_table_that_was_never_loaded(cli, store, shop):
    store.load(table="people")
    store.load(write("other.csv", "id\n1\n"))
    assert cli("status", "--check").exit_code == 0
    result = cli("status", "--check", "--all")
    assert (result.exit_code, "missing" in result.stdout) == (7, True)
    assert states(cli, "--all") == {"orders": "missing", "other": "ok", "people": "ok"}
    assert states(cli, "--all", "orders") == {"orders": "missing"}
    assert 'etl_table_healthy{table="orders"} 0' in cli("status", "--all", "--prometheus").stdout
    store.load(all=True)
    assert cli("status", "--check", "--all").exit_code == 0
    assert cli("status", "--configs", "configs").exit_code == 2


def test_the_project_is_the_named_one(cli, store, shop, tmp_path, monkeypatch):
    Path("configs").rename("mappings")
    write("elsewhere/configs/decoy.yaml", "table: decoy\nid: id\ninput: decoy.csv\nfields: {id: }\n")
    monkeypatch.chdir("elsewhere")
    assert tables(cli("load", "--all", "--configs", "../mappings", "--json")) == ["people", "orders"]
    monkeypatch.setenv("ETL_CONFIGS", str(tmp_path / "mappings"))
    assert store.verify(all=True).equal
    assert store.load(write("notes.csv", "id\n1\n"))["notes"].mapping == str(tmp_path / "mappings/notes.yaml")
    assert cli("init", write("new.csv", "id\n1\n")).exit_code == 0
    assert (tmp_path / "mappings/new.yaml").exists()
    assert "decoy.csv: there is no such file" in cli("load", "--all", "--configs", "configs").stderr


@pytest.fixture
def below(shop, tmp_path, monkeypatch):
    """The working folder is two levels below the project, past another program's configs."""
    write("app/configs/logging.yaml", "level: debug\n")
    for path in [tmp_path, tmp_path / "configs", *(tmp_path / "configs").iterdir()]:
        path.chmod(0o755)
    Path("app/src").mkdir()
    monkeypatch.chdir("app/src")


def test_all_looks_upwards_and_a_file_s_load_doesn_t(cli, store, below):
    assert store.load(write("notes.csv", "id\n1\n"))["notes"].mapping == "inferred"
    assert cli("load", "--table", "people").exit_code == 2
    assert tables(cli("load", "--all", "--json")) == ["people", "orders"]
    assert cli("status", "--check", "--all").exit_code == cli("check").exit_code == 0


@pytest.mark.parametrize("place", [".", "configs", "configs/people.yaml"])
def test_a_project_above_that_others_can_write_is_refused(cli, client, below, tmp_path, place):
    (tmp_path / place).chmod(0o757)
    result = cli("load", "--all")
    assert (result.exit_code, "other users can write to" in result.stderr) == (2, True)
    assert dump(client) == {}
    assert cli("load", "--all", "--configs", tmp_path / "configs").exit_code == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("place", [".", "configs", "configs/people.yaml"])
def test_a_project_above_that_another_user_or_group_has_is_refused(cli, below, tmp_path, place):
    os.chown(tmp_path / place, 12345, -1)
    assert "another user owns" in cli("load", "--all").stderr
    os.chown(tmp_path / place, 0, 12345)
    assert cli("load", "--all").exit_code == 0
    (tmp_path / place).chmod(0o775)
    assert "other users can write to" in cli("load", "--all").stderr


def test_the_sample_project_loads_whole(cli, store):
    shutil.copytree(SAMPLES, "data/CSVs")
    # A bundled mapping is no project, and its input is never read.
    assert cli("load", "--all").exit_code == cli("load", "--table", "products").exit_code == 2
    shutil.copytree(ROOT / "configs", "configs")
    assert sorted(tables(cli("load", "--all", "--json"))) == [path.stem for path in bundled_paths()]
    assert store.verify("data/CSVs").equal


@pytest.mark.parametrize("fault", ["exit 3", "echo x"])
def test_only_the_table_at_fault_is_blamed_where_inputs_have_one_name(cli, store, fault):
    for table in "ab":
        write(f"{table}.sh", "echo id; echo 1\n")
        fields = "fields: {id: {type: int}}\n"
        write(f"configs/{table}.yaml", f"table: {table}\nid: id\ninput: {{command: sh {table}.sh}}\n{fields}")
    store.load(all=True)
    write("b.sh", f"echo id; echo 1; {fault}\n")
    assert cli("load", "--all").exit_code in (1, 3)
    a, b = (status.runs[0].error for status in store.status(all=True))
    assert a == f"not loaded, because b failed: {b}"
