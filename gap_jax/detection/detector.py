"""Runs the table detector on one page at a time."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from core_jax.backend.executable_cache import CachedExecutable
from core_jax.distributed.mesh import DataParallel
from gap_jax.bundle import SOURCE_HASH
from gap_jax.detection.features import MAX_SIDE, compute_features
from gap_jax.detection.network import OUTPUT_STRIDE, DetectorBundle, compute_logits
from gap_jax.detection.regions import decode_regions, snap_to_graphics
from gap_jax.imaging.glyphs import Glyphs

_BUCKET_SIDES = 384, MAX_SIDE  # feature pixels; each is compiled separately
# Padding on all sides, so that a table can touch the image's edge and still have a boundary.
_MARGIN = 16


class TableDetector:
    def __init__(self, model: DetectorBundle) -> None:
        def predict(params: Any, maps: jax.Array) -> jax.Array:
            return jax.nn.sigmoid(compute_logits(model.architecture, params, maps[None])[0])

        self._sharding = DataParallel.from_devices(jax.local_devices()[:1])
        self._params = self._sharding.replicate(model.params)
        self._size_multiple = model.architecture.size_multiple
        cache_key = "table detector", model.architecture, SOURCE_HASH
        self._executable = CachedExecutable(predict, cache_key, self._sharding.mesh)

    def detect_tables(self, image: Image.Image, glyphs: Glyphs) -> Float[np.ndarray, "table 4"]:
        """Returns the x0, y0, x1, y1 in pixels of each table on an upright grayscale page."""
        maps, scale = compute_features(image, glyphs.height)
        regions = self.predict_regions(maps) / np.tile(scale, (1, 2))
        return snap_to_graphics(regions, glyphs.graphics, glyphs.height).clip(0, [image.size * 2])

    def predict_regions(
        self, maps: UInt8[np.ndarray, "height width channel"]
    ) -> Float[np.ndarray, "table 4"]:
        """Returns the tables in `PageFeatures.maps`, in feature pixels."""
        height, width = (side + 2 * _MARGIN for side in maps.shape[:2])
        side = _BUCKET_SIDES[0] if max(height, width) <= _BUCKET_SIDES[0] else _BUCKET_SIDES[1] + 2 * _MARGIN
        side += -side % self._size_multiple
        padded = np.pad(maps, [*((_MARGIN, side - _MARGIN - size) for size in maps.shape[:2]), (0, 0)])
        probabilities = np.asarray(self._executable(self._params, self._sharding.replicate(padded)))
        return decode_regions(probabilities[: height // OUTPUT_STRIDE, : width // OUTPUT_STRIDE]) - _MARGIN
