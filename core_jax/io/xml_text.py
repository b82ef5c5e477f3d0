"""Makes arbitrary text valid as the content of an XML or HTML document."""

import re

# The complement of the `Char` production of XML 1.0. These have no character reference either.
_INVALID_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def replace_invalid_characters(text: str) -> str:
    """Replaces each control character, surrogate or noncharacter that XML forbids with U+FFFD."""
    return _INVALID_CHARACTERS.sub("\ufffd", text)
