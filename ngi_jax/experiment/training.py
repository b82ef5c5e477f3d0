"""Runs the whole experiment: tunes each arm, trains its seeds and the ablations, and writes the results."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import jax

from core_jax.config import build_config
from core_jax.experiment.display import format_markdown_table, format_sections, write_results
from core_jax.io.storage import is_remote
from core_jax.training.trainer import Task, TrainerConfig
from ngi_jax import training
from ngi_jax.experiment import display
from ngi_jax.experiment.arms import SEARCHES, ArmOptions
from ngi_jax.experiment.plan import ABLATIONS, ARMS, COMPARISONS, DEFAULT_ARM, Overrides, StudyConfig
from ngi_jax.experiment.runs import RunResult, RunStore

logger = logging.getLogger(__name__)


def build_task(config: Mapping[str, Any], device_count: int) -> tuple[Task, TrainerConfig]:
    """Builds the task of the config's own method, for `device_count` devices."""
    return training.build_task(_split_config(config)[0], device_count)


def run(config: Mapping[str, Any], workdir: Path) -> None:
    """Runs or resumes the experiment, and writes `results.md` and `results.png` in `workdir`.

    Raises:
        ValueError: `config` is invalid or has changed, `workdir` is remote, or there are several hosts.
    """
    base_config, study = _split_config(config)
    if is_remote(workdir) or jax.process_count() > 1:
        raise ValueError(
            "the language-shift experiment needs a local workdir and one process for each run; to use "
            "several devices or hosts, start the same command once for each, on a shared file system"
        )
    store = RunStore(base_config, workdir, ArmOptions(beam=study.beam, n_best=study.n_best))
    tuned_arms, tuning_rows = _tune_arms(store, study)
    results = _complete_seeds(store, tuned_arms, study.seeds)
    rows = {
        (arm, search): (arm + suffix, [result.arms[search] for result in results[arm]])
        for arm in ARMS
        for search, suffix in SEARCHES.items()
    }
    pairs = [
        (f"{rows[row][0]} against {rows[baseline][0]}", rows[row][1], rows[baseline][1])
        for row, baseline in COMPARISONS
    ]
    sections = {
        "Test error rates, %": display.format_results(list(rows.values())),
        "Paired differences": display.format_differences(pairs),
        "Source validation CER by training step, %": display.format_learning_curves(
            {arm: [result.learning_curve for result in seeds] for arm, seeds in results.items()}
        ),
        "Tuning: validation CER, %": format_markdown_table(tuning_rows),
    }
    if study.ablation_seeds:
        variants = {name: {**tuned_arms[DEFAULT_ARM], **overrides} for name, overrides in ABLATIONS.items()}
        ablations = _complete_seeds(store, variants, study.ablation_seeds)
        sections["Ablations, against the default"] = display.format_differences(
            [
                (
                    name + SEARCHES[search],
                    [result.arms[search] for result in seeds],
                    rows[DEFAULT_ARM, search][1][: len(seeds)],
                )
                for search in ("none", "loop")
                for name, seeds in ablations.items()
            ]
        )
    write_results(workdir, format_sections(sections), partial(display.plot_results, list(rows.values())))
    logger.info("the results are in %s and results.png", workdir / "results.md")


def _split_config(config: Mapping[str, Any]) -> tuple[dict[str, Any], StudyConfig]:
    """Returns the config of an ordinary run, and the `study` section."""
    base_config = {**config, "package": "ngi_jax"}
    study = build_config(StudyConfig, base_config.pop("study", {}))
    if not base_config["data"]["split"]:
        raise ValueError("data.split must be set for the language-shift experiment, got ''")
    return base_config, study


def _complete_seeds[KeyT](
    store: RunStore, variants: Mapping[KeyT, Overrides], seed_count: int
) -> dict[KeyT, list[RunResult]]:
    """Returns each variant's results, in the order of the seeds."""
    first_seed = store.config["trainer"]["seed"]
    results = store.complete_runs(
        [
            {**overrides, "trainer.seed": first_seed + seed}
            for seed in range(seed_count)
            for overrides in variants.values()
        ]
    )
    return {name: results[index :: len(variants)] for index, name in enumerate(variants)}


def _tune_arms(store: RunStore, study: StudyConfig) -> tuple[dict[str, Overrides], list[dict[str, str]]]:
    """Tunes one key at a time, on the first seed, by the sum of the source and target validation CER.

    Each CER is the mean over the LM fusion modes, since the same run is reported with all of them.

    Returns:
        The best overrides of each arm, and a table row for each candidate.
    """
    candidates = {arm: study.list_candidates(arm) for arm in ARMS}
    best: dict[str, Overrides] = {
        arm: {**ARMS[arm], **{key: values[0] for key, values in candidates[arm].items()}} for arm in ARMS
    }
    schedule = {"trainer.steps": study.tuning_steps} if study.tuning_steps else {}
    rows = []
    for key in candidates[DEFAULT_ARM]:
        variants = {
            (arm, value): {**best[arm], key: value} for arm in ARMS for value in candidates[arm].get(key, ())
        }
        lowest_errors: dict[str, float] = {}
        tuning_runs = {name: {**overrides, **schedule} for name, overrides in variants.items()}
        for (arm, value), (result,) in _complete_seeds(store, tuning_runs, 1).items():
            source = fmean(scores.source.validation_cer for scores in result.arms.values())
            target = fmean(scores.target.validation_cer for scores in result.arms.values())
            if source + target < lowest_errors.get(arm, float("inf")):
                lowest_errors[arm], best[arm] = source + target, variants[arm, value]
            rows.append(
                {
                    "Arm": arm,
                    "Override": f"`{key}={value}`",
                    "Source": f"{100 * source:.1f}",
                    "Target": f"{100 * target:.1f}",
                }
            )
    return best, rows
