"""A minimal handwriting model for tests, which trains in seconds."""

from ngi_jax.config import default_config


def get_config():
    config = default_config()
    config.data.batch_columns = 512
    config.data.stitched = 0.0
    config.model.encoder = ((8, 4, 4, 4, 2), (16, 4, 3, 4, 2))
    config.model.decoder.update(layers=1, width=16, heads=1, feed_forward=16)
    config.search.beam = 1
    config.trainer.steps = 2
    config.tune_search = False
    return config
