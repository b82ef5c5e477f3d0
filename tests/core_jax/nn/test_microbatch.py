import jax
import jax.numpy as jnp
import numpy as np
import pytest

from core_jax.nn.microbatch import map_microbatches


@pytest.mark.parametrize(("microbatch_size", "row_count"), [(2, 7), (3, 7), (3, 4), (7, 7), (2, 0)])
def test_the_first_row_count_rows_of_the_order_get_their_results(microbatch_size, row_count):
    rows, order = np.arange(14.0).reshape(7, 2), np.array([4, 0, 6, 2, 5, 1, 3])
    sum_rows = jax.jit(
        lambda *arguments: map_microbatches(
            lambda microbatch: {"sum": microbatch.sum(axis=1)}, arguments[0], microbatch_size, *arguments[1:]
        )
    )
    np.testing.assert_array_equal(
        sum_rows(rows, order, row_count)["sum"][order[:row_count]], rows.sum(1)[order[:row_count]]
    )


def test_microbatches_of_padding_rows_are_skipped():
    microbatches = []

    def record_microbatch(microbatch):
        jax.debug.callback(lambda rows: microbatches.append(rows.tolist()), microbatch, ordered=True)
        return microbatch

    map_microbatches(record_microbatch, jnp.arange(8), 2, jnp.arange(8)[::-1], jnp.int32(3))
    jax.effects_barrier()
    assert microbatches == [[7, 6], [5, 4]]
