"""Maps a scan or a photograph to a page whose rows are horizontal and whose columns are vertical."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageOps

from ngi_jax import DetectedLine
from ngi_jax.pages.layout import Points
from register_jax.layout.ridges import LINE_HEIGHT, find_horizontal_ridges, find_vertical_ridges

_MARGIN = 3 * LINE_HEIGHT  # around the lines, so that the outer rules are included
_MAX_SIDE = 5000  # pixels; a page with more lines than this allows is scaled down further
_MESH_SIZE = 8
_MAX_SHEAR = 0.08  # of the columns
_MAX_ROW_SHIFT = 1.2 * LINE_HEIGHT  # at the page's edge; with more, a row could align with the next
_MAX_CURVATURE = 0.8 * LINE_HEIGHT
_CANDIDATES = np.linspace(-1, 1, 17)
_MIN_GAIN = 1.01  # of the sharpness, for a coefficient to change
_MAX_POINT_COUNT = 12_000


@dataclass(frozen=True)
class Rectification:
    """A similarity transform, followed by a polynomial correction of perspective and page curl.

    Attributes:
        matrix: maps (x, y, 1) in the source image to the uncorrected (x, y).
        size: the width and height of the rectified page.
        coefficients: the weights of `_compute_basis` in the correction of x, and in that of y.
    """

    matrix: Float[np.ndarray, "3 2"]
    size: tuple[int, int]
    coefficients: Float[np.ndarray, "2 term"]

    def rectify_points(self, points: Points) -> Points:
        points = points @ self.matrix[:2] + self.matrix[2:]
        return points - self._compute_shifts(points)

    def restore_points(self, points: Points) -> Points:
        """Inverts `rectify_points`, by fixed-point iteration."""
        uncorrected = points
        for _ in range(4):
            uncorrected = points + self._compute_shifts(uncorrected)
        return (uncorrected - self.matrix[2:]) @ np.linalg.inv(self.matrix[:2])

    def rectify_image(self, image: Image.Image) -> Image.Image:
        factor = max(1, int(1 / np.hypot(*self.matrix[0]) + 0.3))  # bilinear sampling alone would alias
        xs, ys = (np.linspace(0, side, _MESH_SIZE + 1).astype(int).tolist() for side in self.size)
        mesh = []
        for (left, right), (top, bottom) in product(pairwise(xs), pairwise(ys)):
            corners = np.array([[left, top], [left, bottom], [right, bottom], [right, top]], float)
            mesh.append(
                ((left, top, right, bottom), (self.restore_points(corners) / factor).ravel().tolist())
            )
        source = image.reduce(factor)
        paper_level = int(np.median(np.asarray(source)[::16, ::16]))
        return source.transform(
            self.size, Image.Transform.MESH, mesh, Image.Resampling.BILINEAR, fillcolor=paper_level
        )

    def _compute_shifts(self, points: Points) -> Points:
        return np.column_stack(
            [self.coefficients[axis] @ _compute_basis(points, self.size, axis) for axis in range(2)]
        )


def rectify_page(image: Image.Image, lines: Sequence[DetectedLine]) -> tuple[Image.Image, Rectification]:
    """Crops a page to `lines`, scales it to `LINE_HEIGHT`, and straightens its rules and rows.

    Args:
        image: the page in mode L, in any orientation.
        lines: at least one, each with a baseline.

    Returns:
        The rectified page with dark writing, and the transform.
    """
    rectification = _fit_similarity(lines)
    upright = _make_writing_dark(rectification.rectify_image(image))
    size = rectification.size

    rule_points = np.argwhere(find_vertical_ridges(upright)[::4])[:, ::-1] * [[1.0, 4.0]]
    x_limits = _MAX_SHEAR * size[1] / 2 * np.array([1, 0.7, 0, 0]) + _MAX_CURVATURE * np.array([0, 0, 1, 1])
    x_coefficients = _fit_shifts(rule_points, np.ones(len(rule_points)), size, 0, x_limits, 1.5)

    # Handwriting drifts within a wide column, so a line's weight grows more slowly than its length.
    baselines = [_sample_baseline(rectification.rectify_points(line.baseline)) for line in lines]
    ridge_points = np.argwhere(find_horizontal_ridges(upright)[:, ::4])[:, ::-1] * [[4.0, 1.0]]
    weights = [np.full(len(points), 8 / len(points) ** 0.5) for points in baselines]
    y_coefficients = _fit_shifts(
        np.concatenate([*baselines, ridge_points]),
        np.concatenate([*weights, np.full(len(ridge_points), 0.4)]),
        size,
        1,
        np.array([_MAX_ROW_SHIFT, _MAX_ROW_SHIFT, _MAX_CURVATURE, _MAX_CURVATURE]),
        2.5,
    )
    rectification = replace(rectification, coefficients=np.stack([x_coefficients, y_coefficients]))
    return _make_writing_dark(rectification.rectify_image(image)), rectification


def _fit_similarity(lines: Sequence[DetectedLine]) -> Rectification:
    chords = np.array([line.baseline[-1] - line.baseline[0] for line in lines], float)
    lengths = np.maximum(np.hypot(*chords.T), 1e-3)
    # The lines that agree with most others give the direction, so vertical headers do not turn the page.
    is_parallel = chords @ chords.T > 0.9 * np.outer(lengths, lengths)
    direction = chords[is_parallel[(is_parallel @ lengths).argmax()]].sum(axis=0) + np.array([1e-6, 0])
    dx, dy = direction / np.hypot(*direction)
    axes = np.array([[dx, -dy], [dy, dx]])

    points = np.concatenate([line.polygon for line in lines]) @ axes
    scale = min(LINE_HEIGHT / _estimate_line_height(lines, axes), _MAX_SIDE / max(np.ptp(points, 0).max(), 1))
    low, high = scale * points.min(axis=0) - _MARGIN, scale * points.max(axis=0) + _MARGIN
    width, height = np.ceil(high - low).astype(int).tolist()
    return Rectification(np.vstack([scale * axes, -low]), (width, height), np.zeros((2, 4)))


def _estimate_line_height(lines: Sequence[DetectedLine], axes: Float[np.ndarray, "2 2"]) -> float:
    """Returns the median height of the polygons, or the median line spacing if the lines overlap."""
    ends = np.array([line.baseline[[0, -1]] for line in lines]) @ axes
    lefts, rights, y = ends[..., 0].min(axis=1), ends[..., 0].max(axis=1), ends[..., 1].mean(axis=1)
    lengths = np.maximum(np.hypot(*(ends[:, 1] - ends[:, 0]).T), 1)
    areas = [abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in (line.polygon.T for line in lines)]
    height = np.quantile(areas / lengths, 0.5, weights=lengths, method="inverted_cdf")
    drops = y[None] - y[:, None]
    is_below = (np.minimum.outer(rights, rights) > np.maximum.outer(lefts, lefts)) & (drops > height / 4)
    spacings = np.where(is_below, drops, np.inf).min(axis=1)
    return max(float(min(height, np.quantile(spacings, 0.5, weights=lengths, method="inverted_cdf"))), 2.0)


def _make_writing_dark(image: Image.Image) -> Image.Image:
    """Inverts a negative, whose strokes skew the differences from the local mean toward light."""
    background = image.reduce(8).resize(image.size, Image.Resampling.NEAREST)
    differences = (np.asarray(image, np.float32) - np.asarray(background))[::3, ::3]
    is_negative = (differences**3).mean() > 0.3 * (differences**2).mean() ** 1.5
    return ImageOps.invert(image) if is_negative else image


def _sample_baseline(baseline: Points) -> Points:
    baseline = baseline[baseline[:, 0].argsort()]
    x = np.arange(baseline[0, 0], baseline[-1, 0] + 1, 8)
    return np.column_stack([x, np.interp(x, *baseline.T)])


def _compute_basis(points: Points, size: tuple[int, int], axis: int) -> Float[np.ndarray, "term point"]:
    """Returns the terms of the shift along `axis`: shear, convergence, and two kinds of curvature."""
    across, along = (2 * points[:, index] / size[index] - 1 for index in (axis, 1 - axis))
    curve = along * along - 1 / 3
    return np.stack([along, along * across, curve, curve * across])


def _fit_shifts(
    points: Points, weights: np.ndarray, size: tuple[int, int], axis: int, limits: np.ndarray, bin_size: float
) -> Float[np.ndarray, " term"]:
    """Finds the coefficients that make the histogram of `points` along `axis` sharpest."""
    coefficients, step = np.zeros(len(limits)), -(-len(points) // _MAX_POINT_COUNT)
    if not step:
        return coefficients
    points, weights = points[::step], weights[::step]
    basis = _compute_basis(points, size, axis)

    def compute_sharpness(candidate: np.ndarray, resolution: float) -> float:
        positions = (points[:, axis] - candidate @ basis) / resolution
        counts = np.bincount((positions - positions.min()).astype(int), weights)
        smoothed = np.convolve(counts, [1, 2, 1])
        return float(smoothed @ smoothed)

    for scale, resolution in (1, 2 * bin_size), (0.4, bin_size), (0.1, bin_size):
        for offset in np.diag(limits * scale):
            candidates = coefficients[None] + _CANDIDATES[:, None] * offset[None]
            sharpness = np.array([compute_sharpness(candidate, resolution) for candidate in candidates])
            if sharpness.max() > _MIN_GAIN * sharpness[len(_CANDIDATES) // 2]:
                coefficients = candidates[sharpness.argmax()]
    return coefficients
