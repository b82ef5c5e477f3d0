"""Builds the two compiled, data-parallel functions of inference: the encoder and the search."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from core_jax.backend.executable_cache import CachedExecutable
from core_jax.backend.policy import get_policy
from core_jax.distributed.mesh import DataParallel
from core_jax.distributed.sharded_executable import ExecutableFactory, shard_over_batch
from core_jax.nn.decoding import DecodedSequences
from core_jax.nn.microbatch import map_microbatches
from core_jax.nn.packed_conv import use_packed_convolutions
from ngi_jax.bundle import SOURCE_HASH
from ngi_jax.model import ctc
from ngi_jax.model.frames import FrameBuffer, ImageFrames, Window, encode_strips
from ngi_jax.model.lm_interpolation import LanguageModels
from ngi_jax.model.search import SearchConfig, run_search
from ngi_jax.model.segments import Segments
from ngi_jax.model.wan import WanConfig, build_model


def build_encoder_fn(
    architecture: WanConfig, vocab_size: int, sharding: DataParallel, microbatch_size: int
) -> Callable[..., tuple[FrameBuffer, Array]]:
    """Builds the function that encodes a batch of strips.

    Args:
        architecture: the network's config.
        vocab_size: the network's number of tokens.
        sharding: the devices.
        microbatch_size: the number of strips that one device processes at a time.

    Returns:
        A function of `(params, strips, segments)`, where `strips` is uint8 [strip, height, width] and each
        device's empty strips come last. It returns the flattened frames, and each one's blank probability.
    """

    def run_encoder(params: Any, strips: Array, segments: Segments) -> tuple[FrameBuffer, Array]:
        def encode_microbatch(microbatch: tuple[Array, Segments]) -> FrameBuffer:
            images, segments = microbatch
            model = build_model(architecture, vocab_size, params)
            use_packed_convolutions(
                model,
                lambda length: segments.downsample(images.shape[2] // length).compute_membership(length),
            )
            return encode_strips(model, images / 255, segments)

        strip_count = jnp.count_nonzero(segments.widths[:, 0])
        buffer = map_microbatches(
            encode_microbatch, (strips, segments), microbatch_size, jnp.arange(len(strips)), strip_count
        )
        buffer = jax.tree.map(lambda leaf: leaf.reshape(-1, leaf.shape[-1]), buffer)
        if buffer.ctc_probs is None:
            return buffer, jnp.zeros(len(buffer.cross_attention_kv[0][0]))
        return buffer, buffer.ctc_probs[:, ctc.BLANK]

    return shard_over_batch(run_encoder, sharding, (False, True, True))


def build_search_fn(
    architecture: WanConfig, sharding: DataParallel, window: Window, return_all_beams: bool = False
) -> Callable[..., DecodedSequences]:
    """Builds `run_search` as a function of `(params, config, lms, frames)`.

    Each device runs its own decoding loop, on images whose frames are in its shard of the buffer.
    """

    def search_images(
        params: Any, config: SearchConfig, lms: LanguageModels, frames: ImageFrames
    ) -> DecodedSequences:
        model = build_model(architecture, lms.default_table.columns.shape[1], params)
        rows_per_list_image = config.list_beam_factor if get_policy().is_cpu else 1
        return run_search(model, config, lms, frames, window, return_all_beams, rows_per_list_image)

    is_batched = False, False, LanguageModels._make([False, False, False, True]), True
    return shard_over_batch(search_images, sharding, is_batched)


_ENCODER_FACTORY = ExecutableFactory(build_encoder_fn, SOURCE_HASH, is_concurrent=True)
_SEARCH_FACTORY = ExecutableFactory(build_search_fn, SOURCE_HASH, is_concurrent=True)


def get_encoder(
    architecture: WanConfig, vocab_size: int, sharding: DataParallel, microbatch_size: int
) -> CachedExecutable:
    """Returns the cached executable of `build_encoder_fn` for these arguments."""
    return _ENCODER_FACTORY.get_executable(
        sharding, architecture=architecture, vocab_size=vocab_size, microbatch_size=microbatch_size
    )


def get_search(
    architecture: WanConfig, sharding: DataParallel, window: Window, return_all_beams: bool
) -> CachedExecutable:
    """Returns the cached executable of `build_search_fn` for these arguments."""
    return _SEARCH_FACTORY.get_executable(
        sharding, architecture=architecture, window=window, return_all_beams=return_all_beams
    )
