"""Scores the runs of configs/tables_gap.py, and prints the result tables in Markdown.

python launch/gap_report.py runs/tables_gap DATA [--split test]
"""

from pathlib import Path

from core_jax.cli.signals import exit_on_signals

with exit_on_signals():
    import click

    from core_jax.backend.runtime import prepare_process
    from core_jax.cli.runner import run_command
    from core_jax.io.storage import parse_path
    from gap_jax.data.dataset import load_evaluation_tables


@click.command()
@click.argument("runs", type=click.Path(file_okay=False))
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--split", help="[default: test, else valid, else all]")
def print_report(runs: str, data: Path, split: str | None) -> None:
    """Compare the pointer losses in RUNS (local or gs://) on the tables of DATA."""
    from gap_jax.experiment.evaluation import evaluate_runs  # `--help` needs no `train` extra
    from gap_jax.experiment.report import format_markdown

    prepare_process()
    click.echo(format_markdown(evaluate_runs(parse_path(runs), load_evaluation_tables(data, split))))


if __name__ == "__main__":
    run_command(print_report)
