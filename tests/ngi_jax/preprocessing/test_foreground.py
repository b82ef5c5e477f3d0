"""Shading, polarity, borders and frames must not change what the network sees."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from ngi_jax.preprocessing.arrays import reduce_windows
from ngi_jax.preprocessing.normalization import normalize_image


def draw_text(text, margin=8):
    mask = Image.new("L", (600, 100))
    ImageDraw.Draw(mask).text((20, 20), text, 255, ImageFont.load_default(44))
    return np.pad(240 - 0.85 * np.asarray(mask.crop(mask.getbbox())), margin, constant_values=240)


def normalize(pixels):
    return normalize_image(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), 32)


def shade(pixels, function):
    height, width = pixels.shape
    return pixels * function(np.linspace(-1, 1, width)[None], np.linspace(-1, 1, height)[:, None])


def add_box(pixels, angle=0.0):
    boxed = np.pad(np.pad(pixels, 2, constant_values=20), 10, constant_values=240)
    image = Image.fromarray(boxed.astype(np.uint8))
    return np.asarray(image.rotate(angle, Image.Resampling.BICUBIC, fillcolor=240), float)


def compute_density(mask):
    rows, columns = np.nonzero(mask)
    return len(rows) / ((np.ptp(rows) + 1) * (np.ptp(columns) + 1))


DISTORTIONS = {
    "horizontal gradient": lambda pixels: shade(pixels, lambda x, y: 0.8 - 0.2 * x),
    "vertical gradient": lambda pixels: shade(pixels, lambda x, y: 0.75 + 0.2 * y),
    "vignette": lambda pixels: shade(pixels, lambda x, y: 1 - 0.25 * (x**2 + y**2)),
    "shadow": lambda pixels: shade(pixels, lambda x, y: np.where(x + 0.3 * y > 0, 0.6, 1)),
    "border": lambda pixels: np.pad(pixels, 4),
    "dark surround": lambda pixels: np.pad(pixels, 60, constant_values=25),
    "gray on white": lambda pixels: np.pad(0.6 * pixels, 20, constant_values=255),
    "box": add_box,
    "tilted box": lambda pixels: add_box(pixels, 1.0),
    "column rule": lambda pixels: np.insert(np.pad(pixels, 6, constant_values=240), [3, 3], 0, axis=1),
    "negative": lambda pixels: 255 - pixels,
    "white on gray": lambda pixels: 120 + 0.5 * (255 - pixels),
    "negative with a border": lambda pixels: 255 - np.pad(pixels, 4),
}


@pytest.mark.parametrize("text", ["Marguerite", "1987"])
@pytest.mark.parametrize("name", DISTORTIONS)
def test_a_distorted_crop_normalizes_like_the_clean_one(name, text):
    expected, actual = normalize(draw_text(text)), normalize(DISTORTIONS[name](draw_text(text)))
    assert actual.shape[1] == pytest.approx(expected.shape[1], rel=0.1)
    resized = np.asarray(Image.fromarray(actual).resize(expected.shape[::-1]))
    assert np.corrcoef(resized.ravel(), expected.ravel())[0, 1] > 0.8


@pytest.mark.parametrize("text", ["I", "1", "L", "T", "E", "H", "-", ".", "In", "le", "Hill", "[a]", "0"])
@pytest.mark.parametrize("margin", [2, 30])
def test_straight_letters_are_not_taken_for_rules_or_background(text, margin):
    pixels = draw_text(text, margin)
    assert compute_density(normalize(pixels) > 127) == pytest.approx(compute_density(pixels < 130), abs=0.2)


@pytest.mark.parametrize("name", ["horizontal gradient", "vignette", "shadow", "border", "box", "negative"])
def test_a_distorted_crop_without_writing_is_blank(name):
    assert normalize(DISTORTIONS[name](np.full((60, 200), 240.0))).shape == (32, 0)


def test_noise_alone_is_blank_and_writing_in_noise_is_not():
    pixels = draw_text("Marguerite")
    noise = np.random.default_rng(0).normal(0, 14, pixels.shape)
    assert normalize(180 + noise).shape == (32, 0)
    assert normalize(130 + 0.25 * pixels + noise).shape[1] > 64


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (2, 3), (7, 400), (150, 5)])
def test_random_pixels_of_any_shape_are_normalized(shape):
    for seed in range(20):
        assert len(normalize(255.0 * (np.random.default_rng(seed).random(shape) < seed / 20))) == 32


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (7, 2)])
def test_window_reduction_matches_sliding_windows(size):
    x = np.random.default_rng(0).integers(0, 256, (9, 11), np.uint8)
    expected = np.lib.stride_tricks.sliding_window_view(x, size).max(axis=(2, 3))
    np.testing.assert_array_equal(reduce_windows(np.maximum, x, *size), expected)
