"""Compares the speed of our exact TEDS with the tests' reference implementation, which uses `apted`.

python -m benchmarks.teds [TRUE PREDICTED]

The tables are synthetic. TRUE and PREDICTED, in the formats of `gap-jax score`, add a row for your data.
"""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from benchmarks.timing import measure_median_seconds
from gap_jax.formats.collection import read_pairs
from gap_jax.metrics import teds
from tests.gap_jax.metrics.reference_teds import compute_reference_teds, generate_table_pair

Pairs = list[tuple[str, str]]


def compare_implementations(name: str, pairs: Pairs, with_apted: bool) -> None:
    values: dict[Callable[[str, str], float], list[float]] = {}

    def run(metric: Callable[[str, str], float]) -> None:
        values[metric] = [metric(*pair) for pair in pairs]

    our_seconds = measure_median_seconds({"": partial(run, teds)}, round_count=3)[""] / len(pairs)
    line = f"{name:34}{our_seconds * 1e3:10.2f}"
    if with_apted:
        timed = {"": partial(run, compute_reference_teds)}
        reference_seconds = measure_median_seconds(timed, round_count=1)[""] / len(pairs)
        value_pairs = zip(values[teds], values[compute_reference_teds], strict=True)
        difference = max(abs(ours - reference) for ours, reference in value_pairs)
        line += f"{reference_seconds * 1e3:10.1f}{reference_seconds / our_seconds:8.0f}{difference:12.0e}"
    print(line, flush=True)


def time_command(name: str, pairs: Pairs) -> None:
    with tempfile.TemporaryDirectory() as directory:
        predicted, reference = Path(directory, "predicted.json"), Path(directory, "true.json")
        for pair_index, path in enumerate((predicted, reference)):
            path.write_text(json.dumps({str(index): pair[pair_index] for index, pair in enumerate(pairs)}))
        command = [
            sys.executable,
            "-c",
            "from gap_jax.cli import main; main()",
            "score",
            reference,
            predicted,
        ]
        run = partial(subprocess.run, list(map(str, command)), check=True, capture_output=True)
        print(
            f"gap-jax score, {name}: {measure_median_seconds({name: run}, round_count=3)[name]:.2f} s",
            flush=True,
        )


@click.command(help=__doc__)
@click.argument("files", nargs=2, required=False, type=click.Path(exists=True, path_type=Path))
def main(files: tuple[Path, Path] | None) -> None:
    generate_pair = partial(generate_table_pair, random.Random(0))
    print(f"{'ms per table':34}{'gap_jax':>10}{'apted':>10}{'ratio':>8}{'difference':>12}")
    if files:
        pairs = [(predicted, reference) for _, reference, predicted in read_pairs(*files)[0] if predicted]
        compare_implementations(f"{len(pairs)} tables of {files[0].name}", pairs, with_apted=True)
    compare_implementations("3 x 3", [generate_pair(3, 3) for _ in range(50)], with_apted=True)
    compare_implementations("10 x 5", [generate_pair(10, 5) for _ in range(5)], with_apted=True)
    compare_implementations(
        "10 x 5, unrelated", [generate_pair(10, 5, unrelated=True) for _ in range(5)], with_apted=True
    )
    compare_implementations("25 x 8", [generate_pair(25, 8)], with_apted=True)
    compare_implementations("100 x 10", [generate_pair(100, 10)], with_apted=False)
    compare_implementations("100 x 10, unrelated", [generate_pair(100, 10, unrelated=True)], with_apted=False)
    compare_implementations("250 x 20", [generate_pair(250, 20)], with_apted=False)
    time_command("one table of 100 x 10", [generate_pair(100, 10)])
    time_command("1,000 tables of 10 x 5", [generate_pair(10, 5) for _ in range(1000)])


if __name__ == "__main__":
    main()
