"""Cuts real handwriting into pieces of a requested width, from which registers are composed."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from random import Random

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from core_jax.io.images import load_grayscale
from ngi_jax.data.dataset import Row
from ngi_jax.preprocessing.normalization import normalize_image

type Ink = UInt8[np.ndarray, "height width"]  # 0 is paper; the height is `HEIGHT`

HEIGHT, BASELINE = 48, 33  # pixels, and the row that the letters stand on
_MIN_WRITER_ROWS, _MAX_WRITER_ROWS = 12, 40
_INK_THRESHOLD = 90


class InkSource:
    """Samples writers, and pieces of their writing.

    Args:
        rows: labeled word or line images. Those of one digit are combined into numbers.

    Raises:
        ValueError: `rows` has no digit, or no writer with enough other images.
    """

    def __init__(self, rows: Sequence[Row]) -> None:
        groups: dict[tuple[bool, str], list[Row]] = defaultdict(list)
        for row in rows:
            groups[len(row.text) == 1 and row.text.isdigit(), row.writer].append(row)
        self._writers, self._digit_writers = (
            [
                group[:_MAX_WRITER_ROWS]
                for (is_digit, _), group in groups.items()
                if is_digit == selects_digits and len(group) >= (1 if is_digit else _MIN_WRITER_ROWS)
            ]
            for selects_digits in (False, True)
        )
        if not (self._writers and self._digit_writers):
            raise ValueError(
                f"the data needs images of single digits, and a writer with {_MIN_WRITER_ROWS} other images"
            )

    def sample_writer(self, rng: Random) -> list[Row]:
        return rng.choice(self._writers)

    def sample_digits(self, rng: Random) -> list[Row]:
        return [row for _ in range(8) for row in rng.choice(self._digit_writers)]


def cut_text(writer: Sequence[Row], width: float, rng: Random) -> Ink:
    """Returns at most `width` columns of writing, which start and end in gaps where there are any."""
    pieces, total_width = [], 0
    while total_width < width + HEIGHT:
        pieces += [_load_ink(rng.choice(writer)), np.zeros((HEIGHT, rng.randint(8, 22)), np.uint8)]
        total_width += pieces[-2].shape[1] + pieces[-1].shape[1]
    ink = np.hstack(pieces)
    density = np.convolve(ink.sum(axis=0, dtype=float), np.ones(5), "same")
    stop = max(round(width), 12)
    start = int(density[: max(min(ink.shape[1] - stop, 8 * HEIGHT), 1)].argmin()) * (rng.random() < 0.5)
    earliest = start + stop * 2 // 3
    window = density[earliest : start + stop][::-1]
    return _trim_columns(ink[:, start : earliest + len(window) - int(window.argmin())])


def join_digits(digits: Sequence[Row], count: int, rng: Random) -> Ink:
    """Returns a number of `count` digits."""
    height = rng.randint(19, 27)
    pieces = []
    for _ in range(count):
        ink = _load_ink(rng.choice(digits))
        image = Image.fromarray(_trim_columns(_trim_columns(ink.T).T))
        width = min(max(round(0.8 * image.width * height / image.height), 2), height)
        piece = Image.new("L", (width + rng.randint(1, 4), HEIGHT))
        piece.paste(
            image.resize((width, height), Image.Resampling.BOX), (0, BASELINE - height + rng.randint(-1, 2))
        )
        pieces.append(np.asarray(piece))
    return _trim_columns(np.hstack(pieces))


def draw_ditto_mark(is_dash: bool, rng: Random) -> Ink:
    """Returns two short slanted strokes, or a dash."""
    image = Image.new("L", (4 * HEIGHT, 2 * HEIGHT))
    draw, y, slant = ImageDraw.Draw(image), 2 * BASELINE - rng.uniform(0, 14), rng.uniform(0, 8)
    stroke_width = rng.randint(3, 5)
    if is_dash:
        draw.line([4, y - 6, rng.uniform(30, 80), y - 6 + rng.uniform(-3, 3)], 255, stroke_width)
    else:
        for x in 6, 6 + rng.uniform(8, 13):
            draw.line([x, y, x + slant, y - rng.uniform(9, 18)], 255, stroke_width)
    return _trim_columns(np.asarray(image.reduce(2)))


@lru_cache(maxsize=4096)
def _load_ink(row: Row) -> Ink:
    """Returns the normalized image, shifted so that its densest band of rows ends at `BASELINE`."""
    ink = _trim_columns(normalize_image(load_grayscale(row.image), HEIGHT))
    if len(row.text) == 1:
        return ink
    counts = np.convolve(
        ((ink[:, 1:] > _INK_THRESHOLD) > (ink[:, :-1] > _INK_THRESHOLD)).sum(axis=1), [1] * 3, "same"
    )
    peak = int(counts.argmax())
    baseline = peak + int(np.append(counts[peak:] < counts[peak] / 2, True).argmax())
    shifted = Image.new("L", ink.shape[::-1])
    shifted.paste(Image.fromarray(ink), (0, BASELINE - baseline))
    return np.asarray(shifted)


def _trim_columns(ink: np.ndarray) -> np.ndarray:
    columns = np.flatnonzero((ink > _INK_THRESHOLD).any(axis=0))
    return ink[:, columns[0] : columns[-1] + 1] if len(columns) else np.zeros((len(ink), 2), np.uint8)
