"""The command line and the Python API in a new process, including imports."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from benchmarks.throughput import report
from benchmarks.throughput.bench import BenchmarkContext
from benchmarks.throughput.comparison import Candidate, measure_candidates
from benchmarks.throughput.report import Result

_IMPORT_SCRIPT = "from flax import nnx"
_READ_FILE_SCRIPT = "import sys, ngi_jax; print(ngi_jax.Recognizer.load(sys.argv[1]).read(sys.argv[2]))"
_READ_DIRECTORY_SCRIPT = """
import pathlib, sys, ngi_jax
for reading in ngi_jax.Recognizer.load(sys.argv[1]).stream(pathlib.Path(sys.argv[2]).iterdir()):
    print(reading.text)
"""
_SMALL_FILE_COUNT = 2500  # the large run has ten times as many files
_MAX_MEMORY_RATIO = 1.1  # two runs of one command differ by a few percent


def measure_startup(context: BenchmarkContext) -> Iterator[Result]:
    word_path = context.load_images("words").files[0]
    measure_candidates(
        _create_cli_candidate(context, word_path), round_count=1, warm_up=False
    )  # the first run fills the cache
    command, library, import_only = measure_candidates(
        _create_cli_candidate(context, word_path),
        context.create_command_candidate(sys.executable, "-c", _READ_FILE_SCRIPT, context.model, word_path),
        context.create_command_candidate(sys.executable, "-c", _IMPORT_SCRIPT),
        round_count=context.round_count,
        warm_up=False,
    )
    command_result, library_result = (
        Result(
            f"One word from {name}, second run",
            f'`python -c "{_IMPORT_SCRIPT}"`',
            report.summarize_duration(measurement),
            report.summarize_duration(import_only),
            f"{report.format_number(measurement.seconds / import_only.seconds)}x the time",
        )
        for name, measurement in (("the command line", command), ("Python", library))
    )
    yield command_result._replace(
        goal="≤ 2x the time", is_goal_met=command.seconds <= 2 * import_only.seconds
    )
    yield library_result


def measure_memory_growth(context: BenchmarkContext) -> Iterator[Result]:
    small_count = context.scale_to_limit(_SMALL_FILE_COUNT, per_image=1)
    word_paths = context.load_images("words").files[:small_count]
    with tempfile.TemporaryDirectory(dir=context.work_directory) as temporary_directory:
        directories = {
            count: Path(temporary_directory, str(count)) for count in (10 * small_count, small_count)
        }
        for count, directory in directories.items():
            directory.mkdir()
            for index, word_path in enumerate(islice(cycle(word_paths), count)):
                shutil.copyfile(word_path, directory / f"{index}{word_path.suffix}")

        for name, create_candidate in (
            ("the command line", _create_cli_candidate),
            ("Python", _create_streaming_candidate),
        ):
            measure_candidates(
                create_candidate(context, directories[small_count]), round_count=1, warm_up=False
            )  # fills the cache
            large, small = measure_candidates(
                *(create_candidate(context, directory) for directory in directories.values()),
                round_count=1,
                warm_up=False,
            )
            memory_ratio = large.peak_bytes / small.peak_bytes
            yield Result(
                f"{10 * small_count:,} files from {name}",
                f"{small_count:,} files",
                report.summarize_duration(large),
                report.summarize_duration(small),
                f"{report.format_number(memory_ratio)}x the memory",
                f"≤ {_MAX_MEMORY_RATIO}x the memory",
                memory_ratio <= _MAX_MEMORY_RATIO,
                f"{report.summarize_throughput(large, 10 * small_count, 'words').value} "
                f"at beam {context.bundle.search.beam}, startup included",
            )


def _create_cli_candidate(context: BenchmarkContext, path: Path) -> Candidate:
    return context.create_command_candidate(
        Path(sys.executable).with_name("ngi-jax"), "read", path, "--model", context.model
    )


def _create_streaming_candidate(context: BenchmarkContext, directory: Path) -> Candidate:
    return context.create_command_candidate(
        sys.executable, "-c", _READ_DIRECTORY_SCRIPT, context.model, directory
    )
