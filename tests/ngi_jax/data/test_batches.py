import pickle
from collections import Counter

import jax
import numpy as np
import pytest

from core_jax.distributed.host_shards import HostShards
from ngi_jax.config import DataConfig, ExperimentConfig
from ngi_jax.data import lm_pool
from ngi_jax.data.batch_plan import plan_batches
from ngi_jax.data.samples import Sample
from ngi_jax.data.strips import NO_SAMPLE
from ngi_jax.language import alphabet
from ngi_jax.model.packing import OVERSAMPLING, compute_packed_width
from ngi_jax.training.task import HandwritingTask


def sample_sizes(kind, count, rng):
    """Returns stored widths and text lengths that are distributed like those of real words or lines."""
    lengths = rng.geometric(0.2, count) if kind == "words" else rng.normal(45, 15, count).clip(1).astype(int)
    return ((17 * lengths + 30) * rng.lognormal(0, 0.2, count)).astype(int), lengths


def create_samples(count=200, outliers=()):
    rng = np.random.default_rng(0)
    sizes = [*zip(*sample_sizes("words", count, rng), strict=True), *outliers]
    return [Sample(int(w), "".join(rng.choice([*"abß𝒜"], n)), str(i)) for i, (w, n) in enumerate(sizes)]


@pytest.fixture
def create_task(cache_samples):
    def create_task(samples, device_count=1, **data):
        experiment = ExperimentConfig(data=DataConfig(**{"batch_columns": 2048, "order": 2, **data}))
        return HandwritingTask(experiment, cached := cache_samples(samples), cached, device_count)

    return create_task


def unpack_batch(batch, samples, task):
    """Checks every array against `samples`, and returns the indices of the samples in `batch`."""
    assert jax.eval_shape(lambda x: x, batch) in task.batch_specs
    indices = []
    for pixels, widths, count, labels, _ in zip(*batch, strict=True):
        assert compute_packed_width(widths[:count]).sum() <= len(pixels) / OVERSAMPLING
        strip_indices = [int(pixels[start, 0]) - 1 for start in (widths.cumsum() - widths)[:count]]
        assert widths.tolist() == [samples[index].width for index in strip_indices] + [0] * (
            len(widths) - count
        )
        columns = np.repeat(np.array(strip_indices, int) + 1, widths[:count])
        assert (pixels == np.pad(columns, (0, len(pixels) - len(columns)))[:, None]).all()
        tokens = [
            t
            for index in strip_indices
            for t in (*alphabet.encode_text(samples[index].text, task.alphabet), 0)
        ]
        assert labels.tolist() == tokens + [0] * (len(labels) - len(tokens))
        indices += strip_indices
    return indices


@pytest.mark.parametrize(
    ("count", "outliers", "batch_columns", "shape_count"),
    [(1, [], 1, 1), (3, [], 4096, 1), (240, [(9000, 300), (20, 150)], 2048, 2), (240, [(9000, 5)], 64, 2)],
)
def test_batches_contain_every_sample_unchanged(count, outliers, batch_columns, shape_count, create_task):
    samples = create_samples(count, outliers)
    task = create_task(samples, batch_columns=batch_columns)
    batches = task.batches(0)[: round(4 * task.steps_per_epoch) + 1]
    assert {i for batch in batches for i in unpack_batch(batch, samples, task)} == set(range(len(samples)))
    assert len(task.batch_specs) == shape_count


def test_only_real_images_are_repeated(create_task):
    samples = [Sample(60, "a", "")] * 40 + [
        Sample(60, "a", "", is_stitched=True),
        Sample(60, "a", "0", "x"),
    ] * 20
    task = create_task(samples, repeats=3)
    batches = task.batches(0)[: round(20 * task.steps_per_epoch)]
    counts = Counter(index for batch in batches for index in unpack_batch(batch, samples, task))
    assert [counts[index] for index in range(80)] == pytest.approx([60] * 40 + [20] * 40, rel=0.2)


def test_a_batch_depends_only_on_seed_and_step(create_task):
    task = create_task(create_samples(outliers=[(3000, 9)]))
    sequential = list(task.batches(0)[:40])
    copy = pickle.loads(pickle.dumps(task.batches(0)))
    for step in (39, 7, 20):
        np.testing.assert_equal(copy[step], sequential[step])
    assert not np.array_equal(task.batches(1)[0].widths, sequential[0].widths)
    assert copy[10**11].segment_counts.all()


def test_1_2_and_4_hosts_build_the_same_global_batches(create_task, monkeypatch):
    samples = create_samples(outliers=[(3000, 9)])
    expected = list(create_task(samples).batches(0)[:20])
    assert len({batch.images.shape for batch in expected}) == 2
    for host_count in (2, 4):
        hosts = []
        for index in range(host_count):
            monkeypatch.setattr(
                HostShards, "for_this_process", lambda i=index, n=host_count: HostShards(i, n)
            )
            hosts.append(create_task(samples, device_count=host_count).batches(0))
        for step, batch in enumerate(expected):
            np.testing.assert_equal(
                jax.tree.map(lambda *x: np.concatenate(x), *(h[step] for h in hosts)), batch
            )


def test_each_kind_of_ngram_is_drawn_with_its_probability(create_task, monkeypatch):
    starts = np.arange(1000).reshape(200, 5)
    monkeypatch.setattr(
        lm_pool,
        "build_lm_pool",
        lambda *_: lm_pool.LmPool(None, starts, tuple(lm_pool.KIND_PROBABILITIES.values())),
    )
    task, kinds = create_task(samples := create_samples()), []
    for batch in task.batches(0)[:150]:
        states = batch.lm_states[batch.widths > 0]
        assert (states // 5).tolist() == unpack_batch(batch, samples, task)
        kinds += (states % 5).tolist()
    assert np.bincount(kinds) / len(kinds) == pytest.approx(
        list(lm_pool.KIND_PROBABILITIES.values()), abs=0.03
    )


@pytest.mark.parametrize("batch_columns", [4096, 65536])
@pytest.mark.parametrize("kinds", [["words"], ["lines"], ["words", "lines"]])
def test_an_epoch_is_a_new_permutation_that_fills_its_strips(kinds, batch_columns):
    rng = np.random.default_rng(0)
    widths, lengths = np.hstack(
        [sample_sizes(kind, 20_000 if kind == "words" else 4000, rng) for kind in kinds]
    )
    packed, members = compute_packed_width(widths), [np.arange(s, len(widths), 4) for s in range(4)]
    plans = plan_batches(
        packed, lengths + 1, members, batch_columns, lambda n: HostShards().round_row_count(n, 1)
    )
    columns = sum(plan.steps_per_epoch * plan.shape.row_count * plan.shape.width for plan in plans)
    assert len(plans) <= 2 and packed.sum() / columns > 0.9
    assert plans[0].shape.row_count * plans[0].shape.width == pytest.approx(batch_columns, rel=0.35)

    epochs = [[], []]
    for shape, streams in plans:
        assert shape.width % 32 == shape.token_capacity % 8 == 0
        for stream in streams:
            for epoch, strips in enumerate(np.split(stream.get_strips([0], 0, 2 * stream.strip_count), 2)):
                is_used = strips != NO_SAMPLE
                assert packed[strips].sum(axis=1, where=is_used).max() <= shape.width
                assert (lengths + 1)[strips].sum(axis=1, where=is_used).max() <= shape.token_capacity
                epochs[epoch] += [frozenset(strip) - {NO_SAMPLE} for strip in strips.tolist()]
    for strips in epochs:
        assert sorted(index for strip in strips for index in strip) == list(range(len(widths)))
    first, second = ({strip for strip in strips if len(strip) > 1} for strips in epochs)
    assert len(first & second) < 0.1 * len(first)
