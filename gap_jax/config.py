"""The config of a table experiment, with its defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ml_collections import ConfigDict

from core_jax.config import build_config
from core_jax.training.scaling import BatchDefaults, ScheduleDefaults
from core_jax.training.trainer import TrainerConfig
from gap_jax.data.augment import AugmentConfig
from gap_jax.data.labelled import LabelledTable
from gap_jax.data.render import RenderConfig
from gap_jax.model.network import NetworkConfig
from gap_jax.model.objective import LossConfig

BATCH_DEFAULTS = BatchDefaults(base=1024, accelerator=16384)  # in boxes
_SCHEDULE = ScheduleDefaults(epoch_count=100, min_steps=2000)
_FINE_TUNING_SCHEDULE = ScheduleDefaults(epoch_count=30, min_steps=150, learning_rate_divisor=8)
_TABLES_PER_STEP = 6  # at the base batch size


@dataclass(frozen=True)
class DataConfig:
    """The `data` section of a config.

    Attributes:
        path: a data set. If it is empty, training and validation use only rendered tables.
        in_memory: whether to cache the prepared tables. False prepares a table each time that it is drawn.
        validation: the maximum number of validation tables.
        rendered: the number of tables to render.
        rendered_share: the probability of drawing a rendered table, if there is also a data set.
        render: the renderer's config.
        shapes: the bucket shapes in ascending order, each (boxes, tags, image height, image width). A table
            that exceeds the last is truncated to its first rows.
        batch_boxes: the batch's table count times its padded box count, over all devices.
        device_batch_boxes: the same per device. Set at most one; the default depends on the backend.
        augment: the augmentation's config.
    """

    path: str = ""
    in_memory: bool = True
    validation: int = 500
    rendered: int = 0
    rendered_share: float = 0.3
    render: RenderConfig = RenderConfig()
    shapes: tuple[tuple[int, int, int, int], ...] = ((128, 144, 256, 320), (320, 352, 512, 384))
    batch_boxes: int | None = None
    device_batch_boxes: int | None = None
    augment: AugmentConfig = AugmentConfig()

    def __post_init__(self) -> None:
        if not 0 <= self.rendered_share <= 1:
            raise ValueError(f"data.rendered_share must be between 0 and 1, got {self.rendered_share}")


@dataclass(frozen=True)
class ExperimentConfig:
    """The config of a training run.

    Attributes:
        package: the package whose `training.run` launch/train.py calls.
        init: a model to start from. It determines `model`.
        data: the data set, the rendered tables and the batch size.
        model: the architecture.
        loss: the loss terms and their weights.
        trainer: the schedule and the optimizer.
    """

    package: str = "gap_jax"
    init: str = ""
    data: DataConfig = DataConfig()
    model: NetworkConfig = NetworkConfig()
    loss: LossConfig = LossConfig()
    trainer: TrainerConfig = TrainerConfig(base_steps=5000)


def default_config() -> ConfigDict:
    """Creates the default config, for a config file to modify.

    Returns:
        The fields of `ExperimentConfig`, locked so that an unknown key is an error.
    """
    return ConfigDict(asdict(ExperimentConfig())).lock()


def parse_config(config: Mapping[str, Any]) -> ExperimentConfig:
    """Validates a config.

    Args:
        config: nested mappings, such as `default_config().to_dict()`. A missing key has its default value.

    Returns:
        The config as a dataclass.

    Raises:
        ValueError: a key is unknown or a value is invalid.
    """
    experiment = build_config(ExperimentConfig, config)
    # `NetworkConfig` does not check this, because a model file may store any value.
    if (window := experiment.model.encoder.window) != NetworkConfig().encoder.window:
        raise ValueError(
            f"model.encoder.window cannot be set, since the box encoder attends to all boxes, got {window}"
        )
    return experiment


def small_config() -> ConfigDict:
    """Creates a config with half of the default parameter count, and small batches of one shape."""
    config = default_config()
    for transformer in (config.model.encoder, config.model.decoder):
        transformer.width, transformer.feed_forward = 64, 192
    config.data.shapes = ((128, 128, 320, 320),)
    config.trainer.optimiser.learning_rate = 4e-3
    return config


def paper_config() -> ConfigDict:
    """Creates a config with TFLOP's sizes, losses and optimizer, and the GAP loss of its authors' code.

    The image encoder has the stages of Swin-B, with convolutions in place of attention.
    """
    config = default_config()
    config.model.density = (12.0, 12.0)
    config.model.picture = ((128, 4, 4, 2), (256, 2, 2, 2), (512, 2, 2, 18), (1024, 2, 2, 2))
    for transformer in (config.model.encoder, config.model.decoder):
        transformer.layers, transformer.width, transformer.heads, transformer.feed_forward = 4, 1024, 16, 4096
        transformer.dropout = 0.1
    config.model.decoder.window = 512
    config.model.pointer_prior = False
    config.loss.contrastive = 0.5
    config.loss.gap.rescale = config.loss.gap.standardise = True
    config.data.in_memory = False
    config.data.shapes = ((863, 512, 768, 768),)
    config.data.batch_boxes = 863 * 64
    config.trainer.steps = 250_000
    config.trainer.validate_every = config.trainer.checkpoint_every = 5000
    config.trainer.workers = 16
    config.trainer.optimiser.name, config.trainer.optimiser.learning_rate = "adamw", 8e-5
    return config


def build_config_for_data(tables: Sequence[LabelledTable], fine_tuning: bool) -> ConfigDict:
    """Creates the config of a run without a config file. Its length depends on the number of tables."""
    config, schedule = default_config(), _FINE_TUNING_SCHEDULE if fine_tuning else _SCHEDULE
    schedule.update_config(config.trainer, len(tables), _TABLES_PER_STEP)
    if not fine_tuning:
        config.data.rendered = 2000
    return config
