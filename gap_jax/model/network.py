"""The pointer network, based on TFLOP (Khang and Hong).

An encoder embeds the text boxes with image features, a decoder emits the table's tags, and a pointer assigns
each box to the tag of its cell. All methods take a single table; use `jax.vmap` for a batch.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jaxtyping import Float, Int

from core_jax.nn.layers import Head, Linear
from core_jax.nn.microbatch import map_row_blocks
from core_jax.nn.params import get_abstract_model
from core_jax.nn.transformer import Transformer, TransformerConfig, dropout
from gap_jax.model import grammar, image_encoder
from gap_jax.model.box_encoder import BoxEncoder
from gap_jax.model.coordinates import COORDINATE_FEATURE_COUNT, TagPositionEncoder, compute_box_coordinates
from gap_jax.model.counting import GridIndexPredictor
from gap_jax.model.geometry import Inputs
from gap_jax.model.image_encoder import ImageEncoder, Stage
from gap_jax.model.slots import GridAssignment, SlotEncoder

TEMPERATURE = 0.1
LINK_COUNT = 8  # per neighbor (4): whether it shares the box's row, and whether it shares its column


@dataclass(frozen=True)
class NetworkConfig:
    """The network's architecture. Model files store these fields by name."""

    density: tuple[float, float] = (4.0, 8.0)  # pixels per text height, in x and y
    picture: tuple[Stage, ...] = ((24, 4, 4, 0),)
    encoder: TransformerConfig = TransformerConfig(layers=4, width=96, feed_forward=256, dropout=0.0)
    decoder: TransformerConfig = TransformerConfig(layers=2, width=96, feed_forward=256, dropout=0.0)
    # Whether pointer logits are biased toward cells near a box's predicted slot. If False, they are only the
    # scaled cosine similarity, as in the paper.
    pointer_prior: bool = True
    # Whether a tag's input describes the boxes that were counted into its slot. If False, tags and boxes get
    # only their coordinates, and the network must learn to match them, as in the paper.
    slot_inputs: bool = True

    def __post_init__(self) -> None:
        if self.encoder.width != self.decoder.width:
            raise ValueError(
                "model.encoder.width must equal model.decoder.width, "
                f"got {self.encoder.width} and {self.decoder.width}"
            )


class EncoderOutputs(NamedTuple):
    feature_map: Float[Array, "rows columns channels"]
    feature_scale: Float[Array, " 2"]  # feature map pixels per text height, in x and y
    box_states: Float[Array, "box width"]
    neighbor_indices: Int[Array, "box direction"]
    in_table_logits: Float[Array, " box"]  # the logit that a box belongs to the table


class Network(nnx.Module):
    """The table network. Attribute names are parameter paths in model files, so they must not change."""

    def __init__(self, config: NetworkConfig, rngs: nnx.Rngs) -> None:
        width, roi_feature_count = (
            config.decoder.width,
            image_encoder.ROI_SAMPLE_COUNT * config.picture[-1][0],
        )
        self.config = config
        self.picture = ImageEncoder(config.picture, rngs)
        coordinate_count = 0 if config.slot_inputs else COORDINATE_FEATURE_COUNT
        self.encoder = BoxEncoder(config.encoder, roi_feature_count + coordinate_count, rngs)
        self.inside_head = Head(width, 1, rngs=rngs)
        self.link_head = Head(width, LINK_COUNT, rngs=rngs)
        self.counters = nnx.List([GridIndexPredictor(width, rngs) for _ in range(2)])
        self.contrasts = nnx.List([Linear(width, width // 4, rngs=rngs) for _ in range(2)])
        self.slots: SlotEncoder | TagPositionEncoder
        if config.slot_inputs:
            self.slots = SlotEncoder(width, config.decoder.heads, rngs)
            self.slot_pixels = Linear(roi_feature_count, width, rngs=rngs)
        else:
            self.slots = TagPositionEncoder(width, config.decoder.heads, rngs)
        self.tags_input = Linear(len(grammar.TagContext._fields) * grammar.VOCABULARY_SIZE, width, rngs=rngs)
        self.decoder = Transformer(config.decoder, rngs)
        self.tag_head = Head(width, grammar.VOCABULARY_SIZE, rngs=rngs)
        self.empty_head = Head(width, 1, rngs=rngs)
        self.box_pointer = Linear(width, width, rngs=rngs)
        self.tag_pointer = Linear(width, width, rngs=rngs)
        self.prior = nnx.Param(jnp.full(2, 1.5)) if config.pointer_prior else None

    def encode(self, inputs: Inputs, key: Array | None = None) -> EncoderOutputs:
        """Encodes the image and the boxes. `key` enables dropout."""
        feature_map = self.picture(inputs.image)
        feature_scale = inputs.image_scale / jnp.array(
            image_encoder.compute_strides(self.config.picture)[::-1]
        )
        roi_features = image_encoder.roi_align(feature_map, inputs.bounds, feature_scale)
        if not self.config.slot_inputs:
            roi_features = jnp.concatenate([roi_features, compute_box_coordinates(inputs)], axis=1)
        box_states, neighbor_indices = self.encoder(inputs, roi_features, key)
        return EncoderOutputs(
            feature_map, feature_scale, box_states, neighbor_indices, self.inside_head(box_states)[:, 0]
        )

    def embed_slots(
        self,
        encoded: EncoderOutputs,
        bounds: Array,
        assignment: GridAssignment,
        tag_count: int,
        key: Array | None = None,
    ) -> Float[Array, "tag width"]:
        """Returns the part of the decoder's input that does not depend on previous tags."""
        if isinstance(slots := self.slots, TagPositionEncoder):
            return slots(assignment.size, jnp.arange(tag_count))
        x, rectangles = map_row_blocks(
            lambda rows: slots(encoded.box_states, bounds, assignment, jnp.arange(tag_count)[rows]),
            tag_count,
        )
        roi_features = image_encoder.roi_align(encoded.feature_map, rectangles, encoded.feature_scale)
        return x + self.slot_pixels(dropout(roi_features, 2 * self.config.decoder.dropout, key))

    def embed_tag_context(self, context: grammar.TagContext) -> Float[Array, "*position width"]:
        """Returns the part of the decoder's input that depends on previous tags."""
        one_hot_tags = [jax.nn.one_hot(tag, grammar.VOCABULARY_SIZE) for tag in context]
        return self.tags_input(2 * jnp.concatenate(one_hot_tags, axis=-1))

    def compute_tag_states(
        self,
        encoded: EncoderOutputs,
        assignment: GridAssignment,
        slot_embeddings: Array,
        tags: Array,
        key: Array | None = None,
    ) -> Float[Array, "tag width"]:
        """Runs the decoder with teacher forcing, and returns its state at each position of `tags`."""
        positions = jnp.arange(len(tags))
        x = slot_embeddings + self.embed_tag_context(grammar.gather_context(tags, positions, assignment.size))
        cross_attention_kv = self.decoder.compute_cross_attention_kv(encoded.box_states[None])
        return self.decoder(
            x[None],
            cross_attention_kv,
            lambda rows: self.slots.compute_attention_bias(assignment, positions[rows])[None],
            key,
        )[0]

    def compute_pointer_logits(
        self, encoded: EncoderOutputs, assignment: GridAssignment, tag_states: Array, tags: Int[Array, " tag"]
    ) -> Float[Array, "box tag"]:
        """Returns each box's logit for each tag. Only the logits at `C` tags are meaningful."""
        boxes = _normalize_l2(self.box_pointer(encoded.box_states))
        cells = _normalize_l2(self.tag_pointer(tag_states))
        logits = boxes @ cells.T / TEMPERATURE
        if self.prior is None:
            return logits
        cell_starts = grammar.locate_slots(jnp.arange(len(tags)), assignment.size)
        spans = grammar.compute_spans(tags, assignment.size)
        for axis, cell_start in enumerate(cell_starts):
            offset = assignment.slots[:, axis, None] - cell_start[None]
            distance = jnp.maximum(jnp.maximum(-offset, offset - spans[None, :, axis] + 1), 0)
            logits -= jnp.exp(self.prior[...][axis]) * distance
        return logits


def build_network(config: NetworkConfig, params: dict[Any, Any]) -> Network:
    """Returns a `Network` that holds `params`, without initializing any weights."""
    return nnx.merge(get_abstract_model(Network, config)[0], params)


def _normalize_l2(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, axis=-1, keepdims=True) + 1e-6)
