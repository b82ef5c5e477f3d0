"""The command-line options and parameter types for output paths."""

import os
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import click

overwrite_option = click.option(
    "--overwrite",
    is_flag=True,
    help="Also replace output files that this command did not write, or that were edited since.",
)


def is_directory_argument(argument: str) -> bool:
    """Returns whether `argument` is an existing directory, or has a trailing slash, which `Path` drops."""
    return argument.endswith(("/", os.sep)) or Path(argument).is_dir()


def is_stream(path: Path) -> bool:
    """Returns whether `path` is a pipe, a device or a file descriptor, whose directory is not the user's."""
    return (path.exists() and not path.is_file()) or str(path).startswith(("/dev/fd/", "/dev/std"))


def list_model_inputs(package: str, model: str | None) -> Iterator[str | Path]:
    """Yields the files that `--model` of `package` refers to. It is lazy, because its imports load JAX."""
    from core_jax.io.model_file import FILE_NAME

    path = import_module(f"{package}.bundle").ModelBundle.resolve_path(model or None)
    yield from (path, Path(path, FILE_NAME))


class OutputFile(click.Path):
    """The type of an option that takes exactly one output file."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, readable=False, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if is_directory_argument(os.fspath(value)):
            self.fail(f"{value} is a directory; expected a file path", param, ctx)
        return super().convert(value, param, ctx)
