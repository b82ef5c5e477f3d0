"""Recognition from image files to text, compared with kraken, PP-OCRv6 and TrOCR."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.throughput import report
from benchmarks.throughput.bench import BenchmarkContext, LabeledImages, sample_evenly
from benchmarks.throughput.comparison import Candidate, measure_candidates
from benchmarks.throughput.report import Result
from benchmarks.throughput.tuning import THREAD_COUNTS, format_settings, tune_settings
from ngi_jax.metrics import error_rates

_KRAKEN_CHOICES = {
    "mask_padding": (True, False),
    "channels_last": (False, True),
    "precision": ("float32", "bfloat16"),
    "thread_count": THREAD_COUNTS,
    "batch_columns": (4096, 2048, 8192, 16384),
}
_PPOCR_SAMPLE_SIZES = {"words": 200, "lines": 100}
_TROCR_SAMPLE_SIZES = {"words": 8, "lines": 4}


def create_recognition_candidate(context: BenchmarkContext, images: LabeledImages) -> Candidate:
    return context.create_candidate(
        "ours.reading:create_recognition_job", model=context.model, files=images.files
    )


def compare_with_kraken(unit: str, context: BenchmarkContext) -> Iterator[Result]:
    if not context.kraken_model_path.exists():
        raise FileNotFoundError(
            f"--work {context.work_directory} contains no kraken model; run the row training-time first"
        )
    images = context.load_images(unit)
    sample = images.sample(len(images.files) // 5)
    kraken, tuning_candidate = (
        context.create_baseline(
            "baselines.kraken_reading:create_recognition_job",
            model=context.kraken_model_path,
            files=subset.files,
        )
        for subset in (images, sample)
    )
    settings = tune_settings(
        context.get_tuning_path(f"kraken-{unit}"), tuning_candidate, _KRAKEN_CHOICES, sample.texts
    )
    ours, baseline = measure_candidates(
        create_recognition_candidate(context, images),
        replace(kraken, settings=settings),
        round_count=context.round_count,
    )
    ratio = baseline.seconds / ours.seconds
    our_metrics, baseline_metrics = (
        report.summarize_recognition(measurement, images.texts, unit) for measurement in (ours, baseline)
    )
    yield Result(
        f"Files to text, greedy, {unit}",
        "kraken",
        our_metrics,
        baseline_metrics,
        f"{report.format_number(ratio)}x",
        "≥ 2x, at a lower CER",
        ratio >= 2 and (our_metrics.cer or 0) < (baseline_metrics.cer or 0),
        f"{len(images.files):,} {unit}; kraken: {format_settings(settings)}",
    )


def compare_with_ppocr(unit: str, context: BenchmarkContext) -> Iterator[Result]:
    """Both read the same sample. The baseline runs in this environment, which needs the `ocr` extra."""
    images = context.load_images(unit).sample(_PPOCR_SAMPLE_SIZES[unit])
    ppocr = context.create_baseline("baselines.ppocr_lines:create_recognition_job", files=images.files)
    ours, baseline = measure_candidates(
        create_recognition_candidate(context, images),
        replace(ppocr, python=Path(sys.executable)),
        round_count=context.round_count,
    )
    ratio = baseline.seconds / ours.seconds
    yield Result(
        f"Files to text, greedy, {unit}",
        "PP-OCRv6 small",
        report.summarize_recognition(ours, images.texts, unit),
        report.summarize_recognition(baseline, images.texts, unit),
        f"{report.format_number(ratio)}x",
        "≥ 2x",
        ratio >= 2,
        f"{len(images.files):,} {unit}",
    )


def compare_with_trocr(unit: str, context: BenchmarkContext) -> Iterator[Result]:
    images = context.load_images(unit)
    sample_size = context.scale_to_limit(_TROCR_SAMPLE_SIZES[unit], per_image=0.02)
    sample = images.sample(sample_size)
    trocr, tuning_candidate = (
        context.create_baseline("baselines.trocr:create_recognition_job", files=subset.files)
        for subset in (sample, sample.sample(1))
    )
    choices = {"precision": ("float32", "bfloat16")}
    settings = tune_settings(
        context.get_tuning_path("trocr"), tuning_candidate, choices, check_accuracy=False
    )
    ours, baseline = measure_candidates(
        create_recognition_candidate(context, images), replace(trocr, settings=settings), round_count=1
    )
    ratio = (len(images.files) / ours.seconds) / (len(sample.files) / baseline.seconds)
    our_cer = error_rates(sample_evenly(ours.output, sample_size), sample.texts)["cer"]
    yield Result(
        f"Files to text, greedy, {unit}",
        "TrOCR base",
        report.summarize_throughput(ours, len(images.files), unit)._replace(cer=our_cer),
        report.summarize_recognition(baseline, sample.texts, unit),
        f"{report.format_number(ratio)}x",
        "≥ 200x",
        ratio >= 200,
        f"TrOCR's rate and both CERs are of {len(sample.files)} {unit}; TrOCR: {format_settings(settings)}",
    )
