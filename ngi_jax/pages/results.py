"""The recognized text of a page, and its geometry."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL import Image

from core_jax.io.documents import iter_pages
from core_jax.io.images import EncodedImage, UnreadableImage
from ngi_jax.prediction import Reading, Word

if TYPE_CHECKING:  # these import lxml, which word and line images do not need
    from ngi_jax.pages.page import Page
    from ngi_jax.pages.word_positions import InkProfile, WordPosition

type Polyline = tuple[tuple[float, float], ...]
type Box = tuple[float, float, float, float]

UNREAD_LINE = Reading("", 0.0)


@dataclass(frozen=True)
class LineReading:
    """A line of a page. Coordinates are in the units of `PageReading.size`, from the top left.

    Attributes:
        reading: the prediction.
        polygon: the outline as (x, y) points.
        baseline: (x, y) points from the start of the writing to its end. It may be empty.
        id: the ID in the ALTO or PAGE file that was read, or that would be written. A crop has none.
        region: the index of the line's region in reading order.
        error: why the line was not read, in which case its text is empty and its confidence 0; or "".
    """

    reading: Reading
    polygon: Polyline = field(repr=False)
    baseline: Polyline = field(default=(), repr=False)
    id: str = ""
    region: int = 0
    error: str = ""
    rotation: float = field(default=0.0, repr=False)  # see `layout.Line.rotation`
    ink_profile: "InkProfile | None" = field(default=None, repr=False, compare=False)

    @property
    def text(self) -> str:
        return self.reading.text

    @property
    def confidence(self) -> float:
        return self.reading.confidence

    @property
    def error_rate(self) -> float:
        return self.reading.error_rate

    @property
    def words(self) -> tuple[Word, ...]:
        return self.reading.words

    @property
    def bbox(self) -> Box:
        """(x0, y0, x1, y1) of `polygon`."""
        return compute_box(self.polygon)

    @cached_property
    def word_positions(self) -> tuple["WordPosition", ...]:
        """The estimated position of each item of `words`."""
        from ngi_jax.pages.word_positions import locate_words

        return locate_words(
            self.text.split(),
            to_points(self.polygon),
            to_points(self.baseline),
            self.rotation,
            self.ink_profile,
        )


@dataclass(frozen=True)
class PageReading:
    """The lines of one page or crop.

    Attributes:
        file: the path of the document, or of the ALTO or PAGE file. It is "" for an in-memory image.
        lines: in reading order.
        size: (width, height) as displayed, in points for a PDF and otherwise in pixels.
        image_size: (width, height) of the image that was read, in pixels.
        kind: "detected" if the lines were detected, "annotated" if an ALTO or PAGE file defines them, and
            "crop" for an image file that was read as one word or line.
        number: the page's position in its document, counted from 1.
        page_count: the number of pages in the document.
        is_pdf: whether the document is a PDF.
        index: the position of the document in the input, counted from 0.
        source: the document, or None for an in-memory image.
    """

    file: str
    lines: tuple[LineReading, ...]
    size: tuple[float, float]
    image_size: tuple[int, int]
    kind: Literal["crop", "detected", "annotated"] = "detected"
    number: int = 1
    page_count: int = 1
    is_pdf: bool = False
    index: int = 0
    source: "EncodedImage | Page | None" = field(default=None, repr=False, compare=False)

    @property
    def text(self) -> str:
        """The texts of `lines`, separated by newlines."""
        return "\n".join(line.text for line in self.lines)

    def to_pixels(self, points: Polyline) -> np.ndarray:
        """Converts `points` to pixels of the image that was read, of shape `[point, 2]`."""
        return to_points(points) * np.divide(self.image_size, self.size)[None]

    def load_image(self) -> Image.Image:
        """Decodes the page again, in grayscale. A result holds no pixels, so that long jobs fit in memory.

        Raises:
            ValueError: the page was an in-memory image, or its file is no longer readable.
        """
        if self.source is None:
            raise ValueError("the page was read from an in-memory image, which its result does not retain")
        if not isinstance(self.source, EncodedImage):
            return self.source.load_image_and_layout()[0]
        (page,) = iter_pages(self.source, self.number)
        if isinstance(page, UnreadableImage):
            raise page
        return page.image

    def crop_lines(self) -> Iterator[Image.Image | None]:
        """Yields the rectified image of each line from `load_image`, or None for a line with an `error`."""
        from ngi_jax.pages.crop import crop_line

        image = self.load_image()
        for line in self.lines:
            if line.error or self.kind == "crop":
                yield None if line.error else image
            else:
                yield crop_line(
                    image, self.to_pixels(line.polygon), self.to_pixels(line.baseline), line.rotation
                )


def to_points(polyline: Polyline) -> np.ndarray:
    return np.array(polyline, float).reshape(-1, 2)


def to_polyline(points: np.ndarray) -> Polyline:
    return tuple(map(tuple, points.round(2).tolist()))


def compute_box(polyline: Polyline) -> Box:
    """Returns (x0, y0, x1, y1), which are 0 if there are no points."""
    xs, ys = zip(*polyline or [(0, 0)], strict=True)
    return min(xs), min(ys), max(xs), max(ys)
