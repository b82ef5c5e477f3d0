"""Greedy and beam search over the PyTorch WAN, scored as `ngi_jax.model.search` scores them."""

import math
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.throughput.baselines import wan_ctc
from benchmarks.throughput.baselines.batching import recognize_in_batches
from benchmarks.throughput.baselines.kenlm_table import KenlmTable
from benchmarks.throughput.baselines.wan import MASK_VALUE, NGRAM_FLOOR, Wan, load_model
from benchmarks.throughput.worker import Job

_COMPACTION_FRACTION = 0.2  # finished examples are removed once they are this fraction of the batch


def create_decoding_job(model: str, arpa: str, images_path: str, beam: int, device: str = "cpu") -> Job:
    metadata, weights = load_model(model, device)
    table, images = KenlmTable(arpa, metadata["alphabet"]), list(np.load(images_path).values())
    get_network = cache(partial(Wan, metadata["architecture"], weights))

    def run(encoder_dtype: str, decoder_dtype: str, batch_columns: int, thread_count: int) -> list[str]:
        decode_batch = partial(
            _decode_batch, get_network(encoder_dtype, decoder_dtype), metadata, table, beam
        )
        frame_width = math.prod(layer[4] for layer in metadata["architecture"]["encoder"])
        return recognize_in_batches(
            images, decode_batch, batch_columns, thread_count, width_multiple=2 * frame_width, device=device
        )

    return run


def _decode_batch(
    wan: Wan, metadata: Any, table: KenlmTable, beam: int, images: Tensor, widths: Tensor
) -> list[str]:
    search_state = _BeamSearch(wan, table, beam, images, widths)
    texts, image_indices = [""] * len(images), wan.arange(len(images))
    while len(image_indices):
        search_state.advance(metadata["search"])
        is_done = search_state.is_finished[:, 0]
        if is_done.sum() >= _COMPACTION_FRACTION * len(is_done):
            for index, tokens in zip(
                image_indices[is_done].tolist(), search_state.tokens[is_done, 0].tolist(), strict=True
            ):
                texts[index] = "".join(metadata["alphabet"][token - 1] for token in tokens if token)
            active_indices = (~is_done).nonzero()[:, 0]
            image_indices = image_indices[active_indices]
            search_state.select_rows(active_indices)
    return texts


class _BeamSearch:
    def __init__(self, wan: Wan, table: KenlmTable, beam: int, images: Tensor, widths: Tensor) -> None:
        self._wan, self._table, self._time = wan, table, 0
        self._cross_attention_kv, frame_counts, ctc_logits = wan.encode(images, widths)
        self._emissions = wan_ctc.compute_emissions(ctc_logits, frame_counts)
        self._prefix = wan_ctc.create_empty_prefix(self._emissions, beam)
        self._cache = self._cross_attention_kv.new_empty(
            len(images), beam, wan.layer_count, wan.window, self._cross_attention_kv.shape[-1]
        )
        self._states = widths.new_zeros(len(images), beam, dtype=torch.int32)
        self._scores = images.new_tensor([0] + [MASK_VALUE] * (beam - 1)).repeat(len(images), 1)
        self.tokens = widths.new_zeros(len(images), beam, 0)
        self.is_finished = widths.new_zeros(len(images), beam, dtype=torch.bool)

    def advance(self, search: Any) -> None:
        scores = self._compute_next_scores(search["ctc_weight"], search["lm_weight"])
        if search.get("character_bonus"):
            scores[..., 1:] += search["character_bonus"]
        batch_size, beam, vocab_size = scores.shape
        scores[..., 0].masked_fill_(self.is_finished, 0)
        scores[..., 1:].masked_fill_(
            (self.is_finished | (self._emissions.frame_counts <= self._time)[:, None])[..., None], MASK_VALUE
        )
        totals = (scores + self._scores[..., None]).flatten(1)
        self._scores, choices = totals.topk(beam) if beam > 1 else totals.max(1, keepdim=True)
        next_tokens = choices % vocab_size
        if beam > 1:
            parents = (choices // vocab_size + beam * self._wan.arange(batch_size)[:, None]).flatten()
            self._reorder(lambda x: x.flatten(0, 1).index_select(0, parents).view(x.shape))

        self._prefix = wan_ctc.extend_prefix(self._emissions, self._prefix, next_tokens)
        states = self._table.next_state[self._states.cpu().numpy(), next_tokens.cpu().numpy()]
        self._states = torch.from_numpy(states).to(next_tokens.device)
        self.tokens = torch.cat([self.tokens, next_tokens[..., None]], 2)
        self.is_finished = (next_tokens == 0) | (next_tokens[:, :1] == 0)
        self._time += 1

    def select_rows(self, indices: Tensor) -> None:
        self._reorder(lambda x: x.index_select(0, indices))
        self._emissions = wan_ctc.Emissions(*(x.index_select(0, indices) for x in self._emissions))
        self._cross_attention_kv = self._cross_attention_kv[indices]
        self._scores = self._scores[indices]
        self.is_finished = self.is_finished[indices]

    def _reorder(self, gather: Any) -> None:
        self._prefix = wan_ctc.Prefix(*map(gather, self._prefix))
        self._cache, self._states, self.tokens = map(gather, (self._cache, self._states, self.tokens))

    def _compute_next_scores(self, ctc_weight: float, lm_weight: float) -> Tensor:
        wan, time, emissions, prefix = self._wan, self._time, self._emissions, self._prefix
        self._table.fill_states(states := self._states.cpu().numpy())
        ngram = (
            torch.from_numpy(self._table.log_probs[states]).to(self._states.device).clamp_(min=NGRAM_FLOOR)
        )
        distances = (time - wan.arange(min(time + 1, wan.window))) % wan.window
        expected_frames = wan_ctc.compute_expected_frame(emissions, prefix)
        biases = (
            wan.compute_self_attention_bias(distances[None]),
            wan.compute_cross_attention_bias(
                emissions.frame_counts, self._cross_attention_kv.shape[2], expected_frames
            ),
        )
        logits = wan.compute_logits(
            wan.embed(prefix.last_token, ngram), ngram, self._cross_attention_kv, *biases, self._cache, time
        )
        scores = logits.log_softmax(-1)
        if ctc_weight:
            scores.lerp_(wan_ctc.compute_next_log_probs(emissions, prefix), ctc_weight)
        if lm_weight:
            scores += lm_weight * (ngram - (ngram.exp() * ngram).sum(-1, keepdim=True))
        return scores
