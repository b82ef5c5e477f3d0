"""The geometry and the text that a page of an input PDF already has."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pypdfium2 as pdfium
from rapidfuzz.distance import Indel

from ngi_jax.formats.pdf.font import FONT_NAME
from ngi_jax.formats.pdf.text_layer import PlacedWord, Transform

_MIN_SIMILARITY = 0.9  # of a line to the hidden text at its position, for it to be a duplicate
_INVISIBLE_MODES = pdfium.raw.FPDF_TEXTRENDERMODE_INVISIBLE, pdfium.raw.FPDF_TEXTRENDERMODE_CLIP


class ExistingPage(NamedTuple):
    """Boxes are (left, bottom, right, top) in user space.

    Attributes:
        transform: from the displayed page's points to user space.
        visible_boxes: of the text that is drawn, of shape `[object, 4]`.
        hidden_boxes: of another program's text that is invisible or below an image, of shape `[object, 4]`.
        hidden_texts: one per row of `hidden_boxes`.
    """

    transform: Transform
    visible_boxes: np.ndarray
    hidden_boxes: np.ndarray
    hidden_texts: list[str]

    def remove_duplicates(self, words: Sequence[PlacedWord]) -> list[PlacedWord]:
        """Returns the words of a line, except those that the page's own text makes searchable."""
        if not words:
            return []
        centers = np.array([word.polygon.mean(axis=0) for word in words])
        corners = np.concatenate([word.polygon for word in words])
        line_box = np.concatenate([corners.min(axis=0), corners.max(axis=0)])[None]
        is_on_line = _contains(line_box, (self.hidden_boxes[:, :2] + self.hidden_boxes[:, 2:]) / 2)
        hidden_text = "".join(self.hidden_texts[index] for index in np.flatnonzero(is_on_line))
        text = "".join(word.text for word in words)
        if Indel.normalized_similarity(text, "".join(hidden_text.split())) >= _MIN_SIMILARITY:
            return []
        return [words[index] for index in np.flatnonzero(~_contains(self.visible_boxes, centers))]


def inspect_page(page: pdfium.PdfPage) -> ExistingPage:
    """Measures `page`, ignoring a text layer of `set_text_layer`. The caller holds `PDFIUM_LOCK`."""
    boxes: list[tuple[float, ...]] = []
    texts: list[str] = []
    object_types = [pdfium.raw.FPDF_PAGEOBJ_TEXT, pdfium.raw.FPDF_PAGEOBJ_IMAGE]
    flags: list[bool] = []
    for page_object in page.get_objects(object_types, textpage=page.get_textpage()):
        box = _compute_bounds(page_object)
        if isinstance(page_object, pdfium.PdfImage):  # some OCR programs draw their text below the scan
            is_covered = _contains(np.array([box]), np.reshape(boxes, (-1, 2, 2)).mean(axis=1))
            flags = (np.array(flags, bool) & ~is_covered).tolist()
        elif page_object.get_font().get_base_name() != FONT_NAME and (text := page_object.extract().strip()):
            boxes.append(box)
            flags.append(pdfium.raw.FPDFTextObj_GetTextRenderMode(page_object) not in _INVISIBLE_MODES)
            texts.append(text)
    all_boxes, is_visible = np.reshape(boxes, (-1, 4)), np.array(flags, bool)
    hidden_texts = [texts[index] for index in np.flatnonzero(~is_visible)]
    return ExistingPage(_compute_transform(page), all_boxes[is_visible], all_boxes[~is_visible], hidden_texts)


def _compute_transform(page: pdfium.PdfPage) -> Transform:
    left, bottom, right, top = page.get_bbox()
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    origin, top_right, _, bottom_left = np.roll(corners, page.get_rotation() // 90, axis=0)
    width, height = page.get_size()
    return np.array([(top_right - origin) / width, (bottom_left - origin) / height, origin])


def _compute_bounds(page_object: pdfium.PdfObject) -> tuple[float, ...]:
    """PDFium's bounds are relative to the form that contains the object."""
    box = page_object.get_bounds()
    while page_object := page_object.container:
        box = page_object.get_matrix().on_rect(*box)
    return box


def _contains(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Returns whether each of `points` is in one of `boxes`."""
    is_inside = (points[:, None] >= boxes[None, :, :2]) & (points[:, None] <= boxes[None, :, 2:])
    return is_inside.all(axis=2).any(axis=1)
