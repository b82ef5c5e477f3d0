"""Adds the name of the offending input to error messages."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Re-raises a `ValueError` from the block with the message prefixed by `source`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from error
