"""Crops a line from its page: deskews it, straightens its baseline, and masks it with its polygon."""

import math
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image, ImageDraw

from core_jax.io.images import MAX_PIXELS
from ngi_jax.pages.layout import Points, compute_direction, orient_baseline

_MIN_REDUCED_HEIGHT = 96  # pixels; a line is first downsampled by the largest integer factor that keeps this
_OUTLINE_POINT_COUNT = 512  # points added along a polygon, so that its long edges are warped with the image
_BACKGROUND_STRIDE = 3  # subsampling stride of the background estimate, on both axes
_GRAY_LEVEL_COUNT = 16
_NOISE_TILE = np.random.default_rng(0).integers(_GRAY_LEVEL_COUNT, size=(61, 61))


def crop_line(page: Image.Image, polygon: Points, baseline: Points, rotation: float = 0.0) -> Image.Image:
    """Crops and rectifies one text line.

    Args:
        page: grayscale page image.
        polygon: outline of the line in (x, y) pixel coordinates, of shape `[point, 2]`.
        baseline: polyline of shape `[point, 2]`. It may have no points.
        rotation: the declared text direction, in degrees counterclockwise. It sets the direction of
            `baseline`, and replaces a missing one.

    Returns:
        A grayscale image with a horizontal baseline, filled with background noise outside `polygon`.

    Raises:
        ValueError: if `polygon` is outside the page, has no area, or is inconsistent with `baseline`.
    """
    polygon, baseline = (np.clip(points, 0.0, page.size) for points in (polygon, baseline))
    if np.ptp(polygon, axis=0).min() < 2:
        raise ValueError(f"the line's polygon is outside its image of {page.width} x {page.height} pixels")
    baseline = _discard_short_baseline(polygon, baseline)

    # Change to line coordinates: x follows the text direction, and y is relative to the baseline.
    outline = densify_polygon(polygon)
    axes = compute_line_axes(polygon, baseline, rotation)
    x, y = (outline @ axes.T).T
    knot_x, knot_y = _smooth_baseline(baseline @ axes.T, x, y)
    y = y - np.interp(x, knot_x, knot_y)
    top, bottom = y.min(), y.max()
    factor = max(1, int(min(bottom - top, np.ptp(x)) // _MIN_REDUCED_HEIGHT))
    size = math.ceil(np.ptp(x) / factor), math.ceil((bottom - top) / factor)
    if not 0 < size[0] * size[1] <= MAX_PIXELS:
        raise ValueError(
            f"the line's polygon and baseline are inconsistent: the crop is {size[0]} x {size[1]} pixels"
        )

    top_left = np.maximum(np.floor(polygon.min(axis=0)) - 2 * factor, 0)
    bottom_right = np.minimum(np.ceil(polygon.max(axis=0)) + 2 * factor, page.size)
    source = page.crop((*top_left, *bottom_right)).reduce(factor)
    upper_edge, lower_edge = (
        (np.column_stack([knot_x, knot_y + offset]) @ axes - top_left) / factor
        for offset in (top, top + size[1] * factor)
    )
    columns = np.linspace(0, size[0], len(knot_x)).round().astype(int).tolist()
    mesh = [
        ((left, 0, right, size[1]), (*upper_edge[i], *lower_edge[i], *lower_edge[i + 1], *upper_edge[i + 1]))
        for i, (left, right) in enumerate(pairwise(columns))
    ]
    fill_color = int(np.median(np.asarray(source)[::_BACKGROUND_STRIDE, ::_BACKGROUND_STRIDE]))
    rectified = source.transform(
        size, Image.Transform.MESH, mesh, Image.Resampling.BILINEAR, fillcolor=fill_color
    )

    mask = Image.new("1", size)
    ImageDraw.Draw(mask).polygon((np.column_stack([x - x.min(), y - top]) / factor).ravel().tolist(), 1)
    return Image.fromarray(_fill_background(np.asarray(rectified), np.asarray(mask)))


def densify_polygon(polygon: Points) -> Points:
    """Returns the closed outline of `polygon`, with evenly spaced points added."""
    closed_polygon = np.concatenate([polygon, polygon[:1]])
    arc_lengths = np.concatenate([[0], np.hypot(*np.diff(closed_polygon, axis=0).T).cumsum()])
    positions = np.union1d(arc_lengths, np.linspace(0, arc_lengths[-1], _OUTLINE_POINT_COUNT))
    return np.column_stack([np.interp(positions, arc_lengths, values) for values in closed_polygon.T])


def _discard_short_baseline(polygon: Points, baseline: Points) -> Points:
    """Returns no points if `baseline` is too short to determine the text direction."""
    is_short = len(baseline) and np.hypot(*(baseline[-1] - baseline[0])) < np.ptp(polygon, axis=0).max() / 4
    return baseline[:0] if is_short else baseline


def compute_line_axes(polygon: Points, baseline: Points, rotation: float) -> Float[np.ndarray, "2 2"]:
    """Returns the unit vectors of the text direction and of the descenders, as rows.

    They are derived from `baseline` or, without one, from the principal axis of an elongated `polygon`, or
    else from `rotation`.
    """
    outline, baseline = densify_polygon(polygon), _discard_short_baseline(polygon, baseline)
    if not len(baseline):
        (minor_variance, major_variance), eigenvectors = np.linalg.eigh(np.cov(outline.T))
        declared_direction = compute_direction(rotation)
        cosine = eigenvectors[:, 1] @ declared_direction
        is_declared = major_variance < 9 * minor_variance or cosine**2 < 0.5 or _is_box(outline)
        return _build_axes(declared_direction if is_declared else eigenvectors[:, 1] * np.sign(cosine))
    if (oriented_baseline := orient_baseline(baseline, rotation)) is not None:
        return _build_axes(oriented_baseline[-1] - oriented_baseline[0])
    axes = _build_axes(baseline[-1] - baseline[0])
    dx, dy = axes[0]
    # A baseline that does not point right belongs to rotated text, or its points are in reverse order.
    # Most of a line is above its baseline, which distinguishes the two cases.
    is_reversed = dx < abs(dy) and (outline.mean(axis=0) - baseline.mean(axis=0)) @ axes[1] > 0
    return -axes if is_reversed else axes


def _build_axes(direction: Float[np.ndarray, " 2"]) -> Float[np.ndarray, "2 2"]:
    dx, dy = direction / np.hypot(*direction)
    return np.array([[dx, dy], [-dy, dx]])


def _is_box(outline: Points) -> bool:
    return bool(((outline == outline.min(axis=0)) | (outline == outline.max(axis=0))).any(axis=1).all())


def _smooth_baseline(baseline: Points, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Resamples `baseline` uniformly over the outline (`x`, `y`), and filters out annotation jitter."""
    if not len(baseline):
        return np.array([x.min(), x.max()]), np.zeros(2)
    segment_count = int(np.clip(np.ptp(x) / max(np.ptp(y) / 2, _MIN_REDUCED_HEIGHT / 4), 1, 200))
    knot_x = np.linspace(x.min(), x.max(), segment_count + 1)
    knot_y = np.interp(knot_x, *baseline[baseline[:, 0].argsort()].T)
    return knot_x, np.convolve(np.pad(knot_y, 1, "reflect", reflect_type="odd"), [0.25, 0.5, 0.25], "valid")


def _fill_background(
    pixels: UInt8[np.ndarray, "height width"], mask: Bool[np.ndarray, "height width"]
) -> UInt8[np.ndarray, "height width"]:
    """Fills the pixels outside `mask`, after correcting the illumination so that the fill leaves no edge."""
    height, width = pixels.shape
    subsample = np.s_[::_BACKGROUND_STRIDE, ::_BACKGROUND_STRIDE]
    sampled_pixels, sampled_mask = pixels[subsample], mask[subsample]
    if not sampled_mask.any():
        raise ValueError("the line's polygon has no area")
    column_blocks = np.array_split(np.flatnonzero(sampled_mask.any(axis=0)), max(1, width // (2 * height)))
    centers, backgrounds = np.transpose(
        [
            (block.mean() * _BACKGROUND_STRIDE, np.median(sampled_pixels[:, block][sampled_mask[:, block]]))
            for block in column_blocks
            if len(block)
        ]
    )
    offsets = np.median(backgrounds) - np.interp(np.arange(width), centers, backgrounds)
    corrected = (pixels + offsets.round().astype(np.int16)).clip(0, 255).astype(np.uint8)

    # The fill has the noise level of the brighter half of the pixels, which contains no foreground. Next to a
    # constant fill, the noise of a blank line would be detected as text.
    values = np.sort(corrected[subsample][sampled_mask], kind="stable")
    quantile_indices = (np.linspace(0.5, 0.9, _GRAY_LEVEL_COUNT // 2) * (len(values) - 1)).astype(int)
    bright_levels = values[quantile_indices].astype(int)
    gray_levels = np.append(bright_levels, 2 * bright_levels[0] - bright_levels).clip(0).astype(np.uint8)
    noise = np.tile(gray_levels[_NOISE_TILE], (height // len(_NOISE_TILE) + 1, width // len(_NOISE_TILE) + 1))
    return np.where(mask, corrected, noise[:height, :width])
