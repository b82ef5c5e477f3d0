"""A table image with its text boxes and reference structure."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from core_jax.io.images import ImageSource, UnreadableImage, load_grayscale
from gap_jax.boxes import Boxes, group_boxes_by_cell, group_reading_lines, group_text_lines, join_texts
from gap_jax.imaging.rules import find_rules
from gap_jax.refinement.phrases import group_phrases
from gap_jax.table import Table

Region = tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class LabelledTable:
    """One labeled example.

    Attributes:
        name: identifies the table in its dataset.
        split: `train`, `valid`, `test`, or empty.
        image: the image or its file.
        boxes: text boxes, whose order may leak the cell assignment. Empty if the dataset has only HTML.
        cell_of: `[box]` indices into `table.cells`, with -1 for a box in no cell.
        table: the reference structure and cell texts.
        region: x0, y0, x1, y1 of the table in the image, in pixels.
    """

    name: str
    split: str
    image: ImageSource
    boxes: Boxes
    cell_of: NDArray[np.int32]
    table: Table
    region: Region

    @classmethod
    def without_boxes(cls, name: str, split: str, image: ImageSource, table: Table) -> Self:
        """Creates a table that has no boxes and whose region is the entire image."""
        return cls(
            name, split, image, Boxes(), np.zeros(0, np.int32), table, (0, 0, *_decode_image(image).size)
        )

    def cropped(self, margin: float = 4) -> Self:
        """Crops the image to `region` and drops the boxes that are in no cell.

        Args:
            margin: pixels to keep on each side of `region`.

        Returns:
            A copy with a decoded image, and with `boxes` and `region` relative to the crop.

        Raises:
            ValueError: if `region` is outside the image.
        """
        image = _decode_image(self.image)
        x0, y0, x1, y1 = self.region
        left, top = max(math.floor(x0 - margin), 0), max(math.floor(y0 - margin), 0)
        right, bottom = min(math.ceil(x1 + margin), image.width), min(math.ceil(y1 + margin), image.height)
        if left >= right or top >= bottom:
            raise ValueError(f"{self.name}: region {self.region} is outside its image of size {image.size}")
        inside = self.cell_of >= 0
        boxes = self.boxes.take(inside)
        return replace(
            self,
            image=image.crop((left, top, right, bottom)),
            boxes=Boxes(boxes.bounds - np.array([[left, top, left, top]], np.float32), boxes.texts),
            cell_of=self.cell_of[inside],
            region=(x0 - left, y0 - top, x1 - left, y1 - top),
        )

    def in_lines(self) -> Self:
        """Merges word boxes into line boxes.

        Returns:
            A copy with one box for each text line of each cell, and one for each run of adjacent words
                outside the cells.
        """
        cells = group_boxes_by_cell(self.cell_of, len(self.table.cells))
        lines = [line for members in cells for line in group_reading_lines(self.boxes, members)]
        for line in group_text_lines(self.boxes, np.flatnonzero(self.cell_of < 0).tolist()):
            lines += _split_at_gaps(self.boxes, line)
        return self._merge_boxes(lines)

    def in_phrases(self) -> Self:
        """Merges word boxes into the phrases that the network gets at inference, but never across cells."""
        image = _decode_image(self.image)
        rules = find_rules(image, self.boxes, self.boxes.compute_text_height())[0]
        phrase_indices, phrases = group_phrases(self.boxes, rules)[1], defaultdict(list)
        for index in self.boxes.centres[:, 0].argsort().tolist():
            phrases[phrase_indices[index], self.cell_of[index]].append(index)
        return replace(self, image=image)._merge_boxes(list(phrases.values()))

    def _merge_boxes(self, lines: list[list[int]]) -> Self:
        if not lines:
            return self
        ordered = self.boxes.bounds[np.concatenate(lines)]
        starts = np.cumsum([0, *map(len, lines[:-1])])
        corners = np.minimum.reduceat(ordered[:, :2], starts), np.maximum.reduceat(ordered[:, 2:], starts)
        boxes = Boxes(np.hstack(corners), tuple(join_texts(self.boxes, line) for line in lines))
        return replace(self, boxes=boxes, cell_of=self.cell_of[[line[0] for line in lines]])


def _decode_image(image: ImageSource) -> Image.Image:
    try:
        return load_grayscale(image)
    except (ValueError, OSError) as error:
        raise UnreadableImage(image, 1, error) from error


def _split_at_gaps(boxes: Boxes, line: list[int]) -> Iterator[list[int]]:
    """Splits `line` at gaps wider than its height, such as the gap between the two margins of a table."""
    x0, y0, x1, y1 = boxes.bounds[line].T
    split_indices = np.flatnonzero(x0[1:] - x1[:-1] > (y1 - y0).max()) + 1
    return (run.tolist() for run in np.split(np.array(line), split_indices))
