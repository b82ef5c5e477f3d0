"""The `register-jax` entry point."""

from core_jax.cli.signals import exit_on_signals


def main() -> None:
    with exit_on_signals():  # before the imports, so that Ctrl-C during them prints no traceback
        from core_jax.cli.runner import run_command
        from register_jax.commands.group import command

        run_command(command)
