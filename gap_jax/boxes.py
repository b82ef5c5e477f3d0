"""Text boxes and their reading order."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gap_jax.writing_systems import (
    LEFT_TO_RIGHT,
    RIGHT_TO_LEFT,
    compute_logical_order,
    get_direction,
    is_unspaced,
    is_wide_punctuation,
)

_MIN_SPACE_WIDTH = 0.2  # in text heights


@dataclass(frozen=True, eq=False)
class Boxes:
    """Words or lines of text, in no particular order.

    Attributes:
        bounds: `[n, 4]`, each box's x0, y0, x1, y1 in pixels from the image's top left corner.
        texts: each box's text.
        confidences: `[n]`, the probability that each text is correct, or None if the texts are not from OCR.
    """

    bounds: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 4), np.float32))
    texts: tuple[str, ...] = ()
    confidences: NDArray[np.float32] | None = None

    def __post_init__(self) -> None:
        bounds = np.asarray(self.bounds, np.float32)
        bounds = bounds if bounds.size else bounds.reshape(0, 4)
        if bounds.shape != (len(self.texts), 4):
            raise ValueError(
                f"bounds must have shape ({len(self)}, 4) for {len(self)} texts, got {bounds.shape}"
            )
        object.__setattr__(self, "bounds", bounds)
        object.__setattr__(self, "texts", tuple(self.texts))

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def centres(self) -> NDArray[np.float32]:
        """`[n, 2]`, the x and y of each box's center."""
        return (self.bounds[:, :2] + self.bounds[:, 2:]) / 2

    def take(self, selection: ArrayLike) -> Self:
        """Returns the boxes that `selection`, an array of indices or a boolean mask, selects."""
        indices = np.arange(len(self))[np.asarray(selection)] if np.size(selection) else np.zeros(0, int)
        confidences = None if self.confidences is None else self.confidences[indices]
        return type(self)(self.bounds[indices], tuple(self.texts[index] for index in indices), confidences)

    def compute_text_height(self) -> float:
        """Returns the median height of the boxes, or 1 if there are none."""
        return max(float(np.median(self.bounds[:, 3] - self.bounds[:, 1])), 1e-3) if len(self) else 1.0


def compute_union(bounds: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns the smallest rectangle that contains all of `bounds`, which is `[n, 4]`."""
    return np.concatenate([bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)])


def is_inside(points: NDArray[np.float32], region: ArrayLike) -> NDArray[np.bool_]:
    """Returns whether each of `[n, 2]` points is in the rectangle `region`."""
    low, high = np.reshape(region, (2, 1, 2))
    return ((points >= low) & (points <= high)).all(axis=1)


def group_text_lines(boxes: Boxes, indices: Iterable[int]) -> list[list[int]]:
    """Groups the boxes at `indices` into lines, top to bottom, and sorts each line left to right."""
    bounds = {index: boxes.bounds[index].tolist() for index in indices}
    if len(bounds) < 2:
        return [list(bounds)] if bounds else []
    lines: list[list[int]] = []
    # A line's vertical extent is that of its widest box: superscripts are raised, and bullets can be tall.
    top = bottom = max_width = 0.0
    for index in sorted(
        bounds, key=lambda index: (bounds[index][1] + bounds[index][3], bounds[index], boxes.texts[index])
    ):
        x0, y0, x1, y1 = bounds[index]
        if not lines or min(bottom, y1) - max(top, y0) < 0.4 * min(bottom - top, y1 - y0):
            lines.append([])
        if not lines[-1] or x1 - x0 > max_width:
            top, bottom, max_width = y0, y1, x1 - x0
        lines[-1].append(index)
    return [sorted(line, key=lambda index: bounds[index][0]) for line in lines]


def group_reading_lines(boxes: Boxes, indices: Iterable[int]) -> list[list[int]]:
    """Like `group_text_lines`, with each line in the reading order of its script.

    If the boxes at `indices` mix directions, the base direction is that of most letters in all of `boxes`.
    """
    lines = group_text_lines(boxes, indices)
    texts = [boxes.texts[index] for line in lines for index in line]
    if all(map(str.isascii, texts)) or RIGHT_TO_LEFT not in (directions := set(map(get_direction, texts))):
        return lines
    base_direction = get_direction("".join(boxes.texts)) if LEFT_TO_RIGHT in directions else RIGHT_TO_LEFT
    orders = (compute_logical_order([boxes.texts[index] for index in line], base_direction) for line in lines)
    return [[line[position] for position in order] for line, order in zip(lines, orders, strict=True)]


def group_boxes_by_cell(cell_indices: ArrayLike, cell_count: int) -> list[list[int]]:
    """Returns the box indices of each cell. Boxes with a negative cell index are omitted."""
    boxes_by_cell: list[list[int]] = [[] for _ in range(cell_count)]
    for index, cell_index in enumerate(np.asarray(cell_indices).tolist()):
        if cell_index >= 0:
            boxes_by_cell[cell_index].append(index)
    return boxes_by_cell


def join_texts(boxes: Boxes, indices: Iterable[int]) -> str:
    """Joins the texts of the boxes at `indices`, in that order, with a space where the script has one."""
    parts: list[str] = []
    previous_index = 0
    for index in indices:
        if text := " ".join(boxes.texts[index].split()):
            if parts and _needs_space(parts[-1][-1], text[0], boxes, previous_index, index):
                parts.append(" ")
            parts.append(text)
            previous_index = index
    return "".join(parts)


def _needs_space(before: str, after: str, boxes: Boxes, previous_index: int, index: int) -> bool:
    """Decides whether a space separates the characters `before` and `after`, which are in two boxes."""
    if not (is_unspaced(before) or is_unspaced(after)):
        return True
    if is_wide_punctuation(before) or is_wide_punctuation(after):
        return False
    if len(group_text_lines(boxes, (previous_index, index))) > 1:  # as for a segment break in CSS Text
        return not (is_unspaced(before) and is_unspaced(after))
    (_, previous_y0, previous_x1, previous_y1), (x0, y0, _, y1) = boxes.bounds[[previous_index, index]]
    return bool(x0 - previous_x1 >= _MIN_SPACE_WIDTH * max(previous_y1 - previous_y0, y1 - y0))


def build_cell_texts(boxes: Boxes, cell_indices: ArrayLike, cell_count: int) -> list[str]:
    """Returns each cell's text, with its boxes in a reading order that does not depend on their indices."""
    return [
        join_texts(boxes, (index for line in group_reading_lines(boxes, box_indices) for index in line))
        for box_indices in group_boxes_by_cell(cell_indices, cell_count)
    ]
