"""Renders random text in fonts, as additional or as the only training data."""

import random
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image

from ngi_jax.synthetic import distortions, fonts
from ngi_jax.synthetic.clutter import surround_with_clutter
from ngi_jax.synthetic.texts import Vocabulary, build_vocabularies

_PRINTED_PROBABILITY = 0.03  # handwritten documents also contain typed lines
_MAX_ATTEMPTS = 200


@dataclass(frozen=True)
class RenderConfig:
    """The `data.rendered` section of the config."""

    count: int = 0  # the number of images
    fonts: tuple[str, ...] = ()  # paths or glob patterns; empty selects Pillow's default font
    block_fonts: tuple[str, ...] = ()  # for uppercase text, which is illegible in script fonts
    print_fonts: tuple[str, ...] = ()  # for captions and typed lines
    word_lists: tuple[str, ...] = ()  # plain or with counts; empty selects pseudowords
    in_ngram: int = 0  # how many rendered texts are added to the labels for the default LM


class RenderedText(NamedTuple):
    image: Image.Image
    text: str
    vocabulary: Vocabulary


def render_random_text(config: RenderConfig, seed: int, rng: random.Random, clutter: float) -> RenderedText:
    """Renders a random word or short line.

    Args:
        config: the fonts and word lists.
        seed: selects the vocabularies.
        rng: the source of all other random values.
        clutter: the probability passed to `add_clutter`. It is 2.5 times as high for uppercase text.

    Returns:
        The grayscale image, its label, and the vocabulary of its words.

    Raises:
        ValueError: the fonts lack the glyphs for a vocabulary.
    """
    vocabulary = rng.choice(build_vocabularies(config.word_lists, seed))
    if config.print_fonts and rng.random() < _PRINTED_PROBABILITY:
        text, font = _sample_drawable_text(vocabulary, config.print_fonts, rng)
        return RenderedText(distortions.vary_stroke_width(font.draw_text(text, rng), rng), text, vocabulary)

    is_uppercase = "".join(vocabulary.words[:20]).isupper()
    text, font = _sample_drawable_text(vocabulary, (is_uppercase and config.block_fonts) or config.fonts, rng)
    # Many writers dot the letter I in uppercase text.
    drawn_text = text.replace("I", "i") if is_uppercase and rng.random() < 0.15 else text
    separate_letters = rng.random() < (0.7 if is_uppercase else 0.04)
    image = distortions.distort_text_image(
        distortions.crop_to_foreground(font.draw_text(drawn_text, rng, separate_letters)),
        rng,
        is_cursive=not (is_uppercase or separate_letters),
    )
    if rng.random() < 0.6:
        image = distortions.vary_stroke_width(image, rng)
    is_form_field = is_uppercase or (text.count(" ") < 2 and rng.random() < 0.3)
    return RenderedText(
        add_clutter(image, config, seed, rng, clutter * (1 + 1.5 * is_uppercase), is_form_field),
        text,
        vocabulary,
    )


def add_clutter(
    image: Image.Image,
    config: RenderConfig,
    seed: int,
    rng: random.Random,
    probability: float,
    is_form_field: bool,
) -> Image.Image:
    """Adds surrounding clutter and simulates a low-quality scan, each independently with `probability`."""
    vocabulary = rng.choice(build_vocabularies(config.word_lists, seed))

    def render_distractor() -> Image.Image:
        text, font = _sample_drawable_text(vocabulary, config.fonts, rng)
        return font.draw_text(text[:12], rng)

    if rng.random() < probability:
        image = surround_with_clutter(
            image,
            rng,
            render_distractor,
            fonts.load_fonts(config.print_fonts),
            vocabulary.words,
            is_form_field,
        )
    return distortions.simulate_scan(image, rng) if rng.random() < probability else image


def _sample_drawable_text(
    vocabulary: Vocabulary, patterns: tuple[str, ...], rng: random.Random
) -> tuple[str, fonts.Font]:
    for _ in range(_MAX_ATTEMPTS):
        text, font = vocabulary.sample_text(rng), rng.choice(fonts.load_fonts(patterns))
        if font.can_draw(text):
            return text, font
    raise ValueError(f"the fonts {patterns} cannot draw the words of {vocabulary.source!r}")
