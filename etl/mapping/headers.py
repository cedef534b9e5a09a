"""How a file's headers match a mapping's names."""

import unicodedata


def header_key(name: str) -> str:
    """The spelling that `Company Name`, `company_name` and `companyName` share."""
    return unicodedata.normalize("NFC", "".join(name.replace("_", " ").split()).casefold())
