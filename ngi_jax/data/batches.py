"""Builds one host's rows of each training batch from the record cache.

Grain's worker processes unpickle a `BatchBuilder`, so this module imports neither JAX nor the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from core_jax.io.record_source import RecordSource
from lm import END
from ngi_jax.data.batch_plan import BatchShape, ShapePlan
from ngi_jax.data.record_format import CODE_POINT_DTYPE, TERMINATOR
from ngi_jax.data.strips import NO_SAMPLE
from ngi_jax.model.packing import OVERSAMPLING, PackedBatch

_STRIP_SEED, _LM_SEED = range(2)


def get_array_specs(shape: BatchShape, height: int) -> PackedBatch:
    """Returns the (shape, dtype) of each array of a batch whose stored images are `height` high."""
    row_count = shape.row_count
    return PackedBatch(
        images=((row_count, round(shape.width * OVERSAMPLING), height), np.uint8),
        widths=((row_count, shape.segment_capacity), np.int32),
        segment_counts=((row_count,), np.int32),
        labels=((row_count, shape.token_capacity), np.int32),
        lm_states=((row_count, shape.segment_capacity), np.int32),
    )


@dataclass(frozen=True)
class BatchBuilder:
    """Builds batches on demand. It holds a few integers for each sample, and no pixels or text.

    Attributes:
        plans: the main shape, and optionally a wider one.
        local_shards: the shards whose rows this host builds.
        source: each sample's record.
        widths: each sample's stored width.
        height: the height of the stored images.
        alphabet: character i is token i + 1.
        lm_states: the start state of each sample's n-gram of each kind.
        lm_probabilities: the probability of drawing each kind.
    """

    plans: Sequence[ShapePlan]
    local_shards: range
    source: RecordSource
    widths: Int[np.ndarray, " sample"]
    height: int
    alphabet: str
    lm_states: Int[np.ndarray, "sample kind"]
    lm_probabilities: Sequence[float]

    def build_batch(self, seed: int, step: int) -> PackedBatch:
        """Returns this host's rows of batch `step`, which depend on `seed` and `step` alone."""
        plan_index, plan_step = self._select_plan(step)
        shape, streams = self.plans[plan_index]
        row_count = shape.row_count // len(streams)
        samples = np.full((len(self.local_shards), row_count, shape.segment_capacity), NO_SAMPLE)
        uniform_draws = np.empty(samples.shape)
        for position, shard in enumerate(self.local_shards):
            stream_seed = seed, _STRIP_SEED, shard, plan_index
            strips = streams[shard].get_strips(stream_seed, plan_step * row_count, row_count)
            samples[position, :, : strips.shape[1]] = strips
            np.random.default_rng([seed, _LM_SEED, shard, step]).random(out=uniform_draws[position])
        kinds = np.searchsorted(np.cumsum(self.lm_probabilities[:-1]), uniform_draws)
        return self._assemble_batch(shape, np.concatenate(samples), np.concatenate(kinds))

    def _select_plan(self, step: int) -> tuple[int, int]:
        """Returns the plan of `step`, and how many earlier steps used it. Wide batches are evenly spaced."""
        if len(self.plans) == 1:
            return 0, step
        fraction = self.plans[1].steps_per_epoch / sum(plan.steps_per_epoch for plan in self.plans)
        wide_before, wide_after = (int(count * fraction) for count in (step, step + 1))
        return (1, wide_before) if wide_after > wide_before else (0, step - wide_before)

    def _assemble_batch(
        self, shape: BatchShape, samples: Int[np.ndarray, "strip segment"], kinds: np.ndarray
    ) -> PackedBatch:
        specs = get_array_specs(shape._replace(row_count=len(samples)), self.height)
        batch, is_used = PackedBatch(*(np.zeros(*spec) for spec in specs)), samples != NO_SAMPLE
        indices, row_indices = samples[is_used], np.nonzero(is_used)[0]
        batch.widths[is_used] = self.widths[indices]
        batch.segment_counts[:] = is_used.sum(axis=1)
        batch.lm_states[is_used] = self.lm_states[indices, kinds[is_used]]

        columns = row_indices * batch.images.shape[1] + (batch.widths.cumsum(axis=1) - batch.widths)[is_used]
        starts, sizes = (columns * self.height).tolist(), (self.widths[indices] * self.height).tolist()
        pixels, texts = batch.images.reshape(-1).data, []
        for record, start, size in zip(self.source.read(indices), starts, sizes, strict=True):
            pixels[start : start + size] = memoryview(record)[:size]
            texts.append(record[size:])

        tokens = self._tokenize(np.frombuffer(b"".join(texts), CODE_POINT_DTYPE))
        token_counts = np.bincount(
            row_indices, np.diff(np.flatnonzero(tokens == END), prepend=-1), len(samples)
        )
        batch.labels[np.arange(shape.token_capacity) < token_counts[:, None]] = tokens
        return batch

    def _tokenize(self, code_points: np.ndarray) -> np.ndarray:
        vocabulary = np.array(list(map(ord, TERMINATOR + self.alphabet)))  # `END` is token 0
        order = np.argsort(vocabulary)
        return order[np.searchsorted(vocabulary[order], code_points)]
