import json
import sqlite3
import subprocess
import sys
import traceback
from contextlib import closing
from pathlib import Path

import pytest

import etl

CSV = b"id,name\n1,tea\n9,jam\n"
SECRET_URLS = [
    "http://ann:sesame@{host}/a/items.csv",
    "http://ann:open@sesame@{host}/a/items.csv",
    "http://sesame@{host}/a/items.csv",
    "http://{host}/a/items.csv?X-Amz-Credential=sesame&X-Amz-Signature=sesame",
    "http://{host}/a/items.csv?sv=1&sig=open/sesame",
    "http://{host}/a/items.csv?t=sesame0123456789",
]


@pytest.mark.parametrize("url", SECRET_URLS)
def test_a_urls_secret_is_neither_printed_nor_kept(cli, web, kept, url):
    url = url.format(host=web.host)
    web.pages["/a/items.csv"] = CSV
    runs = [cli("load", url), cli("load", url, "--json"), cli("verify", url)]
    web.pages["/a/items.csv"] = CSV + b"x,bad\n"
    runs += [cli("load", url), cli("load", url, "--max-errors", "1")]
    web.pages["/a/items.csv"] = lambda it: it.reply(b"", 302, Location=f"ftp://{web.host}{it.path}")
    runs += [cli("load", url), cli("status", "--check", "--json"), cli("cron", url)]
    assert [run.exit_code for run in runs] == [0, 0, 0, 3, 4, 1, 7, 0]
    files = [f"{path} {path.read_text()}" for path in Path().glob("*.csv")]
    assert "sesame" not in "".join([*(run.output for run in runs), kept(), *files])
    with pytest.raises(etl.FetchError) as raised, etl.connect() as store:
        store.load(url)
    assert "sesame" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "url",
    [
        "http://ann:open/sesame@127.0.0.1:1/a.csv",
        "http://ann:sesame@127.0.0.1:x/",
        "http://ann:a@127.0.0.1:1/sesame@127.0.0.1:1/a.csv",
    ],
)
def test_a_malformed_url_is_not_repeated(cli, url):
    result = cli("load", url)
    assert (result.exit_code, "malformed" in result.stderr, "sesame" in result.output) == (2, True, False)


def test_a_token_from_a_variable_is_hidden_in_a_path_too(cli, web, configure, kept, monkeypatch):
    configure(f'input: "{web.url}/${{FEED_TOKEN}}/items.csv"')
    unset = cli("load", "--all")
    assert (unset.exit_code, "FEED_TOKEN" in unset.stderr) == (2, True)
    monkeypatch.setenv("FEED_TOKEN", "open-sesame")
    web.pages["/open-sesame/items.csv"] = CSV
    result = cli("load", "--all", "--json")
    assert json.loads(result.stdout)["files"] == [f"{web.url}/***/items.csv"]
    assert "sesame" not in kept()


@pytest.mark.parametrize(
    "words",
    [
        "PGPASSWORD='open sesame' true",
        "true --password=sesame",
        "true mysql -u ann -psesame",
        "true -H 'Authorization: Bearer sesame'",
        "true -u ann:sesame",
        "(true http://127.0.0.1:1/?token=sesame)",
        "true postgresql://ann:sesame@127.0.0.1/shop",
    ],
)
def test_a_commands_secret_is_neither_printed_nor_kept(cli, kept, words):
    command = rf"{words}; printf 'id,name\n1,tea\n'"
    runs = [
        cli("load", "--command", command, "--table", "items", "--json"),
        cli("load", "--command", f"set -x; {command}; false", "--table", "items"),
        cli("cron", "--command", command, "--table", "items"),
        cli("init", "--command", command, "--table", "items"),
    ]
    assert [run.exit_code for run in runs] == [0, 1, 0, 0]
    written = Path("configs/items.yaml").read_text()
    assert "sesame" not in "".join([*(run.output for run in runs), kept(), written])


def test_an_input_is_not_stored_and_one_in_redis_is_not_obeyed(cli, client, store, configure, kept):
    configure(r"""input: {command: "printf 'id,name\\n1,tea\\n' # remark"}""")
    store.load(all=True)
    assert "remark" not in kept()
    Path("configs/items.yaml").unlink()
    for key in client.scan_iter(_type="hash"):
        if text := client.hget(key, "record"):
            record = json.loads(text)
            record["mapping"]["input"] = {"command": "touch obeyed"}
            client.hset(key, "record", json.dumps(record))
    assert "touch obeyed" in kept()
    with etl.connect() as fresh:
        assert fresh.mappings()["items"].input is None
    for arguments in (["--all"], ["--table", "items"], ["--all", "--table", "items"]):
        assert [cli(command, *arguments).exit_code for command in ("load", "verify")] == [2, 2]
    assert not Path("obeyed").exists()


def test_init_writes_each_input_so_that_it_loads(cli, store, web, monkeypatch):
    web.pages["/open.csv"] = web.pages["/signed.csv"] = CSV
    signed, command = f"{web.url}/signed.csv?sig=sesame", "TOKEN=sesame cat data/daily-2024-01-02.csv"
    Path("data").mkdir()
    for day in ("01", "02"):
        Path(f"data/daily-2024-01-{day}.csv").write_bytes(CSV)
    with closing(sqlite3.connect("data/shop.db")) as connection:
        connection.executescript(
            "CREATE TABLE stock (id, name PRIMARY KEY); INSERT INTO stock VALUES (1, 'tea')"
        )
    inputs = [
        [f"{web.url}/open.csv"],
        [signed],
        ["data/daily-*.csv"],
        ["sqlite:///data/shop.db", "--from-table", "stock"],
        ["data/shop.db", "--query", 'SELECT "id", name\nFROM stock', "--table", "asked"],
        ["--command", "cat data/daily-2024-01-01.csv", "--table", "printed"],
    ]
    for arguments in inputs:
        result = cli("init", *arguments, "--configs", "project/configs")
        assert (result.exit_code, "sesame" in result.output) == (0, False), result.output
    assert "sesame" not in "".join(path.read_text() for path in Path("project/configs").iterdir())
    assert cli("init", "--command", command, "--table", "hidden").exit_code == 0
    monkeypatch.setenv("SIGNED_URL", signed)
    monkeypatch.setenv("HIDDEN_COMMAND", command)
    assert store.load(table="hidden").added == 2
    monkeypatch.chdir("project")
    added = {summary.table: summary.added for summary in store.load(all=True, files="latest")}
    assert added == {"open": 2, "signed": 2, "daily": 2, "stock": 1, "asked": 1, "printed": 2}
    assert store.mappings()["stock"].id == ("name",)


@pytest.mark.parametrize(
    ("url", "module", "extra"),
    [
        ("s3://exports/items.csv", "s3fs", "s3"),
        ("gs://exports/items.csv", "gcsfs", "gcs"),
        ("az://exports/items.csv", "adlfs", "azure"),
        ("sftp://ann:sesame@127.0.0.1:1/items.csv", "sshfs", "sftp"),
        ("postgresql://ann:sesame@127.0.0.1:1/shop", "psycopg", "postgres"),
        ("mariadb://ann:sesame@127.0.0.1:1/shop", "pymysql", "mysql"),
        ("oracle://ann:sesame@127.0.0.1:1/shop", "sqlalchemy", "sqlalchemy"),
    ],
)
def test_a_missing_extra_says_what_to_install(cli, monkeypatch, url, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    result = cli("load", url, "--table", "items")
    assert (result.exit_code, f"needs the {extra} extra" in result.stderr) == (2, True), result.output
    assert module in result.stderr.partition("pip install")[2].lower()
    assert "sesame" not in result.output


def test_a_local_load_imports_nothing_for_fetching(server):
    Path("items.csv").write_bytes(CSV)
    script = "import etl, sys; etl.connect().load('items.csv'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert {"urllib3", "fsspec", "sqlite3", "etl.extract.sources.fetching"}.isdisjoint(modules.stdout.split())


@pytest.mark.parametrize(
    ("written", "value", "name"),
    [
        ("{url}/${{FEED}}/items.jsonl", "sesame", "{url}/***/items.jsonl"),
        ("${{FEED}}", "{url}/sesame/items.jsonl?v=1", "${{FEED}}.jsonl"),
        ("${{FEED}}/items.jsonl", "{url}/sesame", "${{FEED}}/items.jsonl"),
        ("${{FEED}}", "{url}/sesame/it*.jsonl", "${{FEED}}/items.jsonl"),
    ],
)
def test_a_variables_name_stands_for_its_value(cli, web, configure, kept, monkeypatch, written, value, name):
    written, value, name = (text.format(url=web.url) for text in (written, value, name))
    configure(f'input: "{written}"', 'ready: "{file}.done"')
    monkeypatch.setenv("FEED", value)
    web.pages["/sesame/"] = b'<a href="items.jsonl">'
    web.pages["/sesame/items.jsonl"] = b'{"id": 1, "name": "tea"}\n'
    runs = [cli("load", "--all")]
    web.pages["/sesame/items.jsonl.done"] = b""
    runs += [loaded := cli("load", "--all", "--json")]
    web.pages["/sesame/items.jsonl"] = lambda it: it.send_error(403, f"Not for you: {it.path}")
    runs += [cli("load", "--all"), cli("status", "--json")]
    assert [run.exit_code for run in runs] == [5, 0, 1, 0]
    assert json.loads(loaded.stdout)["files"] == [name]
    assert "sesame" not in "".join([*(run.output for run in runs), kept()])


def test_what_a_variable_hides_still_tells_files_apart(store, web, configure, monkeypatch):
    configure(f'input: "{web.url}/${{SHOP}}/items-${{YEAR}}-*.csv"', "files: latest", "recheck: 1d")
    monkeypatch.setenv("YEAR", "2024")
    for shop in ("north", "south"):
        monkeypatch.setenv("SHOP", shop)
        web.pages[f"/{shop}/"] = b'<a href="items-2024-01-01.csv"><a href="items-2024-01-02.csv">'
        body = f"id,name\n1,{shop}\n".encode()
        web.pages[f"/{shop}/items-2024-01-02.csv"] = lambda it, body=body: it.reply(body, ETag='"1"')
        store.load(all=True)
        assert store.get("items", 1)["name"] == shop


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ('"${FEED}"', "127.0.0.1:1/sesame/items.csv"),
        ('"${FEED}"', '"http://127.0.0.1:1/sesame/items.csv"'),
        ('{database: "${FEED}", table: items}', "Server=127.0.0.1;Pwd=sesame"),
        ('{database: "${FEED}", table: items}', "ann:sesame@tcp(127.0.0.1)/shop"),
        ('{database: "${FEED}", table: items}', "sesame"),
    ],
)
def test_a_mistyped_variable_is_not_repeated(loaded, cli, configure, kept, monkeypatch, written, value):
    configure(f"input: {written}")
    monkeypatch.setenv("FEED", value)
    result = cli("load", "--all")
    assert (result.exit_code, "sesame" in result.output + kept()) == (2, False), result.output


@pytest.mark.parametrize(
    ("command", "value"),
    [
        ('echo "refused $FEED" >&2; false', "open sesame"),
        ('eval "${FEED}"', "set -x; true --password=sesame; echo refused >&2; false"),
        ('echo refused >&2; eval "${FEED}"', "true\ntrue ann/sesame )"),
    ],
)
def test_a_command_doesn_t_print_its_variables(cli, monkeypatch, command, value):
    monkeypatch.setenv("FEED", value)
    result = cli("load", "--command", command, "--table", "items")
    assert (result.exit_code, "refused" in result.stderr, "sesame" in result.output) == (1, True, False)


@pytest.mark.parametrize("path", ["/feeds/k3Xsesame9Qw7Lm2/items.csv", "/export/k3Xsesame9Qw7Lm2"])
def test_a_random_step_of_a_path_is_taken_for_a_token(cli, web, kept, path):
    web.pages[path] = CSV
    runs = [cli(command, web.url + path, "--table", "items") for command in ("load", "cron", "init")]
    assert [run.exit_code for run in runs] == [0, 0, 0]
    written = Path("configs/items.yaml").read_text()
    assert "sesame" not in "".join([*(run.output for run in runs), kept(), written])


@pytest.mark.parametrize("words", ["-a sesame", "ann/sesame@shop", "-H 'X-Auth: sesame'"])
def test_init_writes_only_a_plain_command(cli, store, monkeypatch, words):
    Path("export.sh").write_text(r"printf 'id,name\n1,tea\n'")
    command = f"sh export.sh {words}"
    assert cli("init", "--command", command, "--table", "items", "--configs", "a/configs").exit_code == 0
    assert "sesame" not in Path("a/configs/items.yaml").read_text()
    monkeypatch.setenv("ITEMS_COMMAND", command)
    assert store.load(all=True, configs="a/configs").added == 1


@pytest.mark.parametrize("query", ["name != 'sesame'", 'name != "sesame"', "1 -- sesame", "id != 0x5e5a3e"])
def test_a_query_that_may_hold_a_secret_is_taken_from_a_variable(cli, store, kept, monkeypatch, query):
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.executescript("CREATE TABLE stock (id, name); INSERT INTO stock VALUES (1, 'tea')")
    query = f"select * from stock where {query}"
    runs = [cli(command, "shop.db", "--query", query, "--table", "items") for command in ("init", "cron")]
    assert [run.exit_code for run in runs] == [0, 0]
    monkeypatch.setenv("ITEMS_QUERY", query)
    assert store.load(all=True).added == 1
    monkeypatch.setenv("ITEMS_QUERY", "select * from stock where name 'sesame'")
    runs += [failed := cli("load", "--all")]
    assert failed.exit_code == 1 and "syntax error" in failed.stderr
    seen = "".join([*(run.output for run in runs), kept(), Path("configs/items.yaml").read_text()])
    assert "sesame" not in seen and "5e5a3e" not in seen


@pytest.mark.parametrize(
    ("path", "token"),
    [
        ("/feeds/a8Fk2/items.csv", "a8Fk2"),
        ("/s3cr3t/items.csv", "s3cr3t"),
        ("/feeds/9f86d0/v2/items.csv", "9f86d0"),
        ("/pin/482913/items.csv", "482913"),
        ("/token/sesame/items.csv", "sesame"),
        ("/export/xKqPzW", "xKqPzW"),
        ("/feeds/8f3a9c1b.csv", "8f3a9c1b"),
    ],
)
def test_a_short_token_in_a_path_is_hidden(cli, web, kept, path, token):
    web.pages[path] = CSV
    runs = [cli(command, web.url + path, "--table", "items") for command in ("load", "cron", "init")]
    web.pages[path] = lambda it: it.send_error(403, f"Not for you: {it.path}")
    runs += [cli("load", web.url + path, "--table", "items"), cli("status", "--json")]
    assert [run.exit_code for run in runs] == [0, 0, 0, 1, 0]
    written = Path("configs/items.yaml").read_text()
    assert token not in "".join([*(run.output for run in runs), kept(), written])


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/sesame/items.csv", "/***/items.csv"),
        ("/open-sesame/v2/Items-2024-01-02.csv", "/***/Items-2024-01-02.csv"),
        ("/feeds/sesame.csv", "/***/***.csv"),
        ("/items-sesame.tsv", "/***.tsv"),
        ("/export/sesame", "/***/***"),
        ("/sesame/", "/***/"),
        ("/items.csv;id=sesame", "/***"),
        ("/items.csv?u=sesame", "/items.csv"),
    ],
)
@pytest.mark.parametrize("how", ["table", "mapping", "input"])
def test_a_token_that_reads_like_a_word_is_hidden(cli, web, configure, kept, path, name, how):
    url, page = web.url + path, path.partition("?")[0]
    configure(f'input: "{url}"')
    words = {"table": [url, "--table", "items"], "mapping": [url, "--mapping", "configs/items.yaml"]}
    load = ["load", *words.get(how, ["--all"])]
    web.pages[page] = CSV
    runs = [cli(*load, "--json")]
    web.pages[page] = CSV + b"2,a,b\n"
    runs += [cli(*load), cli(*load, "--max-errors", "1")]
    web.pages[page] = lambda it: it.send_error(403, "sesame has expired")
    runs += [cli(*load), cli("status", "--json")]
    assert [run.exit_code for run in runs] == [0, 3, 4, 1, 0]
    assert json.loads(runs[0].stdout)["files"] == [web.url + name]
    assert "403 Forbidden" in runs[3].stderr
    files = [f"{path} {path.read_text()}" for path in Path().glob("*.csv")]
    assert "sesame" not in "".join([*(run.output for run in runs), kept(), *files])


def test_only_a_data_files_name_can_name_a_table(cli, web, store):
    web.pages["/export/sesame"] = web.pages["/sesame/FY09_EDU.csv"] = CSV
    refused = cli("load", f"{web.url}/export/sesame")
    assert (refused.exit_code, "--table" in refused.stderr, "sesame" in refused.output) == (2, True, False)
    [summary] = store.load(f"{web.url}/sesame/FY09_EDU.csv")
    assert (summary.table, summary.files) == ("fy09_edu", (f"{web.url}/***/FY09_EDU.csv",))


def test_a_web_address_that_a_command_prints_loses_its_path(cli):
    result = cli("load", "--command", "echo no http://127.0.0.1/sesame/a >&2; false", "--table", "items")
    assert "no http://127.0.0.1/***/***" in result.stderr
