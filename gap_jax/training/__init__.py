"""A table experiment from start to end: gather the samples, train, validate."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import jax

from core_jax.config import build_config
from core_jax.io.model_file import FILE_NAME
from core_jax.training import trainer
from core_jax.training.scaling import scale_to_devices
from core_jax.training.workdir import build_run_signature, lock_workdir, read_resumed_value
from gap_jax.bundle import ModelBundle
from gap_jax.config import BATCH_DEFAULTS, ExperimentConfig
from gap_jax.data.label_cache import summarize_labels
from gap_jax.training.task import TableTask
from gap_jax.training.training_tables import TrainingTables, create_sources, open_training_tables

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSetup:
    """A run's resolved config and its inputs, before any table is prepared."""

    experiment: ExperimentConfig
    init: ModelBundle | None
    tables: TrainingTables
    device_count: int

    def build_signature(self) -> dict[str, Any]:
        """Returns what must match for a run to resume. The data may move. Every host must call it."""
        ignored_keys = "data.path", "data.render.html", "data.render.fonts", "data.device_batch_boxes"
        # A large set is identified by its size and a thousand of its tables.
        training = self.tables.training
        summaries = (
            summarize_labels(training[:: max(1, len(training) // 1000)]) + self.tables.validation_labels
        )
        return build_run_signature(self.experiment, ignored_keys, [len(training), summaries])

    def create_task(self) -> TableTask:
        """Prepares the training tables that the cache lacks."""
        sources = create_sources(self.tables, self.experiment.data, self.experiment.model.density)
        counts = sum(source.usable_mask.sum() for source in sources), len(self.tables.validation)
        logger.info("training on %s tables, validating on %s", *(f"{n:,}" for n in counts))
        return TableTask(self.experiment, sources, self.tables.validation, self.device_count, self.init)


def resolve_setup(config: Mapping[str, Any], device_count: int, resumed_size: int | None = None) -> RunSetup:
    """Opens the data and the initial model, and resolves the batch size and the schedule.

    Args:
        config: the fields of `Experiment`.
        device_count: the number of devices over all hosts.
        resumed_size: `data.batch_boxes` of the run that is being resumed, if any.
    """
    experiment = build_config(ExperimentConfig, config)
    data, init = experiment.data, ModelBundle.load(experiment.init) if experiment.init else None
    tables = open_training_tables(data)
    batch_boxes, trainer_config = scale_to_devices(
        experiment.trainer,
        BATCH_DEFAULTS,
        global_size=data.batch_boxes,
        device_size=data.device_batch_boxes,
        resumed_size=resumed_size,
        dataset_size=(len(tables.training) + data.rendered) * round(fmean(shape[0] for shape in data.shapes)),
        device_count=device_count,
    )
    experiment = replace(
        experiment,
        model=init.architecture if init else experiment.model,
        data=replace(data, batch_boxes=batch_boxes),
        trainer=trainer_config,
    )
    return RunSetup(experiment, init, tables, device_count)


def build_task(config: Mapping[str, Any], device_count: int) -> tuple[TableTask, trainer.TrainerConfig]:
    """Builds the task that `run` would train on `device_count` devices, which need not exist."""
    setup = resolve_setup(config, device_count)
    return setup.create_task(), setup.experiment.trainer


def run(config: Mapping[str, Any], workdir: Path) -> dict[str, float]:
    """Trains, or resumes, in `workdir`. Returns the validation scores of the model that it leaves there."""
    setup = resolve_setup(config, jax.device_count(), read_resumed_value(workdir, "data.batch_boxes"))
    experiment = setup.experiment
    with lock_workdir(workdir, setup.build_signature()):
        task = setup.create_task()
        position = trainer.train(task, experiment.trainer, workdir)
        if jax.process_index() > 0:
            return {}
        scores = task.get_best_scores(position.best_error, workdir)
    logger.info(
        "%s: step %d of %d (%.1f minutes), validation TEDS-Struct %.4f, position accuracy %.4f",
        *(workdir / FILE_NAME, position.best_step, position.step, position.seconds / 60),
        *(scores["teds_struct"], scores["position_accuracy"]),
    )
    return scores
