"""Trains and scores the experiment's runs, once each. Several processes may share the work."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock, Timeout
from ml_collections import ConfigDict

from core_jax.config import build_config
from core_jax.io.atomic_write import write_atomically
from core_jax.training.metric_logger import read_scalars
from core_jax.training.workdir import lock_workdir, read_resumed_value
from ngi_jax import training
from ngi_jax.experiment.arms import Arm, ArmOptions, evaluate_arms
from ngi_jax.experiment.plan import Overrides

_SCORES_FILENAME = "scores.json"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunResult:
    arms: Mapping[str, Arm]  # by LM fusion mode
    learning_curve: Mapping[int, float]  # the source validation CER by training step


def apply_overrides(config: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    """Returns a copy of `config` with `overrides`."""
    result = ConfigDict(config, type_safe=False)
    result.update_from_flattened_dict(overrides)
    return dict(result.to_dict())


def get_run_name(overrides: Overrides) -> str:
    """Returns a run's directory name. Equal overrides have the same name, so their run is reused."""
    return ",".join(f"{key.rpartition('.')[2]}={value}" for key, value in sorted(overrides.items()))


@dataclass(frozen=True)
class RunStore:
    """The runs of one base config, in subdirectories of `workdir`."""

    config: Mapping[str, Any]
    workdir: Path
    options: ArmOptions

    def complete_runs(self, runs: Sequence[Overrides]) -> list[RunResult]:
        """Returns the result of each run, after training and scoring those that have none.

        Runs that another process has locked are skipped at first, and waited for at the end.
        """
        results: dict[str, RunResult] = {}
        for timeout in (0, -1):
            for overrides in runs:
                if (name := get_run_name(overrides)) not in results:
                    with suppress(Timeout), FileLock(self.workdir / f".{name}.lock", timeout=timeout):
                        results[name] = self._complete_run(overrides, self.workdir / name)
        return [results[get_run_name(overrides)] for overrides in runs]

    def _complete_run(self, overrides: Overrides, directory: Path) -> RunResult:
        config, scores_path = apply_overrides(self.config, overrides), directory / _SCORES_FILENAME
        options = json.loads(json.dumps(asdict(self.options)))
        record = json.loads(scores_path.read_bytes()) if scores_path.exists() else {}
        batch_columns = read_resumed_value(directory, "data.batch_columns")
        signature = training.resolve_setup(config, jax.device_count(), batch_columns).build_signature()
        if record:
            with lock_workdir(directory, signature):  # raises if the config or the labels have changed
                logger.info("%s is trained", directory)
        else:
            logger.info("training %s", directory)
            training.run(config, directory)
        if record.get("options") != options:
            arms = map(asdict, evaluate_arms([directory], self.options))
            record = {"options": options, "arms": dict(zip(self.options.searches, arms, strict=True))}
            with write_atomically(scores_path) as temporary_path:
                temporary_path.write_text(json.dumps(record), "utf-8")
            jax.clear_caches()  # the next run has other executables
        return RunResult(
            {search: build_config(Arm, arm) for search, arm in record["arms"].items()},
            read_scalars(directory).get("valid/cer", {}),
        )
