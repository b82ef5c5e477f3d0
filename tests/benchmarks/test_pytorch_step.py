"""The PyTorch baseline's training step against reference loops and against ours. Requires PyTorch."""

from dataclasses import asdict

import jax
import numpy as np
import pytest

torch = pytest.importorskip("torch")

from benchmarks.throughput.baselines import (  # noqa: E402
    wan,
    wan_ctc,
    wan_loss,
    wan_optimizer,
    wan_step,
)
from benchmarks.throughput.ours.step_inputs import AugmentedBatch, save_samples, unpack_batch  # noqa: E402
from benchmarks.throughput.ours.training import compute_loss, disable_randomness  # noqa: E402
from core_jax.training.muon import muon  # noqa: E402
from lm import NgramModel  # noqa: E402
from ngi_jax.bundle import PRETRAINED_PATH, ModelBundle  # noqa: E402
from ngi_jax.config import ExperimentConfig  # noqa: E402


def test_expected_frames_match_the_loop_over_tokens():
    logits = 2 * torch.randn(4, 12, 5, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([[1, 2, 2, 3, 0], [4, 0, 0, 0, 0], [0, 0, 0, 0, 0], [1, 1, 1, 2, 0]])
    frame_counts, text_lengths = torch.tensor([12, 7, 5, 3]), [4, 1, 0, 4]  # the last text does not fit
    losses, log_alpha = wan_loss.run_ctc(logits.log_softmax(-1), labels, frame_counts.tolist(), text_lengths)
    actual = wan_loss.compute_expected_frames(logits.log_softmax(-1), log_alpha, labels, frame_counts)
    assert losses[3] == 0

    emissions = wan_ctc.compute_emissions(logits, frame_counts)
    prefix = wan_ctc.create_empty_prefix(emissions, 1)
    for position in range(labels.shape[1]):
        is_token = position <= torch.tensor(text_lengths)
        expected = wan_ctc.compute_expected_frame(emissions, prefix)[:, 0]
        np.testing.assert_allclose(actual[is_token, position], expected[is_token], atol=1e-3)
        prefix = wan_ctc.extend_prefix(emissions, prefix, labels[:, position, None])


def test_ngram_states_match_the_loop_over_tokens():
    rng, alphabet, order = np.random.default_rng(0), "aAb ", 4
    texts = ["".join(rng.choice(list(alphabet), 12)) for _ in range(30)]
    next_state = torch.tensor(NgramModel.estimate(texts, order).compile(alphabet).next_state)
    tokens, states = torch.tensor(rng.integers(1, 5, (50, 10))), torch.zeros(50, dtype=torch.int32)
    actual = wan_loss.compute_ngram_states(next_state, states, tokens, order)
    for position in range(tokens.shape[1]):
        assert actual[:, position].equal(states)
        states = next_state[states, tokens[:, position]]


@pytest.mark.parametrize("pad_to_one_batch", [False, True])
def test_batched_muon_matches_ours(pad_to_one_batch):
    rng = np.random.default_rng(0)
    matrices = [rng.normal(size=shape).astype(np.float32) for shape in [(6, 20), (20, 6), (9, 12)]]
    expected, _ = muon().update(matrices, muon().init(matrices))
    tensors = list(map(torch.tensor, matrices))
    batched = wan_optimizer.BatchedMuon(
        [x.shape for x in tensors], torch.float32, tensors[0].device, pad_to_one_batch
    )
    actual = batched.compute_update(torch.cat([x.flatten() for x in tensors]))
    np.testing.assert_allclose(-actual, np.concatenate([np.ravel(x) for x in expected]), atol=2e-3)


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # from the tracer, which normally hides it
@pytest.mark.parametrize("backend", [None, "eager"])  # tracing selects the code that a GPU runs
def test_loss_and_gradient_on_unpacked_images_match_ours_on_strips(tmp_path, backend):
    bundle, rng = ModelBundle.load(PRETRAINED_PATH), np.random.default_rng(0)
    experiment = disable_randomness(ExperimentConfig(model=bundle.architecture))
    table = NgramModel.estimate(["abc", "cab"], experiment.data.order).compile(bundle.alphabet)
    starts, widths = np.array([[0, 48], [0, 0]]), np.array([[37, 30], [70, 0]])
    images = np.zeros((2, bundle.architecture.height, 96), np.uint8)
    for (strip, index), width in np.ndenumerate(widths):
        start = starts[strip, index]
        images[strip, :, start : start + width] = rng.integers(256, size=(images.shape[1], width))
    labels = np.array([[40, 41, 0, 42, 42, 43, 0, 0], [44, 45, 46, 47, 48, 0, 0, 0]])
    batch = AugmentedBatch(images, starts, widths, labels, np.zeros_like(starts))
    compute_gradient = jax.jit(jax.value_and_grad(compute_loss, 1, has_aux=True), static_argnums=0)
    (expected_loss, _), expected = compute_gradient(
        experiment, bundle.params, table, batch, jax.random.key(0)
    )

    save_samples(tmp_path / "images.npz", list(unpack_batch(batch)), step_count=1)
    (padded,) = wan_step.load_batches(tmp_path / "images.npz", frame_width=4, device="cpu")
    weights = {name: x.requires_grad_() for name, x in wan.load_model(str(PRETRAINED_PATH), "cpu")[1].items()}
    actual_loss = wan_loss.WanLoss(
        wan.Wan(asdict(experiment.model), weights, "float32", "float32"),
        asdict(experiment.loss),
        {name: torch.tensor(x) for name, x in table._asdict().items()},
        experiment.data.order,
        lambda function: torch.compile(function, backend=backend, fullgraph=True) if backend else function,
    )(padded)
    actual_loss.backward()

    assert actual_loss.item() == pytest.approx(float(expected_loss), rel=1e-3)
    for path, gradient in jax.tree.leaves_with_path(expected):
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        actual = weights[name].grad.T if name.endswith("/kernel") else weights[name].grad
        error = np.linalg.norm(actual.numpy().ravel() - np.ravel(gradient))
        assert error <= 0.02 * np.linalg.norm(gradient) + 1e-5, name
