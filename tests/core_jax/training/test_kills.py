"""Training processes are killed at critical points, and resume to the result of an uninterrupted run."""

import os
import random
import re
import signal
import sys
import threading
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import orbax.checkpoint as ocp

from core_jax.io import model_file
from tests.core_jax.training import toy

CONFIG = replace(toy.CONFIG, steps=100, optimiser=replace(toy.CONFIG.optimiser, learning_rate=0.02))
TASK = toy.Overfitting(best_distance=0.46)

# A pattern of a Python audit event, and the maximum delay in seconds from that event to the kill.
CHECKPOINT_EVENTS = [
    (r"os.mkdir .*/checkpoints/\d+\.orbax[^/]*$", 0.1),  # one is being written, or the steps after it taken
    (r"os.rename .*/checkpoints/\d+\.orbax[^/]*$", 0),  # it is written, but not yet renamed
    (r"os.remove (?!.*safetensors)", 0),  # an old one is partially removed
]
MODEL_EVENTS = [
    (r"open .*\.partial-\w+\.\.step", 0.001),  # a better model is being staged
    (r"os.rename .*\.partial-\w+\.\.step", 0.002),  # it is staged, and its checkpoint is not yet begun
    (r"open .*\.partial-\w+\.model", 0),  # the checkpoint is saved, and the model is being published
    (r"os.rename .*\.partial-\w+\.model", 0),
    (r"os.remove .*/\.step", 0),  # it is published
]


def schedule_kill(pattern, occurrence, delay, only_after=""):
    """Sends SIGKILL `delay` seconds after match number `occurrence` of `pattern`, or at the next match."""
    match_count, is_armed, kill = 0, False, partial(os.kill, os.getpid(), signal.SIGKILL)

    def hook(event, arguments):
        nonlocal match_count, is_armed
        if event.startswith(("open", "os.", "toy.")):
            is_armed = is_armed or event.startswith(only_after)
            if is_armed and re.match(pattern, f"{event} {arguments[0] if arguments else ''}"):
                match_count += 1
                if match_count == occurrence and delay:
                    threading.Timer(delay, kill).start()
                elif match_count >= occurrence:
                    kill()

    sys.addaudithook(hook)


def generate_kill_hooks(seed):
    rng, all_events = random.Random(seed), CHECKPOINT_EVENTS + MODEL_EVENTS
    while_improving = rng.sample(all_events, len(all_events)) + rng.choices(all_events, k=4)
    for events, max_occurrence in (while_improving, 2), (rng.choices(CHECKPOINT_EVENTS[:2], k=6), 5):
        for pattern, max_delay in events:
            yield partial(schedule_kill, pattern, rng.randint(1, max_occurrence), rng.uniform(0, max_delay))
    yield partial(schedule_kill, "toy.tuning", 1, 0)
    yield partial(schedule_kill, r"os.rename .*\.partial-\w+\.model", 1, 0, only_after="toy.tuning")


def load_results(workdir):
    with ocp.StandardCheckpointer() as checkpointer:
        state = checkpointer.restore(workdir / f"checkpoints/{CONFIG.steps}/state")
    names = sorted(path.name for path in [*workdir.glob("*"), *workdir.glob("checkpoints/*")])
    return jax.device_get(state), model_file.load(workdir, "toy"), names


def test_a_run_that_is_killed_twenty_times_matches_an_uninterrupted_run(tmp_path):
    status, messages = toy.run_in_process(TASK, CONFIG, tmp_path / "uninterrupted")
    best_steps = [int(line.split()[1]) for line in messages if "best so far" in line]
    assert status == 0 and 40 < best_steps[-1] < CONFIG.steps - 20

    workdir, saved_steps, resumed_steps = tmp_path / "killed", [], []
    for kill_hook in [*generate_kill_hooks(seed=0), None]:
        status, messages = toy.run_in_process(TASK, CONFIG, workdir, kill_hook)
        assert status == (-signal.SIGKILL if kill_hook else 0), messages
        assert all(re.match("step|resuming|already", line) for line in messages), messages
        if saved_steps and messages:
            resumed_steps.append(saved_steps[-1])
            assert re.fullmatch(f"(resuming from|already finished at) step {saved_steps[-1]}", messages[0])
        if (workdir / model_file.FILE_NAME).exists():
            model_file.load(workdir, "toy")
        previous_steps, saved_steps = saved_steps, toy.list_checkpoint_steps(workdir)
        assert saved_steps[-1:] >= previous_steps[-1:]

    assert len(list(generate_kill_hooks(seed=0))) == 20 and len(set(resumed_steps)) > 10
    np.testing.assert_equal(load_results(workdir), load_results(tmp_path / "uninterrupted"))
