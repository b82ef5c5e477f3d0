import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from core_jax.nn.decoding import NEG_INF, decode

VOCAB_SIZE, MAX_LENGTH, END = 3, 4, 0
ALL_SEQUENCES = [s for n in range(MAX_LENGTH) for s in itertools.product(range(1, VOCAB_SIZE), repeat=n)]


def create_random_trees(seed, batch_size):
    """Returns log-probabilities [batch, prefix, token]. A prefix is an integer in base `VOCAB_SIZE`."""
    logits = np.random.default_rng(seed).normal(size=(batch_size, VOCAB_SIZE**MAX_LENGTH, VOCAB_SIZE)) * 2
    logits[..., END] -= 1.5
    logits[:, VOCAB_SIZE ** (MAX_LENGTH - 2) :, 1:] = NEG_INF
    return np.asarray(jax.nn.log_softmax(logits))


def decode_trees(tree, beam_size, **options):
    def run_step(prefix, token, position):
        prefix = prefix * VOCAB_SIZE + token
        return jnp.asarray(tree)[jnp.arange(len(tree))[:, None], prefix], prefix

    zeros = jnp.zeros((len(tree), beam_size), jnp.int32)
    return jax.device_get(decode(run_step, zeros, zeros, end_token=END, max_length=MAX_LENGTH, **options))


def score_sequence(tree, tokens):
    prefix, total = 0, 0
    for token in [*tokens, END]:
        total += tree[prefix, token]
        prefix = prefix * VOCAB_SIZE + token
    return total


def test_a_wide_beam_finds_the_best_sequence():
    trees = create_random_trees(0, 30)
    decoded = decode_trees(trees, beam_size=16)
    for row, tree in enumerate(trees):
        best = max(ALL_SEQUENCES, key=lambda tokens: score_sequence(tree, tokens))
        assert decoded.tokens[row].tolist() == [*best] + [END] * (MAX_LENGTH - len(best))
        assert decoded.scores[row] == pytest.approx(score_sequence(tree, best), abs=1e-5)
    np.testing.assert_allclose(decoded.log_probs.sum(axis=1), decoded.scores, atol=1e-5)
    assert (decoded.scores > decode_trees(trees, beam_size=1).scores + 1e-3).any()


def test_beam_size_one_is_greedy():
    trees = create_random_trees(1, 10)
    for tree, tokens in zip(trees, decode_trees(trees, beam_size=1).tokens, strict=True):
        prefix, expected = 0, []
        while (token := tree[prefix].argmax()) != END:
            expected.append(token)
            prefix = prefix * VOCAB_SIZE + token
        assert tokens[tokens != END].tolist() == expected


def test_an_example_is_independent_of_its_batch_even_with_positive_scores():
    trees = create_random_trees(2, 6) + 0.8
    batched_tokens = decode_trees(trees, beam_size=3).tokens
    for row in range(len(trees)):
        np.testing.assert_array_equal(
            decode_trees(trees[row : row + 1], beam_size=3).tokens[0], batched_tokens[row]
        )


def test_no_step_runs_after_every_row_has_ended():
    steps = []

    def run_step(state, token, position):
        jax.debug.callback(steps.append, position)
        ends = position >= jnp.array([1, 3])
        return jnp.where(ends[:, None, None], jnp.array([[[0.0, -9]]]), jnp.array([[[-9.0, 0]]])), state

    decoded = decode(run_step, None, jnp.zeros((2, 1), jnp.int32), end_token=END, max_length=100)
    assert decoded.tokens.sum(axis=1).tolist() == [1, 3]
    jax.effects_barrier()
    assert len(steps) == 4


def test_rescoring_selects_among_finished_hypotheses():
    trees = create_random_trees(3, 30)
    decoded = decode_trees(trees, beam_size=16, rescore=lambda tokens: 3.0 * jnp.sum(tokens == 2, axis=2))
    for tree, tokens in zip(trees, decoded.tokens, strict=True):
        best = max(ALL_SEQUENCES, key=lambda tokens: score_sequence(tree, tokens) + 3 * tokens.count(2))
        assert tuple(tokens[tokens != END]) == best
    assert (decoded.tokens != decode_trees(trees, beam_size=16).tokens).any()


def test_return_all_beams_finishes_every_hypothesis_and_keeps_the_best():
    trees = create_random_trees(4, 30) + 0.8
    all_beams = decode_trees(trees, beam_size=3, return_all_beams=True)
    best = decode_trees(trees, beam_size=3)
    np.testing.assert_array_equal(all_beams.tokens[:, 0], best.tokens)
    np.testing.assert_array_equal(all_beams.margins, best.margins)
    assert (np.diff(all_beams.scores, axis=1) <= 0).all() and (all_beams.tokens[..., -1] == END).all()
    assert all(len({tuple(tokens) for tokens in row}) == 3 for row in all_beams.tokens)


@pytest.mark.parametrize("beam_size", [2, 4, 8])
def test_beam_selection_does_not_sort_all_scores(beam_size):
    start_tokens = jnp.zeros((3, beam_size), jnp.int32)

    def run_search(table):
        return decode(
            lambda state, token, _: (table[token], state),
            start_tokens,
            start_tokens,
            end_token=END,
            max_length=5,
        )

    assert " sort(" not in jax.jit(run_search).lower(jnp.zeros((150, 150))).compile().as_text()


@pytest.mark.parametrize("options", [{"return_all_beams": True}, {"rescore": lambda tokens: 0.0}])
def test_masked_hypotheses_do_not_prolong_the_search(options):
    positions = []

    def run_step(state, token, position):
        jax.debug.callback(positions.append, position)
        return jnp.full((1, 4, 20), NEG_INF).at[..., END].set(0), state

    zeros = jnp.zeros((1, 4), jnp.int32)
    decoded = jax.device_get(decode(run_step, zeros, zeros, end_token=END, max_length=50, **options))
    jax.effects_barrier()
    assert len(positions) == 1 and decoded.scores.max() == 0
