"""A minimal task, and helpers that run it in subprocesses."""

import multiprocessing
import os
import sys
from contextlib import contextmanager

import click
import grain
import jax
import jax.numpy as jnp
import numpy as np

from core_jax.cli import runner
from core_jax.io import model_file
from core_jax.training.optimiser import OptimizerConfig
from core_jax.training.trainer import TrainerConfig, train
from core_jax.training.workdir import lock_workdir

CONFIG = TrainerConfig(
    steps=12,
    log_every=2,
    validate_every=3,
    checkpoint_every=4,
    optimiser=OptimizerConfig("adamw", learning_rate=0.01),
)
SIGNATURE = {"package": "toy", "seed": 0}

# Each process is forked from one that has imported the libraries, which saves seconds.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["core_jax.training.trainer", "click", "pytest"])


class Regression:
    """Fits a noisy linear map. `errors` scripts the validation scores; an exception among them is raised."""

    unit = "points"
    constants = np.arange(12, dtype=np.float32).reshape(4, 3) / 12

    def __init__(self, errors=(4, 3, 2, 1)):
        self.errors, self.validated = iter(errors), []

    def initial_params(self, key):
        return {"map": {"kernel": jax.random.normal(key, (4, 3)), "bias": jnp.zeros(3)}}

    def batches(self, seed):
        points = list(np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32))
        return grain.MapDataset.source(points).shuffle(seed).repeat().batch(8)

    def loss(self, params, constants, batch, key):
        noisy = batch + 0.1 * jax.random.normal(key, batch.shape)
        return jnp.mean(
            (noisy @ params["map"]["kernel"] + params["map"]["bias"][None] - batch @ constants) ** 2
        ), {}

    def validate(self, params):
        if isinstance(error := next(self.errors), BaseException):
            raise error
        self.validated.append(params["map"]["kernel"].copy())
        return {"error": error}

    def export(self, params, path):
        path.write_bytes(params["map"]["kernel"].tobytes())


class Overfitting(Regression):
    """Has its lowest validation error when the kernel's mean distance from the target is `best_distance`."""

    def __init__(self, best_distance=0.0):
        self.best_distance = best_distance

    def validate(self, params):
        return {"error": abs(np.abs(params["map"]["kernel"] - self.constants).mean() - self.best_distance)}

    def export(self, params, path):
        model_file.save(path, "toy", {"tuned": False}, model_file.flatten_params(params))


def run_training(task, config, workdir):
    """Locks, trains and finalizes the model, as `BaseRunSetup.run` does."""
    with lock_workdir(workdir, SIGNATURE):
        train(task, config, workdir, jax.devices()[: jax.process_count()])
        if jax.process_index() > 0:
            return
        sys.audit("toy.tuning")
        arrays = model_file.load(workdir, "toy")[1]
        model_file.save(workdir / model_file.FILE_NAME, "toy", {"tuned": True}, arrays)


@contextmanager
def start_process(task, config, workdir, prepare=None):
    """Yields a process that calls `prepare` and then trains as a command, and its standard error stream."""
    read_end, write_end = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=_run_as_command, args=(task, config, workdir, prepare, write_end))
    process.start()
    write_end.close()
    try:
        with read_end, open(read_end.fileno(), closefd=False) as messages:
            yield process, messages
    finally:
        process.kill()
        process.join()


def run_in_process(*arguments):
    """Runs `start_process` to completion. Returns the exit status and the lines of standard error."""
    with start_process(*arguments) as (process, messages):
        lines = messages.read().splitlines()
        process.join()
        return process.exitcode, lines


def _run_as_command(task, config, workdir, prepare, messages):
    os.setpgrp()
    os.dup2(messages.fileno(), 2)
    sys.argv = ["toy"]

    @click.command()
    def command():
        if prepare:
            prepare()
        run_training(task, config, workdir)

    runner.run_command(command)


def list_checkpoint_steps(workdir):
    return sorted(int(path.name) for path in workdir.glob("checkpoints/*[0-9]"))


def read_saved_files(workdir):
    """Returns the bytes of the model file and of each committed checkpoint's files, by relative path."""
    paths = [workdir / model_file.FILE_NAME, *workdir.glob("checkpoints/*[0-9]/**/*")]
    return {path.relative_to(workdir): path.read_bytes() for path in paths if path.is_file()}
