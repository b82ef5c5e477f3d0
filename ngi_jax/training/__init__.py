"""A handwriting experiment from start to end: prepare the samples, train, tune the search."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax

from core_jax.config import build_config
from core_jax.distributed.collectives import propagate_errors
from core_jax.io.model_file import FILE_NAME
from core_jax.training import trainer
from core_jax.training.scaling import scale_to_devices
from core_jax.training.trainer import TrainerConfig
from core_jax.training.workdir import build_run_signature, lock_workdir, read_resumed_value
from ngi_jax.bundle import ModelBundle
from ngi_jax.config import BATCH_DEFAULTS, DataConfig, ExperimentConfig
from ngi_jax.corpora.prepare import prepare_corpus
from ngi_jax.data import dataset, samples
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


@dataclass(frozen=True)
class RunSetup:
    """A run's resolved config and its inputs, before any image is prepared."""

    experiment: ExperimentConfig
    init: ModelBundle | None
    rows: Sequence[dataset.Row]
    device_count: int

    def create_task(self) -> HandwritingTask:
        """Prepares the images that the cache lacks. Every host must call this."""
        experiment = self.experiment
        training, validation = load_sample_sets(
            experiment.data, self.rows, experiment.model.height, experiment.trainer.seed
        )
        with propagate_errors():
            task = HandwritingTask(experiment, training, validation, self.device_count, self.init)
        shapes = [spec.images.shape for spec in task.batch_specs]
        logger.info(
            "training on %s images (%s steps an epoch, in batches of %s columns), validating on %s",
            f"{len(training):,}",
            f"{task.steps_per_epoch:,.0f}",
            " or ".join(f"{rows} x {round(columns / OVERSAMPLING)}" for rows, columns, _ in shapes),
            f"{len(validation):,}",
        )
        return task


def resolve_setup(config: Mapping[str, Any], device_count: int, resumed_size: int | None = None) -> RunSetup:
    """Opens the data and the initial model, and resolves the batch size and the schedule.

    Args:
        config: the fields of `Experiment`.
        device_count: the number of devices over all hosts.
        resumed_size: `data.batch_columns` of the run that is being resumed, if any.
    """
    experiment = build_config(ExperimentConfig, config)
    init = ModelBundle.load(experiment.init) if experiment.init else None
    if init:
        search = init.search if experiment.search == SearchConfig() else experiment.search
        experiment = replace(experiment, model=init.architecture, search=search)
    data, rows = experiment.data, load_configured_rows(experiment.data)
    batch_columns, schedule = scale_to_devices(
        experiment.trainer,
        BATCH_DEFAULTS,
        global_size=data.batch_columns,
        device_size=data.device_batch_columns,
        resumed_size=resumed_size,
        dataset_size=_estimate_epoch_columns(data, rows),
        device_count=device_count,
    )
    experiment = replace(experiment, data=replace(data, batch_columns=batch_columns), trainer=schedule)
    return RunSetup(experiment, init, rows, device_count)


def build_task(config: Mapping[str, Any], device_count: int) -> tuple[HandwritingTask, TrainerConfig]:
    """Builds the task that `run` would train on `device_count` devices, which need not exist."""
    setup = resolve_setup(config, device_count)
    return setup.create_task(), setup.experiment.trainer


def run(config: Mapping[str, Any], workdir: Path) -> dict[str, float]:
    """Trains, or resumes, in `workdir`. Returns, on the first host, the validation scores of the model that
    it leaves there."""
    resumed_size = read_resumed_value(workdir, "data.batch_columns")
    with propagate_errors():
        setup = resolve_setup(config, jax.device_count(), resumed_size)
    experiment, is_first_host = setup.experiment, jax.process_index() == 0
    with lock_workdir(workdir, _identity(experiment, setup.rows)):
        with propagate_errors():
            if experiment.data.split and is_first_host:
                data = experiment.data
                storage.save_split(
                    setup.rows, workdir / storage.SPLIT_DIRECTORY_NAME, data.split, data.split_seed
                )
        task = setup.create_task()
        del setup  # frees the rows
        position = trainer.train(task, experiment.trainer, workdir)

        images, texts = task.gather_tuning_data()
        with propagate_errors():  # the other hosts wait here, since JAX's shutdown would time out
            if not is_first_host:
                return {}
            model, scores = task.tune_and_calibrate(ModelBundle.load(workdir).params, images, texts)
            model.save(workdir / FILE_NAME)
    logger.info(
        "%s: step %d of %d (%.1f minutes), validation CER %.2f%%, WER %.2f%%",
        *(workdir / FILE_NAME, position.best_step, position.step, position.seconds / 60),
        *(100 * scores["cer"], 100 * scores["wer"]),
    )
    return scores


def load_configured_rows(data: DataConfig) -> list[dataset.Row]:
    """Every row of the data set, with its part of the configured split, if there is one, as `split`."""
    path = data.path
    if data.corpus:
        path = str(prepare_corpus(data.corpus, data.unit, Path(data.path), data.prepared))
    rows = [row for each in (path, *data.more_paths) if each for row in dataset.load_matching_rows(each)]
    if 0 < (count := sum(not row.split for row in rows)) < len(rows) and not data.split:
        logger.warning("training ignores the %d of %d rows that name no split", count, len(rows))
    if data.split and not rows:
        raise ValueError("data.split needs a data set; set data.path")
    return split_rows(rows, data.split, data.split_seed) if data.split else rows


def load_sample_sets(
    data: DataConfig, rows: Sequence[dataset.Row], height: int, seed: int
) -> tuple[SampleSet, SampleSet]:
    """The training samples, oversampled for augmentation, and the validation samples."""
    preparer = SyntheticPreparer(data.rendered, data.clutter, round(height * OVERSAMPLING), seed)
    if rows:
        training_rows, validation_rows = dataset.split_train_validation(rows)
        real, usable_rows = samples.load_real_samples(training_rows, preparer.height, "training images")
        validation, _ = samples.load_real_samples(validation_rows, height, "validation images")
        if not (real and validation):
            raise ValueError(f"{data.path}: no {'validation' if real else 'training'} row is usable")
        parts = [real, samples.load_stitched_samples(preparer, usable_rows, data.stitched)]
    elif data.rendered.count:
        held_out = replace(preparer, height=height, seed=seed + 1)
        parts, validation = (
            [],
            samples.load_rendered_samples(held_out, min(data.rendered.count, _MAX_RENDERED_VALIDATION)),
        )
    else:
        raise ValueError("there is nothing to train on: set data.path or data.rendered.count")
    parts.append(samples.load_rendered_samples(preparer, data.rendered.count))
    parts.append(samples.load_blank_samples(preparer, round(_BLANK_FRACTION * sum(map(len, parts)))))
    return SampleSet.concatenate(parts), validation


def _estimate_epoch_columns(data: DataConfig, rows: Sequence[dataset.Row]) -> int:
    """From the labels alone, since the batch size is needed before the images are prepared."""
    texts = [row.text for row in dataset.split_train_validation(rows)[0]] if rows else []
    synthetic_count = data.rendered.count + data.stitched * sum(" " not in text for text in texts)
    token_count = data.repeats * sum(len(text) + 1 for text in texts)
    return round(_COLUMNS_PER_TOKEN * (token_count + _TOKENS_PER_SYNTHETIC_SAMPLE * synthetic_count))


def _identity(experiment: ExperimentConfig, rows: Sequence[dataset.Row]) -> dict[str, Any]:
    """The data may move, and the resolved `data.batch_columns` stands for the size per device."""
    free = ["data.path", "data.more_paths", "data.prepared", "data.device_batch_columns"]
    free += [] if experiment.data.split in METHODS else ["data.split"]
    return build_run_signature(
        experiment, free, [(row.image.name, row.text, row.split, row.writer) for row in rows]
    )
