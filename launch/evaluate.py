"""Prints the results table of runs that were trained on one language split.

python launch/evaluate.py runs/plain runs/published runs/default [--plot shift.png]
"""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from core_jax.cli.signals import exit_on_signals

with exit_on_signals():
    import click

    from core_jax.backend.runtime import prepare_process
    from core_jax.cli.output_options import OutputFile, overwrite_option
    from core_jax.cli.runner import run_command
    from core_jax.io.output_guard import OutputGuard
    from ngi_jax.experiment import display
    from ngi_jax.experiment.arms import SEARCHES, ArmOptions, evaluate_arms
    from ngi_jax.inference.recognizer import MAX_BEAM_SIZE

_PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps", ".webp", ".tif", ".tiff")
_BEAM_SIZE = click.IntRange(1, MAX_BEAM_SIZE)


@click.command(context_settings={"show_default": True})
@click.argument(
    "runs", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option(
    "--search",
    "searches",
    multiple=True,
    type=click.Choice(list(SEARCHES)),
    default=ArmOptions.searches,
    help="How the n-gram is used in the beam search; may be repeated.",
)
@click.option("--beam", type=_BEAM_SIZE, default=ArmOptions.beam)
@click.option(
    "--n-best", type=_BEAM_SIZE, default=ArmOptions.n_best, help="The number of hypotheses to rescore."
)
@click.option(
    "--tuning-rows",
    type=click.IntRange(1),
    default=ArmOptions.tuning_rows,
    help="The maximum number of validation rows per domain for tuning the search.",
)
@click.option(
    "--plot",
    type=OutputFile(),
    help="Write a plot to this .png, .svg or .pdf file.",
)
@overwrite_option
def evaluate(runs: tuple[Path, ...], plot: Path | None, overwrite: bool, **options: Any) -> None:
    """Score RUNS on their split's source and target: rates in percent, with 95% intervals."""
    if plot and not find_spec("matplotlib"):
        raise click.UsageError("--plot needs matplotlib: pip install '.[plot]'")
    if plot and plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise click.UsageError(f"--plot must end with one of {', '.join(_PLOT_SUFFIXES)}, got {plot}")
    guard = OutputGuard("launch/evaluate.py", overwrite)
    guard.check_paths([plot])
    prepare_process()
    results = [(arm.name, [arm]) for arm in evaluate_arms(runs, ArmOptions(**options))]
    click.echo(display.format_results(results))
    if plot:
        with guard.write_file(plot) as temporary_path:
            display.plot_results(results, temporary_path)


if __name__ == "__main__":
    run_command(evaluate)
