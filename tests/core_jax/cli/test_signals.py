import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
# Like an extension module's initialization, the finder converts any exception to an `ImportError`.
INTERRUPT_IMPORT = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)

class InterruptingFinder:
    def find_spec(self, name, *_):
        if name == "click":
            try:
                signal.raise_signal(signal.SIGINT)
            except BaseException as error:
                raise ImportError("initialization failed") from error

sys.meta_path.insert(0, InterruptingFinder())
import {package}.cli
sys.argv = ["program", "read", "README.md"]
{package}.cli.main()
"""


def run_python(code):
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    return process.returncode, process.stderr.strip()


@pytest.mark.parametrize("package", ["ngi_jax", "gap_jax"])
def test_sigint_during_an_import_prints_one_line(package):
    assert run_python(INTERRUPT_IMPORT.format(package=package)) == (130, "error: interrupted")


def test_an_ignored_sighup_stays_ignored():
    code = """
import signal
from core_jax.cli.signals import exit_on_signals
signal.signal(signal.SIGHUP, signal.SIG_IGN)
with exit_on_signals():
    signal.raise_signal(signal.SIGHUP)
"""
    assert run_python(code) == (0, "")


def test_an_unfinished_stream_at_exit_prints_nothing():
    code = """
import concurrent.futures.thread, queue, sys
from core_jax.backend.ordered_executor import map_chunks_ordered
sys.stream = map_chunks_ordered(lambda executor: ({0: 0}, [executor.submit(dict)]), 1)
sys.retained_modules = concurrent.futures.thread, queue
next(sys.stream)
"""
    assert run_python(code) == (0, "")
