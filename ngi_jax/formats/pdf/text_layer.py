"""Adds the words of a page to a PDF page, as invisible text."""

import math
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pikepdf
from jaxtyping import Float
from pikepdf import Name

from ngi_jax.formats.pdf.font import ADVANCE, FONT_NAME, UNITS_PER_EM
from ngi_jax.pages.layout import Points
from ngi_jax.pages.results import LineReading

# An affine transformation, as the rows that multiply x, y and 1.
type Transform = Float[np.ndarray, "3 2"]

_LAYER_KEY = Name("/NgiJaxTextLayer")  # marks the content stream, so that a later run replaces it
_HEIGHT_FRACTION = 0.8  # of the line polygon's height, which includes the ascenders and descenders
_MAX_BASELINE_DEVIATION = 0.45  # of a word from the common baseline of its line, in font sizes
_MAX_LEVELED_ANGLE = 15  # degrees from an axis
_MIN_GAP = 0.16  # in font sizes; Poppler joins closer words, even across a space
_MIN_LENGTH = 1e-3


class PlacedWord(NamedTuple):
    """A word in the PDF page's user space, whose y axis points up. The arrays are those of `WordPosition`."""

    text: str
    polygon: Points
    baseline: Points


def place_words(line: LineReading, transform: Transform) -> list[PlacedWord]:
    """Converts the words of `line` from page units to user space."""
    return [
        PlacedWord(word.text, *(points @ transform[:2] + transform[2:] for points in position))
        for word, position in zip(line.words, line.word_positions, strict=True)
    ]


def set_text_layer(
    pdf: pikepdf.Pdf, page: pikepdf.Page, font: pikepdf.Object, lines: Sequence[Sequence[PlacedWord]]
) -> None:
    """Replaces the text layer that this function added earlier, and leaves all other content unchanged.

    Args:
        pdf: the document of `page`.
        page: modified in place.
        font: the result of `add_font`.
        lines: the words of each line, in reading order.
    """
    operations = [operation for words in lines if words for operation in _format_line(words)]
    content = "\n".join(["q BT 3 Tr", *operations, "ET Q\n"])  # rendering mode 3 is invisible
    layer = pdf.make_stream(zlib.compress(content.encode()), Filter=Name.FlateDecode)
    layer[_LAYER_KEY] = True
    contents = page.obj.get(Name.Contents)
    streams = [
        stream
        for stream in (contents.as_list() if isinstance(contents, pikepdf.Array) else [contents])
        if isinstance(stream, pikepdf.Stream) and _LAYER_KEY not in stream
    ]
    # The layer comes first, because the page's own content may end in any graphics state.
    page.obj.Contents = pikepdf.Array([layer, *streams])
    page.add_resource(font, Name.Font, Name(f"/{FONT_NAME}"))


def _format_line(words: Sequence[PlacedWord]) -> Iterator[str]:
    """Viewers join words into a line if they have the same direction, baseline and font size."""
    ends = np.concatenate([word.baseline for word in words])
    chord = ends[-1] - ends[0]
    angle = math.degrees(math.atan2(chord[1], chord[0]))
    # Poppler splits a word whose baseline rises by half a point, so a skewed line becomes level words.
    angle = (
        right_angle if abs((right_angle := 90 * round(angle / 90)) - angle) < _MAX_LEVELED_ANGLE else angle
    )
    dx, dy = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    axes = np.array([[dx, dy], [-dy, dx]])
    heights = [np.hypot(*(word.polygon[0] - word.polygon[3])) for word in words]
    font_size = max(_HEIGHT_FRACTION * float(np.median(heights)), _MIN_LENGTH)
    ys = (ends @ axes[1]).reshape(-1, 2).mean(axis=1)
    if np.ptp(ys) <= 2 * _MAX_BASELINE_DEVIATION * font_size:
        ys[:] = (ys.min() + ys.max()) / 2
    yield f"/{FONT_NAME} {font_size:.3f} Tf"
    for word, next_word, y in zip(words, [*words[1:], None], ys, strict=True):
        left, right = word.baseline @ axes[0]
        if next_word:
            next_left = next_word.baseline[0] @ axes[0]
            right = max(min(right, next_left - _MIN_GAP * font_size), left + (right - left) / 3)
        origin_x, origin_y = np.array([left, y]) @ axes
        yield f"{dx:.6f} {dy:.6f} {-dy:.6f} {dx:.6f} {origin_x:.3f} {origin_y:.3f} Tm"
        yield _format_text(word.text, right - left, font_size)
        if next_word:
            yield _format_text(" ", next_left - right, font_size)


def _format_text(text: str, width: float, font_size: float) -> str:
    codes = text.encode("utf-16-be", "replace")
    natural_width = len(codes) / 2 * font_size * ADVANCE / UNITS_PER_EM
    return f"{100 * max(width, _MIN_LENGTH) / natural_width:.3f} Tz <{codes.hex()}> Tj"
