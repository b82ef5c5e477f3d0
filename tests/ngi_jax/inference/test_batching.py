from dataclasses import replace

import numpy as np
import pytest

from ngi_jax.inference.batching import Batcher, compute_row_count
from ngi_jax.model.search import SearchConfig
from ngi_jax.model.wan import WanConfig

ARCHITECTURE = WanConfig(sequence_layers=1)
MIXED_WIDTHS = np.random.default_rng(0).lognormal(4.2, 0.8, 3000).astype(int).clip(1, 2048).tolist()


def create_batches(widths, device_count=1, is_cpu=True, use_coarse_buckets=False, architecture=ARCHITECTURE):
    """Every pixel of image i is i % 255 + 1."""
    batcher = Batcher(architecture, device_count, is_cpu, use_coarse_buckets)
    images = (np.full((32, width), index % 255 + 1, np.uint8) for index, width in enumerate(widths))
    batches = [batch for index, image in enumerate(images) for batch in batcher.add(index, image)]
    return [*batches, *batcher.flush()]


@pytest.mark.parametrize("widths", [[70], [8192], [1] * 700, [*MIXED_WIDTHS, 2048, 2049, 8192]], ids=len)
@pytest.mark.parametrize("options", [{}, {"device_count": 3}, {"device_count": 3, "is_cpu": False}])
def test_each_image_is_in_exactly_one_segment_with_the_required_spacing(widths, options):
    batches, (alignment, gap) = create_batches(widths, **options), ARCHITECTURE.spacing
    assert sorted(item for batch in batches for item in batch.items) == list(range(len(widths)))
    for batch in batches:
        strips, (starts, segment_widths) = batch.build_strips(options.get("device_count", 1))
        assert not (starts % alignment).any()
        assert (np.diff(starts) - segment_widths[:, :-1] >= gap)[segment_widths[:, 1:] > 0].all()
        actual = [
            strips[row, 0, starts[row, segment] :][: segment_widths[row, segment]].tolist()
            for row, segment in np.argwhere(segment_widths)
        ]
        assert sorted(actual) == sorted([item % 255 + 1] * widths[item] for item in batch.items)
        assert np.count_nonzero(strips[:, 0]) == segment_widths.sum()
        assert segment_widths.max() <= 4 * batch.shape.window.max_frame_count


def test_a_cpu_job_has_one_shape_and_full_strips():
    batches = create_batches(MIXED_WIDTHS)
    assert len({batch.shape for batch in batches + create_batches([20, 2000])}) == 1
    strips, _ = batches[0].build_strips(1)
    assert np.count_nonzero(strips) > 0.85 * strips.size


def test_a_very_wide_image_has_its_own_batch_but_the_same_search():
    narrow, wide = create_batches([70] * 31 + [8000])
    assert wide.items == [31] and wide.shape.window == narrow.shape.window
    assert wide.build_strips(1)[0].size == narrow.build_strips(1)[0].size


def test_a_single_image_has_a_short_strip_unless_buckets_are_coarse():
    (batch,), (coarse_batch,) = (create_batches([70], use_coarse_buckets=flag) for flag in (False, True))
    assert batch.shape.strip_width == 256 < coarse_batch.shape.strip_width
    assert compute_row_count(batch.shape, SearchConfig(1), is_cpu=True) == 1


def test_a_network_without_ctc_sees_entire_images():
    batches = create_batches(MIXED_WIDTHS, architecture=replace(ARCHITECTURE, ctc=False))
    assert not any(batch.shape.window.is_sliding for batch in batches)


@pytest.mark.parametrize("beam", range(1, 65))
def test_a_cpu_has_rows_for_whole_list_beams(beam):
    config, (batch,) = SearchConfig(beam), create_batches([70, 70])
    assert compute_row_count(batch.shape, config, is_cpu=True) % config.list_beam_factor == 0


@pytest.mark.parametrize("count", [1, 3000])
def test_each_accelerator_gets_a_multiple_of_eight_rows(count):
    batches = create_batches(MIXED_WIDTHS[:count], device_count=3, is_cpu=False)
    assert {compute_row_count(batch.shape, SearchConfig(), is_cpu=False) % 8 for batch in batches} == {0}
