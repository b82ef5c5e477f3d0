"""The table model's stages of a training run."""

import logging
from pathlib import Path
from statistics import fmean
from typing import Any

import jax

from core_jax.training.checkpoints import TrainingProgress
from core_jax.training.run_setup import BaseRunSetup
from core_jax.training.workdir import build_run_signature
from gap_jax.bundle import ModelBundle
from gap_jax.config import BATCH_DEFAULTS, ExperimentConfig, parse_config
from gap_jax.data.label_cache import summarize_labels
from gap_jax.training.task import TableTask
from gap_jax.training.training_tables import TrainingTables, create_sources, open_training_tables

# These may change on resume: the data may move, the resolved `data.batch_boxes` replaces the size per
# device, and `model.encoder.window` has no effect.
_IGNORED_KEYS = (
    "data.path",
    "data.render.html",
    "data.render.fonts",
    "data.device_batch_boxes",
    "model.encoder.window",
)
_SIGNATURE_TABLE_COUNT = 1000  # a larger data set is identified by its size and about this many tables

logger = logging.getLogger(__name__)


class RunSetup(BaseRunSetup[ExperimentConfig, ModelBundle, TrainingTables, TableTask]):
    bundle_class = ModelBundle
    batch_defaults = BATCH_DEFAULTS
    global_size_field, device_size_field = "batch_boxes", "device_batch_boxes"
    metrics_format = "TEDS-Struct {teds_struct:.4f}, position accuracy {position_accuracy:.4f}"
    parse_config = staticmethod(parse_config)

    @staticmethod
    def open_dataset(experiment: ExperimentConfig) -> tuple[TrainingTables, int]:
        data = experiment.data
        tables = open_training_tables(data)
        boxes_per_table = round(fmean(shape[0] for shape in data.shapes))
        return tables, (len(tables.training) + data.rendered) * boxes_per_table

    def build_signature(self) -> dict[str, Any]:
        training = self.dataset.training
        stride = max(1, len(training) // _SIGNATURE_TABLE_COUNT)
        summaries = summarize_labels(training[::stride]) + self.dataset.validation_labels
        return build_run_signature(self.experiment, _IGNORED_KEYS, [len(training), summaries])

    def create_task(self) -> TableTask:
        sources = create_sources(self.dataset, self.experiment.data, self.experiment.model.density)
        training_count = sum(source.usable_mask.sum() for source in sources)
        validation = self.dataset.validation
        logger.info("training on %s tables, validating on %s", f"{training_count:,}", f"{len(validation):,}")
        return TableTask(self.experiment, sources, validation, self.device_count, self.init)

    @staticmethod
    def finalize_model(task: TableTask, progress: TrainingProgress, workdir: Path) -> dict[str, float]:
        return task.get_best_scores(progress.best_error, workdir) if jax.process_index() == 0 else {}


resolve_setup, build_task, run = RunSetup.resolve, RunSetup.build_task, RunSetup.run
