"""The line detector's stages of a training run."""

import glob
import logging
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from core_jax.config import build_config
from core_jax.splits import select_validation_groups
from core_jax.training.checkpoints import TrainingProgress
from core_jax.training.run_setup import BaseRunSetup
from core_jax.training.workdir import build_run_signature
from ngi_jax.detection.network import DetectorBundle
from ngi_jax.detection.training.config import BATCH_DEFAULTS, CROPS_PER_PAGE, ExperimentConfig
from ngi_jax.detection.training.dataset import (
    LabeledPage,
    cache_labeled_pages,
    cache_rendered_pages,
    find_labeled_pages,
)
from ngi_jax.detection.training.task import DetectionTask

_IGNORED_KEYS = ("data.path", "data.validation_path", "data.fonts", "data.device_batch_size")

logger = logging.getLogger(__name__)


class PageSplit(NamedTuple):
    collections: list[list[LabeledPage]]  # the training pages
    validation: list[LabeledPage]


class RunSetup(BaseRunSetup[ExperimentConfig, DetectorBundle, PageSplit, DetectionTask]):
    bundle_class = DetectorBundle
    batch_defaults = BATCH_DEFAULTS
    global_size_field, device_size_field = "batch_size", "device_batch_size"
    metrics_format = "recall {recall:.4f}, precision {precision:.4f}"
    parse_config = staticmethod(partial(build_config, ExperimentConfig))

    @staticmethod
    def open_dataset(experiment: ExperimentConfig) -> tuple[PageSplit, int]:
        data = experiment.data
        if not data.path:
            raise ValueError("data.path is empty; set it to an ALTO or PAGE export")
        collections = _find_collections(data.path)
        if data.validation_path:
            validation = [page for pages in _find_collections(data.validation_path) for page in pages]
        else:
            pages = [page for pages in collections for page in pages]
            if len(pages) < 2:
                raise ValueError(
                    f"{data.path} has 1 page; training needs at least 2, one of them to validate"
                )
            mask = select_validation_groups([f"{index} {page.file.name}" for index, page in enumerate(pages)])
            validation = [page for page, is_selected in zip(pages, mask, strict=True) if is_selected]
        files = {str(page.file) for page in validation}
        collections = [[page for page in pages if str(page.file) not in files] for pages in collections]
        if not (collections := list(filter(None, collections))):
            raise ValueError(
                "every page of data.path is in data.validation_path, so none is left to train on"
            )
        split = PageSplit(collections, validation[:: -(-len(validation) // data.validation)])
        return split, sum(map(len, collections)) * CROPS_PER_PAGE

    def build_signature(self) -> dict[str, Any]:
        names = [
            [page.file.name for page in pages]
            for pages in (*self.dataset.collections, self.dataset.validation)
        ]
        return build_run_signature(self.experiment, _IGNORED_KEYS, names)

    def create_task(self) -> DetectionTask:
        data, (collections, validation) = self.experiment.data, self.dataset
        if (data.batch_size or 0) % self.device_count:
            raise ValueError(
                f"data.batch_size must be divisible by {self.device_count} devices, got {data.batch_size}"
            )
        sources, line_counts = zip(
            *(cache_labeled_pages(pages, "training pages") for pages in collections), strict=True
        )
        probabilities = np.sqrt(line_counts) / np.sqrt(line_counts).sum()
        logger.info("training on %d pages, validating on %d", sum(map(len, sources)), len(validation))
        if data.rendered:
            sources += (cache_rendered_pages(data.rendered, data.fonts),)
            probabilities = np.append(
                probabilities * (1 - data.rendered_probability), data.rendered_probability
            )
        validation_source, _ = cache_labeled_pages(validation, "validation pages")
        return DetectionTask(self.experiment, sources, probabilities.tolist(), validation_source, self.init)

    @staticmethod
    def finalize_model(task: DetectionTask, progress: TrainingProgress, workdir: Path) -> dict[str, float]:
        return task.validate(DetectorBundle.load(workdir).params) if jax.process_index() == 0 else {}


def _find_collections(pattern: str) -> list[list[LabeledPage]]:
    paths = [] if Path(pattern).exists() else sorted(glob.glob(pattern))  # noqa: PTH207 (it may be absolute)
    return [find_labeled_pages(Path(path)) for path in paths or [pattern]]


build_task, run = RunSetup.build_task, RunSetup.run
