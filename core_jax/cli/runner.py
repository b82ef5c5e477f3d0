"""Conventions of all commands: results go to standard output, and errors as one line to standard error."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import click

from core_jax.cli.signals import exit_on_signals
from core_jax.io.output_guard import OutputGuard
from core_jax.training.dependencies import MissingExtraError, require_train_extra


@contextmanager
def report_errors() -> Iterator[None]:
    """Reports invalid input (`ValueError` or `OSError`) or a missing `train` extra as one line, and exits."""
    try:
        with exit_on_signals(), require_train_extra():
            yield
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except click.Abort:
        _exit_with_error("interrupted", 130)
    except (ValueError, OSError, MissingExtraError) as error:
        if os.environ.get("NGI_JAX_TRACEBACK"):
            raise
        _exit_with_error(_format_error(error), 1)


def run_command(command: click.Command) -> None:
    """Runs `command` on `sys.argv` with logging and one-line errors, and exits the process."""
    logging.basicConfig(format="%(message)s")
    # At INFO level `core_jax` only reports delays, which is useful in a terminal but not in a log file.
    for package in ("ngi_jax", "gap_jax", "register_jax", *["core_jax"] * sys.stderr.isatty()):
        logging.getLogger(package).setLevel(logging.INFO)
    with report_errors():
        sys.exit(command.main(standalone_mode=False))


@contextmanager
def open_output(output_path: Path | None, guard: OutputGuard) -> Iterator[TextIO]:
    """Opens `output_path` with `guard.write_file` in UTF-8, or yields standard output if it is None."""
    if output_path is None:
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # independent of the locale
        yield sys.stdout
        return
    with (
        guard.write_file(output_path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="surrogateescape") as file,
    ):
        yield file


def _format_error(error: Exception) -> str:
    """Formats `error` as one line, which starts with its file name if it has one."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).splitlines())


def _exit_with_error(message: str, status: int) -> None:
    click.echo(f"error: {message}", err=True)
    sys.exit(status)
