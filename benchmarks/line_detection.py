"""Scores the line detector on ALTO or PAGE exports, and prints a Markdown table with one row for each.

python -m benchmarks.line_detection DATA... [--model M] [--pages N] [--rotate DEGREES] [--cer]
"""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageDraw

from core_jax.backend.runtime import prepare_process
from ngi_jax.detection.detector import LineDetector
from ngi_jax.detection.line import DetectedLine
from ngi_jax.detection.metrics import count_matches, summarize_counts
from ngi_jax.detection.training.dataset import find_labeled_pages
from ngi_jax.inference.recognizer import Recognizer
from ngi_jax.metrics import error_rates
from ngi_jax.pages.crop import crop_line
from ngi_jax.pages.layout import Line
from ngi_jax.pages.page import Page

_COLUMNS = ("Data", "Pages", "Lines", "Recall", "Precision", "Order", "CPU s per page")
_CER_COLUMNS = ("CER, labeled lines", "CER, detected lines")


def detect_rotated(detector: LineDetector, image: Image.Image, degrees: float) -> list[DetectedLine]:
    """Detects the lines of `image` turned counterclockwise, and returns them in the pixels of `image`."""
    if not degrees:
        return detector.detect(image)
    rotated = image.rotate(degrees, Image.Resampling.BILINEAR, expand=True, fillcolor=255)
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))

    def restore(points: np.ndarray) -> np.ndarray:
        return (points - np.divide(rotated.size, 2)) @ [[cosine, sine], [-sine, cosine]] + np.divide(
            image.size, 2
        )

    return [DetectedLine(restore(line.baseline), restore(line.polygon)) for line in detector.detect(rotated)]


def assign_lines(
    size: tuple[int, int], references: Sequence[Line], lines: Sequence[DetectedLine]
) -> list[int]:
    """Returns the index of the reference that covers most of each line's center line, or -1 for none."""
    labels = Image.new("I", size)
    for label, reference in enumerate(references, 1):
        ImageDraw.Draw(labels).polygon(reference.polygon.ravel().tolist(), label)
    label_array, indices = np.asarray(labels), []
    for line in lines:
        top, bottom = np.split(line.polygon, 2)
        x, y = ((top + bottom[::-1] + 2 * line.baseline) / 4).clip(0, np.subtract(size, 1)).astype(int).T
        indices.append(int(np.bincount(label_array[y, x]).argmax()) - 1)
    return indices


def read_lines(recognizer: Recognizer, image: Image.Image, lines: Sequence[Line | DetectedLine]) -> list[str]:
    crops = [crop_line(image, line.polygon, line.baseline) for line in lines]
    return [getattr(result, "text", "") for result in recognizer.stream(crops)]


def score_pages(
    pages: Sequence[Page], detector: LineDetector, recognizer: Recognizer | None, degrees: float
) -> list[str]:
    """Returns the table's cells after the first."""
    counts, seconds, texts = [], [], []
    for page in pages:
        image, layout = page.load_image_and_layout()
        references = [line for line in layout.lines if not line.geometry_error]
        start = time.process_time()
        lines = detect_rotated(detector, image, degrees)
        seconds.append(time.process_time() - start)
        counts.append(count_matches([line.polygon for line in references], [line.polygon for line in lines]))
        if recognizer:
            indices = assign_lines(image.size, references, lines)
            fragments: list[list[str]] = [[] for _ in range(len(references) + 1)]
            for index, text in zip(indices, read_lines(recognizer, image, lines), strict=True):
                fragments[index].append(text)
            rows = zip(references, read_lines(recognizer, image, references), fragments[:-1], strict=True)
            texts += [(line.text, text, " ".join(parts)) for line, text, parts in rows if line.text]
    scores = summarize_counts(counts)
    cells = [str(len(pages)), str(sum(count.reference_count for count in counts))]
    cells += [f"{scores[name]:.3f}" for name in ("recall", "precision", "order")]
    cells.append(f"{statistics.median(seconds):.2f}")
    if texts:
        labels, *predictions = zip(*texts, strict=True)
        cells += [f"{error_rates(column, labels)['cer']:.1%}" for column in predictions]
    return cells


@click.command()
@click.argument("data", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--model", default="shipped", help="The detector.")
@click.option(
    "--pages", "page_count", type=click.IntRange(1), help="Use at most this many pages of each DATA."
)
@click.option("--rotate", "degrees", default=0.0, help="Turn each page counterclockwise by this angle first.")
@click.option("--cer", is_flag=True, help="Also read the labeled and the detected lines.")
def main(data: Sequence[Path], model: str, page_count: int | None, degrees: float, cer: bool) -> None:
    """Score the line detector. The time is the median, so it excludes compilation."""
    prepare_process()
    detector, recognizer = LineDetector.load(model), Recognizer.load() if cer else None
    columns = _COLUMNS + _CER_COLUMNS * cer
    click.echo(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for path in data:
        pages = [page for page in find_labeled_pages(path) if isinstance(page, Page)]
        pages = pages[:: -(-len(pages) // (page_count or len(pages)))]
        click.echo(f"| {' | '.join([path.name, *score_pages(pages, detector, recognizer, degrees)])} |")


if __name__ == "__main__":
    main()
