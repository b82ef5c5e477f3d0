"""The grid model: the table network, with weights that were fine-tuned on registers."""

from pathlib import Path

from gap_jax.bundle import ModelBundle


class GridBundle(ModelBundle):
    """A table model whose pretrained weights are those for registers."""

    pretrained_path = Path(__file__).parent / "weights" / "grid.safetensors"
