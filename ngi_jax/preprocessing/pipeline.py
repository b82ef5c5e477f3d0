"""Loads and normalizes a stream of images, optionally in worker processes, which never import JAX."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from core_jax.backend.ordered_executor import Chunk, map_chunks_ordered
from core_jax.io.images import EncodedImage, ImageSource, UnreadableImage, load_grayscale
from ngi_jax.preprocessing import normalization

_SERIAL_IMAGE_COUNT = 1000  # preprocessing this many images takes less time than starting the workers
_CHUNK_SIZE, _CHUNK_BYTES = 4096, 64 << 20
_MAX_SNAPSHOT_BYTES = 4 << 20  # a larger file is opened directly, so that it can be rejected by its header

type _Result = np.ndarray | UnreadableImage


@dataclass(frozen=True, slots=True)
class _FileSnapshot:
    """A file's content when the input iterator yielded it. The caller may overwrite the file afterward."""

    name: str
    content: bytes

    def __str__(self) -> str:
        return self.name

    def read_bytes(self) -> bytes:
        return self.content


def preprocess_images(
    images: Iterable[ImageSource],
    height: int,
    report_error: Callable[[UnreadableImage | None], object],
    process_count: int = 1,
) -> Iterator[np.ndarray]:
    """Loads and normalizes images lazily, in input order.

    Args:
        images: paths, encoded images, PIL images or arrays. The iterable may be infinite.
        height: output height in pixels.
        report_error: called before each image is yielded, with its error or None.
        process_count: number of worker processes. They handle only encoded images and files, and only after
            the first `_SERIAL_IMAGE_COUNT` images.

    Yields:
        A uint8 array of shape `[height, width]` per image, or `[2, height, width]` for vertical writing. A
        blank or unreadable image has width 0.
    """
    indexed_images = enumerate(images)

    def iter_results() -> Iterator[_Result]:
        for index, image in islice(indexed_images, _SERIAL_IMAGE_COUNT if process_count > 1 else None):
            yield _preprocess_image(image, index, height)
        if process_count > 1:
            yield from map_chunks_ordered(submit_chunk, worker_count=1)

    def submit_chunk(executor: Executor) -> Chunk[_Result]:
        results: dict[int, _Result] = {}
        snapshots, remaining_bytes = {}, _CHUNK_BYTES
        for index, image in islice(indexed_images, _CHUNK_SIZE):
            if (snapshot := _snapshot_file(image)) is None:
                results[index] = _preprocess_image(image, index, height)
                continue
            results[index], snapshots[index] = blank_image, snapshot
            if (remaining_bytes := remaining_bytes - len(snapshot.content)) <= 0:
                break
        if not snapshots:
            return results, []
        return results, [executor.submit(_preprocess_in_parallel, snapshots, height, process_count)]

    blank_image = np.zeros((height, 0), np.uint8)
    for result in iter_results():
        report_error(result if isinstance(result, UnreadableImage) else None)
        yield blank_image if isinstance(result, UnreadableImage) else result


def _preprocess_image(image: ImageSource, index: int, height: int) -> _Result:
    try:
        return normalization.normalize_orientations(load_grayscale(image), height)
    except (ValueError, OSError) as error:
        return UnreadableImage(image, index, error)


def _snapshot_file(image: ImageSource) -> _FileSnapshot | None:
    """Returns None if `image` is already decoded, too large or unreadable."""
    with suppress(ValueError, OSError):  # `_preprocess_image` gets the same error and reports it
        if isinstance(image, str | os.PathLike):
            path = image if isinstance(image, Path) else Path(image)
            if path.stat().st_size < _MAX_SNAPSHOT_BYTES:
                return _FileSnapshot(str(image), path.read_bytes())
        elif isinstance(image, EncodedImage):
            return _FileSnapshot(str(image), image.read_bytes())
    return None


def _preprocess_in_parallel(
    snapshots: dict[int, _FileSnapshot], height: int, process_count: int
) -> dict[int, _Result]:
    import joblib  # slow to import, and unused by short jobs

    indices, shard_count = list(snapshots), min(len(snapshots), 2 * process_count)
    shards = [indices[start::shard_count] for start in range(shard_count)]
    parallel = joblib.Parallel(process_count, batch_size=1, idle_worker_timeout=5)
    shard_results = parallel(
        joblib.delayed(_preprocess_shard)([snapshots[index].content for index in shard], height)
        for shard in shards
    )
    # Failures are retried in this process, where the caller may have registered another Pillow format.
    return {
        index: _preprocess_image(snapshots[index], index, height) if pixels is None else pixels
        for shard, images in zip(shards, shard_results, strict=True)
        for index, pixels in zip(shard, images, strict=True)
    }


def _preprocess_shard(contents: list[bytes], height: int) -> list[np.ndarray | None]:
    results = (_preprocess_image(_FileSnapshot("", content), 0, height) for content in contents)
    return [result if isinstance(result, np.ndarray) else None for result in results]
