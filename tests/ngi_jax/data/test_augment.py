import jax
import numpy as np
import pytest

from core_jax.backend.policy import ACCELERATOR, CPU, use_policy
from ngi_jax.data.augment import augment_batch
from ngi_jax.model.packing import PackedBatch, Spacing, compute_packed_width

STRIP_WIDTH = 256
WIDTHS = np.array([[90, 0, 150, 60, 0], [348, 0, 0, 0, 0], [9, 9, 9, 9, 9], [0, 0, 0, 0, 0]] * 8)
COUNTS = np.array([4, 1, 5, 0] * 8)


def create_batch(levels):
    """Each image is a horizontal bar of its segment's gray level."""
    images = np.zeros((len(WIDTHS), STRIP_WIDTH * 3 // 2, 48), np.uint8)
    for strip, widths in zip(images, WIDTHS, strict=True):
        strip[: widths.sum(), 15:33] = np.repeat(levels, widths)[:, None]
    return PackedBatch(images, WIDTHS, COUNTS, None, None)


def run_augment(batch, strength, policy=CPU, **options):
    with use_policy(policy):
        return jax.device_get(
            jax.jit(lambda b: augment_batch(b, strength, jax.random.key(0), **options))(batch)
        )


@pytest.mark.parametrize("spacing", [Spacing(4, 8), Spacing(8, 16)])
def test_segments_are_aligned_separated_and_within_the_strip(spacing):
    assert compute_packed_width(348) <= STRIP_WIDTH
    images, segments = run_augment(create_batch([255] * 5), 2.0, clutter=0.5, spacing=spacing)
    starts, widths = segments
    is_used = np.arange(5)[None] < COUNTS[:, None]
    np.testing.assert_array_equal(widths > 0, is_used)
    assert not (starts % spacing.alignment).any() and (starts + widths)[is_used].max() <= STRIP_WIDTH
    assert (np.diff(starts) - widths[:, :-1])[is_used[:, 1:]].min() >= spacing.gap
    assert images.min() == 0 and images.max() <= 1
    assert not (images * ~np.asarray(segments.compute_membership(STRIP_WIDTH).any(axis=1))[:, None]).any()
    assert np.abs(images[0] - images[4]).mean() > 0.01


def test_strength_zero_only_resizes_each_image_into_its_own_columns():
    levels = [50, 100, 150, 200, 250]
    images, (starts, widths) = run_augment(create_batch(levels), 0.0)
    np.testing.assert_array_equal(widths[0], [60, 1, 100, 40, 0])
    for segment in (0, 2, 3):
        image = images[0, :, starts[0, segment] :][:, : widths[0, segment]]
        np.testing.assert_allclose(image[12:20, 1:-1], levels[segment] / 255, atol=0.01)
        assert not image[:8].any()


def test_both_policies_give_the_same_images():
    batch = create_batch([255] * 5)
    cpu, accelerator = (run_augment(batch, 1.0, policy, clutter=0.3) for policy in (CPU, ACCELERATOR))
    np.testing.assert_allclose(cpu[0], accelerator[0], atol=0.005)
    np.testing.assert_array_equal(cpu[1], accelerator[1])
