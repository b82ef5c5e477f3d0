"""The supported corpora, by name."""

from ngi_jax.corpora import copiste, gnhk, iam, rimes

CORPORA = {"iam": iam, "rimes": rimes, "copiste": copiste, "gnhk": gnhk}
UNITS = ("words", "lines")
