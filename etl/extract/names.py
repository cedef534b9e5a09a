"""What a file's name says: whether it holds data, which table it is for, and how recent it is."""

import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePath

STDIN = "stdin"
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
PARQUET_SUFFIXES = (".parquet",)
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_TEXT_SUFFIXES = (".csv", ".tsv", ".psv", ".tab", ".txt", ".dat")
_SUFFIXES = (*_TEXT_SUFFIXES, *JSON_SUFFIXES, *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
# These are data when they are named on the command line, but in a folder they are mostly something else.
_DOUBTFUL_SUFFIXES = (".txt", ".dat", ".json")
_PACKED = r"(?i)(?<=.)\.(gz|zip)$"
_REJECTS = ".rejects"
_PART = r"part[-_.][0-9]|[0-9a-f]{32}-[0-9]|[0-9]{6}_[0-9]"
_YEAR_FIRST_DATE = r"(?<![0-9])((?:19|20)[0-9]{2})[-_.]?(0[1-9]|1[0-2])(?:[-_.]?([0-3][0-9]))?"
_DATED_END = (
    r"(?<=[^0-9_. -])[-_. ]*(?:19|20)[0-9]{2}([-_.]?)(?:0[1-9]|1[0-2])\1[0-3][0-9]"
    r"(?:[-_T ]?[0-2][0-9](?:[-_.:]?[0-5][0-9]){1,2}Z?)?$"
)


def suffix(name: str) -> str:
    """Return the format's suffix in lower case: `.csv` for `Orders.CSV.gz`."""
    return PurePath(re.sub(_PACKED, "", name.lower())).suffix


def stem(name: str) -> str:
    """Return the name without its folder, `.rejects`, its format's suffix, and `.gz` or `.zip`."""
    endings = "|".join(map(re.escape, _SUFFIXES))
    return re.sub(rf"(?i)(?<=.)(\{_REJECTS})*({endings})?$", "", re.sub(_PACKED, "", PurePath(name).name))


def ending(name: str) -> str:
    """Return what `stem` takes off the end of a name: `.csv.gz` for `orders.csv.gz`."""
    return PurePath(name).name.removeprefix(stem(name))


def rejects_name(file: str) -> str:
    """Return the name of the file that takes this file's bad rows."""
    return f"{stem(file)}{_REJECTS}.csv"


def is_rejects(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(f"{_REJECTS}.csv")


def is_hidden(name: str) -> bool:
    """Say whether a file is a program's own, such as a lock file of Excel."""
    return name.startswith((".", "~$"))


def is_marker(name: str) -> bool:
    """Say whether a file lies beside the data and is none: a marker, a checksum or an unfinished copy."""
    return name.startswith("_") or suffix(name) not in ("", *_SUFFIXES)


def is_data(name: str, sources: Iterable[str] = ()) -> bool:
    """Say whether a folder's file should be loaded. A `.json` or `.zip` must be named by one of `sources`."""
    if is_hidden(name) or is_rejects(name):
        return False
    end = ".zip" if name.lower().endswith(".zip") else suffix(name)
    if end in (".json", ".zip"):
        return fits_source(name, [it for it in sources if it.lower().removesuffix(".gz").endswith(end)])
    return end in _SUFFIXES and end not in _DOUBTFUL_SUFFIXES


def is_part(name: str) -> bool:
    """Say whether a file is named as Spark, Hive, Dask and Arrow name the parts of one table."""
    return re.match(_PART, name) is not None


def table_name(file: str) -> str:
    """Return the table that a file is for when no mapping says otherwise. A closing date is left out."""
    return slug(re.sub(_DATED_END, "", stem(file)), "_", keep="_-")[:60] or "data"


def slug(text: str, separator: str, keep: str = "") -> str:
    """Return `text` in lower-case letters and digits, without accents, with `separator` between words."""
    bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not "\u0300" <= c <= "\u036f")
    spaced = "".join(c if c.isalnum() or c in keep else " " for c in unicodedata.normalize("NFC", bare))
    return separator.join(spaced.lower().split()).strip("_-")


def fits_source(name: str, patterns: Iterable[str]) -> bool:
    """Say whether a mapping's `source` takes this file, in any case and any format."""
    return any(
        fnmatchcase(spelling(name).casefold(), spelling(pattern).casefold())
        for pattern in patterns
        for spelling in (stem, lambda whole: PurePath(whole).name)
        if spelling is not stem or suffix(name) in ("", *_SUFFIXES)
    )


def natural_order(name: str) -> list[tuple[int, str]]:
    """Return a sort key under which `part9` comes before `part10`."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"([0-9]+)|([^0-9]+)", name.casefold())]


def date_in(name: str) -> tuple[str, ...] | None:
    """Find the year, month and any day in a name that gives them in this order."""
    found = re.search(_YEAR_FIRST_DATE, name)
    return found.groups("") if found else None
