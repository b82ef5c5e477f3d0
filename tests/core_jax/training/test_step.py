import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from core_jax.backend.policy import ACCELERATOR, CPU, use_policy
from core_jax.distributed.mesh import DataParallel
from core_jax.training.optimiser import OptimizerConfig
from core_jax.training.step import TrainStep

RNG = np.random.default_rng(0)
PARAMS = {
    "hidden": {"kernel": RNG.normal(size=(6, 5)).astype("f"), "bias": np.zeros(5, "f")},
    "output_head": {"kernel": RNG.normal(size=(5, 2)).astype("f")},
}
BATCH = RNG.normal(size=(16, 6)).astype("f")
LEARNING_RATE = 0.05


def compute_loss(params, constants, batch, key):
    hidden = jnp.tanh(batch @ params["hidden"]["kernel"] + params["hidden"]["bias"][None])
    return 10 * jnp.mean((hidden @ params["output_head"]["kernel"] - batch[:, :2]) ** 2), {}


def train_with_optax(config, step_count):
    labels = {"hidden": {"kernel": "muon", "bias": "adam"}, "output_head": {"kernel": "adam"}}
    transforms = {
        "muon": optax.contrib.muon(1.0, beta=0.9, consistent_rms=0.2),
        "adam": optax.nadam(1.0, b2=0.98),
    }
    optimizer = optax.chain(
        optax.clip_by_global_norm(config.clip_norm),
        optax.partition(transforms, labels),
        optax.add_decayed_weights(-config.weight_decay, jax.tree.map(lambda x: x.ndim > 1, PARAMS)),
        optax.scale(LEARNING_RATE),
    )

    @jax.jit
    def update(params, state):
        grads = jax.grad(lambda params: compute_loss(params, (), BATCH, None)[0])(params)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, optax.tree.norm(grads)

    params, state = PARAMS, optimizer.init(PARAMS)
    for _ in range(step_count):
        params, state, norm = update(params, state)
    return params, float(norm)


@pytest.mark.parametrize(("policy", "tolerance"), [(CPU, 0.003), (ACCELERATOR, 0.01)])
def test_the_step_matches_plain_optax(policy, tolerance):
    config, sharding = OptimizerConfig(), DataParallel.from_devices(jax.devices())
    with use_policy(policy):
        step = TrainStep(compute_loss, config, sharding)
        state = step.create_initial_state(PARAMS)
        for index in range(3):
            state, scalars = step(state, (), sharding.shard(BATCH), index, LEARNING_RATE)
    expected_params, expected_norm = train_with_optax(config, 3)
    assert float(scalars["gradient_norm"]) == pytest.approx(expected_norm, rel=0.02)
    assert expected_norm > config.clip_norm
    for actual, expected in zip(*map(jax.tree.leaves, (state.params, expected_params)), strict=True):
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, expected, atol=tolerance)


def test_each_shape_is_one_executable_that_is_compiled_ahead(caplog):
    sharding = DataParallel.from_devices(jax.devices())
    step = TrainStep(compute_loss, OptimizerConfig(), sharding)
    state, batches = step.create_initial_state(PARAMS), [BATCH[:4], BATCH]
    with jax.log_compiles():
        step.precompile(state, (), [jax.ShapeDtypeStruct(batch.shape, batch.dtype) for batch in batches])
        assert caplog.text.count("Compiling jit(") == 2
        caplog.clear()
        for index, batch in enumerate(batches):
            state, _ = step(state, (), sharding.shard(batch), index, LEARNING_RATE)
    assert "compilation of" not in caplog.text


def test_inference_params_are_the_moving_average_of_the_params():
    sharding = DataParallel.from_devices(jax.devices())
    step = TrainStep(compute_loss, OptimizerConfig(average_steps=2), sharding)
    state, expected = step.create_initial_state(PARAMS), 0
    for index, rate in enumerate([1, 4 / 5, 2 / 3, 4 / 7, 1 / 2, 1 / 2]):
        state, _ = step(state, (), sharding.shard(BATCH), index, LEARNING_RATE)
        kernel = np.array(state.params["hidden"]["kernel"])
        expected += rate * (kernel - expected)
    np.testing.assert_allclose(state.inference_params["hidden"]["kernel"], expected, atol=1e-5)
    assert np.abs(kernel - expected).max() > 1e-3


def test_seeds_share_a_program_and_select_the_random_key():
    def compute_random_loss(params, constants, batch, key):
        return compute_loss(params, constants, batch, key)[0], {"draw": jax.random.uniform(key)}

    sharding, programs = DataParallel.from_devices(jax.devices()), set()
    for seed in (0, 7):
        step = TrainStep(compute_random_loss, OptimizerConfig(), sharding, seed)
        state = step.create_initial_state(PARAMS)
        programs.add(step.lower(state, (), BATCH).as_text())
        _, scalars = step(state, (), sharding.shard(BATCH), 3, LEARNING_RATE)
        assert scalars["draw"] == jax.random.uniform(jax.random.fold_in(jax.random.key(seed), 3))
    assert len(programs) == 1
