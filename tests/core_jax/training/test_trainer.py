import threading
import time
from dataclasses import replace

import grain
import jax
import numpy as np
import pytest

from core_jax.backend.policy import ACCELERATOR, CPU, use_policy
from core_jax.io.model_file import FILE_NAME
from core_jax.training.metric_logger import read_scalars
from core_jax.training.optimiser import OptimizerConfig
from core_jax.training.orbax_manager import SingleProcessManager
from core_jax.training.step import TrainStep
from core_jax.training.trainer import TrainerConfig, train
from tests.core_jax.training.toy import Regression, list_checkpoint_steps

CONFIG = TrainerConfig(
    steps=12, log_every=2, validate_every=3, checkpoint_every=4, optimiser=OptimizerConfig(learning_rate=0.1)
)


@pytest.fixture(scope="module")
def reference_kernels(tmp_path_factory):
    train(task := Regression(), CONFIG, tmp_path_factory.mktemp("run"))
    return task.validated


@pytest.mark.parametrize("policy", [CPU, ACCELERATOR], ids=lambda policy: policy.name)
def test_training_learns(policy, tmp_path):
    config = replace(CONFIG, steps=400, log_every=50, validate_every=400, checkpoint_every=400, workers=0)
    with use_policy(policy):
        train(task := Regression(), config, tmp_path)
    np.testing.assert_allclose(task.validated[-1], Regression.constants, atol=0.03)
    noise_floor = 0.1**2 * np.square(Regression.constants).sum(axis=0).mean()
    assert read_scalars(tmp_path)["train/loss"][400] == pytest.approx(noise_floor, rel=0.15)


@pytest.mark.parametrize(("device_count", "tolerance"), [(4, 0), (1, 1e-4)])
def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, reference_kernels, device_count, tolerance):
    with pytest.raises(KeyboardInterrupt):
        train(Regression([4, KeyboardInterrupt()]), CONFIG, tmp_path)
    train(task := Regression([3, 2, 1]), CONFIG, tmp_path, jax.devices()[:device_count])
    np.testing.assert_allclose(task.validated, reference_kernels[1:], rtol=0, atol=tolerance)


def test_the_best_model_is_kept_and_a_finished_run_stays_finished(tmp_path, capsys):
    progress = train(task := Regression([3, 1, 2, 4]), CONFIG, tmp_path)
    assert (progress.step, progress.best_step) == (12, 6)
    assert "points/s" in capsys.readouterr().err
    assert b"valid/error" in next((tmp_path / "logs").iterdir()).read_bytes()
    assert replace(train(Regression([]), CONFIG, tmp_path), seconds=progress.seconds) == progress
    assert (tmp_path / FILE_NAME).read_bytes() == task.validated[1].tobytes()


def test_the_time_limit_ends_a_run_with_a_model(tmp_path):
    unbounded_config = replace(
        CONFIG, steps=10**9, minutes=0.01, validate_every=10**9, checkpoint_every=10**9
    )
    assert train(Regression(), unbounded_config, tmp_path).seconds >= 0.6
    assert (tmp_path / FILE_NAME).exists()


def test_a_run_that_no_longer_improves_stops_early(tmp_path):
    progress = train(Regression([1, 2, 3]), replace(CONFIG, patience=2), tmp_path)
    assert (progress.step, progress.best_step, progress.finished) == (9, 3, True)
    assert train(Regression([]), replace(CONFIG, patience=2), tmp_path).step == 9


def test_worker_processes_give_the_same_weights(tmp_path, reference_kernels):
    train(task := Regression(), replace(CONFIG, workers=2), tmp_path)
    np.testing.assert_array_equal(task.validated, reference_kernels)


def test_a_nan_validation_error_ranks_last(tmp_path):
    assert train(Regression([np.nan, 5, np.nan, 6]), CONFIG, tmp_path).best_step == 6


class TwoShapes(Regression):
    """Alternates batches of 4 and 8 rows, and records the row count of each trace of the loss."""

    def __init__(self):
        super().__init__()
        self.events = []

    def batches(self, seed):
        return grain.MapDataset.source([np.ones((rows, 4), np.float32) for rows in (4, 8)]).repeat()

    def loss(self, params, constants, batch, key):
        self.events.append(len(batch))
        return super().loss(params, constants, batch, key)

    def validate(self, params):
        self.events.append("validate")
        return {"error": 1}


@pytest.mark.parametrize(
    ("row_counts", "expected"),
    [((4, 8), [4, 8, "validate", "validate"]), ((), [4, "validate", 8, "validate"])],
)
def test_batch_specs_are_compiled_once_before_the_first_step_and_are_optional(row_counts, expected, tmp_path):
    task = TwoShapes()
    if row_counts:
        task.batch_specs = [jax.ShapeDtypeStruct((rows, 4), np.float32) for rows in row_counts]
    train(task, replace(CONFIG, steps=2, validate_every=1), tmp_path)
    assert task.events == expected


class Padded(Regression):
    """Reports 2 examples in each batch of 8 rows, and takes 50 ms to build a batch."""

    def batches(self, seed):
        return super().batches(seed).map(lambda batch: time.sleep(0.05) or batch)

    def loss(self, *arguments):
        return super().loss(*arguments)[0], {"example_count": 2, "constant": 7.0}


def test_throughput_counts_examples_and_slow_input_is_reported(tmp_path, capsys):
    train(Padded(), replace(CONFIG, steps=24, log_every=12, validate_every=24, checkpoint_every=24), tmp_path)
    scalars = read_scalars(tmp_path)
    assert "train/example_count" not in scalars and scalars["train/constant"] == {12: 7, 24: 7}
    assert 10 < scalars["train/per_second"][24] < 50
    assert 0.5 < scalars["train/input_wait"][24] <= 1
    (seconds,) = scalars["train/seconds_to_first_step"].values()
    assert seconds > 0.05 and capsys.readouterr().err.count("first step after") == 1


def test_the_loop_makes_no_implicit_transfer_and_one_fetch_per_logging_interval(tmp_path, monkeypatch):
    call_step, device_get, fetches = TrainStep.__call__, jax.device_get, []

    def call_step_and_enable_guard(self, state, constants, batch, *scalars):
        assert isinstance(batch, jax.Array)
        if scalars[0] == 0:
            fetches.clear()
        with jax.transfer_guard_host_to_device("allow"):  # the step index and the learning rate
            outputs = call_step(self, state, constants, batch, *scalars)
        jax.config.update("jax_transfer_guard", "disallow")  # in all threads
        return outputs

    monkeypatch.setattr(TrainStep, "__call__", call_step_and_enable_guard)
    monkeypatch.setattr(jax, "device_get", lambda tree: fetches.append(tree) or device_get(tree))
    config = replace(CONFIG, steps=60, log_every=20, validate_every=60, checkpoint_every=60, workers=0)
    try:
        with use_policy(ACCELERATOR):
            train(Regression(), config, tmp_path)
    finally:
        jax.config.update("jax_transfer_guard", None)
    assert [type(tree).__name__ for tree in fetches] == ["ArrayImpl"] * 3 + ["dict", "TrainState"]


@pytest.mark.parametrize(("name", "value"), [("steps", 0), ("log_every", 0), ("workers", -1)])
def test_an_invalid_config_value_is_rejected_by_key(name, value):
    with pytest.raises(ValueError, match=f"trainer.{name} must be at least ., got {value}"):
        TrainerConfig(**{name: value})


def test_steps_continue_during_a_save_which_holds_the_state_of_its_own_step(
    tmp_path, reference_kernels, monkeypatch
):
    save, validated, saved_kernels = SingleProcessManager.save, threading.Event(), {}

    class Signalling(Regression):
        def validate(self, params):
            assert not list_checkpoint_steps(tmp_path) and not (tmp_path / FILE_NAME).exists()
            validated.set()
            return super().validate(params)

    def save_after_validation(self, step, args, **options):
        assert validated.wait(timeout=60)
        assert not (tmp_path / FILE_NAME).exists()
        saved_kernels[step] = args["state"].item.params["map"]["kernel"].copy()
        return save(self, step, args=args, **options)

    monkeypatch.setattr(SingleProcessManager, "save", save_after_validation)
    config = replace(CONFIG, validate_every=12, checkpoint_every=3, precision="float32", workers=0)
    with use_policy(ACCELERATOR):
        train(Signalling(), config, tmp_path)
    assert list_checkpoint_steps(tmp_path) == [3, 12]  # steps 6 and 9 found the writer busy
    np.testing.assert_allclose([saved_kernels[3], saved_kernels[12]], reference_kernels[::3], atol=1e-4)
    assert (tmp_path / FILE_NAME).read_bytes() == saved_kernels[12].tobytes()
