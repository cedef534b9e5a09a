import base64
import contextlib
import gzip
import ssl
import threading
import time
from email.utils import formatdate
from pathlib import Path

import pytest
import trustme

import etl
from etl import tuning
from tests.support.file_servers import WebServer

CSV = b"id,name\n1,tea\n9,jam\n"
ROWS = [{"id": 1, "name": "tea"}, {"id": 9, "name": "jam"}]
CHUNKED = {"Content_Length": None, "Transfer_Encoding": "chunked"}


def answer(*body, **more):
    return lambda handler: handler.reply(*body, **more)


@pytest.mark.parametrize(
    ("name", "page"),
    [
        ("items.csv", CSV),
        ("Items-2024-01-02.csv.gz", gzip.compress(CSV)),
        ("items.jsonl", b'{"id": 1, "name": "tea"}\n{"id": 9, "name": "jam"}\n'),
        ("items.csv", answer(gzip.compress(CSV), Content_Encoding="gzip")),
        ("items.csv", answer(b"%x\r\n%s\r\n0\r\n\r\n" % (len(CSV), CSV), **CHUNKED)),
    ],
    ids=["csv", "gzip", "json", "packed by the server", "chunked"],
)
def test_a_url_is_fetched_once_and_read_as_a_file_is(store, web, name, page):
    web.pages[f"/{name}"] = page
    [summary] = store.load(f"{web.url}/{name}")
    assert store.query("items") == ROWS
    assert summary.files == (f"{web.url}/{name}",)
    assert web.fetched == [f"/{name}"]
    assert store.verify(f"{web.url}/{name}").equal


@pytest.mark.parametrize(
    ("page", "cause", "attempts"),
    [
        (answer(CSV[:14], Content_Length=len(CSV)), "14 bytes read, 6 more expected", 4),
        (answer(b"e\r\n%s\r\n" % CSV[:14], **CHUNKED), "the download failed", 4),
        (lambda handler: setattr(handler, "close_connection", True), "closed connection", 4),
        (answer(CSV, 503), "503 Service Unavailable", 4),
        (answer(CSV, 404), "404 Not Found", 1),
        (answer(CSV, 206), "206 Partial Content", 1),
        (answer(b"", 202), "202 Accepted", 1),
        (answer(b"<!DOCTYPE html>\n<p>Sign in</p>\n"), "a web page in place of data", 1),
        (answer(b"", 302, Location="file:///items.csv"), "redirected to file://", 1),
        (answer(b"", 302, Location="/items.csv"), "redirected more than 10 times", 11),
    ],
)
def test_only_a_whole_body_is_loaded(loaded, fails, web, page, cause, attempts):
    web.pages["/items.csv"] = page
    fails(1, cause, f"{web.url}/items.csv", "--allow-deletes")
    assert len(web.fetched) == attempts


def test_a_passing_fault_is_tried_again_from_the_start(store, web):
    web.pages["/items.csv"] = [answer(b"", 502), answer(CSV[:14], Content_Length=len(CSV)), CSV]
    store.load(f"{web.url}/items.csv")
    assert store.query("items") == ROWS


def test_a_silent_server_is_not_waited_for(loaded, fails, web):
    def stall(handler):
        handler.reply(CSV[:14], Content_Length=len(CSV))
        web.closing.wait()

    web.pages["/items.csv"] = stall
    result = fails(1, "no data came", f"{web.url}/items.csv", "--fetch-timeout", "0.1s")
    assert "--fetch-timeout TIME" in result.stderr


@pytest.mark.parametrize("whole", [True, False], ids=["during the download", "before a retry"])
def test_a_file_that_changes_meanwhile_is_refused(loaded, fails, web, whole):
    first = answer(CSV if whole else CSV[:14], Content_Length=len(CSV), ETag='"1"')
    web.pages["/items.csv"] = [first, answer(CSV, ETag='"2"')]
    fails(5, "changed while it was fetched", f"{web.url}/items.csv")


def test_a_body_with_no_known_end_counts_as_a_pipe(loaded, store, cli, web):
    web.pages["/items.csv"] = answer(CSV, Content_Length=None)
    store.load(f"{web.url}/items.csv")
    web.pages["/items.csv"] = answer(CSV[:14], Content_Length=None)
    refused = cli("load", f"{web.url}/items.csv")
    assert (refused.exit_code, "--trust-pipe" in refused.stderr) == (5, True)
    web.pages["/items.csv"] = CSV[:14]
    assert store.load(f"{web.url}/items.csv").deleted == 1


def test_ready_and_max_age_refuse_before_the_download(loaded, configure, fails, store, web):
    configure('ready: "{file}.done"', "max_age: 26h", f"input: {web.url}/a/items.csv?sas=1")
    web.pages["/a/items.csv"] = answer(CSV, Last_Modified=formatdate(time.time() - 3 * 86_400, usegmt=True))
    fails(5, "items.csv.done is missing", "--all")
    assert [path for _, path, _ in web.requests] == ["/a/items.csv.done?sas=1"]
    web.pages["/a/items.csv.done"] = b""
    fails(5, "3d old", "--all")
    web.pages["/a/items.csv"] = answer(CSV, Last_Modified=formatdate(usegmt=True))
    store.load(all=True)
    assert store.query("items") == ROWS


def test_a_pattern_downloads_only_the_latest_file(store, web):
    names = ["items-2024-01-01.csv", "items-2024-01-10.csv", "items-2024-01-10.csv.done", "other.csv"]
    web.pages["/a/"] = "".join(
        f'<a href="{name}">x</a>' for name in ["../items-2025-01-01.csv", *names]
    ).encode()
    web.pages["/a/items-2024-01-10.csv"] = CSV
    store.load(f"{web.url}/a/items-*", files="latest")
    assert store.query("items") == ROWS
    assert web.fetched == ["/a/", "/a/items-2024-01-10.csv"]


def test_one_download_feeds_several_tables(configure, store, web):
    web.pages["/export"] = CSV
    for table in ("items", "copies"):
        configure(f"input: {web.url}/export", table=table)
    store.load(all=True)
    assert store.query("items") == store.query("copies") == ROWS
    assert web.fetched == ["/export"]


def test_a_login_goes_only_to_its_own_server(store, web):
    with WebServer() as other:
        web.pages["/items.csv"] = answer(b"", 302, Location="/next")
        web.pages["/next"] = answer(b"", 307, Location=f"{other.url}/last")
        other.pages["/last"] = CSV
        store.load(f"http://ann:p%40ss@{web.host}/items.csv")
    login = "Basic " + base64.b64encode(b"ann:p@ss").decode()
    assert [headers["Authorization"] for *_, headers in web.requests + other.requests] == [login, login, None]


def test_netrc_and_the_proxy_variables_are_used(store, web, monkeypatch):
    Path(".netrc").write_text("machine 127.0.0.1 login ann password sesame\n")
    Path(".netrc").chmod(0o600)
    with WebServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        proxy.pages["/items.csv"] = CSV
        store.load(f"{web.url}/items.csv")
    [(_, target, headers)] = proxy.requests
    assert (target, web.requests) == (f"{web.url}/items.csv", [])
    assert headers["Authorization"] == "Basic " + base64.b64encode(b"ann:sesame").decode()


def test_tls_is_verified_and_never_given_up(store, web, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with WebServer(context) as secure:
        secure.pages = {"/items.csv": CSV, "/moved.csv": answer(b"", 301, Location=f"{web.url}/items.csv")}
        with pytest.raises(etl.FetchError, match="CERTIFICATE_VERIFY_FAILED"):
            store.load(f"{secure.url}/items.csv")
        authority.cert_pem.write_to_path("authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", "authority.pem")
        assert store.load(f"{secure.url}/items.csv").added == 2
        with pytest.raises(etl.FetchError, match="redirected to http://"):
            store.load(f"{secure.url}/moved.csv")
    assert web.requests == []


def test_a_download_shows_its_progress(server, web):
    class Recorded(etl.Progress):
        def stage(self, name, total=None, unit="rows"):
            return contextlib.nullcontext(lambda amount: seen.append((name, total, amount)))

    seen = []
    web.pages["/items.csv"] = CSV
    with etl.connect(server.url, progress=Recorded()) as store:
        store.load(f"{web.url}/items.csv?token=sesame")
    fetching = [it for it in seen if it[:2] == (f"fetching {web.url}/items.csv", len(CSV))]
    assert sum(amount for *_, amount in fetching) == len(CSV)


def test_a_stream_loads_from_a_url(cli, store, web):
    web.pages["/events.csv"] = b"at,what\n2024-01-02T03:04:05Z,start\n"
    assert cli("stream", "load", "log", f"{web.url}/events.csv", "--time", "at").exit_code == 0
    assert store.stream("log").load(f"{web.url}/events.csv", time="at").read == 1
    assert "start" in cli("stream", "read", "log").stdout


def test_an_unchanged_etag_saves_the_download(configure, store, web):
    configure(f"input: {web.url}/items.csv", "recheck: 1d")
    web.pages["/items.csv"] = answer(CSV, ETag='"1"')
    store.load(all=True)
    # Reading this body would fail.
    web.pages["/items.csv"] = answer(b"", ETag='"1"', Content_Length=len(CSV))
    assert store.load(all=True).unchanged == 2
    web.pages["/items.csv"] = answer(CSV.replace(b"tea", b"oil"), ETag='"2"')
    assert store.load(all=True).changed == 1


def test_max_age_refuses_a_file_of_unknown_age(loaded, configure, fails, web):
    configure("max_age: 26h", f"input: {web.url}/items.csv")
    web.pages["/items.csv"] = CSV
    fails(5, "doesn't say how old", "--all")


def test_a_folders_page_with_no_known_end_makes_its_files_pipes(store, fails, web):
    Path("items.csv").write_bytes(CSV)
    store.load("items.csv")
    web.pages["/a/"] = answer(b'<a href="items-1.csv">x</a><a hr', Content_Length=None)
    web.pages["/a/items-1.csv"] = CSV[:14]
    result = fails(5, "delete", f"{web.url}/a/items-*.csv", "--files", "parts", "--table", "items")
    assert "--trust-pipe" in result.stderr


def test_the_etag_of_a_file_of_this_very_second_is_not_trusted(configure, store, web):
    configure(f"input: {web.url}/items.csv", "recheck: 1d")
    for name in ("tea", "oil"):
        body = CSV.replace(b"tea", name.encode())
        web.pages["/items.csv"] = lambda it, body=body: it.reply(
            body, ETag='"1"', Last_Modified=it.date_time_string(time.time() + 5)
        )
        store.load(all=True)
        assert store.get("items", 1)["name"] == name


def put_parts(web, answer_of):
    web.pages["/"] = "".join(f'<a href="items-{n}.csv">' for n in range(4)).encode()
    web.pages |= {f"/items-{n}.csv": answer_of(n, f"id,name\n{n},tea\n".encode()) for n in range(4)}


@pytest.mark.parametrize("more", ["", "recheck: 1d"])
def test_parts_are_fetched_side_by_side(configure, store, web, more):
    all_asked = threading.Barrier(4, timeout=20)
    put_parts(web, lambda _, body: lambda it: (all_asked.wait(), it.reply(body)))
    configure(f"input: {web.url}/items-*.csv", "files: parts", more)
    assert store.load(all=True).added == 4


def test_the_first_part_that_fails_is_named(loaded, configure, fails, web):
    put_parts(web, lambda n, body: answer(body, status=200 if n < 2 else 404))
    configure(f"input: {web.url}/items-*.csv", "files: parts")
    assert "items-2.csv" in fails(1, "404", "--all").stderr


def test_a_server_that_turns_away_parallel_requests_is_asked_in_turn(configure, store, web):
    def busy_at_first(n, body):
        return [answer(b"", 503)] * tuning.FETCH_ATTEMPTS + [body] if n == 2 else body

    put_parts(web, busy_at_first)
    configure(f"input: {web.url}/items-*.csv", "files: parts")
    assert store.load(all=True).added == 4


def test_a_part_that_fails_stops_the_other_downloads(loaded, configure, fails, web):
    hung_up = threading.Event()

    def endless(handler):
        handler.reply(Content_Length=10**9)
        try:
            for _ in range(2_000):
                handler.wfile.write(b"x")
                time.sleep(0.01)
        except OSError:
            hung_up.set()

    started = threading.Event()
    put_parts(web, lambda _, body: body)
    web.pages["/items-0.csv"] = lambda it: (started.wait(20), it.reply(status=404))
    web.pages["/items-1.csv"] = lambda it: (started.set(), endless(it))
    configure(f"input: {web.url}/items-*.csv", "files: parts")
    assert "items-0.csv" in fails(1, "404", "--all").stderr
    assert hung_up.wait(20)


def test_the_same_etag_of_another_file_is_another_version(configure, store, web):
    configure(f"input: {web.url}/items.csv", "recheck: 1d")
    for name in ("tea", "oil"):
        web.pages["/items.csv"] = answer(b"", status=302, Location=f"/{name}.csv")
        web.pages[f"/{name}.csv"] = answer(f"id,name\n1,{name}\n".encode(), ETag='"1"')
        store.load(all=True)
        assert store.get("items", 1)["name"] == name


def test_a_cache_on_the_way_is_told_to_check_its_copy(store, web):
    old = CSV.replace(b"tea", b"old")
    web.pages["/items.csv"] = lambda it: it.reply(CSV if it.headers["Cache-Control"] == "max-age=0" else old)
    store.load(f"{web.url}/items.csv")
    assert store.get("items", 1)["name"] == "tea"
