"""Training from a config to a model file, and the config files."""

import hashlib
import json
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from core_jax.backend.policy import ACCELERATOR, CPU, use_policy
from core_jax.distributed.mesh import DataParallel
from core_jax.nn.precision import cast_kernels
from core_jax.training.config_file import load_config
from core_jax.training.step import TrainStep
from gap_jax import training
from gap_jax.bundle import PRETRAINED_PATH, ModelBundle
from gap_jax.config import parse_config
from gap_jax.data.render import render_table
from gap_jax.inference.engine import Engine
from gap_jax.inference.executable import build_decode_function
from gap_jax.structure import TableStructure
from gap_jax.table import Cell, Table
from tests.core_jax.distributed.two_hosts import start_two_hosts, wait_for_hosts
from tests.core_jax.training.exported_step import count_operand_dtypes

CONFIGS = Path(__file__).parents[3] / "configs"
ACCELERATORS = ("cuda", "tpu")


def load_experiment(name):
    return parse_config(load_config(CONFIGS / f"tables_{name}.py").to_dict())


def test_a_run_writes_a_model_and_its_directory_rejects_another_run(
    tiny_settings, tiny_experiment, tmp_path, monkeypatch
):
    validated = []
    monkeypatch.setattr(
        "gap_jax.training.task.Engine", lambda model: validated.append(model) or Engine(model)
    )
    scores = training.run(tiny_settings, tmp_path)
    assert len(validated) == 1
    assert training.run(tiny_settings, tmp_path) == pytest.approx(scores, abs=0.05)  # from the float16 file
    assert 0 <= scores["teds_struct"] <= 1 and 0 <= scores["position_accuracy"] <= 1
    assert ModelBundle.load(tmp_path).architecture == tiny_experiment.model
    other = deepcopy(tiny_settings)
    other["loss"]["gap"]["alpha"] = 1.0
    with pytest.raises(ValueError, match=r"loss\.gap\.alpha was 8\.0"):
        training.run(other, tmp_path)


@pytest.mark.parametrize(("device_count", "batch_size"), [(1, 4), (8, 32)])
def test_build_task_scales_the_batch_and_schedule_to_absent_devices(tiny_settings, device_count, batch_size):
    config = deepcopy(tiny_settings)
    config["data"] |= {"batch_boxes": None, "device_batch_boxes": 128}
    config["trainer"] |= {"steps": None, "base_steps": 4000}
    task, trainer_config = training.build_task(config, device_count)
    (spec,) = task.batch_specs
    assert spec.labels.tags.shape == (batch_size, 32)
    assert spec == jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), task.batches(0)[0])
    assert trainer_config.steps == round(4000 * (1024 / (128 * device_count)) ** 0.5)


def test_a_config_without_data_is_rejected(tiny_settings, tmp_path):
    with pytest.raises(ValueError, match="nothing to train on"):
        training.run(tiny_settings | {"data": {}}, tmp_path)


def test_the_encoder_window_cannot_be_set_but_may_be_stored(
    tiny_settings, tiny_experiment, tiny_params, tmp_path
):
    with pytest.raises(ValueError, match=r"model\.encoder\.window cannot be set.* got 8"):
        parse_config({"model": {"encoder": {"width": 96, "window": 8}}})
    architecture = replace(tiny_experiment.model, encoder=replace(tiny_experiment.model.encoder, window=8))
    ModelBundle(architecture, tiny_params).save(path := tmp_path / "model.safetensors")
    setup = training.resolve_setup(tiny_settings | {"init": str(path)}, device_count=1)
    assert setup.experiment.model == architecture and "model.encoder.window" not in setup.build_signature()


def test_an_override_that_init_would_discard_is_rejected_unless_it_is_overridable(tiny_settings):
    config = tiny_settings | {"init": "shipped", "model": {"pointer_prior": False}}
    with pytest.raises(ValueError, match=r"model\.pointer_prior is False, but init=shipped"):
        training.resolve_setup(config, device_count=1)
    setup = training.resolve_setup(config, device_count=1, overridable_fields=["pointer_prior"])
    assert setup.experiment.model == replace(setup.init.architecture, pointer_prior=False)


def test_the_signature_has_the_checksum_that_earlier_runs_stored(tiny_settings):
    setup = training.resolve_setup(tiny_settings, device_count=1)
    tables = [render_table(setup.experiment.data.render, seed) for seed in (8, 9)]
    labels = [0, [(table.name, table.table.cells) for table in tables]]
    expected = hashlib.sha256(repr(labels).encode()).hexdigest()[:12]
    assert setup.build_signature()["the labels' checksum"] == expected


HOST_PROGRAM = """
import json, os, sys
import numpy as np
from core_jax.distributed import cluster
from gap_jax import training
from gap_jax.training import task
from tests.gap_jax.training.test_training import OneCellEngine

config, expected = map(json.loads, sys.argv[1:3])
address, _, host = (argument.partition("=")[2] for argument in sys.argv[3:])
os.environ["NGI_JAX_CACHE"] += f"/host-{host}"
cluster.join_cluster(False, address, 2, int(host))
task.Engine = OneCellEngine

setup = training.resolve_setup(config, device_count=4)
assert setup.build_signature()["the labels' checksum"] == expected["checksum"]
table_task = setup.create_task()
assert table_task.batches(0)[3].labels.tags.tolist() == expected["tags"][2 * int(host) :][:2]
np.testing.assert_allclose(list(table_task.validate(None).values()), expected["scores"])
assert OneCellEngine.table_count == 4
"""


class OneCellEngine:
    """Puts all boxes of each table in one cell, and counts the tables."""

    table_count = 0

    def __init__(self, model):
        pass

    def predict_structures(self, pages):
        for _, boxes in pages:
            OneCellEngine.table_count += 1
            yield TableStructure(Table((Cell(0, 0),)), np.zeros(len(boxes), np.int32), None, None)


def test_two_hosts_shard_the_batches_and_the_validation_of_a_single_host(tiny_settings, monkeypatch):
    monkeypatch.setattr("gap_jax.training.task.Engine", OneCellEngine)
    config = tiny_settings | {"data": tiny_settings["data"] | {"validation": 8}}
    setup = training.resolve_setup(config, device_count=4)
    task = setup.create_task()
    expected = {
        "checksum": setup.build_signature()["the labels' checksum"],
        "tags": task.batches(0)[3].labels.tags.tolist(),
        "scores": list(task.validate(None).values()),
    }
    assert 0 < expected["scores"][0] < 1
    with start_two_hosts("-c", HOST_PROGRAM, json.dumps(config), json.dumps(expected)) as processes:
        wait_for_hosts(processes)


def test_one_and_four_devices_give_the_same_decreasing_losses(tiny_experiment, tiny_task, tiny_params):
    def compute_losses(device_count):
        sharding = DataParallel.from_devices(jax.devices()[:device_count])
        step = TrainStep(tiny_task.loss, tiny_experiment.trainer.optimiser, sharding)
        state = step.create_initial_state(tiny_params)
        for step_index in range(4):
            state, scalars = step(state, (), sharding.shard(tiny_task.batches(0)[0]), step_index, 0.003)
            yield float(scalars["loss"])

    single_device_losses, four_device_losses = list(compute_losses(1)), list(compute_losses(4))
    np.testing.assert_allclose(single_device_losses, four_device_losses, rtol=1e-3)
    assert single_device_losses[-1] < single_device_losses[0]


def test_the_training_step_lowers_for_accelerators_in_bfloat16(tiny_task, tiny_params):
    counts = count_operand_dtypes(tiny_task, tiny_params)
    # In float32: augmentation, the losses on similarities, and the gradients of the heads.
    assert (
        counts["dot_general", "bf16"] > 5 * counts["dot_general", "f32"] and not counts["convolution", "f32"]
    )


def test_the_accelerator_policy_gives_the_float32_loss_and_gradient(tiny_task, tiny_params):
    def compute_gradient(policy):
        def compute_loss(params, batch):
            params = cast_kernels(params, policy.training_precision)
            return tiny_task.loss(params, (), batch, jax.random.key(0))[0]

        with use_policy(policy):
            value, grads = jax.jit(jax.value_and_grad(compute_loss))(tiny_params, tiny_task.batches(0)[0])
        return float(value), ravel_pytree(grads)[0]

    (expected_value, expected), (value, actual) = map(compute_gradient, (CPU, ACCELERATOR))
    assert value == pytest.approx(expected_value, rel=0.005)
    assert 0 < np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)


def test_the_search_lowers_for_accelerators_in_bfloat16(tiny_experiment, tiny_task, tiny_params):
    decode = jax.jit(
        build_decode_function(tiny_experiment.model, 32, DataParallel.from_devices(jax.devices()))
    )
    exported = jax.export.export(decode, platforms=ACCELERATORS)(
        cast_kernels(tiny_params, "bfloat16"), tiny_task.batches(0)[0].inputs
    )
    code = exported.mlir_module()
    assert exported.nr_devices == 4 and "bf16" in code and "stablehlo.while" in code
    assert "all_reduce" not in code and "callback" not in code


def test_the_paper_scale_configs_have_the_papers_shapes():
    config, other = load_experiment("pubtabnet"), load_experiment("synthtabnet")
    assert (config.model, config.loss, config.trainer) == (other.model, other.loss, other.trainer)
    overrides = {"data.path": "", "data.rendered": "1", "data.render.max_words": "20"}
    task, _ = training.build_task(load_config(CONFIGS / "tables_pubtabnet.py", overrides).to_dict(), 4)
    batch, key = task.batches(0)[0], jax.random.key(0)
    assert batch.inputs.image.shape == (64, 768, 768)
    assert (batch.inputs.bounds.shape, batch.labels.tags.shape) == ((64, 863, 4), (64, 512))
    params = jax.eval_shape(task.initial_params, key)
    blocks = params["decoder"]["blocks"]
    assert len(blocks) == 4 and blocks[0]["expand"]["kernel"].shape == (1024, 4096)
    loss, terms = jax.eval_shape(task.loss, params, (), batch, key)
    assert loss.shape == () and {"tags", "pointer", "empty", "contrastive"} <= set(terms)


def test_the_pretrained_model_matches_its_config_and_is_small():
    assert ModelBundle.load().architecture == load_experiment("shipped").model
    assert PRETRAINED_PATH.stat().st_size < 15e6


def test_the_small_configs_share_a_network():
    assert load_experiment("small").model == load_experiment("synthetic").model
    assert load_experiment("small").model.encoder.width < load_experiment("shipped").model.encoder.width
