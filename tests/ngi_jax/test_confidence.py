import pickle
from dataclasses import replace

import numpy as np
import pytest

from ngi_jax import Reading, Word
from ngi_jax.bundle import ModelBundle
from ngi_jax.confidence import Calibration, calibration_errors, fit_calibration
from ngi_jax.inference.detokenizer import Detokenizer, add_alternatives

ALPHABET = " ab"


def build_readings(texts, probs, calibration=Calibration(), margins=0.0):  # noqa: B008
    tokens = np.zeros(np.shape(probs), int)
    for row, text in zip(tokens, texts, strict=True):
        row[: len(text)] = [ALPHABET.index(character) + 1 for character in text]
    return Detokenizer(ALPHABET).build_readings(
        tokens, np.log(probs), np.broadcast_to(margins, len(texts)), calibration
    )


def test_default_calibration_keeps_the_search_probabilities():
    line, empty = build_readings(["ab a", ""], [[0.9, 0.8, 0.7, 0.6, 0.5, 0.1], [0.3, 1, 1, 1, 1, 1]])
    assert line.characters == pytest.approx([0.9, 0.8, 0.7, 0.6])
    assert line.words == (Word("ab", pytest.approx(0.504)), Word("a", pytest.approx(0.3)))
    assert line.confidence == pytest.approx(0.504 * 0.3)
    assert (empty.text, empty.confidence, empty.words, empty.characters) == ("", pytest.approx(0.3), (), ())
    assert pickle.loads(pickle.dumps(line)).words == line.words


def test_redundant_spaces_are_dropped_and_their_probability_is_kept():
    readings = build_readings([" a  b  ", "  ", "b"], np.full((3, 8), 0.5))
    assert [(reading.text, len(reading.characters)) for reading in readings] == [
        ("a b", 3),
        ("", 0),
        ("b", 1),
    ]
    assert [reading.confidence for reading in readings] == pytest.approx([0.5**8, 0.5**3, 0.5**2])


def test_calibration_errors_match_a_manual_calculation():
    readings = [Reading("ab cd", 0.95), Reading("ef", 0.95), Reading("g", 0.25), Reading("", 1.0)]
    errors = calibration_errors(readings, ["ab cx", "ef", "g", ""])
    error_rate_gap = 0.2 - (1 - 0.95**0.2) - (1 - 0.95**0.5) + 0.75
    assert errors == pytest.approx(
        {"text": 1.65 / 4, "word": 1.6 / 4, "character": 1.4 / 8, "error_rate": error_rate_gap / 4}
    )


def generate_overconfident_predictions(count, seed):
    """Generates words and lines whose character error rate is three times the predicted one."""
    rng = np.random.default_rng(seed)
    texts = [" ".join(["aaaa"] * rng.choice([1, 3])) for _ in range(count)]
    error_probs = rng.beta(0.3, 6, (count, 15)).clip(1e-5, 0.33)
    error_mask = rng.random(error_probs.shape) < 3 * error_probs
    references = [
        "".join("b" if is_error and c == "a" else c for c, is_error in zip(text, row, strict=False))
        for text, row in zip(texts, error_mask, strict=True)
    ]
    return texts, 1 - error_probs, references


@pytest.mark.parametrize(("count", "tolerance"), [(2000, 0.04), (50, 0.1)])
def test_fitted_calibration_generalizes_to_held_out_predictions(count, tolerance):
    texts, probs, references = generate_overconfident_predictions(count, seed=0)
    calibration = fit_calibration(build_readings(texts, probs), references, Calibration())
    texts, probs, references = generate_overconfident_predictions(3000, seed=1)
    assert calibration_errors(build_readings(texts, probs), references)["word"] > 0.15
    readings = build_readings(texts, probs, calibration)
    assert max(calibration_errors(readings, references).values()) < tolerance
    assert all(reading.confidence <= min(word.confidence for word in reading.words) for reading in readings)


def test_error_rate_ranks_long_lines_whose_confidence_rounds_to_zero():
    readings = build_readings(["ab " * 20 + "a"] * 3, np.repeat([[0.8], [0.6], [0.4]], 62, axis=1))
    assert [round(reading.confidence, 4) for reading in readings] == [0, 0, 0]
    assert np.diff([0.1, *(reading.error_rate for reading in readings), 1]).min() > 0.1


def test_fitted_error_rate_includes_deleted_characters():
    texts, probs = ["abab abab"] * 400, np.repeat(np.tile([[0.99], [0.9]], (200, 1)), 10, axis=1)
    references = ["abab abab", "abab ababbbb"] * 200  # all predicted characters are correct
    calibration = fit_calibration(build_readings(texts, probs), references, Calibration())
    complete, truncated = build_readings(texts[:2], probs[:2], calibration)
    assert complete.error_rate < 0.05 and truncated.error_rate == pytest.approx(3 / 12, abs=0.04)


def test_error_rate_of_an_empty_text_is_the_probability_that_the_image_has_text():
    (empty,) = build_readings([""], [[0.3]])
    assert [reading.error_rate for reading in (empty, Reading("", 1.0), Reading("", 0.0))] == pytest.approx(
        [0.7, 0, 1]
    )


def test_a_small_score_margin_lowers_word_confidence():
    margins, probs = np.tile([0.2, 5.0], 200), np.full((400, 3), 0.9)
    references = ["aa", "ab", "ab", "ab"] * 100
    calibration = fit_calibration(
        build_readings(["ab"] * 400, probs, margins=margins), references, Calibration()
    )
    small_margin, large_margin = build_readings(["ab"] * 2, probs[:2], calibration, margins[:2])
    assert small_margin.confidence == pytest.approx(0.5, abs=0.05) and large_margin.confidence > 0.95


def test_the_prior_regularizes_a_fit_on_few_predictions():
    probs = np.full((5, 3), 0.8)
    (reading,) = build_readings(
        ["ab"], probs[:1], fit_calibration(build_readings(["ab"] * 5, probs), ["ab"] * 5, Calibration())
    )
    assert 0.8**3 < reading.confidence < 0.9
    assert fit_calibration([Reading("", 1.0)], ["a"], Calibration()) == Calibration()


def test_alternatives_merge_equal_texts_and_divide_the_remaining_probability():
    scores = np.log([0.4, 0.3, 0.2, 0.2]).tolist()
    actual = add_alternatives(Reading("a", 0.3), ["a", "b", "c", "c"], scores, 2).alternatives
    assert actual == (("a", 0.3), ("c", pytest.approx(0.3)))
    actual = add_alternatives(Reading("a", 0.93), ["a", "b", "c", "c"], scores, 3).alternatives
    assert actual[1:] == (("c", pytest.approx(0.04)), ("b", pytest.approx(0.03)))


def test_calibration_round_trips_through_the_model_file(tmp_path):
    calibration = {"beam, own": Calibration([0.5] * 5, [0.25] * 5, [2.0] * 3, [1.5] * 3)}
    replace(ModelBundle.load(), calibration=calibration).save(tmp_path / "model")
    assert ModelBundle.load(tmp_path / "model").calibration == calibration
