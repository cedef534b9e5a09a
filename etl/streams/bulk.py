"""Sends entries to `_bulk`, and tells which of them are safely there."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

from etl.errors import PROBLEMS_SHOWN, EtlError, Problem, ServerError, counted
from etl.streams.days import Page
from etl.streams.documents import is_copy, to_document
from etl.streams.patience import Unavailable
from etl.streams.rest import Rejection, Rest, describe, is_passing

_REQUEST_BYTES = 8_000_000
_STORED, _EXISTS, _TOO_LARGE = 201, 409, 413
_ITEM_PARTS = "items.*._id,items.*.status,items.*.error.type,items.*.error.reason"


class Outcome(NamedTuple):
    confirmed: list[str]
    failed: dict[str, str]
    """The reason for each id that wasn't stored."""
    error: EtlError | None = None
    """Why there is no use in sending more."""


class Kept:
    """The entries that stay in Redis because they weren't stored."""

    def __init__(self) -> None:
        self.count = 0
        self._problems: list[Problem] = []

    def add(self, key: str, failed: dict[str, str]) -> None:
        self.count += len(failed)
        room = PROBLEMS_SHOWN - len(self._problems)
        self._problems += [Problem(f"{key} {id}: {why}") for id, why in list(failed.items())[:room]]

    def error(self, cause: EtlError | None = None) -> ServerError:
        kept = f"kept {counted(self.count, 'entry', 'entries')} in Redis that Elasticsearch didn't confirm"
        return ServerError(
            f"{cause.message}; these entries and all later ones stay in Redis" if cause else kept,
            problems=self._problems,
            problem_count=self.count,
            hint=(cause and cause.hint) or "Mend the cause and run the command again, or XDEL those entries.",
        )


def send(rest: Rest, index: str, page: Page) -> Outcome:
    return _Delivery(rest, index, page).run()


class _Delivery:
    """Documents are created, never overwritten, so that a reused id can't replace an archived entry."""

    def __init__(self, rest: Rest, index: str, page: Page) -> None:
        self._rest = rest
        self._path = quote(index)
        self._entries: dict[str, list[str]] = dict(page)
        self._confirmed: list[str] = []
        self._failed: dict[str, str] = {}
        self._busy: dict[str, str] = {}

    def run(self) -> Outcome:
        waiting = list(self._entries)
        patience = self._rest.patience()
        try:
            while waiting:
                self._busy = {}
                for lines in self._requests(waiting):
                    self._post(lines)
                if len(self._busy) < len(waiting):
                    patience.reset()
                waiting = list(self._busy)
                if waiting:
                    reason = f"{self._rest.address} answered {self._busy[waiting[0]]}"
                    if not patience.wait(reason):
                        raise Unavailable(reason, hint="Check Elasticsearch, and run the command again.")
        except ServerError as error:
            confirmed = set(self._confirmed)
            failed = {
                id: self._failed.get(id, "not confirmed") for id in self._entries if id not in confirmed
            }
            return Outcome(self._confirmed, failed, error)
        return Outcome(self._confirmed, self._failed)

    def _requests(self, ids: list[str]) -> Iterator[dict[str, bytes]]:
        lines: dict[str, bytes] = {}
        size = 0
        for id in ids:
            lines[id] = b'{"create":{"_id":"%b"}}\n%b\n' % (id.encode(), to_document(id, self._entries[id]))
            size += len(lines[id])
            if size >= _REQUEST_BYTES:
                yield lines
                lines, size = {}, 0
        if lines:
            yield lines

    def _post(self, lines: dict[str, bytes]) -> None:
        try:
            answer = self._rest.call(
                "POST", f"{self._path}/_bulk?filter_path={_ITEM_PARTS}", b"".join(lines.values())
            )
        except Rejection as rejection:
            if rejection.status != _TOO_LARGE:
                raise
            self._post_in_halves(lines)
            return
        items = {item["create"]["_id"]: item["create"] for item in answer.get("items", ())}
        existing = []
        for id in lines:
            item = items.get(id) or {"status": 502, "error": "with no word of this entry"}
            if item["status"] == _STORED:
                self._confirmed.append(id)
            elif item["status"] == _EXISTS:
                existing.append(id)
            else:
                outcome = self._busy if is_passing(item["status"]) else self._failed
                outcome[id] = describe(item["status"], item.get("error"))
        if existing:
            self._compare(existing)

    def _post_in_halves(self, lines: dict[str, bytes]) -> None:
        ids = list(lines)
        if len(ids) == 1:
            self._failed[ids[0]] = f"{_TOO_LARGE} larger than the server takes"
            return
        for half in (ids[: len(ids) // 2], ids[len(ids) // 2 :]):
            self._post({id: lines[id] for id in half})

    def _compare(self, ids: list[str]) -> None:
        """An earlier run, or a retry, may have stored these."""
        answer = self._rest.call("POST", f"{self._path}/_mget", {"ids": ids})
        sources: dict[str, Any] = {doc["_id"]: doc.get("_source") for doc in answer.get("docs", ())}
        for id in ids:
            if (source := sources.get(id)) is None:
                self._busy[id] = f"{_EXISTS} for a document that it then didn't give"
            elif is_copy(source, self._entries[id]):
                self._confirmed.append(id)
            else:
                self._failed[id] = "the index holds another document with this id"
