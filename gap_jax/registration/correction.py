"""Registers text boxes to their image: corrects their orientation, scale and origin, or rejects them."""

import itertools

import numpy as np
from jaxtyping import Float
from PIL import Image

from gap_jax.boxes import Boxes
from gap_jax.registration.coverage import Coverage, Rectangles, StrokeMap, split_into_segments

type _Transforms = Float[np.ndarray, "*batch 2 3"]  # affine maps from box coordinates to image pixels

# The rotations and reflections of the plane, starting with the identity.
_ORIENTATIONS = np.array(
    [
        np.diag(signs) @ axes
        for axes in (np.eye(2), np.eye(2)[::-1])
        for signs in itertools.product((1, -1), repeat=2)
    ]
)
_VERTICAL_FLIP = 1  # its index in `_ORIENTATIONS`
_MIN_BOXES = 4  # fewer boxes fit many transforms by chance, so they are never corrected
# Scales and offsets are searched only if the best orientation misses both of these limits.
_SEARCH_ERROR, _SEARCH_PRECISION = 0.25, 0.97
_MAX_ANISOTROPY = 1.15  # ratio of the x and y scales
_MIN_DISPLACEMENT = 0.75  # in text heights; a correction that moves no box this far is not applied
_SCALES = np.geomspace(1 / 6, 1.1, 500)  # relative to the scale at which the boxes reach the image's edge
_EDGE_SHIFTS = sorted(np.linspace(-3, 3, 31), key=abs)  # in text heights; ties select the smallest
_SEARCH_SAMPLE_SIZE = 64  # boxes and segments on which the candidates are compared
_ERROR_RATIO, _ERROR_MARGIN = 0.5, 0.01  # a clearly lower error is below ratio * other error - margin
_MIN_CORRECTED_PRECISION, _MAX_CORRECTED_ERROR = 0.95, 0.4
_MIN_PRECISION, _MIN_RECALL = 0.85, 0.7  # uncorrected boxes must reach one of these
_MIN_MEAN_SIGN = 0.5  # three quarters of the steps between boxes must agree on a direction
_MIN_WIDE_LENGTH = 4  # characters
_REMEDY = "provide boxes in pixels from this image's top left corner, detected without rotation or unwarping"


def register_boxes(image: Image.Image, boxes: Boxes) -> tuple[Image.Image, Boxes]:
    """Makes `boxes` coincide with the text of `image`.

    Args:
        image: a grayscale image.
        boxes: finite boxes with x0 <= x1 and y0 <= y1.

    Returns:
        The arguments, unless one transform fits clearly better. In that case the boxes are transformed, and
            the image is rotated if the boxes were detected on an upright copy of it.

    Raises:
        ValueError: if the boxes are not on the text and no single transform corrects them.
    """
    if not len(segments := split_into_segments(boxes)):
        return image, boxes
    text_height = float(np.median((boxes.bounds[:, 2:] - boxes.bounds[:, :2]).min(axis=1)))
    strokes = StrokeMap(image, text_height)
    if not strokes.pixel_count:
        return image, boxes

    def measure(transforms: _Transforms) -> Coverage:
        return strokes.measure_coverage(
            _transform(boxes.bounds, transforms), _transform(segments, transforms)
        )

    transforms = _build_transforms(_ORIENTATIONS[: None if len(boxes) >= _MIN_BOXES else 1], image.size)
    coverage = measure(transforms)
    given, best = coverage.take(0), coverage.take(coverage.error.argmin())
    if len(boxes) >= _MIN_BOXES and best.error > _SEARCH_ERROR and best.precision < _SEARCH_PRECISION:
        candidates = np.stack(
            [
                transforms,
                _search_scales(strokes, boxes.bounds, segments, image.size),
                _fit_extents(strokes, boxes.bounds, segments),
            ]
        )
        errors = np.where(_is_nearly_isotropic(candidates), measure(candidates).error, np.inf)
        transforms = candidates[errors.argmin(axis=0), np.arange(len(_ORIENTATIONS))]
        coverage = measure(transforms)
        best = coverage.take(coverage.error.argmin())

    is_plausible = ~_is_clearly_better(best, coverage)
    index = int(is_plausible.argmax())  # the given orientation is kept if it is plausible
    if (
        index == 0
        and len(boxes) >= _MIN_BOXES
        and is_plausible[_VERTICAL_FLIP]
        and _is_listed_from_bottom(boxes)
    ):
        raise ValueError(
            "the text boxes are listed from the last line to the first, and also fit the image if y counts "
            "from the bottom; count y from the top, and list the first line first"
        )
    if index == 0 and _compute_displacement(boxes.bounds, transforms[0]) < _MIN_DISPLACEMENT * text_height:
        given = coverage.take(0)
    elif _is_clearly_better(best, given) and _is_good_fit(coverage.take(index)):
        if index and is_plausible.sum() > 1:
            raise ValueError(
                f"the text boxes are rotated or flipped, and several corrections fit the image; {_REMEDY}"
            )
        return _apply_correction(image, boxes, transforms[index])
    elif index and _is_clearly_better(best, given):
        raise ValueError(f"the text boxes appear to be rotated or flipped relative to the image; {_REMEDY}")
    if given.precision < _MIN_PRECISION and given.recall < _MIN_RECALL:
        raise ValueError(
            f"the text boxes do not lie on the text of the {image.width} x {image.height} image "
            f"({1 - given.precision:.0%} of their area is blank); {_REMEDY}"
        )
    return image, boxes


def _is_clearly_better(coverage: Coverage, other: Coverage) -> np.ndarray:
    """Compares the errors, and also the precisions, because text without boxes adds to every error."""
    has_lower_error = coverage.error < _ERROR_RATIO * other.error - _ERROR_MARGIN
    has_higher_precision = 1 - coverage.precision < _ERROR_RATIO * (1 - other.precision) - _ERROR_MARGIN
    return has_lower_error | (has_higher_precision & (coverage.recall > other.recall + _ERROR_MARGIN))


def _is_good_fit(coverage: Coverage) -> bool:
    return bool(coverage.precision >= _MIN_CORRECTED_PRECISION and coverage.error <= _MAX_CORRECTED_ERROR)


def _is_nearly_isotropic(transforms: _Transforms) -> np.ndarray:
    """Excludes transforms that stretch the boxes of a part of the image over all of its text."""
    scales = np.abs(transforms[..., :2]).sum(axis=-1)
    return scales.max(axis=-1) < _MAX_ANISOTROPY * scales.min(axis=-1)


def _compute_displacement(bounds: Rectangles, transform: _Transforms) -> float:
    return float(np.abs(_transform(bounds, transform) - bounds).max())


def _transform(rectangles: Rectangles, transforms: _Transforms) -> Rectangles:
    """Maps `[rectangle, 4]` to `[*batch, rectangle, 4]`. The transforms must keep rectangles axis-aligned."""
    matrices, offsets = transforms[..., :2].swapaxes(-1, -2), transforms[..., None, :, 2]
    start, end = rectangles[:, :2] @ matrices + offsets, rectangles[:, 2:] @ matrices + offsets
    return np.concatenate([np.minimum(start, end), np.maximum(start, end)], axis=-1)


def _build_transforms(matrices: Float[np.ndarray, "*batch 2 2"], size: tuple[int, int]) -> _Transforms:
    """Adds the offsets that put the origin in the corner of the image from which each axis points inward."""
    offsets = np.where(matrices.sum(axis=-1) < 0, size, 0)
    return np.concatenate([matrices, offsets[..., None]], axis=-1).astype(np.float32)


def _search_scales(
    strokes: StrokeMap, bounds: Rectangles, segments: Rectangles, size: tuple[int, int]
) -> _Transforms:
    """Returns the best uniform scaling for each orientation, as from PDF points to pixels."""
    far_corners = np.abs(_ORIENTATIONS) @ np.maximum(bounds[:, 2:].max(axis=0), 1e-3)
    scales = np.outer(_SCALES, (np.array([size]) / far_corners).min(axis=1))
    transforms = _build_transforms(scales[..., None, None] * _ORIENTATIONS[None], size)
    return transforms[_select_best(strokes, bounds, segments, transforms)]


def _fit_extents(strokes: StrokeMap, bounds: Rectangles, segments: Rectangles) -> _Transforms:
    """Maps the extent of the boxes to that of the text for each orientation, and refines each edge."""
    oriented = _transform(bounds, _build_transforms(_ORIENTATIONS, (0, 0)))
    start, end = oriented[..., :2].min(axis=1), oriented[..., 2:].max(axis=1)

    def build_transforms(extents: np.ndarray) -> _Transforms:
        scales = (extents[..., 2:] - extents[..., :2]) / np.maximum(end - start, 1e-3)[None]
        offsets = extents[..., :2] - scales * start[None]
        return np.concatenate([scales[..., None] * _ORIENTATIONS[None], offsets[..., None]], axis=-1)

    extents = np.tile(strokes.compute_extent(), (len(_ORIENTATIONS), 1))
    text_heights = np.median(oriented[..., 3] - oriented[..., 1], axis=1)
    text_heights = text_heights * np.abs(build_transforms(extents[None])[0, :, 1, :2]).sum(axis=-1)
    for edge in (1, 3, 0, 2) * 2:
        candidates = np.tile(extents, (len(_EDGE_SHIFTS), 1, 1))
        candidates[..., edge] += np.outer(_EDGE_SHIFTS, text_heights)
        extents = candidates[_select_best(strokes, bounds, segments, build_transforms(candidates))]
    return build_transforms(extents[None])[0]


def _select_best(
    strokes: StrokeMap, bounds: Rectangles, segments: Rectangles, transforms: _Transforms
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices of each orientation's best `[candidate, orientation]` transform on a sample."""
    bounds, segments = (
        rectangles[np.unique(np.linspace(0, len(rectangles) - 1, _SEARCH_SAMPLE_SIZE).astype(int))]
        for rectangles in (bounds, segments)
    )
    precision, recall = strokes.measure_coverage(
        _transform(bounds, transforms), _transform(segments, transforms)
    )
    # Recall is relative, because it is measured on a sample. Precision has priority: large boxes cover more.
    scores = precision + 0.5 * recall / max(recall.max(), 1e-9)
    return scores.argmax(axis=0), np.arange(len(_ORIENTATIONS))


def _apply_correction(image: Image.Image, boxes: Boxes, transform: _Transforms) -> tuple[Image.Image, Boxes]:
    bounds, orientation = _transform(boxes.bounds, transform), np.sign(transform[:, :2])
    angle = round(np.degrees(np.arctan2(orientation[1, 0], orientation[0, 0])))  # clockwise
    if angle and np.linalg.det(orientation) > 0 and _is_upright(boxes, angle):
        image = image.rotate(angle, expand=True)
        bounds = _transform(bounds, _build_transforms(orientation.T, image.size))
    return image, Boxes(bounds, boxes.texts)


def _is_upright(boxes: Boxes, angle: int) -> bool:
    """Returns whether the boxes are upright and the image is rotated by `angle`, instead of the reverse."""
    if abs(angle) == 90:  # the longest texts are wider than they are tall
        lengths = np.array(list(map(len, boxes.texts)))
        x0, y0, x1, y1 = boxes.bounds[lengths >= min(_MIN_WIDE_LENGTH, lengths.max())].T
        return bool((x1 - x0).sum() > (y1 - y0).sum())
    if not (y_direction := _compute_listing_directions(boxes)[1]):
        raise ValueError(f"either the image or its text boxes are upside down; {_REMEDY}")
    return y_direction > 0


def _is_listed_from_bottom(boxes: Boxes) -> bool:
    x_direction, y_direction = _compute_listing_directions(boxes)
    return x_direction > 0 > y_direction


def _compute_listing_directions(boxes: Boxes) -> tuple[int, int]:
    """Returns the sign of the steps in x within lines and in y between lines, or 0 if they are mixed.

    Tools list boxes in reading order, which gives (1, 1) for upright left-to-right text.
    """
    steps = np.diff(boxes.centres, axis=0)
    is_new_line = np.abs(steps[:, 1]) > np.median(boxes.bounds[:, 3] - boxes.bounds[:, 1]) / 2
    x_direction, y_direction = (
        int(np.sign(signs.sum())) if abs(signs.sum()) > _MIN_MEAN_SIGN * len(signs) else 0
        for signs in (np.sign(steps[~is_new_line, 0]), np.sign(steps[is_new_line, 1]))
    )
    return x_direction, y_direction
