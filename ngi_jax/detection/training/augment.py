"""Cuts a randomly scaled, rotated and degraded training crop from a page."""

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from ngi_jax.detection import maps
from ngi_jax.detection.training.records import compute_median_height
from ngi_jax.detection.training.targets import KNOT_COUNT, Contours, build_targets

# The detector corrects the scale and the orientation after a first pass, so most crops are near the nominal
# height and upright. The others teach it to measure both.
_HEIGHT_SIGMA = 0.27
_EXTREME_HEIGHT_PROBABILITY, _EXTREME_HEIGHTS = 0.12, (7, 100)
_QUARTER_TURN_PROBABILITIES = (0.66, 0.08, 0.18, 0.08)


def sample_crop(
    page: Image.Image, contours: Contours, shape: tuple[int, int], cell_size: int, rng: np.random.Generator
) -> tuple[Float[np.ndarray, "height width"], Float[np.ndarray, "rows columns channel"]]:
    """Returns a normalized crop of `shape` (height, width), and its targets."""
    matrix = _sample_matrix(compute_median_height(contours), rng)
    offset = np.array(shape[::-1]) / 2 - matrix @ _sample_center(page, contours, rng)
    contours = contours @ matrix.T + offset
    image = _warp_image(page, matrix, offset, shape, rng)
    if rng.random() < 0.2:
        image = _draw_rules(image, matrix, contours, rng)
    pixels = maps.normalize_contrast(_degrade_image(image, rng)) * np.float32(rng.lognormal(0, 0.2))
    targets = build_targets(contours, shape, cell_size)
    if rng.random() < 0.15:  # a crop of a few lines, which the detector pads with zeros
        row, column = (rng.integers(count // 5, count + 1) for count in targets.shape[:2])
        pixels[row * cell_size :] = pixels[:, 2 * column * cell_size :] = 0
        targets[row:] = targets[:, 2 * column :] = 0
    return pixels, targets


def _sample_matrix(line_height: float, rng: np.random.Generator) -> Float[np.ndarray, "2 2"]:
    height = maps.NOMINAL_HEIGHT * rng.lognormal(0, _HEIGHT_SIGMA)
    if rng.random() < _EXTREME_HEIGHT_PROBABILITY:
        height = np.exp(rng.uniform(*np.log(_EXTREME_HEIGHTS)))
    skew = rng.normal(0, rng.choice([1.5, 6, 20], p=[0.62, 0.3, 0.08]))
    angle = np.radians(skew + 90 * rng.choice(4, p=_QUARTER_TURN_PROBABILITIES))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    stretch = np.array([[rng.lognormal(0, 0.15), rng.normal(0, 0.08)], [0, 1]])
    return rotation @ stretch * (height / line_height)


def _sample_center(page: Image.Image, contours: Contours, rng: np.random.Generator) -> np.ndarray:
    """Returns a point near a line or, less often, anywhere on the page."""
    if not len(contours) or rng.random() < 0.15:
        return rng.random(2) * page.size
    return contours[rng.integers(len(contours)), 0, rng.integers(KNOT_COUNT)] + rng.normal(0, 40, 2)


def _warp_image(
    page: Image.Image,
    matrix: np.ndarray,
    offset: np.ndarray,
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> Image.Image:
    inverse = np.linalg.inv(matrix)
    factor = max(1, int(np.sqrt(np.linalg.det(inverse)) + 0.3))  # bilinear sampling alone would alias
    coefficients = np.column_stack([inverse, -inverse @ offset]) / factor
    paper_level = int(np.median(np.asarray(page.resize((16, 16), Image.Resampling.NEAREST))))
    return (page.reduce(factor) if factor > 1 else page).transform(
        shape[::-1],
        Image.Transform.AFFINE,
        coefficients.ravel().tolist(),
        Image.Resampling.BILINEAR,
        fillcolor=paper_level if rng.random() < 0.6 else int(rng.integers(256)),
    )


def _draw_rules(
    image: Image.Image, matrix: np.ndarray, contours: Contours, rng: np.random.Generator
) -> Image.Image:
    """Adds underlines, or the rules of lined or squared paper."""
    layer = Image.new("L", image.size, 255)
    draw, level, width = ImageDraw.Draw(layer), int(rng.uniform(90, 230)), int(rng.choice([1, 1, 1, 2]))
    if rng.random() < 0.3:
        for baseline in contours[rng.random(len(contours)) < rng.random(), 0]:
            draw.line((baseline[[0, -1]] + rng.uniform(0, 4)).ravel().tolist(), level, width)
    else:
        spacing, reach = rng.uniform(12, 45), max(image.size)
        for direction in maps.normalize_vectors(matrix.T)[: rng.integers(1, 3)]:
            for distance in np.arange(-reach, reach, spacing) + rng.uniform(0, spacing):
                center = np.divide(image.size, 2) + distance * maps.compute_normals(direction)
                draw.line([*(center - reach * direction), *(center + reach * direction)], level, width)
    return ImageChops.multiply(image, layer.filter(ImageFilter.BoxBlur(rng.uniform(0, 0.6))))


def _degrade_image(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    if rng.random() < 0.15:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1.1)))
    pixels = np.asarray(image, np.float32)
    if rng.random() < 0.08:  # a bilevel scan
        paper_level = np.median(pixels)
        threshold = paper_level - max(25, rng.uniform(0.25, 0.5) * (paper_level - pixels.min()))
        pixels = np.clip((pixels - threshold) * 8 + 128, 0, 255)
    if rng.random() < 0.12:  # the reverse side shows through
        pixels = pixels + rng.uniform(0.08, 0.25) * (
            np.roll(np.asarray(image.filter(ImageFilter.BoxBlur(1)))[:, ::-1], rng.integers(40), axis=0)
            - np.median(pixels)
        )
    if rng.random() < 0.25:  # uneven lighting
        shading = Image.fromarray(rng.uniform(0.45, 1, rng.integers(2, 6, 2)).astype(np.float32))
        pixels = pixels * np.asarray(shading.resize(image.size, Image.Resampling.BILINEAR))
    if rng.random() < 0.2:  # faded ink
        pixels = 200 + (pixels - 200) * rng.uniform(0.3, 0.8)
    if rng.random() < 0.2:
        pixels = pixels + rng.uniform(1, 7) * rng.standard_normal(pixels.shape, np.float32)
    if rng.random() < 0.04:  # a microfilm negative
        pixels = 255 - pixels
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
