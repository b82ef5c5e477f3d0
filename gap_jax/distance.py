"""The grid distance between table cells, for NumPy and JAX arrays."""

from typing import Any

OFF_GRID = -1
"""The sentinel row and column of an item in no cell, and its distance to any other item."""


def compute_grid_distance(a: Any, b: Any, a_spans: Any = None, b_spans: Any = None) -> Any:
    """Returns the Manhattan distance between cells, or `OFF_GRID` where either has a negative position.

    Args:
        a, b: `[..., 2]`, signed: the row and column of each cell's top-left slot. They broadcast.
        a_spans, b_spans: `[..., 2]`, the row and column spans. With both, the distance is that between
            the nearest slots of the two rectangles, so cells that share an edge are 1 apart.
    """
    xp = a.__array_namespace__()

    # Per axis, so that no pairwise array has a last axis of size 2, which vectorizes poorly.
    def compute_axis_distance(axis: int) -> Any:
        offset = b[..., axis] - a[..., axis]
        if a_spans is None or b_spans is None:
            return xp.abs(offset)
        return xp.maximum(xp.maximum(offset - a_spans[..., axis], -offset - b_spans[..., axis]) + 1, 0)

    is_off_grid = (xp.minimum(a[..., 0], a[..., 1]) < 0) | (xp.minimum(b[..., 0], b[..., 1]) < 0)
    return xp.where(is_off_grid, OFF_GRID, compute_axis_distance(0) + compute_axis_distance(1))
