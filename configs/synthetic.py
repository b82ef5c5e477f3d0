"""Synthetic words in Pillow's default font. It needs no data, and checks that an installation can train.

    python launch/train.py --config=configs/synthetic.py

The resulting model recognizes only that font.
"""

from ml_collections import ConfigDict

from ngi_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.rendered.count = 4000
    config.data.batch_columns = 2048
    config.trainer.steps = 600
    config.trainer.validate_every = config.trainer.checkpoint_every = 200
    config.tune_search = False
    return config
