"""The `Task` implementation for line detection."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grain
import jax
import numpy as np
from flax import nnx
from jax import Array

from core_jax.io.record_source import RecordSource
from core_jax.nn.params import get_params
from core_jax.nn.segmentation import SegmentationNetwork
from ngi_jax.detection import maps
from ngi_jax.detection.detector import LineDetector
from ngi_jax.detection.metrics import count_matches, summarize_counts
from ngi_jax.detection.network import DetectorBundle, predict_maps
from ngi_jax.detection.training.augment import sample_crop
from ngi_jax.detection.training.config import ExperimentConfig
from ngi_jax.detection.training.loss import compute_loss
from ngi_jax.detection.training.records import decode_page

type Batch = tuple[np.ndarray, np.ndarray]  # the crops and their targets


@dataclass(frozen=True)
class _BatchBuilder:
    """Maps a step to this host's rows of its batch."""

    sources: Sequence[RecordSource]
    probabilities: Sequence[float]
    crop_shape: tuple[int, int]
    cell_size: int
    rows: range
    seed: int

    def __call__(self, step: int) -> Batch:
        crops = []
        for row in self.rows:
            rng = np.random.default_rng([self.seed, step, row])
            source = self.sources[rng.choice(len(self.sources), p=self.probabilities)]
            page, contours = decode_page(source[int(rng.integers(len(source)))])
            crops.append(sample_crop(page, contours, self.crop_shape, self.cell_size, rng))
        images, targets = map(np.stack, zip(*crops, strict=True))
        return images, targets


class DetectionTask:
    """Trains the line detector. See `core_jax.training.trainer.Task` for the methods.

    Args:
        experiment: the config, with `data.batch_size` resolved.
        sources: the training pages of each collection.
        probabilities: the probability of drawing from each of `sources`.
        validation: the validation pages.
        init: the detector to start from, if any.
    """

    unit = "crops"
    constants = ()

    def __init__(
        self,
        experiment: ExperimentConfig,
        sources: Sequence[RecordSource],
        probabilities: Sequence[float],
        validation: RecordSource,
        init: DetectorBundle | None = None,
    ) -> None:
        self._experiment, self._init, self._validation = experiment, init, validation
        self._sources, self._probabilities = sources, probabilities

    def initial_params(self, key: Array) -> Any:
        if self._init:
            return self._init.params
        return get_params(SegmentationNetwork(self._experiment.model, 1, maps.CHANNEL_COUNT, nnx.Rngs(key)))

    def batches(self, seed: int) -> grain.MapDataset:
        data, cell_size = self._experiment.data, self._experiment.model.patch_size
        assert data.batch_size
        rows = range(jax.process_index(), data.batch_size, jax.process_count())
        builder = _BatchBuilder(self._sources, self._probabilities, data.crop_shape, cell_size, rows, seed)
        return grain.MapDataset.range(sys.maxsize).map(builder)

    def loss(self, params: Any, constants: Any, batch: Any, key: Array) -> tuple[Array, dict[str, Array]]:
        images, targets = batch
        return compute_loss(predict_maps(self._experiment.model, params, images), targets)

    def validate(self, params: Any) -> dict[str, float]:
        detector, counts = LineDetector(DetectorBundle(self._experiment.model, params)), []
        for index in range(len(self._validation)):
            image, contours = decode_page(self._validation[index])
            detections = [line.polygon for line in detector.detect(image)]
            counts.append(count_matches([contour.reshape(-1, 2) for contour in contours], detections))
        return summarize_counts(counts)

    def export(self, params: Any, path: Path) -> None:
        DetectorBundle(self._experiment.model, params).save(path)
