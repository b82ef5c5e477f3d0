"""Searches for a baseline's fastest settings."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.throughput.comparison import Candidate, start_worker
from benchmarks.throughput.worker import count_cores
from benchmarks.timing import measure_median_seconds
from ngi_jax.metrics import error_rates

# The number of batches that run concurrently and divide the cores. With 1, each operation uses all cores.
THREAD_COUNTS = sorted({1, count_cores()})
_CER_TOLERANCE = 0.005  # the largest CER increase that a faster setting may cause
_ROUND_COUNT = 5


def tune_settings(
    cache_path: Path,
    candidate: Candidate,
    choices: Mapping[str, Sequence[Any]],
    references: Sequence[str] | None = None,
    check_accuracy: bool = True,
) -> dict[str, Any]:
    """Optimizes one setting at a time, in a temporary process whose peak memory is not reported.

    Args:
        cache_path: the JSON file that stores the result. If it exists, its settings are returned.
        candidate: the baseline, usually on a sample of the inputs.
        choices: the values of each setting. The first value is the default.
        references: the texts that CER is computed against. Defaults to the output of the default settings.
        check_accuracy: whether to reject a value that raises CER by more than `_CER_TOLERANCE`.

    Returns:
        The fastest value of each setting.
    """
    if cache_path.exists():
        return json.loads(cache_path.read_text())
    best = {name: values[0] for name, values in choices.items()}
    with start_worker(candidate) as request:
        default_output = request(best)[0]

        def compute_cer(texts: Sequence[str]) -> float:
            return error_rates(texts, references or default_output)["cer"] if check_accuracy else -math.inf

        for name, values in choices.items():
            alternatives = [best | {name: value} for value in values if value != best[name]]
            if accepted := [
                alternative
                for alternative in alternatives
                if compute_cer(request(alternative)[0]) <= compute_cer(default_output) + _CER_TOLERANCE
            ]:
                trials = {json.dumps(settings): partial(request, settings) for settings in (best, *accepted)}
                seconds = measure_median_seconds(trials, _ROUND_COUNT)
                best = json.loads(min(seconds, key=seconds.__getitem__))
    cache_path.parent.mkdir(parents=True, exist_ok=True)
    cache_path.write_text(json.dumps(best))
    return best


def format_settings(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())
