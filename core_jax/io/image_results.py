"""Converts a stream of per-image results and errors into a list, or an exception."""

from collections.abc import Iterable

from core_jax.io.images import UnreadableImage


def collect_results[T](results: Iterable[T | UnreadableImage]) -> list[T]:
    """Collects the output of a recognizer's `stream` method.

    Args:
        results: a result or an error for each image.

    Returns:
        The results, in order.

    Raises:
        UnreadableImage: the first error in `results`. Later items are not consumed.
    """
    collected = []
    for result in results:
        if isinstance(result, UnreadableImage):
            raise result
        collected.append(result)
    return collected
