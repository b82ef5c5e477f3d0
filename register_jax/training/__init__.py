"""Trains the grid model on registers. The entry points `run` and `build_task` need the `train` extra."""

import lazy_loader

from core_jax.training.dependencies import require_train_extra

_import_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = require_train_extra()(_import_attribute)
