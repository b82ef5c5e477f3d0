"""The training loop, for any task."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import grain
import jax
from jax import Array

from core_jax.backend.policy import get_policy
from core_jax.distributed.mesh import DataParallel
from core_jax.io.storage import parse_path
from core_jax.training.checkpoints import CheckpointStore, TrainingProgress, check_finite
from core_jax.training.input_pipeline import BatchPrefetcher
from core_jax.training.metric_logger import MetricLogger
from core_jax.training.optimiser import OptimizerConfig
from core_jax.training.preemption import PreemptionHandler
from core_jax.training.step import TrainState, TrainStep, get_compiler_options
from core_jax.training.step_timer import StepTimer


@dataclass(frozen=True)
class TrainerConfig:
    """The `trainer` section of a config.

    Attributes:
        steps: the exact step count. If None, it is `base_steps`, scaled to the batch size.
        base_steps: the step count at the model's base batch size.
        minutes: the time limit, or 0 for none. The learning rate schedule is compressed to fit it.
        seed: the seed of the initial parameters, the batches and each step's random key.
        precision: the dtype of the large matmuls. "auto" is bfloat16 on an accelerator, else float32.
        log_every: the logging interval, in steps.
        validate_every: the validation interval, in steps.
        checkpoint_every: the checkpoint interval, in steps.
        patience: the run stops after this many consecutive validations without improvement. 0 disables this.
        workers: the number of processes that build batches. 0 uses a thread, and None chooses by the backend
            and the core count.
        optimiser: the optimizer and its learning rate schedule.
    """

    steps: int | None = None
    base_steps: int = 20_000
    minutes: float = 0.0
    seed: int = 0
    precision: str = "auto"
    log_every: int = 50
    validate_every: int = 1000
    checkpoint_every: int = 500
    patience: int = 0
    workers: int | None = None
    optimiser: OptimizerConfig = OptimizerConfig()

    def __post_init__(self) -> None:
        minimums = dict.fromkeys(
            ("steps", "base_steps", "log_every", "validate_every", "checkpoint_every"), 1
        )
        for name, minimum in (minimums | dict.fromkeys(("minutes", "patience", "workers"), 0)).items():
            if (value := getattr(self, name)) is not None and value < minimum:
                raise ValueError(f"trainer.{name} must be at least {minimum}, got {value}")

    @property
    def step_count(self) -> int:
        return self.base_steps if self.steps is None else self.steps


class Task(Protocol):
    """The interface between the trainer and a model with its data.

    A task may also have `batch_specs`: for each shape of batch, a pytree of `jax.ShapeDtypeStruct` with
    global shapes. These are compiled before the first step. Any other is compiled when it first occurs.
    """

    unit: str  # the plural noun for examples in log lines, such as "images"
    constants: Any  # a pytree of non-trainable arrays that is passed to `loss`

    def initial_params(self, key: Array) -> Any:
        """Returns the initial float32 parameter tree for the random key `key`. It is traced by `jax.jit`."""

    def batches(self, seed: int) -> grain.MapDataset:
        """Creates the training batches.

        Args:
            seed: `TrainerConfig.seed`.

        Returns:
            An unbounded dataset whose item i is this process's shard of the batch of step i: a pytree of
            arrays of shape [local_batch, ...]. It must depend only on `seed` and i, for exact resumption.
        """

    def loss(self, params: Any, constants: Any, batch: Any, key: Array) -> tuple[Array, dict[str, Array]]:
        """Computes the training loss. It is traced by `jax.jit`.

        Args:
            params: the parameter tree, with its hidden kernels cast to the training precision.
            constants: the task's `constants`, replicated on the devices.
            batch: a pytree of arrays of shape [global_batch, ...].
            key: this step's random key.

        Returns:
            The scalar loss, and other scalars to log by name. A scalar `example_count` replaces the batch's
            leading dimension in the throughput.
        """

    def validate(self, params: Any) -> Mapping[str, float]:
        """Evaluates `params` (host arrays) on held-out data. The trainer calls it on every process.

        Returns:
            Metrics by name. The first is the error that selects the best model; lower is better.
        """

    def export(self, params: Any, path: Path) -> None:
        """Writes a model file with `params` (host arrays) to the local `path`. Called on process 0 only."""


def train(
    task: Task, config: TrainerConfig, workdir: Path | str, devices: Sequence[Any] | None = None
) -> TrainingProgress:
    """Trains `task`, resuming from the latest checkpoint in `workdir` if there is one.

    Args:
        task: the model and its data.
        config: the schedule and the optimizer.
        workdir: a local or `gs://` directory for checkpoints, logs and the model with the lowest validation
            error.
        devices: the devices to shard each batch over. Defaults to `jax.devices()`.

    Returns:
        The final step, the training time, and the best validation error with its step.

    Raises:
        SystemExit: SIGINT or SIGTERM was received. A checkpoint is saved first.
        ValueError: the loss or the parameters are not finite, the latest checkpoint is corrupt, or
            `config.minutes` is set in a multi-host run.
        OSError: a checkpoint or a log cannot be written.
    """
    start_time, workdir = time.monotonic(), parse_path(workdir)
    if config.minutes and jax.process_count() > 1:
        raise ValueError(
            f"trainer.minutes must be 0 in a multi-host run, got {config.minutes}; "
            "the hosts share no clock, so set trainer.steps instead"
        )
    sharding = DataParallel.from_devices(devices or jax.devices())
    step = TrainStep(task.loss, config.optimiser, sharding, config.seed, config.precision)
    initialize = jax.jit(task.initial_params, compiler_options=get_compiler_options())
    key = jax.random.key(config.seed)
    state_spec = step.get_abstract_state(  # without weak types, which the initial state lacks
        jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), initialize.eval_shape(key))
    )

    with ExitStack() as stack:
        checkpoints = stack.enter_context(closing(CheckpointStore(workdir)))
        restored_state, progress = checkpoints.restore(state_spec)
        metric_logger = stack.enter_context(closing(MetricLogger(workdir, progress.step, task.unit)))
        if progress.finished:
            metric_logger.log_message(f"already finished at step {progress.step}")
            return progress
        if progress.step:
            metric_logger.log_message(f"resuming from step {progress.step}")

        # The workers start, the parameters are initialized and the step compiles concurrently.
        dataset = task.batches(config.seed)[progress.step :]
        batches = stack.enter_context(closing(BatchPrefetcher(dataset, sharding, config.workers)))
        constants = sharding.replicate(task.constants)
        with ThreadPoolExecutor(1) as executor:
            initial_state = executor.submit(
                lambda: (
                    step.create_initial_state(initialize(key))
                    if restored_state is None
                    else sharding.replicate(restored_state)
                )
            )
            step.precompile(state_spec, constants, getattr(task, "batch_specs", [batches.first_batch_spec]))
        state = initial_state.result()
        batches.wait_until_started()

        preemption, timer = (
            stack.enter_context(PreemptionHandler()),
            StepTimer(progress, config.step_count, config.minutes),
        )
        first_step, should_stop = progress.step + 1, False
        pending_scalars: dict[str, float] = {}
        while not (progress.finished or should_stop):
            learning_rate = config.optimiser.compute_learning_rate(
                timer.get_completed_fraction(step_offset=0.5)
            )
            state, scalars = step(
                state, constants, timer.wait_for_batch(batches), progress.step, learning_rate
            )
            timer.record_step(scalars)
            if progress.step == first_step:
                jax.block_until_ready(scalars)
                pending_scalars["seconds_to_first_step"] = time.monotonic() - start_time
            progress.finished = timer.get_completed_fraction() >= 1

            should_validate, should_save, should_log = (
                progress.finished or progress.step % interval == 0
                for interval in (config.validate_every, config.checkpoint_every, config.log_every)
            )
            should_stop = preemption.should_stop(progress.step)
            if not (should_validate or should_save or should_log or should_stop):
                continue
            fraction, remaining_seconds, means = timer.finish_interval()
            check_finite(means, "loss is", progress.step)
            means |= {"learning_rate": learning_rate, **pending_scalars}
            metric_logger.log_training(progress.step, fraction, remaining_seconds, means)
            pending_scalars.clear()

            export = _validate(task, state, config, progress, metric_logger) if should_validate else None
            if should_validate:
                timer.start_interval()
            if export or should_stop or progress.finished:
                checkpoints.save(state, progress, export)
            elif should_save:  # slow storage must not idle an accelerator
                checkpoints.save(state, progress, skip_if_busy=not get_policy().is_cpu)

        checkpoints.wait_until_saved()
        if preemption.signal:
            metric_logger.log_message(
                f"stopped at step {progress.step}, which is saved; the same command resumes the run"
            )
            raise SystemExit(128 + preemption.signal)
    return progress


def _validate(
    task: Task,
    state: TrainState,
    config: TrainerConfig,
    progress: TrainingProgress,
    metric_logger: MetricLogger,
) -> Callable[[Path], None] | None:
    """Validates, and updates `progress`. If the model is the best so far, returns its export function."""
    params = jax.device_get(state.inference_params)
    check_finite(params, "weights are", progress.step)
    metrics = task.validate(params)
    error = float(next(iter(metrics.values())))
    error = math.inf if math.isnan(error) else error
    is_best = progress.best_error is None or error <= progress.best_error
    if is_best:
        progress.best_error, progress.best_step = error, progress.step
    metric_logger.log_validation(progress.step, metrics, is_best)
    if 0 < config.patience * config.validate_every <= progress.step - progress.best_step:
        metric_logger.log_message(f"stopping early: no improvement in {config.patience} validations")
        progress.finished = True
    return partial(task.export, params) if is_best else None
