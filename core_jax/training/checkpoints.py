"""Stores a run's latest Orbax checkpoints, and keeps its best model file consistent with them."""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

from core_jax.io.atomic_write import PARTIAL_PREFIX, write_atomically
from core_jax.io.model_file import FILE_NAME
from core_jax.io.storage import describe_remote_errors
from core_jax.training.orbax_manager import SingleProcessManager, summarize_error
from core_jax.training.preemption import broadcast_from_first_process, run_on_first_process

DIRECTORY_NAME = "checkpoints"


@dataclass
class TrainingProgress:
    """The progress of a run. The batches and all random keys are functions of `step`.

    Attributes:
        step: the number of completed steps.
        seconds: the training time, summed over resumed runs.
        best_error: the lowest validation error, or None before the first validation.
        best_step: the step at which `best_error` was measured.
        finished: whether the run has reached its step count, time limit or early-stopping criterion.
    """

    step: int = 0
    seconds: float = 0.0
    best_error: float | None = None
    best_step: int = 0
    finished: bool = False


def check_finite(tree: Any, subject: str, step: int) -> None:
    """Raises if a host array in `tree` contains NaN or infinity. `subject` is "loss is" or "weights are"."""
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        raise ValueError(
            f"the {subject} no longer finite by step {step}; the best model and the checkpoints are "
            "intact. Restart in a new directory with a lower trainer.optimiser.learning_rate"
        )


class CheckpointStore:
    """Saves checkpoints in a background thread of process 0, which has a full replica of the state.

    A new best model is staged under a temporary name until the checkpoint that records it is committed.
    After a kill at any point, the resumed run can therefore publish the model that its checkpoint refers to.

    Every process must call every method. A failed write is raised by the next call.
    """

    def __init__(self, workdir: Path) -> None:
        self._workdir, self._directory = workdir, workdir / DIRECTORY_NAME
        self._manager: Any = None
        self._executor = ThreadPoolExecutor(1, "checkpoint-writer")
        self._pending_write: Future[None] | None = None
        run_on_first_process(self._open_manager)

    def restore(self, state_spec: Any) -> tuple[Any | None, TrainingProgress]:
        """Returns the latest state (host arrays shaped as `state_spec`; None if new) and the progress."""
        state = jax.tree.map(lambda spec: np.zeros(spec.shape, spec.dtype), state_spec)

        def read_latest() -> dict[str, Any]:
            nonlocal state
            progress = TrainingProgress()
            if (step := self._manager.latest_step()) is not None:
                state, progress = self._read(step, state)
            self._publish_model(progress.best_step)
            return asdict(progress)

        progress = TrainingProgress(**broadcast_from_first_process(read_latest))
        if not progress.step:
            return None, progress
        return multihost_utils.broadcast_one_to_all(state) if jax.process_count() > 1 else state, progress

    def save(
        self,
        state: Any,
        progress: TrainingProgress,
        export: Callable[[Path], None] | None = None,
        skip_if_busy: bool = False,
    ) -> None:
        """Starts saving a copy of `state`, whose buffers the caller may then donate.

        Args:
            state: replicated device arrays.
            progress: the run's progress at `state`.
            export: writes the model, if this step's is the best so far. It runs in the calling thread.
            skip_if_busy: skip the save, instead of waiting, if the previous checkpoint is being written.
        """

        def start_write() -> None:
            if skip_if_busy and self._pending_write and not self._pending_write.done():
                return
            self._finish_write()
            model_bytes = None
            if export:
                with self._describe_failure(progress.step), tempfile.TemporaryDirectory() as directory:
                    export(path := Path(directory, f"best.{FILE_NAME}"))
                    model_bytes = path.read_bytes()
            snapshot = _copy_arrays(jax.tree.map(lambda array: array.addressable_data(0), state))
            self._pending_write = self._executor.submit(self._write, snapshot, replace(progress), model_bytes)

        run_on_first_process(start_write)

    def wait_until_saved(self) -> None:
        run_on_first_process(self._finish_write)

    def close(self) -> None:
        """Waits for the write in progress. Its error replaces any later one, which it may have caused."""
        try:
            self._finish_write()
        finally:
            self._executor.shutdown(wait=False)
        if self._manager:
            self._manager.close()

    def _open_manager(self) -> None:
        with describe_remote_errors(self._workdir):
            self._manager = SingleProcessManager(self._directory)

    def _read(self, step: int, template: Any) -> tuple[Any, TrainingProgress]:
        items = ocp.args.Composite(state=ocp.args.StandardRestore(template), position=ocp.args.JsonRestore())
        try:
            restored = self._manager.restore(step, args=items)
            if jax.tree.map(np.shape, restored["state"]) != jax.tree.map(np.shape, template):
                raise ValueError("the shapes of its arrays differ")
            return restored["state"], TrainingProgress(**restored["position"])
        except Exception as error:  # Orbax and TensorStore raise many types, including `Exception`
            earlier_steps = [saved_step for saved_step in self._manager.all_steps() if saved_step < step]
            raise ValueError(
                f"{self._directory / str(step)}: the checkpoint is corrupt or has another architecture "
                f"({summarize_error(error)}); "
                + (
                    f"remove it to resume from step {max(earlier_steps)}"
                    if earlier_steps
                    else "use a new directory"
                )
            ) from error

    def _write(self, snapshot: Any, progress: TrainingProgress, model_bytes: bytes | None) -> None:
        state = jax.device_get(snapshot)
        check_finite(state, "weights are", progress.step)  # a step's loss is computed before its update
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(state), position=ocp.args.JsonSave(asdict(progress))
        )
        with self._describe_failure(progress.step):
            if model_bytes is not None:
                with write_atomically(self._get_staged_path(progress.step)) as temporary:
                    temporary.write_bytes(model_bytes)
            self._manager.save(progress.step, args=items, force=True)
            if model_bytes is not None:
                self._publish_model(progress.best_step)

    def _finish_write(self) -> None:
        write, self._pending_write = self._pending_write, None
        if write:
            write.result()

    @contextmanager
    def _describe_failure(self, step: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise OSError(
                f"{self._workdir}: step {step} could not be saved ({summarize_error(error)}); earlier "
                "checkpoints are intact, and the same command resumes the run"
            ) from error

    def _get_staged_path(self, step: int | str) -> Path:
        return self._workdir / f".step-{step}.{FILE_NAME}"

    def _publish_model(self, best_step: int) -> None:
        """Publishes the model of `best_step` if it is still staged, and deletes stale temporary files."""
        if (staged := self._get_staged_path(best_step)).exists():
            with write_atomically(self._workdir / FILE_NAME) as temporary:
                temporary.write_bytes(staged.read_bytes())
        for pattern in self._get_staged_path("*").name, f"{PARTIAL_PREFIX}*{FILE_NAME}":
            for path in self._workdir.glob(pattern):
                path.unlink()


@jax.jit
def _copy_arrays(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, tree)
