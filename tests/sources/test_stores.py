"""Files on real S3, SFTP and HTTPS servers."""

import gzip
import itertools
from pathlib import Path

import duckdb
import pytest

import etl
from tests.support.file_servers import S3, Https, Sftp

pytestmark = pytest.mark.services
CSV = b"id,name\n1,tea\n9,jam\n"
ROWS = [{"id": 1, "name": "tea"}, {"id": 9, "name": "jam"}]
NUMBERS = itertools.count()
with_folders = pytest.mark.parametrize("place", ["s3", "sftp"], indirect=True)


@pytest.fixture(scope="module")
def s3():
    with S3() as server:
        yield server


@pytest.fixture(scope="module")
def sftp():
    with Sftp() as server:
        yield server


@pytest.fixture(scope="module")
def https():
    with Https() as server:
        yield server


class Place:
    """A new folder on a server."""

    def __init__(self, server):
        self.server, self.folder = server, f"in {next(NUMBERS)}"
        self.url = f"{server.url}/{self.folder}"

    def put(self, name, content=b""):
        self.server.put(f"{self.folder}/{name}", content)
        return f"{self.url}/{name}"


@pytest.fixture(params=["s3", "sftp", "https"])
def place(request, monkeypatch, direct):
    server = request.getfixturevalue(request.param)
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    return Place(server)


def parquet(select):
    duckdb.sql(f"COPY ({select}) TO 'made.parquet'")
    return Path("made.parquet").read_bytes()


def test_files_of_any_format_load(place, store, kept):
    store.load(place.put("items.csv.gz", gzip.compress(CSV)))
    assert store.query("items") == ROWS
    same = place.put("items.parquet", parquet("FROM (VALUES (1, 'tea'), (9, 'jam')) AS t (id, name)"))
    assert store.verify(same).equal
    assert "password" not in kept()


def test_a_pattern_takes_the_latest_file_or_all_as_parts(place, store):
    place.put("items-2024-01-10.csv", CSV)
    place.put("items-2024-01-10.csv.done")
    place.put("items-2024-01-02.csv", b"id,name\n2,oil\n")
    with pytest.raises(etl.UsageError, match="2 files are for table items"):
        store.load(f"{place.url}/items-*")
    store.load(f"{place.url}/items-*.csv", files="latest")
    assert store.query("items") == ROWS
    assert store.load(f"{place.url}/items-*", files="parts").added == 1


def test_a_missing_file_a_missing_marker_and_an_old_file_are_refused(place, loaded, configure, fails, store):
    configure(f"input: {place.url}/items-*.csv")
    place.put("other.csv")
    fails(1, "no such file", "--all")
    place.put("items-1.csv", CSV)
    configure(f"input: {place.url}/items-*.csv", 'ready: "{file}.done"', "max_age: 0.001s")
    fails(5, "items-1.csv.done is missing", "--all")
    place.put("items-1.csv.done")
    fails(5, "max_age is 0.001s", "--all")
    configure(f"input: {place.url}/items-*.csv", 'ready: "{file}.done"', "max_age: 1h")
    store.load(all=True)
    assert store.query("items") == ROWS


@with_folders
def test_a_folder_gives_a_table_for_each_file(place, store):
    for name in ("items.csv", "copies.csv", "notes.txt", "below/more.csv"):
        place.put(name, CSV)
    assert [summary.table for summary in store.load(f"{place.url}/")] == ["copies", "items"]


@with_folders
def test_a_folder_of_parts_is_one_table(place, store):
    for day in (1, 2):
        place.put(f"sales/day={day}/part-0.parquet", parquet(f"SELECT {day}0 AS id"))
    store.load(f"{place.url}/sales")
    assert store.query("sales") == [{"id": 10, "day": 1}, {"id": 20, "day": 2}]
    place.put("sales/_temporary/part-1.parquet")
    with pytest.raises(etl.GuardError, match="_temporary"):
        store.load(f"{place.url}/sales")


@with_folders
def test_a_file_that_changes_meanwhile_is_refused(place, loaded, fails, at_failpoint):
    url = place.put("items.csv", CSV)
    at_failpoint("fetch.downloaded", lambda: place.put("items.csv", CSV + b"3,oil\n"))
    fails(5, "changed while it was fetched", url)


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_a_signed_link_loads_and_its_signature_is_kept_nowhere(place, cli, kept):
    place.put("items.csv", CSV)
    where = {"Bucket": "exports", "Key": f"{place.folder}/items.csv"}
    link = place.server.client.generate_presigned_url("get_object", where)
    good, bad = cli("load", link, "--json"), cli("load", link + "0")
    assert (good.exit_code, bad.exit_code, "403 Forbidden" in bad.stderr) == (0, 1, True)
    assert "X-Amz" not in good.output + bad.output + kept()


@with_folders
def test_a_wrong_password_is_reported_and_not_shown(place, loaded, fails, kept, monkeypatch):
    url = place.put("items.csv", CSV).replace("test%2Fpassword", "wrong-sesame")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-sesame")
    result = fails(1, "Forbidden" if url.startswith("s3") else "Permission denied", url)
    assert "sesame" not in result.output + kept()


@pytest.mark.parametrize("place", ["sftp"], indirect=True)
@pytest.mark.parametrize("known", ["no file", "another key"])
def test_an_unknown_host_key_is_refused(place, loaded, fails, monkeypatch, known):
    import asyncssh

    monkeypatch.setenv("HOME", str(Path.cwd()))
    if known == "another key":
        key = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode()
        Path(".ssh").mkdir()
        Path(".ssh/known_hosts").write_text(f"[127.0.0.1]:{place.server.port} {key}")
    assert "known_hosts" in fails(1, "Host key is not trusted", place.put("items.csv", CSV)).stderr


@pytest.mark.parametrize("place", ["https"], indirect=True)
def test_an_unknown_certificate_is_refused(place, loaded, fails, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    fails(1, "CERTIFICATE_VERIFY_FAILED", place.put("items.csv", CSV))


@with_folders
def test_a_part_that_is_rewritten_after_its_download_is_refused(place, store, at_failpoint, monkeypatch):
    monkeypatch.setattr("etl.tuning.FETCHES_AT_ONCE", 1)
    for day in (1, 2):
        place.put(f"items/day={day}/part-0.csv", f"id,name\n{day},tea\n".encode())
    downloads = itertools.count()
    at_failpoint("fetch.downloaded", lambda: next(downloads) and place.put("items/day=1/part-0.csv", CSV))
    with pytest.raises(etl.GuardError, match="changed while it was fetched"):
        store.load(f"{place.url}/items")
