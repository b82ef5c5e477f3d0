"""The pretrained table detector: labeled pages of TNCR and FinTabNet, and generated pages.

    python launch/train.py --config=configs/tables_detector.py [--config.data.path=DIRECTORY]

data/table-pages/train and data/table-pages/valid hold page images, each with a PASCAL VOC file in which every
object is a table. docs/results/table-detector.md describes the pages of the pretrained model. See
configs/tables_shipped.py for the other data and the fonts. A copy of TNCR is at
https://github.com/HoanChan/TNCR_DETR.
"""

from ml_collections import ConfigDict

from gap_jax.detection.training.config import create_default_config

_FONTS = (
    "liberation/*.ttf",
    "crosextra/Caladea-*.ttf",
    "crosextra/Carlito-[RB]*[rd].ttf",
    "dejavu/DejaVuSans.ttf",
)


def get_config() -> ConfigDict:
    config = create_default_config()
    config.data.path = "data/table-pages"
    config.data.generated = 1600
    config.data.tables = ("data/pubtables1m", "data/scitsr")
    config.data.render.html = "data/wikitables"
    config.data.render.fonts = tuple(f"/usr/share/fonts/truetype/{name}" for name in _FONTS)
    config.data.batch_size = 4
    config.trainer.steps = 5000
    config.trainer.validate_every = 1000
    return config
