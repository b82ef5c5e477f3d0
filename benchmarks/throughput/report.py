"""Formats results as the rows of a Markdown table."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmarks.throughput.comparison import Measurement
from ngi_jax.metrics import error_rates

COLUMNS = (
    "Workload",
    "Compared with",
    "Ours",
    "Baseline",
    "Ratio",
    "Goal",
    "Met",
    "Peak memory",
    "CER",
    "Notes",
)


class Metrics(NamedTuple):
    value: str
    peak_bytes: int | None = None
    cer: float | None = None


class Result(NamedTuple):
    workload: str
    baseline_name: str
    ours: Metrics
    baseline: Metrics
    ratio: str
    goal: str = ""
    is_goal_met: bool | None = None
    notes: str = ""

    def format_row(self) -> str:
        metrics = self.ours, self.baseline
        return format_table_row(
            (
                *(
                    self.workload,
                    self.baseline_name,
                    self.ours.value,
                    self.baseline.value,
                    self.ratio,
                    self.goal,
                ),
                {True: "yes", False: "**no**", None: ""}[self.is_goal_met],
                " / ".join(f"{entry.peak_bytes / 1e6:,.0f} MB" for entry in metrics if entry.peak_bytes),
                " / ".join(f"{entry.cer:.1%}" for entry in metrics if entry.cer is not None),
                self.notes,
            )
        )


def format_table_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cell.replace('|', '/') for cell in cells)} |"


def format_header() -> str:
    return f"{format_table_row(COLUMNS)}\n{'|---' * len(COLUMNS)}|"


def format_failure(row_name: str, reason: str) -> str:
    return format_table_row((row_name, *[""] * (len(COLUMNS) - 2), f"not measured: {reason}"))


def format_number(value: float) -> str:
    """Formats `value` with three significant digits, or with all of its integer digits."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value or 1)))}f}"


def summarize_duration(measurement: Measurement) -> Metrics:
    return Metrics(f"{format_number(measurement.seconds)} s", measurement.peak_bytes)


def summarize_throughput(measurement: Measurement, count: float, unit: str) -> Metrics:
    utilization = "" if measurement.utilization is None else f", GPU {measurement.utilization:.0%} busy"
    return Metrics(
        f"{format_number(count / measurement.seconds)} {unit}/s{utilization}", measurement.peak_bytes
    )


def summarize_recognition(measurement: Measurement, references: Sequence[str], unit: str) -> Metrics:
    """Returns the throughput and CER of a candidate whose output has one text per reference."""
    return summarize_throughput(measurement, len(references), unit)._replace(
        cer=error_rates(measurement.output, references)["cer"]
    )


def format_agreement(first: Measurement, second: Measurement) -> str:
    equal_count = sum(a == b for a, b in zip(first.output, second.output, strict=True))
    return f"{equal_count / len(first.output):.1%} of outputs equal"
