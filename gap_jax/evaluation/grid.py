"""Estimates cell rectangles in the image from the boxes assigned to each cell."""

import numpy as np
from numpy.typing import NDArray

from gap_jax.prediction import TableReading

_MARGIN = 2  # pixels between the outermost boxes and the table's border


def compute_cell_rectangles(reading: TableReading) -> NDArray[np.float64]:
    """Returns `[cells, 4]` rectangles (x0, y0, x1, y1) that tile the table, or `[0, 4]` without boxes."""
    cell_indices = [index for index, cell in enumerate(reading.cells) for _ in cell.boxes]
    if not cell_indices:
        return np.zeros((0, 4))
    bounds = np.array([box.bbox for cell in reading.cells for box in cell.boxes])
    slot_starts = reading.table.positions[:, ::-1]
    slot_ends = slot_starts + reading.table.spans[:, ::-1]
    x_edges, y_edges = (
        _estimate_edges(
            bounds[:, axis],
            bounds[:, axis + 2],
            slot_starts[cell_indices, axis],
            slot_ends[cell_indices, axis],
            slot_count,
        )
        for axis, slot_count in enumerate((reading.table.columns, reading.table.rows))
    )
    return np.stack(
        [
            x_edges[slot_starts[:, 0]],
            y_edges[slot_starts[:, 1]],
            x_edges[slot_ends[:, 0]],
            y_edges[slot_ends[:, 1]],
        ],
        axis=1,
    )


def _estimate_edges(
    starts: NDArray[np.float64],
    ends: NDArray[np.float64],
    slot_starts: np.ndarray,
    slot_ends: np.ndarray,
    slot_count: int,
) -> NDArray[np.float64]:
    """Returns `slot_count + 1` edges on one axis, from each box's pixel extent and its cell's slots."""
    known_edges = {0: starts.min() - _MARGIN, slot_count: ends.max() + _MARGIN}
    for edge in range(1, slot_count):
        previous_ends, next_starts = ends[slot_ends == edge], starts[slot_starts == edge]
        if len(previous_ends) and len(next_starts):
            # The middle of the gap or, if boxes overlap, a point that equally many cross from each side.
            known_edges[edge] = np.sort(np.concatenate([previous_ends, next_starts]))[
                len(previous_ends) - 1 : len(previous_ends) + 1
            ].mean()
        elif len(previous_ends) or len(next_starts):
            known_edges[edge] = (
                previous_ends.max() + _MARGIN if len(previous_ends) else next_starts.min() - _MARGIN
            )
    edges = sorted(known_edges)
    return np.maximum.accumulate(
        np.interp(range(slot_count + 1), edges, [known_edges[edge] for edge in edges])
    )
