"""The pretrained grid model for registers: the table model, fine-tuned on real and composed pages.

    python launch/train.py --config=configs/registers.py

To fine-tune the grid model on a PAGE export with table cells, add `--config.init=shipped` and
`--config.data.path=EXPORT`.

launch/prepare_registers.py writes the data. data/registers/real and data/registers/valid have pages of the
two random sets of https://github.com/HTR-United/lectaurep-repertoires, and data/registers/composed has pages
composed from the data sets that configs/shipped.py lists, without LECTAUREP's.
"""

from ml_collections import ConfigDict

from gap_jax.bundle import PRETRAINED_PATH
from gap_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.package, config.init = "register_jax", str(PRETRAINED_PATH)
    config.data.path = "data/registers/*"
    config.data.rendered_share = 0.72
    config.data.shapes = ((112, 144, 320, 288), (224, 288, 512, 288))
    config.data.batch_boxes = 672
    # Each box is a line of a fixed height, and has no text.
    config.data.augment.update(lines=0.0, cells=0.0, mixed=0.0, tight=0.0, no_text=1.0, no_picture=0.05)
    # The order and the spacing of the rows and columns show where an entry starts.
    config.data.augment.update(reorder=0.0, respace=0.15, captions=0.9, blank=0.1, resize=0.4, jitter=0.5)
    config.trainer.steps = 1500
    config.trainer.optimiser.learning_rate = 0.002
    return config
