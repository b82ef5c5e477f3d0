"""The training loop of both models. Its modules need the `train` extra, and inference never imports them."""
