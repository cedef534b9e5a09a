"""Files in S3, Google Cloud Storage, Azure and SFTP servers, which fsspec's libraries reach."""

import functools
import hashlib
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from etl.errors import FetchError, UsageError
from etl.extract.inputs import ByteInput, Input
from etl.extract.sources.fetching import (
    Fetcher,
    PassingFault,
    RemoteFile,
    Watch,
    malformed,
    require,
    retrying,
    split_url,
)
from etl.extract.sources.folders import FileSystem, Patterns, inputs_in, inputs_matching, is_pattern
from etl.extract.sources.secrets import shown
from etl.failpoints import failpoint

T = TypeVar("T")

_FAILED = "the download failed"
_NETWORK_FAULTS = "Connect|Timeout|Payload|Disconnect|Incomplete"


class _Kind(NamedTuple):
    """One kind of store."""

    extra: str
    package: str
    class_name: str
    download: dict[str, Any]
    """Asks for one stream, so that memory stays flat and progress is steady."""


_S3 = _Kind("s3", "s3fs", "S3FileSystem", {"max_concurrency": 1})
_GCS = _Kind("gcs", "gcsfs", "GCSFileSystem", {"concurrency": 1})
_AZURE = _Kind("azure", "adlfs", "AzureBlobFileSystem", {})
_SFTP = _Kind("sftp", "sshfs", "SSHFileSystem", {})
_KINDS = {"s3": _S3, "gs": _GCS, "gcs": _GCS, "az": _AZURE, "sftp": _SFTP}


class _Entry(NamedTuple):
    """What a store says of a file or a folder."""

    is_folder: bool
    size: int | None
    modified: float | None
    tag: str | None
    """Its ETag or generation."""

    @classmethod
    def of(cls, info: dict[str, Any]) -> "_Entry":
        moment = info.get("LastModified") or info.get("last_modified") or info.get("mtime")
        tag = info.get("generation") or info.get("ETag") or info.get("etag")
        return cls(
            info["type"] == "directory",
            # Google unpacks such an object as it sends it, so its size says nothing of the download.
            None if info.get("contentEncoding") == "gzip" else info.get("size"),
            moment.timestamp() if isinstance(moment, datetime) else None,
            str(tag).strip('"') if tag else None,
        )

    @property
    def identity(self) -> tuple[object, ...]:
        return self.size, self.tag or self.modified


class Store(FileSystem):
    """One bucket, container or SFTP server."""

    def __init__(self, fetcher: Fetcher) -> None:
        url = fetcher.given
        scheme, _, rest = url.partition("://")
        self.fetcher, self._kind = fetcher, _KINDS[scheme.lower()]
        require(self._kind.package, self._kind.package, self._kind.extra, url)
        self._parts = split_url(url)
        self._root, _, path = rest.partition("/")
        self.path = PurePosixPath(path)
        self._address = shown(f"{scheme}://{self._root}")
        self._found: dict[PurePath, _Entry] = {}
        if not self._parts.hostname:
            raise malformed(url)
        if re.search(r"\?[\w.%-]+=", url) or ("@" in self._root and self._kind is not _SFTP):
            raise UsageError(
                f"a {scheme}:// URL takes no login and no query string",
                hint="Give the credentials in the store's usual variables. A signed link starts with https://.",
            )

    def name(self, path: PurePath) -> str:
        return self.fetcher.name(self.url(path))

    def url(self, path: PurePath) -> str:
        """Return a path's address, without the login."""
        return "/".join([self._address, *path.parts])

    def entries(self, folder: PurePath) -> dict[str, bool]:
        def listed(_: Watch) -> dict[str, _Entry]:
            found: dict[str, _Entry] = {}
            for info in self._system.ls(own := self._own(folder), detail=True):
                above, _, name = info["name"].rstrip("/").rpartition("/")
                # A folder's own placeholder is listed too, and so is a file that was taken for a folder.
                if above.removeprefix("./") == own.rstrip("/").removeprefix("./"):
                    entry = self._entry(folder / name) if info["type"] == "link" else _Entry.of(info)
                    found |= {name: entry} if entry else {}
            return found

        found = self._ask(folder, listed) or {}
        self._found |= {folder / name: entry for name, entry in found.items()}
        return {name: entry.is_folder for name, entry in found.items()}

    def exists(self, path: PurePath) -> bool:
        return self.look_up(path) is not None

    def look_up(self, path: PurePath) -> _Entry | None:
        """Ask the store about a path now."""
        if entry := self._ask(path, lambda _: self._entry(path)):
            self._found[path] = entry
        return entry

    def last_seen(self, path: PurePath) -> _Entry:
        return self._found[path]

    def file(self, path: PurePath) -> ByteInput:
        return StoreFile(self, path, self._found[path])

    def download(self, path: PurePath, size: int | None) -> Path:
        """Copy a file into the command's folder. It is tried once."""
        from fsspec.callbacks import Callback

        target = self.fetcher.engine.path(".fetched")

        def copy(watch: Watch) -> None:
            reported = 0

            def report(_size: int | None, done: int) -> None:
                nonlocal reported
                watch.advance(done - reported)
                reported = done

            callback = Callback(hooks={"report": report})
            self._system.get_file(self._own(path), str(target), callback=callback, **self._kind.download)

        try:
            self.fetcher.run(self.name(path), copy, failure=_FAILED, total=size, passing=_is_passing)
            if size not in (None, got := target.stat().st_size):
                raise PassingFault(f"{_FAILED}: {got:,} of {size:,} bytes came", file=self.name(path))
        except FetchError:
            target.unlink(missing_ok=True)
            self._disconnect()
            raise
        return target

    def _entry(self, path: PurePath) -> _Entry | None:
        try:
            return _Entry.of(self._system.info(self._own(path)))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _ask(self, path: PurePath, question: Callable[[Watch], T]) -> T | None:
        """Return the store's answer, or None if it has no such path."""

        def answer(watch: Watch) -> T | None:
            try:
                return question(watch)
            except (FileNotFoundError, NotADirectoryError):
                return None

        def attempt() -> T | None:
            try:
                return self.fetcher.run(self.name(path), answer, failure=_FAILED, passing=_is_passing)
            except FetchError as error:
                self._disconnect()
                if "Host key is not trusted" in error.message:
                    error.hint = (
                        "Connect once with `sftp` or `ssh`, and check the key, to put it in known_hosts."
                    )
                raise

        return retrying(attempt)

    def _own(self, path: PurePath) -> str:
        """Return a path as the store's library spells it."""
        if self._kind is not _SFTP:
            return "/".join([self._root, *path.parts])
        return "/".join([".", *path.parts[1:]]) if path.parts[:1] == ("~",) else "/" + "/".join(path.parts)

    def _disconnect(self) -> None:
        self.__dict__.pop("_system", None)

    @functools.cached_property
    def _system(self) -> Any:
        settings: dict[str, Any] = {"use_listings_cache": False}
        if self._kind is _SFTP:
            parts = self._parts
            login = {"port": parts.port, "username": parts.username, "password": parts.password}
            settings = {key: unquote(it) if isinstance(it, str) else it for key, it in login.items() if it}
            # sshfs accepts any host unless it is told otherwise. An empty tuple means the user's known_hosts.
            settings |= {"host": parts.hostname, "known_hosts": ()}
        system = getattr(__import__(self._kind.package), self._kind.class_name)
        return system(skip_instance_cache=True, **settings)


class StoreFile(RemoteFile):
    """A file in a `Store`."""

    def __init__(self, store: Store, path: PurePath, found: _Entry) -> None:
        super().__init__(store.name(path), store.fetcher)
        self._store, self._path, self._found = store, path, found

    @property
    def file_name(self) -> str:
        return self._path.name

    @property
    def modified(self) -> float | None:
        return self._found.modified

    def version(self) -> str | None:
        marked = ascii((self._store.url(self._path), self._found.identity))
        return hashlib.sha256(marked.encode()).hexdigest() if self._found.tag else None

    def missing_marker(self, ready: str) -> str | None:
        return self._store.missing_marker(ready, self._path, [self._path.parent])

    def _fetch(self) -> Path:
        def attempt() -> Path:
            try:
                return self._store.download(self._path, self._found.size)
            except FetchError as error:
                failure = error
            try:
                # A change explains a failed download, so it outranks that.
                self._refuse_changed()
            except FetchError:
                raise FetchError(failure.message, file=self.name, hint=failure.hint) from None
            raise failure

        path = retrying(attempt)
        failpoint("fetch.downloaded")
        self._refuse_changed()
        return path

    def check_unchanged(self) -> None:
        # This asks nothing. A folder of parts has just been listed again, which shows a part's change.
        if self._store.last_seen(self._path).identity != self._found.identity:
            raise self._changed()

    def _has_changed(self) -> bool:
        now = self._store.look_up(self._path)
        return now is None or now.identity != self._found.identity


def store_inputs(fetcher: Fetcher, patterns: Patterns) -> Sequence[Input]:
    """Return the inputs at a store's URL, which names a file, a folder or a pattern."""
    store = Store(fetcher)
    path = store.path
    if is_pattern(str(path)) and (found := inputs_matching(store, path, PurePosixPath())):
        return found
    if (entry := store.look_up(path)) is None:
        raise FetchError("there is no such file", file=store.name(path), hint="Check the path and the login.")
    return inputs_in(store, path, patterns) if entry.is_folder else [store.file(path)]


def _is_passing(error: Exception) -> bool:
    """Say whether the network failed. Each library has its own errors for that, with such words in them."""
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    lasting = re.search("Certificate|SSL|HostKey|Permission", kinds)
    return not lasting and re.search(_NETWORK_FAULTS, kinds) is not None
