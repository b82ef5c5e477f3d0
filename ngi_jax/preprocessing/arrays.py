"""Array operations on crops. Preprocessing a word takes a fraction of a millisecond, so overheads count."""

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image

type GrayArray = UInt8[np.ndarray, "height width"]
type Mask = Bool[np.ndarray, "height width"]


def to_array(image: Image.Image) -> GrayArray:
    """`np.asarray` for mode L, in a fraction of its time."""
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width)


def find_row_extent(mask: Mask) -> tuple[int, int]:
    """Returns the half-open range of rows that contains all true pixels."""
    has_pixel = np.logical_or.reduce(mask, axis=1)
    return int(has_pixel.argmax()), len(has_pixel) - int(has_pixel[::-1].argmax())


def reduce_windows(operation: np.ufunc, x: np.ndarray, height: int, width: int) -> np.ndarray:
    """Applies `np.maximum` or `np.minimum` over each `height` x `width` window that lies inside `x`.

    Doubling the window is faster on 8-bit crops than `scipy.ndimage`, which is also slow to import.
    """
    for size in height, width:
        covered = 1
        while covered < size:
            shift = min(covered, size - covered)
            x, covered = operation(x[:-shift], x[shift:]), covered + shift
        x = x.T
    return x
