"""Width bucketing. Images are padded to a small set of widths, which limits the number of compilations."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, UInt8


def compute_bucket_widths(height: int, max_width: float) -> list[int]:
    """Returns 1.5, 2, 3, 4, 6, 8, ... times `height`, up to the first width that is at least `max_width`."""
    widths = [height * 3 // 2, height * 2]
    while widths[-1] < max_width:
        widths.append(widths[-2] * 2)
    return widths


def pad_to_batch(
    images: Sequence[np.ndarray], batch_size: int, width: int
) -> tuple[UInt8[np.ndarray, "batch height width"], Int[np.ndarray, " batch"]]:
    """Stacks images into one zero-padded batch.

    Args:
        images: 1 to `batch_size` uint8 arrays of shape `[height, image_width]`, all of the same height.
        batch_size: number of examples in the batch, including padding examples.
        width: padded width, at least that of the widest image.

    Returns:
        The batch, of shape `[batch_size, height, width]`, and the unpadded widths, of shape `[batch_size]`.
        Padding examples have width 0.
    """
    batch, widths = np.zeros((batch_size, len(images[0]), width), np.uint8), np.zeros(batch_size, np.int32)
    for index, image in enumerate(images):
        widths[index] = image.shape[1]
        batch[index, :, : image.shape[1]] = image
    return batch, widths
