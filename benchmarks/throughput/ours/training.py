"""The trainer's step without augmentation, on the files that `step_inputs` writes."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from benchmarks.throughput.ours.step_inputs import AugmentedBatch, unpack_batch
from benchmarks.throughput.worker import Job
from core_jax.backend.runtime import enable_compilation_cache, prepare_process
from core_jax.config import build_config
from core_jax.distributed.mesh import DataParallel
from core_jax.nn.precision import cast_kernels, resolve_precision
from core_jax.training.step import TrainStep, get_compiler_options
from lm import NgramTable
from ngi_jax.bundle import ModelBundle
from ngi_jax.config import ExperimentConfig
from ngi_jax.model.loss import compute_training_loss
from ngi_jax.model.segments import Segments
from ngi_jax.model.wan import build_model


def create_step_job(input_directory: str, step_count: int) -> Job:
    """Returns a job that trains once on each batch, and returns the mean loss per token."""
    experiment, params, host_table, host_batches = _load_inputs(Path(input_directory), step_count)
    token_counts = [sum(len(text) + 1 for _, text, _ in unpack_batch(batch)) for batch in host_batches]
    sharding = DataParallel.from_devices(jax.devices()[:1])
    table, batches = sharding.replicate(host_table), sharding.shard(host_batches)
    optimizer_config = experiment.trainer.optimiser
    step = TrainStep(partial(compute_loss, experiment), optimizer_config, sharding)
    state = step.create_initial_state(params)

    def run() -> dict[str, float]:
        nonlocal state
        losses = []
        for index, batch in enumerate(batches):
            state, scalars = step(state, table, batch, index, optimizer_config.learning_rate)
            losses.append(scalars["loss"])
        jax.block_until_ready(state)
        return {"loss": float(np.average(jax.device_get(losses), weights=token_counts))}

    return run


def create_gradient_job(input_directory: str, output_path: str, precision: str = "auto") -> Job:
    """Returns a job that returns the first batch's loss and writes the gradients to `output_path`."""
    experiment, params, table, (batch,) = _load_inputs(Path(input_directory), 1)
    experiment, precision = disable_randomness(experiment), resolve_precision(precision, training=True)

    def compute_value(params: Any, table: NgramTable, batch: AugmentedBatch) -> Array:
        return compute_loss(experiment, cast_kernels(params, precision), table, batch, jax.random.key(0))[0]

    compute_gradient = jax.jit(jax.value_and_grad(compute_value), compiler_options=get_compiler_options())
    value, gradients = jax.device_get(compute_gradient(params, table, batch))

    def run() -> float:
        leaves = jax.tree.leaves_with_path(gradients)
        arrays = {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
        np.savez(output_path, **arrays)
        return float(value)

    return run


def compute_loss(
    experiment: ExperimentConfig, params: Any, table: NgramTable, batch: AugmentedBatch, key: Array
) -> tuple[Array, dict[str, Array]]:
    model = build_model(experiment.model, table.log_probs.shape[1], params)
    segments = Segments(batch.starts, batch.widths)
    return compute_training_loss(
        model, experiment.loss, table, batch.images / 255, segments, batch.labels, batch.lm_states, key
    )


def disable_randomness(experiment: ExperimentConfig) -> ExperimentConfig:
    """Turns off dropout, token corruption and n-gram noise, whose random bits may depend on the backend."""
    return replace(
        experiment,
        model=replace(experiment.model, decoder=replace(experiment.model.decoder, dropout=0.0)),
        loss=replace(experiment.loss, teacher_errors=0.0, ngram_noise=0.0),
    )


def _load_inputs(
    directory: Path, step_count: int
) -> tuple[ExperimentConfig, Any, NgramTable, list[AugmentedBatch]]:
    prepare_process(training=True)
    enable_compilation_cache()
    return (
        build_config(ExperimentConfig, json.loads((directory / "experiment.json").read_text())),
        ModelBundle.load(directory / "model.safetensors").params,
        NgramTable(**np.load(directory / "table.npz")),
        [AugmentedBatch(**np.load(directory / f"batch-{step}.npz")) for step in range(step_count)],
    )
