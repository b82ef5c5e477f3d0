"""Scores register recognition on a PAGE export whose transcribed lines are in table cells.

    python -m benchmarks.registers EXPORT [--cases plain,adapt,lists,index,ocr]

The images alone are read, as one volume. Predicted rows and columns are matched one to one with the labeled
ones that share the most lines. Headers are not scored.
"""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from rapidfuzz.distance import Levenshtein
from scipy.optimize import linear_sum_assignment

from core_jax.backend.runtime import prepare_process
from gap_jax import TableRecognizer, UnreadableImage
from gap_jax.detection.regions import compute_intersections
from lm import NgramModel
from ngi_jax.detection.training.dataset import find_labeled_pages
from ngi_jax.pages.page import Page
from ngi_jax.pages.results import compute_box, to_polyline
from register_jax import RegisterPage, RegisterRecognizer
from register_jax.annotated_grid import parse_grids

_MIN_OVERLAP = 0.3  # of the smaller of a labeled and a predicted line's boxes
_MAX_SHORT_TEXT_LENGTH = 30  # the mean over a column's cells, for it to count as short
_NAME = re.compile(r"\b[A-ZÀ-Ý][a-zà-ÿ]{2,}")  # rare if it occurs once in the labels
_CASES = {
    "plain": "no list",
    "adapt": "--adapt",
    "lists": "lists from the other half of the pages",
    "index": "complete lists",
    "ocr": "gap-jax read with OCR",
}


class ScoredCell(NamedTuple):
    row: int
    column: int
    text: str
    boxes: Sequence[Sequence[float]]
    line_texts: Sequence[str] = ()


def load_cells(page: Page) -> list[ScoredCell]:
    """Returns the nonempty labeled cells below the header."""
    layout = page.load_image_and_layout()[1]
    (grid,), lines, cells = parse_grids(page, layout), layout.lines, []
    for cell, indices in zip(grid.table.cells, grid.cell_lines, strict=True):
        if indices and not grid.table.is_header(cell):
            texts = [lines[index].text for index in indices if lines[index].text]
            boxes = [compute_box(to_polyline(lines[index].polygon)) for index in indices]
            cells.append(ScoredCell(cell.row, cell.column, " ".join(texts), boxes, texts))
    return cells


def list_predicted_cells(page: RegisterPage) -> list[ScoredCell]:
    return [
        ScoredCell(1000 * index + cell.row, cell.column, cell.text, [line.bbox for line in cell.lines])
        for index, table in enumerate(page.tables)
        for cell in table.cells
        if cell.lines and not cell.header
    ]


def score_page(
    labeled: Sequence[ScoredCell],
    predicted: Sequence[ScoredCell],
    short_columns: set[int],
    rare_names: set[str],
) -> Counter[str]:
    """Counts the labeled lines, those that were found and those in the right cell, and character errors."""
    (boxes, slots), (predicted_boxes, predicted_slots) = map(_list_lines, (labeled, predicted))
    counts, mappings = Counter(lines=len(boxes)), [dict[int, int](), dict[int, int]()]
    if predicted and labeled:
        intersections = compute_intersections(boxes, predicted_boxes)
        areas, predicted_areas = ((b[:, 2:] - b[:, :2]).prod(axis=1) for b in (boxes, predicted_boxes))
        best = (intersections / (areas[:, None] + predicted_areas[None] - intersections + 1e-9)).argmax(
            axis=1
        )
        is_found = intersections[np.arange(len(best)), best] > _MIN_OVERLAP * np.minimum(
            areas, predicted_areas[best]
        )
        found, matches = slots[is_found], predicted_slots[best[is_found]]
        mappings = [_match_indices(matches[:, axis], found[:, axis]) for axis in range(2)]
        mapped = [(mappings[0].get(row), mappings[1].get(column)) for row, column in matches.tolist()]
        counts.update(
            found=len(found), right=sum(a == tuple(b) for a, b in zip(mapped, found.tolist(), strict=True))
        )
    references = {(cell.row, cell.column): cell.text for cell in labeled}
    hypotheses = {
        (mappings[0].get(cell.row, -1 - cell.row), mappings[1].get(cell.column, -1 - cell.column)): cell.text
        for cell in predicted
    }
    for slot in references.keys() | hypotheses.keys():
        reference, hypothesis = references.get(slot, ""), hypotheses.get(slot, "")
        distance = Levenshtein.distance(reference, hypothesis)
        counts.update(errors=distance, characters=len(reference))
        names = rare_names.intersection(_NAME.findall(reference))
        counts.update(names=len(names), right_names=len(names.intersection(_NAME.findall(hypothesis))))
        if slot[1] in short_columns:
            counts.update(short_errors=distance, short_characters=len(reference))
    return counts


def _list_lines(cells: Sequence[ScoredCell]) -> tuple[np.ndarray, np.ndarray]:
    boxes = [box for cell in cells for box in cell.boxes]
    slots = [cell[:2] for cell in cells for _ in cell.boxes]
    return np.array(boxes, float).reshape(-1, 4), np.array(slots, int).reshape(-1, 2)


def _match_indices(predicted: np.ndarray, labeled: np.ndarray) -> dict[int, int]:
    counts = np.zeros((predicted.max(initial=0) + 1, labeled.max(initial=0) + 1))
    np.add.at(counts, (predicted, labeled), 1)
    pairs = zip(*linear_sum_assignment(counts, maximize=True), strict=True)
    return {int(first): int(second) for first, second in pairs if counts[first, second]}


def _build_lists(pages: Iterable[Sequence[ScoredCell]], is_complete: bool) -> dict[int | str, Any]:
    """Returns each column's n-gram: of its lines' texts, or if `is_complete`, of its distinct words."""
    texts: dict[int, list[str]] = defaultdict(list)
    for cell in (cell for cells in pages for cell in cells):
        texts[cell.column + 1] += cell.text.split() if is_complete else cell.line_texts
    return {
        column: NgramModel.estimate(sorted(set(entries)) if is_complete else entries)
        for column, entries in texts.items()
        if entries
    }


def _predict_cells(
    case: str, recognizer: RegisterRecognizer, pages: Sequence[Page], labels: Sequence[list[ScoredCell]]
) -> list[list[ScoredCell]]:
    images = [page.image for page in pages]
    if case == "ocr":
        results = TableRecognizer.load().stream(images)
        return [
            []
            if isinstance(table, UnreadableImage)
            else [
                ScoredCell(cell.row, cell.column, cell.text, [box.bbox for box in cell.boxes])
                for cell in table.cells
                if cell.boxes and not cell.header
            ]
            for table in results
        ]
    if case == "lists":
        half = len(pages) // 2
        parts = (images[:half], labels[half:]), (images[half:], labels[:half])
        readings = [recognizer.read(part, _build_lists(others, False)) for part, others in parts]
    else:
        readings = [
            recognizer.read(
                images, _build_lists(labels, True) if case == "index" else None, adapt=case == "adapt"
            )
        ]
    click.echo(
        f"columns per sheet: {[len(sheet.column_names) for r in readings for sheet in r.sheets]}", err=True
    )
    return [list_predicted_cells(page) for reading in readings for page in reading.pages]


@click.command(help=__doc__)
@click.argument("export", type=click.Path(exists=True, path_type=Path))
@click.option("--cases", default="plain", show_default=True, help=f"Any of {', '.join(_CASES)}.")
@click.option("--pages", "page_count", type=click.IntRange(2), help="Use only the first pages.")
@click.option("--model")
@click.option("--detector")
@click.option("--grid-model")
def main(export: Path, cases: str, page_count: int | None, **models: str | None) -> None:
    prepare_process()
    pages = [page for page in find_labeled_pages(export) if isinstance(page, Page)][:page_count]
    labels, recognizer = list(map(load_cells, pages)), RegisterRecognizer.load(**models)  # type: ignore[arg-type]
    lengths = defaultdict(list)
    for cell in (cell for cells in labels for cell in cells):
        lengths[cell.column].append(len(cell.text))
    short_columns = {column for column, values in lengths.items() if np.mean(values) < _MAX_SHORT_TEXT_LENGTH}
    name_counts = Counter(name for cells in labels for cell in cells for name in _NAME.findall(cell.text))
    rare_names = {name for name, count in name_counts.items() if count == 1}
    click.echo(
        "| Case | Lines | Found | Right cell | Cell CER | Short columns | Rare names | Seconds per page |"
    )
    click.echo("|---" * 8 + "|")
    for case in cases.split(","):
        start = time.perf_counter()
        predictions = _predict_cells(case, recognizer, pages, labels)
        seconds = (time.perf_counter() - start) / len(pages)
        counts = sum(
            (score_page(*pair, short_columns, rare_names) for pair in zip(labels, predictions, strict=True)),
            Counter[str](),
        )
        ratios = (
            ("found", "lines"),
            ("right", "lines"),
            ("errors", "characters"),
            ("short_errors", "short_characters"),
            ("right_names", "names"),
        )
        values = " | ".join(f"{counts[count] / max(counts[total], 1):.1%}" for count, total in ratios)
        click.echo(f"| {_CASES[case]} | {counts['lines']:,} | {values} | {seconds:.2f} |")


if __name__ == "__main__":
    main()
