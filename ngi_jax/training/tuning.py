"""Tunes the beam search weights and calibrates the confidences on validation data, after training."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import cycle
from typing import NamedTuple

import numpy as np

from lm import END, NgramModel
from lm.compact import CompactTable
from ngi_jax import confidence
from ngi_jax.bundle import ModelBundle
from ngi_jax.data.samples import select_by_length
from ngi_jax.inference.engine import DEFAULT_LM, NO_LM, EncodedImageSet, Engine, LmSelection
from ngi_jax.language import alphabet
from ngi_jax.language.loading import compile_cached_table, compile_user_table
from ngi_jax.metrics import error_rates
from ngi_jax.model.search import SearchConfig
from ngi_jax.prediction import Reading
from ngi_jax.training.grid_search import list_search_weights, tune_search_weights

# Tuning on less validation text would fit noise, and more would only take longer.
_MIN_TUNING_CHARACTERS, _MAX_TUNING_CHARACTERS = 3000, 8000
_MIN_IMPROVEMENT = 0.01  # a smaller relative error reduction is within noise
_IN_LEXICON_FRACTION = 2 / 3  # of the validation words, in the lexicon that simulates a user's
_DISTRACTOR_COUNT = 3000
_MAX_DISTRACTOR_LENGTH = 16
_MISMATCHED_LM_PERIOD = 8  # one image in this many is assumed to have a mismatched user LM
_MAX_MISMATCHED_CER_RATIO = 1.05  # of the CER with a mismatched user LM to the CER with the default LM
_LIST_WEIGHTS = (1.0, 0.8, 0.6, 0.4)

logger = logging.getLogger(__name__)


class _Subset(NamedTuple):
    images: EncodedImageSet
    texts: Sequence[str]


def tune_and_calibrate(
    model: ModelBundle, images: Sequence[np.ndarray], texts: Sequence[str], precision: str, tune_search: bool
) -> tuple[ModelBundle, dict[str, float]]:
    """Tunes `model.search` and fits `model.calibration`.

    Both start from the values in `model`, and stay close to them if there are few images.

    Args:
        model: the trained model.
        images: preprocessed validation images, each uint8 of shape [height, width].
        texts: the reference text of each image.
        precision: the precision whose executables validation has compiled. With much text, the default
            precision of inference is used instead, because it is faster.
        tune_search: whether to tune the search weights. The confidences are always calibrated.

    Returns:
        The updated model, and its `cer` and `wer` on `images`.
    """
    logger.info("encoding %s validation images", f"{len(images):,}")
    character_count = sum(map(len, texts))
    precision = "auto" if character_count > _MAX_TUNING_CHARACTERS else precision
    evaluator, search = _TuningEvaluator(model, precision, texts), model.search
    indices = select_by_length(list(map(len, texts)), _MAX_TUNING_CHARACTERS)
    sample, remainder = (
        _Subset(
            evaluator.engine.encode(images[index] for index in subset), [texts[index] for index in subset]
        )
        for subset in (indices, sorted(set(range(len(texts))) - set(indices)))
    )
    if tune_search and character_count >= _MIN_TUNING_CHARACTERS:
        search = _tune_search_config(evaluator, search, sample)

    calibration, metrics = dict(model.calibration), {}
    user_lm_selections = [evaluator.matched_lm] * (_MISMATCHED_LM_PERIOD - 1) + [evaluator.mismatched_lm]
    for beam in sorted({1, search.beam}):
        for selections in ([DEFAULT_LM], [NO_LM], user_lm_selections):
            logger.info(
                "calibrating confidences: %s",
                name := confidence.get_calibration_key(beam, selections[0].kind),
            )
            is_default = selections == [DEFAULT_LM]
            subsets = [sample, remainder] if is_default else [sample]
            config, references = replace(search, beam=beam), [text for s in subsets for text in s.texts]
            readings = [reading for s in subsets for reading in evaluator.predict(s, config, selections)]
            prior = calibration.get(name, confidence.Calibration())
            calibration[name] = confidence.fit_calibration(readings, references, prior)
            if is_default and beam == search.beam:
                metrics = error_rates([reading.text for reading in readings], references)
    return replace(model, search=search, calibration=calibration), metrics


class _TuningEvaluator:
    """Runs inference with the default LM, no LM or a simulated user LM.

    Attributes:
        matched_lm: selects a lexicon with most words of `texts`, and distractors.
        mismatched_lm: selects a lexicon with only the distractors.
    """

    def __init__(self, model: ModelBundle, precision: str, texts: Sequence[str]) -> None:
        self.engine = Engine(model, precision, use_coarse_buckets=True)
        default_table, rng = compile_cached_table(model.ngram, model.alphabet), np.random.default_rng(0)
        words = sorted({word for text in texts for word in text.split()})
        lexicon_words = [word for word in words if rng.random() < _IN_LEXICON_FRACTION]
        distractors = sorted(_sample_words(default_table, model.alphabet, rng) - set(words)) or ["?"]
        tables = [
            compile_user_table(NgramModel.estimate(lexicon), model.alphabet)
            for lexicon in (lexicon_words + distractors, distractors)
        ]
        self._default_table = self.engine.put_on_device(default_table)
        self._user_lms, lm_indices = self.engine.put_user_lms_on_device(tables)
        self.matched_lm, self.mismatched_lm = (LmSelection("list", index) for index in lm_indices)

    def predict(self, subset: _Subset, search: SearchConfig, selections: list[LmSelection]) -> list[Reading]:
        return self.engine.search(
            subset.images, self._default_table, search, self._user_lms, cycle(selections)
        )


def _tune_search_config(
    evaluator: _TuningEvaluator, initial_config: SearchConfig, sample: _Subset
) -> SearchConfig:
    weight_names = list_search_weights(evaluator.engine.model.architecture.ctc, has_lm=True)

    @cache
    def compute_cer(search: SearchConfig, selection: LmSelection = DEFAULT_LM) -> float:
        readings = evaluator.predict(sample, search, [selection])
        cer = error_rates([reading.text for reading in readings], sample.texts)["cer"]
        names = weight_names if selection == DEFAULT_LM else ["list_weight"]
        weights = ", ".join(f"{name}={getattr(search, name):g}" for name in names)
        logger.info("tuning the search: %s gives CER %.2f%%", weights, 100 * cer)
        return cer

    best = tune_search_weights(initial_config, weight_names, compute_cer, _MIN_IMPROVEMENT)
    # `list_weight` is only ever lowered. The simulated lexicon has most words of the text, so it would favor
    # a weight at which a list of names overrides the other words.
    max_mismatched_cer = _MAX_MISMATCHED_CER_RATIO * compute_cer(best)
    for list_weight in _LIST_WEIGHTS:
        if list_weight < best.list_weight:
            if compute_cer(best, evaluator.mismatched_lm) <= max_mismatched_cer:
                break
            best = replace(best, list_weight=list_weight)
    return best


def _sample_words(table: CompactTable, characters: str, rng: np.random.Generator) -> set[str]:
    """Samples distractor words from an n-gram. They resemble the references, as a lexicon's words do."""
    states, has_ended, tokens = np.zeros(_DISTRACTOR_COUNT, int), np.zeros(_DISTRACTOR_COUNT, bool), []
    for _ in range(_MAX_DISTRACTOR_LENGTH):
        log_probs, next_states = table.unpack_rows(states)
        totals = np.exp(log_probs).cumsum(axis=1)
        next_tokens = np.argmax(totals > rng.random((_DISTRACTOR_COUNT, 1)) * totals[:, -1:], axis=1)
        has_ended |= next_tokens == END
        tokens.append(np.where(has_ended, END, next_tokens))
        states = next_states[np.arange(_DISTRACTOR_COUNT), next_tokens]
    return {
        word
        for row in np.transpose(tokens).tolist()
        for word in alphabet.decode_tokens(row, characters).split()
    }
