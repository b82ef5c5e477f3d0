from dataclasses import replace

import pytest

from ngi_jax import Recognizer
from ngi_jax.bundle import ModelBundle
from ngi_jax.metrics import error_rates
from ngi_jax.model.search import SearchConfig
from ngi_jax.preprocessing.pipeline import preprocess_images
from ngi_jax.training import tuning

WORDS = ["bonjour", "Martin", "village", "maison", "Okonkwo", "Szabo", "Yilmaz", "Quiroga"]


@pytest.fixture(scope="module")
def model():
    return replace(ModelBundle.load(), search=SearchConfig(), calibration={})


@pytest.fixture(scope="module")
def images(draw):
    return [draw(word) for word in WORDS]


def run_tuning(model, images, texts):
    arrays = list(preprocess_images(images, model.architecture.height, lambda error: None))
    return tuning.tune_and_calibrate(model, arrays, texts, "auto", tune_search=True)


def test_few_rows_calibrate_the_confidences_and_keep_the_search_weights(model, images):
    texts = WORDS[:4] + ["other"] * 4  # half of the predictions are confident and incorrect
    tuned, scores = run_tuning(model, images, texts)
    before, after = (Recognizer(bundle).read(images) for bundle in (model, tuned))
    assert tuned.search == model.search and len(tuned.calibration) == 6
    assert scores == error_rates([reading.text for reading in after], texts)
    initial_confidence, tuned_confidence = (
        sum(reading.confidence for reading in readings) / len(WORDS) for readings in (before, after)
    )
    assert abs(tuned_confidence - 0.5) < 0.15 < initial_confidence - 0.5


def test_enough_rows_correct_bad_search_weights(model, images, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setattr(tuning, "_MAX_TUNING_CHARACTERS", 30)  # leaves images outside the tuning sample
    monkeypatch.setattr(tuning, "_MIN_TUNING_CHARACTERS", 0)
    mistuned = replace(model, search=SearchConfig(lm_weight=6.0, list_weight=20.0))
    assert error_rates([reading.text for reading in Recognizer(mistuned).read(images)], WORDS)["cer"] > 0.2
    tuned, scores = run_tuning(mistuned, images, WORDS)
    assert scores["cer"] < 0.1 and tuned.search.list_weight <= 1
    assert "tuning the search: lm_weight=2, " in caplog.text and "calibrating confidences" in caplog.text
