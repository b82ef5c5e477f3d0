"""Converts the network's maps to baselines and polygons."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import expit

from ngi_jax.detection import maps
from ngi_jax.detection.line import DetectedLine

CORE_THRESHOLD = 0.4
_MAX_BASELINE_STEP = 0.6  # in cells; adjacent cells whose baselines differ by more belong to different lines
_MIN_PEAK_PROBABILITY, _MIN_MARK_PROBABILITY = 0.75, 0.5
_MAX_MARK_OVERLAP = 0.4  # of its box
_SKEW_LINE_COUNT = 15
_MAX_END_PROBABILITY = 0.5  # two fragments are not joined across a higher one
# The remaining lengths are in line heights.
_MAX_GAP, _MAX_GAP_OFFSET = 1.2, 0.25  # between two fragments of a line: along it, and across it
_MIN_AREA, _MIN_MARK_AREA = 0.1, 0.04  # of a core
_MIN_AXIS_LENGTH = 2.5  # a shorter line takes its direction from the maps, and not from its shape
_KNOT_SPACING = 0.6


class CoreCells(NamedTuple):
    """The predictions of the cells that are in a line's core. Lengths are in pixels."""

    indices: Int[np.ndarray, "cell 2"]  # (row, column)
    centers: Float[np.ndarray, "cell 2"]  # (x, y)
    probabilities: Float[np.ndarray, " cell"]
    directions: Float[np.ndarray, "cell 2"]  # shorter than 1 where the network is uncertain
    offsets: Float[np.ndarray, " cell"]
    extents: Float[np.ndarray, "cell 2"]
    heights: Float[np.ndarray, " cell"]

    def select(self, selection: np.ndarray) -> "CoreCells":
        return CoreCells(*(values[selection] for values in self))


class _Fragment(NamedTuple):
    members: Int[np.ndarray, " cell"]
    line: DetectedLine
    height: float


def find_core_cells(outputs: Float[np.ndarray, "rows columns channel"], cell_size: int) -> CoreCells:
    """Selects the cells of `outputs` that are in a core, and converts their channels to pixels."""
    probabilities = expit(outputs[..., maps.CORE])
    is_core = (probabilities > CORE_THRESHOLD) & (outputs[..., maps.CORE] > outputs[..., maps.END])
    indices, values = np.argwhere(is_core), outputs[is_core]
    return CoreCells(
        indices,
        (indices[:, ::-1] + 0.5) * cell_size,
        probabilities[is_core],
        values[:, maps.DIRECTION],
        values[:, maps.OFFSET] * maps.OFFSET_UNIT,
        np.exp(values[:, maps.EXTENTS].clip(-3, 3)) * maps.NOMINAL_HEIGHT,
        np.exp(values[:, maps.HEIGHT].clip(-3, 3)) * maps.NOMINAL_HEIGHT,
    )


def decode_lines(
    outputs: Float[np.ndarray, "rows columns channel"], cell_size: int, include_marks: bool = False
) -> list[DetectedLine]:
    """Returns the lines of an upright page in no particular order, in pixels of the network's input."""
    if not len((cells := find_core_cells(outputs, cell_size)).indices):
        return []
    groups = [group for group in _group_cells(cells, cell_size) if len(group) > 1]
    # The shapes of the longest lines give the skew more precisely than the predicted directions do.
    predicted, page_direction = maps.normalize_vectors(cells.directions.sum(axis=0)), np.array([1e-6, 0])
    for group in sorted(groups, key=len)[-_SKEW_LINE_COUNT:]:
        direction = _estimate_direction(cells.select(group), predicted)
        page_direction += len(group) * direction * (direction @ predicted > 0.7)
    page_direction = maps.normalize_vectors(page_direction)

    def fit_fragment(members: np.ndarray) -> _Fragment:
        selected = cells.select(members)
        return _Fragment(members, _fit_line(selected, page_direction, cell_size), selected.heights.mean())

    fragments = list(map(fit_fragment, groups))
    fragments = [
        fit_fragment(np.concatenate([fragments[index].members for index in group]))
        if len(group) > 1
        else fragments[group[0]]
        for group in _group_fragments(fragments, expit(outputs[..., maps.END]), cell_size)
    ]

    def is_above(fragment: _Fragment, min_probability: float, min_area: float) -> bool:
        area = len(fragment.members) * cell_size**2 / fragment.height**2
        return bool(cells.probabilities[fragment.members].max() >= min_probability and area >= min_area)

    lines = [fragment.line for fragment in fragments if is_above(fragment, _MIN_PEAK_PROBABILITY, _MIN_AREA)]
    if not include_marks:
        return lines
    marks = [
        fragment.line
        for fragment in sorted(fragments, key=lambda fragment: -len(fragment.members))
        if is_above(fragment, _MIN_MARK_PROBABILITY, _MIN_MARK_AREA) and fragment.line not in lines
    ]
    return _add_separate_marks(lines, marks)


def _add_separate_marks(lines: list[DetectedLine], marks: list[DetectedLine]) -> list[DetectedLine]:
    """Skips each mark that overlaps a line or an earlier mark, since it would read the same strokes again."""
    candidates = [*lines, *marks]
    boxes = np.array([[line.polygon.min(axis=0), line.polygon.max(axis=0)] for line in candidates])
    kept = list(range(len(lines)))
    for index in range(len(lines), len(candidates)):
        low, high = boxes[index]
        overlaps = (np.minimum(boxes[kept, 1], high[None]) - np.maximum(boxes[kept, 0], low[None])).clip(0)
        if overlaps.prod(axis=1).max(initial=0) < _MAX_MARK_OVERLAP * (high - low).prod():
            kept.append(index)
    return [candidates[index] for index in kept]


def find_components(node_count: int, edges: Int[np.ndarray, "edge 2"]) -> list[np.ndarray]:
    """Returns the nodes of each connected component of an undirected graph, in ascending order."""
    graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), (node_count, node_count))
    _, labels = connected_components(graph, directed=False)
    return np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])


def _group_cells(cells: CoreCells, cell_size: int) -> list[np.ndarray]:
    """Connects adjacent cells that predict the same baseline, so that touching cores stay apart."""
    edges = KDTree(cells.indices).query_pairs(1.5, output_type="ndarray")
    first, second = edges.T
    normals = maps.compute_normals(maps.normalize_vectors(cells.directions[first] + cells.directions[second]))
    steps = np.sum((cells.centers[second] - cells.centers[first]) * normals, axis=1)
    steps += cells.offsets[second] - cells.offsets[first]
    return find_components(len(cells.indices), edges[np.abs(steps) < _MAX_BASELINE_STEP * cell_size])


def _group_fragments(
    fragments: list[_Fragment], end_probabilities: Float[np.ndarray, "rows columns"], cell_size: int
) -> list[np.ndarray]:
    """Connects fragments that continue each other with no line end between them, or that overlap."""
    if not fragments:
        return []
    starts, ends = np.array([fragment.line.baseline[[0, -1]] for fragment in fragments]).swapaxes(0, 1)
    heights = np.array([fragment.height for fragment in fragments])
    edges = []
    for first, candidates in enumerate(KDTree(starts).query_ball_point(ends, _MAX_GAP * heights)):
        for second in candidates:
            chords = ends[[first, second]] - starts[[first, second]]
            direction, gap = maps.normalize_vectors(chords.sum(axis=0)), starts[second] - ends[first]
            normal, height = maps.compute_normals(direction), (heights[first] + heights[second]) / 2
            is_aligned = abs(gap @ normal) < _MAX_GAP_OFFSET * height
            if first == second or not is_aligned or min(maps.normalize_vectors(chords) @ direction) < 0.9:
                continue
            path = np.linspace(ends[first], starts[second], 8) - maps.CORE_RISE * height * normal
            rows, columns = (
                (path[:, ::-1] // cell_size).astype(int).clip(0, [np.subtract(end_probabilities.shape, 1)]).T
            )
            if end_probabilities[rows, columns].max() < _MAX_END_PROBABILITY:
                edges.append((first, second))
    return find_components(len(fragments), np.array(edges, int).reshape(-1, 2))


def _estimate_direction(cells: CoreCells, page_direction: np.ndarray) -> np.ndarray:
    """Returns the page's direction, unless the cells' shape or their predicted directions contradict it."""
    predicted, height = cells.directions.mean(axis=0), cells.heights.mean()
    is_turned = np.linalg.norm(predicted) > 0.6 and maps.normalize_vectors(predicted) @ page_direction < 0.7
    direction = maps.normalize_vectors(predicted) if is_turned else page_direction
    centered = cells.centers - cells.centers.mean(axis=0, keepdims=True)
    axis = np.linalg.eigh(centered.T @ centered).eigenvectors[:, 1]
    if np.ptp(centered @ axis) < _MIN_AXIS_LENGTH * height:
        return direction
    return axis if axis @ (direction if abs(axis @ direction) > 0.5 else predicted) >= 0 else -axis


def _fit_line(cells: CoreCells, page_direction: np.ndarray, cell_size: int) -> DetectedLine:
    direction, height = _estimate_direction(cells, page_direction), cells.heights.mean()
    axes = np.array([direction, maps.compute_normals(direction)])
    x, y = (cells.centers @ axes.T).T
    margin = cell_size / 2 + maps.CORE_INSET * height
    start, end = x.min() - margin, x.max() + margin
    knot_x = np.linspace(start, end, int((end - start) / (_KNOT_SPACING * height)) + 2)
    spacing = knot_x[1] - knot_x[0]
    knot_indices = np.rint((x - start) / spacing).astype(int)

    def average_at_knots(values: np.ndarray, kernel: list[int]) -> np.ndarray:
        sums, totals = (
            np.convolve(np.bincount(knot_indices, weights, len(knot_x)), kernel)[len(kernel) // 2 :][
                : len(knot_x)
            ]
            for weights in (values * cells.probabilities, cells.probabilities)
        )
        return np.interp(knot_x, knot_x[totals > 0], sums[totals > 0] / totals[totals > 0])

    baseline_y = average_at_knots(y + cells.offsets, [1, 2, 3, 2, 1])
    top = baseline_y - average_at_knots(cells.extents[:, 0], [1, 2, 1])
    bottom = baseline_y + average_at_knots(cells.extents[:, 1], [1, 2, 1])
    polygon = np.concatenate([np.column_stack([knot_x, top]), np.column_stack([knot_x, bottom])[::-1]])
    return DetectedLine(np.column_stack([knot_x, baseline_y]) @ axes, polygon @ axes)
