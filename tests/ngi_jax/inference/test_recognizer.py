"""The pretrained model, on rendered text."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from PIL import Image, ImageOps

from core_jax.backend.executable_cache import CachedExecutable
from lm import NgramModel
from ngi_jax import Recognizer, UnreadableImage
from ngi_jax.bundle import ModelBundle
from ngi_jax.inference import engine, lm_cache
from ngi_jax.metrics import error_rates

WORDS = ["bonjour", "Martin", "village", "maison"]


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer.load()


@pytest.fixture(scope="module")
def words(draw):
    return [draw(word) for word in WORDS]


def get_texts(readings):
    return [reading.text for reading in readings]


def test_paths_images_and_arrays_give_equal_predictions(recognizer, words, tmp_path):
    words[0].save(tmp_path / "word.png")
    readings = recognizer.read([tmp_path / "word.png", np.asarray(words[0].convert("RGB")), *words])
    assert get_texts(readings) == [WORDS[0]] * 2 + WORDS
    assert all(0.2 < reading.confidence <= 1 for reading in readings)
    assert recognizer.read([]) == []


def test_predictions_are_invariant_to_margins_background_and_resolution(recognizer, words):
    word = words[0].crop(ImageOps.invert(words[0]).getbbox())
    variants = [
        ImageOps.expand(word, 300, 255),
        word.point(lambda level: 60 + level // 2),
        ImageOps.invert(words[0]),
        *(word.resize((word.width * height // word.height, height)) for height in (15, 600)),
    ]
    assert get_texts(recognizer.read(variants)) == [WORDS[0]] * len(variants)


def test_vertical_writing_is_read_in_either_direction(recognizer, words):
    upward, downward = (words[0].rotate(angle, expand=True) for angle in (90, -90))
    readings = recognizer.read([upward, words[1], downward, words[2]], lm=[None, None, "none", None])
    assert get_texts(readings) == [WORDS[0], WORDS[1], WORDS[0], WORDS[2]]


def test_a_blank_image_gives_an_empty_text(recognizer, words):
    noisy_image = np.random.default_rng(0).normal(200, 4, (40, 120)).astype(np.uint8)
    assert get_texts(recognizer.read([Image.new("L", (90, 30), 255), words[0], noisy_image])) == [
        "",
        WORDS[0],
        "",
    ]
    assert get_texts(recognizer.read(noisy_image)) == [""]


def test_a_long_line_is_not_truncated_and_does_not_affect_other_predictions(recognizer, draw, words):
    line = " ".join(WORDS * 7)
    (separate,) = recognizer.read(words[1])
    long_reading, batched = recognizer.read([draw(line), words[1]])
    assert error_rates([long_reading.text], [line])["cer"] < 0.05
    assert batched.text == separate.text
    assert batched.confidence == pytest.approx(separate.confidence, abs=0.01)


def test_swapping_the_ngram_does_not_recompile(recognizer, words, tmp_path, caplog, monkeypatch):
    (tmp_path / "names.txt").write_text("Martin\nDupont\n")
    large_lm = NgramModel.estimate([f"{n * 7919:x}" for n in range(3000)])
    confidences = {recognizer.read(words)[1].confidence}
    monkeypatch.setattr(CachedExecutable, "_load", lambda *_: pytest.fail("another executable was needed"))
    with jax.log_compiles():
        for lm in (tmp_path / "names.txt", large_lm, "none"):
            confidences.add(recognizer.read(words, lm=lm)[1].confidence)
        recognizer.read(words, lm=[large_lm, None, "none", tmp_path / "names.txt"])
    assert len(confidences) == 4
    assert "ompil" not in caplog.text


def test_the_placeholder_has_the_shapes_of_an_encoded_batch(recognizer):
    batcher, runner = recognizer._engine._create_batcher(), recognizer._engine._runner
    for item in range(2):
        assert not list(batcher.add(item, np.ones((recognizer.model.architecture.height, 50), np.uint8)))
    (batch,) = batcher.flush()
    actual, expected = (
        jax.tree.map(lambda x: (x.shape, x.dtype), (encoded.buffer, encoded.frame_index))
        for encoded in (runner.create_placeholder(batch), runner.encode(batch))
    )
    assert actual == expected


def test_per_image_ngrams_match_separate_calls(recognizer, words, monkeypatch):
    names, nouns = NgramModel.estimate(["Martin", "Dupont"]), NgramModel.estimate(["village", "maison"])
    lms = [None, names, "none", nouns, nouns, None, names, "none"]
    separate = {lm: recognizer.read(words, lm=lm) for lm in set(lms)}
    expected = [separate[lm][index % 4].confidence for index, lm in enumerate(lms)]
    assert [reading.confidence for reading in recognizer.read(words * 2, lm=lms)] == pytest.approx(
        expected, abs=1e-4
    )

    monkeypatch.setattr(lm_cache, "CAPACITIES", (60,))  # fits one user LM at a time
    assert len(list(lm_cache.DeviceLmCache(recognizer._engine).load_groups(lms))) == 3
    actual = Recognizer(recognizer.model).read(iter(words * 2), lm=lms)
    assert [reading.confidence for reading in actual] == pytest.approx(expected, abs=1e-4)


def test_alternatives_start_with_the_unchanged_best_hypothesis(recognizer, words):
    *readings, blank = recognizer.read([*words, Image.new("L", (90, 30), 255)], n_best=3)
    assert blank.alternatives == (("", 1.0),)
    for reading, best in zip(readings, recognizer.read(words), strict=True):
        hypotheses, probabilities = zip(*reading.alternatives, strict=True)
        assert (hypotheses[0], probabilities[0]) == (best.text, pytest.approx(best.confidence, abs=1e-4))
        assert 2 <= len(set(hypotheses)) == len(hypotheses) <= 3 and best.alternatives == ()
        assert sorted(probabilities, reverse=True) == list(probabilities) and sum(probabilities) <= 1 + 1e-9


def test_the_default_lm_table_is_cached(recognizer, words, monkeypatch):
    expected = recognizer.read(words)
    monkeypatch.setattr(NgramModel, "compile", None)
    assert Recognizer.load().read(words) == expected


def test_an_edited_list_takes_effect(recognizer, words, tmp_path):
    confidences = []
    for name in ("Martin", "Marlin"):
        (tmp_path / "names.txt").write_text(name)
        confidences.append(recognizer.read(words, lm=tmp_path / "names.txt")[1].confidence)
    assert confidences[0] > confidences[1]


def test_stream_preserves_order_across_chunks_and_continues_after_errors(recognizer, words, monkeypatch):
    monkeypatch.setattr(engine, "_BATCHES_PER_CHUNK", 0.01)
    consumed = []

    def generate_images():
        for index in range(40):
            consumed.append(index)
            yield "missing.png" if index == 5 else words[index % 4]

    stream = recognizer.stream(generate_images())
    results = [next(stream)]
    assert len(consumed) < 20
    results += stream
    assert "missing.png" in str(results.pop(5))
    assert get_texts(results) == [WORDS[index % 4] for index in range(40) if index != 5]


def test_invalid_input_is_rejected_with_its_cause(recognizer, draw, words):
    page = Image.fromarray(np.concatenate([np.asarray(draw(" ".join(WORDS * 2)))[40:110]] * 20))
    with pytest.raises(UnreadableImage, match=r"image 1: .*whole page"):
        recognizer.read([words[0], page])
    too_wide_image = np.tile(np.array([0, 255, 255], np.uint8), (8, 10_000))
    with pytest.raises(UnreadableImage, match="limit is 256"):
        recognizer.read(too_wide_image)
    with pytest.raises(ValueError, match="beam"):
        recognizer.read(words, beam=0)
    with pytest.raises(ValueError, match="n_best"):
        recognizer.read(words, n_best=65)
    with pytest.raises(TypeError, match=r"NgramModel\.estimate"):
        recognizer.read(words, lm={"Martin": 2})
    for images, lms in (words, ["Martin"]), (iter(words), [None] * 3), (iter(words), [None] * 5):
        with pytest.raises(ValueError, match="one n-gram for each image"):
            recognizer.read(images, lm=lms)


def test_the_pretrained_model_recognizes_real_handwriting(shared_data, recognizer):
    from ngi_jax.data.dataset import load_rows, select_split

    rows = select_split(load_rows(shared_data / "handwriting" / "copiste-words"), "valid")[::10]
    readings = recognizer.read(row.image for row in rows)
    assert error_rates(get_texts(readings), [row.text for row in rows])["cer"] < 0.15


def test_small_selects_the_faster_model_unless_a_model_has_that_path(draw, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "small").mkdir()  # such as a directory of images
    small = Recognizer.load("small")
    assert get_texts(small.read([draw(word) for word in WORDS])) == WORDS
    assert small.model.architecture.decoder.layers < ModelBundle.load().architecture.decoder.layers
    replace(small.model, search=replace(small.model.search, beam=7)).save(
        tmp_path / "small/model.safetensors"
    )
    assert ModelBundle.load("small").search.beam == 7
