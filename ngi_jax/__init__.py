"""Handwriting recognition with a replaceable n-gram.

The names in `__init__.pyi` load on first use, so that `--help` and the `lm` commands do not import JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
