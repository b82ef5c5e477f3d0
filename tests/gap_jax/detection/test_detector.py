import numpy as np
import pytest

from gap_jax.data.render import RenderConfig
from gap_jax.detection.network import DetectorBundle
from gap_jax.detection.regions import decode_regions, encode_regions, snap_to_graphics
from gap_jax.detection.training import run
from gap_jax.detection.training.config import create_default_config
from gap_jax.detection.training.generated_pages import generate_page
from gap_jax.detection.training.samples import PageSample, sample_crop


def test_adjacent_tables_are_decoded_apart():
    regions = np.array([[10.0, 10, 100, 40], [10, 42, 100, 90]])
    np.testing.assert_allclose(decode_regions(encode_regions(regions, (64, 64))), regions)


def test_the_parts_of_a_grid_are_merged_but_a_page_frame_is_ignored():
    regions, grid, frame = (
        np.array([[10.0, 10, 100, 40], [10, 50, 90, 80]]),
        [8, 8, 102, 90],
        [0, 0, 120, 300],
    )
    assert snap_to_graphics(regions, np.array([grid, frame]), 2).tolist() == [grid]


def test_augmented_targets_stay_on_their_table():
    maps = np.zeros((150, 100, 4), np.uint8)
    maps[40:100, 10:70] = 200
    for seed in range(20):
        crop, targets = sample_crop(
            PageSample(maps, np.array([[10, 40, 70, 100]])), 128, np.random.default_rng(seed)
        )
        assert ((crop[::2, ::2, 0] > 60) != (targets[..., 0] > 0.5)).mean() < 0.03


def test_training_exports_a_detector(tmp_path):
    for seed, split in enumerate(("train", "valid")):
        image, regions = generate_page(RenderConfig(max_words=40), seed)
        (tmp_path / split).mkdir()
        image.save(tmp_path / split / "a.png")
        template = "<object><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></object>"
        (tmp_path / split / "a.xml").write_text(f"<a>{''.join(template.format(*box) for box in regions)}</a>")
    config = create_default_config()
    config.data.path, config.data.generated, config.data.crop_size = str(tmp_path), 2, 32
    config.model.channels, config.model.depths = (4,), (0,)
    config.trainer.steps, config.trainer.optimiser.name = 2, "adamw"
    assert 0 <= run(config.to_dict(), tmp_path / "run")["f1"] <= 1
    assert np.any(DetectorBundle.load(tmp_path / "run").params["output_head"]["kernel"])

    config.data.crop_size = 30
    with pytest.raises(ValueError, match="multiple of 4, got 30"):
        run(config.to_dict(), tmp_path / "other")
