"""Files at http:// and https:// URLs. urllib3 fetches them, so they need no extra."""

import base64
import hashlib
import html
import http.client
import netrc
import re
import urllib.request
from collections.abc import Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote, unquote_to_bytes, urljoin, urlsplit

import urllib3
from urllib3 import BaseHTTPResponse

from etl import tuning
from etl.errors import FetchError
from etl.extract import names
from etl.extract.inputs import Input
from etl.extract.sources.fetching import (
    Fetcher,
    PassingFault,
    RemoteFile,
    Watch,
    malformed,
    retrying,
    split_url,
)
from etl.extract.sources.folders import is_wanted

_FAILED = "the download failed"
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_MISSING_STATUSES = (404, 410)
_MOST_REDIRECTS = 10
_BLOCK_BYTES = 1 << 20
_INDEX_BYTES = 50_000_000
_WEB_PAGE = rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)"


class _Facts(NamedTuple):
    """What a response's headers say of the file."""

    tag: str | None
    """Its ETag, if that is a strong one."""
    modified: float | None
    settled: bool
    """The time is older than the response, so it isn't that of a body that is made for each request."""
    size: int | None
    path: str
    """Where any redirects led."""

    @classmethod
    def of(cls, response: BaseHTTPResponse) -> "_Facts":
        headers = response.headers
        tag, size = headers.get("ETag", "W/"), headers.get("Content-Length", "")
        modified, now = _time(headers.get("Last-Modified")), _time(headers.get("Date"))
        return cls(
            None if tag.startswith("W/") else tag,
            modified,
            bool(modified and now and now - modified > 1),
            int(size) if size.isdecimal() else None,
            urlsplit(response.url or "").path,
        )

    def differs_from(self, later: "_Facts") -> bool:
        if self.tag and later.tag:
            return self.tag != later.tag
        return self.settled and later.modified not in (None, self.modified)


class _Client:
    """Sends requests. It follows redirects itself, so that no login and no https is lost on the way."""

    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher = fetcher
        self._pools: dict[str | None, urllib3.PoolManager] = {}

    def request(self, method: str, url: str, *, allowed: Sequence[int] = ()) -> BaseHTTPResponse:
        """Return a response whose body is still unread. Its status is 200, or one of those `allowed`."""
        name = self.fetcher.name(url)
        response = self.fetcher.run(
            name, lambda _: self._followed(method, url), failure=_FAILED, passing=_is_passing
        )
        if response.status == 200 or response.status in allowed:
            return response
        response.close()
        kind = PassingFault if response.status in _PASSING_STATUSES else FetchError
        # The server's own words may repeat any part of the URL.
        status = f"{response.status} {http.client.responses.get(response.status, '')}".strip()
        raise kind(
            f"{_FAILED}: the server answered {status}",
            file=name,
            hint="Check the login, or whether the link has expired."
            if response.status in (401, 403)
            else None,
        )

    def _followed(self, method: str, url: str) -> BaseHTTPResponse:
        first = parts = urlsplit(url)
        for _ in range(_MOST_REDIRECTS + 1):
            headers = {"Accept-Encoding": "identity", "User-Agent": "etl"}
            # Without this, a proxy may answer from its cache, with yesterday's file.
            headers["Cache-Control"] = "max-age=0"
            if login := _login(first if _origin(parts) == _origin(first) else parts):
                headers["Authorization"] = login
            target = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()
            response = self._pool(parts).request(
                method, target, headers=headers, redirect=False, preload_content=False, decode_content=False
            )
            if not (location := response.get_redirect_location()):
                return response
            response.close()
            was_secure, parts = parts.scheme == "https", urlsplit(urljoin(target, location))
            if parts.scheme not in (("https",) if was_secure else ("http", "https")):
                raise ValueError(f"it is redirected to {parts.scheme}://, which isn't safe")
        raise ValueError(f"it is redirected more than {_MOST_REDIRECTS} times")

    def _pool(self, parts: SplitResult) -> urllib3.PoolManager:
        bypass = urllib.request.proxy_bypass(parts.netloc.rpartition("@")[2])
        proxy = None if bypass else urllib.request.getproxies().get(parts.scheme)
        if proxy not in self._pools:
            # The fetcher's own limit comes first. This one only ends the thread that it leaves behind.
            settings: dict[str, Any] = {"retries": False, "timeout": min(self.fetcher.seconds + 1, 1e6)}
            settings["maxsize"] = tuning.FETCHES_AT_ONCE
            if proxy:
                via = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
                login = {"Proxy-Authorization": it} if (it := _login(via)) else None
                address = f"{via.scheme}://{via.netloc.rpartition('@')[2]}"
                self._pools[proxy] = urllib3.ProxyManager(address, proxy_headers=login, **settings)
            else:
                self._pools[proxy] = urllib3.PoolManager(**settings)
        return self._pools[proxy]


class WebFile(RemoteFile):
    """A file at a URL. One request gives both its headers and, if they are needed, its bytes."""

    def __init__(self, url: str, client: _Client, *, piped: bool = False, alone: bool = True) -> None:
        """A file that isn't `alone` keeps no response waiting, since each takes a connection."""
        super().__init__(client.fetcher.name(url), client.fetcher)
        self.piped = piped
        self._url, self._client, self._alone = url, client, alone
        self._unread: BaseHTTPResponse | None = None
        self._known: _Facts | None = None
        self.named = bool(self.file_name) and names.stem(self.name) != "***"

    @property
    def file_name(self) -> str:
        return unquote(PurePosixPath(urlsplit(self._url).path).name)

    @property
    def _facts(self) -> _Facts:
        return self._known or self._ask(keep=self._alone)

    def _ask(self, *, keep: bool) -> _Facts:
        response = retrying(lambda: self._client.request("GET", self._url))
        self._known, self._unread = _Facts.of(response), response if keep else None
        if not keep:
            response.close()
        return self._known

    @property
    def modified(self) -> float | None:
        return self._facts.modified

    def version(self) -> str | None:
        # Many servers make the ETag from the size and the second, in which a new file may change again.
        if self._facts.modified and not self._facts.settled:
            return None
        # An ETag only tells apart the versions that one user gets of one URL.
        parts, facts = urlsplit(self._url), self._facts
        marked = ascii(
            (_origin(parts), parts.username, parts.path, parts.query, facts.path, facts.tag, facts.size)
        )
        return hashlib.sha256(marked.encode()).hexdigest() if self._facts.tag else None

    def missing_marker(self, ready: str) -> str | None:
        parts = urlsplit(self._url)
        marker = quote(ready.replace("{file}", unquote(parts.path.rpartition("/")[2])))
        url = parts._replace(path=urljoin(parts.path, f"./{marker}")).geturl()
        response = retrying(lambda: self._client.request("GET", url, allowed=(204, *_MISSING_STATUSES)))
        response.close()
        folder, slash, file = self.name.rpartition("/")
        name = folder + slash + ready.replace("{file}", file)
        return name if response.status in _MISSING_STATUSES else None

    def _fetch(self) -> Path:
        found = self._known or self._ask(keep=True)
        path = retrying(lambda: self._download(found))
        self._refuse_changed()
        return path

    def _download(self, found: _Facts) -> Path:
        response, self._unread = self._unread or self._client.request("GET", self._url), None
        facts, path = _Facts.of(response), self._fetcher.engine.path(".fetched")

        def copy(watch: Watch) -> None:
            with response, path.open("wb") as file:
                if found.differs_from(facts):
                    raise self._changed()
                if (packing := response.headers.get("Content-Encoding", "")) in ("br", "deflate", "zstd"):
                    raise ValueError(f"the server packs it with {packing}, which wasn't asked for")
                while block := response.read1(_BLOCK_BYTES, decode_content=False):
                    file.write(block)
                    watch.advance(len(block))

        try:
            self._fetcher.run(self.name, copy, failure=_FAILED, total=facts.size, passing=_is_passing)
        except FetchError:
            path.unlink(missing_ok=True)
            raise
        self.piped |= not _has_known_end(response)
        with path.open("rb") as file:
            if re.match(_WEB_PAGE, file.read(1024)):
                raise FetchError(
                    "the server sent a web page in place of data",
                    file=self.name,
                    hint="It may be a page to sign in on. Use the direct link to the file.",
                )
        return path

    def _has_changed(self) -> bool:
        # A link that is signed for GET alone refuses this, but its store never mixes two versions.
        with suppress(FetchError):
            if self._facts.tag or self._facts.settled:
                with self._client.request("HEAD", self._url) as response:
                    return self._facts.differs_from(_Facts.of(response))
        return False


def web_inputs(fetcher: Fetcher) -> Sequence[Input]:
    """Return the file at a URL. A `*` in its name matches the links on the page of its folder."""
    parts, client = split_url(fetcher.given), _Client(fetcher)
    if not parts.hostname:
        raise malformed(fetcher.given)
    folder, _, pattern = parts.path.rpartition("/")
    if "*" not in pattern:
        return [WebFile(fetcher.given, client)]
    index = parts._replace(path=f"{folder}/").geturl()
    index_name = fetcher.name(index)

    def read_index() -> tuple[bytes, bool]:
        with client.request("GET", index) as response:
            page = fetcher.run(
                index_name, lambda _: response.read(_INDEX_BYTES), failure=_FAILED, passing=_is_passing
            )
            # This second read also finds a page that was cut short.
            if fetcher.run(index_name, lambda _: response.read(1), failure=_FAILED, passing=_is_passing):
                raise FetchError("the folder's page is too long to be a list of files", file=index_name)
        return page, _has_known_end(response)

    # A page that was cut short would leave out a part, or the latest file.
    page, is_whole = retrying(read_index)
    links = re.findall(r"""(?i)href=["']([^"']+)""", page.decode(errors="replace"))
    paths = {urlsplit(urljoin(index, html.unescape(link))).path.rpartition("/") for link in links}
    wanted = unquote(pattern)
    files = {
        name
        for above, _, link in paths
        if unquote(above) == unquote(folder) and fnmatchcase(name := unquote(link), wanted)
        if name and not names.is_hidden(name) and is_wanted(name, wanted)
    }
    if not files:
        raise FetchError("the folder's page links to no such file", file=fetcher.name(fetcher.given))
    return [
        WebFile(
            parts._replace(path=f"{folder}/{quote(name)}").geturl(),
            client,
            piped=not is_whole,
            alone=len(files) == 1,
        )
        for name in sorted(files, key=names.natural_order)
    ]


def _has_known_end(response: BaseHTTPResponse) -> bool:
    """Say whether a body that was cut short would be noticed."""
    is_chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
    return is_chunked or _Facts.of(response).size is not None


def _is_passing(error: Exception) -> bool:
    """Say whether the network failed. A certificate that isn't trusted won't be the next time either."""
    return isinstance(error, urllib3.exceptions.HTTPError) and "CERTIFICATE_VERIFY_FAILED" not in str(error)


def _origin(parts: SplitResult) -> tuple[object, ...]:
    return parts.scheme, parts.hostname, parts.port


def _login(parts: SplitResult) -> str | None:
    """Return the header for the login in a URL, or else for its host in ~/.netrc."""
    pair = None
    if parts.username is not None:
        pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    else:
        # The file's `default` entry isn't used: it would go to any host that a redirect names.
        with suppress(OSError, ValueError, netrc.NetrcParseError):
            if entry := netrc.netrc().hosts.get(parts.hostname or ""):
                pair = f"{entry[0]}:{entry[2]}".encode()
    return None if pair is None else f"Basic {base64.b64encode(pair).decode()}"


def _time(header: str | None) -> float | None:
    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(header or ""):
            return mktime_tz(parsed)
    return None
