import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from core_jax.backend.policy import ACCELERATOR, CPU, use_policy
from ngi_jax.model import ctc
from ngi_jax.model.alignment import align_labels
from ngi_jax.model.segments import Segments, compute_token_ids

VOCAB_SIZE, FRAME_COUNT, TOKEN_COUNT = 5, 150, 40  # 150 frames take three levels, and padding
# Each row's (first frame, frame count, text). The last text has too few frames.
ROWS = [
    [(0, 20, [1, 1, 2, 3]), (22, 7, []), (31, 119, [4, 4, 4, 1, 2, 1, 3, 3, 2, 1, 4, 2] * 2)],
    [(0, 3, [2, 2]), (5, 4, [3, 3, 3]), (12, 90, [3, 1, 2])],
]


def compute_expected_frames(logits, text):
    """Runs the decoding recurrence, one token at a time."""
    emissions = ctc.compute_emissions(logits[None], jnp.array([len(logits)]))

    def advance_prefix(prefix, token):
        expected_frame = ctc.compute_expected_frame(emissions, prefix)[0, 0]
        return ctc.extend_prefix(emissions, prefix, token[None, None]), expected_frame

    return jax.lax.scan(advance_prefix, ctc.create_empty_prefix(emissions, 1), jnp.array([*text, 0]))[1]


def compute_optax_loss(logits):
    items = [(row, *item) for row, items in enumerate(ROWS) for item in items if item[2] != [3, 3, 3]]
    frames = jnp.stack([jnp.roll(logits[row], -start, axis=0) for row, start, _, _ in items])
    padding = np.arange(FRAME_COUNT)[None] >= np.array([count for _, _, count, _ in items])[:, None]
    labels = np.array([text + [0] * (TOKEN_COUNT - len(text)) for *_, text in items])
    return optax.ctc_loss(frames, padding * 1.0, labels, (labels == 0) * 1.0).sum()


@pytest.mark.parametrize("policy", [CPU, ACCELERATOR], ids=lambda policy: policy.name)
def test_packed_alignment_matches_optax_and_the_decoder(policy):
    logits = 2 * np.random.default_rng(0).normal(size=(len(ROWS), FRAME_COUNT, VOCAB_SIZE)).astype(np.float32)
    logits[..., 0] += 4
    frames = Segments(
        *(np.array([[item[field] for item in row] + [0] for row in ROWS]) for field in range(2))
    )
    texts = [[token for *_, text in row for token in [*text, 0]] for row in ROWS]
    labels = np.array([text + [0] * (TOKEN_COUNT - len(text)) for text in texts])

    def compute_alignment(logits):
        return tuple(align_labels(logits, frames, labels, compute_token_ids(labels, frames)))

    with use_policy(policy):
        (loss, actual_frames), grads = jax.jit(jax.value_and_grad(compute_alignment, has_aux=True))(logits)
    expected_loss, expected_grads = jax.jit(jax.value_and_grad(compute_optax_loss))(logits)
    assert float(loss) == pytest.approx(float(expected_loss), rel=1e-5)
    np.testing.assert_allclose(grads, expected_grads, atol=2e-4)
    for row, items in enumerate(ROWS):
        expected = [
            start + compute_expected_frames(logits[row, start:][:frame_count], text)
            for start, frame_count, text in items
        ]
        np.testing.assert_allclose(actual_frames[row, : len(texts[row])], np.concatenate(expected), atol=0.02)


def test_the_expected_frames_stay_exact_along_a_thousand_frames():
    text = np.arange(250) % 2 + 1
    logits = np.zeros((1, 1000, VOCAB_SIZE), np.float32)
    logits[0, :, 0] = 12
    logits[0, np.arange(250) * 4, text] = 24
    labels, frames = np.append(text, 0)[None], Segments.from_widths(np.array([1000]))
    alignment = jax.jit(align_labels)(logits, frames, labels, compute_token_ids(labels, frames))
    np.testing.assert_allclose(alignment.expected_frames[0], np.arange(251) * 4, atol=0.1)
