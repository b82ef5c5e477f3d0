"""Markdown tables and bar charts of results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from core_jax.experiment.intervals import Interval
from core_jax.io.atomic_write import write_atomically

_COLORS = "#9aa5b1", "#1f6fb2", "#d9822b"
_GROUP_HEIGHT = 0.76  # of the distance between two groups of bars


def write_results(workdir: Path, markdown: str, write_plot: Callable[[Path], None]) -> None:
    """Writes `results.md` and `results.png` in `workdir`."""
    with write_atomically(workdir / "results.md") as path:
        path.write_text(markdown + "\n", "utf-8")
    with write_atomically(workdir / "results.png") as path:
        write_plot(path)


def format_sections(tables: Mapping[str, str]) -> str:
    """Joins Markdown tables, each under its title."""
    return "\n\n".join(f"### {title}\n\n{table}" for title, table in tables.items())


def format_markdown_table(rows: Sequence[Mapping[str, str]]) -> str:
    """Formats `rows`, each a mapping from column name to text. The first row determines the columns."""

    def format_line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    body = (format_line(row[column] for column in rows[0]) for row in rows)
    return "\n".join([format_line(rows[0]), "|---" * len(rows[0]) + "|", *body])


def plot_intervals(groups: Sequence[tuple[str, Mapping[str, Interval]]], quantity: str, path: Path) -> None:
    """Plots rates as horizontal bars, in percent.

    Args:
        groups: from top to bottom, a label and the rates of up to three series by name.
        quantity: the label of the horizontal axis.
        path: output file, whose suffix selects the format.
    """
    from matplotlib.figure import Figure  # slow to import, and optional

    figure = Figure((7.5, 1.4 + 0.4 * len(groups)), layout="constrained")
    axes, series_names = figure.subplots(), list(groups[0][1])
    height = _GROUP_HEIGHT / len(series_names)
    for series_index, name in enumerate(series_names):
        rates = [group[name] for _, group in groups]
        axes.barh(
            [index + (series_index + 0.5) * height - _GROUP_HEIGHT / 2 for index in range(len(groups))],
            [100 * rate.value for rate in rates],
            height=0.95 * height,
            xerr=[100 * rate.margin for rate in rates],
            color=_COLORS[series_index],
            label=name,
        )
    axes.set_yticks(range(len(groups)), [label for label, _ in groups], parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel(f"{quantity}, with 95% confidence intervals")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(series_names), frameon=False)
    figure.savefig(path, dpi=110)
