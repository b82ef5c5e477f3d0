import jax
import numpy as np
import optax
from flax import nnx

from gap_jax.model.counting import GridIndexPredictor
from gap_jax.model.geometry import Extent


def test_decoding_matches_the_loss_and_ignores_boxes_outside_the_table():
    rng = np.random.default_rng(0)
    states, low, in_table_mask = rng.normal(size=(12, 8)), rng.permutation(12) * 0.9, np.arange(12) % 4 > 0

    @jax.jit
    def predict_indices(states, low, in_table_mask):
        predictor, extent = GridIndexPredictor(8, nnx.Rngs(0)), Extent(low, low + 1)
        result = predictor(states, extent, in_table_mask)
        return result, predictor.compute_losses(states, extent, in_table_mask, result.indices, result.size)

    result, losses = jax.device_get(predict_indices(states, low, in_table_mask))
    order = np.argsort(np.where(in_table_mask, low, np.inf))[: in_table_mask.sum()]
    assert (np.diff(result.indices[order]) >= 0).all() and 0 < result.indices[
        in_table_mask
    ].max() < result.size
    np.testing.assert_allclose(losses[: len(order) - 1], -result.log_probs[order[:-1]], atol=1e-5)
    perturbed, _ = predict_indices(
        np.where(in_table_mask[:, None], states, 5), np.where(in_table_mask, low, 0), in_table_mask
    )
    np.testing.assert_array_equal(perturbed.indices[in_table_mask], result.indices[in_table_mask])


def test_a_later_box_of_the_line_learns_to_start_a_row_that_was_missed():
    low, rows = np.array([0, 0, 2, 2, 4, 4.0]), np.array([0, 0, 1, 1, 2, 2])
    states, extent, mask = np.eye(6, 8), Extent(low, low + 1), np.ones(6, bool)
    graph, params = nnx.split(GridIndexPredictor(8, nnx.Rngs(0)))
    optimizer = optax.adam(0.03)

    def update(_, state):
        gradients = jax.grad(lambda params: nnx.merge(graph, params).compute_losses(*inputs, rows, 3).sum())(
            state[0]
        )
        updates, optimizer_state = optimizer.update(gradients, state[1])
        return optax.apply_updates(state[0], updates), optimizer_state

    *inputs, rows = jax.device_put((states, extent, mask, rows))
    predictor = nnx.merge(graph, jax.lax.fori_loop(0, 200, update, (params, optimizer.init(params)))[0])
    logits = jax.jit(
        lambda starts: predictor._compute_increment_logits(
            predictor._encode_sorted_boxes(*inputs), np.array([3, 3]), starts
        )
    )(np.array([2, 0]))
    assert logits.argmax(axis=1).tolist() == [0, 1]
