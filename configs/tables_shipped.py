"""Continues training the pretrained table model on real and rendered tables.

    python launch/train.py --config=configs/tables_shipped.py [--config.data.path=DIRECTORY] \\
        [--config.data.render.html=PATH]

`--config.init=` starts from random weights instead, and needs at least twice the steps.

data/tables has the data sets in docs/results/table-model.md#data-and-credit, in the format of PubTables-1M
(https://github.com/microsoft/table-transformer), as tar files named train-0.tar and so on, and val.tar.
Those of PubTables-1M are there twice, so that they are half of the real samples.

Some rendered tables take their content from the HTML files in data/wikitables. The pretrained model used
those in csv/ of https://github.com/ppasupat/WikiTableQuestions that have 2 to 40 rows, a complete grid, and
no nested table or image. With `--config.data.render.html=` all content is synthetic.

The fonts are in Debian's fonts-liberation, -crosextra-caladea, -crosextra-carlito and -dejavu-core.
"""

from ml_collections import ConfigDict

from gap_jax.config import default_config

_FONTS = (
    "liberation/*.ttf",
    "crosextra/Caladea-*.ttf",
    "crosextra/Carlito-[RB]*[rd].ttf",
    "dejavu/DejaVuSans.ttf",
)


def get_config() -> ConfigDict:
    config = default_config()
    config.init = "shipped"
    config.data.path = "data/tables"
    config.data.rendered, config.data.rendered_share = 4000, 0.25
    config.data.render.html, config.data.render.variant_probability = "data/wikitables", 0.3
    config.data.render.fonts = tuple(f"/usr/share/fonts/truetype/{name}" for name in _FONTS)
    config.data.shapes = ((88, 96, 224, 320), (208, 224, 416, 320))
    config.data.batch_boxes = 800
    config.trainer.steps, config.trainer.seed = 10_000, 4
    config.trainer.optimiser.learning_rate = 0.0015
    config.trainer.optimiser.cooldown = 0.8
    config.trainer.optimiser.average_steps = 1000
    return config
