"""Times the training steps, and averages their scalars over each logging interval."""

import math
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from core_jax.backend.policy import get_policy
from core_jax.training.checkpoints import TrainingProgress

EXAMPLE_COUNT = "example_count"  # a scalar of the loss: the examples in the global batch, without padding
_ACCELERATOR_STEPS_IN_FLIGHT = 8


class StepTimer:
    """Advances `progress`, and limits how many steps the host dispatches ahead of the devices.

    Scalars are summed on the device, so a logging interval costs one transfer.
    """

    def __init__(self, progress: TrainingProgress, step_count: int, time_limit_minutes: float) -> None:
        self._progress, self._step_count = progress, step_count
        self._time_limit = 60 * time_limit_minutes or math.inf
        self._origin = time.monotonic() - progress.seconds
        self._max_in_flight = 1 if get_policy().is_cpu else _ACCELERATOR_STEPS_IN_FLIGHT
        self._names: list[str] = []
        self.start_interval()

    def start_interval(self) -> None:
        self._start_time, self._start_step = time.monotonic(), self._progress.step
        self._progress.seconds = self._start_time - self._origin
        self._start_fraction = self.get_completed_fraction()
        self._row_count, self._input_wait_seconds = 0, 0.0
        self._running_sums: deque[Array] = deque()  # one for each step in flight

    def get_completed_fraction(self, step_offset: float = 0.0) -> float:
        """Returns the used fraction of the step count or of the time limit, whichever is larger."""
        step_fraction = (self._progress.step + step_offset) / self._step_count
        return max(step_fraction, self._progress.seconds / self._time_limit)

    def wait_for_batch(self, batches: Iterator[Any]) -> Any:
        start_time = time.monotonic()
        batch = next(batches)
        self._input_wait_seconds += time.monotonic() - start_time
        self._row_count += jax.tree.leaves(batch)[0].shape[0]
        return batch

    def record_step(self, scalars: dict[str, Array]) -> None:
        self._names = sorted(scalars)
        sums = self._running_sums
        sums.append(_add_scalars(sums[-1] if sums else None, [scalars[name] for name in self._names]))
        if len(sums) > self._max_in_flight:
            sums.popleft().block_until_ready()
        self._progress.step += 1
        self._progress.seconds = time.monotonic() - self._origin

    def finish_interval(self) -> tuple[float, float, dict[str, float]]:
        """Waits for steps in flight. Returns the completed fraction, remaining seconds and mean scalars."""
        sums = dict(zip(self._names, jax.device_get(self._running_sums[-1]).tolist(), strict=True))
        seconds = time.monotonic() - self._start_time
        fraction = min(self.get_completed_fraction(), 1.0)
        example_count = sums.pop(EXAMPLE_COUNT, self._row_count)
        means = {name: total / (self._progress.step - self._start_step) for name, total in sums.items()}
        means |= {"per_second": example_count / seconds, "input_wait": self._input_wait_seconds / seconds}
        run_seconds = seconds / max(fraction - self._start_fraction, 1e-9)  # at this interval's speed
        self.start_interval()
        return fraction, (1 - fraction) * run_seconds, means


@jax.jit
def _add_scalars(sums: Array | None, scalars: list[Array]) -> Array:
    values = jnp.stack([jnp.mean(scalar, dtype=jnp.float32) for scalar in scalars])
    return values if sums is None else sums + values
