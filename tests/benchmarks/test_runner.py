"""Timeouts, fallbacks, suspension and failure isolation, with shell commands as the candidates."""

import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks.throughput.bench import BenchmarkContext
from benchmarks.throughput.comparison import Candidate, measure_candidates
from benchmarks.throughput.processes import WorkerError
from benchmarks.throughput.report import Metrics, Result
from benchmarks.throughput.runner import RESULTS_FILE_NAME, run_rows


def create_candidate(script, **options):
    return Candidate(
        Path(sys.executable), "worker:create_command_job", {"arguments": ["sh", "-c", script]}, {}, **options
    )


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_hung_candidate_times_out():
    with pytest.raises(WorkerError, match="exceeded the timeout of 1 s"):
        measure_candidates(create_candidate("sleep 600", timeout=1), round_count=1)


def test_a_comparison_continues_without_an_optional_candidate():
    passed, failed = measure_candidates(
        create_candidate("true"), create_candidate("false", is_optional=True), round_count=1
    )
    assert math.isfinite(passed.seconds) and not passed.error
    assert failed.seconds == math.inf and "exited with status 1" in failed.error


def test_a_fallback_replaces_a_failed_candidate():
    (measurement,) = measure_candidates(
        create_candidate("false", fallback=create_candidate("true")), round_count=1
    )
    assert math.isfinite(measurement.seconds) and "exited with status 1" in measurement.error


def test_candidates_warm_up_concurrently(tmp_path):
    script = "touch {}; until [ -e {} ]; do sleep 0.02; done"
    paths = tmp_path / "first", tmp_path / "second"
    measure_candidates(
        *(create_candidate(script.format(*pair), timeout=60) for pair in (paths, paths[::-1])), round_count=1
    )


def test_other_workers_are_suspended_during_a_timing(tmp_path):
    ticks, stop = tmp_path / "ticks", tmp_path / "stop"
    background = create_candidate(f"until [ -e {stop} ]; do echo >> {ticks}; sleep 0.01; done", timeout=60)
    check = f'sleep 0.2; before=$(wc -l < {ticks}); sleep 0.3; [ "$before" = "$(wc -l < {ticks})" ]'
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(measure_candidates, background, round_count=1)
        try:
            wait_until(ticks.exists)
            measure_candidates(create_candidate(check), round_count=1, warm_up=False)
        finally:
            stop.touch()
        assert math.isfinite(future.result()[0].seconds)


@pytest.mark.parametrize("job_count", [1, 2])
def test_results_are_saved_as_they_arrive_and_a_failure_stops_no_other_row(tmp_path, job_count):
    context = BenchmarkContext(
        *[tmp_path] * 5,
        round_count=1,
        limit=None,
        kraken_epochs=0,
        initial_step_budget=1,
        word_lists=[],
        timeout=1,
    )
    result, path = Result("", "", Metrics("1 s"), Metrics("2 s"), "2x"), tmp_path / RESULTS_FILE_NAME

    def fail_after_one_result(context):
        yield result._replace(workload="partial")
        assert "| partial |" in path.read_text()
        raise ValueError("out of memory")

    rows = {
        "failing": fail_after_one_result,
        "later": lambda context: iter([result._replace(workload="later")]),
    }
    assert not run_rows(rows, context, job_count, serial_names=[])
    assert all(text in path.read_text() for text in ("not measured: out of memory", "| later |"))
