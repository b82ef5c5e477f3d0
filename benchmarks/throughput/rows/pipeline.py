"""`launch/train.py` from an empty cache: time to the first step, input wait and GPU utilization."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.throughput import report
from benchmarks.throughput.bench import BenchmarkContext, build_training_command
from benchmarks.throughput.comparison import measure_candidates
from benchmarks.throughput.report import Metrics, Result

_STARTUP_GOAL_SECONDS, _INPUT_WAIT_GOAL = 60, 0.05
_UNREACHED_STEP = 10**6
# By device: the steps of a logging interval, and the seconds to measure after the first interval.
_SCHEDULES = {"cuda": (50, 6), "cpu": (5, 20), "simulated": (2, 2)}


def measure_training_run(unit: str, context: BenchmarkContext) -> Iterator[Result]:
    log_every, seconds = _SCHEDULES[context.device]
    overrides = context.get_config_overrides(unit) | {
        "trainer.steps": _UNREACHED_STEP,
        "trainer.validate_every": _UNREACHED_STEP,
        "trainer.log_every": log_every,
    }
    with tempfile.TemporaryDirectory(dir=context.work_directory) as temporary_directory:
        workdir, cache_directory = Path(temporary_directory, "run"), Path(temporary_directory, "cache")
        cache_directory.mkdir()
        training = replace(context, cache_directory=cache_directory).create_candidate(
            "ours.pipeline:create_training_run_job",
            command=build_training_command(workdir, overrides),
            workdir=workdir,
            seconds=seconds,
            on_gpu=context.device == "cuda",
        )
        (measurement,) = measure_candidates(training, round_count=1, warm_up=False)
        # Later rows then need not preprocess the same images again.
        shutil.copytree(cache_directory, context.get_cache_directory(), dirs_exist_ok=True)

    metrics = measurement.output
    startup = Result(
        f"`launch/train.py`, {unit}: time to first step",
        "",
        Metrics(f"{report.format_number(metrics['seconds_to_first_log'])} s"),
        Metrics(""),
        "",
        notes=f"from the command's start to the log line of step {metrics['first_logged_step']}, with empty "
        f"caches; {metrics['trainer_seconds_to_first_step']:.1f} s from the prepared data to step 1",
    )
    if context.is_accelerator:
        is_met = metrics["seconds_to_first_log"] <= _STARTUP_GOAL_SECONDS
        startup = startup._replace(goal=f"≤ {_STARTUP_GOAL_SECONDS} s", is_goal_met=is_met)
    yield startup
    one_second = measurement._replace(seconds=1.0, utilization=metrics["utilization"])
    yield Result(
        f"`launch/train.py`, {unit}: input wait",
        "",
        report.summarize_throughput(one_second, metrics["images_per_second"], "images"),
        Metrics(""),
        f"{metrics['input_wait']:.2%} of the time",
        f"< {_INPUT_WAIT_GOAL:.0%} of the time",
        metrics["input_wait"] < _INPUT_WAIT_GOAL,
        f"over {metrics['step_count']:,} steps, with augmentation",
    )
