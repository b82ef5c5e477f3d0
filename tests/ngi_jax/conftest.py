import random
from types import SimpleNamespace

import numpy as np
import pytest

from core_jax.distributed.host_shards import HostShards
from core_jax.io.record_cache import Record, cache_records
from ngi_jax.data.record_format import encode_record
from ngi_jax.data.samples import SampleSet
from ngi_jax.synthetic.fonts import Font

TINY_CONFIG = """
from ngi_jax.config import default_config

def get_config():
    config = default_config()
    config.data.batch_columns = 256
    config.data.stitched = 0.0
    config.model.encoder = ((8, 4, 4, 4, 2), (16, 4, 3, 4, 2))
    config.model.decoder.update(layers=1, width=16, heads=1, feed_forward=64)
    config.search.beam = 1
    config.trainer.steps = 2
    config.tune_search = False
    return config
"""


@pytest.fixture(scope="session")
def draw():
    font = Font()
    return lambda text: font.draw_text(text, random.Random(3))


@pytest.fixture
def install_fake_recognizer(monkeypatch):
    """Returns a function that replaces the network by `predict(input index, pixels, lm, n_best)`.

    The pixels are those of the line's crop, without normalization.
    """
    from ngi_jax.inference.recognizer import Recognizer

    def install(predict, alphabet, detect_lines=None):
        def search(indexed_images, lm, beam, n_best):
            for index, image in indexed_images:
                yield predict(index, image, lm[index] if isinstance(lm, list) else lm, n_best)

        recognizer = object.__new__(Recognizer)
        recognizer.model = SimpleNamespace(alphabet=alphabet, architecture=SimpleNamespace(height=32))
        recognizer.detector, recognizer._search = SimpleNamespace(detect=detect_lines), search
        monkeypatch.setattr(Recognizer, "load", lambda *_: recognizer)
        monkeypatch.setattr("ngi_jax.commands.options.prepare_process", lambda: None)
        monkeypatch.setattr(
            "ngi_jax.preprocessing.normalization.normalize_orientations", lambda image, *_: np.asarray(image)
        )
        return recognizer

    return install


@pytest.fixture(scope="session")
def cache_samples():
    """Returns a function from samples to a `SampleSet`, in which every pixel of image i is i % 255 + 1."""

    def cache_samples(samples, height=48):
        records = [
            encode_record(np.full((height, sample.width), index % 255 + 1, np.uint8), sample.text)
            for index, sample in enumerate(samples)
        ]
        source = cache_records(records, bytes, Record, recipe="test", description="images").source
        return SampleSet(samples, HostShards().assign_shards(len(samples)), source, height)

    return cache_samples


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    (path := tmp_path_factory.mktemp("config") / "tiny.py").write_text(TINY_CONFIG)
    return path


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory, draw):
    """Returns the directory of a dataset of two-letter words."""
    directory, rows = tmp_path_factory.mktemp("data"), ["file\ttext\tsplit\n"]
    words = [first + second for first in "bdfhk" for second in "gjpy"]
    for index, word in enumerate(words * 4):
        draw(word).save(directory / f"{index}.png")
        rows.append(f"{index}.png\t{word}\t{('train', 'train', 'valid', 'test')[index // len(words)]}\n")
    (directory / "labels.tsv").write_text("".join(rows))
    return directory
