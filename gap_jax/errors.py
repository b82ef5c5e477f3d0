"""Adds the name of the table or file to an error message."""

from collections.abc import Iterator
from contextlib import contextmanager

from core_jax.errors import prefix_errors


@contextmanager
def prefix_source_errors(source: object) -> Iterator[None]:
    """Like `prefix_errors`, and converts a `UnicodeDecodeError` to a message with a remedy."""
    with prefix_errors(source):
        try:
            yield
        except UnicodeDecodeError as error:
            raise ValueError("not UTF-8 text; save it as UTF-8") from error
