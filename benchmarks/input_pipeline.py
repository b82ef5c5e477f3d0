"""Measures the handwriting input pipeline.

python -m benchmarks.input_pipeline feed DATA...
python -m benchmarks.input_pipeline memory LINES [--count 4000 --count 40000]
"""

import contextlib
import itertools
import os
import pickle
import random
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import psutil

from core_jax.io.images import load_grayscale
from ngi_jax.config import BATCH_DEFAULTS, default_config
from ngi_jax.data.dataset import load_rows, split_train_validation
from ngi_jax.model.packing import OVERSAMPLING, compute_packed_width
from ngi_jax.synthetic.texts import generate_pseudoword
from ngi_jax.training import build_task

_ROOT = Path(__file__).parents[1]
_BATCH_COUNT = 200
_VOCABULARY_SIZE = 200_000
_READY_MESSAGE = "training on "


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("feed")
@click.argument("data", nargs=-1, required=True)
def measure_throughput(data: tuple[str, ...]) -> None:
    """Print the images per CPU second that one core packs into accelerator-sized batches."""
    for path in data:
        config = default_config()
        config.data.update(path=path, batch_columns=BATCH_DEFAULTS.accelerator, stitched=0.0)
        task, _ = build_task(config.to_dict(), device_count=1)
        batches, seconds, image_count, used_columns, columns = task.batches(0), 0.0, 0, 0.0, 0.0
        pickled_size = len(pickle.dumps(batches))
        for step in range(_BATCH_COUNT):
            start = time.process_time()
            batch = batches[step]
            seconds += time.process_time() - start
            image_count += batch.segment_counts.sum()
            used_columns += compute_packed_width(batch.widths).sum(where=batch.widths > 0)
            columns += batch.images[..., 0].size / OVERSAMPLING
        click.echo(
            f"{path}: {image_count / seconds:,.0f} images/s, {1000 * seconds / _BATCH_COUNT:.1f} ms/batch, "
            f"{used_columns / columns:.1%} full, {pickled_size / 1e6:.2f} MB for each worker, "
            f"images {[spec.images.shape for spec in task.batch_specs]}"
        )


@main.command("memory")
@click.argument("lines")
@click.option("--count", "counts", type=click.IntRange(20), multiple=True, default=(4000, 40_000))
def measure_memory(lines: str, counts: tuple[int, ...]) -> None:
    """Print the peak memory and startup time of a short fine-tuning run, on datasets derived from LINES."""
    for count in counts:
        with TemporaryDirectory() as name:
            directory = Path(name)
            write_lines(lines, directory / "data", count)
            first_seconds, peak_bytes = measure_training(directory, stop_when_ready=False)
            second_seconds, _ = measure_training(directory, stop_when_ready=True)
            cache_bytes = sum(path.stat().st_size for path in directory.glob("cache/records/*/*"))
        click.echo(
            f"{count:,} lines: peak {peak_bytes / 1e6:,.0f} MB, cache {cache_bytes / 1e6:,.0f} MB, "
            f"first start {first_seconds:.0f} and second start {second_seconds:.0f} CPU seconds"
        )


def write_lines(source: str, directory: Path, count: int) -> None:
    """Writes `count` randomly rescaled training images of `source`, with synthetic labels.

    Each label has the real label's length. Its words are drawn from a Zipf distribution over synthetic words,
    so the vocabulary grows with `count`.
    """
    rng, rows = random.Random(0), split_train_validation(load_rows(source))[0]
    words = [generate_pseudoword(rng) for _ in range(_VOCABULARY_SIZE)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    directory.mkdir()
    with (directory / "labels.tsv").open("w", encoding="utf-8") as labels:
        labels.write("file\ttext\twriter\n")
        for index, row in zip(range(count), itertools.cycle(rows), strict=False):
            image = load_grayscale(row.image)
            width, height = (round(size * rng.uniform(0.9, 1.1)) for size in image.size)
            image.resize((width, height)).save(directory / f"{index}.jpg", quality=rng.randint(60, 95))
            text = " ".join(rng.choices(words, cum_weights=weights, k=len(row.text)))[: len(row.text)]
            labels.write(f"{index}.jpg\t{text}\t{index // 20}\n")


def measure_training(directory: Path, stop_when_ready: bool) -> tuple[float, int]:
    """Returns the CPU seconds until the task is built, and the process tree's peak resident memory."""
    overrides = {
        "data.path": directory / "data",
        "init": "shipped",
        "trainer.steps": 10,
        "tune_search": False,
    }
    overrides["trainer.optimiser.learning_rate"] = (
        1e-6  # keeps the model accurate, so that validation decodes texts of realistic length
    )
    command = [sys.executable, f"{_ROOT}/launch/train.py", f"--config={_ROOT}/configs/copiste.py"]
    command += [
        f"--workdir={directory}/run",
        *(f"--config.{key}={value}" for key, value in overrides.items()),
    ]
    environment, log = os.environ | {"NGI_JAX_CACHE": str(directory / "cache")}, directory / "log.txt"
    seconds, peak_bytes = 0.0, 0
    with log.open("w") as output, psutil.Popen(command, env=environment, stderr=output) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                tree = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in tree))
            if not seconds and _READY_MESSAGE in log.read_text():
                seconds = sum(process.cpu_times()[:4])  # user and system, with those of finished children
                if stop_when_ready:
                    process.kill()
            time.sleep(0.1)
    if not seconds or (process.returncode and not stop_when_ready):
        raise subprocess.SubprocessError(f"training failed:\n{log.read_text()}")
    return seconds, peak_bytes


if __name__ == "__main__":
    main()
