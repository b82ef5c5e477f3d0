"""The `Task` implementation for table detection."""

from functools import partial
from pathlib import Path
from typing import Any

import grain
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array

from core_jax.io.record_source import RecordSource
from core_jax.nn.params import get_params
from core_jax.nn.segmentation import SegmentationNetwork
from gap_jax.detection.detector import TableDetector
from gap_jax.detection.network import DetectorBundle, compute_logits, get_network_args
from gap_jax.detection.regions import compute_areas, compute_intersections
from gap_jax.detection.training.config import DetectorExperimentConfig
from gap_jax.detection.training.samples import decode_sample, sample_crop

_BOUNDARY_WEIGHT = 2.0
_MIN_IOU = 0.8


class DetectionTask:
    """Trains the table detector. See `core_jax.training.trainer.Task` for the methods.

    Args:
        experiment: the config, with `data.batch_size` resolved.
        training: the training pages. Every host has all of them.
        validation: the validation pages.
        init: the model to start from, if any.
    """

    unit = "pages"
    constants = ()

    def __init__(
        self,
        experiment: DetectorExperimentConfig,
        training: RecordSource,
        validation: RecordSource,
        init: DetectorBundle | None = None,
    ) -> None:
        self.experiment, self.init = experiment, init
        self._training, self._validation = training, validation

    def initial_params(self, key: Array) -> Any:
        if self.init:
            return self.init.params
        return get_params(SegmentationNetwork(*get_network_args(self.experiment.model), nnx.Rngs(key)))

    def batches(self, seed: int) -> grain.MapDataset:
        data = self.experiment.data
        assert data.batch_size is not None
        batch_size = -(-data.batch_size // jax.device_count()) * jax.local_device_count()
        build = partial(_build_batch, self._training, batch_size, data.crop_size, (seed, jax.process_index()))
        return grain.MapDataset.range(np.iinfo(np.int32).max).map(build)

    def loss(self, params: Any, constants: Any, batch: Any, key: Array) -> tuple[Array, dict[str, Array]]:
        maps, targets = batch
        losses = optax.sigmoid_binary_cross_entropy(
            compute_logits(self.experiment.model, params, maps), targets
        )
        inside_loss, boundary_loss = jnp.mean(losses, axis=(0, 1, 2))
        return inside_loss + _BOUNDARY_WEIGHT * boundary_loss, {
            "inside": inside_loss,
            "boundary": boundary_loss,
        }

    def validate(self, params: Any) -> dict[str, float]:
        """Matches predicted and labeled tables at an intersection over union of `_MIN_IOU`."""
        detector = TableDetector(DetectorBundle(self.experiment.model, params))
        counts = np.zeros(3)
        for index in range(len(self._validation)):
            maps, expected = decode_sample(self._validation[index])
            predicted = detector.predict_regions(maps)
            intersections = compute_intersections(predicted, expected)
            unions = compute_areas(predicted)[:, None] + compute_areas(expected)[None] - intersections
            counts += (intersections >= _MIN_IOU * unions).any(axis=0).sum(), len(predicted), len(expected)
        match_count, predicted_count, expected_count = counts.tolist()
        return {
            "error": 1 - 2 * match_count / max(predicted_count + expected_count, 1),
            "precision": match_count / max(predicted_count, 1),
            "recall": match_count / max(expected_count, 1),
        }

    def export(self, params: Any, path: Path) -> None:
        DetectorBundle(self.experiment.model, params).save(path)


def _build_batch(
    source: RecordSource, batch_size: int, crop_size: int, seeds: tuple[int, ...], step: int
) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng([*seeds, step])
    payloads = source.read(rng.integers(len(source), size=batch_size))
    maps, targets = zip(
        *(sample_crop(decode_sample(payload), crop_size, rng) for payload in payloads), strict=True
    )
    return np.stack(maps), np.stack(targets)
