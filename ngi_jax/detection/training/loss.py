"""The line detector's loss."""

import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Float

from ngi_jax.detection import maps
from ngi_jax.detection.training.targets import WEIGHT

_END_WEIGHT = 3.0  # the added weight of a cell between two lines of a row, where an error would merge them
_TERM_WEIGHTS = {"core": 1.0, "end": 1.0, "direction": 0.2, "offset": 0.15, "extents": 0.1, "height": 0.1}


def compute_loss(
    outputs: Float[Array, "batch rows columns channel"], targets: Float[Array, "batch rows columns channel"]
) -> tuple[Array, dict[str, Array]]:
    """Returns the weighted sum of the loss terms, and each term.

    The core and the end maps have a cross-entropy over all cells. The other channels are regressed in the
    cores only. The direction has a squared error, so that its length shrinks where it is ambiguous.
    """
    core, end, weights = targets[..., maps.CORE], targets[..., maps.END], 1 + targets[..., WEIGHT]
    errors = outputs - targets[..., :WEIGHT]

    def average_in_cores(values: Array) -> Array:
        return jnp.sum(values * core * weights) / (jnp.sum(core * weights) + 1)

    terms = {
        "core": jnp.mean(
            (weights + _END_WEIGHT * end) * optax.sigmoid_binary_cross_entropy(outputs[..., maps.CORE], core)
        ),
        "end": 2 * jnp.mean(optax.sigmoid_binary_cross_entropy(outputs[..., maps.END], end)),
        "direction": average_in_cores(jnp.sum(errors[..., maps.DIRECTION] ** 2, axis=-1)),
        "offset": average_in_cores(jnp.abs(errors[..., maps.OFFSET])),
        "extents": average_in_cores(jnp.abs(errors[..., maps.EXTENTS]).mean(axis=-1)),
        "height": average_in_cores(jnp.abs(errors[..., maps.HEIGHT])),
    }
    return jnp.stack([_TERM_WEIGHTS[name] * term for name, term in terms.items()]).sum(), terms
