"""Runs the network over an image of any size, in tiles of a few fixed shapes."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np
from jaxtyping import Float

from ngi_jax.detection import maps

TILE_SHAPES = ((1024, 768), (768, 1024), (384, 768))  # (height, width); each is compiled when first used
_MARGIN = 32  # pixels; predictions this close to an edge between two tiles are discarded


def predict_in_tiles(
    predict: Callable[[np.ndarray], np.ndarray], pixels: Float[np.ndarray, "height width"], cell_size: int
) -> Float[np.ndarray, "rows columns channel"]:
    """Returns the maps of `pixels`, given `predict`, which maps one tile to its maps."""

    def compute_starts(tile_shape: tuple[int, int]) -> list[range]:
        return [
            range(0, max(1, side - 2 * _MARGIN), tile_side - 2 * _MARGIN)
            for side, tile_side in zip(pixels.shape, tile_shape, strict=True)
        ]

    height, width = min(TILE_SHAPES, key=lambda shape: math.prod([*shape, *map(len, compute_starts(shape))]))
    tops, lefts = compute_starts((height, width))
    padded = np.zeros((tops[-1] + height, lefts[-1] + width), np.float32)
    padded[: pixels.shape[0], : pixels.shape[1]] = pixels
    outputs = np.empty((*(side // cell_size for side in padded.shape), maps.CHANNEL_COUNT), np.float32)
    for top, left in product(tops, lefts):
        row, column = (_MARGIN // cell_size if start else 0 for start in (top, left))
        tile = predict(padded[top : top + height, left : left + width])
        region = outputs[top // cell_size :, left // cell_size :]
        region[row : tile.shape[0], column : tile.shape[1]] = tile[row:, column:]
    return outputs[: -(-pixels.shape[0] // cell_size), : -(-pixels.shape[1] // cell_size)]
