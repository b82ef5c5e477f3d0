"""A training run of the table network on PAGE files whose lines are in table cells."""

import glob
import logging
from functools import partial
from pathlib import Path

import numpy as np

from core_jax.io.images import format_file_error
from gap_jax.config import ExperimentConfig
from gap_jax.data.dataset import split_train_validation
from gap_jax.data.label_cache import drop_invalid_tables, summarize_labels
from gap_jax.data.labelled import LabelledTable
from gap_jax.data.lazy_dataset import Partition, TableDataset, TableReference
from gap_jax.training import RunSetup as TableRunSetup
from gap_jax.training.training_tables import TrainingTables
from ngi_jax import DetectedLine
from ngi_jax.detection.training.dataset import find_labeled_pages
from ngi_jax.pages.page import Page
from register_jax.annotated_grid import parse_grids
from register_jax.grid_model import GridBundle
from register_jax.layout.boxes import compute_bounds, to_boxes
from register_jax.layout.rectification import rectify_page

_RECIPE = b"register pages 1"  # increment it when `load_labeled_table` changes its output

logger = logging.getLogger(__name__)


class RunSetup(TableRunSetup):
    """`data.path` is an export, or a glob pattern for several.

    One named `valid` is the validation set. One named `composed` is drawn with `data.rendered_share`.
    """

    bundle_class = GridBundle

    @staticmethod
    def open_dataset(experiment: ExperimentConfig) -> tuple[TrainingTables, int]:
        data = experiment.data
        if data.rendered or not data.path:
            raise ValueError("set data.path to a PAGE export with table cells, and data.rendered to 0")
        matches = [] if Path(data.path).exists() else sorted(glob.glob(data.path))  # noqa: PTH207 (it may be absolute)
        paths = list(map(Path, matches or [data.path]))
        composed = TableDataset(_create_partition(path) for path in paths if path.name == "composed")
        tables = drop_invalid_tables(_create_partition(path) for path in paths if path.name != "composed")
        for reason in tables.skipped:
            logger.warning("left out %s", reason)
        training, validation = split_train_validation(tables)
        validation = validation[: data.validation]
        dataset = TrainingTables(training, composed, validation, summarize_labels(validation))
        return dataset, (len(training) + len(composed)) * data.shapes[0][0]


build_task, run = RunSetup.build_task, RunSetup.run


def load_labeled_table(page: Page, split: str = "") -> LabelledTable:
    """Returns the rectified page with the grid of its largest table. Each box's text is empty.

    Raises:
        ValueError: the page cannot be loaded, or has no line in a table cell.
    """
    image, layout = page.load_image_and_layout()
    is_valid = np.array([not line.geometry_error for line in layout.lines])
    try:
        grids = parse_grids(page, layout)
    except ValueError as error:
        raise ValueError(format_file_error(page.file, error)) from error
    assignments = [(grid.table, grid.compute_cell_indices(len(is_valid))) for grid in grids]
    assignments.sort(key=lambda assignment: np.count_nonzero(assignment[1][is_valid] >= 0))
    if not assignments or not (assignments[-1][1][is_valid] >= 0).any():
        raise ValueError(f"{page.file}: no line is in a table cell")
    table, cell_indices = assignments.pop()
    for _, other_indices in assignments:
        is_valid &= other_indices < 0
    lines = [DetectedLine.from_annotation(layout.lines[index]) for index in np.flatnonzero(is_valid)]
    image, rectification = rectify_page(image, lines)
    boxes = to_boxes(compute_bounds(lines, rectification))
    return LabelledTable(
        page.file.name, split, image, boxes, cell_indices[is_valid], table, (0, 0, *image.size)
    )


def _create_partition(path: Path) -> Partition:
    split = "valid" if path.name == "valid" else "train"
    return Partition(split, find_labeled_pages(path), _locate_page, needs_validation=True)


def _locate_page(split: str, page: Page) -> TableReference:
    return TableReference(
        page.file.name, partial(load_labeled_table, page, split), (_RECIPE, page.file, page.image)
    )
