"""The samples of a batch as flat arrays, so that the NumPy call count is independent of the batch size.

Boxes and cells are concatenated, each with the index of its table, and are always sorted by that index. A
"line" is a row (`axis` 0) or a column (`axis` 1); arrays of lines are padded to the longest table.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Int8, Shaped, UInt8

from gap_jax.data.samples import Sample
from gap_jax.preprocessing import compute_text_heights


class BoxArrays(NamedTuple):
    """The per-box fields of `Sample`. `cell_index` indexes `CellArrays`, and is -1 for a box in no cell."""

    table_index: Int[np.ndarray, " box"]
    cell_index: Int[np.ndarray, " box"]
    bounds: Float[np.ndarray, "box 4"]
    text_features: UInt8[np.ndarray, "box feature"]
    granularity: Int[np.ndarray, " box"]
    extenders: Bool[np.ndarray, "box 2"]


class CellArrays(NamedTuple):
    table_index: Int[np.ndarray, " cell"]
    first: Int[np.ndarray, "cell 2"]  # row and column
    last: Int[np.ndarray, "cell 2"]


class SampleBatch(NamedTuple):
    """Concatenated samples.

    Attributes:
        grid_size: the row count and column count of each table.
        aspect_ratio: see `ScaledTable.aspect_ratio`.
        images: the unwarped images; `warps` are applied when they are cropped.
        image_size: the height and width after `warps`.
        warps: for each axis, None or the knots (new, old) of a piecewise linear map of pixel coordinates.
    """

    boxes: BoxArrays
    cells: CellArrays
    grid_size: Int[np.ndarray, "table 2"]
    header_rows: Int[np.ndarray, " table"]
    aspect_ratio: Float[np.ndarray, " table"]
    images: Sequence[Int8[np.ndarray, "height width"]]
    image_size: Int[np.ndarray, "table 2"]
    warps: Shaped[np.ndarray, "table 2"]

    @property
    def table_count(self) -> int:
        return len(self.images)

    def filter_boxes(self, mask: Bool[np.ndarray, " box"]) -> "SampleBatch":
        return self._replace(boxes=take_rows(self.boxes, mask.nonzero()[0]))

    def replace_bounds(self, bounds: Float[np.ndarray, "box 4"]) -> "SampleBatch":
        return self._replace(boxes=self.boxes._replace(bounds=bounds.astype(np.float32, copy=False)))

    def compute_text_heights(self) -> Float[np.ndarray, " table"]:
        return compute_text_heights(self.boxes.bounds, self.boxes.table_index, self.table_count)

    def get_line_mask(self, axis: int) -> Bool[np.ndarray, "table line"]:
        """Returns False for the padding."""
        return np.arange(self.grid_size[:, axis].max())[None] < self.grid_size[:, axis, None]

    def compute_line_extents(
        self, axis: int, low: np.ndarray, high: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the minimum of `low` and the maximum of `high` over each line's boxes, as `[table, line]`.

        Boxes of cells that span lines are ignored, and a line without boxes gets infinite values.
        """
        indices, shape = self._compute_line_indices(axis)
        lows, highs = compute_segment_ranges(low, high, indices, shape[0] * shape[1] + 1)
        return lows[:-1].reshape(shape), highs[:-1].reshape(shape)

    def find_occupied_lines(self, axis: int) -> Bool[np.ndarray, "table line"]:
        """Returns whether each line has a box of a non-spanning cell, which the network needs."""
        indices, shape = self._compute_line_indices(axis)
        return np.bincount(indices, minlength=shape[0] * shape[1] + 1)[:-1].reshape(shape) > 0

    def find_spanned_borders(
        self, axis: int, cell_mask: np.ndarray | None = None
    ) -> Bool[np.ndarray, "table line"]:
        """Returns whether a cell (of those in `cell_mask`) spans from each line to the next."""
        line_count = self.grid_size[:, axis].max()
        offsets, size = self.cells.table_index * line_count, self.table_count * line_count
        starts, ends = (np.bincount(offsets + end[:, axis], cell_mask, size) for end in self.cells[1:])
        return (starts - ends).cumsum().reshape(self.table_count, -1) > 0

    def _compute_line_indices(self, axis: int) -> tuple[Int[np.ndarray, " box"], tuple[int, int]]:
        """Returns each box's flat index into a `[table, line]` array, and the shape of that array.

        A box that is not in exactly one line gets the size of the array as its index.
        """
        line_count = int(self.grid_size[:, axis].max())
        first, size = self.cells.first[:, axis], self.table_count * line_count
        indices = np.where(
            first == self.cells.last[:, axis], self.cells.table_index * line_count + first, size
        )
        return np.append(indices, size)[self.boxes.cell_index], (self.table_count, line_count)


def concatenate_samples(samples: Sequence[Sample]) -> SampleBatch:
    scaled_tables, cell_indices, granularity, extenders, cells, grid_size, header_rows = zip(
        *samples, strict=True
    )
    images, bounds, text_features, aspect_ratios = zip(*scaled_tables, strict=True)
    table_indices, cell_counts = np.arange(len(samples)), np.array(list(map(len, cells)))
    box_tables, box_cells = table_indices.repeat(list(map(len, cell_indices))), np.concatenate(cell_indices)
    box_cells = np.where(box_cells < 0, -1, box_cells + (cell_counts.cumsum() - cell_counts)[box_tables])
    corners = np.concatenate(cells, dtype=np.intp)
    return SampleBatch(
        BoxArrays(
            box_tables, box_cells, *map(np.concatenate, (bounds, text_features, granularity, extenders))
        ),
        CellArrays(table_indices.repeat(cell_counts), corners[:, :2], corners[:, 2:]),
        np.array(grid_size),
        np.array(header_rows),
        np.array(aspect_ratios),
        images,
        np.array([image.shape for image in images]),
        np.full((len(samples), 2), None, object),
    )


def select_tables(
    mask: Bool[np.ndarray, " table"], if_true: SampleBatch, if_false: SampleBatch
) -> SampleBatch:
    """Returns each table from one of two versions of a batch."""
    if not mask.any():
        return if_false

    def merge_arrays[T: (BoxArrays, CellArrays)](first: T, second: T) -> tuple[T, np.ndarray]:
        concatenated = type(first)(*map(np.concatenate, zip(first, second, strict=True)))
        indices = np.concatenate([mask[first.table_index], ~mask[second.table_index]]).nonzero()[0]
        indices = indices[concatenated.table_index[indices].argsort(kind="stable")]
        return take_rows(concatenated, indices), indices

    cells, sources = merge_arrays(if_true.cells, if_false.cells)
    offset, old_cells = len(if_true.cells.table_index), if_false.boxes.cell_index
    boxes, _ = merge_arrays(
        if_true.boxes, if_false.boxes._replace(cell_index=np.where(old_cells < 0, -1, old_cells + offset))
    )
    return if_true._replace(
        boxes=reindex_cells(boxes, sources, offset + len(if_false.cells.table_index)),
        cells=cells,
        grid_size=np.where(mask[:, None], if_true.grid_size, if_false.grid_size),
        header_rows=np.where(mask, if_true.header_rows, if_false.header_rows),
        aspect_ratio=np.where(mask, if_true.aspect_ratio, if_false.aspect_ratio),
        image_size=np.where(mask[:, None], if_true.image_size, if_false.image_size),
        warps=np.where(mask[:, None], if_true.warps, if_false.warps),
    )


def reindex_cells(boxes: BoxArrays, sources: Int[np.ndarray, " cell"], old_count: int) -> BoxArrays:
    """Remaps `boxes.cell_index` to `take_rows(cells, sources)`, which must include every referenced cell."""
    new_indices = np.full(old_count + 1, -1)
    new_indices[sources] = np.arange(len(sources))
    return boxes._replace(cell_index=new_indices[boxes.cell_index])


def check_lines_kept(original: SampleBatch, changed: SampleBatch, axis: int) -> Bool[np.ndarray, " table"]:
    """Returns whether each line that has a box in `original` still has one in `changed`."""
    before, after = original.find_occupied_lines(axis), changed.find_occupied_lines(axis)
    is_complete = after.sum(axis=1) == changed.grid_size[:, axis]
    return np.asarray(is_complete | (after.any(axis=1) & (after == before).all(axis=1)))


def take_rows[T: (BoxArrays, CellArrays)](arrays: T, indices: Int[np.ndarray, " row"]) -> T:
    fields: list[Any] = [array.take(indices, axis=0) for array in arrays]
    return type(arrays)(*fields)


def compute_segment_ranges(
    low: Float[np.ndarray, " item"],
    high: Float[np.ndarray, " item"],
    segments: np.ndarray,
    segment_count: int,
) -> tuple[Float[np.ndarray, " segment"], Float[np.ndarray, " segment"]]:
    """Returns the minimum of `low` and the maximum of `high` per segment; infinite for an empty segment."""
    lows, highs = np.full(segment_count, np.inf, low.dtype), np.full(segment_count, -np.inf, high.dtype)
    np.minimum.at(lows, segments, low)
    np.maximum.at(highs, segments, high)
    return lows, highs


def expand_counts(counts: Int[np.ndarray, " item"]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pairs (i, j) with j below `counts[i]`, as two arrays."""
    item_indices = np.arange(len(counts)).repeat(counts)
    return item_indices, np.arange(len(item_indices)) - (counts.cumsum() - counts)[item_indices]
