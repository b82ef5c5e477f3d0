"""Converts an image and its boxes to the network's input arrays.

Coordinates are in text heights, relative to the boxes' top-left corner. The image is cropped to the boxes and
scaled by the text height, so the inputs are invariant to the image's margin and resolution.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, Int8, UInt8
from PIL import Image

from gap_jax.model.geometry import Inputs

VERSION = 1  # of this module and of `compute_text_features`; stored in model files
_MARGIN = 0.3  # in text heights, around the boxes
_MAX_SIDE = 4096  # in pixels, of a scaled image
_MIN_CONTRAST = 64


class BucketShape(NamedTuple):
    """The padded shape of a table. Each shape is compiled separately."""

    box_count: int
    tag_count: int
    height: int
    width: int


class ScaledTable(NamedTuple):
    image: Int8[np.ndarray, "height width"]  # the background is 0, and darker pixels are positive
    bounds: Float[np.ndarray, "box 4"]  # in pixels of `image`
    text_features: UInt8[np.ndarray, "box text_feature"]
    aspect_ratio: float  # the x scale factor divided by the y scale factor


class PaddedBatch(NamedTuple):
    """The result of `build_padded_batch`.

    Attributes:
        inputs: a batch whose `image` is all zeros, to be filled by `paste_crop`.
        order: the indices that sort the boxes by table, and then by geometry.
        crop_start: the top-left (x, y) of each image's crop, in pixels.
        crop_end: the bottom-right (x, y).
    """

    inputs: Inputs
    order: Int[np.ndarray, " box"]
    crop_start: Int[np.ndarray, "table 2"]
    crop_end: Int[np.ndarray, "table 2"]


def compute_text_heights(
    bounds: Float[np.ndarray, "box 4"], table_indices: Int[np.ndarray, " box"], table_count: int
) -> Float[np.ndarray, " table"]:
    """Returns the median box height of each table. `table_indices` maps boxes to tables."""
    heights: np.ndarray = bounds[:, 3] - bounds[:, 1]
    heights = heights.clip(min=0.5).astype(np.float32)
    # Positive floats have the same order as their bit patterns.
    keys = np.sort(table_indices.astype(np.int64) << 32 | heights.view(np.int32))
    counts = np.bincount(table_indices, minlength=table_count)
    medians = keys.take(counts.cumsum() - counts + counts // 2, mode="clip")
    return medians.astype(np.int32).view(np.float32).astype(np.float64)


def scale_table(
    image: Image.Image, bounds: np.ndarray, text_features: np.ndarray, density: tuple[float, float]
) -> ScaledTable:
    """Crops an image to its boxes, rescales it, and normalizes its contrast.

    Args:
        image: a grayscale image.
        bounds: `[box, 4]`, x0, y0, x1, y1 in pixels of `image`.
        text_features: `[box, text_feature]`, passed through to the result.
        density: the output's pixels per text height, in x and y.
    """
    text_height = float(compute_text_heights(bounds, np.zeros(len(bounds), int), 1)[0])
    corners = bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)
    low, high = _add_margin(*corners, np.full(2, _MARGIN * text_height), np.array(image.size))
    size = np.clip(np.rint((high - low) * density / text_height), 1, _MAX_SIDE).astype(int)
    pixels = np.asarray(image.resize(tuple(size), Image.Resampling.BILINEAR, (*low, *high)), np.float32)
    background = np.median(pixels[::2, ::2])
    foreground = background - pixels if background >= 100 else pixels - background
    foreground *= 127 / max(float(np.abs(foreground).max()), _MIN_CONTRAST)
    scale = size / (high - low)
    scaled_bounds = (bounds.reshape(-1, 2) - low) * scale
    return ScaledTable(
        foreground.astype(np.int8),
        scaled_bounds.reshape(-1, 4).astype(np.float32),
        text_features,
        scale[0] / scale[1],
    )


def pad_to_bucket(table: ScaledTable, shape: BucketShape) -> tuple[Inputs, np.ndarray]:
    """Returns `table` padded to `shape` with its boxes sorted by geometry, and the sorting permutation."""
    table_indices, image_sizes = np.zeros(len(table.bounds), int), np.array([table.image.shape[::-1]])
    batch, order, (low,), (high,) = build_padded_batch(
        table.bounds, table.text_features, table_indices, np.array([table.aspect_ratio]), image_sizes, shape
    )
    paste_crop(table.image[low[1] : high[1], low[0] : high[0]], batch.image[0])
    return Inputs(*(array[0] for array in batch)), order


def build_padded_batch(
    bounds: Float[np.ndarray, "box 4"],
    text_features: UInt8[np.ndarray, "box text_feature"],
    table_indices: Int[np.ndarray, " box"],
    aspect_ratios: Float[np.ndarray, " table"],
    image_sizes: Int[np.ndarray, "table 2"],
    shape: BucketShape,
) -> PaddedBatch:
    """Pads the concatenated boxes of several tables to `shape`, and computes each table's crop.

    Args:
        bounds: the concatenated `ScaledTable.bounds`.
        text_features: the concatenated `ScaledTable.text_features`.
        table_indices: each box's table index, in ascending order.
        aspect_ratios: each `ScaledTable.aspect_ratio`.
        image_sizes: the width and height of each `ScaledTable.image`.
        shape: a bucket whose `box_count` is at least that of every table.
    """
    table_count = len(aspect_ratios)
    heights = compute_text_heights(bounds, table_indices, table_count)
    counts = np.bincount(table_indices, minlength=table_count)
    scales = np.stack([heights * aspect_ratios, heights], axis=1)
    starts = np.minimum(counts.cumsum() - counts, len(table_indices) - 1)
    edges = np.ascontiguousarray(bounds.T)
    table_bounds = (
        np.minimum.reduceat(edges[:2], starts, axis=1).T,
        np.maximum.reduceat(edges[2:], starts, axis=1).T,
    )
    low, high = _add_margin(*table_bounds, _MARGIN * scales, image_sizes)
    low, high = np.floor(low + 0.01).astype(int), np.ceil(high - 0.01).astype(int)

    # Quantize to 1/256, so that rounding errors cannot reorder the boxes of one line.
    origins, box_scales = (np.tile(values.T, (2, 1)).take(table_indices, axis=1) for values in (low, scales))
    x0, y0, x1, y1 = corners = np.rint((edges - origins) / box_scales * 256) / 256
    order = np.lexsort((*text_features.T, y0, x0, x0 + x1, y0 + y1, table_indices))
    box_mask = np.arange(shape.box_count)[None] < counts[:, None]
    inputs = Inputs(
        np.zeros((table_count, shape.height, shape.width), np.int8),
        (scales * np.minimum(high - low, [(shape.width, shape.height)]) / (high - low)).astype(np.float32),
        pad_boxes(corners.take(order, axis=1).T.astype(np.float32), box_mask),
        pad_boxes(text_features.take(order, axis=0), box_mask),
        box_mask,
    )
    return PaddedBatch(inputs, order, low, high)


def paste_crop(crop: Int8[np.ndarray, "_ _"], canvas: Int8[np.ndarray, "height width"]) -> None:
    """Copies `crop` to the top left of `canvas`, downscaling each axis that does not fit."""
    height, width = min(crop.shape[0], canvas.shape[0]), min(crop.shape[1], canvas.shape[1])
    if crop.shape != (height, width):
        crop = np.asarray(
            Image.fromarray(crop.astype(np.float32)).resize((width, height), Image.Resampling.BOX)
        )
    canvas[:height, :width] = crop


def pad_boxes(values: np.ndarray, box_mask: Bool[np.ndarray, "table box"], fill_value: int = 0) -> np.ndarray:
    """Returns `[table, box, ...]` with the concatenated `values` where `box_mask` is true."""
    result = np.full((box_mask.size, *values.shape[1:]), fill_value, values.dtype)
    result[box_mask.ravel().nonzero()[0]] = values
    return result.reshape(*box_mask.shape, *values.shape[1:])


def stack_examples[T](examples: Sequence[T]) -> T:
    """Stacks pytrees of arrays along a new leading axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *examples)


def _add_margin(
    low: np.ndarray, high: np.ndarray, margin: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Expands a rectangle by `margin`, clipped to an image of `size` and at least one pixel large."""
    low = np.clip(low - margin, 0, size - 1)
    return low, np.clip(high + margin, low + 1, size)
