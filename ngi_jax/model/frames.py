"""The encoder's output for a batch, in one flat buffer, and the windows of it that the search reads.

A window that follows the CTC alignment makes the shapes and the cost of a decoding step independent of the
image's width.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from core_jax.nn.transformer import CrossAttentionKV
from ngi_jax.model import ctc
from ngi_jax.model.segments import Segments
from ngi_jax.model.wan import EncodedImages, Wan

SLIDING_WINDOW_SIZE = 48  # frames; a character takes about three
# A frame is skipped if the frames within this distance of it hold fewer expected characters than this.
_GAP_RADIUS, _MAX_GAP_CHARACTERS = 5, 0.25


class Window(NamedTuple):
    """The static sizes of a search: `size` frames are visible, of at most `max_frame_count` per image."""

    size: int
    max_frame_count: int

    @property
    def is_sliding(self) -> bool:
        return self.size < self.max_frame_count

    @property
    def lookbehind(self) -> int:
        """The number of visible frames before the last character."""
        return self.size // 3


class FrameBuffer(NamedTuple):
    """The keys, values and CTC probabilities of consecutive frames. The last axis of each holds features."""

    cross_attention_kv: CrossAttentionKV
    ctc_probs: Float[Array, "*frame vocab"] | None


class FrameIndex(NamedTuple):
    """Lists the frames that the search reads, image after image."""

    frames: Int[Any, " slot"]  # indices in the flattened `FrameBuffer`
    tail_probs: Float[Any, " slot"]  # that the image's later slots are all blank


class FrameWindow(NamedTuple):
    encoded: EncodedImages
    emissions: ctc.Emissions | None


class ImageFrames(NamedTuple):
    """The frames of a batch. Image `i` has `counts[i]` slots of `index`, from `offsets[i]`."""

    buffer: FrameBuffer
    frame_index: FrameIndex
    offsets: Int[Any, " batch"]
    counts: Int[Any, " batch"]

    def take_window(self, starts: Int[Array, " batch"], size: int) -> FrameWindow:
        """Returns `size` frames of each image. Those after its end repeat its last frame."""
        slots = jnp.minimum(starts[:, None] + jnp.arange(size)[None], self.counts[:, None] - 1).clip(0)
        slots += self.offsets[:, None]

        def gather_rows(array: Any, indices: Array) -> Array:
            return jnp.asarray(array).at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)

        frames, counts = gather_rows(self.frame_index.frames, slots), self.counts - starts
        kv, probs = jax.tree.map(lambda x: gather_rows(x.reshape(-1, x.shape[-1]), frames), self.buffer)
        tail_probs = gather_rows(self.frame_index.tail_probs, slots[:, -1])
        emissions = None if probs is None else ctc.Emissions(probs, counts, tail_probs)
        return FrameWindow(EncodedImages(kv, counts, None), emissions)


def encode_strips(model: Wan, images: Float[Array, "strip height width"], segments: Segments) -> FrameBuffer:
    """Runs the encoder and the CTC head. `images` has values from 0 to 1, and is 0 outside `segments`."""
    cross_attention_kv, _, ctc_logits = model.encode_packed(images, segments)
    return FrameBuffer(cross_attention_kv, None if ctc_logits is None else ctc.compute_probs(ctc_logits))


class IndexedImages(NamedTuple):
    """The host's part of `ImageFrames`, and an estimate of each text's length, for sorting."""

    frame_index: FrameIndex
    offsets: Int[np.ndarray, " image"]
    counts: Int[np.ndarray, " image"]
    lengths: Float[np.ndarray, " image"]

    @classmethod
    def from_frames(
        cls,
        blank_probs: Float[np.ndarray, " frame"],
        starts: Int[np.ndarray, " image"],
        counts: Int[np.ndarray, " image"],
        window_size: int,
    ) -> Self:
        """Indexes the `counts` frames from `starts` of each image.

        In an image that exceeds `window_size`, long blank runs are shortened, so that the character after
        one is inside the window.
        """
        image_ids, ends = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts)
        slots, offsets = np.arange(len(image_ids)), ends - counts
        frames = slots + (starts - offsets)[image_ids]
        probs = blank_probs[frames].astype(float).clip(1e-30, 1)
        totals = np.append(0, np.cumsum(1 - probs))
        nearby_characters = (
            totals[np.minimum(slots + _GAP_RADIUS + 1, ends[image_ids])]
            - totals[np.maximum(slots - _GAP_RADIUS, offsets[image_ids])]
        )
        is_kept = (nearby_characters >= _MAX_GAP_CHARACTERS) | (counts <= window_size)[image_ids]
        is_kept[offsets] = True
        image_ids, log_totals = image_ids[is_kept], np.cumsum(np.log(probs[is_kept]))
        kept_counts = np.bincount(image_ids, minlength=len(counts)).astype(np.int32)
        kept_ends = np.cumsum(kept_counts, dtype=np.int32)

        index = FrameIndex(np.zeros(len(blank_probs), np.int32), np.zeros(len(blank_probs), np.float32))
        index.frames[: len(image_ids)] = frames[is_kept]
        index.tail_probs[: len(image_ids)] = np.exp(log_totals[kept_ends[image_ids] - 1] - log_totals)
        return cls(index, kept_ends - kept_counts, kept_counts, totals[ends] - totals[offsets])
