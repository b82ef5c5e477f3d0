"""Scores a predicted HTML table from any tool, and aggregates scores over tables."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean
from typing import Any, Literal, get_args

from gap_jax.distance import OFF_GRID
from gap_jax.errors import prefix_source_errors
from gap_jax.formats.html import build_table
from gap_jax.formats.markup import Element, Section, find_tables, read_sections
from gap_jax.metrics.position import cell_errors_by_distance, misplaced_cells
from gap_jax.metrics.similarity import build_normalized_tree, build_source_tree, compute_similarity
from gap_jax.table import Table

Markup = Literal["tidy", "official", "plain"]

SIZE_GROUPS = {"1-25": range(26), "26-50": range(26, 51), "51-100": range(51, 101), "101+": range(101, 2**62)}
MAX_REPORTED_DISTANCE = 5  # errors at this distance or more are counted together
HIGH_TEDS, LOW_POSITION_ACCURACY = 0.9, 0.8  # the GAP paper's thresholds


class Remark(StrEnum):
    """A condition that affects how a table's scores should be interpreted."""

    MISSING = "missing_prediction"
    NO_TABLE = "no_table_in_prediction"
    SEVERAL_TABLES = "several_tables"
    TIDIED = "markup_tidied"
    SPACES = "spaces_around_texts"


@dataclass(frozen=True)
class TableScore:
    """The scores of one table.

    Attributes:
        teds: TEDS on structure and content.
        teds_struct: TEDS on structure only.
        cells: the number of reference cells.
        right_cells: the number of reference cells that are not misplaced.
        errors_by_distance: the result of `cell_errors_by_distance`.
        remarks: the conditions that apply to this table.
    """

    teds: float
    teds_struct: float
    cells: int
    right_cells: int
    errors_by_distance: Counter[int]
    remarks: tuple[Remark, ...] = ()

    @property
    def position_accuracy(self) -> float:
        return self.right_cells / self.cells

    @property
    def high_teds_low_position(self) -> bool:
        """Whether TEDS is high although many texts are in incorrect cells."""
        return self.teds >= HIGH_TEDS and self.position_accuracy < LOW_POSITION_ACCURACY


def score_table(predicted_html: str | None, true_html: str, markup: Markup = "tidy") -> TableScore:
    """Computes TEDS, TEDS-Struct and position accuracy for one prediction.

    Args:
        predicted_html: the prediction. It scores 0 if it is None or contains no table.
        true_html: the reference.
        markup: the normalization before TEDS.
            `tidy`: the table as a browser renders it, in PubTabNet's markup. `thead` and `tbody` count only
            if the reference has either. For tables already in that markup, this is the official value.
            `official`: none, as in `teds`.
            `plain`: `tidy` without sections, inline tags or whitespace (also for position accuracy).

    Raises:
        ValueError: if `markup` is unknown, the reference has no cells, or a table exceeds a size limit.
    """
    if markup not in get_args(Markup):
        raise ValueError(f"markup must be one of {', '.join(get_args(Markup))}, got {markup!r}")
    with prefix_source_errors("the true table"):
        true_elements, true_sections, true = _parse_table(true_html, markup, infer_header=False)
        if not true.cells:
            raise ValueError("it has no cells" if true_elements else "the HTML contains no <table>")
    true_tags = {section.tag for section in true_sections if section.is_explicit}
    with prefix_source_errors("the prediction"):
        elements, sections, predicted = _parse_table(
            predicted_html or "", markup, infer_header="thead" in true_tags
        )

    remarks = [Remark.SEVERAL_TABLES] if max(len(elements), len(true_elements)) > 1 else []
    if elements:
        trees = source_trees = build_source_tree(elements[0]), build_source_tree(true_elements[0])
        if markup != "official":
            with_sections = markup == "tidy" and bool(true_tags)
            trees = (
                build_normalized_tree(sections, with_sections),
                build_normalized_tree(true_sections, with_sections),
            )
        if markup == "tidy" and trees != source_trees:
            remarks.append(Remark.TIDIED)
        if _has_outer_spaces(sections) != _has_outer_spaces(true_sections):
            remarks.append(Remark.SPACES)
        teds, teds_struct = compute_similarity(*trees, False), compute_similarity(*trees, True)
    else:
        remarks.append(Remark.MISSING if predicted_html is None else Remark.NO_TABLE)
        teds = teds_struct = 0.0
    correct_cell_count = len(true.cells) - len(misplaced_cells(predicted, true))
    errors = cell_errors_by_distance(predicted, true)
    return TableScore(teds, teds_struct, len(true.cells), correct_cell_count, errors, tuple(remarks))


def summarise(scores: Sequence[TableScore]) -> dict[str, Any]:
    """Aggregates scores over tables.

    Args:
        scores: results of `score_table`.

    Returns:
        A JSON-serializable dict with `teds`, `teds_struct`, `position_accuracy`, `tables`, `cells`,
        `by_size`, `errors_by_distance`, `high_teds_low_position` and `remarks`.

    Raises:
        ValueError: if `scores` is empty.
    """
    if not scores:
        raise ValueError("there are no tables to score")
    errors = dict.fromkeys(
        [*map(str, range(1, MAX_REPORTED_DISTANCE)), f"{MAX_REPORTED_DISTANCE}+", "not_found"], 0
    )
    for score in scores:
        for distance, count in score.errors_by_distance.items():
            errors[
                "not_found"
                if distance == OFF_GRID
                else str(distance)
                if distance < MAX_REPORTED_DISTANCE
                else f"{MAX_REPORTED_DISTANCE}+"
            ] += count
    groups = {
        name: [score for score in scores if score.cells in cell_range]
        for name, cell_range in SIZE_GROUPS.items()
    }
    return aggregate_scores(scores) | {
        "by_size": {name: aggregate_scores(group) for name, group in groups.items() if group},
        "errors_by_distance": errors,
        "high_teds_low_position": fmean(score.high_teds_low_position for score in scores),
        "remarks": {remark.value: sum(remark in score.remarks for score in scores) for remark in Remark},
    }


def aggregate_scores(scores: Sequence[TableScore]) -> dict[str, Any]:
    """Averages TEDS over tables, and pools position accuracy over their cells."""
    cell_count = sum(score.cells for score in scores)
    return {
        "teds": fmean(score.teds for score in scores),
        "teds_struct": fmean(score.teds_struct for score in scores),
        "position_accuracy": sum(score.right_cells for score in scores) / cell_count,
        "tables": len(scores),
        "cells": cell_count,
    }


def _parse_table(html: str, markup: Markup, infer_header: bool) -> tuple[list[Element], list[Section], Table]:
    elements = find_tables(html)
    sections = read_sections(elements[0], infer_header) if elements else []
    if markup == "plain":
        for section in sections:
            for row in section.rows:
                row[:] = [cell._replace(content=cell.text.replace(" ", "")) for cell in row]
    return elements, sections, build_table(sections)


def _has_outer_spaces(sections: list[Section]) -> bool:
    """Detects padded cell texts. The official TEDS counts the spaces, which lowers such a tool's score."""
    contents = (cell.content for section in sections for row in section.rows for cell in row)
    return any(content[0].isspace() or content[-1].isspace() for content in contents if content)
