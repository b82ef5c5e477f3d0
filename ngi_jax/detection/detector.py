"""`LineDetector`, which finds the scale and the orientation of a page, and then its lines."""

import math
import os
from functools import cache, partial
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float
from PIL import Image

from core_jax.backend.executable_cache import CachedExecutable
from core_jax.backend.policy import get_policy
from core_jax.distributed.mesh import DataParallel
from core_jax.nn.segmentation import SegmentationConfig
from ngi_jax.detection import maps
from ngi_jax.detection.decoding import CoreCells, decode_lines, find_core_cells
from ngi_jax.detection.line import DetectedLine
from ngi_jax.detection.network import SOURCE_HASH, DetectorBundle, predict_maps
from ngi_jax.detection.ordering import sort_lines
from ngi_jax.detection.orientation import find_densest_point, find_quarter_turns, is_upright
from ngi_jax.detection.tiling import TILE_SHAPES, predict_in_tiles

_MAX_PASS_COUNT = 3
_MAX_FIRST_SCALE, _MAX_SCALE = 1.0, 4.0
_MAX_PIXELS = 12_000_000  # of the network's input
_MAX_FIRST_ASPECT_RATIO = 2  # a longer image is tiled rather than reduced to the first tile's length
_HEIGHT_RANGE = (21.0, 42.0)  # pixels; a median line height outside it calls for another pass
_TARGET_HEIGHT = 29.0  # above the nominal height, because a small height is overestimated
_MIN_CELL_COUNT = 6  # with fewer core cells, the page has no measurable line height
_RETRY_SCALE = 0.35  # relative to a first pass that finds nothing, in case the writing is very large


class _View(NamedTuple):
    """A transformation of the page: it is scaled, and then turned counterclockwise."""

    scale: float
    quarter_turns: int = 0


class LineDetector:
    """Detects the text lines of page images.

    Args:
        model: the trained network.
    """

    def __init__(self, model: DetectorBundle) -> None:
        self._cell_size = model.architecture.patch_size
        self._params = jax.device_put(model.params, jax.local_devices()[0])
        self._executable = _get_executable(model.architecture, get_policy())

    @classmethod
    def load(cls, model: str | os.PathLike[str] = "shipped") -> Self:
        """Loads a detector.

        Args:
            model: "shipped" for the pretrained detector, a model file or a run directory.

        Raises:
            OSError: `model` cannot be read.
            ValueError: `model` is corrupt, or is not a line detector.
        """
        return cls(DetectorBundle.load(model))

    def detect(self, image: Image.Image, include_marks: bool = False) -> list[DetectedLine]:
        """Detects the lines of a page, or of a part of one.

        Args:
            image: a grayscale image (mode L) of any size and orientation.
            include_marks: whether to lower the thresholds so that ditto marks and single digits are found,
                which also finds more stains.

        Returns:
            The lines in reading order, in pixels of `image`. A blank page has none.

        Raises:
            ValueError: `image` does not have mode L.
        """
        if image.mode != "L":
            raise ValueError(f"image.mode must be 'L', got {image.mode!r}; use image.convert('L')")
        view = _View(_compute_first_scale(image.size))
        for pass_index in range(_MAX_PASS_COUNT):
            outputs, matrix = self._predict_view(image, view)
            cells = find_core_cells(outputs, self._cell_size)
            if pass_index == _MAX_PASS_COUNT - 1:
                break
            if len(cells.indices) < _MIN_CELL_COUNT:
                next_view = view if pass_index else _View(view.scale * _RETRY_SCALE)
            else:
                next_view = view._replace(scale=_correct_scale(view.scale, cells, image.size))
                if not is_upright(cells):
                    center = find_densest_point(cells) @ matrix[:2] + matrix[2]
                    turns = find_quarter_turns(self._predict, self._cell_size, image, center, next_view.scale)
                    next_view = next_view._replace(quarter_turns=turns)
            if next_view == view:
                break
            view = next_view

        def map_to_image(points: np.ndarray) -> np.ndarray:
            return (points @ matrix[:2] + matrix[2:]).clip(0, [image.size])

        return [
            DetectedLine(map_to_image(line.baseline), map_to_image(line.polygon), line.region)
            for line in sort_lines(decode_lines(outputs, self._cell_size, include_marks))
        ]

    def _predict(self, pixels: Float[np.ndarray, "height width"]) -> np.ndarray:
        return predict_in_tiles(
            lambda tile: np.asarray(self._executable(self._params, tile[None]))[0], pixels, self._cell_size
        )

    def _predict_view(self, image: Image.Image, view: _View) -> tuple[np.ndarray, Float[np.ndarray, "3 2"]]:
        """Returns the maps of `view`, and the affine matrix from its (x, y, 1) to the image's (x, y)."""
        size = [max(1, round(side * view.scale)) for side in image.size]
        resized = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=1.5)
        pixels = np.rot90(maps.normalize_contrast(resized), view.quarter_turns)
        outputs = self._predict(pixels)
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * [image.size]
        origin, right, _, bottom = np.roll(corners, -view.quarter_turns, axis=0)
        return outputs, np.array(
            [(right - origin) / pixels.shape[1], (bottom - origin) / len(pixels), origin]
        )


@cache
def _get_executable(architecture: SegmentationConfig, policy: object) -> CachedExecutable:
    """Returns one executable for all detectors with `architecture`. `policy` is only part of the key."""
    mesh = DataParallel.from_devices(jax.local_devices()[:1]).mesh
    return CachedExecutable(partial(predict_maps, architecture), (SOURCE_HASH, architecture), mesh)


def _compute_first_scale(size: tuple[int, int]) -> float:
    """Returns the scale at which a page fits one tile. A tall strip, such as a receipt, takes several."""
    width, height = size
    long_side = max(width, min(height, _MAX_FIRST_ASPECT_RATIO * width))
    scale = min(max(TILE_SHAPES[0]) / long_side, min(TILE_SHAPES[0]) / min(size), _MAX_FIRST_SCALE)
    return min(scale, _compute_max_scale(size))


def _compute_max_scale(size: tuple[int, int]) -> float:
    return min(_MAX_SCALE, math.sqrt(_MAX_PIXELS / math.prod(size)))


def _correct_scale(scale: float, cells: CoreCells, size: tuple[int, int]) -> float:
    """Returns a scale at which the lines of `cells`, found at `scale`, have about the nominal height."""
    height = float(np.median(cells.heights))
    if _HEIGHT_RANGE[0] <= height <= _HEIGHT_RANGE[1]:
        return scale
    return min(scale * _TARGET_HEIGHT / height, _compute_max_scale(size))
