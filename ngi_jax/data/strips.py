"""Packs samples into strips, and provides an infinite shuffled stream of those strips.

The packing is computed once, for sample sizes and not for samples. Each epoch then permutes the strips, and
the samples among the slots of equal size. So all epochs have the same length and fill, and any position of
the stream can be computed directly.
"""

from bisect import bisect_left, insort
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

NO_SAMPLE = -1


class Pattern(NamedTuple):
    """`strip_count` strips that each hold samples of these `sizes` and have `free_columns` left."""

    free_columns: int
    strip_count: int
    sizes: tuple[int, ...]


def pack_sizes(sizes: Int[np.ndarray, " sample"], capacity: int) -> list[Pattern]:
    """Runs best-fit-decreasing bin packing on the histogram of `sizes`, which must not exceed `capacity`."""
    patterns: list[Pattern] = []
    get_free_columns = attrgetter("free_columns")
    distinct_sizes, counts = np.unique(sizes, return_counts=True)
    for size, count in zip(distinct_sizes[::-1].tolist(), counts[::-1].tolist(), strict=True):
        while count:
            index = bisect_left(patterns, size, key=get_free_columns)
            old_pattern = patterns.pop(index) if index < len(patterns) else Pattern(capacity, count, ())
            samples_per_strip = min(old_pattern.free_columns // size, count)
            strip_count = min(old_pattern.strip_count, count // samples_per_strip)
            if old_pattern.sizes and strip_count < old_pattern.strip_count:
                patterns.insert(
                    index, old_pattern._replace(strip_count=old_pattern.strip_count - strip_count)
                )
            new_pattern = Pattern(
                old_pattern.free_columns - samples_per_strip * size,
                strip_count,
                old_pattern.sizes + (size,) * samples_per_strip,
            )
            insort(patterns, new_pattern, key=get_free_columns)
            count -= strip_count * samples_per_strip
    return patterns


def count_strips(sizes: Int[np.ndarray, " sample"], capacity: int) -> int:
    return sum(pattern.strip_count for pattern in pack_sizes(sizes, capacity))


class StripStream:
    """The strips of one shard and one width. Without samples, it is a stream of empty strips.

    Attributes:
        strip_count: the strips in one epoch.
        segment_capacity: the maximum sample count in any strip.
        token_capacity: the maximum token count in any strip of any epoch.
    """

    def __init__(
        self,
        members: Int[np.ndarray, " member"],
        sizes: Int[np.ndarray, " sample"],
        token_counts: Int[np.ndarray, " sample"],
        capacity: int,
    ) -> None:
        """`members` are the sample indices of one epoch, and may repeat."""
        self._members = members[np.argsort(sizes[members], kind="stable")].astype(np.int32)
        self._sizes = sizes[self._members].astype(np.int32)
        patterns = pack_sizes(self._sizes, capacity) or [Pattern(capacity, 1, ())]
        self.segment_capacity = max(len(pattern.sizes) for pattern in patterns)
        padded = np.array(
            [(p.sizes + (0,) * self.segment_capacity)[: self.segment_capacity] for p in patterns]
        )
        slot_sizes = np.repeat(padded.astype(np.int32), [p.strip_count for p in patterns], axis=0)
        self.strip_count = len(slot_sizes)

        # Each slot's index in `_members`: the k-th smallest slot takes the k-th smallest member.
        self._slots = np.full(slot_sizes.shape, NO_SAMPLE, np.int32)
        self._slots[slot_sizes > 0] = np.argsort(np.argsort(slot_sizes[slot_sizes > 0], kind="stable"))

        max_tokens_by_size = np.zeros(capacity + 1, np.int64)
        np.maximum.at(max_tokens_by_size, self._sizes, token_counts[self._members])
        self.token_capacity = int(max_tokens_by_size[slot_sizes].sum(axis=1).max())
        self._last_epoch: tuple[tuple[int, ...], np.ndarray] = (), self._slots

    def get_strips(self, seed: Sequence[int], start: int, count: int) -> Int[np.ndarray, "strip segment"]:
        """Returns the sample indices of `count` strips from position `start`, padded with `NO_SAMPLE`."""
        chunks = []
        while count:
            epoch, offset = divmod(start, self.strip_count)
            chunks.append(self._shuffle_epoch((*seed, epoch))[offset : offset + count])
            start, count = start + len(chunks[-1]), count - len(chunks[-1])
        return np.concatenate(chunks)

    def _shuffle_epoch(self, seed: tuple[int, ...]) -> Int[np.ndarray, "strip segment"]:
        last_seed, strips = self._last_epoch
        if last_seed != seed:
            rng = np.random.default_rng(seed)
            members = self._members[np.argsort(self._sizes + rng.random(len(self._sizes)))]
            strips = np.append(members, np.int32(NO_SAMPLE))[self._slots[rng.permutation(self.strip_count)]]
            self._last_epoch = seed, strips
        return strips
