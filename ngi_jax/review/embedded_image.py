"""The images of the checked lines in a corrections file."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ngi_jax.review.corrections import ReviewPage


@dataclass(frozen=True, slots=True)
class EmbeddedImage:
    """A checked line, as an `EncodedImage`. Its location is the line's key below the corrections file."""

    file: Path
    key: str
    name: str
    data_uri: str = field(repr=False)

    def __str__(self) -> str:
        return f"{self.file}/{self.key}"

    def read_bytes(self) -> bytes:
        return base64.b64decode(self.data_uri.partition(",")[2])


def index_embedded_images(file: Path, pages: Iterable[ReviewPage]) -> dict[str, EmbeddedImage]:
    """Returns the images in the `pages` of the corrections file `file`, by line key."""
    return {
        line.key: EmbeddedImage(file, line.key, page.describe_line(line), line.image)
        for page in pages
        for line in page.lines
        if line.is_checked
    }
