"""Converts between table rectangles and the detector's output maps."""

import numpy as np
from jaxtyping import Float

from gap_jax.boxes import compute_union
from gap_jax.detection.network import OUTPUT_STRIDE

_BOUNDARY_RADIUS = 1.0  # output pixels on each side of a table's edge
_MIN_CORE_SIZE = 8, 2  # width and height, in output pixels
_MIN_SCORE = 0.75
_MIN_EXTENSION_PROBABILITY = 0.35
_MIN_GRID_COVERAGE, _MIN_RULE_COVERAGE = 0.6, 0.5
_MAX_OVERLAP = 0.3  # rectangles that share more than this fraction of the smaller one are merged


def encode_regions(
    regions: Float[np.ndarray, "table 4"], shape: tuple[int, int]
) -> Float[np.ndarray, "rows columns 2"]:
    """Returns the training targets for `regions`, which are in feature pixels, as maps of `shape`."""

    def compute_coverage(region: np.ndarray, margin: float) -> np.ndarray:
        x, y = (
            (np.minimum(np.arange(size) + 1, high + margin) - np.maximum(np.arange(size), low - margin)).clip(
                0
            )
            for size, low, high in zip(shape[::-1], region[:2], region[2:], strict=True)
        )
        return np.outer(y, x)

    targets = np.zeros((*shape, 2), np.float32)
    for region in regions / OUTPUT_STRIDE:
        targets[..., 0] += compute_coverage(region, 0)
        targets[..., 1] += compute_coverage(region, _BOUNDARY_RADIUS) - compute_coverage(
            region, -_BOUNDARY_RADIUS
        )
    return targets.clip(0, 1)


def decode_regions(probabilities: Float[np.ndarray, "rows columns 2"]) -> Float[np.ndarray, "table 4"]:
    """Returns a rectangle in feature pixels for each connected area inside a table and off its boundary."""
    from scipy import ndimage

    inside, boundary = np.moveaxis(probabilities, -1, 0)
    # The opening removes narrow links between two tables.
    cores = ndimage.binary_opening((inside > 0.5) & (boundary < 0.5), np.ones(_MIN_CORE_SIZE[::-1]))
    labels, _ = ndimage.label(cores)
    regions: list[np.ndarray] = []
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        mask = labels[rows, columns] == label
        if inside[rows, columns][mask].mean() < _MIN_SCORE:
            continue
        (x0, x1), (y0, y1) = (_find_extent(mask.sum(axis=axis)) for axis in range(2))
        core = np.array([x0, y0, x1, y1]) + [columns.start, rows.start] * 2
        # A sparse column or a wide gap has a lower probability, but no boundary before it.
        band = probabilities[core[1] : core[3]].mean(axis=0)
        stops = np.flatnonzero((band[:, 0] < _MIN_EXTENSION_PROBABILITY) | (band[:, 1] > 0.5))
        core[0], core[2] = (
            stops[stops < core[0]].max(initial=-1) + 1,
            stops[stops >= core[2]].min(initial=len(band)),
        )
        regions.append(core + _BOUNDARY_RADIUS * np.array([-1, -1, 1, 1]))
    return _merge_overlapping(regions) * OUTPUT_STRIDE


def snap_to_graphics(
    regions: Float[np.ndarray, "table 4"], graphics: Float[np.ndarray, "graphic 4"], glyph_height: float
) -> Float[np.ndarray, "table 4"]:
    """Extends `regions` to the grids that they mostly cover, and to the ends of the rules that cross them."""
    intersections, areas = compute_intersections(regions, graphics), compute_areas(graphics)
    is_rule = graphics[:, 3] - graphics[:, 1] < 2 * glyph_height
    is_covered = intersections.sum(axis=0) > _MIN_GRID_COVERAGE * areas
    snapped = []
    for region, region_intersections in zip(regions, intersections, strict=True):
        is_grid = ~is_rule & is_covered & (region_intersections > 0.5 * compute_areas(region[None]))
        is_crossing = is_rule & (region_intersections > _MIN_RULE_COVERAGE * areas)
        is_crossing &= (graphics[:, 1] > region[1] + glyph_height) & (
            graphics[:, 3] < region[3] - glyph_height
        )
        snapped.append(compute_union(np.vstack([region, graphics[is_grid | is_crossing]])))
    return _merge_overlapping(snapped)


def compute_intersections(
    first: Float[np.ndarray, "first 4"], second: Float[np.ndarray, "second 4"]
) -> Float[np.ndarray, "first second"]:
    """Returns the area that each pair of rectangles shares."""
    sizes = np.minimum(first[:, None, 2:], second[None, :, 2:]) - np.maximum(
        first[:, None, :2], second[None, :, :2]
    )
    return sizes.clip(0).prod(axis=-1)


def compute_areas(regions: Float[np.ndarray, "table 4"]) -> Float[np.ndarray, " table"]:
    return (regions[:, 2:] - regions[:, :2]).prod(axis=1)


def _find_extent(projection: np.ndarray) -> tuple[int, int]:
    """Returns the range of a projection without the small protrusions at its ends."""
    indices = np.flatnonzero(projection >= 0.3 * np.median(projection))
    return indices[0], indices[-1] + 1


def _merge_overlapping(regions: list[np.ndarray]) -> Float[np.ndarray, "table 4"]:
    merged = np.zeros((0, 4))
    for region in regions:
        while True:
            areas = np.minimum(compute_areas(merged), compute_areas(region[None]))
            is_overlapping = compute_intersections(region[None], merged)[0] > _MAX_OVERLAP * areas
            if not is_overlapping.any():
                break
            group, merged = np.vstack([merged[is_overlapping], region]), merged[~is_overlapping]
            region = compute_union(group)
        merged = np.vstack([merged, region])
    return merged
