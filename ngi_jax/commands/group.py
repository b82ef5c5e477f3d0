"""The `ngi-jax` command. Subcommands import JAX only when they run, so that `--help` starts quickly."""

import click

from ngi_jax.commands.evaluate import evaluate
from ngi_jax.commands.lm import lm
from ngi_jax.commands.merge import merge
from ngi_jax.commands.read import read
from ngi_jax.commands.split import split
from ngi_jax.commands.train import train


@click.group(
    commands=[read, merge, evaluate, train, split, lm],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="ngi-jax")
def command() -> None:
    """Handwriting recognition with a replaceable n-gram language model."""
