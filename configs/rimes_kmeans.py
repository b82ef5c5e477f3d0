"""N-gram injection as published, on a k-means split of the words of RIMES.

    python launch/train.py --config=configs/rimes_kmeans.py [--config.data.path=DIRECTORY]

Request the ICDAR 2011 word task from the owners of RIMES (see https://zenodo.org/records/10812725), and
unpack its ground-truth files and image directories in data/rimes.

`--config.method=default` trains this toolkit's default method instead, and `--config.data.unit=lines` trains
on lines. The config is tested only on synthetic files in the format of RIMES.
"""

from ml_collections import ConfigDict

from ngi_jax.config import language_shift_config


def get_config() -> ConfigDict:
    config = language_shift_config("kmeans", method="published")
    config.data.corpus = "rimes"
    config.data.path = "data/rimes"
    config.trainer.base_steps = 100_000
    config.trainer.validate_every = 2500
    return config
