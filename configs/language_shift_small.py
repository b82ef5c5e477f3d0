"""The language-shift experiment with a network of 0.4M parameters, which takes hours on a CPU, not days.

    git clone --depth 1 https://github.com/banq-dcn/Copiste-d-un-jour data/Copiste-d-un-jour
    python launch/train.py --config=configs/language_shift_small.py

docs/results/language-shift.md has its results.
"""

import runpy
from pathlib import Path

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config: ConfigDict = runpy.run_path(str(Path(__file__).with_name("language_shift.py")))["get_config"]()
    config.model.encoder = (
        (16, 4, 4, 2, 2),
        (32, 3, 3, 2, 2),
        (48, 3, 3, 2, 1),
        (64, 3, 3, 2, 1),
        (96, 2, 3, 2, 1),
        (96, 1, 5, 1, 1),
        (96, 1, 5, 1, 1),
    )
    config.model.decoder.update(width=96, feed_forward=192)
    config.loss.dropout = False
    config.data.augmentation = 0.7
    config.data.batch_columns = 4096
    config.study.tuning_steps = 3000

    trainer = config.trainer
    trainer.steps = 10_000
    trainer.optimiser.learning_rate = 0.008
    trainer.optimiser.cooldown = 0.8
    trainer.log_every = 500
    trainer.checkpoint_every = 1000
    return config
