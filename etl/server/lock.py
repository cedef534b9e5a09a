"""A lock that lapses when its holder dies. Loads, drops, Spark jobs and wide writes of rows all use it.

A lock has a heartbeat key, which its holder renews, and an owner key in each partition, which holds the
holder's token. They are separate because renewing a watched key would abort the holder's own transactions.

The heartbeat only keeps writers from spoiling each other's work. Safety comes from the owner keys: every
transaction watches one, so a holder that was paused or replaced can't commit. If Redis evicts the heartbeat,
another writer can take over. If it evicts an owner key, the holder stops. Two holders never both commit.
"""

import secrets
import threading
from contextlib import suppress
from typing import Any, Self

from etl import tuning
from etl.errors import BusyError, ServerError
from etl.server.keys import LockKeys, slot_of
from etl.server.retry import Backoff
from etl.server.topology import Request, Server
from etl.server.transaction import Aborted, Fence, run_transaction
from etl.server.wire import Command, Disconnected, Refusal, raise_refusal

_RENEW_SECONDS = 0.5
_POLL_SECONDS = 0.05
_LOOKUP_PREFIX = "lookup:"


def lookup_token(token: str) -> str:
    """Return the token with which a lock holds a table that its command only looks up."""
    return _LOOKUP_PREFIX + token


def is_lookup(holder: str | None) -> bool:
    """Return whether the value of a heartbeat or owner key shows a command that won't write the table."""
    return holder is not None and holder.startswith(_LOOKUP_PREFIX)


class Lock:
    """Holds locks for the length of a `with` block, and renews them in a thread.

    Processes that share a `token` share the locks. `life` is how many milliseconds a lock outlasts them.
    """

    def __init__(self, server: Server, token: str = "", life: int | None = None) -> None:
        self.token = token or secrets.token_hex(12)
        self._life = life or tuning.LOCK_MILLISECONDS
        self._server = server
        self._tokens = (self.token, lookup_token(self.token))
        self._held: list[LockKeys] = []
        self._ended = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> Self:
        self._renewer.start()
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._ended.set()
        # If the server doesn't answer, the heartbeat lapses by itself.
        if not (isinstance(error, Disconnected) and error.timed_out):
            self._renewer.join()
            with suppress(ServerError):
                self.release()

    def take(self, *tables: str, lookup: bool = False) -> None:
        """Lock tables. Wait for a dead holder's lock to lapse, and raise BusyError for a live one.

        `lookup` keeps writers away from a table that this command only reads. Two such commands take turns.
        Taking a table again does nothing, except that it turns a lookup's lock into a writer's.
        """
        # Taking locks in one order keeps two commands from each refusing the other.
        names = sorted(set(tables))
        locks = [*map(self._server.keys.table_lock, names)]
        taken = 0 if any(lock in self._held for lock in locks) else self._try_take_all(locks, lookup=lookup)
        for table in names[taken:]:
            self._take_in_turn(table, lookup=lookup)
        # Had this process been paused just now, it would have taken a table from a live load.
        holders = self._run_each([("GET", lock.heartbeat) for lock in locks])
        for table, holder in zip(names, holders, strict=True):
            if holder not in (*self._tokens, None):
                raise _busy(table)

    def _take_in_turn(self, table: str, *, lookup: bool) -> None:
        server, lock = self._server, self._server.keys.table_lock(table)
        if lock in self._held:
            if not lookup:
                self._turn_into_writers(table, lock)
            return
        backoff = Backoff(server.timeout, first=_POLL_SECONDS, longest=_POLL_SECONDS)
        while not self.try_take(lock, lookup=lookup):
            holder = server.call("GET", lock.heartbeat)
            if holder in self._tokens:
                # A failover kept this command's last attempt from releasing it.
                self._delete_if_ours([lock.heartbeat])
            elif not (lookup and is_lookup(holder) and backoff.wait()):
                wait_out_holder(server, table)

    def try_take(self, lock: LockKeys, *, lookup: bool = False) -> bool:
        """Take a lock unless its heartbeat exists, and return whether it was taken."""
        return self._try_take_all([lock], lookup=lookup) == 1

    def _try_take_all(self, locks: list[LockKeys], *, lookup: bool) -> int:
        """Take locks up to the first whose heartbeat exists, and return how many were taken."""
        token = lookup_token(self.token) if lookup else self.token
        claims: list[Command] = [("SET", lock.heartbeat, token, "NX", "PX", self._life) for lock in locks]
        replies = self._run_each(claims, check=False)
        count = next((at for at, reply in enumerate(replies) if reply != "OK"), len(locks))
        self._held += locks[:count]
        if early := [
            it.heartbeat for it, reply in zip(locks[count:], replies[count:], strict=True) if reply == "OK"
        ]:
            self._delete_if_ours(early)
        raise_refusal(replies)
        self._run_each(
            [
                ("SET", owner, token, *(("PX", lock.owner_life) if lock.owner_life else ()))
                for lock in locks[:count]
                for owner in lock.owners
            ]
        )
        return count

    def share(self, table: str) -> None:
        """Keep renewing a table's lock that another process took with this token."""
        self._held.append(self._server.keys.table_lock(table))

    def leave(self) -> None:
        """Stop renewing the locks, without releasing them."""
        self._held = []

    def release(self) -> None:
        """Delete those keys of the locks that still hold this token."""
        held, self._held = self._held, []
        # WATCH would take two round trips for each partition. Without it, a pause right here can stop the
        # next holder, which is safe.
        others = self._ours([owner for lock in held for owner in lock.owners[1:]])
        self._run_each([("UNLINK", key) for key in others])
        by_slot: dict[int, list[str]] = {}
        for lock in held:
            slot = slot_of(lock.heartbeat) if self._server.keys.cluster else 0
            by_slot.setdefault(slot, []).extend([lock.owners[0], lock.heartbeat])
        for keys in by_slot.values():
            self._delete_if_ours(keys)

    def _turn_into_writers(self, table: str, lock: LockKeys) -> None:
        def check(holders: list[Any]) -> None:
            if holders[0] not in self._tokens:
                raise _busy(table)

        for owner in lock.owners:
            commands: list[Command] = [("SET", owner, self.token)]
            if owner == lock.owners[0]:
                commands.append(("SET", lock.heartbeat, self.token, "PX", self._life))
            try:
                with self._server.node_of(owner).borrow() as wire:
                    run_transaction(wire, commands, Fence([owner], [("GET", owner)], check))
            except Aborted:
                raise _busy(table) from None

    def _keep_renewing(self) -> None:
        while not self._ended.wait(_RENEW_SECONDS):
            # The writer meets the same failure, and reports it.
            with suppress(ServerError):
                self._renew([*self._held])

    def _renew(self, locks: list[LockKeys]) -> None:
        """Renew all locks in two round trips. One by one, many would lapse over a slow link."""
        holders = self._run_each([("GET", key) for lock in locks for key in (lock.heartbeat, lock.owners[0])])
        renewals: list[Command] = []
        for lock, heartbeat, owner in zip(locks, holders[::2], holders[1::2], strict=True):
            if heartbeat in self._tokens:
                renewals.append(("PEXPIRE", lock.heartbeat, self._life))
            elif owner in self._tokens:
                # The heartbeat lapsed or was evicted, and no one has taken over.
                renewals.append(("SET", lock.heartbeat, owner, "NX", "PX", self._life))
        self._run_each(renewals)

    def _ours(self, keys: list[str]) -> list[str]:
        holders = self._run_each([("GET", key) for key in keys])
        return [key for key, holder in zip(keys, holders, strict=True) if holder in self._tokens]

    def _run_each(self, commands: list[Command], *, check: bool = True) -> list[Any]:
        requests = [Request.of(str(command[1]), [command]) for command in commands]
        return [reply for (reply,) in self._server.fan_out(requests, check=check)] if requests else []

    def _delete_if_ours(self, keys: list[str]) -> None:
        """Delete the keys that hold this token. They must share a partition."""
        with self._server.node_of(keys[0]).borrow() as wire:
            _, *holders = wire.run([("WATCH", *keys), *(("GET", key) for key in keys)])
            ours = [key for key, holder in zip(keys, holders, strict=True) if holder in self._tokens]
            if not ours:
                wire.call("UNWATCH")
                return
            try:
                run_transaction(wire, [("UNLINK", *ours)])
            except Refusal:
                # A full server refuses every transaction.
                wire.call("UNLINK", *ours)
            except Aborted:
                # Another process that shares the token renewed the heartbeat, or Redis evicted a key.
                _, *holders = wire.run([("UNWATCH",), *(("GET", key) for key in ours)])
                for key, holder in zip(ours, holders, strict=True):
                    if holder in self._tokens:
                        wire.call("UNLINK", key)


def wait_out_holder(server: Server, table: str, *, reading: bool = False) -> None:
    """Wait until a table's heartbeat is gone. Raise BusyError if it is renewed, since its holder is alive.

    A command that is only `reading` the table doesn't wait for one that looks it up.
    """
    key = server.keys.heartbeat(table)
    if reading and is_lookup(server.call("GET", key)):
        return
    left = tuning.LOCK_MILLISECONDS
    backoff = Backoff(2 * tuning.LOCK_MILLISECONDS / 1000, first=_POLL_SECONDS, longest=_POLL_SECONDS)
    while (now_left := server.call("PTTL", key)) != -2:
        if now_left > left or not backoff.wait():
            raise _busy(table)
        left = now_left


def _busy(table: str) -> BusyError:
    return BusyError(f"another load holds table {table}", hint="Wait for it to end, and run this one again.")
