"""A training failure is reported in one line, and leaves the saved model and checkpoints intact."""

import os
import resource
import shutil
import signal
import socket
import time
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from core_jax.backend.runtime import enable_compilation_cache
from core_jax.distributed import cluster
from core_jax.io import model_file
from core_jax.io.model_file import FILE_NAME
from core_jax.training.optimiser import OptimizerConfig
from core_jax.training.workdir import lock_workdir, read_resumed_value
from tests.core_jax.training import toy

TASK = toy.Overfitting()


class Signalled(toy.Overfitting):
    """Its validations after step 3 signal every process of the run, as a terminal or Slurm does."""

    def __init__(self, *signals):
        super().__init__()
        self.signals, self.validations = signals, 0

    def validate(self, params):
        self.validations += 1
        for signal_number in self.signals if self.validations == 2 else ():
            os.killpg(os.getpid(), signal_number)
            time.sleep(0.05)
        return super().validate(params)


class Hanging(toy.Overfitting):
    def validate(self, params):
        time.sleep(600)


class Unwritable(toy.Overfitting):
    """Limits the file size once it has exported a model."""

    def export(self, params, path):
        super().export(params, path)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))


def filter_errors(messages):
    return [line for line in messages if line and not line.startswith(("step ", "resuming from"))]


def assert_resumes_to(reference_run, workdir):
    toy.run_training(TASK, toy.CONFIG, workdir)
    np.testing.assert_equal(model_file.load(workdir, "toy"), model_file.load(reference_run, "toy"))
    assert {path.name for path in workdir.iterdir()} == {path.name for path in reference_run.iterdir()}


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    toy.run_training(TASK, toy.CONFIG, workdir := tmp_path_factory.mktemp("unbroken"))
    return workdir


@pytest.fixture(scope="module")
def stopped_run(tmp_path_factory):
    toy.run_in_process(Signalled(signal.SIGTERM), toy.CONFIG, workdir := tmp_path_factory.mktemp("stopped"))
    assert toy.list_checkpoint_steps(workdir) == [6, 7]
    return workdir


@pytest.fixture
def resumable_run(stopped_run, tmp_path):
    return shutil.copytree(stopped_run, tmp_path / "run")


@pytest.mark.parametrize(("signal_number", "workers"), [(signal.SIGINT, 0), (signal.SIGTERM, 1)])
def test_a_signal_saves_the_step_and_ends_the_run(signal_number, workers, reference_run, tmp_path):
    status, messages = toy.run_in_process(
        Signalled(signal_number), replace(toy.CONFIG, workers=workers), tmp_path
    )
    assert status == 128 + signal_number
    assert filter_errors(messages) == ["stopped at step 7, which is saved; the same command resumes the run"]
    assert_resumes_to(reference_run, tmp_path)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def run_two_processes(tasks, config, workdir):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    joins = [partial(cluster.join_cluster, False, address, 2, index) for index in range(2)]
    with toy.start_process(tasks[1], config, workdir, joins[1]) as (second, _):
        status, messages = toy.run_in_process(tasks[0], config, workdir, joins[0])
        second.join()
        return [status, second.exitcode], messages


@pytest.mark.parametrize(
    ("signal_number", "signalled_count"), [(signal.SIGTERM, 1), (signal.SIGINT, 1), (signal.SIGINT, 2)]
)
def test_a_signal_to_any_process_stops_both_at_one_step(signal_number, signalled_count, tmp_path):
    tasks = [TASK if signalled_count == 1 else Signalled(signal_number), Signalled(signal_number)]
    statuses, messages = run_two_processes(tasks, replace(toy.CONFIG, steps=9999), tmp_path)
    assert statuses == [128 + signal_number] * 2, messages
    step = toy.list_checkpoint_steps(tmp_path)[-1]
    assert 6 <= step < 9999
    assert f"stopped at step {step}, which is saved; the same command resumes the run" in messages


def test_two_processes_resume_to_the_model_of_an_uninterrupted_run(tmp_path):
    config = replace(toy.CONFIG, validate_every=12)
    assert run_two_processes([TASK, TASK], config, tmp_path)[0] == [0, 0]
    expected = model_file.load(tmp_path, "toy")
    shutil.rmtree(tmp_path / "checkpoints/12")
    (tmp_path / FILE_NAME).unlink()
    statuses, messages = run_two_processes([TASK, TASK], config, tmp_path)
    assert statuses == [0, 0] and "resuming from step 8" in messages
    np.testing.assert_equal(model_file.load(tmp_path, "toy"), expected)


def test_a_failed_background_write_ends_both_processes(resumable_run):
    statuses, messages = run_two_processes([Unwritable(), TASK], toy.CONFIG, resumable_run)
    assert statuses == [1, 1] and any("step 9 could not be saved" in line for line in messages)


def test_an_error_in_the_first_process_ends_the_second(tmp_path):
    with lock_workdir(tmp_path, toy.SIGNATURE):
        statuses, messages = run_two_processes([TASK, TASK], toy.CONFIG, tmp_path)
    assert statuses == [1, 1] and any("in use by a run" in line for line in messages)


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    status, messages = toy.run_in_process(Signalled(signal.SIGINT, signal.SIGINT), toy.CONFIG, tmp_path)
    assert (status, filter_errors(messages), toy.list_checkpoint_steps(tmp_path)) == (
        130,
        ["error: interrupted"],
        [3, 4],
    )


def test_killing_a_run_releases_its_lock_and_ends_its_workers(tmp_path):
    with toy.start_process(Hanging(), replace(toy.CONFIG, workers=1), tmp_path) as (process, messages):
        assert messages.readline().startswith("step 2")
        with pytest.raises(ValueError, match="in use by a run"), lock_workdir(tmp_path, {"package": "other"}):
            pass
        assert "toy" in (tmp_path / "settings.json").read_text()
        process.kill()
        messages.read()  # returns once every process that shares the stream has exited
    with lock_workdir(tmp_path, toy.SIGNATURE):
        pass


@pytest.mark.parametrize(("size_limit", "failure"), [(0, "logs"), (1000, "step 8")])
def test_a_full_disk_leaves_saved_files_intact(size_limit, failure, resumable_run, reference_run):
    saved_files = toy.read_saved_files(resumable_run)
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size_limit, size_limit))
    status, messages = toy.run_in_process(TASK, toy.CONFIG, resumable_run, limit)
    assert status == 1 and len(filter_errors(messages)) == 1, messages
    assert all(part in messages[-1] for part in (f"error: {resumable_run}", failure, "File too large"))
    assert toy.read_saved_files(resumable_run) == saved_files
    assert_resumes_to(reference_run, resumable_run)


class ManyArrays(toy.Overfitting):
    """Has enough arrays that some are still being written when the first write fails."""

    def initial_params(self, key):
        return super().initial_params(key) | {"unused": list(jax.random.normal(key, (40, 4000)))}


def test_a_disk_that_fills_while_arrays_are_written_gives_one_line(tmp_path):
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (5000, 5000))
    status, messages = toy.run_in_process(
        ManyArrays(), replace(toy.CONFIG, checkpoint_every=1), tmp_path, limit
    )
    (error,) = filter_errors(messages)
    assert status == 1 and "step 1 could not be saved (File too large)" in error
    assert not toy.list_checkpoint_steps(tmp_path)


class NanLoss(toy.Overfitting):
    def loss(self, *arguments):
        return super().loss(*arguments)[0] * jnp.nan, {}


class NanGradient(toy.Overfitting):
    def loss(self, params, *arguments):
        return super().loss(params, *arguments)[0] + jnp.sqrt(0 * params["map"]["bias"]).sum(), {}


@pytest.mark.parametrize(
    ("task", "learning_rate", "subject"),
    [(NanLoss(), 0.01, "loss is"), (NanGradient(), 0.01, "loss is"), (TASK, np.inf, "weights are")],
    ids=["loss", "gradient", "update"],
)
def test_nan_in_the_last_step_before_a_save_is_not_saved(task, learning_rate, subject, resumable_run):
    saved_files = toy.read_saved_files(resumable_run)
    with pytest.raises(ValueError, match=f"the {subject} no longer finite by step 8"):
        toy.run_training(
            task, replace(toy.CONFIG, optimiser=OptimizerConfig("adamw", learning_rate)), resumable_run
        )
    assert toy.read_saved_files(resumable_run) == saved_files


@pytest.mark.parametrize("files", ["state/**/d/*", "**/*"])
def test_a_corrupt_checkpoint_is_reported_and_the_previous_one_resumes(files, resumable_run, reference_run):
    for path in filter(os.path.isfile, (resumable_run / "checkpoints/7").glob(files)):
        os.truncate(path, path.stat().st_size // 2)
    status, messages = toy.run_in_process(TASK, toy.CONFIG, resumable_run)
    (error,) = [line for line in messages if line.startswith("error: ")]
    assert (
        status and f"{resumable_run}/checkpoints/7: the checkpoint is corrupt" in error and "step 6" in error
    )
    shutil.rmtree(resumable_run / "checkpoints/7")
    assert_resumes_to(reference_run, resumable_run)


@pytest.mark.parametrize(
    ("overrides", "change", "message"),
    [
        ({"seed": 1}, lambda run: None, "another run .seed was 0 and is now 1"),
        ({"package": "other", "seed": 1}, lambda run: None, "package was 'toy' and is now 'other'"),
        ({}, lambda run: shutil.rmtree(run / "checkpoints"), "already holds a model"),
        ({}, lambda run: (run / "settings.json").unlink(), "but not their settings.json"),
        ({}, lambda run: os.truncate(run / "settings.json", 9), "settings.json is corrupt"),
    ],
)
def test_a_directory_with_other_results_is_rejected(overrides, change, message, resumable_run):
    change(resumable_run)
    saved_files = toy.read_saved_files(resumable_run)
    with pytest.raises(ValueError, match=message), lock_workdir(resumable_run, toy.SIGNATURE | overrides):
        pass
    assert toy.read_saved_files(resumable_run) == saved_files


def test_an_unrelated_settings_file_is_not_overwritten(tmp_path):
    (tmp_path / "settings.json").write_text('{"theme": "dark"}')
    with pytest.raises(ValueError, match="not a training run's"), lock_workdir(tmp_path, toy.SIGNATURE):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"theme": "dark"}']


def test_the_signature_may_change_before_the_first_checkpoint_and_may_gain_keys(resumable_run, tmp_path):
    for seed in range(2):
        with lock_workdir(tmp_path / "new", toy.SIGNATURE | {"seed": seed}):
            assert f'"seed": {seed}' in (tmp_path / "new/settings.json").read_text()
    with lock_workdir(resumable_run, toy.SIGNATURE | {"a key of a later release": True}):
        assert (resumable_run / FILE_NAME).exists()


def test_a_stored_value_is_returned_only_for_a_run_with_a_checkpoint(resumable_run, tmp_path):
    assert read_resumed_value(resumable_run, "package") == "toy"
    assert read_resumed_value(resumable_run, "unknown") is None
    assert read_resumed_value(tmp_path / "missing", "package") is None
    shutil.rmtree(resumable_run / "checkpoints")
    assert read_resumed_value(resumable_run, "package") is None


def truncate_compilation_cache(cache_directory):
    os.environ["NGI_JAX_CACHE"] = str(cache_directory)
    entries = sorted(cache_directory.glob("compiled/*"))
    for size, entry in enumerate(entries):
        os.truncate(entry, size)
    enable_compilation_cache()
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def test_truncated_compilation_cache_entries_are_replaced(tmp_path):
    for run in "first", "second":
        prepare = partial(truncate_compilation_cache, tmp_path)
        status, messages = toy.run_in_process(TASK, replace(toy.CONFIG, steps=1), tmp_path / run, prepare)
        sizes = [entry.stat().st_size for entry in sorted(tmp_path.glob("compiled/*"))]
        assert (status, filter_errors(messages)) == (0, []) and len(sizes) > 1 and all(sizes)
