"""Writes the inputs of our training step and of PyTorch's: config, weights, n-grams and images."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from benchmarks.throughput.bench import CONFIG_PATH
from benchmarks.throughput.worker import Job
from core_jax.backend.runtime import enable_compilation_cache, prepare_process
from core_jax.training.config_file import load_config
from lm import END
from ngi_jax.config import parse_config
from ngi_jax.data.augment import augment_batch
from ngi_jax.training import build_task

type _Sample = tuple[np.ndarray, np.ndarray, int]  # an image, its tokens and its n-gram's start state


class AugmentedBatch(NamedTuple):
    """A `PackedBatch` after augmentation: `images` is [strip, height, width], and `starts` and `widths` are
    the fields of its `Segments`."""

    images: Any
    starts: Any
    widths: Any
    labels: Any
    lm_states: Any


def create_writer_job(overrides: Mapping[str, str], output_directory: str, step_count: int) -> Job:
    """Returns a job that writes the inputs of the first `step_count` steps and returns their image count.

    `batch-N.npz` is an `AugmentedBatch` of 8-bit strips. `images.npz` has the same images, unpacked.
    """
    prepare_process(training=True)
    enable_compilation_cache()
    config, directory = load_config(CONFIG_PATH, overrides).to_dict(), Path(output_directory)
    task, trainer_config = build_task(config, 1)
    experiment, key = parse_config(config), jax.random.key(trainer_config.seed)

    @jax.jit
    def augment_step(batch: Any, step: int) -> AugmentedBatch:
        images, segments = augment_batch(batch, experiment.data.augmentation, jax.random.fold_in(key, step))
        return AugmentedBatch(
            (255 * images).round().astype(np.uint8), *segments, batch.labels, batch.lm_states
        )

    def run() -> int:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "experiment.json").write_text(json.dumps(asdict(experiment)))
        task.export(jax.device_get(jax.jit(task.initial_params)(key)), directory / "model.safetensors")
        np.savez(directory / "table.npz", **cast(Any, task.constants)._asdict())
        dataset = task.batches(trainer_config.seed)
        samples: list[_Sample] = []
        for step in range(step_count):
            batch = jax.device_get(augment_step(dataset[step], step))
            np.savez(directory / f"batch-{step}.npz", **batch._asdict())
            samples += unpack_batch(batch)
        save_samples(directory / "images.npz", samples, step_count)
        return len(samples)

    return run


def unpack_batch(batch: AugmentedBatch) -> Iterator[_Sample]:
    """Yields each image of `batch` with its tokens and its n-gram's start state."""
    for strip, starts, widths, labels, lm_states in zip(*batch, strict=True):
        texts = np.split(labels, np.flatnonzero(labels == END) + 1)
        for index in np.flatnonzero(widths):
            yield strip[:, starts[index] : starts[index] + widths[index]], texts[index][:-1], lm_states[index]


def save_samples(path: Path, samples: list[_Sample], step_count: int) -> None:
    """Writes the file that `baselines.wan_step.load_batches` reads."""
    images, texts, lm_states = zip(*samples, strict=True)
    np.savez(
        path,
        images=np.concatenate(images, axis=1),
        widths=[image.shape[1] for image in images],
        tokens=np.concatenate(texts),
        text_lengths=[len(text) for text in texts],
        lm_states=lm_states,
        step_count=step_count,
    )
