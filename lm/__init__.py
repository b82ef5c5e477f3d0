"""Character n-gram language models: estimation, ARPA files, interpolation and compilation to dense tables."""

from lm.model import NgramModel
from lm.table import END, NgramTable

__all__ = ["END", "NgramModel", "NgramTable"]
