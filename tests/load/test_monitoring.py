"""`etl status` and `etl cron`."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.load.model import make_rows, write_mapping, write_rows
from tests.support import ETL, on_both, write
from tests.support.servers import RedisServer, wait_until


@on_both
def test_status_shows_failed_runs_until_one_succeeds(cli):
    assert cli("status", "--check").exit_code == 7
    write_mapping()
    cli("load", write_rows(make_rows(30)))
    assert cli("status", "--check").exit_code == 0
    os.remove("items.csv")
    assert cli("load", "items.csv").exit_code == 2
    assert cli("load", write_rows(make_rows(3))).exit_code == 5
    checked = cli("status", "--check", "--json")
    status = json.loads(checked.stdout)
    assert checked.exit_code == 7
    assert (status["table"], status["rows"], status["state"]) == ("items", 30, "failed")
    assert [run["exit_code"] for run in status["runs"]] == [5, 2, 0]
    assert "27 of 30 rows" in cli("status", "items").stdout
    cli("load", write_rows(make_rows(30)))
    assert cli("status", "--check").exit_code == 0


def test_a_table_is_overdue_after_max_age(cli):
    write_mapping(max_age="1h")
    cli("load", write_rows(make_rows(3)))
    assert cli("status", "--check").exit_code == 0
    assert wait_until(lambda: "overdue" in cli("status", "--max-age", "1s").stdout)
    assert cli("status", "--check", "--max-age", "1s").exit_code == 7
    assert cli("status", "--max-age", "soon").exit_code == 2


def test_prometheus_metrics(cli):
    write_mapping()
    cli("load", write_rows(make_rows(3)))
    lines = cli("status", "--prometheus").stdout.splitlines()
    samples = dict(line.split() for line in lines if not line.startswith("#"))
    assert (
        samples['etl_table_rows{table="items"}'] == samples['etl_last_run_added_rows{table="items"}'] == "3"
    )
    assert samples['etl_table_healthy{table="items"}'] == "1"
    assert "# TYPE etl_table_rows gauge" in lines


def run_as_cron(line):
    assert "%" not in line.replace("\\%", "")
    command = line.split(" ", 5)[5].replace("\\%", "%")
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(Path("home").resolve())}
    return subprocess.run(
        ["/bin/sh", "-c", command], cwd="/", env=environment, capture_output=True, text=True
    )


def test_the_crontab_line_works_without_the_environment(cli, client, monkeypatch):
    monkeypatch.setenv("ETL_NAMESPACE", "shop")
    write_mapping()
    Path("it's 100% $HOME").mkdir()
    result = run_as_cron(cli("cron", write_rows(make_rows(3), "it's 100% $HOME/items.csv")).stdout)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert client.exists("shop:item:3")


def test_the_crontab_line_has_no_password(cli):
    write_mapping()
    with RedisServer(requirepass="sesame") as server:
        url = server.url.replace("//", "//:sesame@")
        result = cli("cron", write_rows(make_rows(3)), "--url", url)
        assert "sesame" not in result.output
        assert run_as_cron(result.stdout).returncode == 2
        write(Path(os.environ["ETL_HOME"], f"redis-127-0-0-1-{server.port}-0.url"), url)
        assert run_as_cron(result.stdout).returncode == 0
        assert server.client.exists("item:3")


@pytest.mark.parametrize(
    "arguments",
    [
        ["missing.csv"],
        ["-"],
        [".", "--schedule", "* * * * *; rm x"],
        [".", "--schedule", "0 24 * * *"],
        [__file__, "--files", "latest"],
    ],
)
def test_cron_refuses_what_could_not_work(cli, arguments):
    assert cli("cron", *arguments).exit_code == 2


def test_a_load_that_a_full_server_refused_shows_as_failed(cli):
    write_mapping()
    with RedisServer() as full:
        cli("load", write_rows(make_rows(3)), "--url", full.url)
        full.client.config_set("maxmemory", 1)
        assert cli("load", "items.csv", "--url", full.url).exit_code == 5
        assert cli("status", "--check", "--url", full.url).exit_code == 7


@pytest.mark.parametrize("command", [["verify", "items.csv"], ["status", "--check"]])
def test_the_exit_code_survives_a_closed_pipe(cli, command):
    write_mapping()
    cli("load", write_rows(make_rows(30)))
    cli("load", write_rows(make_rows(3)))
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*ETL, *command], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (7, b"")


@pytest.mark.parametrize(("answer", "code", "rows"), [(b"y\n", 0, 3), (b"\n", 5, 30), (b"\x04", 5, 30)])
def test_a_terminal_is_asked_about_deletes(cli, store, answer, code, rows):
    write_mapping()
    cli("load", write_rows(make_rows(30)))
    ours, theirs = os.openpty()
    os.write(ours, answer)
    result = subprocess.run([*ETL, "load", write_rows(make_rows(3))], stdin=theirs, stderr=theirs, timeout=60)
    assert b"27 of 30 rows" in os.read(ours, 10_000)
    assert (result.returncode, store.count("items")) == (code, rows)
    os.close(ours)
    os.close(theirs)
