"""The process that runs one candidate. It imports only the standard library, so it runs in any environment.

    python -m benchmarks.throughput.worker MODULE:FUNCTION

Each input line is a JSON object of keyword arguments. The first is passed to FUNCTION, which sets up the
candidate and returns its job; each later one is passed to that job. Each response is the JSON list
[output, peak memory in bytes].
"""

import json
import os
import pkgutil
import re
import resource
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

type Job = Callable[..., Any]


def create_command_job(arguments: Sequence[str]) -> Job:
    """Returns a job that runs a command. A child inherits this process's peak memory, which is negligible."""

    def run() -> None:
        subprocess.run(arguments, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)

    return run


def count_cores() -> int:
    return len(os.sched_getaffinity(0))


def _get_peak_memory_bytes() -> int:
    """Returns the peak resident memory of this process or of its largest child."""
    peak_kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return 1024 * max(int(peak_kilobytes), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


def _serve_requests(target: str) -> None:
    responses = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # redirects libraries' stdout to the log

    def send_response(output: Any) -> None:
        print(json.dumps([output, _get_peak_memory_bytes()]), file=responses, flush=True)

    job = pkgutil.resolve_name(target)(**json.loads(sys.stdin.readline()))
    send_response(None)
    for line in sys.stdin:
        send_response(job(**json.loads(line)))


if __name__ == "__main__":
    _serve_requests(sys.argv[1])
