"""The global batch size for a number of devices, and the schedule for that batch size."""

import math
from dataclasses import dataclass, replace

from ml_collections import ConfigDict

from core_jax.backend.policy import get_policy
from core_jax.training.trainer import TrainerConfig

_MIN_STEPS_PER_EPOCH = 8  # a default batch is at most this fraction of the training set
_MIN_STEPS = 2000  # a larger batch no longer replaces steps below this count
_MAX_LEARNING_RATE_FACTOR = 2.0
_MIN_VALIDATION_COUNT = 10  # a run that a larger batch shortens keeps up to this many of its validations
_DEFAULT_VALIDATION_COUNT = 10


@dataclass(frozen=True)
class BatchDefaults:
    """A model's batch sizes, in its own unit (pixel columns, or boxes).

    Attributes:
        base: saturates a CPU. `trainer.base_steps` and the learning rate are given for this size.
        accelerator: saturates one accelerator.
    """

    base: int
    accelerator: int


@dataclass(frozen=True)
class ScheduleDefaults:
    """A model's schedule for runs without a config file, at the base batch size.

    Attributes:
        epoch_count: the run's length.
        min_steps: the lower bound on the step count, for small data sets.
        learning_rate_divisor: divides the default learning rate.
        patience: the value of `trainer.patience`.
    """

    epoch_count: int
    min_steps: int
    learning_rate_divisor: int = 1
    patience: int = 0

    def update_config(self, trainer_config: ConfigDict, dataset_size: int, size_per_step: int) -> None:
        """Sets the schedule in the `trainer` section of a config.

        Args:
            trainer_config: the section, which is modified in place.
            dataset_size: the size of the training set, in any unit.
            size_per_step: how much of it one step consumes, in the same unit.
        """
        trainer_config.base_steps = max(self.min_steps, self.epoch_count * dataset_size // size_per_step)
        trainer_config.validate_every = trainer_config.base_steps // _DEFAULT_VALIDATION_COUNT
        trainer_config.checkpoint_every = min(trainer_config.validate_every, trainer_config.checkpoint_every)
        trainer_config.patience = self.patience
        trainer_config.optimiser.learning_rate /= self.learning_rate_divisor


def scale_to_devices(
    config: TrainerConfig,
    defaults: BatchDefaults,
    *,
    global_size: int | None,
    device_size: int | None,
    resumed_size: int | None,
    dataset_size: int,
    device_count: int,
) -> tuple[int, TrainerConfig]:
    """Chooses the global batch size, and adjusts the schedule to it.

    Args:
        config: the schedule. It is adjusted only if neither its `steps` nor `global_size` is set.
        defaults: the model's batch sizes.
        global_size: the configured batch size over all devices, if any.
        device_size: the configured batch size per device, if any.
        resumed_size: the global batch size of the run that is being resumed, if any. A run keeps it on any
            number of devices.
        dataset_size: an estimate of the training set's size, in the same unit.
        device_count: the number of devices over all hosts.

    Returns:
        The global batch size, and `config` with `steps` set.

    Raises:
        ValueError: a batch size is less than 1, or both `global_size` and `device_size` are set.
    """
    if invalid_sizes := [size for size in (global_size, device_size) if size is not None and size < 1]:
        raise ValueError(f"a batch size must be at least 1, got {invalid_sizes[0]}")
    if global_size and device_size:
        raise ValueError(
            f"the batch size is set both globally ({global_size}) and per device ({device_size}); "
            "set one of them to None"
        )
    if global_size:
        return global_size, replace(config, steps=config.step_count)
    if resumed_size:
        size = resumed_size
    elif device_size:
        size = device_size * device_count
    elif get_policy().is_cpu:
        size = defaults.base  # CPU devices share their host's cores
    else:
        max_size = dataset_size // (_MIN_STEPS_PER_EPOCH * defaults.base) * defaults.base
        size = max(defaults.base, min(defaults.accelerator * device_count, max_size))
    return size, config if config.steps else _scale_schedule(config, size / defaults.base)


def _scale_schedule(config: TrainerConfig, batch_ratio: float) -> TrainerConfig:
    """Applies square-root scaling to the step count, and fourth-root scaling to the learning rate."""
    steps = max(round(config.base_steps / math.sqrt(batch_ratio)), min(config.base_steps, _MIN_STEPS))
    learning_rate = config.optimiser.learning_rate * min(batch_ratio**0.25, _MAX_LEARNING_RATE_FACTOR)
    validation_count = min(config.base_steps // config.validate_every, _MIN_VALIDATION_COUNT)
    if steps // config.validate_every < validation_count:
        config = replace(config, validate_every=max(1, steps // validation_count))
    return replace(config, steps=steps, optimiser=replace(config.optimiser, learning_rate=learning_rate))
