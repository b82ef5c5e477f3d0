"""The variants of the GAP loss and random targets for them, for the memory test and `benchmarks.gap_loss`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gap_jax.loss import gap_loss


class Targets(NamedTuple):
    labels: jax.Array
    positions: jax.Array
    candidate_mask: jax.Array
    query_mask: jax.Array


Loss = Callable[[jax.Array, Targets], jax.Array]


VARIANTS: dict[str, Loss] = {
    "GAP": lambda logits, targets: gap_loss(logits, *targets),
    "GAP, spans": lambda logits, targets: gap_loss(logits, *targets, spans=1 + targets.positions % 2),
    "GAP, rescale": lambda logits, targets: gap_loss(logits, *targets, rescale=True),
    "GAP, standardise": lambda logits, targets: gap_loss(logits, *targets, standardise=True),
}


def generate_targets(batch_size: int, query_count: int, candidate_count: int) -> Targets:
    """Returns targets for tables of eight columns, in which up to half of each axis is padding."""
    rng = np.random.default_rng(0)
    cell_counts = rng.integers(candidate_count // 2, candidate_count, (batch_size, 1), endpoint=True)
    box_counts = rng.integers(query_count // 2, query_count, (batch_size, 1), endpoint=True)
    return Targets(
        labels=jnp.asarray(rng.integers(0, cell_counts, (batch_size, query_count))),
        positions=jnp.asarray(
            np.tile(np.stack(np.divmod(np.arange(candidate_count), 8), -1), (batch_size, 1, 1))
        ),
        candidate_mask=jnp.asarray(np.arange(candidate_count) < cell_counts),
        query_mask=jnp.asarray(np.arange(query_count) < box_counts),
    )


def compile_step(loss: Loss, logits: jax.Array, targets: Targets) -> Any:
    step = jax.value_and_grad(lambda logits, targets: loss(logits, targets).sum())
    return jax.jit(step).lower(logits, targets).compile()
