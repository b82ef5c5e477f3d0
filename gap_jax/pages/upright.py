"""A page that is rotated so that its lines are horizontal, with its words and glyphs."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from gap_jax.boxes import Boxes
from gap_jax.imaging.glyphs import Glyphs, find_glyphs
from gap_jax.imaging.rotation import Rotation, estimate_skew
from gap_jax.refinement.words import is_vertical

_MIN_LONG_WORD_LENGTH = 4  # characters
_MIN_VERTICAL_FRACTION = 0.9  # of the long words; vertical headers alone must not turn the table


@dataclass(eq=False)
class UprightPage:
    """A rotated copy of an image.

    Attributes:
        image: the copy.
        rotation: from the source image to the copy.
        words: in pixels of `image`.
    """

    image: Image.Image
    rotation: Rotation
    words: Boxes

    @classmethod
    def create(cls, image: Image.Image, angle: float, words: Boxes | None = None) -> "UprightPage":
        """Rotates `image` and its `words` counterclockwise by `angle` degrees."""
        rotation, words = Rotation.create(angle, image.size), words or Boxes()
        bounds = rotation.rotate_bounds(words.bounds, is_enclosing=True)
        return cls(rotation.rotate_image(image), rotation, replace(words, bounds=bounds))

    @classmethod
    def from_words(cls, image: Image.Image, words: Boxes, orientation: int | None = None) -> "UprightPage":
        """Corrects the skew of `words`, and `orientation`, which by default is inferred from their shapes."""
        orientation = _estimate_orientation(words) if orientation is None else orientation
        return cls.create(image, orientation + estimate_skew(words.bounds), words)

    @cached_property
    def glyphs(self) -> Glyphs:
        return find_glyphs(self.image)

    def to_source(self, bounds: np.ndarray) -> np.ndarray:
        """Converts rectangles in `image` to those that enclose them in the source image."""
        return self.rotation.invert().rotate_bounds(bounds)


def _estimate_orientation(words: Boxes) -> int:
    """Returns 0 unless the words are vertical. Their order then shows whether they read up or down."""
    long_word_count = sum(len(text) >= _MIN_LONG_WORD_LENGTH for text in words.texts)
    vertical_mask = is_vertical(words) if len(words) else np.zeros(0, bool)
    if vertical_mask.sum() < max(3, _MIN_VERTICAL_FRACTION * long_word_count) or _has_upright_row(words):
        return 0
    x_steps, y_steps = np.diff(words.centres, axis=0).T
    is_same_line = np.abs(x_steps) < np.median(np.diff(words.bounds[:, ::2])) / 2
    return 90 if (y_steps[is_same_line] > 0).sum() > 0.75 * is_same_line.sum() else 270


def _has_upright_row(words: Boxes) -> bool:
    """Detects short values under vertical headers: a sideways table has no wide box of several characters."""
    widths, heights = (words.bounds[:, 2:] - words.bounds[:, :2]).T
    return bool(((widths > 1.1 * heights) & [len(text) > 2 for text in words.texts]).sum() > 1)
