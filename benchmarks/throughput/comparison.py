"""Runs each candidate in a separate worker process, and times the candidates in alternation."""

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.throughput.processes import WorkerError, WorkerProcess, create_thread_pool, run_exclusively
from benchmarks.throughput.utilization import sample_utilization
from benchmarks.timing import measure_median_seconds

ROOT = Path(__file__).parents[2]
_SAMPLING_SECONDS = 1.5


@dataclass(frozen=True)
class Candidate:
    python: Path
    target: str  # MODULE:FUNCTION, relative to this package
    arguments: Mapping[str, Any]  # keyword arguments of the setup, which is not timed
    environment: Mapping[str, str]
    settings: Mapping[str, Any] = field(default_factory=dict)  # keyword arguments of each run
    on_gpu: bool = False
    caches_executables: bool = False  # on disk, for its next process
    timeout: float = math.inf  # seconds, for the setup and for each run
    niceness: int = 0
    warm_up_count: int = 1
    is_optional: bool = False  # if its setup or warm-up fails, the other candidates are still timed
    fallback: "Candidate | None" = None  # replaces it if its setup or warm-up fails before the timeout


class Measurement(NamedTuple):
    seconds: float  # infinite for an optional candidate that failed
    peak_bytes: int
    output: Any
    utilization: float | None = None  # of the GPU
    error: str = ""  # why the candidate failed, or was replaced by its fallback
    setup_seconds: float = 0.0  # includes the warm-up, and so compilation


class _PreparedWorker(NamedTuple):
    worker: WorkerProcess | None  # None for an optional candidate that failed
    error: str = ""


@contextmanager
def start_worker(candidate: Candidate) -> Iterator[Callable[[Mapping[str, Any]], tuple[Any, int]]]:
    """Yields a function that runs the job with the given settings and returns (output, peak bytes)."""
    with closing(_create_worker(candidate)) as worker:
        worker.request(candidate.arguments)
        yield worker.request


def measure_candidates(*candidates: Candidate, round_count: int, warm_up: bool = True) -> list[Measurement]:
    """Times `candidates` in alternation.

    The candidates are set up and warmed up concurrently; those that differ only in `settings` use one
    process. They are then timed one at a time, while all other workers are suspended.

    Args:
        *candidates: the jobs to compare.
        round_count: the number of timed runs of each candidate.
        warm_up: whether untimed runs precede the timed ones.

    Returns:
        Each candidate's median time, peak memory and last output.

    Raises:
        WorkerError: a candidate failed or timed out, and is neither optional nor replaced by a fallback.
    """
    groups: dict[str, list[Candidate]] = {}
    for candidate in candidates:
        groups.setdefault(_get_process_key(candidate), []).append(candidate)
    with ExitStack() as stack:
        with create_thread_pool(len(groups)) as pool:
            prepare = partial(_prepare_group, stack, warm_up=warm_up)
            by_key = dict(zip(groups, pool.map(prepare, groups.values()), strict=True))
        prepared = [by_key[_get_process_key(candidate)] for candidate in candidates]
        return _time_candidates(list(zip(candidates, prepared, strict=True)), round_count, warm_up)


def _get_process_key(candidate: Candidate) -> str:
    fields = candidate.python, candidate.target, candidate.arguments, candidate.environment
    return json.dumps(fields, default=str)


def _create_worker(candidate: Candidate) -> WorkerProcess:
    command = [str(candidate.python), "-m", f"{__package__}.worker", f"{__package__}.{candidate.target}"]
    return WorkerProcess(
        candidate.target, command, ROOT, candidate.environment, candidate.timeout, candidate.niceness
    )


def _prepare_group(stack: ExitStack, group: list[Candidate], warm_up: bool) -> _PreparedWorker:
    """Sets up one worker for `group`, which `stack` will close."""
    first = group[0]
    try:
        if warm_up and first.caches_executables:
            # Compile in a temporary process, so that peak memory excludes the compiler's allocations.
            with start_worker(first) as request:
                request(first.settings)
        worker = stack.enter_context(closing(_create_worker(first)))
        worker.request(first.arguments)
        for candidate in group:
            for _ in range(candidate.warm_up_count if warm_up else 0):
                worker.request(candidate.settings)
    except WorkerError as error:
        if first.fallback and not error.timed_out:
            error.print_log()
            fallback = _prepare_group(stack, [first.fallback], warm_up)
            return fallback._replace(error=fallback.error or str(error))
        if not first.is_optional:
            raise
        error.print_log()
        return _PreparedWorker(None, str(error))
    return _PreparedWorker(worker)


def _time_candidates(
    entries: list[tuple[Candidate, _PreparedWorker]], round_count: int, warm_up: bool
) -> list[Measurement]:
    measurements = [Measurement(math.inf, 0, None, error=prepared.error) for _, prepared in entries]
    workers = {index: prepared.worker for index, (_, prepared) in enumerate(entries) if prepared.worker}
    setup_seconds = {index: worker.busy_seconds for index, worker in workers.items()}
    responses: dict[int, tuple[Any, int]] = {}

    def run_candidate(index: int) -> None:
        responses[index] = workers[index].request(entries[index][0].settings)

    with run_exclusively(workers.values()):
        medians = measure_median_seconds(
            {str(index): partial(run_candidate, index) for index in workers}, round_count
        )
        for index, seconds in zip(workers, medians.values(), strict=True):
            (output, peak_bytes), (candidate, prepared) = responses[index], entries[index]
            is_sampled = candidate.on_gpu and warm_up
            utilization = _measure_utilization(partial(run_candidate, index)) if is_sampled else None
            measurements[index] = Measurement(
                seconds, peak_bytes, output, utilization, prepared.error, setup_seconds[index]
            )
    return measurements


def _measure_utilization(run: Callable[[], object]) -> float | None:
    """Samples utilization in untimed runs, which last long enough for nvidia-smi to record them."""
    with sample_utilization() as mean:
        end = time.monotonic() + _SAMPLING_SECONDS
        while time.monotonic() < end:
            run()
    return mean[0] if mean else None
