"""Distills the pretrained model into one with a quarter of its multiplications.

    python launch/train.py --config=configs/small.py

It uses the data sets that configs/shipped.py lists, such as
https://github.com/HTR-United/lectaurep-repertoires. `--config.init=RUN` continues an earlier stage.
"""

import runpy
from pathlib import Path

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config: ConfigDict = runpy.run_path(str(Path(__file__).with_name("shipped.py")))["get_config"]()
    config.init, config.teacher = "", "shipped"
    config.model.encoder = (
        (16, 4, 4, 2, 2),
        (32, 3, 3, 2, 2),
        (32, 3, 3, 1, 1),
        (64, 3, 3, 2, 1),
        (96, 3, 3, 2, 1),
        (128, 2, 3, 2, 1),
        (128, 1, 5, 1, 1),
    )
    config.model.context = 1
    config.model.sequence_layers = 1
    config.model.decoder.update(layers=1, width=128, feed_forward=256)
    config.data.augmentation = 0.6
    config.trainer.optimiser.learning_rate = 0.004
    return config
