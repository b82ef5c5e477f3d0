"""Times the forward and backward pass of the GAP loss and of masked cross-entropy.

python -m benchmarks.gap_loss [--shape 16 863 512] [--dtype bfloat16]
"""

from functools import partial
from typing import Any

import click
import jax
import jax.numpy as jnp
import optax

from benchmarks.timing import measure_median_seconds
from tests.gap_jax.gap_loss_variants import VARIANTS, Loss, Targets, compile_step, generate_targets


def optax_cross_entropy(logits: jax.Array, targets: Targets) -> jax.Array:
    masked = jnp.where(targets.candidate_mask[:, None, :], logits.astype(jnp.float32), -1e9)
    return optax.softmax_cross_entropy_with_integer_labels(masked, targets.labels) * targets.query_mask


def tuned_cross_entropy(logits: jax.Array, targets: Targets) -> jax.Array:
    """The fastest known formulation: that of `gap_loss`, without its weights and input validation."""
    logits, labels = logits.astype(jnp.float32), targets.labels[..., None]
    margins = logits - jnp.take_along_axis(logits, labels, axis=-1)
    margins = jnp.where(targets.candidate_mask[:, None, :], margins, -jnp.inf)
    is_label = labels == jnp.arange(logits.shape[-1])[None, None]
    return jax.nn.logsumexp(jnp.where(is_label, 0, margins), axis=-1) * targets.query_mask


BASELINES: dict[str, Loss] = {"optax": optax_cross_entropy, "tuned": tuned_cross_entropy}


@click.command(help=__doc__)
@click.option("--shape", type=(int, int, int), default=(16, 863, 512), help="Batch, queries, candidates.")
@click.option("--dtype", type=click.Choice(["float32", "bfloat16"]), default="float32")
@click.option("--rounds", "round_count", default=40)
def main(shape: tuple[int, int, int], dtype: str, round_count: int) -> None:
    logits = jax.random.normal(jax.random.key(0), shape, dtype)
    targets = generate_targets(*shape)
    steps = {name: compile_step(loss, logits, targets) for name, loss in (BASELINES | VARIANTS).items()}

    def run(step: Any) -> None:
        jax.block_until_ready(step(logits, targets))

    seconds = measure_median_seconds({name: partial(run, step) for name, step in steps.items()}, round_count)
    print(f"{dtype} logits {shape} on {jax.devices()[0].device_kind}; optax and tuned are cross-entropy")
    print(f"{'':18}{'ms':>8}{'/ optax':>10}{'/ tuned':>10}{'scratch / logits':>18}")
    for name, step in steps.items():
        ratios = "".join(f"{seconds[name] / seconds[baseline]:10.2f}" for baseline in BASELINES)
        temporary_memory_ratio = step.memory_analysis().temp_size_in_bytes / logits.nbytes
        print(f"{name:18}{seconds[name] * 1e3:8.2f}{ratios}{temporary_memory_ratio:18.2f}")


if __name__ == "__main__":
    main()
