"""The handwriting model's stages of a training run."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax

from core_jax.distributed.collectives import propagate_errors
from core_jax.io.model_file import FILE_NAME
from core_jax.training.checkpoints import TrainingProgress
from core_jax.training.run_setup import BaseRunSetup
from core_jax.training.workdir import build_run_signature
from ngi_jax.bundle import ModelBundle
from ngi_jax.config import BATCH_DEFAULTS, DataConfig, ExperimentConfig, parse_config
from ngi_jax.corpora.prepare import prepare_corpus
from ngi_jax.data import samples
from ngi_jax.data.dataset import Row, split_train_validation
from ngi_jax.data.mixture import load_mixture
from ngi_jax.data.preparers import SyntheticPreparer
from ngi_jax.data.samples import SampleSet
from ngi_jax.model.packing import OVERSAMPLING
from ngi_jax.model.search import SearchConfig
from ngi_jax.splits import METHODS, split_rows, storage
from ngi_jax.training.task import HandwritingTask

_BLANK_FRACTION = 0.003
_MAX_RENDERED_VALIDATION = 500
_COLUMNS_PER_TOKEN, _TOKENS_PER_SYNTHETIC_SAMPLE = 14, 15  # typical values, for a data set's size

logger = logging.getLogger(__name__)


class RunSetup(BaseRunSetup[ExperimentConfig, ModelBundle, Sequence[Row], HandwritingTask]):
    bundle_class = ModelBundle
    batch_defaults = BATCH_DEFAULTS
    global_size_field, device_size_field = "batch_columns", "device_batch_columns"
    metrics_format = "CER {cer:.2%}, WER {wer:.2%}"
    parse_config = staticmethod(parse_config)

    @staticmethod
    def inherit_config(experiment: ExperimentConfig, init: ModelBundle) -> ExperimentConfig:
        return replace(experiment, search=init.search) if experiment.search == SearchConfig() else experiment

    @staticmethod
    def open_dataset(experiment: ExperimentConfig) -> tuple[Sequence[Row], int]:
        with propagate_errors():
            rows = load_configured_rows(experiment.data)
            return rows, _estimate_epoch_columns(experiment.data, rows)

    def build_signature(self) -> dict[str, Any]:
        # The data may move, and the resolved `data.batch_columns` replaces the size per device.
        ignored_keys = ["data.path", "data.more_paths", "data.prepared", "data.device_batch_columns"]
        ignored_keys += ["data.corpus", "data.unit"]  # the checksum of the labels covers their effect
        ignored_keys.append("data.ngram_min_count")  # it affects no training step
        if self.experiment.data.split not in METHODS:
            ignored_keys.append("data.split")
        labels = [(row.image.name, row.text, row.split, row.writer) for row in self.dataset]
        return build_run_signature(self.experiment, ignored_keys, labels)

    def save_inputs(self, workdir: Path) -> None:
        data, split_directory = self.experiment.data, workdir / storage.SPLIT_DIRECTORY_NAME
        with propagate_errors():
            if data.split and jax.process_index() == 0:
                storage.save_split(self.dataset, split_directory, data.split, data.split_seed)

    def create_task(self) -> HandwritingTask:
        experiment = self.experiment
        training, validation = load_sample_sets(
            experiment.data, self.dataset, experiment.model.height, experiment.trainer.seed
        )
        with propagate_errors():
            task = HandwritingTask(experiment, training, validation, self.device_count, self.init)
        shapes = [spec.images.shape for spec in task.batch_specs]
        logger.info(
            "training on %s images (%s steps per epoch, in batches of %s columns), validating on %s",
            f"{len(training):,}",
            f"{task.steps_per_epoch:,.0f}",
            " or ".join(f"{rows} x {round(columns / OVERSAMPLING)}" for rows, columns, _ in shapes),
            f"{len(validation):,}",
        )
        return task

    @staticmethod
    def finalize_model(task: HandwritingTask, progress: TrainingProgress, workdir: Path) -> dict[str, float]:
        images, texts = task.gather_tuning_data()
        with propagate_errors():  # the other hosts wait here, since JAX's shutdown would time out
            if jax.process_index() > 0:
                return {}
            model, metrics = task.tune_and_calibrate(ModelBundle.load(workdir).params, images, texts)
            model.save(workdir / FILE_NAME)
        return metrics


resolve_setup, build_task, run = RunSetup.resolve, RunSetup.build_task, RunSetup.run


def load_configured_rows(data: DataConfig) -> list[Row]:
    """Loads the rows of all configured data sets. With `data.split`, a row's `split` is its subset in it."""
    path = data.path
    if data.corpus and data.path:
        path = str(prepare_corpus(data.corpus, data.unit, Path(data.path), data.prepared))
    rows = load_mixture(filter(None, (path, *data.more_paths)), data.weights, data.held_out)
    if 0 < (unassigned_count := sum(not row.split for row in rows)) < len(rows) and not data.split:
        logger.warning("training ignores the %d of %d rows that name no split", unassigned_count, len(rows))
    if data.split and not rows:
        raise ValueError(f"data.split={data.split} needs a data set; set data.path")
    return split_rows(rows, data.split, data.split_seed) if data.split else rows


def load_sample_sets(
    data: DataConfig, rows: Sequence[Row], height: int, seed: int
) -> tuple[SampleSet, SampleSet]:
    """Prepares the real and synthetic samples that are not cached. Every host must call this.

    Args:
        data: the data config.
        rows: the result of `load_configured_rows`. If it is empty, all samples are rendered.
        height: the model's input height, in pixels.
        seed: the seed of the synthetic samples.

    Returns:
        The training samples, oversampled for augmentation, and the validation samples, at `height`.

    Raises:
        ValueError: there is no usable training or validation sample.
    """
    preparer = SyntheticPreparer(data.rendered, data.clutter, round(height * OVERSAMPLING), seed)
    if rows:
        training_rows, validation_rows = split_train_validation(rows)
        real_samples, usable_rows = samples.load_real_samples(
            training_rows, preparer.height, "training images"
        )
        validation, _ = samples.load_real_samples(validation_rows, height, "validation images")
        if not (real_samples and validation):
            raise ValueError(f"{data.path}: no {'validation' if real_samples else 'training'} row is usable")
        sample_sets = [real_samples, samples.load_stitched_samples(preparer, usable_rows, data.stitched)]
    elif data.rendered.count:
        validation_preparer = replace(preparer, height=height, seed=seed + 1)
        validation_count = min(data.rendered.count, _MAX_RENDERED_VALIDATION)
        sample_sets, validation = [], samples.load_rendered_samples(validation_preparer, validation_count)
    else:
        raise ValueError("there is nothing to train on: set data.path or data.rendered.count")
    sample_sets.append(samples.load_rendered_samples(preparer, data.rendered.count))
    sample_sets.append(
        samples.load_blank_samples(preparer, round(_BLANK_FRACTION * sum(map(len, sample_sets))))
    )
    return SampleSet.concatenate(sample_sets), validation


def _estimate_epoch_columns(data: DataConfig, rows: Sequence[Row]) -> int:
    """Uses only the labels, since the batch size is needed before the images are prepared."""
    rows = split_train_validation(rows)[0] if rows else []
    synthetic_count = data.rendered.count + data.stitched * sum(" " not in row.text for row in rows)
    token_count = data.repeats * sum(row.weight * (len(row.text) + 1) for row in rows)
    return round(_COLUMNS_PER_TOKEN * (token_count + _TOKENS_PER_SYNTHETIC_SAMPLE * synthetic_count))
