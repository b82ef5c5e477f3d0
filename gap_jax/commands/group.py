"""The `gap-jax` command. Subcommands import their heavy dependencies lazily."""

import click

from gap_jax.commands.evaluate import evaluate
from gap_jax.commands.read import read
from gap_jax.commands.score import score
from gap_jax.commands.train import train


@click.group(
    commands=[read, evaluate, train, score], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="ngi-jax")
def command() -> None:
    """Recognize tables in PDFs and images, and score table predictions."""
