"""What a column's name suggests that it holds."""

import re

from etl.extract.names import slug

_IDENTIFIERS = {"id", "uuid", "guid", "key", "pk", "code", "sku", "isbn", "ean", "upc", "gtin", "ref"}
_IDENTIFIERS_AT_THE_END = {"no", "nr", "num", "number", "nummer", "numero"}
_SEQUENCES = {"line", "seq", "sequence", "position", "version", "revision", "year", "month", "day", "date"}
_LABELS = r"(zip|post|postal|area)code|zip|postal|plz|cep|fips|.*phone|tel|telefon|fax|mobile|ext|extension"
_LABELS += r"|barcode|iban|ssn|account|pin|serial|version"
_AMOUNTS = r".*price|preis|prix|cost|amount|total|sum|balance|credit|fee|tax|discount|freight|salary|revenue"
_AMOUNTS += r"|rate|ratio|percent|pct|score|rating|value|weight|height|width|length|distance|temp|temperature"
_AMOUNTS += r"|lat|latitude|lon|lng|longitude"
_OTHER_NAMES = (
    r".*name|nom|title|type|kind|status|category|group|label|description|comments?|notes?|text|time"
)
_OTHER_NAMES += (
    r"|e?mail|url|link|host|path|file|user|address|street|city|state|region|country|language|currency"
)
_OTHER_NAMES += (
    r"|iso[0-9]?|iata|icao|customer|product|item|company|store|team|age|size|count|quantity|qty|unit"
)
_OTHER_NAMES += r"|from|to|src|dst|orig|dest|first|last|word|ticker|uom|ccy|cc|st|land"


def words(name: str) -> list[str]:
    """`unitPrice`, `UNIT_PRICE` and `Unit price` all give unit, price."""
    return slug(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name), " ").split()


def is_identifier(name: str) -> bool:
    parts = words(name)
    return not _IDENTIFIERS.isdisjoint(parts) or not _IDENTIFIERS_AT_THE_END.isdisjoint(parts[-1:])


def is_usual_name(text: str) -> bool:
    """Whether it has only words that headers are made of."""
    parts = words(text)
    known = _IDENTIFIERS | _SEQUENCES | {"number"}
    return bool(parts) and all(
        word in known or re.fullmatch(f"{_LABELS}|{_AMOUNTS}|{_OTHER_NAMES}", word) for word in parts
    )


def identifies(name: str, table: str) -> bool:
    """Whether the name says that it is this table's own id, as `category_id` does in categories."""
    spelled = "".join(words(name))
    found = re.fullmatch(r"(.{3,}?)y?(id|code|key|no|nr|number)", spelled)
    return spelled == "id" or bool(
        found and re.match(f"{found[1]}(y|s|es|ies)?([0-9]|$)", "".join(words(table)))
    )


def is_sequence(name: str) -> bool:
    """Whether it tells apart the rows that share an id."""
    return not _SEQUENCES.isdisjoint(words(name))


def is_label(name: str) -> bool:
    """Whether its digits are a code, which tomorrow may start with a zero or hold a letter."""
    parts = words(name)
    if parts and re.fullmatch(_AMOUNTS, parts[-1]):
        return False
    return is_identifier(name) or any(re.fullmatch(_LABELS, word) for word in parts)


def is_amount(name: str) -> bool:
    """Whether its whole numbers may have a fraction tomorrow."""
    return any(re.fullmatch(_AMOUNTS, word) for word in words(name))
