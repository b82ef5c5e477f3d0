"""Table structure recognition: a recognizer, the geometry-aware pointer (GAP) loss, `Table` and metrics.

The names in `__init__.pyi` are imported lazily, so the loss needs only JAX and the metrics need no JAX.
This module uses only the standard library, because `import gap_jax.loss` also executes it.
"""

from importlib import import_module
from typing import Any

_MODULE_BY_NAME = {
    "Boxes": "boxes",
    "Cell": "table",
    "PageReading": "prediction",
    "Table": "table",
    "TableReading": "prediction",
    "TableRecognizer": "inference.recognizer",
    "UnreadableImage": "prediction",
    "from_html": "formats.html",
    "from_otsl": "formats.otsl",
    "gap_loss": "loss",
    "to_html": "formats.html",
    "to_otsl": "formats.otsl",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
