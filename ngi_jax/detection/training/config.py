"""The config of a line detector's training run, with its defaults."""

from dataclasses import asdict, dataclass

from ml_collections import ConfigDict

from core_jax.nn.segmentation import SegmentationConfig
from core_jax.training.optimiser import OptimizerConfig
from core_jax.training.scaling import BatchDefaults, ScheduleDefaults
from core_jax.training.trainer import TrainerConfig

BATCH_DEFAULTS = BatchDefaults(base=8, accelerator=64)  # in crops
CROPS_PER_PAGE = 20  # about this many cover a page
_OPTIMIZER = OptimizerConfig(learning_rate=0.0012, cooldown=0.9)
_SCHEDULE = ScheduleDefaults(epoch_count=20, min_steps=5000)
_FINE_TUNING_SCHEDULE = ScheduleDefaults(epoch_count=8, min_steps=300, learning_rate_divisor=3)


@dataclass(frozen=True)
class DataConfig:
    """The `data` section of a config.

    Attributes:
        path: an ALTO or PAGE export, or a glob pattern for several. Each is drawn in proportion to the square
            root of its line count.
        validation_path: the same for validation. If it is empty, a tenth of the pages of `path` is held out.
        validation: the maximum number of validation pages.
        rendered: the number of printed and blank pages to render.
        rendered_probability: the probability of drawing a rendered page, if there is any.
        fonts: paths or glob patterns of the rendered pages' fonts.
        crop_shape: the height and the width of a training crop.
        batch_size: the number of crops over all devices.
        device_batch_size: the same per device. Set at most one; the default depends on the backend.
    """

    path: str = ""
    validation_path: str = ""
    validation: int = 40
    rendered: int = 0
    rendered_probability: float = 0.12
    fonts: tuple[str, ...] = ()
    crop_shape: tuple[int, int] = (160, 224)
    batch_size: int | None = None
    device_batch_size: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.rendered_probability < 1:
            raise ValueError(f"data.rendered_probability must be in [0, 1), got {self.rendered_probability}")
        if self.validation < 1:
            raise ValueError(f"data.validation must be at least 1, got {self.validation}")


@dataclass(frozen=True)
class ExperimentConfig:
    """The config of a training run.

    Attributes:
        package: the package whose `training.run` launch/train.py calls.
        init: a detector to start from. It determines `model`.
        data: the pages and the batch size.
        model: the architecture.
        trainer: the schedule and the optimizer.
    """

    package: str = "ngi_jax.detection"
    init: str = ""
    data: DataConfig = DataConfig()
    model: SegmentationConfig = SegmentationConfig()
    trainer: TrainerConfig = TrainerConfig(base_steps=_SCHEDULE.min_steps, optimiser=_OPTIMIZER)

    def __post_init__(self) -> None:
        if any(side < 1 or side % self.model.size_multiple for side in self.data.crop_shape):
            raise ValueError(
                f"data.crop_shape must be positive multiples of {self.model.size_multiple}, "
                f"got {self.data.crop_shape}"
            )


def default_config() -> ConfigDict:
    """Creates the default config, for a config file to modify. An unknown key is an error."""
    return ConfigDict(asdict(ExperimentConfig())).lock()


def build_config_for_data(page_count: int, is_fine_tuning: bool) -> ConfigDict:
    """Creates the config of a run without a config file. Its length depends on `page_count`."""
    config, schedule = default_config(), _FINE_TUNING_SCHEDULE if is_fine_tuning else _SCHEDULE
    schedule.update_config(config.trainer, page_count * CROPS_PER_PAGE, BATCH_DEFAULTS.base)
    return config
