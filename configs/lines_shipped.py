"""Trains the line detector from random weights, on the data of the pretrained one.

    python launch/train.py --config=configs/lines_shipped.py

A run takes about 40 minutes on one core. `launch/get_fonts.sh` downloads the fonts.

data/pages/train and data/pages/valid have one directory for each collection in
docs/results/line-detector.md#data-and-credit, such as https://github.com/HTR-United/lectaurep-repertoires:
its images with their ALTO or PAGE files, or with their JSON files for GNHK. launch/prepare_registers.py
writes the composed registers.
"""

from ml_collections import ConfigDict

from ngi_jax.detection.training.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.path = "data/pages/train/*"
    config.data.validation_path = "data/pages/valid/*"
    config.data.validation = 16
    config.data.rendered = 150
    config.data.fonts = ("fonts/print/*", "fonts/print/*", "fonts/block/*")  # repeated to weight them

    config.trainer.base_steps = 10_000
    config.trainer.log_every = 100
    config.trainer.validate_every = 2500
    return config
