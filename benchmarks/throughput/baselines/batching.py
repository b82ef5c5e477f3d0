"""Width-sorted batches for the PyTorch baselines, and the threads that run inference on them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch

from benchmarks.throughput.worker import count_cores


@cache
def get_thread_pool(thread_count: int) -> ThreadPoolExecutor:
    """Returns threads that divide the cores. The pool is cached, as oneDNN caches some kernels per thread."""

    def initialize_thread() -> None:
        torch.set_flush_denormal(True)  # as XLA does
        torch.get_num_threads()  # the first call in a thread would override `set_num_threads`
        torch.set_num_threads(count_cores() // thread_count)

    return ThreadPoolExecutor(thread_count, initializer=initialize_thread)


def recognize_in_batches(
    images: Sequence[np.ndarray],
    recognize_batch: Callable[[torch.Tensor, torch.Tensor], list[str]],
    batch_columns: int,
    thread_count: int,
    width_multiple: int = 8,
    device: str = "cpu",
) -> list[str]:
    """Returns the text of each image, with whitespace normalized.

    Args:
        images: uint8 arrays of shape [height, width].
        recognize_batch: maps a [batch, 1, height, width] tensor and its [batch] widths to texts.
        batch_columns: the maximum sum of the padded widths in a batch.
        thread_count: the number of batches that run concurrently.
        width_multiple: batch widths are rounded up to it, because oneDNN compiles kernels for each shape.
        device: the PyTorch device.
    """
    widths = [image.shape[1] for image in images]

    def run_batch(indices: list[int]) -> dict[int, str]:
        batch = stack_images([images[index] for index in indices], width_multiple)
        with torch.inference_mode():
            batch_widths = torch.tensor([widths[index] for index in indices], device=device)
            texts = recognize_batch(torch.from_numpy(batch).to(device) / 255, batch_widths)
        return dict(zip(indices, texts, strict=True))

    results = get_thread_pool(thread_count).map(run_batch, batch_by_width(widths, batch_columns))
    texts = {index: text for result in results for index, text in result.items()}
    return [" ".join(texts.get(index, "").split()) for index in range(len(images))]


def stack_images(images: Sequence[np.ndarray], width_multiple: int) -> np.ndarray:
    """Returns [batch, 1, height, width], zero-padded to the widest image rounded up to `width_multiple`."""
    width = -(-max(image.shape[1] for image in images) // width_multiple) * width_multiple
    batch = np.zeros((len(images), 1, len(images[0]), width), images[0].dtype)
    for row, image in enumerate(images):
        batch[row, 0, :, : image.shape[1]] = image
    return batch


def batch_by_width(widths: Sequence[int], batch_columns: int) -> Iterator[list[int]]:
    """Yields the indices of the nonempty images, widest first, in batches of up to `batch_columns`."""
    order = sorted((index for index, width in enumerate(widths) if width), key=lambda index: -widths[index])
    while order:
        batch_size = max(1, batch_columns // widths[order[0]])
        yield order[:batch_size]
        order = order[batch_size:]
