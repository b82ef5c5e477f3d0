"""Measures the throughput of this toolkit and of the baselines, and prints a Markdown table.

python -m benchmarks.throughput WORDS LINES [--rows NAME,...] [--model M]
"""

import signal
import sys
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click

from benchmarks.options import RESOLVED_PATH, peers_option
from benchmarks.throughput.bench import BenchmarkContext
from benchmarks.throughput.rows import (
    agreement,
    commands,
    decoding,
    ngram,
    pipeline,
    reading,
    training,
    training_time,
)
from benchmarks.throughput.runner import RESULTS_FILE_NAME, Row, run_rows
from core_jax.io.model_file import FILE_NAME
from ngi_jax.bundle import PRETRAINED_PATH

# `training-time` trains the model that `kraken-words` and `kraken-lines` load.
ROWS: dict[str, Row] = {
    "training-time": training_time.compare_with_kraken,
    "kraken-words": partial(reading.compare_with_kraken, "words"),
    "kraken-lines": partial(reading.compare_with_kraken, "lines"),
    "ppocr-words": partial(reading.compare_with_ppocr, "words"),
    "ppocr-lines": partial(reading.compare_with_ppocr, "lines"),
    "trocr-words": partial(reading.compare_with_trocr, "words"),
    "trocr-lines": partial(reading.compare_with_trocr, "lines"),
    "pytorch-words": partial(decoding.compare_with_pytorch, "words"),
    "pytorch-lines": partial(decoding.compare_with_pytorch, "lines"),
    "reading-agreement": agreement.compare_readings,
    "training-agreement": partial(agreement.compare_gradients, "words"),
    "training-agreement-lines": partial(agreement.compare_gradients, "lines"),
    "training-step": partial(training.measure_step, "words"),
    "training-step-lines": partial(training.measure_step, "lines"),
    "injection": decoding.measure_injection_overhead,
    "beam": decoding.measure_beam_overhead,
    "from-files": decoding.measure_preprocessing_overhead,
    "one-word": commands.measure_startup,
    "ngram": ngram.compare_with_kenlm,
    "pipeline": partial(pipeline.measure_training_run, "words"),
    "pipeline-lines": partial(pipeline.measure_training_run, "lines"),
    "many-files": commands.measure_memory_growth,
}
# These rows time complete commands, or write files that other rows read.
_SERIAL_ROWS = ("training-time", "pipeline", "pipeline-lines", "one-word", "many-files")
_GPU_ROWS = [
    *("pipeline", "pipeline-lines", "training-step", "training-step-lines"),
    *("training-agreement", "training-agreement-lines", "pytorch-words", "pytorch-lines"),
    *("reading-agreement", "from-files"),
]
_GPU_ONLY_ROWS = (
    *("pipeline-lines", "training-step-lines", "training-agreement", "training-agreement-lines"),
    "from-files",
)


class _DeviceDefaults(NamedTuple):
    rows: list[str]
    round_count: int
    job_count: int
    timeout: float


_DEVICE_DEFAULTS = {
    "cpu": _DeviceDefaults([name for name in ROWS if name not in _GPU_ONLY_ROWS], 9, 1, 7200),
    "cuda": _DeviceDefaults(_GPU_ROWS, 5, 6, 240),
    "simulated": _DeviceDefaults(_GPU_ROWS, 1, 2, 3600),
}
_WORD_LISTS = [f"/usr/share/dict/{name}" for name in ("french", "ngerman", "american-english")]
_EXISTING_PATH = click.Path(exists=True, resolve_path=True, path_type=Path)
_POSITIVE_INT = click.IntRange(1)


def _parse_row_names(context: click.Context, option: click.Parameter, text: str | None) -> list[str]:
    names = text.split(",") if text else []
    if unknown := [name for name in names if name not in ROWS]:
        raise click.BadParameter(f"unknown row {unknown[0]!r}; the rows are {', '.join(ROWS)}")
    return names


def _describe_defaults(name: str) -> str:
    return ", ".join(f"{device}: {getattr(values, name)}" for device, values in _DEVICE_DEFAULTS.items())


@click.command(context_settings={"show_default": True}, epilog=f"The rows: {', '.join(ROWS)}.")
@click.argument("words", type=_EXISTING_PATH)
@click.argument("lines", type=_EXISTING_PATH)
@click.option(
    "--rows",
    metavar="NAME,...",
    callback=_parse_row_names,
    help="The rows to measure. [default: the device's]",
)
@click.option("--skip", metavar="NAME,...", callback=_parse_row_names, help="The rows to skip.")
@click.option(
    "--device",
    type=click.Choice(list(_DEVICE_DEFAULTS)),
    default="cpu",
    help="`simulated` runs the rows of `cuda` on the CPU under the accelerator policy; add --limit.",
)
@click.option("--model", type=_EXISTING_PATH, default=PRETRAINED_PATH, show_default="the pretrained model")
@peers_option
@click.option(
    "--work",
    "work_directory",
    type=RESOLVED_PATH,
    default="runs/throughput",
    help=f"The directory for {RESULTS_FILE_NAME}, kraken's model, and caches.",
)
@click.option(
    "--rounds",
    "round_count",
    type=_POSITIVE_INT,
    show_default=_describe_defaults("round_count"),
    help="Timed runs of each candidate.",
)
@click.option(
    "--jobs",
    "job_count",
    type=_POSITIVE_INT,
    show_default=_describe_defaults("job_count"),
    help="Rows that are set up and compiled concurrently.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    show_default=_describe_defaults("timeout"),
    help="Seconds for a candidate's setup, and for each of its runs.",
)
@click.option("--limit", type=_POSITIVE_INT, help="The maximum number of images to use from each split.")
@click.option(
    "--kraken-epochs",
    type=click.IntRange(0),
    default=3,
    help="kraken's training epochs. 0 reuses the last run in the --work directory.",
)
@click.option(
    "--first-rung",
    "initial_step_budget",
    type=_POSITIVE_INT,
    default=800,
    help="The step count of our shortest training run.",
)
@click.option("--word-list", "word_lists", type=RESOLVED_PATH, multiple=True, default=_WORD_LISTS)
def main(rows: list[str], skip: list[str], model: Path, job_count: int | None, **options: Any) -> None:
    """Compare throughput with the baselines.

    WORDS and LINES are datasets with train, valid and test splits.
    """
    defaults = _DEVICE_DEFAULTS[options["device"]]
    options |= {name: options[name] or getattr(defaults, name) for name in ("round_count", "timeout")}
    context = BenchmarkContext(model=model / FILE_NAME if model.is_dir() else model, **options)
    context.work_directory.mkdir(parents=True, exist_ok=True)
    selected_rows = {name: ROWS[name] for name in rows or defaults.rows if name not in skip}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no worker outlives the command
    sys.exit(not run_rows(selected_rows, context, job_count or defaults.job_count, _SERIAL_ROWS))


if __name__ == "__main__":
    main()
