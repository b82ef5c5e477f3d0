"""Samples the tables of each shard. A draw depends only on its seed and position."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int


class ShardSampler:
    """An infinite mixture of pools of table indices. Each pool is reshuffled for each of its epochs.

    Grain's `shuffle` is not used: on small pools its cycle walk takes a large part of the time per table.
    """

    def __init__(self, pools: Sequence[np.ndarray], weights: Sequence[float], seed: Sequence[int]) -> None:
        """An empty pool must have the weight 0."""
        self._pools, self._weights, self._seed = pools, weights, seed
        self._epochs = [(-1, pool) for pool in pools]  # the most recent epoch of each pool, and its order

    def __getitem__(self, position: int) -> tuple[int, int]:
        """Returns the pool index and the table index of the draw at `position`."""
        for pool_index, weight in enumerate(self._weights):
            # The pool takes evenly spaced positions, and leaves the rest to the later pools.
            fraction = weight / sum(self._weights[pool_index:])
            if (draw_count := int(position * fraction)) < int((position + 1) * fraction):
                break
            position -= draw_count
        epoch, offset = divmod(draw_count, len(self._pools[pool_index]))
        return pool_index, int(self._get_order(pool_index, epoch)[offset])

    def _get_order(self, pool_index: int, epoch: int) -> Int[np.ndarray, " table"]:
        cached_epoch, order = self._epochs[pool_index]
        if cached_epoch != epoch:
            order = np.random.default_rng([*self._seed, pool_index, epoch]).permutation(
                self._pools[pool_index]
            )
            self._epochs[pool_index] = epoch, order
        return order
