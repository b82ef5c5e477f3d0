"""Knowledge distillation: a student's CTC head learns a larger model's distribution at every frame."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ngi_jax.model.segments import NO_SEGMENT, Segments

_TEMPERATURE = 2.0  # CTC distributions are peaked; this exposes which characters the teacher finds similar


def compute_distillation_loss(
    logits: Float[Array, "batch frame vocab"],
    teacher_logits: Float[Array, "batch frame vocab"],
    frames: Segments,
) -> Float[Array, ""]:
    """Returns the KL divergence of the student from the teacher, summed over the frames of the images."""
    log_probs, teacher_log_probs = (jax.nn.log_softmax(x / _TEMPERATURE) for x in (logits, teacher_logits))
    divergences = jnp.sum(jnp.exp(teacher_log_probs) * (teacher_log_probs - log_probs), axis=-1)
    return _TEMPERATURE * jnp.sum(divergences, where=frames.compute_ids(logits.shape[1]) != NO_SEGMENT)
