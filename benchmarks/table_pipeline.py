"""Measures the augmented tables per second that one core produces from a warm record cache.

python -m benchmarks.table_pipeline DATA [--batch-boxes 16384]
"""

import time
from pathlib import Path

import click

from gap_jax.config import BATCH_DEFAULTS, default_config
from gap_jax.training import build_task


@click.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--batch-boxes", default=BATCH_DEFAULTS.accelerator, show_default=True)
@click.option("--batches", "batch_count", default=20, show_default=True)
@click.option("--rounds", "round_count", default=3, show_default=True)
def measure_pipeline(data: Path, batch_boxes: int, batch_count: int, round_count: int) -> None:
    """Time reading, augmenting and collating the training tables of DATA, in CPU time of one thread."""
    config = default_config()
    config.data.path, config.data.batch_boxes = str(data), batch_boxes
    start = time.perf_counter()
    batches = build_task(config.to_dict(), device_count=1)[0].batches(seed=0)
    click.echo(f"startup: {time.perf_counter() - start:.1f} s")
    for _ in range(round_count):
        start = time.thread_time()
        table_count = sum(len(batches[step].labels.tags) for step in range(batch_count))
        click.echo(f"{table_count / (time.thread_time() - start):,.0f} tables per CPU second")


if __name__ == "__main__":
    measure_pipeline()
