"""The pointer network at the paper's size, on SynthTabNet.

    python launch/train.py --config=configs/tables_synthtabnet.py [--config.data.path=DIRECTORY]

Download SynthTabNet (see https://github.com/IBM/SynthTabNet), and unpack it in data/synthtabnet.
Only the config's shapes are tested; no full training run has validated it.
"""

from ml_collections import ConfigDict

from gap_jax.config import paper_config


def get_config() -> ConfigDict:
    config = paper_config()
    config.data.path = "data/synthtabnet"
    return config
