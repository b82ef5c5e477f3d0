"""The table detector's network and its model file."""

from pathlib import Path
from typing import Any

from flax import nnx
from jax import Array
from jaxtyping import Float, UInt8

from core_jax.io.bundle import NetworkBundle
from core_jax.nn.params import get_abstract_model
from core_jax.nn.segmentation import SegmentationConfig, SegmentationNetwork, depth_to_space
from gap_jax.bundle import SOURCE_HASH
from gap_jax.detection import features

OUTPUT_STRIDE = 2  # feature pixels per output pixel
DEFAULT_ARCHITECTURE = SegmentationConfig(patch_size=4, channels=(24, 32, 48, 64, 64), depths=(0, 1, 2, 2, 2))
_OUTPUT_COUNT = 2  # inside a table; on a table's boundary


def get_network_args(architecture: SegmentationConfig) -> tuple[SegmentationConfig, int, int]:
    """Returns the arguments of `SegmentationNetwork`. Each of its cells predicts several output pixels."""
    return (
        architecture,
        features.CHANNEL_COUNT,
        _OUTPUT_COUNT * (architecture.patch_size // OUTPUT_STRIDE) ** 2,
    )


def compute_logits(
    architecture: SegmentationConfig, params: Any, maps: UInt8[Array, "batch height width channel"]
) -> Float[Array, "batch rows columns 2"]:
    """Returns the logits of being inside a table and of being on a boundary, at `OUTPUT_STRIDE`."""
    network = nnx.merge(get_abstract_model(SegmentationNetwork, *get_network_args(architecture))[0], params)
    return depth_to_space(network(maps / 128), architecture.patch_size // OUTPUT_STRIDE)


class DetectorBundle(NetworkBundle[SegmentationConfig]):
    """A trained table detector."""

    kind = "table detector"
    pretrained_path = Path(__file__).parents[1] / "weights" / "detector.safetensors"
    preprocessing_version = features.VERSION
    source_hash = SOURCE_HASH
    architecture_class = SegmentationConfig
    storage_dtype = "float16"

    def _get_network_args(self) -> tuple[Any, ...]:
        return get_network_args(self.architecture)

    def _get_abstract_params(self) -> Any:
        return get_abstract_model(SegmentationNetwork, *self._get_network_args())[1]
