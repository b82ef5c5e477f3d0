"""A training page as a cache record: a downscaled JPEG image, and the contours of its lines."""

import io

import numpy as np
import safetensors.numpy
from PIL import Image

from ngi_jax.detection.training.targets import Contours, compute_heights, compute_lengths

RECIPE = "line detector pages 1"
_MAX_LINE_HEIGHT = 34  # pixels; a page with a larger median is downscaled
_MAX_SIDE = 3000  # pixels
_JPEG_QUALITY = 85


def compute_median_height(contours: Contours) -> float:
    """Returns the median line height, weighted by line length, or `_MAX_LINE_HEIGHT` if there is no line."""
    if not len(contours):
        return _MAX_LINE_HEIGHT
    weights = compute_lengths(contours)
    return float(np.quantile(compute_heights(contours), 0.5, weights=weights, method="inverted_cdf"))


def encode_page(image: Image.Image, contours: Contours) -> bytes:
    scale = min(1, _MAX_LINE_HEIGHT / compute_median_height(contours), _MAX_SIDE / max(image.size))
    size = [max(1, round(side * scale)) for side in image.size]
    resized = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
    resized.save(buffer := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    contours = (contours * np.divide(size, image.size)).astype(np.float32)
    return safetensors.numpy.save({"image": np.frombuffer(buffer.getvalue(), np.uint8), "contours": contours})


def decode_page(record: bytes) -> tuple[Image.Image, Contours]:
    arrays = safetensors.numpy.load(record)
    return Image.open(io.BytesIO(arrays["image"].tobytes())), arrays["contours"]
