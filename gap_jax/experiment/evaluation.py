"""Scores every run of a finished experiment, table by table, for paired comparisons."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from core_jax.config import build_config
from core_jax.io.images import load_grayscale
from gap_jax.bundle import ModelBundle
from gap_jax.data.batches import Batch, assign_shapes, create_word_batch
from gap_jax.data.labelled import LabelledTable
from gap_jax.data.samples import create_sample, measure_sample
from gap_jax.experiment.arms import Arms, StudyConfig, compute_arm_loss
from gap_jax.experiment.record import get_model_path, read_finished_record
from gap_jax.inference.engine import Engine
from gap_jax.metrics import gradient_share_by_distance, pointer_errors_by_distance
from gap_jax.metrics.scores import SIZE_GROUPS
from gap_jax.model.network import NetworkConfig, build_network
from gap_jax.model.objective import PointerLoss, PointerOutputs, run_teacher_forcing
from gap_jax.preprocessing import BucketShape
from gap_jax.training.task import score_structure

type TableMetrics = dict[str, dict[str, tuple[float, float]]]  # a count and its total, by title and column
type RunMetrics = dict[str, dict[str, np.ndarray]]  # the same for all tables, as [2, table] arrays
type Results = dict[str, list[RunMetrics]]  # by arm name, with one entry per seed

DISTANCE_TITLE = "Pointer errors by grid distance, given the true grid"
DISTANCE_COLUMNS = ("d = 1", "d = 2", "d >= 3")
_MIN_JITTER, _MAX_JITTER = 0.02, 0.09  # the standard deviation of a box's edges, in text heights


def evaluate_runs(workdir: Path, tables: Sequence[LabelledTable]) -> Results:
    """Evaluates the model of every arm and seed, on the same line boxes with random errors like OCR's.

    Args:
        workdir: the experiment's directory.
        tables: the labeled test tables.

    Raises:
        ValueError: if training is not finished, or a table cannot be read.
    """
    record = read_finished_record(workdir)  # a missing key means the defaults
    study = build_config(StudyConfig, record.get("study", {}))
    arms = study.select_arms(PointerLoss(**record.get("gap", {})))
    architecture = ModelBundle.load(get_model_path(workdir, study.arms[0], 0)).architecture
    shapes = [BucketShape(*shape) for shape in record["settings"]["data.shapes"]]
    rng = np.random.default_rng(0)
    tables = [_simulate_ocr_boxes(table.cropped(), rng) for table in tables]
    batches, probe = list(_iterate_batches(tables, architecture, shapes)), _build_probe(architecture, arms)
    results: Results = defaultdict(list)
    for arm_index, arm in enumerate(arms):
        for seed in range(study.seeds):
            model = ModelBundle.load(get_model_path(workdir, arm, seed))
            params = jax.device_put(model.params)
            outputs = (jax.device_get(probe(params, arm_index, batch)) for batch in batches)
            results[arm].append(
                _stack_metrics(_count_pointer_errors(*output) for output in outputs)
                | _stack_metrics(_score_end_to_end(model, tables))
            )
    return results


def _simulate_ocr_boxes(table: LabelledTable, rng: np.random.Generator) -> LabelledTable:
    lines = table.in_lines()
    deviation = rng.uniform(_MIN_JITTER, _MAX_JITTER) * lines.boxes.compute_text_height()
    bounds = lines.boxes.bounds + rng.normal(0, deviation, lines.boxes.bounds.shape).astype(np.float32)
    bounds[:, 2:] = np.maximum(bounds[:, 2:], bounds[:, :2])
    return replace(
        lines, table=lines.table.collapse_redundant_lines(), boxes=replace(lines.boxes, bounds=bounds)
    )


def _stack_metrics(table_metrics: Iterable[TableMetrics]) -> RunMetrics:
    metrics = list(table_metrics)
    return {
        title: {column: np.array([table[title][column] for table in metrics]).T for column in columns}
        for title, columns in metrics[0].items()
    }


def _score_end_to_end(model: ModelBundle, tables: Sequence[LabelledTable]) -> Iterator[TableMetrics]:
    """Scores the network's own grid and pointers, without the recognizer's corrections."""
    structures = Engine(model).predict_structures((load_grayscale(t.image), t.boxes) for t in tables)
    for score in map(score_structure, structures, tables):
        yield {
            "Scores with the predicted grid": {
                "TEDS": (score.teds, 1),
                "TEDS-Struct": (score.teds_struct, 1),
                "Position accuracy": (score.right_cells, score.cells),
            }
        }


def _count_pointer_errors(outputs: PointerOutputs, gradients: np.ndarray) -> TableMetrics:
    """Summarizes one table's teacher-forced outputs, in which every error is due to the pointer."""
    logits, labels, positions, cell_mask, box_mask = (np.asarray(values)[0] for values in outputs)
    pointers = np.where(cell_mask[None], logits, -np.inf).argmax(axis=-1)
    errors = _group_by_distance(pointer_errors_by_distance(pointers, labels, positions, box_mask))
    shares = _group_by_distance(gradient_share_by_distance(gradients[0], labels, positions, box_mask))
    box_count, cell_count = int(box_mask.sum()), int(cell_mask.sum())
    is_wrong = box_mask & (pointers != labels)
    correct_count = box_count - int(is_wrong.sum())
    wrong_cell_count = len(np.union1d(pointers[is_wrong], labels[is_wrong]))
    return {
        "Scores given the true grid": {
            "Pointer accuracy": (correct_count, box_count),
            "Position accuracy": (cell_count - wrong_cell_count, cell_count),
        },
        "Pointer accuracy by cell count, given the true grid": {
            name: (correct_count, box_count) if cell_count in sizes else (0, 0)
            for name, sizes in SIZE_GROUPS.items()
        },
        DISTANCE_TITLE: {column: (count, box_count) for column, count in errors.items()},
        "Mean share of the gradient on negatives": {column: (share, 1) for column, share in shares.items()},
    }


def _group_by_distance(values: Mapping[int, float]) -> dict[str, float]:
    sums = dict.fromkeys(DISTANCE_COLUMNS, 0.0)
    for distance, value in values.items():
        sums[DISTANCE_COLUMNS[min(distance, len(DISTANCE_COLUMNS)) - 1]] += value
    return sums


def _build_probe(
    architecture: NetworkConfig, arms: Arms
) -> Callable[[Any, int, Batch], tuple[PointerOutputs, Array]]:
    """Returns a function that computes the pointer's outputs, and the gradient of an arm's loss on them."""

    def probe_table(params: Any, arm_index: Array, table: Batch) -> tuple[PointerOutputs, Array]:
        _, outputs = run_teacher_forcing(build_network(architecture, params), *table, None)
        compute_gradient = jax.grad(
            lambda logits: compute_arm_loss(arms, arm_index, outputs._replace(logits=logits)).sum()
        )
        return outputs, compute_gradient(outputs.logits)

    return jax.jit(jax.vmap(probe_table, (None, None, 0)))


def _iterate_batches(
    tables: Sequence[LabelledTable], architecture: NetworkConfig, shapes: Sequence[BucketShape]
) -> Iterator[Batch]:
    """Yields one batch per table, in a training bucket. A table that fits no bucket is truncated by rows."""
    samples = [create_sample(table, architecture.density) for table in tables]
    sizes = np.array([measure_sample(sample) for sample in samples])
    for sample, index in zip(samples, assign_shapes(sizes, shapes), strict=True):
        yield create_word_batch([sample], shapes[index])
