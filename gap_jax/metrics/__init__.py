"""Exact TEDS, position and pointer accuracy, and the GAP paper's error analyses. None imports JAX."""

from gap_jax.distance import OFF_GRID
from gap_jax.metrics.position import (
    cell_errors_by_distance,
    gradient_share_by_distance,
    misplaced_cells,
    pointer_accuracy,
    pointer_errors_by_distance,
    position_accuracy,
)
from gap_jax.metrics.scores import Remark, TableScore, score_table, summarise
from gap_jax.metrics.similarity import teds

__all__ = [
    "OFF_GRID",
    "Remark",
    "TableScore",
    "cell_errors_by_distance",
    "gradient_share_by_distance",
    "misplaced_cells",
    "pointer_accuracy",
    "pointer_errors_by_distance",
    "position_accuracy",
    "score_table",
    "summarise",
    "teds",
]
