"""Reports a missing package of the `train` extra. This module imports none of them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

# The import names of the `train` extra in pyproject.toml.
TRAIN_MODULES = frozenset(
    {
        "array_record",
        "cloudpickle",
        "etils",
        "filelock",
        "fsspec",
        "grain",
        "importlib_resources",
        "ml_collections",
        "optax",
        "orbax",
        "sklearn",
        "tensorboardX",
        "tensorflow_datasets",
        "threadpoolctl",
    }
)
_MAX_PYTHON_VERSION = (3, 14)  # the latest that Grain has a build for


class MissingExtraError(ModuleNotFoundError):
    """A package of the `train` extra is not installed. The message is one line, with the remedy."""


@contextmanager
def require_train_extra() -> Iterator[None]:
    """Raises `MissingExtraError` if the block imports one of `TRAIN_MODULES` that is not installed."""
    try:
        yield
    except ModuleNotFoundError as error:
        module_name = (error.name or "").partition(".")[0]
        if module_name not in TRAIN_MODULES or isinstance(error, MissingExtraError):
            raise
        message = f"{module_name} is not installed; install the train extra with `pip install '.[train]'`"
        if sys.version_info[:2] > _MAX_PYTHON_VERSION:
            supported_version = "{}.{}".format(*_MAX_PYTHON_VERSION)
            message += f" (training needs Python {supported_version}, since Grain has no later build)"
        raise MissingExtraError(message, name=error.name) from error
