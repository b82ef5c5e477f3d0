"""Trains a model with four times the parameters of the pretrained one, on 48-pixel images. It needs a GPU.

    python launch/train.py --config=configs/base.py

It uses more rendered text, and the data sets that configs/shipped.py lists, such as
https://github.com/HTR-United/lectaurep-repertoires.
"""

import runpy
from pathlib import Path

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config: ConfigDict = runpy.run_path(str(Path(__file__).with_name("shipped.py")))["get_config"]()
    config.init = ""
    config.model.encoder = (
        (48, 5, 4, 3, 2),
        (96, 3, 3, 2, 2),
        (96, 3, 3, 1, 1),
        (160, 3, 3, 2, 1),
        (160, 3, 3, 1, 1),
        (224, 3, 3, 2, 1),
        (224, 3, 3, 1, 1),
        (320, 2, 3, 2, 1),
        (320, 1, 5, 1, 1),
        (320, 1, 5, 1, 1),
    )
    config.model.context = 2
    config.model.sequence_layers = 6
    config.model.decoder.update(layers=3, width=320, feed_forward=1280)

    config.loss.dropout = True
    config.data.augmentation = 1.0
    config.data.rendered.count = 100_000
    config.data.batch_columns = 65_536
    config.trainer.steps = 40_000
    config.trainer.optimiser.learning_rate = 0.004
    config.trainer.validate_every = 5000
    config.trainer.checkpoint_every = 5000
    return config
