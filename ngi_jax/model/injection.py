"""N-gram injection (Meyer et al., arXiv 2603.03930), extended with a gate on the logits."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float, Int

from core_jax.nn.layers import Head, Linear
from lm import END, NgramTable
from ngi_jax.model.segments import shift_right

_MIN_LOG_PROB = math.log(1e-4)  # keeps out-of-vocabulary text decodable
_LOG_SCALE = 4.0  # scales centered log-probabilities to about the range of probabilities
_HISTORY_LENGTH = 16  # well above the order, since spelling variants make a state depend on a few more tokens


def get_log_probs(table: NgramTable, states: Int[Array, "*shape"]) -> Float[Array, "*shape vocab"]:
    """Returns the log-probabilities of the next token, clipped below at `_MIN_LOG_PROB`."""
    return jnp.maximum(jnp.take(table.log_probs, states, axis=0, mode="clip"), _MIN_LOG_PROB)


def get_token_log_probs(
    table: NgramTable, states: Int[Array, "*shape"], tokens: Int[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """Returns the entries of `get_log_probs` for `tokens`."""
    return jnp.maximum(jnp.asarray(table.log_probs)[states, tokens], _MIN_LOG_PROB)


def advance_states(
    table: NgramTable, states: Int[Array, "*shape"], tokens: Int[Array, "*shape"]
) -> Int[Array, "*shape"]:
    """Returns the n-gram states after `tokens`."""
    return jnp.asarray(table.next_state).at[states, tokens].get(mode="clip", wrap_negative_indices=False)


def compute_states(
    table: NgramTable,
    start_states: Int[Array, "batch token"],
    tokens: Int[Array, "batch token"],
    positions: Int[Array, "batch token"],
) -> Int[Array, "batch token"]:
    """Returns the state before each of `tokens`, given its text's start state and its position in that text.

    An n-gram's state depends on the last `order - 1` tokens, so all positions are computed in parallel, each
    from the `_HISTORY_LENGTH` tokens before it, with no loop over the text.
    """
    states = start_states
    for distance in range(min(_HISTORY_LENGTH, tokens.shape[1] - 1), 0, -1):
        advanced = advance_states(table, states, shift_right(tokens, distance, END))
        states = jnp.where(positions >= distance, advanced, states)
    return states


def add_gated_log_probs(
    logits: Float[Array, "*shape vocab"],
    gate_logits: Float[Array, "*shape 1"],
    log_probs: Float[Array, "*shape vocab"],
) -> Float[Array, "*shape vocab"]:
    """Adds `log_probs` to `logits`, weighted by the softplus of `gate_logits`."""
    return logits + nnx.softplus(gate_logits) * log_probs


class NgramInjection(nnx.Module):
    """Conditions an autoregressive character decoder on a replaceable n-gram.

    Get the n-gram's log-probabilities from `compute_log_probs` (teacher forcing) or `step` (decoding). Add
    `embed` to the decoder's input embeddings, and pass its logits through `adjust_logits`. The n-gram table
    is an argument and holds no parameters, so it can be replaced after training.

    Args:
        vocab_size: the size of the decoder's vocabulary, special tokens included.
        hidden_size: the size of the decoder's input embeddings and of its final hidden states.
        gated: if False, only the n-gram's probabilities are projected, as published. If True, its centered
            log-probabilities are projected too, and a learned gate adds them to the logits.
        rngs: for parameter initialization.
    """

    def __init__(self, vocab_size: int, hidden_size: int, *, gated: bool = True, rngs: nnx.Rngs) -> None:
        init = nnx.initializers.normal(0.5)
        self.probs_input = Linear(vocab_size, hidden_size, use_bias=False, kernel_init=init, rngs=rngs)
        self.logs_input = Linear(vocab_size, hidden_size, use_bias=False, rngs=rngs) if gated else None
        zeros = nnx.initializers.zeros
        self.gate_head = Head(hidden_size, 1, kernel_init=zeros, rngs=rngs) if gated else None

    def step(
        self, table: NgramTable, states: Int[Array, "*batch"], input_tokens: Int[Array, "*batch"]
    ) -> tuple[Float[Array, "*batch vocab"], Int[Array, "*batch"]]:
        """Advances the n-gram by one decoder input token.

        Args:
            table: from `compile_ngram`.
            states: the states that the previous step returned. At the first step they are 0, or start
                states from `NgramTable.concatenate`.
            input_tokens: the decoder's input: the start token at the first step, then its previous output.

        Returns:
            The log-probabilities of the next token, clipped below at log(1e-4), and the new states.

        Raises:
            ValueError: if `table` does not have `vocab_size` columns.
        """
        if (column_count := table.log_probs.shape[1]) != (vocab_size := self.probs_input.in_features):
            raise ValueError(
                f"table has {column_count} columns, but vocab_size is {vocab_size}; "
                "build the table with compile_ngram and the decoder's vocabulary"
            )
        states = advance_states(table, states, input_tokens)
        return get_log_probs(table, states), states

    def compute_log_probs(
        self,
        table: NgramTable,
        input_tokens: Int[Array, "*batch time"],
        start_states: Int[Array, "*batch"] | int = 0,
    ) -> Float[Array, "*batch time vocab"]:
        """Runs `step` over entire sequences, for teacher forcing.

        Args:
            table: from `compile_ngram`.
            input_tokens: the decoder's inputs, beginning with the start token.
            start_states: selects each sequence's n-gram in a table from `NgramTable.concatenate`.

        Returns:
            At each position, the log-probabilities of the token that follows that input token.

        Raises:
            ValueError: if `table` does not have `vocab_size` columns.
        """

        # Not `compute_states`: special tokens keep the state, so the history has no bounded length.
        def scan_step(states: Array, tokens: Array) -> tuple[Array, Array]:
            log_probs, states = self.step(table, states, tokens)
            return states, log_probs

        states = jnp.broadcast_to(jnp.asarray(start_states, jnp.int32), input_tokens.shape[:-1])
        _, log_probs = jax.lax.scan(scan_step, states, jnp.moveaxis(input_tokens, -1, 0))
        return jnp.moveaxis(log_probs, 0, -2)

    def embed(
        self, log_probs: Float[Array, "*shape vocab"], noise: Float[Array, "*shape vocab"] | float = 0.0
    ) -> Float[Array, "*shape hidden"]:
        """Projects the n-gram's distribution to the decoder's hidden size.

        Args:
            log_probs: from `step` or `compute_log_probs`.
            noise: added before the projection, as a regularizer in training.

        Returns:
            The vectors to add to the decoder's input embeddings.
        """
        embedded = self.probs_input(jnp.exp(log_probs) + noise)
        if self.logs_input is None:
            return embedded
        centered = log_probs - log_probs.mean(axis=-1, keepdims=True)
        return embedded + self.logs_input(centered / _LOG_SCALE + noise)

    def adjust_logits(
        self,
        logits: Float[Array, "*shape vocab"],
        hidden_states: Float[Array, "*shape hidden"],
        log_probs: Float[Array, "*shape vocab"],
    ) -> Float[Array, "*shape vocab"]:
        """Adds the n-gram's log-probabilities to the logits, with a learned weight for each position.

        Args:
            logits: the decoder's output.
            hidden_states: the decoder's final hidden states, which determine the weight.
            log_probs: the same as for `embed`.

        Returns:
            The new logits, or `logits` if the module is not gated.
        """
        if self.gate_head is None:
            return logits
        return add_gated_log_probs(logits, self.gate_head(hidden_states), log_probs)

    def fold_kernels(self) -> list[Float[Array, "vocab hidden"]]:
        """Returns kernels whose matmuls with `compute_folded_inputs` sum to `embed` without noise.

        Centering the kernel replaces centering its input, which would take a reduction for each token.
        """
        if self.logs_input is None:
            return [self.probs_input.kernel[...]]
        kernel = self.logs_input.kernel[...].astype(jnp.float32)
        return [self.probs_input.kernel[...], (kernel - kernel.mean(axis=0, keepdims=True)) / _LOG_SCALE]

    def compute_folded_inputs(self, log_probs: Float[Array, "*shape vocab"]) -> list[Array]:
        """Returns the inputs for `fold_kernels`.

        Most tokens are at `_MIN_LOG_PROB`. Subtracting it makes them 0, which is exact in bfloat16.
        """
        probs = jnp.exp(log_probs)
        return [probs] if self.logs_input is None else [probs, log_probs - _MIN_LOG_PROB]
