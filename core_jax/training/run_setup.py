"""The stages of a training run that both models share: resolve the config, lock, train, finalize."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import jax

from core_jax.config import flatten_config
from core_jax.distributed.collectives import propagate_errors
from core_jax.io.bundle import BaseModelBundle
from core_jax.io.model_file import FILE_NAME
from core_jax.io.storage import parse_path
from core_jax.training import trainer
from core_jax.training.checkpoints import TrainingProgress
from core_jax.training.scaling import BatchDefaults, scale_to_devices
from core_jax.training.trainer import Task, TrainerConfig
from core_jax.training.workdir import lock_workdir, read_resumed_value


@dataclass(frozen=True)
class BaseRunSetup[ConfigT, BundleT, DatasetT, TaskT: Task](ABC):
    """A run's resolved config and its inputs, before any sample is prepared.

    Each model subclasses this. In a multi-host run, every host must call every method.

    Attributes:
        experiment: the config dataclass, with the fields `init`, `data`, `model` and `trainer`.
        init: the model to start from, if any.
        dataset: the opened data set.
        device_count: the number of devices over all hosts.
    """

    bundle_class: ClassVar[type[BaseModelBundle]]
    batch_defaults: ClassVar[BatchDefaults]
    global_size_field: ClassVar[str]  # the field of `data` with the batch size over all devices
    device_size_field: ClassVar[str]  # the field of `data` with the batch size per device
    metrics_format: ClassVar[str]  # formats the result of `finalize_model` for the last log line

    experiment: ConfigT
    init: BundleT | None
    dataset: DatasetT
    device_count: int

    @classmethod
    def resolve(
        cls,
        config: Mapping[str, Any],
        device_count: int,
        resumed_size: int | None = None,
        *,
        overridable_fields: Collection[str] = (),
    ) -> Self:
        """Opens the initial model and the data, and resolves the batch size and the schedule.

        Args:
            config: the fields of the model's `ExperimentConfig`, as nested mappings.
            device_count: the number of devices over all hosts.
            resumed_size: the global batch size of the run that is being resumed, if any.
            overridable_fields: the fields of `model` that come from `config` even if `init` is set.

        Returns:
            The setup, whose `experiment` has the global batch size and `trainer.steps` set.

        Raises:
            ValueError: `config` is invalid, or has a `model.*` override that `init` would discard.
            OSError: the data set or the initial model cannot be read.
        """
        with propagate_errors():
            experiment: Any = cls.parse_config(config)
            init: Any = cls.bundle_class.load(experiment.init) if experiment.init else None
            if init:
                overrides = {name: getattr(experiment.model, name) for name in overridable_fields}
                architecture = replace(init.architecture, **overrides)
                _check_model_overrides(experiment.model, architecture, experiment.init)
                experiment = cls.inherit_config(replace(experiment, model=architecture), init)

        dataset, dataset_size = cls.open_dataset(experiment)
        batch_size, trainer_config = scale_to_devices(
            experiment.trainer,
            cls.batch_defaults,
            global_size=getattr(experiment.data, cls.global_size_field),
            device_size=getattr(experiment.data, cls.device_size_field),
            resumed_size=resumed_size,
            dataset_size=dataset_size,
            device_count=device_count,
        )
        data_config = replace(experiment.data, **{cls.global_size_field: batch_size})
        return cls(replace(experiment, data=data_config, trainer=trainer_config), init, dataset, device_count)

    @classmethod
    def build_task(cls, config: Mapping[str, Any], device_count: int) -> tuple[TaskT, TrainerConfig]:
        """Builds the task that `run` would train.

        Args:
            config: the fields of the model's `ExperimentConfig`, as nested mappings.
            device_count: the number of devices over all hosts. They need not exist.

        Returns:
            The task, and the trainer's config with its schedule scaled to the batch size.
        """
        setup = cls.resolve(config, device_count)
        return setup.create_task(), setup._trainer_config

    @classmethod
    def run(cls, config: Mapping[str, Any], workdir: Path | str) -> dict[str, float]:
        """Trains, or resumes, and writes the final model to `workdir`.

        Args:
            config: the fields of the model's `ExperimentConfig`, as nested mappings.
            workdir: the run directory, local or `gs://`.

        Returns:
            The final model's validation metrics on the first host, and an empty dict on the others.

        Raises:
            ValueError: `config` is invalid, or `workdir` is locked or contains another run.
            OSError: an input cannot be read, or `workdir` cannot be written.
        """
        workdir = parse_path(workdir)
        resumed_size = read_resumed_value(workdir, f"data.{cls.global_size_field}")
        setup = cls.resolve(config, jax.device_count(), resumed_size)
        with lock_workdir(workdir, setup.build_signature()):
            setup.save_inputs(workdir)
            task, trainer_config = setup.create_task(), setup._trainer_config
            del setup  # frees the data set's index
            progress = trainer.train(task, trainer_config, workdir)
            metrics = cls.finalize_model(task, progress, workdir)
        if jax.process_index() == 0:
            # Commands enable INFO for the model packages only.
            logging.getLogger(cls.__module__).info(
                "%s: step %d of %d (%.1f minutes), validation %s",
                *(workdir / FILE_NAME, progress.best_step, progress.step, progress.seconds / 60),
                cls.metrics_format.format_map(metrics),
            )
        return metrics

    @property
    def _trainer_config(self) -> TrainerConfig:
        experiment: Any = self.experiment
        return experiment.trainer

    @staticmethod
    @abstractmethod
    def parse_config(config: Mapping[str, Any]) -> ConfigT:
        """Validates `config` and converts it to the config dataclass."""

    @staticmethod
    def inherit_config(experiment: ConfigT, init: BundleT) -> ConfigT:
        """Returns `experiment` with any values outside `model` that it takes from `init`."""
        return experiment

    @staticmethod
    @abstractmethod
    def open_dataset(experiment: ConfigT) -> tuple[DatasetT, int]:
        """Returns the data set, and an estimate of its training set's size in the unit of the batch size."""

    @abstractmethod
    def build_signature(self) -> dict[str, Any]:
        """Returns the values that must be unchanged for the run to resume."""

    def save_inputs(self, workdir: Path) -> None:  # noqa: B027
        """Writes any derived inputs that the run directory must record."""

    @abstractmethod
    def create_task(self) -> TaskT:
        """Prepares the samples that are not cached, and returns the task."""

    @staticmethod
    @abstractmethod
    def finalize_model(task: TaskT, progress: TrainingProgress, workdir: Path) -> dict[str, float]:
        """Post-processes the best model in `workdir`. Returns its metrics on the first host, else {}."""


def _check_model_overrides(configured: Any, architecture: Any, init_path: str) -> None:
    """Raises if a value of `configured` differs both from its default and from the initial `architecture`."""
    default_values, initial_values = flatten_config(type(configured)()), flatten_config(architecture)
    for key, value in flatten_config(configured).items():
        if value not in (default_values[key], initial_values[key]):
            raise ValueError(
                f"model.{key} is {value!r}, but init={init_path} fixes it at {initial_values[key]!r}; "
                "set it to that value, or train without init"
            )
