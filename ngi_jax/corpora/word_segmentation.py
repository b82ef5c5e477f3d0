"""Segments a transcribed line into words by CTC forced alignment with the pretrained model.

The model only locates the boundaries. The labels come from the transcription, and no word is filtered by
how well the model reads it. Boundaries are vertical, so they can clip strongly slanted strokes.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from PIL import Image

from core_jax.io.images import EncodedImage, load_grayscale
from core_jax.nn.precision import cast_kernels
from ngi_jax.bundle import ModelBundle
from ngi_jax.model.ctc import BLANK
from ngi_jax.model.wan import build_model
from ngi_jax.preprocessing.buckets import compute_bucket_widths, pad_to_batch
from ngi_jax.preprocessing.normalization import normalize_image

_CROP_HEIGHT = 64
_SMOOTHING_WIDTH = 7  # in columns; a boundary prefers a gap at least this wide


@dataclass(frozen=True, slots=True)
class WordImage:
    """Word `index` of a line. The line is segmented on first access, and only the last line is cached."""

    line_image: EncodedImage
    line_text: str
    index: int

    @property
    def name(self) -> str:
        return f"{self.line_image.name}/{self.index}"

    def read_bytes(self) -> bytes:
        word_images = _segment_encoded_line(self.line_image, self.line_text)  # type: ignore[arg-type]
        word_images[self.index].save(buffer := io.BytesIO(), "PPM")
        return buffer.getvalue()


def segment_words(line_image: Image.Image, text: str) -> list[Image.Image]:
    """Crops the words of a line.

    Args:
        line_image: a grayscale line crop.
        text: its transcription. It may contain characters outside the model's alphabet.

    Returns:
        One crop of the normalized line, dark on white, for each item of `text.split()`.

    Raises:
        ValueError: `line_image` is blank, or too narrow for `text`.
    """
    pixels, text = normalize_image(line_image, _CROP_HEIGHT), " ".join(text.split())
    if not pixels.size:
        raise ValueError("the line image is blank")
    alphabet, compute_logits = _load_ctc_model()
    logits = compute_logits(line_image)
    # One extra token stands for all unknown characters, and scores as the best visible character.
    wildcard_logits = np.delete(logits, [BLANK, alphabet.index(" ") + 1], axis=1).max(axis=1)
    tokens = [alphabet.find(character) + 1 or logits.shape[1] for character in text]
    frames = align_tokens(np.column_stack([logits, wildcard_logits]), tokens)

    token_columns = ((frames + 0.5) * pixels.shape[1] / len(logits)).astype(int)
    projection = np.convolve(pixels.sum(axis=0, dtype=np.int64), np.ones(_SMOOTHING_WIDTH, np.int64), "same")
    boundaries = [0]
    for space_index in (index for index, character in enumerate(text) if character == " "):
        start, end = token_columns[space_index - 1], token_columns[space_index + 1]
        gap_projection = projection[start : end + 1]
        emptiest_columns = np.flatnonzero(gap_projection == gap_projection.min())
        boundaries.append(start + emptiest_columns[len(emptiest_columns) // 2])
    boundaries.append(pixels.shape[1])
    return [Image.fromarray(~pixels[:, left : max(right, left + 1)]) for left, right in pairwise(boundaries)]


def align_tokens(
    logits: Float[np.ndarray, "frame vocab"], tokens: Sequence[int]
) -> Int[np.ndarray, " token"]:
    """Returns the first frame of each token on the most probable CTC path (Viterbi) that emits `tokens`.

    Raises:
        ValueError: `logits` has too few frames for `tokens`.
    """
    states = np.full(2 * len(tokens) + 1, BLANK)
    states[1::2] = tokens
    can_skip_blank = states[2:] != states[:-2]
    scores = np.where(np.arange(len(states)) == 0, 0.0, -np.inf)
    candidates = np.full((3, len(states)), -np.inf)  # the scores of advancing by 0, 1 or 2 states
    advances = np.empty((len(logits), len(states)), int)
    for frame, frame_logits in enumerate(logits):
        candidates[0], candidates[1, 1:] = scores, scores[:-1]
        candidates[2, 2:] = np.where(can_skip_blank, scores[:-2], -np.inf)
        advances[frame], scores = candidates.argmax(axis=0), candidates.max(axis=0) + frame_logits[states]
    state = len(states) - 2 + scores[-2:].argmax()
    if scores[state] == -np.inf:
        raise ValueError(f"cannot align {len(tokens)} characters to {len(logits)} frames")

    first_frames = np.empty(len(states), int)
    for frame in reversed(range(len(logits))):
        first_frames[state] = frame
        state -= advances[frame, state]
    return first_frames[1::2]


@lru_cache(maxsize=1)
def _segment_encoded_line(line_image: EncodedImage, text: str) -> list[Image.Image]:
    return segment_words(load_grayscale(line_image), text)


@cache
def _load_ctc_model() -> tuple[str, Callable[[Image.Image], Float[np.ndarray, "frame vocab"]]]:
    """Returns the pretrained model's alphabet, and a function from a line crop to its CTC logits."""
    bundle = ModelBundle.load()
    params, height = jax.device_put(cast_kernels(bundle.params, "float32")), bundle.architecture.height

    @jax.jit
    def encode(params: dict[str, Array], images: Array, widths: Array) -> tuple[Array | None, Array]:
        model = build_model(bundle.architecture, len(bundle.alphabet) + 1, params)
        encoded = model.encode(images / 255, widths)
        return encoded.ctc_logits, encoded.frame_counts

    def compute_logits(line_image: Image.Image) -> Float[np.ndarray, "frame vocab"]:
        pixels = normalize_image(line_image, height)
        padded_width = compute_bucket_widths(height, pixels.shape[1])[-1]
        logits, frame_counts = jax.device_get(encode(params, *pad_to_batch([pixels], 1, padded_width)))
        return logits[0, : frame_counts[0]]

    return bundle.alphabet, compute_logits
