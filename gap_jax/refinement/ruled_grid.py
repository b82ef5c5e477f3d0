"""Corrects the network's grid where rules draw the cells."""

from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int

from gap_jax.boxes import Boxes, compute_union, group_boxes_by_cell
from gap_jax.imaging.rules import Rules
from gap_jax.refinement.lattice import Lattice, build_lattice, find_drawn_sides
from gap_jax.structure import TableStructure
from gap_jax.table import MAX_CELLS, Cell, Table

_MIN_COLUMN_GAP = 0.4  # in text heights
_MAX_LINE_GAP = 0.8  # in text heights, between two lines of a cell
_MIN_COVERAGE_CHANGE = 0.7  # between two rows, for a vertical rule to start or end there
_MAX_OVERHANG = 0.35  # in text heights; a box that crosses an edge by more is on both sides of it
_CONFIRMED_CONFIDENCE, _CORRECTED_CONFIDENCE = 0.999, 0.85  # of a cell that the network also has, or lacks

type _Rectangles = Int[np.ndarray, "rectangle 4"]  # first column, first row, end column, end row


def apply_rules(
    structure: TableStructure, boxes: Boxes, vertical: Rules, horizontal: Rules
) -> TableStructure:
    """Returns the grid of the rules if they separate all columns, and otherwise `structure`.

    Between two horizontal rules, the network's rows are kept if they are rows of data and not wrapped text.

    Args:
        structure: the network's prediction for `boxes`.
        boxes: the table's phrases.
        vertical: the vertical rules of the image.
        horizontal: its horizontal rules.
    """
    in_table_mask = structure.cell_indices >= 0
    if not in_table_mask.any() or not (lattice := build_lattice(boxes, in_table_mask, vertical, horizontal)):
        return structure
    inside, height = boxes.take(lattice.in_table_mask), boxes.compute_text_height()
    predicted_indices = structure.cell_indices[lattice.in_table_mask]
    # The row, column, row span and column span of each box's predicted cell, or -1.
    predicted = np.array([*(cell[:4] for cell in structure.table.cells), (-1,) * 4])[predicted_indices]
    if _has_unruled_columns(lattice, inside, predicted, height):
        return structure
    ys = np.union1d(lattice.ys, _find_unruled_row_edges(lattice, inside, predicted, structure.table, height))
    if (len(ys) - 1) * (len(lattice.xs) - 1) > MAX_CELLS:
        return structure

    is_ruled = np.isin(ys[1:-1], lattice.ys)
    is_closed_below = np.zeros((len(ys) - 2, len(lattice.xs) - 1), bool)
    is_closed_below[is_ruled] = find_drawn_sides(lattice.horizontal, lattice.xs, height)
    is_closed_right = find_drawn_sides(lattice.vertical, ys, height).T
    regions = _label_regions(is_closed_right, is_closed_below)
    slots = _find_slots(inside, lattice.xs, ys, is_closed_right, is_closed_below, height)
    anchors = np.column_stack(
        [_find_bands(inside.centres[:, 1], ys), _find_bands(inside.centres[:, 0], lattice.xs)]
    )
    rectangles = _join_split_texts(slots, inside, predicted_indices, regions[tuple(anchors.T)], height)

    is_header = (predicted[:, 0] >= 0) & (predicted[:, 0] < structure.table.header_rows)
    header_rows = (
        _count_header_rows(anchors[:, 0], is_header | (predicted[:, 0] < 0)) if is_header.any() else 0
    )
    cells = _build_cells(rectangles, regions, is_ruled, header_rows)
    while crossing := [cell for cell in cells if cell.row < header_rows < cell.row + cell.row_span]:
        header_rows = max(cell.row + cell.row_span for cell in crossing)
    table = Table.padded(cells, header_rows if header_rows < len(ys) - 1 else 0)
    cell_indices = np.full(len(boxes), -1, np.int32)
    cell_indices[lattice.in_table_mask] = table.grid[tuple(anchors.T)]

    predicted_groups = set(
        map(tuple, group_boxes_by_cell(structure.cell_indices, len(structure.table.cells)))
    )
    is_confirmed = [
        tuple(group) in predicted_groups or not group
        for group in group_boxes_by_cell(cell_indices, len(table.cells))
    ]
    cell_confidence = np.where(is_confirmed, _CONFIRMED_CONFIDENCE, _CORRECTED_CONFIDENCE)
    box_confidence = np.where(lattice.in_table_mask, cell_confidence[cell_indices], structure.box_confidence)
    return TableStructure(table, cell_indices, box_confidence, cell_confidence)


def _find_bands(positions: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.searchsorted(edges[1:-1], positions)


def _has_unruled_columns(lattice: Lattice, boxes: Boxes, predicted: np.ndarray, height: float) -> bool:
    """Returns whether two predicted columns lie between the same rules, with a clear gap in several rows."""
    bands = _find_bands(boxes.centres[:, 0], lattice.xs)
    is_content = np.array([any(map(str.isalnum, text)) for text in boxes.texts]) & (predicted[:, 3] == 1)
    for band in np.unique(bands):
        masks = [
            is_content & (bands == band) & (predicted[:, 1] == column)
            for column in np.unique(predicted[bands == band, 1])
        ]
        for left, right in pairwise(mask for mask in masks if mask.any()):
            gap = np.quantile(boxes.bounds[right, 0], 0.2) - np.quantile(boxes.bounds[left, 2], 0.8)
            if (
                gap > _MIN_COLUMN_GAP * height
                and len(np.intersect1d(predicted[left, 0], predicted[right, 0])) > 1
            ):
                return True
    return False


def _find_unruled_row_edges(
    lattice: Lattice, boxes: Boxes, predicted: np.ndarray, table: Table, height: float
) -> Float[np.ndarray, " edge"]:
    """Returns the edges between the predicted rows of each band that has several rows of data."""
    y = boxes.centres[:, 1]
    bands, columns = _find_bands(y, lattice.ys), _find_bands(boxes.centres[:, 0], lattice.xs)
    is_numeric = np.array(
        [sum(map(str.isdigit, text)) >= max(sum(map(str.isalpha, text)), 1) for text in boxes.texts]
    )
    is_continuation = np.array([text[:1].islower() or text[:1] == "(" for text in boxes.texts])
    edges = []
    for band in np.unique(bands):
        in_band = (bands == band) & (predicted[:, 2] == 1)
        rows = np.unique(predicted[in_band, 0])
        masks = [in_band & (predicted[:, 0] == row) for row in rows]
        is_full = np.array([len(set(columns[mask])) > 1 for mask in masks], bool)
        is_data = (
            is_full
            & (rows >= table.header_rows)
            & np.array([(mask & is_numeric & ~is_continuation).any() for mask in masks], bool)
        )
        is_most_of_table = is_full.sum() > 1 and (len(lattice.ys) < 4 or 2 * len(rows) > table.rows)
        centers = [(y[upper].max() + y[lower].min()) / 2 for upper, lower in pairwise(masks)]
        row_edges = np.array([lattice.ys[band], *centers, lattice.ys[band + 1]])
        coverage = lattice.vertical.compute_coverage(row_edges[:-1], row_edges[1:])
        has_partial_rule = (
            np.ptp(coverage, axis=1) > _MIN_COVERAGE_CHANGE
        ).any()  # as under a spanning header
        if is_data.sum() > 1 or is_most_of_table or has_partial_rule:
            edges += centers
    return np.array(edges)


def _label_regions(
    is_closed_right: Bool[np.ndarray, "row inner_edge"],
    is_closed_below: Bool[np.ndarray, "inner_edge column"],
) -> Int[np.ndarray, "row column"]:
    """Gives the same label to slots that no rule separates."""
    from scipy import ndimage

    is_open = np.zeros((2 * len(is_closed_right) - 1, 2 * is_closed_below.shape[1] - 1), bool)
    is_open[::2, ::2], is_open[::2, 1::2], is_open[1::2, ::2] = True, ~is_closed_right, ~is_closed_below
    return ndimage.label(is_open)[0][::2, ::2]


def _find_slots(
    boxes: Boxes,
    xs: np.ndarray,
    ys: np.ndarray,
    is_closed_right: np.ndarray,
    is_closed_below: np.ndarray,
    height: float,
) -> _Rectangles:
    """Returns the slots that each box covers. Text that overflows a drawn rule stays on one side of it."""
    inset, centers = _MAX_OVERHANG * height, boxes.centres
    low, high = (
        np.minimum(boxes.bounds[:, :2] + inset, centers),
        np.maximum(boxes.bounds[:, 2:] - inset, centers),
    )
    starts, anchors, ends = (
        np.column_stack([_find_bands(points[:, 0], xs), _find_bands(points[:, 1], ys)])
        for points in (low, centers, high)
    )
    for index in np.flatnonzero((starts != ends).any(axis=1)):
        column, row = anchors[index]
        for axis, is_closed in enumerate((is_closed_right[row], is_closed_below[:, column])):
            if is_closed[starts[index, axis] : ends[index, axis]].any():
                starts[index, axis] = ends[index, axis] = anchors[index, axis]
    return np.hstack([starts, ends + 1])


def _join_split_texts(
    slots: _Rectangles, boxes: Boxes, predicted_indices: np.ndarray, regions: np.ndarray, height: float
) -> list[list[int]]:
    """Returns `slots`, and a rectangle over each two neighbors with the same region and predicted cell."""
    rectangles: list[list[int]] = slots.tolist()
    previous_by_column: dict[tuple[int, int], int] = {}
    for index in np.argsort(boxes.centres[:, 1]).tolist():
        key = regions[index], slots[index, 0]
        if (previous := previous_by_column.get(key)) is not None and slots[previous, 1] != slots[index, 1]:
            is_close = boxes.bounds[index, 1] - boxes.bounds[previous, 3] < _MAX_LINE_GAP * height
            if is_close and predicted_indices[index] == predicted_indices[previous]:
                rectangles.append(compute_union(slots[[previous, index]]).tolist())
        previous_by_column[key] = index
    previous_by_row: dict[tuple[int, ...], int] = {}
    for index in np.argsort(boxes.centres[:, 0]).tolist():
        row_key = regions[index], slots[index, 1], predicted_indices[index]
        if (previous := previous_by_row.get(row_key)) is not None and slots[previous, 0] != slots[index, 0]:
            rectangles.append(compute_union(slots[[previous, index]]).tolist())
        previous_by_row[row_key] = index
    return rectangles


def _count_header_rows(rows: np.ndarray, is_header: np.ndarray) -> int:
    """Returns the number of leading rows in which most boxes are in the predicted header."""
    is_body = 2 * np.bincount(rows, is_header) < np.bincount(rows)
    return max(int(is_body.argmax()), 1)


def _build_cells(
    rectangles: list[list[int]], regions: np.ndarray, is_ruled: np.ndarray, header_rows: int
) -> list[Cell]:
    """Merges overlapping `rectangles`, and extends one that is alone in a rectangular region to fill it."""
    from scipy import ndimage

    labels = np.arange(regions.size).reshape(regions.shape)
    has_text = np.zeros(regions.shape, bool)

    def merge_slots(rows: slice, columns: slice) -> None:
        while (labels[rows, columns] != labels[rows.start, columns.start]).any():
            ((rows, columns),) = ndimage.find_objects(np.isin(labels, labels[rows, columns]).astype(np.uint8))
            if np.isin(labels, labels[rows, columns]).sum() == labels[rows, columns].size:
                labels[rows, columns] = labels[rows.start, columns.start]

    for left, top, right, bottom in rectangles:
        has_text[top:bottom, left:right] = True
        merge_slots(slice(top, bottom), slice(left, right))
    for label, (rows, columns) in enumerate(ndimage.find_objects(regions), 1):
        text_count = len(set(labels[rows, columns][has_text[rows, columns]].tolist()))
        # A lone value among unruled rows does not span them, but a lone label does.
        can_span = (
            is_ruled[rows.start : rows.stop - 1].all()
            or rows.stop <= header_rows
            or (columns.start == 0 and text_count)
        )
        if text_count <= 1 and can_span and (regions[rows, columns] == label).all():
            merge_slots(rows, columns)
    return [
        Cell(rows.start, columns.start, rows.stop - rows.start, columns.stop - columns.start)
        for rows, columns in filter(None, ndimage.find_objects(labels + 1))
    ]
