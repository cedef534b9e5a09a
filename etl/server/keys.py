"""Builds the name of every key that `etl` reads or writes, in Python and, for bulk work, in SQL."""

import binascii
import functools
import hashlib
import itertools
import re
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from etl.errors import UsageError, quoted
from etl.mapping.model import Mapping
from etl.relation import literal

CLUSTER_SLOTS = 16_384
CLUSTER_PARTITIONS = 64
RESERVED_PREFIX = "etl:"
CAPPED = ""
"""Stands in place of a day, for an event stream that isn't split into days."""

_OUTPUT_RECORD = "keys"
_LONGEST_STREAM_NAME = 150
_DAY_MILLISECONDS = 86_400_000


def slot_of(key: str) -> int:
    """Return the cluster slot of a key."""
    tag, closed, _ = key.partition("{")[2].partition("}")
    hashed = tag if closed and tag else key
    return binascii.crc_hqx(hashed.encode(errors="surrogateescape"), 0) % CLUSTER_SLOTS


@functools.cache
def partition_tags() -> tuple[str, ...]:
    """Return each partition's hash tag: the least number whose slot lies in its 64th of the slots."""
    tags: dict[int, str] = {}
    for number in itertools.count():
        tags.setdefault(slot_of(str(number)) * CLUSTER_PARTITIONS // CLUSTER_SLOTS, f"{{{number}}}")
        if len(tags) == CLUSTER_PARTITIONS:
            break
    return tuple(tag for _, tag in sorted(tags.items()))


class Pattern(NamedTuple):
    """A key pattern, as the text before and after its placeholder. With no placeholder, it is one key."""

    before: str
    after: str = ""
    variable: bool = False

    @classmethod
    def parse(cls, text: str, placeholder: str) -> "Pattern":
        before, found, after = text.partition(placeholder)
        return cls(before, after, bool(found))

    def spelled(self, placeholder: str) -> str:
        return self.before + placeholder * self.variable + self.after

    def match(self, name: str) -> str | None:
        """Return the part of `name` that stands for the placeholder, or None if the name doesn't fit."""
        middle = name[len(self.before) : len(name) - len(self.after)]
        fits = self.before + middle + self.after == name and (self.variable or not middle)
        return middle if fits else None

    def overlaps(self, other: "Pattern") -> bool:
        """Return whether the two patterns can give one key."""
        if not self.variable:
            return other.match(self.before) is not None
        if not other.variable:
            return other.overlaps(self)
        heads = self.before.startswith(other.before) or other.before.startswith(self.before)
        return heads and (self.after.endswith(other.after) or other.after.endswith(self.after))


def row_pattern(mapping: Mapping) -> Pattern:
    """Return the pattern of a table's rows. With `rows: none` it is one under which no key exists."""
    if mapping.rows == "none":
        return Pattern(f"{RESERVED_PREFIX}{mapping.table}:none:", variable=True)
    return Pattern.parse(mapping.key or f"{mapping.table}:{{id}}", "{id}")


def expiry_pattern(table: str, name: str) -> Pattern:
    """Return the pattern of one of the keys in which a table keeps track of its rows' expiry."""
    return Pattern(f"{RESERVED_PREFIX}{table}:{name}")


class LockKeys(NamedTuple):
    """The keys of one lock: its heartbeat, and its owner key in each partition."""

    heartbeat: str
    owners: list[str]
    owner_life: int | None = None
    """After how many milliseconds the owner keys expire, if they do."""


class Keys:
    """Builds the keys of one namespace. A single server has one partition, and a cluster has 64."""

    def __init__(self, namespace: str | None = None, *, cluster: bool = False) -> None:
        self.namespace = f"{namespace}:" if namespace else ""
        self._prefixes = [self.namespace + tag for tag in (partition_tags() if cluster else ("",))]
        self.partitions = range(len(self._prefixes))
        self.cluster = cluster

    def partition_of(self, id: str) -> int:
        if not self.cluster:
            return 0
        return hashlib.md5(id.encode(), usedforsecurity=False).digest()[0] % CLUSTER_PARTITIONS

    def partition_sql(self, id: str) -> str:
        if not self.cluster:
            return "0::INTEGER"
        return f"(('0x' || md5({id})[:2])::INTEGER % {CLUSTER_PARTITIONS})"

    def key(self, pattern: Pattern, partition: int, text: str = "") -> str:
        return f"{self._prefixes[partition]}{pattern.before}{text}{pattern.after}"

    def each(self, pattern: Pattern, partition: int, texts: Iterable[str]) -> list[str]:
        head, tail = self._prefixes[partition] + pattern.before, pattern.after
        return [f"{head}{text}{tail}" for text in texts]

    def key_sql(self, pattern: Pattern, partition: str, text: str) -> str:
        if self.cluster:
            head = f"[{', '.join(map(literal, self._prefixes))}][{partition} + 1], {literal(pattern.before)}"
        else:
            head = literal(self.namespace + pattern.before)
        return f"concat({head}, {text}, {literal(pattern.after)})"

    def text_in(self, pattern: Pattern, partition: int, key: str) -> str | None:
        """Return the id or value in `key`, or None if the key doesn't fit the pattern."""
        return pattern._replace(before=self._prefixes[partition] + pattern.before).match(key)

    def locate(self, pattern: Pattern, key: str) -> tuple[int, str] | None:
        """Return the partition of a key and the id or value in it, or None if it doesn't fit the pattern."""
        prefix = key[: key.find("}", len(self.namespace)) + 1] if self.cluster else self.namespace
        is_own = key.startswith(prefix + RESERVED_PREFIX)
        if prefix not in self._prefixes or is_own != pattern.before.startswith(RESERVED_PREFIX):
            return None
        partition = self._prefixes.index(prefix)
        text = self.text_in(pattern, partition, key)
        return None if text is None else (partition, text)

    def glob(self, pattern: Pattern) -> str:
        """Return the SCAN pattern that matches a key pattern's keys in every partition."""
        head = glob_escaped(self.namespace) + "{*}" * self.cluster + glob_escaped(pattern.before)
        return head + "*" * pattern.variable + glob_escaped(pattern.after)

    def row(self, pattern: Pattern, id: str) -> str:
        return self.key(pattern, self.partition_of(id), id)

    def plain(self, name: str) -> str:
        """A key that belongs to no table, such as an event stream."""
        return self.namespace + name

    def changes(self, table: str, partition: int) -> str:
        """The capped stream of a table's changes."""
        return f"{self._prefixes[partition]}{table}-changes"

    def tables(self) -> str:
        """The set of the tables' names."""
        return self._own(0, "tables")

    def streams(self) -> str:
        """A hash of the event streams that `etl` has recorded, each with its last archived day."""
        return self.plain(RESERVED_PREFIX + "streams")

    def stream_and_day(self, key: str) -> tuple[str, str]:
        """Return the name of the event stream that a stream's key belongs to, and its day or CAPPED."""
        whole = key.removeprefix(self.namespace)
        name, _, day = whole.rpartition(":")
        try:
            return (name, day) if name and date.fromisoformat(day).isoformat() == day else (whole, CAPPED)
        except ValueError:
            return whole, CAPPED

    def catalog(self, table: str) -> str:
        """A hash: the format version, the table's record, and whether it is ready."""
        return self._own(0, table, "catalog")

    def runs(self, table: str) -> str:
        """A list of the last runs, newest first."""
        return self._own(0, table, "runs")

    def first_failure(self, table: str) -> str:
        """Why a table of a project isn't loaded yet. It isn't in `runs`, which shows that a table exists."""
        return self._own(0, table, "failure")

    def baseline(self, table: str) -> str:
        """A hash: what the last load with `recheck` read, and a fingerprint of each row."""
        return self._own(0, table, "baseline")

    def scratch(self, table: str) -> str:
        """A key that exists only inside a transaction that tests what the server can do."""
        return self._own(0, table, "scratch")

    def heartbeat(self, table: str) -> str:
        """A string that exists while the load that holds the table is alive."""
        return self._own(0, table, "heartbeat")

    def receipt(self, table: str, partition: int, writer: str) -> str:
        """A string that expires. It shows a new primary whether it has one writer's last write of rows."""
        return self._own(partition, table, "receipt", writer)

    def owner(self, table: str, partition: int) -> str:
        """The token of the load that may write. Every write transaction watches it."""
        return self._own(partition, table, "owner")

    def table_lock(self, table: str) -> LockKeys:
        """The lock that a load, a drop or a Spark job holds."""
        return LockKeys(self.heartbeat(table), [self.owner(table, p) for p in self.partitions])

    def group_lock(self, group: str) -> LockKeys:
        """The lock that a wide write of rows holds on a group of related tables."""
        owners = [self.group_owner(group, partition) for partition in self.partitions]
        return LockKeys(self._own(0, group, "turn"), owners, _DAY_MILLISECONDS)

    def group_owner(self, group: str, partition: int) -> str:
        """The token of the writer that holds the group's lock. Other writers of rows watch it."""
        return self._own(partition, group, "fence")

    def state(self, table: str, partition: int) -> str:
        """A hash: `layout` while queries may read, and `version`, which every write transaction raises."""
        return self._own(partition, table, "state")

    def write_log(self, table: str, partition: int) -> str:
        """A capped stream of the ids that the latest writes of single rows changed."""
        return self._own(partition, table, "written")

    def ids(self, table: str, rows: Pattern, partition: int) -> str:
        """The set of the ids whose rows `etl` wrote under this key pattern."""
        return self._own(partition, table, "ids", _digest(rows.before, rows.after))

    def values(self, table: str, layout: tuple[str, ...], partition: int) -> str:
        """The set of the values for which an index with this layout may have a key."""
        return self._own(partition, table, "values", _digest(*layout))

    def output_record(self, table: str, shape: tuple[str, ...]) -> str:
        """A hash that names the keys of the output with this shape. See `etl/table/outputs/record.py`."""
        return self._own(0, table, _OUTPUT_RECORD, _digest(*shape))

    def spark_ids(self, table: str, partition: int) -> str:
        """The set of the ids that a running Spark write has seen."""
        return self._own(partition, table, "spark", "ids")

    def spark_rows(self, table: str, partition: int) -> str:
        """The set of the same ids, each behind a digest of its row."""
        return self._own(partition, table, "spark", "rows")

    def spark_notes(self, table: str) -> str:
        """A hash: the value formats that a Spark write's tasks found, and why one of them failed."""
        return self._own(0, table, "spark", "notes")

    def spark_lock_name(self, table: str) -> str:
        """The name under which Spark's tasks lock a table that they can't all write at once."""
        return f"{table}:spark"

    def spark_write_keys(self, table: str, partition: int) -> list[str]:
        """Every key that a Spark write may leave in a partition, apart from the table's own."""
        lock = self.spark_lock_name(table)
        found = [self.spark_ids(table, partition), self.spark_rows(table, partition)]
        found.append(self.owner(lock, partition))
        if partition == 0:
            found += [self.spark_notes(table), self.heartbeat(lock)]
        return found

    def spark_read(self, table: str, read: str) -> str:
        """The versions that the first task of a Spark read saw. The key expires."""
        return self._own(0, table, "spark", "read", read)

    def _own(self, partition: int, *parts: str) -> str:
        return self._prefixes[partition] + RESERVED_PREFIX + ":".join(parts)


class StreamKeys:
    """Builds the keys of one event stream."""

    def __init__(self, name: str, keys: Keys) -> None:
        if not name or not name.isprintable() or len(name.encode()) > _LONGEST_STREAM_NAME:
            raise UsageError(
                f"{quoted(name)} can't be a stream's name",
                hint=f"Use printable text of 1 to {_LONGEST_STREAM_NAME} bytes.",
            )
        if name.startswith(RESERVED_PREFIX):
            raise UsageError(f"a stream's name can't start with {RESERVED_PREFIX}", hint="Choose another.")
        self.name = name
        self.stem = keys.plain(name)
        self.archived = keys.plain(f"{RESERVED_PREFIX}{name}:archived")
        """A hash: for each archived day, how many entries the archive holds, and the last id."""
        self.loaded = keys.plain(f"{RESERVED_PREFIX}{name}:loaded")
        """A hash of digests, by which a load recognises the rows of an archived day."""
        self.record = keys.plain(f"{RESERVED_PREFIX}{name}:stream")
        """A hash: the days that `etl` has seen, the last archived one, and how the last runs ended."""
        self.days_pattern = glob_escaped(self.stem) + ":????-??-??"

    def day(self, day: str) -> str:
        return self.stem if day == CAPPED else f"{self.stem}:{day}"

    def watched(self, group: str) -> str:
        """A hash: the last id of each day that this group of `etl watch` has handled."""
        return f"{self.record}:group:{group}"

    def day_in(self, key: str) -> str | None:
        """Return the day whose stream `key` is, or None if it isn't one of this stream's keys."""
        if key == self.stem:
            return CAPPED
        try:
            day = date.fromisoformat(key[-10:]).isoformat()
        except ValueError:
            return None
        return day if key == self.day(day) else None


def is_output_record(key: str) -> bool:
    """Return whether one of a table's tracking keys is an output's record, which is a hash and no set."""
    return key.rsplit(":", 2)[1] == _OUTPUT_RECORD


def glob_escaped(text: str) -> str:
    """Escape text for a SCAN pattern, so that it matches only itself."""
    return re.sub(r"[\\*?\[\]]", r"\\\g<0>", text)


@functools.lru_cache(maxsize=1024)
def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:10]
