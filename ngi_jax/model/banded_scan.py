"""A linear recurrence with banded transition matrices, in the log semiring.

A loop costs a GPU several kernel launches per iteration. So neighboring matrices are first multiplied in
pairs, each level halving the iterations and doubling the bandwidth, and the states that the loop skips are
filled in afterwards (a Blelloch scan).
"""

from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ngi_jax.model.segments import shift_right

LOG_ZERO = -1e30  # finite, so that differences of it are defined


def scan_bands(
    bands: Float[Array, "time batch offset state"], initial: Float[Array, "batch state"], level_count: int
) -> tuple[Float[Array, "time batch state"], Float[Array, "batch state"]]:
    """Computes x[t + 1, s] = logsumexp over d of (bands[t, d, s] + x[t, s - d]).

    Args:
        bands: the log weight of entering each state from `offset` states before it.
        initial: x[0].
        level_count: how many times to halve the loop. `2 ** level_count` must divide the length of `time`.

    Returns:
        The state before each step, and the state after the last.
    """
    if not level_count:
        final, states = jax.lax.scan(lambda x, band: (_apply_band(band, x), x), initial, bands)
        return states, final
    earlier, later = bands[0::2], bands[1::2]
    # The barriers keep XLA from recomputing one level for each term of the next.
    products = jax.lax.optimization_barrier(_multiply_bands(later, earlier))
    even, final = jax.lax.optimization_barrier(scan_bands(products, initial, level_count - 1))
    return jnp.stack([even, _apply_band(earlier, even)], axis=1).reshape(-1, *initial.shape), final


def _apply_band(band: Float[Array, "*batch offset state"], x: Float[Array, "*batch state"]) -> Array:
    offsets = range(min(band.shape[-2:]))
    return _add_logs([band[..., offset, :] + shift_right(x, offset, LOG_ZERO) for offset in offsets])


def _multiply_bands(later: Array, earlier: Array) -> Array:
    bandwidth, terms = later.shape[2], []
    for offset in range(min(later.shape[2:])):
        padding = (0, 0, 0), (0, 0, 0), (offset, bandwidth - 1 - offset, 0), (offset, -offset, 0)
        terms.append(later[:, :, offset, None] + jax.lax.pad(earlier, jnp.float32(LOG_ZERO), padding))
    return _add_logs(terms)


def _add_logs(terms: Sequence[Array]) -> Array:
    """Element-wise, so that it is one kernel; a `logsumexp` over a stack would be several."""
    maximum = reduce(jnp.maximum, terms)
    return maximum + jnp.log(reduce(jnp.add, (jnp.exp(term - maximum) for term in terms)))
