"""Renders the HTML report of an evaluation."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from core_jax.cli.html_report import render_html_report
from core_jax.io.images import load_grayscale
from ngi_jax.data.dataset import Row
from ngi_jax.evaluation.error_analysis import (
    AlignedSpan,
    align_texts,
    compute_edit_distances,
    compute_review_curve,
    count_confusions,
)
from ngi_jax.evaluation.scores import EvaluationRun, compute_metrics

_MAX_WORST_COUNT, _MAX_CHANGED_COUNT, _MAX_CONFUSION_COUNT = 30, 8, 10  # entries per report section
_REVIEW_FRACTIONS = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75)
_THUMBNAIL_SIZE = (1600, 128)  # twice the displayed size


def render_report(
    data_path: Path,
    model_path: str | None,
    rows: Sequence[Row],
    runs: Sequence[EvaluationRun],
    in_lexicon: Sequence[bool | None],
    metrics: Mapping[str, Any],
) -> str:
    """Renders a self-contained HTML report.

    Args:
        data_path: the dataset, whose name is the report's title.
        model_path: the model, or None for the pretrained one.
        rows: the evaluated rows.
        runs: any baseline runs, followed by the evaluated run. Examples compare the last two.
        in_lexicon: the result of `check_lexicon_membership` for `rows`.
        metrics: the object that `ngi-jax evaluate --json` prints.

    Returns:
        The HTML document.
    """
    references, evaluated_run = [row.text for row in rows], runs[-1]
    distances = compute_edit_distances(evaluated_run.texts, references)
    baseline_distances = compute_edit_distances(runs[-2].texts, references) if len(runs) > 1 else distances
    improvements = baseline_distances - distances
    # Among equal edit distances, a higher confidence ranks as worse, because a review would miss it.
    confidences = [prediction.confidence for prediction in evaluated_run.predictions]
    worst_indices = _select_top_indices(distances + 0.5 * (distances > 0) * confidences, _MAX_WORST_COUNT)
    improved_indices = _select_top_indices(improvements, _MAX_CHANGED_COUNT)
    regressed_indices = _select_top_indices(-improvements, _MAX_CHANGED_COUNT)
    examples = {
        index: {
            "name": rows[index].image.name,
            "image": _load_thumbnail(rows[index]),
            "reference": references[index],
            "in_lexicon": in_lexicon[index],
            "predictions": [
                (run.name, align_texts(prediction.text, references[index]), prediction.confidence)
                for run in runs[-2:]
                for prediction in [run.predictions[index]]
            ],
        }
        # Sorted, so that each page image is loaded once.
        for index in sorted({*worst_indices, *improved_indices, *regressed_indices})
    }
    curve_fractions = np.linspace(0, 1, 101).tolist()
    curves = [compute_review_curve(run.predictions, references, curve_fractions) for run in runs]
    review_points = compute_review_curve(evaluated_run.predictions, references, _REVIEW_FRACTIONS)
    return render_html_report(
        "ngi_jax.evaluation",
        "report.html",
        dataset_name=data_path.resolve().name,
        model_name=Path(model_path).name if model_path else "the pretrained model",
        metrics=metrics,
        runs=[
            {
                "name": run.name,
                "accuracy": np.mean(compute_edit_distances(run.texts, references) == 0),
                "curve": curve,
            }
            | compute_metrics(run, references, in_lexicon)
            for run, curve in zip(runs, curves, strict=True)
        ],
        ticks=_compute_ticks(max(curve[0].cer for curve in curves)),
        review_points=list(dict.fromkeys(review_points)),
        confusions=_group_confusions(count_confusions(evaluated_run.texts, references)),
        character_counts=Counter("".join(references)),
        worst_examples=[examples[index] for index in worst_indices],
        improved_examples=[examples[index] for index in improved_indices],
        regressed_examples=[examples[index] for index in regressed_indices],
        improved_count=int((improvements > 0).sum()),
        regressed_count=int((improvements < 0).sum()),
    )


def _select_top_indices(values: np.ndarray, max_count: int) -> list[int]:
    """Returns the indices of the largest positive `values`, in descending order of value."""
    return [index for index in np.argsort(-values, kind="stable")[:max_count].tolist() if values[index] > 0]


def _load_thumbnail(row: Row) -> Image.Image | None:
    try:
        image = load_grayscale(row.image)
    except (ValueError, OSError):
        return None
    image.thumbnail(_THUMBNAIL_SIZE)
    return image


def _compute_ticks(max_value: float) -> list[float]:
    """Returns evenly spaced round values, from 0 to the first that exceeds `max_value`."""
    steps = (digit * 10.0**power for power in range(-3, 9) for digit in (1, 2, 5))
    step = next(step for step in steps if 6 * step > max_value)
    return [step * index for index in range(int(max_value / step) + 2)]


def _group_confusions(counts: Counter[AlignedSpan]) -> dict[str, tuple[int, list[tuple[AlignedSpan, int]]]]:
    """Maps each error type to its total count and its most frequent confusions."""
    groups: dict[str, Counter[AlignedSpan]] = {
        error_type: Counter() for error_type in ("Substitutions", "Deletions", "Insertions")
    }
    for span, count in counts.items():
        groups["Substitutions" if all(span) else "Deletions" if span.reference else "Insertions"][span] = (
            count
        )
    return {name: (group.total(), group.most_common(_MAX_CONFUSION_COUNT)) for name, group in groups.items()}
