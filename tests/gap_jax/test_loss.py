import doctest
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from gap_jax import from_html, loss
from gap_jax.loss import empty_cell_loss, gap_loss, span_contrastive_loss
from tests.gap_jax.gap_loss_variants import VARIANTS, compile_step, generate_targets

OPTIONS = [{}, {"rescale": True}, {"standardise": True}, {"rescale": True, "standardise": True}]


def list_slots(position, span):
    return [(position[0] + row, position[1] + column) for row in range(span[0]) for column in range(span[1])]


def compute_reference_query_loss(
    scores, label, positions, mask, spans, alpha=8.0, floor=0.5, rescale=False, standardise=False
):
    """Evaluates the paper's equation for one query, in float64."""
    if standardise:
        scores = (scores - scores[mask].mean()) / scores[mask].std(ddof=1)
    weights = {}
    for j in np.flatnonzero(mask):
        if j == label:
            continue
        if min(*positions[j], *positions[label]) < 0:
            weights[j] = 1.0
            continue
        label_slots, candidate_slots = (
            list_slots(positions[label], spans[label]),
            list_slots(positions[j], spans[j]),
        )
        distance = min(abs(a[0] - b[0]) + abs(a[1] - b[1]) for a in label_slots for b in candidate_slots)
        if distance:
            weights[j] = max(alpha / 2**distance, floor)
    total = sum(weights.values()) if rescale else 1
    negative_sum = sum(weight / total * math.exp(scores[j]) for j, weight in weights.items())
    return -math.log(math.exp(scores[label]) / (math.exp(scores[label]) + negative_sum))


def compute_reference_loss(logits, labels, positions, candidate_mask, query_mask, spans=None, **options):
    """Returns the losses, and their gradients by central differences."""
    spans = np.ones_like(positions) if spans is None else spans
    values, gradients = np.zeros(labels.shape), np.zeros(logits.shape)
    for index in zip(*np.nonzero(query_mask), strict=True):
        table, scores = index[:-1], logits[index].astype(np.float64)
        arguments = labels[index], positions[table], candidate_mask[table], spans[table]
        values[index] = compute_reference_query_loss(scores, *arguments, **options)
        for j, step in enumerate(np.eye(len(scores)) * 1e-6):
            upper, lower = (
                compute_reference_query_loss(scores + sign * step, *arguments, **options) for sign in (1, -1)
            )
            gradients[index][j] = (upper - lower) / 2e-6
    return values, gradients


def create_inputs(batch_shape=(2,), query_count=5, candidate_count=9):
    """Returns inputs with padding, two candidates in one cell, and two candidates off the grid."""
    rng = np.random.default_rng(0)
    positions = rng.integers(0, 6, (*batch_shape, candidate_count, 2))
    positions[..., 1, :] = positions[..., 0, :]
    positions[..., 2:4, :] = -1
    labels = rng.integers(0, 6, (*batch_shape, query_count))
    labels[..., :2] = 0, 2
    candidate_mask = rng.random((*batch_shape, candidate_count)) < 0.5
    candidate_mask[..., :6] = True
    query_mask = rng.random((*batch_shape, query_count)) < 0.6
    query_mask[..., :2] = True
    logits = rng.normal(0, 2, (*batch_shape, query_count, candidate_count)).astype(np.float32)
    return logits, labels, positions, candidate_mask, query_mask


@partial(jax.jit, static_argnames=("rescale", "standardise"))
def compute_values_and_gradients(logits, *arguments, **options):
    values, backward = jax.vjp(lambda logits: gap_loss(logits, *arguments, **options), logits)
    return values, backward(jnp.ones_like(values))[0]


def assert_close(actual, expected, tolerance=1e-5):
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(np.asarray(a, np.float64), b, atol=tolerance, equal_nan=False)


def test_docstring_example_runs():
    assert doctest.testmod(loss) == (0, 2)


def test_weights_halve_with_distance_down_to_the_floor():
    positions = np.array([[0, 0], [0, 1], [1, 1], [3, 0], [2, 2], [900, 900], [0, 0], [-1, -1]])
    _, gradients = compute_values_and_gradients(np.zeros((1, 8), np.float32), np.array([0]), positions)
    np.testing.assert_allclose(gradients[0, 1:] * 10, [4, 2, 1, 0.5, 0.5, 0, 1], atol=1e-5)


@pytest.mark.parametrize("options", [*OPTIONS, {"alpha": 3.0, "floor": 0.0}], ids=str)
@pytest.mark.parametrize("use_spans", [False, True])
def test_gap_loss_matches_a_float64_loop(options, use_spans):
    inputs = create_inputs()
    spans = np.random.default_rng(1).integers(1, 4, inputs[2].shape) if use_spans else None
    assert_close(
        compute_values_and_gradients(*inputs, spans=spans, **options),
        compute_reference_loss(*inputs, spans, **options),
    )


@pytest.mark.parametrize("batch_shape", [(), (2, 1, 3)])
def test_any_batch_shape_is_accepted(batch_shape):
    inputs = create_inputs(batch_shape)
    assert_close(compute_values_and_gradients(*inputs), compute_reference_loss(*inputs))


def test_positions_broadcast_over_the_batch():
    logits, labels, positions, *_ = create_inputs()
    expected = compute_values_and_gradients(logits, labels, positions[[0, 0]])
    assert_close(compute_values_and_gradients(logits, labels, positions[0]), expected)


def test_float64_is_preserved():
    logits, *targets = create_inputs()
    with jax.enable_x64():
        assert_close(
            compute_values_and_gradients(logits.astype(np.float64), *targets),
            compute_reference_loss(logits, *targets),
            1e-8,
        )


@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_gap_loss_equals_cross_entropy_when_all_weights_are_one(alpha):
    logits, labels, _, candidate_mask, _ = create_inputs()
    positions = np.stack(np.divmod(np.arange(9), 3), axis=-1)
    where = np.broadcast_to(candidate_mask[:, None], logits.shape)
    cross_entropy = partial(optax.softmax_cross_entropy_with_integer_labels, labels=labels, where=where)
    expected = jax.jit(
        lambda logits: (cross_entropy(logits), jax.grad(lambda x: cross_entropy(x).sum())(logits))
    )(logits)
    assert_close(
        compute_values_and_gradients(logits, labels, positions, candidate_mask, None, alpha, 1.0), expected
    )


def test_a_spanning_cell_has_distance_one_to_all_adjacent_cells():
    table = from_html("<table><tr><td rowspan=3>a<td>b<tr><td>c<tr><td>d</table>")
    inputs = np.zeros((1, 4), np.float32), np.array([0]), table.positions
    assert compute_values_and_gradients(*inputs)[0] == pytest.approx(math.log(1 + 4 + 2 + 1))
    assert compute_values_and_gradients(*inputs, spans=table.spans)[0] == pytest.approx(
        math.log(1 + 4 + 4 + 4)
    )


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_masked_entries_have_no_effect(options):
    logits, labels, positions, candidate_mask, query_mask = create_inputs()
    expected = compute_reference_loss(
        logits, labels, positions, candidate_mask, query_mask & [[True], [False]], **options
    )
    candidate_mask[1] = False
    logits[~(query_mask[..., None] & candidate_mask[:, None])] = np.nan
    labels[~query_mask] = np.resize([-100, 9, 2**30], np.sum(~query_mask))
    labels[1] = -1
    inputs = logits, labels, positions, candidate_mask, query_mask
    assert_close(compute_values_and_gradients(*inputs, spans=None, **options), expected)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_extreme_and_degenerate_rows_stay_finite(options):
    logits, labels, positions, candidate_mask, query_mask = create_inputs()
    logits = np.sign(logits) * np.float32(1e4)
    logits[0, 0] = 0.1  # zero variance
    candidate_mask[1] = np.arange(9) == 0  # no negatives, and labels on masked candidates
    inputs = logits, labels, positions, candidate_mask, query_mask
    values, gradients = compute_values_and_gradients(*inputs, spans=None, **options)
    assert np.isfinite(values).all() and np.abs(gradients).max() <= 1
    assert not values[1].any() and not gradients[1].any()


def test_large_logits_do_not_lose_weights_to_rounding():
    logits, *targets = create_inputs()
    assert_close(
        compute_values_and_gradients(np.round(logits) + 1e4, *targets),
        compute_reference_loss(np.round(logits), *targets),
    )


def test_an_unmasked_out_of_range_label_gives_nan():
    values, _ = compute_values_and_gradients(
        np.zeros((3, 2), np.float32), np.array([1, 2, -1]), np.eye(2, dtype=int)
    )
    assert np.isnan(values).tolist() == [False, True, True]


def test_bfloat16_logits_are_summed_in_float32():
    logits, *targets = create_inputs()
    logits = logits.astype(jnp.bfloat16)
    values, gradients = compute_values_and_gradients(logits, *targets)
    assert (values.dtype, gradients.dtype) == (jnp.float32, jnp.bfloat16)
    expected = compute_reference_loss(logits, *targets)
    assert_close([values], expected[:1])
    assert_close([gradients], expected[1:], 2**-8)


def test_vmap_equals_a_batch():
    inputs = create_inputs()
    assert_close(jax.vmap(compute_values_and_gradients)(*inputs), compute_reference_loss(*inputs))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_sharded_batch_needs_no_communication(axis_type):
    inputs = create_inputs((4,))
    mesh = jax.make_mesh((4,), ("data",), axis_types=(axis_type,))
    sharding = NamedSharding(mesh, PartitionSpec("data"))
    with jax.set_mesh(mesh):
        sharded = jax.device_put(inputs, sharding)
        step = compute_values_and_gradients.lower(*sharded).compile()
        values, gradients = step(*sharded)
    assert gradients.sharding.is_equivalent_to(sharding, 3)
    assert "all-gather" not in step.as_text() and "all-reduce" not in step.as_text()
    assert_close((values, gradients), compute_reference_loss(*inputs))


@pytest.mark.parametrize("variant", VARIANTS)
def test_memory_is_proportional_to_the_logits(variant):
    logits = jnp.zeros((2, 64, 1024))
    step = compile_step(VARIANTS[variant], logits, generate_targets(*logits.shape))
    assert step.memory_analysis().temp_size_in_bytes < 5 * logits.nbytes


@pytest.mark.parametrize(
    ("index", "invalid_value", "message"),
    [
        (0, np.zeros(9), "logits must have shape"),
        (1, np.zeros((2, 5)), "labels must be integers"),
        (1, np.zeros((3, 5), int), "labels has shape"),
        (2, np.zeros((2, 5, 2), int), r"positions has shape \(2, 5, 2\), expected \(2, 9, 2\)"),
        (3, np.ones((2, 5), bool), "candidate_mask has shape"),
        (4, np.ones((2, 1), bool), "query_mask has shape"),
    ],
)
def test_errors_name_the_invalid_argument(index, invalid_value, message):
    inputs = list(create_inputs())
    inputs[index] = invalid_value
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(gap_loss, *inputs)


def compute_reference_contrastive_loss(embeddings, starts, spans, mask, temperature=0.1):
    normalized = embeddings / np.linalg.norm(embeddings, axis=-1, keepdims=True)
    rows = [
        set(range(start, start + span)) if start >= 0 else set()
        for start, span in zip(starts, spans, strict=True)
    ]
    losses = np.zeros(len(mask))
    for anchor in np.flatnonzero(mask):
        others = [other for other in np.flatnonzero(mask) if other != anchor]
        weights = np.array(
            [len(rows[anchor] & rows[other]) ** 2 / (spans[anchor] * spans[other]) for other in others]
        )
        if weights.any():
            scores = np.exp([normalized[anchor] @ normalized[other] / temperature for other in others])
            losses[anchor] = -weights @ np.log(scores / scores.sum()) / weights.sum()
    return losses


@jax.jit
def compute_contrastive_values_and_gradients(embeddings, *targets):
    gradients = jax.grad(lambda embeddings: span_contrastive_loss(embeddings, *targets).sum())(embeddings)
    return span_contrastive_loss(embeddings, *targets), gradients


def test_empty_cell_loss_is_masked_binary_cross_entropy():
    logits = np.array([[-2.0, 0.5, 1e4, -1e4], [3.0, 0.0, np.nan, np.inf]], np.float32)
    is_empty, mask = np.array([[1, 0, 0, 0], [1, 1, 0, 1]], bool), np.isfinite(logits)
    finite_logits = np.where(mask, logits, 0)
    expected = optax.sigmoid_binary_cross_entropy(finite_logits, is_empty) * mask
    np.testing.assert_allclose(empty_cell_loss(logits, is_empty, mask), expected, rtol=1e-6)
    gradients = jax.jit(jax.grad(lambda logits: empty_cell_loss(logits, is_empty, mask).sum()))(logits)
    np.testing.assert_allclose(gradients, (jax.nn.sigmoid(finite_logits) - is_empty) * mask, atol=1e-6)


def test_contrastive_loss_matches_a_float64_loop():
    embeddings = np.random.default_rng(0).normal(size=(8, 4))
    # Partial overlaps, a box alone in its row, two boxes in no cell, and padding.
    targets = np.array([0, 0, 1, 2, 7, -1, -1, 0]), np.array([1, 3, 2, 2, 1, 3, 3, 1]), np.arange(8) < 7
    values, gradients = compute_contrastive_values_and_gradients(
        np.where(targets[2][:, None], embeddings, np.nan), *targets
    )
    np.testing.assert_allclose(values, compute_reference_contrastive_loss(embeddings, *targets), atol=1e-4)
    assert (values > 0).tolist() == [True] * 4 + [False] * 4
    for gradient, step in zip(gradients.ravel().tolist(), np.eye(32).reshape(-1, 8, 4) * 1e-6, strict=True):
        upper, lower = (
            compute_reference_contrastive_loss(embeddings + sign * step, *targets).sum() for sign in (1, -1)
        )
        assert gradient == pytest.approx((upper - lower) / 2e-6, abs=1e-3)


def test_contrastive_loss_handles_zero_vectors_one_box_and_no_boxes():
    mask = np.arange(3) < np.array([[3], [1], [0]])
    values, gradients = compute_contrastive_values_and_gradients(
        np.zeros((3, 3, 4), np.float32), np.zeros(3, int), np.ones(3, int), mask
    )
    np.testing.assert_allclose(values, [[np.log(2)] * 3, [0] * 3, [0] * 3], atol=1e-6)
    assert np.isfinite(gradients).all()
