"""Combines the default n-gram with a user LM during the search.

Each word has a score under either LM, and each hypothesis stores their difference: the log-odds that its
current word comes from the user LM. The search adds a soft maximum of the log-odds and 0 to the default LM's
score. A prefix of an entry therefore gains a bonus, which it loses again if the word ends differently, and a
word that the user LM does not contain scores as it does without one.
"""

import math
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from core_jax.backend.policy import get_policy
from lm.compact import CODE_SCALE, STATE_BITS, CompactTable
from lm.variants import LEXICON_SEPARATOR_PROBS

DEFAULT_LM_INDEX, NO_LM_INDEX = -1, -2  # in `LanguageModels.indices`
_MIN_LOG_PROB = math.log(1e-4)  # as in training
# A character's score under the user LM is `list_weight` times its weighted log-probability plus this bonus. A
# long word is unlikely to match an entry by chance, and the network has already charged for its spelling.
_USER_LM_WEIGHT, _CHARACTER_BONUS = 0.5, 2.0
_PRIOR_OFFSET = -3.0  # added to `list_odds`
# Beyond these log-odds the bonus grows more slowly, so that the image decides between two entries.
_DAMPING_LOG_ODDS, _DAMPING = 3.0, 0.6
_INJECTION_OFFSET = -3.0  # the decoder gets the user LM only once a few characters have matched
_USER_CASE_WEIGHT = 0.3


class TokenClasses(NamedTuple):
    is_separator: Bool[Any, " vocab"]  # the tokens that end a word
    other_case: Int[Any, " vocab"]  # the same letter in the other case, or the token itself

    @classmethod
    def from_alphabet(cls, alphabet: str) -> Self:
        tokens = {character: token for token, character in enumerate(["", *alphabet])}
        return cls(
            np.array([character in LEXICON_SEPARATOR_PROBS for character in tokens]),
            np.array([tokens.get(c.swapcase(), token) for c, token in tokens.items()], np.int32),
        )


class LanguageModels(NamedTuple):
    """The n-grams of a batch."""

    default_table: CompactTable
    user_table: CompactTable  # all user LMs, concatenated
    token_classes: TokenClasses
    indices: Int[Any, " batch"]  # each image's LM in `user_table`, `DEFAULT_LM_INDEX` or `NO_LM_INDEX`


class LmState(NamedTuple):
    """Each hypothesis's state in both n-grams, and the log-odds of the user LM after each next token."""

    default_states: Int[Array, "batch beam"]
    user_states: Int[Array, "batch beam"]
    log_odds: Float[Array, "batch beam vocab"]


class LmWeights(Protocol):
    """The fields of `SearchConfig` that weight the n-grams."""

    @property
    def lm_weight(self) -> float: ...
    @property
    def list_weight(self) -> float: ...
    @property
    def list_odds(self) -> float: ...


class LmOutputs(NamedTuple):
    log_probs: Float[Array, "batch beam vocab"]  # the interpolated distribution, for injection
    scores: Float[Array, "batch beam vocab"]  # for shallow fusion


class _SelectedLms:
    """Reads one LM of a table for each image."""

    def __init__(self, table: CompactTable, indices: Int[Array, " #batch"]) -> None:
        self._entries = jnp.asarray(table.entries)
        self._start_states, self._columns, self._log_offsets = (
            _gather(jnp.asarray(array), indices)[:, None] for array in table[1:]
        )

    def advance_states(self, states: Array, tokens: Array, position: Array) -> Int[Array, "batch beam"]:
        columns = _gather(self._columns, jnp.arange(len(self._columns))[:, None], 0, tokens)
        entries = _gather(self._entries, self._start_states + states, columns)
        return jnp.where(position > 0, (entries & (1 << STATE_BITS) - 1).astype(jnp.int32), states)

    def get_log_probs(self, states: Int[Array, "batch beam"]) -> Float[Array, "batch beam vocab"]:
        entries = _gather(self._entries, (self._start_states + states)[..., None], self._columns)
        codes = (entries >> STATE_BITS).astype(jnp.int32).astype(jnp.float32)
        return (CODE_SCALE * codes * codes + self._log_offsets).clip(max=0)


class LmInterpolator:
    """Tracks the n-grams of a batch."""

    def __init__(self, lms: LanguageModels, weights: LmWeights) -> None:
        self._indices, self._weights = jnp.asarray(lms.indices), weights
        self._is_separator, self._other_case = map(jnp.asarray, lms.token_classes)
        self._default_lm = _SelectedLms(lms.default_table, jnp.zeros(1, jnp.int32))
        self._user_lms = _SelectedLms(lms.user_table, jnp.maximum(self._indices, 0))

    def create_state(self, beam_size: int) -> LmState:
        """Returns the state before the first token."""
        states = jnp.zeros((len(self._indices), beam_size), jnp.int32)
        return LmState(states, states, jnp.zeros((*states.shape, len(self._is_separator))))

    def step(
        self, state: LmState, previous_tokens: Int[Array, "batch beam"], position: Array
    ) -> tuple[LmState, LmOutputs]:
        """Consumes the previous tokens and predicts the next.

        Args:
            state: from `create_state` or the previous step.
            previous_tokens: ignored at position 0.
            position: the scalar index of the token to predict.

        Returns:
            The new state, and each next token's log-probability and score.
        """
        indices = self._indices[:, None, None]
        default_states = self._default_lm.advance_states(state.default_states, previous_tokens, position)
        default_log_probs = jnp.where(
            indices == NO_LM_INDEX,
            -math.log(len(self._is_separator)),
            self._default_lm.get_log_probs(default_states).clip(_MIN_LOG_PROB),
        )

        default_probs, weights = jnp.exp(default_log_probs), self._weights
        # Subtracting the expectation removes the length bias.
        mean = jnp.sum(default_probs * default_log_probs, axis=-1, keepdims=True)
        default_outputs = LmOutputs(default_log_probs, weights.lm_weight * (default_log_probs - mean))

        def interpolate_lms() -> tuple[Array, Array, LmOutputs]:
            user_states = self._user_lms.advance_states(state.user_states, previous_tokens, position)
            is_word_start = ((position == 0) | _gather(self._is_separator, previous_tokens))[..., None]
            log_odds = jnp.take_along_axis(
                state.log_odds, previous_tokens[..., None], axis=2, mode="promise_in_bounds"
            )
            log_odds = jnp.where(is_word_start, weights.list_odds + _PRIOR_OFFSET, log_odds)
            user_probs = jnp.exp(self._user_lms.get_log_probs(user_states))
            user_probs = jnp.where(is_word_start, user_probs, self._adapt_case(user_probs, default_probs))
            user_scores = weights.list_weight * (_USER_LM_WEIGHT * jnp.log(user_probs) + _CHARACTER_BONUS)
            next_log_odds = log_odds + user_scores - default_outputs.scores
            gains = _compute_bonus(next_log_odds) - jnp.where(is_word_start, 0, _compute_bonus(log_odds))
            weight = jax.nn.sigmoid(log_odds + _INJECTION_OFFSET)
            log_probs = jnp.log(weight * user_probs + (1 - weight) * default_probs).clip(_MIN_LOG_PROB)
            outputs = LmOutputs(log_probs, default_outputs.scores + gains)
            outputs = jax.tree.map(partial(jnp.where, indices >= 0), outputs, default_outputs)
            return user_states, next_log_odds, outputs

        if get_policy().is_cpu:
            # One executable serves both cases: a user LM needs no recompilation, and its absence no time.
            user_states, log_odds, outputs = jax.lax.cond(
                jnp.any(indices >= 0), interpolate_lms, lambda: (*state[1:], default_outputs)
            )
        else:  # a conditional would synchronize with the device at every token
            user_states, log_odds, outputs = interpolate_lms()
        return LmState(default_states, user_states, log_odds), outputs

    def _adapt_case(self, user_probs: Array, default_probs: Array) -> Array:
        """Divides each letter's probability between its two cases mostly as the default LM does.

        The default LM has seen the case of the preceding letters, so `Martin` also matches `MARTIN`.
        """
        user_totals, default_totals = (
            probs + _gather(probs, ..., self._other_case) for probs in (user_probs, default_probs)
        )
        adapted_probs = user_totals * default_probs / default_totals
        return adapted_probs + _USER_CASE_WEIGHT * (user_probs - adapted_probs)


def _compute_bonus(log_odds: Array) -> Array:
    return jax.nn.softplus(log_odds) - _DAMPING * jax.nn.softplus(log_odds - _DAMPING_LOG_ODDS)


def _gather(array: Array, *indices: Any) -> Array:
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
