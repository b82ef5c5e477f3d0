"""Command-line options that several benchmarks share."""

from pathlib import Path

import click

RESOLVED_PATH = click.Path(resolve_path=True, path_type=Path)

peers_option = click.option(
    "--peers",
    "baseline_directory",
    type=RESOLVED_PATH,
    default="runs/peers",
    help="The virtual environment that benchmarks/get_peers.sh built.",
)
