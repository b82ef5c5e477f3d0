"""The table detector's stages of a training run."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from core_jax.config import build_config
from core_jax.io.record_source import RecordSource
from core_jax.training.checkpoints import TrainingProgress
from core_jax.training.run_setup import BaseRunSetup
from core_jax.training.scaling import BatchDefaults
from core_jax.training.workdir import build_run_signature
from gap_jax.data.dataset import load_tables
from gap_jax.detection.network import DetectorBundle
from gap_jax.detection.training import samples
from gap_jax.detection.training.config import DetectorExperimentConfig
from gap_jax.detection.training.task import DetectionTask

_IGNORED_KEYS = (
    "data.path",
    "data.tables",
    "data.render.html",
    "data.render.fonts",
    "data.device_batch_size",
)
_GENERATED_VALIDATION_DIVISOR = 20

type _PagePaths = tuple[list[Path], list[Path]]  # for training and for validation

logger = logging.getLogger(__name__)


class RunSetup(BaseRunSetup[DetectorExperimentConfig, DetectorBundle, _PagePaths, DetectionTask]):
    bundle_class = DetectorBundle
    batch_defaults = BatchDefaults(base=4, accelerator=128)
    global_size_field, device_size_field = "batch_size", "device_batch_size"
    metrics_format = "F1 {f1:.4f}"

    @staticmethod
    def parse_config(config: Mapping[str, Any]) -> DetectorExperimentConfig:
        experiment = build_config(DetectorExperimentConfig, config)
        data, size_multiple = experiment.data, experiment.model.size_multiple
        if data.crop_size < 1 or data.crop_size % size_multiple:
            raise ValueError(f"data.crop_size must be a multiple of {size_multiple}, got {data.crop_size}")
        if data.generated < (minimum := 0 if data.path else 1):
            raise ValueError(f"data.generated must be at least {minimum}, got {data.generated}")
        return experiment

    @staticmethod
    def open_dataset(experiment: DetectorExperimentConfig) -> tuple[_PagePaths, int]:
        data = experiment.data
        training, validation = (
            samples.find_labeled_pages(Path(data.path, split)) if data.path else []
            for split in ("train", "valid")
        )
        return (training, validation), len(training) + data.generated

    def build_signature(self) -> dict[str, Any]:
        names = [[path.name for path in paths] for paths in self.dataset]
        return build_run_signature(self.experiment, _IGNORED_KEYS, names)

    def create_task(self) -> DetectionTask:
        data = self.experiment.data
        tables = [table for path in data.tables for table in load_tables(path, "train")]
        seed_count = data.generated + -(-data.generated // _GENERATED_VALIDATION_DIVISOR)
        sources = []
        for paths, seeds in zip(
            self.dataset, (range(data.generated), range(data.generated, seed_count)), strict=True
        ):
            labeled, error_messages = samples.cache_labeled_pages(paths)
            for message in error_messages:
                logger.warning("skipping %s", message)
            sources.append(
                RecordSource.concatenate([labeled, samples.cache_generated_pages(seeds, data.render, tables)])
            )
        training, validation = sources
        logger.info("training on %s pages, validating on %s", f"{len(training):,}", f"{len(validation):,}")
        return DetectionTask(self.experiment, training, validation, self.init)

    @staticmethod
    def finalize_model(task: DetectionTask, progress: TrainingProgress, workdir: Path) -> dict[str, float]:
        return {"f1": 1 - (progress.best_error or 0)} if jax.process_index() == 0 else {}


build_task, run = RunSetup.build_task, RunSetup.run
