"""Evaluates trained runs on the source and target domains of their split, with each LM fusion mode."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from core_jax.io.images import UnreadableImage
from lm import NgramModel, NgramTable
from ngi_jax.bundle import ModelBundle
from ngi_jax.data.dataset import Row, load_rows, select_split
from ngi_jax.inference.engine import Engine
from ngi_jax.language.loading import compile_inference_table
from ngi_jax.metrics import count_errors, error_rates
from ngi_jax.model.search import SearchConfig
from ngi_jax.preprocessing.pipeline import preprocess_images
from ngi_jax.splits.domains import TARGET_SUBSETS
from ngi_jax.splits.methods import extract_word_types
from ngi_jax.splits.report import count_lm_texts
from ngi_jax.splits.storage import SPLIT_DIRECTORY_NAME
from ngi_jax.training import grid_search

# The LM fusion modes, which apply in addition to n-gram injection, and the suffix of each one's arm name.
SEARCHES = {"none": "", "rescored": " + LM, rescored", "loop": " + LM in the loop"}
_SUBSETS = {"source": ("valid", "test"), "target": (TARGET_SUBSETS["valid"], TARGET_SUBSETS["test"])}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ArmOptions:
    """Options for `evaluate_arms`.

    Attributes:
        searches: the keys of `SEARCHES` to evaluate.
        beam: beam size, except for "rescored".
        n_best: beam size for "rescored".
        tuning_rows: maximum number of validation rows on which the search weights are tuned.
    """

    searches: Sequence[str] = tuple(SEARCHES)
    beam: int = 4
    n_best: int = 10
    tuning_rows: int = 600


@dataclass(frozen=True)
class DomainScore:
    """The results of one run on one domain."""

    error_counts: Sequence[Sequence[Sequence[int]]]  # `count_errors` of the test rows
    is_oov: Sequence[bool]  # whether a test row has a word that is not in the n-gram's training text
    validation_cer: float  # with `search`
    search: SearchConfig  # with the tuned weights
    seconds_per_image: float


@dataclass(frozen=True)
class Arm:
    """The results of one trained run with one LM fusion mode."""

    name: str
    source: DomainScore
    target: DomainScore
    text_only: DomainScore  # the target with the source's search weights, which needs no target image


def evaluate_arms(workdirs: Sequence[Path], options: ArmOptions) -> Iterator[Arm]:
    """Evaluates every run with every LM fusion mode.

    Each domain uses an n-gram estimated on its text, and search weights tuned on its validation rows. The
    target is also decoded with the source's search weights.

    Args:
        workdirs: directories of training runs on the same language split.
        options: fusion modes, beam sizes and tuning set size.

    Yields:
        One arm per workdir and fusion mode.

    Raises:
        FileNotFoundError: if a workdir has no language split.
        ValueError: if the runs were trained on different splits.
    """
    splits = [_load_split(workdir) for workdir in workdirs]
    signatures = [[(row.image.name, row.text, row.split) for row in rows] for rows in splits]
    for workdir, signature in zip(workdirs, signatures, strict=True):
        if signature != signatures[0]:
            raise ValueError(
                f"{workdirs[0]} and {workdir} were trained on different splits, and cannot be compared"
            )
    source, target = (_DomainEvaluator(splits[0], domain, options.tuning_rows) for domain in _SUBSETS)
    for workdir, model in zip(workdirs, [ModelBundle.load(workdir) for workdir in workdirs], strict=True):
        engine, has_ctc = Engine(model), model.architecture.ctc
        for fusion_mode in options.searches:
            logger.info("evaluating %s", name := workdir.resolve().name + SEARCHES[fusion_mode])
            rescore = fusion_mode == "rescored"
            beam_size = options.n_best if rescore else options.beam
            initial_config = SearchConfig(beam_size, SearchConfig.ctc_weight * has_ctc, rescore=rescore)
            weight_names = grid_search.list_search_weights(has_ctc, has_lm=fusion_mode != "none")
            source_score = source.evaluate(engine, initial_config, weight_names)
            target_score = target.evaluate(engine, initial_config, weight_names)
            yield Arm(name, source_score, target_score, target.evaluate(engine, source_score.search, ()))


def _load_split(workdir: Path) -> list[Row]:
    if not (workdir / SPLIT_DIRECTORY_NAME).is_dir():
        raise FileNotFoundError(f"{workdir} is not the workdir of a run whose config sets data.split")
    return load_rows(workdir / SPLIT_DIRECTORY_NAME)


def _log_unreadable(error: UnreadableImage | None) -> None:
    """An unreadable image is scored as empty, because omitting it would understate every error rate."""
    if error:
        logger.warning("scored as empty: %s", error)


class _DomainEvaluator:
    def __init__(self, rows: Sequence[Row], domain: str, tuning_row_count: int) -> None:
        self._lm_texts = count_lm_texts(rows, domain)
        self._vocabulary = {word for text in self._lm_texts for word in extract_word_types(text)}
        validation_rows, test_rows = (select_split(rows, subset) for subset in _SUBSETS[domain])
        indices = sorted(np.random.default_rng(0).permutation(len(validation_rows))[:tuning_row_count])
        subsets = [validation_rows[index] for index in indices], test_rows
        self._references = [[row.text for row in subset] for subset in subsets]
        self._load_images = cache(
            lambda height: [
                list(preprocess_images((row.image for row in subset), height, _log_unreadable))
                for subset in subsets
            ]
        )

    def evaluate(
        self, engine: Engine, initial_config: SearchConfig, weight_names: Sequence[str]
    ) -> DomainScore:
        model = engine.model
        table = compile_inference_table(
            NgramModel.estimate(self._lm_texts, model.ngram.order), model.alphabet
        )
        # Padding lets both domains use the same compiled executables.
        table = engine.put_on_device(NgramTable.concatenate([table], pad=True)[0])
        validation_images, test_images = self._load_images(model.architecture.height)
        validation_references, test_references = self._references
        encoded_validation_images = engine.encode(validation_images)

        @cache
        def compute_validation_cer(config: SearchConfig) -> float:
            readings = engine.search(encoded_validation_images, table, config)
            return error_rates([reading.text for reading in readings], validation_references)["cer"]

        def predict_test_texts(config: SearchConfig) -> list[str]:
            return [reading.text for reading in engine.read(test_images, table, config)]

        tuned_config = grid_search.tune_search_weights(initial_config, weight_names, compute_validation_cer)
        predict_test_texts(tuned_config)  # warm-up, which excludes compilation from the timing
        start_time = time.perf_counter()
        texts = predict_test_texts(tuned_config)
        seconds_per_image = (time.perf_counter() - start_time) / len(test_images)

        is_oov = [not self._vocabulary.issuperset(extract_word_types(text)) for text in test_references]
        return DomainScore(
            count_errors(texts, test_references).tolist(),
            is_oov,
            compute_validation_cer(tuned_config),
            tuned_config,
            seconds_per_image,
        )
