"""Estimates the default LM, which is stored in the model file and can therefore disclose training labels."""

import logging
from collections.abc import Sequence

from lm import NgramModel
from ngi_jax.bundle import ModelBundle
from ngi_jax.config import DataConfig, ExperimentConfig
from ngi_jax.data.samples import REAL_CORPUS, Sample, select_by_length

_MAX_NGRAM_CHARACTERS = 10_000_000  # of the texts that the default LM is estimated on

logger = logging.getLogger(__name__)


def estimate_default_lm(
    samples: Sequence[Sample], data: DataConfig, init: ModelBundle | None, min_label_count: int
) -> NgramModel:
    """Estimates a default LM. Mixing in that of `init` keeps a few labels from replacing it.

    Args:
        samples: the training samples. Stitched lines are ignored, since they repeat the labels.
        data: the data config.
        init: the model that training starts from, if any.
        min_label_count: the labels' n-grams that occur in fewer labels than this are pruned.

    Returns:
        The n-gram of the labels, mixed with that of `init` or of `data.rendered.in_ngram` rendered texts.
    """
    labels = [sample.text for sample in samples if sample.is_real]
    rendered_texts = [sample.text for sample in samples if sample.corpus != REAL_CORPUS]
    texts = labels + rendered_texts[: data.rendered.in_ngram] if labels else rendered_texts
    indices = select_by_length(list(map(len, texts)), _MAX_NGRAM_CHARACTERS)
    label_subset = [texts[index] for index in indices if index < len(labels)]
    rendered_subset = [texts[index] for index in indices if index >= len(labels)]
    if min_label_count == 1 or not label_subset:
        ngram = NgramModel.estimate(label_subset + rendered_subset, data.order)
    else:
        # Prune before mixing, so that no other text raises a rare label's n-grams above the threshold.
        ngram = NgramModel.estimate(label_subset, data.order, min_count=min_label_count)
        if rendered_subset:
            ngram = NgramModel.mix(
                [ngram, NgramModel.estimate(rendered_subset, data.order)],
                [sum(map(len, subset)) for subset in (label_subset, rendered_subset)],
            )
    return NgramModel.mix([ngram, init.ngram]) if init and not data.rendered.in_ngram else ngram


def check_lm_pruning(experiment: ExperimentConfig, init: ModelBundle | None) -> bool:
    """Returns whether all of the default LM is pruned or public, and warns if only `init` prevents that.

    The n-gram of `init` has no counts to prune by. Removing the labels' rare n-grams from it instead would
    disclose them to anyone who compares the two models.
    """
    if experiment.data.ngram_min_count == 1:
        return False
    if not init or init.is_ngram_pruned or experiment.init == "shipped" or experiment.data.rendered.in_ngram:
        return True
    logger.warning(
        "the n-gram of init=%s is not pruned, so the new model inherits any rare names in it; to prune it, "
        "repeat that run's command first, or start from the pretrained model",
        experiment.init,
    )
    return False
