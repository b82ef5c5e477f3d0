"""Runs WAN's decoder one token at a time."""

from collections.abc import Callable

import jax
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from core_jax.backend.policy import get_policy
from core_jax.nn.folding import fold_sum
from core_jax.nn.incremental import IncrementalDecoder, KVCache
from ngi_jax.model.wan import EncodedImages, Wan


class IncrementalWan:
    """Decodes with a KV cache. Create it outside the decoding loop, because it folds the weights."""

    def __init__(self, model: Wan, encoded: EncodedImages) -> None:
        self._model = model
        self._embed = _fold_embedding(model, encoded.cross_attention_kv[0][0].dtype)
        self._decoder = IncrementalDecoder(model.decoder, model.get_heads(), encoded.cross_attention_kv)

    def create_cache(self, beam_size: int) -> KVCache:
        return self._decoder.create_cache(beam_size)

    def step(
        self,
        encoded: EncodedImages,
        previous_tokens: Int[Array, "batch beam"],
        ngram_log_probs: Float[Array, "batch beam vocab"],
        expected_frames: Float[Array, "batch beam"] | None,
        cache: KVCache,
        position: Int[Array, ""],
    ) -> tuple[Float[Array, "batch beam vocab"], KVCache]:
        """Returns the logits of the token at `position`, and the cache updated with `previous_tokens`."""
        x = self._embed(previous_tokens, position[None, None], ngram_log_probs)
        bias = self._model.compute_decoding_bias(encoded, expected_frames)
        outputs, cache = self._decoder.step(x, cache, position, bias, encoded.cross_attention_kv)
        return self._model.combine_heads(outputs, ngram_log_probs), cache


def _fold_embedding(model: Wan, dtype: DTypeLike) -> Callable[[Array, Array, Array], Array]:
    """Returns `model.embed`, with the token's embedding and the injection as one matmul."""
    if get_policy().is_cpu or (injection := model.injection) is None:
        return model.embed
    project = fold_sum([model.characters.embedding[...], *injection.fold_kernels()], dtype)

    def embed(previous_tokens: Array, positions: Array, ngram_log_probs: Array) -> Array:
        one_hot = jax.nn.one_hot(previous_tokens, ngram_log_probs.shape[-1])
        x = project([one_hot, *injection.compute_folded_inputs(ngram_log_probs)])
        return model.add_positions(x, positions)

    return embed
