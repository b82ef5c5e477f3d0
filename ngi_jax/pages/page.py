"""A page whose lines implement `EncodedImage`, so that other modules can treat them as image files.

Only line IDs and texts are held in memory. Geometry and pixels are loaded on demand and cached for one page,
so accessing lines in page order is fastest.
"""

import io
import logging
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from PIL import Image

from core_jax.io.images import EncodedImage, format_file_error, load_grayscale
from ngi_jax.pages.crop import crop_line
from ngi_jax.pages.document import Document
from ngi_jax.pages.layout import Layout
from ngi_jax.prediction import Reading

_ASPECT_TOLERANCE = 0.02  # maximum relative difference between the x and y scales of a resized image

logger = logging.getLogger(__name__)


class Page:
    """An ALTO or PAGE file and its image.

    Attributes:
        file: the XML file.
        format: "alto" or "page".
        image: the page image.
        lines: the lines, in reading order.
        unsegmented_region_ids: the regions that have text but no lines, and so cannot be read.
        load_error: the message of the first failure to load the page for cropping, or an empty string.
    """

    def __init__(self, file: EncodedImage, document: Document, image: EncodedImage) -> None:
        self.file, self.format, self.image = file, document.format, image
        self.lines = [
            LineImage(self, index, line.id, line.text, line.geometry_error)
            for index, line in enumerate(document.layout.lines)
        ]
        regions = document.layout.regions
        self.unsegmented_region_ids = [region.id for region in regions if region.has_unsegmented_text]
        self.load_error = ""
        self._cache_key = uuid.uuid4().int  # survives pickling, so copies in a worker share one cached image

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Page) and other._cache_key == self._cache_key

    def __hash__(self) -> int:
        return hash(self._cache_key)

    def select_transcribed_lines(self) -> list["LineImage"]:
        """Returns the lines that have text and valid geometry, and logs the others, grouped by reason."""
        lines_by_error = defaultdict(list)
        for line in self.lines:
            lines_by_error[line.geometry_error or ("" if line.text else "no text")].append(line)
        valid_lines = lines_by_error.pop("", [])
        for error, lines in lines_by_error.items():
            description = (
                f"all {len(lines)} lines"
                if 1 < len(lines) == len(self.lines)
                else ", ".join(line.id for line in lines)
            )
            logger.warning("skipped %s of %s: %s", description, self.file, error)
        return valid_lines

    def crop_line(self, index: int) -> Image.Image:
        """Returns the rectified grayscale image of `lines[index]`.

        Raises:
            ValueError: if the page cannot be loaded or the line cannot be cropped.
        """
        page_image, layout = self.load_image_and_layout()
        line = layout.lines[index]
        return crop_line(page_image, line.polygon, line.baseline, line.rotation)

    def load_image_and_layout(self) -> tuple[Image.Image, Layout]:
        """Returns the grayscale image, and the layout in its pixel coordinates.

        Raises:
            ValueError: if the page cannot be loaded.
        """
        if not self.load_error:
            try:
                return _load_page(self)
            except (ValueError, OSError) as error:
                self.load_error = format_file_error(f"{self.file}: {self.image.name}", error)
        raise ValueError(self.load_error)

    def serialize_with_predictions(self, predictions: Sequence[Reading | None], format_name: str) -> bytes:
        """Serializes the page with predicted text.

        Args:
            predictions: one per line. None empties the line and marks it as not read.
            format_name: "alto" or "page". If it differs from `format`, a new document is built from the
                regions and lines.

        Returns:
            The UTF-8 encoded XML.
        """
        document = Document.parse(self.file.read_bytes())
        if format_name != self.format:
            layout = document.layout
            if layout.units_per_inch or not layout.size:
                _, layout = _load_image_and_scale_layout(layout, self.image)
            document = Document.build(replace(layout, image=layout.image or self.image.name), format_name)
        return document.serialize_with_predictions(predictions)


@dataclass(frozen=True, slots=True)
class LineImage:
    """A line of a page, as an `EncodedImage`."""

    page: Page
    index: int
    id: str
    text: str
    geometry_error: str  # see `Line.geometry_error`

    def __str__(self) -> str:
        return f"{self.page.file}/{self.id}"

    @property
    def name(self) -> str:
        return f"{self.page.file.name}/{self.id}"

    def read_bytes(self) -> bytes:
        """Crops the line and returns it in Netpbm format."""
        if self.geometry_error:
            raise ValueError(self.geometry_error)
        self.page.crop_line(self.index).save(buffer := io.BytesIO(), "PPM")
        return buffer.getvalue()


@lru_cache(maxsize=1)
def _load_page(page: Page) -> tuple[Image.Image, Layout]:
    layout = Document.parse(page.file.read_bytes()).layout
    page_image, layout = _load_image_and_scale_layout(layout, page.image)
    if len(layout.lines) != len(page.lines):
        raise ValueError(
            f"the layout file changed while in use: expected {len(page.lines)} lines, got {len(layout.lines)}"
        )
    return page_image, layout


def _load_image_and_scale_layout(layout: Layout, image_file: EncodedImage) -> tuple[Image.Image, Layout]:
    """Returns the grayscale image, and `layout` in its pixel coordinates."""
    image = load_grayscale(image_file)
    if layout.size:
        scale = np.divide(image.size, layout.size)
        if _is_anisotropic(scale):  # some tools write coordinates that ignore the EXIF orientation
            width, height = image.size
            image = load_grayscale(image_file, apply_exif_orientation=False)
            if _is_anisotropic(scale := np.divide(image.size, layout.size)):
                raise ValueError(
                    f"the image ({width} x {height}) and the layout ({layout.size[0]:g} x {layout.size[1]:g})"
                    " have different aspect ratios; use the image that was exported with the layout"
                )
    elif not layout.units_per_inch:
        scale = np.ones(2)
    elif min(dpi := image.info.get("dpi", (0, 0))) > 1:
        scale = np.array(dpi, float) / layout.units_per_inch
    else:
        raise ValueError(
            "cannot convert the layout's unit to pixels (the default of ALTO 1 and 2 is mm10): it has no "
            "page size, and the image has no DPI value; set WIDTH and HEIGHT of Page, or set "
            "MeasurementUnit to pixel if the coordinates are pixels"
        )
    return image, layout.scale_to_image(image.size, scale[None])


def _is_anisotropic(scale: np.ndarray) -> bool:
    return bool(scale.max() > (1 + _ASPECT_TOLERANCE) * scale.min())
