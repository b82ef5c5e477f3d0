import pytest

from core_jax.config import build_config
from gap_jax.config import ExperimentConfig, small_config


@pytest.fixture(scope="session")
def tiny_settings():
    """The config of a network with a few thousand parameters, trained on a few small synthetic tables."""
    config = small_config()
    for transformer in (config.model.encoder, config.model.decoder):
        transformer.layers, transformer.width, transformer.heads, transformer.feed_forward = 1, 16, 2, 64
    config.model.picture = ((4, 4, 4, 0),)
    config.data.rendered, config.data.validation = 8, 2
    config.data.render.max_rows, config.data.render.max_columns, config.data.render.max_words = 5, 4, 24
    config.data.shapes, config.data.batch_boxes = ((32, 32, 64, 128),), 128
    config.trainer.steps, config.trainer.optimiser.name = 4, "adamw"
    return config.to_dict()


@pytest.fixture(scope="session")
def tiny_experiment(tiny_settings):
    return build_config(ExperimentConfig, tiny_settings)


@pytest.fixture(scope="session")
def tiny_task(tiny_settings):
    from gap_jax.training import build_task

    return build_task(tiny_settings, device_count=4)[0]


@pytest.fixture(scope="session")
def tiny_params(tiny_task):
    import jax

    return jax.device_get(jax.jit(tiny_task.initial_params)(jax.random.key(0)))
