"""Identifies the formats that are commonly passed in place of a text file or an image."""

import re

ZIP_SIGNATURE = b"PK\x03\x04"
SIGNATURE_BYTE_COUNT = 128  # covers the media type, which is the first member of an OpenDocument file
_FORMAT_BY_SIGNATURE = {
    rb"%PDF-": "a PDF",
    rb"\{\\rtf": "an RTF document",
    rb"\xd0\xcf\x11\xe0": "a legacy or password-protected Office file",
    ZIP_SIGNATURE + rb".*vnd\.oasis\.opendocument": "an OpenDocument file",
    ZIP_SIGNATURE: "a zip archive or an Office document",
}


def identify_format(content: bytes) -> str | None:
    """Returns a noun phrase for the format of `content`, such as "a PDF", or None if it is unknown."""
    for signature, name in _FORMAT_BY_SIGNATURE.items():
        if re.match(signature, content[:SIGNATURE_BYTE_COUNT], re.DOTALL):
            return name
    return None
