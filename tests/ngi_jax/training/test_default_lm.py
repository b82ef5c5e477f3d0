from dataclasses import replace

import numpy as np
import pytest

from lm import NgramModel
from ngi_jax.bundle import ModelBundle
from ngi_jax.config import DataConfig, ExperimentConfig, language_shift_config, parse_config
from ngi_jax.data.samples import Sample
from ngi_jax.synthetic.render import RenderConfig
from ngi_jax.training.task import HandwritingTask

COMMON_NAMES = ["Martin", "Bernard", "Dubois", "Thomas", "Robert", "Richard", "Petit", "Durand"]
RARE_NAMES = {"Zbyszko", "Quackenbush", "Wojtyxa"}
LABELS = [*COMMON_NAMES * 3, "Zbyszko", "Quackenbush", "Quackenbush", "Wojtyxa Wojtyxa Wojtyxa"]
SAMPLES = [
    *(Sample(60, text, "a") for text in LABELS),
    *[Sample(90, "Zbyszko Quackenbush", "a", is_stitched=True)] * 5,
    *[Sample(60, "rendered", "0", corpus="words")] * 3,
]


@pytest.fixture(scope="module")
def init():
    return replace(ModelBundle.load(), ngram=NgramModel.estimate(["Lefebvre", "Moreau"]))


@pytest.fixture
def export_model(cache_samples, init, tmp_path):
    """Returns a function that writes a model as the trainer does for each new best step, and loads it."""

    def export_model(data, init_model=None, init_path="shipped"):
        experiment = ExperimentConfig(init=init_path, model=init.architecture, data=data)
        samples = cache_samples(SAMPLES)
        task = HandwritingTask(experiment, samples, samples, 1, init_model or init)
        task.export(init.params, tmp_path / "model.safetensors")
        return ModelBundle.load(tmp_path)

    return export_model


def extract_words(ngram):
    """Returns every word that the stored trigrams spell out, which includes those of longer n-grams."""
    trigrams = [[ngram.vocabulary[index] for index in row] for row in ngram.expand_ngrams()[2]]
    paths, words = [trigram for trigram in trigrams if trigram[0] in ("<s>", " ")], set()
    for _ in range(12):
        words.update("".join(path[1:-1]) for path in paths if path[-1] in ("</s>", " "))
        paths = [[*path, last] for path in paths for *context, last in trigrams if path[-2:] == context]
    return words


@pytest.mark.parametrize(
    "data",
    [DataConfig(), DataConfig(repeats=10, bank=False), DataConfig(rendered=RenderConfig(in_ngram=3))],
)
def test_a_name_in_one_or_two_labels_cannot_be_extracted(export_model, data):
    unpruned, pruned = (export_model(config) for config in (replace(data, ngram_min_count=1), data))
    assert extract_words(unpruned.ngram) >= RARE_NAMES
    words = extract_words(pruned.ngram)
    assert words >= set(COMMON_NAMES) and not words & RARE_NAMES
    assert (unpruned.is_ngram_pruned, pruned.is_ngram_pruned) == (False, True)


@pytest.mark.parametrize("min_count", [1, 3])
def test_an_unpruned_initial_model_gives_a_warning(export_model, min_count, caplog):
    first = export_model(DataConfig(ngram_min_count=min_count))
    second = export_model(DataConfig(), first, "runs/first")
    assert ("init=runs/first is not pruned" in caplog.text) == (min_count == 1) != second.is_ngram_pruned
    assert bool(extract_words(second.ngram) & RARE_NAMES) == (min_count == 1)


def test_pruning_does_not_change_the_injected_ngrams(cache_samples):
    samples = cache_samples(SAMPLES)
    experiments = (ExperimentConfig(method="published", data=DataConfig(ngram_min_count=n)) for n in (1, 3))
    np.testing.assert_equal(
        *(HandwritingTask(config, samples, samples, 1).constants for config in experiments)
    )


def test_the_language_shift_configs_do_not_prune():
    assert parse_config(language_shift_config("lexicon").to_dict()).data.ngram_min_count == 1
