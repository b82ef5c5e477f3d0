"""The training time to reach kraken's best validation CER."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from benchmarks.throughput import report
from benchmarks.throughput.bench import BenchmarkContext, build_training_command
from benchmarks.throughput.comparison import Measurement, measure_candidates
from benchmarks.throughput.report import Result
from benchmarks.throughput.rows.reading import create_recognition_candidate
from ngi_jax.metrics import error_rates

_STEP_BUDGET_FACTORS = (1, 1.25, 1.5, 2, 3, 5)  # multiples of `--first-rung`


def compare_with_kraken(context: BenchmarkContext) -> Iterator[Result]:
    baseline = _train_kraken(context)
    attempts = []
    for factor in _STEP_BUDGET_FACTORS[: context.scale_to_limit(len(_STEP_BUDGET_FACTORS), per_image=0.01)]:
        step_count = round(factor * context.initial_step_budget)
        ours = _train_ours(context, step_count)
        attempts.append(f"{step_count:,} steps: {ours.output:.1%} in {ours.seconds:.0f} s")
        click.echo(f"{attempts[-1]} (kraken: {baseline.output:.1%} in {baseline.seconds:.0f} s)", err=True)
        if is_reached := ours.output <= baseline.output:
            break
    ratio = baseline.seconds / ours.seconds
    yield Result(
        "Training time to equal validation CER",
        "kraken",
        report.summarize_duration(ours)._replace(cer=ours.output),
        report.summarize_duration(baseline)._replace(cer=baseline.output),
        f"{report.format_number(ratio)}x" if is_reached else "not reached",
        "≥ 4x",
        is_reached and ratio >= 4,
        "; ".join(attempts) + ("" if context.kraken_epochs else "; kraken's time is from an earlier run"),
    )


def _train_kraken(context: BenchmarkContext) -> Measurement:
    """Returns the time of kraken's best validation, with that CER as the output."""
    result_path = context.kraken_model_path.with_name("finish.json")
    if context.kraken_epochs:
        result_path.parent.mkdir(exist_ok=True)
        kraken = context.create_baseline(
            "baselines.kraken_training:create_training_job",
            train_files=context.load_images("words", "train").files,
            validation_files=context.load_images("words", "valid").files,
            epoch_count=context.kraken_epochs,
            output_path=context.kraken_model_path,
        )
        (measurement,) = measure_candidates(kraken, round_count=1, warm_up=False)
        cer, seconds = measurement.output
        result_path.write_text(json.dumps(Measurement(seconds, measurement.peak_bytes, cer)))
    return Measurement(*json.loads(result_path.read_text()))


def _train_ours(context: BenchmarkContext, step_count: int) -> Measurement:
    """Times a complete run from an empty compilation cache. The output is the greedy validation CER."""
    overrides = {
        "data.path": context.export_dataset("words"),
        "trainer.steps": step_count,
        "trainer.validate_every": step_count,
        "search.beam": 1,
        "tune_search": False,
    }
    with tempfile.TemporaryDirectory(dir=context.work_directory) as temporary_directory:
        workdir = Path(temporary_directory, "run")
        train = replace(context, cache_directory=Path(temporary_directory)).create_command_candidate(
            *build_training_command(workdir, overrides)
        )
        (measurement,) = measure_candidates(train, round_count=1, warm_up=False)
        validation = context.load_images("words", "valid")
        (recognition,) = measure_candidates(
            create_recognition_candidate(replace(context, model=workdir), validation),
            round_count=1,
            warm_up=False,
        )
    return measurement._replace(output=error_rates(recognition.output, validation.texts)["cer"])
