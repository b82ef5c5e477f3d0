"""The pointer network at the paper's size, on PubTabNet.

    python launch/train.py --config=configs/tables_pubtabnet.py [--config.data.path=DIRECTORY]

Download PubTabNet (see https://github.com/ibm-aur-nlp/PubTabNet), and unpack it in data/pubtabnet.
Only the config's shapes are tested; no full training run has validated it.
"""

from ml_collections import ConfigDict

from gap_jax.config import paper_config


def get_config() -> ConfigDict:
    config = paper_config()
    config.data.path = "data/pubtabnet"
    return config
