import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw

from core_jax.io.images import ArchivedImage
from ngi_jax.preprocessing import pipeline


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(pipeline, "_SERIAL_IMAGE_COUNT", 2)
    monkeypatch.setattr(pipeline, "_CHUNK_SIZE", 5)


def render_word(repeat_count):
    image = Image.new("L", (200, 40), 255)
    ImageDraw.Draw(image).text((5, 5), "w" + "o" * repeat_count, font_size=20)
    return image


def run_pipeline(images, process_count):
    """Returns `(shape, pixel bytes, error message or None)` for each image."""
    errors = []
    arrays = list(pipeline.preprocess_images(images, 32, errors.append, process_count))
    return [
        (array.shape, array.tobytes(), error and str(error))
        for array, error in zip(arrays, errors, strict=True)
    ]


def test_parallel_and_serial_runs_yield_the_same_images_and_errors_in_order(tmp_path):
    for index in range(6):
        render_word(index).save(tmp_path / f"{index}.png")
    (tmp_path / "text.png").write_text("no image")
    paths = [tmp_path / f"{index}.png" for index in range(6)]
    archived_image = ArchivedImage(paths[3], "inner.png", 0, paths[3].stat().st_size)
    invalid_images = [tmp_path / "text.png", tmp_path / "missing.png", tmp_path, np.zeros(3)]
    images = [*paths, *invalid_images, render_word(7), archived_image, *map(str, paths)]

    results = run_pipeline(images, process_count=2)
    assert results == run_pipeline(images, process_count=1)
    assert [index for index, (*_, error) in enumerate(results) if error] == [6, 7, 8, 9]


def test_file_is_read_before_the_caller_overwrites_it(tmp_path):
    def iter_reused_path():
        for index in range(9):
            render_word(index).save(tmp_path / "next.png")
            yield tmp_path / "next.png"

    expected = run_pipeline(map(render_word, range(9)), process_count=1)
    assert run_pipeline(iter_reused_path(), process_count=2) == expected


def test_format_registered_only_in_the_parent_process_is_decoded(tmp_path, monkeypatch):
    Image.init()
    monkeypatch.setattr(Image, "ID", [*Image.ID, "XYZ"])
    plugin = (lambda file, name: Image.open(io.BytesIO(file.read()[3:])), lambda prefix: prefix[:3] == b"XYZ")
    monkeypatch.setitem(Image.OPEN, "XYZ", plugin)
    render_word(3).save(png_path := tmp_path / "word.png")
    (custom_path := tmp_path / "custom").write_bytes(b"XYZ" + png_path.read_bytes())
    assert run_pipeline([custom_path] * 5, process_count=2) == run_pipeline([png_path] * 5, process_count=1)


def test_infinite_stream_is_prefetched_by_two_chunks(tmp_path):
    render_word(1).save(path := tmp_path / "word.png")
    consumed_paths = []
    infinite_paths = iter(lambda: consumed_paths.append(path) or path, None)
    stream = pipeline.preprocess_images(infinite_paths, 32, lambda error: None, process_count=2)
    for _ in range(3):
        next(stream)
    stream.close()
    assert len(consumed_paths) == 2 + 2 * 5


def test_pipeline_does_not_import_jax():
    code = "import sys, ngi_jax.preprocessing.pipeline; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
