"""Renders synthetic tables with known word boxes, as additional or sole training data."""

from dataclasses import dataclass
from random import Random

from gap_jax.data.labelled import LabelledTable
from gap_jax.data.render import content, conventions, fonts
from gap_jax.data.render.layout import compute_layout
from gap_jax.data.render.page import draw_page
from gap_jax.data.render.style import GENRE_WEIGHTS, sample_style
from gap_jax.data.render.variants import apply_variant


@dataclass(frozen=True)
class RenderConfig:
    """Options of `render_table`.

    Attributes:
        fonts: font paths or glob patterns. If empty, Pillow's default font is used.
        html: a path of tables to take content from, in any format that `gap-jax score` reads.
        html_share: the probability of taking content from `html`, if set, instead of generating it.
        max_rows: the maximum row count.
        max_columns: the maximum column count.
        max_words: the maximum word count in cells. Trailing rows are dropped to fit, down to one row.
        sizes: font sizes in pixels, sampled uniformly.
        variant_probability: the probability of tall row spans, a blank ruled column, a currency sign in each
            cell, an unruled header, or rotated headers. A variant may exceed `max_columns` by one, and
            `max_words`.
    """

    fonts: tuple[str, ...] = ()
    html: str = ""
    html_share: float = 0.3
    max_rows: int = 70
    max_columns: int = 18
    max_words: int = 800
    sizes: tuple[int, ...] = (8, 9, 9, 10, 10, 10, 11, 12, 14)
    variant_probability: float = 0.0

    def __post_init__(self) -> None:
        for name in ("max_rows", "max_columns", "max_words"):
            if (value := getattr(self, name)) < 1:
                raise ValueError(f"{name} must be at least 1, got {value}")
        if min(self.sizes, default=0) < 1:
            raise ValueError(f"sizes must be a non-empty list of values of at least 1, got {self.sizes}")


def render_table(config: RenderConfig, seed: int) -> LabelledTable:
    """Renders a table with part of its surrounding page.

    Args:
        config: content, font and size options.
        seed: determines the result, together with `config`.

    Returns:
        A table with a grayscale image and word boxes. Words of captions and notes have `cell_of` -1.
    """
    rng = Random(int(seed))
    use_html = bool(config.html) and rng.random() < config.html_share
    genre = rng.choices(list(GENRE_WEIGHTS), list(GENRE_WEIGHTS.values()))[0]
    if use_html:
        genre = rng.choice([genre, "web"])
        table = content.sample_html_table(rng, config.html, config.max_columns)
    else:
        table = content.generate_table(rng, genre, config.max_rows, config.max_columns)
    table = conventions.truncate_table(table, config.max_rows, config.max_words)
    style = sample_style(rng, genre)
    table = conventions.canonicalize_table(table, body_row_spans=style.shows_row_spans)
    if config.variant_probability and rng.random() < config.variant_probability:
        table, style = apply_variant(rng, table, style)
    family = rng.choice(fonts.find_families(tuple(config.fonts)))
    layout = compute_layout(rng, table, style, fonts.load_faces(family, rng.choice(config.sizes)))
    return draw_page(rng, layout, style, f"{genre}-{seed}")
