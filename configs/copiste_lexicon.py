"""N-gram injection as published, on the lexicon split of the open French words of configs/copiste.py.

    python launch/train.py --config=configs/copiste_lexicon.py --config.data.path=FOLDER

`--config.method=default` trains our default instead. docs/language-shift.md gives the results.
"""

from ml_collections import ConfigDict

from ngi_jax.config import language_shift_config


def get_config() -> ConfigDict:
    config = language_shift_config("lexicon", method="published")
    config.data.path = "../shared/data/handwriting/copiste-words"
    return config
