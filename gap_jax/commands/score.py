"""`gap-jax score`."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from core_jax.cli.output_options import OutputFile, overwrite_option
from core_jax.io.images import find_files
from core_jax.io.output_guard import OutputGuard
from gap_jax.errors import prefix_source_errors
from gap_jax.formats.collection import HTML_SUFFIXES, read_pairs
from gap_jax.metrics.scores import (
    HIGH_TEDS,
    LOW_POSITION_ACCURACY,
    Markup,
    Remark,
    TableScore,
    aggregate_scores,
    score_table,
    summarise,
)

_NOTES = {
    Remark.MISSING: "no prediction, so scored 0",
    Remark.NO_TABLE: "no <table> in the prediction, so scored 0",
    Remark.SEVERAL_TABLES: "more than one <table>, of which only the first is scored",
    Remark.TIDIED: "markup tidied before TEDS (--markup official compares it as written)",
    Remark.SPACES: "spaces around cell texts on one side only, which TEDS counts (--markup plain does not)",
}


def create_markup_option(default: Markup) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Returns the `--markup` option with the given default."""
    return click.option(
        "--markup",
        type=click.Choice(get_args(Markup)),
        default=default,
        show_default=True,
        help="The normalization before TEDS. tidy: as a browser renders it; th is td and tbody is implied. "
        "official: the markup as written. plain: tidy, without thead, tbody, inline tags or whitespace.",
    )


@click.command()
@click.argument("true", type=click.Path(exists=True, path_type=Path))
@click.argument("predicted", type=click.Path(exists=True, path_type=Path))
@create_markup_option("tidy")
@click.option("--split", help="Score only the true records of this split, such as val.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with scores as fractions.")
@click.option("--per-table", type=OutputFile(), help="Write each table's scores as JSON lines.")
@overwrite_option
def score(
    true: Path,
    predicted: Path,
    markup: Markup,
    split: str | None,
    as_json: bool,
    per_table: Path | None,
    overwrite: bool,
) -> None:
    """Score any tool's HTML tables: TEDS, TEDS-Struct and position accuracy.

    TRUE and PREDICTED are each an HTML file, a directory of them, a JSON map from names to HTML, or JSON
    lines (including PubTabNet's). Tables are matched by name, and one without a prediction scores 0.
    """
    guard = OutputGuard("gap-jax score", overwrite)
    input_paths = (file for path in (true, predicted) for file in (path, *find_files(path, HTML_SUFFIXES)))
    guard.check_paths([per_table], input_paths, (".jsonl", ".ndjson", ".txt"))
    pairs, unmatched = read_pairs(true, predicted, split)
    scores = {}
    with click.progressbar(pairs, file=sys.stderr, hidden=len(pairs) < 100 or not sys.stderr.isatty()) as bar:
        for pair in bar:
            with prefix_source_errors(pair.name):
                scores[pair.name] = score_table(pair.predicted, pair.true, markup)

    for remark, message in _NOTES.items():
        _print_note(message, [name for name, table_score in scores.items() if remark in table_score.remarks])
    _print_note("a prediction with no true table, so not scored", unmatched)
    if per_table:
        guard.write_bytes(per_table, "".join(_format_json_line(*item) for item in scores.items()).encode())
    summary = summarise(list(scores.values())) | {"unmatched_predictions": len(unmatched), "markup": markup}
    click.echo(json.dumps(summary) if as_json else format_scores(summary))


def _print_note(message: str, names: list[str]) -> None:
    if names:
        suffix = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
        click.echo(f"note: {message}: {', '.join(names[:3])}{suffix}", err=True)


def _format_json_line(name: str, table_score: TableScore) -> str:
    row = {
        "name": name,
        **aggregate_scores([table_score]),
        "high_teds_low_position": table_score.high_teds_low_position,
    }
    del row["tables"]
    return json.dumps(row | {"remarks": table_score.remarks}) + "\n"


def format_scores(summary: dict[str, Any]) -> str:
    """Formats the result of `summarise` as a text table."""
    groups = {"all": summary}
    if len(summary["by_size"]) > 1:
        groups |= {f"{size} cells": group for size, group in summary["by_size"].items()}
    lines = [f"{'':13}{'tables':>7}{'TEDS':>9}{'TEDS-Struct':>13}{'position accuracy':>19}"]
    lines += [
        f"{name:13}{row['tables']:7}{row['teds']:9.4f}{row['teds_struct']:13.4f}{row['position_accuracy']:19.4f}"
        for name, row in groups.items()
    ]
    errors = ", ".join(
        f"{key.replace('_', ' ')}: {count}" for key, count in summary["errors_by_distance"].items()
    )
    lines += [
        "",
        f"Misplaced texts by grid distance: {errors}",
        f"Tables with TEDS >= {HIGH_TEDS} but position accuracy < {LOW_POSITION_ACCURACY}: "
        f"{summary['high_teds_low_position']:.1%}",
    ]
    return "\n".join(lines)
