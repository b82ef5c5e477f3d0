import logging
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from core_jax.io import parallel_map
from core_jax.io.images import load_grayscale
from ngi_jax import training
from ngi_jax.config import DataConfig
from ngi_jax.data import preparers, samples
from ngi_jax.data.dataset import load_rows
from ngi_jax.data.preparers import SyntheticPreparer
from ngi_jax.data.samples import Sample
from ngi_jax.data.validation import gather_subset, score_predictions
from ngi_jax.metrics import error_rates
from ngi_jax.preprocessing import normalization
from ngi_jax.synthetic.render import RenderConfig

PREPARER = SyntheticPreparer(RenderConfig(), clutter=0.5, height=48, seed=0)


@pytest.fixture(autouse=True)
def use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NGI_JAX_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def normalized_images(monkeypatch):
    """Records the inputs of `normalize_image`."""
    images, normalize_image = [], normalization.normalize_image
    monkeypatch.setattr(
        normalization,
        "normalize_image",
        lambda image, height: images.append(image) or normalize_image(image, height),
    )
    return images


def test_the_cache_is_reused_after_the_dataset_moves(tiny_data, tmp_path, normalized_images):
    data = DataConfig(stitched=0.5, clutter=0.3, rendered=RenderConfig(count=150))
    first, _ = training.load_sample_sets(data, load_rows(tiny_data), 32, seed=0)
    assert {(s.is_real, s.is_stitched, bool(s.text)) for s in first.samples} == {
        (True, False, True),
        (False, True, True),
        (False, False, True),
        (False, True, False),
    }
    normalized_images.clear()
    second, _ = training.load_sample_sets(
        data, load_rows(shutil.copytree(tiny_data, tmp_path / "moved")), 32, seed=0
    )
    assert not normalized_images and second.samples == first.samples


def test_a_changed_image_or_height_is_prepared_again(tiny_data, tmp_path, normalized_images, draw):
    rows = load_rows(shutil.copytree(tiny_data, tmp_path / "copy"))[:20]
    samples.load_real_samples(rows, 48, "images")
    normalized_images.clear()
    draw("changed").save(rows[3].image)
    loaded, _ = samples.load_real_samples(rows, 48, "images")
    assert len(normalized_images) == 1
    for index in (2, 3):
        np.testing.assert_array_equal(
            loaded.read_image(index), normalization.normalize_image(load_grayscale(rows[index].image), 48)
        )
    assert len(samples.load_real_samples(rows, 32, "images")[0].read_image(0)) == 32


def test_unusable_rows_are_logged_on_every_load(tiny_data, tmp_path, caplog):
    rows = load_rows(tiny_data)[:4]
    (tmp_path / "bad.png").write_text("no image")
    rows[:3] = [replace(rows[0], image=tmp_path / name) for name in ("bad.png", "missing.png")] + [
        replace(rows[2], text="")
    ]
    for _ in range(2):
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            loaded, usable_rows = samples.load_real_samples(rows, 48, "images")
        assert usable_rows == rows[3:] and loaded.read_image(0).any()
        for expected in ("bad.png: not an image", "missing.png: No such file", "2.png: the row has no text"):
            assert expected in caplog.text


def test_rendering_is_deterministic_across_processes(monkeypatch, tmp_path):
    expected = samples.load_rendered_samples(PREPARER, 40)
    assert expected.samples != samples.load_rendered_samples(replace(PREPARER, seed=1), 40).samples
    monkeypatch.setenv("NGI_JAX_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(parallel_map, "_PROBE_SECONDS", 0)
    monkeypatch.setattr(parallel_map, "_MIN_PARALLEL_SECONDS", 0)
    actual = samples.load_rendered_samples(PREPARER, 40)
    assert actual.samples == expected.samples
    assert actual.source.read(range(len(actual))) == expected.source.read(range(len(expected)))


def test_the_recipe_depends_on_word_list_content_but_not_on_count(tmp_path):
    (path := tmp_path / "words.txt").write_text("laval")

    def build_recipe(count):
        return replace(PREPARER, config=RenderConfig(count, word_lists=(str(path),))).build_recipe(
            "rendered", True
        )

    original_recipe = build_recipe(1)
    assert build_recipe(2) == original_recipe
    path.write_text("gaspé")
    assert build_recipe(1) != original_recipe


def test_page_lines_get_distinct_cache_keys_without_cropping(shared_data, monkeypatch):
    rows = [replace(row, text="a") for row in load_rows(shared_data / "handwriting/pages-copiste")]
    monkeypatch.delattr(preparers.Page, "crop_line")
    keys = list(map(preparers.get_row_content, rows))
    assert len(set(keys)) == len(rows) and keys == list(map(preparers.get_row_content, rows))


def test_worker_processes_import_no_jax():
    code = "import sys, ngi_jax.data.preparers, ngi_jax.data.batches; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_validation_streams_every_sample_and_tuning_gets_a_bounded_subset(cache_samples):
    loaded = cache_samples([Sample(1 + index % 9, f"n {index}", "") for index in range(2500)], height=2)
    references = [sample.text for sample in loaded.samples]
    scores = score_predictions(loaded, lambda images: (f"n {image[0, 0] - 1}" for image in images))
    assert scores == error_rates([f"n {index % 255}" for index in range(2500)], references)

    images, texts = gather_subset(loaded, max_characters=300)
    assert 300 <= sum(map(len, texts)) < 310
    for image, text in zip(images, texts, strict=True):
        np.testing.assert_array_equal(image, loaded.read_image(references.index(text)))
