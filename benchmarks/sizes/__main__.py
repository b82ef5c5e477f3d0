"""Prints a Markdown table of the time and peak memory of each entry point as its input grows.

python -m benchmarks.sizes [--only TEXT]
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click

from benchmarks.sizes import inputs
from benchmarks.throughput import report
from benchmarks.throughput.comparison import ROOT, Candidate, Measurement, measure_candidates

_TOWN_IMAGE = ROOT / "samples" / "towns" / "1.png"


class Case(NamedTuple):
    name: str
    entry_point: str  # a command with the path placeholders IN, OUT and TOWN, or a function of `ours.calls`
    write_input: Callable[[Path, int], Path]
    unit: str
    sizes: tuple[int, ...]  # a typical size, ten times that, and optionally the maximum


CASES = (
    Case("ngi-jax read", "ngi-jax read IN", inputs.write_scan, "pixels", (800_000, 8_000_000, 80_000_000)),
    Case("ngi-jax read", "ngi-jax read IN", inputs.write_line_image, "characters in a line", (55, 550)),
    Case("ngi-jax read", "ngi-jax read IN -o OUT.tsv", inputs.write_word_dataset, "words", (1000, 10_000)),
    Case(
        "ngi-jax read --format page",
        "ngi-jax read IN --format page -o OUT/",
        inputs.write_pages,
        "pages",
        (5, 50),
    ),
    Case("ngi-jax read --lm", "ngi-jax read TOWN --lm IN", inputs.write_names, "names", (30_000, 300_000)),
    Case(
        "ngi-jax evaluate --report",
        "ngi-jax evaluate IN --report OUT.html",
        inputs.write_word_dataset,
        "words",
        (1000, 10_000),
    ),
    Case(
        "ngi-jax split",
        "ngi-jax split IN --by kmeans -o OUT",
        inputs.write_word_dataset,
        "words",
        (1000, 10_000),
    ),
    Case(
        "ngi-jax lm build", "ngi-jax lm build IN -o OUT.arpa", inputs.write_names, "names", (30_000, 300_000)
    ),
    Case("ngi-jax lm score", "ngi-jax lm score IN IN", inputs.write_names, "names", (30_000, 300_000)),
    Case(
        "ngi-jax lm mix", "ngi-jax lm mix IN IN -o OUT.arpa", inputs.write_names, "names", (30_000, 300_000)
    ),
    Case("gap-jax read", "gap-jax read IN -o OUT.xlsx", inputs.write_table, "boxes", (96, 960, 3072)),
    Case(
        "gap-jax evaluate --report",
        "gap-jax evaluate IN --report OUT.html",
        inputs.write_tables,
        "tables",
        (20, 200),
    ),
    Case(
        "gap-jax score",
        "gap-jax score IN/true.html IN/predicted.html",
        inputs.write_html_pair,
        "cells",
        (320, 3200),
    ),
    Case(
        "gap-jax score",
        "gap-jax score IN/true.html IN/predicted.html",
        inputs.write_spanning_html_pair,
        "slots in spans",
        (1600, 16_000, 200_000),
    ),
    Case("Recognizer.read", "create_recognizer_job", inputs.write_word_dataset, "words", (1000, 10_000)),
    Case("TableRecognizer.read", "create_table_recognizer_job", inputs.write_tables, "tables", (20, 200)),
    Case("NgramModel.estimate, compile", "create_ngram_job", inputs.write_names, "names", (30_000, 300_000)),
    Case("teds", "create_teds_job", inputs.write_html_pair, "cells", (320, 3200)),
    Case(
        "from_html to OTSL and back",
        "create_conversion_job",
        inputs.write_html_pair,
        "cells",
        (320, 3200, 20_000),
    ),
)


def measure_case(case: Case, path: Path, temporary_directory: Path) -> tuple[Measurement, Measurement]:
    """Measures a first run, and a second one with cached executables but no cached n-gram table."""
    entry_point, *templates = case.entry_point.split()
    environment = {"NGI_JAX_CACHE": str(temporary_directory / "cache")}
    paths = {"IN": path, "TOWN": _TOWN_IMAGE}
    measurements = []
    for is_first_run in (True, False):
        with TemporaryDirectory(dir=temporary_directory) as output_directory:
            command_arguments = [
                _substitute_placeholder(template, paths | {"OUT": Path(output_directory, "out")})
                for template in templates
            ]
            target, arguments = f"ours.calls:{entry_point}", dict[str, object](path=path)
            if templates:
                command = [Path(sys.executable).with_name(entry_point), *command_arguments]
                target, arguments = "worker:create_command_job", {"arguments": command}
            if "--lm" in templates:
                shutil.rmtree(temporary_directory / "cache" / "tables", ignore_errors=True)
            candidate = Candidate(Path(sys.executable), target, arguments, environment)
            measurements += measure_candidates(
                candidate, round_count=1, warm_up=not (is_first_run or templates)
            )
    return measurements[0], measurements[1]


def _substitute_placeholder(template: str, paths: dict[str, Path]) -> str:
    return next(
        (f"{path}{template[len(key) :]}" for key, path in paths.items() if template.startswith(key)), template
    )


@click.command(help=__doc__)
@click.option("--only", default="", help="Run only the cases whose name and unit contain this text.")
def main(only: str) -> None:
    click.echo(report.format_table_row(("Entry point", "Input", "Seconds", "Peak MB", "First run, seconds")))
    click.echo("|---" * 5 + "|")
    with TemporaryDirectory() as name:
        temporary_directory, input_paths = Path(name), dict[object, Path]()
        for case in (case for case in CASES if only in f"{case.name} {case.unit}"):
            for size in case.sizes:
                if (key := (case.write_input, size)) not in input_paths:
                    (directory := temporary_directory / str(len(input_paths))).mkdir()
                    input_paths[key] = case.write_input(directory, size)
            first_runs, second_runs = zip(
                *(
                    measure_case(case, input_paths[case.write_input, size], temporary_directory)
                    for size in case.sizes
                ),
                strict=True,
            )
            cells = (
                f"`{case.name}`",
                " / ".join(f"{size:,}" for size in case.sizes) + f" {case.unit}",
                " / ".join(f"{run.seconds:#.2g}".rstrip(".") for run in second_runs),
                " / ".join(f"{run.peak_bytes / 1e6:,.0f}" for run in second_runs),
                " / ".join(f"{run.seconds:.0f}" for run in first_runs),
            )
            click.echo(report.format_table_row(cells))


if __name__ == "__main__":
    main()
