"""Compares our table recognizer with SLANet-plus, and prints Markdown tables.

benchmarks/get_table_peers.sh runs/table-peers
python -m benchmarks.tables accuracy DATA...
python -m benchmarks.tables timing DATA
"""

import io
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import joblib
from PIL import Image

from benchmarks.throughput import report
from benchmarks.throughput.bench import MALLOC_ENVIRONMENT, sample_evenly
from benchmarks.throughput.comparison import ROOT, Candidate, measure_candidates
from core_jax.io.images import EncodedImage, load_grayscale
from gap_jax import Boxes
from gap_jax.data.dataset import load_evaluation_tables
from gap_jax.data.labelled import LabelledTable
from gap_jax.evaluation.runner import EvaluationConfig
from gap_jax.inference import ocr
from gap_jax.metrics import summarise

CONDITIONS = {
    "given": EvaluationConfig(),
    "lines": EvaluationConfig(boxes="lines"),
    "uncropped": EvaluationConfig(crop=False),
    "ocr": EvaluationConfig(boxes="ocr"),
}
SCORES = {"teds_struct": "TEDS-Struct", "teds": "TEDS", "position_accuracy": "Position accuracy"}
_PATH = click.Path(resolve_path=True, path_type=Path)


@dataclass(frozen=True)
class TableBenchmarkContext:
    """All candidates read the same files from `input_directory`: a color image and its words file."""

    model: str
    baseline_directory: Path
    work_directory: Path
    input_directory: Path

    def create_candidate(self, target: str, **arguments: Any) -> Candidate:
        environment = {"JAX_PLATFORMS": "cpu", "NGI_JAX_CACHE": str(self.work_directory / "cache")}
        return Candidate(Path(sys.executable), target, arguments, environment, caches_executables=True)

    def create_recognition_candidate(self, files: Sequence[Path]) -> Candidate:
        return self.create_candidate("ours.tables:create_recognition_job", model=self.model, files=files)

    def create_baseline(self, files: Sequence[Path], process_per_core: bool) -> Candidate:
        if not (python := self.baseline_directory / "bin" / "python").exists():
            raise click.UsageError(
                f"--peers {self.baseline_directory} is not a virtual environment; "
                "run benchmarks/get_table_peers.sh"
            )
        arguments = {"files": files, "process_per_core": process_per_core}
        return Candidate(python, "baselines.slanet:create_recognition_job", arguments, MALLOC_ENVIRONMENT)

    def save_input(self, name: object, image: Image.Image, words: list[dict[str, Any]]) -> Path:
        (self.input_directory / f"{name}_words.json").write_text(json.dumps(words))
        image.save(file := self.input_directory / f"{name}.png", compress_level=1)
        return file

    def write_inputs(
        self, tables: Sequence[LabelledTable], evaluation_config: EvaluationConfig
    ) -> list[Path]:
        """Writes the boxes in dataset order. We ignore that order; SLANet-plus joins a cell's texts in it."""
        files, run_cached_ocr = [], joblib.Memory(self.work_directory, verbose=0).cache(_run_ocr)
        source_hash = joblib.hash(Path(ocr.__file__).read_bytes())
        for index, labeled in enumerate(tables):
            prepared = evaluation_config.prepare_input(labeled)
            boxes = prepared.boxes
            if evaluation_config.boxes == "ocr":
                boxes = run_cached_ocr(load_grayscale(prepared.image), source_hash)
            words = [
                {"bbox": bounds, "text": text}
                for bounds, text in zip(boxes.bounds.tolist(), boxes.texts, strict=True)
            ]
            files.append(self.save_input(index, _crop_color_image(labeled, prepared), words))
        return files


@cache
def _load_ocr() -> ocr.Ocr:
    return ocr.Ocr()


def _run_ocr(image: Image.Image, _source_hash: str) -> Boxes:
    """`_source_hash` is unused; it is part of the disk cache key."""
    return _load_ocr().detect_words(image)


def _run_baseline(baseline: Candidate, _input_hash: str) -> list[str]:
    """`_input_hash` is unused; it is the disk cache key."""
    return measure_candidates(baseline, round_count=1, warm_up=False)[0].output


def _crop_color_image(labeled: LabelledTable, prepared: LabelledTable) -> Image.Image:
    """Crops the region of `prepared` from the original image, since SLANet-plus was trained on color."""
    grayscale = load_grayscale(prepared.image)
    if not isinstance(labeled.image, EncodedImage):
        return grayscale
    left, top = (round(labeled.region[axis] - prepared.region[axis]) for axis in (0, 1))
    original = Image.open(io.BytesIO(labeled.image.read_bytes())).convert("RGB")
    return original.crop((left, top, left + grayscale.width, top + grayscale.height))


def _compute_scores(predictions: Sequence[str | None], tables: Sequence[LabelledTable]) -> list[float]:
    summary = summarise(
        [
            EvaluationConfig().score_prediction(html, labeled.table)
            for html, labeled in zip(predictions, tables, strict=True)
        ]
    )
    return [summary[name] for name in SCORES]


def _list_conditions(tables: Sequence[LabelledTable]) -> Iterator[str]:
    """Yields the distinct conditions that the dataset's boxes support."""
    if all(len(labeled.boxes) for labeled in tables):
        yield "given"
        if sum(len(labeled.boxes) for labeled in tables) > 1.1 * sum(
            len(labeled.in_lines().boxes) for labeled in tables
        ):
            yield "lines"
        if any((labeled.cell_of < 0).any() for labeled in tables):
            yield "uncropped"
    yield "ocr"


def _print_header(*columns: str) -> None:
    click.echo(f"{report.format_table_row(columns)}\n{'|---' * len(columns)}|")


@click.group(context_settings={"show_default": True})
@click.option("--model", default="shipped", help="A model file or training directory.")
@click.option(
    "--peers",
    "baseline_directory",
    type=_PATH,
    default="runs/table-peers",
    help="The virtual environment that benchmarks/get_table_peers.sh built.",
)
@click.option(
    "--work",
    "work_directory",
    type=_PATH,
    default="runs/tables",
    help="The cache directory for executables, OCR results and SLANet-plus predictions.",
)
@click.pass_context
def main(click_context: click.Context, model: str, baseline_directory: Path, work_directory: Path) -> None:
    """Compare table recognition with SLANet-plus."""
    model = model if model == "shipped" else str(Path(model).resolve())
    click_context.obj = TableBenchmarkContext(
        model, baseline_directory, work_directory, Path(click_context.with_resource(TemporaryDirectory()))
    )


@main.command("accuracy")
@click.argument("datasets", metavar="DATA...", nargs=-1, required=True, type=_PATH)
@click.option("--split", help="[default: test, else valid, else all]")
@click.option("--only", type=click.Choice(list(CONDITIONS)), multiple=True, help="The conditions to measure.")
@click.pass_obj
def compare_accuracy(
    context: TableBenchmarkContext, datasets: Sequence[Path], split: str | None, only: Sequence[str]
) -> None:
    """Print each score as ours / SLANet-plus, for each dataset and kind of boxes."""
    run_cached_baseline = joblib.Memory(context.work_directory, verbose=0).cache(
        _run_baseline, ignore=["baseline"]
    )
    _print_header("Dataset", "Tables", "Boxes", *SCORES.values())
    for data in datasets:
        tables = list(load_evaluation_tables(data, split))
        for name in (name for name in _list_conditions(tables) if name in (only or CONDITIONS)):
            files = context.write_inputs(tables, CONDITIONS[name])
            inputs = [ROOT / "benchmarks/throughput/baselines/slanet.py", *files]
            inputs += [file.with_name(f"{file.stem}_words.json") for file in files]
            baseline = run_cached_baseline(
                context.create_baseline(files, True), joblib.hash([*map(Path.read_bytes, inputs)])
            )
            ours = measure_candidates(
                context.create_recognition_candidate(files), round_count=1, warm_up=False
            )[0].output
            pairs = zip(_compute_scores(ours, tables), _compute_scores(baseline, tables), strict=True)
            cells = (f"{our_score:.3f} / {baseline_score:.3f}" for our_score, baseline_score in pairs)
            click.echo(report.format_table_row((data.name, str(len(tables)), name, *cells)))


@main.command("timing")
@click.argument("data", type=_PATH)
@click.option(
    "--tables", "table_count", type=click.IntRange(1), default=100, help="The number of evenly spaced tables."
)
@click.option(
    "--rounds", "round_count", type=click.IntRange(1), default=7, help="Timed runs of each candidate."
)
@click.pass_obj
def compare_throughput(
    context: TableBenchmarkContext, data: Path, table_count: int, round_count: int
) -> None:
    """Print tables per second, from image files with line boxes."""
    tables = sample_evenly(load_evaluation_tables(data), table_count)
    files = context.write_inputs(tables, CONDITIONS["lines"])
    candidates = {
        "Ours": context.create_recognition_candidate(files),
        "SLANet-plus, one process": context.create_baseline(files, False),
        "SLANet-plus, a process per core": context.create_baseline(files, True),
    }
    measurements = measure_candidates(*candidates.values(), round_count=round_count)
    _print_header(f"{len(tables)} tables", "Tables/s", "Ours is faster by", "Peak memory", *SCORES.values())
    for index, (name, measurement) in enumerate(zip(candidates, measurements, strict=True)):
        cells = (
            report.format_number(len(tables) / measurement.seconds),
            f"{report.format_number(measurement.seconds / measurements[0].seconds)}x" if index else "",
            ""
            if "per core" in name
            else f"{measurement.peak_bytes / 1e6:,.0f} MB",  # excludes the process pool
            *(f"{score:.3f}" for score in _compute_scores(measurement.output, tables)),
        )
        click.echo(report.format_table_row((name, *cells)))


if __name__ == "__main__":
    main()
