"""`gap-jax evaluate`."""

import glob
import json
import time
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from core_jax.backend.runtime import prepare_process
from core_jax.cli.output_options import OutputFile, list_model_inputs, overwrite_option
from core_jax.cli.progress import ProgressDisplay, track_progress
from core_jax.cli.runner import open_output
from core_jax.io.documents import count_pages
from core_jax.io.images import IMAGE_SUFFIXES
from core_jax.io.output_guard import OutputGuard
from gap_jax.commands.read import detector_option, model_option
from gap_jax.commands.score import create_markup_option, format_scores
from gap_jax.evaluation import runner
from gap_jax.evaluation.report import Report
from gap_jax.evaluation.runner import BoxSource, EvaluationConfig, TableFailure
from gap_jax.metrics.adjacency import summarize_adjacency
from gap_jax.metrics.scores import summarise

if TYPE_CHECKING:
    from gap_jax.data.pdf_documents import LabeledDocument
    from gap_jax.inference.recognizer import TableRecognizer

_DOCUMENT_SUMMARY = (
    "Adjacency F1 {adjacency_f1:.4f} (precision {adjacency_precision:.4f}, recall {adjacency_recall:.4f})\n"
    "{tables:,} tables found on {pages:,} pages of {documents:,} documents, in {seconds:.1f} s"
)


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--split", metavar="S", help="The tables to score, or `all`. [default: test, else valid, else all]"
)
@model_option
@detector_option
@click.option(
    "--crop/--no-crop",
    default=True,
    show_default=True,
    help="Crop each image to its table plus 4 pixels, or use the full image, including caption words.",
)
@click.option(
    "--boxes",
    type=click.Choice(get_args(BoxSource)),
    default="given",
    show_default=True,
    help="Use the dataset's boxes, those boxes merged into lines, or boxes from OCR.",
)
@create_markup_option("plain")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with scores as fractions.")
@click.option(
    "--report",
    "report_path",
    metavar="OUT.html",
    type=OutputFile(),
    help="Write an HTML report that draws the lowest-scoring tables' grids over their images.",
)
@overwrite_option
def evaluate(
    data: Path,
    split: str | None,
    model: str | None,
    detector: str | None,
    as_json: bool,
    report_path: Path | None,
    overwrite: bool,
    **options: Any,
) -> int:
    """Score a model on labeled tables. DATA is a dataset directory or file, or labeled PDFs."""
    from gap_jax.data.dataset import load_evaluation_tables
    from gap_jax.data.pdf_documents import find_labeled_documents
    from gap_jax.inference.recognizer import TableRecognizer

    if documents := find_labeled_documents(data):
        if split or report_path or EvaluationConfig(**options) != EvaluationConfig():
            raise ValueError(
                f"{data}: --split, --no-crop, --boxes, --markup and --report do not apply to whole PDFs"
            )
        prepare_process()
        return _evaluate_documents(TableRecognizer.load(model, detector), documents, as_json)
    if data.suffix.lower() == ".pdf" and data.is_file():
        raise ValueError(f"{data}: no labels; put its tables in {data.with_suffix('.html')}")

    guard = OutputGuard("gap-jax evaluate", overwrite)
    if report_path:
        input_paths = chain(
            [data], _find_label_files(report_path.stem, data), list_model_inputs("gap_jax", model)
        )
        guard.check_paths([report_path], input_paths, (".html", ".htm"))
    tables = load_evaluation_tables(data, split)
    for message in tables.skipped:
        click.echo(f"error: {message}", err=True)
    prepare_process()
    recognizer, config, report = TableRecognizer.load(model), EvaluationConfig(**options), Report()

    scores, error_messages, box_count, misassigned_count = [], list(tables.skipped), 0, 0
    start_time = time.perf_counter()
    for result in track_progress(runner.evaluate_tables(recognizer, tables, config), len(tables)):
        if result.score:
            scores.append(result.score)
        if isinstance(result, TableFailure):
            click.echo(f"error: {result.message}", err=True)
            error_messages.append(result.message)
        else:
            box_count += len(result.reference.boxes)
            misassigned_count += len(result.misassigned_boxes)
            report.add_result(result)
    if len(error_messages) == len(tables) + len(tables.skipped):
        raise ValueError(f"{data}: no table could be read")

    summary = summarise(scores) | asdict(config)
    has_reference_boxes = box_count > 0 and config.boxes != "ocr"
    summary |= {
        "pointer_accuracy": 1 - misassigned_count / box_count if has_reference_boxes else None,
        "split": "all" if len(tables.splits) > 1 else min(tables.splits) or "all",
        "unreadable": len(error_messages),
        "seconds": round(time.perf_counter() - start_time, 3),
    }
    del summary["remarks"]  # remarks only apply to other tools' markup
    click.echo(json.dumps(summary) if as_json else _format_summary(summary))
    if report_path:
        html = report.render_html(
            summary, error_messages, data=data.name, model=Path(model or "shipped").name
        )
        with open_output(report_path, guard) as file:
            file.write(html)
    return int(bool(error_messages))


def _evaluate_documents(
    recognizer: "TableRecognizer", documents: list["LabeledDocument"], as_json: bool
) -> int:
    from gap_jax.evaluation.documents import evaluate_documents

    start_time = time.perf_counter()
    with ProgressDisplay(sum(count_pages(document.pdf) for document in documents), "pages") as progress:
        results = list(evaluate_documents(recognizer, documents, progress.advance))
    error_messages = [message for result in results for message in result.error_messages]
    for message in error_messages:
        click.echo(f"error: {message}", err=True)
    summary: dict[str, Any] = {
        "documents": len(results),
        "pages": sum(result.page_count for result in results),
        "tables": sum(result.table_count for result in results),
        **{
            f"adjacency_{name}": value
            for name, value in summarize_adjacency([result.score for result in results]).items()
        },
        "f1_by_document": {result.name: result.score.f1 for result in results},
        "unreadable": len(error_messages),
        "seconds": round(time.perf_counter() - start_time, 3),
    }
    click.echo(json.dumps(summary) if as_json else _DOCUMENT_SUMMARY.format_map(summary))
    return int(bool(error_messages))


def _find_label_files(stem: str, data: Path) -> Iterator[Path]:
    """Yields the files named `stem` if one is an image, which distinguishes a label from an old report."""
    same_stem_paths = list(data.rglob(f"{glob.escape(stem)}.*")) if data.is_dir() else []
    if any(path.suffix.lower() in IMAGE_SUFFIXES for path in same_stem_paths):
        yield from same_stem_paths


def _format_summary(summary: dict[str, Any]) -> str:
    lines = [format_scores(summary)]
    if summary["pointer_accuracy"] is not None:
        lines.append(f"Boxes in the correct cell (pointer accuracy): {summary['pointer_accuracy']:.4f}")
    if summary["unreadable"]:
        lines.append(f"Unreadable tables, which score 0 if they have a label: {summary['unreadable']:,}")
    lines.append(
        f"Split {summary['split']}, {'cropped' if summary['crop'] else 'uncropped'}, "
        f"--boxes {summary['boxes']}, --markup {summary['markup']}, in {summary['seconds']:.1f} s"
    )
    return "\n".join(lines)
