"""The frozen model that a student is distilled from."""

from jax import Array
from jaxtyping import Float

from core_jax.nn.precision import cast_kernels
from ngi_jax.bundle import ModelBundle
from ngi_jax.model.encoder import compute_total_strides
from ngi_jax.model.segments import Segments
from ngi_jax.model.wan import WanConfig, build_model


def check_teacher(teacher: ModelBundle, student: WanConfig, alphabet: str) -> None:
    """Raises ValueError unless the student's frames and tokens correspond to the teacher's."""
    if not (teacher.architecture.ctc and student.ctc):
        raise ValueError("distillation needs model.ctc in both the teacher and the student")
    strides, teacher_strides = (compute_total_strides(c.encoder) for c in (student, teacher.architecture))
    if strides != teacher_strides:
        raise ValueError(
            f"model.encoder has the total strides {strides}, but the teacher has {teacher_strides}"
        )
    if alphabet != teacher.alphabet:
        extra_characters = " ".join(sorted(set(alphabet) - set(teacher.alphabet))) or "none"
        raise ValueError(
            "the student's alphabet must equal the teacher's, in the same order; "
            f"characters of init or the data that the teacher lacks: {extra_characters}"
        )


def compute_teacher_logits(
    teacher: ModelBundle, precision: str, images: Float[Array, "batch height width"], segments: Segments
) -> Float[Array, "batch frame vocab"] | None:
    """Returns the teacher's CTC logits. Its parameters become constants of the traced function."""
    params = cast_kernels(teacher.params, precision)
    return build_model(teacher.architecture, len(teacher.alphabet) + 1, params).encode_packed(
        images, segments
    )[2]
