"""Orbax's checkpoint manager, configured for a single process and one-line error messages."""

import functools
import logging
import os
import sys
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp
from etils import epath

from core_jax.io.atomic_write import DISK_FULL_ERRNOS
from core_jax.io.storage import is_remote

_MAX_TO_KEEP = 2


class SingleProcessManager(ocp.CheckpointManager):  # type: ignore[misc]
    """A synchronous manager that never communicates with other processes, so any thread may call it."""

    def __init__(self, directory: Path) -> None:
        process_options = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
        if not is_remote(directory):  # gcsfs would create a missing bucket, and `resolve` corrupts a URL
            directory = directory.resolve()
            directory.mkdir(parents=True, exist_ok=True)
        _finish_interrupted_removals(epath.Path(directory))
        _filter_duplicate_errors()
        super().__init__(
            directory,
            options=ocp.CheckpointManagerOptions(
                max_to_keep=_MAX_TO_KEEP,
                create=False,
                cleanup_tmp_directories=True,
                enable_async_checkpointing=False,
                multiprocessing_options=process_options,
            ),
            item_handlers={
                "state": ocp.StandardCheckpointHandler(multiprocessing_options=process_options),
                "position": ocp.JsonCheckpointHandler(multiprocessing_options=process_options),
            },
        )

    def reached_preemption(self, step: int) -> bool:
        """Orbax would report `step` to JAX's preemption protocol, after the loop has reported later ones."""
        return False


def summarize_error(error: Exception) -> str:
    """Returns a one-line summary of `error`, since TensorStore's messages can be pages long."""
    return _find_disk_space_error(str(error)) or " ".join(str(error).split())[:120]


def _find_disk_space_error(message: str) -> str | None:
    return next((text for text in map(os.strerror, DISK_FULL_ERRNOS) if text in message), None)


def _finish_interrupted_removals(directory: epath.Path) -> None:
    """A kill may leave an old checkpoint partially removed, which Orbax would warn of."""
    step_directories = [path for path in directory.glob("*") if path.name.isdecimal()]
    for path in sorted(step_directories, key=lambda path: int(path.name))[:-_MAX_TO_KEEP]:
        if not (path / "_CHECKPOINT_METADATA").exists():
            path.rmtree()


@functools.cache
def _filter_duplicate_errors() -> None:
    """Drops the tracebacks that background threads print for a full disk, which `save` also raises.

    The filters stay installed, because those threads outlive the failed call.
    """

    def keep_record(record: logging.LogRecord) -> bool:
        return not _find_disk_space_error(f"{record.getMessage()} {record.exc_info}")

    def report_unraisable(report: Any) -> None:
        # TensorStore reports this for each array whose write ends after Orbax has closed its event loop.
        if report.object is not None or str(report.exc_value) != "Event loop is closed":
            original_hook(report)

    for name in "absl", "asyncio":
        logging.getLogger(name).addFilter(keep_record)
    original_hook, sys.unraisablehook = sys.unraisablehook, report_unraisable
