"""Assigns lines to rows with the grid model, and corrects the assignment by the page's geometry."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from PIL import Image
from scipy import ndimage

from gap_jax import Boxes
from gap_jax.boxes import compute_union
from gap_jax.structure import TableStructure
from register_jax.layout.boxes import Bounds, compute_centers, to_boxes
from register_jax.layout.ridges import LINE_HEIGHT, find_horizontal_ridges
from register_jax.layout.rules import Rules

type StructurePredictor = Callable[[Image.Image, Boxes], TableStructure]

_MAX_LEVEL_OFFSET = 0.7 * LINE_HEIGHT  # between lines that are written in one row
_MIN_HEADER_RULE_COVERAGE, _MAX_HEADING_LINE_COUNT = 0.6, 2
_RECOVERED_CONFIDENCE = 0.4  # of a line that is between the rules, but that the model left out


class Assignment(NamedTuple):
    """The model's prediction for each line. The row is NaN outside the table."""

    rows: Float[np.ndarray, " line"]
    columns: Int[np.ndarray, " line"]
    is_header: Bool[np.ndarray, " line"]
    confidences: Float[np.ndarray, " line"]

    def take(self, selection: np.ndarray) -> "Assignment":
        return Assignment(*(values[selection] for values in self))


def assign_lines(image: Image.Image, bounds: Bounds, rules: Rules, predict: StructurePredictor) -> Assignment:
    """Runs the grid model on a rectified page."""
    structure = predict(image, to_boxes(bounds))
    indices, table = structure.cell_indices, structure.table
    rows, columns = table.positions[indices].T
    is_header = (indices >= 0) & (rows < table.header_rows)
    is_title, is_heading = _trim_header(image, bounds, rules, is_header)
    rows = np.where(is_heading, table.header_rows - 0.5, np.where((indices < 0) | is_title, np.nan, rows))
    return Assignment(rows, columns, is_header & ~is_title & ~is_heading, structure.cell_confidence[indices])


def _trim_header(
    image: Image.Image, bounds: Bounds, rules: Rules, is_header: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the predicted header lines above the frame, and the few that are below the header's rule."""
    if not is_header.any():
        return is_header, is_header
    y, (left, _, right, bottom) = compute_centers(bounds)[1], compute_union(bounds[is_header])
    ridges = find_horizontal_ridges(image.crop((int(left), 0, int(right) + 1, int(bottom) + 1)))
    # A rule may step at the fold of a double page.
    coverage = ndimage.maximum_filter1d(ridges, LINE_HEIGHT // 2, axis=0).mean(axis=1)
    rule_rows = np.flatnonzero(coverage[: int(y[is_header].max())] > _MIN_HEADER_RULE_COVERAGE)
    tops = rules.take((rules.positions > left) & (rules.positions < right)).find_tops()
    frame_rows = rule_rows[np.abs(rule_rows - np.quantile(tops, 1 / 3)) < LINE_HEIGHT] if len(tops) else tops
    is_title = is_header & (y < frame_rows.max(initial=0) - LINE_HEIGHT / 4)
    is_below = is_header & (y > rule_rows.max(initial=0))
    return is_title, is_below & (
        is_below.sum() <= min(_MAX_HEADING_LINE_COUNT, (is_header & ~is_title).sum() / 3)
    )


def recover_lines(assignment: Assignment, bounds: Bounds, rules: Rules) -> Assignment:
    """Gives a row to each line that the model left out although it is level with the table or its rules."""
    rows, columns, is_header, confidences = (values.copy() for values in assignment)
    (x, y), is_inside = compute_centers(bounds), ~np.isnan(rows)
    inner_rules = rules.take((rules.positions > x[is_inside].min()) & (rules.positions < x[is_inside].max()))
    is_beside_rules = 2 * inner_rules.is_drawn(bounds).sum(axis=0) > len(inner_rules.positions)
    is_level = (y > y[is_inside].min()) & (y < y[is_inside].max())
    for index in sorted(np.flatnonzero(~is_inside & (is_level | is_beside_rules)), key=y.__getitem__):
        nearest = np.where(np.isnan(rows), np.inf, np.abs(y - y[index])).argmin()
        offset = y[index] - y[nearest]
        is_new_row = not is_level[index] and abs(offset) > _MAX_LEVEL_OFFSET
        rows[index] = rows[nearest] + is_new_row * np.sign(offset) / 1000
        is_header[index] = is_header[nearest] and not (is_new_row and offset > 0)
        confidences[index] = _RECOVERED_CONFIDENCE
    return Assignment(rows, columns, is_header, confidences)


def merge_level_rows(assignment: Assignment, bounds: Bounds) -> Assignment:
    """Moves a row's only line, such as a raised ditto mark, to the empty cell of a row at its height."""
    rows, y = assignment.rows.copy(), compute_centers(bounds)[1]
    is_body = ~np.isnan(rows) & ~assignment.is_header
    for index in np.flatnonzero(is_body).tolist():
        if np.count_nonzero(rows == rows[index]) == 1:
            overlaps = is_body & (bounds[:, 0] < bounds[index, 2]) & (bounds[:, 2] > bounds[index, 0])
            distances = np.where(is_body & ~np.isin(rows, rows[overlaps]), np.abs(y - y[index]), np.inf)
            if distances.min() < _MAX_LEVEL_OFFSET:
                rows[index] = rows[distances.argmin()]
    return assignment._replace(rows=rows)
