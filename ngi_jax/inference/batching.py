"""Packs images into strips of one width. Each shape needs a compilation, so a job usually has only one."""

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8

from core_jax.nn.folding import MATMUL_ALIGNMENT
from ngi_jax.model.encoder import compute_total_strides
from ngi_jax.model.frames import SLIDING_WINDOW_SIZE, Window
from ngi_jax.model.search import SearchConfig
from ngi_jax.model.segments import Segments
from ngi_jax.model.wan import WanConfig
from ngi_jax.preprocessing.normalization import MAX_ASPECT

# Widths and budgets are aspect ratios (width / height). A word has an aspect ratio of about 2.
_CPU_BATCH_BUDGET, _ACCELERATOR_BATCH_BUDGET = 3 * MAX_ASPECT, 8 * MAX_ASPECT  # per device
_STRIP_WIDTH = 64  # small enough for the activations to fit in the CPU cache
_SINGLE_WORD_STRIP_WIDTH = 8
_SEGMENTS_PER_STRIP = 48
_FIXED_WINDOW_WIDTHS, _COARSE_WINDOW_WIDTHS = (3, 8, 32, MAX_ASPECT), (8, _STRIP_WIDTH, MAX_ASPECT)
_CPU_GREEDY_ROW_COUNT = 16  # more rows amortize the fixed cost of a step, but wait for the longest text
_MAX_ACCELERATOR_ROW_COUNT = 768


class BatchShape(NamedTuple):
    """The static sizes of a batch, per device."""

    max_image_width: int
    strip_width: int
    strip_count: int
    encoder_size: int  # the number of strips that are encoded at a time
    window: Window
    max_row_count: int  # the number of images that are searched at a time, at beam size 1


class Batch[T](NamedTuple):
    """Images, and the strip, segment and first column of each. Strip `i` is on device `i % device_count`."""

    items: list[T]
    images: list[np.ndarray]
    locations: Int[np.ndarray, "image 3"]
    shape: BatchShape

    def build_strips(self, device_count: int) -> tuple[UInt8[np.ndarray, "strip height width"], Segments]:
        """Returns the strips of all devices, device after device, and the columns of their images."""
        strip_count = device_count * self.shape.strip_count
        strips = np.zeros((strip_count, len(self.images[0]), self.shape.strip_width), np.uint8)
        starts, widths = np.zeros((2, strip_count, _SEGMENTS_PER_STRIP), np.int32)
        for image, (strip, segment, start) in zip(self.images, self.locations.tolist(), strict=True):
            row = strip % device_count * self.shape.strip_count + strip // device_count
            starts[row, segment], widths[row, segment] = start, image.shape[1]
            strips[row, :, start : start + image.shape[1]] = image
        return strips, Segments(starts, widths)


class Batcher[T]:
    """Buffers images, and emits them as batches.

    On a CPU, a network with a CTC head is searched in a sliding window, so one search serves all widths.
    Otherwise the window holds the entire image, and images are bucketed by width.

    Args:
        architecture: the network's config.
        device_count: the number of devices that a batch is sharded over.
        is_cpu: whether the CPU backend policy applies.
        use_coarse_buckets: whether to use fewer shapes, which pads more and compiles less.
    """

    def __init__(
        self, architecture: WanConfig, device_count: int, is_cpu: bool, use_coarse_buckets: bool
    ) -> None:
        self._height, self._spacing = architecture.height, architecture.spacing
        self._frame_width = compute_total_strides(architecture.encoder)[1]
        self._device_count, self._is_cpu, self._use_coarse_buckets = device_count, is_cpu, use_coarse_buckets
        self._is_sliding = is_cpu and architecture.ctc
        self.batch_budget = _CPU_BATCH_BUDGET if is_cpu else _ACCELERATOR_BATCH_BUDGET
        widths = _COARSE_WINDOW_WIDTHS if use_coarse_buckets else _FIXED_WINDOW_WIDTHS
        self._shapes = [
            self._create_shape(
                width, _STRIP_WIDTH if width <= _STRIP_WIDTH else MAX_ASPECT, self.batch_budget
            )
            for width in ((_STRIP_WIDTH, MAX_ASPECT) if self._is_sliding else widths)
        ]
        self._buckets: dict[BatchShape, list[tuple[T, np.ndarray]]] = defaultdict(list)
        self._total_widths: dict[BatchShape, int] = defaultdict(int)
        self._image_count = 0

    def add(self, item: T, image: np.ndarray) -> Iterator[Batch[T]]:
        """Buffers `image`, whose width is positive, and yields a batch if that fills its bucket."""
        shape = self._shapes[bisect_left(self._shapes, image.shape[1], key=attrgetter("max_image_width"))]
        self._buckets[shape].append((item, image))
        self._total_widths[shape] += self._compute_packed_width(image)
        self._image_count += 1
        if self._total_widths[shape] >= self._device_count * shape.strip_count * shape.strip_width:
            yield self._pack_batch(shape)

    def flush(self) -> Iterator[Batch[T]]:
        """Yields all buffered images as batches."""
        for shape, pending in self._buckets.items():
            if pending and self._image_count == 1 and not self._use_coarse_buckets:
                item, image = pending.pop()
                yield Batch([item], [image], np.zeros((1, 3), int), self._create_single_image_shape(image))
            while pending:
                yield self._pack_batch(shape)

    def _pack_batch(self, shape: BatchShape) -> Batch[T]:
        """Packs a bucket by best-fit decreasing. The images that do not fit stay in it."""
        pending, capacity = self._buckets[shape], shape.strip_width + self._spacing.gap
        # The free columns, index and image count of each strip that is not full.
        strips = [(capacity, strip, 0) for strip in range(self._device_count * shape.strip_count)]
        items, images, locations, remaining = [], [], [], []
        for item, image in sorted(pending, key=lambda entry: -entry[1].shape[1]):
            width = self._compute_packed_width(image)
            if (index := bisect_left(strips, (width,))) == len(strips):
                remaining.append((item, image))
                continue
            free_width, strip, segment = strips.pop(index)
            if segment + 1 < _SEGMENTS_PER_STRIP:
                insort(strips, (free_width - width, strip, segment + 1))
            items.append(item)
            images.append(image)
            locations.append((strip, segment, capacity - free_width))
            self._total_widths[shape] -= width
        pending[:] = remaining
        return Batch(items, images, np.array(locations), shape)

    def _compute_packed_width(self, image: np.ndarray) -> int:
        return image.shape[1] + -image.shape[1] % self._spacing.alignment + self._spacing.gap

    def _create_single_image_shape(self, image: np.ndarray) -> BatchShape:
        """Minimizes the latency for a caller that passes one image at a time."""
        widths = _SINGLE_WORD_STRIP_WIDTH, _STRIP_WIDTH, MAX_ASPECT
        width = widths[bisect_left(widths, image.shape[1] / self._height)]
        # A sliding search takes buffers of one size from all three encoders.
        shape = self._create_shape(width, width, MAX_ASPECT if self._is_sliding else width)
        return shape._replace(max_row_count=1 if self._is_cpu else MATMUL_ALIGNMENT)

    def _create_shape(self, image_width: int, strip_width: int, budget: int) -> BatchShape:
        def count_frames(width: int) -> int:
            return -(-width * self._height // self._frame_width)

        if self._is_sliding:
            window = Window(min(SLIDING_WINDOW_SIZE, count_frames(MAX_ASPECT)), count_frames(MAX_ASPECT))
        else:
            window = Window(count_frames(image_width), count_frames(image_width))
        row_count = _CPU_GREEDY_ROW_COUNT
        if not self._is_cpu:  # images are half as wide as their bucket on average
            row_count = min(2 * budget // image_width, _MAX_ACCELERATOR_ROW_COUNT)
            row_count += -row_count % MATMUL_ALIGNMENT  # avoids a padding kernel for each matmul
        strip_count = budget // strip_width
        return BatchShape(
            image_width * self._height,
            strip_width * self._height,
            strip_count,
            1 if self._is_cpu else strip_count,
            window,
            row_count,
        )


def compute_row_count(shape: BatchShape, config: SearchConfig, is_cpu: bool) -> int:
    """Returns the number of rows that one device searches at a time."""
    if not is_cpu:
        return shape.max_row_count
    return max(config.list_beam_factor, shape.max_row_count >> round(math.log(config.beam, 4)))
