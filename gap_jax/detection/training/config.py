"""The config of a table detector's training run."""

from dataclasses import asdict, dataclass

from ml_collections import ConfigDict

from core_jax.nn.segmentation import SegmentationConfig
from core_jax.training.trainer import TrainerConfig
from gap_jax.data.render import RenderConfig
from gap_jax.detection.network import DEFAULT_ARCHITECTURE


@dataclass(frozen=True)
class PageDataConfig:
    """The `data` section of a config.

    Attributes:
        path: a directory with the subdirectories `train` and `valid`, which hold page images and a PASCAL VOC
            file NAME.xml for each. If it is empty, training and validation use only generated pages.
        generated: the number of pages to generate for training. A twentieth as many are validated on.
        tables: table datasets, whose training tables are pasted on the generated pages.
        render: the config of the other tables on the generated pages, and the fonts of their text.
        crop_size: the side of a training sample, in feature pixels.
        batch_size: the number of samples over all devices.
        device_batch_size: the same per device. Set at most one; the default depends on the backend.
    """

    path: str = ""
    generated: int = 1000
    tables: tuple[str, ...] = ()
    render: RenderConfig = RenderConfig(max_rows=30, max_columns=10, max_words=300)
    crop_size: int = 256
    batch_size: int | None = None
    device_batch_size: int | None = None


@dataclass(frozen=True)
class DetectorExperimentConfig:
    """The config of a training run. The fields are those of `gap_jax.config.ExperimentConfig`."""

    package: str = "gap_jax.detection"
    init: str = ""
    data: PageDataConfig = PageDataConfig()
    model: SegmentationConfig = DEFAULT_ARCHITECTURE
    trainer: TrainerConfig = TrainerConfig(base_steps=5000)


def create_default_config() -> ConfigDict:
    """Returns the fields of `DetectorExperimentConfig`, locked so that an unknown key is an error."""
    return ConfigDict(asdict(DetectorExperimentConfig())).lock()
