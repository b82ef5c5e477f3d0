"""WAN without injection, on the k-means split of the words of "Copiste d'un jour" (BAnQ, CC BY 4.0).

    git clone --depth 1 https://github.com/banq-dcn/Copiste-d-un-jour data/Copiste-d-un-jour
    python launch/train.py --config=configs/copiste_kmeans_plain.py

The download is annotated by line, and a split of lines has almost no language shift. The first run therefore
segments the lines into words, by aligning their transcriptions with the pretrained model's CTC output.

`--config.data.path=DATA` selects a download elsewhere, or a labels table of word crops.
"""

from ml_collections import ConfigDict

from ngi_jax.config import language_shift_config


def get_config() -> ConfigDict:
    config = language_shift_config("kmeans", method="plain")
    config.data.corpus = "copiste"
    config.data.path = "data/Copiste-d-un-jour"
    return config
