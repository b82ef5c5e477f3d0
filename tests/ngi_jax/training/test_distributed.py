"""Training on several devices and processes, and lowering for accelerators that are absent."""

import time
from pathlib import Path

import jax
import numpy as np
import pytest

from core_jax.distributed import cluster
from core_jax.distributed.mesh import DataParallel
from core_jax.nn.precision import cast_kernels
from core_jax.training.config_file import load_config
from core_jax.training.step import TrainStep
from lm import NgramTable
from ngi_jax import training
from ngi_jax.bundle import ModelBundle
from ngi_jax.inference.executable import build_encoder_fn, build_search_fn
from ngi_jax.model.frames import FrameIndex, ImageFrames, Window
from ngi_jax.model.segments import Segments
from tests.core_jax.distributed.two_hosts import start_two_hosts, wait_for_hosts
from tests.core_jax.training.exported_step import count_operand_dtypes
from tests.ngi_jax.model.search_inputs import create_lms

ROOT = Path(__file__).parents[3]
ACCELERATORS = ("cuda", "tpu")


@pytest.fixture(scope="module")
def tiny_run(tiny_config, tiny_data):
    setup = training.resolve_setup(load_config(tiny_config, {"data.path": str(tiny_data)}).to_dict(), 4)
    experiment, task = setup.experiment, setup.create_task()
    return experiment, task, jax.jit(task.initial_params)(jax.random.key(0))


def test_one_and_four_devices_give_the_same_losses(tiny_run):
    experiment, task, params = tiny_run

    def compute_losses(device_count):
        sharding = DataParallel.from_devices(jax.devices()[:device_count])
        step, constants = (
            TrainStep(task.loss, experiment.trainer.optimiser, sharding),
            sharding.replicate(task.constants),
        )
        state = step.create_initial_state(params)
        for step_index in range(4):
            state, scalars = step(
                state, constants, sharding.shard(task.batches(0)[step_index]), step_index, 0.01
            )
            yield float(scalars["loss"])

    single_device_losses, four_device_losses = list(compute_losses(1)), list(compute_losses(4))
    np.testing.assert_allclose(single_device_losses, four_device_losses, rtol=1e-3)
    assert single_device_losses[-1] < single_device_losses[0]


def test_the_training_step_lowers_for_accelerators_in_bfloat16(tiny_run):
    counts = count_operand_dtypes(*tiny_run[1:])
    assert counts["convolution", "bf16"] and not counts["convolution", "f32"]
    # In float32: augmentation's noise fields, the CTC gradient, and the gradients of the three heads.
    assert counts["dot_general", "bf16"] > 5 * counts["dot_general", "f32"]


def test_the_decoder_lowers_for_accelerators_in_bfloat16():
    model = ModelBundle.load()
    sharding, params = DataParallel.from_devices(jax.devices()), cast_kernels(model.params, "bfloat16")
    integers = np.zeros(16, np.int32)
    encode = build_encoder_fn(model.architecture, len(model.alphabet) + 1, sharding, microbatch_size=2)
    strips = np.zeros((16, model.architecture.height, 96), np.uint8), Segments.from_widths(integers)
    search = build_search_fn(model.architecture, sharding, Window(24, 24))
    lms = create_lms(model.alphabet, NgramTable.uniform(model.alphabet), [], integers)

    def run_inference(params, strips, lms):
        buffer, blank_probs = encode(params, *strips)
        frames = ImageFrames(buffer, FrameIndex(blank_probs.astype(int), blank_probs), integers, integers)
        return search(params, model.search, lms, frames)

    exported = jax.export.export(jax.jit(run_inference), platforms=ACCELERATORS)(params, strips, lms)
    code = exported.mlir_module()
    assert exported.nr_devices == 4 and "bf16" in code and "stablehlo.while" in code
    assert "all_reduce" not in code and "callback" not in code


def start_training_processes(config, data, workdir):
    return start_two_hosts(
        *(ROOT / "launch/train.py", f"--config={config}", f"--workdir={workdir}"),
        *(f"--config.data.path={data}", "--config.trainer.steps=12", "--config.trainer.checkpoint_every=3"),
        "--config.trainer.optimiser.name=adamw",
    )


def test_two_processes_are_killed_and_resume_exactly(tiny_config, tiny_data, tmp_path):
    with start_training_processes(tiny_config, tiny_data, tmp_path / "killed") as processes:
        while not (tmp_path / "killed/checkpoints/3").exists():
            assert processes[0].poll() is None, processes[0].stdout.read()
            time.sleep(0.01)
    with start_training_processes(tiny_config, tiny_data, tmp_path / "killed") as processes:
        assert "resuming from step" in wait_for_hosts(processes)
    with start_training_processes(tiny_config, tiny_data, tmp_path / "uninterrupted") as processes:
        wait_for_hosts(processes)
    resumed_params, expected_params = (
        ModelBundle.load(tmp_path / name).params for name in ("killed", "uninterrupted")
    )
    jax.tree.map(np.testing.assert_array_equal, resumed_params, expected_params)


@pytest.mark.parametrize(
    ("pod", "task_count", "should_join"), [(False, "1", False), (False, "8", True), (True, "1", True)]
)
def test_a_pod_or_a_slurm_job_joins_and_a_single_process_does_not(pod, task_count, should_join, monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(True))
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", task_count)
    cluster.join_cluster(pod, None, None, None)
    assert bool(calls) == should_join
    with pytest.raises(ValueError, match="must be given together"):
        cluster.join_cluster(pod, "127.0.0.1:1", None, None)
