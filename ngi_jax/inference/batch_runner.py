"""Runs the encoder and the search on one batch, on all local devices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from core_jax.backend.policy import get_policy
from core_jax.distributed.mesh import DataParallel
from core_jax.nn.decoding import DecodedSequences
from core_jax.nn.precision import cast_kernels, resolve_precision
from lm import END
from ngi_jax.bundle import ModelBundle
from ngi_jax.inference.batching import Batch, BatchShape, compute_row_count
from ngi_jax.inference.executable import get_encoder, get_search
from ngi_jax.model.encoder import compute_total_strides
from ngi_jax.model.frames import FrameBuffer, FrameIndex, ImageFrames, IndexedImages
from ngi_jax.model.lm_interpolation import DEFAULT_LM_INDEX, LanguageModels
from ngi_jax.model.search import SearchConfig


class EncodedBatch[T](NamedTuple):
    """A batch whose frames are on the devices.

    Attributes:
        items: those of the batch.
        shape: that of the batch.
        buffer: the frames.
        frame_index: the frames that the search reads.
        queues: each device's images, longest text first, as (item index, offset, frame count).
    """

    items: list[T]
    shape: BatchShape
    buffer: FrameBuffer
    frame_index: FrameIndex
    queues: list[Int[np.ndarray, "image 3"]]


class BatchRunner:
    """Holds the parameters of `model` on the devices of `sharding`, in `precision`."""

    def __init__(self, model: ModelBundle, precision: str, sharding: DataParallel) -> None:
        self._architecture, self._vocab_size = model.architecture, len(model.alphabet) + 1
        self._sharding, self._device_count = sharding, sharding.mesh.size
        self._precision = resolve_precision(precision, training=False)
        self._params = sharding.replicate(cast_kernels(model.params, self._precision))

    def encode[T](self, batch: Batch[T]) -> EncodedBatch[T]:
        """Runs the encoder."""
        shape, stride = batch.shape, compute_total_strides(self._architecture.encoder)[1]
        encoder = get_encoder(self._architecture, self._vocab_size, self._sharding, shape.encoder_size)
        buffer, blank_probs = encoder(self._params, *self._shard(batch.build_strips(self._device_count)))

        rows, devices = np.divmod(batch.locations[:, 0], self._device_count)
        starts = (rows * shape.strip_width + batch.locations[:, 2]) // stride
        counts = -(-np.array([image.shape[1] for image in batch.images]) // stride)
        frame_indices, queues = [], []
        for device, probs in enumerate(np.split(np.asarray(blank_probs), self._device_count)):
            items = np.flatnonzero(devices == device)
            indexed = IndexedImages.from_frames(probs, starts[items], counts[items], shape.window.size)
            frame_indices.append(indexed.frame_index)
            # A search takes as many steps as its longest text, so similar lengths are searched together.
            queue = np.column_stack([items, indexed.offsets, indexed.counts]).astype(np.int32)
            queues.append(queue[np.argsort(-indexed.lengths, kind="stable")])
        frame_index = self._shard(FrameIndex(*map(np.concatenate, zip(*frame_indices, strict=True))))
        return EncodedBatch(batch.items, shape, buffer, frame_index, queues)

    def create_placeholder[T](self, batch: Batch[T]) -> EncodedBatch[T]:
        """Returns the shapes of `encode`'s result with one empty image, without running the encoder.

        Searching it compiles the search while another thread compiles the encoder.
        """
        shape, decoder = batch.shape, self._architecture.decoder
        stride = compute_total_strides(self._architecture.encoder)[1]
        frame_count = self._device_count * shape.strip_count * shape.strip_width // stride
        dtype = jnp.bfloat16 if self._precision == "bfloat16" else np.float32
        keys = np.zeros((frame_count, decoder.width // decoder.heads), dtype)
        probs = np.zeros((frame_count, self._vocab_size), np.float32) if self._architecture.ctc else None
        buffer = self._sharding.shard(FrameBuffer(((keys, keys),) * decoder.layers, probs))
        index = self._shard(FrameIndex(np.zeros(frame_count, np.int32), np.ones(frame_count, np.float32)))
        queues = [np.zeros((int(device == 0), 3), np.int32) for device in range(self._device_count)]
        return EncodedBatch(batch.items[:1], shape, buffer, index, queues)

    def search(
        self,
        batch: EncodedBatch[Any],
        config: SearchConfig,
        lms: LanguageModels,
        return_all_beams: bool,
    ) -> DecodedSequences:
        """Runs the search.

        Args:
            batch: from `encode`.
            config: the search settings, on the devices.
            lms: the tables on the devices, and each item's LM index on the host.
            return_all_beams: whether to return every hypothesis instead of the best one.

        Returns:
            Host arrays with one row per item.
        """
        search = get_search(self._architecture, self._sharding, batch.shape.window, return_all_beams)
        is_cpu, has_list, results = get_policy().is_cpu, lms.indices >= 0, []
        lm_indices = np.append(lms.indices, DEFAULT_LM_INDEX).astype(np.int32)
        for is_list in set(has_list.tolist()):
            # A CPU widens the beam with more rows, which needs no compilation. On an accelerator, that would
            # take a conditional at every token.
            factor = config.list_beam_factor if is_list else 1
            repeat_count = factor if is_cpu else 1
            call_config = replace(config, beam=config.beam * factor // repeat_count)
            queues = [queue[has_list[queue[:, 0]] == is_list] for queue in batch.queues]
            row_count, compiled = compute_row_count(batch.shape, config, is_cpu) // repeat_count, None
            for rows in _split_queues(queues, row_count):
                items, offsets, counts = rows.T.repeat(repeat_count, axis=1)
                indices, offsets, counts = self._shard((lm_indices[items], offsets, counts))
                frames = ImageFrames(batch.buffer, batch.frame_index, offsets, counts)
                arguments = self._params, call_config, lms._replace(indices=indices), frames
                compiled = compiled or search.get_compiled(*arguments)
                results.append((rows, compiled(*arguments)))
        return _merge_results(results, config.beam)

    def _shard[T](self, tree: T) -> T:
        # For one device, the executable transfers its arguments faster than `jax.device_put`.
        return tree if self._device_count == 1 else self._sharding.shard(tree)


def _split_queues(queues: Sequence[np.ndarray], row_count: int) -> list[Int[np.ndarray, "row 3"]]:
    """Takes `row_count` rows of every queue for each call. A padding row has item index -1 and no frames."""
    call_count = -(-max(map(len, queues)) // row_count)
    rows = np.tile(np.array([-1, 0, 0], np.int32), (len(queues), call_count * row_count, 1))
    for device, queue in enumerate(queues):
        rows[device, : len(queue)] = queue
    return [call_rows.reshape(-1, 3) for call_rows in np.split(rows, call_count, axis=1)]


def _merge_results(
    results: Sequence[tuple[np.ndarray, DecodedSequences]], beam_size: int
) -> DecodedSequences:
    """Concatenates the calls' results in item order, without extra rows, extra beams and unused steps."""
    all_rows = np.concatenate([rows for rows, _ in results])
    order = np.argsort(all_rows[:, 0])[np.count_nonzero(all_rows[:, 0] < 0) :]
    max_length, parts = all_rows[:, 2].max() + 1, []
    for rows, decoded in results:
        tokens, log_probs, scores, margins = (np.asarray(x)[:: len(x) // len(rows)] for x in decoded)
        if scores.ndim > 1:
            tokens, log_probs, scores = (x[:, :beam_size] for x in (tokens, log_probs, scores))
        parts.append((tokens[..., :max_length], log_probs[..., :max_length], scores, margins))
    tokens, log_probs, scores, margins = (
        np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)
    )
    length = np.count_nonzero(tokens != END, axis=-1).max() + 1
    return DecodedSequences(tokens[..., :length], log_probs[..., :length], scores, margins)
