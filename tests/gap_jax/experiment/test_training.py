"""The comparison of pointer losses, from its config to its report."""

import json
import shutil
import signal
from copy import deepcopy

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from core_jax.io.storage import parse_path
from core_jax.training.checkpoints import TrainingProgress
from core_jax.training.metric_logger import MetricLogger
from gap_jax.bundle import ModelBundle
from gap_jax.data.render import render_table
from gap_jax.experiment import arms, report, training
from gap_jax.experiment.evaluation import DISTANCE_TITLE, evaluate_runs
from gap_jax.experiment.record import RECORD_FILENAME, get_model_path
from gap_jax.model.objective import PointerLoss
from tests.core_jax.io.fake_gcs import BUCKET, install_fake_gcs

ARM_NAMES = "cross-entropy", "gap"


@pytest.fixture(scope="module")
def compilation_cache_directory(tmp_path_factory):
    """Enables JAX's persistent cache, as the training commands do."""
    directory, previous = tmp_path_factory.mktemp("compiled"), jax.config.jax_compilation_cache_dir
    compilation_cache.set_cache_dir(str(directory))
    compilation_cache.reset_cache()
    yield directory
    compilation_cache.set_cache_dir(previous)
    compilation_cache.reset_cache()


@pytest.fixture(scope="module")
def config(tiny_settings, tiny_experiment, tiny_params, tmp_path_factory):
    init_path = tmp_path_factory.mktemp("init") / "model.safetensors"
    ModelBundle(tiny_experiment.model, tiny_params).save(init_path)
    return tiny_settings | {"init": str(init_path), "study": {"seeds": 2, "arms": ARM_NAMES}}


@pytest.fixture(scope="module")
def finished_directory(config, compilation_cache_directory, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("experiment")
    training.run(config, workdir)
    return workdir


@pytest.fixture
def skip_report(monkeypatch):
    monkeypatch.setattr(training, "_write_report", lambda *_: None)


def load_params(workdir, arm, seed):
    return ModelBundle.load(get_model_path(workdir, arm, seed)).params


def test_the_arms_of_a_seed_share_their_initial_weights(finished_directory):
    record = json.loads((finished_directory / RECORD_FILENAME).read_text())
    assert (record["steps"], record["finished"], len(record["runs"])) == (4, True, 4)
    gap, cross_entropy, other_seed = (
        load_params(finished_directory, *run)["box_pointer"]["kernel"]
        for run in (("gap", 0), ("cross-entropy", 0), ("gap", 1))
    )
    assert 0 < np.abs(gap - cross_entropy).max() < 0.05
    assert np.abs(gap - other_seed).max() > 0.2


def test_the_training_command_writes_the_tables_and_the_plot(finished_directory):
    assert (finished_directory / "results.md").read_text("utf-8").count("| gap |") == 5
    assert (finished_directory / "results.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("arm_names", [("gap",), ("gap", "gap"), ("gap", "focal")])
def test_the_arms_must_be_known_and_distinct(arm_names):
    with pytest.raises(ValueError, match=r"study\.arms must be two or more of cross-entropy"):
        arms.StudyConfig(arms=arm_names)


def test_all_runs_share_one_compiled_step(finished_directory, compilation_cache_directory):
    assert len(list(compilation_cache_directory.glob("*train_step*"))) == 1


def test_the_arms_of_a_seed_share_batches(config):
    task, _ = training.build_task(config, device_count=4)
    first, same_seed, other_seed = (
        task.select_run(*run) for run in (("gap", 0), ("cross-entropy", 0), ("gap", 1))
    )
    np.testing.assert_equal(first.batches(0)[1], same_seed.batches(0)[1])
    assert not np.array_equal(first.batches(0)[1].inputs.bounds, other_seed.batches(0)[1].inputs.bounds)


@pytest.mark.usefixtures("skip_report")
def test_an_interrupted_experiment_resumes_exactly(config, finished_directory, tmp_path, monkeypatch):
    config = deepcopy(config)
    config["study"]["seeds"] = 1
    config["trainer"]["log_every"] = 1
    log_step = MetricLogger.log_training

    def interrupt_second_run(metric_logger, step, *arguments):
        if step == 2 and get_model_path(tmp_path, "cross-entropy", 0).exists():
            signal.raise_signal(signal.SIGINT)
        log_step(metric_logger, step, *arguments)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(MetricLogger, "log_training", interrupt_second_run)
        training.run(config, tmp_path)
    with pytest.raises(ValueError, match="not finished"):
        evaluate_runs(tmp_path, [])
    training.run(config, tmp_path)
    for arm in ARM_NAMES:
        np.testing.assert_equal(load_params(tmp_path, arm, 0), load_params(finished_directory, arm, 0))


@pytest.mark.parametrize(("patience", "expected"), [(0, (0, 3)), (2, (2, 4))])
@pytest.mark.usefixtures("skip_report")
def test_the_time_limit_is_divided_between_the_runs(config, tmp_path, monkeypatch, patience, expected):
    schedules = []

    def train(task, trainer_config, workdir):
        schedules.append((trainer_config.minutes, trainer_config.steps))
        shutil.copy(config["init"], workdir)
        return TrainingProgress(step=3)

    monkeypatch.setattr(training.trainer, "train", train)
    training.run(config | {"trainer": config["trainer"] | {"minutes": 8, "patience": patience}}, tmp_path)
    assert schedules == [(2, 4), expected, expected, expected]


def test_the_work_directory_may_be_in_cloud_storage(config, tmp_path, monkeypatch):
    def train(task, trainer_config, workdir):
        ModelBundle.load(config["init"]).save(workdir / "model.safetensors")
        return TrainingProgress(step=3)

    install_fake_gcs(monkeypatch, tmp_path)
    monkeypatch.setattr(training.trainer, "train", train)
    workdir = parse_path(f"gs://{BUCKET}/experiment")
    training.run(config, workdir)
    assert json.loads((workdir / RECORD_FILENAME).read_text())["finished"]
    assert "| gap |" in (workdir / "results.md").read_text()
    np.testing.assert_equal(load_params(workdir, "gap", 1), ModelBundle.load(config["init"]).params)


def test_a_changed_config_is_rejected(config, finished_directory):
    config = deepcopy(config)
    config["loss"]["gap"]["alpha"] = 4.0
    with pytest.raises(ValueError, match=r"loss\.gap\.alpha was 8\.0"):
        training.run(config, finished_directory)


def test_the_weighted_arms_follow_the_gap_config():
    losses = arms.build_arms(PointerLoss(alpha=4, floor=0.25))
    assert [loss.alpha for loss in losses.values()] == [1, 4, 4, 1, 4]
    with pytest.raises(ValueError, match=r"loss\.gap\.per_tag must be False"):
        arms.build_arms(PointerLoss(per_tag=True))


def test_the_report_needs_only_the_models_and_the_record(
    config, finished_directory, tiny_experiment, tmp_path
):
    for path in finished_directory.glob("*.safetensors"):
        shutil.copy(path, tmp_path)
    shutil.copy(finished_directory / RECORD_FILENAME, tmp_path)
    results = evaluate_runs(tmp_path, [render_table(tiny_experiment.data.render, 99)])
    shares = {arm: runs[0]["Mean share of the gradient on negatives"] for arm, runs in results.items()}
    assert sum(share for (share,), _ in shares["gap"].values()) == pytest.approx(1)
    assert shares["gap"]["d = 1"][0] > shares["cross-entropy"]["d = 1"][0]
    correct_count, box_count = results["gap"][0]["Scores given the true grid"]["Pointer accuracy"]
    assert sum(count for count, _ in results["gap"][0][DISTANCE_TITLE].values()) == box_count - correct_count
    assert report.format_markdown(results).count("| gap − cross-entropy |") == 5
    with pytest.raises(ValueError, match="already contains an experiment"):
        training.run(config, tmp_path)
