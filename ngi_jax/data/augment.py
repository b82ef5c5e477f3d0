"""Random slant, scale, elastic distortion, stroke width and noise, on the device, in the training step."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ngi_jax.data.resampling import build_sampler
from ngi_jax.model.packing import DEFAULT_SPACING, OVERSAMPLING, PackedBatch, Spacing
from ngi_jax.model.segments import NO_SEGMENT, Segments, take_by_id

_KNOT_SPACING = 0.3  # of the smooth noise fields, in image heights


class _DistortionParams(NamedTuple):
    """Each image's random parameters, uniform within ±`strength`."""

    slant: Array
    stretch: Array
    slope: Array
    zoom: Array
    offset: Array
    stroke_width: Array
    blur: Array
    fading: Array
    rule_offset: Array
    rule_darkness: Array
    contrast: Array
    pixel_noise: Array


class _ClutterParams(NamedTuple):
    """Each image's random parameters, uniform from 0 to 1."""

    slant_draw: Array
    slant: Array
    overlay_draw: Array
    overlay_kind: Array
    overlay_amount: Array
    stripe_draw: Array
    stripe_phase: Array
    stripe_width: Array


def augment_batch(
    batch: PackedBatch, strength: float, key: Array, clutter: float = 0.0, spacing: Spacing = DEFAULT_SPACING
) -> tuple[Float[Array, "strip height width"], Segments]:
    """Distorts each image independently, and packs the results into strips at the network's resolution.

    Args:
        batch: the cached images, as uint8 [strip, stored_width, stored_height].
        strength: scales every distortion; 0 only resizes.
        key: a PRNG key.
        clutter: the probability of each of a steep slant, an erased stripe, and other text as a
            neighboring line or show-through.
        spacing: the alignment and gap that the encoder requires between images.

    Returns:
        The strips, with values from 0 to 1 and 0 outside the images, and each image's columns.
    """
    strip_count = len(batch.images)
    width, height = (round(size / OVERSAMPLING) for size in batch.images.shape[1:])
    params_key, field_key, noise_key = jax.random.split(key, 3)
    uniform = jax.random.uniform(
        params_key, (*batch.widths.shape, len(_DistortionParams._fields + _ClutterParams._fields))
    )

    def unpack_params(values: Array) -> tuple[_DistortionParams, _ClutterParams]:
        fields, count = jnp.unstack(values, axis=-1), len(_DistortionParams._fields)
        scaled_fields = (strength * (2 * x - 1) for x in fields[:count])
        return _DistortionParams(*scaled_fields), _ClutterParams(*fields[count:])

    distortion, clutter_params = unpack_params(uniform)
    slant = 0.4 * distortion.slant + (clutter_params.slant_draw < clutter) * 0.6 * clutter_params.slant
    margin = jnp.abs(slant) * 0.2 * height  # at each end, for slanted strokes
    stretched_width = jnp.maximum(batch.widths / OVERSAMPLING * jnp.exp(0.25 * distortion.stretch), 1)
    segments, width_scale = _compute_segments(
        stretched_width + 2 * margin, batch.segment_counts, width, spacing
    )
    sources = Segments(jnp.cumsum(batch.widths, axis=1) - batch.widths, batch.widths)

    distortion, _ = unpack_params(take_by_id(uniform, sources.compute_ids(batch.images.shape[1]))[:, None])
    sample = build_sampler(
        _adjust_stroke_width(
            batch.images.mT / 255, 0.6 * distortion.stroke_width, 0.5 + 0.5 * distortion.blur
        )
    )

    # From here on, each image's values are repeated over its columns: [strip, 1, width].
    ids = segments.compute_ids(width)
    distortion, clutter_params = unpack_params(take_by_id(uniform, ids)[:, None])
    geometry = jnp.stack([slant, margin, stretched_width, segments.starts, *sources], axis=-1)
    slant, margin, stretched_width, start, source_start, source_width = jnp.unstack(
        take_by_id(geometry, ids)[:, None], axis=-1
    )
    rows = jnp.arange(height)[None, :, None] + 0.5
    columns = (jnp.arange(width)[None, None] + 0.5 - start) / width_scale[..., None]
    knot_shape = (3, strip_count, round(1 / _KNOT_SPACING) + 1, round(width / height / _KNOT_SPACING) + 1)
    fields = jax.image.resize(
        jax.random.normal(field_key, knot_shape), (3, strip_count, height, width), "linear"
    )
    shift_x, shift_y = 0.026 * height * strength * fields[:2]

    x = (columns - margin + slant * (rows - height / 2) + shift_x) * source_width / stretched_width
    slope = 0.07 * height * distortion.slope * (2 * columns / stretched_width - 1)
    y = (rows - height / 2 + shift_y + slope) * jnp.exp(0.17 * distortion.zoom + 0.04 * strength)
    y += height * (0.5 + 0.06 * distortion.offset)
    is_inside = (x >= 0) & (x <= source_width)
    image = sample(y * OVERSAMPLING - 0.5, source_start + jnp.clip(x - 0.5, 0, source_width - 1)) * is_inside

    if clutter:
        overlay_kind, overlay_amount = clutter_params.overlay_kind, clutter_params.overlay_amount
        is_show_through = overlay_kind < 0.35  # mirrored and faint; else the line above or below
        line_offset = jnp.where(overlay_kind < 0.7, 1, -1) * (0.62 + 0.2 * overlay_amount)
        overlay_y = y + height * jnp.where(is_show_through, overlay_kind - 0.2, line_offset)
        total_width = jnp.maximum(batch.widths.sum(axis=1), 1)[:, None, None]
        overlay_x = (source_start + jnp.where(is_show_through, -x, x) + total_width / 2) % total_width
        opacity = (clutter_params.overlay_draw < clutter) * jnp.where(
            is_show_through, 0.08 + 0.25 * overlay_amount, 1
        )
        image = jnp.maximum(image, sample(overlay_y * OVERSAMPLING, overlay_x) * opacity)
        period = 5 * height
        is_stripe = (
            columns + clutter_params.stripe_phase * period
        ) % period < clutter_params.stripe_width * 0.22 * height
        image *= ~(is_stripe & (clutter_params.stripe_draw < clutter))

    # Faded patches teach the decoder to rely on the n-gram where the text is illegible.
    image *= 1 - jnp.clip(distortion.fading * 1.5 * (fields[2] - 0.7), 0, 1) * (fields[2] > 0.7)
    ruled_line = jnp.clip(1 - jnp.abs(rows + slope - height * (0.68 + 0.27 * distortion.rule_offset)), 0, 1)
    image = jnp.maximum(image, ruled_line * jnp.clip(2.4 * distortion.rule_darkness - 1.2, 0, 1))
    image *= jnp.exp(0.35 * distortion.contrast)
    noise = jax.random.bits(noise_key, image.shape, jnp.uint8) / 127.5 - 1
    image += jnp.maximum(distortion.pixel_noise, 0) * 0.1 * (noise + 0.5 * fields[2])
    return jnp.where(ids[:, None] != NO_SEGMENT, jnp.clip(image, 0, 1), 0), segments


def _compute_segments(
    widths: Float[Array, "strip segment"], counts: Array, strip_width: int, spacing: Spacing
) -> tuple[Segments, Float[Array, "strip 1"]]:
    """Returns the segments of the first `counts` images of each strip, and the factor (at most 1) that
    scales their `widths` to fit `strip_width`.
    """
    alignment, gap = spacing
    widths = jnp.where(jnp.arange(widths.shape[1])[None] < counts[:, None], widths, 0)
    available_width = strip_width - (counts[:, None] - 1) * (gap + alignment) - 1
    width_scale = jnp.clip(available_width / jnp.maximum(widths.sum(axis=1, keepdims=True), 1), 1e-3, 1)
    columns = jnp.ceil(widths * width_scale).astype(jnp.int32)
    reserved_widths = -(-columns // alignment) * alignment + gap
    return Segments(jnp.cumsum(reserved_widths, axis=1) - reserved_widths, columns), width_scale


def _adjust_stroke_width(image: Array, weight: Array, blur: Array) -> Array:
    """Thickens strokes (`weight` above 0) or thins them, and blurs them."""
    padded = jnp.pad(image, ((0, 0), (1, 1), (1, 1)))
    up, down, left, right = (
        padded[:, :-2, 1:-1],
        padded[:, 2:, 1:-1],
        padded[:, 1:-1, :-2],
        padded[:, 1:-1, 2:],
    )
    dilated = jnp.maximum(jnp.maximum(jnp.maximum(up, down), jnp.maximum(left, right)), image)
    blurred = image + 0.5 * blur * ((up + down + left + right) / 4 - image)
    adjusted = jnp.where(
        weight > 0, blurred + weight * (dilated - blurred), blurred + weight * blurred * (1 - blurred) * 1.5
    )
    return jnp.clip(adjusted, 0, 1)
