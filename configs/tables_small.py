"""A table model with half of the pretrained model's parameters, which trains on a CPU in minutes.

    python launch/train.py --config=configs/tables_small.py [--config.data.path=DIRECTORY]

Download the structure recognition part of PubTables-1M (see https://github.com/microsoft/table-transformer),
and unpack it in data/pubtables1m. The schedule suits a sample of about 2,000 tables.
"""

from ml_collections import ConfigDict

from gap_jax.config import small_config


def get_config() -> ConfigDict:
    config = small_config()
    config.data.path = "data/pubtables1m"
    config.trainer.base_steps = 1500
    config.trainer.validate_every = config.trainer.checkpoint_every = 500
    return config
