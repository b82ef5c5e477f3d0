import itertools
from collections import defaultdict

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from core_jax.backend.policy import ACCELERATOR, CPU, use_policy
from ngi_jax.model import ctc

FRAME_COUNT, VOCAB_SIZE = 5, 3
# The last two frames are padding.
LOGITS = np.random.default_rng(0).normal(size=(1, FRAME_COUNT + 2, VOCAB_SIZE)).astype(np.float32)


def enumerate_alignments(prefix):
    """Returns the next token's distribution and mean frame, over all alignments that start with `prefix`."""
    probs, next_token_probs, frame = np.asarray(jax.nn.softmax(LOGITS[0])), defaultdict(float), 0
    for path in itertools.product(range(VOCAB_SIZE), repeat=FRAME_COUNT):
        token_starts = [
            (token, t) for t, token in enumerate(path) if token and (t == 0 or path[t - 1] != token)
        ]
        if [token for token, _ in token_starts[: len(prefix)]] == prefix:
            token, t = [*token_starts, (0, FRAME_COUNT)][len(prefix)]
            next_token_probs[token] += (weight := probs[range(FRAME_COUNT), path].prod())
            frame += weight * t
    total = sum(next_token_probs.values())
    return [next_token_probs[token] / total for token in range(VOCAB_SIZE)], frame / total


@pytest.mark.parametrize("tokens", [[], [1], [2, 2], [1, 2, 1], [1, 1, 1]])
def test_prefix_scores_equal_a_sum_over_alignments(tokens):
    emissions = ctc.compute_emissions(jnp.asarray(LOGITS), jnp.array([FRAME_COUNT]))
    prefix = ctc.create_empty_prefix(emissions, beam_size=1)
    for token in tokens:
        prefix = ctc.extend_prefix(emissions, prefix, jnp.array([[token]]))
    probs, frame = enumerate_alignments(tokens)
    np.testing.assert_allclose(np.exp(ctc.compute_next_log_probs(emissions, prefix)[0, 0]), probs, atol=1e-5)
    assert float(ctc.compute_expected_frame(emissions, prefix)[0, 0]) == pytest.approx(frame, abs=1e-4)


@pytest.mark.parametrize("policy", [CPU, ACCELERATOR], ids=lambda policy: policy.name)
@pytest.mark.parametrize("frame_count", [1, 24, 33, 1100])
def test_extending_a_prefix_equals_a_loop_over_the_frames(policy, frame_count):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(1, frame_count, VOCAB_SIZE)).astype(np.float32)
    logits[..., ctc.BLANK] += 6  # so that paths over many frames keep their probability
    entry_probs = rng.random((1, 1, frame_count + 1), np.float32)

    def extend_prefix(logits):
        emissions = ctc.compute_emissions(logits, jnp.array([frame_count]))
        return ctc.extend_prefix(
            emissions, ctc.PrefixState(0 * entry_probs, entry_probs, jnp.array([[2]])), jnp.array([[1]])
        )

    with use_policy(policy):
        actual = jax.jit(extend_prefix, compiler_options={"xla_backend_optimization_level": 0})(logits)
    probs, expected = np.asarray(jax.nn.softmax(logits[0])), [(0, 0)]
    start_probs = entry_probs[0, 0, :-1] * probs[:, 1]
    for (blank, character, _), start_prob in zip(probs, start_probs / start_probs.sum(), strict=True):
        expected.append((character * expected[-1][0] + start_prob, blank * sum(expected[-1])))
    np.testing.assert_allclose(np.array(actual[:2])[:, 0, 0].T, expected, rtol=1e-3)
