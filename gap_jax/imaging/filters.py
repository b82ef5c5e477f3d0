"""Morphological filters along one axis of an image."""

from collections.abc import Callable

import numpy as np


def compute_gradient(pixels: np.ndarray, axis: int) -> np.ndarray:
    """Returns the range of each three pixels along `axis`, which tolerates a slightly sloping rule."""
    padding = [(1, 1) if index == axis else (0, 0) for index in range(2)]
    padded = np.pad(pixels, padding, "edge").swapaxes(0, axis)
    before, center, after = padded[:-2], padded[1:-1], padded[2:]
    gradient = np.maximum(np.maximum(before, center), after) - np.minimum(np.minimum(before, center), after)
    return gradient.swapaxes(0, axis)


def erode(values: np.ndarray, length: int, axis: int) -> np.ndarray:
    """Returns the minimum over `length` values that start at each index. Values beyond the end are 0."""
    return _filter_windows(np.minimum, values, length, axis)


def open_runs(values: np.ndarray, length: int, axis: int) -> np.ndarray:
    """Grayscale opening: keeps only the values that persist for at least `length` pixels along `axis`."""
    return np.flip(
        _filter_windows(np.maximum, np.flip(erode(values, length, axis), axis), length, axis), axis
    )


def _filter_windows(
    reduce: Callable[..., np.ndarray], values: np.ndarray, length: int, axis: int
) -> np.ndarray:
    """Doubles the window in each pass, so the pass count is logarithmic in `length`."""
    padding = [(0, length - 1) if index == axis else (0, 0) for index in range(values.ndim)]
    result, window_size = np.pad(values, padding).swapaxes(0, axis), 1
    while window_size < length:
        shift = min(window_size, length - window_size)
        result, window_size = reduce(result[:-shift], result[shift:]), window_size + shift
    return result.swapaxes(0, axis)
