"""The experiment's plan and resumption. A stub replaces training and decoding."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from core_jax.training.config_file import load_config
from core_jax.training.metric_logger import MetricLogger
from core_jax.training.workdir import lock_workdir
from ngi_jax.experiment import display, runs, training
from ngi_jax.experiment.arms import Arm, DomainScore
from ngi_jax.model.search import SearchConfig
from ngi_jax.training import resolve_setup

STUDY = {"seeds": 2, "ngram_noise": (0.02, 0.25), "teacher_errors": (0.1, 0.2)}
RUN_COUNT = 10 + 4 + 6  # tuning, the second seed, and the ablations


@pytest.fixture
def config(tiny_config, tiny_data):
    overrides = {"data.path": str(tiny_data), "data.split": "lexicon"}
    return load_config(tiny_config, overrides).to_dict() | {"study": STUDY}


@pytest.fixture
def trained_names(monkeypatch):
    """Installs a stub whose best noise is 0.25 on validation rows, and 0.02 on test rows."""
    names = []

    def train(config, directory):
        with lock_workdir(directory, resolve_setup(config, 1).build_signature()):
            (directory / "checkpoints/2").mkdir(parents=True, exist_ok=True)
            with closing(MetricLogger(directory, 0, "images")) as logger:
                logger.log_validation(2, {"cer": 0.2 + 0.1 * config["trainer"]["seed"]}, True)
            names.append(directory.name)

    def evaluate(directories, options):
        settings = json.loads((directories[0] / "settings.json").read_text())
        is_noisy = settings["loss.ngram_noise"] == 0.25
        counts = [[[1 + is_noisy, 10], [1, 1]]] * 3
        validation_cer = 0.5 - 0.1 * is_noisy - settings["loss.teacher_errors"]
        score = DomainScore(counts, [True, False, False], validation_cer, SearchConfig(), 0.001)
        text_only_score = replace(score, error_counts=[[[4 - is_noisy, 10], [1, 1]]] * 3)
        return [Arm(search, score, score, text_only_score) for search in options.searches]

    monkeypatch.setattr(runs.training, "run", train)
    monkeypatch.setattr(runs, "evaluate_arms", evaluate)
    monkeypatch.setattr(runs.jax, "clear_caches", lambda: None)
    return names


def test_arms_are_tuned_on_validation_rows_and_each_run_is_trained_once(config, trained_names, tmp_path):
    training.run(config, tmp_path)
    assert len(trained_names) == len(set(trained_names)) == RUN_COUNT
    assert "ngram_noise=0.25,teacher_errors=0.2,method=published,seed=1" in trained_names
    results = (tmp_path / "results.md").read_text("utf-8")
    assert "| NGI against WAN | +10.0 ± 0.0 (+100%) | +10.0 ± 0.0 (+100%) | -10.0 ± 0.0 (-25%) |" in results
    assert "| No noise + LM in the loop | -10.0 ± 0.0 (-50%) |" in results
    assert "| Arm | 2 |\n|---|---|\n| WAN | 25.0 |" in results
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")

    training.run(config, tmp_path)
    assert len(trained_names) == RUN_COUNT and (tmp_path / "results.md").read_text("utf-8") == results
    with pytest.raises(ValueError, match=r"trainer\.steps was 2"):
        training.run(config | {"trainer": config["trainer"] | {"steps": 3}}, tmp_path)


def test_tuning_steps_apply_only_to_the_tuning_runs(config, trained_names, tmp_path):
    training.run(config | {"study": STUDY | {"tuning_steps": 1, "seeds": 1, "ablation_seeds": 0}}, tmp_path)
    settings = [json.loads((tmp_path / name / "settings.json").read_text()) for name in trained_names]
    assert [values["trainer.steps"] for values in settings] == [1] * 10 + [2] * 4
    assert {values["loss.teacher_errors"] for values in settings[10:]} == {0.2}


def test_a_long_learning_curve_is_subsampled_up_to_its_last_step():
    curve = {step: 1 / step for step in range(1, 26)}
    header, _, row = display.format_learning_curves({"WAN": [curve]}).splitlines()
    assert header == "| Arm | 1 | 4 | 7 | 10 | 13 | 16 | 19 | 22 | 25 |" and row.endswith("| 4.0 |")


def test_a_locked_run_is_left_to_its_process_and_waited_for(config, trained_names, tmp_path, monkeypatch):
    store = runs.RunStore(training._split_config(config)[0], tmp_path, training.ArmOptions())
    train, first_started, second_finished = runs.training.run, threading.Event(), threading.Event()

    def train_in_order(config, directory):
        if directory.name == "seed=0":
            first_started.set()
            assert second_finished.wait(30)
        train(config, directory)
        second_finished.set()

    monkeypatch.setattr(runs.training, "run", train_in_order)
    with ThreadPoolExecutor(1) as executor:
        other_results = executor.submit(store.complete_runs, [{"trainer.seed": 0}])
        assert first_started.wait(30)
        results = store.complete_runs([{"trainer.seed": 0}, {"trainer.seed": 1}])
    assert trained_names == ["seed=1", "seed=0"] and results[:1] == other_results.result()


@pytest.mark.parametrize(
    "study", [{"seeds": 0}, {"ablation_seeds": 4}, {"ngram_noise": 0.25}, {"tuning_steps": -1}]
)
def test_an_invalid_study_is_rejected(config, study, tmp_path):
    with pytest.raises(ValueError, match=rf"study\.{next(iter(study))} must be"):
        training.run(config | {"study": study}, tmp_path)
