"""Extracts the words of a PDF page's text layer."""

import math
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from gap_jax.boxes import Boxes, is_inside

_MAX_CHARACTERS = 200_000  # per page
_MAX_GAP = 0.25  # in character heights; a wider gap ends a word
_HEIGHT_RANGE = 0.4, 1.6  # in median heights; outside it, a font's declared ascent and descent are not used
_LEADER = re.compile(r"(?:[._·] ?){4,}|(?:… ?){2,}")
_MAX_UNMAPPED_FRACTION = 0.05
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
_HYPHENS = {0x02: "-", 0xFFFE: "-", 0xAD: "-"}  # PDFium's hyphens at the end of a line, and the soft hyphen


class PdfWords(NamedTuple):
    """The words of a page, in content order.

    Attributes:
        boxes: in points from the top left corner of the displayed page.
        angles: the counterclockwise rotation that makes each word upright: 0, 90, 180 or 270 degrees.
    """

    boxes: Boxes
    angles: Int[np.ndarray, " word"]


def extract_words(page: Any) -> PdfWords:
    """Returns the runs of characters without a space or gap that are inside the crop box of a PDFium page.

    Dot leaders are omitted.

    Raises:
        ValueError: if the text cannot be loaded, or has more than `_MAX_CHARACTERS` characters.
    """
    import pypdfium2 as pdfium

    from core_jax.io.pdf_rendering import PDFIUM_LOCK

    with PDFIUM_LOCK:
        try:
            text_page = page.get_textpage()
        except pdfium.PdfiumError as error:
            raise ValueError("the page's text is corrupt") from error
        try:
            return _extract_words(pdfium.raw, page, text_page)
        finally:
            text_page.close()


def has_unmapped_text(texts: tuple[str, ...]) -> bool:
    """Detects fonts without a Unicode mapping, whose codes come out as control or private-use characters.

    A word of one character is not counted, because bullets of symbol fonts are private-use characters too.
    """
    text = "".join(text for text in texts if len(text) > 1)
    unmapped_count = sum(
        char == "\ufffd" or unicodedata.category(char) in ("Cc", "Co", "Cn") for char in text
    )
    return unmapped_count > _MAX_UNMAPPED_FRACTION * len(text)


def _extract_words(api: Any, page: Any, text_page: Any) -> PdfWords:
    if (count := text_page.count_chars()) > _MAX_CHARACTERS:
        raise ValueError(f"the page has {count:,} characters; the limit is {_MAX_CHARACTERS:,}")
    handle, rectangles, matrix = text_page.raw, (api.FS_RECTF * count)(), api.FS_MATRIX()
    codes = [api.FPDFText_GetUnicode(handle, index) for index in range(count)]
    text = "".join(chr(code) if 0 < code <= 0x10FFFF else "\ufffd" for code in codes).translate(_HYPHENS)
    text = _LEADER.sub(lambda match: " " * len(match[0]), text)
    indices = np.array([index for index, char in enumerate(text) if not char.isspace()], int)
    if not len(indices):
        return PdfWords(Boxes(), indices)
    for index in indices.tolist():
        api.FPDFText_GetLooseCharBox(handle, index, rectangles[index])
    bounds = _to_display(np.frombuffer(rectangles, np.float32).reshape(-1, 4)[indices], page)

    gaps = np.maximum(bounds[1:, :2] - bounds[:-1, 2:], bounds[:-1, :2] - bounds[1:, 2:]).max(axis=1)
    sizes = (bounds[:, 2:] - bounds[:, :2]).max(axis=1)
    is_break = (np.diff(indices) > 1) | (gaps > _MAX_GAP * np.minimum(sizes[1:], sizes[:-1]))
    starts = np.flatnonzero(np.append(True, is_break))
    word_bounds = np.hstack(
        [np.minimum.reduceat(bounds[:, :2], starts), np.maximum.reduceat(bounds[:, 2:], starts)]
    )
    spans = list(
        zip(indices[starts].tolist(), (indices[np.append(starts[1:], 0) - 1] + 1).tolist(), strict=True)
    )

    angles = []
    for start, _ in spans:
        api.FPDFText_GetMatrix(handle, start, matrix)
        sign = math.copysign(1, api.FPDFText_GetFontSize(handle, start))
        angles.append(-90 * round(math.atan2(sign * matrix.b, sign * matrix.a) / (math.pi / 2)))
    word_angles = (np.array(angles) + page.get_rotation()) % 360

    axes = (word_angles % 180 == 0).astype(int)  # the axis of each word's height
    heights = (word_bounds[:, 2:] - word_bounds[:, :2])[np.arange(len(axes)), axes]
    median_height = float(np.median(heights))
    is_unusual = (heights < _HEIGHT_RANGE[0] * median_height) | (heights > _HEIGHT_RANGE[1] * median_height)
    for index in np.flatnonzero(is_unusual).tolist():
        outlines = _to_display(np.array([text_page.get_charbox(char) for char in range(*spans[index])]), page)
        low, high = outlines[:, axes[index]].min(), outlines[:, axes[index] + 2].max()
        padding = max(median_height - (high - low), 0) / 2
        word_bounds[index, axes[index] :: 2] = low - padding, high + padding

    # PDFium returns a character outside the Basic Multilingual Plane as two surrogates.
    words = (
        text[start:end].encode("utf-16", "surrogatepass").decode("utf-16", "replace") for start, end in spans
    )
    boxes = Boxes(word_bounds, tuple(word.translate(_LIGATURES) for word in words))
    is_visible = is_inside(boxes.centres, (0, 0, *page.get_size()))
    return PdfWords(boxes.take(is_visible), word_angles[is_visible])


def _to_display(corners: Float[np.ndarray, "box 4"], page: Any) -> Float[np.ndarray, "box 4"]:
    """Converts opposite corners in PDF user space to bounds on the displayed page."""
    left, bottom, right, top = page.get_bbox()
    x, y = corners[:, ::2], corners[:, 1::2]
    x, y = {
        0: (x - left, top - y),
        90: (y - bottom, x - left),
        180: (right - x, y - bottom),
        270: (top - y, right - x),
    }[page.get_rotation()]
    return np.column_stack([x.min(axis=1), y.min(axis=1), x.max(axis=1), y.max(axis=1)])
