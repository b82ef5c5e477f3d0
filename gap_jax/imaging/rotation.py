"""Estimates skew, and rotates an image together with its boxes."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float
from PIL import Image

from gap_jax.imaging.glyphs import estimate_background

MAX_SKEW = 15.0  # degrees

_MIN_BOXES, _MAX_BOXES = 12, 600
_COARSE_STEP, _FINE_STEP, _FINE_RANGE = 0.25, 0.05, 1.5  # degrees
_BINS_PER_HEIGHT = 3, 12  # in the coarse and in the fine search
_MIN_GAIN = 1.25  # of the alignment score over that of the unrotated boxes
_MIN_DRIFT = 0.4  # in box heights across all boxes; a smaller skew is harmless
_MIN_SKEW = 0.15  # degrees

type _Bounds = Float[np.ndarray, "box 4"]


def estimate_skew(bounds: _Bounds) -> float:
    """Returns the counterclockwise angle that aligns boxes in rows or columns, or 0 if none clearly does.

    Args:
        bounds: the boxes of glyphs or of words, whose lines may be horizontal or vertical.
    """
    if len(bounds) < _MIN_BOXES:
        return 0.0
    if len(bounds) > _MAX_BOXES:
        bounds = bounds[np.random.default_rng(0).choice(len(bounds), _MAX_BOXES, replace=False)]
    bounds = bounds.astype(float)
    centers, sizes = (bounds[:, :2] + bounds[:, 2:]) / 2, bounds[:, 2:] - bounds[:, :2]
    height, extent = float(np.median(sizes.min(axis=1))), float(np.ptp(centers, axis=0).max())
    coarse_bin_size, bin_size = (max(height / count, extent / 3000, 1) for count in _BINS_PER_HEIGHT)
    angles = np.arange(-MAX_SKEW, MAX_SKEW + _COARSE_STEP, _COARSE_STEP)
    angle = angles[_score_alignment(centers, sizes, angles, coarse_bin_size).argmax()]
    angles = np.append(0, angle + np.arange(-_FINE_RANGE, _FINE_RANGE, _FINE_STEP))
    scores = _score_alignment(centers, sizes, angles, bin_size)
    angle = float(angles[scores >= 0.99 * scores.max()].mean())
    is_harmful = abs(angle) >= _MIN_SKEW and abs(math.radians(angle)) * extent >= _MIN_DRIFT * height
    return angle if is_harmful and scores.max() >= _MIN_GAIN * scores[0] else 0.0


def _score_alignment(
    centers: np.ndarray, sizes: np.ndarray, angles: np.ndarray, bin_size: float
) -> np.ndarray:
    """Returns, for each angle, the number of pairs of box edges that coincide after the rotation."""
    cos, sin = np.cos(np.radians(angles))[:, None], np.sin(np.radians(angles))[:, None]
    x, y = centers.T[:, None]
    scores = np.zeros(len(angles))
    widths, heights = sizes.T[:, None]
    for positions, lengths in (  # the box of a sloping word is larger than the word
        (cos * x + sin * y, (widths - np.abs(sin) * heights).clip(0)),
        (cos * y - sin * x, (heights - np.abs(sin) * widths).clip(0)),
    ):
        for edges in (positions - lengths / 2, positions + lengths / 2):
            bins = ((edges - edges.min()) / bin_size).astype(int)
            bin_count = bins.max() + 3
            offsets = bin_count * np.arange(len(angles))[:, None]
            counts = np.bincount((bins + offsets).ravel(), minlength=bin_count * len(angles)).reshape(
                -1, bin_count
            )
            scores += (counts * (counts + 2 * np.roll(counts, 1, axis=1))).sum(axis=1) - len(centers)
    return scores


@dataclass(frozen=True)
class Rotation:
    """A rotation about the center of an image, onto a canvas that fits the result.

    Attributes:
        angle: counterclockwise, in degrees.
        source_size: the width and height of the image.
        target_size: those of the canvas.
    """

    angle: float
    source_size: tuple[int, int]
    target_size: tuple[int, int]

    @classmethod
    def create(cls, angle: float, size: tuple[int, int]) -> Self:
        width, height = np.ceil(np.abs(_build_matrix(angle)) @ size - 1e-6).astype(int).tolist()
        return cls(angle, size, (width, height))

    def invert(self) -> "Rotation":
        return Rotation(-self.angle, self.target_size, self.source_size)

    def rotate_image(self, image: Image.Image) -> Image.Image:
        if self.angle % 90 == 0:
            return image.rotate(self.angle, expand=True) if self.angle else image
        matrix = _build_matrix(-self.angle)
        offset = (self.source_size - matrix @ self.target_size) / 2
        coefficients = np.column_stack([matrix, offset]).ravel().tolist()
        return image.transform(
            self.target_size,
            Image.Transform.AFFINE,
            coefficients,
            Image.Resampling.BICUBIC,
            fillcolor=estimate_background(image),
        )

    def rotate_bounds(self, bounds: _Bounds, is_enclosing: bool = False) -> _Bounds:
        """Returns the rectangles that enclose the rotated `bounds`.

        Args:
            bounds: rectangles in the source image.
            is_enclosing: whether `bounds` enclose rectangles that the rotation makes upright. The result is
                then those smaller rectangles.
        """
        if not self.angle:
            return bounds
        matrix, sizes = _build_matrix(self.angle), bounds[:, 2:] - bounds[:, :2]
        centers = (bounds[:, :2] + bounds[:, 2:] - [self.source_size]) @ matrix.T + [self.target_size]
        if is_enclosing:  # the lower bound is for tools that report a box of the text's own size
            sizes = np.maximum(sizes @ np.linalg.inv(np.abs(matrix)), sizes @ np.abs(matrix).round() / 3)
        else:
            sizes = sizes @ np.abs(matrix)
        return np.hstack([centers - sizes, centers + sizes]) / 2


def _build_matrix(angle: float) -> Float[np.ndarray, "2 2"]:
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    return np.array([[cos, sin], [-sin, cos]]).round(12)
