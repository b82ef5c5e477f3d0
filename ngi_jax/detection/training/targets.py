"""Converts labeled lines to the maps that the network is trained to predict."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from ngi_jax.detection import maps
from ngi_jax.detection.line import DetectedLine
from ngi_jax.pages.crop import compute_line_axes, densify_polygon

# Each line's baseline, top edge and bottom edge at the same positions. An affine map applies to all points.
type Contours = Float[np.ndarray, "line 3 knot 2"]

KNOT_COUNT = 24
WEIGHT = maps.CHANNEL_COUNT  # the channel of the targets with each cell's added weight in the loss
_SHORT_LINE_WEIGHT = 6.0  # divided by the line's aspect ratio, since a short line has few cells
_CORE_RADIUS, _MIN_CORE_RADIUS = 0.17, 3.0  # in line heights, and in pixels
_END_RADIUS, _MIN_END_RADIUS = 0.22, 4.0
_MIN_EXTENT = 0.08  # the lower bound on the ascent and the descent, in line heights
_POINT_SPACING = 4.0  # pixels


def compute_contours(lines: Sequence[DetectedLine]) -> Contours:
    """Resamples `lines` at `KNOT_COUNT` evenly spaced positions. Lines that have no area are dropped."""
    contours = []
    for line in lines:
        axes = compute_line_axes(line.polygon, line.baseline, 0.0)
        x, y = (densify_polygon(line.polygon) @ axes.T).T
        baseline = line.baseline @ axes.T
        baseline = baseline[baseline[:, 0].argsort()]
        start, end = max(baseline[0, 0], x.min()), min(baseline[-1, 0], x.max())
        if end - start < 1:
            continue
        knot_x = np.linspace(start, end, KNOT_COUNT)
        knot_y = np.interp(knot_x, *baseline.T)
        y = y - np.interp(x, *baseline.T)
        knot_indices = np.rint((x - start) / (end - start) * (KNOT_COUNT - 1)).clip(0, KNOT_COUNT - 1)
        edges = [knot_y]
        for sign in (-1, 1):
            extents = np.zeros(KNOT_COUNT)
            np.maximum.at(extents, knot_indices.astype(int), sign * y)
            if (is_set := extents > 0).any():
                extents = np.interp(knot_x, knot_x[is_set], extents[is_set])
            edges.append(knot_y + sign * extents)
        if np.median(edges[2] - edges[1]) >= 1:
            contours.append([np.column_stack([knot_x, edge]) @ axes for edge in edges])
    return np.array(contours, np.float32).reshape(-1, 3, KNOT_COUNT, 2)


def compute_heights(contours: Contours) -> Float[np.ndarray, " line"]:
    """Returns each line's median distance from its top edge to its bottom edge."""
    return np.median(np.linalg.norm(contours[:, 1] - contours[:, 2], axis=-1), axis=1)


def compute_lengths(contours: Contours) -> Float[np.ndarray, " line"]:
    """Returns the distance between the ends of each baseline."""
    return np.linalg.norm(contours[:, 0, -1] - contours[:, 0, 0], axis=-1)


def build_targets(
    contours: Contours, shape: tuple[int, int], cell_size: int
) -> Float[np.ndarray, "rows columns channel"]:
    """Returns the channels of `maps`, with probabilities in place of logits, and `WEIGHT`.

    A cell describes the line whose core is nearest to its center.
    """
    row_count, column_count = shape[0] // cell_size, shape[1] // cell_size
    targets = np.zeros((row_count * column_count, WEIGHT + 1), np.float32)
    corners = contours.reshape(-1, 3 * KNOT_COUNT, 2)
    contours = contours[((corners.max(axis=1) > 0) & (corners.min(axis=1) < [shape[::-1]])).all(axis=1)]
    if not len(contours):
        return targets.reshape(row_count, column_count, -1)

    heights, lengths = compute_heights(contours), compute_lengths(contours)
    point_counts = np.ceil(lengths / _POINT_SPACING).astype(int) + 2
    line_indices = np.repeat(np.arange(len(contours)), point_counts)
    fractions = np.concatenate([np.linspace(0, 1, count) for count in point_counts])
    knots = np.minimum((fractions * (KNOT_COUNT - 1)).astype(int), KNOT_COUNT - 2)
    before, after = contours[line_indices, :, knots], contours[line_indices, :, knots + 1]
    points = before + (fractions * (KNOT_COUNT - 1) - knots)[:, None, None] * (after - before)
    directions = maps.normalize_vectors(contours[:, 0, -1] - contours[:, 0, 0])[line_indices]
    centers = points[:, 0] - maps.CORE_RISE * heights[line_indices, None] * maps.compute_normals(directions)

    cells = (np.indices((row_count, column_count)).reshape(2, -1).T[:, ::-1] + 0.5) * cell_size
    distances, nearest = KDTree(centers).query(cells, distance_upper_bound=0.4 * heights.max() + 6)
    is_near = np.isfinite(distances)
    cells, nearest = cells[is_near], nearest[is_near]
    height, length = heights[line_indices[nearest]], lengths[line_indices[nearest]]
    direction, points = directions[nearest], points[nearest]
    along = np.sum((cells - centers[nearest]) * direction, axis=1) + fractions[nearest] * length
    across = np.sum((cells - centers[nearest]) * maps.compute_normals(direction), axis=1)

    radius = np.maximum(_CORE_RADIUS * height, _MIN_CORE_RADIUS)
    half_length = np.maximum(length / 2 - maps.CORE_INSET * height, np.maximum(radius, length / 4))
    overshoot = np.abs(along - length / 2) - half_length
    end_radius = np.maximum(_END_RADIUS * height, _MIN_END_RADIUS)
    extents = np.maximum(
        np.linalg.norm(points[:, 1:] - points[:, :1], axis=-1), _MIN_EXTENT * height[:, None]
    )

    def soften(margin: np.ndarray) -> np.ndarray:
        return np.clip(0.5 + margin / radius, 0, 1)

    targets[is_near, maps.CORE] = soften(np.minimum(radius - np.abs(across), -overshoot))
    targets[is_near, maps.END] = soften(
        np.minimum(1.5 * radius - np.abs(across), end_radius - np.abs(overshoot - end_radius))
    )
    targets[is_near, WEIGHT] = (
        targets[is_near, maps.CORE] * _SHORT_LINE_WEIGHT / np.maximum(length / height, 1)
    )
    targets[is_near, maps.DIRECTION] = direction
    targets[is_near, maps.OFFSET] = (maps.CORE_RISE * height - across) / maps.OFFSET_UNIT
    targets[is_near, maps.EXTENTS] = np.log(extents / maps.NOMINAL_HEIGHT)
    targets[is_near, maps.HEIGHT] = np.log(height / maps.NOMINAL_HEIGHT)
    return targets.reshape(row_count, column_count, -1)
