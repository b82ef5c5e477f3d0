"""Formats the results of experiment arms as Markdown tables and as a bar chart."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from core_jax.experiment.display import format_markdown_table, plot_intervals
from core_jax.experiment.intervals import Interval, estimate_rate
from ngi_jax.experiment.arms import Arm

type Results = Sequence[tuple[str, Sequence[Arm]]]  # each row's name, and its result for each seed

_CHARACTERS, _WORDS = range(2)  # the units of `count_errors`
_DOMAINS = "source", "target"
_SCORE_TITLES = {"source": "Source", "target": "Target", "text_only": "Text-only"}  # by field of `Arm`
_MAX_CURVE_POINTS = 10


def format_results(results: Results) -> str:
    """Returns a table of the test error rates. The search weights are those of the first seed."""
    rows = []
    for name, seeds in results:
        row, target = {"Arm": name}, seeds[0].target
        for domain in _DOMAINS:
            for metric, unit in (("CER", _CHARACTERS), ("WER", _WORDS)):
                rate = estimate_rate(*_stack_counts(seeds, domain, unit))
                row[f"{domain.capitalize()} {metric}"] = rate.format_percent()
        row["Text-only CER"] = estimate_rate(*_stack_counts(seeds, "text_only")).format_percent()
        edits, lengths = (counts[..., target.is_oov] for counts in _stack_counts(seeds, "target"))
        row["OOV CER"] = estimate_rate(edits, lengths).format_percent() if any(target.is_oov) else "-"
        row["ms per image"] = f"{1000 * fmean(arm.target.seconds_per_image for arm in seeds):.2f}"
        weights = target.search.lm_weight, target.search.ctc_weight, target.search.character_bonus
        row["Target's LM / CTC / bonus"] = " / ".join(f"{weight:g}" for weight in weights)
        rows.append(row)
    return format_markdown_table(rows)


def format_differences(pairs: Sequence[tuple[str, Sequence[Arm], Sequence[Arm]]]) -> str:
    """Returns a table of paired differences in test CER, in points and as a relative change.

    Args:
        pairs: each row's name, its results by seed, and the baseline's results for the same seeds.
    """
    rows = []
    for name, seeds, baseline_seeds in pairs:
        rows.append(row := {"Comparison": name})
        for field, title in _SCORE_TITLES.items():
            edits, lengths = _stack_counts(seeds, field)
            baseline_edits, _ = _stack_counts(baseline_seeds, field)
            difference = estimate_rate(edits - baseline_edits, lengths)
            relative_change = (edits - baseline_edits).sum() / max(baseline_edits.sum(), 1)
            row[f"{title} CER"] = f"{difference.format_percent('+.1f')} ({relative_change:+.0%})"
    return format_markdown_table(rows)


def format_learning_curves(curves: Mapping[str, Sequence[Mapping[int, float]]]) -> str:
    """Returns a table of error rates at evenly spaced steps, of those that every run logged.

    Args:
        curves: for each row's name and each seed, the error rate by step. The seeds are averaged.
    """
    steps = sorted(set.intersection(*(set(curve) for seeds in curves.values() for curve in seeds)))
    stride = math.ceil(len(steps) / _MAX_CURVE_POINTS) or 1
    steps = steps[(len(steps) - 1) % stride :: stride]  # includes the last step
    return format_markdown_table(
        [
            {"Arm": name}
            | {f"{step:,}": f"{100 * fmean(curve[step] for curve in seeds):.1f}" for step in steps}
            for name, seeds in curves.items()
        ]
    )


def plot_results(results: Results, path: Path) -> None:
    """Plots the source and target CER of each row to `path`, whose suffix selects the format."""

    def estimate_cer(seeds: Sequence[Arm]) -> dict[str, Interval]:
        return {f"{domain} language": estimate_rate(*_stack_counts(seeds, domain)) for domain in _DOMAINS}

    plot_intervals([(name, estimate_cer(seeds)) for name, seeds in results], "Test CER (%)", path)


def _stack_counts(seeds: Sequence[Arm], field: str, unit: int = _CHARACTERS) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `[seed, image]` edit distances and the `[image]` reference lengths."""
    counts = np.array([getattr(arm, field).error_counts for arm in seeds])[:, :, unit]
    return counts[..., 0], counts[0, :, 1]
