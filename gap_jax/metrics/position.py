"""Position accuracy, and the distribution of errors by grid distance.

Functions that take pointers use the argument names and shapes of `gap_loss`, with NumPy or JAX arrays.
Results by distance use the key `OFF_GRID` for pairs in which either item is in no cell.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gap_jax.distance import OFF_GRID, compute_grid_distance
from gap_jax.table import Cell, Table


def misplaced_cells(predicted: Table, true: Table) -> list[Cell]:
    """Finds the cells of `true` whose text differs from the predicted cell's at the same top-left slot.

    Args:
        predicted: the predicted table.
        true: the reference table.

    Returns:
        Cells of `true`, in reading order, including those at whose slot no predicted cell starts.
    """
    texts = {(cell.row, cell.column): cell.text for cell in predicted.cells}
    return [cell for cell in true.cells if texts.get((cell.row, cell.column)) != cell.text]


def position_accuracy(predicted: Iterable[Table], true: Iterable[Table]) -> float:
    """Computes the fraction of reference cells that are not in `misplaced_cells`, pooled over tables.

    Args:
        predicted: the predicted tables.
        true: the reference tables, in the same order.

    Raises:
        ValueError: if the numbers of tables differ, or `true` has no cells.
    """
    pairs = list(zip(predicted, true, strict=True))
    cell_count = sum(len(table.cells) for _, table in pairs)
    if not cell_count:
        raise ValueError("there are no true cells to score")
    return 1 - sum(len(misplaced_cells(*pair)) for pair in pairs) / cell_count


def cell_errors_by_distance(predicted: Table, true: Table) -> Counter[int]:
    """Counts misplaced texts by grid distance, for predictions that have no pointers.

    The distance is to the nearest predicted cell that incorrectly contains the text. It is `OFF_GRID` if
    there is none, because the text was misread, split, merged or dropped. Empty reference cells are ignored.

    Args:
        predicted: the predicted table.
        true: the reference table.

    Returns:
        The number of misplaced cells at each distance.
    """
    incorrect_slots = defaultdict(list)
    for cell in misplaced_cells(true, predicted):
        incorrect_slots[cell.text].append((cell.row, cell.column))
    positions_by_text = {text: np.array(slots) for text, slots in incorrect_slots.items()}
    return Counter(
        int(compute_grid_distance(np.array([cell.row, cell.column]), positions_by_text[cell.text]).min())
        if cell.text in positions_by_text
        else OFF_GRID
        for cell in misplaced_cells(predicted, true)
        if cell.text
    )


def pointer_accuracy(pointers: ArrayLike, labels: ArrayLike, query_mask: ArrayLike | None = None) -> float:
    """Computes the fraction of queries that select their label: the paper's position accuracy.

    Args:
        pointers: `[..., query]`, the predicted candidate indices.
        labels: `[..., query]`, the true candidate indices.
        query_mask: `[..., query]`, false for padding.

    Raises:
        ValueError: if the shapes differ, or every query is masked.
    """
    is_correct = _check_shape("pointers", pointers, labels) == np.asarray(labels)
    is_correct = is_correct[_resolve_query_mask(labels, query_mask)]
    if not is_correct.size:
        raise ValueError("there are no unmasked pointers to score")
    return float(is_correct.mean())


def pointer_errors_by_distance(
    pointers: ArrayLike, labels: ArrayLike, positions: ArrayLike, query_mask: ArrayLike | None = None
) -> Counter[int]:
    """Counts incorrect pointers by their grid distance from the true candidate.

    Args:
        pointers: `[..., query]`, the predicted candidate indices. A negative index means no cell.
        labels: `[..., query]`, the true candidate indices.
        positions: `[..., candidate, 2]`, the row and column of each candidate's cell.
        query_mask: `[..., query]`, false for padding.

    Returns:
        The number of errors at each distance.
    """
    is_incorrect = (_check_shape("pointers", pointers, labels) != np.asarray(labels)) & _resolve_query_mask(
        labels, query_mask
    )
    distances = compute_grid_distance(
        _gather_positions(pointers, positions, is_incorrect),
        _gather_positions(labels, positions, is_incorrect),
    )
    return Counter(distances[is_incorrect].tolist())


def gradient_share_by_distance(
    gradients: ArrayLike, labels: ArrayLike, positions: ArrayLike, query_mask: ArrayLike | None = None
) -> dict[int, float]:
    """Computes how the negative candidates' absolute gradient is distributed over grid distances.

    Args:
        gradients: `[..., query, candidate]`, any loss's gradient with respect to the logits.
        labels: `[..., query]`, the true candidate indices.
        positions: `[..., candidate, 2]`, the row and column of each candidate's cell.
        query_mask: `[..., query]`, false for padding.

    Returns:
        The fraction at each distance that has a nonzero gradient. The fractions sum to 1.
    """
    magnitudes = np.abs(np.asarray(gradients, np.float64))
    mask = _resolve_query_mask(labels, query_mask)
    label_positions = _gather_positions(labels, positions, mask)
    distances = compute_grid_distance(
        label_positions[..., None, :], np.asarray(positions, np.int32)[..., None, :, :]
    )
    is_negative = mask[..., None] & (np.arange(magnitudes.shape[-1]) != np.asarray(labels)[..., None])
    totals = np.bincount(distances[is_negative] - OFF_GRID, magnitudes[is_negative])
    return {index + OFF_GRID: float(total / totals.sum()) for index, total in enumerate(totals) if total}


def _check_shape(name: str, values: ArrayLike, labels: ArrayLike) -> NDArray[Any]:
    if np.shape(values) != np.shape(labels):
        raise ValueError(f"{name} must have the shape of labels, {np.shape(labels)}, got {np.shape(values)}")
    return np.asarray(values)


def _resolve_query_mask(labels: ArrayLike, query_mask: ArrayLike | None) -> NDArray[np.bool_]:
    return (
        np.ones(np.shape(labels), bool)
        if query_mask is None
        else _check_shape("query_mask", query_mask, labels) != 0
    )


def _gather_positions(indices: ArrayLike, positions: ArrayLike, mask: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Returns the position of each query's candidate, or `OFF_GRID` if masked or the index is negative."""
    indices = np.where(mask, indices, -1)[..., None]
    positions = np.asarray(positions, np.int32)
    positions = np.broadcast_to(positions, (*indices.shape[:-2], *positions.shape[-2:]))
    return np.where(indices < 0, OFF_GRID, np.take_along_axis(positions, np.maximum(indices, 0), axis=-2))
