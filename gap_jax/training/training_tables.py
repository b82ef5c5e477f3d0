"""Opens a `DataConfig`'s tables and creates their training sources. Every host must make the same calls."""

import logging
from typing import NamedTuple

from gap_jax.config import DataConfig
from gap_jax.data.dataset import open_tables, split_train_validation
from gap_jax.data.label_cache import LabelSummary, drop_invalid_tables, summarize_labels
from gap_jax.data.lazy_dataset import TableDataset
from gap_jax.data.rendered import create_rendered_tables
from gap_jax.data.sources import Source, create_source

_MAX_RENDERED_VALIDATION = 100

logger = logging.getLogger(__name__)


class TrainingTables(NamedTuple):
    """A run's tables, all still unparsed.

    Attributes:
        training: the data set's training tables; empty without a data set.
        rendered: the synthetic training tables.
        validation: the held-out tables that have text boxes in their cells.
        validation_labels: a summary of each table in `validation`.
    """

    training: TableDataset
    rendered: TableDataset
    validation: TableDataset
    validation_labels: list[LabelSummary]


def open_training_tables(data: DataConfig) -> TrainingTables:
    """Opens the data set and the synthetic tables, and splits them into training and validation tables.

    Raises:
        ValueError: `data` specifies no tables, or no validation table has text boxes.
    """
    if not (data.path or data.rendered):
        raise ValueError("there is nothing to train on: set data.path or data.rendered")
    training = rendered = TableDataset([])
    if data.rendered:
        validation_count = min(data.rendered, _MAX_RENDERED_VALIDATION)
        rendered = create_rendered_tables(data.render, data.rendered + validation_count)
        rendered, validation = rendered[: data.rendered], rendered[data.rendered :]
    if data.path:
        tables = open_tables(data.path, drop_invalid_tables)
        for reason in tables.skipped:
            logger.warning("left out %s", reason)
        training, validation = split_train_validation(tables)
    labels = summarize_labels(validation[: data.validation])
    if not (indices := [index for index, summary in enumerate(labels) if summary.has_boxes]):
        raise ValueError(f"{data.path or 'data.rendered'}: no validation table has text boxes in its cells")
    return TrainingTables(training, rendered, validation.take(indices), [labels[index] for index in indices])


def create_sources(tables: TrainingTables, data: DataConfig, density: tuple[float, float]) -> list[Source]:
    """Returns the data set's samples and the rendered ones, each with its weight, omitting weight 0."""
    rendered_weight = (
        data.rendered_share if tables.training and tables.rendered else float(bool(tables.rendered))
    )
    sources = []
    if rendered_weight < 1:
        source = create_source(
            tables.training, density, store_samples=data.in_memory, description="training tables"
        )
        if not source.usable_mask.any():
            raise ValueError(f"{data.path}: no training table has text boxes in its cells")
        if unusable_count := (~source.usable_mask).sum():
            logger.warning(
                "%s tables are left out, as they have no text boxes in their cells", f"{unusable_count:,}"
            )
        sources.append(source._replace(weight=1 - rendered_weight))
    if rendered_weight > 0:
        source = create_source(tables.rendered, density, store_samples=True, description="rendered tables")
        sources.append(source._replace(weight=rendered_weight))
    return sources
