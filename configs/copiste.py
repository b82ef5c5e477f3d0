"""French handwritten lines from "Copiste d'un jour" (BAnQ, CC BY 4.0), with no other training data.

    git clone --depth 1 https://github.com/banq-dcn/Copiste-d-un-jour data/Copiste-d-un-jour
    python launch/train.py --config=configs/copiste.py

The first run crops the lines of the download's pages, and splits them by writer into train, valid and test.
`--config.data.unit=words` trains on words instead. `--config.data.path=DATA` selects a download elsewhere,
any other dataset (such as a labels table of crops), or a glob pattern that matches several datasets.

The pretrained model was trained on this corpus with another split, so it has seen most of these test writers.
"""

from ml_collections import ConfigDict

from ngi_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.corpus = "copiste"
    config.data.path = "data/Copiste-d-un-jour"
    config.data.unit = "lines"
    return config
