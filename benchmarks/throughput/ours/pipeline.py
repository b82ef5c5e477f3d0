"""Runs `launch/train.py` for a few seconds, and reads the metrics from its logs."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.throughput.utilization import sample_utilization
from benchmarks.throughput.worker import Job
from core_jax.training.metric_logger import read_scalars

_TRAINING_LINE = re.compile(r"step (\d+)\s+loss ")


def create_training_run_job(command: Sequence[str], workdir: str, seconds: float, on_gpu: bool) -> Job:
    """Returns a job that runs `command` until `seconds` after its first logging interval, then stops it.

    That interval counts as startup: it consumes batches that were prefetched during compilation.
    """

    def run() -> dict[str, float | None]:
        start_time = time.monotonic()
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            logged_steps = _read_logged_steps(process)
            first_step = next(logged_steps)
            first_log_time = time.monotonic()
            with ExitStack() as stack:
                utilization = stack.enter_context(sample_utilization()) if on_gpu else []
                steps = [next(logged_steps)]
                while time.monotonic() < first_log_time + seconds:
                    steps.append(next(logged_steps))
            process.terminate()  # the trainer then flushes its scalars
            sys.stderr.write(process.communicate()[1])

        scalars = read_scalars(Path(workdir))
        rates, waits = (
            [scalars[f"train/{name}"][step] for step in steps] for name in ("per_second", "input_wait")
        )
        durations = np.reciprocal(rates)  # per image; the intervals have about equal image counts
        return {
            "first_logged_step": first_step,
            "seconds_to_first_log": first_log_time - start_time,
            "trainer_seconds_to_first_step": scalars["train/seconds_to_first_step"][first_step],
            "step_count": steps[-1] - first_step,
            "images_per_second": float(1 / durations.mean()),
            "input_wait": float(np.average(waits, weights=durations)),
            "utilization": utilization[0] if utilization else None,
        }

    return run


def _read_logged_steps(process: subprocess.Popen[str]) -> Iterator[int]:
    """Yields the step of each training log line, and copies every line to this worker's log."""
    line = ""
    for line in process.stderr or ():
        sys.stderr.write(line)
        if match := _TRAINING_LINE.match(line):
            yield int(match[1])
    raise RuntimeError(f"training exited with status {process.wait()}: {line.strip()}")
