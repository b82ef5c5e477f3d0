"""Word detection and recognition with RapidOCR, using the weights included in its package."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageOps

from gap_jax.boxes import Boxes, is_inside
from gap_jax.calibration import calibrate_text_confidence
from gap_jax.imaging.glyphs import estimate_background, find_components
from gap_jax.inference.ocr_symbols import count_glyphs, find_dashes, restore_currency_signs
from gap_jax.prediction import UNREADABLE_TEXT

_UPSCALE_FACTOR = 2.0  # small text is detected and recognized better at twice its size
_MAX_PIXELS, _MAX_SIDE = 4_000_000, 8000  # limits on the upscaled image
_MARGIN = 16  # pixels; the detector misses text that touches the image border
_VERTICAL_PADDING = 0.1  # fraction of a detected box's height that is blank, above and below the text
_MIN_LINE_ASPECT_RATIO = 1.6
_ORIENTATION_SAMPLE_SIZE = 10  # lines
_MIN_FLIPPED_FRACTION = 0.2  # of the classifier's votes, for its result to be checked
_MIN_SCORE_GAIN = 0.05  # for a horizontal image to count as upside down
_MAX_UNREADABLE_FRACTION = 0.1  # of the lines
_CONTRAST_FRACTION = 0.25  # a thin dash is faint at a low resolution
_DASH_CONFIDENCE = 0.999
_RAPIDOCR_PARAMS = {
    "Global.log_level": "error",
    "Global.return_word_box": True,
    "Det.limit_side_len": 32,  # the image is already resized, so the detector must not upscale it
    "Det.box_thresh": 0.3,
    "Det.max_candidates": 100_000,  # lines beyond this count are silently dropped
    "Rec.rec_img_shape": [3, 48, 160],  # 160 is the minimum line width; most cell texts are short
}


class TextLines(NamedTuple):
    """Detected lines of text.

    Attributes:
        image: the resized and padded copy of the source image.
        corners: of each line, in pixels of `image`.
        scale: pixels of `image` per pixel of the source.
        source_size: the width and height of the source.
    """

    image: Image.Image
    corners: Float[np.ndarray, "line 4 2"]
    scale: float
    source_size: tuple[int, int]

    @property
    def bounds(self) -> Float[np.ndarray, "line 4"]:
        return np.hstack([self.corners.min(axis=1), self.corners.max(axis=1)])

    def crop(self, index: int, angle: int = 0) -> np.ndarray:
        """Returns the RGB pixels of a line, rotated counterclockwise by `angle`."""
        region = (*self.corners[index].min(axis=0).tolist(), *self.corners[index].max(axis=0).tolist())
        return np.array(self.image.crop(region).rotate(angle, expand=True).convert("RGB"))


class _Word(NamedTuple):
    bounds: list[float]
    text: str
    confidence: float


class MissingOcrError(ValueError):
    """Raised if OCR is needed and the `ocr` extra is not installed."""


class Ocr:
    def __init__(self) -> None:
        try:
            import onnxruntime  # noqa: F401 (RapidOCR imports it only later)
            import rapidocr
        except ImportError as error:
            raise MissingOcrError(
                f"the image has no words file or text layer, and OCR is not installed ({error}); "
                "run pip install '.[ocr]' in the checkout, or provide a words file"
            ) from error
        model_directory = Path(rapidocr.__file__).parent / "models"
        # By default, ONNX Runtime pins threads to all cores, ignoring the process's CPU affinity.
        core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else -1
        self._rapidocr: Any = rapidocr.RapidOCR(
            params=_RAPIDOCR_PARAMS
            | {
                # Explicit paths prevent RapidOCR from downloading the models.
                "Det.model_path": str(model_directory / "PP-OCRv6_det_small.onnx"),
                "Cls.model_path": str(model_directory / "ch_ppocr_mobile_v2.0_cls_mobile.onnx"),
                "Rec.model_path": str(model_directory / "PP-OCRv6_rec_small.onnx"),
                "EngineConfig.onnxruntime.intra_op_num_threads": core_count,
            }
        )

    def detect_words(self, image: Image.Image) -> Boxes:
        """Returns the words in an upright grayscale image."""
        return self.recognize_words(self.detect_lines(image))

    def detect_lines(self, image: Image.Image) -> TextLines:
        scale = min(
            _UPSCALE_FACTOR, math.sqrt(_MAX_PIXELS / math.prod(image.size)), _MAX_SIDE / max(image.size)
        )
        resized = image.resize((math.ceil(image.width * scale), math.ceil(image.height * scale)))
        padded = ImageOps.expand(resized, _MARGIN, estimate_background(resized))
        corners = self._rapidocr._load_det_model()(np.asarray(padded.convert("RGB"))).boxes
        return TextLines(
            padded, np.zeros((0, 4, 2), np.float32) if corners is None else corners, scale, image.size
        )

    def estimate_orientation(self, lines: TextLines) -> int:
        """Returns the counterclockwise rotation that makes most text upright: 0, 90, 180 or 270 degrees."""
        widths, heights = (lines.bounds[:, 2:] - lines.bounds[:, :2]).T
        is_wide, is_tall = (
            widths > _MIN_LINE_ASPECT_RATIO * heights,
            heights > _MIN_LINE_ASPECT_RATIO * widths,
        )
        # Lines are counted and not measured, so that long vertical headers do not outweigh the body.
        angle, is_sampled = (90, is_tall) if is_tall.sum() > is_wide.sum() else (0, is_wide)
        if not is_sampled.any():
            return 0
        longest = np.argsort(-np.maximum(widths, heights) * is_sampled)[
            : min(is_sampled.sum(), _ORIENTATION_SAMPLE_SIZE)
        ]
        crops = [lines.crop(index, angle) for index in longest]
        labels = self._rapidocr.cls_and_rotate(crops)[1].cls_res
        flipped_fraction = fmean(score if label == "180" else 1 - score for label, score in labels)
        if _MIN_FLIPPED_FRACTION < flipped_fraction < 1 - _MIN_FLIPPED_FRACTION or len(crops) < 3:
            # The classifier is unreliable on numbers, so the recognizer's scores decide.
            upright_score, flipped_score = (
                fmean(
                    self._rapidocr.recognize_txt(
                        [lines.crop(index, angle + flip) for index in longest]
                    ).scores
                )
                for flip in (0, 180)
            )
            flipped_fraction = flipped_score > upright_score + _MIN_SCORE_GAIN * (angle == 0)
        return angle + 180 * int(flipped_fraction > 0.5)

    def recognize_words(self, lines: TextLines) -> Boxes:
        """Returns the words of `lines`. Line boxes are not used, because they can span several cells."""
        if not len(bounds := lines.bounds):
            return Boxes()
        line_height = float(np.median((bounds[:, 2:] - bounds[:, :2]).min(axis=1)))
        components = find_components(lines.image, _CONTRAST_FRACTION)
        dashes = find_dashes(components, line_height)
        words = [_Word(dash.tolist(), text, _DASH_CONFIDENCE) for dash, text in dashes]
        glyph_counts = [count_glyphs(components, line_bounds, line_height) for line_bounds in bounds]
        dash_centers = Boxes(np.array([dash for dash, _ in dashes]), ("",) * len(dashes)).centres
        indices = [
            index
            for index, count in enumerate(glyph_counts)
            if count or not is_inside(dash_centers, bounds[index]).any()
        ]
        for index, line_words in zip(
            indices, self._recognize_lines(lines, indices, line_height), strict=True
        ):
            character_count = sum(len(word.text) for word in line_words)
            if glyph_counts[index] > 1 and not character_count:  # a script that the model lacks
                words.append(_Word(bounds[index].tolist(), UNREADABLE_TEXT, 0.0))
            elif glyph_counts[index] or character_count > 2:  # otherwise rules were read as 1 or +
                words += line_words
        word_bounds = (np.array([word.bounds for word in words]).reshape(-1, 4) - _MARGIN) / lines.scale
        heights = np.minimum(word_bounds[:, 3:] - word_bounds[:, 1:2], 2 * line_height / lines.scale)
        word_bounds[:, 1::2] += heights * [[_VERTICAL_PADDING, -_VERTICAL_PADDING]]
        confidences = calibrate_text_confidence(np.array([word.confidence for word in words], np.float32))
        if sum(word.text == UNREADABLE_TEXT for word in words) > _MAX_UNREADABLE_FRACTION * len(bounds):
            # Other words in that script come out as look-alike Latin letters, with high scores.
            confidences[[any(map(str.isalpha, word.text)) for word in words]] /= 2
        word_bounds = np.clip(word_bounds, 0, [lines.source_size * 2])
        return restore_currency_signs(Boxes(word_bounds, tuple(word.text for word in words), confidences))

    def _recognize_lines(
        self, lines: TextLines, indices: list[int], line_height: float
    ) -> Iterator[list[_Word]]:
        """Yields the words of each line at `indices`. A vertical line is one word."""
        if not indices:
            return
        bounds = lines.bounds[indices]
        widths, heights = (bounds[:, 2:] - bounds[:, :2]).T
        is_tall = heights >= 1.4 * widths  # RapidOCR would rotate these, even a single digit
        is_vertical = is_tall & (heights > _MIN_LINE_ASPECT_RATIO * line_height)
        pixels = np.asarray(lines.image.convert("RGB"))
        crops = [
            lines.crop(index)
            if is_tall[position]
            else self._rapidocr.crop_text_regions(pixels, lines.corners[[index]])[0]
            for position, index in enumerate(indices)
        ]
        result = self._rapidocr.recognize_txt(crops)
        for position, index in enumerate(indices):
            text, score, details = (
                result.txts[position],
                result.scores[position],
                result.word_results[position],
            )
            if is_vertical[position]:
                rotated = self._rapidocr.recognize_txt([lines.crop(index, angle) for angle in (90, 270)])
                score, text = max(
                    (score, text),
                    *zip(rotated.scores, rotated.txts, strict=True),
                    key=lambda item: item[0] * len(item[1]) ** 0.25,
                )
            if not text.strip():
                yield []
            elif is_tall[position]:
                yield [_Word(bounds[position].tolist(), text.strip(), score)]
            else:
                # RapidOCR averages these for each word, but one wrong character makes the word wrong.
                details.char_confs = [[min(scores)] * len(scores) for scores in details.char_confs]
                line = replace(result, txts=(text,), word_results=(details,))
                fragments = self._rapidocr.calc_word_boxes([crops[position]], lines.corners[[index]], line)
                yield list(_merge_word_fragments(text, fragments[0] if fragments else ()))


def _merge_word_fragments(line: str, fragments: Sequence[tuple[str, float, Any]]) -> Iterator[_Word]:
    """Rejoins the fragments that RapidOCR splits inside words and between Chinese characters."""
    groups: list[tuple[np.ndarray, str, float]] = []
    for text, score, corners in fragments:
        points, follows_space = np.array(corners, float), line[:1].isspace()
        line = line.lstrip().removeprefix(text)
        if groups and not follows_space:
            previous_points, previous_text, previous_score = groups[-1]
            if points[:, 0].min() - previous_points[:, 0].max() < np.ptp(points[:, 1]) / 2:
                points, text = np.vstack([groups.pop()[0], points]), previous_text + text
                score = min(score, previous_score)
        groups.append((points, text, score))
    return (_Word([*points.min(axis=0), *points.max(axis=0)], text, score) for points, text, score in groups)
