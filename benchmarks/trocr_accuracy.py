"""Compares our CER with TrOCR base's and PP-OCRv6 small's, on the same evenly spaced sample of a dataset.

python -m benchmarks.trocr_accuracy DATA [--count N]

PP-OCRv6 needs the `ocr` extra.
"""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import joblib

from benchmarks.options import RESOLVED_PATH, peers_option
from benchmarks.throughput.bench import MALLOC_ENVIRONMENT, sample_evenly
from benchmarks.throughput.comparison import Candidate, start_worker
from ngi_jax import Recognizer
from ngi_jax.data.dataset import load_rows
from ngi_jax.metrics import error_rates


def run_baseline(python: Path, module: str, settings: Mapping[str, str], images: list[bytes]) -> list[str]:
    with TemporaryDirectory() as directory:
        files = [Path(directory, str(index)) for index in range(len(images))]
        for file, image in zip(files, images, strict=True):
            file.write_bytes(image)
        target = f"baselines.{module}:create_recognition_job"
        with start_worker(Candidate(python, target, {"files": files}, MALLOC_ENVIRONMENT)) as request:
            texts: list[str] = request(settings)[0]
    return texts


def strip_spacing(text: str) -> str:
    """Removes whitespace and final periods, which TrOCR inserts as its training labels do."""
    return re.sub(r"\s", "", text).rstrip(".")


@click.command(context_settings={"show_default": True})
@click.argument("data", type=RESOLVED_PATH)
@click.option("--count", type=click.IntRange(1), default=100)
@click.option("--split", help="Samples only the rows of this split.")
@click.option("--model", "models", multiple=True, default=["shipped"], help="Our models.")
@peers_option
@click.option(
    "--work",
    "work_directory",
    type=RESOLVED_PATH,
    default="runs/trocr",
    help="The cache directory for the baselines' predictions.",
)
def main(
    data: Path,
    count: int,
    split: str | None,
    models: list[str],
    baseline_directory: Path,
    work_directory: Path,
) -> None:
    rows = sample_evenly([row for row in load_rows(data) if split in (None, row.split)], count)
    images = [row.image.read_bytes() for row in rows]
    run_cached = joblib.Memory(work_directory, verbose=0).cache(run_baseline)
    predictions = {
        "PP-OCRv6 small": run_cached(Path(sys.executable), "ppocr_lines", {}, images),
        "TrOCR base": run_cached(
            baseline_directory / "bin/python", "trocr", {"precision": "bfloat16"}, images
        ),
    }
    for model in models:
        readings = Recognizer.load(model).read([row.image for row in rows])
        predictions[f"ours ({model})"] = [reading.text for reading in readings]
    for name, texts in predictions.items():
        cer, stripped_cer = (
            error_rates(list(map(normalize, texts)), [normalize(row.text) for row in rows])["cer"]
            for normalize in (str, strip_spacing)
        )
        click.echo(
            f"{name}: CER {cer:.1%} on {len(rows)} images, "
            f"{stripped_cer:.1%} without spaces and final periods"
        )


if __name__ == "__main__":
    main()
