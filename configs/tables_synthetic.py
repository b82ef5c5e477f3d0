"""A small table model on rendered tables. It needs no data, and checks that an installation can train.

python launch/train.py --config=configs/tables_synthetic.py
"""

from ml_collections import ConfigDict

from gap_jax.config import small_config


def get_config() -> ConfigDict:
    config = small_config()
    config.data.rendered = 2000
    config.trainer.base_steps = 600
    config.trainer.validate_every = config.trainer.checkpoint_every = 200
    return config
