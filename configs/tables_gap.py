"""The comparison of pointer losses, from random weights, with a pointer that gets no help from counting.

    python launch/train.py --config=configs/tables_gap.py [--config.data.path=DIRECTORY]

Download the structure recognition part of PubTables-1M (see https://github.com/microsoft/table-transformer),
and unpack it in data/pubtables1m. docs/results/gap-experiment.md describes the runs and the output.
"""

from dataclasses import asdict

from ml_collections import ConfigDict

from gap_jax.config import small_config
from gap_jax.experiment.arms import StudyConfig


def get_config() -> ConfigDict:
    config = small_config()
    with config.unlocked():
        config.study = asdict(StudyConfig(seeds=8, arms=("cross-entropy", "gap", "authors", "authors-flat")))
    config.package = "gap_jax.experiment"
    config.model.pointer_prior = config.model.slot_inputs = False
    config.model.encoder.layers = 3
    config.loss.contrastive = 0.5
    config.data.path = "data/pubtables1m"
    config.data.shapes = ((48, 56, 128, 256), (128, 144, 256, 320))
    config.data.batch_boxes = 384
    config.data.validation = 10  # only the last step is validated, so this selects nothing
    # Line boxes with errors like OCR's, in cropped tables.
    config.data.augment.update(lines=1.0, cells=0.0, mixed=0.0, captions=0.0, jitter=1.0, resize=1.0)
    config.trainer.steps = 1000
    config.trainer.log_every = 200
    config.trainer.validate_every = 1_000_000
    return config
