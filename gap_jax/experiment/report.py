"""Formats the scores of the arms, and their paired differences, as Markdown tables and as a plot."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from core_jax.experiment.display import format_markdown_table, format_sections, plot_intervals
from core_jax.experiment.intervals import Interval, estimate_rate
from gap_jax.experiment.evaluation import DISTANCE_COLUMNS, DISTANCE_TITLE, Results, RunMetrics


def format_markdown(results: Results) -> str:
    """Formats each table of metrics, with rows for the differences from the first arm."""
    (baseline_arm, baseline), *others = results.items()
    rows = [(arm, runs, None) for arm, runs in results.items()]
    differences = [(f"{arm} − {baseline_arm}", runs, baseline) for arm, runs in others]
    return format_sections(
        {
            f"{title}, %": format_markdown_table(
                [
                    {"Arm": name}
                    | {
                        column: _estimate(title, column, *compared).format_percent(format_spec)
                        for column, (_, totals) in columns.items()
                        if totals.any()
                    }
                    for group, format_spec in ((rows, ".2f"), (differences, "+.2f"))
                    for name, *compared in group
                ]
            )
            for title, columns in baseline[0].items()
        }
    )


def plot_errors(results: Results, path: Path) -> None:
    """Plots each arm's pointer errors by grid distance to `path`, whose suffix selects the format."""
    groups = [
        (arm, {column: _estimate(DISTANCE_TITLE, column, runs) for column in DISTANCE_COLUMNS})
        for arm, runs in results.items()
    ]
    plot_intervals(groups, "Pointer errors by grid distance d (% of boxes)", path)


def _estimate(
    title: str, column: str, runs: Sequence[RunMetrics], baseline: Sequence[RunMetrics] | None = None
) -> Interval:
    """Estimates one metric of `runs`, minus that of `baseline` if it is given."""
    counts = np.array([run[title][column][0] for run in runs])
    if baseline:
        counts = counts - np.array([run[title][column][0] for run in baseline])
    totals = runs[0][title][column][1]
    return estimate_rate(counts[:, totals > 0], totals[totals > 0])
