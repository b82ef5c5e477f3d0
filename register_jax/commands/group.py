"""The `register-jax` command. Subcommands import JAX only when they run, so that `--help` starts quickly."""

import click

from register_jax.commands.read import read


@click.group(commands=[read], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ngi-jax")
def command() -> None:
    """Handwritten registers as spreadsheets, with a vocabulary for each column."""
