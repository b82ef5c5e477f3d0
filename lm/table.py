"""An n-gram model as a dense finite automaton, in which a decoding step is two gathers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Int

from lm.tokens import SPECIAL_TOKENS, START, STOP, UNKNOWN, map_token_ids
from lm.trie import Trie

if TYPE_CHECKING:
    import jax

type Array = np.ndarray | jax.Array

END = 0  # the column of the end-of-sequence token; character i of the alphabet has column i + 1
# Tables are padded to one of these state counts, so that replacing a table causes no recompilation.
CAPACITIES = (1 << 17, 1 << 19, 1 << 21)
_MIN_PROB = 1e-30
_ALIGNMENT = 64  # bytes


class NgramTable(NamedTuple):
    """A compiled n-gram model. Each state is a context of the model, and a text starts in state 0.

    Pass a table to a jitted function as an argument; a closed-over table would be embedded in the executable.

    Attributes:
        log_probs: [state, token], natural log-probabilities with back-off resolved. Each row is normalized.
        next_state: [state, token], the state after each token.
    """

    log_probs: Array
    next_state: Array

    @classmethod
    def uniform(cls, alphabet: str) -> "NgramTable":
        """Returns a one-state table in which `END` and all characters of `alphabet` are equally likely."""
        shape = (1, len(alphabet) + 1)
        return cls(np.full(shape, -np.log(shape[1]), np.float32), np.zeros(shape, np.int32))

    @classmethod
    def concatenate(
        cls, tables: Sequence["NgramTable"], pad: bool = False
    ) -> tuple["NgramTable", Int[np.ndarray, " table"]]:
        """Concatenates tables along the state axis, so that a start state selects the model.

        Args:
            tables: tables over the same alphabet.
            pad: whether to pad the state count to the next of `CAPACITIES`. The padding is unreachable and
                uninitialized, so it occupies no physical host memory.

        Returns:
            The combined table, and each input's start state, [table].
        """
        offsets = np.cumsum([0] + [len(table.log_probs) for table in tables], dtype=np.int32)
        state_count = int(offsets[-1])
        shape = get_capacity(state_count) if pad else state_count, tables[0].log_probs.shape[1]
        log_probs, next_state = allocate_aligned(shape, np.float32), allocate_aligned(shape, np.int32)
        for table, start, end in zip(tables, offsets, offsets[1:], strict=False):
            log_probs[start:end] = table.log_probs
            np.add(table.next_state, start, out=next_state[start:end])
        return cls(log_probs, next_state), offsets[:-1]


def compile_table(model: Trie, alphabet: str) -> NgramTable:
    """Resolves back-off for every context over `alphabet`, one order at a time. See `NgramModel.compile`.

    The probability of `<unk>` is divided equally among the characters that the model lacks. Characters
    outside the alphabet are dropped, and each row is renormalized.
    """
    vocabulary_size = len(model.vocabulary)
    # Compute one column per distinct token, so that all unknown characters use a single column.
    used_token_ids, columns = np.unique(
        map_token_ids([SPECIAL_TOKENS[STOP], *alphabet], model.vocabulary), return_inverse=True
    )
    column_by_token = np.full(vocabulary_size, -1)
    column_by_token[used_token_ids] = np.arange(len(used_token_ids))

    states = _assign_state_ids(model, column_by_token >= 0)
    state_count = max(int(level.max(initial=0)) for level in states) + 1
    get_capacity(state_count)  # raises before allocating a table that is too large
    log_probs = np.zeros((state_count, len(used_token_ids)), np.float32)
    next_state = np.full((state_count, len(used_token_ids)), states[0][0], np.int32)

    suffix_indices = model.find_suffix_indices()
    for order, level in enumerate(model.levels):
        if order:  # a context starts as a copy of its suffix, scaled by its back-off weight
            is_reachable = states[order] >= 0
            rows, suffix_rows = (
                states[order][is_reachable],
                states[order - 1][suffix_indices[order - 1][is_reachable]],
            )
            log_probs[rows] = log_probs[suffix_rows] + model.levels[order - 1].backoffs[is_reachable, None]
            next_state[rows] = next_state[suffix_rows]
        contexts, tokens = np.divmod(level.keys, vocabulary_size)
        rows, token_columns = states[order][contexts], column_by_token[tokens]
        is_in_table = (rows >= 0) & (token_columns >= 0)
        log_probs[rows[is_in_table], token_columns[is_in_table]] = level.log_probs[is_in_table]
        if order + 1 < model.order:
            is_in_table &= states[order + 1] >= 0
            next_state[rows[is_in_table], token_columns[is_in_table]] = states[order + 1][is_in_table]

    log_probs -= log_probs.max(axis=1, keepdims=True)
    log_probs *= np.float32(np.log(10))
    np.maximum(log_probs, np.float32(np.log(_MIN_PROB)), out=log_probs)
    log_probs -= np.log(np.exp(log_probs).sum(axis=1, keepdims=True))
    if UNKNOWN in used_token_ids:
        log_probs[:, column_by_token[UNKNOWN]] -= np.log(np.sum(columns == column_by_token[UNKNOWN]))
    return NgramTable(log_probs.take(columns, axis=1), next_state.take(columns, axis=1))


def _assign_state_ids(model: Trie, in_alphabet: np.ndarray) -> list[np.ndarray]:
    """Returns the state id of each context of 0 to `order - 1` tokens, or -1 if it is unreachable."""
    states = [np.array([int(model.order > 1)])]  # `<s>` is state 0 and the empty context state 1
    state_count = 2
    for order, level in enumerate(model.levels[:-1]):
        contexts, tokens = np.divmod(level.keys, len(model.vocabulary))
        is_reachable = (states[-1][contexts] >= 0) & in_alphabet[tokens] & (tokens != STOP)
        states.append(np.where(is_reachable, np.cumsum(is_reachable) - 1 + state_count, -1))
        state_count += int(is_reachable.sum())
        if order == 0:
            states[-1][START] = 0
    return states


def allocate_aligned(shape: tuple[int, int], dtype: type[np.generic]) -> np.ndarray:
    """Returns an uninitialized array that `jax.device_put` can share with a CPU device without copying."""
    buffer = np.empty(shape[0] * shape[1] + _ALIGNMENT, dtype)
    offset = -buffer.ctypes.data % _ALIGNMENT // buffer.itemsize
    return buffer[offset : offset + shape[0] * shape[1]].reshape(shape)


def get_capacity(state_count: int) -> int:
    """Returns the smallest of `CAPACITIES` that holds `state_count` states."""
    if state_count > CAPACITIES[-1]:
        raise ValueError(
            f"the n-gram has {state_count:,} states and the limit is {CAPACITIES[-1]:,}; "
            "build it with a lower order"
        )
    return next(capacity for capacity in CAPACITIES if capacity >= state_count)
