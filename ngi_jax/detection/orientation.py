"""Finds the quarter turn that makes a page upright.

The predicted direction is biased towards upright text, so its value in one orientation is weak evidence.
Comparing the same patch in all four orientations cancels that bias.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from PIL import Image
from scipy.spatial import KDTree

from ngi_jax.detection import maps
from ngi_jax.detection.decoding import CoreCells, find_core_cells
from ngi_jax.detection.tiling import TILE_SHAPES

_PATCH_SIDE = min(TILE_SHAPES[-1])  # two patches fill the smallest tile
_MIN_UPRIGHT_SCORE = 0.85  # a page with a lower score has its orientations compared
_TURN_PENALTY = 0.1  # a page is turned only if that raises its score by more than this
_MIN_TURNED_SCORE = 0.3  # lower scores are noise, such as those of a stain
_PRIOR_CELL_COUNT = 30  # shrinks the score of a patch with little text towards 0
_MAX_SAMPLE_COUNT = 300


def is_upright(cells: CoreCells) -> bool:
    """Returns whether the predicted directions of `cells` leave no doubt that the page is upright."""
    return _compute_upright_score(cells) >= _MIN_UPRIGHT_SCORE


def find_densest_point(cells: CoreCells) -> Float[np.ndarray, " 2"]:
    """Returns the center of the cell that has the most text in a patch around it."""
    points = cells.centers[:: len(cells.centers) // _MAX_SAMPLE_COUNT + 1]
    return points[KDTree(points).query_ball_point(points, _PATCH_SIDE / 2, return_length=True).argmax()]


def find_quarter_turns(
    predict: Callable[[np.ndarray], np.ndarray],
    cell_size: int,
    image: Image.Image,
    center: Float[np.ndarray, " 2"],
    scale: float,
) -> int:
    """Returns the number of counterclockwise quarter turns that makes `image` upright.

    Args:
        predict: maps normalized pixels to the network's maps.
        cell_size: the side of a cell of those maps, in pixels.
        image: the page.
        center: the (x, y) center of the patch to compare, in pixels of `image`.
        scale: the scale at which the lines of `image` have about the nominal height.
    """
    sides = np.minimum(_PATCH_SIDE / scale, image.size)
    corner = np.clip(center - sides / 2, 0, image.size - sides)
    size = np.rint(sides * scale).clip(1).astype(int).tolist()
    box = (*corner, *np.minimum(corner + sides, image.size))
    patch = maps.normalize_contrast(image.resize(size, Image.Resampling.BILINEAR, box, reducing_gap=1.5))
    patch = np.pad(patch, [(0, _PATCH_SIDE - side) for side in patch.shape])
    scores = [
        _compute_upright_score(find_core_cells(outputs, cell_size))
        for pair in ((0, 1), (2, 3))
        for outputs in np.hsplit(predict(np.hstack([np.rot90(patch, turns) for turns in pair])), 2)
    ]
    scores[0] = max(scores[0] + _TURN_PENALTY, _MIN_TURNED_SCORE)
    return int(np.argmax(scores))


def _compute_upright_score(cells: CoreCells) -> float:
    return float(cells.directions[:, 0].sum() / (len(cells.directions) + _PRIOR_CELL_COUNT))
