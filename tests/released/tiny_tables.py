"""A minimal table model for tests, which trains in seconds."""

from gap_jax.config import default_config


def get_config():
    config = default_config()
    config.data.shapes = ((64, 80, 128, 160),)
    config.data.batch_boxes = 256
    config.model.picture = ((4, 4, 4, 0),)
    for transformer in config.model.encoder, config.model.decoder:
        transformer.update(layers=1, width=16, heads=2, feed_forward=16)
    config.trainer.steps = 2
    config.trainer.optimiser.name = "adamw"
    return config
