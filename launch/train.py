"""Trains the experiment in a config file, or resumes it.

python launch/train.py --config=configs/copiste.py [--config.KEY=VALUE] [--workdir=DIR]
"""

from importlib import import_module
from pathlib import Path
from typing import Any

from core_jax.cli.signals import exit_on_signals

with exit_on_signals():
    import click

    from core_jax.backend.runtime import enable_compilation_cache, prepare_process
    from core_jax.cli.runner import run_command
    from core_jax.distributed import cluster
    from core_jax.io.storage import parse_path


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--config", required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--workdir",
    type=click.Path(file_okay=False),
    help="Local, or gs://BUCKET/PATH. [default: runs/CONFIG_NAME]",
)
@click.option("--pod", is_flag=True, help="Join the other hosts of a TPU pod. Slurm needs no option.")
@click.option("--coordinator", metavar="HOST:PORT", help="Join other processes; process 0 listens here.")
@click.option(
    "--processes", type=click.IntRange(1), help="The number of processes that join the coordinator."
)
@click.option("--process-id", type=click.IntRange(0), help="The index of this process, from 0.")
@click.argument("overrides", metavar="[--config.KEY=VALUE]...", nargs=-1, type=click.UNPROCESSED)
def train(config: Path, workdir: str | None, overrides: tuple[str, ...], **cluster_options: Any) -> None:
    """Train the experiment in a config file. The same command resumes it."""
    from core_jax.training.config_file import load_config, parse_overrides  # `--help` needs no `train` extra

    experiment = load_config(config, parse_overrides(overrides))
    run_directory = parse_path(workdir or Path("runs", config.stem))
    prepare_process(training=True)
    cluster.join_cluster(**cluster_options)
    enable_compilation_cache()
    import_module(f"{experiment.package}.training").run(experiment.to_dict(), run_directory)


if __name__ == "__main__":
    run_command(train)
