"""The `Task` implementation for table structure recognition."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import grain
import numpy as np
from flax import nnx
from jax import Array

from core_jax.distributed.collectives import propagate_errors, sum_over_hosts
from core_jax.distributed.host_shards import HostShards
from core_jax.io.images import load_grayscale
from core_jax.nn.params import get_params
from gap_jax.boxes import build_cell_texts
from gap_jax.bundle import ModelBundle
from gap_jax.config import ExperimentConfig
from gap_jax.data.batches import TrainingBatch
from gap_jax.data.image_transform import transform_images
from gap_jax.data.labelled import LabelledTable
from gap_jax.data.loader import BatchLoader
from gap_jax.data.sources import Source
from gap_jax.formats.html import to_html
from gap_jax.inference.engine import Engine
from gap_jax.metrics import TableScore, score_table
from gap_jax.model.network import Network, build_network
from gap_jax.model.objective import PointerLossFunction, compute_loss
from gap_jax.preprocessing import BucketShape
from gap_jax.structure import TableStructure
from gap_jax.table import Table


class TableTask:
    """Trains the table `Network`. See `core_jax.training.trainer.Task` for the methods.

    Args:
        experiment: the config, with `data.batch_boxes` resolved.
        sources: the training samples.
        validation: the validation tables of all hosts.
        device_count: the number of devices over all hosts.
        init: the model to start from, if any.
    """

    unit = "tables"
    constants = ()

    def __init__(
        self,
        experiment: ExperimentConfig,
        sources: Sequence[Source],
        validation: Sequence[LabelledTable],
        device_count: int,
        init: ModelBundle | None = None,
    ) -> None:
        self.experiment, self.init, self._validation = experiment, init, validation
        data = experiment.data
        if data.batch_boxes is None:
            raise ValueError("data.batch_boxes is None; `gap_jax.training.build_task` resolves it")
        self._loader = BatchLoader(
            sources,
            [BucketShape(*shape) for shape in data.shapes],
            data.augment,
            batch_boxes=data.batch_boxes,
            device_count=device_count,
            shards=HostShards.for_this_process(),
        )
        self.batch_specs = self._loader.specs
        self._scores_by_error: dict[float | None, dict[str, float]] = {}

    def initial_params(self, key: Array) -> Any:
        return self.init.params if self.init else get_params(Network(self.experiment.model, nnx.Rngs(key)))

    def batches(self, seed: int) -> grain.MapDataset:
        return self._loader.create_dataset(seed)

    def loss(
        self, params: Any, constants: Any, batch: TrainingBatch, key: Array
    ) -> tuple[Array, dict[str, Array]]:
        return self.compute_loss(params, self.experiment.loss.gap, batch, key)

    def compute_loss(
        self, params: Any, pointer_loss: PointerLossFunction, batch: TrainingBatch, key: Array
    ) -> tuple[Array, dict[str, Array]]:
        """Returns the loss with `pointer_loss` as its pointer term, and each term's mean."""
        model = build_network(self.experiment.model, params)
        inputs = transform_images(batch.inputs, batch.transform)
        return compute_loss(model, self.experiment.loss, pointer_loss, inputs, batch.labels, key)

    def validate(self, params: Any) -> dict[str, float]:
        """Returns the metrics over all hosts. Every host must call this, and evaluates its shard."""
        with propagate_errors():
            totals = self._sum_scores(params, self._local_validation)
        scores = _average_scores(sum_over_hosts(totals))
        self._scores_by_error[scores["error"]] = scores
        return scores

    def get_best_scores(self, best_error: float | None, model_path: Path) -> dict[str, float]:
        """Returns the metrics of the validation whose error was `best_error`.

        If that validation ran before the run was resumed, this host alone validates `model_path`.
        """
        if best_error in self._scores_by_error:
            return self._scores_by_error[best_error]
        return _average_scores(
            self._sum_scores(
                ModelBundle.load(model_path).params, [table.in_phrases() for table in self._validation]
            )
        )

    def _sum_scores(self, params: Any, tables: Sequence[LabelledTable]) -> np.ndarray:
        engine = Engine(ModelBundle(self.experiment.model, params))
        structures = engine.predict_structures((load_grayscale(table.image), table.boxes) for table in tables)
        totals = np.zeros(5)
        for score in map(score_structure, structures, tables):
            totals += 1, score.teds, score.teds_struct, score.cells, score.right_cells
        return totals

    @cached_property
    def _local_validation(self) -> list[LabelledTable]:
        indices = HostShards.for_this_process().get_local_indices(len(self._validation))
        return [self._validation[index].in_phrases() for index in indices.tolist()]

    def export(self, params: Any, path: Path) -> None:
        ModelBundle(self.experiment.model, params).save(path)


def _average_scores(totals: np.ndarray) -> dict[str, float]:
    """TEDS is a mean over tables; position accuracy is pooled over their cells."""
    table_count, teds, teds_struct, cell_count, correct_count = totals.tolist()
    return {
        "error": 1 - teds / table_count,
        "teds_struct": teds_struct / table_count,
        "position_accuracy": correct_count / cell_count,
    }


def score_structure(structure: TableStructure | ValueError, reference: LabelledTable) -> TableScore:
    """Scores the predicted grid and pointers. Both tables take their texts from the reference's boxes."""

    def format_html(table: Table, cell_indices: Any) -> str:
        texts = build_cell_texts(reference.boxes, cell_indices, len(table.cells))
        cells = (cell._replace(text=text) for cell, text in zip(table.cells, texts, strict=True))
        return to_html(Table(tuple(cells)))

    predicted = (
        None if isinstance(structure, ValueError) else format_html(structure.table, structure.cell_indices)
    )
    return score_table(predicted, format_html(reference.table, reference.cell_of), "plain")
