"""Trains every arm from every seed, each in a subdirectory of the work directory, and writes the results."""

import logging
import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import jax

from core_jax.config import build_config
from core_jax.experiment.display import write_results
from core_jax.io.storage import describe_remote_errors, parse_path
from core_jax.training import trainer
from core_jax.training.checkpoints import TrainingProgress
from core_jax.training.preemption import run_on_first_process
from core_jax.training.workdir import lock_workdir, read_resumed_value
from gap_jax.bundle import ModelBundle
from gap_jax.data.dataset import load_evaluation_tables
from gap_jax.experiment import report
from gap_jax.experiment.arms import ArmTask, StudyConfig
from gap_jax.experiment.evaluation import evaluate_runs
from gap_jax.experiment.record import RECORD_FILENAME, get_model_path, write_record
from gap_jax.training import RunSetup, resolve_setup

_MAX_TEST_TABLES = 3000  # evenly spaced; evaluation keeps them in memory

logger = logging.getLogger(__name__)


def build_task(config: Mapping[str, Any], device_count: int) -> tuple[ArmTask, trainer.TrainerConfig]:
    """Builds the first run's task for `device_count` devices. Every run has the same training step."""
    setup = _resolve_setup(config, device_count)
    return ArmTask(setup.create_task(), _parse_study(config)), setup.experiment.trainer


def run(config: Mapping[str, Any], workdir: Path) -> None:
    """Trains, or resumes, all runs in turn, and saves each run's model at `get_model_path`.

    It then scores them on the test split of `data.path`, and writes `results.md` and `results.png`.

    `trainer.minutes` is divided between the runs. Unless `trainer.patience` is set, only the first run is
    limited by time, and the others take the same number of steps.
    """
    workdir, study = parse_path(workdir), _parse_study(config)
    run_on_first_process(partial(_check_resumable, workdir))
    resumed_size = read_resumed_value(workdir / f"{study.arms[0]}-0", "data.batch_boxes")
    setup = _resolve_setup(config, jax.device_count(), resumed_size)
    experiment, signature = setup.experiment, setup.build_signature()
    runs = list(product(range(study.seeds), study.arms))
    trainer_config = replace(experiment.trainer, minutes=experiment.trainer.minutes / len(runs))
    progress_by_run: dict[str, TrainingProgress] = {}

    with ExitStack() as stack:
        for seed, arm in runs:
            stack.enter_context(lock_workdir(workdir / f"{arm}-{seed}", signature))
        task = ArmTask(setup.create_task(), study)
        run_on_first_process(
            partial(write_record, workdir, experiment, study, progress_by_run, finished=False)
        )
        for seed, arm in runs:
            name = f"{arm}-{seed}"
            logger.info("run %d of %d: %s", len(progress_by_run) + 1, len(runs), name)
            progress_by_run[name] = trainer.train(task.select_run(arm, seed), trainer_config, workdir / name)
            run_on_first_process(partial(_copy_model, workdir / name, get_model_path(workdir, arm, seed)))
            if trainer_config.minutes and not trainer_config.patience:
                trainer_config = replace(trainer_config, minutes=0.0, steps=progress_by_run[name].step)
        run_on_first_process(
            partial(write_record, workdir, experiment, study, progress_by_run, finished=True)
        )
    run_on_first_process(partial(_write_report, workdir, setup))
    logger.info("the results are in %s and results.png", workdir / "results.md")


def _parse_study(config: Mapping[str, Any]) -> StudyConfig:
    return build_config(StudyConfig, config.get("study", {}))


def _write_report(workdir: Path, setup: RunSetup) -> None:
    path = setup.experiment.data.path
    tables = load_evaluation_tables(Path(path)) if path else setup.dataset.validation
    results = evaluate_runs(workdir, tables[:: math.ceil(len(tables) / _MAX_TEST_TABLES)])
    write_results(workdir, report.format_markdown(results), partial(report.plot_errors, results))


def _resolve_setup(config: Mapping[str, Any], device_count: int, resumed_size: int | None = None) -> RunSetup:
    """Takes `model.pointer_prior` from `config` even with `init`, because the pointer is reinitialized."""
    config = {key: value for key, value in config.items() if key != "study"}
    return resolve_setup(config, device_count, resumed_size, overridable_fields=["pointer_prior"])


def _check_resumable(workdir: Path) -> None:
    with describe_remote_errors(workdir):
        has_record, has_runs = (workdir / RECORD_FILENAME).exists(), any(workdir.glob("*-0"))
    if has_record and not has_runs:
        raise ValueError(
            f"{workdir} already contains an experiment but no run directories to resume; use a new directory"
        )


def _copy_model(run_directory: Path, destination: Path) -> None:
    ModelBundle.load(run_directory).save(destination)
