"""Binds a run directory to one config, and locks it against concurrent runs."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from core_jax.config import flatten_config
from core_jax.io.atomic_write import write_atomically
from core_jax.io.lease import hold_lease
from core_jax.io.model_file import FILE_NAME
from core_jax.io.storage import describe_remote_errors, is_remote, parse_path
from core_jax.training import checkpoints
from core_jax.training.preemption import broadcast_from_first_process, run_on_first_process

_SIGNATURE_FILE_NAME = "settings.json"
_LOCK_FILE_NAME = ".lock"


def build_run_signature(experiment: Any, ignored_keys: Collection[str], labels: object) -> dict[str, Any]:
    """Builds the values that must be unchanged for a run to resume, which `settings.json` stores.

    Args:
        experiment: the resolved config dataclass.
        ignored_keys: dotted keys that may change, in addition to `trainer.workers` and the intervals.
        labels: a value whose `repr` identifies the data set.

    Returns:
        The config values by dotted key, and a checksum of `labels`.
    """
    values = {
        name: value
        for name, value in flatten_config(experiment).items()
        if name not in (*ignored_keys, "trainer.workers") and not name.endswith("_every")
    }
    return values | {"the labels' checksum": hashlib.sha256(repr(labels).encode()).hexdigest()[:12]}


def read_resumed_value(workdir: Path, name: str) -> Any | None:
    """Returns the stored config value `name` (a dotted key) of the run that would be resumed in `workdir`.

    Returns None for a new run, or if the run does not store `name`. Every process must call this: all get
    process 0's answer, since a network file system may show each host a different state.
    """
    workdir = parse_path(workdir)

    def read_value() -> Any | None:
        return _read_signature(workdir / _SIGNATURE_FILE_NAME).get(name) if _has_checkpoint(workdir) else None

    return broadcast_from_first_process(read_value)


@contextmanager
def lock_workdir(workdir: Path, signature: Mapping[str, Any]) -> Iterator[None]:
    """Locks `workdir` for the duration of the block, and stores the signature of a new run.

    Args:
        workdir: a local or `gs://` directory. It is created if missing.
        signature: the result of `build_run_signature`. It must contain the key `package`.

    Raises:
        ValueError: another run holds the lock, or `workdir` contains results that this run cannot resume.
    """
    workdir, json_signature = parse_path(workdir), json.loads(json.dumps(signature))

    def acquire_lock() -> None:
        is_resuming = _check_resumable(workdir, json_signature)
        try:
            if is_remote(workdir):
                stack.enter_context(hold_lease(workdir / _LOCK_FILE_NAME))
            else:
                workdir.mkdir(parents=True, exist_ok=True)
                stack.enter_context(
                    FileLock(workdir / _LOCK_FILE_NAME, timeout=0)
                )  # released even after a kill
        except Timeout:
            raise ValueError(
                f"{workdir} is in use by a run in progress; stop that run, or use a new directory"
            ) from None
        if not is_resuming:
            with write_atomically(workdir / _SIGNATURE_FILE_NAME) as temporary:
                temporary.write_text(json.dumps(json_signature, indent=1, ensure_ascii=False), "utf-8")

    with ExitStack() as stack:
        run_on_first_process(acquire_lock)
        yield


def _check_resumable(workdir: Path, signature: Mapping[str, Any]) -> bool:
    """Returns whether `workdir` has a checkpoint to resume. Raises if it has another run's results."""
    has_checkpoint, stored_signature = (
        _has_checkpoint(workdir),
        _read_signature(workdir / _SIGNATURE_FILE_NAME),
    )
    if not has_checkpoint:
        if (workdir / FILE_NAME).exists():
            raise ValueError(
                f"{workdir} already holds a model, which training would replace, and no checkpoint to resume "
                "from; use a new directory"
            )
        return False
    if not stored_signature:
        raise ValueError(
            f"{workdir} holds checkpoints but not their {_SIGNATURE_FILE_NAME}; use a new directory"
        )
    for key, stored_value in stored_signature.items():
        if (value := signature.get(key, stored_value)) != stored_value:
            raise ValueError(
                f"{workdir} holds another run ({key} was {stored_value!r} and is now {value!r}); "
                "use a new directory, or the same config to resume"
            )
    return True


def _has_checkpoint(workdir: Path) -> bool:
    # Orbax commits a local checkpoint by renaming it, and a remote one by adding this file.
    commit_marker = "/commit_success.txt" if is_remote(workdir) else ""
    with describe_remote_errors(workdir):
        return any(workdir.glob(f"{checkpoints.DIRECTORY_NAME}/*[0-9]{commit_marker}"))


def _read_signature(path: Path) -> dict[str, Any]:
    try:
        stored_signature = json.loads(path.read_text("utf-8"))
        return {"package": stored_signature["package"], **stored_signature}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is corrupt, or is not a training run's; use a new directory") from None
