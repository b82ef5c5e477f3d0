"""Decoding with an untrained network: sequential (the CPU policy) and parallel (the accelerator policy)."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from core_jax.backend.policy import ACCELERATOR, CPU, use_policy
from core_jax.nn import microbatch
from core_jax.nn.decoding import NEG_INF
from core_jax.nn.precision import cast_kernels
from gap_jax.model import grammar
from gap_jax.model.network import build_network
from gap_jax.model.search import decode_in_parallel, decode_tables, decode_tags
from gap_jax.model.slots import GridAssignment

TAG_COUNT = 32


@pytest.fixture(scope="module")
def run_decoder(tiny_experiment, tiny_task, tiny_params):
    inputs, labels, _ = tiny_task.batches(0)[0]
    assignment = GridAssignment(labels.pointers >= 0, labels.slots, labels.size)

    def run_decoder(decoder, policy, precision="float32", tag_bias=0):
        def decode(params):
            model = build_network(tiny_experiment.model, params)
            encoded = jax.vmap(model.encode)(inputs)
            embed_slots = jax.vmap(lambda *table: model.embed_slots(*table, TAG_COUNT))
            return decoder(model, encoded, assignment, embed_slots(encoded, inputs.bounds, assignment))

        params = cast_kernels(tiny_params, precision)
        params["tag_head"]["bias"] = params["tag_head"]["bias"] + tag_bias
        with use_policy(policy):
            computation = jax.jit(decode).lower(params)
        executable = computation.compile({"xla_backend_optimization_level": 0})
        return jax.device_get(executable(params)), computation.as_text()

    return run_decoder


@pytest.fixture(scope="module")
def expected(run_decoder):
    return run_decoder(decode_tags, CPU)[0]


def test_float32_results_equal_sequential_decoding(run_decoder, expected):
    (tags, log_probs, iteration_count), _ = run_decoder(decode_in_parallel, ACCELERATOR)
    assert 2 < iteration_count < TAG_COUNT  # an untrained network's tables have many spans
    np.testing.assert_array_equal(tags, expected[0])
    np.testing.assert_allclose(log_probs, expected[1], atol=1e-4)


def test_bfloat16_results_are_close_and_attention_reads_bfloat16(run_decoder, expected):
    (tags, log_probs), text = run_decoder(decode_tags, ACCELERATOR, "bfloat16")
    is_same_prefix = np.cumprod(tags == expected[0], axis=1, dtype=bool)
    assert is_same_prefix.mean() > 0.7
    np.testing.assert_allclose(log_probs[is_same_prefix], expected[1][is_same_prefix], atol=0.1)
    loop = text[text.rindex("stablehlo.while") :].partition("func.func")[0]
    matmul_dtypes = re.findall(r"dot_general.*batching_dims.* : \(tensor<\S*x(\w+)>, tensor<\S*x(\w+)>", loop)
    assert matmul_dtypes == [("bf16", "bf16")] * 4  # keys and values, of self-attention and cross-attention


def test_a_table_without_spans_takes_at_most_two_iterations(run_decoder):
    tag_bias = 100 * np.isin(np.arange(grammar.VOCABULARY_SIZE), [grammar.C, grammar.BODY]).astype(np.float32)
    (tags, _, iteration_count), _ = run_decoder(decode_in_parallel, ACCELERATOR, tag_bias=tag_bias)
    assert set(tags.ravel()) == {grammar.C, grammar.BODY, grammar.END}
    assert iteration_count == 2  # the first iteration corrects the initial estimate of one header row


def test_cached_decoding_produces_valid_tables_and_matches_teacher_forcing(
    tiny_experiment, tiny_task, tiny_params
):
    inputs, labels, _ = tiny_task.batches(0)[0]
    assignment, positions = (
        GridAssignment(labels.pointers >= 0, labels.slots, labels.size),
        jnp.arange(TAG_COUNT),
    )

    @jax.jit
    def decode_and_rescore(params):
        model = build_network(tiny_experiment.model, params)
        encoded = jax.vmap(model.encode)(inputs)
        slot_embeddings = jax.vmap(lambda *table: model.embed_slots(*table, TAG_COUNT))(
            encoded, inputs.bounds, assignment
        )
        tags, log_probs = decode_tags(model, encoded, assignment, slot_embeddings)

        def compute_teacher_forced_log_probs(encoded, assignment, slot_embeddings, tags):
            allowed = grammar.compute_allowed_mask(
                grammar.gather_context(tags, positions, assignment.size), positions, assignment.size
            )
            allowed = allowed.at[:, grammar.U].min(~grammar.must_start_cell(tags, positions, assignment.size))
            logits = model.tag_head(model.compute_tag_states(encoded, assignment, slot_embeddings, tags))
            return jax.nn.log_softmax(jnp.where(allowed, logits, NEG_INF))

        return (
            tags,
            log_probs,
            jax.vmap(compute_teacher_forced_log_probs)(encoded, assignment, slot_embeddings, tags),
        )

    tags, log_probs, teacher_forced = jax.device_get(decode_and_rescore(tiny_params))
    np.testing.assert_array_equal(tags, teacher_forced.argmax(axis=-1))
    np.testing.assert_allclose(log_probs, teacher_forced.max(axis=-1), atol=1e-4)
    for table_tags, size in zip(tags, labels.size, strict=True):
        table = grammar.build_table(table_tags, *size)
        assert table.grid.shape == tuple(size) and table.collapse_redundant_lines().rows == table.rows


def test_row_blocking_does_not_change_the_result(tiny_experiment, tiny_task, tiny_params, monkeypatch):
    inputs = tiny_task.batches(0)[0].inputs

    def decode():
        return jax.jit(
            lambda params: decode_tables(build_network(tiny_experiment.model, params), inputs, TAG_COUNT)
        )(tiny_params)

    unblocked = decode()
    monkeypatch.setattr(microbatch, "_MAX_UNBLOCKED_ROWS", 5)
    monkeypatch.setattr(microbatch, "_BLOCK_SIZE", 5)
    for expected, blocked in zip(unblocked, decode(), strict=True):
        np.testing.assert_allclose(blocked, expected, atol=1e-3)
