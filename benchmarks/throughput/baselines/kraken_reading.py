"""kraken's fastest path: only its network, on images that Pillow resizes, in width-sorted batches."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from kraken.models import load_models
from PIL import Image

from benchmarks.throughput.baselines.batching import get_thread_pool, recognize_in_batches
from benchmarks.throughput.baselines.kraken_training import FRAME_WIDTH, HEIGHT, PADDING
from benchmarks.throughput.worker import Job


def create_recognition_job(model: str, files: Sequence[str]) -> Job:
    @cache
    def load_network(channels_last: bool) -> Any:
        network = load_models(model)[0].eval()
        return network.to(memory_format=torch.channels_last) if channels_last else network

    def run(
        mask_padding: bool, channels_last: bool, precision: str, thread_count: int, batch_columns: int
    ) -> list[str]:
        images = [
            image
            for chunk in get_thread_pool(thread_count).map(_load_images, np.array_split(files, thread_count))
            for image in chunk
        ]
        return recognize_in_batches(
            images,
            partial(_recognize_batch, load_network(channels_last), mask_padding, precision),
            batch_columns,
            thread_count,
        )

    return run


def _load_images(files: Sequence[str]) -> list[np.ndarray]:
    """Returns the same pixels as kraken's transforms, without their overhead."""
    images = []
    for file in files:
        with Image.open(file) as image:
            size = max(1, int(image.width * HEIGHT / image.height)), HEIGHT
            grayscale = np.asarray(image.convert("L").resize(size, Image.Resampling.LANCZOS))
        images.append(np.zeros((HEIGHT, size[0] + 2 * PADDING), np.uint8))
        np.invert(grayscale, out=images[-1][:, PADDING:-PADDING])
    return images


def _recognize_batch(
    network: Any, mask_padding: bool, precision: str, batch: torch.Tensor, widths: torch.Tensor
) -> list[str]:
    """Without `mask_padding`, padding counts as background, and the norms and LSTMs use faster kernels."""
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
        logits, _ = network(batch[..., : widths[0]], widths) if mask_padding else network(batch)
    labels = logits[:, :, 0].argmax(1)
    is_emitted = (labels > 0) & (labels.diff(prepend=labels[:, :1] * 0) != 0)
    is_emitted &= torch.arange(labels.shape[1]) < widths[:, None] // FRAME_WIDTH
    characters = network.codec.l2c_single
    return ["".join(characters[label] for label in row if label) for row in (labels * is_emitted).tolist()]
