"""The whole language-shift experiment, on the k-means split of the words of "Copiste d'un jour" (BAnQ).

    git clone --depth 1 https://github.com/banq-dcn/Copiste-d-un-jour data/Copiste-d-un-jour
    python launch/train.py --config=configs/language_shift.py

For English, add `--config.data.corpus=gnhk --config.data.path=data/gnhk --workdir=runs/gnhk`.
docs/results/language-shift.md describes the runs and the output.
"""

from dataclasses import asdict

from ml_collections import ConfigDict

from ngi_jax.config import language_shift_config
from ngi_jax.experiment.plan import StudyConfig


def get_config() -> ConfigDict:
    config = language_shift_config("kmeans")
    with config.unlocked():
        config.study = asdict(StudyConfig())
    config.package = "ngi_jax.experiment"
    config.data.corpus = "copiste"
    config.data.path = "data/Copiste-d-un-jour"
    return config
