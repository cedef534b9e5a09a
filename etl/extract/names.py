"""What a file's name says: whether it holds data, which table it is for, and how recent it is."""

import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePath

from etl.extract.sources import SOURCES

STDIN = "stdin"
_REJECTS = ".rejects"
_DATA_SUFFIXES = (".csv", ".tsv", ".psv", ".tab", *(end for source in SOURCES for end in source.suffixes))
# These are data when they are named on the command line, but in a folder they are mostly notes.
_OTHER_SUFFIXES = (".txt", ".dat", ".json")
_YEAR_FIRST_DATE = r"(?<![0-9])((?:19|20)[0-9]{2})[-_.]?(0[1-9]|1[0-2])(?:[-_.]?([0-3][0-9]))?"
_DATED_END = (
    r"(?<=[^0-9_. -])[-_. ]*(?:19|20)[0-9]{2}([-_.]?)(?:0[1-9]|1[0-2])\1[0-3][0-9]"
    r"(?:[-_T ]?[0-2][0-9](?:[-_.:]?[0-5][0-9]){1,2}Z?)?$"
)


def suffix(name: str) -> str:
    """The format's suffix in lower case: `.csv` for `Orders.CSV.gz`."""
    return PurePath(name.lower().removesuffix(".gz")).suffix


def stem(name: str) -> str:
    """The name without its folder, its format's suffix, `.gz` or `.rejects`."""
    endings = "|".join(map(re.escape, _DATA_SUFFIXES + _OTHER_SUFFIXES))
    return re.sub(rf"(?i)(?<=.)(\{_REJECTS})*({endings})?(\.gz)?$", "", PurePath(name).name)


def rejects_name(file: str) -> str:
    return f"{stem(file)}{_REJECTS}.csv"


def is_rejects(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(f"{_REJECTS}.csv")


def is_data(name: str) -> bool:
    """Whether a folder's file should be loaded. Excel's lock files begin with `~$`."""
    return suffix(name) in _DATA_SUFFIXES and not name.startswith((".", "~$")) and not is_rejects(name)


def table_name(file: str) -> str:
    """The table that a file is for when no mapping says otherwise. Dated snapshots are all for one."""
    return slug(re.sub(_DATED_END, "", stem(file)), "_", keep="_-")[:60] or "data"


def slug(text: str, separator: str, keep: str = "") -> str:
    """`text` in lower-case letters and digits, without accents, with `separator` between its words."""
    bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not "\u0300" <= c <= "\u036f")
    spaced = "".join(c if c.isalnum() or c in keep else " " for c in unicodedata.normalize("NFC", bare))
    return separator.join(spaced.lower().split()).strip("_-")


def fits_source(name: str, patterns: Iterable[str]) -> bool:
    """Whether a mapping's `source` takes this file, in any case and any format."""
    return any(
        fnmatchcase(spelling(name).casefold(), spelling(pattern).casefold())
        for pattern in patterns
        for spelling in (stem, lambda whole: PurePath(whole).name)
        if spelling is not stem or suffix(name) in ("", *_DATA_SUFFIXES, *_OTHER_SUFFIXES)
    )


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key under which `part9` comes before `part10`."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"([0-9]+)|([^0-9]+)", name.casefold())]


def date_in(name: str) -> tuple[str, ...] | None:
    """The year, month and any day in a name that gives them in this order."""
    found = re.search(_YEAR_FIRST_DATE, name)
    return found.groups("") if found else None
