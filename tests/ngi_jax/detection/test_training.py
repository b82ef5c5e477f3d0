import jax
import numpy as np
import pytest
from PIL import Image

from core_jax.nn.params import get_abstract_model
from core_jax.nn.segmentation import SegmentationConfig, SegmentationNetwork
from ngi_jax.cli import main
from ngi_jax.detection import maps
from ngi_jax.detection.network import DetectorBundle
from ngi_jax.detection.training.augment import sample_crop
from ngi_jax.detection.training.rendering import render_page
from ngi_jax.detection.training.targets import compute_contours

CONFIG = """
from ngi_jax.detection.training.config import default_config

def get_config():
    config = default_config()
    config.data.crop_shape, config.data.rendered, config.trainer.steps = (64, 64), 1, 2
    config.trainer.optimiser.name = "adamw"
    return config
"""


@pytest.fixture(scope="module")
def page():
    return render_page(3, [])


@pytest.fixture(autouse=True)
def skip_compilation_cache(monkeypatch):
    monkeypatch.setattr("core_jax.cli.train.enable_compilation_cache", lambda: None)


def write_export(directory, page, page_count):
    """Writes PAGE files whose lines have a polygon, but neither a baseline nor text."""
    directory.mkdir()
    image, lines = page
    elements = "".join(
        '<TextLine><Coords points="{}"/></TextLine>'.format(
            " ".join(f"{x:.0f},{y:.0f}" for x, y in line.polygon)
        )
        for line in lines
    )
    for index in range(page_count):
        image.save(directory / f"{index}.png")
        (directory / f"{index}.xml").write_text(
            f'<PcGts><Page imageFilename="{index}.png"><TextRegion>{elements}</TextRegion></Page></PcGts>'
        )


def test_the_cores_of_an_augmented_crop_lie_on_its_text(page):
    image, contours = page[0], compute_contours(page[1])
    core_energy = other_energy = 0
    for seed in range(20):
        pixels, targets = sample_crop(image, contours, (128, 128), 4, np.random.default_rng(seed))
        energy, is_core = np.asarray(Image.fromarray(pixels**2).reduce(4)), targets[..., maps.CORE] > 0.5
        if is_core.any():
            core_energy, other_energy = (
                core_energy + energy[is_core].mean(),
                other_energy + energy[~is_core].mean(),
            )
    assert core_energy > 3 * other_energy


def test_the_command_fine_tunes_a_detector_on_an_export(page, shell, tmp_path):
    write_export(tmp_path / "export", page, 2)
    (tmp_path / "config.py").write_text(CONFIG)
    architecture = SegmentationConfig(channels=(4,), depths=(0,))
    _, specs = get_abstract_model(SegmentationNetwork, architecture, 1, maps.CHANNEL_COUNT)
    params = jax.tree.map(lambda spec: np.full(spec.shape, -1, np.float32), specs)
    DetectorBundle(architecture, params).save(tmp_path / "initial")
    arguments = "train", "export", "--out", "run", "--init", "initial", "--config", "config.py"
    status, _, messages = shell(main, *arguments)
    assert status == 1 and "--detector" in messages

    status, _, messages = shell(main, *arguments, "--detector")
    assert status == 0 and "validation recall" in messages, messages
    assert 0 < np.abs(DetectorBundle.load(tmp_path / "run").params["output_head"]["bias"] + 1).max() < 0.02


@pytest.mark.parametrize(("page_count", "message"), [(0, "no ALTO or PAGE file"), (1, "at least 2")])
def test_an_export_with_too_few_pages_is_rejected(page_count, message, page, shell, tmp_path):
    write_export(tmp_path / "export", page, page_count)
    status, _, messages = shell(main, "train", "export", "--detector", "--out", "run")
    assert status == 1 and message in messages and not (tmp_path / "run").exists(), messages
