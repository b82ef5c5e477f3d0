"""N-gram injection as published, on a k-means split of the words of IAM.

    python launch/train.py --config=configs/iam_kmeans.py [--config.data.path=DIRECTORY]

Register at https://fki.tic.heia-fr.ch/databases/iam-handwriting-database, and unpack ascii.tgz, words.tgz and
largeWriterIndependentTextLineRecognitionTask.zip in data/iam.

`--config.method=default` trains this toolkit's default method instead, and `--config.data.unit=lines` trains
on lines. The config is tested only on synthetic files in the format of IAM.
"""

from ml_collections import ConfigDict

from ngi_jax.config import language_shift_config


def get_config() -> ConfigDict:
    config = language_shift_config("kmeans", method="published")
    config.data.corpus = "iam"
    config.data.path = "data/iam"
    config.trainer.base_steps = 100_000
    config.trainer.validate_every = 2500
    return config
