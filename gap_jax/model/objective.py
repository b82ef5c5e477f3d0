"""The training objective."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Bool, Float, Int

from core_jax.nn.decoding import NEG_INF
from gap_jax.loss import empty_cell_loss, gap_loss, span_contrastive_loss
from gap_jax.model import grammar
from gap_jax.model.geometry import Inputs, get_extents
from gap_jax.model.network import Network
from gap_jax.model.slots import GridAssignment


class Labels(NamedTuple):
    tags: Int[Any, " tag"]
    pointers: Int[Any, " box"]  # the position of the tag that starts each box's cell, or -1
    slots: Int[Any, "box 2"]  # the row and column that contain each box's center
    size: Int[Any, " 2"]  # row count and column count


class PointerOutputs(NamedTuple):
    """One table's pointer logits, labels and masks, in the order of `gap_loss`'s arguments."""

    logits: Float[Array, "box tag"]
    labels: Int[Array, " box"]
    positions: Int[Array, "tag 2"]
    cell_mask: Bool[Array, " tag"]
    in_table_mask: Bool[Array, " box"]


@dataclass(frozen=True)
class PointerLoss:
    """`gap_loss` and its options. `alpha=1, floor=1` is cross-entropy."""

    alpha: float = 8.0
    floor: float = 0.5
    rescale: bool = False
    standardise: bool = False
    per_tag: bool = False  # softmax over boxes for each box's tag, as the paper's equation is written

    def __call__(self, outputs: PointerOutputs) -> Float[Array, " box"]:
        logits, labels, positions, candidate_mask, query_mask = outputs
        if self.per_tag:
            logits, positions, candidate_mask = logits[:, labels].T, positions[labels], query_mask
            labels = jnp.arange(len(labels))
        options = {"rescale": self.rescale, "standardise": self.standardise}
        return gap_loss(
            logits, labels, positions, candidate_mask, query_mask, self.alpha, self.floor, **options
        )


@dataclass(frozen=True)
class LossConfig:
    """The weight of each term relative to the tag cross-entropy, and the pointer loss's options."""

    pointer: float = 0.5
    empty: float = 0.5
    contrastive: float = 0.05
    count: float = 4.0
    inside: float = 1.0
    links: float = 1.0
    gap: PointerLoss = PointerLoss()


type PointerLossFunction = Callable[[PointerOutputs], Array]
type _LossTerms = dict[str, tuple[Array, Array]]  # per term: unreduced losses, and their mask


def compute_loss(
    model: Network,
    config: LossConfig,
    pointer_loss: PointerLossFunction,
    inputs: Inputs,
    labels: Labels,
    key: Array,
) -> tuple[Array, dict[str, Array]]:
    """Computes the weighted training loss of a batch.

    Args:
        model: the network.
        config: the weights of the terms.
        pointer_loss: maps one table's `PointerOutputs` to a `[box]` array of losses.
        inputs: a batch of tables.
        labels: their labels, with the same leading axis.
        key: the dropout key.

    Returns:
        The scalar loss, and the unweighted masked mean of each term by name.
    """
    keys = jax.random.split(key, len(labels.tags))
    terms, pointer_outputs = jax.vmap(lambda *table: run_teacher_forcing(model, *table))(inputs, labels, keys)
    terms["pointer"] = jax.vmap(pointer_loss)(pointer_outputs), pointer_outputs.in_table_mask
    means = {
        name: jnp.where(mask, losses, 0).sum() / jnp.maximum(mask.sum(), 1)
        for name, (losses, mask) in terms.items()
    }
    weights = vars(config) | {"tags": 1.0}
    return sum((weights[name] * mean for name, mean in means.items()), jnp.zeros(())), means


def run_teacher_forcing(
    model: Network, inputs: Inputs, labels: Labels, key: Array | None
) -> tuple[_LossTerms, PointerOutputs]:
    """Runs the network on one table, conditioned on its reference slots and tags.

    Returns:
        The unreduced losses and mask of every term except the pointer loss, and the pointer loss's inputs.
    """
    keys = [None] * 3 if key is None else jax.random.split(key, 3)
    tags, in_table_mask, pointers = labels.tags, labels.pointers >= 0, jnp.maximum(labels.pointers, 0)
    assignment = GridAssignment(in_table_mask, labels.slots, labels.size)
    tag_positions = jnp.arange(len(tags))
    encoded = model.encode(inputs, keys[0])
    slot_embeddings = model.embed_slots(encoded, inputs.bounds, assignment, len(tags), keys[1])
    states = model.compute_tag_states(encoded, assignment, slot_embeddings, tags, keys[2])

    context = grammar.gather_context(tags, tag_positions, assignment.size)
    allowed_mask = grammar.compute_allowed_mask(context, tag_positions, assignment.size)
    log_probs = jax.nn.log_softmax(jnp.where(allowed_mask, model.tag_head(states), NEG_INF))
    grid_positions = jnp.stack(grammar.locate_slots(tag_positions, assignment.size), axis=1)
    starts, spans = grid_positions[pointers], grammar.compute_spans(tags, assignment.size)[pointers]
    count_losses, contrastive_losses = [], []
    for axis, extent in enumerate(get_extents(inputs.bounds)):
        targets = labels.slots[:, axis], labels.size[axis]
        count_losses.append(
            model.counters[axis].compute_losses(encoded.box_states, extent, in_table_mask, *targets)
        )
        embeddings = model.contrasts[axis](encoded.box_states)
        contrastive_losses.append(
            span_contrastive_loss(embeddings, starts[:, axis], spans[:, axis], in_table_mask)
        )
    is_empty = ~(labels.pointers[None] == tag_positions[:, None]).any(axis=1)
    neighbors = encoded.neighbor_indices
    is_linked = (starts[neighbors] == starts[:, None]) & in_table_mask[neighbors][..., None]
    link_logits = model.link_head(encoded.box_states)
    link_losses = optax.sigmoid_binary_cross_entropy(link_logits, is_linked.reshape(len(in_table_mask), -1))
    terms = {
        "tags": (
            -(log_probs * jax.nn.one_hot(tags, grammar.VOCABULARY_SIZE)).sum(axis=1),
            tags != grammar.END,
        ),
        "empty": (empty_cell_loss(model.empty_head(states)[:, 0], is_empty), tags == grammar.C),
        "contrastive": (contrastive_losses[0] + contrastive_losses[1], in_table_mask),
        "count": (count_losses[0] + count_losses[1], jnp.arange(len(in_table_mask)) < in_table_mask.sum()),
        "inside": (
            optax.sigmoid_binary_cross_entropy(encoded.in_table_logits, in_table_mask),
            inputs.box_mask,
        ),
        "links": (link_losses.sum(axis=1) / 2, in_table_mask),
    }
    logits = model.compute_pointer_logits(encoded, assignment, states, tags)
    return terms, PointerOutputs(logits, pointers, grid_positions, tags == grammar.C, in_table_mask)
