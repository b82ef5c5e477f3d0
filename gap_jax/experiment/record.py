"""The files that identify an experiment's runs: its record, and each run's model."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax

from core_jax.config import flatten_config
from core_jax.io.atomic_write import write_atomically
from core_jax.io.storage import describe_remote_errors
from core_jax.training.checkpoints import TrainingProgress
from gap_jax.config import ExperimentConfig
from gap_jax.experiment.arms import StudyConfig

RECORD_FILENAME = "runs.json"


def get_model_path(workdir: Path, arm: str, seed: int) -> Path:
    return workdir / f"{arm}-{seed}.safetensors"


def read_finished_record(workdir: Path) -> dict[str, Any]:
    """Returns what `write_record` wrote. Raises `ValueError` if training is not finished."""
    with describe_remote_errors(workdir):
        record: dict[str, Any] = json.loads((workdir / RECORD_FILENAME).read_text("utf-8"))
    if not record["finished"]:
        raise ValueError(f"{workdir}: the runs are not finished; the training command resumes them")
    return record


def write_record(
    workdir: Path,
    experiment: ExperimentConfig,
    study: StudyConfig,
    progress_by_run: Mapping[str, TrainingProgress],
    *,
    finished: bool,
) -> None:
    if not finished and (workdir / RECORD_FILENAME).exists():
        return  # a repeated command must not mark a finished experiment as unfinished
    record = {
        "steps": max((progress.step for progress in progress_by_run.values()), default=0),
        "minutes": sum(progress.seconds for progress in progress_by_run.values()) / 60,
        "finished": finished,
        "device": jax.local_devices()[0].device_kind,
        "settings": flatten_config(experiment),
        "gap": asdict(experiment.loss.gap),
        "study": asdict(study),
        "runs": {
            name: {"steps": progress.step, "best_step": progress.best_step}
            for name, progress in progress_by_run.items()
        },
    }
    with write_atomically(workdir / RECORD_FILENAME) as temporary:
        temporary.write_text(json.dumps(record, indent=1), "utf-8")
